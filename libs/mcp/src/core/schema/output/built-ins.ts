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
