import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import type { RunningApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { DURABLE, PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { textOf, Wire } from '../../support/wire.js';
import { accept, CAPABILITIES, TaskClient } from '../../extensions/tasks/client.js';
import { Probe } from '../../extensions/tasks/fixture.js';
import { at, hear, linger, startReplica } from './desk.js';

const UPDATED = 'notifications/resources/updated orders://1';
const TOOLS_CHANGED = 'notifications/tools/list_changed';

/** One replica's way to Redis, which the test can cut. */
async function startCable(port: number) {
  const sockets = new Set<Socket>();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return void near.destroy();
    const far = connect(port, '127.0.0.1');
    near.pipe(far).pipe(near);
    for (const socket of [near, far]) {
      sockets.add(
        socket.on('error', () => {}).on('close', () => [near, far].map((each) => each.destroy())),
      );
    }
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const cut = () => ((isCut = true), sockets.forEach((socket) => socket.destroy()));
  const url = `redis://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { url, cut, mend: () => (isCut = false), close: () => (cut(), server.close()) };
}

describeWith('redis-server', 'replicas that lose Redis', () => {
  const probe = new Probe();
  const apps: RunningApp[] = [];
  let redis: RunningRedis;
  let cable: Awaited<ReturnType<typeof startCable>>;
  /** `a` is on the cable, and runs the tasks. */
  let a: RunningApp;
  let b: RunningApp;

  async function replica(runner = {}, options = {}) {
    const tasks = bullmqTasks({ ...PATIENT, connection: redis.url, ...runner });
    apps.push(await startReplica(probe, { tasks, ...options }));
    return apps.at(-1)!;
  }
  const session = (app) => Wire.connect(app.url, 'legacy', { capabilities: CAPABILITIES });
  const untilStatus = (app, status) =>
    eventually(async () => {
      const reply = await new TaskClient(app.url).request('tasks/get', { taskId: 'A'.repeat(22) });
      expect(reply.status).toBe(status);
    });
  /** The queue has a connection of its own, which may be back later than the backplane's. */
  const startTask = (client: TaskClient, tool: string, name: string) =>
    eventually(() => client.start(tool, { name }));
  /** Once it runs, no fault can catch its job on the way, which would then wait out its lock. */
  async function runningTask(client: TaskClient, name: string) {
    const taskId = await startTask(client, 'wait', name);
    await probe.seen(`started ${name}`);
    return taskId;
  }

  beforeAll(async () => {
    redis = await startRedis(DURABLE);
    cable = await startCable(redis.port);
    // With so long a timeout, an answer that waited for it would never come.
    a = await replica({ connection: cable.url, timeoutMs: 600_000 });
    b = await replica({ worker: false, timeoutMs: 600_000 });
  });
  beforeEach(() => Promise.all([a, b].map((app) => untilStatus(app, 200))));
  afterEach(() => jest.restoreAllMocks());
  afterAll(async () => {
    await Promise.all(apps.map((app) => app.close()));
    cable.close();
    await redis.stop();
  });

  it('serve what does not need it, and refuse the rest at once with 503', async () => {
    const [legacy, modern] = [await session(b), new TaskClient(b.url)];
    const taskId = await runningTask(modern, 'steady');
    await redis.kill();
    try {
      expect(textOf((await modern.call('chat')).result)).toBe('Said.');
      expect(textOf((await legacy.call('chat')).result)).toBe('Said.');
      expect(textOf((await (await session(a)).call('chat')).result)).toBe('Said.');
      const refusals = await Promise.all([
        modern.call('greet', { name: 'Bo' }),
        modern.request('tasks/get', { taskId }),
        modern.cancel(taskId),
        legacy.request('logging/setLevel', { level: 'info' }),
        legacy.request('resources/subscribe', { uri: 'orders://1' }),
        legacy.post({ method: 'notifications/cancelled', params: { requestId: 1 } }),
        legacy.post({ id: 'A'.repeat(22), result: {} }),
        legacy.get().then((response) => response.whole()),
        legacy.delete(),
      ]);
      for (const { status, headers, error } of refusals) {
        expect([status, headers['retry-after'], error.message]).toEqual([
          503,
          '1',
          'The shared store is unavailable.',
        ]);
      }
    } finally {
      await redis.start();
    }
    probe.finish('steady');
    expect(await modern.resultOf(taskId)).toBe('done');
    expect(probe.count('greeted Bo')).toBe(0);
  });

  it('subscribe again, and tell their subscribers to refresh', async () => {
    const [legacy, modern] = [await session(b), new TaskClient(b.url)];
    await legacy.request('resources/subscribe', { uri: 'orders://1' });
    await legacy.request('resources/subscribe', { uri: 'orders://2' });
    const streams = [
      await legacy.get(),
      await modern.listen({ toolsListChanged: true, resourceSubscriptions: ['orders://1'] }),
    ];
    await redis.kill();
    await redis.start();
    for (const stream of streams) await hear(stream, UPDATED, TOOLS_CHANGED);

    await untilStatus(a, 200);
    await at(a, legacy).request('resources/subscribe', { uri: 'orders://later' });
    a.server.notifyResourceUpdated('orders://later');
    await hear(streams[0]!, 'notifications/resources/updated orders://later');
    for (const stream of streams) stream.drop();
  });

  it('make up for a notice that they could not publish', async () => {
    const stream = await new TaskClient(b.url).listen({ resourceSubscriptions: ['orders://1'] });
    cable.cut();
    await untilStatus(a, 503);
    a.server.notifyResourceUpdated('orders://1');
    cable.mend();
    await hear(stream, UPDATED);
    stream.drop();
  });

  it('find an answer and a cancellation that were published while they could not hear', async () => {
    const [legacy, modern] = [await session(a), new TaskClient(b.url)];
    const taskId = await runningTask(modern, 'unheard');
    const call = await legacy.open('tools/call', { name: 'question' });
    const { id } = await call.next();
    cable.cut();
    expect((await at(b, legacy).post({ id, result: accept({ value: 'Oslo' }) })).status).toBe(202);
    await modern.cancel(taskId);
    cable.mend();
    expect(textOf((await call.whole()).result)).toBe('wire in Oslo');
    expect((await probe.seen('aborted unheard')).name).toBe('AbortError');
  });

  it('have a client resume again whose resumption they could not hear', async () => {
    const legacy = await session(a);
    const call = await legacy.open('tools/call', { name: 'question' });
    const headers = { 'last-event-id': (await call.nextEvent())!.id };
    await call.next();
    await untilStatus(a, 200);
    call.drop();
    cable.cut();
    const unheard = await at(b, legacy).get(headers);
    await untilStatus(b, 200);
    cable.mend();
    expect(await unheard.messages()).toEqual([]);
    const resumed = await at(b, legacy).get(headers);
    expect((await resumed.next()).method).toBe('elicitation/create');
    resumed.drop();
  });

  it('keep a running task through an outage longer than its lease, and store its result afterwards', async () => {
    const client = new TaskClient(b.url);
    const taskId = await runningTask(client, 'patient');
    cable.cut();
    await redis.kill();
    const { now } = Date;
    jest.spyOn(Date, 'now').mockImplementation(() => now() + 3_600_000);
    probe.finish('patient', 'kept');
    await redis.start();
    // The reader is back before the worker.
    await client.until(taskId, 'working');
    cable.mend();
    expect(await client.resultOf(taskId)).toBe('kept');
    expect(probe.count('started patient')).toBe(1);
  });

  it('give up on a Redis that has gone silent, and come back when it answers', async () => {
    const app = await replica({ timeoutMs: 500 }, { name: 'impatient' });
    const [legacy, modern] = [await session(app), new TaskClient(app.url)];
    redis.freeze();
    try {
      expect((await modern.call('greet', { name: 'Cy' })).status).toBe(503);
      probe.finish('unbothered');
      expect(textOf((await (await linger(legacy, 'unbothered')).whole()).result)).toBe('done');
      expect(app.logs.join('\n')).toContain('no answer within 500 ms (timeoutMs)');
    } finally {
      redis.thaw();
    }
    const taskId = await startTask(modern, 'greet', 'Di');
    expect(await modern.resultOf(taskId)).toBe('Hello, Di!');
  });

  it('refuse new tasks while it is full, and store a result once there is room', async () => {
    const client = new TaskClient(b.url);
    const taskId = await runningTask(client, 'squeezed');
    await redis.client.config('SET', 'maxmemory', '1');
    try {
      probe.finish('squeezed', 'kept');
      expect((await client.call('greet', { name: 'Flo' })).status).toBe(503);
      expect(await client.task(taskId)).toMatchObject({ status: 'working' });
    } finally {
      await redis.client.config('SET', 'maxmemory', '0');
    }
    expect(await client.resultOf(taskId)).toBe('kept');
  });

  it('boot and close without it, and take up their work once it is there', async () => {
    await redis.kill();
    let late: RunningApp;
    try {
      await (await replica({ timeoutMs: 200 }, { name: 'fleeting' })).close();
      late = await replica({}, { name: 'late' });
      expect(late.logs.join('\n')).toMatch(/warn: Redis is unavailable: connect ECONNREFUSED/);
    } finally {
      await redis.start();
    }
    const client = new TaskClient(late.url);
    const taskId = await startTask(client, 'greet', 'Ed');
    expect(await client.resultOf(taskId)).toBe('Hello, Ed!');
  });
});
