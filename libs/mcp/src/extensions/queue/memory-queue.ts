import { AsyncResource } from 'node:async_hooks';
import { SetMap } from '../../core/call/set-map.js';
import { after } from '../../core/call/timers.js';
import { randomId } from '../../core/protocol/seal.js';
import { type Job, LATER_MS, type Queue, type RunJob } from './queue.js';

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
  #state: 'new' | 'working' | 'stopped' = 'new';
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

  startWork(): void {
    if (this.#state === 'new') this.#state = 'working';
    this.#wake();
  }

  stopWork(): void {
    this.#state = 'stopped';
  }

  async close(): Promise<void> {
    this.stopWork();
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
    if (!job || this.#state !== 'working' || this.#running >= this.concurrency) return;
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
