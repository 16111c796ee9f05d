import type { McpBackplane } from '../../core/backplane/backplane.js';
import { FailFastRedis, isSetupError, type RedisNeeds } from './fail-fast-redis.js';
import type { RedisSettings } from './target.js';

/** Arguments: value, ttl, and the expected value unless the key must be absent. */
const SWAP = `
if redis.call('GET', KEYS[1]) ~= (ARGV[3] or false) then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1`;

/** Starts a script that needs the time in milliseconds, on Redis's clock. */
export const NOW = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)`;

/** A pool is a sorted set of members by expiry. Arguments: member, size, ttl. */
const ACQUIRE_SLOT = `${NOW}
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local isNew = not redis.call('ZSCORE', KEYS[1], ARGV[1])
if isNew and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
return 1`;

/** Gives how many members of a pool have not expired. */
const COUNT = `${NOW} return redis.call('ZCOUNT', KEYS[1], now + 1, '+inf')`;

/**
 * A size index is a sorted set of members by expiry, and a hash of their bytes with the sum under
 * the empty name. Arguments: member, bytes, ttl, and the time now.
 */
const SET_SIZE = `
local function put(member, bytes)
  local old = redis.call('HGET', KEYS[2], member) or 0
  local total = redis.call('HINCRBY', KEYS[2], '', bytes - old)
  if bytes > 0 then
    redis.call('HSET', KEYS[2], member, bytes)
    redis.call('ZADD', KEYS[1], ARGV[4] + ARGV[3], member)
  else
    redis.call('HDEL', KEYS[2], member)
    redis.call('ZREM', KEYS[1], member)
  end
  return total
end
local stale = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[4], 'LIMIT', 0, 1000)
for _, member in ipairs(stale) do put(member, 0) end
local total = put(ARGV[1], tonumber(ARGV[2]))
if total <= 0 then
  redis.call('DEL', KEYS[1], KEYS[2])
elseif redis.call('PTTL', KEYS[2]) < tonumber(ARGV[3]) then
  for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[3]) end
end
return total`;

/** All that the backplane and these scripts ask of Redis. */
const NEEDS: RedisNeeds = {
  commands: `get KEY, set KEY 1, del KEY, pttl KEY, pexpire KEY 1, time,
    zadd KEY 1 1, zrem KEY 1, zcard KEY, zcount KEY 1 1, zscore KEY 1, zrange KEY 1 1,
    zrangebyscore KEY 1 1, zremrangebyscore KEY 1 1,
    hget KEY 1, hset KEY 1 1, hdel KEY 1, hincrby KEY 1 1`,
};

interface Subscription {
  readonly channel: string;
  readonly onMessage: (message: string) => void;
  readonly onGap: () => void;
}

/**
 * Has one client for commands and one for messages, which count as up only together. So a process
 * changes shared state only while it can hear the other replicas, and after an outage it learns
 * that it may have missed messages before it sends a command.
 */
export class RedisBackplane implements McpBackplane {
  readonly shared = true;
  #clients: Record<'commands' | 'messages', FailFastRedis> | undefined;
  #subscriptions: Subscription[] = [];
  #opened: Promise<void> | undefined;
  #servers = 0;

  constructor(private readonly settings: RedisSettings) {}

  async open(warn: (message: string) => void): Promise<void> {
    this.#servers++;
    await (this.#opened ??= this.#connect(warn)).catch((error) => this.#failBoot(error));
  }

  async publish(topic: string, message: string): Promise<void> {
    await this.#commands.send((redis) => redis.publish(this.#channel(topic), message));
  }

  async subscribe(
    topic: string,
    onMessage: (message: string) => void,
    onGap: () => void,
  ): Promise<void> {
    const { commands, messages } = this.#open;
    const channel = this.#channel(topic);
    this.#subscriptions.push({ channel, onMessage, onGap });
    try {
      await messages.send((client) => client.subscribe(channel));
    } catch (error) {
      if (isSetupError(error)) {
        return this.#failBoot(new Error(`Redis refused to subscribe: ${error.message}`));
      }
      // Its next connection subscribes to every channel.
      if (messages.client.status === 'ready') messages.client.stream.destroy();
    }
    const needs = { commands: `publish ${channel} 1` };
    await commands.checkPermissions(needs).catch((error) => this.#failBoot(error));
  }

  async get(key: string): Promise<string | undefined> {
    return (await this.#commands.send((redis) => redis.get(this.#key(key)))) ?? undefined;
  }

  async set(key: string, value: string, ttlMs: number): Promise<void> {
    await this.#commands.write((redis) => redis.set(this.#key(key), value, 'PX', ttlMs));
  }

  async swap(key: string, old: string | undefined, value: string, ttlMs: number): Promise<boolean> {
    const expected = old === undefined ? [] : [old];
    return (await this.#commands.script('write', SWAP, [key], value, ttlMs, ...expected)) === 1;
  }

  async delete(key: string): Promise<void> {
    await this.#commands.write((redis) => redis.del(this.#key(key)));
  }

  async acquireSlot(pool: string, member: string, size: number, ttlMs: number): Promise<boolean> {
    return (await this.#commands.script('write', ACQUIRE_SLOT, [pool], member, size, ttlMs)) === 1;
  }

  async releaseSlot(pool: string, member: string): Promise<void> {
    await this.#commands.write((redis) => redis.zrem(this.#key(pool), member));
  }

  async countSlots(pool: string): Promise<number> {
    return Number(await this.#commands.script('send', COUNT, [pool]));
  }

  /** A count need not survive a failover, so this waits for no replica. */
  async setSize(index: string, member: string, bytes: number, ttlMs: number): Promise<number> {
    // The hash tag keeps the two keys together, even behind a proxy that shards.
    const names = [`{${index}}:due`, `{${index}}:bytes`];
    const args = [member, bytes, ttlMs, Date.now()];
    return Number(await this.#commands.script('send', SET_SIZE, names, ...args));
  }

  async close(): Promise<void> {
    this.#servers = Math.max(this.#servers - 1, 0);
    if (this.#servers > 0) return;
    const clients = Object.values(this.#clients ?? {});
    this.#clients = this.#opened = undefined;
    this.#subscriptions = [];
    await Promise.all(clients.map((each) => each.removeAllListeners().close()));
  }

  get #open(): Record<'commands' | 'messages', FailFastRedis> {
    if (!this.#clients) throw new Error('The Redis backplane is not open.');
    return this.#clients;
  }

  get #commands(): FailFastRedis {
    const { commands, messages } = this.#open;
    if (commands.isReady && !messages.isReady) throw messages.down();
    return commands;
  }

  async #connect(warn: (message: string) => void): Promise<void> {
    const commands = new FailFastRedis(this.settings);
    const channels = (): string[] => this.#subscriptions.map(({ channel }) => channel);
    const messages = new FailFastRedis(this.settings, channels);
    this.#clients = { commands, messages };
    messages.client.on('message', (channel: string, message: string) => {
      for (const each of this.#subscriptions) if (each.channel === channel) each.onMessage(message);
    });
    const isUp = (): boolean => commands.isReady && messages.isReady;
    const reportGap = (): void => {
      if (isUp()) for (const { onGap } of this.#subscriptions) onGap();
    };
    const opening = [commands, messages].map((each) => each.on('up', reportGap).open());
    const fault = (await Promise.all(opening)).find(Boolean);
    await commands.checkPermissions(NEEDS);
    if (fault && !isUp()) {
      return warn(`${fault.message}. Requests that need it get 503 until it is up.`);
    }
    const memory = await commands.send((client) => client.info('memory')).catch(() => '');
    if (/^maxmemory:[1-9]/m.test(memory) && /^maxmemory_policy:(?!noeviction)/m.test(memory)) {
      throw new Error(
        'Redis may evict tasks, grants and ended sessions. Set its maxmemory-policy to noeviction.',
      );
    }
  }

  /** After a failed boot nothing else would close the backplane, whose retries keep the process alive. */
  async #failBoot(error: unknown): Promise<never> {
    await this.close();
    throw error;
  }

  #key(key: string): string {
    return this.settings.cluster.key(key);
  }

  /** The name includes the database's number, because Redis shares channels between databases. */
  #channel(topic: string): string {
    const { prefix, redis } = this.settings;
    return `${prefix}:${topic}@${redis.db ?? 0}`;
  }
}
