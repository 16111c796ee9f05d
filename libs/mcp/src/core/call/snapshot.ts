import { isDate, isMap, isPromise, isSet } from 'node:util/types';
import { isObject } from '../protocol/json.js';
import { orUndefined } from '../protocol/rules.js';

/** Names that begin so are a library's own state, such as Mongoose's `$__`. `_id` is an id. */
const INTERNAL_NAME = /^(?!_id$)[_$]/;

/** What JSON can't say of a value. One that is `lost` could not be stored, and throws when read. */
export type Mark = readonly [kind: 'date' | 'set' | 'map' | 'bigint' | 'lost', ...path: string[]];

/**
 * Copies what the app's code can read of a caller into JSON. Unlike a result it is not masked,
 * since a handler that missed a hidden `tenantId` would query every tenant.
 */
export class Snapshot {
  readonly marks: Mark[] = [];
  readonly #ancestors = new Set<object>();
  #valuesLeft = 0;

  /** `isSecret` says whether a text, under this key, must be left out. */
  constructor(private readonly isSecret: (text: string, key: string) => boolean) {}

  /** A value with more than `maxValues` in it is taken for a service, such as a database's client. */
  take(value: unknown, path: readonly string[], maxValues: number): unknown {
    const marksBefore = this.marks.length;
    this.#valuesLeft = maxValues;
    const copy = this.#copy(value, path);
    if (this.#valuesLeft >= 0) return copy;
    this.marks.length = marksBefore;
    return this.#marked('lost', path, undefined);
  }

  #copy(value: unknown, path: readonly string[]): unknown {
    if (--this.#valuesLeft < 0 || typeof value === 'function') return undefined;
    if (typeof value === 'string' && this.isSecret(value, path.at(-1) ?? '')) return undefined;
    if (typeof value === 'bigint') return this.#marked('bigint', path, String(value));
    if (typeof value !== 'object' || value === null) return value;
    if (isDate(value)) return this.#marked('date', path, value.toJSON());
    if (this.#ancestors.has(value) || isPromise(value))
      return this.#marked('lost', path, undefined);
    this.#ancestors.add(value);
    const copy = this.#copyObject(value, path);
    this.#ancestors.delete(value);
    return copy;
  }

  #copyObject(value: object, path: readonly string[]): unknown {
    if (isSet(value)) return this.#marked('set', path, this.#copyList([...value], path));
    if (isMap(value)) return this.#marked('map', path, this.#copyList([...value], path));
    if (Array.isArray(value)) return this.#copyList(value, path);
    const json = jsonOf(value);
    if (!isObject(json)) return this.#copy(json, path);
    const members = new Map(Object.entries(json));
    for (const [key, member] of Object.entries(value)) {
      if (!INTERNAL_NAME.test(key)) members.set(key, member);
    }
    for (const key of gettersOf(value)) {
      const member = readData(value, key);
      if (member) members.set(key, member.value);
      else if (!members.has(key)) this.#marked('lost', [...path, key], undefined);
    }
    const kept = [...members].filter(([key]) => !this.isSecret(key, ''));
    return Object.fromEntries(kept.map(([key, each]) => [key, this.#copy(each, [...path, key])]));
  }

  #copyList(items: readonly unknown[], path: readonly string[]): unknown[] {
    return items
      .filter((item) => typeof item !== 'string' || !this.isSecret(item, ''))
      .map((item, index) => this.#copy(item, [...path, String(index)]));
  }

  #marked(kind: Mark[0], path: readonly string[], copy: unknown): unknown {
    this.marks.push([kind, ...path]);
    return copy;
  }
}

/** Gives back to a parsed snapshot what JSON could not say. Inner values are marked first. */
export function restore(root: object, marks: readonly Mark[]): void {
  for (const [kind, ...path] of marks) {
    const key = path.at(-1) ?? '';
    const holder = path.slice(0, -1).reduce((outer, step) => Object(outer[step]), Object(root));
    if (kind === 'date') holder[key] = new Date(holder[key] ?? NaN);
    else if (kind === 'set') holder[key] = new Set(holder[key]);
    else if (kind === 'map') holder[key] = new Map(holder[key]);
    else if (kind === 'bigint') holder[key] = BigInt(holder[key]);
    else Object.defineProperty(holder, key, { enumerable: false, get: () => throwLost(path) });
  }
}

function throwLost(path: readonly string[]): never {
  throw new Error(
    `${path.join('.')} is no plain data, so it could not be stored for work in the background. ` +
      'Keep an id there, and look the rest up in the handler or in "around".',
  );
}

function jsonOf(value: object): unknown {
  const toJson: unknown = Reflect.get(value, 'toJSON');
  return typeof toJson === 'function' ? toJson.call(value) : value;
}

/** The getters of a value's classes. An ORM's entity may have nothing else. */
function gettersOf(value: object): string[] {
  const prototype: object | null = Object.getPrototypeOf(value);
  if (!prototype || prototype === Object.prototype) return [];
  const own = Object.entries(Object.getOwnPropertyDescriptors(prototype))
    .filter(([key, descriptor]) => descriptor.get !== undefined && !INTERNAL_NAME.test(key))
    .map(([key]) => key);
  return [...own, ...gettersOf(prototype)];
}

/** A getter may lead to a whole connection, so only ids, flags and lists of them are taken. */
function readData(holder: object, key: string): { value: unknown } | undefined {
  const isScalar = (each: unknown): boolean => !isObject(each) || !isObject(jsonOf(each));
  return orUndefined(() => {
    const value: unknown = Reflect.get(holder, key);
    return [value].flat().every(isScalar) ? { value } : undefined;
  });
}
