import { AsyncLocalStorage } from 'node:async_hooks';
import { isProxy } from 'node:util/types';
import type { AsyncStore } from '../../core/call/call.js';
import { enhancersIn, type Module, wrappersIn } from '../../nest/internals/container.js';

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
    isOpen: () => storage.getStore() !== undefined,
  }));
}

/** Runs no getter and no trap, since either may need a request. */
function fieldsOf(holder: unknown): unknown[] {
  if (isProxy(holder)) return [];
  return Object.values(Object.getOwnPropertyDescriptors(holder ?? {})).map(({ value }) => value);
}
