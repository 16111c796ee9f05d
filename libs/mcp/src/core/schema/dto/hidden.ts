// `PickType` and its kin copy a property's decorators to a new class, but not `@ApiHideProperty()`.
// Swagger's own schema leaves the property out all the same, so it is traced back to its class.
import { orUndefined } from '../../protocol/rules.js';
import { classOf, type DtoClass, lineageOf } from '../schema.js';
import { transformedClasses, transformerMetadataOf } from '../transformer-metadata.js';
import { memoize } from '../memoize.js';
import { metadataByClass, validationsOf } from './property-validators.js';
import { documentsItself, hidesItself } from './swagger.js';

/** A mapped type begins with a constructor that hands `this` and a class to a helper, even minified. */
const MAPPED_TYPE = /^class[\s\w$]*\{\s*constructor\(\)[^}]*(?<!assign)\(this, ?[\w$]+[,)]/;

/**
 * Whether `@ApiHideProperty()` hides `key`. As in Swagger, the nearest class that hides or documents
 * the property decides.
 */
export function isHiddenProperty(type: DtoClass, key: string): boolean {
  const lineage = lineageOf(type);
  const nearest = lineage.findLast((each) => hidesItself(each, key) || documentsItself(each, key));
  if (nearest) return hidesItself(nearest, key);
  const [mapped = type] = lineage;
  if (!isMappedType(mapped) || !declares(mapped, key)) return false;
  const sources = sourcesOf(mapped).filter((source) => declares(source, key));
  if (sources.length === 0) refuseUntraced(mapped, key);
  return sources.some((source) => isHiddenProperty(source, key));
}

/**
 * The classes of which a mapped type was made. It has no reference to them, but its constructor
 * makes an instance of each, and lists that instance's properties to take their initial values.
 */
const sourcesOf = memoize((mapped: DtoClass): DtoClass[] => {
  if (!isMappedType(mapped)) return [];
  const found: DtoClass[] = [];
  const { getOwnPropertyNames } = Object;
  Object.getOwnPropertyNames = (instance: object): string[] => {
    found.push(classOf(Object(instance)) ?? Object);
    return getOwnPropertyNames(instance);
  };
  // A mapped type's constructor never throws, so a class that does only looks like one.
  orUndefined(() => Reflect.construct(mapped, []));
  Object.getOwnPropertyNames = getOwnPropertyNames;
  // A source that is a mapped type itself has made instances of its own sources.
  const indirect = found.flatMap(ancestrySourcesOf);
  return found.filter((source) => !indirect.includes(source));
});

function isMappedType(type: DtoClass): boolean {
  return MAPPED_TYPE.test(Function.prototype.toString.call(type));
}

function ancestrySourcesOf(type: DtoClass): DtoClass[] {
  return lineageOf(type)
    .flatMap(sourcesOf)
    .flatMap((source) => [source, ...ancestrySourcesOf(source)]);
}

function declares(type: DtoClass, key: string): boolean {
  const { input, output } = transformerMetadataOf;
  return [validationsOf(type), input(type).decorated, output(type).decorated].some((keys) =>
    keys.has(key),
  );
}

/** The source of `key` is unknown if its constructor throws without arguments. */
function refuseUntraced(mapped: DtoClass, key: string): void {
  // Swagger's helpers, which compute their names, pass on what is documented unless it is hidden.
  const isSwaggers = !!Object.getOwnPropertyDescriptor(mapped, 'name')?.get;
  const suspect = [...(metadataByClass()?.keys() ?? []), ...transformedClasses()].find(
    (each) =>
      hidesItself(each, key) || (isSwaggers && each.length > 0 && documentsItself(each, key)),
  );
  if (!suspect) return;
  throw new Error(
    `"${key}" comes through a mapped type, perhaps from ${suspect.name} or a subclass, which may hide it. Omit it, or give it @ApiProperty() to show it.`,
  );
}
