import type { Call } from '../../core/call/call.js';
import {
  type LiveRequester,
  liveRequesterOf,
  type Requester,
  requesterOf,
} from '../../core/call/requester.js';
import { after } from '../../core/call/timers.js';
import type { Runtime } from '../../core/methods/runtime.js';
import type { Seal } from '../../core/protocol/seal.js';

/** Carries a task's caller to its rounds: sealed in the task, and whole where they run in process. */
export class TaskCallers {
  readonly #seal: Seal;
  readonly #live = new Map<string, { requester: LiveRequester; expiry: NodeJS.Timeout }>();

  constructor(
    private readonly runtime: Pick<Runtime, 'options' | 'sealFor'>,
    private readonly runsInProcess: boolean,
  ) {
    this.#seal = runtime.sealFor('task caller');
  }

  seal(call: Call, taskId: string): string {
    const requester = requesterOf(call, this.runtime.options.telemetry?.carrier());
    return this.#seal.seal(JSON.stringify(requester), taskId);
  }

  /** Versions 1 and 2 of a task hold the caller in the clear. Gives nothing if no secret opens it. */
  open(stored: Requester | string, taskId: string): Requester | undefined {
    if (typeof stored !== 'string') return stored;
    const text = this.#seal.open(stored, taskId);
    return text === undefined ? undefined : JSON.parse(text);
  }

  /** Keeps what can't be stored until `forget`, or for `ttlMs` if the task ends elsewhere. */
  keep(call: Call, taskId: string, ttlMs: number): void {
    if (!this.runsInProcess || this.#live.has(taskId)) return;
    const expiry = after(ttlMs, () => this.forget(taskId)).unref();
    this.#live.set(taskId, { requester: liveRequesterOf(call), expiry });
  }

  live(taskId: string): LiveRequester | undefined {
    return this.#live.get(taskId)?.requester;
  }

  forget(taskId: string): void {
    clearTimeout(this.#live.get(taskId)?.expiry);
    this.#live.delete(taskId);
  }
}
