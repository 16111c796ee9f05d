import { Tally } from '../limits/quota.js';
import type { McpBackplane } from './backplane.js';
import { ExpiringSets } from './expiring-sets.js';
import { PART_KIND } from './store.js';

/** What a map entry costs beyond its text. */
const OVERHEAD_BYTES = 128;
const SWEEP_INTERVAL_MS = 1000;

interface Item {
  readonly value: string;
  readonly bytes: number;
  readonly expiresAt: number;
}

/** The backplane of a single process. It has no timers: writes sweep out what has expired. */
export class MemoryBackplane implements McpBackplane {
  readonly shared = false;
  readonly #subscribers = new Map<string, ((message: string) => void)[]>();
  readonly #items = new Map<string, Item>();
  readonly #counters = new ExpiringSets();
  readonly #bytesByKind = new Tally();
  #nextSweep = 0;

  /** A key's kind is its text up to the first colon. One full kind leaves the others alone. */
  constructor(private readonly maxBytesPerKind: number) {}

  async publish(topic: string, message: string): Promise<void> {
    for (const subscriber of this.#subscribers.get(topic) ?? []) subscriber(message);
  }

  async subscribe(topic: string, onMessage: (message: string) => void): Promise<void> {
    this.#subscribers.set(topic, [...(this.#subscribers.get(topic) ?? []), onMessage]);
  }

  async get(key: string): Promise<string | undefined> {
    return this.#read(key);
  }

  async set(key: string, value: string, ttlMs: number): Promise<void> {
    this.#write(key, value, ttlMs);
  }

  async swap(
    key: string,
    expected: string | undefined,
    value: string,
    ttlMs: number,
  ): Promise<boolean> {
    if (this.#read(key) !== expected) return false;
    this.#write(key, value, ttlMs);
    return true;
  }

  async delete(key: string): Promise<void> {
    this.#remove(key);
  }

  async acquireSlot(pool: string, member: string, size: number, ttlMs: number): Promise<boolean> {
    const counters = this.#counters;
    if (counters.total(pool) >= size && counters.timeLeft(pool, member) <= 0) return false;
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
    this.#subscribers.clear();
  }

  #read(key: string): string | undefined {
    const item = this.#items.get(key);
    return item && item.expiresAt > Date.now() ? item.value : undefined;
  }

  #write(key: string, value: string, ttlMs: number): void {
    this.#sweep();
    const old = this.#items.get(key);
    const bytes = sizeOf(key, value);
    const growth = bytes - (old?.bytes ?? 0);
    const kind = kindOf(key);
    const isFull = growth > 0 && this.#bytesByKind.of(kind) + growth > this.maxBytesPerKind;
    if (isFull && kind !== PART_KIND) {
      throw new Error(`The in-process store of "${kind}" is full (limits.heldBytes).`);
    }
    this.#bytesByKind.add(kind, growth);
    this.#items.set(key, { value, bytes, expiresAt: Date.now() + ttlMs });
  }

  #remove(key: string): void {
    const item = this.#items.get(key);
    if (item && this.#items.delete(key)) this.#bytesByKind.add(kindOf(key), -item.bytes);
  }

  #sweep(): void {
    const now = Date.now();
    if (now < this.#nextSweep) return;
    this.#nextSweep = now + SWEEP_INTERVAL_MS;
    for (const [key, { expiresAt }] of this.#items) if (expiresAt <= now) this.#remove(key);
  }
}

function kindOf(key: string): string {
  return key.slice(0, Math.max(key.indexOf(':'), 0));
}

function sizeOf(key: string, value: string): number {
  return key.length + Buffer.byteLength(value) + OVERHEAD_BYTES;
}
