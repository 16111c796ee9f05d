// Pairs each object in a copy with the object of which it was made, or refuses where it can't tell.
import { types } from 'node:util';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { classOf, isDtoClass, isLiteral } from '../dto-class.js';
import { type TransformerMetadata, transformerMetadataOf } from '../transformer-metadata.js';
import type { DtoClass } from '../schema.js';
import { hasToJson, pendingKindOf } from './built-ins.js';
import type { Copies, Origin } from './copies.js';
import { serializationOf, type Serialized } from './serialized.js';
import {
  isContainer,
  isCopyOf,
  keyIn,
  hasMostlySameValues,
  objectsIn,
  onlyIn,
  SourceSearch,
} from './source-search.js';

/** Each row has its own `toJSON`, and may reach all other rows by way of a relation. */
const MAX_OBJECTS_NEAR_ROW = 100;
/** How many of the objects below a source are held against the copy in its place. */
const MAX_PARTS = 30;

/** Notes in `copies` the origin of each object in `copy`, which was made of `source`. */
export function trace(
  copies: Copies,
  copy: unknown,
  source: unknown,
  serialized: Serialized,
  byToJson = false,
): void {
  const author = byToJson ? source : undefined;
  new Trace(copies, source, serialized, byToJson).visit(copy, source, author);
}

class Trace {
  readonly #seen = new Set<object>();
  /** Made on first use, or `false` if nothing in `root` has a mask. */
  #search: SourceSearch | false | undefined;

  constructor(
    private readonly copies: Copies,
    private readonly root: unknown,
    private readonly serialized: Serialized,
    private readonly byToJson: boolean,
  ) {}

  /** `placed` stood where `made` stands. The `toJSON` of `author` has made this part of the copy. */
  visit(made: unknown, placed: unknown, author: unknown): void {
    if (made === placed || !isContainer(made) || this.#seen.has(made)) return;
    this.#seen.add(made);
    if (Array.isArray(made)) return this.#visitItems(made, placed, author);
    if (!isObject(made)) return;
    const isPlaced = isContainer(placed) && isObject(placed);
    // An instance that was moved has its own masks.
    if (!isPlaced && !isLiteral(made)) return;
    const from = isPlaced ? this.#placedOrPart(made, placed) : this.#movedFrom(made);
    if (from === made) return;
    const applied = from && this.#pair(made, from, author);
    const metadata = applied && transformerMetadataOf.output(applied);
    const members = types.isMap(from) ? Object.fromEntries(from) : (from ?? {});
    for (const name of Object.keys(made)) {
      const member = made[name];
      if (!isContainer(member)) continue;
      const key = metadata ? metadata.keyOf(name) : name;
      // What a transform gives is the app's own choice, and no copy.
      if (metadata?.transformerOf(key)) continue;
      const held: unknown = members[keyIn(members, key)];
      const isRegrouped = !held && from && from !== author && name in shownBy(from);
      this.visit(
        member,
        this.#heldOrOther(member, held),
        isRegrouped && hasToJson(from) ? from : author,
      );
    }
  }

  /** Gives the class whose decorators class-transformer has applied to `made`. */
  #pair(made: JsonObject, from: JsonObject, author: unknown): DtoClass | undefined {
    const known = this.copies.originOf(made);
    const applied = known?.applied ?? this.serialized.get(from);
    // An instance of the source's class has all of its masks by itself.
    if (!isLiteral(made) && classOf(made) === classOf(from)) return applied;
    const earlier = this.copies.originOf(from);
    const type = isLiteral(from) ? undefined : classOf(from);
    const madeBy: Origin['madeBy'] =
      from === author ? 'toJSON' : this.byToJson ? 'parent' : undefined;
    this.copies.note(made, {
      source: hasToJson(from) ? from : (earlier?.source ?? from),
      classes: type ? [...(earlier?.classes ?? []), type] : earlier?.classes,
      applied: isLiteral(made) ? (applied ?? earlier?.applied) : undefined,
      isComplete: known?.isComplete && applied === classOf(from),
      madeBy,
    });
    return applied;
  }

  /** A list may have been sorted or filtered, so an item is held against the one at its position. */
  #visitItems(copy: readonly unknown[], source: unknown, author: unknown): void {
    if (!copy.some(isContainer)) return;
    const isList = isContainer(source) && Symbol.iterator in source && !pendingKindOf(source);
    const items: unknown[] = isList ? [...Object(source)] : [];
    const kept = new Set(items);
    const sources = items.filter(isContainer).filter(isObject);
    const isOfOneClass = new Set(sources.map((each) => this.#classOf(each))).size === 1;
    let search: SourceSearch | undefined;
    copy.forEach((item, index) => {
      if (kept.has(item) || !isContainer(item)) return;
      const placed = items[index] ?? items[0];
      if (!isObject(item) || !isObject(placed)) return this.visit(item, placed, author);
      const exact = serializationOf(item)?.of;
      if (kept.has(exact)) return this.visit(item, exact, author);
      if (isCopyOf(item, placed, isOfOneClass)) return this.visit(item, placed, author);
      const likeliest = (search ??= new SourceSearch(sources)).likeliest(item, placed);
      this.visit(item, this.#oneOf(likeliest, item), author);
    });
  }

  /** Two members may have changed places, or the wrappers that hold them, as `{ node }` does. */
  #heldOrOther(made: object, held: unknown): unknown {
    if (made === held || !isObject(made) || !isLiteral(made)) return held;
    if (!isContainer(held) || !isObject(held) || serializationOf(made) || isCopyOf(made, held))
      return held;
    const other = this.#likeliest(made, held);
    return other.includes(held)
      ? held
      : (this.#oneOf(
          other.filter((each) => onlyIn(made, held, each).length === 0),
          made,
        ) ?? held);
  }

  #likeliest(made: JsonObject, expected?: JsonObject): JsonObject[] {
    if (this.#search === undefined) {
      const objects = objectsIn(this.root, this.byToJson ? MAX_OBJECTS_NEAR_ROW : Infinity);
      this.#search = objects.some((each) => this.#mayMask(each)) && new SourceSearch(objects);
    }
    return this.#search ? this.#search.likeliest(made, expected) : [];
  }

  /** The source of a plain object that stands where nothing stood, if it is a copy at all. */
  #movedFrom(made: JsonObject): JsonObject | undefined {
    const exact = serializationOf(made)?.of;
    if (isObject(exact)) return exact;
    const likeliest = this.#likeliest(made);
    if (likeliest.includes(made)) return made;
    return this.#oneOf(
      likeliest.filter((source) => hasMostlySameValues(made, source)),
      made,
    );
  }

  /** Any of the likeliest sources will do, unless they mask the copy differently. */
  #oneOf([first, ...others]: readonly JsonObject[], made: JsonObject): JsonObject | undefined {
    if (!first) return undefined;
    for (const other of others) {
      if (this.#classOf(other) === this.#classOf(first)) continue;
      const key =
        this.#maskedKey(Object.keys(made), first) ?? this.#maskedKey(Object.keys(made), other);
      if (key === undefined) continue;
      throw this.#undecided(
        `has copied an object that may be a ${this.#classOf(first).name} or a ${this.#classOf(other).name}, which mask "${key}" differently. Keep its id in the copy`,
      );
    }
    return first;
  }

  /**
   * What stands in an order's place may be `{ ...order.customer }`. In `{ ...order, ...order.customer }`
   * a key may be of either, and their masks may differ.
   */
  #placedOrPart(made: JsonObject, placed: JsonObject): JsonObject {
    const names = Object.keys(made);
    if (serializationOf(made) || names.every((name) => name in placed)) return placed;
    for (const part of objectsIn(placed, MAX_PARTS).slice(1)) {
      if (!this.#mayMask(part)) continue;
      const taken = onlyIn(made, part, placed);
      const key = taken.length > 0 ? this.#maskedKey(taken, part) : undefined;
      if (key === undefined) continue;
      if (onlyIn(made, placed, part).length === 0) return part;
      // A few properties that were picked by name are the app's own choice.
      const keys = Object.keys(part);
      if (keys.filter((each) => each in made).length * 2 <= keys.length) continue;
      throw this.#undecided(
        `has spread a ${this.#classOf(part).name}, which masks "${key}", into a copy of a ${this.#classOf(placed).name}. Name the properties to copy`,
      );
    }
    return placed;
  }

  /** One of a copy's keys that `source` would hide or change. */
  #maskedKey(names: readonly string[], source: JsonObject): string | undefined {
    const origin = this.copies.originOf(source);
    const metadata = origin?.applied ? undefined : this.#metadataOf(source);
    const shown = shownBy(origin?.source ?? source);
    return names.find((name) => {
      const key = keyIn(source, name);
      if (!Object.hasOwn(source, key)) return false;
      return !(key in shown) || (metadata && (!metadata.shows(key) || metadata.transformerOf(key)));
    });
  }

  #mayMask(source: JsonObject): boolean {
    if (this.copies.originOf(source)) return true;
    if (hasToJson(source) && !(this.byToJson && source === this.root)) return true;
    const metadata = this.#metadataOf(source);
    return !!metadata && (metadata.isDecorated || metadata.types.size > 0);
  }

  #metadataOf(source: object): TransformerMetadata | undefined {
    const type = this.#classOf(source);
    return type !== Object && isDtoClass(type) ? transformerMetadataOf.output(type) : undefined;
  }

  #classOf(source: object): DtoClass {
    return classOf(this.copies.originOf(source)?.source ?? source) ?? Object;
  }

  #undecided(fault: string): Error {
    const maker = this.byToJson ? `${this.#classOf(Object(this.root)).name}.toJSON()` : undefined;
    return new Error(`${maker ?? 'An interceptor'} ${fault}, or pass on the instance itself.`);
  }
}

function shownBy(source: object): object {
  return Object(hasToJson(source) ? source.toJSON() : source);
}
