// The one walk over a result. What becomes of each property is decided in plan.ts.
import { types } from 'node:util';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { classOf, isLiteral } from '../schema.js';
import { pruned } from '../json-schema/convert.js';
import { ANYTHING } from '../json-schema/schema-shape.js';
import { pathTo } from '../problems.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { builtInView, hasToJson, isContainer, isoDate, pendingKindOf } from './built-ins.js';
import { Copies, eitherChange, hasSameContent, keyIn } from './copies.js';
import { type Named, NONE, planOf, type State } from './plan.js';
import { copierFor, type Position } from './row-copier.js';
import type { Serialized } from './serialized.js';
import { ANY_SHAPE, type Member, OutputShape } from './shape.js';
import { tracedToJson } from './trace.js';

/** A shorter list is not worth the search for a compiled copier. */
const MIN_ROWS = 8;
/** Where rows differ, a copier is searched for only once in this many misses. */
const MISSES_PER_SEARCH = 32;

/**
 * Gives a result as plain JSON data. `@Exclude()` and `toJSON` hold at every depth. What `shape`
 * does not declare is never visited, so an entity's other relations may be cyclic, or not loaded.
 */
export function toJson(value: unknown, shape = ANY_SHAPE): unknown {
  return new Walk().json(value, shape, NONE);
}

export type Key = string | number;

export class Walk {
  readonly #copies = new Copies();
  /** The path from the root, so that a cycle can be found and located. */
  readonly #keys: Key[] = [];
  readonly #objects: object[] = [];

  constructor(private readonly state: 'instance' | 'sent' = 'instance') {}

  /** `key` leads to the value from its holder. `position` is there within the rows of a long list. */
  json(
    value: unknown,
    shape: OutputShape,
    named: Named,
    key: Key = '',
    position?: Position,
  ): unknown {
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value;
    if (typeof value === 'number') return Number.isFinite(value) ? value : null;
    if (typeof value === 'bigint') return value.toString();
    if (typeof value !== 'object') return undefined;
    const date = value instanceof Date && isoDate(value);
    if (date) return date;
    this.enter(value, key);
    const json = shape.declared.union
      ? this.#variant(value, shape, named)
      : (this.#compiled(value, position) ?? this.#object(value, shape, named, position));
    this.leave();
    return json;
  }

  enter(object: object, key: Key): void {
    this.#keys.push(key);
    if (this.#objects.includes(object)) {
      throw new Error(`The result has a cycle: "${this.#path}" refers to an object that holds it.`);
    }
    this.#objects.push(object);
  }

  leave(): void {
    this.#keys.pop();
    this.#objects.pop();
  }

  #compiled(value: object, position: Position | undefined): object | undefined {
    if (!position) return undefined;
    const { shape, named } = position;
    if (Array.isArray(value))
      return 'toJSON' in value ? undefined : this.#items(value, shape, named, position);
    if (this.#copies.originOf(value)) return undefined;
    const json = position.copier?.(value, this);
    if (json || hasToJson(value) || position.misses++ % MISSES_PER_SEARCH !== 0) return json;
    if (named.some((type) => typeof type !== 'function')) return undefined;
    position.copier = copierFor(value, planOf(value, shape, named, undefined, this.state), shape);
    return position.copier?.(value, this);
  }

  #variant(value: object, shape: OutputShape, named: Named): unknown {
    const variant = shape.variantOf(value);
    // No variant matches. The empty object has no tag, so it fails the output check that follows.
    if (!variant) return {};
    const json = this.#object(value, OutputShape.of(ANYTHING, variant.declared), named);
    const tag = shape.declared.union?.tag ?? '';
    return pruned(isObject(json) ? { ...json, [tag]: variant.name } : json, shape.schemaShape);
  }

  #object(value: object, shape: OutputShape, named: Named, position?: Position): unknown {
    if (!hasToJson(value)) return this.#members(value, shape, named);
    // A `toJSON` that spreads `this`, or copies a relation, would expose what they exclude.
    const shown = tracedToJson(value, this.#copies, !!shape.declared.dto || named.length > 0);
    if (typeof shown !== 'object' || shown === null) return this.json(shown, shape, named);
    if (shown instanceof Date) return shown.toJSON();
    return this.#compiled(shown, position) ?? this.#members(shown, shape, named);
  }

  #members(value: object, shape: OutputShape, named: Named): unknown {
    if (Array.isArray(value)) return this.#items(value, shape, named);
    if (!isObject(value)) return undefined;
    const origin = this.#copies.originOf(value);
    const isRow = !origin && named.length === 0 && !shape.declared.dto && isLiteral(value);
    if (isRow) return this.#record(this.#checked(value), shape);
    const plan = planOf(value, shape, named, origin, this.state);
    const builtIn = plan.extendsBuiltIn ? builtInView(value) : undefined;
    if (Array.isArray(builtIn)) return this.#items(builtIn, shape, named);
    // The class that is named for a map is that of its items.
    if (isObject(builtIn)) return this.#record(builtIn, shape, () => named);
    if (builtIn !== undefined) return this.json(builtIn, shape, named);
    this.#checked(value);

    const data = origin ? underToJson(value, this.#copies, this.state) : value;
    if (!isObject(data) || (data !== value && !isLiteral(data)))
      return this.json(data, shape, named);
    if (origin?.source instanceof Map) return this.#record(data, shape, () => named);
    if (plan.isPlain) return this.#record(data, shape);
    if (plan.adopter && hasToJson(plan.adopter.prototype) && origin?.madeBy !== 'toJSON') {
      const adopted = plan.adopt(data);
      if (origin) this.#copies.note(adopted, origin);
      return this.#object(adopted, shape, named);
    }
    const [view, namedFor] = plan.viewOf(data, origin);
    return this.#record(view, shape, namedFor);
  }

  /** `position` is that of a list within a row. A long list starts one of its own. */
  #items(
    items: readonly unknown[],
    shape: OutputShape,
    named: Named,
    position?: Position,
  ): unknown[] {
    const list: Position | undefined =
      position ?? (items.length < MIN_ROWS ? undefined : { shape, named, misses: 0 });
    const json: unknown[] = [];
    for (let index = 0; index < items.length; index++) {
      const item = items[index];
      const itemShape = shape.item(index);
      if (list && list.items?.shape !== itemShape)
        list.items = { shape: itemShape, named, misses: 0 };
      json.push(
        isScalar(item) ? item : (this.json(item, itemShape, named, index, list?.items) ?? null),
      );
    }
    return json;
  }

  /** `view` is under its masks already, one level deep. */
  #record(view: JsonObject, union: OutputShape, namedFor?: (name: string) => Named): unknown {
    const shape = union.narrow(view);
    const json: JsonObject = {};
    if (shape.fields) {
      for (const [name, field] of shape.fields) {
        const key = Object.hasOwn(view, name) ? name : field.key;
        if (Object.hasOwn(view, key)) this.#put(json, name, view[key], field, namedFor?.(key));
      }
    } else {
      // V8 reads members faster in a `for...in` with this test than in a loop over `Object.keys()`.
      for (const name in view) {
        if (!Object.prototype.hasOwnProperty.call(view, name) || name === '__proto__') continue;
        const member = shape.member(name);
        if (member) this.#put(json, name, view[name], member, namedFor?.(name));
      }
    }
    // A union can be narrowed further once dates and nested objects are JSON.
    return shape === union ? json : pruned(json, union.schemaShape);
  }

  #put(json: JsonObject, name: string, held: unknown, member: Member, named: Named = NONE): void {
    const shown = isScalar(held) ? held : this.json(held, member.shape, named, name);
    if (shown !== undefined && !(shown === null && member.dropsNull)) json[name] = shown;
  }

  /** Copied member by member, a promise would become `{}`, and a stream would expose its fields. */
  #checked(value: JsonObject): JsonObject {
    const kind = pendingKindOf(value);
    if (!kind) return value;
    const label = this.#path === '' ? 'The result' : `"${this.#path}" in the result`;
    const fault =
      kind === 'stream' ? 'a stream, an iterator or a Blob. Read it' : 'a promise. Await it';
    throw new Error(`${label} is ${fault} first.`);
  }

  get #path(): string {
    return this.#keys.filter((key) => key !== '').reduce<string>(pathTo, '');
  }
}

function isScalar(value: unknown): boolean {
  return typeof value === 'string' || Number.isFinite(value);
}

// A serializer or a spread passes by the `toJSON` of what it copies. Each of the two may have hidden
// or changed a property, and both hold.

/** What is left of a copy under the `toJSON` of its source, with what that adds. */
export function underToJson(copy: JsonObject, copies: Copies, state: State): unknown {
  const origin = copies.originOf(copy) ?? {};
  const { source, applied, madeBy, isComplete } = origin;
  if (!source || madeBy === 'toJSON' || !isLiteral(copy)) return copy;
  const serialized: Serialized = new Map();
  let { shown = source } = origin;
  if (isContainer(shown) && hasToJson(shown)) shown = tracedToJson(shown, copies, true, serialized);
  if (!isObject(shown) || types.isTypedArray(shown) || pendingKindOf(shown)) {
    // The copy has only the inner fields of an id, a decimal, a collection or a stream.
    const isInner = applied || Object.keys(copy).every((key) => key in source);
    return isInner && !madeBy ? shown : copy;
  }
  if (shown === source) return copy;
  const metadata = applied && transformerMetadataOf.output(applied);
  const byDecorators = serialized.get(source);
  const merged: JsonObject = {};
  let omits = false;
  for (const [name, member] of Object.entries(copy)) {
    const key = keyIn(source, metadata ? metadata.keyOf(name) : name);
    const shownAs = byDecorators ? transformerMetadataOf.output(byDecorators).nameOf(key) : key;
    const held: unknown = Reflect.get(source, key);
    const isTransformed = metadata?.transformerOf(key);
    if (!Object.hasOwn(shown, shownAs)) {
      // A `toJSON` that only runs class-transformer leaves groups to the serializer.
      const isGrouped = byDecorators && metadata?.grouped.has(key);
      if (isGrouped || !Object.hasOwn(source, key)) merged[name] = member;
      else omits = true;
    } else if (isContainer(member) && isContainer(held) && !isTransformed) {
      if (!madeBy) showAs(member, held, shown[shownAs], copies);
      merged[name] = member === held && !madeBy ? shown[shownAs] : member;
    } else if ((byDecorators && (!metadata || isTransformed)) || (madeBy && isContainer(held))) {
      merged[name] = member;
    } else merged[name] = eitherChange(held, member, shown[shownAs], () => conflict(source, key));
  }
  // Only a property that `toJSON` omits proves that the interceptor has passed it by. Without one,
  // the interceptor may have called it, and removed what it adds.
  const gains = omits || (isComplete && state !== 'sent');
  if (byDecorators || !gains) return merged;

  // A Mongoose document has its data in what was omitted, and MikroORM may rename a property.
  const isDeclared = (key: string): boolean =>
    !!metadata && (metadata.decorated.has(key) || !metadata.shows(key));
  const added = Object.entries(shown).filter(
    ([name]) => !Object.hasOwn(source, name) && !(keyIn(copy, name) in copy) && !isDeclared(name),
  );
  const isKept = ([key, held]: [string, unknown]): boolean =>
    isDeclared(key) || hasSameContent(held, copy[keyIn(copy, key)]);
  // What the `toJSON` adds may be made of a property that the interceptor has removed.
  const [name] = added[0] ?? [];
  if (name && !isComplete && !Object.entries(source).every(isKept)) throw conflict(source, name);
  return { ...merged, ...Object.fromEntries(added) };
}

/** Notes for the copy of a member what the `toJSON` of its holder has made of that member. */
function showAs(copy: object, source: object, shown: unknown, copies: Copies): void {
  if (shown === source || copy === source) return;
  if (!Array.isArray(copy)) return copies.note(copy, { source, ...copies.originOf(copy), shown });
  if (!Array.isArray(shown) || !Array.isArray(source)) return;
  if (shown.length !== source.length) throw conflict(source, 'length');
  for (const item of copy.filter(isContainer)) {
    const from = copies.originOf(item)?.source;
    if (from && source.includes(from)) showAs(item, from, shown[source.indexOf(from)], copies);
  }
}

function conflict(source: object, key: string): Error {
  return new Error(
    `A toJSON() and an interceptor each change ${classOf(source)?.name}.${key}, and their results differ. Have the interceptor call toJSON() first, or leave "interceptors" out of "globalEnhancers".`,
  );
}
