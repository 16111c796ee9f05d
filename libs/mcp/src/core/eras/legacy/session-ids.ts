import { LRUCache } from 'lru-cache';
import type { Call } from '../../call/call.js';
import { whyUnidentified } from '../../call/caller.js';
import type { Session } from '../../call/exchange.js';
import { warnOnce } from '../../call/log.js';
import type { Runtime } from '../../methods/runtime.js';
import { CAPABILITIES, type Capability, type McpClient, supports } from '../../protocol/client.js';
import { Refusal } from '../../protocol/errors.js';
import { randomId, type Seal } from '../../protocol/seal.js';
import { findVersion } from '../../protocol/versions.js';
import type { EraExtension } from '../era.js';
import { mergeCapabilities } from '../handshake.js';

/** A session id holds each as one bit, so the order is part of the format. Extensions' come after. */
const CORE_CAPABILITIES: readonly Capability[] = [
  CAPABILITIES.formElicitation,
  CAPABILITIES.urlElicitation,
  CAPABILITIES.sampling,
  CAPABILITIES.samplingTools,
  CAPABILITIES.samplingContext,
  CAPABILITIES.roots,
];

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

/** Seals a legacy session into its id, and opens it again on any replica. */
export class SessionIds {
  readonly #seal: Seal;
  readonly #byBit = [...CORE_CAPABILITIES];
  /** Opening a seal costs as much as the rest of a call, so the busiest sessions are kept open. */
  readonly #opened = new LRUCache<string, Session>({ max: 1000 });

  constructor(
    private readonly runtime: Runtime,
    extensions: readonly EraExtension[],
  ) {
    this.#seal = runtime.sealFor('session');
    for (const { sessionCapability: kept } of extensions) {
      if (kept) this.#byBit[kept.bit] = kept.capability;
    }
  }

  /**
   * Gives the new session to the client: as a sealed id, or on its connection. A user with no id
   * gets no session, since anyone could use it, and is served as a serverless app would.
   */
  issue({ login, exchange, negotiated, hooks }: Call, client: McpClient): boolean {
    if (login.isUnidentified && !exchange.connection) {
      warnOnce(hooks.log, whyUnidentified(hooks.callerOf));
      return false;
    }
    const fields: Fields = [
      1,
      randomId(),
      negotiated.version.id,
      shorten(client.name, 160),
      shorten(client.version, 64),
      this.#byBit.reduce(
        (bits, each, bit) => (supports(client, each) ? bits | (1 << bit) : bits),
        0,
      ),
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

  #unseal(sealed: string): Session | undefined {
    const text = this.#seal.open(sealed);
    if (text === undefined && this.runtime.options.secret === undefined) {
      warnOnce(
        this.runtime.log,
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
    const supported = this.#byBit.filter((_each, bit) => bits & (1 << bit));
    const capabilities = mergeCapabilities(supported.map(({ declared }) => declared));
    const client = { name: name ?? undefined, version: release ?? undefined, capabilities };
    return { id, version, client, owner: owner ?? undefined, expiresAt };
  }
}

function shorten(text: string | undefined, maxBytes: number): string | null {
  if (text === undefined) return null;
  let short = text.slice(0, maxBytes);
  while (Buffer.byteLength(JSON.stringify(short)) > maxBytes) short = short.slice(0, -1);
  return short;
}

export function unknownSession(): Refusal {
  return new Refusal(404, 'The session is unknown, ended or expired. Send "initialize" again.');
}
