import { memoize } from '../memoize.js';
import type { Declared } from '../output/shape.js';
import type { DtoClass } from '../schema.js';
import { fieldsOf } from './fields.js';
import type { ValueType } from './value-type.js';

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
