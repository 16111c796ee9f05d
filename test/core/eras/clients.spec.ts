import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { StdioClientTransport as SdkStdioTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import * as sdk from '@modelcontextprotocol/sdk/types.js';
import { ADAPTERS, type RunningApp } from '../../support/app.js';
import { connect, officialClient, sdkClient } from '../../support/clients.js';
import { deferred } from '../../support/deferred.js';
import { eventually } from '../../support/eventually.js';
import { nodeArguments } from '../../support/process.js';
import { textOf } from '../../support/wire.js';
import { fillIn } from './live.fixture.js';
import { CAPABLE, HOOKS, startLive } from './setup.js';

/** The client starts a second process to probe the era, unless its transport is a subclass. */
class OneProcessTransport extends StdioClientTransport {}

/** The 1.x client takes a schema where 2.x takes a method's name. */
const SCHEMAS: Record<string, unknown> = {
  'elicitation/create': sdk.ElicitRequestSchema,
  'sampling/createMessage': sdk.CreateMessageRequestSchema,
  'roots/list': sdk.ListRootsRequestSchema,
  'notifications/message': sdk.LoggingMessageNotificationSchema,
  'notifications/resources/updated': sdk.ResourceUpdatedNotificationSchema,
  'notifications/tools/list_changed': sdk.ToolListChangedNotificationSchema,
};

describe.each([...ADAPTERS, 'stdio'] as const)('over %s', (transport) => {
  let app: RunningApp | undefined;
  beforeAll(async () => {
    if (transport !== 'stdio') app = await startLive(transport, HOOKS);
  });
  afterAll(() => app?.close());

  describe.each([
    ['2.x', 'modern'],
    ['2.x', 'legacy'],
    ['1.x', 'legacy'],
  ] as const)('the official client %s in the %s era', (release, era) => {
    const isOld = release === '1.x';
    const client: any = isOld ? sdkClient(CAPABLE) : officialClient(era, CAPABLE);
    const named = (method: string) => (isOld ? SCHEMAS[method] : method);
    const call = (params: object, options?: object) =>
      isOld ? client.callTool(params, undefined, options) : client.callTool(params, options);
    const collect = (method: string) => {
      const seen: any[] = [];
      client.setNotificationHandler(named(method), ({ params }: any) => void seen.push(params));
      return seen;
    };

    beforeAll(async () => {
      if (app) return connect(client, app.url);
      const args = nodeArguments('test/transports/stdio/serve-stdio.ts');
      const server = { command: process.execPath, args, stderr: 'ignore' } as const;
      const pipes = isOld ? new SdkStdioTransport(server) : new OneProcessTransport(server);
      await client.connect(pipes, { timeout: 100_000 });
    }, 120_000);
    afterAll(() => client.close());

    it('gets progress, then cancels, which aborts the handler', async () => {
      const [controller, progress] = [new AbortController(), deferred<object>()];
      const args = { key: release + era };
      const options = { signal: controller.signal, onprogress: progress.resolve };
      const held = call({ name: 'hold', arguments: args }, options);
      expect(await progress.promise).toEqual({ progress: 0 });
      controller.abort(new Error('Enough.'));
      await expect(held).rejects.toThrow('Enough.');
      expect(textOf(await call({ name: 'why', arguments: args }))).toBe('AbortError');
    });

    it('gets log messages from its level', async () => {
      const logs = collect('notifications/message');
      if (era === 'legacy') await client.setLoggingLevel('info');
      const _meta = era === 'modern' ? { 'io.modelcontextprotocol/logLevel': 'info' } : {};
      await call({ name: 'count', _meta });
      expect(logs).toMatchObject([{ level: 'warning', data: { done: true } }]);
    });

    it('hears of a resource and of the list of tools', async () => {
      const uri = 'notes://1';
      const updates = collect('notifications/resources/updated');
      const changes = collect('notifications/tools/list_changed');
      if (era === 'legacy') await client.subscribeResource({ uri });
      else await client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] });
      // A legacy client opens its stream in the background, and doesn't say when.
      await eventually(async () => {
        await call({ name: 'touch', arguments: { uri } });
        expect(updates[0]).toMatchObject({ uri });
      });
      await call({ name: 'flicker' });
      await eventually(() => expect(changes).toHaveLength(1));
    });

    it('answers two questions in turn, while the work in memo runs once', async () => {
      const asked: string[] = [];
      client.setRequestHandler(named('elicitation/create'), ({ params }: any) => {
        asked.push(params.message);
        return fillIn(params);
      });
      expect(textOf(await call({ name: 'book' }))).toBe('3 for Ada, on 1 ticket.');
      expect(asked).toEqual(['Your name?', 'How many, Ada?']);
    });

    it('answers for its model and its roots', async () => {
      const [reply, roots] = [{ type: 'text', text: 'Red' }, [{ uri: 'file:///work' }]];
      const sample = () => ({ role: 'assistant', model: 'm', content: reply });
      client.setRequestHandler(named('sampling/createMessage'), sample);
      client.setRequestHandler(named('roots/list'), () => ({ roots }));
      expect(JSON.parse(textOf(await call({ name: 'survey' })))).toEqual({ reply, roots });
    });
  });
});
