import type { McpGauge } from 'nest-mcp-server';
import { eventually } from '../../support/eventually.js';
import { accept } from './client.js';
import type { Runner } from './use-runner.js';

const KB = 1000;
const HOUR = 3_600_000;

/** A telemetry option that lets the test read the gauges and the refusals. */
export function meter() {
  let gauges: readonly McpGauge[] = [];
  const refusals: string[] = [];
  const telemetry = {
    observe: (_operation, serve) => serve(),
    carrier: () => ({}),
    measure: (_server, offered) => ((gauges = offered), () => {}),
    refused: (_server, limit) => void refusals.push(limit),
  };
  const find = (name: string, limit?: string) =>
    gauges.find((each) => each.name === name && each.attributes?.['nest_mcp.limit'] === limit)!;
  return {
    telemetry,
    refusals,
    usage: async (limit: string) => find('nest_mcp.limit.usage', limit).read(),
    queue: async (name: string) => find(`nest_mcp.task.queue.${name}`).read(),
  };
}

const { now } = Date;

function advanceClock(ms: number) {
  jest.spyOn(Date, 'now').mockImplementation(() => now() + ms);
}

/** How much one caller's tasks may hold, under any runner. */
export function sharesContract(runner: Runner) {
  const { probe } = runner;
  afterEach(() => jest.restoreAllMocks());

  /** Runs tasks with results of 100 kB until one is refused. */
  async function fill(client) {
    probe.finish('bulky', 'x'.repeat(100 * KB));
    for (const ids: string[] = []; ids.length < 50;) {
      const reply = await client.call('wait', { name: 'bulky' });
      if (reply.status !== 200) return { ids, ...reply };
      ids.push(reply.result.taskId);
      await client.until(reply.result.taskId, { status: expect.stringMatching(/ed$/) });
    }
    throw new Error('No task was refused.');
  }

  it('carries large arguments, questions, answers and results, and then holds only the result', async () => {
    const { telemetry, usage } = meter();
    const { ann } = await runner.boot({ telemetry });
    const [text, fix] = ['語'.repeat(100 * KB), 'y'.repeat(50 * KB)];
    const id = await ann.start('proofread', { name: text });
    const stream = await ann.listen({ taskIds: [id] });
    const { inputRequests } = await stream.untilStatus('input_required');
    expect(inputRequests['fix.1'].params.message).toBe(text);
    expect([await usage('tasks'), Math.floor((await usage('taskBytes'))! / 10_000)]).toEqual([
      1, 60,
    ]);
    await ann.update(id, { 'fix.1': accept({ value: fix }) });
    expect(await ann.resultOf(id)).toBe(text + fix);
    expect([await usage('tasks'), Math.floor((await usage('taskBytes'))! / 10_000)]).toEqual([
      0, 35,
    ]);
    stream.drop();
  });

  it('is refused only to the caller whose ended tasks fill its share, until they expire', async () => {
    const { telemetry, refusals } = meter();
    const { ann, as } = await runner.boot({ telemetry, limits: { taskBytes: 2000 * KB } });
    const { ids, status, error, headers } = await fill(ann);
    expect([ids.length, status, refusals]).toEqual([4, 429, ['taskBytes']]);
    expect([error.message, headers['retry-after']]).toEqual([
      expect.stringContaining('limits.taskBytes'),
      '60',
    ]);
    expect(await as('bo').resultOf(await as('bo').start('greet', { name: 'Bo' }))).toMatch('Bo');

    advanceClock(23 * HOUR);
    expect((await ann.call('greet', { name: 'Ann' })).status).toBe(429);
    expect((await ann.task(ids[0]!)).status).toBe('completed');
    advanceClock(25 * HOUR);
    await ann.start('greet', { name: 'Ann' });
  });

  it('keeps an unread result for its day, however much others store', async () => {
    const { ann, as } = await runner.boot({ limits: { taskBytes: 2000 * KB } });
    const id = await ann.start('greet', { name: 'Ann' });
    await ann.until(id, 'completed');
    advanceClock(11 * 60_000);
    for (const subject of 'abcdefgh') expect((await fill(as(subject))).status).toBe(429);
    expect(await ann.resultOf(id)).toBe('Hello, Ann!');
  });

  it("fails where its result would overfill its caller's share, however many run at once", async () => {
    const { telemetry, usage } = meter();
    const { ann } = await runner.boot({ telemetry, limits: { taskBytes: 2000 * KB } });
    const start = () => ann.start('wait', { name: 'together' });
    const ids = await Promise.all(Array.from({ length: 10 }, start));
    probe.finish('together', 'x'.repeat(100 * KB));
    const ends = await Promise.all(
      ids.map((id) => ann.until(id, { status: expect.stringMatching(/ed$/) })),
    );
    expect(ends.find(({ error }) => error).error.message).toContain('limits.taskBytes');
    expect(ends.filter(({ result }) => result)).toHaveLength(6);
    await eventually(async () => expect(await usage('taskBytes')).toBeLessThan(667 * KB));
  });

  it('stores a result that is smaller than its arguments, though its share has shrunk', async () => {
    const { ann, as } = await runner.boot({ limits: { taskBytes: 2000 * KB } });
    const id = await ann.start('wait', { name: 'summary', padding: 'x'.repeat(600 * KB) });
    for (const subject of 'abc') await fill(as(subject));
    probe.finish('summary', 'y'.repeat(500 * KB));
    const end = await ann.until(id, { status: expect.stringMatching(/ed$/) });
    expect([end.status, end.error]).toEqual(['completed', undefined]);
  });

  it('counts results that are small enough to stay in their records', async () => {
    const { telemetry, usage } = meter();
    const { ann } = await runner.boot({ telemetry, limits: { taskBytes: 150 * KB } });
    const ids = await Promise.all(
      Array.from({ length: 10 }, () => ann.start('wait', { name: 'inline' })),
    );
    probe.finish('inline', 'x'.repeat(15 * KB));
    for (const id of ids) await ann.until(id, { status: expect.stringMatching(/ed$/) });
    await eventually(async () => expect(await usage('taskBytes')).toBeLessThan(60 * KB));
  });

  it.each([
    ['text', 'x'.repeat(1000 * KB)],
    ['objects', Array.from({ length: 12_100 }, () => ({}))],
  ])("waits while the %s of its caller's running tasks fill their share", async (kind, padding) => {
    const { telemetry, refusals, usage } = meter();
    const limits = { heldBytes: 7500 * KB, taskBytes: 100_000 * KB };
    const { ann, as } = await runner.boot({ telemetry, limits });
    const start = (client, name: string) => client.start('wait', { name: kind + name, padding });
    for (const name of ['1', '2']) {
      await start(ann, name);
      await probe.seen(`started ${kind}${name}`);
    }
    expect(await usage('heldBytes')).toBeGreaterThan(2000 * KB);
    const third = await start(ann, '3');
    await eventually(() => expect(refusals).toContain('heldBytes'));
    await start(as('bo'), ' of Bo');
    await probe.seen(`started ${kind} of Bo`);
    expect(probe.count(`started ${kind}3`)).toBe(0);
    for (const name of ['1', '2', '3', ' of Bo']) probe.finish(kind + name);
    expect(await ann.resultOf(third)).toBe('done');
    await eventually(async () => expect(await usage('heldBytes')).toBe(0));
  });

  it('is bounded for a tenant, in number and in bytes, and not for the others', async () => {
    const { telemetry, refusals } = meter();
    const limits = { perTenant: 2, taskBytes: 2000 * KB };
    const { as } = await runner.boot({ telemetry, limits });
    const ask = (subject: string) => as(subject).call('interview', { name: subject });
    const [first] = [await ask('acme/a'), await ask('acme/b')];
    const { status, error } = await ask('acme/c');
    expect([status, error.message]).toEqual([429, expect.stringContaining('limits.perTenant')]);
    expect((await ask('other/a')).status).toBe(200);
    await as('acme/a').cancel(first.result.taskId);
    expect((await ask('acme/c')).status).toBe(200);

    await fill(as('bulk/a'));
    expect((await fill(as('bulk/b'))).error.message).toMatch(/^Your tenant has its share/);
    expect((await ask('other/b')).status).toBe(200);
    expect(refusals).toEqual(['perTenant', 'taskBytes', 'taskBytes']);
  });
}
