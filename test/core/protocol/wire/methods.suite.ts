import { ADAPTERS, ERAS } from '../../../support/app.js';
import { textOf } from '../../../support/wire.js';
import { Desk, EVERY_KIND, ICONS } from '../desk.fixture.js';
import { refusal, useApp, withApp } from '../use-app.js';

const LISTS = [
  ['tools/list', 'tools'],
  ['resources/list', 'resources'],
  ['resources/templates/list', 'resourceTemplates'],
  ['prompts/list', 'prompts'],
];
const base64 = (text) => Buffer.from(text).toString('base64');

describe.each(ADAPTERS)('methods, on %s', (adapter) => {
  const app = useApp({ adapter, providers: [Desk] });
  const paged = useApp({ adapter, providers: [Desk], options: { pageSize: 2 } });
  const empty = useApp({ adapter });
  const heard: unknown[] = [];
  const hook = (name) => (params, ctx) => void heard.push([name, params, ctx.era]);
  const hooks = ['onSubscribe', 'onUnsubscribe', 'onLogLevelSet', 'onProgress'];
  const options = Object.fromEntries(hooks.map((name) => [name, hook(name)]));
  const hooked = useApp({ adapter, providers: [Desk], options });

  beforeAll(() => {
    for (const name of ['a', 'b', 'c']) {
      paged.server.addResource({ uri: `${name}://{id}`, name }, () => name);
      paged.server.addPrompt({ name }, () => name);
    }
  });

  describe.each(ERAS)('in the %s era', (era) => {
    const resultOf = async (method, params?) => (await app[era].request(method, params)).result;
    const complete = async (ref, name, value, context?) =>
      (await resultOf('completion/complete', { ref, argument: { name, value }, context }))
        .completion;

    it('tools/list describes each tool, in the order of declaration', async () => {
      const { tools, nextCursor } = await resultOf('tools/list');
      expect(tools.map(({ name }) => name).join()).toBe(
        'find_orders,echo,who,kinds,newest,oldest,refund',
      );
      expect(nextCursor).toBeUndefined();
      expect(tools[0]).toEqual({
        name: 'find_orders',
        title: 'Find orders',
        description: 'Finds orders.',
        annotations: { title: 'Find orders', readOnlyHint: true },
        icons: ICONS,
        _meta: { 'com.example/team': 'sales' },
        inputSchema: {
          type: 'object',
          properties: {
            customer: { type: 'string', maxLength: 8, description: 'Part of the name' },
            limit: { type: 'integer', minimum: 1, default: 20 },
            late: { type: 'boolean' },
            ids: { type: 'array', items: { type: 'integer' } },
          },
          required: ['customer'],
        },
      });
      expect(tools[2]).toEqual({
        name: 'who',
        inputSchema: { type: 'object', properties: {}, additionalProperties: false },
      });
    });

    it('tools/call hands the handler an instance, and sends every kind of content', async () => {
      const { result } = await app[era].call('find_orders', { customer: 'Ada' });
      expect(JSON.parse(textOf(result))).toEqual({
        isInstance: true,
        query: { customer: 'Ada', limit: 20 },
      });
      expect((await app[era].call('kinds')).result.content).toEqual(EVERY_KIND);
    });

    it('resources/list holds the fixed ones, then what "list" gives, less nulls and foreign fields', async () => {
      expect((await resultOf('resources/list')).resources).toEqual([
        {
          uri: 'desk://hours',
          name: 'hours',
          description: 'When we are open.',
          annotations: { audience: ['user'], priority: 0.5, lastModified: '2030-01-31T09:30:00Z' },
        },
        { uri: 'desk://logo', name: 'logo', mimeType: 'image/png' },
        { uri: 'orders://latest', name: 'latest' },
        { uri: 'orders://150', name: 'orders://150', title: 'Order 150' },
      ]);
    });

    it('resources/templates/list holds the templates', async () => {
      const { resourceTemplates } = await resultOf('resources/templates/list');
      expect(resourceTemplates).toEqual([{ uriTemplate: 'orders://{id}', name: 'order' }]);
    });

    it.each([
      ['text', 'desk://hours', { mimeType: 'text/plain', text: '9 to 5' }],
      ['a blob', 'desk://logo', { mimeType: 'image/png', blob: 'AQID' }],
      ['JSON from a template', 'orders://7', { mimeType: 'application/json', text: '{"id":"7"}' }],
      [
        'an exact URI before a template',
        'orders://latest',
        { mimeType: 'text/plain', text: 'the latest' },
      ],
    ])('resources/read gives %s', async (_, uri, contents) => {
      expect((await resultOf('resources/read', { uri })).contents).toEqual([{ uri, ...contents }]);
    });

    it('prompts/list says which arguments are required', async () => {
      expect((await resultOf('prompts/list')).prompts).toEqual([
        {
          name: 'apologise',
          description: 'Drafts an apology.',
          arguments: [
            { name: 'orderId', description: 'The order', required: true },
            { name: 'tone', required: false },
          ],
        },
        { name: 'gallery', arguments: [] },
      ]);
    });

    it("prompts/get converts its arguments, and makes text the user's message", async () => {
      const text = 'Apologise for order 1007, in a plain tone.';
      expect(
        await resultOf('prompts/get', { name: 'apologise', arguments: { orderId: '7' } }),
      ).toMatchObject({
        description: 'Drafts an apology.',
        messages: [{ role: 'user', content: { type: 'text', text } }],
      });
      const { messages } = await resultOf('prompts/get', { name: 'gallery' });
      expect(messages).toEqual(EVERY_KIND.map((content) => ({ role: 'assistant', content })));
    });

    it('completion/complete sends at most 100 values, with their total', async () => {
      const ref = { type: 'ref/resource', uri: 'orders://{id}' };
      expect(await complete(ref, 'id', '15')).toEqual({
        values: ['15', '150'],
        total: 2,
        hasMore: false,
      });
      const { values, ...rest } = await complete(ref, 'id', '');
      expect([values.length, rest]).toEqual([100, { total: 150, hasMore: true }]);
    });

    it('completion/complete passes on the other arguments, and has nothing without a callback', async () => {
      const ref = { type: 'ref/prompt', name: 'apologise' };
      const { values } = await complete(ref, 'tone', 'wa', { arguments: { orderId: '7' } });
      expect(values).toEqual(['warm about 7']);
      expect(await complete(ref, 'orderId', '')).toEqual({ values: [], total: 0, hasMore: false });
    });

    it.each(LISTS)(
      '%s comes in pages, whose cursor is Base64 of the offset',
      async (method, field) => {
        const pages: any[] = [];
        do
          pages.push(
            (await paged[era].request(method, { cursor: pages.at(-1)?.nextCursor })).result,
          );
        while (pages.at(-1).nextCursor);
        const names = pages.flatMap((page) => page[field].map(({ name }) => name));
        const unpaged = (await resultOf(method))[field].map(({ name }) => name);
        const added = ['resourceTemplates', 'prompts'].includes(field) ? ['a', 'b', 'c'] : [];
        expect(names).toEqual([...unpaged, ...added]);
        expect(pages).toHaveLength(Math.ceil(names.length / 2));
        expect(pages[0].nextCursor).toBe(base64('{"offset":2}'));
      },
    );

    it.each(LISTS)(
      '%s has an empty page past its end, and refuses a made-up cursor',
      async (method, field) => {
        const past = await resultOf(method, { cursor: base64('{"offset":99}') });
        expect([past[field], past.nextCursor]).toEqual([[], undefined]);
        const offsets = ['-1', '1.5', '"1"', 'null'].map((offset) =>
          base64(`{"offset":${offset}}`),
        );
        for (const cursor of [...offsets, base64('{}'), '!', '', 2]) {
          expect(await app[era].request(method, { cursor })).toMatchObject(
            refusal(200, -32602, '"cursor"'),
          );
        }
      },
    );
  });

  it.each([
    [
      'modern',
      404,
      ['initialize', 'ping', 'resources/subscribe', 'resources/unsubscribe', 'logging/setLevel'],
    ],
    ['legacy', 200, ['server/discover', 'subscriptions/listen', 'tasks/get']],
  ] as const)(
    'the %s era answers %d and -32601 to a method that it lacks',
    async (era, status, others) => {
      for (const method of [...others, 'orders/list', 'constructor']) {
        expect(await app[era].request(method)).toMatchObject(refusal(status, -32601, method));
      }
    },
  );

  it.each(LISTS)(
    '%s, with nothing to list, is empty for a legacy client and -32601 for a modern one',
    async (method, field) => {
      expect((await empty.legacy.request(method)).result).toEqual({ [field]: [] });
      expect(await empty.modern.request(method)).toMatchObject(refusal(404, -32601));
    },
  );

  it('answers {} to ping, and to the legacy methods whose hooks are not set', async () => {
    const params = { uri: 'desk://hours', level: 'info' };
    for (const method of [
      'ping',
      'logging/setLevel',
      'resources/subscribe',
      'resources/unsubscribe',
    ]) {
      expect((await app.legacy.request(method, params)).result).toEqual({});
    }
  });

  it('hands each legacy method to its hook', async () => {
    const progress = { progressToken: 0, progress: 1, total: 2, message: 'Half' };
    await hooked.legacy.request('resources/subscribe', { uri: 'desk://hours' });
    await hooked.legacy.request('resources/unsubscribe', { uri: 'desk://hours' });
    await hooked.legacy.request('logging/setLevel', { level: 'error' });
    await hooked.legacy.post({ method: 'notifications/progress', params: progress });
    expect(heard).toEqual([
      ['onSubscribe', { uri: 'desk://hours' }, 'legacy'],
      ['onUnsubscribe', { uri: 'desk://hours' }, 'legacy'],
      ['onLogLevelSet', { level: 'error' }, 'legacy'],
      ['onProgress', progress, 'legacy'],
    ]);
  });

  it('without onListen, subscriptions/listen acknowledges an empty filter and ends', async () => {
    const notifications = { toolsListChanged: true, resourceSubscriptions: ['desk://hours'] };
    const { messages } = await app.modern.request(
      'subscriptions/listen',
      { notifications },
      { id: 'l' },
    );
    expect(messages).toMatchObject([
      { method: 'notifications/subscriptions/acknowledged' },
      { id: 'l', result: { resultType: 'complete' } },
    ]);
    expect(messages[0].params.notifications).toEqual({});
  });

  it.each([
    [{}, ['onSubscribe', 'onListen']],
    [{ onSubscribe() {} }, ['onListen']],
    [{ onSubscribe: true, onListen: true }, []],
    [{ onSubscribe: false, onListen: true }, ['onSubscribe']],
    [{ eras: ['legacy'] as const }, ['onSubscribe']],
  ])(
    'warns once, naming the hook, of notices that an era could never receive (%#)',
    (options, named) =>
      withApp({ adapter, providers: [Desk], options }, async ({ server, logs }) => {
        server.notifyResourceUpdated('desk://hours');
        server.notifyResourceUpdated('desk://logo');
        server.notifyListChanged('tools');
        expect(logs.flatMap((line) => /^warn: .*"(on\w+)"/.exec(line)?.[1] ?? [])).toEqual(named);
      }),
  );
});
