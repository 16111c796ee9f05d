import { overLimit, type Refusal } from '../protocol/errors.js';

/** Whom a slot counts against. With no caller and no tenant, it counts only against the server. */
export interface Holder {
  readonly caller?: string;
  readonly tenant?: string;
}

export const NOBODY: Holder = {};

/** On a server with a login, all callers who are not logged in count as one tenant. */
export const UNKNOWN_CALLERS: Holder = { tenant: '\0' };

export type Level = 'caller' | 'tenant' | 'server';

export interface QuotaOptions {
  /** The key in `limits` that a refusal names. */
  readonly limit: string;
  /** What is counted, in the plural, such as `open streams`. */
  readonly unit: string;
  readonly max: number;
  /** A finite number replaces the default share. */
  readonly perCaller?: number;
  readonly perTenant?: number;
  /** A caller's default share is one of this many parts. Default: 3. */
  readonly callerParts?: number;
  readonly retryAfterMs?: number;
}

/**
 * Divides a limit among callers and tenants. By default a caller gets a third, and a tenant half,
 * of what all others leave free. So shares shrink as the server fills, and some room is left for
 * whoever comes next. `LocalQuota` and `SharedQuota` do the counting.
 */
export abstract class Quota {
  readonly max: number;

  constructor(private readonly options: QuotaOptions) {
    this.max = options.max;
  }

  /** The most that may be held at a level, while all others leave `room` free. */
  shareOf(level: Level, room = this.max): number {
    if (level === 'server') return this.max;
    const parts = level === 'caller' ? (this.options.callerParts ?? 3) : 2;
    return this.#fixedShare(level) ?? Math.ceil(room / parts);
  }

  refusal(level: Level, holder: Holder): Refusal {
    const { limit, unit, retryAfterMs } = this.options;
    const fixed = this.#fixedShare(level);
    const option = level === 'caller' ? 'perCaller' : 'perTenant';
    const isKnown = level !== 'server' && holder !== UNKNOWN_CALLERS;
    const reason = {
      caller: `You have ${fixed ?? 'your share of the'} ${unit}`,
      tenant: isKnown
        ? `Your tenant has ${fixed ?? 'its share of the'} ${unit}`
        : `Callers who are not logged in have their share of the ${unit}`,
      server: `The server has room for no more than ${this.max} ${unit}`,
    }[level];
    return overLimit(isKnown ? 429 : 503, fixed ? option : limit, reason, retryAfterMs);
  }

  #fixedShare(level: Level): number | undefined {
    if (level === 'server') return undefined;
    const share = level === 'caller' ? this.options.perCaller : this.options.perTenant;
    return share === Infinity ? undefined : share;
  }
}

/** An amount for each key, such as a caller's calls. It keeps no key whose amount is zero. */
class Tally {
  readonly #amounts = new Map<string, number>();

  get largest(): number {
    let largest = 0;
    for (const amount of this.#amounts.values()) largest = Math.max(largest, amount);
    return largest;
  }

  of(key: string | undefined): number {
    return key === undefined ? 0 : (this.#amounts.get(key) ?? 0);
  }

  add(key: string | undefined, change: number): void {
    if (key === undefined) return;
    const amount = this.of(key) + change;
    if (amount > 0) this.#amounts.set(key, amount);
    else this.#amounts.delete(key);
  }
}

/** A quota that is counted in this process. */
export class LocalQuota extends Quota {
  readonly #tallies = { caller: new Tally(), tenant: new Tally() };
  #held = 0;

  get held(): number {
    return this.#held;
  }

  /** What the busiest caller or tenant holds. */
  largest(level: 'caller' | 'tenant'): number {
    return this.#tallies[level].largest;
  }

  /** Takes `amount`, or gives the level that has no room for it. */
  take(amount: number, holder: Holder, own = 0): Level | undefined {
    const free = this.max - this.#held;
    if (amount > free) return 'server';
    for (const level of ['caller', 'tenant'] as const) {
      const held = this.#tallies[level].of(holder[level]);
      // A holder's only request, which holds `own`, may take all that is free.
      if (this.isSmall(held - own)) continue;
      if (held + amount > this.shareOf(level, held + free)) return level;
    }
    this.count(amount, holder);
    return undefined;
  }

  /** Adds to what a holder has, or subtracts from it, with no check. */
  count(change: number, { caller, tenant }: Holder): void {
    this.#held += change;
    this.#tallies.caller.add(caller, change);
    this.#tallies.tenant.add(tenant, change);
  }

  /** Gives what is held to another holder, or throws a refusal and leaves it where it was. */
  move(amount: number, from: Holder, to: Holder): void {
    this.count(-amount, from);
    const level = this.take(amount, to);
    if (!level) return;
    this.count(amount, from);
    throw this.refusal(level, to);
  }

  isSmall(amount: number): boolean {
    return amount <= 0;
  }
}

/** Counts over all replicas. A member is forgotten when its `ttlMs` has passed. */
export interface SharedCounter {
  /** Takes or renews one of a pool's `size` slots for `member`. False if all are taken. */
  acquireSlot(pool: string, member: string, size: number, ttlMs: number): Promise<boolean>;
  /** Frees the member's slot, if it has one. */
  releaseSlot(pool: string, member: string): Promise<void>;
  /** How many of a pool's slots are taken, for a gauge. */
  countSlots(pool: string): Promise<number>;
  /** Sets a member's size in an index, and gives the index's total. A size of 0 removes it. */
  setSize(index: string, member: string, bytes: number, ttlMs: number): Promise<number>;
}

/**
 * A quota on stored records, by their number (slots) or by their bytes (sizes). A holder's names go
 * into keys, so they must be digests.
 */
export class SharedQuota extends Quota {
  constructor(
    private readonly counter: SharedCounter,
    private readonly name: string,
    options: QuotaOptions,
  ) {
    super(options);
  }

  countSlots(): Promise<number> {
    return this.counter.countSlots(this.name);
  }

  totalSize(): Promise<number> {
    return this.counter.setSize(this.name, 'none', 0, 1);
  }

  /** Takes or renews a member's slot, or throws a refusal. Shares of slots are parts of `max`. */
  async acquireSlot(holder: Holder, member: string, ttlMs: number): Promise<void> {
    const taken: string[] = [];
    for (const [level, pool] of this.#keysOf(holder)) {
      const size = this.shareOf(level);
      if (size === Infinity) continue;
      if (!(await this.counter.acquireSlot(pool, member, size, ttlMs))) {
        await Promise.all(taken.map((each) => this.counter.releaseSlot(each, member)));
        throw this.refusal(level, holder);
      }
      taken.push(pool);
    }
  }

  /** Never rejects, since a slot that can't be released now expires. */
  async releaseSlot(holder: Holder, member: string): Promise<void> {
    const pools = this.#keysOf(holder);
    await Promise.allSettled(pools.map(([, pool]) => this.counter.releaseSlot(pool, member)));
  }

  /** Counts a member as it is stored, with no check. Never rejects. */
  async setSize(holder: Holder, member: string, bytes: number, ttlMs: number): Promise<void> {
    await Promise.allSettled(
      this.#keysOf(holder).map(([, index]) => this.counter.setSize(index, member, bytes, ttlMs)),
    );
  }

  /**
   * Counts a member that is about to be stored, and throws a refusal if it does not fit. It is
   * counted even then, so that members which arrive together see each other: `setSize` undoes that.
   * With `leaveRoom`, the holder's other members must have the room to double.
   */
  async acquireSize(
    holder: Holder,
    member: string,
    bytes: number,
    ttlMs: number,
    leaveRoom = false,
  ): Promise<void> {
    const totals: { level: Level; held: number }[] = [];
    for (const [level, index] of this.#keysOf(holder)) {
      const held = await this.counter.setSize(index, member, bytes, ttlMs);
      // A burst that can't fit its own share must not be counted where others would see it.
      if (held > this.shareOf(level)) throw this.refusal(level, holder);
      totals.push({ level, held });
    }
    const free = this.max - (totals.at(-1)?.held ?? 0);
    for (const { level, held } of totals) {
      const isOwn = level !== 'server' || totals.length === 1;
      const wanted = leaveRoom && isOwn ? 2 * held - bytes : held;
      if (wanted > this.shareOf(level, held + free)) throw this.refusal(level, holder);
    }
  }

  /** The keys that a holder counts under, from the narrowest. */
  #keysOf(holder: Holder): [Level, string][] {
    const { name } = this;
    const keys: [Level, string][] = holder.caller ? [['caller', `${name}.${holder.caller}`]] : [];
    if (holder === UNKNOWN_CALLERS) keys.push(['tenant', `${name}.unknown`]);
    else if (holder.tenant) keys.push(['tenant', `${name}.tenant.${holder.tenant}`]);
    return [...keys, ['server', name]];
  }
}
