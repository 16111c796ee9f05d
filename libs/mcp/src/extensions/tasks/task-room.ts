import type { LedgerEntry } from '../../core/backplane/backplane.js';
import { overLimit } from '../../core/protocol/errors.js';
import { bytesOfParts } from './task-parts.js';
import { EVERYONE, type Share, sharesOf } from './task-places.js';
import type { TaskRuntime } from './task-runtime.js';
import { isLive, longestStorage, type Task } from './task.js';
import { KeyedMutex } from '../../core/backplane/keyed-mutex.js';

/** An ended task is never dropped sooner than this, so that its client can fetch the result. */
const KEEP_MS = 10 * 60_000;
/** What a task costs beyond its text: its key, and its entries in pools and ledgers. */
const OVERHEAD_BYTES = 512;
/** How many entries of a ledger are looked at in one step. */
const BATCH = 100;
const WARNING_INTERVAL_MS = 60_000;

/** The part of `limits.taskBytes` that each share may fill. */
const PORTION = { perCaller: 1 / 4, perTenant: 3 / 8, tasks: 1 };
/**
 * New tasks may fill only this much of a share, which leaves room for the results of running ones.
 * It exceeds a tenant's whole portion, so no single tenant keeps the others from starting tasks.
 */
const FOR_NEW_TASKS = 1 / 2;

/**
 * Bounds the bytes of stored tasks, over all replicas. Where room is short, the tasks that ended
 * first are dropped before their time. Where that is not enough, there is a refusal.
 */
export class TaskRoom {
  readonly #clearing = new KeyedMutex();
  #nextWarning = 0;

  /** `erase` deletes a task, and gives it if it was there. */
  constructor(
    private readonly runtime: Pick<TaskRuntime, 'limits' | 'store' | 'log'>,
    private readonly erase: (id: string) => Promise<Task | undefined>,
  ) {}

  async used(): Promise<number> {
    return (await this.runtime.store.readLedger(EVERYONE.name, 1)).bytes;
  }

  /** Counts a new task, or rejects. Its own parts may overshoot, so that a large task can start. */
  admit(task: Task): Promise<void> {
    return this.#fit(task, (max) => max * FOR_NEW_TASKS + bytesOfParts(task));
  }

  /** Counts a task that is about to grow, or rejects. */
  grow(task: Task): Promise<void> {
    return this.#fit(task, (max) => max);
  }

  /** Counts a task as it is stored. A count that is lost is put right when the task is due. */
  async note(task: Task): Promise<void> {
    await this.#put(task, this.#entryOf(task));
  }

  async forget(task: Task): Promise<void> {
    await this.#put(task, absent(task.id));
  }

  get #keepMs(): number {
    return Math.min(KEEP_MS, this.runtime.limits.taskMs);
  }

  #entryOf(task: Task): LedgerEntry {
    const endsAt = isLive(task) ? task.createdAt + task.ttlMs : task.updatedAt;
    const bytes = Buffer.byteLength(JSON.stringify(task)) + bytesOfParts(task) + OVERHEAD_BYTES;
    return { member: task.id, bytes, dueAt: endsAt + this.#keepMs };
  }

  async #put(task: Task, entry: LedgerEntry): Promise<void> {
    const shares = sharesOf(task, this.runtime.limits);
    await Promise.allSettled(shares.map((share) => this.#weigh(share, entry)));
  }

  #weigh({ name }: Share, entry: LedgerEntry): Promise<number> {
    return this.runtime.store.weigh(name, entry, longestStorage(this.runtime.limits.taskMs));
  }

  /** The task is counted before the check, so that tasks which arrive together see each other. */
  async #fit(task: Task, allowed: (max: number) => number): Promise<void> {
    const { limits } = this.runtime;
    const entry = this.#entryOf(task);
    for (const share of sharesOf(task, limits)) {
      const max = allowed(limits.taskBytes * PORTION[share.limit]);
      if ((await this.#weigh(share, entry)) <= max) continue;
      const waitMs = await this.#clearing.run(share.name, () => this.#clear(share, max));
      if (waitMs === undefined) continue;
      throw overLimit(
        share.status,
        'taskBytes',
        `${share.have} no room for more task data`,
        waitMs,
      );
    }
  }

  /** Drops tasks until the share weighs at most `max`, or else gives the time until it can. */
  async #clear(share: Share, max: number): Promise<number | undefined> {
    for (;;) {
      const ledger = await this.runtime.store.readLedger(share.name, BATCH);
      if (ledger.bytes <= max) return undefined;
      let excess = ledger.bytes - max;
      const needed = ledger.first.filter(({ bytes }) => (excess -= bytes) + bytes > 0);
      const due = needed.filter(({ dueAt }) => dueAt <= Date.now());
      if (due.length === 0) return this.#waitFor(needed, excess <= 0);
      await Promise.all(due.map(({ member }) => this.#drop(share, member)));
    }
  }

  #waitFor(needed: readonly LedgerEntry[], isEnough: boolean): number {
    const waits = needed.map(({ dueAt }) => dueAt - Date.now());
    const ofEnded = waits.filter((ms) => ms <= this.#keepMs);
    // A live task may end at any moment, and its input is then gone.
    if (ofEnded.length === 0) return 0;
    // Every task that has ended by now is due within the time for which one is kept.
    return isEnough || ofEnded.length < needed.length ? Math.max(...ofEnded) : this.#keepMs;
  }

  async #drop(share: Share, id: string): Promise<void> {
    const task = await this.erase(id);
    await this.#weigh(share, absent(id));
    if (!task) return;
    await this.forget(task);
    if (Date.now() < this.#nextWarning) return;
    this.#nextWarning = Date.now() + WARNING_INTERVAL_MS;
    this.runtime.log.warn('Ended tasks are dropped before their time (limits.taskBytes).');
  }
}

function absent(member: string): LedgerEntry {
  return { member, bytes: 0, dueAt: 0 };
}
