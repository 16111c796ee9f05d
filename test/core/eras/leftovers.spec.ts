import { type McpContext, McpToolProvider } from 'nest-mcp-server';
import { createTestClient, type McpTestClient } from 'nest-mcp-server/testing';
import { setImmediate as turn } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { NEVER } from 'rxjs';
import { MemoryBackplane } from '../../../libs/mcp/src/core/backplane/memory-backplane.js';
import { ADAPTERS, type Era, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { aborted } from '../../support/deferred.js';
import { eventually } from '../../support/eventually.js';
import { Wire } from '../../support/wire.js';
import { askName, AUTH, bearer } from './live.fixture.js';
import { cancel, CAPABLE, HOOKS, startLive } from './setup.js';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

const WAVE = 50;
const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length;
const wave = (one: (index: number) => Promise<unknown>) =>
  Promise.all(Array.from({ length: WAVE }, (_, index) => one(index)));

/** Each leaves something else behind if it is ended carelessly: a listener, a subscription, a question. */
function addTools({ server }: RunningApp) {
  const contexts: WeakRef<McpContext>[] = [];
  const reasons: Record<string, number> = {};
  const add = (name: string, wait: (ctx: McpContext) => unknown, timeoutMs?: number) =>
    server.addTool({ name, description: name, timeoutMs }, (_input, ctx) => {
      contexts.push(new WeakRef(ctx));
      void aborted(ctx.signal).then(({ name }) => (reasons[name] = (reasons[name] ?? 0) + 1));
      ctx.progress({ progress: 0 });
      return wait(ctx);
    });
  add('waits', (ctx) => aborted(ctx.signal));
  add('observes', () => NEVER);
  add('asks', (ctx) => (ctx.era === 'legacy' ? askName(ctx) : aborted(ctx.signal)));
  add('expires', (ctx) => aborted(ctx.signal), 1);
  return { contexts, reasons };
}

const toolFor = (index: number) => ['waits', 'observes', 'asks'][index % 3]!;

/** With no socket, 1,250 calls that are cancelled and 1,000 that time out. The client stays open. */
async function inMemory({ server }: RunningApp, era: Era) {
  const onElicit = () => new Promise<never>(() => {});
  const client = await createTestClient(server, { era, principal: {}, onElicit });
  for (let count = 0; count < 25; count++) {
    await wave((index) => {
      const controller = new AbortController();
      const options = { signal: controller.signal, onProgress: () => controller.abort('Enough.') };
      return client.callTool(toolFor(index), {}, options).catch(() => {});
    });
    if (count < 20) await wave(() => client.callTool('expires', {}, { onProgress() {} }));
  }
  return client;
}

/** 250 calls whose connection drops. A legacy one with a session is cancelled afterwards. */
async function overHttp({ url }: RunningApp, era: Era) {
  const options = { ...CAPABLE, ...bearer('ada') };
  const [session, sessionless] = [
    await Wire.connect(url, era, options),
    new Wire(url, era, options),
  ];
  for (let count = 0; count < 5; count++) {
    await wave(async (index) => {
      const [wire, name] =
        index % 5 === 0 ? [session, toolFor(index)] : [sessionless, toolFor(index % 2)];
      const id = count * WAVE + index;
      (await wire.open('tools/call', { name, _meta: { progressToken: id } }, { id })).drop();
      if (wire.session) await cancel(wire, id);
    });
  }
}

it('leaves no timer, listener or in-flight entry after 10,000 calls that were cancelled, timed out or dropped', async () => {
  const total = { AbortError: 0, TimeoutError: 0 };
  for (const adapter of ADAPTERS) {
    // A place that is never given back would soon turn calls away, and they would be missing below.
    const limits = { inFlight: 10 * WAVE, perCaller: 10 * WAVE };
    const app = await startLive(adapter, { ...HOOKS, auth: AUTH, limits });
    const { contexts, reasons } = addTools(app);
    const timersBefore = timers();
    const clients: McpTestClient[] = [];
    for (const era of ERAS) {
      clients.push(await inMemory(app, era));
      await overHttp(app, era);
    }

    // Whatever is left of a call, in any map, timer or listener, keeps its context alive.
    await eventually(async () => {
      await turn();
      collectGarbage();
      expect(contexts.filter((context) => context.deref()).length).toBe(0);
      expect(timers()).toBeLessThanOrEqual(timersBefore);
    });
    total.AbortError += reasons.AbortError!;
    total.TimeoutError += reasons.TimeoutError!;
    for (const client of clients) await client.close();
    await app.close();
  }
  expect(total).toEqual({ AbortError: 6000, TimeoutError: 4000 });
}, 240_000);

it('keeps nothing of a session’s stream that could not open because the store was down', async () => {
  const backplane = new MemoryBackplane(1_000_000);
  const requests: WeakRef<object>[] = [];
  const watch = (request: object, _response: unknown, next: () => void) => {
    requests.push(new WeakRef(request));
    next();
  };
  const app = await startLive(
    'express',
    { ...HOOKS, backplane },
    { configure: (nest) => nest.use(watch) },
  );
  const wire = await Wire.connect(app.url, 'legacy');
  const outage = jest.spyOn(backplane, 'get').mockRejectedValue(new Error('Down.'));
  expect((await (await wire.get()).whole()).status).toBe(503);
  outage.mockRestore();
  await eventually(async () => {
    await turn();
    collectGarbage();
    expect(requests.map((request) => request.deref() !== undefined)).toEqual([false, false]);
  });
  await app.close();
});

it('keeps a provider’s tools without the request that first asked for them', async () => {
  const handler = () => 'found';
  class Own {
    @McpToolProvider({ by: 'caller' }) tools() {
      return [{ name: 'search', handler }];
    }
  }
  let request: WeakRef<object>;
  const watch = (each: object, _response: unknown, next: () => void) => {
    request = new WeakRef(each);
    next();
  };
  const app = await startApp({
    providers: [Own],
    options: { auth: AUTH },
    configure: (nest) => nest.use(watch),
  });
  const wire = new Wire(app.url, 'modern', bearer('ada'));
  expect((await wire.request('tools/list')).result.tools).toHaveLength(1);
  const first = request!;
  await wire.request('tools/list');
  await eventually(async () => {
    await turn();
    collectGarbage();
    expect(first.deref() === undefined).toBe(true);
  }).finally(() => app.close());
});
