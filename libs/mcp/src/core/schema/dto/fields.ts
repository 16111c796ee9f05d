import { isDeepStrictEqual } from 'node:util';
import { memoize } from '../memoize.js';
import type { DtoClass } from '../schema.js';
import { toJson } from '../output/to-json.js';
import { lineageOf, type Direction } from '../dto-class.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { presenceOf, type Presence } from './presence.js';
import { propertiesOf, type Property } from './properties.js';
import { valueTypeOf, type ValueType } from './value-type.js';

/** A property of a DTO as it appears in JSON. */
export interface Field extends Presence {
  readonly name: string;
  readonly property: Property;
  readonly value: ValueType;
  readonly direction: Direction;
  /** The JSON of its initializer, if that is the same every time. */
  readonly default: unknown;
}

/**
 * A default this close to now may come from the clock. The span covers one such as "a year ago".
 */
const CLOCK_TOLERANCE_MS = 400 * 24 * 60 * 60 * 1000;
const ISO_DATE = /^\d{4}-\d\d/;

export const fieldsOf: Readonly<Record<Direction, (type: DtoClass) => readonly Field[]>> = {
  input: memoize((type: DtoClass) => inputFields(type, valueTypeOf)),
  output: memoize(outputFields),
};

/** `valueOf` says what a property holds. */
export function inputFields(
  type: DtoClass,
  valueOf: typeof valueTypeOf,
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
    .filter(({ key, documented }) => isWritable(type, key) && !documented.isReadOnly)
    .flatMap((property) => toField(type, property, 'input', valueOf))
    .map((field) => {
      const initial: unknown = Reflect.get(first, field.property.key);
      if (initial === undefined) return field;
      const json = toJson(initial);
      const isSteady =
        isDeepStrictEqual(json, toJson(Reflect.get(second, field.property.key))) &&
        !mayBeFromClock(json);
      const isShown = isSteady && (json !== null || field.isNullable);
      return { ...field, isOptional: true, default: isShown ? json : undefined };
    });
}

function outputFields(type: DtoClass): readonly Field[] {
  return propertiesOf(type)
    .filter(({ documented }) => !documented.isWriteOnly)
    .flatMap((property) => toField(type, property, 'output'));
}

function toField(
  type: DtoClass,
  property: Property,
  direction: Direction,
  valueOf = valueTypeOf,
): Field[] {
  const metadata = transformerMetadataOf[direction](type);
  const { key } = property;
  if (property.isHidden || !metadata.shows(key)) return [];
  const value = valueOf(property, metadata.transformerOf(key) !== undefined);
  return [
    {
      name: metadata.nameOf(key),
      property,
      value,
      direction,
      default: undefined,
      ...presenceOf(property, direction),
    },
  ];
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
