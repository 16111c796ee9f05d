import type { JsonObject } from '../protocol/json.js';

export const SCALAR_TYPES = ['string', 'number', 'integer', 'boolean'] as const;
export const JSON_TYPES = [...SCALAR_TYPES, 'array', 'object', 'null'] as const;

export type JsonType = (typeof JSON_TYPES)[number];

/** The keywords that combine several schemas of one value. */
export const UNIONS = ['anyOf', 'oneOf', 'allOf'];

/** The keywords that describe a value, and demand nothing of it. */
const ANNOTATION =
  /^(title|description|examples|default|deprecated|(read|write)Only|\$comment|id|content\w+|x-.*)$/;

export function isAnnotation(keyword: string): boolean {
  return ANNOTATION.test(keyword);
}

export function isUnion(schema: JsonObject): boolean {
  return UNIONS.some((keyword) => keyword in schema);
}

export function arrayOrEmpty(value: unknown): readonly unknown[] {
  return Array.isArray(value) ? value : [];
}

export function typeOfValue(value: unknown): JsonType {
  if (typeof value === 'string') return 'string';
  if (typeof value === 'number') return Number.isInteger(value) ? 'integer' : 'number';
  if (typeof value === 'boolean') return 'boolean';
  if (value === null || value === undefined) return 'null';
  return Array.isArray(value) ? 'array' : 'object';
}

export function admits(types: readonly JsonType[], type: JsonType): boolean {
  return types.includes(type) || (type === 'integer' && types.includes('number'));
}

export function commonTypes(a: readonly JsonType[], b: readonly JsonType[]): JsonType[] {
  return simplest(JSON_TYPES.filter((type) => admits(a, type) && admits(b, type)));
}

/** The types that a schema's own `type`, `enum` or `const` allows; `undefined` if it has none. */
export function statedTypes(schema: JsonObject): JsonType[] | undefined {
  if (schema.type !== undefined) {
    // `nullable` comes from OpenAPI, not JSON Schema, but counts here because Ajv honours it.
    const names: unknown[] = Array.isArray(schema.type) ? schema.type : [schema.type];
    return JSON_TYPES.filter(
      (type) => names.includes(type) || (type === 'null' && schema.nullable === true),
    );
  }
  const values = choicesOf(schema);
  return values && simplest([...new Set(values.map(typeOfValue))]);
}

export function choicesOf(schema: JsonObject): readonly unknown[] | undefined {
  if ('const' in schema) return [schema.const];
  return Array.isArray(schema.enum) ? schema.enum : undefined;
}

function simplest(types: JsonType[]): JsonType[] {
  return types.includes('number') ? types.filter((type) => type !== 'integer') : types;
}
