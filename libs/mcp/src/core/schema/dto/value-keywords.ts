import { isDeepStrictEqual } from 'node:util';
import type { JsonObject } from '../../protocol/json.js';
import { HEADER_KEYWORD } from '../json-schema/headers.js';
import { toJson } from '../output/to-json.js';
import type { Direction } from '../dto-class.js';
import { filterKeywords, isAnnotation, mergeKeywords } from './keywords.js';
import type { ValueType } from './value-type.js';

interface KeywordContext {
  readonly direction: Direction;
  /** Whether a `@ValidateIf()` may turn the property's validators off. */
  readonly isConditional: boolean;
}

/** The keywords of a value, besides those of its type and its members. */
export function keywordsOf(value: ValueType, context: KeywordContext): JsonObject {
  return mergeKeywords([validatorKeywords(value, context), statedKeywords(value)]);
}

/**
 * The published keywords that no validator enforces, including those of nested array items, or
 * `undefined` if there are none.
 */
export function unguardedKeywords(
  value: ValueType,
  context: KeywordContext,
): JsonObject | undefined {
  const fromValidators = validatorKeywords(value, context);
  const guarded = context.isConditional ? { format: fromValidators.format } : fromValidators;
  const stated = filterKeywords(
    statedKeywords(value),
    (keyword, said) =>
      !isAnnotation(keyword) && !isDeepStrictEqual(said, Reflect.get(guarded, keyword)),
  );
  // `@IsEnum()` also lets in the names of an enum's numeric members.
  const isEnumLoose = context.isConditional || value.types.length > 1;
  const item = 'item' in value ? unguardedKeywords(value.item, context) : undefined;
  const keywords = mergeKeywords([
    stated,
    { enum: isEnumLoose ? fromValidators.enum : undefined },
    { [value.kind === 'map' ? 'additionalProperties' : 'items']: item },
  ]);
  return Object.keys(keywords).length > 0 ? keywords : undefined;
}

function validatorKeywords(
  value: ValueType,
  { direction, isConditional }: KeywordContext,
): JsonObject {
  const type = value.kind === 'json' && value.types.length === 1 ? value.types[0] : undefined;
  const expressed = value.validators
    .filter(({ condition }) => !condition)
    .map(({ builtIn, args }) => builtIn?.toKeywords(args ?? [], type) || {});
  return filterKeywords(mergeKeywords(expressed), (keyword, said) => {
    // A client checks a result against its `format`, which is stricter than most of these
    // validators. So of the formats, an output publishes only `uuid`.
    if (keyword === 'format') return direction === 'input' || said === 'uuid';
    if (isConditional) return keyword === 'enum' || isAnnotation(keyword);
    // class-validator compares objects by identity, so `uniqueItems` holds only for primitives. It
    // also counts every field of an instance, so `minProperties` holds only for plain JSON.
    if (keyword === 'uniqueItems') return 'item' in value && isPrimitive(value.item);
    return keyword !== 'minProperties' || value.kind === 'json';
  });
}

function statedKeywords({ kind, written, documented }: ValueType): JsonObject {
  const { type: _type, nullable: _nullable, header, ...own } = written;
  if (kind === 'array' || kind === 'set') delete own.items;
  if (kind === 'map') delete own.additionalProperties;
  const stated = {
    ...documented.keywords,
    ...own,
    ...(header !== undefined && { [HEADER_KEYWORD]: header }),
  };
  return Object.fromEntries(
    Object.entries(stated).map(([keyword, said]) => [
      keyword,
      said instanceof RegExp ? said.source : toJson(said),
    ]),
  );
}

function isPrimitive({ kind, types }: ValueType): boolean {
  return (
    kind === 'json' && types.length > 0 && !types.includes('object') && !types.includes('array')
  );
}
