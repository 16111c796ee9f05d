// `PickType` and its kin copy a property's decorators to a new class, but not `@ApiHideProperty()`.
// Swagger's own schema leaves the property out all the same, so it is traced back to its class.
import { lineageOf } from '../dto-class.js';
import { copiedDecorators } from '../exposure.js';
import { memoize } from '../memoize.js';
import type { DtoClass } from '../schema.js';
import { copiedProperties } from './copied-properties.js';
import { documentsItself, hidesItself } from './swagger.js';

/**
 * Whether `@ApiHideProperty()` hides `key`. As in Swagger, the nearest class that hides or documents
 * the property decides.
 */
export function isHiddenProperty(type: DtoClass, key: string): boolean {
  for (const owner of lineageOf(type).reverse()) {
    if (hidesItself(owner, key)) return true;
    if (documentsItself(owner, key)) return false;
    if (isCopyOfHidden(owner, key)) return true;
  }
  return false;
}

const originsOf = memoize(
  (mapped: DtoClass) => new Map([...copiedDecorators(mapped), ...copiedProperties(mapped)]),
);

function isCopyOfHidden(mapped: DtoClass, key: string): boolean {
  const copied = originsOf(mapped);
  const origin = copied.get(key);
  // Some decorators, such as `@Allow()`, leave no trace. Their class is that of the other properties.
  if (!origin) return [...new Set(copied.values())].some((each) => isHiddenProperty(each, key));
  if (isHiddenProperty(origin, key)) return true;
  // A subclass of the origin may have hidden it. That shows in Swagger's helpers having passed on
  // the documentation of other properties, but not of this one.
  return (
    documentsItself(origin, key) &&
    [...copied].some(([other, from]) => from === origin && documentsItself(mapped, other))
  );
}
