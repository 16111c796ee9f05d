import { PART_KIND } from '../../core/backplane/store.js';
import type { Call } from '../../core/call/call.js';
import { SingleFlight } from '../../core/call/single-flight.js';
import { Refusal } from '../../core/protocol/errors.js';
import { digest } from '../../core/protocol/seal.js';
import type { TaskRuntime } from './task-runtime.js';
import { isLive, type Part, storageTime, type Task, type TaskValues } from './task.js';

/** A value of up to this size stays in its task's record. */
const INLINE_BYTES = 16 * 1024;

const VALUE_NAMES = ['args', 'requester', 'transcript', 'questions', 'result', 'error'] as const;

/** The task has changed since its record was read, or the store has lost the part. */
export class MissingPart extends Refusal {
  constructor() {
    super(503, 'A part of the task is not in the store.', { headers: { 'Retry-After': '1' } });
  }
}

/** A task's record, and the texts of the new parts that it points at, by their ids. */
export interface SplitTask {
  readonly task: Task;
  readonly texts: ReadonlyMap<string, string>;
}

/**
 * Takes the large values out of a task. Those that it shares with `before` stay where they are,
 * so that a renewal or a change of status does not serialize them again.
 */
export function split(whole: Task, before?: Task): SplitTask {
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

export function changedValues(task: Task, before: Task | undefined): (keyof TaskValues)[] {
  return VALUE_NAMES.filter((name) => task[name] !== undefined && task[name] !== before?.[name]);
}

export function storedParts(task: Task | undefined): Part[] {
  return Object.values(task?.parts ?? {});
}

export function bytesOfParts(task: Task): number {
  return storedParts(task).reduce((sum, { bytes }) => sum + bytes, 0);
}

/** Keeps the large values of tasks, so that a poll or a renewal moves only a small record. */
export class TaskParts {
  /** A part never changes, so all who want it at the same time share one read. */
  readonly #reads = new SingleFlight<string | undefined>();

  constructor(private readonly runtime: Pick<TaskRuntime, 'store'>) {}

  /** One of a task's values. A large one counts against the bytes of the `call` that wants it. */
  async value<Name extends keyof TaskValues>(
    task: Task,
    name: Name,
    call?: Call,
  ): Promise<TaskValues[Name]> {
    const values: { [Key in keyof TaskValues]?: TaskValues[Key] } = task;
    const inline: TaskValues[Name] | undefined = values[name];
    if (inline !== undefined) return inline;
    const part = task.parts?.[name];
    if (!part) throw new MissingPart();
    const account = call?.exchange.account;
    account?.resize(0, part.bytes);
    const text = await this.#read(part.id).finally(() => account?.give(part.bytes));
    if (text === undefined) throw new MissingPart();
    return JSON.parse(text);
  }

  async write({ task, texts }: SplitTask): Promise<void> {
    const ttlMs = Math.max(1, Math.ceil(storageTime(task)));
    for (const [id, text] of texts) {
      await this.runtime.store.attempt((backplane) => backplane.set(this.#key(id), text, ttlMs));
    }
  }

  /** Deletes those of the parts that `task` does not point at. One that stays behind expires. */
  async sweep(ids: Iterable<string>, task: Task | undefined): Promise<void> {
    const unused = new Set(ids);
    for (const { id } of storedParts(task)) unused.delete(id);
    const { store } = this.runtime;
    await Promise.allSettled(
      [...unused].map((id) => store.attempt((backplane) => backplane.delete(this.#key(id)))),
    );
  }

  #read(id: string): Promise<string | undefined> {
    const { store } = this.runtime;
    return this.#reads.run(id, () => store.attempt((backplane) => backplane.get(this.#key(id))));
  }

  #key(id: string): string {
    return this.runtime.store.key(PART_KIND, id);
  }
}
