import type { Call } from '../call/call.js';
import type { ToolEntry } from './tool-entry.js';
import type { ToolList, ToolProvider } from './tool-provider.js';

/** What the providers give to one request. Each is asked once at most, and only if it is needed. */
export class ProvidedTools {
  /** For each provider whose guards have decided, the caller's tools if there are any. */
  readonly #decided = new Map<ToolProvider, ToolList | undefined>();
  /** What was in the cache, held so that a request finds the same each time. */
  readonly #peeked = new Map<ToolProvider, ToolList | undefined>();
  #missed: string | undefined;
  #guess: { name: string; provider: ToolProvider; list: ToolList } | undefined;

  constructor(
    private readonly providers: readonly ToolProvider[],
    private readonly call: Call,
  ) {}

  /** `find` could not answer without asking a provider. */
  get hasMissed(): boolean {
    return this.#missed !== undefined;
  }

  /** `find` took a tool from the cache, and its provider's guards have yet to let the caller in. */
  get hasGuessed(): boolean {
    return this.#guess !== undefined;
  }

  get loaded(): ToolList[] {
    return [...this.#decided.values()].filter((list) => list !== undefined);
  }

  /** Answers at once, with what is known. Afterwards, see `hasMissed` and `hasGuessed`. */
  find(name: string): ToolEntry | undefined {
    for (const provider of this.providers) {
      const isDecided = this.#decided.has(provider);
      const list = isDecided ? this.#decided.get(provider) : this.#peek(provider);
      if (!isDecided && !list) {
        this.#missed = name;
        return undefined;
      }
      const tool = list?.get(name);
      if (!list || !tool) continue;
      if (!isDecided && provider.binding.guarded) this.#guess = { name, provider, list };
      else this.#decided.set(provider, list);
      return tool;
    }
    return undefined;
  }

  /** The guessed tool's guards have passed, and they are its provider's. */
  confirmGuess(): void {
    if (this.#guess) this.#decided.set(this.#guess.provider, this.#guess.list);
    this.#guess = undefined;
  }

  /** Asks the providers for what `find` missed or guessed, so that it is sure the next time. */
  async settle(): Promise<void> {
    const name = this.#missed ?? this.#guess?.name;
    if (name === undefined) return;
    this.#missed = this.#guess = undefined;
    for (const provider of this.providers) if ((await this.#load(provider))?.get(name)) return;
  }

  /** The tool of that name which the provider at `declaredAt` gives to this caller. */
  async findFrom(declaredAt: string, name: string): Promise<ToolEntry | undefined> {
    const provider = this.providers.find((each) => each.declaredAt === declaredAt);
    const list = provider && (this.#peek(provider) ?? (await this.#load(provider)));
    return list?.get(name);
  }

  async loadAll(): Promise<ToolList[]> {
    const lists: ToolList[] = [];
    for (const provider of this.providers) {
      const list = await this.#load(provider);
      if (list) lists.push(list);
    }
    return lists;
  }

  #peek(provider: ToolProvider): ToolList | undefined {
    const list = this.#peeked.get(provider) ?? provider.peek(this.call);
    this.#peeked.set(provider, list);
    return list;
  }

  async #load(provider: ToolProvider): Promise<ToolList | undefined> {
    if (!this.#decided.has(provider)) this.#decided.set(provider, await provider.load(this.call));
    return this.#decided.get(provider);
  }
}
