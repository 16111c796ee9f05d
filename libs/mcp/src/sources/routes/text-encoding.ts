// A DTO's `@Transform`, or Zod's `preprocess`, may parse a structure out of a string. It is an opaque
// function, so it is tried on samples to learn which string it wants.
import { isDeepStrictEqual } from 'node:util';
import { DefaultValuePipe, ValidationPipe } from '@nestjs/common';
import { plainToInstance } from 'class-transformer';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { isDtoClass } from '../../core/schema/dto-class.js';
import { carriedSchema } from '../../core/schema/dto/property-validators.js';
import { propertiesOf } from '../../core/schema/dto/properties.js';
import { transformerMetadataOf } from '../../core/schema/transformer-metadata.js';
import { statedTypes } from '../../core/schema/json-types.js';
import { pathTo } from '../../core/schema/problems.js';
import type { DtoClass, StandardSchema } from '../../core/schema/schema.js';
import {
  isStandardSchema,
  standardReader,
  standardValidator,
} from '../../core/schema/standard-schema.js';
import type { Parameter, ValidationSetup } from './value-schema.js';

/** How a value is sent to a route that expects it as text. */
export interface TextEncoding {
  /** The route expects the value as JSON inside a string. */
  readonly isJsonText?: boolean;
  readonly separator?: string;
  /** What the route's pipe makes of the text. */
  readonly convert?: (text: unknown) => unknown;
}

type Sample = JsonObject | unknown[];

/**
 * How to send the member `name` of a DTO or a Standard Schema. A body can hold the structure itself,
 * so there it is encoded only if the route needs that.
 */
export function textEncodingOf(
  { metatype, pipes }: ValidationSetup,
  name: string,
  schema: JsonObject,
  isInUrl: boolean,
): TextEncoding {
  const encoding = structureEncoding(metatype, name, schema, isInUrl);
  const owner = isDtoClass(metatype) ? carriedSchema(metatype) : metatype;
  // Zod shows the schema of each member.
  const member: unknown = isStandardSchema(owner) && Object(Reflect.get(owner, 'shape'))[name];
  if (isStandardSchema(member)) return { ...encoding, convert: standardReader(member) };
  const pipe = pipes.find(({ transform }) => transform);
  if (!pipe || !isDtoClass(metatype)) return encoding;
  const key = transformerMetadataOf.input(metatype).keyOf(name);
  const convert = (text: unknown): unknown => {
    try {
      const type: new () => object = metatype;
      return Reflect.get(plainToInstance(type, { [name]: text }, pipe.transformOptions), key);
    } catch {
      // The transform may need other properties, and then nothing is known of its result.
      return undefined;
    }
  };
  return { ...encoding, convert };
}

/**
 * Whether a parameter, or that `member` of its DTO, is to get `false` itself in place of its text.
 * It keeps the text wherever the app's own code may be waiting for that.
 */
export function needsFalse(
  { metadata, pipes: own }: Parameter,
  { metatype, pipes }: ValidationSetup,
  member?: string,
): boolean {
  const isPlain = ({ instance }: Parameter['pipes'][number]): boolean =>
    instance instanceof DefaultValuePipe || instance instanceof ValidationPipe;
  if (metadata?.schema || !own.every(isPlain)) return false;
  if (member === undefined) return metatype !== String;
  if (!isDtoClass(metatype) || isStandardSchema(carriedSchema(metatype))) return false;
  const transformers = transformerMetadataOf.input(metatype);
  const property = propertiesOf(metatype).find(({ key }) => transformers.nameOf(key) === member);
  if (!property || property.design === String) return false;
  const transform = transformers.transformerOf(property.key);
  try {
    if (transform) return transform(false, { [member]: false }) === false;
  } catch {
    return false;
  }
  // A validator that refuses the text over REST must refuse it here.
  const isChecked = pipes.some((pipe) => !pipe.transformOptions?.enableImplicitConversion);
  return !isChecked || !property.validators.some(({ name }) => name === 'isBoolean');
}

function structureEncoding(
  source: unknown,
  name: string,
  schema: JsonObject,
  isInUrl: boolean,
): TextEncoding {
  const sample = sampleOf(schema);
  if (!sample) return {};
  const owner = isDtoClass(source) ? carriedSchema(source) : source;
  if (isStandardSchema(owner)) return isInUrl ? encodingInSchema(owner, name, sample) : {};
  return isDtoClass(owner) ? encodingInDto(owner, name, sample, isInUrl) : {};
}

/** A schema shows only its problems. Any problem deeper than the sample means that it was parsed. */
function encodingInSchema(owner: StandardSchema, name: string, sample: Sample): TextEncoding {
  const validate = standardValidator(owner);
  const path = pathTo('', name);
  const isFlat = isFlatList(sample);
  const paths = isFlat ? [path] : [path, pathTo(path, 0)];
  const takes = (value: unknown): boolean => {
    try {
      const verdict = validate({ [name]: value });
      // Zod turns what a `preprocess` throws into a rejected promise.
      if (verdict instanceof Promise) void verdict.catch(() => {});
      else return verdict.ok || !verdict.problems.some((each) => paths.includes(each.path));
    } catch {
      // The schema can't read this form.
    }
    return false;
  };
  if (!isFlat) return takes(JSON.stringify(sample)) && !takes('1') ? { isJsonText: true } : {};
  if (takes(structuredClone(sample))) return {};
  if (takes('1,2')) return { separator: ',' };
  return takes(JSON.stringify(sample)) ? { isJsonText: true } : {};
}

function encodingInDto(
  type: DtoClass,
  name: string,
  sample: Sample,
  isInUrl: boolean,
): TextEncoding {
  const transformers = transformerMetadataOf.input(type);
  const property = propertiesOf(type).find(({ key }) => transformers.nameOf(key) === name);
  const transform = property && transformers.transformerOf(property.key);
  if (!transform) return {};
  const attempt = (value: unknown): unknown => {
    try {
      return transform(value, { [name]: value });
    } catch {
      return undefined;
    }
  };
  const takesStructure = hasShapeOf(attempt(structuredClone(sample)), sample);
  if (takesStructure && !isInUrl) return {};
  const parsed = attempt(JSON.stringify(sample));
  const isFlat = isFlatList(sample);
  if (isFlat ? !takesStructure && isSameList(parsed, sample) : hasShapeOf(parsed, sample)) {
    return { isJsonText: true };
  }
  const splits = isInUrl && isFlat && !takesStructure && isSameList(attempt('1,2'), sample);
  return splits ? { separator: ',' } : {};
}

function sampleOf(schema: JsonObject): Sample | undefined {
  if (isOfObject(schema)) return {};
  if (!statedTypes(schema)?.includes('array')) return undefined;
  return isObject(schema.items) && isOfObject(schema.items) ? [{}, {}] : ['1', '2'];
}

function isFlatList(sample: Sample): boolean {
  return Array.isArray(sample) && !isObject(sample[0]);
}

function isOfObject(schema: JsonObject): boolean {
  return statedTypes(schema)?.includes('object') ?? ('$ref' in schema || 'anyOf' in schema);
}

function hasShapeOf(value: unknown, sample: unknown): boolean {
  if (!Array.isArray(sample)) return isObject(value) === isObject(sample);
  return (
    Array.isArray(value) &&
    value.length === sample.length &&
    value.every((item, at) => hasShapeOf(item, sample[at]))
  );
}

function isSameList(value: unknown, sample: unknown): boolean {
  return Array.isArray(value) && isDeepStrictEqual(value.map(String), sample);
}
