// Looks over converted arguments, side by side with what their schema says of each value.
import { isObject, type JsonObject } from '../../protocol/json.js';
import { pathTo } from '../problems.js';
import type { Problem } from '../schema.js';
import type { SchemaShape } from './schema-shape.js';

/** Arguments within these sizes are cheap to check in full, so the model hears of every problem. */
export const SMALL = { values: 1_000, textLength: 1_000 } as const;

/** A validator may count this many code units as one character: an emoji, or one with a selector. */
const UNITS_PER_CHARACTER = 3;

/**
 * The first value in large arguments that is beyond its published size. It is looked for before any
 * other check, because a validator may otherwise spend seconds on items that are too many anyway.
 */
export function oversizedIn(args: JsonObject, shape: SchemaShape): Problem | undefined {
  const { isMany, hasLongText } = sizeOf(args, SMALL);
  if (!isMany && !hasLongText) return undefined;
  const find = (value: unknown, own: SchemaShape): Oversized | undefined => {
    if (own.isRewritten || own.isOpen) return undefined;
    const message = typeof value === 'string' ? tooLong(value, own) : isMany && tooMany(value, own);
    if (message) return { keys: [], message };
    for (const [key, member, inner] of membersOf(value, own)) {
      const found = inner && find(member, inner);
      if (found) return { ...found, keys: [key, ...found.keys] };
    }
    return undefined;
  };
  const found = find(args, shape);
  if (!found) return undefined;
  return { path: found.keys.reduce<string>(pathTo, ''), message: found.message, endsSearch: true };
}

interface Oversized {
  readonly keys: readonly (string | number)[];
  readonly message: string;
}

/** Says whether `root` has more values, or else a longer text, than `small` allows. */
export function sizeOf(
  root: unknown,
  small: { readonly values: number; readonly textLength: number },
): { isMany: boolean; hasLongText: boolean } {
  const values = [root];
  let hasLongText = false;
  for (const value of values) {
    if (typeof value === 'string') hasLongText ||= value.length > small.textLength;
    if (typeof value !== 'object' || value === null) continue;
    const members: unknown[] = Array.isArray(value) ? value : Object.values(value);
    if (values.length + members.length > small.values) return { isMany: true, hasLongText };
    values.push(...members);
  }
  return { isMany: false, hasLongText };
}

function tooLong({ length }: string, shape: SchemaShape): string | false {
  if (length <= SMALL.textLength) return false;
  const max = shape.upperBound('string');
  return length > max * UNITS_PER_CHARACTER && `must have at most ${max} characters`;
}

function tooMany(value: unknown, shape: SchemaShape): string | false {
  if (typeof value !== 'object' || value === null) return false;
  const isList = Array.isArray(value);
  const max = shape.upperBound(isList ? 'array' : 'object');
  if (max === Infinity) return false;
  const count = isList ? value.length : Object.keys(value).length;
  return count > max && `must have at most ${max} ${isList ? 'items' : 'properties'}, not ${count}`;
}

function* membersOf(
  value: unknown,
  shape: SchemaShape,
): Generator<[key: string | number, member: unknown, shape: SchemaShape | undefined]> {
  if (Array.isArray(value)) {
    for (let at = 0; at < value.length; at++) yield [at, value[at], shape.item(at)];
  } else if (isObject(value)) {
    const own = shape.narrow(value);
    for (const key of Object.keys(value)) yield [key, value[key], own.property(key)];
  }
}
