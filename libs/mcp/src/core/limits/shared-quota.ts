import { type Holder, type Level, Quota, type QuotaOptions, UNKNOWN_CALLERS } from './quota.js';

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
