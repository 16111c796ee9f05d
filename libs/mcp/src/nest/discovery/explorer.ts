// Finds the decorated methods of the app's providers and controllers.
import type { Type } from '@nestjs/common';
import type { LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import { type Log, warnOnce } from '../../core/call/log.js';
import { messageOf } from '../../core/protocol/rules.js';
import { declarationsOf, isToolProvider } from '../decorators/entry.decorator.js';
import { markedParameters } from '../decorators/parameter.decorator.js';
import { exposesRoutes } from '../decorators/tools.decorator.js';
import { ChangedInternal } from '../internals/changed-internal.js';
import type { InstanceWrapper, Module } from '../internals/container.js';
import { lacksMetadata, requestMethodOf, routeMethodsOf } from '../internals/metadata.js';
import type { BootReport } from './boot-report.js';
import { withControllerTools } from './controller-tools.js';
import {
  type Candidate,
  CannotBeTool,
  type DiscoveredEntry,
  type EntrySource,
  type Host,
  type SourcedEntry,
} from './source.js';
import { withoutClashes } from './tool-names.js';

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
