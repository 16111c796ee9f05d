import { setTimeout as sleep } from 'node:timers/promises';
import { inScope, type Invocation } from '../../core/call/binding.js';
import {
  cancellation,
  Interruption,
  isInputRequired,
  timeout,
} from '../../core/call/interruption.js';
import { type MethodResult, type Plan, resultJson } from '../../core/call/plan.js';
import { BackgroundCall } from '../../core/call/requester.js';
import type { McpOutcome } from '../../core/call/telemetry.js';
import { every } from '../../core/call/timers.js';
import { ownArguments } from '../../core/catalog/field-choice.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import { Replay } from '../../core/eras/modern/rounds.js';
import { planFor } from '../../core/methods/run-handler.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import type { McpProgress } from '../../core/protocol/input.js';
import { toJson } from '../../core/schema/output/to-json.js';
import type { Conclusion } from '../../core/server/dispatcher.js';
import type { StartedServer } from '../../core/server/extension.js';
import type { RoundInput, TaskStore } from './task-store.js';
import { afterRound, failure, OUTCOME_UNKNOWN, renewed, timeLeft } from './task.js';
import type { LiveTask, RoundEnd } from './task.js';

export const STORE_RETRY_MS = 250;
/** A handler may report progress in a tight loop. The last report is always stored. */
const WRITE_INTERVAL_MS = 100;

/** One claimed round of a task: a call whose progress and outcome go to the store. */
export class TaskRound extends BackgroundCall {
  #report: McpProgress | undefined;
  #asked: RoundEnd | undefined;
  #renewing = false;
  #renewAgain = false;
  #saved = false;

  constructor(
    readonly task: LiveTask,
    private readonly given: RoundInput,
    private readonly tool: ToolEntry,
    private readonly tasks: TaskStore,
    private readonly runtime: Runtime,
    private readonly server: StartedServer,
  ) {
    const message = { method: 'tools/call', params: { name: task.tool, arguments: given.args } };
    super(message, given.requester, server.hooks, tasks.requesters.get(task.id));
  }

  /** Resolves when the outcome is stored, or `giveUp` has aborted. Never rejects. */
  async play(giveUp: AbortSignal): Promise<void> {
    const renewal = every(this.runtime.limits.leaseMs / 3, () => void this.renew());
    const traced = { meta: this.given.requester.trace ?? {}, inTask: true };
    const conclusion: Conclusion<RoundEnd & McpOutcome> = {
      succeeded: (given) => this.#succeeded(given),
      failed: (error) => this.#failed(error),
    };
    const end = await inScope(this.original?.scope, () =>
      this.server.dispatcher.runInBackground(this, this.#plan(), conclusion, traced),
    );
    this.finish({ status: 200 });
    await this.#save(end, giveUp);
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
        renewed(task, this.runtime.limits.leaseMs, this.#report);
      const isOurs = await this.tasks.changeIfHeld(this.task, renew).catch(() => true);
      if (!isOurs) this.stop(cancellation('The task was cancelled, or given to another worker.'));
      await sleep(WRITE_INTERVAL_MS, undefined, { ref: false });
    }
    this.#renewing = false;
  }

  #plan(): Plan {
    const { task, tool } = this;
    const leftMs = timeLeft(task);
    const plan = planFor(tool, { body: ownArguments(tool, this.given.args) }, (invocation) =>
      this.#run(invocation),
    );
    if (tool.timeoutMs !== undefined && tool.timeoutMs < leftMs) return plan;
    return { ...plan, timeoutMs: leftMs, timedOut: () => timeout(task.ttlMs, 'limits.taskMs') };
  }

  /** Gives nothing if the handler waits for input. */
  async #run(invocation: Invocation): Promise<MethodResult | undefined> {
    const { task, tool } = this;
    // The request that brought a bad answer has long ended, so the question is only asked again.
    const replay = new Replay(this, this.given.transcript, () => {});
    this.input = replay;
    try {
      const [{ args }, { note }] = [this.given, task];
      const result = await this.server.runTool({ call: this, tool, invocation, args, note });
      await replay.unfinished;
      return result;
    } catch (error) {
      if (!isInputRequired(error)) throw error;
      const transcript = await replay.transcript();
      this.#asked = { status: 'input_required', transcript, questions: replay.questions };
      return undefined;
    }
  }

  #succeeded(given: MethodResult | undefined): RoundEnd {
    if (!given) return this.#asked ?? OUTCOME_UNKNOWN;
    // The app's credential must reach neither the store nor the client.
    const result = this.credentials ? this.redact(resultJson(given)) : given.result;
    const fields = typeof result === 'string' ? JSON.parse(result) : result;
    return { status: 'completed', result: { ...fields, resultType: 'complete' } };
  }

  #failed(error: unknown): RoundEnd {
    if (error instanceof McpProtocolError) {
      const [{ code }, message] = [error, this.redact(error.message)];
      try {
        return { status: 'failed', error: { code, message, data: toJson(error.data) } };
      } catch {
        return { status: 'failed', error: { code, message } };
      }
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
  async #save(outcome: RoundEnd, giveUp: AbortSignal): Promise<void> {
    for (let end = outcome; ; await sleep(STORE_RETRY_MS)) {
      try {
        await this.tasks.changeIfHeld(this.task, (task) => afterRound(task, end));
        return;
      } catch (error) {
        if (giveUp.aborted || timeLeft(this.task) <= 0) return;
        if (!(error instanceof McpProtocolError)) end = this.#failed(error);
        else if (error instanceof Refusal && error.details.limit) {
          this.runtime.usage.count(error);
          end = failure(`The result did not fit the store. ${error.message}`);
        } else if (!this.runtime.store.backplane.shared) {
          // A store in this process is never down, so it is full.
          end = failure('The result did not fit the store (limits.heldBytes).');
        }
      }
    }
  }
}
