// An app's own code may change a value before it is checked, as a `@Transform()` or a Zod
// `preprocess` does. The keywords that are published then say what comes out of that code, and
// nothing may be refused or dropped by them before it has run.
import { isDeepStrictEqual } from 'node:util';
import type { JsonObject } from '../../protocol/json.js';

/** What the source of a schema knows of a value, and its keywords don't say. */
export interface ReadingHint {
  /** Whether the app's own code may change the value before it is checked. */
  readonly isRewritten: boolean;
  /** Whether `""` can be valid, or `undefined` if the keywords tell. Asked once a client sends it. */
  readonly takesEmptyText: () => boolean | undefined;
  /** What the app's code makes of a value. */
  readonly read?: (value: unknown) => unknown;
}

export const readingHints = new WeakMap<JsonObject, ReadingHint>();

/** The texts for `false` and `true`. Under implicit conversion, only `''` becomes `false`. */
export const SPELLINGS = [
  ['false', 'true'],
  ['0', '1'],
  ['', 'true'],
] as const;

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
