import type { McpBackplane } from '../../core/backplane/backplane.js';
import { MemoryQueue, type Queue, type QueueControl, type QueueOwner } from '../queue/queue.js';

/** Gets a task's rounds to a worker. The tasks themselves are kept in the backplane. */
export interface McpTaskRunner {
  /** Where tasks are kept if the server has no `backplane` of its own. */
  readonly backplane?: McpBackplane;
  /** Called at boot by each server that uses it. A rejection fails the boot. */
  start(work: McpTaskWork): Promise<McpTaskQueue>;
}

/** What a server hands to its runner. */
export interface McpTaskWork extends QueueOwner {
  /** A round that has waited this long is of no use any more. */
  readonly taskMs: number;
  /**
   * Runs a task's next round, and never rejects. `later`: not here or not now; offer it again.
   * It claims the round first, so offering one twice does no harm.
   */
  run(taskId: string): Promise<'done' | 'later'>;
}

/** One server's queue of rounds. `startWork` comes before this process's first `enqueue`. */
export interface McpTaskQueue extends QueueControl {
  /**
   * Resolves once the round will be offered to a worker, at least once, and rejects promptly if it
   * can't be. It may be called again for the same round. `group` stands for the task's tenant, or
   * else for its caller, and groups should take turns.
   */
  enqueue(taskId: string, round: number, group?: string): Promise<void>;
}

export const IN_PROCESS: McpTaskRunner = {
  start: async (work) => queueOfRounds(new MemoryQueue(({ task }) => work.run(task))),
};

/** A job only points at its task, so the queue holds nothing of a caller or their arguments. */
export function queueOfRounds(queue: Queue<{ task: string }>): McpTaskQueue {
  const enqueue: McpTaskQueue['enqueue'] = (task, round, group) =>
    queue.add([{ id: `${task}.${round}`, data: { task } }], group);
  return Object.assign(queue, { enqueue });
}
