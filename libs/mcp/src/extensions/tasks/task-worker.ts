import { setTimeout as sleep } from 'node:timers/promises';
import { inScope, type Invocation } from '../../core/call/binding.js';
import { cancellation, Interruption, isInputRequired, timeout } from '../../core/call/failure.js';
import { warnOnce } from '../../core/call/log.js';
import { type ByteAccount, growthOf } from '../../core/limits/byte-account.js';
import { BackgroundCall, MissingStore, type Requester } from '../../core/call/requester.js';
import type { McpOutcome } from '../../core/call/telemetry.js';
import { every } from '../../core/call/timers.js';
import { ownArguments } from '../../core/catalog/field-choice.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import { ProvidedTools, type ToolProvider } from '../../core/catalog/tool-provider.js';
import { Replay } from '../../core/eras/modern/rounds.js';
import { planFor } from '../../core/methods/run-handler.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import type { McpProgress } from '../../core/protocol/input.js';
import { quote } from '../../core/protocol/json.js';
import { orUndefined } from '../../core/protocol/rules.js';
import { randomId } from '../../core/protocol/seal.js';
import { toJson } from '../../core/schema/output/to-json.js';
import type { Conclusion } from '../../core/server/dispatcher.js';
import type { StartedServer } from '../../core/server/extension.js';
import type { JobEnd, RunningJobs } from '../queue/queue.js';
import { bytesOfParts, MissingPart, type RoundInput, type TaskStore } from './task-store.js';
import { afterRound, failure, isUnclaimed, OUTCOME_UNKNOWN, renewed, timeLeft } from './task.js';
import type { LiveTask, RoundEnd, Task } from './task.js';

const STORE_RETRY_MS = 250;
/** A handler may report progress in a tight loop. The last report is always stored. */
const WRITE_INTERVAL_MS = 100;

/** Runs the rounds that the queue offers to this process. */
export class TaskWorker {
  readonly #rounds = new Set<TaskRound>();

  constructor(
    readonly runtime: Runtime,
    readonly tasks: TaskStore,
    readonly server: StartedServer,
    readonly jobs: RunningJobs,
  ) {
    runtime.bus.on('task-cancelled', ({ task }) => {
      for (const round of this.#rounds) {
        if (round.task.id === task) round.stop(cancellation('The client cancelled the task.'));
      }
    });
    // A lease may be about to lapse, or a cancellation have been missed.
    runtime.bus.on('gap', () => this.#rounds.forEach((round) => void round.renew()));
  }

  async take(id: string): Promise<JobEnd> {
    const offered = await this.tasks.read(id);
    // Someone holds it. If they have died, their lease will have lapsed when it is offered again.
    if (!isUnclaimed(offered)) return offered?.status === 'working' ? 'later' : 'done';
    const memory = this.tasks.accountFor(offered);
    try {
      return await this.#play(offered, memory);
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

  async #play(offered: LiveTask, memory: ByteAccount): Promise<JobEnd> {
    const { catalog, log, usage } = this.runtime;
    const provider = catalog.providers.find(({ declaredAt }) => declaredAt === offered.provider);
    const declared = offered.provider === undefined ? catalog.tools.get(offered.tool) : undefined;
    if (!provider && !declared) {
      // During a deploy, the tool may be known only to newer workers.
      warnOnce(log, `Tasks of ${quote(offered.tool)} wait for a worker that has that tool.`);
      return 'later';
    }
    // The input is fetched before the claim, so that a failure to fetch it costs no attempt.
    const textBytes = bytesOfParts(offered);
    const input = memory.setSize(textBytes) && (await this.tasks.inputOf(offered));
    if (!input || !memory.setSize(textBytes + growthOf(input))) {
      usage.refused('heldBytes', 'A task waits until there is memory for its input.');
      return 'later';
    }
    const tool = provider ? await this.#ask(provider, offered, input.requester) : declared;
    if (!tool) return this.#fail(offered, 'The tool was removed before the task could run.');
    const task = await this.#claim(offered);
    if (task?.status !== 'working') return 'later';
    if (!this.jobs.isOpen) {
      // The app began to close while the round was being claimed, so it is left to another worker.
      const unclaimed = { lease: undefined, attempts: task.attempts - 1 };
      await this.tasks.changeIfHeld(task, (held) => ({ ...held, ...unclaimed }));
      return 'later';
    }

    const round = new TaskRound(task, input, tool, this);
    this.#rounds.add(round);
    await round.play();
    this.#rounds.delete(round);
    // A round that was handed back, or lost to a lapse, must stay in the queue.
    const left = await this.tasks.read(task.id);
    return left?.status === 'working' && left.round === task.round ? 'later' : 'done';
  }

  /** Asks a provider for the task's tool, in the name of its caller and within a call's time. */
  #ask(provider: ToolProvider, task: LiveTask, by: Requester): Promise<ToolEntry | undefined> {
    const message = { method: 'tools/call', params: { name: task.tool } };
    const original = this.tasks.requesters.get(task.id);
    const call = new BackgroundCall(message, by, this.server.hooks, original);
    const provided = new ProvidedTools(this.runtime.catalog, call);
    return this.runtime.calls.run(call, { inBackground: true }, () =>
      inScope(original?.scope, () => provided.findInBackground(provider, task.tool)),
    );
  }

  /** Ends a task whose round no other worker could start either. */
  async #fail({ id, round }: LiveTask, message: string): Promise<JobEnd> {
    const failed = await this.tasks.change(id, (task) =>
      isUnclaimed(task) && task.round === round ? afterRound(task, failure(message)) : undefined,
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
    for (; this.jobs.isOpen; await sleep(STORE_RETRY_MS)) {
      try {
        return await this.tasks.change(id, claimed);
      } catch {
        // The store has logged it.
      }
    }
    return undefined;
  }
}

/** One claimed round of a task: a call whose progress and outcome go to the store. */
export class TaskRound extends BackgroundCall {
  #report: McpProgress | undefined;
  /** How the handler has left the round, unless it threw. */
  #end: RoundEnd = OUTCOME_UNKNOWN;
  #renewing = false;
  #renewAgain = false;
  #saved = false;

  constructor(
    readonly task: LiveTask,
    private readonly given: RoundInput,
    private readonly tool: ToolEntry,
    private readonly worker: TaskWorker,
  ) {
    const message = { method: 'tools/call', params: { name: task.tool, arguments: given.args } };
    super(message, given.requester, worker.server.hooks, worker.tasks.requesters.get(task.id));
  }

  /** Resolves when the outcome is stored, or the closing app has no more time. Never rejects. */
  async play(): Promise<void> {
    const { task, tool, given } = this;
    const { dispatcher } = this.worker.server;
    const renewal = every(this.worker.runtime.limits.leaseMs / 3, () => void this.renew());
    const body = ownArguments(tool, given.args);
    const plan = planFor(tool, { body }, (invocation) => this.#run(invocation));
    const timedOut = (): Interruption => timeout(task.ttlMs, 'limits.taskMs');
    const hasOwnTimeout = (tool.timeoutMs ?? Infinity) < timeLeft(task);
    const timed = hasOwnTimeout ? plan : { ...plan, timeoutMs: timeLeft(task), timedOut };
    const traced = { meta: given.requester.trace ?? {}, inTask: true };
    const conclusion: Conclusion<RoundEnd & McpOutcome> = {
      succeeded: () => this.#end,
      failed: (error) => this.#failed(error),
    };
    await this.#save(await dispatcher.runInBackground(this, timed, conclusion, traced));
    this.#saved = true;
    clearInterval(renewal);
  }

  override progress({ progress, total, message }: McpProgress): void {
    if (!this.live) return;
    const text = typeof message === 'string' ? this.redact(message) : undefined;
    this.#report = { progress, total, message: text };
    void this.renew();
  }

  /** Extends the lease and stores the progress, one write at a time. */
  async renew(): Promise<void> {
    this.#renewAgain = true;
    if (this.#renewing) return;
    this.#renewing = true;
    while (this.#renewAgain && !this.#saved) {
      this.#renewAgain = false;
      const renew = (task: LiveTask): LiveTask =>
        renewed(task, this.worker.runtime.limits.leaseMs, this.#report);
      const isOurs = await this.worker.tasks.changeIfHeld(this.task, renew).catch(() => true);
      if (!isOurs) this.stop(cancellation('The task was cancelled, or given to another worker.'));
      await sleep(WRITE_INTERVAL_MS, undefined, { ref: false });
    }
    this.#renewing = false;
  }

  async #run(invocation: Invocation): Promise<undefined> {
    const { args, transcript } = this.given;
    // The request that brought a bad answer has long ended, so the question is only asked again.
    const replay = new Replay(this, transcript, () => {});
    this.input = replay;
    try {
      const use = { call: this, tool: this.tool, invocation, args, note: this.task.note };
      const { result } = await this.worker.server.runTool(use);
      await replay.unfinished;
      const fields = typeof result === 'string' ? JSON.parse(result) : result;
      this.#end = { status: 'completed', result: { ...fields, resultType: 'complete' } };
    } catch (error) {
      if (!isInputRequired(error)) throw error;
      const { questions } = replay;
      this.#end = { status: 'input_required', transcript: await replay.transcript(), questions };
    }
  }

  #failed(error: unknown): RoundEnd {
    if (error instanceof McpProtocolError) {
      const data = orUndefined(() => toJson(error.data));
      return { status: 'failed', error: { code: error.code, message: error.message, data } };
    }
    if (error instanceof Interruption) {
      if (error.name === 'TimeoutError') return failure(error.message);
      const isLost = error.name === 'ShutdownError' && !this.task.idempotent;
      return isLost ? OUTCOME_UNKNOWN : { status: 'working' };
    }
    this.report(`${this.tool.declaredAt} failed as a task`, error);
    return failure('The task failed on the server.');
  }

  /** The work is done and can't be done again, so this outlasts an outage of the store. */
  async #save(outcome: RoundEnd): Promise<void> {
    const { runtime, tasks, jobs } = this.worker;
    for (let end = outcome; ; await sleep(STORE_RETRY_MS)) {
      try {
        // The app's credential must reach neither the store nor the client.
        const safe = this.credentials ? JSON.parse(this.redact(JSON.stringify(end))) : end;
        await tasks.changeIfHeld(this.task, (task) => afterRound(task, safe));
        return;
      } catch (error) {
        if (jobs.signal.aborted || timeLeft(this.task) <= 0) return;
        runtime.usage.count(error);
        // A store in this process is never down, so it is full.
        const isFull =
          (error instanceof Refusal && error.details.limit) || !runtime.store.backplane.shared;
        if (!(error instanceof McpProtocolError)) end = this.#failed(error);
        else if (isFull) end = failure(`The result did not fit the store. ${error.message}`);
      }
    }
  }
}
