import { PART_KIND, Records } from '../../core/backplane/store.js';
import type { Call } from '../../core/call/call.js';
import { LiveRequesters, type Requester } from '../../core/call/requester.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { type Holder, NOBODY, SharedQuota, UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { Refusal } from '../../core/protocol/errors.js';
import type { MaybePromise } from '../../core/protocol/json.js';
import { digest, type Seal } from '../../core/protocol/seal.js';
import { isLive, lapsed, storageTime, timeLeft } from './task.js';
import type { LiveTask, Task, TASK_LIMITS, TaskValues } from './task.js';

declare module '../../core/backplane/bus.js' {
  interface BusEvents {
    'task-changed': { task: string };
    'task-cancelled': { task: string };
  }
}

/** Version 2 added `parts`, `provider` and `tenant`, all optional. Version 3 seals `requester`. */
const TASK_VERSION = 3;
/** What a task costs beyond its text: its key, and its entries in the quotas. */
const OVERHEAD_BYTES = 512;
/** A value of up to this size stays in its task's record. */
const INLINE_BYTES = 16 * 1024;
const VALUE_NAMES = ['args', 'requester', 'transcript', 'questions', 'result', 'error'] as const;

type ValueName = keyof TaskValues;

/** What a worker needs to run a round. */
export type RoundInput = Pick<TaskValues, 'args' | 'transcript'> & { requester: Requester };

/** Gives a task's next state, or nothing to leave it as it is. */
type Change<Before> = (task: Before) => MaybePromise<Task | undefined>;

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
  readonly requesters: LiveRequesters;
  readonly #records: Records<Task>;
  readonly #seal: Seal;
  readonly #slots: SharedQuota;
  readonly #sizes: SharedQuota;
  #leasesHoldUntil = 0;

  constructor(
    private readonly runtime: Runtime,
    readonly limits: typeof TASK_LIMITS,
    runsInProcess: boolean,
  ) {
    const { perCaller, perTenant, leaseMs } = runtime.limits;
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
    runtime.bus.on('back', () => (this.#leasesHoldUntil = Date.now() + leaseMs));
  }

  /** For what this process holds of a task's large values. */
  accountFor(task: Task): ByteAccount {
    return new ByteAccount(this.runtime.budget, this.#holderOf(task, true));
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

  /** While a large value is fetched, it counts against the bytes of the `call` that wants it. */
  async value<N extends ValueName>(task: Task, name: N, call?: Call): Promise<TaskValues[N]> {
    const { [name]: inline }: Partial<TaskValues> = task;
    if (inline !== undefined) return inline;
    const part = task.parts?.[name];
    if (!part) throw new MissingPart();
    const { store } = this.runtime;
    const account = call?.exchange.account;
    account?.resize(0, part.bytes);
    const text = await store
      .attempt((each) => each.get(store.key(PART_KIND, part.id)))
      .finally(() => account?.give(part.bytes));
    if (text === undefined) throw new MissingPart();
    return JSON.parse(text);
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

  /** Gives the task with this id, which is an earlier one if the request was sent before. */
  async create(fresh: LiveTask, requester: Requester): Promise<Task> {
    const task = { ...fresh, requester: this.#seal.seal(JSON.stringify(requester), fresh.id) };
    const created = await this.#write(task.id, (stored) => (stored ? undefined : task));
    return created ?? (await this.read(task.id)) ?? this.create(fresh, requester);
  }

  /** Gives what was written, or `undefined` if the task has ended or `change` declined. */
  change(id: string, change: Change<LiveTask>): Promise<Task | undefined> {
    return this.#write(id, (stored) => (isLive(stored) ? change(stored) : undefined));
  }

  /** Changes a claimed task, unless its lease has since gone to another worker or ended. */
  changeIfHeld({ id, lease }: LiveTask, change: Change<LiveTask>): Promise<Task | undefined> {
    return this.change(id, (task) =>
      task.lease?.holder === lease?.holder ? change(task) : undefined,
    );
  }

  /** Rejects with a refusal that names the limit, if the task or its new values don't fit. */
  async #write(id: string, change: Change<Task | undefined>): Promise<Task | undefined> {
    const { store, bus } = this.runtime;
    let before: Task | undefined;
    /** The state for which room was taken, whether or not it was then stored. */
    let resized: Task | undefined;
    const partIds: string[] = [];
    const update = this.#records.update(id, async (stored) => {
      before = stored;
      const whole = await change(stored);
      if (!whole || (isLive(whole) && changedValues(whole, stored).length === 0)) return whole;
      const { task, texts } = split(whole, stored);
      resized = task;
      partIds.push(...texts.keys(), ...partIdsOf(stored));
      await this.#makeRoom(task, stored);
      const ttlMs = Math.max(1, Math.ceil(storageTime(task)));
      for (const [part, text] of texts) {
        await store.attempt((each) => each.set(store.key(PART_KIND, part), text, ttlMs));
      }
      return task;
    });
    const task = await update.catch(async (error: unknown) => {
      // A change that may yet reach the store must keep its parts.
      const isVoid = !before || (error instanceof Refusal && error.details.limit);
      if (resized && isVoid) await this.#count(resized, partIds).catch(() => {});
      throw error;
    });
    // A new task is counted as it was stored.
    if (task && !before) return task;
    if (resized) await this.#count(resized, partIds, task).catch(() => {});
    if (!task) return undefined;
    if (!isLive(task)) this.requesters.forget(id);
    // A claim or a renewal changes nothing that a client sees.
    if (resized || task.report !== before?.report) bus.announce('task-changed', { task: id });
    return task;
  }

  async #makeRoom(task: Task, before: Task | undefined): Promise<void> {
    const [holder, bytes] = [this.#holderOf(task), bytesOf(task)];
    // A share shrinks as others fill the store, but a task keeps the room that it has.
    if (before && bytes <= bytesOf(before) + OVERHEAD_BYTES) return;
    if (!before) await this.#slots.acquireSlot(holder, task.id, timeLeft(task));
    // A new task must leave room for the results of those that are running.
    await this.#sizes.acquireSize(holder, task.id, bytes, storageTime(task), !before);
  }

  /**
   * Brings the quotas in line with what is stored of a task, and deletes those of the parts that it
   * does not point at. Whatever stays behind expires. Unless it was just `written`, the task is read.
   */
  async #count(task: Task, partIds: readonly string[], written?: Task): Promise<void> {
    const stored = written ?? (await this.#records.read(task.id));
    const { store } = this.runtime;
    const holder = this.#holderOf(task);
    const bytes = stored ? bytesOf(stored) : 0;
    const unused = partIds.filter((id) => !partIdsOf(stored).includes(id));
    await Promise.allSettled([
      isLive(stored) || this.#slots.releaseSlot(holder, task.id),
      this.#sizes.setSize(holder, task.id, bytes, storageTime(stored ?? task)),
      ...unused.map((id) => store.attempt((each) => each.delete(store.key(PART_KIND, id)))),
    ]);
  }

  /** A task's shares are apart from those of its caller's requests, since these names are digests. */
  #holderOf({ owner, tenant }: Task, isProtected = this.runtime.isProtected()): Holder {
    if (owner) return { caller: owner, tenant };
    return isProtected ? UNKNOWN_CALLERS : NOBODY;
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

function changedValues(task: Task, before: Task | undefined): ValueName[] {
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
