import { type JobType, Queue } from 'bullmq';
import { FORMAT_VERSION } from '../../core/backplane/store.js';
import { every } from '../../core/call/timers.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import type { Job, Queue as JobQueue, RunJob } from '../../extensions/queue/queue.js';
import { FailFastRedis, isSetupError, type RedisNeeds } from '../redis/fail-fast-redis.js';
import { JobWorker, type QueueOptions } from './job-worker.js';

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

const WAITING: JobType[] = ['wait', 'prioritized', 'delayed'];
/** The oldest job is looked for among this many at the head of each list. */
const AGE_SAMPLE = 20;

/** A queue on BullMQ. It fails at once while Redis is down, and its keys expire. */
export class BullmqQueue<Data extends object> implements JobQueue<Data> {
  #renewal: NodeJS.Timeout | undefined;
  readonly #worker: JobWorker<Data>;
  readonly redis: FailFastRedis;
  #made: Queue | undefined;

  constructor(
    private readonly options: QueueOptions,
    run: RunJob<Data>,
  ) {
    this.redis = new FailFastRedis(options.settings);
    this.#worker = new JobWorker(this.redis, options, run);
  }

  /** Connects. It throws for what waiting can't cure, and reports a Redis that is down. */
  async open(...otherNeeds: RedisNeeds[]): Promise<this> {
    const { redis } = this;
    const { report, leaseMs } = this.options.owner;
    try {
      const fault = await redis.open();
      if (fault) report(fault);
      for (const needs of [NEEDS, ...otherNeeds]) await redis.checkPermissions(needs);
      await redis.send(() => this.#queue.waitUntilReady()).catch(throwIfInfoIsRefused);
    } catch (error) {
      await redis.close();
      throw error;
    }
    this.#renewal = every(leaseMs, () => void this.#expire()).unref();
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
    const { worker, owner } = this.options;
    if (worker) this.#worker.start().catch(owner.report);
    else if (worker === undefined) serving?.then(() => this.#worker.start()).catch(owner.report);
  }

  stopWork(): void {
    this.#worker.stop();
  }

  /** Closes the connection too. */
  async close(): Promise<void> {
    await this.#worker.close();
    clearInterval(this.#renewal);
    await this.#expire();
    await this.#made?.close();
    await this.redis.close();
  }

  /** The queue is made on first use, because only Redis can say whether its keys need a hash tag. */
  get #queue(): Queue {
    if (this.#made) return this.#made;
    const { kind, owner } = this.options;
    const queue = new Queue(owner.server, {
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
    const { ttlMs, owner } = this.options;
    await this.#eval(EXPIRE, [...QUEUE_KEYS, ...jobIds], ttlMs).catch(owner.report);
  }

  #eval(script: string, names: string[], ...args: (string | number)[]): Promise<unknown> {
    return this.redis.send((client) => {
      const keys = names.map((name) => this.#queue.toKey(name));
      return client.eval(script, keys.length, ...keys, ...args);
    });
  }
}

/** Early releases of BullMQ 5 send `INFO` whatever their options say. */
function throwIfInfoIsRefused(error: unknown): void {
  if (!isSetupError(error)) return;
  throw new Error(`Redis refused BullMQ (${error.message}). Add to the user's ACL: +info`);
}
