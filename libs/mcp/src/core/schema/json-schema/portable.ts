import { isDeepStrictEqual } from 'node:util';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { arrayOrEmpty } from '../json-types.js';
import { flatten } from './references.js';
import { hasPart, isRecursive, mapSubschemas, resolveRef } from './subschemas.js';

const ANNOTATION =
  /^(title|description|examples|default|deprecated|(read|write)Only|\$comment|id|x-.*)$/;

/** The keywords that mean the same whatever stands beside them. */
const INDEPENDENT =
  /^(type|enum|const|pattern|format|required|multipleOf|uniqueItems|(min|max)(imum|Length|Items|Properties)|exclusiveM\w+)$/;

/**
 * Rewrites a generated schema into the form that every model API accepts, with the same verdicts:
 * `items` on every array, `properties` at an object's root, and no `$ref` unless the type is
 * recursive.
 */
export function makePortable(source: JsonObject): JsonObject {
  const { $schema: _dialect, ...root } = flatten(source);
  // Even an empty `items` evaluates every item, and would leave `unevaluatedItems` none to judge.
  const mayAddItems = !hasPart(root, (part) => part.unevaluatedItems !== undefined);
  const rewrite = (schema: JsonObject, isRoot = false): JsonObject => {
    const { $ref, $defs: _defs, ...own } = schema;
    const copy = mapSubschemas(own, (child) => rewrite(child));
    const target = targetOf(root, schema);
    const isInlined = target && (isRoot || !isRecursive(root, target));
    const whole = isInlined
      ? joined(rewrite(target), copy)
      : { ...($ref !== undefined && { $ref }), ...copy };
    return mayAddItems && lacksItems(whole) ? { ...whole, items: {} } : whole;
  };
  const portable = rewrite(root, true);
  const recursive = Object.entries(isObject(root.$defs) ? root.$defs : {}).flatMap(
    ([name, schema]): [string, JsonObject][] =>
      isObject(schema) && isRecursive(root, schema) ? [[name, rewrite(schema)]] : [],
  );
  return {
    ...(isOfObjects(portable) && { type: 'object', properties: {} }),
    ...portable,
    ...(recursive.length > 0 && { $defs: Object.fromEntries(recursive) }),
  };
}

/** What a schema's `$ref` points at, with a boolean schema spelt as an object. */
export function targetOf(root: JsonObject, { $ref }: JsonObject): JsonObject | undefined {
  const target = typeof $ref === 'string' ? resolveRef(root, $ref) : undefined;
  if (typeof target === 'boolean') return target ? {} : { not: {} };
  return isObject(target) ? target : undefined;
}

export function lacksItems(schema: JsonObject): boolean {
  const { type, items } = schema;
  return items === undefined && (Array.isArray(type) ? type.includes('array') : type === 'array');
}

/** One schema that demands all that a reference's target and the keywords beside it do. */
function joined(target: JsonObject, siblings: JsonObject): JsonObject {
  const canMerge = Object.entries(siblings).every(
    ([keyword, value]) =>
      ANNOTATION.test(keyword) ||
      (INDEPENDENT.test(keyword) &&
        (!(keyword in target) || isDeepStrictEqual(target[keyword], value))),
  );
  // `nullable` would widen the `type` that came to stand beside it.
  if (canMerge && !(target.nullable && siblings.type)) return { ...target, ...siblings };
  return { ...siblings, allOf: [target, ...arrayOrEmpty(siblings.allOf)] };
}

function isOfObjects(schema: unknown): boolean {
  if (!isObject(schema)) return false;
  if (schema.type !== undefined) return schema.type === 'object';
  const options = arrayOrEmpty(schema.anyOf ?? schema.oneOf);
  return (
    arrayOrEmpty(schema.allOf).some(isOfObjects) ||
    (options.length > 0 && options.every(isOfObjects))
  );
}
