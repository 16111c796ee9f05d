import type { Redis, RedisValue } from 'ioredis';
import { EventEmitter, once } from 'node:events';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { isError } from '../../core/call/log.js';
import { withTimeout } from '../../core/call/timers.js';
import { createClient, type RedisSettings, socketTimeoutOf } from './target.js';
import { Sentinels } from './sentinels.js';

const SETUP_ERRORS = /^(WRONGPASS|NOAUTH|NOPERM|ERR DB index|ERR SELECT|ERR unknown command)/;
const RECHECK_MS = 250;
const HEARTBEAT_MS = 5000;

/** The name of a key that only checks use. */
export const PROBE = 'probe';

/** What a part of the library asks of Redis, besides scripts. */
export interface RedisNeeds {
  /** Whole commands with commas between them, in which `KEY` is one of our keys. None is run. */
  readonly commands: string;
  /** Whether its scripts use several keys at once. */
  readonly multiKey?: boolean;
}

/** Gives the commands that the ACL forbids. Redis before 7 can't say, and so gives none. */
const FORBIDDEN = `
local forbidden = {}
if not redis.acl_check_cmd then return forbidden end
for command in ARGV[1]:gmatch('[^,]+') do
  local words = {}
  for word in command:gmatch('%S+') do table.insert(words, word == 'KEY' and KEYS[1] or word) end
  local isKnown, isAllowed = pcall(redis.acl_check_cmd, unpack(words))
  if isKnown and not isAllowed then table.insert(forbidden, words[1]) end
end
return forbidden`;

/**
 * A Redis client whose commands fail at once while Redis is down, and are never sent twice. Redis is
 * up once the client has reached the node that holds our keys, and that node has its replicas.
 */
export class FailFastRedis extends EventEmitter<{ up: []; refused: [] }> {
  readonly client: Redis;
  readonly #sentinels: Sentinels | undefined;
  readonly #waitFor: number;
  #heartbeat: NodeJS.Timeout | undefined;
  /** The latest connection that has passed the checks. */
  #checked: Redis['stream'] | undefined;
  #lastError: Error | undefined;
  /** The confirmation that is about to be sent. It covers all the writes that have been answered. */
  #nextWait: Promise<void> | undefined;

  /** A client with `channels` subscribes to them before it is up. It needs no replicas. */
  constructor(
    private readonly settings: RedisSettings,
    private readonly channels?: () => string[],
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
    this.#waitFor = channels ? 0 : settings.waitForReplicas;
    const confirms = !channels && settings.redis.sentinels;
    if (confirms) this.#sentinels = new Sentinels(this.client, settings);
    this.client.on('error', (error) => this.#note(error));
    this.client.on('connect', () => (this.#lastError = undefined));
    this.client.on('ready', () => void this.#checkUntilUp());
  }

  get isReady(): boolean {
    return this.#checked?.writable === true && this.client.status === 'ready';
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
    this.#heartbeat = setInterval(() => this.#beat().catch(() => {}), HEARTBEAT_MS).unref();
    const verdict = Promise.race([once(this, 'up'), once(this, 'refused')]);
    const opening = Promise.all([this.client.connect(), verdict]);
    await withTimeout(this.settings.timeoutMs, opening, this.#late).catch((error: unknown) => {
      if (!this.#lastError) this.#note(error);
    });
    if (this.isReady) return undefined;
    const cause = this.#lastError;
    if (isSetupError(cause)) throw new Error(`Redis refused the connection: ${cause.message}`);
    return this.down();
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

  /** Runs a Lua script on the keys that `names` stand for. */
  script(
    way: 'send' | 'write',
    lua: string,
    names: string[],
    ...args: RedisValue[]
  ): Promise<unknown> {
    const keys = (): string[] => names.map((name) => this.key(name));
    return this[way]((client) => client.eval(lua, names.length, ...keys(), ...args));
  }

  /** Throws if Redis would refuse what is needed, and names what. One that is down is not checked. */
  async checkPermissions({ commands, multiKey }: RedisNeeds): Promise<void> {
    const names = multiKey ? [PROBE, `${PROBE}:2`] : [PROBE];
    const forbidden = await this.script('send', FORBIDDEN, names, commands).catch(
      (error: Error) => {
        const remedy = remedyFor(error.message, this);
        if (remedy) throw new Error(`Redis refused a script (${error.message}). ${remedy}`);
      },
    );
    if (!Array.isArray(forbidden) || forbidden.length === 0) return;
    const rules = forbidden.map((command) => `+${command}`).join(' ');
    throw new Error(`Redis forbids commands that are needed. Add to the user's ACL: ${rules}`);
  }

  down(): Error {
    const { message, name = 'it is not connected' } = this.#lastError ?? {};
    return new Error(`Redis is unavailable: ${message || name}`);
  }

  /** Disconnects after the commands that were already sent have got their responses. */
  async close(): Promise<void> {
    clearInterval(this.#heartbeat);
    await this.send((client) => client.ping()).catch(() => {});
    this.client.disconnect();
    this.#sentinels?.close();
  }

  /** While it sends nothing, a client would never learn of a dead socket or a missing replica. */
  async #beat(): Promise<void> {
    if (this.channels) await this.send((client) => client.ping());
    else if (this.#waitFor > 0) await this.write(() => this.#writeProbe());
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
        const channels = this.channels?.() ?? [];
        if (channels.length > 0) await this.#timed(client.subscribe(...channels));
        break;
      } catch (error) {
        this.#note(error);
        // A client that was sent to another node is still on its way.
        if (isCurrent()) this.emit('refused');
      }
    }
    if (!isCurrent()) return;
    this.#checked = stream;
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

function remedyFor(message: string, redis: FailFastRedis): string | undefined {
  if (/^NOPERM.*\bkeys?\b/.test(message)) return `Add to the user's ACL: ~${redis.key('*')}`;
  if (message.startsWith('NOPERM')) return "Add to the user's ACL: +eval +evalsha";
  if (message.startsWith('ERR unknown command')) return 'Use a Redis that runs scripts.';
  if (/^(MOVED|CROSSSLOT)/.test(message)) {
    return (
      "It is sharded, and did not answer CLUSTER SLOTS. Add +cluster|slots to the user's ACL " +
      'or, behind a proxy, give "prefix" a hash tag such as {mcp}.'
    );
  }
  return undefined;
}

export function isSetupError(error: unknown): error is Error {
  return isError(error) && SETUP_ERRORS.test(error.message);
}
