import type { LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import { type Log, warnOnce } from '../../core/call/log.js';
import { declaredMethods } from './declared-methods.js';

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
