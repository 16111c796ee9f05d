// The one file that reads class-transformer's storage, which has no public interface.
import { Exclude, TransformationType, type TransformMetadata } from 'class-transformer';
import { defaultMetadataStorage as storage } from 'class-transformer/cjs/storage.js';
import { memoize } from './memoize.js';
import { type DtoClass, isClass, lineageOf } from './schema.js';

/** The function of a `@Transform()`. A subclass or a mapped type has the very same one. */
export type TransformFn = TransformMetadata['transformFn'];

/** Runs the `@Transform()`s of one property on its value. */
export type Transformer = (value: unknown, owner: object) => unknown;

/** The class that `@Type()` names, or with a discriminator the way to find it. */
export type NamedType = DtoClass | { classFor(value: object): DtoClass | undefined };

/** What class-transformer's decorators say of a class, in one direction and with no groups. */
export type TransformerMetadata = Readonly<ReturnType<typeof readMetadata>>;

export const transformerMetadataOf = {
  input: memoize((type: DtoClass) => readMetadata(type, TransformationType.PLAIN_TO_CLASS)),
  output: memoize((type: DtoClass) => readMetadata(type, TransformationType.CLASS_TO_PLAIN)),
};

/** Runs `transforms` in turn, as class-transformer does for the property `key`. */
export function chained(
  transforms: readonly TransformFn[],
  key: string,
  type = TransformationType.CLASS_TO_PLAIN,
): Transformer {
  return (start, obj) =>
    transforms.reduce<unknown>((value, run) => run({ value, key, obj, type, options: {} }), start);
}

/** The classes that have an `@Expose()` or a `@Type()`. */
export function transformedClasses(): DtoClass[] {
  return ['_exposeMetadatas', '_typeMetadatas'].flatMap((name) => [...tableOf(name).keys()]);
}

/** What `@Type()` says of a property of `object`. */
export function typedOf(type: DtoClass, property: string, object: object = {}) {
  const { typeFunction, reflectedType, options } = storage.findTypeMetadata(type, property);
  const found = typeFunction ? typeFunction({ newObject: {}, object, property }) : reflectedType;
  return { type: found, options };
}

function typeReader(type: DtoClass, key: string): (owner: object) => NamedType | undefined {
  const { typeFunction } = storage.findTypeMetadata(type, key);
  if (typeFunction?.length) return (owner) => namedTypeOf(type, key, owner);
  let named: NamedType | undefined;
  return () => (named ??= namedTypeOf(type, key, {}));
}

function namedTypeOf(type: DtoClass, property: string, owner: object): NamedType | undefined {
  const { type: found, options } = typedOf(type, property, owner);
  const named = isClass(found) ? found : undefined;
  if (!options.discriminator) return named;
  const { property: tag, subTypes } = options.discriminator;
  return {
    classFor: (value) =>
      subTypes.find(({ name }) => name === Reflect.get(value, tag))?.value ?? named,
  };
}

function readMetadata(type: DtoClass, way: TransformationType) {
  if (!isStorageShared()) {
    throw new Error(
      'Two builds of class-transformer are loaded, so @Exclude() cannot be honoured. Keep it out of your bundle, or alias it to "class-transformer/cjs".',
    );
  }
  const exposed = [...new Set(storage.getExposedProperties(type, way))];
  const hidden = new Set(storage.getExcludedProperties(type, way));
  const grouped = new Set<string>();
  const names = new Map<string, string>();
  for (const { propertyName: key = '' } of storage.getExposedMetadatas(type)) {
    const { name, groups } = storage.findExposeMetadata(type, key).options;
    if (groups?.length && !hidden.has(key)) grouped.add(key);
    if (name && exposed.includes(key)) names.set(key, name);
  }
  // class-transformer ignores a class's `@Exclude()` in its subclasses, which would leak the
  // excluded properties. So for output, the parent classes are read too.
  const classes = way === TransformationType.CLASS_TO_PLAIN ? lineageOf(type) : [type];
  const strategy = classes
    .map((ancestor) => storage.getStrategy(ancestor))
    .findLast((found) => found !== 'none');
  const isClosed = strategy === 'excludeAll';
  const transformed = keysIn('_transformMetadatas', type);
  const transformsOf = (key: string, isOneWay = false): TransformFn[] =>
    storage
      .findTransformMetadatas(type, key, way)
      .filter(({ options }) => !options.groups?.length)
      .filter(({ options }) => !isOneWay || !options.toPlainOnly !== !options.toClassOnly)
      .map(({ transformFn }) => transformFn);
  const transformers = new Map<string, Transformer>();
  for (const key of transformed) {
    if (transformsOf(key).length > 0) transformers.set(key, chained(transformsOf(key), key, way));
  }
  const keys = new Map([...names].map(([key, name]) => [name, key]));
  const typed = keysIn('_typeMetadatas', type);
  return {
    isDecorated: isClosed || exposed.length + hidden.size + grouped.size + transformed.length > 0,
    exposed,
    transformed,
    shows: (key: string) =>
      !hidden.has(key) && !grouped.has(key) && (!isClosed || exposed.includes(key)),
    /** The properties that have a decorator of their own. */
    decorated: new Set([...hidden, ...grouped, ...transformed, ...exposed, ...typed]),
    /** The properties that are hidden only because we serialize with no groups. */
    grouped,
    /** The name of a property in JSON. */
    nameOf: (key: string) => names.get(key) ?? key,
    /** The property that has this name in JSON. */
    keyOf: (name: string) => keys.get(name) ?? name,
    /** With `isOneWay`, only those for this direction alone, as with `toPlainOnly`. */
    transformsOf,
    transformerOf: (key: string) => transformers.get(key),
    /** Each gives what `@Type()` says of a property of `owner`. It has no parameter if that is fixed. */
    types: new Map(typed.map((key) => [key, typeReader(type, key)])),
  };
}

function tableOf(name: string): Map<DtoClass, Map<string, unknown>> {
  return Reflect.get(storage, name);
}

function keysIn(table: '_typeMetadatas' | '_transformMetadatas', type: DtoClass): string[] {
  const byClass = tableOf(table);
  return [...new Set(lineageOf(type).flatMap((owner) => [...(byClass.get(owner)?.keys() ?? [])]))];
}

// A bundler may give the decorators one build of class-transformer and this file another, and no
// `@Exclude()` would then be seen. This class is decorated only to detect that.
class StorageProbe {}
Exclude()(StorageProbe);

export function isStorageShared(): boolean {
  return storage.getStrategy(StorageProbe) === 'excludeAll';
}
