import {
  DefaultValuePipe,
  ParseArrayPipe,
  ParseBoolPipe,
  ParseDatePipe,
  ParseEnumPipe,
  ParseFloatPipe,
  ParseIntPipe,
  ParseUUIDPipe,
  ValidationPipe,
} from '@nestjs/common';
import { plainToInstance } from 'class-transformer';
import { isDeepStrictEqual } from 'node:util';
import { isObject, type JsonObject, pick } from '../../core/protocol/json.js';
import { isDtoClass, isStandardSchema } from '../../core/schema/dto-class.js';
import { enumValues } from '../../core/schema/dto/built-ins.js';
import { describeDto, type Gaps, type PipeOptions } from '../../core/schema/dto/lenient.js';
import { propertiesOf } from '../../core/schema/dto/fields.js';
import { carriedSchema } from '../../core/schema/dto/property-validators.js';
import { enforce } from '../../core/schema/json-schema/enforced.js';
import { makePortable } from '../../core/schema/hosts/fit-for-hosts.js';
import { statedTypes } from '../../core/schema/json-types.js';
import { toJson } from '../../core/schema/output/to-json.js';
import { pathTo } from '../../core/schema/problems.js';
import type { DtoClass, StandardSchema } from '../../core/schema/schema.js';
import {
  standardJson,
  standardReader,
  verdictBy,
} from '../../core/schema/compile/standard-schema.js';
import { transformerMetadataOf } from '../../core/schema/transformer-metadata.js';
import { pipeField } from '../../nest/internals/changed-internal.js';
import type { Handler } from '../providers/nest-binding.js';

export type Parameter = Handler['parameters'][number];

/** What is known of one value that a route takes. */
export interface RouteValue {
  /** The schema is absent if the value's type is unknown at run time. */
  readonly schema?: JsonObject;
  /** The description and default, which go with any schema. */
  readonly notes?: JsonObject;
  readonly isRequired?: boolean;
  readonly separator?: string;
}

/** What reads a parameter's value on its way to the handler. */
export interface Reader {
  readonly metatype: unknown;
  /** The parameter's own Standard Schema. */
  readonly standard?: unknown;
  /** The options of each `ValidationPipe` that checks the value as `metatype`. */
  readonly pipes: readonly PipeOptions[];
  readonly hasPipe: boolean;
  /** The parameter has a schema or a pipe of its own, which may be waiting for a text. */
  readonly hasOwnParser: boolean;
}

const PARSERS: [Function, (pipe: object, gaps: Gaps) => JsonObject][] = [
  [ParseIntPipe, () => ({ type: 'integer' })],
  [ParseFloatPipe, () => ({ type: 'number' })],
  [ParseBoolPipe, () => ({ type: 'boolean' })],
  [ParseUUIDPipe, () => ({ type: 'string', format: 'uuid' })],
  // This pipe takes a date with or without a time, and no one format allows both.
  [ParseDatePipe, () => ({ type: 'string', description: 'An ISO 8601 date or time' })],
  [ParseEnumPipe, (pipe) => choiceOf(enumValues(pipeField(pipe, 'enumType')))],
  [
    ParseArrayPipe,
    (pipe, gaps) => listOf(schemaOfType(optionsOf(pipe).items, gaps, [optionsOf(pipe)])),
  ],
];

const PRIMITIVES = new Map<unknown, JsonObject>([
  [String, { type: 'string' }],
  [Number, { type: 'number' }],
  [Boolean, { type: 'boolean' }],
  [Date, { type: 'string', format: 'date-time' }],
  ...['string', 'number', 'integer', 'boolean'].map((type) => [type, { type }] as const),
]);

/**
 * Takes the schema from the first of these that has one: the parameter's Standard Schema, its pipes,
 * its DTO, Swagger, and the type that TypeScript emitted. A class on a value from the URL is ignored,
 * because it describes what a pipe makes of the value, and not what is sent.
 */
export function describeParameter(
  { metadata, pipes: own }: Parameter,
  { metatype, standard, pipes: validating }: Reader,
  documented: JsonObject,
  gaps: Gaps,
): RouteValue {
  const pipes = own.flatMap(({ instance }) => instance ?? []);
  const parser = pipes.find((pipe) => PARSERS.some(([type]) => pipe instanceof type));
  const parsed = parser && PARSERS.find(([type]) => parser instanceof type)?.[1](parser, gaps);
  const fallback = pipes.find((pipe) => pipe instanceof DefaultValuePipe);
  const isText = metadata?.type !== 'body' && metadata?.data !== undefined;
  const schema =
    (isStandardSchema(standard) ? standardSchemaOf(standard, 'A parameter', gaps) : parsed) ??
    (!isText && isDtoClass(metatype) ? schemaOfType(metatype, gaps, validating) : undefined) ??
    describeDocumented(documented, gaps).schema ??
    (metatype === Array ? listOf(isText ? undefined : {}) : PRIMITIVES.get(metatype));
  const { optional, default: lazyDefault, separator } = optionsOf(parser);
  const isRequired =
    !fallback && (parser ? !optional && !lazyDefault : documented.required === true);
  const splitsAt = (typeof separator === 'string' && separator) || ',';
  // Only a parser's demands are sure: nothing holds a caller to Swagger's.
  const keywords = pick(parsed ?? {}, ['enum', 'format']);
  return {
    schema: parsed && schema ? enforce(schema, { isRequired, keywords }) : schema,
    notes: defined({
      description: documented.description,
      default: fallback && toJson(pipeField(fallback, 'defaultValue')),
    }),
    isRequired,
    separator: parser instanceof ParseArrayPipe ? splitsAt : undefined,
  };
}

/** Reads the options of `@ApiQuery()` and its like. */
export function describeDocumented(documented: JsonObject, gaps: Gaps): RouteValue {
  const { schema, type, isArray, required } = documented;
  const value = { notes: pick(documented, ['description']), isRequired: required === true };
  // A `$ref` points into the OpenAPI document, which a client of ours does not have.
  if (isObject(schema) && !JSON.stringify(schema).includes('"$ref"')) return { ...value, schema };
  // A type may be given lazily, and as `[Type]`.
  const isLazy = typeof type === 'function' && (!type.prototype || type.name === 'type');
  const given: unknown = isLazy ? Reflect.apply(type, undefined, []) : type;
  const [itemType] = [given].flat();
  // `@ApiBody()` says `String` when it is given no type.
  const isUntyped = documented.in === 'body' && itemType === String;
  const item = isUntyped ? undefined : schemaOfType(itemType, gaps);
  return { ...value, schema: isArray === true || Array.isArray(given) ? listOf(item) : item };
}

/** `outer` has the pipes of the app, the controller and the method. */
export function readerOf({ metadata, pipes: own }: Parameter, outer: Parameter['pipes']): Reader {
  const { metatype: declared, schema: standard } = metadata ?? {};
  const all = [...outer, ...own].map(({ instance }) => instance);
  const validating = all.filter((pipe) => pipe instanceof ValidationPipe);
  const typeOf = (pipe: object): unknown => pipeField(pipe, 'expectedType') ?? declared;
  const metatype = validating.map(typeOf).findLast((type) => type !== declared) ?? declared;
  const keepsText = ({ instance }: Parameter['pipes'][number]): boolean =>
    instance instanceof DefaultValuePipe || instance instanceof ValidationPipe;
  return {
    metatype,
    standard,
    pipes: validating.filter((pipe) => typeOf(pipe) === metatype).map(validationOptionsOf),
    hasPipe: all.length > 0,
    hasOwnParser: Boolean(standard) || !own.every(keepsText),
  };
}

function validationOptionsOf(pipe: ValidationPipe): PipeOptions {
  const options: PipeOptions = Object(pipeField(pipe, 'validatorOptions'));
  // A pipe that was given any option of the validator hands on what it has converted, too.
  const transform =
    pipeField(pipe, 'isTransformEnabled') === true || Object.keys(options).length > 1;
  const given = pipeField(pipe, 'transformOptions');
  return { ...options, transform, transformOptions: isObject(given) ? given : undefined };
}

function optionsOf(pipe: object | undefined): JsonObject {
  return Object(pipe && pipeField(pipe, 'options'));
}

function schemaOfType(type: unknown, gaps: Gaps, pipes?: Reader['pipes']): JsonObject | undefined {
  if (!isDtoClass(type)) return PRIMITIVES.get(type);
  const carried = carriedSchema(type);
  return isStandardSchema(carried)
    ? standardSchemaOf(carried, type.name, gaps)
    : describeDto(type, gaps, pipes ?? []);
}

function standardSchemaOf(schema: StandardSchema, owner: string, gaps: Gaps): JsonObject {
  const onGap = (part: string): unknown =>
    gaps.add(`${owner}: its ${part} has no JSON Schema. Describe the JSON that is sent.`);
  return makePortable(standardJson(schema, 'input', onGap));
}

function choiceOf(values: readonly unknown[]): JsonObject {
  const types = [...new Set(values.map((value) => typeof value))];
  return { type: types.length === 1 ? types[0] : types, enum: values };
}

function listOf({ $defs, ...items }: JsonObject = { type: 'string' }): JsonObject {
  return defined({ type: 'array', items, $defs });
}

export function defined(members: JsonObject): JsonObject {
  return pick(members, Object.keys(members));
}

// A DTO's `@Transform`, or Zod's `preprocess`, may parse a structure out of a string. It is an opaque
// function, so it is tried on samples to learn which string it wants.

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
