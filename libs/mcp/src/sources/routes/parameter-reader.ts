// What a route makes of a parameter's value: which schema it has, and as which text it is sent.
import * as nest from '@nestjs/common';
import { plainToInstance } from 'class-transformer';
import { isDeepStrictEqual } from 'node:util';
import { isObject, type JsonObject, pick } from '../../core/protocol/json.js';
import { orUndefined } from '../../core/protocol/rules.js';
import { isDtoClass, isStandardSchema } from '../../core/schema/schema.js';
import { enumValues } from '../../core/schema/dto/built-ins.js';
import { describeDto, type Gaps, type PipeOptions } from '../../core/schema/dto/lenient.js';
import { propertiesOf } from '../../core/schema/dto/fields.js';
import { carriedSchema } from '../../core/schema/dto/property-validators.js';
import { isSelfContained, unwrap } from '../../core/schema/dto/swagger.js';
import { enforce } from '../../core/schema/json-schema/enforced.js';
import { makePortable } from '../../core/schema/hosts/fit-for-hosts.js';
import { SCALAR_TYPES, statedTypes } from '../../core/schema/json-types.js';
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

export type Parameter = Pick<Handler['parameters'][number], 'metadata' | 'pipes'>;

/** What is known of one value that a route takes. */
export interface RouteValue {
  /** The schema is absent if the value's type is unknown at run time. */
  readonly schema?: JsonObject;
  /** The description and default, which go with any schema. */
  readonly notes?: JsonObject;
  readonly isRequired?: boolean;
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

const PARSERS: [Function, (pipe: object, gaps: Gaps) => JsonObject][] = [
  [nest.ParseIntPipe, () => ({ type: 'integer' })],
  [nest.ParseFloatPipe, () => ({ type: 'number' })],
  [nest.ParseBoolPipe, () => ({ type: 'boolean' })],
  [nest.ParseUUIDPipe, () => ({ type: 'string', format: 'uuid' })],
  // This pipe takes a date with or without a time, and no one format allows both.
  [nest.ParseDatePipe, () => ({ type: 'string', description: 'An ISO 8601 date or time' })],
  [nest.ParseEnumPipe, (pipe) => choiceOf(enumValues(pipeField(pipe, 'enumType')))],
  [
    nest.ParseArrayPipe,
    (pipe, gaps) => listOf(schemaOfType(optionsOf(pipe).items, gaps, [optionsOf(pipe)])),
  ],
];

const PRIMITIVES = new Map<unknown, JsonObject>([
  [String, { type: 'string' }],
  [Number, { type: 'number' }],
  [Boolean, { type: 'boolean' }],
  [Date, { type: 'string', format: 'date-time' }],
  ...SCALAR_TYPES.map((type) => [type, { type }] as const),
]);

export class ParameterReader {
  /** The parameter's type, or the one that a pipe expects in its place. */
  readonly #type: unknown;
  /** The options of each `ValidationPipe` that checks the value as that type. */
  readonly #validation: PipeOptions[];
  readonly #hasPipe: boolean;
  /** The parameter has a schema or a pipe of its own, which may be waiting for a text. */
  readonly #hasOwnParser: boolean;

  /** `outer` has the pipes of the app, the controller and the method. */
  constructor(
    private readonly parameter: Parameter,
    outer: Parameter['pipes'],
  ) {
    const { metadata: { metatype: declared, schema } = {}, pipes: own } = parameter;
    const all = [...outer, ...own].map(({ instance }) => instance);
    const validating = all.filter((pipe) => pipe instanceof nest.ValidationPipe);
    const typeOf = (pipe: object): unknown => pipeField(pipe, 'expectedType') ?? declared;
    this.#type = validating.map(typeOf).findLast((type) => type !== declared) ?? declared;
    this.#validation = validating.filter((pipe) => typeOf(pipe) === this.#type).map(validationOf);
    this.#hasPipe = all.length > 0;
    const keepsText = ({ instance }: Parameter['pipes'][number]): boolean =>
      instance instanceof nest.DefaultValuePipe || instance instanceof nest.ValidationPipe;
    this.#hasOwnParser = Boolean(schema) || !own.every(keepsText);
  }

  /**
   * Takes the schema from the first of these that has one: the parameter's Standard Schema, its pipes,
   * its DTO, Swagger, and the type that TypeScript emitted. A class on a value from the URL is ignored,
   * because it describes what a pipe makes of the value, and not what is sent.
   */
  describe(documented: JsonObject, gaps: Gaps): RouteValue {
    const { metadata, pipes: own } = this.parameter;
    const [type, standard] = [this.#type, metadata?.schema];
    const pipes = own.flatMap(({ instance }) => instance ?? []);
    const parser = pipes.find((pipe) => PARSERS.some(([type]) => pipe instanceof type));
    const parsed = parser && PARSERS.find(([type]) => parser instanceof type)?.[1](parser, gaps);
    const fallback = pipes.find((pipe) => pipe instanceof nest.DefaultValuePipe);
    const isText = metadata?.type !== 'body' && metadata?.data !== undefined;
    const schema =
      (isStandardSchema(standard) ? standardSchemaOf(standard, 'A parameter', gaps) : parsed) ??
      (!isText && isDtoClass(type) ? schemaOfType(type, gaps, this.#validation) : undefined) ??
      documentedSchema(documented, gaps) ??
      (type === Array ? listOf(isText ? undefined : {}) : PRIMITIVES.get(type));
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
      separator: parser instanceof nest.ParseArrayPipe ? splitsAt : undefined,
      needsFalse: metadata && !this.#hasOwnParser && type !== String,
    };
  }

  /**
   * How to send one member. A DTO's `@Transform`, or Zod's `preprocess`, may parse a structure out of
   * a string. It is an opaque function, so it is tried on samples to learn which string it wants.
   */
  encodingOf(name: string, schema: JsonObject): RouteValue {
    const { type: location, schema: own } = this.parameter.metadata ?? {};
    const [type, isInUrl] = [this.#type, location !== 'body'];
    const standard = own ?? (isDtoClass(type) && carriedSchema(type));
    if (!isStandardSchema(standard))
      return isDtoClass(type) ? this.#encodingInDto(type, name, schema, isInUrl) : {};
    if (!own && !this.#hasPipe) return {};
    // Zod shows the schema of each member.
    const member: unknown = Object(Reflect.get(standard, 'shape'))[name];
    return {
      ...(isInUrl && structureEncoding(schema, takenBySchema(standard, name), true)),
      convert: isStandardSchema(member) ? standardReader(member) : undefined,
    };
  }

  #encodingInDto(type: DtoClass, name: string, schema: JsonObject, isInUrl: boolean): RouteValue {
    const transformers = transformerMetadataOf.input(type);
    const key = transformers.keyOf(name);
    const property = propertiesOf(type).find((each) => each.key === key);
    const transform = transformers.transformerOf(key);
    // The app's code may need other properties or another form, and then nothing is known of it.
    const transformed = (value: unknown): unknown =>
      orUndefined(() => transform?.(value, { [name]: value }));
    const takes: Takes = (value, sample) => hasShapeOf(transformed(value), sample);

    const pipe = this.#validation.find((each) => each.transform);
    const dto: new () => object = type;
    const convert = (text: unknown): unknown =>
      orUndefined(() =>
        Reflect.get(plainToInstance(dto, { [name]: text }, pipe?.transformOptions), key),
      );

    // A validator that refuses the text over REST must refuse it here.
    const refusesText =
      this.#validation.some((each) => !each.transformOptions?.enableImplicitConversion) &&
      property?.validators.some((each) => each.name === 'isBoolean');
    const mayExpectText = this.#hasOwnParser || !property || property.design === String;
    return {
      // A DTO's transforms run only in a pipe.
      ...(transform && this.#hasPipe && structureEncoding(schema, takes, isInUrl)),
      convert: pipe && convert,
      needsFalse: !mayExpectText && (transform ? transformed(false) === false : !refusesText),
    };
  }
}

/** Reads the options of `@ApiQuery()` and its like. */
export function documentedSchema(documented: JsonObject, gaps: Gaps): JsonObject | undefined {
  const { schema, type, isArray } = documented;
  if (isObject(schema) && isSelfContained(schema)) return schema;
  // A type may be given lazily, and as `[Type]`.
  const given = unwrap(type);
  const [itemType] = [given].flat();
  // `@ApiBody()` says `String` when it is given no type.
  const isUntyped = documented.in === 'body' && itemType === String;
  const item = isUntyped ? undefined : schemaOfType(itemType, gaps, []);
  return isArray === true || Array.isArray(given) ? listOf(item) : item;
}

function validationOf(pipe: nest.ValidationPipe): PipeOptions {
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

function schemaOfType(type: unknown, gaps: Gaps, pipes: PipeOptions[]): JsonObject | undefined {
  if (!isDtoClass(type)) return PRIMITIVES.get(type);
  const carried = carriedSchema(type);
  return isStandardSchema(carried)
    ? standardSchemaOf(carried, type.name, gaps)
    : describeDto(type, gaps, pipes);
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

/** A body can hold the structure itself, so there it is encoded only if the route needs that. */
function structureEncoding(schema: JsonObject, takes: Takes, isInUrl: boolean): RouteValue {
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
    const verdict = orUndefined(() => verdictBy(owner, { [name]: value }));
    // Zod turns what a `preprocess` throws into a rejected promise.
    if (verdict instanceof Promise) void verdict.catch(() => {});
    if (!verdict || verdict instanceof Promise) return false;
    const paths = sample === TEXTS ? [path] : [path, pathTo(path, 0)];
    return verdict.ok || !verdict.problems.some((each) => paths.includes(each.path));
  };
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
