import type { Call } from '../call/call.js';
import { SetMap } from '../call/set-map.js';
import { EvictingQuota } from '../limits/evicting-quota.js';

/** Whose a value is, and for how long it is kept. */
export interface Ownership {
  readonly key: string;
  readonly tenant: string | undefined;
  readonly ttlMs: number;
}

interface Kept<T> {
  readonly expiresAt: number;
  readonly value: T;
  readonly drop: () => void;
}

interface Build<T> {
  readonly tenant: string | undefined;
  /** Gives nothing if the call that was building has been stopped. */
  readonly outcome: Promise<T | undefined>;
}

/** Keeps what providers gave. Past `capacity` in the sum of sizes, the largest tenant loses its oldest. */
export class ProviderCache<T> {
  readonly #kept = new Map<string, Kept<T>>();
  readonly #quota: EvictingQuota;
  /** Lets one tenant's values be dropped without a look at any other's. */
  readonly #keysByTenant = new SetMap<string | undefined, string>();
  readonly #builds = new Map<string, Build<T>>();

  constructor(
    capacity: number,
    private readonly sizeOf: (value: T) => number,
  ) {
    this.#quota = new EvictingQuota(capacity);
  }

  peek(key: string): T | undefined {
    const kept = this.#kept.get(key);
    return kept && kept.expiresAt > Date.now() ? kept.value : undefined;
  }

  /** Concurrent calls share one build. If the call that builds is stopped, another takes over. */
  async get(owner: Ownership, call: Pick<Call, 'onStop'>, build: () => Promise<T>): Promise<T> {
    const { key, tenant } = owner;
    for (;;) {
      const running = this.#builds.get(key);
      const value = this.peek(key) ?? (running && (await running.outcome));
      if (value) return value;
      if (!running) break;
    }
    const built = build();
    const stopped = new Promise<undefined>((resolve) => call.onStop(() => resolve(undefined)));
    const outcome = Promise.race([built, stopped]).then(
      (value) => {
        if (this.#leave(key, outcome) && value) this.#keep(owner, value);
        return value;
      },
      (error: unknown) => {
        this.#leave(key, outcome);
        throw error;
      },
    );
    this.#builds.set(key, { tenant, outcome });
    return (await outcome) ?? built;
  }

  /** Drops everything, or what may be one tenant's. A build that has begun is not kept either. */
  drop(tenant: string | undefined): void {
    if (tenant === undefined) this.#kept.forEach(({ drop }) => drop());
    const keys = [...this.#keysByTenant.of(tenant), ...this.#keysByTenant.of(undefined)];
    for (const key of keys) this.#kept.get(key)?.drop();
    for (const [key, { tenant: owner }] of this.#builds) {
      if (tenant === undefined || owner === undefined || owner === tenant) this.#builds.delete(key);
    }
  }

  /** Says whether the build was still wanted. */
  #leave(key: string, outcome: Build<T>['outcome']): boolean {
    return this.#builds.get(key)?.outcome === outcome && this.#builds.delete(key);
  }

  #keep({ key, tenant, ttlMs }: Ownership, value: T): void {
    this.#kept.get(key)?.drop();
    const forget = (): void => {
      this.#kept.delete(key);
      this.#keysByTenant.delete(tenant, key);
    };
    const drop = this.#quota.add(this.sizeOf(value), { tenant: tenant ?? key }, forget, ttlMs);
    this.#kept.set(key, { value, drop, expiresAt: Date.now() + ttlMs });
    this.#keysByTenant.add(tenant, key);
  }
}
