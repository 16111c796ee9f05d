// A DTO's `@Transform`, or Zod's `preprocess`, may parse a structure out of a string. It is an opaque
// function, so it is tried on samples to learn which string it wants.
import { isDeepStrictEqual } from 'node:util';
import { plainToInstance } from 'class-transformer';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { isDtoClass, isStandardSchema } from '../../core/schema/dto-class.js';
import { carriedSchema } from '../../core/schema/dto/property-validators.js';
import { propertiesOf } from '../../core/schema/dto/properties.js';
import { transformerMetadataOf } from '../../core/schema/transformer-metadata.js';
import { statedTypes } from '../../core/schema/json-types.js';
import { pathTo } from '../../core/schema/problems.js';
import type { DtoClass, StandardSchema } from '../../core/schema/schema.js';
import { standardReader, verdictBy } from '../../core/schema/compile/standard-schema.js';
import type { Reader } from './value-schema.js';

/** How a value is sent to a route that expects it as text. */
export interface TextEncoding {
  /** The route expects the value as JSON inside a string. */
  readonly isJsonText?: boolean;
  /** The text at which the route splits a list. */
  readonly separator?: string;
  /** What the route's pipe makes of the text. */
  readonly convert?: (text: unknown) => unknown;
  /** The handler expects a boolean, and no pipe may make one of the text `'false'`. */
  readonly needsFalse?: boolean;
}

/** Whether the route makes something like `sample` of `value`. */
type Takes = (value: unknown, sample: unknown) => boolean;

const TEXTS = ['1', '2'];

/** How to send the member `name` of a parameter's DTO or Standard Schema. */
export function textEncodingOf(
  reader: Reader,
  name: string,
  schema: JsonObject,
  isInUrl: boolean,
): TextEncoding {
  const { metatype, standard = isDtoClass(metatype) && carriedSchema(metatype) } = reader;
  if (!isStandardSchema(standard)) {
    return isDtoClass(metatype) ? encodingInDto(metatype, reader, name, schema, isInUrl) : {};
  }
  if (!reader.standard && !reader.hasPipe) return {};
  // Zod shows the schema of each member.
  const member: unknown = Object(Reflect.get(standard, 'shape'))[name];
  return {
    ...(isInUrl && structureEncoding(schema, takenBySchema(standard, name), true)),
    convert: isStandardSchema(member) ? standardReader(member) : undefined,
  };
}

function encodingInDto(
  type: DtoClass,
  { pipes, hasPipe, hasOwnParser }: Reader,
  name: string,
  schema: JsonObject,
  isInUrl: boolean,
): TextEncoding {
  const transformers = transformerMetadataOf.input(type);
  const key = transformers.keyOf(name);
  const property = propertiesOf(type).find((each) => each.key === key);
  const transform = transformers.transformerOf(key);
  const transformed = (value: unknown): unknown =>
    attempt(() => transform?.(value, { [name]: value }));
  const takes: Takes = (value, sample) => hasShapeOf(transformed(value), sample);

  const pipe = pipes.find((each) => each.transform);
  const dto: new () => object = type;
  const convert = (text: unknown): unknown =>
    attempt(() => Reflect.get(plainToInstance(dto, { [name]: text }, pipe?.transformOptions), key));

  // A validator that refuses the text over REST must refuse it here.
  const refusesText =
    pipes.some((each) => !each.transformOptions?.enableImplicitConversion) &&
    property?.validators.some((each) => each.name === 'isBoolean');
  const mayExpectText = hasOwnParser || !property || property.design === String;
  return {
    // A DTO's transforms run only in a pipe.
    ...(transform && hasPipe && structureEncoding(schema, takes, isInUrl)),
    convert: pipe && convert,
    needsFalse: !mayExpectText && (transform ? transformed(false) === false : !refusesText),
  };
}

/** A body can hold the structure itself, so there it is encoded only if the route needs that. */
function structureEncoding(schema: JsonObject, takes: Takes, isInUrl: boolean): TextEncoding {
  const sample = sampleOf(schema);
  if (!sample) return {};
  const isFlat = sample === TEXTS;
  if ((isFlat || !isInUrl) && takes(structuredClone(sample), sample)) return {};
  if (isFlat && isInUrl && takes(TEXTS.join(), sample)) return { separator: ',' };
  return takes(JSON.stringify(sample), sample) && !takes('1', sample) ? { isJsonText: true } : {};
}

/** A schema shows only its problems. Any problem deeper than the sample means that it was parsed. */
function takenBySchema(owner: StandardSchema, name: string): Takes {
  const path = pathTo('', name);
  return (value, sample) => {
    const verdict = attempt(() => verdictBy(owner, { [name]: value }));
    // Zod turns what a `preprocess` throws into a rejected promise.
    if (verdict instanceof Promise) void verdict.catch(() => {});
    if (!verdict || verdict instanceof Promise) return false;
    const paths = sample === TEXTS ? [path] : [path, pathTo(path, 0)];
    return verdict.ok || !verdict.problems.some((each) => paths.includes(each.path));
  };
}

/** The app's code may need other properties or another form, and then nothing is known of its result. */
function attempt<T>(run: () => T): T | undefined {
  try {
    return run();
  } catch {
    return undefined;
  }
}

function sampleOf(schema: JsonObject): object | undefined {
  if (isOfObject(schema)) return {};
  if (!statedTypes(schema)?.includes('array')) return undefined;
  return isObject(schema.items) && isOfObject(schema.items) ? [{}, {}] : TEXTS;
}

function isOfObject(schema: JsonObject): boolean {
  return statedTypes(schema)?.includes('object') ?? ('$ref' in schema || 'anyOf' in schema);
}

function hasShapeOf(value: unknown, sample: unknown): boolean {
  if (!Array.isArray(sample)) return isObject(value);
  if (!Array.isArray(value) || value.length !== sample.length) return false;
  return sample === TEXTS ? isDeepStrictEqual(value.map(String), TEXTS) : value.every(isObject);
}
