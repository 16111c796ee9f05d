import type { Call } from '../call/call.js';
import type { Entry } from './entry.js';
import type { ViewAdjustment } from './view.js';

const hasVisible = (entry: Entry): boolean => entry.visible !== undefined;

/** Applies the entries' `visible` option. An entry whose function fails is hidden. */
export function byVisibleOption(call: Call): ViewAdjustment {
  return { affects: hasVisible, shows: (entry) => isVisible(entry, call) };
}

function isVisible(entry: Entry, call: Call): boolean {
  try {
    const verdict: unknown = entry.visible?.(call.exchange.principal);
    if (!(verdict instanceof Promise)) return verdict === true;
    verdict.catch(() => {});
    throw new Error('It returned a promise, and must decide at once.');
  } catch (error) {
    call.report(`${entry.declaredAt} is hidden, because "visible" failed`, error);
    return false;
  }
}
