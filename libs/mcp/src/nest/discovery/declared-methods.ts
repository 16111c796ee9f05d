import type { Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import { declarationsOf } from '../decorators/declarations.js';
import { toolProvidersOf } from '../decorators/tool-provider.decorator.js';
import { exposesRoutes } from '../decorators/tools.decorator.js';
import { type Module, wrappersIn } from '../internals/container.js';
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
