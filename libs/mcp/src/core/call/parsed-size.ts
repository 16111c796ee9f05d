/** Roughly the heap that parsing adds: for an object or an array, for an item of one, and for a key. */
const OBJECT_BYTES = 56;
const ITEM_BYTES = 24;
const KEY_BYTES = 64;
/** The most heap that one byte of JSON can take once it is parsed. The worst case is `[[[…]]]`. */
export const MAX_GROWTH = 1 + (OBJECT_BYTES + ITEM_BYTES) / 2;

/** The heap that a parsed value takes beyond its text. `limits.depth` bounds the recursion. */
export function growthOf(value: unknown): number {
  if (typeof value !== 'object' || value === null) return 0;
  const isArray = Array.isArray(value);
  const items: unknown[] = isArray ? value : Object.values(value);
  let growth = OBJECT_BYTES + items.length * (isArray ? ITEM_BYTES : ITEM_BYTES + KEY_BYTES);
  for (const item of items) growth += growthOf(item);
  return growth;
}
