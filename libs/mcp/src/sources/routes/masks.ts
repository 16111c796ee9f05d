import { types } from 'node:util';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { isLiteral } from '../../core/schema/schema.js';
import { pendingKindOf } from '../../core/schema/output/built-ins.js';
import { APP_COPIES } from '../../core/schema/output/copies.js';
import { type Named, namedBy, NONE, planOf, type Rule } from '../../core/schema/output/plan.js';
import type { TransformerWatch } from '../../core/schema/output/serialized.js';
import { ANY_SHAPE } from '../../core/schema/output/shape.js';
import { holdsNoMask } from '../../core/schema/output/snapshot.js';
import { type Key, Walk } from '../../core/schema/output/to-json.js';

/** What a route has given its response to serialize. */
export interface MaskedBody {
  value?: object;
  /** The JSON of `value` under our masks, before the app's middleware and hooks got it. */
  text?: string;
  /** Why `value` is no JSON. */
  error?: unknown;
}

/**
 * Has a response apply `@Exclude()` and its like to whatever it is to serialize, even if the app has
 * no serializer. What the app's middleware and hooks then do to the body holds as well.
 */
export function maskResponse(
  response: Record<string, unknown>,
  watch: TransformerWatch,
  keepsText: boolean,
): MaskedBody {
  const body: MaskedBody = {};
  // Express's `send` calls `json` for an object.
  for (const name of typeof response.json === 'function' ? ['json', 'jsonp'] : ['send']) {
    const send = response[name];
    if (typeof send !== 'function') continue;
    const sendMasked = (value: unknown, ...rest: unknown[]): unknown => {
      if (!isData(value)) return send.call(response, value, ...rest);
      let masked: unknown = (body.value = value);
      try {
        if (!holdsNoMask([value], { copies: APP_COPIES })) {
          // The app's middleware or hooks may yet run class-transformer on the copy.
          watch.start();
          masked = maskedCopy(value, NONE, new Walk('sent'));
        }
        if (keepsText) body.text = JSON.stringify(masked);
      } catch (error) {
        throw (body.error ??= error);
      }
      return send.call(response, masked, ...rest);
    };
    // Assigned as a literal, it would take the whole request into V8's old generation.
    response[name] = sendMasked;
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

/**
 * A copy of `source` whose JSON hides what our masks hide. The app's own redaction may go by class
 * or by name, or run class-transformer itself. So the copy keeps its classes, names and values, and
 * its transforms run only when it is written.
 */
function maskedCopy(source: unknown, named: Named, walk: Walk, key: Key = ''): unknown {
  if (typeof source === 'bigint') return source.toString();
  if (typeof source !== 'object' || source === null || types.isDate(source)) return source;
  if (types.isMap(source) || types.isSet(source)) return source;
  const entity = APP_COPIES.originOf(source)?.source ?? source;
  if (isObject(source) && ('toJSON' in source || 'toJSON' in entity || pendingKindOf(source))) {
    return walk.json(source, ANY_SHAPE, named, key);
  }
  walk.enter(source, key);
  const copy = isObject(source)
    ? maskedRecord(source, named, walk)
    : Array.from(Object(source), (item, at) => maskedCopy(item, named, walk, at));
  walk.leave();
  return copy;
}

function maskedRecord(source: JsonObject, named: Named, walk: Walk): JsonObject {
  const origin = APP_COPIES.originOf(source);
  const plan = planOf(source, ANY_SHAPE, named, origin, 'sent');
  if (origin && isLiteral(source)) {
    // An interceptor's copy has no class to keep, and class-transformer finds no transform on it.
    const [view, namedFor] = plan.viewOf(source, origin);
    for (const key in view) view[key] = maskedCopy(view[key], namedFor(key), walk, key);
    return view;
  }
  const copy: JsonObject = {};
  const transformed = new Map<string, Rule>();
  for (const [key, held] of Object.entries(source)) {
    const rule = typeof held === 'function' ? undefined : plan.ruleIn(source, key, origin);
    if (!rule) {
      // A hidden property can still be read, as a getter or the app's redaction may need it.
      Object.defineProperty(copy, key, { value: held, writable: true, configurable: true });
    } else if (rule.steps.length > 0) {
      transformed.set(key, rule);
      copy[key] = held;
    } else copy[key] = maskedCopy(held, namedBy(rule, source), walk, key);
  }
  if (transformed.size > 0) copy.toJSON = transforming(source, transformed);
  return Object.setPrototypeOf(copy, Object.getPrototypeOf(source));
}

/** It is an own property, so a spread keeps it. class-transformer would call any `Function`. */
function transforming(source: JsonObject, rules: ReadonlyMap<string, Rule>): () => JsonObject {
  function toJSON(this: JsonObject): JsonObject {
    const json: JsonObject = { ...this, toJSON: undefined };
    if (APP_COPIES.originOf(this)?.applied) return json;
    for (const [key, rule] of rules) {
      if (!(key in json)) continue;
      const shown = rule.steps.reduce(
        (value, step) => step(value, source[key], source, source),
        json[key],
      );
      json[key] = new Walk('sent').json(shown, ANY_SHAPE, namedBy(rule, source));
    }
    return json;
  }
  return Object.setPrototypeOf(toJSON, null);
}
