// Describes a DTO as a route's `ValidationPipe`s take it. They validate it, so what is unknown of it
// may stay open.
import type { ClassTransformOptions } from 'class-transformer';
import type { ValidatorOptions } from 'class-validator';
import type { JsonObject } from '../../protocol/json.js';
import { messageOf, orUndefined } from '../../protocol/rules.js';
import { isAnnotation } from '../json-types.js';
import { memoize } from '../memoize.js';
import type { DtoClass } from '../schema.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import {
  type Field,
  inputFields,
  propertiesOf,
  type Property,
  undecoratedProperty,
} from './fields.js';
import { filterKeywords, itemKeywordOf, keywordsOf } from './keywords.js';
import { NO_HINTS, type ValueType, valueTypeOf } from './value-type.js';
import { acceptsAlone, type Validation, validationsOf } from './property-validators.js';
import { type DtoView, publishDto } from './publish.js';

export interface PipeOptions extends ValidatorOptions {
  readonly transform?: boolean;
  readonly transformOptions?: ClassTransformOptions;
}

/** A pipe, with what it applies to the properties of one class. */
interface Pipe extends PipeOptions {
  readonly validations: ReadonlyMap<string, Validation>;
}

/** A sentence for each value of unknown type, which names the decorator to add. */
export type Gaps = Set<string>;

const ANY_VALUE: ValueType = { kind: 'json', types: [], ...NO_HINTS };

/**
 * The JSON Schema of an input DTO, with all that is known of it. The rest goes into `gaps`. `pipes`
 * has the options of each `ValidationPipe` that checks the DTO.
 */
export function describeDto(type: DtoClass, gaps: Gaps, pipes: readonly PipeOptions[]): JsonObject {
  return publishDto(type, viewOf(pipes, gaps));
}

function viewOf(pipes: readonly PipeOptions[], gaps: Gaps): DtoView {
  const strips = pipes.some((pipe) => pipe.whitelist || takesOnlyExposed(pipe));
  return {
    fieldsOf: memoize((type: DtoClass) => pipedFields(type, pipes, gaps)),
    describeOpaque(type, cause) {
      // A class such as a decimal or an id has a JSON form of its own, which may be no object.
      const hasOwnJson = 'toJSON' in type.prototype;
      if (!hasOwnJson && strips) return { type: 'object', properties: {} };
      gaps.add(cause.message);
      if (hasOwnJson) return {};
      const properties = Object.fromEntries(ownKeysOf(type).map((key) => [key, {}]));
      return { type: 'object', properties, additionalProperties: true };
    },
    // Without `@ValidateNested()`, a pipe neither checks nor strips what is inside a property.
    unchecked: pipes.length > 0 ? viewOf([], gaps) : undefined,
  };
}

/** The fields that reach the handler, with the validators that run on them. */
function pipedFields(type: DtoClass, options: readonly PipeOptions[], gaps: Gaps): Field[] {
  const pipes = options.map((pipe) => ({ ...pipe, validations: validationsOf(type, pipe) }));
  const strips = (pipe: Pipe, { key, isExposed }: Property): boolean | undefined =>
    (pipe.whitelist && !pipe.validations.has(key)) || (takesOnlyExposed(pipe) && !isExposed);
  const properties = [...propertiesOf(type), ...undecoratedOf(type)]
    .filter((property) => !pipes.some((pipe) => strips(pipe, property)))
    .map((property) => (pipes.length > 0 ? asApplied(property, pipes) : property));
  if (properties.length === 0) return [];
  const open = new Set<Property>();
  const valueOf = (property: Property, isTransformed: boolean): ValueType => {
    try {
      return valueTypeOf(isTransformed ? asParsed(property) : property, isTransformed);
    } catch (error) {
      gaps.add(messageOf(error));
      open.add(property);
      return openValue(property);
    }
  };
  return inputFields(type, valueOf, properties).map((field) => {
    const isUnknown = open.has(field.property) && field.property.validators.length === 0;
    return withDemands(isUnknown ? { ...field, isOptional: true } : field, pipes);
  });
}

/** Adds what the pipes surely demand of a field, and makes it optional if they skip a missing one. */
function withDemands(field: Field, pipes: readonly Pipe[]): Field {
  const { key } = field.property;
  const skipsMissing = (pipe: Pipe): boolean | undefined =>
    pipe.skipMissingProperties || pipe.skipUndefinedProperties;
  const whenMissing = pipes.flatMap((pipe) =>
    (pipe.validations.get(key)?.validators ?? []).filter(
      ({ name }) => name === 'isDefined' || !skipsMissing(pipe),
    ),
  );
  const mayLack =
    pipes.length > 0 &&
    whenMissing.length === 0 &&
    pipes.every((pipe) => pipe.groups?.length || skipsMissing(pipe));
  // Validators see what a transform has made of the value.
  const isSure = pipes.length > 0 && !field.isConditional && !field.transform;
  const takesNull = field.isNullable || pipes.some((pipe) => pipe.skipNullProperties);
  const isDemanded = whenMissing.some(
    (each) => !each.condition && !acceptsAlone(each, key, undefined),
  );
  const keywords = sureKeywords(field.value, field, isSure);
  const enforced = { isRequired: isSure && !takesNull && isDemanded, keywords };
  return { ...field, isOptional: field.isOptional || mayLack, enforced };
}

/** An instance shows a property that has an initializer, or that is compiled as a class field. */
function ownKeysOf(type: DtoClass): string[] {
  return Object.keys(orUndefined(() => new type()) ?? {});
}

function takesOnlyExposed({ transform, transformOptions: given }: PipeOptions): boolean {
  return Boolean(transform && (given?.excludeExtraneousValues || given?.strategy === 'excludeAll'));
}

/** The properties with no decorator, in a class where others have one. */
function undecoratedOf(type: DtoClass): Property[] {
  const declared = propertiesOf(type).map(({ key }) => key);
  if (declared.length === 0) return [];
  return [...new Set([...ownKeysOf(type), ...transformerMetadataOf.input(type).transformed])]
    .filter((key) => !declared.includes(key))
    .map((key) => undecoratedProperty(type, key));
}

/** A validator that no pipe runs, being of another group, still tells the property's type. */
function asApplied(property: Property, pipes: readonly Pipe[]): Property {
  const applied = pipes.flatMap(({ validations }) => validations.get(property.key) ?? []);
  const validators = applied.flatMap((each) => each.validators);
  const running = new Set(validators.map(({ type }) => type));
  const idle = property.validators.filter(({ type }) => !running.has(type));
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
  const keywords = keywordsOf({ ...value, validators, documented: NO_HINTS.documented }, field);
  return {
    ...filterKeywords(keywords, (keyword) => !isAnnotation(keyword)),
    ...('item' in value && { [itemKeywordOf(value)]: sureKeywords(value.item, field, isSure) }),
  };
}

/** Swagger says "string" of JSON in a string. The nested class describes what is inside it. */
function asParsed(property: Property): Property {
  const { nested, documented } = property;
  const isText = documented.type === String || documented.type === 'string';
  if (!nested || !isText) return property;
  const keywords = filterKeywords(documented.keywords, (keyword) => keyword === 'description');
  return { ...property, documented: { ...documented, type: undefined, keywords } };
}

/** Keeps the description, and whether the value is a list or an object. */
function openValue({ design, validators, nested, documented, written }: Property): ValueType {
  const keywords = filterKeywords({ ...documented.keywords, ...written }, isAnnotation);
  const described = { ...NO_HINTS, documented: { keywords } };
  const own = validators.filter(({ each }) => !each).flatMap(({ builtIn }) => builtIn?.type ?? []);
  const seemsList = design === Array || documented.type === 'array' || nested?.each === true;
  if (own.includes('array') || (seemsList && own.length === 0)) {
    return { kind: 'array', types: ['array'], item: ANY_VALUE, ...described };
  }
  return { kind: 'json', types: nested && !seemsList ? ['object'] : [], ...described };
}
