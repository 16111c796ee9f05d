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

/** The objects in `root` at any depth, the nearest first, and no more than about `limit`. */
export function objectsIn(root: unknown, limit: number): JsonObject[] {
  const found = new Set<object>();
  const objects: JsonObject[] = [];
  if (isContainer(root)) found.add(root);
  for (const each of found) {
    let members: Iterable<unknown> = [];
    if (Array.isArray(each) || each instanceof Set || each instanceof Map) members = each.values();
    else if (isObject(each) && !ArrayBuffer.isView(each) && !pendingKindOf(each)) {
      objects.push(each);
      members = Object.keys(each).map((key) => read(each, key));
    }
    for (const member of members) {
      if (found.size >= limit) break;
      if (isContainer(member)) found.add(member);
    }
  }
  return objects;
}

/** A value that more objects share names no more than this many of them, to keep a search linear. */
const MAX_CANDIDATES = 16;

export class SourceSearch {
  /** For each key and value, the objects that have it. */
  readonly #holders = new Map<string, Map<unknown, Set<JsonObject>>>();

  constructor(sources: readonly JsonObject[]) {
    for (const source of sources) {
      for (const key of Object.keys(source)) {
        const [spelled, value] = [spelling(key), comparable(read(source, key))];
        const byValue = this.#holders.get(spelled) ?? new Map<unknown, Set<JsonObject>>();
        byValue.set(value, (byValue.get(value) ?? new Set<JsonObject>()).add(source));
        this.#holders.set(spelled, byValue);
      }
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
