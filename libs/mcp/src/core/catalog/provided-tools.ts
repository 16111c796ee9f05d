import type { Call } from '../call/call.js';
import type { ToolEntry } from './tool-entry.js';
import type { ToolList, ToolProvider } from './tool-provider.js';

/** What the providers give to one request. Each is asked once at most, and only if it is needed. */
export class ProvidedTools {
  /**
   * Why `find` is not sure yet: it `missed` a list that is not cached, or `guessed` a cached tool
   * whose provider's guards have yet to let the caller in.
   */
  doubt: 'missed' | 'guessed' | undefined;
  /** The list with the tool that the request names, held so that it finds the same each time. */
  found: ToolList | undefined;
  #name: string | undefined;
  #loaded: Map<ToolProvider, ToolList | undefined> | undefined;

  constructor(
    private readonly providers: readonly ToolProvider[],
    private readonly call: Call,
  ) {}

  /** Answers at once, with what is cached. Afterwards, see `doubt`. */
  find(name: string): ToolEntry | undefined {
    if (name === this.#name) return this.found?.get(name);
    this.#name = name;
    for (const provider of this.providers) {
      const list = provider.peek(this.call);
      const tool = list?.get(name);
      if (list && !tool) continue;
      if (!list || provider.binding.guarded) this.doubt = list ? 'guessed' : 'missed';
      this.found = list;
      return tool;
    }
    return undefined;
  }

  /** Asks the providers for the tool, so that `find` is sure the next time. */
  async settle(): Promise<void> {
    this.doubt = this.found = undefined;
    for (const provider of this.providers) {
      const list = await this.#load(provider);
      if (!list?.get(this.#name ?? '')) continue;
      this.found = list;
      return;
    }
  }

  /** The tool of that name which the provider at `declaredAt` gives to this caller. */
  async findFrom(declaredAt: string, name: string): Promise<ToolEntry | undefined> {
    const provider = this.providers.find((each) => each.declaredAt === declaredAt);
    return provider && (provider.peek(this.call) ?? (await this.#load(provider)))?.get(name);
  }

  async loadAll(): Promise<ToolList[]> {
    const lists: (ToolList | undefined)[] = [];
    for (const provider of this.providers) lists.push(await this.#load(provider));
    return lists.filter((list) => list !== undefined);
  }

  async #load(provider: ToolProvider): Promise<ToolList | undefined> {
    const loaded = (this.#loaded ??= new Map<ToolProvider, ToolList | undefined>());
    if (!loaded.has(provider)) loaded.set(provider, await provider.load(this.call));
    return loaded.get(provider);
  }
}
