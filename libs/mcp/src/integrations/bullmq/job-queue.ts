// In ESM, naming an export that an older BullMQ lacks would fail before its version is checked.
import * as bullmq from 'bullmq';
import type { Redis, RedisOptions } from 'ioredis';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { FORMAT_VERSION } from '../../core/backplane/store.js';
import { every, MAX_DELAY_MS, withTimeout } from '../../core/call/timers.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import { LATER_MS } from '../../extensions/queue/queue.js';
import type { Job, Queue, QueueOwner, RunJob } from '../../extensions/queue/queue.js';
import { FailFastRedis, isSetupError, type RedisNeeds } from '../redis/fail-fast-redis.js';
import { createClient, type RedisSettings, socketTimeoutOf } from '../redis/target.js';

/** Sets the expiry of all the given keys. Its one argument is the ttl in milliseconds. */
const EXPIRE = `for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[1]) end`;

/** The keys that BullMQ makes for a queue whose jobs are removed when they end. */
const QUEUE_KEYS = 'meta id events marker wait prioritized pc active delayed stalled'.split(' ');

/** What BullMQ's scripts use to add, take, postpone and end a job. */
const NEEDS: RedisNeeds = {
  multiKey: true,
  commands: `evalsha 1 0, get KEY, set KEY 1, del KEY, exists KEY, incr KEY, pexpire KEY 1,
    hget KEY 1, hgetall KEY, hmget KEY 1, hset KEY 1 1, hmset KEY 1 1, hincrby KEY 1 1,
    hexists KEY 1, scard KEY, pttl KEY,
    llen KEY, lpush KEY 1, rpush KEY 1, lrange KEY 1 1, lrem KEY 1 1, rpoplpush KEY KEY,
    sadd KEY 1, smembers KEY, srem KEY 1, xadd KEY * 1 1, xtrim KEY MAXLEN 1, bzpopmin KEY 1,
    zadd KEY 1 1, zcard KEY, zpopmin KEY, zrange KEY 1 1, zrangebyscore KEY 1 1, zrem KEY 1,
    zscore KEY 1, zremrangebyscore KEY 1 1`,
};

/**
 * Gives a group's next turn, which is its job's priority. The turn follows the group's last one, but
 * is never before the turn that is being served, so a group that was idle goes next and no further
 * ahead. A job that exists uses up no turn, since polls offer a waiting round again.
 * Keys: the queue's waiting jobs, each group's last turn, and the first job. Arguments: group, ttl,
 * and the number of jobs, which take a turn each.
 *
 * BullMQ's priorities end at 2^21, so turns start over when the queue is empty. A queue that is
 * never empty in a million turns is first come, first served until it is.
 */
const NEXT_TURN = `
if redis.call('EXISTS', KEYS[3]) == 1 then return 0 end
local function scoreAt(key, index)
  return tonumber(redis.call('ZRANGE', key, index, index, 'WITHSCORES')[2])
end
local head = scoreAt(KEYS[1], 0)
local serving = head and math.floor(head / 2 ^ 32) or scoreAt(KEYS[2], -1) or 1
serving = math.max(serving, tonumber(redis.call('ZSCORE', KEYS[2], ':serving')) or 1)
if not head and serving > 2 ^ 20 then
  redis.call('DEL', KEYS[2])
  serving = 1
end
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', serving - 1)
local last = tonumber(redis.call('ZSCORE', KEYS[2], ARGV[1])) or 0
local turn = math.max(last + 1, serving)
redis.call('ZADD', KEYS[2], turn + ARGV[3] - 1, ARGV[1])
-- A queue also looks empty while a burst has its turns but no jobs yet, so that is not remembered.
if head then redis.call('ZADD', KEYS[2], serving, ':serving') end
redis.call('PEXPIRE', KEYS[2], ARGV[2])
return turn`;

const LAST_TURN = 2 ** 21 - 1;

const WAITING: bullmq.JobType[] = ['wait', 'prioritized', 'delayed'];
/** The oldest job is looked for among this many at the head of each list. */
const AGE_SAMPLE = 20;

const IDLE_SECONDS = 5;
/** BullMQ never waits longer than this for a job with one command. */
const LONGEST_BLOCK_MS = 10_000;
/**
 * How long a worker pauses so that another can take a job that it hands over, and the least time
 * between two hand-overs.
 */
const HAND_OVER_MS = 100;
const HAND_OVER_INTERVAL_MS = 1500;

interface QueueOptions {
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
class ThrottledWorker<Data> extends bullmq.Worker<Data> {
  /** Set for as long as it rests. */
  resting: Promise<void> | undefined;

  rest(ms: number): void {
    this.resting ??= sleep(ms).then(() => (this.resting = undefined));
  }

  protected override async moveToActive(
    ...args: Parameters<bullmq.Worker<Data>['moveToActive']>
  ): ReturnType<bullmq.Worker<Data>['moveToActive']> {
    await this.resting;
    return super.moveToActive(...args);
  }
}

/**
 * A queue on BullMQ, whose keys expire. Adding a job fails at once while Redis is down. The worker
 * outlasts outages and failovers, and closes during one.
 */
export class BullmqQueue<Data extends object> implements Queue<Data> {
  readonly redis: FailFastRedis;
  readonly #workerClients: Redis[] = [];
  readonly #report = (error: unknown): void => this.options.owner.report(error);
  #made: bullmq.Queue | undefined;
  #renewal: NodeJS.Timeout | undefined;
  #worker: ThrottledWorker<Stored<Data>> | undefined;
  /** Pending while BullMQ sets up its connections. Early releases of 5 throw if closed meanwhile. */
  #starting: Promise<unknown> | undefined;
  #isStopped = false;
  #nextHandOver = 0;

  constructor(
    private readonly options: QueueOptions,
    private readonly run: RunJob<Data>,
  ) {
    this.redis = new FailFastRedis(options.settings);
  }

  /** Connects. It throws for what waiting can't cure, and reports a Redis that is down. */
  async open(...otherNeeds: RedisNeeds[]): Promise<this> {
    const { redis } = this;
    try {
      const fault = await redis.open();
      if (fault) this.#report(fault);
      for (const needs of [NEEDS, ...otherNeeds]) await redis.checkPermissions(needs);
      // Early releases of BullMQ 5 send `INFO` whatever their options say.
      const ready = redis.send(() => this.#queue.waitUntilReady());
      const answer = await ready.catch((error: unknown) => error);
      if (isSetupError(answer)) {
        throw new Error(`Redis refused BullMQ (${answer.message}). Add to the user's ACL: +info`);
      }
    } catch (error) {
      await redis.close();
      throw error;
    }
    this.#renewal = every(this.options.owner.leaseMs, () => void this.#expire()).unref();
    return this;
  }

  async add(jobs: readonly Job<Data>[], group = ''): Promise<void> {
    const { jobName: name, ttlMs } = this.options;
    const bulk = jobs.map(({ id, data, dueAt = 0 }) => {
      const delay = Math.max(dueAt - Date.now(), 0);
      // BullMQ ignores a job whose id it has, even one that has begun. So equal jobs share an id
      // only if they are for a later time: the one that is due then sees what the others would.
      const jobId = id ?? `job-${delay > 0 ? digest(JSON.stringify(data)) : randomId()}`;
      return { name, data: { v: FORMAT_VERSION, ...data }, opts: { jobId, delay, priority: 0 } };
    });
    const ids = bulk.map(({ opts }) => opts.jobId);
    const keys = ['prioritized', 'turns', ...ids.slice(0, 1)];
    const turn = await this.#eval(NEXT_TURN, keys, group, ttlMs, jobs.length);
    bulk.forEach(({ opts }, index) => (opts.priority = Math.min(Number(turn) + index, LAST_TURN)));
    await this.redis.write(() => this.#queue.addBulk(bulk));
    void this.#expire(ids);
  }

  backlog(): Promise<{ depth: number; oldestAt?: number }> {
    return this.redis.send(async () => {
      const [depth, jobs] = await Promise.all([
        this.#queue.getJobCountByTypes(...WAITING),
        this.#queue.getJobs(WAITING, 0, AGE_SAMPLE - 1, true),
      ]);
      // A job may have ended since it was listed.
      const times = jobs.filter(Boolean).map(({ timestamp }) => timestamp);
      return { depth, oldestAt: times.length > 0 ? Math.min(...times) : undefined };
    });
  }

  startWork(serving?: Promise<void>): void {
    const { worker } = this.options;
    if (worker) this.#startWorker().catch(this.#report);
    else if (worker === undefined) serving?.then(() => this.#startWorker()).catch(this.#report);
  }

  /** Takes no more jobs, and keeps the locks of those that it has. */
  stopWork(): void {
    this.#isStopped = true;
    // A gentle close that begins while Redis is down never ends, and can't be forced later.
    const stopped = this.#isWorkerConnected ? this.#worker?.close() : this.#worker?.pause(true);
    stopped?.catch(this.#report);
  }

  /**
   * Each step of the worker gets `timeoutMs`, because a silent Redis would keep BullMQ waiting for ever.
   * A job that is left active stalls, and is then delivered again.
   */
  async close(): Promise<void> {
    const briefly = async (step?: Promise<unknown>): Promise<unknown> =>
      step && withTimeout(this.options.settings.timeoutMs, step).catch(() => {});
    await briefly(this.#starting);
    await briefly(this.#worker?.close(!this.#isWorkerConnected));
    for (const client of this.#workerClients) client.disconnect();
    clearInterval(this.#renewal);
    await this.#expire();
    await this.#made?.close();
    await this.redis.close();
  }

  /** The queue is made on first use, because only Redis can say whether its keys need a hash tag. */
  get #queue(): bullmq.Queue {
    if (this.#made) return this.#made;
    const { kind, owner } = this.options;
    const queue = new bullmq.Queue(owner.server, {
      connection: this.redis.client,
      prefix: this.redis.key(kind),
      // BullMQ makes these checks once, and never recovers if Redis is down just then.
      skipWaitingForReady: true,
      skipVersionCheck: true,
      skipMetasUpdate: true,
      defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
    });
    // A queue whose first command fails never recovers, so the next use makes another.
    queue.waitUntilReady().catch(() => (this.#made = undefined));
    return (this.#made = queue.on('error', owner.report));
  }

  /** BullMQ sets no expiry, so an abandoned queue would stay for ever. */
  async #expire(jobIds: readonly string[] = []): Promise<void> {
    await this.#eval(EXPIRE, [...QUEUE_KEYS, ...jobIds], this.options.ttlMs).catch(this.#report);
  }

  #eval(script: string, names: string[], ...args: (string | number)[]): Promise<unknown> {
    return this.redis.send((client) => {
      const keys = names.map((name) => this.#queue.toKey(name));
      return client.eval(script, keys.length, ...keys, ...args);
    });
  }

  get #isWorkerConnected(): boolean {
    return !this.#starting && this.#workerClients.every(({ status }) => status === 'ready');
  }

  /** It waits until Redis is up, since the names of its keys are not known before. */
  async #startWorker(): Promise<void> {
    if (!this.redis.isReady) await once(this.redis, 'up');
    if (this.#isStopped) return;
    const { kind, owner, concurrency } = this.options;
    const leaseMs = Math.min(owner.leaseMs, MAX_DELAY_MS);
    const connection = this.#connectWorker();
    this.#worker = new ThrottledWorker(owner.server, this.#process.bind(this), {
      prefix: this.redis.key(kind),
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
    const connected = this.#worker.waitUntilReady().then(() => connection.ping());
    this.#starting = connected.catch(() => {}).finally(() => (this.#starting = undefined));
    this.#worker.on('error', (error) => {
      this.#report(error);
      // When Redis returns errors, as a full one does, BullMQ would retry without a pause.
      if (error.name === 'ReplyError') this.#worker?.rest(LATER_MS);
    });
  }

  /** A job never fails, however often it stalls: the record that it points at counts the attempts. */
  async #process(job: bullmq.Job<Stored<Data>>, token?: string): Promise<void> {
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

  #connectWorker(overrides?: RedisOptions): Redis {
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
    this.#workerClients.push(client.on('error', this.#report));
    // BullMQ waits for jobs on a duplicate, which must follow a failover and be closed as well.
    return Object.assign(client, { duplicate: (more?: RedisOptions) => this.#connectWorker(more) });
  }
}
