import * as ioredis from 'ioredis';
import type { Redis, RedisOptions } from 'ioredis';
import { isObject } from '../../core/protocol/json.js';
import type { RedisSettings } from './target.js';

/** The options that all our Redis clients have, whatever the app's own options say. */
const RECONNECTING = {
  lazyConnect: true,
  retryStrategy: (tries) => Math.min(tries * 50, 500) + Math.random() * 100,
  // Without it, a client stays on the old primary, whose writes are thrown away after a failover.
  failoverDetector: true,
  enableAutoPipelining: false,
  stringNumbers: false,
  commandTimeout: undefined,
  disconnectTimeout: 100,
} satisfies RedisOptions;

/** After a failover the old primary is still reachable, but rejects every write. */
const WRONG_NODE = /READONLY|^CLUSTERDOWN/;
/** What `reconnectOnError` returns to have the command sent again on the new connection. */
const RESEND = 2;

/**
 * Makes a client that connects when it is first used, keeps reconnecting, follows a failover, and
 * never uses a database other than the configured one.
 */
export function createClient(
  { redis, cluster, timeoutMs }: RedisSettings,
  overrides: RedisOptions,
): Redis {
  const client: Redis = new ioredis.Redis({
    ...redis,
    // A Sentinel that has gone silent would otherwise keep the client from asking the next.
    sentinelCommandTimeout: redis.sentinelCommandTimeout ?? timeoutMs,
    ...RECONNECTING,
    ...overrides,
    replyMapping: 'legacy',
    reconnectOnError(error) {
      if (!cluster.follow(client, error)) return WRONG_NODE.test(error.message);
      return overrides.enableOfflineQueue ? RESEND : true;
    },
  });
  cluster.guide(client);
  client.on('close', () => clearSocketTimeout(client));
  // After a failed SELECT, ioredis would go on in database 0, which may be another environment's.
  return client.on('error', (error) => isFailedSelect(error) && client.disconnect(true));
}

/** The silence after which a connection that is still in its handshake counts as dead. */
export function socketTimeoutOf({ timeoutMs }: RedisSettings): number {
  return Math.min(5 * timeoutMs, 2 ** 30);
}

/**
 * ioredis 5 leaves the timer of `socketTimeout` running when a connection closes. It would keep the
 * process alive after shutdown, or cut the next connection.
 */
function clearSocketTimeout(client: Redis): void {
  clearTimeout(Reflect.get(client, 'socketTimeoutTimer'));
  Reflect.set(client, 'socketTimeoutTimer', undefined);
}

function isFailedSelect(error: Error): boolean {
  return 'command' in error && isObject(error.command) && error.command.name === 'select';
}
