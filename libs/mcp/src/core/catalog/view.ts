import type { Call } from '../call/call.js';
import { tryGuards } from '../call/binding.js';
import type { CacheHint } from '../call/plan.js';
import type { JsonObject } from '../protocol/json.js';
import type { Catalog } from './catalog.js';
import type { EntryList, Listing } from './entry-list.js';
import type { ResourceOptions } from './entry-options.js';
import type { Entry } from './entry.js';
import { ProvidedTools } from './tool-provider.js';
import type { ToolEntry } from './tool-entry.js';

/** One reason why a request's view differs from what is declared. */
export interface ViewAdjustment {
  /**
   * Requests whose adjustments have the same keys share their serialized pages. An adjustment with
   * no key depends on the caller, so a list that it affects is built for each request.
   */
  readonly key?: string;
  /** Which entries it has a say on. It must be a constant, since lists remember its verdicts. */
  readonly affects: (entry: Entry) => unknown;
  /** Whether the request sees an affected entry. By default it does. */
  shows?(entry: Entry, call: Call): boolean;
  /** What a list says of an affected entry, in place of `description`. */
  describe?(entry: Entry, description: JsonObject): JsonObject;
  /** Throws if the client asked for a view that it can't have. Runs once the request is authorized. */
  check?(view: CatalogView): Promise<void>;
}

/**
 * Gives a request's adjustment, and runs none of the app's code. If finding it takes time or the
 * app's code, it gives a function, which is called after the guards.
 */
export type ViewAdjuster = (
  call: Call,
) => ViewAdjustment | (() => Promise<ViewAdjustment>) | undefined;

const hasListGuards = (entry: Entry): unknown => entry.listBinding;
const hasCheck = (adjustment: ViewAdjustment): boolean => adjustment.check !== undefined;
const isGuarded = (entry: Entry): boolean => entry.binding.guarded;

/**
 * The catalogue as one request sees it. Every method finds and lists through its view, so an entry
 * that is outside it is unknown everywhere. A list that no adjustment affects is the shared one.
 */
export class CatalogView {
  /** The caller's own tools, if the server has providers. */
  readonly provided: ProvidedTools | undefined;
  readonly #adjustments: ViewAdjustment[] = [];
  #pending: (() => Promise<ViewAdjustment>)[] | undefined;

  constructor(
    readonly catalog: Catalog,
    private readonly adjusters: readonly ViewAdjuster[],
    private readonly call: Call,
  ) {
    if (catalog.providers.length > 0) this.provided = new ProvidedTools(catalog, call);
    for (const adjust of adjusters) {
      const adjustment = adjust(call);
      if (typeof adjustment === 'function') (this.#pending ??= []).push(adjustment);
      else if (adjustment) this.#adjustments.push(adjustment);
    }
  }

  /** Until `settle` and the guards have run, the view may show too much, and no plan may run. */
  get isProvisional(): boolean {
    return this.#pending !== undefined || this.provided?.doubt !== undefined;
  }

  async settle(): Promise<void> {
    for (const find of this.#pending ?? []) this.#adjustments.push(await find());
    this.#pending = undefined;
  }

  /** What the same request would see by now. `again` is a later check of it, past its guards. */
  async renewedFor(again: Call): Promise<CatalogView> {
    const view = new CatalogView(this.catalog, this.adjusters, again);
    await view.settle();
    return view;
  }

  /** Runs the adjustments' checks. It gives a promise only if there are any. */
  check(): Promise<unknown> | undefined {
    if (!this.#adjustments.some(hasCheck)) return undefined;
    return Promise.all(this.#adjustments.flatMap((each) => each.check?.(this) ?? []));
  }

  /** Whether the request sees the entry, leaving the adjustment `ignored` out of account. */
  sees(entry: Entry, ignored?: ViewAdjustment): boolean {
    for (const each of this.#adjustments) {
      if (each === ignored || !each.shows || !each.affects(entry)) continue;
      if (!each.shows(entry, this.call)) return false;
    }
    return true;
  }

  find<E extends Entry>(list: EntryList<E>, key: string): E | undefined {
    const entry = list.get(key);
    return entry && this.sees(entry) ? entry : undefined;
  }

  /** A declared tool keeps its name and aliases from every provider, even while it is hidden. */
  findTool(name: string): ToolEntry | undefined {
    const tool = this.catalog.tools.get(name) ?? this.provided?.find(name);
    return tool && this.sees(tool) ? tool : undefined;
  }

  /** The entries that `listGuards` keep out of this caller's lists. */
  async unlistedAmong(entries: readonly Entry[]): Promise<Set<Entry>> {
    const unlisted = new Set<Entry>();
    const judge = async (entry: Entry): Promise<void> => {
      const { listBinding } = entry;
      if (listBinding && !(await tryGuards(this.call, listBinding, { body: {} })))
        unlisted.add(entry);
    };
    await Promise.all(entries.map(judge));
    return unlisted;
  }

  /** What the request sees of a list: the declared entries, and then those of each provider. */
  async listingsOf(list: EntryList): Promise<Listing[]> {
    const provided = (this.#isProvidedFor(list) && (await this.provided?.loadAll())) || [];
    const guarded = list.where(hasListGuards).filter((entry) => this.sees(entry));
    const unlisted = await this.unlistedAmong(guarded);
    const key = unlisted.size > 0 ? undefined : '';
    const declared = this.#listingOf(list, key, (entry) => unlisted.has(entry));
    const others = provided.map((tools, at) => {
      // A name goes to the declared tool, or else to the first provider that has it.
      const ahead = [list, ...provided.slice(0, at)];
      const isTaken = (tool: Entry): boolean => ahead.some((each) => each.get(tool.key));
      return this.#listingOf(tools, ahead.map(({ revision }) => revision).join(), isTaken);
    });
    return [declared, ...others];
  }

  /** How a result that is made of these lists may be cached. What varies is never `public`. */
  hintForLists(...lists: EntryList[]): CacheHint {
    const varies = (list: EntryList): boolean =>
      list.has(isGuarded) ||
      this.#isProvidedFor(list) ||
      this.#adjustments.some(({ affects }) => list.has(affects));
    return lists.some(varies) ? { scope: 'private' } : { defaultScope: 'public' };
  }

  /** How a read of this entry may be cached. What another request may not see is never `public`. */
  hintForRead(entry: Entry): CacheHint {
    const { cache = {} }: Partial<ResourceOptions> = entry.options;
    const mayHide = this.#adjustments.some((each) => each.shows && each.affects(entry));
    return mayHide || isGuarded(entry) ? { ...cache, scope: 'private' } : cache;
  }

  #isProvidedFor(list: EntryList): boolean {
    return this.provided !== undefined && list === this.catalog.tools;
  }

  /** `key` is the same for all whose `isLeftOut` says the same. With none, nothing is shared. */
  #listingOf(
    list: EntryList,
    key: string | undefined,
    isLeftOut: (entry: Entry) => boolean,
  ): Listing {
    const wrapsOutput = this.call.negotiated.version.wrapsOutput === true;
    const relevant = this.#adjustments.filter(({ affects }) => list.has(affects));
    return list.listing(keyOf([key, wrapsOutput], relevant), () => {
      const entries = list.values();
      const describing = relevant.filter((each) => each.describe !== undefined);
      const describe = (entry: Entry): JsonObject =>
        describing.reduce(
          (description, each) =>
            each.describe && each.affects(entry) ? each.describe(entry, description) : description,
          entry.describe(wrapsOutput),
        );
      // Requests that see different entries still share the description of each.
      const all = list.listing(keyOf([wrapsOutput], describing), () =>
        entries.map((entry) => JSON.stringify(describe(entry))),
      );
      const isShown = entries.map((entry) => !isLeftOut(entry) && this.sees(entry));
      return all.filter((_json, at) => isShown[at]);
    });
  }
}

function keyOf(parts: unknown[], adjustments: readonly ViewAdjustment[]): string | undefined {
  const all = [...parts, ...adjustments.map(({ key }) => key)];
  return all.includes(undefined) ? undefined : JSON.stringify(all);
}
