// Finds the decorated methods of the app's providers and controllers.
import type { Type } from '@nestjs/common';
import type { LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import type { Binding } from '../../core/call/binding.js';
import { type Log, warnOnce } from '../../core/call/log.js';
import type { Declaration } from '../../core/catalog/entry-options.js';
import { messageOf } from '../../core/protocol/rules.js';
import { declarationsOf, type Declared, isToolProvider } from '../decorators/entry.decorator.js';
import { markedParameters } from '../decorators/parameter.decorator.js';
import { exposesRoutes } from '../decorators/tools.decorator.js';
import { ChangedInternal } from '../internals/changed-internal.js';
import type { InstanceWrapper, Module } from '../internals/container.js';
import { lacksMetadata, requestMethodOf, routeMethodsOf } from '../internals/metadata.js';
import type { BootReport } from './boot-report.js';
import { withControllerTools } from './controller-tools.js';
import { withoutClashes } from './tool-names.js';

/** A provider or a controller. */
export interface Host {
  readonly wrapper: InstanceWrapper;
  readonly module: Module;
  readonly prototype: object;
  readonly type: Type;
}

/** A method that is to become an entry. */
export interface Candidate extends Declared {
  /** Under `@McpTools()`, what the tool does in words, such as `Users: find all`. */
  readonly summary?: string;
  /** Only `@McpTools()` asks for it, so it is left out if it can't be a tool. */
  readonly isImplied?: boolean;
}

/** A method that `@McpTools()` can expose. */
export interface Operation {
  readonly methodName: string;
  readonly isReadOnly: boolean;
  /** Where it is served, if that says what it does. */
  readonly path?: string;
  /** The app keeps it out of its public documentation. */
  readonly isInternal?: boolean;
}

export interface BoundEntry {
  readonly declaration: Declaration;
  readonly binding: Binding;
}

/** An entry, with where it was declared. */
export interface SourcedEntry extends BoundEntry {
  readonly declaredAt: string;
}

/** The entry of a provider's or a controller's method. */
export interface DiscoveredEntry extends SourcedEntry, Pick<Candidate, 'methodName' | 'isImplied'> {
  readonly type: Type;
}

/** Where entries come from, such as routes or providers. */
export interface EntrySource {
  /** Whether the method is of this source's kind. The first source that says so binds it. */
  takes(method: object): boolean;
  /** What `@McpTools()` can expose on a class, if that is of this source's kind. */
  operationsOf?(host: Host): Operation[] | undefined;
  /** Throws if the method can't be served. A tool provider is no entry, and gives nothing. */
  bind(candidate: Candidate, host: Host, report: BootReport): Promise<BoundEntry | undefined>;
  /** Gives the source's entries that no method declares. */
  declare?(report: BootReport): Promise<SourcedEntry[]>;
}

/** Says why a route can't be a tool. Under `@McpTools()` only the reason is shown. */
export class CannotBeTool extends Error {
  constructor(readonly reason: string) {
    super(
      `this route can't be a tool, because ${reason}. Put @McpTool() on a provider's method ` +
        "instead. The controller's guards and middleware stay behind, so give that method its own.",
    );
  }
}

/** The providers and controllers of the modules that `include` names, or of all. */
export function hostsIn(modules: Iterable<Module>, include?: readonly Type[]): Host[] {
  const included = [...modules].filter(({ metatype }) => include?.includes(metatype) ?? true);
  const absent = include?.find((type) => !included.some(({ metatype }) => metatype === type));
  if (absent) {
    throw new Error(
      `McpModule: "include" names ${absent.name}, which is not a module of this app.`,
    );
  }
  // A factory may hand out another provider's instance.
  const seen = new Set<unknown>();
  const wrappers = included.flatMap((each) => [
    ...each.providers.values(),
    ...each.controllers.values(),
  ]);
  return wrappers.flatMap((wrapper) => {
    const prototype = prototypeOf(wrapper);
    const { host: module, instance, isAlias } = wrapper;
    if (!prototype || !module || isAlias || seen.has(instance)) return [];
    seen.add(instance ?? wrapper);
    const type: Type | undefined = Reflect.get(prototype, 'constructor');
    return typeof type === 'function' ? { wrapper, module, prototype, type } : [];
  });
}

/** A request-scoped factory has no instance yet, but its token may be the class. */
function prototypeOf({ instance, token }: InstanceWrapper): object | null {
  if (typeof instance === 'object' && instance) return Object.getPrototypeOf(instance);
  return !instance && typeof token === 'function' ? token.prototype : null;
}

/** Has `sources` bind each entry. What is wrong with one goes into `report`, and the search goes on. */
export async function discover(
  hosts: readonly Host[],
  sources: readonly EntrySource[],
  report: BootReport,
): Promise<SourcedEntry[]> {
  const found: DiscoveredEntry[] = [];
  const exposed = new Set<Type>();
  for (const host of hosts) {
    const { type, prototype, module } = host;
    const candidates = report.attempt(type.name, () =>
      withControllerTools(host, hosts, sources, report),
    );
    for (const candidate of candidates ?? []) {
      const { methodName, isImplied } = candidate;
      const declaredAt = `${type.name}.${methodName}`;
      const source = sources.find((each) => each.takes(Reflect.get(prototype, methodName)));
      const isUntyped = lacksMetadata({ prototype, methodName });
      if (isUntyped) report.untyped.add(declaredAt);
      try {
        if (isImplied && exposed.has(type)) {
          throw new CannotBeTool(`its copy in ${module.name} would repeat a tool`);
        }
        const bound = await source?.bind(candidate, host, report);
        if (bound) found.push({ ...bound, declaredAt, type, methodName, isImplied });
        if (isUntyped && usesTypes(candidate, prototype)) report.lessTyped.add(declaredAt);
      } catch (error) {
        if (error instanceof ChangedInternal) throw error;
        const reason = error instanceof CannotBeTool ? `${error.reason}.` : messageOf(error);
        if (isImplied) report.warn('leftOut', [`${declaredAt}: ${reason}`]);
        else report.fail(declaredAt, error);
      }
    }
    exposed.add(type);
  }
  const entries: SourcedEntry[] = withoutClashes(found, report);
  for (const source of sources) entries.push(...((await source.declare?.(report)) ?? []));
  return entries;
}

/** An entry that states its `input` and marks its parameters needs no types. */
function usesTypes({ methodName, declaration }: Candidate, prototype: object): boolean {
  const method: Function = Reflect.get(prototype, methodName);
  const takesInput = markedParameters(prototype, methodName)[0]?.kind !== 'context';
  const isRoute = requestMethodOf(method) !== undefined;
  if (method.length === 0 || isToolProvider(declaration)) return false;
  return isRoute || (takesInput && !declaration.options.input);
}

/** The methods that declare or provide entries, and the routes under `@McpTools()`, served or not. */
export function declaredMethods(modules: Iterable<Module>): (Host & { methodName: string })[] {
  return hostsIn(modules).flatMap((host) => {
    const declared = declarationsOf(host.prototype).map(({ methodName }) => methodName);
    const routes = exposesRoutes(host.type) ? routeMethodsOf(host.type) : [];
    return Array.from(new Set([...declared, ...routes]), (methodName) => ({ ...host, methodName }));
  });
}

/**
 * Warns of entries in modules that are loaded from now on. They are not served, because Nest applies
 * neither the global guards nor the middleware that such a module brings, and because each replica
 * would have other lists. Nest announces no load, so the loader's method is wrapped.
 */
export function warnOfLazyEntries(
  loader: LazyModuleLoader,
  modules: ModulesContainer,
  log: Log,
): void {
  const atBoot = new Set(modules.values());
  const load = loader.load.bind(loader);
  loader.load = async (...args) => {
    const loaded = await load(...args);
    const added = [...modules.values()].filter((each) => !atBoot.has(each));
    const found = declaredMethods(added).map(
      ({ type, methodName }) => `${type.name}.${methodName}`,
    );
    if (found.length > 0) {
      warnOnce(
        log,
        `Not served, because their module was loaded lazily: ${found.join(', ')}. ` +
          'Import that module at boot, or declare the entry in one that is, and load the rest in its handler.',
      );
    }
    return loaded;
  };
}
