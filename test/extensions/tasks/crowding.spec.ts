import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { redisBackplane } from 'nest-mcp-server/redis';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { meter } from './shares.contract.js';
import { useRunner } from './use-runner.js';

const MB = 1_000_000;

describeWith('redis-server', 'a busy caller on BullMQ', () => {
  let redis: RunningRedis;
  const tasks = (options = {}) => bullmqTasks({ ...PATIENT, connection: redis.url, ...options });
  beforeAll(async () => void (redis = await startRedis()));
  const { boot, probe } = useRunner('fastify', tasks);
  afterAll(() => redis.stop());

  async function traffic() {
    const stats = await redis.client.info('stats');
    const [, received, sent] = /net_input_bytes:(\d+).*?net_output_bytes:(\d+)/s.exec(stats)!;
    return Number(received) + Number(sent);
  }

  it("moves none of a task's 4 MB argument with 500 polls and its progress", async () => {
    const { ann } = await boot();
    const id = await ann.start('wait', { name: 'heavy', padding: 'x'.repeat(4 * MB) });
    const ctx = await probe.seen('started heavy');
    const before = await traffic();
    ctx.progress({ progress: 1, message: 'y'.repeat(MB) });
    await ann.until(id, { statusMessage: `${'y'.repeat(2000)}…` });
    const polls = await Promise.all(Array.from({ length: 500 }, () => ann.task(id)));
    expect(polls.filter(({ status }) => status === 'working')).toHaveLength(500);
    expect((await traffic()) - before).toBeLessThan(2 * MB);
    probe.finish('heavy');
    await ann.resultOf(id);
    await eventually(async () => expect(await redis.client.keys('mcp:part:*')).toEqual([]));
  });

  it("counts the reads of a large result against the reader's share alone", async () => {
    const { ann, as } = await boot({ limits: { heldBytes: 10 * MB } });
    probe.finish('large', 'x'.repeat(MB));
    const [bo, name] = [as('bo'), { name: 'large' }];
    const [taskId, other] = [await ann.start('wait', name), await bo.start('wait', name)];
    await Promise.all([ann.resultOf(taskId), bo.resultOf(other)]);
    const before = await traffic();
    // Redis answers all of the polls together, so their reads of the result overlap.
    await redis.client.call('CLIENT', 'PAUSE', 500);
    const polls = Array.from({ length: 30 }, () => ann.request('tasks/get', { taskId }));
    expect((await bo.task(other)).status).toBe('completed');
    const statuses = (await Promise.all(polls)).map(({ status }) => status);
    expect(new Set(statuses)).toEqual(new Set([200, 429]));
    expect((await traffic()) - before).toBeLessThan(10 * MB);
  });

  it('reads the results for a stream a share at a time, and sends them all', async () => {
    const backplane = redisBackplane(redis.url, PATIENT);
    const get = backplane.get.bind(backplane);
    let [reading, most] = [0, 0];
    backplane.get = (key) => {
      if (!key.startsWith('part:')) return get(key);
      most = Math.max(most, ++reading);
      return get(key).finally(() => reading--);
    };
    const { ann } = await boot({ backplane, limits: { heldBytes: MB } });
    probe.finish('heard', 'x'.repeat(MB / 10));
    const start = () => ann.start('wait', { name: 'heard' });
    const taskIds = await Promise.all(Array.from({ length: 8 }, start));
    for (const id of taskIds) await ann.resultOf(id);
    const stream = await ann.listen({ taskIds });
    const heard: string[] = [];
    while (heard.length < taskIds.length) heard.push((await stream.next()).params.taskId);
    stream.drop();
    expect(heard.toSorted()).toEqual(taskIds.toSorted());
    expect([1, 2, 3]).toContain(most);
  });

  it('fails a task whose input Redis has lost', async () => {
    const { ann } = await boot({ name: 'lossy', tasks: tasks({ worker: false }) });
    const id = await ann.start('greet', { name: 'x'.repeat(MB) });
    expect(await redis.client.del(await redis.client.keys('mcp:part:lossy:*'))).toBe(1);
    await boot({ name: 'lossy' });
    expect((await ann.until(id, 'failed')).error.message).toContain("lost the task's input");
  });

  it('lets another tenant take turns with its backlog, which the gauges show', async () => {
    const { telemetry, queue } = meter();
    const { as } = await boot({ telemetry, tasks: tasks({ concurrency: 1 }) });
    const greet = (subject: string) => as(subject).start('greet', { name: subject });
    await as('acme/0').start('wait', { name: 'blocker' });
    await probe.seen('started blocker');
    await Promise.all(Array.from({ length: 20 }, (_, n) => greet(`acme/${n % 10}`)));
    const queuedBy = Date.now();
    for (const subject of ['solo/a', 'solo/b', 'solo/c']) await greet(subject);
    const waitedMs = Date.now() - queuedBy;
    expect(await queue('depth')).toBe(23);
    expect(await queue('age')).toBeGreaterThanOrEqual(waitedMs / 1000);

    probe.finish('blocker');
    const order = () => probe.events.flatMap((event) => /^greeted (\w+)\//.exec(event)?.[1] ?? []);
    await eventually(() => expect(order()).toHaveLength(23));
    expect(order().slice(0, 7).join(' ')).toBe('acme solo acme solo acme solo acme');
    expect([await queue('depth'), await queue('age')]).toEqual([0, 0]);
  });
});
