// How Nest takes middleware from a module's `configure()`, and mounts it on the adapter.
import type { RequestMethod, Type } from '@nestjs/common';
import type { AbstractHttpAdapter, ModulesContainer } from '@nestjs/core';
import type { MiddlewareBuilder } from '@nestjs/core/middleware/builder.js';
import type { Module } from './container.js';

export type MountAt = (path: string, callback: Function) => unknown;

/**
 * Lets `wrap` stand between Nest and the adapter when middleware is mounted. Nest asks for one
 * `MountAt` for each middleware and route, and calls it with each path: under its prefix and
 * version, and with a final `$` if nothing below it is meant. A bare path has no valid `method`.
 */
export function interceptMounting(
  adapter: AbstractHttpAdapter,
  wrap: (method: RequestMethod, mountAt: MountAt) => MountAt,
): void {
  const create = adapter.createMiddlewareFactory.bind(adapter);
  adapter.createMiddlewareFactory = (method) => {
    const mountAt = create(method);
    return typeof mountAt === 'function'
      ? wrap(method, mountAt)
      : mountAt.then((settled) => wrap(method, settled));
  };
}

/** Nest calls `init` after it has built every module, and before it calls any `configure()`. */
export function beforeInit(adapter: AbstractHttpAdapter, listener: () => void): void {
  before(adapter, 'init', listener);
}

/** The `MiddlewareConsumer` that Nest has given to each module. */
const builders = new WeakMap<Module, MiddlewareBuilder>();

/** Has `exchange` replace what any module gives to `apply()`, and `onRoute` see what `forRoutes()` gets. */
export function interceptConsumers(
  modules: ModulesContainer,
  exchange: (middleware: Function) => Function,
  onRoute: (route: unknown) => void,
): void {
  for (const module of modules.values()) {
    before(module.instance, 'configure', (builder: MiddlewareBuilder) => {
      builders.set(module, builder);
      const apply = builder.apply.bind(builder);
      builder.apply = (...middleware) => {
        const proxy = apply(...middleware.flat().map(exchange));
        before(proxy, 'forRoutes', (...routes: unknown[]) => routes.forEach(onRoute));
        return proxy;
      };
    });
  }
}

/**
 * The least number of times that Nest has mounted a module's middleware: once for each of its routes,
 * and so never if it has none.
 */
export function countMounts(module: Module): number {
  const { middlewares } = module;
  const builder = builders.get(module);
  // Without the builder the routes are unknown, so each middleware is taken to have one.
  if (!builder?.build) return [...middlewares.values()].filter((each) => !each.isTransient).length;
  let count = 0;
  for (const { middleware, forRoutes } of builder.build()) {
    const applied: Type[] = [middleware].flat();
    // Nest 11 mounts neither transient middleware nor what follows it in the same `apply()`.
    const transient = applied.findIndex((type) => middlewares.get(type)?.isTransient);
    count += forRoutes.length * (transient === -1 ? applied.length : transient);
  }
  return count;
}

/** Tells `listener` of each middleware with its paths, and each plugin or hook of Fastify. */
export function watchSetup(
  adapter: AbstractHttpAdapter,
  listener: (paths: string[]) => void,
): void {
  before(adapter, 'use', (paths: unknown) =>
    listener([paths].flat().filter((path) => typeof path === 'string')),
  );
  before(adapter, 'register', () => listener([]));
  before(adapter.getInstance(), 'addHook', () => listener([]));
}

/** Has `listener` see the arguments of each call of a method, if `holder` has that method. */
function before<Args extends unknown[]>(
  holder: object | undefined,
  name: string,
  listener: (...args: Args) => void,
): void {
  const method: unknown = holder && Reflect.get(holder, name);
  if (typeof method !== 'function') return;
  const value = new Proxy(method, {
    apply(target, self: unknown, args: Args): unknown {
      listener(...args);
      return Reflect.apply(target, self, args);
    },
  });
  Object.defineProperty(holder, name, { value, writable: true, configurable: true });
}
