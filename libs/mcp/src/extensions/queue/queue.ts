import { after } from '../../core/call/timers.js';

/** How long a job waits that was answered with `later`. */
export const LATER_MS = 500;

export interface Job<Data> {
  /** A job is ignored while another with its id has not ended. */
  readonly id?: string;
  /** JSON. Two jobs with equal data and no id may be run as one, if both are waiting. */
  readonly data: Data;
  /** The earliest time at which the job runs, by `Date.now()`. */
  readonly dueAt?: number;
}

/** `later`: offer the job again, with the same `runId`. A job whose worker died keeps that id too. */
export type JobEnd = 'done' | 'later';

/** Runs a job, and never rejects. */
export type RunJob<Data> = (data: Data, runId: string) => Promise<JobEnd>;

/** What a server hands to the runner of its tasks or events. */
export interface QueueOwner {
  /** Names the server. It is safe in a key, and has no colon. */
  readonly server: string;
  /** Silence after which a worker counts as dead, and its jobs should be offered again. */
  readonly leaseMs: number;
  /** Logs a failure that no caller waits for, at most once a minute. */
  report(error: unknown): void;
}

export interface QueueControl {
  /** For the gauges: how many jobs wait, and when the oldest was queued, by `Date.now()`. */
  backlog(): Promise<{ depth: number; oldestAt?: number }>;
  /**
   * The app is ready to run jobs. It comes once. Until `serving` resolves, the process may be a
   * one-off script, and should take the jobs of others only if it was told to.
   */
  startWork?(serving?: Promise<void>): void;
  /** The app is closing, and wants no more jobs. It may still add some. */
  stopWork?(): void;
  /** Comes once every run of a job has resolved. */
  close(): Promise<void>;
}

/** The queue behind tasks and webhooks, in process or on BullMQ. */
export interface Queue<Data> extends Required<QueueControl> {
  /**
   * Resolves once each job will run, at least once, and rejects promptly if that can't be promised.
   * `group` stands for a tenant, or else for a caller. Groups take turns.
   */
  add(jobs: readonly Job<Data>[], group?: string): Promise<void>;
}

/** The jobs that this process is running. When it closes, it takes no more and waits for them. */
export class RunningJobs {
  readonly #jobs = new Set<Promise<unknown>>();
  #isOpen = true;

  constructor(private readonly report: (error: unknown) => void) {}

  get isOpen(): boolean {
    return this.#isOpen;
  }

  /** A job that rejects is run again later. */
  async run(start: () => Promise<JobEnd>): Promise<JobEnd> {
    if (!this.#isOpen) return 'later';
    const job = start().catch((error: unknown) => (this.report(error), 'later' as const));
    this.#jobs.add(job);
    return job.finally(() => this.#jobs.delete(job));
  }

  async close(graceMs: number, onTimeUp: () => void): Promise<void> {
    this.#isOpen = false;
    const deadline = after(graceMs, onTimeUp);
    await Promise.all(this.#jobs);
    clearTimeout(deadline);
  }
}
