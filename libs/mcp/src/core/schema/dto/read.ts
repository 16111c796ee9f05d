// Turns arguments into a DTO instance, and enforces the published keywords that no validator
// checks.
import { isObject, type JsonObject } from '../../protocol/json.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { flagFor, unreadableFlag } from '../json-schema/convert.js';
import { admits, arrayOrEmpty, typeOfValue } from '../json-types.js';
import { memoize } from '../memoize.js';
import { inWords, MAX_PROBLEMS, mustBeOneOf, pathTo } from '../problems.js';
import type { DtoClass, Problem } from '../schema.js';
import { fieldsOf, type Field } from './fields.js';
import { keywordsOf } from './keywords.js';
import type { Union, ValueType } from './value-type.js';

const DATE_TIME =
  /^(\d{4}-\d\d-\d\d)(?:[T ]([01]\d|2[0-3]):\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d))?$/i;

/** The digits are limited, because the time to parse a bigint grows faster than its length. */
export const BIGINT = /^-?[0-9]{1,100}$/;

/** The problems found so far in the arguments of one call. */
export class Findings {
  readonly problems: Problem[] = [];
  private invalidKeys?: Map<object, string[]>;

  get isFull(): boolean {
    return this.problems.length >= MAX_PROBLEMS;
  }

  add(path: string, message: string): void {
    if (!this.isFull) this.problems.push({ path, message });
  }

  markInvalid(instance: object, key: string): void {
    this.invalidKeys ??= new Map();
    this.invalidKeys.set(instance, [...(this.invalidKeys.get(instance) ?? []), key]);
  }

  isInvalid(instance: object, key: string): boolean {
    return this.invalidKeys?.get(instance)?.includes(key) === true;
  }
}

export type DtoReader = (source: JsonObject, path: string, findings: Findings) => object;
type FieldReader = (source: JsonObject, instance: object, path: string, findings: Findings) => void;

export const readerOf = memoize((type: DtoClass): DtoReader => {
  const readers = fieldsOf.input(type).map((field) => fieldReader(type, field));
  return (source, path, findings) => {
    const instance = new type();
    for (const read of readers) read(source, instance, path, findings);
    return instance;
  };
});

function fieldReader(type: DtoClass, field: Field): FieldReader {
  const { name, value: valueType, isOptional, isNullable, transform, check } = field;
  const { key, typed } = field.property;
  // As in class-transformer, the transform of an exposed property runs even when it is absent.
  const transformAbsent = transformerMetadataOf.input(type).exposed.includes(key)
    ? transform
    : undefined;
  let missing: string | undefined;
  return (source, instance, parent, findings) => {
    const sent = Object.hasOwn(source, name) ? source[name] : undefined;
    const path = pathTo(parent, name);
    const before = findings.problems.length;
    let value: unknown = sent;
    if (sent === undefined) {
      if (isOptional) value = transformAbsent?.(sent, source);
      else findings.add(path, (missing ??= requirement(field)));
    } else if (sent !== null || !isNullable) {
      value = readValue(sent, valueType, path, findings);
      if (check && findings.problems.length === before) {
        findings.problems.push(...check(sent, path).slice(0, MAX_PROBLEMS - before));
      }
    }
    if (findings.problems.length > before || findings.isFull) findings.markInvalid(instance, key);
    else if (transform && sent !== undefined) {
      value = transform(typed ? value : sent, source);
      if (typeof sent === 'boolean' && value !== sent) {
        const read = (flag: unknown): unknown => transform(flag, { ...source, [name]: flag });
        const flag = flagFor(read, sent);
        if (flag === undefined) findings.add(path, unreadableFlag(sent));
        else value = read(flag);
      }
    }
    if (isObject(instance) && (sent !== undefined || value !== undefined)) instance[key] = value;
  };
}

function readValue(sent: unknown, type: ValueType, path: string, findings: Findings): unknown {
  if (findings.isFull) return sent;
  const actual = typeOfValue(sent);
  // JSON.parse reads 1e999 as Infinity.
  if (actual === 'number' && !Number.isFinite(sent)) findings.add(path, 'must be finite');
  if (type.types.length > 0 && !admits(type.types, actual)) {
    findings.add(path, `must be ${inWords(type.types)}, not ${inWords([actual])}`);
    return sent;
  }
  switch (type.kind) {
    case 'json':
      return sent;
    case 'date': {
      const date = parseDate(String(sent));
      if (!date)
        findings.add(path, 'must be a date and time with its offset, like 2030-01-31T09:30:00Z');
      return date ?? sent;
    }
    case 'bigint':
      if (BIGINT.test(String(sent))) return BigInt(String(sent));
      findings.add(path, 'must be a whole number of at most 100 digits, as a string');
      return sent;
    case 'array':
    case 'set': {
      const items = arrayOrEmpty(sent).map((item, index) =>
        readValue(item, type.item, pathTo(path, index), findings),
      );
      return type.kind === 'set' ? new Set(items) : items;
    }
    case 'map':
      return new Map(
        Object.entries(isObject(sent) ? sent : {}).map(([key, item]) => [
          key,
          readValue(item, type.item, pathTo(path, key), findings),
        ]),
      );
    case 'dto':
      return isObject(sent) ? readerOf(type.type)(sent, path, findings) : sent;
    case 'union':
      return isObject(sent) ? readVariant(sent, type, path, findings) : sent;
  }
}

function readVariant(sent: JsonObject, union: Union, path: string, findings: Findings): object {
  const { tag, variants, keepsTag } = union;
  const type = variants.get(sent[tag]);
  if (!type) {
    findings.add(pathTo(path, tag), mustBeOneOf([...variants.keys()]));
    return sent;
  }
  const instance = readerOf(type)(sent, path, findings);
  if (keepsTag) Reflect.set(instance, tag, sent[tag]);
  return instance;
}

function requirement(field: Field): string {
  const { enum: choices } = keywordsOf(field.value, field);
  if (Array.isArray(choices)) return `is required, and ${mustBeOneOf(choices)}`;
  const { types } = field.value;
  return types.length > 0 ? `is required, and must be ${inWords(types)}` : 'is required';
}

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
