const SWEEP_INTERVAL_MS = 1000;

interface ExpiringSet {
  /** The member that was set last comes last. */
  readonly members: Map<string, { readonly size: number; readonly expiresAt: number }>;
  total: number;
}

/** Named sets whose members have a size and expire. It has no timers: each use sweeps. */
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
    return [...(all ?? [])].filter((member) => this.timeLeft(name, member) > 0);
  }

  timeLeft(name: string, member: string): number {
    return (this.#sets.get(name)?.members.get(member)?.expiresAt ?? 0) - Date.now();
  }

  set(name: string, member: string, size: number, ttlMs: number): void {
    this.delete(name, member);
    if (size === 0) return;
    const set: ExpiringSet = this.#sets.get(name) ?? { members: new Map(), total: 0 };
    set.members.set(member, { size, expiresAt: Date.now() + ttlMs });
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
