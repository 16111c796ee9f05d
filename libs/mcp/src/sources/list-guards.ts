import type { CanActivate } from '@nestjs/common';
import type { Binding } from '../core/call/binding.js';
import type { Catalog } from '../core/catalog/catalog.js';
import { RequestBinding } from './app-request/request-invocation.js';
import { NO_ENHANCERS } from './providers/enhancers.service.js';
import type { InstanceRef } from './providers/instance-ref.js';
import { NestBinding } from './providers/nest-binding.js';
import { originsIn } from './providers/open-entries.js';
import { isThrottler } from './providers/throttlers.js';

/** Finds, among the guards of each entry, those that the option `listGuards` names. */
export class ListGuards {
  readonly #unused: Set<Function>;

  /** A global guard that `auth` replaces is skipped on purpose, so it may guard nothing. */
  constructor(
    private readonly types: readonly Function[] = [],
    replaced: readonly Function[] = [],
  ) {
    this.#unused = new Set(types.filter((type) => !replaced.includes(type)));
  }

  /** The same handler, with its metadata, under those guards alone. */
  bindingFor(entry: Binding): Binding | undefined {
    const binding = entry instanceof RequestBinding ? entry.declared : entry;
    if (this.types.length === 0 || !(binding instanceof NestBinding)) return undefined;
    const guards = binding.pipeline.guards.filter((guard) => this.#take(guard.replaces ?? guard));
    if (guards.length === 0) return undefined;
    return new NestBinding(binding.handler, () => ({ ...NO_ENHANCERS, guards }), binding.app);
  }

  /** A class that guards nothing would hide nothing. `others` are the bindings of no listed entry. */
  checkUsed(others: readonly Binding[]): void {
    for (const binding of others) this.bindingFor(binding);
    const [unused] = this.#unused;
    if (!unused) return;
    throw new Error(
      `"listGuards" names ${unused.name}, which guards no entry. ` +
        'Apply it with @UseGuards() or as a global guard, or take it out of the list.',
    );
  }

  #take({ instance, wrapper }: InstanceRef<CanActivate>): boolean {
    const built: unknown = instance ?? wrapper.instance ?? wrapper.metatype?.prototype;
    const matching = this.types.filter((type) => built instanceof type || built === type.prototype);
    for (const type of matching) this.#unused.delete(type);
    return matching.length > 0;
  }
}

/**
 * The first of each entry's own guards, which is where a login stands. Each is bound once, with the
 * endpoint's metadata, since that of a public entry would make it skip the login.
 */
export function loginGuardsIn(catalog: Catalog, endpoint: Binding): Binding[] {
  const logins = new Map<unknown, Binding>();
  for (const { binding: entry } of originsIn(catalog)) {
    const binding = entry instanceof RequestBinding ? entry.declared : entry;
    if (!(binding instanceof NestBinding && endpoint instanceof NestBinding)) continue;
    const { guards, globals } = binding.pipeline;
    const first = guards
      .slice(globals?.guards.length)
      .find((ref) => !isThrottler(ref.instance ?? ref.wrapper.metatype));
    if (!first) continue;
    const pipeline = { ...NO_ENHANCERS, guards: [first] };
    const login = new NestBinding(endpoint.handler, () => pipeline, binding.app, 'fallback');
    logins.set(first.instance ?? first.wrapper, login);
  }
  return [...logins.values()];
}
