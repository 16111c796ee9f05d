// An app's own code may change a value before it is checked, as a `@Transform()` or a Zod
// `preprocess` does. The keywords that are published then say what comes out of that code, and
// nothing may be refused or dropped by them before it has run.
import { isDeepStrictEqual } from 'node:util';
import type { JsonObject } from '../../protocol/json.js';

export interface Rewrite {
  /** Whether the code makes something valid of `""`. It is asked only once a client sends that. */
  readonly takesEmptyText?: () => boolean;
  /** What the code makes of a value. */
  readonly read?: (value: unknown) => unknown;
}

/** The texts for `false` and `true`. Under implicit conversion, only `''` becomes `false`. */
export const SPELLINGS = [
  ['false', 'true'],
  ['0', '1'],
  ['', 'true'],
] as const;

const rewrites = new WeakMap<JsonObject, Rewrite>();

export function markRewritten(schema: JsonObject, rewrite: Rewrite = {}): void {
  rewrites.set(schema, rewrite);
}

export function rewriteOf(schema: JsonObject): Rewrite | undefined {
  return rewrites.get(schema);
}

/**
 * Code that was written for a URL, such as `value === 'true'`, can't tell `true` from `false`. This
 * gives the form in which `read` takes `flag`, or `undefined` if it takes every form for the opposite.
 */
export function flagFor(
  read: (value: unknown) => unknown,
  flag: boolean,
): boolean | string | undefined {
  const differ = ([no, yes]: readonly unknown[]): boolean =>
    !isDeepStrictEqual(read(no), read(yes));
  try {
    const value = read(flag);
    if (value === flag || differ([false, true])) return flag;
    return SPELLINGS.find(differ)?.[flag ? 1 : 0] ?? (value === !flag ? undefined : flag);
  } catch {
    // The code takes no such samples, so nothing is known of it.
    return flag;
  }
}

export function unreadableFlag(flag: boolean): string {
  return `cannot be ${flag}, because the app would read that as ${!flag}`;
}
