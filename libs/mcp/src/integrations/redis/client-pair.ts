import type { Redis } from 'ioredis';
import { FailFastRedis, isSetupError } from './fail-fast-redis.js';
import { checkPermissions, type RedisNeeds } from './permissions.js';
import type { RedisSettings } from './target.js';

/**
 * The subscriber pings this often, because it would otherwise never learn that its socket is dead.
 */
const HEARTBEAT_MS = 5000;

interface RedisSubscription {
  readonly channel: string;
  readonly onMessage: (message: string) => void;
  readonly onGap: () => void;
}

/**
 * One Redis client for commands and one for pub/sub messages, which count as up only together. So a
 * process changes shared state only while it can hear the other replicas, and after an outage it
 * learns that it may have missed messages before it sends a command.
 */
export class RedisClientPair {
  readonly #commands: FailFastRedis;
  readonly #messages: FailFastRedis;
  readonly #subscriptions: RedisSubscription[] = [];
  readonly #heartbeat: NodeJS.Timeout;
  #isUp = false;
  #fault: unknown;

  constructor(settings: RedisSettings) {
    this.#commands = new FailFastRedis(settings);
    this.#messages = new FailFastRedis(settings, { writes: false });
    this.#messages.client.on('message', (channel: string, message: string) => {
      for (const each of this.#subscriptions) if (each.channel === channel) each.onMessage(message);
    });
    this.#heartbeat = setInterval(() => void this.#beat(), HEARTBEAT_MS).unref();
  }

  async open(needs: RedisNeeds, warn: (message: string) => void): Promise<void> {
    const both = [this.#commands, this.#messages];
    const fault = (await Promise.all(both.map((each) => each.open()))).find(Boolean);
    for (const each of both) {
      each.on('down', () => (this.#isUp = false));
      each.on('up', () => void this.#recover());
    }
    await checkPermissions(this.#commands, needs);
    await this.#recover();
    if (fault && !this.#isUp)
      warn(`${fault.message}. Requests that need it get 503 until it is up.`);
    else if (await this.#evicts()) {
      throw new Error(
        'Redis may evict tasks, grants and ended sessions. Set its maxmemory-policy to noeviction.',
      );
    }
  }

  async send<T>(command: (client: Redis) => Promise<T>): Promise<T> {
    return this.#whileUp.send(command);
  }

  /** Sends a command whose effect must survive a failover. */
  async write<T>(command: (client: Redis) => Promise<T>): Promise<T> {
    return this.#whileUp.write(command);
  }

  async subscribe(subscription: RedisSubscription): Promise<void> {
    this.#subscriptions.push(subscription);
    try {
      await this.#messages.send((client) => client.subscribe(subscription.channel));
    } catch (error) {
      this.#isUp = false;
      if (isSetupError(error)) throw new Error(`Redis refused to subscribe: ${error.message}`);
    }
    await checkPermissions(this.#commands, { commands: `publish ${subscription.channel} 1` });
  }

  async close(): Promise<void> {
    clearInterval(this.#heartbeat);
    this.#subscriptions.length = 0;
    await Promise.all([this.#commands.close(), this.#messages.close()]);
  }

  get #whileUp(): FailFastRedis {
    if (!this.#isUp && this.#commands.isReady) throw this.#messages.down(this.#fault);
    return this.#commands;
  }

  async #recover(): Promise<void> {
    if (!this.#commands.isReady || !this.#messages.isReady) return;
    const channels = this.#subscriptions.map(({ channel }) => channel);
    try {
      if (channels.length > 0) await this.#messages.send((client) => client.subscribe(...channels));
    } catch (error) {
      this.#fault = error;
      return;
    }
    if (this.#isUp || !this.#commands.isReady) return;
    this.#isUp = true;
    this.#fault = undefined;
    for (const { onGap } of this.#subscriptions) onGap();
  }

  async #beat(): Promise<void> {
    if (!this.#isUp) return this.#recover();
    const ping = this.#messages.send((client) => client.ping());
    await Promise.allSettled([ping, this.#commands.checkReplicas()]);
  }

  async #evicts(): Promise<boolean> {
    const memory = await this.send((client) => client.info('memory')).catch(() => '');
    return /^maxmemory:[1-9]/m.test(memory) && /^maxmemory_policy:(?!noeviction)/m.test(memory);
  }
}
