import type { McpBackplane } from '../../core/backplane/backplane.js';
import { throttledLog } from '../../core/call/throttled-log.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { tryLater } from '../../core/protocol/errors.js';
import { checkMethods } from '../../core/protocol/rules.js';
import type { StartedServer } from '../../core/server/extension.js';
import { MemoryQueue, RunningJobs } from '../queue/queue.js';
import type { Queue, QueueControl, QueueOwner } from '../queue/queue.js';
import type { TaskStore } from './task-store.js';
import { TaskWorker } from './task-worker.js';
import { isUnclaimed, type Task } from './task.js';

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

/** Hands the rounds of tasks to the runner's queue, and those that it offers back to a worker. */
export class RoundQueue {
  readonly #report: (error: unknown) => void;
  readonly #jobs = new RunningJobs();
  #queue: McpTaskQueue | undefined;
  #workStarted: Promise<void> | undefined;
  #setServing = (): void => {};
  /** An app that never listens, as behind an adapter, is told from a script by its requests. */
  readonly #serving = new Promise<void>((resolve) => (this.#setServing = resolve));

  constructor(
    private readonly runtime: Runtime,
    private readonly tasks: TaskStore,
  ) {
    this.#report = throttledLog(runtime.log, 'The task queue failed');
  }

  /** No other process's task runs here before the app is ready. */
  async start(runner: McpTaskRunner, server: StartedServer): Promise<void> {
    const worker = new TaskWorker(this.runtime, this.tasks, server, this.#jobs);
    const queue = (this.#queue = await runner.start({
      server: server.name,
      leaseMs: this.runtime.limits.leaseMs,
      taskMs: this.tasks.limits.taskMs,
      // The store has logged its failures.
      run: (id) => this.#jobs.run(() => worker.take(id).catch(() => 'later')),
      report: this.#report,
    }));
    checkMethods(queue, 'McpTaskQueue', ['enqueue', 'backlog', 'close']);
    const serving = Promise.race([server.listening, this.#serving]);
    // An app that serves requests is ready, whether or not it has said so.
    this.#workStarted = Promise.race([server.appReady, this.#serving])
      .then(() => (this.#jobs.isOpen ? queue.startWork?.(serving) : undefined))
      .catch(this.#report);
  }

  offerGauges(): void {
    const { usage } = this.runtime;
    usage.offer({
      name: 'nest_mcp.task.queue.depth',
      description: 'Rounds of tasks that wait for a worker.',
      unit: '{task}',
      read: async () => (await this.#queue?.backlog())?.depth,
    });
    usage.offer({
      name: 'nest_mcp.task.queue.age',
      description: 'How long the oldest round in the queue has waited.',
      unit: 's',
      read: async () => {
        const backlog = await this.#queue?.backlog();
        return backlog && Math.max(0, Date.now() - (backlog.oldestAt ?? Infinity)) / 1000;
      },
    });
  }

  /** The running rounds get `shutdownMs`, as every call does. */
  async close(lastCalls: Promise<void>): Promise<void> {
    if (this.#queue) await this.#jobs.close(this.#queue, lastCalls, this.runtime.limits.shutdownMs);
  }

  /** Queues the task's round, if it waits for a worker. Rejects with 503. */
  async enqueue(task: Task): Promise<void> {
    if (!isUnclaimed(task)) return;
    try {
      if (!this.#queue) throw new Error('The server has not started.');
      this.#setServing();
      await this.#workStarted;
      await this.#queue.enqueue(task.id, task.round, task.tenant ?? task.owner);
    } catch (error) {
      this.#report(error);
      throw tryLater(503, 'The task queue is unavailable.');
    }
  }

  /** Queues an unclaimed round again, in case its process died before queueing it. */
  revive(task: Task | undefined): void {
    if (!isUnclaimed(task)) return;
    this.#setServing();
    const hasWaited = task.updatedAt + this.runtime.limits.leaseMs <= Date.now();
    if (hasWaited || task.attempts > 0) this.enqueue(task).catch(() => {});
  }
}
