// Walks arguments side by side with what their schema says of each value.
import { isDeepStrictEqual } from 'node:util';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { orUndefined } from '../../protocol/rules.js';
import { admits, typeOfValue } from '../json-types.js';
import { isLarge, pathTo } from '../problems.js';
import type { InputSchema, Loss, Problem } from '../schema.js';
import { ANYTHING, SchemaShape } from './schema-shape.js';

interface ConversionOptions {
  /** Whether a string stays one where the schema rules that out. Otherwise it is read as JSON. */
  readonly keepsText?: boolean;
  readonly dropsUndeclared: boolean;
  /** Whether `null` and `""` stay where they would be read as "not given". */
  readonly keepsBlanks?: boolean;
}

const DEFAULT_DEPTH = 64;

/** From here on a number is written with an exponent, so it is a quantity and no id. */
const MIN_QUANTITY = 1e21;
const INEXACT =
  'is too large for a JSON number, which keeps only 15 digits. If the tool takes a string here, send that';

// A failed parse is slow, so parsing stops after this many. Such arguments fail validation anyway.
const MAX_FAILED_PARSES = 1_000;

/** A validator may count this many code units as one character: an emoji, or one with a selector. */
const UNITS_PER_CHARACTER = 3;

const MAX_NUMBER_LENGTH = 64;

/** The texts for `false` and `true`. Under implicit conversion, only `''` becomes `false`. */
export const SPELLINGS = [
  ['false', 'true'],
  ['0', '1'],
  ['', 'true'],
] as const;

/**
 * A converted value shares no object with its source. The transport's limits have not been
 * applied to JSON inside a string, so such JSON stays a string if it exceeds `maxDepth` or
 * `maxValues`.
 */
export function converterOf(
  schemaOf: () => JsonObject,
  options: ConversionOptions,
): InputSchema['convert'] {
  let shape: SchemaShape | undefined;
  return (args, maxDepth, maxValues, losses) => {
    shape ??= SchemaShape.of(schemaOf());
    return new Conversion(options, maxDepth, maxValues, losses).object(args, shape, 1);
  };
}

/** Removes from a result the properties that its schema does not declare. */
export function pruned(json: unknown, shape: SchemaShape): unknown {
  return new Conversion({ keepsText: true, dropsUndeclared: true }).value(json, shape, 0);
}

class Conversion {
  private failedParses = 0;
  /** The way to the value that is being converted. */
  private readonly keys: (string | number)[] = [];

  constructor(
    private readonly options: ConversionOptions,
    private readonly maxDepth = DEFAULT_DEPTH,
    /** How many more items and members may be parsed, in all the strings together. */
    public values = Infinity,
    private readonly losses?: Loss[],
  ) {}

  value(value: unknown, shape: SchemaShape, depth: number): unknown {
    if (typeof value === 'string') return this.text(value, shape, depth);
    if (Array.isArray(value)) {
      return value.map((item, index) => this.member(index, item, shape.item(index), depth + 1));
    }
    if (isObject(value)) return this.object(value, shape, depth + 1);
    return this.losses ? this.scalar(value, shape) : value;
  }

  object(source: JsonObject, union: SchemaShape, depth: number): JsonObject {
    const shape = union.narrow(source);
    const result: JsonObject = {};
    for (const key of Object.keys(source)) {
      const value = source[key];
      if (value === undefined) continue;
      const member = key === '__proto__' ? undefined : shape.member(key);
      if (member) {
        if (member.required || !this.standsForNothing(value, member.shape)) {
          result[key] = this.member(key, value, member.shape, depth);
        } else this.losses?.push({ kind: 'blank', keys: [...this.keys, key] });
        continue;
      }
      // Code that copies an object takes these keys for its class, so not even an open one has them.
      const isUnsafe = key === '__proto__' || key === 'constructor';
      const other = isUnsafe ? undefined : shape.other(key);
      if (!other)
        this.losses?.push({ kind: 'undeclared', keys: [...this.keys, key], known: shape.names });
      if (isUnsafe || (!other && this.options.dropsUndeclared)) continue;
      result[key] = this.member(key, value, other ?? ANYTHING, depth);
    }
    return result;
  }

  private member(key: string | number, value: unknown, shape: SchemaShape, depth: number): unknown {
    this.keys.push(key);
    const converted = this.value(value, shape, depth);
    this.keys.pop();
    return converted;
  }

  private scalar(value: unknown, shape: SchemaShape): unknown {
    const size = typeof value === 'number' && Number.isFinite(value) ? Math.abs(value) : 0;
    const isQuantity = size >= MIN_QUANTITY && shape.types.includes('number');
    if (size > Number.MAX_SAFE_INTEGER && !isQuantity) this.refuse(INEXACT);
    if (typeof value !== 'boolean' || !shape.read) return value;
    const flag = flagFor(shape.read, value);
    if (flag === undefined) this.refuse(unreadableFlag(value));
    return flag ?? value;
  }

  private refuse(message: string): void {
    this.losses?.push({ kind: 'invalid', keys: [...this.keys], message });
  }

  // A model that must fill in every property sends `null` or `""` for one that it has no use for.
  private standsForNothing(value: unknown, shape: SchemaShape): boolean {
    if (this.options.keepsBlanks) return false;
    if (value === null) return !shape.types.includes('null');
    return value === '' && !this.options.keepsText && !shape.takesEmptyText;
  }

  private text(text: string, shape: SchemaShape, depth: number): unknown {
    if (this.options.keepsText || shape.types.includes('string')) return text;
    if (this.failedParses >= MAX_FAILED_PARSES) return text;
    const parsed = parseLossless(text, this.maxDepth - depth, this);
    if (parsed !== undefined && admits(shape.types, typeOfValue(parsed))) {
      return this.value(parsed, shape, depth);
    }
    this.failedParses++;
    return text;
  }
}

/**
 * The first value that is beyond its published size. Large arguments are searched for one before any
 * other check, because a validator may otherwise spend seconds on items that are too many anyway.
 */
export function findOversized(value: unknown, shape: SchemaShape, path = ''): Problem | undefined {
  if (shape.isUnbounded) return undefined;
  const message = excessOf(value, shape.maxSize);
  if (message) return { path, message, endsSearch: true };
  if (typeof value !== 'object' || value === null) return undefined;
  const own = isObject(value) && shape.narrow(value);
  for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
    const inner = own ? own.property(String(key)) : shape.item(Number(key));
    const found = inner && findOversized(Reflect.get(value, key), inner, pathTo(path, key));
    if (found) return found;
  }
  return undefined;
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

/**
 * Parses JSON text. Gives `undefined` if the text is not JSON, nests deeper than `maxDepth`, uses
 * up the budget, or holds a number that would lose precision as a double.
 */
export function parseLossless(
  text: string,
  maxDepth = Infinity,
  budget = { values: Infinity },
): unknown {
  let depth = 0;
  let inString = false;
  for (const [token] of text.matchAll(/\\.|["[\]{},]|\d[\d.eE+-]*/g)) {
    if (token === '"') inString = !inString;
    else if (inString) continue;
    else if (token === ']' || token === '}') depth--;
    else if (token === ',' || token === '[' || token === '{') {
      if (token !== ',') depth++;
      if (depth > maxDepth || --budget.values < 0) return undefined;
    } else if (!isExact(token)) return undefined;
  }
  return orUndefined(() => JSON.parse(text));
}

function isExact(literal: string): boolean {
  const value = Number(literal);
  if (literal.length > MAX_NUMBER_LENGTH || !(value <= Number.MAX_SAFE_INTEGER)) return false;
  if (String(value) === literal) return true;
  return significantDigits(literal) === significantDigits(String(value));
}

function significantDigits(literal: string): string {
  return literal.replace(/e.*|\./gi, '').replace(/^0+|0+$/g, '');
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
