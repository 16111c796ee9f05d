import type { EventBus } from '../../core/backplane/bus.js';
import { PART_KIND, Records } from '../../core/backplane/store.js';
import type { Call } from '../../core/call/call.js';
import { LiveRequesters, type Requester } from '../../core/call/requester.js';
import { SingleFlight } from '../../core/call/single-flight.js';
import { type Holder, NOBODY, UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import { SharedQuota } from '../../core/limits/shared-quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { Refusal } from '../../core/protocol/errors.js';
import type { JsonObject, MaybePromise } from '../../core/protocol/json.js';
import { digest, type Seal } from '../../core/protocol/seal.js';
import {
  holderOf,
  isLive,
  lapsed,
  type LiveTask,
  type RoundInput,
  storageTime,
  summaryOf,
  type Task,
  type TASK_LIMITS,
  type TaskValues,
  timeLeft,
  wireKey,
} from './task.js';

/** Version 2 added `parts`, `provider` and `tenant`, all optional. Version 3 seals `requester`. */
const TASK_VERSION = 3;
/** What a task costs beyond its text: its key, and its entries in the quotas. */
const OVERHEAD_BYTES = 512;
/** A value of up to this size stays in its task's record. */
const INLINE_BYTES = 16 * 1024;
const VALUE_NAMES = ['args', 'requester', 'transcript', 'questions', 'result', 'error'] as const;

/** The task has changed since its record was read, or the store has lost the part. */
export class MissingPart extends Refusal {
  constructor() {
    super(503, 'A part of the task is not in the store.', { headers: { 'Retry-After': '1' } });
  }
}

/**
 * Keeps tasks in the backplane. Every change is atomic, and none touches a task that has ended.
 * A large value is a part with a key of its own, so that a poll or a renewal moves a small record.
 */
export class TaskStore {
  readonly bus: EventBus<Record<'task-changed' | 'task-cancelled', { task: string }>>;
  readonly requesters: LiveRequesters;
  readonly #records: Records<Task>;
  readonly #seal: Seal;
  readonly #slots: SharedQuota;
  readonly #sizes: SharedQuota;
  /** A part never changes, so all who want it at the same time share one read. */
  readonly #reads = new SingleFlight<string | undefined>();
  #leasesHoldUntil = 0;

  constructor(
    private readonly runtime: Runtime,
    readonly limits: typeof TASK_LIMITS,
    runsInProcess: boolean,
  ) {
    const { perCaller, perTenant, leaseMs } = runtime.limits;
    this.bus = runtime.busFor();
    this.requesters = new LiveRequesters(runsInProcess);
    this.#records = new Records(runtime.store, 'task', storageTime, TASK_VERSION);
    this.#seal = runtime.sealFor('task caller');
    this.#slots = new SharedQuota(runtime.store, 'tasks', {
      limit: 'tasks',
      unit: 'live tasks',
      max: limits.tasks,
      perCaller,
      perTenant,
    });
    this.#sizes = new SharedQuota(runtime.store, 'tasks', {
      limit: 'taskBytes',
      unit: 'bytes of stored tasks',
      max: limits.taskBytes,
      retryAfterMs: 60_000,
    });
    // No worker could renew during an outage, so each gets the time to show that it lives.
    this.bus.on('back', () => (this.#leasesHoldUntil = Date.now() + leaseMs));
  }

  offerGauges(): void {
    const { usage } = this.runtime;
    usage.offerLimit('tasks', this.limits.tasks, () => this.#slots.countSlots());
    usage.offerLimit('taskBytes', this.limits.taskBytes, () => this.#sizes.totalSize());
  }

  /** Gives the task without its large values, which `value` fetches. */
  async read(id: string): Promise<Task | undefined> {
    const settle = (task: Task): Task | undefined => lapsed(task, this.#leasesHoldUntil);
    const task = await this.#records.read(id);
    if (!task || !settle(task)) return task;
    return (await this.change(id, settle)) ?? this.#records.read(id);
  }

  async value<Name extends keyof TaskValues>(
    task: Task,
    name: Name,
    call?: Call,
  ): Promise<TaskValues[Name]> {
    const inline: Partial<TaskValues> = task;
    return inline[name] ?? JSON.parse(await this.partOf(task, name, call));
  }

  /** The JSON of a large value. It counts against the bytes of the `call` that wants it. */
  async partOf(task: Task, name: keyof TaskValues, call?: Call): Promise<string> {
    const part = task.parts?.[name];
    if (!part) throw new MissingPart();
    const { store } = this.runtime;
    const account = call?.exchange.account;
    account?.resize(0, part.bytes);
    const text = await this.#reads
      .run(part.id, () => store.attempt((each) => each.get(store.key(PART_KIND, part.id))))
      .finally(() => account?.give(part.bytes));
    if (text === undefined) throw new MissingPart();
    return text;
  }

  async inputOf(task: LiveTask): Promise<RoundInput> {
    const [args, stored, transcript] = await Promise.all([
      this.value(task, 'args'),
      this.value(task, 'requester'),
      this.value(task, 'transcript'),
    ]);
    // Versions 1 and 2 hold the requester in the clear.
    if (typeof stored !== 'string') return { args, requester: stored, transcript };
    const text = this.#seal.open(stored, task.id);
    if (text === undefined) throw new MissingPart();
    return { args, requester: JSON.parse(text), transcript };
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
  async create(fresh: LiveTask, requester: Requester): Promise<Task> {
    const { id } = fresh;
    let existing = await this.read(id);
    if (existing) return existing;
    const sealed = this.#seal.seal(JSON.stringify(requester), id);
    const { task, texts } = split({ ...fresh, requester: sealed });
    const holder = this.#holderOf(task);
    try {
      await this.#slots.acquireSlot(holder, id, timeLeft(task));
      // A new task must leave room for the results of those that are running.
      await this.#sizes.acquireSize(holder, id, bytesOf(task), storageTime(task), true);
      await this.#writeParts(texts, task);
      await this.#records.update(id, (stored) => {
        existing = stored;
        return stored ? undefined : task;
      });
    } catch (error) {
      await this.#undo(task, [...texts.keys()]);
      throw error;
    }
    // The same request created this task earlier. If it has ended, release the quota that we took.
    if (existing) await this.#undo(task, [...texts.keys()]);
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
    const written: string[] = [];
    const task = await this.#records.update(id, async (before) => {
      const whole = isLive(before) && (await change(before));
      if (!whole) return undefined;
      last = { before, changesSize: !isLive(whole) || changedValues(whole, before).length > 0 };
      const { task: next, texts } = split(whole, before);
      // A share shrinks as others fill the store, but a task keeps the room that it has.
      if (last.changesSize && bytesOf(next) > bytesOf(before) + OVERHEAD_BYTES) {
        await this.#sizes
          .acquireSize(this.#holderOf(next), id, bytesOf(next), storageTime(next))
          .catch((error: unknown) => this.#undo(before, written).then(() => Promise.reject(error)));
      }
      written.push(...texts.keys());
      await this.#writeParts(texts, next);
      return next;
    });
    if (!last) return undefined;
    const { before, changesSize } = last;
    if (!task) {
      // Another writer came first, after room was taken for this change.
      if (changesSize) await this.#undo(before, written);
      return undefined;
    }
    if (!isLive(task)) this.requesters.forget(id);
    if (changesSize) await this.#count(before, task, [...written, ...partIdsOf(before)]);
    if (visibleStateOf(task) !== visibleStateOf(before)) {
      this.bus.announce('task-changed', { task: id });
    }
    return task;
  }

  async #writeParts(texts: ReadonlyMap<string, string>, task: Task): Promise<void> {
    const { store } = this.runtime;
    const ttlMs = Math.max(1, Math.ceil(storageTime(task)));
    for (const [id, text] of texts) {
      await store.attempt((backplane) => backplane.set(store.key(PART_KIND, id), text, ttlMs));
    }
  }

  /** Cleans up after a write that did not happen, or may not have. */
  #undo(task: Task, partIds: readonly string[]): Promise<void> {
    const count = (stored: Task | undefined): Promise<void> => this.#count(task, stored, partIds);
    return this.#records.read(task.id).then(count, () => {});
  }

  /**
   * Brings the quotas in line with what is stored of a task, and deletes those of the parts that it
   * does not point at. Whatever stays behind expires.
   */
  async #count(task: Task, stored: Task | undefined, partIds: readonly string[]): Promise<void> {
    const { store } = this.runtime;
    const holder = this.#holderOf(task);
    const unused = partIds.filter((id) => !partIdsOf(stored).includes(id));
    await Promise.allSettled([
      isLive(stored) || this.#slots.releaseSlot(holder, task.id),
      this.#sizes.setSize(
        holder,
        task.id,
        stored ? bytesOf(stored) : 0,
        storageTime(stored ?? task),
      ),
      ...unused.map((id) => store.attempt((each) => each.delete(store.key(PART_KIND, id)))),
    ]);
  }

  #holderOf(task: Task): Holder {
    return holderOf(task, this.runtime.isProtected() ? UNKNOWN_CALLERS : NOBODY);
  }
}

/**
 * Takes the large values out of a task, and gives their texts by the ids of their parts. Values that
 * it shares with `before` stay where they are, so that a renewal does not serialize them again.
 */
function split(whole: Task, before?: Task): { task: Task; texts: Map<string, string> } {
  const texts = new Map<string, string>();
  let task = whole;
  for (const name of changedValues(whole, before)) {
    const text = JSON.stringify(whole[name]);
    const bytes = Buffer.byteLength(text);
    const { [name]: _replaced, ...parts } = task.parts ?? {};
    if (bytes <= INLINE_BYTES) {
      task = { ...task, parts: Object.keys(parts).length > 0 ? parts : undefined };
      continue;
    }
    // A write that is tried again has the same id, and so leaves no second copy.
    const id = `${whole.id}.${name}.${isLive(whole) ? whole.round : 'end'}.${digest(text)}`;
    texts.set(id, text);
    task = { ...task, [name]: undefined, parts: { ...parts, [name]: { id, bytes } } };
  }
  return { task, texts };
}

function changedValues(task: Task, before: Task | undefined): (keyof TaskValues)[] {
  return VALUE_NAMES.filter((name) => task[name] !== undefined && task[name] !== before?.[name]);
}

function partIdsOf(task: Task | undefined): string[] {
  return Object.values(task?.parts ?? {}).map(({ id }) => id);
}

export function bytesOfParts({ parts = {} }: Task): number {
  return Object.values(parts).reduce((sum, { bytes }) => sum + bytes, 0);
}

function bytesOf(task: Task): number {
  return Buffer.byteLength(JSON.stringify(task)) + bytesOfParts(task) + OVERHEAD_BYTES;
}

/** Differs whenever a client would see a change. */
function visibleStateOf({ status, report, questions, parts }: Task): string {
  return JSON.stringify([status, report, questions?.length, parts?.questions]);
}
