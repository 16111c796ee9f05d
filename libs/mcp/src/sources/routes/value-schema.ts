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
import { isObject, type JsonObject, pick } from '../../core/protocol/json.js';
import { isDtoClass, isStandardSchema } from '../../core/schema/dto-class.js';
import { enumValues } from '../../core/schema/dto/built-ins.js';
import { carriedSchema } from '../../core/schema/dto/property-validators.js';
import { describeDto, type Gaps, type PipeOptions } from '../../core/schema/dto/lenient.js';
import { enforce } from '../../core/schema/json-schema/enforced.js';
import type { StandardSchema } from '../../core/schema/schema.js';
import { makePortable } from '../../core/schema/hosts/fit-for-hosts.js';
import { standardJson } from '../../core/schema/compile/standard-schema.js';
import { toJson } from '../../core/schema/output/to-json.js';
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
