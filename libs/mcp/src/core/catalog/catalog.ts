import { getHeapStatistics } from 'node:v8';
import { invalidParams } from '../protocol/errors.js';
import { quote } from '../protocol/json.js';
import { checkOptions, type OptionRule } from '../protocol/rules.js';
import { normalize } from '../uri-template/syntax.js';
import { TemplateIndex } from '../uri-template/template-index.js';
import type { UriVariables } from '../uri-template/template.js';
import { EntryList } from './entry-list.js';
import {
  type Declaration,
  type McpEntryOptions,
  PROMPT_RULES,
  RESOURCE_RULES,
  type ResourceOptions,
  TOOL_RULES,
  type ToolOptions,
} from './entry-options.js';
import { promptEntry, resourceEntry } from './entry.js';
import type { Entry, Origin, PromptEntry, ResourceEntry } from './entry.js';
import { withFieldChoice } from './field-choice.js';
import { heapBytesOf, ProviderCache, type ToolProvider } from './tool-provider.js';
import { type ToolEntry, toolEntry } from './tool-entry.js';

/** The providers' tools may fill a sixth of the heap, for all tenants and callers together. */
const PROVIDED_BYTES = Math.floor(getHeapStatistics().heap_size_limit / 6);

/** The lists that clients can be told to fetch again. */
export type McpListKind = 'tools' | 'resources' | 'prompts';

export const LIST_KINDS: readonly McpListKind[] = ['tools', 'resources', 'prompts'];

/** What a server advertises as a capability once it has any. */
export type Offer = McpListKind | 'completions';

type RuleSet = Readonly<Record<string, OptionRule>>;

/** Options that an extension adds to one of the core's kinds of entry. */
export interface ExtraOptions<E extends Entry> {
  readonly rules?: RuleSet;
  /** Gets each new entry. It throws for a mistake, and gives the entry to serve. */
  readonly adapt?: (entry: E) => E;
}

/** A kind of entry that an extension adds. */
export interface EntryKind<E extends Entry = Entry> {
  /** Its declarations have the kind `extension:` and this name. */
  readonly name: string;
  readonly list: EntryList<E>;
  readonly rules: RuleSet;
  build(options: McpEntryOptions & { name: string }, origin: Origin): E;
}

/** The part of an extension that concerns what can be declared. */
export interface CatalogExtension {
  readonly toolOptions?: ExtraOptions<ToolEntry>;
  readonly resourceOptions?: ExtraOptions<ResourceEntry>;
  readonly entryKinds?: readonly EntryKind[];
}

const hasCompleters = ({ options }: PromptEntry | ResourceEntry): boolean =>
  Object.keys(options.complete ?? {}).length > 0;

/** All that is declared. A request sees it through a `CatalogView`. */
export class Catalog {
  readonly tools = new EntryList<ToolEntry>('tools');
  readonly prompts = new EntryList<PromptEntry>('prompts');
  readonly resources = new EntryList<ResourceEntry>('resources');
  readonly templates = new EntryList<ResourceEntry>('resourceTemplates');
  /** The kinds of entry that extensions have added. */
  readonly extraKinds: EntryKind[] = [];
  readonly providers: ToolProvider[] = [];
  /** What the providers have given, for all tenants and callers. */
  readonly provided = new ProviderCache(PROVIDED_BYTES, heapBytesOf);
  readonly #index = new TemplateIndex<ResourceEntry>();
  readonly #toolOptions: ExtraOptions<ToolEntry>[] = [{ adapt: withFieldChoice }];
  readonly #resourceOptions: ExtraOptions<ResourceEntry>[] = [];

  constructor(
    private readonly serverName: string,
    readonly pageSize: number,
    private readonly warn: (message: string) => void,
    /** Throws for an entry that this server can't serve as it is declared. */
    private readonly checkEntry?: (options: McpEntryOptions) => void,
  ) {}

  get lists(): readonly EntryList[] {
    const extra = this.extraKinds.map(({ list }) => list);
    return [this.tools, this.prompts, this.resources, this.templates, ...extra];
  }

  /** Call it before any entry is added. */
  extend({ toolOptions, resourceOptions, entryKinds = [] }: CatalogExtension): void {
    if (toolOptions) this.#toolOptions.push(toolOptions);
    if (resourceOptions) this.#resourceOptions.push(resourceOptions);
    this.extraKinds.push(...entryKinds);
  }

  /** Gives a function that removes the entry, and says whether it was still there. */
  add({ kind, options }: Declaration, origin: Origin): () => boolean {
    if (kind === 'tool') {
      const tool = this.buildTool(options, origin);
      const remove = this.tools.add(tool, `the tool "${tool.key}"`, options.aliases);
      const warnings = tool.findings.flatMap(({ isFixed, message }) => (isFixed ? [] : message));
      if (warnings.length > 0) this.warn(`${tool.declaredAt}: ${warnings.join(' ')}`);
      return remove;
    }
    if (kind === 'prompt') {
      this.#check(options, PROMPT_RULES);
      return this.prompts.add(promptEntry(options, origin), `the prompt "${options.name}"`);
    }
    if (kind === 'resource') return this.#addResource(options, origin);
    const extra = this.extraKinds.find(({ name }) => kind === `extension:${name}`);
    if (!extra)
      throw new Error(`no extension of this server serves entries of the kind "${kind}".`);
    this.#check(options, extra.rules);
    return extra.list.add(extra.build(options, origin), `the ${extra.name} "${options.name}"`);
  }

  /** Checks and builds a tool, without adding it. */
  buildTool(options: ToolOptions & { name: string }, origin: Origin): ToolEntry {
    this.#check(options, TOOL_RULES, this.#toolOptions);
    return adapted(toolEntry(options, origin, this.serverName), this.#toolOptions);
  }

  addProvider(provider: ToolProvider): void {
    if (this.providers.some(({ declaredAt }) => declaredAt === provider.declaredAt)) {
      throw new Error('it provides tools twice. Rename one, or provide its class in one module.');
    }
    this.providers.push(provider);
  }

  /** Finds an exact URI first, and then the most specific template, among those that pass `sees`. */
  findResource(
    uri: string,
    sees: (entry: Entry) => boolean,
  ): { value: ResourceEntry; variables: UriVariables } | undefined {
    const fixed = this.resources.get(normalize(uri));
    try {
      return fixed && sees(fixed) ? { value: fixed, variables: {} } : this.#index.find(uri, sees);
    } catch (error) {
      if (!(error instanceof URIError)) throw error;
      throw invalidParams(`The URI ${quote(uri)} has a broken percent escape.`, { uri });
    }
  }

  offers(capability: Offer): boolean {
    if (capability === 'tools') return this.tools.size + this.providers.length > 0;
    if (capability === 'resources') return this.resources.size + this.templates.size > 0;
    if (capability === 'prompts') return this.prompts.size > 0;
    return this.prompts.has(hasCompleters) || this.templates.has(hasCompleters);
  }

  #check(
    options: McpEntryOptions,
    own: RuleSet,
    extras: readonly { rules?: RuleSet }[] = [],
  ): void {
    this.checkEntry?.(options);
    checkOptions(options, Object.assign({}, own, ...extras.map(({ rules }) => rules)));
  }

  #addResource(options: ResourceOptions & { name: string }, origin: Origin): () => boolean {
    this.#check(options, RESOURCE_RULES, this.#resourceOptions);
    const entry = adapted(resourceEntry(options, origin), this.#resourceOptions);
    const { template, label: uri } = entry;
    if (!template) return this.resources.add(entry, `the resource ${uri}`);
    const remove = this.templates.add(entry, `a template that matches what ${uri} does`);
    this.#index.add(template, entry);
    return () => {
      const wasThere = remove();
      if (wasThere) this.#index.delete(template);
      return wasThere;
    };
  }
}

function adapted<E extends Entry>(built: E, extras: readonly ExtraOptions<E>[]): E {
  return extras.reduce((entry, { adapt }) => adapt?.(entry) ?? entry, built);
}
