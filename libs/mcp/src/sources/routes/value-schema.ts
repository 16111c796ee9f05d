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
import { isDtoClass } from '../../core/schema/dto-class.js';
import { enumValues } from '../../core/schema/dto/built-ins.js';
import { carriedSchema } from '../../core/schema/dto/property-validators.js';
import { describeDto, type Gaps, type PipeOptions } from '../../core/schema/dto/lenient.js';
import { enforce } from '../../core/schema/json-schema/enforced.js';
import type { StandardSchema } from '../../core/schema/schema.js';
import { makePortable } from '../../core/schema/json-schema/portable.js';
import { isStandardSchema, standardJson } from '../../core/schema/standard-schema.js';
import { toJson } from '../../core/schema/output/to-json.js';
import { pipeField } from '../../nest/internals/pipes.js';
import type { Handler } from '../providers/nest-binding.js';
import { documentedType } from './documentation.js';

export type Parameter = Handler['parameters'][number];

/** What is known of one value that a route takes. */
export interface RouteValue {
  /** The schema is absent if the value's type is unknown at run time. */
  readonly schema: JsonObject | undefined;
  /** The description and default, which go with any schema. */
  readonly notes: JsonObject;
  readonly isRequired: boolean;
  /** The text at which `ParseArrayPipe` splits the value. */
  readonly separator: string | undefined;
}

/** The class of a parameter, and the options of each `ValidationPipe` that checks it as one. */
export interface ValidationSetup {
  readonly metatype: unknown;
  readonly pipes: readonly PipeOptions[];
}

const DATE = { type: 'string', format: 'date-time' };

const PARSERS = new Map<Function, (pipe: object, gaps: Gaps) => JsonObject>([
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
]);

const PRIMITIVES = new Map<unknown, JsonObject>([
  [String, { type: 'string' }],
  [Number, { type: 'number' }],
  [Boolean, { type: 'boolean' }],
  [Date, DATE],
  ...['string', 'number', 'integer', 'boolean'].map((type) => [type, { type }] as const),
]);

/**
 * Takes the schema from the first of these that has one: the parameter's Standard Schema, its pipes,
 * its DTO, Swagger, and the type that TypeScript emitted. A class on a value from the URL is ignored,
 * because it describes what a pipe makes of the value, and not what is sent.
 */
export function describeValue(
  parameter: Parameter | undefined,
  { metatype, pipes: validating }: ValidationSetup,
  documented: JsonObject | undefined,
  gaps: Gaps,
): RouteValue {
  const { type: location, data: name, schema: given } = parameter?.metadata ?? {};
  const pipes = parameter?.pipes.flatMap(({ instance }) => instance ?? []) ?? [];
  const [parser, parsed] = parserAmong(pipes, gaps) ?? [];
  const fallback = pipes.find((pipe) => pipe instanceof DefaultValuePipe);
  const standard = isStandardSchema(given) ? given : undefined;
  const isText = location !== 'body' && name !== undefined;
  const emitted = metatype === Array ? listOf(isText ? undefined : {}) : undefined;
  const schema =
    (standard && standardSchemaOf(standard, 'A parameter', gaps)) ??
    parsed ??
    (!isText && isDtoClass(metatype) ? schemaOfType(metatype, gaps, validating) : undefined) ??
    (documented && documentedSchema(documented, gaps)) ??
    emitted ??
    PRIMITIVES.get(metatype);
  const { optional, default: lazyDefault, separator } = optionsOf(parser);
  const isDemanded = parser ? !optional && !lazyDefault : documented?.required === true;
  const isRequired = isDemanded && !fallback;
  // Only a parser's demands are sure: nothing holds a caller to Swagger's.
  const keywords = pick(parsed ?? {}, ['enum', 'format']);
  return {
    schema: parsed && schema ? enforce(schema, { isRequired, keywords }) : schema,
    notes: defined({
      description: documented?.description,
      default: fallback && toJson(pipeField(fallback, 'defaultValue')),
    }),
    isRequired,
    separator: parser instanceof ParseArrayPipe ? textOr(separator, ',') : undefined,
  };
}

/** `outer` has the pipes of the app, the controller and the method. */
export function validatingOf(
  parameter: Parameter | undefined,
  outer: Parameter['pipes'],
): ValidationSetup {
  const declared = parameter?.metadata?.metatype;
  const pipes = (parameter ? [...outer, ...parameter.pipes] : []).flatMap(({ instance }) =>
    instance instanceof ValidationPipe ? [instance] : [],
  );
  const typeOf = (pipe: object): unknown => pipeField(pipe, 'expectedType') ?? declared;
  const metatype = pipes.map(typeOf).findLast((type) => type !== declared) ?? declared;
  return {
    metatype,
    pipes: pipes
      .filter((pipe) => typeOf(pipe) === metatype)
      .map((pipe) => {
        const options: PipeOptions = Object(pipeField(pipe, 'validatorOptions'));
        // A pipe that was given any option of the validator hands on what it has converted, too.
        const transform =
          pipeField(pipe, 'isTransformEnabled') === true || Object.keys(options).length > 1;
        const given = pipeField(pipe, 'transformOptions');
        return { ...options, transform, transformOptions: isObject(given) ? given : undefined };
      }),
  };
}

function parserAmong(pipes: readonly object[], gaps: Gaps): [object, JsonObject] | undefined {
  for (const pipe of pipes) {
    for (const [type, describe] of PARSERS)
      if (pipe instanceof type) return [pipe, describe(pipe, gaps)];
  }
  return undefined;
}

function optionsOf(pipe: object | undefined): JsonObject {
  const options: unknown = pipe && pipeField(pipe, 'options');
  return isObject(options) ? options : {};
}

function documentedSchema(documented: JsonObject, gaps: Gaps): JsonObject | undefined {
  const { schema } = documented;
  // A `$ref` points into the OpenAPI document, which a client of ours does not have.
  if (isObject(schema) && !JSON.stringify(schema).includes('"$ref"')) return schema;
  const { type, isArray } = documentedType(documented);
  // `@ApiBody()` says `String` when it is given no type.
  const item = documented.in === 'body' && type === String ? undefined : schemaOfType(type, gaps);
  return isArray ? listOf(item) : item;
}

function schemaOfType(
  type: unknown,
  gaps: Gaps,
  pipes: readonly PipeOptions[] = [],
): JsonObject | undefined {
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

function listOf(item: JsonObject = { type: 'string' }): JsonObject {
  const { $defs, ...items } = item;
  return defined({ type: 'array', items, $defs });
}

export function defined(members: JsonObject): JsonObject {
  return Object.fromEntries(Object.entries(members).filter(([, value]) => value !== undefined));
}

function textOr(value: unknown, fallback: string): string {
  return typeof value === 'string' && value !== '' ? value : fallback;
}
