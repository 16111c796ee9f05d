import bullmq from 'bullmq/package.json' with { type: 'json' };
import ioredis from 'ioredis/package.json' with { type: 'json' };
import { checkPeer } from '../../core/protocol/optional-peers.js';
import * as is from '../../core/protocol/rules.js';
import { CONCURRENCY, type McpEventRunner } from '../../extensions/events/runner.js';
import { type McpTaskRunner, queueOfRounds } from '../../extensions/tasks/tasks.extension.js';
import { RedisBackplane } from '../redis/redis-backplane.js';
import { EVENT_LOG_NEEDS, RedisEventLog } from '../redis/redis-event-log.js';
import { BACKPLANE_RULES, settingsOf, TARGET_RULE } from '../redis/target.js';
import type { RedisBackplaneOptions, RedisTarget } from '../redis/target.js';
import { BullmqQueue } from './job-queue.js';

checkPeer('bullmq', 'bullmq', bullmq.version);
checkPeer('bullmq', 'ioredis', ioredis.version);

/** Options of `bullmqTasks`. */
export interface BullmqTasksOptions extends RedisBackplaneOptions {
  /** The Redis that holds the queue. It is the server's backplane too, unless that has its own. */
  connection: RedisTarget;
  /** Jobs that this process runs at once, for each server. Default: 10 tasks, or 1,000 webhooks. */
  concurrency?: number;
  /** Whether this process runs jobs. Default: only if it serves HTTP or stdio. */
  worker?: boolean;
}

/** Options of `bullmqEvents`. */
export type BullmqEventsOptions = BullmqTasksOptions;

const RULES: is.OptionRules<BullmqTasksOptions> = {
  connection: TARGET_RULE,
  concurrency: is.integerFrom(1),
  worker: is.flag,
  ...BACKPLANE_RULES,
};

/** Longer than any webhook's job waits for its next attempt. */
const RETRY_TTL_MS = 60 * 60_000;

/**
 * Runs tasks on BullMQ, so that they outlive the process that took them:
 * `McpModule.forRoot({ secret, tasks: bullmqTasks({ connection: url }) })`.
 */
export function bullmqTasks(options: BullmqTasksOptions): McpTaskRunner {
  is.withErrorPrefix('bullmqTasks', () => is.checkOptions(options, RULES));
  const { connection, concurrency = 10, worker } = options;
  const settings = settingsOf(connection, options);
  return {
    backplane: new RedisBackplane(settings),
    async start(owner) {
      const ttlMs = owner.taskMs + 2 * owner.leaseMs;
      const layout = { kind: 'queue', jobName: 'round', ttlMs };
      const options = { ...layout, settings, owner, concurrency, worker };
      const queue = new BullmqQueue<{ task: string }>(options, ({ task }) => owner.run(task));
      return queueOfRounds(await queue.open());
    },
  };
}

/**
 * Keeps events in Redis streams and delivers webhooks with BullMQ, for any number of replicas:
 * `McpModule.forRoot({ secret, events: { runner: bullmqEvents({ connection: url }) } })`.
 */
export function bullmqEvents(options: BullmqEventsOptions): McpEventRunner {
  is.withErrorPrefix('bullmqEvents', () => is.checkOptions(options, RULES));
  const { connection, concurrency = CONCURRENCY, worker } = options;
  const settings = settingsOf(connection, options);
  return {
    keeps: 'events',
    backplane: new RedisBackplane(settings),
    async start(owner) {
      const ttlMs = owner.retainMs + RETRY_TTL_MS;
      const layout = { kind: 'event-queue', jobName: 'webhook', ttlMs };
      const options = { ...layout, settings, owner, concurrency, worker };
      const queue = await new BullmqQueue(options, owner.run).open(EVENT_LOG_NEEDS);
      return { log: new RedisEventLog(queue.redis, owner), queue, concurrency };
    },
  };
}
