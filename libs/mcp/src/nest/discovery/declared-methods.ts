import type { Type } from '@nestjs/common';
import { MetadataScanner, type LazyModuleLoader, type ModulesContainer } from '@nestjs/core';
import { warnOnce, type Log } from '../../core/call/log.js';
import { declarationsOf } from '../decorators/declarations.js';
import { toolProvidersOf } from '../decorators/tool-provider.decorator.js';
import { exposesRoutes } from '../decorators/tools.decorator.js';
import { wrappersIn, type Module } from '../internals/container.js';
import { requestMethodOf } from '../internals/metadata.js';

export interface DeclaredMethod {
  /** The class and the method, as errors name them. */
  readonly declaredAt: string;
  readonly prototype: object;
  readonly methodName: string;
}

/** The methods that declare or provide entries, and the routes under `@McpTools()`, served or not. */
export function declaredMethods(modules: Iterable<Module>): DeclaredMethod[] {
  const prototypes = new Set<object | null>(
    wrappersIn(modules).map(({ instance }) => Object.getPrototypeOf(instance ?? {})),
  );
  return [...prototypes].flatMap((prototype) =>
    prototype
      ? methodNamesOf(prototype).map((methodName) => ({
          declaredAt: `${prototype.constructor.name}.${methodName}`,
          prototype,
          methodName,
        }))
      : [],
  );
}

function methodNamesOf(prototype: object): string[] {
  const type: Type | undefined = Reflect.get(prototype, 'constructor');
  const declared = [...declarationsOf(prototype), ...toolProvidersOf(prototype)].map(
    ({ methodName }) => methodName,
  );
  if (typeof type !== 'function' || !exposesRoutes(type)) return declared;
  return [...new Set([...declared, ...routeMethodsOf(type)])];
}

export function routeMethodsOf({ prototype }: Type): string[] {
  const names = new MetadataScanner().getAllMethodNames(prototype);
  return names.filter((name) => requestMethodOf(Reflect.get(prototype, name)) !== undefined);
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
    const later = [...modules.values()].filter((module) => !atBoot.has(module));
    const found = declaredMethods(later).map(({ declaredAt }) => declaredAt);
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
