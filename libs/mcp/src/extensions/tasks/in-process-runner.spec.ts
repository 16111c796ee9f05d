import { setImmediate as nextTurn } from 'node:timers/promises';
import { IN_PROCESS } from './in-process-runner.js';

describe('the runner of one process', () => {
  it('starts the rounds of its groups in turn, each once, and shows those that wait', async () => {
    const started: string[] = [];
    const run = async (id: string) => (started.push(id), 'done' as const);
    const queue = await IN_PROCESS.start({ server: 's', leaseMs: 1, taskMs: 1, run, report() {} });
    const ids = ['a1', 'a2', 'a3', 'a1', 'b1', 'b2', 'c1'];
    await Promise.all(ids.map((id) => queue.enqueue(id, 1, id[0])));
    expect(await queue.backlog()).toEqual({ depth: 6, oldestAt: expect.any(Number) });
    while (started.length < 6) await nextTurn();
    expect(started).toEqual(['a1', 'b1', 'c1', 'a2', 'b2', 'a3']);
    expect(await queue.backlog()).toEqual({ depth: 0 });
  });
});
