// What a server learns at its boot from the guards of its entries.
import { MetadataScanner } from '@nestjs/core';
import type { Binding } from '../core/call/binding.js';
import type { Catalog } from '../core/catalog/catalog.js';
import type { Origin } from '../core/catalog/entry.js';
import type { Runtime } from '../core/methods/runtime.js';
import type { Module } from '../nest/internals/container.js';
import { ENHANCER_KEYS } from '../nest/internals/metadata.js';
import { sharedScopedProvider } from '../nest/internals/request-scope.js';
import { RequestBinding } from './app-request/request-invocation.js';
import {
  decidesAccess,
  type GuardRef,
  isThrottler,
  NO_ENHANCERS,
} from './providers/enhancers.service.js';
import { NestBinding } from './providers/nest-binding.js';

export type EntryOrigin = Pick<Origin, 'declaredAt' | 'binding'>;

/** All entries and tool providers. */
export function originsIn({ lists, providers }: Catalog): EntryOrigin[] {
  return [...lists.flatMap((list) => list.where(() => true)), ...providers];
}

/** The handler behind an entry, with the enhancers that it declares. */
function declaredOf(entry: Binding): NestBinding | undefined {
  const binding = entry instanceof RequestBinding ? entry.declared : entry;
  return binding instanceof NestBinding ? binding : undefined;
}

/** The same handler, with its metadata, under only the guards that `listGuards` names. */
export function listBindingOf(
  entry: Binding,
  listGuards: readonly Function[],
): Binding | undefined {
  const binding = declaredOf(entry);
  const guards = binding?.pipeline.guards.filter((guard) => listGuards.some(isTypeOf(guard)));
  if (!binding || !guards?.length) return undefined;
  return new NestBinding(binding.handler, { ...NO_ENHANCERS, guards }, binding.app);
}

/** A class that guards nothing would hide nothing. */
export function checkListGuards(
  listGuards: readonly Function[],
  { catalog, fallback }: Runtime,
): void {
  const bindings = [fallback, ...originsIn(catalog).map(({ binding }) => binding)];
  const unused = listGuards.find((type) => !bindings.some((each) => listBindingOf(each, [type])));
  if (!unused) return;
  throw new Error(
    `"listGuards" names ${unused.name}, which guards no entry. ` +
      'Apply it with @UseGuards() or as a global guard, or take it out of the list.',
  );
}

function isTypeOf(guard: GuardRef): (type: Function) => boolean {
  const { instance, wrapper } = guard.replaces ?? guard;
  const built: unknown = instance ?? wrapper.instance ?? wrapper.metatype?.prototype;
  return (type) => built instanceof type || built === type.prototype;
}

/**
 * The first of each entry's own guards, which is where a login stands. Each is bound once, with the
 * endpoint's metadata, since that of a public entry would make it skip the login.
 */
export function loginGuardsIn(catalog: Catalog, { handler, app }: NestBinding): Binding[] {
  const logins = new Map<unknown, GuardRef>();
  for (const { binding } of originsIn(catalog)) {
    const { guards, globals } = declaredOf(binding)?.pipeline ?? NO_ENHANCERS;
    const first = guards.slice(globals?.guards.length).find(decidesAccess);
    if (first) logins.set(first.instance ?? first.wrapper, first);
  }
  return [...logins.values()].map(
    (login) => new NestBinding(handler, { ...NO_ENHANCERS, guards: [login] }, app, 'fallback'),
  );
}

/** Whether it is a provider's, and has no guard or only a throttler. */
export function isOpen(binding: Binding): boolean {
  return binding instanceof NestBinding && !binding.pipeline.guards.some(decidesAccess);
}

/**
 * A controller's guards don't reach a provider. So where an app guards its controllers and the
 * server has no `auth`, an entry with no guard is most likely open by mistake.
 */
export function checkNoOpenEntries(
  entries: readonly EntryOrigin[],
  modules: readonly Module[],
): void {
  const open = entries.filter(
    ({ binding }) => isOpen(binding) && declaredOf(binding)?.role === 'entry',
  );
  if (open.length === 0) return;
  const guarded = modules
    .flatMap(({ controllers }) => [...controllers.values()])
    .find(({ metatype }) => metatype && hasGuards(metatype));
  if (!guarded) return;
  throw new Error(
    `${String(guarded.name)} has guards, but these would be open to anyone: ` +
      `${open.map(({ declaredAt }) => declaredAt).join(', ')}. Give each its guards with @UseGuards(), ` +
      'or set "auth". If they are open on purpose, or middleware protects them, set "auth: false".',
  );
}

function hasGuards(controller: Function): boolean {
  const methods = new MetadataScanner().getAllMethodNames(controller.prototype);
  return [controller, ...methods.map((name) => controller.prototype[name])]
    .flatMap((holder) => Reflect.getMetadata(ENHANCER_KEYS.guards, holder) ?? [])
    .some((guard) => !isThrottler(guard));
}

/** A worker runs no guard or middleware, so a request-scoped provider that they fill is empty there. */
export function checkScopeCarried(
  { declaredAt, binding }: EntryOrigin,
  modules: readonly Module[],
): void {
  if (!(binding instanceof NestBinding) || !binding.handler.host.wrapper) return;
  const middleware = modules.flatMap(({ middlewares }) => [...middlewares.values()]);
  const guards = binding.pipeline.guards.flatMap(({ wrapper }) => wrapper ?? []);
  const empty = sharedScopedProvider(binding.handler.host.wrapper, [...middleware, ...guards]);
  if (!empty) return;
  throw new Error(
    `${declaredAt}: its task runs apart from its request, where no guard or middleware has filled ` +
      `${String(empty.name)}. Have that provider inject REQUEST, and read its values from there.`,
  );
}
