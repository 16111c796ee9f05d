import { Records } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import { ownerOf } from '../../call/caller.js';
import type { Session } from '../../call/exchange.js';
import { type Holder, NOBODY, UNKNOWN_CALLERS } from '../../limits/quota.js';
import { SharedQuota } from '../../limits/shared-quota.js';
import type { Runtime } from '../../methods/runtime.js';
import { Refusal } from '../../protocol/errors.js';
import type { McpLogLevel } from '../../protocol/log-level.js';
import { digest } from '../../protocol/seal.js';
import { checkSubscriptions } from '../open-stream.js';

/** Forgetting that a session was renewed costs only an early renewal. */
const REMEMBERED_RENEWALS = 20_000;
/** A record of up to this size is covered by its slot. */
const FREE_BYTES = 512;

export interface Subscriptions {
  readonly tenant?: string;
  readonly uris: readonly string[];
}

/** What sessions store: that one has ended, its log level and its subscriptions. */
export class SessionRecords {
  /** How often a session that is in use has its records renewed. */
  readonly renewalMs: number;
  readonly #ttlMs: number;
  readonly #slots: Record<'ended' | 'level' | 'subscriptions', SharedQuota>;
  readonly #sizes: SharedQuota;
  readonly #ended: Records<{ expiresAt: number }>;
  readonly #levels: Records<{ level: McpLogLevel }>;
  readonly #subscriptions: Records<Subscriptions>;
  readonly #renewed = new Set<string>();
  #renewedUntil = 0;

  constructor(
    private readonly runtime: Pick<
      Runtime,
      'options' | 'limits' | 'store' | 'usage' | 'isProtected'
    >,
  ) {
    const { store, limits, usage } = runtime;
    this.renewalMs = limits.idleSessionMs / 8;
    // The time between renewals is added, so that no record expires before it has been idle.
    const ttlMs = Math.min(limits.sessionMs, limits.idleSessionMs + this.renewalMs);
    this.#ttlMs = ttlMs;
    // The delay is a guess, because a session may end at any time.
    const retryAfterMs = Math.min(ttlMs, 60_000);
    const slots = (kind: string): SharedQuota =>
      new SharedQuota(store, kind, {
        limit: 'sessionRecords',
        unit: `sessions with a stored "${kind}" record`,
        max: limits.sessionRecords,
        callerParts: 10,
        retryAfterMs,
      });
    this.#slots = {
      ended: slots('ended'),
      level: slots('level'),
      subscriptions: slots('subscriptions'),
    };
    this.#sizes = new SharedQuota(store, 'subscriptions', {
      limit: 'heldBytes',
      unit: 'bytes of stored subscriptions',
      max: limits.heldBytes / 4,
      retryAfterMs,
    });
    usage.offerLimit('sessionRecords', limits.sessionRecords, async () =>
      Math.max(...(await Promise.all(Object.values(this.#slots).map((each) => each.countSlots())))),
    );
    this.#ended = new Records(store, 'ended', ({ expiresAt }) => expiresAt - Date.now());
    this.#levels = new Records(store, 'level', () => ttlMs);
    // An empty record expires at once, which unlike a delete can't undo another writer's change.
    this.#subscriptions = new Records(store, 'subscriptions', ({ uris }) =>
      uris.length > 0 ? ttlMs : 1,
    );
  }

  /** The token is checked on every request, so this check may be skipped while the store is down. */
  hasEnded(id: string): Promise<boolean> {
    return this.#ended.has(id).catch(() => false);
  }

  /** This record can't expire when idle, or the session would open again. */
  async markEnded(call: Call, session: Session): Promise<void> {
    const { id, expiresAt } = session;
    await this.#slots.ended
      .acquireSlot(this.holderOf(call, session), session.id, expiresAt - Date.now())
      .catch((error) => {
        const limit = error instanceof Refusal && error.details.limit;
        if (!limit) throw error;
        // The specification has 405 for a server that does not let a client end its session.
        const message = 'No more sessions can be ended for now (limits.sessionRecords).';
        throw new Refusal(405, message, { headers: { Allow: 'GET, POST' }, limit });
      });
    await this.#ended.write(id, { expiresAt });
  }

  /** Frees what an ended session had stored. */
  async forget(call: Call, session: Session): Promise<void> {
    const { onLogLevelSet, onSubscribe } = this.runtime.options;
    const holder = this.holderOf(call, session);
    if (onLogLevelSet) {
      await this.#levels.delete(session.id);
      await this.#slots.level.releaseSlot(holder, session.id);
    }
    if (!onSubscribe) return;
    await this.#subscriptions.delete(session.id);
    await this.#slots.subscriptions.releaseSlot(holder, session.id);
    await this.#sizes.setSize(holder, session.id, 0, 0);
  }

  async logLevelOf(id: string): Promise<McpLogLevel | undefined> {
    return (await this.#levels.read(id))?.level;
  }

  async setLogLevel(call: Call, session: Session, level: McpLogLevel): Promise<void> {
    await this.#slots.level.acquireSlot(this.holderOf(call, session), session.id, this.#ttlMs);
    await this.#levels.write(session.id, { level });
  }

  async subscriptionsOf(id: string): Promise<Subscriptions | undefined> {
    return this.runtime.options.onSubscribe ? this.#subscriptions.read(id) : undefined;
  }

  async subscribe(call: Call, session: Session, uri: string): Promise<void> {
    const { tenant } = call;
    const holder = this.holderOf(call, session);
    await this.#slots.subscriptions.acquireSlot(holder, session.id, this.#ttlMs);
    const record = await this.#subscriptions.update(session.id, (old) => {
      // What one tenant was allowed to follow says nothing about another.
      const kept = old && (old.tenant === undefined || old.tenant === tenant) ? old.uris : [];
      const uris = [...kept.filter((each) => each !== uri), uri];
      checkSubscriptions(uris, this.runtime.limits);
      return { tenant, uris };
    });
    // The size is known only once the change is made, so one that does not fit is taken back.
    if (sizeOf(record) === 0) return;
    await this.#sizes
      .acquireSize(holder, session.id, sizeOf(record), this.#ttlMs)
      .catch(async (error: unknown) => {
        await this.unsubscribe(call, session, uri);
        throw error;
      });
  }

  async unsubscribe(call: Call, session: Session, uri: string): Promise<void> {
    const record = await this.#subscriptions.update(
      session.id,
      (old) => old && { ...old, uris: old.uris.filter((each) => each !== uri) },
    );
    const holder = this.holderOf(call, session);
    await this.#sizes.setSize(holder, session.id, sizeOf(record), this.#ttlMs);
    if (record?.uris.length === 0) await this.#slots.subscriptions.releaseSlot(holder, session.id);
  }

  /** Notes that a session is in use, which keeps its records from expiring. Never rejects. */
  touch(call: Call, session: Session): Promise<unknown> | undefined {
    const { onLogLevelSet, onSubscribe } = this.runtime.options;
    if (!onLogLevelSet && !onSubscribe) return undefined;
    if (Date.now() >= this.#renewedUntil || this.#renewed.size >= REMEMBERED_RENEWALS) {
      this.#renewed.clear();
      this.#renewedUntil = Date.now() + this.renewalMs;
    }
    if (this.#renewed.has(session.id)) return undefined;
    this.#renewed.add(session.id);
    return this.#renew(call, session).catch((error: unknown) => {
      // After an outage the next request tries again. A full share is not helped by that.
      if (!(error instanceof Refusal && error.details.limit)) this.#renewed.delete(session.id);
    });
  }

  async #renew(call: Call, session: Session): Promise<void> {
    const { onLogLevelSet, onSubscribe } = this.runtime.options;
    const level = onLogLevelSet && (await this.#levels.update(session.id, (same) => same));
    const record = onSubscribe && (await this.#subscriptions.update(session.id, (same) => same));
    const holder = this.holderOf(call, session);
    if (level) await this.#slots.level.acquireSlot(holder, session.id, this.#ttlMs);
    if (!record?.uris.length) return;
    await this.#slots.subscriptions.acquireSlot(holder, session.id, this.#ttlMs);
    await this.#sizes.setSize(holder, session.id, sizeOf(record), this.#ttlMs);
  }

  holderOf({ caller, tenant }: Call, { owner = ownerOf(caller) }: Session): Holder {
    if (!owner) return this.runtime.isProtected() ? UNKNOWN_CALLERS : NOBODY;
    return { caller: `caller.${owner}`, tenant: tenant && digest(tenant) };
  }
}

function sizeOf(record: Subscriptions | undefined): number {
  return Math.max(Buffer.byteLength(JSON.stringify(record?.uris ?? [])) - FREE_BYTES, 0);
}
