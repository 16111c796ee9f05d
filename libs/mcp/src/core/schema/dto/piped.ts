// What a route's `ValidationPipe`s take of a DTO, as their options say.
import type { ClassTransformOptions } from 'class-transformer';
import type { ValidatorOptions } from 'class-validator';
import type { JsonObject } from '../../protocol/json.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import type { Enforced } from '../json-schema/enforced.js';
import type { DtoClass } from '../schema.js';
import type { Field } from './fields.js';
import { isHiddenProperty } from './hidden.js';
import { filterKeywords, isAnnotation } from './keywords.js';
import { acceptsAlone } from './presence.js';
import { propertiesOf, type Property } from './properties.js';
import { NO_VALIDATION, type Validation, validationsOf } from './property-validators.js';
import { UNDOCUMENTED } from './swagger.js';
import { keywordsOf } from './value-keywords.js';
import type { ValueType } from './value-type.js';

export interface PipeOptions extends ValidatorOptions {
  readonly transform?: boolean;
  readonly transformOptions?: ClassTransformOptions;
}

export interface PipedDto {
  /** The properties that reach the handler, with the validators that run on them. */
  readonly properties: readonly Property[];
  /** Whether a pipe keeps undeclared properties from the handler. */
  readonly strips: boolean;
  /** Whether the pipes skip a property that is missing. */
  mayLack(key: string): boolean;
  enforcedOf(field: Field): Enforced;
}

export function pipedDto(type: DtoClass, options: readonly PipeOptions[]): PipedDto {
  const metadata = transformerMetadataOf.input(type);
  const pipes = options.map((pipe) => ({ ...pipe, validations: validationsOf(type, pipe) }));
  const isKept = (key: string): boolean =>
    pipes.every(
      (pipe) =>
        (!pipe.whitelist || pipe.validations.has(key)) &&
        (!takesOnlyExposed(pipe) || metadata.exposed.includes(key)),
    );
  const properties = [...propertiesOf(type), ...undecoratedOf(type)]
    .filter(({ key }) => isKept(key))
    .map((property) =>
      pipes.length === 0
        ? property
        : asApplied(
            property,
            pipes.flatMap(({ validations }) => validations.get(property.key) ?? []),
          ),
    );
  const strips = pipes.some((pipe) => pipe.whitelist || takesOnlyExposed(pipe));
  const whenMissing = (key: string): Validation['validators'] =>
    pipes.flatMap(({ validations, skipMissingProperties, skipUndefinedProperties }) =>
      (validations.get(key)?.validators ?? []).filter(
        ({ name }) => name === 'isDefined' || !(skipMissingProperties || skipUndefinedProperties),
      ),
    );
  return {
    properties,
    strips,
    mayLack: (key) =>
      pipes.length > 0 &&
      whenMissing(key).length === 0 &&
      pipes.every(
        (pipe) => pipe.groups?.length || pipe.skipMissingProperties || pipe.skipUndefinedProperties,
      ),
    enforcedOf(field) {
      const { key } = field.property;
      // Validators see what a transform has made of the value.
      const isSure = pipes.length > 0 && !field.isConditional && !metadata.transformerOf(key);
      const takesNull = field.isNullable || pipes.some((pipe) => pipe.skipNullProperties);
      const demands = whenMissing(key).filter(
        (each) => !each.condition && !acceptsAlone(each, key, undefined),
      );
      const isRequired = isSure && !takesNull && demands.length > 0;
      return { isRequired, keywords: sureKeywords(field.value, field, isSure) };
    },
  };
}

/** An instance shows a property that has an initializer, or that is compiled as a class field. */
export function ownKeysOf(type: DtoClass): string[] {
  try {
    return Object.keys(new type());
  } catch {
    return [];
  }
}

function takesOnlyExposed({ transform, transformOptions: options }: PipeOptions): boolean {
  return Boolean(
    transform && (options?.excludeExtraneousValues || options?.strategy === 'excludeAll'),
  );
}

/** The properties with no decorator, in a class where others have one. */
function undecoratedOf(type: DtoClass): Property[] {
  const declared = propertiesOf(type).map(({ key }) => key);
  if (declared.length === 0) return [];
  return [...new Set([...ownKeysOf(type), ...transformerMetadataOf.input(type).transformed])]
    .filter((key) => !declared.includes(key))
    .map((key) => ({
      ...NO_VALIDATION,
      key,
      label: `${type.name}.${key}`,
      documented: UNDOCUMENTED,
      isHidden: isHiddenProperty(type, key),
      typed: undefined,
      design: undefined,
    }));
}

/** A validator that no pipe runs, being of another group, still tells the property's type. */
function asApplied(property: Property, applied: readonly Validation[]): Property {
  const validators = applied.flatMap((each) => each.validators);
  const idle = property.validators.filter(
    ({ type }) => !validators.some((each) => each.type === type),
  );
  return {
    ...property,
    validators: [...validators, ...idle.map((each) => ({ ...each, condition: () => false }))],
    conditions: applied.flatMap((each) => each.conditions),
    nested: applied.find((each) => each.nested)?.nested,
  };
}

/** What `@McpField()` demands, and the choices of `@IsIn()` and its like if they surely apply. */
function sureKeywords(value: ValueType, field: Field, isSure: boolean): JsonObject {
  const validators = value.validators.filter(
    ({ name }) => isSure && (name === 'isIn' || name === 'isEnum'),
  );
  const keywords = keywordsOf({ ...value, validators, documented: UNDOCUMENTED }, field);
  const inner = value.kind === 'map' ? 'additionalProperties' : 'items';
  return {
    ...filterKeywords(keywords, (keyword) => !isAnnotation(keyword)),
    ...('item' in value && { [inner]: sureKeywords(value.item, field, isSure) }),
  };
}
