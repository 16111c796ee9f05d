import { setTimeout as sleep } from 'node:timers/promises';
import { inScope } from '../../core/call/binding.js';
import { cancellation } from '../../core/call/interruption.js';
import { warnOnce } from '../../core/call/log.js';
import { growthOf } from '../../core/call/parsed-size.js';
import { BackgroundCall, MissingStore, type Requester } from '../../core/call/requester.js';
import { throttledLog } from '../../core/call/throttled-log.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import type { ToolProvider } from '../../core/catalog/tool-provider.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { tryLater } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import { checkMethods } from '../../core/protocol/rules.js';
import { randomId } from '../../core/protocol/seal.js';
import type { StartedServer } from '../../core/server/extension.js';
import { type JobEnd, RunningJobs } from '../queue/queue.js';
import type { McpTaskQueue, McpTaskRunner } from './runner.js';
import { STORE_RETRY_MS, TaskRound } from './task-round.js';
import { bytesOfParts, MissingPart, type TaskStore } from './task-store.js';
import { ended, failure, holderOf, isLive, isUnclaimed, type LiveTask, type Task } from './task.js';

/** Hands the rounds of tasks to the runner's queue, and runs those that the queue offers back. */
export class TaskWorker {
  readonly #report: (error: unknown) => void;
  readonly #rounds = new Set<TaskRound>();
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
    runtime.bus.on('task-cancelled', ({ task }) => {
      for (const round of this.#rounds) {
        if (round.task.id === task) round.stop(cancellation('The client cancelled the task.'));
      }
    });
    // A lease may be about to lapse, or a cancellation have been missed.
    runtime.bus.on('gap', () => this.#rounds.forEach((round) => void round.renew()));
  }

  /** No other process's task runs here before the app is ready. */
  async start(runner: McpTaskRunner, server: StartedServer): Promise<void> {
    const queue = (this.#queue = await runner.start({
      server: server.name,
      leaseMs: this.runtime.limits.leaseMs,
      taskMs: this.tasks.limits.taskMs,
      // The store has logged its failures.
      run: (id) => this.#jobs.run(() => this.#take(id, server).catch(() => 'later')),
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

  async #take(id: string, server: StartedServer): Promise<JobEnd> {
    const offered = await this.tasks.read(id);
    // Someone holds it. If they have died, their lease will have lapsed when it is offered again.
    if (!isUnclaimed(offered)) return offered?.status === 'working' ? 'later' : 'done';
    const memory = new ByteAccount(this.runtime.budget, holderOf(offered));
    try {
      return await this.#play(offered, memory, server);
    } catch (error) {
      if (error instanceof MissingStore) return await this.#fail(offered, error.message);
      if (!(error instanceof MissingPart)) throw error;
      // A round that still waits has not replaced its parts, so the store has lost one.
      const lost = `The store has lost the task's input, or no "secret" opens it.`;
      return await this.#fail(offered, lost);
    } finally {
      memory.give();
    }
  }

  async #play(offered: LiveTask, memory: ByteAccount, server: StartedServer): Promise<JobEnd> {
    const { catalog, log } = this.runtime;
    const provider = catalog.providers.find(({ declaredAt }) => declaredAt === offered.provider);
    const declared = offered.provider === undefined ? catalog.tools.get(offered.tool) : undefined;
    if (!provider && !declared) {
      // During a deploy, the tool may be known only to newer workers.
      warnOnce(log, `Tasks of ${quote(offered.tool)} wait for a worker that has that tool.`);
      return 'later';
    }
    const textBytes = bytesOfParts(offered);
    if (!memory.setSize(textBytes)) return this.#waitForRoom();
    // The input is fetched before the claim, so that a failure to fetch it costs no attempt.
    const input = await this.tasks.inputOf(offered);
    if (!memory.setSize(textBytes + growthOf(input))) return this.#waitForRoom();
    const tool = provider ? await this.#ask(provider, offered, input.requester, server) : declared;
    if (!tool) return this.#fail(offered, 'The tool was removed before the task could run.');
    const task = await this.#claim(offered);
    if (!isLive(task)) return 'later';
    if (!this.#jobs.isOpen) {
      // The app began to close while the round was being claimed, so it is left to another worker.
      const unclaimed = { lease: undefined, attempts: task.attempts - 1 };
      await this.tasks.changeIfHeld(task, (held) => ({ ...held, ...unclaimed }));
      return 'later';
    }

    const round = new TaskRound(task, input, tool, this.tasks, this.runtime, server);
    this.#rounds.add(round);
    await round.play(this.#jobs.signal);
    this.#rounds.delete(round);
    // A round that was handed back, or lost to a lapse, must stay in the queue.
    const left = await this.tasks.read(task.id);
    return left?.status === 'working' && left.round === task.round ? 'later' : 'done';
  }

  /** Asks a provider for the task's tool, in the name of its caller and within a call's time. */
  #ask(
    provider: ToolProvider,
    { id, tool: name }: LiveTask,
    requester: Requester,
    { hooks }: StartedServer,
  ): Promise<ToolEntry | undefined> {
    const message = { method: 'tools/call', params: { name } };
    const call = new BackgroundCall(message, requester, hooks, this.tasks.requesters.get(id));
    return this.runtime.calls.run(call, { inBackground: true }, () =>
      inScope(call.original?.scope, () => provider.findInBackground(call, name)),
    );
  }

  /** Ends a task whose round no other worker could start either. */
  async #fail({ id, round }: LiveTask, message: string): Promise<JobEnd> {
    const failed = await this.tasks.change(id, (task) =>
      isUnclaimed(task) && task.round === round ? ended(task, failure(message)) : undefined,
    );
    return failed ? 'done' : 'later';
  }

  /** A claim whose answer was lost may have been stored, and would then lapse with nothing run. */
  async #claim({ id, round }: LiveTask): Promise<Task | undefined> {
    const holder = randomId();
    const claimed = (task: LiveTask): LiveTask | undefined => {
      const lease = { holder, until: Date.now() + this.runtime.limits.leaseMs };
      if (task.lease?.holder === holder) return { ...task, lease };
      if (!isUnclaimed(task) || task.round !== round) return undefined;
      return { ...task, lease, attempts: task.attempts + 1 };
    };
    for (; this.#jobs.isOpen; await sleep(STORE_RETRY_MS)) {
      try {
        return await this.tasks.change(id, claimed);
      } catch {
        // The store has logged it.
      }
    }
    return undefined;
  }

  #waitForRoom(): JobEnd {
    this.runtime.usage.refused('heldBytes', 'A task waits until there is memory for its input.');
    return 'later';
  }
}
