import { AsyncResource } from 'node:async_hooks';
import { SetMap } from '../../core/call/set-map.js';
import { after } from '../../core/call/timers.js';
import { randomId } from '../../core/protocol/seal.js';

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
  readonly report: (error: unknown) => void;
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
export interface Queue<Data> extends QueueControl {
  /**
   * Resolves once each job will run, at least once, and rejects promptly if that can't be promised.
   * `group` stands for a tenant, or else for a caller. Groups take turns.
   */
  add(jobs: readonly Job<Data>[], group?: string): Promise<void>;
}

interface Queued<Data> extends Job<Data> {
  readonly runId: string;
  readonly group: string;
  readonly queuedAt: number;
}

/** Starts one job in each turn of the event loop, and takes the groups in turn. */
export class MemoryQueue<Data> implements Queue<Data> {
  // Made at boot, so that a job inherits no request's AsyncLocalStorage, as in a worker.
  readonly #boot = new AsyncResource('mcp-queue');
  /** The ids of jobs that have not ended, and the data of the others until they start. */
  readonly #keys = new Set<string>();
  /** The group whose turn it is comes first. */
  readonly #waiting = new SetMap<string, Queued<Data>>();
  #isClosed = false;
  #running = 0;
  #isWaking = false;

  constructor(
    private readonly run: RunJob<Data>,
    private readonly concurrency = Infinity,
  ) {}

  async add(jobs: readonly Job<Data>[], group = ''): Promise<void> {
    for (const job of jobs) {
      const key = job.id ?? JSON.stringify(job.data);
      if (this.#keys.has(key)) continue;
      this.#keys.add(key);
      const now = Date.now();
      this.#offer({ ...job, runId: randomId(), group, queuedAt: now }, (job.dueAt ?? now) - now);
    }
  }

  async backlog(): Promise<{ depth: number; oldestAt?: number }> {
    const jobs = [...this.#waiting.keys()].flatMap((group) => [...this.#waiting.of(group)]);
    const oldestAt = jobs.reduce((oldest, { queuedAt }) => Math.min(oldest, queuedAt), Infinity);
    return { depth: jobs.length, oldestAt: jobs.length > 0 ? oldestAt : undefined };
  }

  async close(): Promise<void> {
    this.#isClosed = true;
  }

  #offer(job: Queued<Data>, delayMs: number): void {
    if (delayMs > 0) return void after(delayMs, () => this.#offer(job, 0)).unref();
    this.#waiting.add(job.group, job);
    this.#wake();
  }

  #wake(): void {
    if (this.#isWaking) return;
    this.#isWaking = true;
    this.#boot.runInAsyncScope(() => setImmediate(() => void this.#runNext()));
  }

  async #runNext(): Promise<void> {
    this.#isWaking = false;
    const [group = ''] = this.#waiting.keys();
    const [job] = this.#waiting.of(group);
    if (!job || this.#isClosed || this.#running >= this.concurrency) return;
    this.#waiting.delete(group, job);
    this.#waiting.moveToEnd(group);
    if (job.id === undefined) this.#keys.delete(JSON.stringify(job.data));
    this.#running++;
    this.#wake();
    if ((await this.run(job.data, job.runId)) === 'later') this.#offer(job, LATER_MS);
    else if (job.id !== undefined) this.#keys.delete(job.id);
    this.#running--;
    this.#wake();
  }
}

export class RunningJobs {
  isOpen = true;
  readonly #jobs = new Set<Promise<unknown>>();
  readonly #timeUp = new AbortController();
  /** Aborts when the jobs have had their time to finish. */
  readonly signal: AbortSignal = this.#timeUp.signal;

  /** `start` must not reject. */
  async run(start: () => Promise<JobEnd>): Promise<JobEnd> {
    if (!this.isOpen) return 'later';
    const job = start();
    this.#jobs.add(job);
    return job.finally(() => this.#jobs.delete(job));
  }

  /** Takes no new jobs. The last calls may still add some, so the queue stays open until they end. */
  async close(queue: QueueControl, lastCalls: Promise<void>, graceMs: number): Promise<void> {
    this.isOpen = false;
    queue.stopWork?.();
    const deadline = after(graceMs, () => this.#timeUp.abort());
    await Promise.all([...this.#jobs, lastCalls]);
    clearTimeout(deadline);
    this.#timeUp.abort();
    await queue.close();
  }
}
