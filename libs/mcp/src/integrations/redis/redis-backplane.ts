import type { Redis } from 'ioredis';
import type { McpBackplane } from '../../core/backplane/backplane.js';
import { withErrorPrefix, checkOptions } from '../../core/protocol/rules.js';
import { RedisClientPair } from './client-pair.js';
import { ACQUIRE_SLOT, COUNT, NEEDS, SET_SIZE, SWAP } from './scripts.js';
import {
  BACKPLANE_RULES,
  type RedisBackplaneOptions,
  type RedisTarget,
  type RedisSettings,
  settingsOf,
  TARGET_RULE,
} from './target.js';

/**
 * Lets any replica serve any request: `McpModule.forRoot({ secret, backplane: redisBackplane(url) })`.
 * It opens two connections of its own when the app boots, and closes them with the app.
 */
export function redisBackplane(
  connection: RedisTarget,
  options: RedisBackplaneOptions = {},
): McpBackplane {
  withErrorPrefix('redisBackplane', () => {
    checkOptions({ connection }, { connection: TARGET_RULE });
    checkOptions(options, BACKPLANE_RULES);
  });
  return new RedisBackplane(settingsOf(connection, options));
}

export class RedisBackplane implements McpBackplane {
  readonly shared = true;
  readonly #settings: RedisSettings;
  #clients: RedisClientPair | undefined;
  #opened: Promise<void> | undefined;
  #servers = 0;

  constructor(settings: RedisSettings) {
    this.#settings = settings;
  }

  async open(warn: (message: string) => void): Promise<void> {
    this.#servers++;
    this.#clients ??= new RedisClientPair(this.#settings);
    await this.#orClose((this.#opened ??= this.#clients.open(NEEDS, warn)));
  }

  async publish(topic: string, message: string): Promise<void> {
    await this.#send((redis) => redis.publish(this.#channel(topic), message));
  }

  async subscribe(
    topic: string,
    onMessage: (message: string) => void,
    onGap: () => void,
  ): Promise<void> {
    await this.#orClose(this.#open.subscribe({ channel: this.#channel(topic), onMessage, onGap }));
  }

  async get(key: string): Promise<string | undefined> {
    return (await this.#send((redis) => redis.get(this.#key(key)))) ?? undefined;
  }

  async set(key: string, value: string, ttlMs: number): Promise<void> {
    await this.#open.write((redis) => redis.set(this.#key(key), value, 'PX', ttlMs));
  }

  swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<boolean> {
    return this.#script(SWAP, key, value, ttlMs, ...(expected === undefined ? [] : [expected]));
  }

  async delete(key: string): Promise<void> {
    await this.#open.write((redis) => redis.del(this.#key(key)));
  }

  acquireSlot(pool: string, member: string, size: number, ttlMs: number): Promise<boolean> {
    return this.#script(ACQUIRE_SLOT, pool, member, size, ttlMs);
  }

  async releaseSlot(pool: string, member: string): Promise<void> {
    await this.#open.write((redis) => redis.zrem(this.#key(pool), member));
  }

  async countSlots(pool: string): Promise<number> {
    return Number(await this.#send((redis) => redis.eval(COUNT, 1, this.#key(pool))));
  }

  /** A count need not survive a failover, so this waits for no replica. */
  async setSize(index: string, member: string, bytes: number, ttlMs: number): Promise<number> {
    const total = await this.#send((redis) => {
      // The hash tag keeps the two keys together, even behind a proxy that shards.
      const keys = ['due', 'bytes'].map((name) => this.#key(`{${index}}:${name}`));
      return redis.eval(SET_SIZE, keys.length, ...keys, member, bytes, ttlMs, Date.now());
    });
    return Number(total);
  }

  async close(): Promise<void> {
    this.#servers = Math.max(this.#servers - 1, 0);
    if (this.#servers > 0) return;
    const clients = this.#clients;
    this.#clients = this.#opened = undefined;
    await clients?.close();
  }

  get #open(): RedisClientPair {
    if (!this.#clients) throw new Error('The Redis backplane is not open.');
    return this.#clients;
  }

  /**
   * Closes the backplane if `work` fails. After a failed boot nothing else would close it, and its
   * retries would keep the process alive.
   */
  async #orClose(work: Promise<void>): Promise<void> {
    try {
      await work;
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  #send<T>(command: (redis: Redis) => Promise<T>): Promise<T> {
    return this.#open.send(command);
  }

  async #script(lua: string, key: string, ...args: (string | number)[]): Promise<boolean> {
    return (await this.#open.write((redis) => redis.eval(lua, 1, this.#key(key), ...args))) === 1;
  }

  #key(key: string): string {
    return this.#settings.cluster.key(key);
  }

  /** The name includes the database's number, because Redis shares channels between databases. */
  #channel(topic: string): string {
    const { prefix, redis } = this.#settings;
    return `${prefix}:${topic}@${redis.db ?? 0}`;
  }
}
