import type { Binding } from '../../core/call/binding.js';
import type { Declaration } from '../../core/catalog/entry-options.js';
import type { Origin } from '../../core/catalog/entry.js';
import type { ProviderSource } from '../../core/catalog/tool-provider.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { type DeclaredProvider, toolProvidersOf } from '../decorators/tool-provider.decorator.js';
import { BootReport } from './boot-report.js';
import type { Explorer } from './explorer.service.js';
import { warnOfUntypedEntries } from './missing-metadata.js';
import { withoutClashes } from './name-clashes.js';
import type { EntrySource, Host, SourcedEntry } from './source.js';

/** What binds the methods that discovery finds. */
export interface Sources {
  readonly entries: readonly EntrySource[];
  bindToolProvider(declared: DeclaredProvider, host: Host): Promise<ProviderSource>;
  readonly listGuards: {
    /** The same entry under only the guards that `listGuards` names, if it has any of them. */
    bindingFor(entry: Binding): Binding | undefined;
    checkUsed(others: readonly Binding[]): void;
  };
}

/** Puts the app's entries into one server's catalogue. */
export class Registrar {
  constructor(
    private readonly runtime: Pick<Runtime, 'catalog' | 'schemaOptions' | 'fallback' | 'log'>,
    private readonly sources: Sources,
  ) {}

  /** Gives a function that removes the entry, and says whether it was still there. */
  add(declaration: Declaration, origin: Pick<Origin, 'declaredAt' | 'binding'>): () => boolean {
    const { catalog, schemaOptions } = this.runtime;
    const listBinding = this.sources.listGuards.bindingFor(origin.binding);
    return catalog.add(declaration, { ...origin, listBinding, schemaOptions });
  }

  /**
   * Adds all that the decorators of `hosts` declare, and throws one error with every mistake in
   * them. `moduleLabel` names the module, for a mistake in its options.
   */
  async addDeclared(
    explorer: Explorer,
    hosts: readonly Host[],
    moduleLabel: string,
    isPreview: boolean,
  ): Promise<void> {
    const { catalog, fallback, log } = this.runtime;
    const report = new BootReport();
    const found = await explorer.explore(hosts, this.sources.entries, report);
    const entries: SourcedEntry[] = withoutClashes(found, report);
    for (const source of this.sources.entries)
      entries.push(...((await source.declare?.(report)) ?? []));
    for (const { declaration, ...origin } of entries) {
      report.attempt(origin.declaredAt, () => this.add(declaration, origin));
    }
    const unlisted = [fallback];
    for (const host of hosts) {
      for (const declared of toolProvidersOf(host.prototype)) {
        try {
          const provider = await this.sources.bindToolProvider(declared, host);
          unlisted.push(provider.binding);
          catalog.addProvider(provider);
        } catch (error) {
          report.fail(`${host.type.name}.${declared.methodName}`, error);
        }
      }
    }
    // A preview can't tell the class of a guard that a factory makes.
    if (!isPreview) report.attempt(moduleLabel, () => this.sources.listGuards.checkUsed(unlisted));
    report.finish(log);
    warnOfUntypedEntries(found, log);
  }
}
