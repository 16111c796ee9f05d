import { LRUCache } from 'lru-cache';
import { Records } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import type { Session } from '../../call/exchange.js';
import { warnOnce } from '../../call/log.js';
import { ownerOf, whyUnidentified } from '../../call/login.js';
import { type Holder, NOBODY, SharedQuota, UNKNOWN_CALLERS } from '../../limits/quota.js';
import type { Runtime } from '../../methods/runtime.js';
import { CAPABILITIES, type Capability, type McpClient, supports } from '../../protocol/client.js';
import { Refusal } from '../../protocol/errors.js';
import type { McpLogLevel } from '../../protocol/client.js';
import { digest, randomId, type Seal } from '../../protocol/seal.js';
import { findVersion } from '../../protocol/versions.js';
import { type EraExtension, mergeCapabilities } from '../era.js';
import { checkSubscriptions } from '../subscriptions.js';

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

/** A record of up to this size is covered by its slot. */
const FREE_BYTES = 512;

/** One kind of record that a session may have. Each record takes a slot. */
interface Kind<T extends object> {
  readonly records: Records<T>;
  readonly slots: SharedQuota;
}

/** What becomes of sessions after the handshake: their end, log level and subscriptions. */
export class Sessions {
  /** How often a session that is in use has its records renewed. */
  readonly renewalMs: number;
  readonly subscriptions: Kind<{ readonly tenant?: string; readonly uris: readonly string[] }>;
  readonly #ended: Kind<{ expiresAt: number }>;
  readonly #level: Kind<{ level: McpLogLevel }>;
  readonly #sizes: SharedQuota;
  readonly #ttlMs: number;
  /** When each session is to be renewed next. Forgetting that costs only an early renewal. */
  readonly #renewAt = new LRUCache<string, number>({ max: 20_000 });

  constructor(private readonly runtime: Runtime) {
    const { store, limits, usage, bus, calls } = runtime;
    bus.on('session-ended', ({ session }) => calls.cancelAll(session));
    this.renewalMs = limits.idleSessionMs / 8;
    // The time between renewals is added, so that no record expires before it has been idle.
    this.#ttlMs = Math.min(limits.sessionMs, limits.idleSessionMs + this.renewalMs);
    // The delay is a guess, because a session may end at any time.
    const retryAfterMs = Math.min(this.#ttlMs, 60_000);
    const kind = <T extends object>(name: string, ttlOf: (record: T) => number): Kind<T> => ({
      records: new Records(store, name, ttlOf),
      slots: new SharedQuota(store, name, {
        limit: 'sessionRecords',
        unit: `sessions with a stored "${name}" record`,
        max: limits.sessionRecords,
        callerParts: 10,
        retryAfterMs,
      }),
    });
    // This record can't expire when idle, or the session would open again.
    this.#ended = kind('ended', ({ expiresAt }) => expiresAt - Date.now());
    this.#level = kind('level', () => this.#ttlMs);
    // An empty record expires at once, which unlike a delete can't undo another writer's change.
    this.subscriptions = kind('subscriptions', ({ uris }) => (uris.length > 0 ? this.#ttlMs : 1));
    this.#sizes = new SharedQuota(store, 'subscriptions', {
      limit: 'heldBytes',
      unit: 'bytes of stored subscriptions',
      max: limits.heldBytes / 4,
      retryAfterMs,
    });
    const kinds = [this.#ended, this.#level, this.subscriptions];
    usage.offerLimit('sessionRecords', limits.sessionRecords, async () =>
      Math.max(...(await Promise.all(kinds.map(({ slots }) => slots.countSlots())))),
    );
  }

  /** Checks that an authorized call may use its session, and brings in the session's log level. */
  async admit(call: Call, session: Session): Promise<void> {
    const { fallback, log, options } = this.runtime;
    // The handshake named the owner after the global guards alone.
    const guards = { binding: fallback, logsIn: true };
    if (session.owner && !(await call.login.owns(session.owner, guards))) {
      log.debug('A session was refused to another caller than its owner (see "callerOf").');
      throw unknownSession();
    }
    if (await this.hasEnded(session.id)) throw unknownSession();
    if (options.onLogLevelSet || options.onSubscribe) await this.touch(call, session);
    if (!options.onLogLevelSet) return;
    // While the store is down there is no level, so a call goes on and sends no log messages.
    call.logLevel = (await this.#level.records.read(session.id).catch(() => undefined))?.level;
  }

  /** The token is checked on every request, so this check may be skipped while the store is down. */
  hasEnded(id: string): Promise<boolean> {
    return this.#ended.records.has(id).catch(() => false);
  }

  /** Ends a session on every replica, and frees what it had stored. */
  async end(call: Call, session: Session): Promise<void> {
    const { id, expiresAt } = session;
    const { options, bus } = this.runtime;
    const holder = this.holderOf(call, session);
    await this.#ended.slots.acquireSlot(holder, id, expiresAt - Date.now()).catch((error) => {
      if (!isOverLimit(error)) throw error;
      // The specification has 405 for a server that does not let a client end its session.
      const message = 'No more sessions can be ended for now (limits.sessionRecords).';
      throw new Refusal(405, message, { headers: { Allow: 'GET, POST' }, limit: 'sessionRecords' });
    });
    await this.#ended.records.write(id, { expiresAt });
    bus.announce('session-ended', { session: id });
    if (options.onSubscribe) await this.keepSubscriptions(call, session, () => false);
    if (!options.onLogLevelSet) return;
    await this.#level.records.delete(id);
    await this.#level.slots.releaseSlot(holder, id);
  }

  async setLogLevel(call: Call, session: Session, level: McpLogLevel): Promise<void> {
    await this.#level.slots.acquireSlot(this.holderOf(call, session), session.id, this.#ttlMs);
    await this.#level.records.write(session.id, { level });
  }

  async subscribe(call: Call, session: Session, uri: string): Promise<void> {
    const { tenant } = call;
    const holder = this.holderOf(call, session);
    const isOther = (each: string): boolean => each !== uri;
    await this.subscriptions.slots.acquireSlot(holder, session.id, this.#ttlMs);
    const record = await this.subscriptions.records.update(session.id, (old) => {
      // What one tenant was allowed to follow says nothing about another.
      const kept = old && (old.tenant === undefined || old.tenant === tenant) ? old.uris : [];
      const uris = [...kept.filter(isOther), uri];
      checkSubscriptions(uris, this.runtime.limits);
      return { tenant, uris };
    });
    // The size is known only once the change is made, so one that does not fit is taken back.
    const size = sizeOf(record?.uris);
    if (size === 0) return;
    await this.#sizes.acquireSize(holder, session.id, size, this.#ttlMs).catch(async (error) => {
      await this.keepSubscriptions(call, session, isOther);
      throw error;
    });
  }

  /** Renews the subscriptions that pass `test`, and drops the others. */
  async keepSubscriptions(
    call: Call,
    session: Session,
    test: (uri: string) => boolean,
  ): Promise<void> {
    const { records, slots } = this.subscriptions;
    const holder = this.holderOf(call, session);
    const record = await records.update(
      session.id,
      (old) => old && { ...old, uris: old.uris.filter(test) },
    );
    await this.#sizes.setSize(holder, session.id, sizeOf(record?.uris), this.#ttlMs);
    if (record?.uris.length) await slots.acquireSlot(holder, session.id, this.#ttlMs);
    else await slots.releaseSlot(holder, session.id);
  }

  /** Notes that a session is in use, which keeps its records from expiring. Never rejects. */
  async touch(call: Call, session: Session): Promise<void> {
    const { onLogLevelSet, onSubscribe } = this.runtime.options;
    if ((this.#renewAt.get(session.id) ?? 0) > Date.now()) return;
    this.#renewAt.set(session.id, Date.now() + this.renewalMs);
    try {
      const holder = this.holderOf(call, session);
      const level = onLogLevelSet && (await this.#level.records.update(session.id, (same) => same));
      const isSubscribed = onSubscribe && (await this.subscriptions.records.has(session.id));
      if (isSubscribed) await this.keepSubscriptions(call, session, () => true);
      if (level) await this.#level.slots.acquireSlot(holder, session.id, this.#ttlMs);
    } catch (error) {
      // After an outage the next request tries again. A full share is not helped by that.
      if (!isOverLimit(error)) this.#renewAt.delete(session.id);
    }
  }

  holderOf({ caller, tenant }: Call, { owner = ownerOf(caller) }: Session): Holder {
    if (!owner) return this.runtime.isProtected() ? UNKNOWN_CALLERS : NOBODY;
    return { caller: `caller.${owner}`, tenant: tenant && digest(tenant) };
  }
}

export function isOverLimit(error: unknown): boolean {
  return error instanceof Refusal && error.details.limit !== undefined;
}

function sizeOf(uris: readonly string[] = []): number {
  return Math.max(Buffer.byteLength(JSON.stringify(uris)) - FREE_BYTES, 0);
}
