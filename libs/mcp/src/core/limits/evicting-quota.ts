import type { Holder } from './quota.js';

/** A full quota is emptied to this part of its limit, so that it is seldom sorted. */
const FILL = 0.9;

interface Item {
  readonly bytes: number;
  readonly expiresAt: number;
  /** The groups that count it, from the server to its caller. */
  readonly groups: readonly Group[];
  readonly onDrop: (isEarly: boolean) => void;
}

class Group {
  readonly members = new Map<string, Group>();
  /** Oldest first. */
  readonly items = new Set<Item>();
  bytes = 0;

  constructor(readonly key: string) {}

  member(key: string): Group {
    const member = this.members.get(key) ?? new Group(key);
    this.members.set(key, member);
    return member;
  }
}

/**
 * A quota on what is kept in this process and can't be refused. When it is full, the tenants that
 * hold the most lose their oldest items, and within a tenant the callers that hold the most.
 */
export class EvictingQuota {
  readonly #server = new Group('');

  constructor(
    readonly max: number,
    private readonly ttlMs = Infinity,
  ) {}

  /** `onDrop` is told whether the item has to go before its time. Gives a way to drop it now. */
  add(bytes: number, holder: Holder, onDrop: Item['onDrop'], ttlMs = this.ttlMs): () => void {
    const { caller = '', tenant = caller } = holder;
    const server = this.#server;
    this.dropExpired();
    if (server.bytes + bytes > this.max) this.#shrink(server, this.max * FILL - bytes);
    const ofTenant = server.member(tenant);
    const groups = [server, ofTenant, ofTenant.member(caller)];
    const item = { bytes, expiresAt: Date.now() + ttlMs, groups, onDrop };
    for (const group of groups) group.bytes += bytes;
    server.items.add(item);
    ofTenant.member(caller).items.add(item);
    return () => this.#drop(item, true);
  }

  dropExpired(): void {
    for (const item of this.#server.items) {
      if (item.expiresAt > Date.now()) return;
      this.#drop(item, false);
    }
  }

  #shrink(group: Group, target: number): void {
    if (group.members.size === 0) {
      for (const item of group.items) {
        if (group.bytes <= target) return;
        this.#drop(item, true);
      }
    }
    // Each member may keep an equal part of what the smaller ones leave. Of equals, the oldest loses.
    const members = [...group.members.values()].reverse().sort((a, b) => a.bytes - b.bytes);
    let [room, sharers] = [target, members.length];
    for (const { bytes } of members) {
      if (bytes > room / sharers) break;
      room -= bytes;
      sharers--;
    }
    for (const member of members.reverse()) {
      const excess = group.bytes - target;
      if (excess > 0) this.#shrink(member, Math.max(room / sharers, member.bytes - excess));
    }
  }

  #drop(item: Item, isEarly: boolean): void {
    item.groups.forEach((group, depth) => {
      group.items.delete(item);
      group.bytes -= item.bytes;
      if (group.bytes === 0) item.groups[depth - 1]?.members.delete(group.key);
    });
    item.onDrop(isEarly);
  }
}
