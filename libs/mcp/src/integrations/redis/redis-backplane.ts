import type { McpBackplane } from '../../core/backplane/backplane.js';
import { withErrorPrefix, checkOptions } from '../../core/protocol/rules.js';
import { FailFastRedis, isSetupError } from './fail-fast-redis.js';
import { checkPermissions } from './permissions.js';
import { ACQUIRE_SLOT, COUNT, NEEDS, SET_SIZE, SWAP } from './scripts.js';
import {
  BACKPLANE_RULES,
  type RedisBackplaneOptions,
  type RedisTarget,
  type RedisSettings,
  settingsOf,
  TARGET_RULE,
} from './target.js';

/** The subscriber pings this often, because it would otherwise never learn that its socket is dead. */
const HEARTBEAT_MS = 5000;

interface Subscription {
  readonly channel: string;
  readonly onMessage: (message: string) => void;
  readonly onGap: () => void;
}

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

/**
 * Has one client for commands and one for messages, which count as up only together. So a process
 * changes shared state only while it can hear the other replicas, and after an outage it learns
 * that it may have missed messages before it sends a command.
 */
export class RedisBackplane implements McpBackplane {
  readonly shared = true;
  #clients: Record<'commands' | 'messages', FailFastRedis> | undefined;
  #subscriptions: Subscription[] = [];
  #heartbeat: NodeJS.Timeout | undefined;
  #opened: Promise<void> | undefined;
  #servers = 0;
  #isUp = false;
  /** Why the last try to subscribe failed. */
  #fault: unknown;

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
      this.#isUp = false;
      if (isSetupError(error)) {
        return this.#failBoot(new Error(`Redis refused to subscribe: ${error.message}`));
      }
    }
    const needs = { commands: `publish ${channel} 1` };
    await checkPermissions(commands, needs).catch((error) => this.#failBoot(error));
  }

  async get(key: string): Promise<string | undefined> {
    return (await this.#commands.send((redis) => redis.get(this.#key(key)))) ?? undefined;
  }

  async set(key: string, value: string, ttlMs: number): Promise<void> {
    await this.#commands.write((redis) => redis.set(this.#key(key), value, 'PX', ttlMs));
  }

  swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<boolean> {
    return this.#script(SWAP, key, value, ttlMs, ...(expected === undefined ? [] : [expected]));
  }

  async delete(key: string): Promise<void> {
    await this.#commands.write((redis) => redis.del(this.#key(key)));
  }

  acquireSlot(pool: string, member: string, size: number, ttlMs: number): Promise<boolean> {
    return this.#script(ACQUIRE_SLOT, pool, member, size, ttlMs);
  }

  async releaseSlot(pool: string, member: string): Promise<void> {
    await this.#commands.write((redis) => redis.zrem(this.#key(pool), member));
  }

  async countSlots(pool: string): Promise<number> {
    return Number(await this.#commands.send((redis) => redis.eval(COUNT, 1, this.#key(pool))));
  }

  /** A count need not survive a failover, so this waits for no replica. */
  async setSize(index: string, member: string, bytes: number, ttlMs: number): Promise<number> {
    const total = await this.#commands.send((redis) => {
      // The hash tag keeps the two keys together, even behind a proxy that shards.
      const keys = ['due', 'bytes'].map((name) => this.#key(`{${index}}:${name}`));
      return redis.eval(SET_SIZE, keys.length, ...keys, member, bytes, ttlMs, Date.now());
    });
    return Number(total);
  }

  async close(): Promise<void> {
    this.#servers = Math.max(this.#servers - 1, 0);
    if (this.#servers > 0) return;
    const clients = Object.values(this.#clients ?? {});
    clearInterval(this.#heartbeat);
    this.#clients = this.#opened = undefined;
    this.#subscriptions = [];
    this.#isUp = false;
    await Promise.all(clients.map((each) => each.removeAllListeners().close()));
  }

  get #open(): Record<'commands' | 'messages', FailFastRedis> {
    if (!this.#clients) throw new Error('The Redis backplane is not open.');
    return this.#clients;
  }

  get #commands(): FailFastRedis {
    const { commands, messages } = this.#open;
    if (!this.#isUp && commands.isReady) throw messages.down(this.#fault);
    return commands;
  }

  async #connect(warn: (message: string) => void): Promise<void> {
    const commands = new FailFastRedis(this.settings);
    const messages = new FailFastRedis(this.settings, { writes: false });
    this.#clients = { commands, messages };
    this.#heartbeat = setInterval(() => void this.#beat(), HEARTBEAT_MS).unref();
    messages.client.on('message', (channel: string, message: string) => {
      for (const each of this.#subscriptions) if (each.channel === channel) each.onMessage(message);
    });
    const fault = (await Promise.all([commands.open(), messages.open()])).find(Boolean);
    for (const each of [commands, messages]) {
      each.on('down', () => (this.#isUp = false)).on('up', () => void this.#recover());
    }
    await checkPermissions(commands, NEEDS);
    await this.#recover();
    if (fault && !this.#isUp) {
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

  async #recover(): Promise<void> {
    const { commands, messages } = this.#clients ?? {};
    if (!commands?.isReady || !messages?.isReady) return;
    const channels = this.#subscriptions.map(({ channel }) => channel);
    try {
      if (channels.length > 0) await messages.send((client) => client.subscribe(...channels));
    } catch (error) {
      this.#fault = error;
      return;
    }
    if (this.#isUp || !commands.isReady || commands !== this.#clients?.commands) return;
    this.#isUp = true;
    this.#fault = undefined;
    for (const { onGap } of this.#subscriptions) onGap();
  }

  async #beat(): Promise<void> {
    if (!this.#isUp) return this.#recover();
    const { commands, messages } = this.#open;
    await Promise.allSettled([messages.send((client) => client.ping()), commands.checkReplicas()]);
  }

  async #script(lua: string, key: string, ...args: (string | number)[]): Promise<boolean> {
    return (
      (await this.#commands.write((redis) => redis.eval(lua, 1, this.#key(key), ...args))) === 1
    );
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
