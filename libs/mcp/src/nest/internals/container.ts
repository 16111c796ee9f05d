// Nest's dependency injection: its modules, the wrappers of their providers, and the injector.
import { AsyncLocalStorage } from 'node:async_hooks';
import type {
  CanActivate,
  ExceptionFilter,
  NestInterceptor,
  PipeTransform,
  Type,
} from '@nestjs/common';
import {
  type ApplicationConfig,
  type ContextId,
  ContextIdFactory,
  ModuleRef,
  ModulesContainer,
} from '@nestjs/core';
import { Injector } from '@nestjs/core/injector/injector.js';
import { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';
import type { AsyncStore } from '../../core/call/call.js';
import { orUndefined } from '../../core/protocol/rules.js';

export type { InstanceWrapper, Module };

export interface EnhancerTypes {
  guards: CanActivate;
  interceptors: NestInterceptor;
  pipes: PipeTransform;
  filters: ExceptionFilter;
}

/** An instance or a class, as Nest's decorators take them, or a global one that is not a singleton. */
export type Enhancer<T> = T | Type<T> | InstanceWrapper<T>;

/** Where an instance comes from: it is there from the boot, or built for each request. */
export type InstanceRef<T> =
  | { readonly instance: T; readonly wrapper?: undefined }
  | { readonly instance?: undefined; readonly wrapper: InstanceWrapper<T> };

const injector = new Injector();

/** A provider or controller that has handlers. A transient one is built for each call. */
export function hostRef<T>(wrapper: InstanceWrapper<T>): InstanceRef<T> {
  const isSingleton = wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
  return isSingleton ? { instance: wrapper.instance } : { wrapper };
}

/** A transient enhancer is built once for its handler, as on a route. A preview builds none. */
export async function enhancerRef<T>(
  enhancer: Enhancer<T>,
  module: Module,
  isPreview: boolean,
): Promise<InstanceRef<T>> {
  if (isClass(enhancer)) {
    if (isPreview) return { instance: Object.create(enhancer.prototype) };
    return enhancerRef<T>(await enhancerIn(module, enhancer), module, isPreview);
  }
  // In a preview, the enhancer of a factory has no instance at all.
  if (!(enhancer instanceof InstanceWrapper)) return { instance: Object(enhancer) };
  if (isPreview || !enhancer.isDependencyTreeStatic()) return { wrapper: enhancer };
  if (!enhancer.isTransient) return { instance: enhancer.instance };
  return { instance: await instantiate(enhancer, ContextIdFactory.create()) };
}

function isClass<T>(enhancer: Enhancer<T>): enhancer is Type<T> {
  return typeof enhancer === 'function';
}

/** Builds a request-scoped, durable or transient provider, controller or enhancer. */
export function instantiate<T>(wrapper: InstanceWrapper<T>, contextId: ContextId): Promise<T> {
  const { host, token } = wrapper;
  if (!host) throw new Error(`${wrapper.name} belongs to no module.`);
  const collections = [host.providers, host.controllers];
  const collection = collections.find((each) => each.get(token) === wrapper) ?? host.injectables;
  return injector.loadPerContext(wrapper.instance, host, collection, contextId, wrapper);
}

/** Finds an enhancer class in `module`, and registers it there if Nest's own scan did not see it. */
async function enhancerIn<T>(module: Module, type: Type<T>): Promise<InstanceWrapper> {
  const known = module.injectables.get(type);
  if (known) return known;
  module.addInjectable(type, 'guard');
  const wrapper = module.injectables.get(type);
  if (!wrapper) throw new Error(`${type.name} could not be registered in ${module.name}.`);
  injector.loadPrototype(wrapper, module.injectables);
  await injector.loadInjectable(wrapper, module);
  return wrapper;
}

/** Every provider, controller, enhancer and middleware of the given modules. */
export function allWrappersIn(modules: Iterable<Module>): InstanceWrapper[] {
  return [...modules]
    .flatMap((each) => [each.providers, each.controllers, each.injectables, each.middlewares])
    .flatMap((wrappers) => [...wrappers.values()]);
}

/** The module whose `imports` name the module that `moduleRef` belongs to. */
export function importerOf(moduleRef: ModuleRef, modules: ModulesContainer): Module | undefined {
  const isOwn = ({ providers }: Module): boolean =>
    providers.get(ModuleRef)?.instance === moduleRef;
  return [...modules.values()].find((module) => {
    // Nest appends every global module to each module's imports, beginning with its core module.
    const imports = [...module.imports];
    const core = imports.findIndex(({ providers }) => providers.has(ModulesContainer));
    return imports.slice(0, Math.max(core, 0)).some(isOwn);
  });
}

/**
 * Makes Nest destroy the module `type` before all others. Call this function before any lifecycle
 * hook runs.
 *
 * Nest destroys modules in order of their `distance` from the root. From 12.8 it sorts by
 * `hooksPriority` first, and raises that of each module that a global module injects from. It does
 * so just before the first hook, so the priority has to ignore the write.
 */
export function destroyFirst(type: Type, modules: ModulesContainer): void {
  for (const module of modules.values()) {
    if (module.metatype !== type) continue;
    module.distance = -1;
    Object.defineProperty(module, 'hooksPriority', { get: () => -1, set() {}, configurable: true });
  }
}

/** The app's global enhancers: first the instances, then those that are built for each request. */
export function globalsOf(config: ApplicationConfig): {
  [Kind in keyof EnhancerTypes]: Enhancer<EnhancerTypes[Kind]>[];
} {
  return {
    guards: [...config.getGlobalGuards(), ...config.getGlobalRequestGuards()],
    interceptors: [...config.getGlobalInterceptors(), ...config.getGlobalRequestInterceptors()],
    pipes: [...config.getGlobalPipes(), ...config.getGlobalRequestPipes()],
    filters: [...config.getGlobalFilters(), ...config.getGlobalRequestFilters()],
  };
}

/** The providers that Nest injected into this one. */
export function dependenciesOf(wrapper: InstanceWrapper): InstanceWrapper[] {
  const properties = wrapper.getPropertiesMetadata() ?? [];
  return [...(wrapper.getCtorMetadata() ?? []), ...properties.map((each) => each.wrapper)].filter(
    Boolean,
  );
}

/**
 * Each `AsyncLocalStorage` that is a provider, or a field of a provider, an enhancer or middleware,
 * as in nestjs-cls. Node can't list the others.
 */
export function asyncStoresIn(modules: Iterable<Module>): AsyncStore[] {
  const found = new Map<AsyncLocalStorage<unknown>, AsyncStore>();
  for (const { instance, metatype, name } of allWrappersIn(modules)) {
    const held = [instance, ...fieldsOf(instance), ...fieldsOf(metatype)];
    for (const storage of held.filter(isStorage)) {
      const store = { name: String(name), read: () => storage.getStore() };
      const isTracer = name === 'TracerService' && 'currentTraceId' in instance;
      if (isTracer) found.set(storage, traceStore(store, instance));
      else if (!found.has(storage)) found.set(storage, store);
    }
  }
  return [...found.values()];
}

/** The store of @nestjs/observe, which `nest new` sets up. Only what the app has added to it counts. */
function traceStore(store: AsyncStore, tracer: { currentTraceId(): unknown }): AsyncStore {
  const isAdded = ([key, value]: [unknown, unknown]): boolean =>
    !String(key).startsWith('#') && value !== tracer.currentTraceId();
  const read = (): unknown => {
    const all = store.read();
    const added = all instanceof Map ? [...all].filter(isAdded) : [];
    return added.length > 0 ? new Map(added) : undefined;
  };
  return { name: store.name, isTrace: true, read };
}

/**
 * Under Nest's option `instrument` each provider is a proxy, so proxies are read too. One that
 * throws stands for something in a request, and so holds no storage of the app.
 */
function isStorage(value: unknown): value is AsyncLocalStorage<unknown> {
  return orUndefined(() => value instanceof AsyncLocalStorage) === true;
}

/** Runs no getter, since one may need a request. */
function fieldsOf(holder: unknown): unknown[] {
  const fields = orUndefined(() => Object.getOwnPropertyDescriptors(holder ?? {}));
  return Object.values(fields ?? {}).map(({ value }) => value);
}
