import type { Redis } from 'ioredis';
import { EventEmitter, once } from 'node:events';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { withTimeout } from '../../core/call/timers.js';
import { createClient, socketTimeoutOf } from './create-client.js';
import { Sentinels } from './sentinels.js';
import type { RedisSettings } from './target.js';

const SETUP_ERRORS = /^(WRONGPASS|NOAUTH|NOPERM|ERR DB index|ERR SELECT|ERR unknown command)/;
const RECHECK_MS = 250;

/** The name of a key that only checks use. */
export const PROBE = 'probe';

/**
 * A Redis client whose commands fail at once while Redis is down, and are never sent twice. Redis is
 * up once the client has reached the node that holds our keys, and that node has its replicas.
 */
export class FailFastRedis extends EventEmitter<{ up: []; down: []; refused: [] }> {
  readonly client: Redis;
  readonly #sentinels: Sentinels | undefined;
  readonly #waitFor: number;
  #isReady = false;
  #lastError: Error | undefined;
  /** The confirmation that is about to be sent. It covers all the writes that have been answered. */
  #nextWait: Promise<void> | undefined;

  /** A client that only listens needs no replicas. */
  constructor(
    private readonly settings: RedisSettings,
    { writes = true } = {},
  ) {
    super();
    this.client = createClient(settings, {
      enableOfflineQueue: false,
      maxRetriesPerRequest: 0,
      autoResendUnfulfilledCommands: false,
      autoResubscribe: false,
      // This timeout covers the handshake, which does not go through `send`.
      socketTimeout: socketTimeoutOf(settings),
    });
    this.#waitFor = writes ? settings.waitForReplicas : 0;
    if (writes && settings.redis.sentinels) this.#sentinels = new Sentinels(this.client, settings);
    this.client.on('error', (error) => this.#note(error));
    this.client.on('connect', () => (this.#lastError = undefined));
    this.client.on('ready', () => void this.#checkUntilUp());
    this.client.on('close', () => {
      this.#isReady = false;
      this.emit('down');
    });
  }

  get isReady(): boolean {
    return this.#isReady && this.client.status === 'ready';
  }

  /** The name under which Redis stores `name`. Call it inside a command, or once Redis is up. */
  key(name: string): string {
    return this.settings.cluster.key(name);
  }

  /**
   * Connects. If Redis is down, it returns the reason and keeps trying. Throws if Redis rejects the
   * credentials or the database.
   */
  async open(): Promise<Error | undefined> {
    const verdict = Promise.race([once(this, 'up'), once(this, 'refused')]);
    const opening = Promise.all([this.client.connect(), verdict]);
    const failure = await withTimeout(this.settings.timeoutMs, opening, this.#late).catch(
      (error: unknown) => error,
    );
    if (this.isReady) return undefined;
    const cause = this.#lastError ?? failure;
    if (isSetupError(cause)) throw new Error(`Redis refused the connection: ${cause.message}`);
    return this.down(cause);
  }

  async send<T>(command: (client: Redis) => Promise<T>): Promise<T> {
    if (!this.isReady) throw this.down();
    return this.#timed(command(this.client));
  }

  /** Sends a command whose effect must survive a failover. */
  async write<T>(command: (client: Redis) => Promise<T>): Promise<T> {
    const result = await this.send(command);
    if (this.#waitFor > 0 || this.#sentinels) await (this.#nextWait ??= this.#confirmWrites());
    return result;
  }

  /** Finds out whether replicas are missing, which a process that writes nothing would not notice. */
  async checkReplicas(): Promise<void> {
    if (this.#waitFor > 0) await this.write(() => this.#writeProbe());
  }

  down(cause: unknown = this.#lastError): Error {
    const reason = isError(cause) ? cause.message || cause.name : 'it is not connected';
    return new Error(`Redis is unavailable: ${reason}`);
  }

  /** Disconnects after the commands that were already sent have got their responses. */
  async close(): Promise<void> {
    await this.send((client) => client.ping()).catch(() => {});
    this.client.disconnect();
    this.#sentinels?.close();
  }

  /** A setup error is kept, because the errors that follow it are only its consequences. */
  #note(error: unknown): void {
    if (isError(error) && !isSetupError(this.#lastError)) this.#lastError = error;
  }

  /** On a timeout the socket is destroyed, so that later requests fail at once and don't wait too. */
  #timed<T>(command: Promise<T>): Promise<T> {
    const { stream } = this.client;
    return withTimeout(this.settings.timeoutMs, command, () => {
      stream.destroy(this.#late());
      return this.#late();
    });
  }

  readonly #late = (): Error =>
    new Error(`no answer within ${this.settings.timeoutMs} ms (timeoutMs)`);

  async #checkUntilUp(): Promise<void> {
    const { client, settings } = this;
    const { stream } = client;
    const isCurrent = (): boolean => client.stream === stream && stream.writable;
    for (; isCurrent(); await sleep(RECHECK_MS, undefined, { ref: false })) {
      try {
        await this.#timed(settings.cluster.learnFrom(client));
        if (settings.cluster.isCluster || this.#waitFor > 0) await this.#timed(this.#writeProbe());
        await this.#timed(this.#waitForReplicas());
        await this.#sentinels?.checkPrimary();
        break;
      } catch (error) {
        this.#note(error);
        // A client that was sent to another node is still on its way.
        if (isCurrent()) this.emit('refused');
      }
    }
    if (!isCurrent()) return;
    this.#isReady = true;
    this.emit('up');
  }

  /**
   * A write shows which node owns our slot, and its confirmation covers all earlier writes. A full
   * Redis still serves reads, and the check of permissions says better what an ACL lacks.
   */
  async #writeProbe(): Promise<void> {
    await this.client.set(this.key(PROBE), '', 'PX', 1000).catch((error: unknown) => {
      if (!(isError(error) && /^(OOM|NOPERM)/.test(error.message))) throw error;
    });
  }

  /**
   * A write that is not confirmed takes Redis down for this client. Its next read would otherwise
   * find that write, and take it for stored.
   */
  async #confirmWrites(): Promise<void> {
    const { stream } = this.client;
    await nextTurn();
    this.#nextWait = undefined;
    try {
      await this.send(() => this.#waitForReplicas());
      if (this.#sentinels) await this.#timed(this.#sentinels.confirmWrites());
      if (!stream.writable) throw this.down();
    } catch (error) {
      this.#isReady &&= this.client.stream !== stream;
      this.#note(error);
      stream.destroy();
      throw error;
    }
  }

  async #waitForReplicas(): Promise<void> {
    const wanted = this.#waitFor;
    if (wanted === 0) return;
    const confirmed = await this.client.wait(wanted, Math.ceil(this.settings.timeoutMs / 2));
    if (confirmed < wanted) {
      throw new Error(`${confirmed} of ${wanted} replicas confirmed a write (waitForReplicas)`);
    }
  }
}

export function isSetupError(error: unknown): error is Error {
  return isError(error) && SETUP_ERRORS.test(error.message);
}

/**
 * Checks by shape, because under jest Node's own errors come from another realm and fail
 * `instanceof`.
 */
export function isError(value: unknown): value is Error {
  return typeof value === 'object' && value !== null && 'message' in value;
}
