import type { McpBackplane } from '../../core/backplane/backplane.js';

/** Gets a task's rounds to a worker. The tasks themselves are kept in the backplane. */
export interface McpTaskRunner {
  /** Where tasks are kept if the server has no `backplane` of its own. */
  readonly backplane?: McpBackplane;
  /** Called at boot by each server that uses it. A rejection fails the boot. */
  start(work: McpTaskWork): Promise<McpTaskQueue>;
}

/** What a server hands to its runner. */
export interface McpTaskWork {
  /** Names the server. It is safe in a key, and has no colon. */
  readonly server: string;
  /** Silence after which a worker counts as dead, and its round should be offered again. */
  readonly leaseMs: number;
  /** A round that has waited this long is of no use any more. */
  readonly taskMs: number;
  /**
   * Runs a task's next round, and never rejects. `later`: not here or not now; offer it again.
   * It claims the round first, so offering one twice does no harm.
   */
  run(taskId: string): Promise<'done' | 'later'>;
  /** Logs a failure that no caller waits for, at most once a minute. */
  report(error: unknown): void;
}

/** One server's queue of rounds. */
export interface McpTaskQueue {
  /**
   * Resolves once the round will be offered to a worker, at least once, and rejects promptly if it
   * can't be. It may be called again for the same round. `group` stands for the task's tenant, or
   * else for its caller, and groups should take turns.
   */
  enqueue(taskId: string, round: number, group?: string): Promise<void>;
  /** For the gauges: how many rounds wait, and when the oldest was queued, by `Date.now()`. */
  backlog(): Promise<{ depth: number; oldestAt?: number }>;
  /** The app is ready to run rounds. It comes once, before this process's first `enqueue`. */
  startWork?(): void;
  /** The app is closing, and wants no more rounds. It may still enqueue some. */
  stopWork?(): void;
  /** Comes once every `run` has resolved. */
  close(): Promise<void>;
}
