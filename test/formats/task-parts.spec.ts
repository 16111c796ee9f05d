import { McpToolProvider } from 'nest-mcp-server';
import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { readFileSync } from 'node:fs';
import { startReplica } from '../integrations/redis/desk.js';
import { type RunningApp, startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { describeWith } from '../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../support/redis.js';
import { TaskClient } from '../extensions/tasks/client.js';
import { AUTH, Probe, SECRET, tokenOf } from '../extensions/tasks/fixture.js';
import { queueJob } from './planting.js';
import { tasks, WRITTEN_AT } from './samples.js';

/** Two of the tasks of version 1, each with a value moved into a part, and a ledger. */
const samples = JSON.parse(readFileSync('test/formats/v2/task-parts.json', 'utf8'));
/** The queued task of version 1, with the optional `note` that 0.2 added. */
const noted = JSON.parse(readFileSync('test/formats/v1/task-note.json', 'utf8'));
/** The queued task of version 1, for a tool that a provider gave. */
const provided = JSON.parse(readFileSync('test/formats/v2/task-provider.json', 'utf8'));
/** A queued task whose caller is sealed, with a date, a header and a guard's field. */
const sealed = JSON.parse(readFileSync('test/formats/v3/task-sealed.json', 'utf8'));
const LARGE = 'x'.repeat(50_000);

describeWith('redis-server', 'a stored task', () => {
  let redis: RunningRedis;
  let probe: Probe;
  let app: RunningApp;
  let ann: TaskClient;

  const setClock = (ms: number) => jest.spyOn(Date, 'now').mockReturnValue(WRITTEN_AT + ms);
  const store = ({ key, value }) => redis.client.set(key, JSON.stringify(value));
  const stored = async (id: string) =>
    JSON.parse((await redis.client.get(`mcp:task:samples:${id}`))!);
  async function boot(limits = {}) {
    const runner = bullmqTasks({ ...PATIENT, connection: redis.url });
    app = await startReplica(probe, { name: 'samples', auth: AUTH, tasks: runner, limits });
    ann = new TaskClient(app.url, tokenOf('ann'));
  }

  beforeAll(async () => void (redis = await startRedis()));
  beforeEach(async () => {
    setClock(2000);
    probe = new Probe();
    await redis.client.flushall();
  });
  afterEach(() => app.close().finally(() => jest.restoreAllMocks()));
  afterAll(() => redis.stop());

  it('of version 2 is run and read from its parts', async () => {
    await boot();
    const { queued, completed } = samples;
    for (const record of [queued, queued.part, completed, completed.part]) await store(record);
    await queueJob(redis.client);
    await probe.seen('started queued');
    expect((await ann.task(completed.value.id)).result).toEqual(tasks.completed.value.result);
  });

  it('of version 3 runs as the caller that is sealed in it', async () => {
    await boot();
    await store(sealed);
    await queueJob(redis.client);
    const { request } = await probe.seen('started queued');
    expect(request).toMatchObject({
      user: { id: 'ann', since: new Date(0) },
      headers: { 'x-region': 'eu' },
      shop: 7,
    });
  });

  it('ends its result with its note on ignored arguments', async () => {
    await boot();
    await store(noted);
    await queueJob(redis.client);
    await probe.seen('started queued');
    probe.finish('queued');
    const { result } = await ann.until(noted.value.id, { status: 'completed' });
    expect(result.content.map(({ text }) => text)).toEqual(['done', noted.value.note]);
  });

  it('of version 2 is run by the provider that it names', async () => {
    const toolFrom = (source: string) => [
      { name: 'own', task: 'required', handler: ({ name }) => `${name} from ${source}` },
    ];
    class Saved {
      @McpToolProvider({ by: 'caller' }) drafts() {
        return toolFrom('drafts');
      }
      @McpToolProvider({ by: 'caller' }) tools() {
        return toolFrom('tools');
      }
    }
    const runner = bullmqTasks({ ...PATIENT, connection: redis.url });
    const options = { name: 'samples', secret: SECRET, auth: AUTH, tasks: runner };
    app = await startApp({ providers: [Saved], options });
    ann = new TaskClient(app.url, tokenOf('ann'));
    await store(provided);
    await queueJob(redis.client);
    expect(await ann.resultOf(provided.value.id)).toBe('queued from tools');
    expect(await stored(await ann.start('own'))).toMatchObject({ v: 3, provider: 'Saved.drafts' });
  });

  it('counts by its entry in a size index, and outlasts that entry', async () => {
    await boot({ taskBytes: 20_000 });
    const { completed, ledger } = samples;
    for (const record of [completed, completed.part]) await store(record);
    await redis.client.hset(`${ledger.key}:bytes`, ledger.bytes);
    await redis.client.zadd(
      `${ledger.key}:due`,
      ledger.due[completed.value.id],
      completed.value.id,
    );
    // The sample is the whole server's index, and Ann's own is empty.
    const { status, error } = await ann.call('greet', { name: 'Bo' });
    expect([status, error.message]).toEqual([503, expect.stringContaining('limits.taskBytes')]);
    setClock(700_000);
    await ann.start('greet', { name: 'Bo' });
    expect(await redis.client.exists(completed.key, completed.part.key)).toBe(2);
  });

  it('is written as version 3, with parts only for its large values', async () => {
    await boot({ perTenant: 5 });
    const acme = new TaskClient(app.url, tokenOf('acme/bo'));
    const ids = [
      await ann.start('wait', { name: 'small' }),
      await ann.start('wait', { name: 'large', padding: LARGE }),
      await acme.start('wait', { name: 'counted' }),
    ];
    const formats = async () =>
      (await Promise.all(ids.map(stored))).map(({ v, parts = {} }) => [v, ...Object.keys(parts)]);
    expect(await formats()).toEqual([[3], [3, 'args'], [3]]);
    probe.finish('small', LARGE);
    for (const name of ['large', 'counted']) probe.finish(name);
    await eventually(async () => expect(await formats()).toEqual([[3, 'result'], [3], [3]]));
    expect(Object.keys(await stored(ids[0]!)).toSorted()).toEqual(
      Object.keys(samples.completed.value).toSorted(),
    );
  });

  it('of version 1 becomes version 3 with its first change, and keeps its large values', async () => {
    await boot();
    const args = { name: 'queued', padding: LARGE };
    await store({ ...tasks.queued, value: { ...tasks.queued.value, args } });
    await queueJob(redis.client);
    const { id } = tasks.queued.value;
    (await probe.seen('started queued')).progress({ progress: 1 });
    await ann.until(id, { statusMessage: '1' });
    expect(await stored(id)).toMatchObject({ v: 3, args });
    probe.finish('queued');
    expect(await ann.resultOf(id)).toBe('done');
  });
});
