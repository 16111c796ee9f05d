const SWEEP_INTERVAL_MS = 1000;

interface Member {
  readonly size: number;
  readonly expiresAt: number;
  readonly value: string | undefined;
}

interface ExpiringSet {
  /** The member that was set last comes last. */
  readonly members: Map<string, Member>;
  total: number;
}

/** Named sets whose members have a size, may hold a text, and expire. It has no timers: `total` sweeps. */
export class ExpiringSets {
  readonly #sets = new Map<string, ExpiringSet>();
  #nextSweep = 0;

  /** The sum of the sizes in a set. */
  total(name: string): number {
    const now = Date.now();
    const isSweep = now >= this.#nextSweep;
    if (isSweep) this.#nextSweep = now + SWEEP_INTERVAL_MS;
    for (const each of isSweep ? this.#sets.keys() : [name]) {
      for (const [member, { expiresAt }] of this.#sets.get(each)?.members ?? []) {
        if (expiresAt <= now) this.delete(each, member);
        else if (!isSweep) break;
      }
    }
    return this.#sets.get(name)?.total ?? 0;
  }

  members(name: string): string[] {
    const all = this.total(name) > 0 ? this.#sets.get(name)?.members.keys() : undefined;
    return [...(all ?? [])].filter((member) => this.get(name, member));
  }

  get(name: string, member: string): Member | undefined {
    const found = this.#sets.get(name)?.members.get(member);
    return found && found.expiresAt > Date.now() ? found : undefined;
  }

  timeLeft(name: string, member: string): number {
    return (this.get(name, member)?.expiresAt ?? 0) - Date.now();
  }

  set(name: string, member: string, size: number, ttlMs: number, value?: string): void {
    this.delete(name, member);
    if (size === 0) return;
    const set: ExpiringSet = this.#sets.get(name) ?? { members: new Map(), total: 0 };
    set.members.set(member, { size, expiresAt: Date.now() + ttlMs, value });
    set.total += size;
    this.#sets.set(name, set);
  }

  delete(name: string, member: string): void {
    const set = this.#sets.get(name);
    if (!set) return;
    set.total -= set.members.get(member)?.size ?? 0;
    set.members.delete(member);
    if (set.members.size === 0) this.#sets.delete(name);
  }
}
