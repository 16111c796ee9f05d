import { LRUCache } from 'lru-cache';

/** An LRU cache whose entries may expire earlier than was known when they were added. */
export class TokenCache<T extends object> {
  readonly #entries: LRUCache<string, T> | undefined;

  constructor(
    size: number,
    private readonly expiryOf: (entry: T) => number,
  ) {
    // With `max`, the cache would allocate all of its slots at once.
    if (size > 0) this.#entries = new LRUCache({ maxSize: size, sizeCalculation: () => 1 });
  }

  get(token: string): T | undefined {
    const entry = this.#entries?.get(token);
    return entry && Date.now() < this.expiryOf(entry) ? entry : undefined;
  }

  delete(token: string): void {
    this.#entries?.delete(token);
  }

  set(token: string, entry: T): void {
    this.#entries?.set(token, entry);
  }
}
