// Large arguments are held to their published sizes before any other check, because a validator may
// otherwise spend seconds on items that are too many anyway.
import { isObject } from '../../protocol/json.js';
import { isLarge, pathTo } from '../problems.js';
import type { Problem } from '../schema.js';
import type { SchemaShape } from './schema-shape.js';

/** A validator may count this many code units as one character: an emoji, or one with a selector. */
const UNITS_PER_CHARACTER = 3;

/** The first value that is beyond its published size. */
export function findOversized(value: unknown, shape: SchemaShape, path = ''): Problem | undefined {
  if (shape.isRewritten || shape.isOpen) return undefined;
  const message = excessOf(value, shape.maxSize);
  if (message) return { path, message, endsSearch: true };
  let found: Problem | undefined;
  if (Array.isArray(value)) {
    value.some((item, at) => (found = findOversized(item, shape.item(at), pathTo(path, at))));
  } else if (isObject(value)) {
    const own = shape.narrow(value);
    for (const key of Object.keys(value)) {
      const inner = own.property(key);
      found ??= inner && findOversized(value[key], inner, pathTo(path, key));
    }
  }
  return found;
}

function excessOf(value: unknown, max: SchemaShape['maxSize']): string | false {
  if (typeof value === 'string') {
    const isTooLong = value.length > max.string * UNITS_PER_CHARACTER && isLarge(value);
    return isTooLong && `must have at most ${max.string} characters`;
  }
  if (Array.isArray(value)) {
    return value.length > max.array && `must have at most ${max.array} items, not ${value.length}`;
  }
  const count = isObject(value) && max.object < Infinity ? Object.keys(value).length : 0;
  return count > max.object && `must have at most ${max.object} properties, not ${count}`;
}
