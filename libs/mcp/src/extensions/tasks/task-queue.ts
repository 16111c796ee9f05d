import { AsyncResource } from 'node:async_hooks';
import type { StartedServer } from '../../core/server/extension.js';
import { throttledLog } from '../../core/call/throttled-log.js';
import { tryLater } from '../../core/protocol/errors.js';
import { checkMethods } from '../../core/protocol/rules.js';
import type { McpTaskQueue, McpTaskRunner } from './runner.js';
import type { TaskStore } from './task-store.js';
import { TaskWorker, type WorkerRuntime } from './task-worker.js';
import { isUnclaimed, type Task } from './task.js';

/** The server's side of its runner: rounds go out to the queue, and come back to the worker. */
export class TaskQueue {
  readonly #report: (error: unknown) => void;
  #worker: TaskWorker | undefined;
  #queue: McpTaskQueue | undefined;
  #startWork: (() => void) | undefined;
  #setServing = (): void => {};
  /** An app that never listens, as behind an adapter, is told from a script by its requests. */
  readonly #serving = new Promise<void>((resolve) => (this.#setServing = resolve));

  constructor(
    private readonly runtime: WorkerRuntime,
    private readonly tasks: TaskStore,
    private readonly runner: McpTaskRunner,
  ) {
    this.#report = throttledLog(runtime.log, 'The task queue failed');
  }

  /** No other process's task runs here before the app is ready. */
  async start(server: StartedServer): Promise<void> {
    const { limits } = this.runtime;
    const worker = (this.#worker = new TaskWorker(this.runtime, this.tasks, server));
    const queue = await this.runner.start({
      server: server.name,
      leaseMs: limits.leaseMs,
      taskMs: limits.taskMs,
      run: (id) => worker.run(id),
      report: this.#report,
    });
    this.#queue = queue;
    checkMethods(queue, 'McpTaskQueue', ['enqueue', 'backlog', 'close']);
    // A request may be what starts the work, and no task must inherit its AsyncLocalStorage.
    this.#startWork = AsyncResource.bind(() => {
      this.#startWork = undefined;
      queue.startWork?.(Promise.race([server.listening, this.#serving]));
    });
    server.appReady.then(() => this.#startWork?.()).catch(this.#report);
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

  /** The last calls may still create tasks, so the queue stays open until they have ended. */
  async close(lastCalls: Promise<void>): Promise<void> {
    this.#startWork = undefined;
    this.#queue?.stopWork?.();
    await Promise.all([this.#worker?.close(), lastCalls]);
    await this.#queue?.close();
  }

  /** Queues the task's round, if it waits for a worker. Rejects with 503. */
  async offer(task: Task): Promise<void> {
    if (!isUnclaimed(task)) return;
    try {
      if (!this.#queue) throw new Error('The server has not started.');
      // An app that serves requests is ready, whether or not it has said so.
      this.#startWork?.();
      this.#setServing();
      await this.#queue.enqueue(task.id, task.round, task.tenant ?? task.owner);
    } catch (error) {
      this.#report(error);
      throw tryLater(503, 'The task queue is unavailable.');
    }
  }

  /** Queues an unclaimed round again, in case its process died before queueing it. */
  revive(task: Task): void {
    if (!isUnclaimed(task)) return;
    this.#setServing();
    const hasWaited = task.updatedAt + this.runtime.limits.leaseMs <= Date.now();
    if (hasWaited || task.attempts > 0) this.offer(task).catch(() => {});
  }
}
