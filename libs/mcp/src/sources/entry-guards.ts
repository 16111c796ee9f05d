// What a server learns at its boot from the guards of its entries.
import { MetadataScanner } from '@nestjs/core';
import type { Binding } from '../core/call/binding.js';
import type { Log } from '../core/call/log.js';
import type { Catalog } from '../core/catalog/catalog.js';
import type { Origin } from '../core/catalog/entry.js';
import type { Framework, Runtime } from '../core/methods/runtime.js';
import { isTaskTool } from '../extensions/tasks/tasks.extension.js';
import { enhancersOn } from '../nest/internals/metadata.js';
import { sharedScopedProvider } from '../nest/internals/request-scope.js';
import type { AppMiddleware } from '../nest/middleware/app-middleware.js';
import { MCP_STDIO } from '../nest/tokens.js';
import {
  decidesAccess,
  type Enhancers,
  type GuardRef,
  isThrottler,
} from './providers/enhancers.service.js';
import { NestBinding } from './providers/nest-binding.js';
import { bindEndpoint } from './providers/provider-source.js';

export type EntryOrigin = Pick<Origin, 'declaredAt' | 'binding'>;

/** What the core needs to know of the app. */
export async function frameworkFor(
  enhancers: Enhancers,
  middleware: AppMiddleware | undefined,
  log: Log,
): Promise<Framework> {
  const { modules, options, schemaOptions, asyncStores } = enhancers;
  const isStdio = [...modules.values()].some(({ providers }) => providers.has(MCP_STDIO));
  const bindings = await bindEndpoint(options.decorators ?? [], enhancers);
  return {
    ...bindings,
    log,
    schemaOptions,
    asyncStores,
    hasOwnCaller: isStdio,
    preparesRequestFor: (binding) =>
      middleware?.hasAny === true || ![bindings.endpoint, binding].every(isOpen),
    loginGuardsIn: (catalog) => loginGuardsIn(catalog, bindings.endpoint),
    checkEntry({ scopes }) {
      if (!scopes?.length || options.auth !== undefined || isStdio) return;
      throw new Error(
        'it declares scopes, but nothing checks tokens. Give McpModule "auth", ' +
          'or "auth: false" if the server is open on purpose.',
      );
    },
  };
}

/** Fails the boot if guards would not do what the app expects of them. */
export function checkGuards(runtime: Runtime, enhancers: Enhancers): void {
  const { catalog, fallback, store } = runtime;
  const { options, replacedGuards } = enhancers;
  if (options.tasks || store.backplane.shared) {
    for (const tool of catalog.tools.where(isTaskTool)) checkScopeCarried(tool, enhancers);
  }
  // A preview can't tell the class of a guard that a factory makes, and so checks no guards.
  if (enhancers.isPreview) return;
  const bindings = [fallback, ...originsIn(catalog).map(({ binding }) => binding)];
  for (const type of options.listGuards ?? []) {
    // A global guard that `auth` replaces is skipped on purpose, so it may guard nothing.
    if (replacedGuards.includes(type)) continue;
    if (bindings.some((each) => listBindingOf(each, [type]))) continue;
    throw new Error(
      `"listGuards" names ${type.name}, which guards no entry. ` +
        'Apply it with @UseGuards() or as a global guard, or take it out of the list.',
    );
  }
  checkNoOpenEntries(originsIn(catalog), runtime, enhancers);
}

/** All entries and tool providers. */
function originsIn({ lists, providers }: Catalog): EntryOrigin[] {
  return [...lists.flatMap((list) => list.where(() => true)), ...providers];
}

/** The handler behind an entry, with the enhancers that it declares. A request's binding holds one. */
function declaredOf(entry: Binding): NestBinding | undefined {
  const binding = 'declared' in entry ? entry.declared : entry;
  return binding instanceof NestBinding ? binding : undefined;
}

/** The same handler, with its metadata, under only the guards that `listGuards` names. */
export function listBindingOf(entry: Binding, only?: readonly Function[]): Binding | undefined {
  const binding = declaredOf(entry);
  const listGuards = only ?? binding?.app.options.listGuards ?? [];
  const guards = binding?.pipeline.guards.filter((guard) => listGuards.some(isTypeOf(guard)));
  return guards?.length ? binding?.withOnly(guards) : undefined;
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
function loginGuardsIn(catalog: Catalog, endpoint: NestBinding): Binding[] {
  const logins = new Map<unknown, Binding>();
  for (const { binding } of originsIn(catalog)) {
    const { guards, globals } = declaredOf(binding)?.pipeline ?? {};
    const first = guards?.slice(globals?.guards.length).find(decidesAccess);
    if (first) logins.set(first.instance ?? first.wrapper, endpoint.withOnly([first], 'fallback'));
  }
  return [...logins.values()];
}

/** Whether it is a provider's, and has no guard or only a throttler. */
function isOpen(binding: Binding): boolean {
  return binding instanceof NestBinding && !binding.pipeline.guards.some(decidesAccess);
}

/**
 * A controller's guards don't reach a provider. So where an app guards its controllers and the
 * server has no `auth`, an entry with no guard is most likely open by mistake.
 */
export function checkNoOpenEntries(
  entries: readonly EntryOrigin[],
  { endpoint, hasOwnCaller }: Runtime,
  { options, modules }: Enhancers,
): void {
  if (options.auth !== undefined || hasOwnCaller || !isOpen(endpoint)) return;
  const open = entries.filter(
    ({ binding }) => isOpen(binding) && declaredOf(binding)?.role === 'entry',
  );
  if (open.length === 0) return;
  const guarded = [...modules.values()]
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
  const holders = [controller, ...methods.map((name) => controller.prototype[name])];
  return !enhancersOn<object>(holders, 'guards').every(isThrottler);
}

/** A worker runs no guard or middleware, so a request-scoped provider that they fill is empty there. */
function checkScopeCarried({ declaredAt, binding }: EntryOrigin, { modules }: Enhancers): void {
  if (!(binding instanceof NestBinding) || !binding.handler.host.wrapper) return;
  const middleware = [...modules.values()].flatMap(({ middlewares }) => [...middlewares.values()]);
  const guards = binding.pipeline.guards.flatMap(({ wrapper }) => wrapper ?? []);
  const empty = sharedScopedProvider(binding.handler.host.wrapper, [...middleware, ...guards]);
  if (!empty) return;
  throw new Error(
    `${declaredAt}: its task runs apart from its request, where no guard or middleware has filled ` +
      `${String(empty.name)}. Have that provider inject REQUEST, and read its values from there.`,
  );
}
