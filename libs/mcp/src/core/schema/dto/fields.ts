import { isDeepStrictEqual } from 'node:util';
import { withErrorPrefix } from '../../protocol/rules.js';
import { lineageOf, type Direction } from '../dto-class.js';
import { type Checker, checkerOf } from '../json-schema/checker.js';
import type { Enforced } from '../json-schema/enforced.js';
import { memoize } from '../memoize.js';
import { toJson } from '../output/to-json.js';
import type { DtoClass } from '../schema.js';
import { type Transformer, transformerMetadataOf } from '../transformer-metadata.js';
import { unguardedKeywords } from './keywords.js';
import { type Presence, presenceOf, propertiesOf, type Property } from './properties.js';
import { acceptsAlone } from './property-validators.js';
import { valueTypeOf, type ValueType } from './value-type.js';

/** A property of a DTO as it appears in JSON. */
export interface Field extends Presence {
  readonly name: string;
  readonly property: Property;
  readonly value: ValueType;
  readonly direction: Direction;
  readonly transform: Transformer | undefined;
  /** The JSON of its initializer, if that is the same every time. */
  readonly default?: unknown;
  /** Of a handler's input: checks the published keywords that no validator does. */
  readonly check?: Checker;
  /** Of a route's input: what is checked before the route's pipes are asked. */
  readonly enforced?: Enforced;
}

/**
 * A default this close to now may come from the clock. The span covers one such as "a year ago".
 */
const CLOCK_TOLERANCE_MS = 400 * 24 * 60 * 60 * 1000;
const ISO_DATE = /^\d{4}-\d\d/;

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

function toField(
  type: DtoClass,
  property: Property,
  direction: Direction,
  valueOf = valueTypeOf,
): Field {
  const metadata = transformerMetadataOf[direction](type);
  const name = metadata.nameOf(property.key);
  const transform = metadata.transformerOf(property.key);
  const value = valueOf(property, transform !== undefined);
  return { name, property, value, direction, transform, ...presenceOf(property, direction) };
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
  const { property, value } = field;
  if (value.kind !== 'json' || !value.types.includes('string')) return undefined;
  if (field.isConditional || replacesEmptyText(field)) {
    return unguardedKeywords(value, field) === undefined || undefined;
  }
  const firm = value.validators.filter(({ condition }) => !condition);
  return firm.every((validator) => acceptsAlone(validator, property.key, '')) && undefined;
}

function replacesEmptyText({ name, transform }: Field): boolean {
  try {
    return transform !== undefined && transform('', { [name]: '' }) !== '';
  } catch {
    // The transform needs other properties, so it may well have a use for the empty text.
    return true;
  }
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
