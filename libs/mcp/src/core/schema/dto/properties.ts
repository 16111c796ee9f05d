import 'reflect-metadata';
import { memoize } from '../memoize.js';
import type { DtoClass } from '../schema.js';
import { transformerMetadataOf, typedProperties, type Typed } from '../transformer-metadata.js';
import { isHiddenProperty } from './hidden.js';
import { NO_VALIDATION, validationsOf, type Validation } from './property-validators.js';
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
      ...(validations.get(key) ?? NO_VALIDATION),
    };
  });
});
