import { isDeepStrictEqual } from 'node:util';
import 'reflect-metadata';
import { orUndefined, withErrorPrefix } from '../../protocol/rules.js';
import { type Direction, type DtoClass, lineageOf } from '../schema.js';
import { type Checker, checkerOf } from '../json-schema/checker.js';
import type { Enforced } from '../json-schema/enforced.js';
import { statedTypes } from '../json-types.js';
import { memoize } from '../memoize.js';
import type { Declared } from '../output/shape.js';
import { toJson } from '../output/to-json.js';
import { type Transformer, transformerMetadataOf, typedOf } from '../transformer-metadata.js';
import { isHiddenProperty } from './hidden.js';
import { unguardedKeywords } from './keywords.js';
import { NO_HINTS, type ValueType, valueTypeOf } from './value-type.js';
import { acceptsAlone, type Validation, validationsOf } from './property-validators.js';
import { documentedProperties, UNDOCUMENTED, type Documented } from './swagger.js';

/** All that decorators and the compiler have recorded about one property of a class. */
export interface Property extends Validation {
  readonly key: string;
  /** Names the property in an error: `OrderDto.lines`. */
  readonly label: string;
  readonly documented: Documented;
  /** Whether `@ApiHideProperty()` keeps it out of both inputs and outputs. */
  readonly isHidden: boolean;
  /** Whether it has `@Expose()` for an input. */
  readonly isExposed?: boolean;
  readonly typed?: ReturnType<typeof typedOf>;
  /** The type that TypeScript emitted. */
  readonly design?: unknown;
}

/** A property of a DTO as it appears in JSON. */
export interface Field {
  readonly name: string;
  readonly property: Property;
  readonly value: ValueType;
  readonly direction: Direction;
  readonly transform: Transformer | undefined;
  readonly isOptional: boolean;
  readonly isNullable: boolean;
  /** Whether a `@ValidateIf()` may turn the validators off for a value that is present. */
  readonly isConditional: boolean;
  /** The JSON of its initializer, if that is the same every time. */
  readonly default?: unknown;
  /** Of a handler's input: checks the published keywords that no validator does. */
  readonly check?: Checker;
  /** Of a route's input: what is checked before the route's pipes are asked. */
  readonly enforced?: Enforced;
}

/** A default this close to now may come from the clock. The span covers one such as "a year ago". */
const CLOCK_TOLERANCE_MS = 400 * 24 * 60 * 60 * 1000;
const ISO_DATE = /^\d{4}-\d\d/;
const SOME_VALUES: readonly unknown[] = ['', 0, false, 'text', {}];

export const propertiesOf = memoize((type: DtoClass): readonly Property[] => {
  const validations = validationsOf(type);
  const documented = documentedProperties(type);
  const { exposed, types } = transformerMetadataOf.input(type);
  const decorated = [...validations.keys(), ...documented.keys(), ...types.keys()];
  const keys = new Set([...decorated, ...exposed, ...transformerMetadataOf.output(type).exposed]);
  return [...keys].map((key) => {
    const design: unknown = Reflect.getMetadata('design:type', type.prototype, key);
    const isMethod = design === Function;
    return Object.assign(undecoratedProperty(type, key), validations.get(key), {
      documented: documented.get(key) ?? UNDOCUMENTED,
      isExposed: exposed.includes(key),
      typed: types.has(key) ? typedOf(type, key) : undefined,
      design: isMethod ? Reflect.getMetadata('design:returntype', type.prototype, key) : design,
    });
  });
});

export function undecoratedProperty(type: DtoClass, key: string): Property {
  const [label, isHidden] = [`${type.name}.${key}`, isHiddenProperty(type, key)];
  return { key, label, isHidden, ...NO_HINTS, conditions: [] };
}

export const fieldsOf: Readonly<Record<Direction, (type: DtoClass) => readonly Field[]>> = {
  input: memoize((type: DtoClass) => inputFields(type).map(withCheck)),
  output: memoize((type: DtoClass) =>
    propertiesOf(type)
      .filter((property) => isShown(type, property, 'output') && !property.documented.isWriteOnly)
      .map((property) => toField(type, property, 'output')),
  ),
};

/** `valueOf` says what a property holds. */
export function inputFields(
  type: DtoClass,
  valueOf = valueTypeOf,
  properties = propertiesOf(type),
): readonly Field[] {
  const [first, second] = [construct(type), construct(type)];
  const [undecorated] = properties.length === 0 ? Object.keys(first) : [];
  if (undecorated !== undefined) {
    throw new Error(
      `${type.name}.${undecorated}: no property of this class has a decorator, so none would be read. Add a validator such as @IsString(), or @McpField().`,
    );
  }
  return properties
    .filter((property) => isShown(type, property, 'input') && !property.documented.isReadOnly)
    .filter(({ key }) => isWritable(type, key))
    .map((property) => {
      const field = toField(type, property, 'input', valueOf);
      const initial: unknown = Reflect.get(first, property.key);
      if (initial === undefined) return field;
      const json = toJson(initial);
      const isSteady =
        isDeepStrictEqual(json, toJson(Reflect.get(second, property.key))) && !mayBeFromClock(json);
      const isPublished = isSteady && (json !== null || field.isNullable);
      return { ...field, isOptional: true, default: isPublished ? json : undefined };
    });
}

function isShown(type: DtoClass, { key, isHidden }: Property, direction: Direction): boolean {
  return !isHidden && transformerMetadataOf[direction](type).shows(key);
}

function toField(type: DtoClass, property: Property, way: Direction, valueOf = valueTypeOf): Field {
  const metadata = transformerMetadataOf[way](type);
  const name = metadata.nameOf(property.key);
  const transform = metadata.transformerOf(property.key);
  const value = valueOf(property, transform !== undefined);
  return { name, property, value, direction: way, transform, ...presenceOf(property, way) };
}

/**
 * Whether a property may be left out, or be null. Conditions are opaque functions, `@IsOptional()`
 * among them, so they are tried on a few values to tell the common idioms apart.
 */
function presenceOf(property: Property, direction: Direction) {
  const { key, conditions, validators, documented, written } = property;
  // A condition that throws reads another property, so it is not one of the common idioms.
  const holdsFor = (value: unknown): boolean | undefined =>
    orUndefined(() => conditions.every((holds) => holds({ [key]: value }, value)));
  const isConditional = conditions.length > 0 && !SOME_VALUES.every(holdsFor);
  const excusesOnlyNull = holdsFor(null) === false && holdsFor(undefined) === true;
  // Swagger's metadata only documents a property, so it can't allow what a validator rejects.
  const mayBe = (value: null | undefined): boolean =>
    direction === 'output' ||
    conditions.length > 0 ||
    validators.every((validator) => acceptsAlone(validator, key, value));
  return {
    isConditional,
    isOptional:
      (conditions.length > 0 && !excusesOnlyNull) ||
      (property.isAllowed === true && validators.length === 0) ||
      (validators.length > 0 &&
        validators.every(({ name, condition }) => name === 'isEmpty' || condition)) ||
      (documented.isOptional === true && mayBe(undefined)),
    isNullable:
      isWrittenNullable(property) ||
      (written.nullable !== false &&
        (excusesOnlyNull || (documented.isNullable === true && mayBe(null)))),
  };
}

// The checker is made now, so that a faulty keyword fails the boot and not the first call.
function withCheck(field: Field): Field {
  const keywords = unguardedKeywords(field.value, field);
  if (!keywords) return field;
  return { ...field, check: withErrorPrefix(field.property.label, () => checkerOf(keywords)) };
}

/**
 * Whether `""` can be a valid value of an input's field, or `undefined` where its published schema
 * tells. The schema alone can mislead: it lacks rules such as `@IsPhoneNumber()`, and it does not
 * show a condition or a transform that lets `""` clear the field.
 */
export function takesEmptyText(field: Field): boolean | undefined {
  const { name, property, value, transform } = field;
  if (value.kind !== 'json' || !value.types.includes('string')) return undefined;
  // A transform that throws needs other properties, so it may well have a use for the empty text.
  const isReplaced = transform && orUndefined(() => transform('', { [name]: '' })) !== '';
  if (field.isConditional || isReplaced) {
    return unguardedKeywords(value, field) === undefined || undefined;
  }
  const firm = value.validators.filter(({ condition }) => !condition);
  return firm.every((validator) => acceptsAlone(validator, property.key, '')) && undefined;
}

function construct(type: DtoClass): object {
  try {
    return new type();
  } catch (cause) {
    throw new Error(
      `${type.name}: its constructor threw. An input DTO must be made with no arguments.`,
      { cause },
    );
  }
}

// A method, or a getter without a setter, can't be assigned a value.
function isWritable(type: DtoClass, key: string): boolean {
  if (!(key in type.prototype)) return true;
  const descriptor = lineageOf(type)
    .map((owner) => Object.getOwnPropertyDescriptor(owner.prototype, key))
    .findLast(Boolean);
  return descriptor === undefined || descriptor.set !== undefined;
}

// A default such as `Date.now()` looks constant, since two instances made within a millisecond
// agree on it. The time of boot would then be published for ever.
function mayBeFromClock(json: unknown): boolean {
  const isNear = (ms: number): boolean => Math.abs(ms - Date.now()) < CLOCK_TOLERANCE_MS;
  if (typeof json === 'number') return isNear(json) || isNear(json * 1000);
  if (typeof json === 'string') return ISO_DATE.test(json) && isNear(Date.parse(json));
  return typeof json === 'object' && json !== null && Object.values(json).some(mayBeFromClock);
}

export function isWrittenNullable({ written }: Property): boolean {
  return written.nullable === true || statedTypes(written)?.includes('null') === true;
}

/** What a DTO declares of a result that is an instance of it, or an array of them. */
export const declaredDto = memoize((dto: DtoClass): Declared => ({
  dto,
  fields: () =>
    fieldsOf
      .output(dto)
      .map(({ name, property, value }) => ({ name, key: property.key, ...declaredValue(value) })),
}));

const declaredValue = memoize((type: ValueType): { declared?: Declared } => {
  if (type.kind === 'dto') return { declared: declaredDto(type.type) };
  if ('item' in type) return { declared: { item: declaredValue(type.item).declared } };
  if (type.kind !== 'union') return {};
  const variants = [...type.variants].map(([name, dto]) => ({ name, declared: declaredDto(dto) }));
  return { declared: { union: { tag: type.tag, variants } } };
});
