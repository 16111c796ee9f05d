// A serializer, an interceptor or a `toJSON` makes plain copies of entities. This records what each
// copy was made of, so that the entity's masks still hold, and whose decorators class-transformer
// has applied to it, so that no transform runs twice.
import { isDeepStrictEqual, types } from 'node:util';
import type { NamedType } from '../transformer-metadata.js';
import type { DtoClass } from '../schema.js';
import { builtInView, hasToJson, isContainer } from './built-ins.js';
import { serializationOf } from './serialized.js';

export interface Origin {
  /** The object that was copied. After a list was sorted, only its class may be known. */
  readonly source?: object;
  /** The classes of the objects that were copied on the way. */
  readonly classes?: readonly DtoClass[];
  /** What `@Type()` named for the object, in the place from which it has moved. */
  readonly named?: readonly NamedType[];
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
}

/** The copies that the app's interceptors have made. */
export const APP_COPIES = new Copies(origins);

const MAX_SPELLINGS = 1000;
const spellings = new Map<string, string>();

/** An interceptor may have spelled `passwordHash` as `password_hash`. */
export function spelling(key: string): string {
  const spelled = spellings.get(key) ?? key.replace(/(?<=.)[_-]/g, '').toLowerCase();
  if (spellings.size < MAX_SPELLINGS) spellings.set(key, spelled);
  return spelled;
}

/** The property of `source` that a copy calls `name`. */
export function keyIn(source: object, name: string): string {
  if (name in source) return name;
  const spelled = spelling(name);
  return Object.keys(source).find((key) => spelling(key) === spelled) ?? name;
}

/**
 * Of two masks that have each worked on the stored value, the result of the one that has changed it.
 * If both have, and they differ, neither can be chosen and running both might convert it twice.
 */
export function eitherChange(held: unknown, a: unknown, b: unknown, fault: () => Error): unknown {
  if (isSameData(held, a)) return b;
  if (isSameData(held, b) || isSameData(a, b)) return a;
  throw fault();
}

/**
 * Runs a transform on the stored value. If a `toJSON` or an interceptor has made another change to
 * that value, it may be a mask or the same conversion, so neither result is safe to send.
 */
export function runOnce(
  run: (value: unknown) => unknown,
  shown: unknown,
  held: unknown,
  label: string,
): unknown {
  if (held === null || held === undefined) return run(shown);
  const converted = run(held);
  if (hasSameContent(held, shown) || hasSameContent(converted, shown)) return converted;
  if (isSameData(held, converted)) return run(shown);
  throw new Error(
    `${label} has a @Transform(), and a toJSON() or an interceptor changes it in another way. Make the change in one place, or serialize the value first.`,
  );
}

export function isSameData(a: unknown, b: unknown): boolean {
  return isDeepStrictEqual(a, b) || (types.isDate(a) && a.toJSON() === b);
}

/** A value that nests deeper may have a cycle. */
export const MAX_PLAIN_DEPTH = 32;

/** Whether `copy` differs from `held` only in how it spells keys, and writes dates and `null`. */
export function hasSameContent(held: unknown, copy: unknown, depth = 0): boolean {
  if (held === copy || isSameData(held, copy)) return true;
  if (held === null || held === undefined) return (copy ?? '') === '';
  if (held instanceof Date) return held.getTime() === copy;
  if (!isContainer(held) || depth > MAX_PLAIN_DEPTH) return false;
  const json = hasToJson(held) ? held.toJSON() : held;
  if (json !== held && hasSameContent(json, copy, depth + 1)) return true;
  if (!isContainer(copy) || builtInView(held)) return false;
  const isKept = ([key, member]: [string, unknown]): boolean =>
    hasSameContent(member, Reflect.get(copy, keyIn(copy, key)), depth + 1);
  return Object.keys(copy).length <= Object.keys(held).length && Object.entries(held).every(isKept);
}
