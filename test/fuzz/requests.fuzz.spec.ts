import fc from 'fast-check';
import { Readable } from 'node:stream';
import { McpHost } from '../../libs/mcp/src/mcp-host.service.js';
import { StdioConnection } from '../../libs/mcp/src/transports/stdio/stdio-connection.js';
import { OPTIONS, Probe, Workload } from '../core/limits/fixture.js';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { http, textOf, Wire, type WireResponse } from '../support/wire.js';
import { damaged, json, mutated, mutation } from './damage.js';
import { runs } from './runs.js';

const capabilities = { elicitation: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };
const HANG_MS = 20_000;
const uri = 'notes://1';
const inputResponses = { name: { action: 'accept', content: { name: 'Ada' } } };
const clientInfo = { name: 'fuzz', version: '1' };

/** What earlier answers of a sequence have handed out. */
type Known = { taskId?: string; requestState?: string; question?: unknown; eventId?: string };

const REQUESTS: Record<string, (known: Known) => [method: string, params?: object]> = {
  initialize: () => ['initialize', { protocolVersion: '2025-06-18', capabilities, clientInfo }],
  discover: () => ['server/discover'],
  ping: () => ['ping'],
  tools: () => ['tools/list', { cursor: btoa('{"offset":1}') }],
  resources: () => ['resources/list', { cursor: null }],
  templates: () => ['resources/templates/list'],
  prompts: () => ['prompts/list'],
  echo: () => ['tools/call', { name: 'echo', arguments: { text: 'hi' } }],
  sum: () => ['tools/call', { name: 'sum', arguments: { numbers: [1, '2'] } }],
  wait: () => ['tools/call', { name: 'wait', _meta: { progressToken: 1 } }],
  touch: () => ['tools/call', { name: 'touch', arguments: { uri } }],
  ask: () => ['tools/call', { name: 'ask' }],
  retry: ({ requestState }) => ['tools/call', { name: 'ask', requestState, inputResponses }],
  task: () => ['tools/call', { name: 'ask_later' }],
  getTask: ({ taskId }) => ['tasks/get', { taskId }],
  updateTask: ({ taskId }) => ['tasks/update', { taskId, inputResponses }],
  cancelTask: ({ taskId }) => ['tasks/cancel', { taskId }],
  read: () => ['resources/read', { uri }],
  prompt: () => ['prompts/get', { name: 'greeting', arguments: { name: 'Ada' } }],
  complete: () => [
    'completion/complete',
    {
      ref: { type: 'ref/resource', uri: 'notes://{id}' },
      argument: { name: 'id', value: '1' },
      context: { arguments: { other: '2' } },
    },
  ],
  subscribe: () => ['resources/subscribe', { uri }],
  unsubscribe: () => ['resources/unsubscribe', { uri }],
  listen: ({ taskId = 'none' }) => [
    'subscriptions/listen',
    { notifications: { toolsListChanged: true, resourceSubscriptions: [uri], taskIds: [taskId] } },
  ],
  level: () => ['logging/setLevel', { level: 'info' }],
  cancel: () => ['notifications/cancelled', { requestId: 1, reason: 'Enough.' }],
  progress: () => ['notifications/progress', { progressToken: 1, progress: 1 }],
};

const HEADERS = [
  'accept',
  'authorization',
  'content-encoding',
  'content-type',
  'last-event-id',
  'mcp-method',
  'mcp-name',
  'mcp-protocol-version',
  'mcp-session-id',
  'origin',
];
const seldom = <T>(arbitrary: fc.Arbitrary<T>) =>
  fc.oneof({ weight: 5, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary });

const step = fc.record({
  kind: fc.constantFrom(...Object.keys(REQUESTS), 'answer', 'GET', 'resume', 'DELETE', 'drop'),
  mutations: fc.array(mutation, { maxLength: 2 }).map((all) => all.filter(({ at }) => at % 5 > 1)),
  header: seldom(
    fc.tuple(
      fc.constantFrom(...HEADERS),
      fc.option(
        damaged(
          fc.constantFrom(
            'application/json; charset=utf-16',
            'Bearer stranger',
            '2025-03-26',
            'gzip',
          ),
        ).map((value) => value.replaceAll(/[^\x20-\x7e\x80-\xff]/g, '')),
        { nil: undefined },
      ),
    ),
  ),
  batchedWith: seldom(fc.array(json, { maxLength: 2 })),
  cutAt: seldom(seldom(fc.nat(100))),
});

function build(wire: Wire, { kind, mutations, header, batchedWith, cutAt }: any, known: Known) {
  const answer = { jsonrpc: '2.0', id: known.question ?? 1, result: inputResponses.name };
  const { headers, body } = REQUESTS[kind]
    ? wire.build(...REQUESTS[kind](known))
    : { headers: wire.headers, body: answer };
  const message = mutated(body, mutations);
  const sent = batchedWith ? [message, ...batchedWith] : message;
  return {
    sent,
    method: { GET: 'GET', resume: 'GET', DELETE: 'DELETE' }[String(kind)] ?? 'POST',
    headers: {
      ...headers,
      ...(kind === 'resume' && { 'last-event-id': known.eventId }),
      ...(header && Object.fromEntries([header])),
    },
    body: JSON.stringify(sent).slice(0, cutAt),
  };
}

function expectWellFormed(message) {
  if (Array.isArray(message)) return message.forEach(expectWellFormed);
  const { jsonrpc, id, method, result, error } = message;
  expect(jsonrpc).toBe('2.0');
  expect([method, result, error].filter((part) => part !== undefined)).toHaveLength(1);
  if (result !== undefined || id !== undefined) expect(['string', 'number']).toContain(typeof id);
  if (error) expect([Number.isInteger(error.code), typeof error.message]).toEqual([true, 'string']);
}

let app: RunningApp;
const start = async (adapter?) => {
  // A call that waits turns into a stream at once, so that a sequence can go on beside it.
  const limits = { keepAliveMs: 20, shutdownMs: 0, taskMs: 5000, resumeMs: 5000 };
  const options = { ...OPTIONS, limits };
  app = await startApp({ adapter, options, providers: [Workload], controllers: [Probe] });
};
const errorsLogged = () => app.logs.splice(0).filter((line) => line.startsWith('error'));

describe.each(ADAPTERS)('over HTTP on %s', (adapter) => {
  beforeAll(() => start(adapter));
  afterAll(() => app.close());

  async function follow(stream: WireResponse, known: Known, seen: unknown[]) {
    for (let event; (event = await stream.nextEvent());) {
      known.eventId = event.id ?? known.eventId;
      if (event.message) seen.push(event.message);
      if (event.message?.method === 'elicitation/create') known.question = event.message.id;
    }
  }

  async function play(era, caller, steps) {
    const headers = { authorization: caller };
    const wire = await Wire.connect(app.url, era.era, { capabilities, headers, ...era });
    const known: Known = {};
    const streams: WireResponse[] = [];
    const streamed: unknown[] = [];
    const following: Promise<void>[] = [];
    for (const each of steps) {
      if (each.kind === 'drop') streams.pop()?.drop();
      const { sent, body, ...request } = build(wire, each, known);
      // A call that may not stream has no head to send until its handler ends.
      const gate = setInterval(() => app.app.get(Workload).openGate(), 200);
      const response = await http(
        app.url,
        request.method === 'POST' ? { ...request, body } : request,
      ).finally(() => clearInterval(gate));
      expect(response.status).toBeLessThan(500);
      expect(response.headers['mcp-protocol-version']).toBeDefined();
      if (response.isStream) {
        streams.push(response);
        following.push(follow(response, known, streamed));
        continue;
      }
      const { status, body: answer, result } = await response.whole();
      if (status === 202) expect(answer).toBeUndefined();
      else if (request.method !== 'DELETE' || status !== 200) expectWellFormed(answer);
      if (status >= 400) expect([answer].flat()[0].error).toBeDefined();
      if (result) expect(answer.id).toBe(sent.id);
      known.taskId = result?.taskId ?? known.taskId;
      known.requestState = result?.requestState ?? known.requestState;
    }
    if (wire.session) await wire.delete();
    for (const stream of streams) stream.drop();
    await Promise.all(following);
    expectWellFormed(streamed);
    expect(errorsLogged()).toEqual([]);
    await eventually(() => expect(app.app.get(Probe).state().waiting).toBe(0), 5000);
  }

  it('any sequence of requests, damaged or not, gets well-formed answers and leaves nothing running', async () => {
    const era = fc.constantFrom(
      { era: 'modern' },
      { era: 'legacy' },
      { era: 'legacy', version: '2025-03-26' },
    );
    const caller = fc.constantFrom(undefined, 'Bearer fuzzer');
    const steps = fc.array(step, { minLength: 4, maxLength: 16, size: 'max' });
    await fc.assert(fc.asyncProperty(era, caller, steps, play), { ...runs(40), timeout: HANG_MS });
    expect(textOf((await new Wire(app.url, 'modern').call('echo', { text: 'hi' })).result)).toBe(
      'hi',
    );
    expect(Object.keys(Object.prototype)).toEqual([]);
  });
});

describe('over stdio', () => {
  beforeAll(() => start());
  afterAll(() => app.close());

  it('any lines get one message a line, and the next request is still answered', async () => {
    const { engine } = app.app.get(McpHost, { strict: false });
    // The end of the input would close the engine, so one connection carries every case.
    const input = new Readable({ read() {} });
    const written: string[] = [];
    let heard = () => {};
    const connection = new StdioConnection(engine!, (text, done) => {
      written.push(text);
      done();
      if (text.includes('"id":"last"')) heard();
    });
    const served = connection.serve(input);
    const line = fc.oneof(
      {
        weight: 5,
        arbitrary: fc
          .tuple(fc.constantFrom(...ERAS), step)
          .map(([era, each]) =>
            Buffer.from(build(new Wire('', era, { capabilities }), each, {}).body),
          ),
      },
      { weight: 1, arbitrary: fc.uint8Array().map((bytes) => Buffer.from(bytes)) },
    );
    await fc.assert(
      fc.asyncProperty(fc.array(line), async (lines) => {
        const answered = new Promise<void>((resolve) => (heard = resolve));
        for (const bytes of lines) input.push(Buffer.concat([bytes, Buffer.from('\n')]));
        input.push('{"jsonrpc":"2.0","id":"last","method":"ping"}\n');
        await answered;
        const output = written.splice(0).join('').split('\n');
        expect(output.pop()).toBe('');
        const messages = output.map((text) => JSON.parse(text));
        expectWellFormed(messages);
        expect(messages).toContainEqual({ jsonrpc: '2.0', id: 'last', result: {} });
        expect(errorsLogged()).toEqual([]);
        app.app.get(Workload).openGate();
      }),
      { ...runs(100), timeout: HANG_MS },
    );
    input.push(null);
    await served;
  });
});
