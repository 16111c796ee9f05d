import { overLimit } from '../../core/protocol/errors.js';
import type { TaskRuntime } from './task-runtime.js';
import { type Task, timeLeft } from './task.js';

const ALL_TASKS = 'tasks';

/** Those who have a limit on their tasks together. */
export interface Share {
  /** Names its pool and its ledger. */
  readonly name: string;
  readonly limit: 'perCaller' | 'perTenant' | 'tasks';
  /** Starts a sentence about what they have. */
  readonly have: string;
  readonly status: 429 | 503;
}

export const EVERYONE: Share = {
  name: ALL_TASKS,
  limit: 'tasks',
  have: 'The server has',
  status: 503,
};

/** The shares that a task counts against, from the narrowest. */
export function sharesOf({ owner, tenant }: Task, { perTenant }: { perTenant: number }): Share[] {
  const shares: Share[] = [];
  if (owner) {
    shares.push({ name: `tasks.${owner}`, limit: 'perCaller', have: 'You have', status: 429 });
  }
  if (tenant && perTenant < Infinity) {
    const name = `tasks.tenant.${tenant}`;
    shares.push({ name, limit: 'perTenant', have: 'Your tenant has', status: 429 });
  }
  return [...shares, EVERYONE];
}

/** Bounds the number of tasks that have not ended, over all replicas. */
export class TaskPlaces {
  constructor(private readonly runtime: Pick<TaskRuntime, 'limits' | 'store'>) {}

  count(): Promise<number> {
    return this.runtime.store.count(ALL_TASKS);
  }

  async take(task: Task): Promise<void> {
    const { store, limits } = this.runtime;
    for (const { name, limit, have, status } of sharesOf(task, limits)) {
      if (await store.claim(name, task.id, limits[limit], timeLeft(task))) continue;
      throw overLimit(status, limit, `${have} ${limits[limit]} live tasks`);
    }
  }

  /** A place that can't be given back now expires with the task's time. */
  async free(task: Task): Promise<void> {
    const { store, limits } = this.runtime;
    await Promise.allSettled(
      sharesOf(task, limits).map(({ name }) => store.release(name, task.id)),
    );
  }
}
