import { Records } from '../../core/backplane/store.js';
import type { Call } from '../../core/call/call.js';
import { type Holder, NOBODY, UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import { SharedQuota } from '../../core/limits/shared-quota.js';
import type { JsonObject, MaybePromise } from '../../core/protocol/json.js';
import { bytesOfParts, changedValues, storedParts, split, TaskParts } from './task-parts.js';
import type { TaskRuntime } from './task-runtime.js';
import {
  holderOf,
  isLive,
  lapsed,
  type LiveTask,
  storageTime,
  type Task,
  type TaskValues,
  summaryOf,
  timeLeft,
  wireKey,
} from './task.js';

/** Version 2 added `parts`, `provider` and `tenant`, all optional. Version 3 seals `requester`. */
const TASK_VERSION = 3;
/** What a task costs beyond its text: its key, and its entries in the quotas. */
const OVERHEAD_BYTES = 512;

/** Keeps tasks in the backplane. Every change is atomic, and none touches a task that has ended. */
export class TaskStore {
  readonly #records: Records<Task>;
  readonly #parts: TaskParts;
  readonly #slots: SharedQuota;
  readonly #sizes: SharedQuota;
  #leasesHoldUntil = 0;

  constructor(
    private readonly runtime: Pick<
      TaskRuntime,
      'limits' | 'store' | 'bus' | 'usage' | 'isProtected' | 'callers'
    >,
  ) {
    this.#records = new Records(runtime.store, 'task', storageTime, TASK_VERSION);
    this.#parts = new TaskParts(runtime);
    const { tasks, taskBytes, perCaller, perTenant } = runtime.limits;
    this.#slots = new SharedQuota(runtime.store, 'tasks', {
      limit: 'tasks',
      unit: 'live tasks',
      max: tasks,
      perCaller,
      perTenant,
    });
    this.#sizes = new SharedQuota(runtime.store, 'tasks', {
      limit: 'taskBytes',
      unit: 'bytes of stored tasks',
      max: taskBytes,
      retryAfterMs: 60_000,
    });
    // No worker could renew during an outage, so each gets the time to show that it lives.
    runtime.bus.on('back', () => (this.#leasesHoldUntil = Date.now() + runtime.limits.leaseMs));
  }

  offerGauges(): void {
    const { usage, limits } = this.runtime;
    usage.offerLimit('tasks', limits.tasks, () => this.#slots.countSlots());
    usage.offerLimit('taskBytes', limits.taskBytes, () => this.#sizes.totalSize());
  }

  /** Gives the task without its large values, which `value` fetches. */
  async read(id: string): Promise<Task | undefined> {
    const settle = (task: Task): Task | undefined => {
      const now = lapsed(task, this.#leasesHoldUntil);
      return now === task ? undefined : now;
    };
    const task = await this.#records.read(id);
    if (!task || !settle(task)) return task;
    return (await this.change(id, settle)) ?? this.#records.read(id);
  }

  value<Name extends keyof TaskValues>(
    task: Task,
    name: Name,
    call?: Call,
  ): Promise<TaskValues[Name]> {
    return this.#parts.value(task, name, call);
  }

  /** A task as its client sees it. A large value is fetched on the account of `call`. */
  async detailOf(task: Task, call?: Call): Promise<JsonObject> {
    switch (task.status) {
      case 'completed':
        return { ...summaryOf(task), result: await this.value(task, 'result', call) };
      case 'failed':
        return { ...summaryOf(task), error: await this.value(task, 'error', call) };
      case 'input_required': {
        const questions = await this.value(task, 'questions', call);
        const requests = questions.map(({ key, request }) => [wireKey(task, key), request]);
        return { ...summaryOf(task), inputRequests: Object.fromEntries(requests) };
      }
      default:
        return summaryOf(task);
    }
  }

  /** Gives the task with this id, which is an earlier one if the request was sent before. */
  async create(whole: LiveTask): Promise<Task> {
    let existing = await this.read(whole.id);
    if (existing) return existing;
    const { task, texts } = split(whole);
    try {
      await this.#slots.acquireSlot(this.#holderOf(task), task.id, timeLeft(task));
      // A new task must leave room for the results of those that are running.
      await this.#sizes.acquireSize(...this.#sizeOf(task), true);
      await this.#parts.write({ task, texts });
      await this.#records.update(task.id, (stored) => {
        existing = stored;
        return existing ? undefined : task;
      });
    } catch (error) {
      await this.#recount(task, texts.keys());
      throw error;
    }
    // The same request created this task earlier. If it has ended, release the quota that we took.
    if (existing) await this.#recount(task, texts.keys());
    return existing ?? task;
  }

  /**
   * Gives what was written, or `undefined` if the task has ended or `change` declined. Rejects with
   * a refusal that names `taskBytes` if the new values don't fit.
   */
  async change(
    id: string,
    change: (task: LiveTask) => MaybePromise<Task | undefined>,
  ): Promise<Task | undefined> {
    let last: { before: LiveTask; changesSize: boolean } | undefined;
    const written = new Set<string>();
    const task = await this.#records.update(id, async (before) => {
      const whole = isLive(before) && (await change(before));
      if (!whole) return undefined;
      last = { before, changesSize: !isLive(whole) || changedValues(whole, before).length > 0 };
      const next = split(whole, before);
      // A share shrinks as others fill the store, but a task keeps the room that it has.
      if (last.changesSize && bytesOf(next.task) > bytesOf(before) + OVERHEAD_BYTES) {
        await this.#sizes.acquireSize(...this.#sizeOf(next.task)).catch(async (error: unknown) => {
          await this.#sizes.setSize(...this.#sizeOf(before));
          throw error;
        });
      }
      for (const part of next.texts.keys()) written.add(part);
      await this.#parts.write(next);
      return next.task;
    });
    if (!last) return undefined;
    const { before, changesSize } = last;
    if (!task) {
      // Another writer came first, after room was taken for this change.
      if (changesSize) await this.#recount(before, written);
      return undefined;
    }
    if (!isLive(task)) this.runtime.callers.forget(id);
    if (changesSize) await this.#count(task, [...written, ...storedParts(before).map(idOf)]);
    if (visibleStateOf(task) !== visibleStateOf(before)) {
      this.runtime.bus.announce('task-changed', { task: id });
    }
    return task;
  }

  /** Brings the limits in line with a stored task, and deletes the parts that it has no use for. */
  async #count(task: Task, parts: Iterable<string>): Promise<void> {
    await Promise.all([
      isLive(task) || this.#slots.releaseSlot(this.#holderOf(task), task.id),
      this.#sizes.setSize(...this.#sizeOf(task)),
      this.#parts.sweep(parts, task),
    ]);
  }

  /** Cleans up after a write that did not happen, or may not have. */
  async #recount(task: Task, parts: Iterable<string>): Promise<void> {
    const stored = await this.#records.read(task.id).catch(() => 'unknown' as const);
    if (stored === 'unknown') return;
    if (stored) return this.#count(stored, parts);
    await Promise.all([
      this.#slots.releaseSlot(this.#holderOf(task), task.id),
      this.#sizes.setSize(this.#holderOf(task), task.id, 0, 0),
      this.#parts.sweep(parts, undefined),
    ]);
  }

  #sizeOf(task: Task): [holder: Holder, id: string, bytes: number, ttlMs: number] {
    return [this.#holderOf(task), task.id, bytesOf(task), storageTime(task)];
  }

  #holderOf(task: Task): Holder {
    return holderOf(task, this.runtime.isProtected() ? UNKNOWN_CALLERS : NOBODY);
  }
}

function bytesOf(task: Task): number {
  return Buffer.byteLength(JSON.stringify(task)) + bytesOfParts(task) + OVERHEAD_BYTES;
}

/** Differs whenever a client would see a change. */
function visibleStateOf({ status, report, questions, parts }: Task): string {
  return JSON.stringify([status, report, questions?.length, parts?.questions]);
}

function idOf({ id }: { id: string }): string {
  return id;
}
