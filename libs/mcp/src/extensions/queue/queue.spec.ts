import { setImmediate as nextTurn } from 'node:timers/promises';
import { MemoryQueue } from './queue.js';

it('starts the jobs of its groups in turn, each once, and shows those that wait', async () => {
  const started: string[] = [];
  const queue = new MemoryQueue(async (id: string) => (started.push(id), 'done' as const));
  const ids = ['a1', 'a2', 'a3', 'a1', 'b1', 'b2', 'c1'];
  await Promise.all(ids.map((id) => queue.add([{ id, data: id }], id[0])));
  expect(await queue.backlog()).toEqual({ depth: 6, oldestAt: expect.any(Number) });
  while (started.length < 6) await nextTurn();
  expect(started).toEqual(['a1', 'b1', 'c1', 'a2', 'b2', 'a3']);
  expect(await queue.backlog()).toEqual({ depth: 0 });
});
