import { eventually } from '../../support/eventually.js';
import { textOf, Wire } from '../../support/wire.js';
import { accept, CAPABILITIES, TaskClient } from './client.js';
import { tokenOf } from './fixture.js';
import type { Runner } from './use-runner.js';

/** What a task does from its creation to its end, under any runner. */
export function lifeContract(runner: Runner) {
  const { probe } = runner;
  let ann: TaskClient;
  beforeAll(() => void (ann = runner.app.ann));

  it('can be read as soon as the client is told, and ends with its result', async () => {
    const id = await ann.start('wait', { name: 'first' });
    expect(await ann.task(id)).toMatchObject({ status: 'working', ttlMs: 86_400_000 });
    probe.finish('first', 'at last');
    expect(await ann.resultOf(id)).toBe('at last');
    expect(probe.count('started first')).toBe(1);
  });

  it.each(['legacy', 'modern'] as const)(
    'is a plain call if optional and refused if required, for a %s client without the extension',
    async (era) => {
      const wire = await Wire.connect(runner.app.url, era, { headers: ann.options.headers });
      expect(textOf((await wire.call('greet', { name: 'Bo' })).result)).toBe('Hello, Bo!');
      const { status, result, error } = await wire.call('scoped', { name: era });
      if (era === 'modern') expect([status, error.code]).toEqual([400, -32021]);
      else expect([result.isError, textOf(result)]).toEqual([true, expect.stringMatching(/tasks/)]);
      expect(probe.count(`greeted ${era}`)).toBe(0);
    },
  );

  it('is not created for arguments that fail validation', async () => {
    const { result } = await ann.call('greet', { name: {} });
    expect(result).toMatchObject({ resultType: 'complete', isError: true });
  });

  it('completes with a failure for the model, and fails with a protocol error', async () => {
    const end = async (name, status) => ann.until(await ann.start('fail', { name }), status);
    const { result } = await end('tool', 'completed');
    expect([result.isError, textOf(result)]).toEqual([true, 'Out of stock.']);
    const masked = await end('bug', 'completed');
    expect(textOf(masked.result)).toMatch(/^The request failed on the server\. Reference: \S+$/);
    expect(await end('protocol', 'failed')).toMatchObject({
      statusMessage: 'Broken.',
      error: { code: -32000, message: 'Broken.', data: { part: 7 } },
    });
  });

  it('shows the last of many progress reports as its status message', async () => {
    const id = await ann.start('wait', { name: 'progress' });
    const ctx = await probe.seen('started progress');
    for (let progress = 1; progress <= 1000; progress++) ctx.progress({ progress, total: 1000 });
    await ann.until(id, { status: 'working', statusMessage: '1000 of 1000' });
    ctx.progress({ progress: 1001, message: 'Packing' });
    const _meta = { 'nest-mcp-server/progress': { progress: 1001, message: 'Packing' } };
    await ann.until(id, { statusMessage: 'Packing', _meta });
    probe.finish('progress');
  });

  it('aborts its signal when cancelled, and stays cancelled although the handler returns', async () => {
    const id = await ann.start('wait', { name: 'doomed' });
    await probe.seen('started doomed');
    expect((await ann.cancel(id)).result).toMatchObject({ resultType: 'complete' });
    expect((await probe.seen('aborted doomed')).name).toBe('AbortError');
    probe.finish('doomed');
    await probe.seen('returned doomed');
    expect(await ann.task(id)).toMatchObject({ status: 'cancelled' });
  });

  it('stays completed when it is cancelled or answered afterwards', async () => {
    const id = await ann.start('greet', { name: 'Cy' });
    const done = await ann.until(id, 'completed');
    expect((await ann.cancel(id)).error).toBeUndefined();
    expect((await ann.update(id, { 'city.1': accept({}) })).error).toBeUndefined();
    expect(await ann.task(id)).toEqual(done);
  });

  it("fails at its tool's timeout", async () => {
    const { error } = await ann.until(await ann.start('hurried', { name: 'slow' }), 'failed');
    expect(error.message).toContain('300 ms (timeoutMs)');
    expect((await probe.seen('aborted slow')).name).toBe('TimeoutError');
  });

  it('goes on when all open questions are answered, under fresh keys, and keeps its memos', async () => {
    const id = await ann.start('interview', { name: 'Di' });
    const keysNow = async () => Object.keys((await ann.until(id, 'input_required')).inputRequests);
    const [city, street] = await keysNow();
    await ann.update(id, { [city!]: accept({ value: 'Oslo' }), unknown: accept({ value: '?' }) });
    expect(await keysNow()).toEqual([street]);
    await ann.update(id, { [city!]: accept({ value: 'Rome' }), [street!]: { action: 'decline' } });

    const [floor] = await keysNow();
    await ann.update(id, { [floor!]: accept({ value: ['not text'] }) });
    const [floorAgain] = await keysNow();
    expect(new Set([city, street, floor, floorAgain]).size).toBe(4);
    await ann.update(id, { [floorAgain!]: accept({ value: 'third' }) });
    expect(await ann.resultOf(id)).toBe('7,Oslo,decline,third');
    expect(probe.count('ticket Di')).toBe(1);
  });

  it('fails if it asks for what the client has not declared', async () => {
    const { extensions } = CAPABILITIES;
    const mute = new TaskClient(runner.app.url, tokenOf('ann'), { extensions });
    const { error } = await mute.until(await mute.start('interview', { name: 'Ed' }), 'failed');
    expect(error.code).toBe(-32021);
  });

  it('asks first and detaches afterwards, and gives the same task for a resent round', async () => {
    const call = { name: 'order', arguments: { name: 'shoes' } };
    const { result: asked } = await ann.request('tools/call', call);
    expect(asked.resultType).toBe('input_required');
    const { requestState } = asked;
    const round = { ...call, requestState, inputResponses: { size: accept({ value: '42' }) } };
    const send = async () => (await ann.request('tools/call', round)).result.taskId;

    const [id, ...twins] = await Promise.all([send(), send(), send()]);
    expect(await ann.resultOf(id)).toBe('42');
    expect([...twins, await send()]).toEqual([id, id, id]);
    expect(probe.count('ordered shoes')).toBe(1);
  });

  it('gets its arguments as they were sent, whatever the handler did to them before detaching', async () => {
    const id = await ann.start('travel', { stops: ['Oslo', 'Bern', 'Rome'] });
    expect(await ann.resultOf(id)).toBe('From Oslo to Bern,Rome');
  });

  it('sends its status on a listen stream, at once and on each change', async () => {
    const id = await ann.start('wait', { name: 'watched' });
    const stream = await ann.listen({ taskIds: [id] });
    expect(await stream.next()).toMatchObject({
      method: 'notifications/tasks',
      params: { taskId: id, status: 'working' },
    });
    probe.finish('watched', 'seen');
    expect(textOf((await stream.untilStatus('completed')).result)).toBe('seen');
    stream.drop();
  });

  it('times out unanswered, tells a client that only listens, and stays readable for an hour', async () => {
    const { ann } = await runner.boot();
    const id = await ann.start('interview', { name: 'Flo' });
    const { createdAt, ttlMs } = await ann.until(id, 'input_required');
    const deadline = Date.parse(createdAt) + ttlMs;
    const clock = jest.spyOn(Date, 'now').mockReturnValue(deadline - 20);
    try {
      const stream = await ann.listen({ taskIds: [id] });
      await stream.untilStatus('input_required');
      clock.mockReturnValue(deadline);
      expect(await stream.untilStatus('failed')).toMatchObject({
        error: { message: expect.stringContaining('limits.taskMs') },
        ttlMs: ttlMs + 3_600_000,
      });
    } finally {
      clock.mockRestore();
    }
  });

  it('is forgotten after its time', async () => {
    const { ann } = await runner.boot({ limits: { taskMs: 100 } });
    const id = await ann.start('interview', { name: 'Gil' });
    await ann.until(id, { error: { code: -32602 } });
  });

  it('sets no timer that overflows, however long its lease and its time', async () => {
    const timers = [jest.spyOn(globalThis, 'setInterval'), jest.spyOn(globalThis, 'setTimeout')];
    try {
      const { ann } = await runner.boot({ limits: { leaseMs: 2 ** 40, taskMs: 2 ** 40 } });
      expect(await ann.resultOf(await ann.start('greet', { name: 'Hanna' }))).toBe('Hello, Hanna!');
      const delays = timers.flatMap(({ mock }) => mock.calls.map(([, ms]) => ms ?? 0));
      expect(Math.max(...delays)).toBe(2 ** 31 - 1);
    } finally {
      for (const timer of timers) timer.mockRestore();
    }
  });

  it('is bounded in number, for a caller and in all, and frees its place when it ends', async () => {
    const { ann, as } = await runner.boot({ limits: { tasks: 3, perCaller: 2 } });
    const name = { name: 'crowd' };
    const [first] = [await ann.start('wait', name), await ann.start('wait', name)];
    const refusal = async (client) => {
      const { status, error } = await client.call('wait', name);
      return `${status} ${error.message}`;
    };
    expect(await refusal(ann)).toMatch(/^429 .*limits\.perCaller/);
    await as('bo').start('wait', name);
    expect(await refusal(as('bo'))).toMatch(/^503 .*limits\.tasks/);
    await ann.cancel(first);
    await as('bo').start('wait', name);
  });

  it('gets the time to finish when the app closes, and is aborted after it', async () => {
    const patient = await runner.boot({ limits: { shutdownMs: 60_000 } });
    await patient.ann.start('wait', { name: 'spared' });
    await probe.seen('started spared');
    const closed = patient.close().then(() => probe.count('returned spared'));
    await eventually(() => expect(patient.ann.call('greet')).rejects.toThrow('ECONNREFUSED'));
    probe.finish('spared');
    expect([await closed, probe.count('aborted spared')]).toEqual([1, 0]);

    const hasty = await runner.boot();
    await hasty.ann.start('wait', { name: 'cut' });
    await probe.seen('started cut');
    await hasty.close();
    expect((await probe.seen('aborted cut')).name).toBe('ShutdownError');
  });
}
