// A serializer, an interceptor or a `toJSON` makes plain copies of entities. This records what each
// copy was made of, so that the entity's masks still hold, and whose decorators class-transformer
// has applied to it, so that no transform runs twice.
import { type ClassTransformOptions, TransformationType } from 'class-transformer';
import { TransformOperationExecutor } from 'class-transformer/cjs/TransformOperationExecutor.js';
import { isDeepStrictEqual, types } from 'node:util';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { classOf, isClass, isLiteral } from '../dto-class.js';
import { exposureOf } from '../exposure.js';
import type { DtoClass } from '../schema.js';
import { hasToJson, pendingKindOf } from './built-ins.js';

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

/** For each object that class-transformer has serialized, the class that it took it for. */
export type Serialized = Map<unknown, DtoClass>;

const origins = new WeakMap<object, Origin>();
let recording: Serialized | undefined;

class Given {
  constructor(object: object) {
    return object;
  }
}

/**
 * Puts a private field on what class-transformer has made. REST's responses get it too, and an entry
 * in a WeakMap would make their serialization half as slow again.
 */
class Stamp extends Given {
  #origin: Origin | undefined;

  static read(plain: object): Origin | undefined {
    return #origin in plain ? plain.#origin : undefined;
  }

  static write(plain: object, origin: Origin): void {
    (#origin in plain ? plain : new Stamp(plain)).#origin = origin;
  }
}

// class-transformer has no hook, and nothing in its result shows that a transform has run.
const { transform } = TransformOperationExecutor.prototype;
TransformOperationExecutor.prototype.transform = function (
  source,
  value,
  named,
  arrayType,
  isMap,
  level,
) {
  const plain: unknown = transform.call(this, source, value, named, arrayType, isMap, level);
  if (isMap || !isObject(plain) || !isObject(value) || value instanceof Date) return plain;
  const applied: unknown = named ?? value.constructor;
  const options: ClassTransformOptions = this['options'];
  const isOutput = this['transformationType'] === TransformationType.CLASS_TO_PLAIN;
  if (
    !isOutput ||
    !isLiteral(plain) ||
    applied === Object ||
    !isClass(applied) ||
    options.ignoreDecorators
  )
    return plain;
  const isComplete = !options.excludeExtraneousValues && options.strategy !== 'excludeAll';
  Stamp.write(plain, { applied, isComplete });
  recording?.set(value, applied);
  return plain;
};

/** Notes in `serialized` what class-transformer does until `work` returns. */
export function recordSerialized<T>(serialized: Serialized, work: () => T): T {
  const outer = recording;
  recording = serialized;
  try {
    return work();
  } finally {
    recording = outer;
  }
}

/** The origins of copies. One walk has its own, since a `toJSON` may give a long-lived object. */
export class Copies {
  constructor(private own?: Map<object, Origin> | WeakMap<object, Origin>) {}

  originOf(value: object): Origin | undefined {
    return this.own?.get(value) ?? origins.get(value) ?? Stamp.read(value);
  }

  note(copy: object, origin: Origin): void {
    (this.own ??= new Map()).set(copy, origin);
  }

  /** Pairs each object in `copy` with the one at its position in `source`. */
  trace(copy: unknown, source: unknown, serialized: Serialized, byToJson = false): void {
    const seen = new Set<object>();
    const visit = (made: unknown, from: unknown, madeBy: Origin['madeBy']): void => {
      if (made === from || !isContainer(made) || !isContainer(from) || seen.has(made)) return;
      seen.add(made);
      const below = madeBy && 'parent';
      if (Array.isArray(made)) {
        if (made.some(isContainer)) pairItems(made, from, (...pair) => visit(...pair, below));
        return;
      }
      if (!isObject(made) || !isObject(from)) return;
      const known = this.originOf(made);
      const applied = known?.applied ?? serialized.get(from);
      // An instance of the source's class has all of its masks by itself.
      if (isLiteral(made) || classOf(made) !== classOf(from)) {
        const earlier = this.originOf(from);
        const source = hasToJson(from) ? from : (earlier?.source ?? from);
        const type = isLiteral(from) ? undefined : classOf(from);
        const classes = type ? [...(earlier?.classes ?? []), type] : earlier?.classes;
        const isComplete = known?.isComplete && applied === classOf(from);
        this.note(made, {
          source,
          classes,
          applied: isLiteral(made) ? (applied ?? earlier?.applied) : undefined,
          isComplete,
          madeBy,
        });
      }
      const exposure = applied && exposureOf.output(applied);
      const members = types.isMap(from) ? Object.fromEntries(from) : from;
      for (const name of Object.keys(made)) {
        const member = made[name];
        const key = exposure ? exposure.keyOf(name) : name;
        // What a transform gives is the app's own choice, and no copy.
        if (isContainer(member) && !exposure?.transformerOf(key)) {
          visit(member, members[keyIn(members, key)], below);
        }
      }
    };
    visit(copy, source, byToJson ? 'toJSON' : undefined);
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
    const exposure = applied && exposureOf.output(applied);
    const byDecorators = serialized.get(source);
    const merged: JsonObject = {};
    for (const [name, member] of Object.entries(copy)) {
      const key = keyIn(source, exposure ? exposure.keyOf(name) : name);
      const shownAs = byDecorators ? exposureOf.output(byDecorators).nameOf(key) : key;
      const held: unknown = Reflect.get(source, key);
      if (!Object.hasOwn(shown, shownAs)) {
        // A `toJSON` that only runs class-transformer leaves groups to the serializer.
        const isGrouped = byDecorators && exposure?.grouped.has(key);
        if (isGrouped || !Object.hasOwn(source, key)) merged[name] = member;
      } else if (byDecorators && (!exposure || exposure.transformerOf(key))) {
        merged[name] = member;
      } else if (isContainer(member) && isContainer(held) && !exposure?.transformerOf(key)) {
        if (!madeBy) this.#showAs(member, held, shown[shownAs]);
        merged[name] = member;
      } else if (madeBy && isContainer(held)) merged[name] = member;
      else merged[name] = eitherChange(held, member, shown[shownAs], () => conflict(source, key));
    }
    // class-transformer sees only own properties, and a Mongoose document has its data elsewhere.
    for (const [name, member] of isComplete && !byDecorators ? Object.entries(shown) : []) {
      const isNew = !Object.hasOwn(source, name) && !Object.hasOwn(copy, name);
      if (isNew && !exposure?.decorated.has(name) && exposure?.shows(name)) merged[name] = member;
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

/** An interceptor may have spelled `passwordHash` as `password_hash`. */
export function spelling(key: string): string {
  return key.replace(/(?<=.)[_-]/g, '').toLowerCase();
}

/** The property of `source` that a copy calls `name`. */
export function keyIn(source: object, name: string): string {
  if (name in source) return name;
  const spelled = spelling(name);
  return Object.keys(source).find((key) => spelling(key) === spelled) ?? name;
}

function isContainer(value: unknown): value is object {
  return typeof value === 'object' && value !== null && !(value instanceof Date);
}

/** A list may have been sorted or filtered, so an item is paired by its id where it has one. */
function pairItems(copy: unknown[], source: object, pair: (a: unknown, b: unknown) => void): void {
  const items = Symbol.iterator in source && !pendingKindOf(source) ? [...Object(source)] : [];
  const kept = new Set(items);
  const idOf = (item: unknown): unknown => (isObject(item) ? item.id : undefined);
  const byId = new Map(items.map((item) => [idOf(item), item]));
  copy.forEach((item, index) => {
    if (kept.has(item)) return;
    const [id, placed] = [idOf(item), items[index] ?? items[0]];
    pair(item, id === undefined || id === idOf(placed) ? placed : (byId.get(id) ?? placed));
  });
}
