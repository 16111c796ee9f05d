// A serializer, an interceptor or a `toJSON` makes plain copies of entities. This records what each
// copy was made of, so that the entity's masks still hold, and whose decorators class-transformer
// has applied to it, so that no transform runs twice.
import { isDeepStrictEqual, types } from 'node:util';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { classOf } from '../dto-class.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import type { DtoClass } from '../schema.js';
import { hasToJson, pendingKindOf } from './built-ins.js';
import { recordSerialized, serializationOf, type Serialized } from './serialized.js';
import { isContainer, keyIn } from './source-search.js';

export interface Origin {
  /** The object that was copied. */
  readonly source?: object;
  /** The classes of the objects that were copied on the way. */
  readonly classes?: readonly DtoClass[];
  /** The class whose decorators class-transformer has applied. */
  readonly applied?: DtoClass;
  /** class-transformer made this very object, and was told to leave out nothing undeclared. */
  readonly isComplete?: boolean;
  /** The source's own `toJSON` made the copy, or that of an object above it. */
  readonly madeBy?: 'toJSON' | 'parent';
  /** What the `toJSON` of an object above the source makes of it. */
  readonly shown?: unknown;
}

const origins = new WeakMap<object, Origin>();

/** The origins of copies. One walk has its own, since a `toJSON` may give a long-lived object. */
export class Copies {
  constructor(private own?: Map<object, Origin> | WeakMap<object, Origin>) {}

  originOf(value: object): Origin | undefined {
    return this.own?.get(value) ?? origins.get(value) ?? serializationOf(value);
  }

  note(copy: object, origin: Origin): void {
    (this.own ??= new Map()).set(copy, origin);
  }

  /**
   * What is left of a copy under the `toJSON` of its source, which the copy has passed by. Each of
   * the two may have hidden or changed a property, and both hold.
   */
  underToJson(copy: JsonObject, origin: Origin): unknown {
    const { source, applied, madeBy, isComplete } = origin;
    if (!source || madeBy === 'toJSON') return copy;
    const serialized: Serialized = new Map();
    let { shown = source } = origin;
    if (isContainer(shown) && hasToJson(shown)) {
      shown = recordSerialized(serialized, shown.toJSON.bind(shown));
    }
    if (!isObject(shown) || types.isTypedArray(shown) || pendingKindOf(shown)) {
      // The copy has only the inner fields of an id, a decimal, a collection or a stream.
      const isInner = applied || Object.keys(copy).every((key) => key in source);
      return isInner && !madeBy ? shown : copy;
    }
    if (shown === source) return copy;
    const metadata = applied && transformerMetadataOf.output(applied);
    const byDecorators = serialized.get(source);
    const merged: JsonObject = {};
    const omitted: string[] = [];
    for (const [name, member] of Object.entries(copy)) {
      const key = keyIn(source, metadata ? metadata.keyOf(name) : name);
      const shownAs = byDecorators ? transformerMetadataOf.output(byDecorators).nameOf(key) : key;
      const held: unknown = Reflect.get(source, key);
      if (!Object.hasOwn(shown, shownAs)) {
        // A `toJSON` that only runs class-transformer leaves groups to the serializer.
        const isGrouped = byDecorators && metadata?.grouped.has(key);
        if (isGrouped || !Object.hasOwn(source, key)) merged[name] = member;
        else omitted.push(key);
      } else if (byDecorators && (!metadata || metadata.transformerOf(key))) {
        merged[name] = member;
      } else if (isContainer(member) && isContainer(held) && !metadata?.transformerOf(key)) {
        if (!madeBy) this.#showAs(member, held, shown[shownAs]);
        merged[name] = member;
      } else if (madeBy && isContainer(held)) merged[name] = member;
      else merged[name] = eitherChange(held, member, shown[shownAs], () => conflict(source, key));
    }
    if (omitted.length > 0 && !madeBy && !byDecorators)
      Object.assign(merged, renamedBy(shown, source, copy, omitted));
    // class-transformer sees only own properties, and a Mongoose document has its data elsewhere.
    for (const [name, member] of isComplete && !byDecorators ? Object.entries(shown) : []) {
      const isNew = !Object.hasOwn(source, name) && !Object.hasOwn(copy, name);
      if (isNew && !metadata?.decorated.has(name) && metadata?.shows(name)) merged[name] = member;
    }
    return merged;
  }

  #showAs(copy: object, source: object, shown: unknown): void {
    if (shown === source) return;
    if (!Array.isArray(copy)) return this.note(copy, { source, ...this.originOf(copy), shown });
    if (!Array.isArray(shown) || !Array.isArray(source)) return;
    if (shown.length !== source.length) throw conflict(source, 'length');
    for (const item of copy.filter(isContainer)) {
      const from = this.originOf(item)?.source;
      if (from && source.includes(from)) this.#showAs(item, from, shown[source.indexOf(from)]);
    }
  }
}

/**
 * What a `toJSON` shows in place of the properties that it has `omitted`, as with MikroORM's
 * `serializedName`. A value is left out if the copy has lost or changed what it may be made of.
 */
function renamedBy(
  shown: JsonObject,
  source: object,
  copy: JsonObject,
  omitted: readonly string[],
): JsonObject {
  const stored = Object.entries(source);
  const renamed = Object.entries(shown).filter(([name, value]) => {
    if (name in source || keyIn(copy, name) in copy) return false;
    // An object that the `toJSON` has made was not traced, and may hold what a relation masks.
    if (isContainer(value) && !stored.some(([, held]) => held === value)) return false;
    const same = stored.filter(([, held]) => isSameData(held, value));
    const inputs = same.length > 0 ? same : stored;
    return (
      inputs.some(([key]) => omitted.includes(key)) &&
      inputs.every(([key, held]) => isSameData(held, copy[keyIn(copy, key)]))
    );
  });
  return Object.fromEntries(renamed);
}

/** The copies that the app's interceptors have made. */
export const APP_COPIES = new Copies(origins);

/**
 * Of two masks that have each worked on the stored value, the result of the one that has changed it.
 * If both have, and they differ, neither can be chosen and running both might convert it twice.
 */
export function eitherChange(held: unknown, a: unknown, b: unknown, fault: () => Error): unknown {
  if (isSameData(held, a)) return b;
  if (isSameData(held, b) || isSameData(a, b)) return a;
  throw fault();
}

export function isSameData(a: unknown, b: unknown): boolean {
  return isDeepStrictEqual(a, b) || (types.isDate(a) && a.toJSON() === b);
}

function conflict(source: object, key: string): Error {
  return new Error(
    `A toJSON() and an interceptor each change ${classOf(source)?.name}.${key}, and their results differ. Keep one, or leave "interceptors" out of "globalEnhancers".`,
  );
}
