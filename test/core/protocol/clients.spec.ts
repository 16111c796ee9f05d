import { Client } from '@modelcontextprotocol/client';
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { z } from 'zod';
import { ADAPTERS } from '../../support/app.js';
import { connect, officialClient, sdkClient } from '../../support/clients.js';
import { aborted, deferred } from '../../support/deferred.js';
import { textOf } from '../../support/wire.js';
import { Desk, EVERY_KIND, ICONS } from './desk.fixture.js';
import { useApp, withApp } from './use-app.js';

const CLIENTS = [
  ['the official client 2.x in the modern era', 'modern', () => officialClient('modern')],
  ['the official client 2.x in the legacy era', 'legacy', () => officialClient('legacy')],
  ['the 1.x SDK client', 'legacy', () => sdkClient()],
] as const;

const Tree = z.object({
  name: z.string(),
  get children() {
    return z.array(Tree);
  },
});
const FOREST = [{ name: 'a', children: [{ name: 'b', children: [] }] }];

describe.each(ADAPTERS)('on %s', (adapter) => {
  const options = { pageSize: 2, title: 'Desk', icons: ICONS, instructions: 'Ask.' };
  const app = useApp({ adapter, providers: [Desk], options });
  let started = deferred<AbortSignal>();

  beforeAll(() => {
    const { server } = app;
    const routed = z.object({ region: z.string().meta({ 'x-mcp-header': 'Region' }) });
    const loose = { type: 'object', properties: { anything: true, nothing: false } };
    server.addTool({ name: 'wait' }, (_, { signal }) => (started.resolve(signal), aborted(signal)));
    server.addTool({ name: 'route', input: routed }, ({ region }) => region);
    server.addTool({ name: 'forest', output: z.array(Tree) }, () => FOREST);
    server.addTool({ name: 'loose', input: loose, output: loose }, (input) => input);
    for (const name of ['a', 'b']) {
      server.addResource({ uri: `${name}://{id}` }, () => name);
      server.addPrompt({ name }, () => name);
    }
  });

  describe.each(CLIENTS)('%s', (_, era, create) => {
    let client;
    const call = (name, args = {}, options?) =>
      client instanceof Client
        ? client.callTool({ name, arguments: args }, options)
        : client.callTool({ name, arguments: args }, undefined, options);
    const wrapped = (result) => (era === 'legacy' ? { result } : result);

    /** The 2.x client follows the cursors by itself. */
    async function all(list, field) {
      const items: any[] = [];
      let cursor;
      do {
        const page = await client[list](cursor && { cursor });
        items.push(...page[field]);
        cursor = page.nextCursor;
      } while (cursor);
      return items;
    }

    beforeAll(async () => (client = await connect(create(), app.url)));
    afterAll(() => client.close());

    it('learns who the server is and what it can do, and is known in turn', async () => {
      expect(client.getServerVersion()).toEqual({
        name: 'test',
        version: '1.0.0',
        title: 'Desk',
        icons: ICONS,
      });
      expect(client.getInstructions()).toBe('Ask.');
      expect(Object.keys(client.getServerCapabilities()).sort()).toEqual([
        'completions',
        'prompts',
        'resources',
        'tools',
      ]);
      expect(JSON.parse(textOf(await call('who')))).toMatchObject({ era, client: 'official' });
      if (era === 'legacy') expect(await client.ping()).toEqual({});
    });

    it('pages through the four lists', async () => {
      const tools = await all('listTools', 'tools');
      expect(tools).toHaveLength(11);
      expect(tools[0]).toMatchObject({
        title: 'Find orders',
        annotations: { readOnlyHint: true },
        icons: ICONS,
      });
      const resources = await all('listResources', 'resources');
      expect(resources.map(({ uri }) => uri)).toEqual([
        'desk://hours',
        'desk://logo',
        'orders://latest',
        'orders://150',
      ]);
      expect(resources[0].annotations.priority).toBe(0.5);
      expect(await all('listResourceTemplates', 'resourceTemplates')).toHaveLength(3);
      expect(await all('listPrompts', 'prompts')).toHaveLength(4);
    });

    it('calls tools, and gets every kind of content', async () => {
      expect(JSON.parse(textOf(await call('find_orders', { customer: 'Ada' }))).query).toEqual({
        customer: 'Ada',
        limit: 20,
      });
      expect((await call('kinds')).content).toEqual(EVERY_KIND);
    });

    it.each([
      ['an object', 'newest', {}, { id: 150 }],
      ['an array', 'oldest', {}, wrapped([{ id: 1 }, { id: 2 }])],
      ['an array of a recursive type', 'forest', {}, wrapped(FOREST)],
      ['one with booleans as schemas', 'loose', { anything: 1 }, { anything: 1 }],
    ])('finds that structured output fits its schema: %s', async (_, name, args, expected) => {
      // A client checks the output of the tools that it listed last.
      const offset = (await all('listTools', 'tools')).findIndex((tool) => tool.name === name);
      if (!(client instanceof Client))
        await client.listTools({ cursor: btoa(JSON.stringify({ offset })) });
      expect((await call(name, args)).structuredContent).toEqual(expected);
    });

    it('mirrors an argument into a header as the server expects', async () => {
      await all('listTools', 'tools');
      expect(textOf(await call('route', { region: ' zoë ' }))).toBe(' zoë ');
    });

    it('gets failures for the model as results, and the rest as errors', async () => {
      expect(await call('refund')).toMatchObject({
        isError: true,
        content: [{ text: 'Refunds are closed.' }],
      });
      expect(textOf(await call('find_orders'))).toContain('customer: is required');
      await expect(call('nothing')).rejects.toMatchObject({ code: -32602 });
      await expect(client.getPrompt({ name: 'apologise' })).rejects.toMatchObject({ code: -32602 });
      await expect(client.readResource({ uri: 'orders://0' })).rejects.toMatchObject({
        code: -32602,
        data: { uri: 'orders://0' },
      });
    });

    it('reads text, a blob and a template', async () => {
      const read = async (uri) => (await client.readResource({ uri })).contents;
      expect(await read('desk://hours')).toMatchObject([{ text: '9 to 5' }]);
      expect(await read('desk://logo')).toMatchObject([{ blob: 'AQID', mimeType: 'image/png' }]);
      expect(await read('orders://7')).toMatchObject([{ text: '{"id":"7"}' }]);
    });

    it('gets prompts, and completes their arguments and those of a template', async () => {
      const { messages } = await client.getPrompt({
        name: 'apologise',
        arguments: { orderId: '7' },
      });
      expect(messages[0].content.text).toContain('order 1007');
      expect(
        (await client.getPrompt({ name: 'gallery' })).messages.map(({ content }) => content),
      ).toEqual(EVERY_KIND);
      const tone = await client.complete({
        ref: { type: 'ref/prompt', name: 'apologise' },
        argument: { name: 'tone', value: 'wa' },
        context: { arguments: { orderId: '7' } },
      });
      expect(tone.completion.values).toEqual(['warm about 7']);
      const ids = await client.complete({
        ref: { type: 'ref/resource', uri: 'orders://{id}' },
        argument: { name: 'id', value: '' },
      });
      expect(ids.completion).toMatchObject({ total: 150, hasMore: true });
    });

    it("aborts the handler's signal by cancelling", async () => {
      started = deferred();
      const controller = new AbortController();
      const outcome = call('wait', {}, { signal: controller.signal }).catch(() => 'cancelled');
      const signal = await started.promise;
      controller.abort();
      expect([(await aborted(signal)).name, await outcome]).toEqual(['AbortError', 'cancelled']);
    });
  });

  it('the official client keeps a read for as long as its cache hint says', async () => {
    const read = jest.fn(() => 'text');
    app.server.addResource({ uri: 'cached://long', cache: { ttlMs: 600_000 } }, read);
    app.server.addResource({ uri: 'cached://never' }, read);
    const client = await connect(officialClient('modern'), app.url);
    for (const name of ['long', 'long', 'never', 'never'])
      await client.readResource({ uri: `cached://${name}` });
    await client.close();
    expect(read).toHaveBeenCalledTimes(3);
  });

  it.each([
    [undefined, 'modern'],
    [['legacy'], 'legacy'],
    [['modern'], 'modern'],
  ] as const)('with the eras %j, a client that negotiates settles on the %s one', (eras, settled) =>
    withApp({ adapter, providers: [Desk], options: { eras } }, async ({ url }) => {
      const client = await connect(
        officialClient('modern', { versionNegotiation: { mode: 'auto' } }),
        url,
      );
      const result = await client.callTool({ name: 'who' });
      await client.close();
      expect(JSON.parse(textOf(result)).era).toBe(settled);
    }),
  );
});

it(
  "the Inspector's CLI lists and calls a tool",
  () =>
    withApp({ providers: [Desk] }, async ({ url }) => {
      // It keeps its settings in the home directory.
      const home = await mkdtemp(join(tmpdir(), 'inspector-'));
      const inspect = async (...args) => {
        const cli = [
          'node_modules/.bin/mcp-inspector',
          '--cli',
          url,
          '--transport',
          'http',
          '--method',
          ...args,
        ];
        const { stdout } = await promisify(execFile)(process.execPath, cli, {
          env: { HOME: home },
        });
        return JSON.parse(stdout);
      };
      const [list, result] = await Promise.all([
        inspect('tools/list'),
        inspect(
          'tools/call',
          '--tool-name',
          'find_orders',
          '--tool-arg',
          'customer=Ada',
          'limit=3',
        ),
      ]).finally(() => rm(home, { recursive: true }));
      expect(list.tools.map(({ name }) => name)).toContain('find_orders');
      expect(JSON.parse(textOf(result)).query).toEqual({ customer: 'Ada', limit: 3 });
    }),
  90_000,
);
