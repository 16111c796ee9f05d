import { SetMap } from '../call/set-map.js';
import type { McpBackplane } from './backplane.js';
import { ExpiringSets } from './expiring-sets.js';
import { PART_KIND } from './store.js';

/** What a map entry costs beyond its text. */
const OVERHEAD_BYTES = 128;

/** The backplane of a single process. It has no timers: writes sweep out what has expired. */
export class MemoryBackplane implements McpBackplane {
  readonly shared = false;
  #subscribers = new SetMap<string, (message: string) => void>();
  /** A set for each kind of key. */
  readonly #keys = new ExpiringSets();
  readonly #counters = new ExpiringSets();

  /** A key's kind is its text up to the first colon. One full kind leaves the others alone. */
  constructor(private readonly maxBytesPerKind: number) {}

  async publish(topic: string, message: string): Promise<void> {
    for (const subscriber of this.#subscribers.of(topic)) subscriber(message);
  }

  async subscribe(topic: string, onMessage: (message: string) => void): Promise<void> {
    this.#subscribers.add(topic, onMessage);
  }

  async get(key: string): Promise<string | undefined> {
    return this.#keys.get(kindOf(key), key)?.value;
  }

  async set(key: string, value: string, ttlMs: number): Promise<void> {
    const kind = kindOf(key);
    const bytes = key.length + Buffer.byteLength(value) + OVERHEAD_BYTES;
    const growth = bytes - (this.#keys.get(kind, key)?.size ?? 0);
    const isFull = this.#keys.total(kind) + growth > this.maxBytesPerKind;
    if (isFull && growth > 0 && kind !== PART_KIND) {
      throw new Error(`The in-process store of "${kind}" is full (limits.heldBytes).`);
    }
    this.#keys.set(kind, key, bytes, ttlMs, value);
  }

  async swap(
    key: string,
    expected: string | undefined,
    value: string,
    ttlMs: number,
  ): Promise<boolean> {
    if (this.#keys.get(kindOf(key), key)?.value !== expected) return false;
    await this.set(key, value, ttlMs);
    return true;
  }

  async delete(key: string): Promise<void> {
    this.#keys.delete(kindOf(key), key);
  }

  async acquireSlot(pool: string, member: string, size: number, ttlMs: number): Promise<boolean> {
    const counters = this.#counters;
    if (counters.total(pool) >= size && !counters.get(pool, member)) return false;
    counters.set(pool, member, 1, ttlMs);
    return true;
  }

  async releaseSlot(pool: string, member: string): Promise<void> {
    this.#counters.delete(pool, member);
  }

  async countSlots(pool: string): Promise<number> {
    return this.#counters.total(pool);
  }

  async setSize(index: string, member: string, bytes: number, ttlMs: number): Promise<number> {
    this.#counters.set(index, member, bytes, ttlMs);
    return this.#counters.total(index);
  }

  async close(): Promise<void> {
    this.#subscribers = new SetMap();
  }
}

function kindOf(key: string): string {
  return key.slice(0, Math.max(key.indexOf(':'), 0));
}
