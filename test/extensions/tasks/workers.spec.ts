import { type INestApplicationContext, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { McpModule, McpServer, type McpTaskRunner, type McpTaskWork } from 'nest-mcp-server';
import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { createTestClient } from 'nest-mcp-server/testing';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Seal } from '../../../libs/mcp/src/core/protocol/seal.js';
import { startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { accept, TaskClient } from './client.js';
import { AUTH, jobs, Probe, SECRET, tokenOf } from './fixture.js';

const COMMON = {
  version: '1.0.0',
  secret: SECRET,
  auth: AUTH,
  around: (_ctx, next) => next(),
  limits: { shutdownMs: 0 },
};

describeWith('redis-server', 'workers on BullMQ', () => {
  let redis: RunningRedis;
  let probe: Probe;
  let name: string;
  let servers = 0;
  let running: Pick<INestApplicationContext, 'close'>[];

  /** Serves HTTP, and runs no task. */
  async function front() {
    const tasks = bullmqTasks({ ...PATIENT, connection: redis.url, worker: false });
    const app = await startApp({ providers: jobs(probe), options: { ...COMMON, name, tasks } });
    running.push(app);
    return Object.assign(new TaskClient(app.url, tokenOf('ann')), { close: app.close });
  }

  /** Runs tasks, and has no HTTP. */
  async function worker({
    providers = jobs(probe) as any[],
    concurrency = 10,
    isScript = false,
  } = {}) {
    const tasks = bullmqTasks({
      ...PATIENT,
      connection: redis.url,
      concurrency,
      worker: isScript ? undefined : true,
    });
    @Module({ imports: [McpModule.forRoot({ ...COMMON, name, tasks })], providers })
    class WorkerModule {}
    const [warnings, errors]: [string[], string[]] = [[], []];
    const logger = {
      log() {},
      error: (text: string) => errors.push(text),
      warn: (text: string) => warnings.push(text),
    };
    const app = await NestFactory.createApplicationContext(WorkerModule, {
      logger,
      abortOnError: false,
    });
    running.push(app);
    return { warnings, errors, close: () => running.splice(running.indexOf(app), 1)[0]!.close() };
  }

  const queueKey = (key: string) => `mcp:queue:${name}:${key}`;
  const untilQueueIsEmpty = () =>
    eventually(async () => {
      expect(
        await redis.client.exists(['wait', 'prioritized', 'active', 'delayed'].map(queueKey)),
      ).toBe(0);
    });

  beforeAll(async () => void (redis = await startRedis()));
  beforeEach(() => void ([probe, name, running] = [new Probe(), `server${++servers}`, []]));
  afterEach(() => Promise.all(running.map((app) => app.close())));
  afterAll(() => redis.stop());

  it('serve no HTTP, and run what was stored by a replica that is gone', async () => {
    const gone = await front();
    const id = await gone.start('greet', { name: 'Ann' });
    await gone.close();
    expect(probe.events).toEqual([]);
    await worker();
    await probe.seen('greeted Ann');
    expect(await (await front()).resultOf(id)).toBe('Hello, Ann!');
  });

  it("take no task before the app's own providers have started", async () => {
    const client = await front();
    const id = await client.start('greet', { name: 'Bo' });
    const database = {
      async onModuleInit() {
        // Time enough for a worker that had started to take the job.
        for (let trip = 0; trip < 200; trip++) await redis.client.ping();
        probe.note('connected');
      },
    };
    await worker({ providers: [...jobs(probe), { provide: 'database', useValue: database }] });
    await client.resultOf(id);
    expect(probe.events).toEqual(['connected', 'greeted Bo']);
  });

  it('run no more than their concurrency, and none that waits for input or was cancelled', async () => {
    const client = await front();
    await worker({ concurrency: 2 });
    await client.until(await client.start('interview', { name: 'idle' }), 'input_required');
    const ids: string[] = [];
    for (const each of ['1', '2', '3', '4']) ids.push(await client.start('wait', { name: each }));
    await Promise.all([probe.seen('started 1'), probe.seen('started 2')]);
    await client.cancel(ids[2]!);
    probe.finish('1');
    await probe.seen('started 4');
    expect(probe.events.slice(3)).toEqual(['returned 1', 'started 4']);
  });

  it('do not include a one-off script that boots the module', async () => {
    const client = await front();
    const id = await client.start('greet', { name: 'Di' });
    await worker({ isScript: true });
    // A worker would have taken the first task by the time that a second has been queued and read.
    await client.task(await client.start('greet', { name: 'Ed' }));
    expect(await redis.client.client('LIST')).not.toMatch(/cmd=bzpopmin/);
    expect(await redis.client.zcard(queueKey('prioritized'))).toBe(2);
    await worker();
    expect(await client.resultOf(id)).toBe('Hello, Di!');
  });

  describe('in an app that was initialized and does not listen', () => {
    async function initialized(worker?: boolean) {
      const tasks = bullmqTasks({ ...PATIENT, connection: redis.url, worker });
      @Module({ imports: [McpModule.forRoot({ ...COMMON, name, tasks })], providers: jobs(probe) })
      class ScriptModule {}
      const app = await NestFactory.create(ScriptModule, { logger: false, abortOnError: false });
      running.push(app);
      return app.init();
    }

    it('take no task until it listens', async () => {
      const client = await front();
      const id = await client.start('greet', { name: 'Di' });
      const app = await initialized();
      await client.task(await client.start('greet', { name: 'Ed' }));
      expect(await redis.client.client('LIST')).not.toMatch(/cmd=bzpopmin/);
      expect(await redis.client.zcard(queueKey('prioritized'))).toBe(2);
      await app.listen(0, '127.0.0.1');
      expect(await client.resultOf(id)).toBe('Hello, Di!');
    });

    it('take tasks with worker: true', async () => {
      const client = await front();
      await initialized(true);
      expect(await client.resultOf(await client.start('greet', { name: 'Di' }))).toBe('Hello, Di!');
    });

    it('take tasks once it is asked for one through another HTTP server', async () => {
      const id = await (await front()).start('greet', { name: 'Di' });
      const server = createServer((await initialized()).getHttpAdapter().getInstance());
      await once(server.listen(0, '127.0.0.1'), 'listening');
      running.push({ close: async () => server.close().closeAllConnections() });
      const url = `http://127.0.0.1:${server.address().port}/mcp`;
      expect(await new TaskClient(url, tokenOf('ann')).resultOf(id)).toBe('Hello, Di!');
    });

    it("run the test client's tasks", async () => {
      const principal = { subject: 'ann', scopes: ['jobs'] };
      const server = (await initialized()).get(McpServer);
      const client = await createTestClient(server, { principal, tasks: true });
      expect(JSON.stringify(await client.callTool('greet', { name: 'Di' }))).toContain(
        'Hello, Di!',
      );
      expect(await redis.client.keys(`mcp:task:${name}:*`)).toHaveLength(1);
    });
  });

  it('run a round once, however many of them it is offered to', async () => {
    const client = await front();
    const id = await client.start('wait', { name: 'coveted' });
    const offers: McpTaskWork[] = [];
    for (let n = 0; n < 3; n++) {
      const { backplane } = bullmqTasks({ ...PATIENT, connection: redis.url });
      const queue = { async enqueue() {}, backlog: async () => ({ depth: 0 }), async close() {} };
      const start = async (work) => (offers.push(work), queue);
      const options = { ...COMMON, name, tasks: { backplane, start } };
      running.push(await startApp({ providers: jobs(probe), options }));
    }
    const verdicts: string[] = [];
    const all = [...offers, ...offers].map(async (work) => verdicts.push(await work.run(id)));
    await eventually(() => expect(verdicts).toEqual(Array(5).fill('later')));
    probe.finish('coveted');
    await Promise.all(all);
    expect([verdicts.at(-1), await offers[0]!.run(id)]).toEqual(['done', 'done']);
    expect(probe.count('started coveted')).toBe(1);
  });

  it('leave a tool that they do not have to a newer worker', async () => {
    const client = await front();
    const { warnings } = await worker({ providers: [] });
    const id = await client.start('greet', { name: 'Cy' });
    await eventually(() =>
      expect(warnings).toContain('Tasks of "greet" wait for a worker that has that tool.'),
    );
    expect(await client.task(id)).toMatchObject({ status: 'working' });
    await worker();
    expect(await client.resultOf(id)).toBe('Hello, Cy!');
  });

  it('hand an idempotent task on when they close, with nobody polling, and fail any other', async () => {
    const client = await front();
    const leaving = await worker();
    const again = await client.start('repeatable', { name: 'again' });
    const once = await client.start('wait', { name: 'once' });
    await Promise.all([probe.seen('started again'), probe.seen('started once')]);
    await leaving.close();
    await worker();
    await eventually(() => expect(probe.count('started again')).toBe(2));
    probe.finish('again');
    expect(await client.resultOf(again)).toBe('done');
    expect((await client.until(once, 'failed')).error.message).toContain('outcome is unknown');
    await untilQueueIsEmpty();
    expect(probe.count('started once')).toBe(1);
  });

  it('give up on an idempotent task that has cost three of them', async () => {
    const client = await front();
    await worker();
    const id = await client.start('repeatable', { name: 'poison' });
    const key = `mcp:task:${name}:${id}`;
    for (let runs = 1; runs <= 3; runs++) {
      await eventually(() => expect(probe.count('started poison')).toBe(runs));
      // As its worker would leave it by dying. The living one gives way once it has a gap.
      const task = JSON.parse((await redis.client.get(key))!);
      await redis.client.set(
        key,
        JSON.stringify({ ...task, lease: { holder: 'dead', until: 0 } }),
        'KEEPTTL',
      );
      await redis.client.publish(
        `mcp:events:${name}:all@0`,
        JSON.stringify({ v: 1, type: 'gap', event: {} }),
      );
    }
    expect((await client.until(id, 'failed')).error.message).toContain('outcome is unknown');
    await untilQueueIsEmpty();
    expect(probe.count('started poison')).toBe(3);
  });

  it('go on once a full Redis has room again', async () => {
    const client = await front();
    const id = await client.start('greet', { name: 'Gus' });
    await redis.client.config('SET', 'maxmemory', '1');
    try {
      const { errors } = await worker();
      await eventually(() => expect(errors.join()).toContain('OOM'));
    } finally {
      await redis.client.config('SET', 'maxmemory', '0');
    }
    expect(await client.resultOf(id)).toBe('Hello, Gus!');
  });

  it('drop a job whose data has expired, and go on', async () => {
    const client = await front();
    const lost = await client.start('greet', { name: 'Di' });
    expect(await redis.client.del(queueKey(`${lost}.1`))).toBe(1);
    await worker();
    expect(await client.resultOf(await client.start('greet', { name: 'Ed' }))).toBe('Hello, Ed!');
    await untilQueueIsEmpty();
  });

  it('never see the token, and leave no key without the prefix and an expiry', async () => {
    const monitor = await redis.client.monitor();
    const traffic: string[] = [];
    monitor.on('monitor', (_time, args) => traffic.push(args.join(' ')));
    const client = await front();
    const leaving = await worker();
    const _meta = { forwarded: tokenOf('ann') };
    const { result } = await client.request('tools/call', { name: 'whoami', _meta });
    await client.resultOf(result.taskId);
    await leaving.close();
    const waiting = await client.start('greet', { name: 'Flo' });
    await client.close();
    await eventually(() => expect(traffic.join()).toContain('Flo'));
    monitor.disconnect();
    expect(traffic.join()).not.toContain('"subject":"ann"');
    const sealed = /"requester":"(.+?)"/.exec(traffic.join())![1];
    const caller = new Seal([SECRET], name, 'task caller').open(sealed, result.taskId);
    expect(caller).toContain('"subject":"ann"');
    expect(traffic.join() + caller).not.toContain(tokenOf('ann'));

    const keys = await redis.client.keys(`*:${name}:*`);
    expect(keys).toEqual(
      expect.arrayContaining(['prioritized', 'turns', 'events', `${waiting}.1`].map(queueKey)),
    );
    for (const key of keys) expect([key, await redis.client.pttl(key)]).not.toEqual([key, -1]);
    expect((await redis.client.keys('*')).filter((key) => !key.startsWith('mcp:'))).toEqual([]);
  });
});

describe('a runner whose queue fails', () => {
  const probe = new Probe();
  let fault: 'none' | 'refuses' | 'takes it, and then fails';
  const tasks: McpTaskRunner = {
    start: async (work) => ({
      async enqueue(id) {
        if (fault === 'none') return void work.run(id);
        if (fault !== 'refuses') await work.run(id);
        throw new Error('It is down.');
      },
      backlog: async () => ({ depth: 0 }),
      async close() {},
    }),
  };
  let app: Awaited<ReturnType<typeof startApp>>;
  let client: TaskClient;
  beforeAll(async () => {
    const options = { ...COMMON, tasks, limits: { perCaller: 1, shutdownMs: 0 } };
    app = await startApp({ providers: jobs(probe), options });
    client = new TaskClient(app.url, tokenOf('ann'));
  });
  afterAll(() => app.close());

  it('gives 503, and keeps no place for the task', async () => {
    fault = 'refuses';
    const { status, error } = await client.call('greet', { name: 'Ann' });
    expect([status, error.message]).toEqual([503, 'The task queue is unavailable.']);
    expect(app.logs.join('\n')).toContain('The task queue failed: Error: It is down.');
    fault = 'none';
    expect(await client.resultOf(await client.start('greet', { name: 'Bo' }))).toBe('Hello, Bo!');
  });

  it('acknowledges a task that has begun all the same', async () => {
    fault = 'takes it, and then fails';
    expect(await client.resultOf(await client.start('greet', { name: 'Cy' }))).toBe('Hello, Cy!');
  });

  it('queues the task when a round is resent', async () => {
    const call = { name: 'order', arguments: { name: 'hat' } };
    const { requestState } = (await client.request('tools/call', call)).result;
    const round = { ...call, requestState, inputResponses: { size: accept({ value: '7' }) } };
    fault = 'refuses';
    expect((await client.request('tools/call', round)).status).toBe(503);
    fault = 'none';
    const { taskId } = (await client.request('tools/call', round)).result;
    await probe.seen('ordered hat');
    expect(await client.resultOf(taskId)).toBe('7');
  });

  it('queues the next round when the answers are resent', async () => {
    fault = 'none';
    const id = await client.start('interview', { name: 'Di' });
    const { inputRequests } = await client.until(id, 'input_required');
    const answers = Object.fromEntries(
      Object.keys(inputRequests).map((key) => [key, { action: 'cancel' }]),
    );
    fault = 'refuses';
    expect((await client.update(id, answers)).status).toBe(503);
    fault = 'none';
    await client.update(id, answers);
    await client.until(id, { inputRequests: { 'floor.2': {} } });
  });
});
