// What a form reads from a JSON Schema.
import { isObject, type JsonObject } from '../../src/core/protocol/json.js';
import { arrayOrEmpty, choicesOf, statedTypes } from '../../src/core/schema/json-types.js';
import { objectOf, objectsIn, textOf } from '../text.js';

type Limit = readonly [words: string, holds?: (value: unknown, limit: unknown) => boolean];

const sizeOf = (value: unknown): number =>
  typeof value === 'string' ? Array.from(value).length : arrayOrEmpty(value).length;

/** The formats that a question may ask for. */
const FORMATS: Readonly<Record<string, RegExp>> = {
  email: /^[^\s@]+@[^\s@]+\.[^\s@]+$/,
  uri: /^[a-z][a-z\d+.-]*:\S*$/i,
  date: /^\d{4}-\d\d-\d\d$/,
  'date-time': /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$/i,
};

/** How a hint words each limit, with `#` for its value, and the test of those that a question has. */
const LIMITS: Readonly<Record<string, Limit>> = {
  format: ['format #', (value, limit) => FORMATS[textOf(limit)]?.test(textOf(value)) ?? true],
  minimum: ['at least #', (value, limit) => Number(value) >= Number(limit)],
  exclusiveMinimum: ['above #'],
  maximum: ['at most #', (value, limit) => Number(value) <= Number(limit)],
  exclusiveMaximum: ['below #'],
  multipleOf: ['a multiple of #'],
  minLength: ['length at least #', (value, limit) => sizeOf(value) >= Number(limit)],
  maxLength: ['length at most #', (value, limit) => sizeOf(value) <= Number(limit)],
  minItems: ['items at least #', (value, limit) => sizeOf(value) >= Number(limit)],
  maxItems: ['items at most #', (value, limit) => sizeOf(value) <= Number(limit)],
  pattern: ['matches #'],
};

export interface Choice {
  readonly value: unknown;
  readonly title: string;
}

export function limitsOf(schema: JsonObject): string[] {
  return Object.entries(LIMITS).flatMap(([keyword, [words]]) => {
    const limit = schema[keyword];
    // Zod bounds every integer by the safe range, and spells each format out as a long pattern.
    const isIdle =
      limit === undefined ||
      Math.abs(Number(limit)) === Number.MAX_SAFE_INTEGER ||
      (keyword === 'pattern' && 'format' in schema && shown(limit).length > 60);
    return isIdle ? [] : words.replace('#', () => shown(limit));
  });
}

/** The words for a limit that `value` breaks. */
export function brokenLimit(schema: JsonObject, value: unknown): string | undefined {
  if (typeOf(schema) === 'integer' && !Number.isInteger(value)) return 'a whole number';
  for (const [keyword, [words, holds]] of Object.entries(LIMITS)) {
    const limit = schema[keyword];
    if (limit !== undefined && holds?.(value, limit) === false) {
      return words.replace('#', () => shown(limit));
    }
  }
  return undefined;
}

/** Such as `string`, or `string or number`. It is empty if the schema states none. */
export function typeOf(schema: JsonObject): string {
  return (statedTypes(schema) ?? []).filter((type) => type !== 'null').join(' or ');
}

/** A question gives titled choices as a union of constants, or with `enumNames`. */
export function choicesIn(schema: JsonObject): Choice[] | undefined {
  const branches = objectsIn(schema.oneOf ?? schema.anyOf);
  const areConstants = branches.length > 0 && branches.every((branch) => 'const' in branch);
  const titles = areConstants ? branches.map(({ title }) => title) : arrayOrEmpty(schema.enumNames);
  const values = areConstants
    ? branches.map((branch) => branch.const)
    : (choicesOf(schema) ?? (typeOf(schema) === 'boolean' ? [true, false] : undefined));
  return values?.map((value, index) => ({ value, title: textOf(titles[index]) || shown(value) }));
}

/** Follows a local `$ref`, and takes a nullable value's other type. `null` can be sent as JSON. */
export function resolved(given: unknown, root: JsonObject): JsonObject {
  const { anyOf, ...rest } = objectOf(given);
  const [only, second] = objectsIn(anyOf).filter(({ type }) => type !== 'null');
  const schema: JsonObject = only && !second ? { ...only, ...rest } : { anyOf, ...rest };
  const [start, ...path] = textOf(schema.$ref).split('/');
  if (start !== '#') return schema;
  return { ...path.reduce((part, key) => objectOf(part[key]), root), ...schema };
}

/** The names of the properties at any depth. */
export function namesIn(schema: unknown): string[] {
  if (Array.isArray(schema)) return schema.flatMap(namesIn);
  if (!isObject(schema)) return [];
  return [...Object.keys(objectOf(schema.properties)), ...Object.values(schema).flatMap(namesIn)];
}

export function shown(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}
