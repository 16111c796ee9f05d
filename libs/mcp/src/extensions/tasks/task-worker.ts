import { setTimeout as sleep } from 'node:timers/promises';
import { warnOnce } from '../../core/call/log.js';
import type { StartedServer } from '../../core/server/extension.js';
import { inScope } from '../../core/call/binding.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import type { ToolProvider } from '../../core/catalog/tool-provider.js';
import { cancellation } from '../../core/call/interruption.js';
import { growthOf } from '../../core/call/parsed-size.js';
import { quote } from '../../core/protocol/json.js';
import { randomId } from '../../core/protocol/seal.js';
import { BackgroundCall, type Requester } from '../../core/call/requester.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { RunningJobs } from '../queue/queue.js';
import { bytesOfParts, MissingPart } from './task-parts.js';
import type { TaskRuntime } from './task-runtime.js';
import { STORE_RETRY_MS, TaskRound } from './task-round.js';
import type { TaskStore } from './task-store.js';
import {
  ended,
  failure,
  holderOf,
  isLive,
  isUnclaimed,
  type LiveTask,
  type RoundInput,
  type Task,
} from './task.js';

export type WorkerRuntime = Pick<
  TaskRuntime,
  'log' | 'limits' | 'store' | 'bus' | 'catalog' | 'calls' | 'budget' | 'usage' | 'callers'
>;

/** Claims and runs the rounds that a runner offers to this process. */
export class TaskWorker {
  readonly #rounds = new Set<TaskRound>();
  // The store has logged its failures.
  readonly #jobs = new RunningJobs(() => {});
  #isTimeUp = false;

  constructor(
    private readonly runtime: WorkerRuntime,
    private readonly tasks: TaskStore,
    private readonly server: StartedServer,
  ) {
    runtime.bus.on('task-cancelled', ({ task }) => {
      for (const round of this.#rounds) {
        if (round.task.id === task) round.stop(cancellation('The client cancelled the task.'));
      }
    });
    // A lease may be about to lapse, or a cancellation have been missed.
    runtime.bus.on('gap', () => this.#rounds.forEach((round) => void round.renew()));
  }

  run(id: string): Promise<'done' | 'later'> {
    return this.#jobs.run(() => this.#take(id));
  }

  /** Takes no new rounds. The running ones get `shutdownMs`, as every call does. */
  close(): Promise<void> {
    return this.#jobs.close(this.runtime.limits.shutdownMs, () => (this.#isTimeUp = true));
  }

  async #take(id: string): Promise<'done' | 'later'> {
    const offered = await this.tasks.read(id);
    if (!isLive(offered) || offered.status !== 'working') return 'done';
    const memory = new ByteAccount(this.runtime.budget, holderOf(offered));
    return this.#claimAndPlay(offered, memory).finally(() => memory.give());
  }

  async #claimAndPlay(offered: LiveTask, memory: ByteAccount): Promise<'done' | 'later'> {
    const { id } = offered;
    const { tools, providers } = this.runtime.catalog;
    const provider = providers.find(({ declaredAt }) => declaredAt === offered.provider);
    const declared = offered.provider === undefined ? tools.get(offered.tool) : undefined;
    if (!provider && !declared) return this.#defer(offered.tool);
    // Someone holds it. If they have died, their lease will have lapsed when it is offered again.
    if (!isUnclaimed(offered)) return 'later';
    const textBytes = bytesOfParts(offered);
    if (!memory.setSize(textBytes)) return this.#waitForRoom();
    // The input is fetched before the claim, so that a failure to fetch it costs no attempt.
    const input = await this.#inputOf(offered);
    if (!memory.setSize(textBytes + growthOf(input))) return this.#waitForRoom();
    const tool = provider ? await this.#providedTool(provider, offered, input.requester) : declared;
    if (!tool) return this.#failWithoutTool(id);
    const task = await this.#claim(offered);
    if (!isLive(task)) return 'later';

    if (!this.#jobs.isOpen) return this.#handBack(task);

    const round = new TaskRound(task, input, tool, this.tasks, this.runtime, this.server);
    this.#rounds.add(round);
    await round.play(() => this.#isTimeUp);
    this.#rounds.delete(round);
    // A round that was handed back, or lost to a lapse, must stay in the queue.
    const left = await this.tasks.read(id);
    return left?.status === 'working' && left.round === task.round ? 'later' : 'done';
  }

  /** Asks the provider in the name of the task's caller, within a call's time. */
  #providedTool(
    provider: ToolProvider,
    { id, tool: name }: LiveTask,
    requester: Requester,
  ): Promise<ToolEntry | undefined> {
    const live = this.runtime.callers.live(id);
    const message = { method: 'tools/call', params: { name } };
    const call = new BackgroundCall(message, requester, this.server.hooks, live);
    return this.runtime.calls.run(call, { inBackground: true }, () =>
      inScope(live?.scope, () => provider.findInBackground(call, name)),
    );
  }

  /** Every worker would get the same answer from the provider, so waiting for another is no use. */
  async #failWithoutTool(id: string): Promise<'done' | 'later'> {
    const gone = failure('The tool was removed before the task could run.');
    const task = await this.tasks.change(id, (live) =>
      live.lease ? undefined : ended(live, gone),
    );
    return task ? 'done' : 'later';
  }

  async #inputOf(task: LiveTask): Promise<RoundInput> {
    try {
      const [args, stored, transcript] = await Promise.all([
        this.tasks.value(task, 'args'),
        this.tasks.value(task, 'requester'),
        this.tasks.value(task, 'transcript'),
      ]);
      const requester = this.runtime.callers.open(stored, task.id);
      if (!requester) throw new MissingPart();
      return { args, requester, transcript };
    } catch (error) {
      if (!(error instanceof MissingPart)) throw error;
      // A round that still waits has not replaced its parts, so the store has lost one.
      const lost = failure(`The store has lost the task's input, or no "secret" opens it.`);
      await this.tasks.change(task.id, (live) =>
        isUnclaimed(live) && live.round === task.round ? ended(live, lost) : undefined,
      );
      throw error;
    }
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

  /** The app began to close while the round was being claimed, so it is left to another worker. */
  async #handBack({ id, lease }: LiveTask): Promise<'later'> {
    await this.tasks.change(id, (task) =>
      task.lease?.holder === lease?.holder
        ? { ...task, lease: undefined, attempts: task.attempts - 1 }
        : undefined,
    );
    return 'later';
  }

  #waitForRoom(): 'later' {
    this.runtime.usage.refused('heldBytes', 'A task waits until there is memory for its input.');
    return 'later';
  }

  /** During a deploy, the tool may be known only to newer workers. */
  #defer(tool: string): 'later' {
    warnOnce(this.runtime.log, `Tasks of ${quote(tool)} wait for a worker that has that tool.`);
    return 'later';
  }
}
