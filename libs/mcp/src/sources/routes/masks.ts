import { types } from 'node:util';
import { isObject } from '../../core/protocol/json.js';
import { toJsonAsSent } from '../../core/schema/to-json.js';

/** What a route has given its response to serialize. */
export interface MaskedBody {
  value?: object;
  /** `value` with our masks applied, as the app's own middleware and serializers got it. */
  masked?: unknown;
  /** Why `value` is no JSON. */
  error?: unknown;
}

/**
 * Has a response apply `@Exclude()` and its like to whatever it is to serialize, even if the app has
 * no serializer. What the app's middleware and hooks then do to the body holds as well.
 */
export function maskResponse(response: Record<string, unknown>): MaskedBody {
  const body: MaskedBody = {};
  // Express's `send` calls `json` for an object.
  for (const name of typeof response.json === 'function' ? ['json', 'jsonp'] : ['send']) {
    const send = response[name];
    if (typeof send !== 'function') continue;
    response[name] = (value: unknown, ...rest: unknown[]): unknown => {
      if (!isData(value)) return send.call(response, value, ...rest);
      try {
        body.masked = toJsonAsSent((body.value = value));
      } catch (error) {
        throw (body.error ??= error);
      }
      restoreClasses(body.masked, value);
      return send.call(response, body.masked, ...rest);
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

/** The app's own redaction may know an entity by its class. */
function restoreClasses(json: unknown, source: unknown): void {
  if (typeof json !== 'object' || typeof source !== 'object' || !json || !source) return;
  if ('toJSON' in source || types.isMap(source)) return;
  for (const [key, member] of Object.entries(json)) {
    if (typeof member !== 'object' || !Object.hasOwn(source, key)) continue;
    restoreClasses(member, Reflect.get(source, key));
  }
  if (isObject(json))
    Object.setPrototypeOf(json, Object.getPrototypeOf(source) ?? Object.prototype);
}
