// Values of the language that have no members of their own to show.
import { types } from 'node:util';
import type { JsonObject } from '../../protocol/json.js';

/** The Base64 of `value`, if it is bytes. */
export function base64Of(value: unknown): string | undefined {
  if (types.isArrayBuffer(value)) return Buffer.from(value).toString('base64');
  if (!types.isUint8Array(value)) return undefined;
  return Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('base64');
}

/** What stands in JSON for a set, a map, a boxed primitive or bytes. */
export function builtInView(value: object): unknown {
  if (types.isSet(value)) return [...value];
  if (types.isMap(value)) return Object.fromEntries(value);
  return types.isBoxedPrimitive(value) ? value.valueOf() : base64Of(value);
}

/** Whether `value` is still to be read or awaited. */
export function pendingKindOf(
  value: Partial<Record<PropertyKey, unknown>>,
): 'stream' | 'promise' | undefined {
  const isStream =
    typeof value[Symbol.asyncIterator] === 'function' ||
    (typeof value.next === 'function' && Symbol.iterator in value) ||
    (typeof value.subscribe === 'function' && 'pipe' in value) ||
    (typeof value.arrayBuffer === 'function' && value instanceof Blob);
  if (isStream) return 'stream';
  return typeof value.then === 'function' ? 'promise' : undefined;
}

/** The `toJSON` of a `Buffer` is passed over, since bytes are written as Base64. */
export function hasToJson(value: object & { toJSON?: unknown }): value is { toJSON(): unknown } {
  return typeof value.toJSON === 'function' && !types.isUint8Array(value);
}

export function isContainer(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !(value instanceof Date);
}

// Some apps replace these, to write dates in their own time zone.
const BUILT_IN = /^function \w+\(\) \{ \[native code\] \}$/;
const [toJSON, toISOString] = ['toJSON', 'toISOString']
  .map((name): unknown => Reflect.get(Date.prototype, name))
  .filter((method) => BUILT_IN.test(String(method)));

const DAY_MS = 86_400_000;
/** The years that have four digits. */
const [FIRST, END] = [Date.UTC(1000, 0), Date.UTC(10_000, 0)];

const [ZERO, DASH, COLON, DOT, T, Z] = [0x30, 0x2d, 0x3a, 0x2e, 0x54, 0x5a];

/**
 * What `toJSON` gives for an ordinary date, in less than half its time. Any other date, such as an
 * invalid one or one with methods of its own, gives `undefined`.
 */
export function isoDate(date: Date): string | undefined {
  if (date.constructor !== Date || date.toJSON !== toJSON || date.toISOString !== toISOString)
    return undefined;
  const time = date.getTime();
  if (!(time >= FIRST && time < END)) return undefined;
  // Each of the date's getters is a call into V8's runtime, so only the calendar is left to them.
  const [year, month, day] = [date.getUTCFullYear(), date.getUTCMonth() + 1, date.getUTCDate()];
  const ofDay = time - Math.floor(time / DAY_MS) * DAY_MS;
  const [hour, minute] = [Math.trunc(ofDay / 3_600_000), Math.trunc(ofDay / 60_000) % 60];
  const [second, millis] = [Math.trunc(ofDay / 1000) % 60, ofDay % 1000];
  // A string that is joined from parts stays a tree of them, which `JSON.stringify` must flatten.
  // prettier-ignore
  return String.fromCharCode(
    digit(year, 1000), digit(year, 100), digit(year, 10), digit(year, 1), DASH,
    digit(month, 10), digit(month, 1), DASH,
    digit(day, 10), digit(day, 1), T,
    digit(hour, 10), digit(hour, 1), COLON,
    digit(minute, 10), digit(minute, 1), COLON,
    digit(second, 10), digit(second, 1), DOT,
    digit(millis, 100), digit(millis, 10), digit(millis, 1), Z,
  );
}

/** The character code of the digit that counts `unit`s in `number`. */
function digit(number: number, unit: number): number {
  return ZERO + (Math.trunc(number / unit) % 10);
}
