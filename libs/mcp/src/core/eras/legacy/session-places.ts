import type { Store } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import { ownerOf } from '../../call/caller.js';
import type { Session } from '../../call/exchange.js';
import type { Limits } from '../../call/limits.js';
import { overLimit } from '../../protocol/errors.js';
import { digest } from '../../protocol/seal.js';

/** A record of up to this size is covered by its place. What is beyond it is counted in blocks. */
const FREE_BYTES = 512;
const BLOCK_BYTES = 4096;
/** The `Retry-After` of a refusal. It is a guess, since nobody knows when a session will end. */
const RETRY_MS = 60_000;

const RECORD_KINDS = ['ended', 'level', 'subscriptions'] as const;
type RecordKind = (typeof RECORD_KINDS)[number];

/** A part of all places, or of all bytes, that one caller or one tenant may take. */
interface Share {
  readonly pool: string;
  readonly places: number;
  readonly bytes: number;
  readonly status: 429 | 503;
  readonly holder: string;
}

/** Counts what sessions store, over all replicas: in all, for each caller and for each tenant. */
export class SessionPlaces {
  constructor(
    private readonly store: Store,
    private readonly limits: Limits,
    /** On a server with no login, callers can't be told apart, and there are no shares. */
    private readonly isProtected: () => boolean,
  ) {}

  /** How many places the fullest kind has taken, if the backplane can tell. */
  async most(): Promise<number | undefined> {
    const counts = await Promise.all(RECORD_KINDS.map((kind) => this.store.count(kind)));
    return counts.every((count) => count !== undefined) ? Math.max(...counts) : undefined;
  }

  /** Takes or renews the session's place for a record of this kind, or throws a refusal. */
  async take(kind: RecordKind, call: Call, session: Session, ttlMs: number): Promise<void> {
    const all = { pool: '', places: this.limits.sessionRecords, holder: 'The server has' };
    const taken: string[] = [];
    for (const share of [...this.#sharesOf(call, session), { ...all, status: 503 as const }]) {
      const pool = kind + share.pool;
      if (!(await this.store.claim(pool, session.id, share.places, ttlMs))) {
        await Promise.all(taken.map((each) => this.store.release(each, session.id)));
        const reason = `${share.holder} ${share.places} sessions with a stored "${kind}" record`;
        throw overLimit(share.status, 'sessionRecords', reason, Math.min(ttlMs, RETRY_MS));
      }
      taken.push(pool);
    }
  }

  async free(kind: RecordKind, call: Call, session: Session): Promise<void> {
    const pools = [kind, ...this.#sharesOf(call, session).map(({ pool }) => kind + pool)];
    await Promise.all(pools.map((pool) => this.store.release(pool, session.id)));
  }

  /** Counts a record that went from one size to another. Throws a refusal if it has grown too much. */
  async resize(
    call: Call,
    session: Session,
    [from, to]: readonly [number, number],
    ttlMs: number,
  ): Promise<void> {
    const [before, now] = [blocksFor(from), blocksFor(to)];
    const members: string[] = [];
    for (let block = Math.min(before, now); block < Math.max(before, now); block++) {
      members.push(`${session.id}.${block}`);
    }
    if (members.length === 0) return;
    for (const { pool, bytes, status, holder } of this.#sharesOf(call, session)) {
      const size = Math.ceil(bytes / BLOCK_BYTES);
      const change = (member: string): Promise<unknown> =>
        now < before
          ? this.store.release(`blocks${pool}`, member)
          : this.store.claim(`blocks${pool}`, member, size, ttlMs);
      if (!(await Promise.all(members.map(change))).includes(false)) continue;
      const reason = `${holder} ${Math.ceil(bytes)} bytes of stored subscriptions`;
      throw overLimit(status, 'heldBytes', reason, Math.min(ttlMs, RETRY_MS));
    }
  }

  #sharesOf({ caller, tenant }: Call, { owner }: Session): Share[] {
    const { sessionRecords, heldBytes } = this.limits;
    const one = { places: Math.ceil(sessionRecords / 10), bytes: heldBytes / 32 };
    const many = { places: Math.ceil(sessionRecords / 2), bytes: heldBytes / 16 };
    const known = owner ?? ownerOf(caller);
    if (!known) {
      const holder = 'Callers who are not logged in have';
      return this.isProtected() ? [{ ...many, pool: '.unknown', status: 503, holder }] : [];
    }
    const own: Share = { ...one, pool: `.caller.${known}`, status: 429, holder: 'You have' };
    if (tenant === undefined) return [own];
    const pool = `.tenant.${digest(tenant)}`;
    return [own, { ...many, pool, status: 429, holder: 'Your tenant has' }];
  }
}

function blocksFor(bytes: number): number {
  return Math.ceil(Math.max(bytes - FREE_BYTES, 0) / BLOCK_BYTES);
}
