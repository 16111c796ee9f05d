import { LRUCache } from 'lru-cache';
import type { Call } from '../../call/call.js';
import { isOwner, whyUnidentified } from '../../call/caller.js';
import type { Session } from '../../call/exchange.js';
import { warnOnce } from '../../call/log.js';
import type { Runtime } from '../../methods/runtime.js';
import { CAPABILITIES, type Capability, type McpClient, supports } from '../../protocol/client.js';
import { Refusal } from '../../protocol/errors.js';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { randomId, type Seal } from '../../protocol/seal.js';
import { findVersion } from '../../protocol/versions.js';
import type { SessionRecords } from './session-records.js';

/** Opening a seal costs as much as the rest of a call, so the busiest sessions are kept open. */
const OPEN_SESSIONS = 1000;

/** A capability that a session id holds as one bit. The bit's position is part of the format. */
export interface KeptCapability {
  readonly bit: number;
  readonly capability: Capability;
}

/** The core has bits 0 to 5. */
const CORE_CAPABILITIES: readonly KeptCapability[] = [
  CAPABILITIES.formElicitation,
  CAPABILITIES.urlElicitation,
  CAPABILITIES.sampling,
  CAPABILITIES.samplingTools,
  CAPABILITIES.samplingContext,
  CAPABILITIES.roots,
].map((capability, bit) => ({ bit, capability }));

/** What a session id seals. With the name and version cut short, the id stays within 512 characters. */
type Fields = [
  format: 1,
  id: string,
  version: string,
  clientName: string | null,
  clientVersion: string | null,
  capabilities: number,
  owner: string | null,
  expiresAt: number,
];

/** Legacy sessions. The id holds the session, so only what changes later is stored. */
export class Sessions {
  readonly #seal: Seal;
  readonly #kept: readonly KeptCapability[];
  readonly #opened = new LRUCache<string, Session>({ max: OPEN_SESSIONS });
  /** The caller that each open session's owner digest was last seen to stand for. */
  readonly #callers = new WeakMap<Session, string>();

  constructor(
    private readonly runtime: Runtime,
    private readonly records: SessionRecords,
    extraCapabilities: readonly KeptCapability[],
  ) {
    this.#kept = [...CORE_CAPABILITIES, ...extraCapabilities];
    this.#seal = runtime.sealFor('session');
    runtime.bus.on('session-ended', ({ session }) => runtime.calls.cancelAll(session));
  }

  /**
   * Gives the new session to the client: as a sealed id, or on its connection. A user with no id
   * gets no session, since anyone could use it, and is served as a serverless app would.
   */
  start({ login, exchange, negotiated, hooks }: Call, client: McpClient): boolean {
    if (login.isUnidentified && !exchange.connection) {
      warnOnce(hooks.log, whyUnidentified(hooks.callerOf));
      return false;
    }
    const supported = this.#kept.filter(({ capability }) => supports(client, capability));
    const fields: Fields = [
      1,
      randomId(),
      negotiated.version.id,
      shorten(client.name, 160),
      shorten(client.version, 64),
      supported.reduce((bits, { bit }) => bits | (1 << bit), 0),
      login.requireOwner() ?? null,
      Date.now() + this.runtime.limits.sessionMs,
    ];
    if (exchange.connection) exchange.connection.session = this.#sessionOf(fields);
    else exchange.channel.setHeader('Mcp-Session-Id', this.#seal.seal(JSON.stringify(fields)));
    return true;
  }

  open(sealed: string): Session {
    const session = this.#opened.get(sealed) ?? this.#unseal(sealed);
    if (!session || session.expiresAt <= Date.now()) throw unknownSession();
    return session;
  }

  /** Checks that an authorized call may use its session, and brings in the session's log level. */
  async admit(call: Call, session: Session): Promise<void> {
    const { caller } = call;
    const isKnown = caller !== undefined && this.#callers.get(session) === caller;
    if (session.owner && !isKnown) await this.#checkOwner(call, session, session.owner);
    if (await this.records.hasEnded(session.id)) throw unknownSession();
    const renewal = this.records.touch(call, session);
    if (renewal) await renewal;
    if (this.runtime.options.onLogLevelSet) call.logLevel = await this.records.logLevel(session);
  }

  #unseal(sealed: string): Session | undefined {
    const { options, log } = this.runtime;
    const text = this.#seal.open(sealed);
    if (text === undefined && options.secret === undefined) {
      warnOnce(
        log,
        'A client got 404 for a session id that this process did not issue. Set "secret", so that ' +
          'sessions outlive a restart, or "serverless" if the platform sends ids of its own.',
      );
    }
    const session = text === undefined ? undefined : this.#sessionOf(JSON.parse(text));
    if (session) this.#opened.set(sealed, session);
    return session;
  }

  #sessionOf(fields: Fields): Session | undefined {
    const [format, id, versionId, name, release, bits, owner, expiresAt] = fields;
    const version = findVersion(versionId);
    if (format !== 1 || !version) return undefined;
    const capabilities = this.#kept
      .filter(({ bit }) => bits & (1 << bit))
      .reduce<JsonObject>((all, { capability }) => merge(all, capability.declared), {});
    const client = { name: name ?? undefined, version: release ?? undefined, capabilities };
    return { id, version, client, owner: owner ?? undefined, expiresAt };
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
}

function shorten(text: string | undefined, maxBytes: number): string | null {
  if (text === undefined) return null;
  let short = text.slice(0, maxBytes);
  while (Buffer.byteLength(JSON.stringify(short)) > maxBytes) short = short.slice(0, -1);
  return short;
}

function merge(into: JsonObject, from: JsonObject): JsonObject {
  for (const [key, value] of Object.entries(from)) {
    const old = into[key];
    into[key] = isObject(value) ? merge(isObject(old) ? old : {}, value) : value;
  }
  return into;
}

function unknownSession(): Refusal {
  return new Refusal(404, 'The session is unknown, ended or expired. Send "initialize" again.');
}
