import { LRUCache } from 'lru-cache';
import type { Call } from '../../call/call.js';
import { isOwner, whyUnidentified } from '../../call/caller.js';
import type { Session } from '../../call/exchange.js';
import { warnOnce } from '../../call/log.js';
import type { McpClient } from '../../protocol/client.js';
import { Refusal } from '../../protocol/errors.js';
import { randomId, type Seal } from '../../protocol/seal.js';
import type { Version } from '../../protocol/versions.js';
import type { Runtime } from '../../methods/runtime.js';
import {
  CORE_CAPABILITIES,
  decodeSession,
  encodeSession,
  type KeptCapability,
} from './session-id.js';
import type { SessionRecords } from './session-records.js';

/** Opening a seal costs as much as the rest of a call, so the busiest sessions are kept open. */
const OPEN_SESSIONS = 1000;

/** Legacy sessions. The id holds the session, so only what changes later is stored. */
export class Sessions {
  readonly #seal: Seal;
  readonly #kept: readonly KeptCapability[];
  readonly #opened = new LRUCache<string, Session>({ max: OPEN_SESSIONS });
  /** The caller that each open session's owner digest was last seen to stand for. */
  readonly #callers = new WeakMap<Session, string>();

  constructor(
    private readonly runtime: Pick<
      Runtime,
      'options' | 'log' | 'limits' | 'bus' | 'calls' | 'fallback' | 'sealFor'
    >,
    private readonly records: SessionRecords,
    extraCapabilities: readonly KeptCapability[],
  ) {
    this.#kept = [...CORE_CAPABILITIES, ...extraCapabilities];
    const { bus, calls } = runtime;
    this.#seal = runtime.sealFor('session');
    bus.on('session-ended', ({ session }) => calls.cancelAll(session));
  }

  /**
   * Gives the new session to the client: as a sealed id, or on its connection. A user with no id
   * gets no session, since anyone could use it, and is served as a serverless app would.
   */
  start({ login, exchange, hooks }: Call, version: Version, client: McpClient): boolean {
    if (login.isUnidentified && !exchange.connection) {
      warnOnce(hooks.log, whyUnidentified(hooks.callerOf));
      return false;
    }
    const owner = login.requireOwner();
    const expiresAt = Date.now() + this.runtime.limits.sessionMs;
    const text = encodeSession({ id: randomId(), version, client, owner, expiresAt }, this.#kept);
    if (exchange.connection) exchange.connection.session = decodeSession(text, this.#kept);
    else exchange.channel.setHeader('Mcp-Session-Id', this.#seal.seal(text));
    return true;
  }

  open(sealed: string): Session {
    let session = this.#opened.get(sealed);
    if (!session) {
      const text = this.#seal.open(sealed);
      if (text === undefined) this.#explainLostSession();
      session = text === undefined ? undefined : decodeSession(text, this.#kept);
      if (session) this.#opened.set(sealed, session);
    }
    if (!session || session.expiresAt <= Date.now()) throw unknownSession();
    return session;
  }

  /** Checks that an authorized call may use its session, and brings in the session's log level. */
  async admit(call: Call, session: Session): Promise<void> {
    const { options } = this.runtime;
    const { caller } = call;
    const isKnown = caller !== undefined && this.#callers.get(session) === caller;
    if (session.owner && !isKnown) await this.#checkOwner(call, session, session.owner);
    if (await this.records.hasEnded(session.id)) throw unknownSession();
    const renewal = this.records.touch(call, session);
    if (renewal) await renewal;
    if (!options.onLogLevelSet) return;
    // While the store is down, the call goes on and sends no log messages.
    call.setLogLevel(await this.records.logLevelOf(session.id).catch(() => undefined));
  }

  async end(call: Call, session: Session): Promise<void> {
    await this.records.markEnded(call, session);
    this.runtime.bus.announce('session-ended', { session: session.id });
    await this.records.forget(call, session);
  }

  /** The handshake named the owner after the global guards alone. */
  async #checkOwner(call: Call, session: Session, owner: string): Promise<void> {
    const { fallback, log } = this.runtime;
    if (call.caller && isOwner(call.login.caller, owner)) this.#callers.set(session, call.caller);
    else if (!(await call.login.owns(owner, { binding: fallback, logsIn: true }))) {
      log.debug('A session was refused to another caller than its owner (see "callerOf").');
      throw unknownSession();
    }
  }

  #explainLostSession(): void {
    const { options, log } = this.runtime;
    if (options.secret !== undefined) return;
    warnOnce(
      log,
      'A client got 404 for a session id that this process did not issue. Set "secret", so that ' +
        'sessions outlive a restart, or "serverless" if the platform sends ids of its own.',
    );
  }
}

function unknownSession(): Refusal {
  return new Refusal(404, 'The session is unknown, ended or expired. Send "initialize" again.');
}
