import 'reflect-metadata';
import type { Direction } from '../dto-class.js';
import { statedTypes } from '../json-types.js';
import { memoize } from '../memoize.js';
import type { DtoClass } from '../schema.js';
import { transformerMetadataOf, typedProperties, type Typed } from '../transformer-metadata.js';
import { isHiddenProperty } from './hidden.js';
import {
  acceptsAlone,
  noValidation,
  validationsOf,
  type Validation,
} from './property-validators.js';
import { documentedProperties, UNDOCUMENTED, type Documented } from './swagger.js';

/** All that decorators and the compiler have recorded about one property of a class. */
export interface Property extends Validation {
  readonly key: string;
  /** Names the property in an error: `OrderDto.lines`. */
  readonly label: string;
  readonly documented: Documented;
  /** Whether `@ApiHideProperty()` keeps it out of both inputs and outputs. */
  readonly isHidden: boolean;
  readonly typed: Typed | undefined;
  /** The type that TypeScript emitted. */
  readonly design: unknown;
}

export interface Presence {
  readonly isOptional: boolean;
  readonly isNullable: boolean;
  /** Whether a `@ValidateIf()` may turn the validators off for a value that is present. */
  readonly isConditional: boolean;
}

const SOME_VALUES: readonly unknown[] = ['', 0, false, 'text', {}];

export const propertiesOf = memoize((type: DtoClass): readonly Property[] => {
  const validations = validationsOf(type);
  const documented = documentedProperties(type);
  const typed = typedProperties(type);
  const keys = new Set([
    ...validations.keys(),
    ...documented.keys(),
    ...typed.keys(),
    ...transformerMetadataOf.input(type).exposed,
    ...transformerMetadataOf.output(type).exposed,
  ]);
  return [...keys].map((key) => {
    const design: unknown = Reflect.getMetadata('design:type', type.prototype, key);
    const isMethod = design === Function;
    return {
      key,
      label: `${type.name}.${key}`,
      documented: documented.get(key) ?? UNDOCUMENTED,
      isHidden: isHiddenProperty(type, key),
      typed: typed.get(key),
      design: isMethod ? Reflect.getMetadata('design:returntype', type.prototype, key) : design,
      ...(validations.get(key) ?? noValidation()),
    };
  });
});

/**
 * Whether a property may be left out, or be null. Conditions are opaque functions, `@IsOptional()`
 * among them, so they are tried on a few values to tell the common idioms apart.
 */
export function presenceOf(property: Property, direction: Direction): Presence {
  const { key, conditions, validators, documented, written } = property;
  const holdsFor = (value: unknown): boolean | undefined => {
    try {
      return conditions.every((holds) => holds({ [key]: value }, value));
    } catch {
      // The condition reads another property, so it is not one of the common idioms.
      return undefined;
    }
  };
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

export function isWrittenNullable({ written }: Property): boolean {
  return written.nullable === true || statedTypes(written)?.includes('null') === true;
}
