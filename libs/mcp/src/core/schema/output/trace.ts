// Pairs each object in a copy with the object of which it was made, or refuses where it can't tell.
import { types } from 'node:util';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { classOf, isDtoClass, isLiteral } from '../dto-class.js';
import { type TransformerMetadata, transformerMetadataOf } from '../transformer-metadata.js';
import { memoize } from '../memoize.js';
import type { DtoClass } from '../schema.js';
import { hasToJson, pendingKindOf } from './built-ins.js';
import { APP_COPIES, type Copies, isSameData, type Origin } from './copies.js';
import { serializationOf, type Serialized } from './serialized.js';
import {
  isContainer,
  isCopyOf,
  keyIn,
  membersOf,
  hasMostlySameValues,
  objectsIn,
  onlyIn,
  type Snapshot,
  snapshotOf,
  SourceSearch,
  spelling,
} from './source-search.js';

/** Each row has its own `toJSON`. Rows that hold more objects share one search, to keep it linear. */
const MAX_OBJECTS_NEAR_ROW = 100;
const sharedSearchOf = memoize((_walk: Copies) => new SourceSearch());
/** Where a source holds more objects, its parts are searched for, and not each held against the copy. */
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

/** As `trace`, for what an interceptor has written into its input since `snapshot` was taken. */
export function traceWrites(snapshot: Snapshot, serialized: Serialized): void {
  const writes = new Trace(APP_COPIES, undefined, serialized, false, snapshot);
  for (const [holder, before] of snapshot) writes.visitWrites(holder, before);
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
    private readonly snapshot?: Snapshot,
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
    if (from && !this.byToJson) this.#checkNames(made, from, applied);
    this.#visitMembers(made, from, applied, author);
  }

  visitWrites(holder: object, before: unknown[] | JsonObject): void {
    const now = membersOf(holder);
    const isSame = (key: string): boolean =>
      Object.is(Reflect.get(now, key), Reflect.get(before, key));
    if (Object.keys(now).every(isSame)) return;
    if (Array.isArray(now) || Array.isArray(before)) return this.visit(now, before, undefined);
    const origin = this.copies.originOf(holder);
    const lost = Object.keys(before).filter((key) => !(key in now));
    // A plain object whose keys were respelled is like a copy of what it was.
    if (isLiteral(holder) && !origin && lost.length > 0)
      return this.visit(holder, before, undefined);
    const metadata = origin?.applied ? undefined : this.#metadataOf(holder);
    const isMasked = (key: string): boolean =>
      masks(metadata, key) && !(isLiteral(holder) && keyIn(now, key) in now);
    const added = Object.entries(now).filter(([name]) => !(name in before));
    for (const key of lost.filter(isMasked)) this.#refuseRenamed(holder, key, before[key], added);
    this.#visitMembers(now, before, undefined, undefined);
  }

  /** A mask goes by a property's name, so it can't follow the value to another name. */
  #refuseRenamed(source: object, key: string, held: unknown, added: [string, unknown][]): void {
    for (const [name, value] of added) {
      const isAlike = spelling(name).includes(spelling(key).replace(/^_/, ''));
      // An added flag has the value of a removed one by chance, half of the time.
      const isRenamed = isSameData(held, value)
        ? held !== null && held !== undefined && (isAlike || typeof held !== 'boolean')
        : isAlike && isContainer(held) && isContainer(value);
      if (!isRenamed) continue;
      throw this.#undecided(
        `has renamed the masked ${this.#classOf(source).name}.${key} to "${name}". Run the serializer before it`,
      );
    }
  }

  #checkNames(made: JsonObject, from: JsonObject, applied: DtoClass | undefined): void {
    if (applied ? !hasToJson(from) : !this.#mayMask(from)) return;
    const added = Object.entries(made).filter(([name]) => !(keyIn(from, name) in from));
    if (added.length === 0) return;
    const metadata = applied && transformerMetadataOf.output(applied);
    for (const [key, held] of Object.entries(membersOf(from))) {
      if (keyIn(made, metadata?.nameOf(key) ?? key) in made) continue;
      if (this.#maskedKey([key], from) === undefined) continue;
      const shown = shownBy(this.copies.originOf(from)?.source ?? from);
      const unknown = added.filter(([name]) => !(keyIn(shown, name) in shown));
      this.#refuseRenamed(from, key, held, unknown);
    }
  }

  #visitMembers(
    made: JsonObject,
    from: JsonObject | undefined,
    applied: DtoClass | undefined,
    author: unknown,
  ): void {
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
      classes: type ? [...(earlier?.classes ?? []), type] : (earlier?.classes ?? [Object]),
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
      const limit = this.byToJson ? MAX_OBJECTS_NEAR_ROW : Infinity;
      const snapshot = this.snapshot ?? snapshotOf(this.root, limit);
      const objects = objectsIn(snapshot);
      this.#search =
        snapshot.size > limit
          ? sharedSearchOf(this.copies).including(this.root)
          : objects.some((each) => this.#mayMask(each)) && new SourceSearch(objects);
    }
    return this.#search ? this.#search.likeliest(made, expected) : [];
  }

  /** The source of a plain object that stands where nothing stood, if it is a copy at all. */
  #movedFrom(made: JsonObject): JsonObject | undefined {
    const exact = serializationOf(made)?.of;
    if (isObject(exact)) return exact;
    // What a `toJSON` regroups is of its own row, though another row may have the same values.
    const row = this.byToJson && isObject(this.root) ? this.root : undefined;
    const likeliest = this.#likeliest(made, row);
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
    const near = snapshotOf(placed, MAX_PARTS);
    const far = (near.size > MAX_PARTS ? names : [])
      .filter((name) => !(keyIn(placed, name) in placed))
      .flatMap((name) => this.#likeliest({ [name]: made[name] }));
    for (const part of new Set([...objectsIn(near), ...far])) {
      if (part === placed || !this.#mayMask(part)) continue;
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
      return !(key in shown) || masks(metadata, key);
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

function masks(metadata: TransformerMetadata | undefined, key: string): boolean {
  return !!metadata && (!metadata.shows(key) || !!metadata.transformerOf(key));
}

function shownBy(source: object): object {
  return Object(hasToJson(source) ? source.toJSON() : source);
}
