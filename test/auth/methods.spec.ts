import { type Receiver, startReceiver } from '../extensions/events/receiver.js';
import { ADAPTERS, ERAS, type RunningApp } from '../support/app.js';
import { http, LEGACY, Wire } from '../support/wire.js';
import { ran, startServer } from './methods.fixture.js';
import { as, bearing, challengeOf, NO_TOKEN } from './tokens.js';

/** The eras that the server really built, whose tables the rows are held against. */
const mockEras = {};
function mockWatching(era: string) {
  const actual = jest.requireActual(`../../libs/mcp/src/core/eras/${era}/${era}.js`);
  const build = (...args) => (mockEras[era] = actual[`${era}Era`](...args));
  return { ...actual, [`${era}Era`]: build };
}
jest.mock('../../libs/mcp/src/core/eras/legacy/legacy.js', () => mockWatching('legacy'));
jest.mock('../../libs/mcp/src/core/eras/modern/modern.js', () => mockWatching('modern'));

interface Row {
  /** The params of each form of the method, for the entry of this name. */
  forms?: (name: string, taskId: string) => object[];
  /** For what is no request of that name. */
  send?: (wire: Wire, headers) => ReturnType<typeof http>;
  /** It names an entry. */
  touches?: true;
  /** What an allowed caller gets, and what then runs beside `around`. */
  status?: number;
  runs?: string[];
}

const posting = (message: object) => (wire: Wire, headers) =>
  http(wire.url, {
    headers: { ...wire.headers, ...headers },
    body: { jsonrpc: '2.0', ...message },
  });
const notifying = (method: string, params: object, runs?: string[]): Record<string, Row> => ({
  [method]: { send: posting({ method, params }), status: 202, runs },
});
const uris = (name: string) => [{ uri: `${name}://fixed` }, { uri: `${name}://item/1` }];
const ofTask: Row = { touches: true, forms: (_name, taskId) => [{ taskId, inputResponses: {} }] };
const ofEvent = (rest = (): object => ({})): Row => ({
  touches: true,
  forms: (name) => [{ name, ...rest() }],
});
const webhook = () => ({
  delivery: { mode: 'webhook', url: receiver.url('/'), secret: receiver.secret },
});

const BOTH: Record<string, Row> = {
  'tools/list': {},
  'tools/call': { touches: true, forms: (name) => [{ name }], runs: ['scoped'] },
  'resources/list': { runs: ['scoped list'] },
  'resources/templates/list': {},
  'resources/read': { touches: true, forms: uris, runs: ['scoped'] },
  'prompts/list': {},
  'prompts/get': { touches: true, forms: (name) => [{ name }], runs: ['scoped'] },
  'completion/complete': {
    touches: true,
    forms: (name) =>
      [
        { type: 'ref/prompt', name },
        { type: 'ref/resource', uri: `${name}://item/{id}` },
      ].map((ref) => ({ ref, argument: { name: 'id', value: '' } })),
    runs: ['scoped complete'],
  },
  'events/list': {},
  'events/poll': ofEvent(),
  'events/stream': ofEvent(),
  'events/subscribe': ofEvent(webhook),
  'events/unsubscribe': ofEvent(webhook),
  ...notifying('notifications/cancelled', { requestId: 99 }),
  'skills/list': {},
  'skills/get': { touches: true, forms: (name) => [{ uri: `skill://${name}/SKILL.md` }] },
  'resources/directory/read': { touches: true, forms: (name) => [{ uri: `skill://${name}` }] },
};

const ROWS: Record<string, Record<string, Row>> = {
  legacy: {
    ...BOTH,
    initialize: {
      forms: () => [
        { protocolVersion: LEGACY, capabilities: {}, clientInfo: { name: 'c', version: '1' } },
      ],
    },
    ping: {},
    'resources/subscribe': {
      touches: true,
      forms: uris,
      runs: ['scoped', 'around', 'onSubscribe'],
    },
    'resources/unsubscribe': { touches: true, forms: uris, runs: ['onUnsubscribe'] },
    'logging/setLevel': { forms: () => [{ level: 'info' }], runs: ['onLogLevelSet'] },
    ...notifying('notifications/canceled', { requestId: 99 }),
    ...notifying('notifications/progress', { progressToken: 1, progress: 1 }, ['onProgress']),
    unknownMethod: {},
    takeResponse: { send: posting({ id: 'question', result: {} }), status: 202 },
    openStream: { send: (wire, headers) => wire.get(headers) },
    endSession: {
      send: (wire, headers) =>
        http(wire.url, { method: 'DELETE', headers: { ...wire.headers, ...headers } }),
    },
  },
  modern: {
    ...BOTH,
    'server/discover': {},
    'subscriptions/listen': {
      touches: true,
      forms: (name) => [{ notifications: { resourceSubscriptions: [`${name}://item/1`] } }],
      runs: ['scoped', 'around', 'onListen {"resourceSubscriptions":["scoped://item/1"]}'],
    },
    'tasks/get': ofTask,
    'tasks/update': ofTask,
    'tasks/cancel': ofTask,
    unknownMethod: { status: 404 },
    takeResponse: { send: posting({ id: 'question', result: {} }), status: 400 },
  },
};

/** The members of an era that serve no message. */
const NOT_METHODS = ['hooks', 'methods', 'read', 'admit', 'encode'];

const allowed = as('alice', ['mcp', 'entry']);
const staff = as('alice', ['mcp', 'entry'], { claims: { staff: true } });
const capabilities = { extensions: { 'io.modelcontextprotocol/tasks': {} } };

let receiver: Receiver;
beforeAll(async () => void (receiver = await startReceiver()));
afterAll(() => receiver.stop());

describe.each(ADAPTERS)('every method, on %s', (adapter) => {
  let app: RunningApp;
  const taskIds = { absent: 'A'.repeat(22) };

  beforeAll(async () => {
    app = await startServer(adapter, receiver.origin);
    const wire = new Wire(app.url, 'modern', { headers: staff, capabilities });
    for (const name of ['scoped', 'hidden']) {
      const { taskId } = (await wire.call(`${name}_task`)).result;
      while ((await wire.request('tasks/get', { taskId })).result.status === 'working');
      taskIds[name] = taskId;
    }
  });
  afterAll(() => app.close());

  describe.each(ERAS)('in the %s era', (era) => {
    it('has a row', () => {
      const built = mockEras[era];
      const others = Object.keys(built).filter((member) => !NOT_METHODS.includes(member));
      expect(new Set(Object.keys(ROWS[era]!))).toEqual(
        new Set([...built.methods.keys(), ...others]),
      );
    });

    describe.each(Object.entries(ROWS[era]!))('%s', (method, row) => {
      /** What each form gets, in a session that the caller opened while she was allowed. */
      async function attempt(headers, name = 'scoped') {
        const wire = await Wire.connect(app.url, era, { headers: allowed, capabilities });
        const outcomes = [];
        for (const params of row.forms?.(name, taskIds[name]) ?? [{}]) {
          ran.length = 0;
          const response = await (row.send?.(wire, headers) ??
            wire.open(method, params, { headers }));
          const { status, isStream } = response;
          const messages = isStream
            ? [method === 'openStream' || (await response.next())]
            : await response.messages();
          response.drop();
          const text = JSON.stringify(messages);
          outcomes.push({ status, error: challengeOf(response)?.error, text, ran: [...ran] });
        }
        return outcomes;
      }

      async function expectRefused(headers, status: number, error?: string) {
        for (const outcome of await attempt(headers)) {
          expect(outcome).toEqual({
            status,
            error,
            text: expect.stringContaining('"error"'),
            ran: [],
          });
          expect(outcome.text).not.toMatch(/scoped|hidden|"result"/);
        }
      }

      it('serves an allowed caller, and shows nothing hidden', async () => {
        for (const outcome of await attempt(allowed)) {
          expect(outcome).toMatchObject({
            status: row.status ?? 200,
            ran: row.runs ? ['around', ...row.runs] : [],
          });
          expect(outcome.text).not.toMatch(/Unknown (event|tool|prompt|task)|hidden/);
        }
      });

      it('runs nothing without a token, with a bad one, with too few scopes or past a guard', async () => {
        await expectRefused(NO_TOKEN, 401);
        await expectRefused(bearing('forged'), 401, 'invalid_token');
        await expectRefused(as('alice', ['entry']), 403, 'insufficient_scope');
        if (row.touches) await expectRefused(as('alice', ['mcp']), 403, 'insufficient_scope');
        await expectRefused({ 'x-banned': 'yes' }, 403);
      });

      if (!row.touches) return;

      it('answers for a hidden entry as for one that does not exist', async () => {
        const about = async (name, headers) =>
          JSON.stringify(await attempt(headers, name))
            .replaceAll(name, 'NAME')
            .replaceAll(taskIds[name], 'ID');
        for (const headers of [allowed, as('alice', ['mcp']), as('alice'), NO_TOKEN]) {
          expect(await about('hidden', headers)).toBe(await about('absent', headers));
        }
        expect(await about('hidden', staff)).not.toBe(await about('absent', staff));
      });
    });
  });
});
