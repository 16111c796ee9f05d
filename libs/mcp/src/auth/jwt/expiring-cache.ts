import { LRUCache } from 'lru-cache';
import { SingleFlight } from '../../core/call/single-flight.js';
import type { MaybePromise } from '../../core/protocol/json.js';

/** An LRU cache whose callers share a running load. Only what is found takes room in it. */
export class ExpiringCache<T extends object> {
  readonly #entries: LRUCache<string, T> | undefined;
  readonly #loads = new SingleFlight<T | undefined>();

  constructor(
    maxSize: number,
    /** It is asked on each use, since an entry may expire earlier than was known when it was added. */
    private readonly expiryOf: (entry: T) => number,
    /** No caller joins a load that is older than this. */
    private readonly shareMs = Infinity,
  ) {
    // With `max`, the cache would allocate all of its slots at once.
    if (maxSize > 0) this.#entries = new LRUCache({ maxSize, sizeCalculation: () => 1 });
  }

  get runningLoads(): number {
    return this.#loads.size;
  }

  /** Gives a cached entry at once, and otherwise what `load` finds. */
  get(key: string, load: (key: string) => Promise<T | undefined>): MaybePromise<T | undefined> {
    const now = Date.now();
    const cached = this.#entries?.get(key);
    if (cached && now < this.expiryOf(cached)) return cached;
    return this.#loads.run(`${Math.floor(now / this.shareMs)} ${key}`, async () => {
      const entry = await load(key);
      if (entry) this.#entries?.set(key, entry);
      return entry;
    });
  }
}
