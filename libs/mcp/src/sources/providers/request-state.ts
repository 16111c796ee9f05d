import { REQUEST } from '@nestjs/core';
import { AsyncLocalStorage } from 'node:async_hooks';
import { isProxy } from 'node:util/types';
import type { AsyncStore } from '../../core/call/call.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import {
  dependenciesOf,
  type InstanceWrapper,
  enhancersIn,
  type Module,
  wrappersIn,
} from '../../nest/internals/container.js';
import { NestBinding } from './nest-binding.js';

/**
 * Each `AsyncLocalStorage` that is a provider, or a field of a provider, an enhancer or middleware,
 * as in nestjs-cls. Node can't list the others.
 */
export function asyncStoresIn(modules: readonly Module[]): AsyncStore[] {
  const found = new Map<AsyncLocalStorage<unknown>, string>();
  for (const { instance, metatype, name } of [...wrappersIn(modules), ...enhancersIn(modules)]) {
    for (const value of [instance, ...fieldsOf(instance), ...fieldsOf(metatype)]) {
      if (isProxy(value) || !(value instanceof AsyncLocalStorage) || found.has(value)) continue;
      found.set(value, String(name));
    }
  }
  return Array.from(found, ([storage, name]) => ({
    name,
    read: () => storage.getStore(),
  }));
}

/**
 * A worker runs no guard or middleware, so a request-scoped provider that one of them fills would be
 * empty there. One that injects `REQUEST` is taken to fill itself.
 */
export function checkScopeCarried(
  { declaredAt, binding }: ToolEntry,
  modules: readonly Module[],
): void {
  if (!(binding instanceof NestBinding) || !binding.handler.host.wrapper) return;
  const middleware = modules.flatMap(({ middlewares }) => [...middlewares.values()]);
  const guards = binding.pipeline.guards.flatMap(({ wrapper }) => wrapper ?? []);
  const filled = scopedBelow([...middleware, ...guards]);
  const empty = [...scopedBelow([binding.handler.host.wrapper])].find(
    (each) => filled.has(each) && each.token !== REQUEST && scopedBelow([each]).size === 0,
  );
  if (!empty) return;
  throw new Error(
    `${declaredAt}: its task runs apart from its request, where no guard or middleware has filled ` +
      `${String(empty.name)}. Have that provider inject REQUEST, and read its values from there.`,
  );
}

/** The request-scoped providers that these depend on, at any depth. */
function scopedBelow(roots: readonly InstanceWrapper[]): Set<InstanceWrapper> {
  const isScoped = (wrapper: InstanceWrapper): boolean => !wrapper.isDependencyTreeStatic();
  const found = new Set(roots.flatMap(dependenciesOf).filter(isScoped));
  for (const each of found)
    for (const next of dependenciesOf(each).filter(isScoped)) found.add(next);
  return found;
}

/** Runs no getter and no trap, since either may need a request. */
function fieldsOf(holder: unknown): unknown[] {
  if (isProxy(holder)) return [];
  return Object.values(Object.getOwnPropertyDescriptors(holder ?? {})).map(({ value }) => value);
}
