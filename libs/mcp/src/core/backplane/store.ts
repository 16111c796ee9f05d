import { type Log, throttledLog } from '../call/log.js';
import { tryLater } from '../protocol/errors.js';
import type { MaybePromise } from '../protocol/json.js';
import { checkMethods } from '../protocol/rules.js';
import type { McpBackplane } from './backplane.js';
import { KeyedMutex } from './keyed-mutex.js';

/** The version of every published event, and of each kind of record that states no other. */
export const FORMAT_VERSION = 1;

/** A pool of slots or an index of sizes holds only ids and numbers, so its version is in its key. */
const COUNTER_VERSION = 1;

/** The kind of key that holds a large value of a record. Its owner bounds these with a quota. */
export const PART_KIND = 'part';

export const KEY_METHODS = ['get', 'set', 'swap', 'delete'] as const;
const COUNTER_METHODS = ['acquireSlot', 'releaseSlot', 'countSlots', 'setSize'] as const;
const METHODS = ['publish', 'subscribe', ...KEY_METHODS, ...COUNTER_METHODS, 'close'] as const;

/** One server's part of a backplane. Turns its failures into 503. */
export class Store {
  readonly #report: (error: unknown) => void;

  constructor(
    readonly backplane: McpBackplane,
    private readonly namespace: string,
    log: Log,
  ) {
    checkMethods(backplane, 'McpBackplane', METHODS);
    this.#report = throttledLog(log, 'The backplane failed, and requests that need it get 503');
  }

  /** Every `id` is one that the server made, so no client's text ends up in a key. */
  key(kind: string, id: string): string {
    return `${kind}:${this.namespace}:${id}`;
  }

  async attempt<T>(operation: (backplane: McpBackplane) => Promise<T>): Promise<T> {
    try {
      return await operation(this.backplane);
    } catch (error) {
      this.#report(error);
      const isFull = !this.backplane.shared && error instanceof Error;
      throw tryLater(503, isFull ? error.message : 'The shared store is unavailable.');
    }
  }

  acquireSlot(pool: string, member: string, size: number, ttlMs: number): Promise<boolean> {
    const key = this.#poolKey(pool);
    return this.attempt((backplane) => backplane.acquireSlot(key, member, size, wholeMs(ttlMs)));
  }

  releaseSlot(pool: string, member: string): Promise<void> {
    return this.attempt((backplane) => backplane.releaseSlot(this.#poolKey(pool), member));
  }

  countSlots(pool: string): Promise<number> {
    return this.attempt((backplane) => backplane.countSlots(this.#poolKey(pool)));
  }

  setSize(index: string, member: string, bytes: number, ttlMs: number): Promise<number> {
    const key = this.key('ledger', `v${COUNTER_VERSION}.${index}`);
    return this.attempt((backplane) => backplane.setSize(key, member, bytes, wholeMs(ttlMs)));
  }

  #poolKey(pool: string): string {
    return this.key('pool', `v${COUNTER_VERSION}.${pool}`);
  }
}

type Change<T> = (record: T | undefined) => MaybePromise<T | undefined>;

/** Only a store whose `swap` is faulty loses so many times in a row. */
const MAX_SWAPS = 1000;

export type KeyValueStore = Pick<McpBackplane, (typeof KEY_METHODS)[number]>;

/** Where records are kept, and as what text: the backplane, or the OAuth server's sealed store. */
export interface RecordSpace {
  key(kind: string, id: string): string;
  attempt<T>(operation: (store: KeyValueStore) => Promise<T>): Promise<T>;
  /** Used in place of plain JSON. `parse` throws if it must, and gives nothing for what has expired. */
  readonly format?: {
    stringify(record: object, key: string): string;
    parse<T>(text: string, key: string): (T & { v: number }) | undefined;
  };
}

/**
 * Records of one kind, each stored as JSON with its format version in `v`. They are written at
 * `version`, and a record of any earlier version must fit the type `T` too. Reading a record that
 * doesn't open throws, so it is never taken for an absent one.
 */
export class Records<T extends object> {
  readonly #updates = new KeyedMutex();

  constructor(
    private readonly store: RecordSpace,
    private readonly kind: string,
    private readonly ttlOf: (record: T) => number,
    private readonly version = FORMAT_VERSION,
  ) {}

  async read(id: string): Promise<T | undefined> {
    const key = this.store.key(this.kind, id);
    return this.#decode(await this.#get(key), key);
  }

  /** Whether there is a record, of whatever version. */
  async has(id: string): Promise<boolean> {
    return (await this.#get(this.store.key(this.kind, id))) !== undefined;
  }

  write(id: string, record: T): Promise<void> {
    const key = this.store.key(this.kind, id);
    const ttlMs = wholeMs(this.ttlOf(record));
    return this.store.attempt((backplane) => backplane.set(key, this.#encode(record, key), ttlMs));
  }

  /**
   * Changes a record atomically: `change` runs again whenever another writer came first. Gives
   * what was written, or `undefined` if `change` chose to write nothing.
   */
  update(id: string, change: Change<T>): Promise<T | undefined> {
    const key = this.store.key(this.kind, id);
    // Updates of one key are queued. Otherwise the last of n concurrent writers would try n times.
    return this.#updates.run(id, async () => {
      for (let swaps = 0; swaps < MAX_SWAPS; swaps++) {
        const before = await this.#get(key);
        const record = await change(this.#decode(before, key));
        if (!record) return undefined;
        const [text, ttlMs] = [this.#encode(record, key), wholeMs(this.ttlOf(record))];
        if (await this.store.attempt((store) => store.swap(key, before, text, ttlMs)))
          return record;
      }
      const failure = new Error(`swap() gave false ${MAX_SWAPS} times.`);
      return this.store.attempt(() => Promise.reject(failure));
    });
  }

  delete(id: string): Promise<void> {
    return this.store.attempt((backplane) => backplane.delete(this.store.key(this.kind, id)));
  }

  /** An app's own store may give `null` for an absent key. */
  async #get(key: string): Promise<string | undefined> {
    return (await this.store.attempt((backplane) => backplane.get(key))) ?? undefined;
  }

  #encode(record: T, key: string): string {
    const versioned = { ...record, v: this.version };
    return this.store.format?.stringify(versioned, key) ?? JSON.stringify(versioned);
  }

  #decode(text: string | undefined, key: string): T | undefined {
    if (text === undefined) return undefined;
    const { format } = this.store;
    const record: (T & { v: number }) | undefined = format
      ? format.parse<T>(text, key)
      : JSON.parse(text);
    if (record === undefined || record.v <= this.version) return record;
    // During a deploy, another replica can serve it.
    throw tryLater(503, `The "${this.kind}" record was stored by a newer release.`);
  }
}

function wholeMs(ms: number): number {
  return Math.max(1, Math.ceil(ms));
}
