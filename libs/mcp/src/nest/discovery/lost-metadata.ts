import { isDeepStrictEqual } from 'node:util';
import { isTrackingMark } from '../decorators/method-history.js';
import type { Target } from '../internals/execution.js';
import { ADDRESS_KEYS, ENHANCER_KEYS, RESPONSE_KEYS } from '../internals/metadata.js';

type Method = Target['method'];

const ENHANCER_LISTS: readonly unknown[] = Object.values(ENHANCER_KEYS);

const REMEDY =
  'Put that decorator below all others, or make it copy the metadata of the function that it wraps.';

/**
 * The function whose metadata enhancers read. That is `method` itself, unless a wrapper or a spy has
 * left metadata behind on a function in `history`. Then it is a stand-in with the metadata of all
 * of them, so that `method`, which REST may share, stays as it is.
 */
export function withLostMetadata(method: Method, history: ReadonlySet<Function>): Method {
  const standIn = new Proxy(method, {});
  for (const key of Reflect.getMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getMetadata(key, method), standIn);
  }
  let hasRestored = false;
  for (const replaced of [...history].toReversed()) {
    if (replaced === method) continue;
    checkAddress(replaced, method);
    if (restore(replaced, standIn)) hasRestored = true;
  }
  return hasRestored ? standIn : method;
}

/** Nest's router reads only what the method itself has, so it would skip what `restored` adds. */
export function checkNothingLost(method: Method, restored: Method): void {
  const keys: (string | symbol)[] = method === restored ? [] : Reflect.getMetadataKeys(restored);
  const lost = keys
    .filter((key) => !isKnownToBeHarmless(key) && !isTrackingMark(key))
    .find(
      (key) =>
        !isDeepStrictEqual(Reflect.getMetadata(key, restored), Reflect.getMetadata(key, method)),
    );
  if (lost === undefined) return;
  throw new Error(
    `a decorator replaced this method and lost its "${String(lost)}", so Nest serves the route without that. ${REMEDY}`,
  );
}

/** Nest binds middleware to the address that it sees, so a tool must not use another one. */
function checkAddress(replaced: Function, method: Method): void {
  const isLost = (key: string): boolean =>
    Reflect.hasMetadata(key, replaced) && !Reflect.hasMetadata(key, method);
  if (!ADDRESS_KEYS.some(isLost)) return;
  throw new Error(
    `a decorator or a spy replaced this method and lost its route or its version, so Nest does not serve it as declared. ${REMEDY}`,
  );
}

/** Gives `standIn` what it lacks of the metadata on `replaced`, and says whether it lacked any. */
function restore(replaced: Function, standIn: Method): boolean {
  const keys: unknown[] = Reflect.getMetadataKeys(replaced);
  const wasCopied = keys.every((key) => Reflect.hasMetadata(key, standIn));
  let hasRestored = false;
  for (const key of keys) {
    const inner: unknown = Reflect.getMetadata(key, replaced);
    const outer: unknown = Reflect.getMetadata(key, standIn);
    if (!Reflect.hasMetadata(key, standIn)) {
      Reflect.defineMetadata(key, inner, standIn);
      hasRestored ||= !isTrackingMark(key);
    } else if (ENHANCER_LISTS.includes(key) && Array.isArray(inner) && Array.isArray(outer)) {
      const lost = inner.filter((enhancer) => !outer.includes(enhancer));
      Reflect.defineMetadata(key, [...lost, ...outer], standIn);
      hasRestored ||= lost.length > 0;
    } else if (!wasCopied && !isKnownToBeHarmless(key) && !isDeepStrictEqual(inner, outer)) {
      // Some decorators overwrite an earlier value and others add to it, and we can't tell which.
      throw new Error(
        `a decorator replaced this method without copying its metadata, and "${String(key)}" is set both above and below it. ${REMEDY}`,
      );
    }
  }
  return hasRestored;
}

/** For these keys the outer value is right, or decides nothing about who may call. */
function isKnownToBeHarmless(key: unknown): boolean {
  if (typeof key !== 'string') return false;
  return (
    key.startsWith('swagger/') || [...ADDRESS_KEYS, ...RESPONSE_KEYS].some((each) => each === key)
  );
}
