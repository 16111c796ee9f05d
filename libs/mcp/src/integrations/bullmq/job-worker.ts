// In ESM, naming an export that an older BullMQ lacks would fail before its version is checked.
import * as bullmq from 'bullmq';
import { type Job, Worker } from 'bullmq';
import type { Redis, RedisOptions } from 'ioredis';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { FORMAT_VERSION } from '../../core/backplane/store.js';
import { MAX_DELAY_MS, withTimeout } from '../../core/call/timers.js';
import { LATER_MS, type QueueOwner, type RunJob } from '../../extensions/queue/queue.js';
import { createClient, type RedisSettings, socketTimeoutOf } from '../redis/target.js';
import type { FailFastRedis } from '../redis/fail-fast-redis.js';

const IDLE_SECONDS = 5;
/** BullMQ never waits longer than this for a job with one command. */
const LONGEST_BLOCK_MS = 10_000;
/**
 * How long a worker pauses so that another can take a job that it hands over, and the least time
 * between two hand-overs.
 */
const HAND_OVER_MS = 100;
const HAND_OVER_INTERVAL_MS = 1500;

export interface QueueOptions {
  readonly settings: RedisSettings;
  /** The queue's keys are `<prefix>:<kind>:<server>:*`. */
  readonly kind: string;
  readonly owner: QueueOwner;
  readonly concurrency: number;
  readonly worker: boolean | undefined;
  readonly jobName: string;
  /** How long the queue and its jobs outlive the last process that uses them. */
  readonly ttlMs: number;
}

/** A job has no version once its key has expired. */
type Stored<Data> = Data & { readonly v?: number };

/**
 * A worker that can hold back its next fetch. `pause` would not do, because in early releases of
 * BullMQ 5, `resume` does nothing while a job runs.
 */
class ThrottledWorker<Data> extends Worker<Data> {
  /** Set for as long as it rests. */
  resting: Promise<void> | undefined;

  rest(ms: number): void {
    this.resting ??= sleep(ms).then(() => (this.resting = undefined));
  }

  protected override async moveToActive(
    ...args: Parameters<Worker<Data>['moveToActive']>
  ): ReturnType<Worker<Data>['moveToActive']> {
    await this.resting;
    return super.moveToActive(...args);
  }
}

/** The receiving side of a BullMQ queue. It outlasts outages and failovers, and closes during one. */
export class JobWorker<Data> {
  readonly #clients: Redis[] = [];
  #worker: ThrottledWorker<Stored<Data>> | undefined;
  /** Pending while BullMQ sets up its connections. Early releases of 5 throw if closed meanwhile. */
  #starting: Promise<unknown> | undefined;
  #isStopped = false;
  #nextHandOver = 0;
  readonly #report = (error: unknown): void => this.options.owner.report(error);

  constructor(
    private readonly sender: FailFastRedis,
    private readonly options: QueueOptions,
    private readonly run: RunJob<Data>,
  ) {}

  /** Takes no more jobs, and keeps the locks of those that it has. */
  stop(): void {
    this.#isStopped = true;
    // A gentle close that begins while Redis is down never ends, and can't be forced later.
    const stopped = this.#isConnected ? this.#worker?.close() : this.#worker?.pause(true);
    stopped?.catch(this.#report);
  }

  /**
   * It comes after `stop`. Each step gets `timeoutMs`, because a silent Redis would keep BullMQ waiting
   * for ever. A job that is left active stalls, and is then delivered again.
   */
  async close(): Promise<void> {
    if (!this.#worker) return;
    const { timeoutMs } = this.options.settings;
    if (this.#starting) await withTimeout(timeoutMs, this.#starting).catch(() => {});
    await withTimeout(timeoutMs, this.#worker.close(!this.#isConnected)).catch(() => {});
    for (const client of this.#clients) client.disconnect();
  }

  get #isConnected(): boolean {
    return !this.#starting && this.#clients.every(({ status }) => status === 'ready');
  }

  /** It waits until `sender` is up, since the names of its keys are not known before. */
  async start(): Promise<void> {
    if (!this.sender.isReady) await once(this.sender, 'up');
    if (this.#isStopped) return;
    const { kind, owner, concurrency } = this.options;
    const leaseMs = Math.min(owner.leaseMs, MAX_DELAY_MS);
    const connection = this.#connect();
    this.#worker = new ThrottledWorker(owner.server, this.#process.bind(this), {
      prefix: this.options.settings.cluster.key(kind),
      concurrency,
      connection,
      // BullMQ checks the Redis version once, and never recovers if that check fails.
      skipVersionCheck: true,
      lockDuration: leaseMs,
      stalledInterval: Math.ceil(leaseMs / 2),
      maxStalledCount: Number.MAX_SAFE_INTEGER,
      drainDelay: Math.min(IDLE_SECONDS, Math.ceil(leaseMs / 1000)),
      runRetryDelay: LATER_MS,
      removeOnComplete: { count: 0 },
      removeOnFail: { count: 0 },
    });
    this.#starting = this.#worker
      .waitUntilReady()
      .then(() => connection.ping())
      .catch(() => {})
      .finally(() => (this.#starting = undefined));
    this.#worker.on('error', (error) => {
      this.#report(error);
      // When Redis returns errors, as a full one does, BullMQ would retry without a pause.
      if (error.name === 'ReplyError') this.#worker?.rest(LATER_MS);
    });
  }

  /** A job never fails, however often it stalls: the record that it points at counts the attempts. */
  async #process(job: Job<Stored<Data>>, token?: string): Promise<void> {
    const { v } = job.data;
    if (v === undefined) return;
    if (v === FORMAT_VERSION && (await this.run(job.data, String(job.id))) === 'done') return;
    // A fetch from before the pause may have brought back the very job that was handed over.
    if (performance.now() < this.#nextHandOver && !this.#worker?.resting) {
      await job.moveToDelayed(Date.now() + LATER_MS, token).catch(this.#report);
      throw new bullmq.DelayedError();
    }
    // The job is put back as waiting, because a delayed job tends to wake the worker that delayed
    // it, and this worker may never be able to run it.
    this.#nextHandOver = performance.now() + HAND_OVER_INTERVAL_MS;
    this.#worker?.rest(HAND_OVER_MS);
    // BullMQ wakes no other worker for a job that is put back with a priority.
    await job.changePriority({ priority: 0 }).catch(this.#report);
    await job.moveToWait(token).catch(this.#report);
    throw new bullmq.WaitingError();
  }

  #connect(overrides?: RedisOptions): Redis {
    const client = createClient(this.options.settings, {
      ...overrides,
      // No request waits for a worker, so its commands may queue until an outage is over.
      lazyConnect: false,
      enableOfflineQueue: true,
      maxRetriesPerRequest: null,
      autoResendUnfulfilledCommands: true,
      // A primary that goes silent would otherwise hold the worker for ever.
      socketTimeout: socketTimeoutOf(this.options.settings) + LONGEST_BLOCK_MS,
    });
    this.#clients.push(client.on('error', this.#report));
    // BullMQ waits for jobs on a duplicate, which must follow a failover and be closed as well.
    return Object.assign(client, { duplicate: (more?: RedisOptions) => this.#connect(more) });
  }
}
