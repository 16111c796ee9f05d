import { LRUCache } from 'lru-cache';
import { cursorAt } from '../protocol/message.js';
import { quote } from '../protocol/json.js';
import { memoize } from '../schema/memoize.js';
import type { Entry } from './entry.js';

/** Descriptions in JSON that follow each other in a list. */
export type Listing = readonly string[];

/** One string is read much faster than many that lie scattered among other tenants' tools. */
const joined = memoize((listing: Listing) => listing.join(','));

let revisions = 0;

/** The entries of one list, in the order of their adding. Serializes them once for each change. */
export class EntryList<E extends Entry = Entry> {
  /** Names this list as it is. No other list has the same, and each change gives a new one. */
  revision = ++revisions;
  readonly #entries = new Set<E>();
  /** By key and by alias. */
  readonly #byName = new Map<string, E>();
  readonly #subsets = new Map<unknown, readonly E[]>();
  readonly #listings: LRUCache<string, Listing>;
  #toolsets: Map<string, E[]> | undefined;

  /** A client's choices shape the keys of listings, so no more than `maxListings` are kept. */
  constructor(
    /** The result's field that holds the list. */
    private readonly field: string,
    maxListings = 64,
  ) {
    // With `max` in place of `maxSize`, every slot would be allocated at once.
    this.#listings = new LRUCache({ maxSize: maxListings, sizeCalculation: () => 1 });
  }

  get size(): number {
    return this.#entries.size;
  }

  /** Finds any entry, by its key or an alias. A method finds through its request's view instead. */
  get(key: string): E | undefined {
    return this.#byName.get(key);
  }

  values(): E[] {
    return [...this.#entries];
  }

  /** The entries that pass `test`. Remembered until the next change, so `test` must be a constant. */
  where(test: (entry: E) => unknown): readonly E[] {
    return cached(this.#subsets, test, () => this.values().filter(test));
  }

  has(test: (entry: E) => unknown): boolean {
    return this.where(test).length > 0;
  }

  /** The entries of each toolset. */
  get toolsets(): ReadonlyMap<string, readonly E[]> {
    if (this.#toolsets) return this.#toolsets;
    const toolsets = new Map<string, E[]>();
    for (const entry of this.values()) cached(toolsets, entry.toolset, () => []).push(entry);
    return (this.#toolsets = toolsets);
  }

  /** Gives a function that removes the entry, and says whether it was still there. */
  add(entry: E, label: string, aliases: readonly string[] = []): () => boolean {
    const existing = this.get(entry.key);
    if (existing?.declaredAt === entry.declaredAt) {
      throw new Error(
        `${label} is declared twice. Add it once, and provide a class in one module only.`,
      );
    }
    if (existing)
      throw new Error(`${label} is also declared by ${existing.declaredAt}. Rename one of them.`);
    for (const alias of aliases) {
      const holder = alias === entry.key ? entry : this.get(alias);
      if (holder) throw new Error(`its alias ${quote(alias)} is taken by ${holder.declaredAt}.`);
    }
    // A `meta` that is not JSON fails here, at boot.
    JSON.stringify(entry.describe(false));
    this.#entries.add(entry);
    for (const name of [entry.key, ...aliases]) this.#byName.set(name, entry);
    this.#forget();
    return () => {
      if (!this.#entries.delete(entry)) return false;
      for (const name of [entry.key, ...aliases]) this.#byName.delete(name);
      this.#forget();
      return true;
    };
  }

  /** One way to present the list, which is kept until the next change if it has a key. */
  listing(key: string | undefined, describe: () => Listing): Listing {
    return cached<string, Listing>(this.#listings, key, describe);
  }

  /** The JSON of a list result, with a page of the listings. Its cursor ends in `cursorSuffix`. */
  pageOf(listings: readonly Listing[], offset: number, size: number, cursorSuffix = ''): string {
    const end = offset + size;
    const parts: string[] = [];
    let passed = 0;
    for (const listing of listings) {
      const [from, to] = [Math.max(offset - passed, 0), Math.max(end - passed, 0)];
      const isWhole = from === 0 && to >= listing.length;
      const part = isWhole ? joined(listing) : listing.slice(from, to).join(',');
      if (part !== '') parts.push(part);
      passed += listing.length;
    }
    const next = end < passed ? `,"nextCursor":"${cursorAt(end)}${cursorSuffix}"` : '';
    return `{"${this.field}":[${parts.join(',')}]${next}}`;
  }

  #forget(): void {
    this.#subsets.clear();
    this.#listings.clear();
    this.#toolsets = undefined;
    this.revision = ++revisions;
  }
}

/** Gives what the cache has, or makes and stores it. With no key, nothing is stored. */
export function cached<Key, Value>(
  cache: { get(key: Key): Value | undefined; set(key: Key, value: Value): unknown },
  key: Key | undefined,
  make: () => Value,
): Value {
  if (key === undefined) return make();
  let value = cache.get(key);
  if (value === undefined) cache.set(key, (value = make()));
  return value;
}
