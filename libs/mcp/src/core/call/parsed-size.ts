import { isObject } from '../protocol/json.js';

/** Roughly the heap that parsing adds: for an object or an array, for an item of one, and for a key. */
const OBJECT_BYTES = 56;
const ITEM_BYTES = 24;
const KEY_BYTES = 64;
/** The most heap that one byte of JSON can take once it is parsed. The worst case is `[[[…]]]`. */
export const MAX_GROWTH = 1 + (OBJECT_BYTES + ITEM_BYTES) / 2;

/** The heap that a parsed value takes beyond its text. `limits.depth` bounds the recursion. */
export function growthOf(value: unknown): number {
  if (!Array.isArray(value) && !isObject(value)) return 0;
  let growth = OBJECT_BYTES;
  if (Array.isArray(value)) for (const item of value) growth += ITEM_BYTES + growthOf(item);
  // This is twice as fast as `Object.values()`.
  else for (const key in value) growth += ITEM_BYTES + KEY_BYTES + growthOf(value[key]);
  return growth;
}
