// Turns arguments into a DTO instance, and enforces the published keywords that no validator checks.
import { isObject, type JsonObject } from '../../protocol/json.js';
import { flagFor, unreadableFlag } from '../json-schema/convert.js';
import { admits, typeOfValue } from '../json-types.js';
import { memoize } from '../memoize.js';
import { inWords, MAX_PROBLEMS, mustBeOneOf, pathTo } from '../problems.js';
import type { DtoClass, Problem } from '../schema.js';
import { fieldsOf, type Field } from './fields.js';
import { keywordsOf } from './keywords.js';
import type { Collection, Union, ValueType } from './value-type.js';

const DATE_TIME =
  /^(\d{4}-\d\d-\d\d)(?:[T ]([01]\d|2[0-3]):\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d))?$/i;
const NO_DATE = 'must be a date and time with its offset, like 2030-01-31T09:30:00Z';

/** The digits are limited, because the time to parse a bigint grows faster than its length. */
export const BIGINT = /^-?[0-9]{1,100}$/;

/** Reads the arguments of one call, and gathers their problems. */
export class DtoReader {
  readonly problems: Problem[] = [];
  /** For each instance, the properties that could not be read. */
  invalidKeys?: Map<object, string[]>;

  get isFull(): boolean {
    return this.problems.length >= MAX_PROBLEMS;
  }

  refuse(path: string, message: string): undefined {
    if (!this.isFull) this.problems.push({ path, message });
  }

  dto(source: JsonObject, type: DtoClass, path: string): object {
    const instance = new type();
    for (const field of fieldsOf.input(type)) {
      this.field(source, field, instance, pathTo(path, field.name));
    }
    return instance;
  }

  private field(source: JsonObject, field: Field, instance: object, path: string): void {
    const { name, transform, check } = field;
    const { key, typed, isExposed } = field.property;
    const sent = Object.hasOwn(source, name) ? source[name] : undefined;
    const before = this.problems.length;
    let value: unknown = sent;
    if (sent === undefined) {
      if (!field.isOptional) this.refuse(path, requirementOf(field));
      // As in class-transformer, the transform of an exposed property runs even when it is absent.
      else if (isExposed) value = transform?.(sent, source);
    } else if (sent !== null || !field.isNullable) {
      value = this.value(sent, field.value, path) ?? sent;
      if (check && this.problems.length === before) {
        this.problems.push(...check(sent, path).slice(0, MAX_PROBLEMS - before));
      }
    }
    if (this.problems.length > before || this.isFull) {
      this.invalidKeys ??= new Map();
      this.invalidKeys.set(instance, [...(this.invalidKeys.get(instance) ?? []), key]);
    } else if (transform && sent !== undefined) {
      value = transform(typed ? value : sent, source);
      if (typeof sent === 'boolean' && value !== sent) {
        const read = (flag: unknown): unknown => transform(flag, { ...source, [name]: flag });
        const flag = flagFor(read, sent);
        if (flag === undefined) this.refuse(path, unreadableFlag(sent));
        else value = read(flag);
      }
    }
    if (isObject(instance) && (sent !== undefined || value !== undefined)) instance[key] = value;
  }

  /** Gives `undefined` for a value that it refuses. */
  private value(sent: unknown, type: ValueType, path: string): unknown {
    if (this.isFull) return undefined;
    const actual = typeOfValue(sent);
    // JSON.parse reads 1e999 as Infinity.
    if (actual === 'number' && !Number.isFinite(sent)) this.refuse(path, 'must be finite');
    if (type.types.length > 0 && !admits(type.types, actual)) {
      return this.refuse(path, `must be ${inWords(type.types)}, not ${inWords([actual])}`);
    }
    if (type.kind === 'json') return sent;
    if (type.kind === 'date') return parseDate(String(sent)) ?? this.refuse(path, NO_DATE);
    if (type.kind === 'bigint') {
      if (BIGINT.test(String(sent))) return BigInt(String(sent));
      return this.refuse(path, 'must be a whole number of at most 100 digits, as a string');
    }
    if ('item' in type) return this.collection(sent, type, path);
    if (type.kind === 'dto' && isObject(sent)) return this.dto(sent, type.type, path);
    return type.kind === 'union' && isObject(sent) ? this.variant(sent, type, path) : undefined;
  }

  private collection(sent: unknown, { kind, item }: Collection, path: string): object {
    const read = (each: unknown, key: string | number): unknown =>
      this.value(each, item, pathTo(path, key)) ?? each;
    if (Array.isArray(sent)) return kind === 'set' ? new Set(sent.map(read)) : sent.map(read);
    return new Map(Object.entries(sent ?? {}).map(([key, each]) => [key, read(each, key)]));
  }

  private variant(sent: JsonObject, { tag, variants, keepsTag }: Union, path: string): unknown {
    const type = variants.get(sent[tag]);
    if (!type) return this.refuse(pathTo(path, tag), mustBeOneOf([...variants.keys()]));
    const instance = this.dto(sent, type, path);
    if (keepsTag) Reflect.set(instance, tag, sent[tag]);
    return instance;
  }
}

const requirementOf = memoize((field: Field): string => {
  const { enum: choices } = keywordsOf(field.value, field);
  if (Array.isArray(choices)) return `is required, and ${mustBeOneOf(choices)}`;
  const { types } = field.value;
  return types.length > 0 ? `is required, and must be ${inWords(types)}` : 'is required';
});

/**
 * Reads an RFC 3339 time, or a date alone as midnight UTC. `new Date()` is too lenient: it reads a
 * time with no offset in the server's time zone, and February 30 as a day in March.
 */
function parseDate(text: string): Date | undefined {
  const day = DATE_TIME.exec(text)?.[1];
  if (day === undefined || new Date(day).getUTCDate() !== Number(day.slice(-2))) return undefined;
  const date = new Date(text.toUpperCase().replace(' ', 'T'));
  return Number.isNaN(date.getTime()) ? undefined : date;
}
