import { isClass, isLiteral, lineageOf } from '../dto-class.js';
import { copiedDecorators } from '../transformer-metadata.js';
import { memoize } from '../memoize.js';
import type { DtoClass } from '../schema.js';
import { MCP_FIELD } from './field-options.js';
import { metadataByClass, type ValidationMetadata } from './property-validators.js';
import { documentsItself, hidesItself } from './swagger.js';

// `PickType` and its kin copy a property's decorators to a new class, but not `@ApiHideProperty()`.
// Swagger's own schema leaves the property out all the same, so it is traced back to its class.

/** The members that a shallow copy shares with its original, and that tell originals apart. */
const IDENTITY = ['type', 'constraintCls', 'constraints', 'groups'] as const;

/** For each property whose validators a mapped type copied, the class on which they were written. */
const copiedProperties = memoize((type: DtoClass): ReadonlyMap<string, DtoClass> => {
  const origins = new Map<string, DtoClass>();
  for (const copy of metadataByClass()?.get(type)?.filter(isCopy) ?? []) {
    // `@McpField()` writes a plain object too. It has no original, and a search would slow the boot.
    if (copy.type === MCP_FIELD || origins.has(copy.propertyName)) continue;
    const [origin, ...alike] = classesWith(copy);
    if (origin && alike.length === 0) origins.set(copy.propertyName, origin);
  }
  return origins;
});

const originals = { classCount: 0, byKey: new Map<string, ValidationMetadata[]>() };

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
  const sources = [...new Set(copied.values())];
  const hides = (each: DtoClass): boolean => isHiddenProperty(each, key);
  if (!origin) {
    // Some decorators, such as `@Allow({ each })`, leave no trace. Other properties may tell the class.
    if (sources.some(hides)) return true;
    const possible = possibleOrigins(mapped, key);
    const hiding = possible.find(hides);
    if (!hiding || sources.flatMap(lineageOf).some((each) => possible.includes(each))) return false;
    throw new Error(
      `"${key}" comes through a mapped type, perhaps from ${hiding.name}, which hides it. Omit it, or give it @ApiProperty() to show it.`,
    );
  }
  // A subclass of the origin may have hidden it. Its own properties give that class away.
  if (sources.some((each) => lineageOf(each).includes(origin) && hides(each))) return true;
  // Or Swagger's helpers have passed on the documentation of other properties, but not of this one.
  return (
    documentsItself(origin, key) &&
    [...copied].some(([other, from]) => from === origin && documentsItself(mapped, other))
  );
}

/** The classes from which a mapped type may have copied `key`. Some validators are alike in all. */
function possibleOrigins(type: DtoClass, key: string): DtoClass[] {
  return (metadataByClass()?.get(type) ?? [])
    .filter((each) => each.propertyName === key && isCopy(each) && each.type !== MCP_FIELD)
    .flatMap(classesWith);
}

function classesWith(copy: ValidationMetadata): DtoClass[] {
  return originalsOf(copy.propertyName)
    .filter((each) => IDENTITY.every((member) => each[member] === copy[member]))
    .map(({ target }): unknown => target)
    .filter(isClass);
}

/** class-validator makes instances of a class, and a mapped type spreads them into plain objects. */
function isCopy(metadata: ValidationMetadata): boolean {
  return isLiteral(metadata);
}

// The index is made again only when classes were added, so that boot is not quadratic.
function originalsOf(key: string): readonly ValidationMetadata[] {
  const byClass = metadataByClass();
  if (byClass && byClass.size !== originals.classCount) {
    originals.classCount = byClass.size;
    originals.byKey.clear();
    for (const metadata of [...byClass.values()].flat()) {
      if (isCopy(metadata)) continue;
      const earlier = originals.byKey.get(metadata.propertyName);
      if (earlier) earlier.push(metadata);
      else originals.byKey.set(metadata.propertyName, [metadata]);
    }
  }
  return originals.byKey.get(key) ?? [];
}
