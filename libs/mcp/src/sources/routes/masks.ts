import { isDeepStrictEqual, types } from 'node:util';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { classOf, isLiteral } from '../../core/schema/dto-class.js';
import { traitsOf } from '../../core/schema/json-view.js';
import { toJsonAsSent } from '../../core/schema/to-json.js';

/** What a route has given its response to serialize. */
export interface MaskedBody {
  value?: object;
  /** The JSON of `value` under our masks, before the app's middleware and hooks got it. */
  text?: string;
  /** Why `value` is no JSON. */
  error?: unknown;
}

/** A value that nests deeper may have a cycle, which the full walk names. */
const MAX_PLAIN_DEPTH = 32;

/**
 * Has a response apply `@Exclude()` and its like to whatever it is to serialize, even if the app has
 * no serializer. What the app's middleware and hooks then do to the body holds as well.
 */
export function maskResponse(response: Record<string, unknown>, keepsText: boolean): MaskedBody {
  const body: MaskedBody = {};
  // Express's `send` calls `json` for an object.
  for (const name of typeof response.json === 'function' ? ['json', 'jsonp'] : ['send']) {
    const send = response[name];
    if (typeof send !== 'function') continue;
    response[name] = (value: unknown, ...rest: unknown[]): unknown => {
      if (!isData(value)) return send.call(response, value, ...rest);
      let masked: unknown = (body.value = value);
      try {
        if (!isPlain(value, MAX_PLAIN_DEPTH)) masked = maskedCopy(value, toJsonAsSent(value));
        if (keepsText) body.text = JSON.stringify(masked);
      } catch (error) {
        throw (body.error ??= error);
      }
      return send.call(response, masked, ...rest);
    };
  }
  return body;
}

/** Fastify's `send` also takes bytes, streams, errors and a `Response`. */
function isData(value: unknown): value is object {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return false;
  const isStream = ['pipe', 'getReader', 'arrayBuffer'].some(
    (method) => typeof Reflect.get(value, method) === 'function',
  );
  return !isStream && !types.isNativeError(value);
}

/** Whether a value holds no instance of a class, and so nothing that a decorator could mask. */
function isPlain(value: unknown, depth: number): boolean {
  if (typeof value !== 'object' || value === null)
    return !['function', 'bigint'].includes(typeof value);
  if (depth === 0) return false;
  if (Array.isArray(value)) return value.every((item) => isPlain(item, depth - 1));
  if (!isLiteral(value)) return types.isDate(value);
  for (const key in value) if (!isPlain(Reflect.get(value, key), depth - 1)) return false;
  return true;
}

/**
 * A copy of `source` whose JSON hides what `shown`, its JSON under our masks, hides. The app's own
 * redaction may go by class or by name, or run class-transformer itself. So the copy keeps its
 * classes, names and values, and a transform applies only when the value is written unchanged.
 */
function maskedCopy(source: unknown, shown: unknown): unknown {
  if (typeof source !== 'object' || source === null || types.isDate(source)) return source;
  if (types.isMap(source) || types.isSet(source)) return source;
  if (Array.isArray(source) && Array.isArray(shown)) {
    return source.map((item, at) => maskedCopy(item, shown[at]));
  }
  if (!isObject(source) || !isObject(shown) || 'toJSON' in source) return shown;
  const { exposure } = traitsOf(classOf(source) ?? Object);
  const copy: JsonObject = {};
  const transformed: JsonObject = {};
  for (const [key, held] of Object.entries(source)) {
    const member = exposure?.shows(key) === false ? undefined : shown[exposure?.nameOf(key) ?? key];
    const isKept = types.isDate(held) ? held.toJSON() === member : held === member;
    const isWalked =
      typeof held === 'object' &&
      typeof member === 'object' &&
      held &&
      member &&
      !exposure?.oneWayTransformerOf(key);
    const value = isWalked ? maskedCopy(held, member) : held;
    // A hidden property can still be read, as a getter or the app's redaction may need it.
    const enumerable = member !== undefined;
    Object.defineProperty(copy, key, { value, enumerable, writable: true, configurable: true });
    if (enumerable && !isKept && !isWalked) transformed[key] = member;
  }
  if (Object.keys(transformed).length > 0) copy.toJSON = transforming(source, transformed);
  return Object.setPrototypeOf(copy, Object.getPrototypeOf(source));
}

/** It is an own property, so a spread keeps it. class-transformer would call any `Function`. */
function transforming(source: JsonObject, transformed: JsonObject): () => JsonObject {
  function toJSON(this: JsonObject): JsonObject {
    const isUntouched = (key: string): boolean => isDeepStrictEqual(this[key], source[key]);
    const untouched = Object.entries(transformed).filter(([key]) => isUntouched(key));
    return { ...this, ...Object.fromEntries(untouched), toJSON: undefined };
  }
  return Object.setPrototypeOf(toJSON, null);
}
