// Finds, by its values, the object of which a copy was made, where its position does not tell.
import { isObject, type JsonObject } from '../../protocol/json.js';
import { pendingKindOf } from './built-ins.js';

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

export function isContainer(value: unknown): value is object {
  return typeof value === 'object' && value !== null && !(value instanceof Date);
}

/** Whether `source` has each value of `copy` that is no container. With `mayAdd`, new keys pass. */
export function isCopyOf(copy: JsonObject, source: JsonObject, mayAdd = false): boolean {
  let sharesValue = false;
  for (const key in copy) {
    if (!(key in source)) {
      if (!mayAdd) return false;
    } else if (!isContainer(copy[key])) {
      if (comparable(copy[key]) !== comparable(source[key])) return false;
      sharesValue = true;
    }
  }
  return sharesValue || !mayAdd;
}

/** The keys whose values `copy` can have from `one`, and not from `other`. */
export function onlyIn(copy: JsonObject, one: JsonObject, other: JsonObject): string[] {
  const holds = (source: JsonObject, key: string): boolean =>
    Object.hasOwn(source, key) && comparable(read(source, key)) === comparable(copy[key]);
  return Object.keys(copy).filter((key) => holds(one, key) && !holds(other, key));
}

/** The getter of a relation that isn't loaded may throw. */
function read(object: JsonObject, key: string): unknown {
  try {
    return object[key];
  } catch {
    return undefined;
  }
}

/** One level of what `holder` now holds. A set's members are a list, and a map's a record. */
export function membersOf(holder: object): unknown[] | JsonObject {
  if (Array.isArray(holder) || holder instanceof Set) return [...holder];
  if (holder instanceof Map) return Object.fromEntries(holder);
  const members: JsonObject = {};
  if (!isObject(holder) || ArrayBuffer.isView(holder) || pendingKindOf(holder)) return members;
  for (const key of Object.keys(holder)) if (key !== '__proto__') members[key] = read(holder, key);
  return members;
}

/** Objects and lists, the nearest first, each with the members that it had when it was found. */
export type Snapshot = Map<object, unknown[] | JsonObject>;

/** All that `root` holds at any depth, less what `known` has. It stops once it is over `limit`. */
export function snapshotOf(root: unknown, limit = Infinity, known?: ReadonlySet<object>): Snapshot {
  const snapshot: Snapshot = new Map();
  const add = (value: unknown): void => {
    if (snapshot.size > limit || !isContainer(value)) return;
    if (!snapshot.has(value) && !known?.has(value)) snapshot.set(value, membersOf(value));
  };
  add(root);
  for (const members of snapshot.values()) Object.values(members).forEach(add);
  return snapshot;
}

export function objectsIn(snapshot: Snapshot): JsonObject[] {
  return [...snapshot.keys()].filter(isObject);
}

/** A value that more objects share names no more than this many of them, to keep a search linear. */
const MAX_CANDIDATES = 16;

export class SourceSearch {
  /** For each key and value, the objects that have it. */
  readonly #holders = new Map<string, Map<unknown, Set<JsonObject>>>();

  readonly #known = new Set<object>();

  constructor(sources: readonly JsonObject[] = []) {
    for (const source of sources) this.#index(source);
  }

  /** Adds all that `root` holds. What several roots hold is read once. */
  including(root: unknown): this {
    for (const each of snapshotOf(root, Infinity, this.#known).keys()) {
      this.#known.add(each);
      if (isObject(each)) this.#index(each);
    }
    return this;
  }

  #index(source: JsonObject): void {
    for (const [key, held] of Object.entries(membersOf(source))) {
      const [spelled, value] = [spelling(key), comparable(held)];
      const byValue = this.#holders.get(spelled) ?? new Map<unknown, Set<JsonObject>>();
      byValue.set(value, (byValue.get(value) ?? new Set<JsonObject>()).add(source));
      this.#holders.set(spelled, byValue);
    }
  }

  /** The objects that share the most values with `copy`. `expected` is first, if it is one. */
  likeliest(copy: JsonObject, expected?: JsonObject): JsonObject[] {
    const shared = Object.entries(copy).flatMap(([name, value]) => {
      const holders = this.#holders.get(spelling(name))?.get(comparable(value));
      return holders && value !== null && value !== undefined ? [holders] : [];
    });
    const candidates = new Set(expected ? [expected] : []);
    for (const holders of shared) {
      let count = 0;
      for (const holder of holders) {
        if (count++ === MAX_CANDIDATES) break;
        candidates.add(holder);
      }
    }
    // Where no single value is rare, as in a table of pairs, one object may still have them all.
    const [rarest = []] = shared.toSorted((a, b) => a.size - b.size);
    const hasAll = (source: JsonObject): boolean => shared.every((each) => each.has(source));
    if (![...candidates].some(hasAll)) {
      for (const holder of rarest) if (hasAll(holder) && candidates.add(holder)) break;
    }
    const scoreOf = (source: JsonObject): number => shared.filter((one) => one.has(source)).length;
    const best = Math.max(...[...candidates].map(scoreOf));
    return [...candidates].filter((source) => scoreOf(source) === best);
  }
}

/** Whether more of the keys that the two share have the same value than a different one. */
export function hasMostlySameValues(copy: JsonObject, source: JsonObject): boolean {
  let balance = 0;
  for (const [name, value] of Object.entries(copy)) {
    const key = keyIn(source, name);
    if (!Object.hasOwn(source, key)) continue;
    if (comparable(value) === comparable(source[key])) balance++;
    else if (!isContainer(value)) balance--;
  }
  return balance > 0;
}

/** A clone has another `Date`, or its text. */
function comparable(value: unknown): unknown {
  return value instanceof Date ? value.toJSON() : value;
}
