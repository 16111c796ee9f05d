import type { CacheHint } from '../call/plan.js';
import type { AnyList } from '../catalog/catalog.js';
import type { McpCacheOptions, ResourceOptions } from '../catalog/entry-options.js';
import type { Entry } from '../catalog/entry.js';
import type { CatalogView } from '../catalog/view.js';

const isGuarded = (entry: Entry): boolean => entry.binding.guarded;

/** Says how a result may be cached. What depends on who asks is never `public`. */
export class CacheHints {
  constructor(
    private readonly options: McpCacheOptions | undefined,
    /** Whether a token or a guard stands before the whole endpoint. */
    private readonly isProtected: () => boolean,
  ) {}

  forDiscovery(view: CatalogView): CacheHint {
    const { lists } = view.catalog;
    return this.#forListing(
      lists.some((list) => list.has(isGuarded) || view.listDependsOnCaller(list)),
    );
  }

  /** `varies` says that the result also holds something that not every caller gets. */
  forList(view: CatalogView, list: AnyList, varies = false): CacheHint {
    return this.#forListing(varies || list.has(isGuarded) || view.adjusts(list));
  }

  forRead(view: CatalogView, entry: Entry): CacheHint {
    const { cache }: Partial<ResourceOptions> = entry.options;
    const scope = cache?.scope ?? this.options?.scope ?? 'private';
    const isPrivate = this.isProtected() || isGuarded(entry) || view.mayHide(entry);
    return {
      ttlMs: cache?.ttlMs ?? this.options?.ttlMs ?? 0,
      cacheScope: isPrivate ? 'private' : scope,
    };
  }

  #forListing(varies: boolean): CacheHint {
    const { ttlMs = 0, scope = 'public' } = this.options ?? {};
    return { ttlMs, cacheScope: varies || this.isProtected() ? 'private' : scope };
  }
}
