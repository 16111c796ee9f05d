import type { Call } from '../call/call.js';
import { SetMap } from '../call/set-map.js';
import { EvictingQuota } from '../limits/evicting-quota.js';

/** Whose a value is, and for how long it is kept. */
interface Ownership {
  readonly key: string;
  readonly tenant: string | undefined;
  readonly ttlMs: number;
}

/** A value that is being built, or is kept. */
interface Item<T> {
  /** Gives nothing if the call that was building has been stopped. */
  readonly outcome: Promise<T | undefined>;
  value?: T;
  expiresAt: number;
  drop: () => void;
}

/** Keeps what providers gave. Past `capacity` in the sum of sizes, the largest tenant loses its oldest. */
export class ProviderCache<T> {
  readonly #items = new Map<string, Item<T>>();
  /** Lets one tenant's values be dropped without a look at any other's. */
  readonly #byTenant = new SetMap<string | undefined, Item<T>>();
  readonly #quota: EvictingQuota;

  constructor(
    capacity: number,
    private readonly sizeOf: (value: T) => number,
  ) {
    this.#quota = new EvictingQuota(capacity);
  }

  peek(key: string): T | undefined {
    return this.#fresh(key)?.value;
  }

  /** Concurrent calls share one build. If the call that builds is stopped, another takes over. */
  async get(owner: Ownership, call: Pick<Call, 'onStop'>, build: () => Promise<T>): Promise<T> {
    const { key, tenant, ttlMs } = owner;
    const known = this.#fresh(key);
    if (known) return (await known.outcome) ?? this.get(owner, call, build);
    this.#items.get(key)?.drop();
    const built = build();
    const stopped = new Promise<undefined>((resolve) => call.onStop(() => resolve(undefined)));
    const forget = (): void => {
      if (this.#items.get(key) === item) this.#items.delete(key);
      this.#byTenant.delete(tenant, item);
    };
    const outcome = Promise.race([built, stopped]);
    const item: Item<T> = { outcome, expiresAt: Infinity, drop: forget };
    this.#items.set(key, item);
    this.#byTenant.add(tenant, item);
    outcome.then((value) => {
      if (!value || this.#items.get(key) !== item) return forget();
      item.drop = this.#quota.add(this.sizeOf(value), { tenant: tenant ?? key }, forget, ttlMs);
      item.value = value;
      item.expiresAt = Date.now() + ttlMs;
    }, forget);
    return (await outcome) ?? built;
  }

  /** Drops everything, or what may be one tenant's. A build that has begun is not kept either. */
  drop(tenant?: string): void {
    const tenants = tenant === undefined ? [...this.#byTenant.keys()] : [tenant, undefined];
    for (const each of tenants) for (const item of this.#byTenant.of(each)) item.drop();
  }

  #fresh(key: string): Item<T> | undefined {
    const item = this.#items.get(key);
    return item && item.expiresAt > Date.now() ? item : undefined;
  }
}
