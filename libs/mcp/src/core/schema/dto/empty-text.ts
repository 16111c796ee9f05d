import type { DtoClass } from '../schema.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import type { Field } from './fields.js';
import { acceptsAlone } from './presence.js';
import { unguardedKeywords } from './value-keywords.js';

/**
 * Whether `""` can be a valid value of an input's field, or `undefined` where its published schema
 * tells. The schema alone can mislead: it lacks rules such as `@IsPhoneNumber()`, and it does not
 * show a condition or a transform that lets `""` clear the field.
 */
export function takesEmptyText(type: DtoClass, field: Field): boolean | undefined {
  const { property, value, isConditional } = field;
  if (value.kind !== 'json' || !value.types.includes('string')) return undefined;
  const transform = transformerMetadataOf.input(type).transformerOf(property.key);
  if (isConditional || (transform && replacesEmptyText(transform, field.name))) {
    return unguardedKeywords(value, field) === undefined || undefined;
  }
  const firm = value.validators.filter(({ condition }) => !condition);
  return firm.every((validator) => acceptsAlone(validator, property.key, '')) && undefined;
}

function replacesEmptyText(
  transform: (value: unknown, owner: object) => unknown,
  name: string,
): boolean {
  try {
    return transform('', { [name]: '' }) !== '';
  } catch {
    // The transform needs other properties, so it may well have a use for the empty text.
    return true;
  }
}
