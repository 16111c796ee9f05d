import { LRUCache } from 'lru-cache';
import { cursorAt } from '../protocol/cursor.js';
import { quote, type JsonObject } from '../protocol/json.js';
import type { Entry } from './entry.js';

/** Descriptions in JSON that follow each other in a list. */
export class Listing {
  #joined: string | undefined;

  constructor(readonly descriptions: readonly string[]) {}

  /** One string is read much faster than many that lie scattered among other tenants' tools. */
  get joined(): string {
    return (this.#joined ??= this.descriptions.join(','));
  }
}

/** A client's choices shape the keys, so caches are bounded. `max` would allocate every slot. */
const EDITIONS = { maxSize: 64, sizeCalculation: () => 1 };

let revisions = 0;

interface Cache<T> {
  get(key: string): T | undefined;
  set(key: string, value: T): unknown;
  clear(): void;
}

/** One way to present a list. Requests with the same key share a cache; no key means no cache. */
export interface ListVariant<E> {
  /** The same for all who get the same description of each entry. */
  readonly descriptionKey: string | undefined;
  /** The same for all who also see the same entries. */
  readonly pageKey: string | undefined;
  describe(entry: E): JsonObject;
  sees(entry: E): boolean;
}

/** An entry with its description in JSON. */
interface Item<E> {
  readonly entry: E;
  readonly json: string;
}

/** The entries of one list, in the order of their adding. Serializes them once for each change. */
export class EntryList<E extends Entry> {
  readonly #entries = new Map<string, E>();
  readonly #aliases = new Map<string, E>();
  readonly #items: Cache<readonly Item<E>[]> = new LRUCache(EDITIONS);
  readonly #pages: Cache<Map<number, string>> = new LRUCache(EDITIONS);
  readonly #subsets = new Map<unknown, readonly E[]>();
  #toolsets: Map<string, E[]> | undefined;
  /** Only the last is kept, since there may be a list for each of many tenants. */
  #last: { readonly key: string; readonly listing: Listing } | undefined;
  #revision = ++revisions;

  constructor(
    /** The result's field that holds the list. */
    private readonly field: string,
    private readonly pageSize: number,
  ) {}

  get size(): number {
    return this.#entries.size;
  }

  /** Names this list as it is. No other list has the same, and each change gives a new one. */
  get revision(): number {
    return this.#revision;
  }

  /** Finds any entry, by its key or an alias. A method finds through its request's view instead. */
  get(key: string): E | undefined {
    return this.#entries.get(key) ?? this.#aliases.get(key);
  }

  values(): Iterable<E> {
    return this.#entries.values();
  }

  /** The entries that pass `test`. Remembered until the next change, so `test` must be a constant. */
  where(test: (entry: E) => unknown): readonly E[] {
    let entries = this.#subsets.get(test);
    if (!entries) this.#subsets.set(test, (entries = [...this.values()].filter(test)));
    return entries;
  }

  has(test: (entry: E) => unknown): boolean {
    return this.where(test).length > 0;
  }

  /** The entries of each toolset. */
  get toolsets(): ReadonlyMap<string, readonly E[]> {
    if (this.#toolsets) return this.#toolsets;
    const toolsets = new Map<string, E[]>();
    for (const entry of this.values()) {
      if (entry.toolset === undefined) continue;
      const members = toolsets.get(entry.toolset) ?? [];
      members.push(entry);
      toolsets.set(entry.toolset, members);
    }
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
    this.#entries.set(entry.key, entry);
    for (const alias of aliases) this.#aliases.set(alias, entry);
    this.#forget();
    return () => {
      if (this.get(entry.key) !== entry) return false;
      this.#entries.delete(entry.key);
      for (const alias of aliases) this.#aliases.delete(alias);
      this.#forget();
      return true;
    };
  }

  /** The JSON of a list result. The `extra` listings follow the entries' own. */
  page(offset: number, variant: ListVariant<E>, extra: readonly Listing[]): string {
    const build = (): string => this.pageOf([this.listing(variant), ...extra], offset);
    // Only pages that a cursor of ours leads to are kept, so that no client can fill the cache.
    const isOurs = offset % this.pageSize === 0 && offset <= this.size;
    if (!isOurs || extra.length > 0) return build();
    const pages = cached(this.#pages, variant.pageKey, () => new Map<number, string>());
    const page = pages.get(offset) ?? build();
    pages.set(offset, page);
    return page;
  }

  /** The entries that the variant shows. */
  listing(variant: ListVariant<E>): Listing {
    const { pageKey: key } = variant;
    if (this.#last && this.#last.key === key) return this.#last.listing;
    const items = cached(this.#items, variant.descriptionKey, () =>
      [...this.values()].map((entry) => ({ entry, json: JSON.stringify(variant.describe(entry)) })),
    );
    const shown = items.filter(({ entry }) => variant.sees(entry));
    const listing = new Listing(shown.map(({ json }) => json));
    if (key !== undefined) this.#last = { key, listing };
    return listing;
  }

  /** The JSON of a result in this list's form that holds a page of any descriptions. */
  pageOf(listings: readonly Listing[], offset: number): string {
    return pageOf(this.field, listings, offset, this.pageSize);
  }

  #forget(): void {
    this.#items.clear();
    this.#pages.clear();
    this.#subsets.clear();
    this.#toolsets = this.#last = undefined;
    this.#revision = ++revisions;
  }
}

function cached<T extends object>(cache: Cache<T>, key: string | undefined, make: () => T): T {
  if (key === undefined) return make();
  const value = cache.get(key) ?? make();
  cache.set(key, value);
  return value;
}

/** The JSON of a list result, whose `field` holds up to `size` of the listings' descriptions. */
export function pageOf(
  field: string,
  listings: readonly Listing[],
  offset: number,
  size: number,
): string {
  const end = offset + size;
  const total = listings.reduce((sum, { descriptions }) => sum + descriptions.length, 0);
  const parts =
    offset === 0 && total <= end
      ? listings.map(({ joined }) => joined).filter((joined) => joined !== '')
      : listings.flatMap(({ descriptions }) => descriptions).slice(offset, end);
  const next = end < total ? `,"nextCursor":"${cursorAt(end)}"` : '';
  return `{"${field}":[${parts.join(',')}]${next}}`;
}
