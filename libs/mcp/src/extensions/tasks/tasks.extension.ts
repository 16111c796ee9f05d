import type { McpBackplane } from '../../core/backplane/backplane.js';
import { isInputRequired } from '../../core/call/failure.js';
import type { MethodResult } from '../../core/call/plan.js';
import { checkStoresCarried, requesterOf, storesOf } from '../../core/call/requester.js';
import { throttledLog } from '../../core/call/log.js';
import type { ToolOptions } from '../../core/catalog/entry-options.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import { Replay } from '../../core/eras/modern/rounds.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { failureOf, validatedInput } from '../../core/methods/tools.js';
import type { ToolRunWrapper, ToolUse } from '../../core/methods/tools.js';
import { supports } from '../../core/protocol/client.js';
import { tryLater } from '../../core/protocol/errors.js';
import * as is from '../../core/protocol/rules.js';
import { digest } from '../../core/protocol/seal.js';
import type { Extension, StartedServer } from '../../core/server/extension.js';
import { MemoryQueue, RunningJobs } from '../queue/queue.js';
import type { Queue, QueueControl, QueueOwner } from '../queue/queue.js';
import { TaskMethods, taskTopic } from './task-methods.js';
import { TaskStore } from './task-store.js';
import { TaskRound, TaskWorker } from './task-worker.js';
import { ended, isLive, isUnclaimed, summaryOf, TASK_LIMITS } from './task.js';
import type { LiveTask, Task } from './task.js';
import { TASKS } from './wire.js';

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

/** `McpToolOptions` says what each one means. */
interface TaskToolOptions extends ToolOptions {
  task?: 'optional' | 'required';
  detach?: 'auto' | 'manual';
}

/** Tasks: a tool runs in the background, and its client polls or listens for the result. */
export function tasksExtension(
  runtime: Runtime,
  runner: McpTaskRunner | undefined,
  limits: Partial<typeof TASK_LIMITS> = {},
): Extension {
  const { tasks = TASK_LIMITS.tasks, taskMs = TASK_LIMITS.taskMs } = limits;
  // A backplane that is not shared keeps its tasks on this process's heap.
  const { shared } = runtime.store.backplane;
  const { taskBytes = shared ? TASK_LIMITS.taskBytes : runtime.limits.heldBytes / 2 } = limits;
  const store = new TaskStore(runtime, { tasks, taskBytes, taskMs }, runner === undefined);
  const queue = new RoundQueue(runtime, store);
  const methods = new TaskMethods(runtime, store, queue);
  const startTask = taskStarter(runtime, store, queue);
  const { tools, providers } = runtime.catalog;
  const hasTaskTools = (): boolean => providers.length > 0 || tools.has(isTaskTool);
  // With a shared runner, a task may be of a tool that only newer replicas have.
  const mayHaveTasks = (): boolean => runner !== undefined || hasTaskTools();

  const checkTool = (tool: ToolEntry): ToolEntry => {
    const { task, detach }: TaskToolOptions = tool.options;
    if (detach && !task) throw new Error('"detach" is for tasks. Set "task" too.');
    if (task && !runner && runtime.options.serverless) {
      throw new Error(
        'a serverless instance would lose its task. Set "tasks" to bullmqTasks({ connection }).',
      );
    }
    // With a shared backplane, a later round may run on another replica.
    if (task && (runner || shared)) checkStoresCarried('its task', tool.binding, runtime);
    return tool;
  };

  return {
    capabilities: (era) => (era === 'modern' && hasTaskTools() ? TASKS.declared : undefined),
    toolOptions: {
      rules: { task: is.oneOf('optional', 'required'), detach: is.oneOf('auto', 'manual') },
      adapt: checkTool,
    },
    methods: { modern: methods.table },
    offersMethods: mayHaveTasks,
    nameParams: new Map(Object.keys(methods.table).map((method) => [method, 'taskId'])),
    listenTopics: {
      field: 'taskIds',
      capability: TASKS,
      allowed: (ids, call, view) => methods.ownedBy(call, view, ids),
      topicOf: taskTopic,
      // A task may have ended before the stream opened.
      onFollowed: (id, subscriber) => methods.tell(id, subscriber),
    },
    wrapToolRun: (use, next) =>
      isTaskTool(use.tool) && !(use.call instanceof TaskRound) ? startTask(use, next) : next(use),
    start(server) {
      if (mayHaveTasks()) for (const part of [store, queue]) part.offerGauges();
      return queue.start(runner ?? IN_PROCESS, server);
    },
    close: (lastCalls) => queue.close(lastCalls),
  };
}

export function isTaskTool(tool: ToolEntry): boolean {
  const { task }: TaskToolOptions = tool.options;
  return task !== undefined;
}

/** Turns a call of a tool that has the option `task` into a task. */
function taskStarter(runtime: Runtime, tasks: TaskStore, queue: RoundQueue): ToolRunWrapper {
  const idSeal = runtime.sealFor('task id');

  async function create(use: ToolUse, replay: Replay, stores: string[]): Promise<MethodResult> {
    const { call, tool } = use;
    const transcript = await replay.transcript();
    const now = Date.now();
    const fresh: LiveTask = {
      // A resent round has the same call id. The app may share that id, but not the task's.
      id: idSeal.sign(transcript.callId),
      status: 'working',
      tool: tool.key,
      provider: tool.provider,
      scopes: tool.scopes,
      owner: call.login.requireOwner(),
      tenant: call.tenant === undefined ? undefined : digest(call.tenant),
      createdAt: now,
      updatedAt: now,
      ttlMs: tasks.limits.taskMs,
      args: use.args,
      note: [use.note, use.remark].filter(Boolean).join('\n') || undefined,
      transcript,
      idempotent: tool.options.annotations?.idempotentHint === true,
      round: 1,
      attempts: 0,
      lostWorkers: 0,
      questions: [],
    };
    const requester = requesterOf(call, stores, runtime.options.telemetry?.carrier());
    const task = await tasks.create(fresh, requester);
    if (isLive(task)) tasks.requesters.keep(task.id, call, task.ttlMs);
    try {
      await queue.enqueue(task);
    } catch (error) {
      // A later round keeps its task, which a resent copy may have been told of.
      if (call.message.params.requestState) throw error;
      // The queue may have taken it after all, and what has begun must be acknowledged.
      const withdrawn = await tasks.change(task.id, (live) =>
        live.attempts === 0 ? ended({ ...live, ttlMs: 0 }, { status: 'cancelled' }) : undefined,
      );
      if (withdrawn) throw error;
    }
    return { result: { resultType: 'task', ...summaryOf(task) } };
  }

  return async (use, runNow) => {
    const { call } = use;
    const { task, detach }: TaskToolOptions = use.tool.options;
    const replay = call.input;
    if (!(replay instanceof Replay && supports(call.negotiated.client, TASKS))) {
      if (task === 'optional') return runNow(use);
      return failureOf(use, call.hooks.lacks(TASKS));
    }
    // A tool that detaches by itself must be refused before it has done any work.
    call.login.requireOwner();
    const stores = await storesOf(call);
    if (detach !== 'manual') {
      try {
        await call.run(() => validatedInput(use));
        return await create(use, replay, stores);
      } catch (error) {
        return failureOf(use, error);
      }
    }
    replay.mayDetach = true;
    // The worker runs the handler from the top, and this run may change its arguments.
    const argsText = JSON.stringify(use.args);
    try {
      const result = await runNow(use);
      await replay.unfinished;
      return result;
    } catch (error) {
      if (!isInputRequired(error) || !replay.detached) throw error;
      return create({ ...use, args: JSON.parse(argsText) }, replay, stores);
    }
  };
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
    is.checkMethods(queue, 'McpTaskQueue', ['enqueue', 'backlog', 'close']);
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
