// In ESM, naming an export that an older ioredis lacks would fail before its version is checked.
import * as ioredis from 'ioredis';
import type { Cluster, ClusterNode, Redis, RedisOptions } from 'ioredis';
import { MAX_DELAY_MS } from '../../core/call/timers.js';
import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { addressIn, ClusterMap } from './cluster-map.js';

/**
 * Where Redis is: a `redis://` or `rediss://` URL, ioredis options, or an ioredis client, which
 * may be a `Cluster`. If you pass a client, its options are copied, and it is neither used nor closed.
 */
export type RedisTarget = string | RedisOptions | Redis | Cluster;

/** Options of `redisBackplane`. */
export interface RedisBackplaneOptions {
  /** Starts every key and channel, followed by a colon. Default: `'mcp'`. */
  prefix?: string;
  /**
   * How long Redis may take to respond before it counts as down, and requests that need it get 503.
   * Default: 2 s.
   */
  timeoutMs?: number;
  /**
   * How many of Redis's replicas must have a write before it is acknowledged. With fewer, Redis
   * counts as down. Default: 0.
   */
  waitForReplicas?: number;
}

/** A target and its options, checked and with their defaults. */
export interface RedisSettings extends Required<RedisBackplaneOptions> {
  readonly redis: RedisOptions;
  readonly cluster: ClusterMap;
}

const isUrl = (value: unknown): boolean =>
  typeof value === 'string' && /^rediss?:\/\/[^/]/.test(value) && URL.canParse(value);

/**
 * An address is required, because ioredis reads a missing host (an unset variable) as localhost.
 */
const hasAddress = (value: unknown): boolean =>
  isObject(value) && Boolean(value.host || value.path || value.sentinels);

const isClient = (value: unknown): boolean =>
  isCluster(value)
    ? startupNodesOf(value).length > 0 && !value.options.useSRVRecords
    : isObject(value) && hasAddress(value.options);

export const TARGET_RULE = is.required(
  is.rule(
    'a redis:// or rediss:// URL, ioredis options with a "host", "path" or "sentinels", ' +
      'an ioredis client, or a Cluster with a node and without "useSRVRecords"',
    (value) => isUrl(value) || hasAddress(value) || isClient(value),
  ),
);

export const BACKPLANE_RULES: is.OptionRules<RedisBackplaneOptions> = {
  prefix: is.rule(
    'made of letters, digits and _ . : -, with at most one hash tag such as {mcp}',
    (value) =>
      typeof value === 'string' && /^[\w.:-]+$/.test(value.replace(/\{([\w.:-]+)\}/, '$1')),
  ),
  timeoutMs: is.integerFrom(1),
  waitForReplicas: is.integerFrom(0),
};

export function settingsOf(target: RedisTarget, options: RedisBackplaneOptions): RedisSettings {
  const { prefix: ownPrefix = 'mcp', timeoutMs = 2000, waitForReplicas = 0 } = options;
  const nodes = nodesOf(target);
  const { keyPrefix = '', ...redis } = nodes[0] ?? {};
  // `keyPrefix` is moved into our own prefix, because ioredis puts it on keys but not on channels,
  // and BullMQ rejects it.
  const prefix = keyPrefix + ownPrefix;
  const cluster = new ClusterMap(prefix, nodes.map(addressIn), redis);
  return { redis, prefix, timeoutMs, waitForReplicas, cluster };
}

/** The options for each address that the target names. Only a `Cluster` names several. */
function nodesOf(target: RedisTarget): RedisOptions[] {
  if (typeof target === 'string') return [new ioredis.Redis(target, { lazyConnect: true }).options];
  if (!('options' in target)) return [target];
  if (!isCluster(target)) return [target.options];
  const { redisOptions, keyPrefix, natMap } = target.options;
  const shared = { ...redisOptions, keyPrefix, natMap, lazyConnect: true };
  return startupNodesOf(target).map((node) => {
    if (typeof node === 'object') return { ...shared, ...node };
    return new ioredis.Redis(String(node), { ...shared, replyMapping: 'legacy' }).options;
  });
}

function isCluster(client: unknown): client is Cluster {
  return isObject(client) && client.isCluster === true;
}

/** ioredis has no public way to read the nodes of a `Cluster` that has not connected. */
function startupNodesOf(cluster: Cluster): ClusterNode[] {
  const nodes: unknown = Reflect.get(cluster, 'startupNodes');
  return Array.isArray(nodes) ? nodes : [];
}

/** After a failover the old primary is still reachable, but rejects every write. */
const WRONG_NODE = /READONLY|^CLUSTERDOWN/;
/** What `reconnectOnError` returns to have the command sent again on the new connection. */
const RESEND = 2;

/**
 * Makes a client that connects when it is first used, keeps reconnecting, follows a failover, and
 * never uses a database other than the configured one.
 */
export function createClient(settings: RedisSettings, overrides: RedisOptions): Redis {
  const { redis, cluster, timeoutMs } = settings;
  const client: Redis = new ioredis.Redis({
    ...redis,
    // A Sentinel that has gone silent would otherwise keep the client from asking the next.
    sentinelCommandTimeout: redis.sentinelCommandTimeout ?? Math.min(timeoutMs, MAX_DELAY_MS),
    lazyConnect: true,
    retryStrategy: (tries) => Math.min(tries * 50, 500) + Math.random() * 100,
    // Without it, a client stays on the old primary, whose writes are thrown away after a failover.
    failoverDetector: true,
    enableAutoPipelining: false,
    stringNumbers: false,
    commandTimeout: undefined,
    disconnectTimeout: 100,
    ...overrides,
    replyMapping: 'legacy',
    reconnectOnError(error) {
      if (!cluster.follow(client, error)) return WRONG_NODE.test(error.message);
      return overrides.enableOfflineQueue ? RESEND : true;
    },
  });
  cluster.guide(client);
  // ioredis 5 leaves the timer of `socketTimeout` running when a connection closes. It would keep
  // the process alive after shutdown, or cut the next connection.
  client.on('close', () => {
    clearTimeout(Reflect.get(client, 'socketTimeoutTimer'));
    Reflect.set(client, 'socketTimeoutTimer', undefined);
  });
  // After a failed SELECT, ioredis would go on in database 0, which may be another environment's.
  return client.on('error', (error: Error & { command?: { name: string } }) => {
    if (error.command?.name === 'select') client.disconnect(true);
  });
}

/** The silence after which a connection that is still in its handshake counts as dead. */
export function socketTimeoutOf({ timeoutMs }: RedisSettings): number {
  return Math.min(5 * timeoutMs, 2 ** 30);
}
