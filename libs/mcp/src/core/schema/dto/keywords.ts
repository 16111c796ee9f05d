// The keywords of a DTO's value, from its validators, `@McpField()` and Swagger.
import { isDeepStrictEqual } from 'node:util';
import type { JsonObject } from '../../protocol/json.js';
import { HEADER_KEYWORD } from '../json-schema/headers.js';
import { arrayOrEmpty, isAnnotation } from '../json-types.js';
import { toJson } from '../output/to-json.js';
import type { Field } from './fields.js';
import type { ValueType } from './value-type.js';

const LOWER_BOUND = /^(min[A-Z]\w+|minimum|exclusiveMinimum)$/;
const UPPER_BOUND = /^(max[A-Z]\w+|maximum|exclusiveMaximum)$/;

/** The keywords of a value, besides those of its type and its members. */
export function keywordsOf(value: ValueType, field: Field): JsonObject {
  return mergeKeywords([validatorKeywords(value, field), statedKeywords(value)]);
}

/**
 * The published keywords that no validator enforces, including those of nested array items, or
 * `undefined` if there are none.
 */
export function unguardedKeywords(value: ValueType, field: Field): JsonObject | undefined {
  const fromValidators = validatorKeywords(value, field);
  const guarded = field.isConditional ? { format: fromValidators.format } : fromValidators;
  const stated = statedKeywords(value);
  const isUnguarded = (keyword: string): boolean =>
    !isAnnotation(keyword) && !isDeepStrictEqual(stated[keyword], Reflect.get(guarded, keyword));
  // `@IsEnum()` also lets in the names of an enum's numeric members.
  const isEnumLoose = field.isConditional || value.types.length > 1;
  const keywords = mergeKeywords([
    filterKeywords(stated, isUnguarded),
    { enum: isEnumLoose ? fromValidators.enum : undefined },
    'item' in value ? { [itemKeywordOf(value)]: unguardedKeywords(value.item, field) } : {},
  ]);
  return Object.keys(keywords).length > 0 ? keywords : undefined;
}

function validatorKeywords(value: ValueType, { direction, isConditional }: Field): JsonObject {
  const type = value.kind === 'json' && value.types.length === 1 ? value.types[0] : undefined;
  const expressed = value.validators
    .filter(({ condition }) => !condition)
    .map(({ builtIn, args }) => builtIn?.toKeywords(args ?? [], type) || {});
  const keywords = mergeKeywords(expressed);
  return filterKeywords(keywords, (keyword) => {
    // A client checks a result against its `format`, which is stricter than most of these
    // validators. So of the formats, an output publishes only `uuid`.
    if (keyword === 'format') return direction === 'input' || keywords.format === 'uuid';
    if (isConditional) return keyword === 'enum' || isAnnotation(keyword);
    // class-validator compares objects by identity, so `uniqueItems` holds only for primitives. It
    // also counts every field of an instance, so `minProperties` holds only for plain JSON.
    if (keyword === 'uniqueItems') return 'item' in value && isPrimitive(value.item);
    return keyword !== 'minProperties' || value.kind === 'json';
  });
}

function statedKeywords(value: ValueType): JsonObject {
  const { type: _type, nullable: _nullable, header, ...own } = value.written;
  if ('item' in value) delete own[itemKeywordOf(value)];
  const stated = { ...value.documented.keywords, ...own };
  if (header !== undefined) stated[HEADER_KEYWORD] = header;
  for (const [keyword, said] of Object.entries(stated)) {
    if (typeof said === 'string' || Number.isFinite(said)) continue;
    stated[keyword] = said instanceof RegExp ? said.source : toJson(said);
  }
  return stated;
}

/** The keyword under which the schema of a collection's items stands. */
export function itemKeywordOf({ kind }: ValueType): string {
  return kind === 'map' ? 'additionalProperties' : 'items';
}

function isPrimitive({ kind, types }: ValueType): boolean {
  const mayBeComposite = types.length === 0 || types.includes('object') || types.includes('array');
  return kind === 'json' && !mayBeComposite;
}

/** Merges `schemas` into one that demands all that they do. Of two annotations, the later wins. */
export function mergeKeywords(schemas: readonly JsonObject[]): JsonObject {
  const merged: JsonObject = {};
  for (const schema of schemas) {
    for (const keyword of Object.keys(schema)) addKeyword(merged, keyword, schema[keyword]);
  }
  return merged;
}

export function filterKeywords(schema: JsonObject, keep: (keyword: string) => boolean): JsonObject {
  return Object.fromEntries(Object.entries(schema).filter(([keyword]) => keep(keyword)));
}

function addKeyword(schema: JsonObject, keyword: string, value: unknown): void {
  if (value === undefined) return;
  const earlier = schema[keyword];
  if (earlier === undefined || keyword === 'format' || isAnnotation(keyword)) {
    schema[keyword] = value;
  } else if (LOWER_BOUND.test(keyword)) {
    schema[keyword] = Math.max(Number(earlier), Number(value));
  } else if (UPPER_BOUND.test(keyword)) {
    schema[keyword] = Math.min(Number(earlier), Number(value));
  } else if (keyword === 'enum') {
    schema.enum = arrayOrEmpty(earlier).filter((choice) => arrayOrEmpty(value).includes(choice));
  } else if (!isDeepStrictEqual(earlier, value)) {
    const added = keyword === 'allOf' ? arrayOrEmpty(value) : [{ [keyword]: value }];
    schema.allOf = [...arrayOrEmpty(schema.allOf), ...added];
  }
}
