import { getHeapStatistics } from 'node:v8';
import { invalidParams } from '../protocol/errors.js';
import { quote } from '../protocol/json.js';
import { checkOptions, type OptionRule } from '../protocol/rules.js';
import { normalize } from '../uri-template/escapes.js';
import { TemplateIndex } from '../uri-template/template-index.js';
import type { UriVariables } from '../uri-template/template.js';
import { EntryList } from './entry-list.js';
import type { Declaration, McpEntryOptions, ToolOptions } from './entry-options.js';
import { PROMPT_RULES, RESOURCE_RULES, TOOL_RULES } from './entry-rules.js';
import type { Entry, Origin } from './entry.js';
import { withFieldChoice } from './field-choice.js';
import { type PromptEntry, promptEntry } from './prompt-entry.js';
import { ProviderCache } from './provider-cache.js';
import { type ResourceEntry, resourceEntry } from './resource-entry.js';
import { type ToolEntry, toolEntry } from './tool-entry.js';
import { heapBytesOf, type ProviderSource, ToolProvider } from './tool-provider.js';

/** The providers' tools may fill a sixth of the heap, for all tenants and callers together. */
const PROVIDED_BYTES = Math.floor(getHeapStatistics().heap_size_limit / 6);

/** The lists that clients can be told to fetch again. */
export type McpListKind = 'tools' | 'resources' | 'prompts';

export const LIST_KINDS: readonly McpListKind[] = ['tools', 'resources', 'prompts'];

/** What a server advertises as a capability once it has any. */
export type Offer = McpListKind | 'completions';

export interface FoundResource {
  readonly entry: ResourceEntry;
  readonly variables: UriVariables;
}

type RuleSet = Readonly<Record<string, OptionRule>>;

/** Options that an extension adds to one of the core's kinds of entry. */
export interface ExtraOptions<E extends Entry> {
  readonly rules: RuleSet;
  /** Gets each new entry. It throws for a mistake, and gives the entry to serve. */
  adapt?(entry: E): E;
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

/** What can be asked of a list, whatever its kind of entry. */
export type AnyList = Pick<EntryList<Entry>, 'where' | 'has' | 'toolsets'>;

const hasCompleters = (entry: PromptEntry | ResourceEntry): boolean => entry.completers.size > 0;

/** All that is declared. A request sees it through a `CatalogView`. */
export class Catalog {
  readonly tools: EntryList<ToolEntry>;
  readonly prompts: EntryList<PromptEntry>;
  readonly resources: EntryList<ResourceEntry>;
  readonly templates: EntryList<ResourceEntry>;
  readonly #providers: ToolProvider[] = [];
  readonly #provided = new ProviderCache(PROVIDED_BYTES, heapBytesOf);
  readonly #index = new TemplateIndex<ResourceEntry>();
  readonly #templatesByText = new Map<string, ResourceEntry>();
  readonly #extensions: CatalogExtension[] = [];
  readonly #extraKinds = new Map<string, EntryKind>();
  #toolRules: RuleSet = TOOL_RULES;
  #resourceRules: RuleSet = RESOURCE_RULES;

  constructor(
    private readonly serverName: string,
    private readonly pageSize: number,
    private readonly warn: (message: string) => void,
    /** Throws for an entry that this server can't serve as it is declared. */
    private readonly checkEntry?: (options: McpEntryOptions) => void,
  ) {
    this.tools = this.newList('tools');
    this.prompts = this.newList('prompts');
    this.resources = this.newList('resources');
    this.templates = this.newList('resourceTemplates');
  }

  /** `field` is the field of a list result that holds the entries. */
  newList<E extends Entry>(field: string): EntryList<E> {
    return new EntryList(field, this.pageSize);
  }

  /** Call it before any entry is added. */
  extend(extension: CatalogExtension): void {
    this.#extensions.push(extension);
    this.#toolRules = { ...this.#toolRules, ...extension.toolOptions?.rules };
    this.#resourceRules = { ...this.#resourceRules, ...extension.resourceOptions?.rules };
    for (const kind of extension.entryKinds ?? [])
      this.#extraKinds.set(`extension:${kind.name}`, kind);
  }

  /** Gives a function that removes the entry, and says whether it was still there. */
  add(declaration: Declaration, origin: Origin): () => boolean {
    const { kind, options } = declaration;
    if (kind === 'tool') return this.#addTool(this.buildTool(options, origin));
    this.checkEntry?.(options);
    switch (kind) {
      case 'prompt':
        checkOptions(options, PROMPT_RULES);
        return this.prompts.add(promptEntry(options, origin), `the prompt "${options.name}"`);
      case 'resource':
        checkOptions(options, this.#resourceRules);
        return this.#addResource(resourceEntry(options, origin));
      default:
        return this.#addExtra(declaration, origin);
    }
  }

  /** Checks and builds a tool, without adding it. */
  buildTool(options: ToolOptions & { name: string }, origin: Origin): ToolEntry {
    this.checkEntry?.(options);
    checkOptions(options, this.#toolRules);
    const tool = toolEntry(options, origin, this.serverName);
    return this.#extensions.reduce(
      (each, { toolOptions }) => toolOptions?.adapt?.(each) ?? each,
      options.fields ? withFieldChoice(tool) : tool,
    );
  }

  get providers(): readonly ToolProvider[] {
    return this.#providers;
  }

  addProvider(source: ProviderSource): void {
    if (this.#providers.some(({ declaredAt }) => declaredAt === source.declaredAt)) {
      throw new Error('it provides tools twice. Rename one, or provide its class in one module.');
    }
    this.#providers.push(new ToolProvider(source, this, this.#provided));
  }

  /** Has the providers asked again: for one tenant, or for everyone. */
  dropProvided(tenant?: string): void {
    this.#provided.drop(tenant);
  }

  /** Finds an exact URI first, and then the most specific template, among those that pass `sees`. */
  findResource(uri: string, sees: (entry: Entry) => boolean): FoundResource | undefined {
    const fixed = this.resources.get(normalize(uri));
    if (fixed && sees(fixed)) return { entry: fixed, variables: {} };
    try {
      const match = this.#index.find(uri, sees);
      return match && { entry: match.value, variables: match.variables };
    } catch (error) {
      if (!(error instanceof URIError)) throw error;
      throw invalidParams(`The URI ${quote(uri)} has a broken percent escape.`, { uri });
    }
  }

  /** Finds a resource or a template by the text that it was declared with. */
  findDeclaredResource(uri: string): ResourceEntry | undefined {
    return this.#templatesByText.get(uri) ?? this.resources.get(normalize(uri));
  }

  offers(capability: Offer): boolean {
    switch (capability) {
      case 'resources':
        return this.resources.size + this.templates.size > 0;
      case 'tools':
        return this.tools.size + this.#providers.length > 0;
      case 'completions':
        return this.prompts.has(hasCompleters) || this.templates.has(hasCompleters);
      default:
        return this[capability].size > 0;
    }
  }

  /** The kinds of entry that extensions have added. */
  get extraKinds(): readonly EntryKind[] {
    return [...this.#extraKinds.values()];
  }

  get lists(): readonly AnyList[] {
    const extra = this.extraKinds.map(({ list }) => list);
    return [this.tools, this.prompts, this.resources, this.templates, ...extra];
  }

  #addTool(tool: ToolEntry): () => boolean {
    const remove = this.tools.add(tool, `the tool "${tool.key}"`, tool.options.aliases);
    if (tool.warnings.length > 0) this.warn(`${tool.declaredAt}: ${tool.warnings.join(' ')}`);
    return remove;
  }

  #addResource(built: ResourceEntry): () => boolean {
    const entry = this.#extensions.reduce(
      (each, { resourceOptions }) => resourceOptions?.adapt?.(each) ?? each,
      built,
    );
    const { template, label: uri } = entry;
    if (!template) return this.resources.add(entry, `the resource ${uri}`);
    const remove = this.templates.add(entry, `a template that matches what ${uri} does`);
    this.#index.add(template, entry);
    this.#templatesByText.set(uri, entry);
    return () => {
      if (!remove()) return false;
      this.#index.delete(template);
      return this.#templatesByText.delete(uri);
    };
  }

  #addExtra({ kind, options }: Declaration, origin: Origin): () => boolean {
    const extra = this.#extraKinds.get(kind);
    if (!extra)
      throw new Error(`no extension of this server serves entries of the kind "${kind}".`);
    checkOptions(options, extra.rules);
    return extra.list.add(extra.build(options, origin), `the ${extra.name} "${options.name}"`);
  }
}
