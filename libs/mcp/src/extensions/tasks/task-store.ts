import { Records } from '../../core/backplane/store.js';
import type { Call } from '../../core/call/call.js';
import type { MaybePromise } from '../../core/protocol/json.js';
import { changedValues, storedParts, split, TaskParts } from './task-parts.js';
import { TaskPlaces } from './task-places.js';
import { TaskRoom } from './task-room.js';
import type { TaskRuntime } from './task-runtime.js';
import { isLive, lapsed, type LiveTask, storageTime, type Task, type TaskValues } from './task.js';

/** Version 2 added `parts`, `provider` and `tenant`. All are optional, so version 1 reads as it is. */
const TASK_VERSION = 2;

/** Keeps tasks in the backplane. Every change is atomic, and none touches a task that has ended. */
export class TaskStore {
  readonly #records: Records<Task>;
  readonly #parts: TaskParts;
  readonly #places: TaskPlaces;
  readonly #room: TaskRoom;
  #leasesHoldUntil = 0;

  constructor(
    private readonly runtime: Pick<TaskRuntime, 'limits' | 'store' | 'bus' | 'log' | 'usage'>,
  ) {
    this.#records = new Records(runtime.store, 'task', storageTime, TASK_VERSION);
    this.#parts = new TaskParts(runtime);
    this.#places = new TaskPlaces(runtime);
    this.#room = new TaskRoom(runtime, (id) => this.#erase(id));
    // No worker could renew during an outage, so each gets the time to show that it lives.
    runtime.bus.on('back', () => (this.#leasesHoldUntil = Date.now() + runtime.limits.leaseMs));
  }

  offerGauges(): void {
    const { usage, limits } = this.runtime;
    usage.offerLimit('tasks', limits.tasks, () => this.#places.count());
    usage.offerLimit('taskBytes', limits.taskBytes, () => this.#room.used());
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

  /** Gives the task with this id, which is an earlier one if the request was sent before. */
  async create(whole: LiveTask): Promise<Task> {
    let twin = await this.read(whole.id);
    if (twin) return twin;
    const { task, texts } = split(whole);
    try {
      await this.#places.take(task);
      await this.#room.admit(task);
      await this.#parts.write({ task, texts });
      await this.#records.update(task.id, (stored) => {
        twin = stored;
        return twin ? undefined : task;
      });
    } catch (error) {
      await this.#recount(task, texts.keys());
      throw error;
    }
    // A twin that has already ended freed its places before they were taken here.
    if (twin) await this.#recount(task, texts.keys());
    return twin ?? task;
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
      if (next.texts.size === 0) return next.task;
      await this.#room.grow(next.task).catch(async (error: unknown) => {
        await this.#room.note(before);
        throw error;
      });
      for (const part of next.texts.keys()) written.add(part);
      await this.#parts.write(next);
      return next.task;
    });
    if (!last) return undefined;
    const { before, changesSize } = last;
    if (!task) {
      // Another writer came first, after room was taken for this change.
      if (written.size > 0) await this.#recount(before, written);
      return undefined;
    }
    if (changesSize) await this.#count(task, [...written, ...storedParts(before).map(idOf)]);
    if (visibleStateOf(task) !== visibleStateOf(before)) {
      this.runtime.bus.announce('task-changed', { task: id });
    }
    return task;
  }

  /** Brings the limits in line with a stored task, and deletes the parts that it has no use for. */
  async #count(task: Task, parts: Iterable<string>): Promise<void> {
    await Promise.all([
      isLive(task) || this.#places.free(task),
      this.#room.note(task),
      this.#parts.sweep(parts, task),
    ]);
  }

  /** Cleans up after a write that did not happen, or may not have. */
  async #recount(task: Task, parts: Iterable<string>): Promise<void> {
    const stored = await this.#records.read(task.id).catch(() => 'unknown' as const);
    if (stored === 'unknown') return;
    if (stored) return this.#count(stored, parts);
    await Promise.all([
      this.#places.free(task),
      this.#room.forget(task),
      this.#parts.sweep(parts, undefined),
    ]);
  }

  async #erase(id: string): Promise<Task | undefined> {
    const task = await this.#records.read(id);
    if (!task) return undefined;
    await this.#records.delete(id);
    await this.#parts.sweep(storedParts(task).map(idOf), undefined);
    return task;
  }
}

/** Differs whenever a client would see a change. */
function visibleStateOf({ status, statusMessage, questions, parts }: Task): string {
  return JSON.stringify([status, statusMessage, questions?.length, parts?.questions]);
}

function idOf({ id }: { id: string }): string {
  return id;
}
