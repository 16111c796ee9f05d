import { isObject, type JsonObject } from '../../protocol/json.js';
import { UNIONS } from '../json-types.js';
import { memoize } from '../memoize.js';

const DEFINITIONS = ['$defs', 'definitions'];
export const CONDITIONS = ['not', 'if', 'then', 'else'];
export const DEPENDENCIES = ['dependentSchemas', 'dependencies'];
export const UNEVALUATED = ['unevaluatedItems', 'unevaluatedProperties'];
const FOR_ITEMS = ['items', 'prefixItems', 'additionalItems', 'contains'];
const FOR_CONTENT = ['additionalProperties', 'propertyNames', 'contentSchema'];

/** The keywords that hold a schema or a list of schemas, and those that hold schemas by name. */
const IN_PLACE = new Set([...FOR_ITEMS, ...FOR_CONTENT, ...UNEVALUATED, ...UNIONS, ...CONDITIONS]);
const BY_NAME = new Set(['properties', 'patternProperties', ...DEFINITIONS, ...DEPENDENCIES]);

/** The keys that lead from the root of a schema to one of its parts. */
type Location = readonly string[];

/** Copies `schema`, with each of its direct subschemas replaced. Data such as `default` is kept. */
export function mapSubschemas(
  schema: JsonObject,
  replace: (subschema: JsonObject, location: Location) => JsonObject,
): JsonObject {
  const copy = { ...schema };
  const replaced = (value: unknown, ...location: Location): unknown =>
    isObject(value) ? replace(value, location) : value;
  for (const keyword of Object.keys(schema)) {
    const value = schema[keyword];
    if (IN_PLACE.has(keyword)) {
      copy[keyword] = Array.isArray(value)
        ? value.map((item, index) => replaced(item, keyword, String(index)))
        : replaced(value, keyword);
    } else if (BY_NAME.has(keyword) && isObject(value)) {
      copy[keyword] = Object.fromEntries(
        Object.entries(value).map(([key, member]) => [key, replaced(member, keyword, key)]),
      );
    }
  }
  return copy;
}

export interface SchemaPart {
  readonly schema: JsonObject;
  readonly location: Location;
}

/** `root` and every schema inside it. References are not followed. */
export function partsOf(root: JsonObject): SchemaPart[] {
  const parts: SchemaPart[] = [];
  const visit = (schema: JsonObject, location: Location): JsonObject => {
    parts.push({ schema, location });
    return mapSubschemas(schema, (child, steps) => visit(child, [...location, ...steps]));
  };
  visit(root, []);
  return parts;
}

export function hasPart(root: JsonObject, test: (part: JsonObject) => unknown): boolean {
  return partsOf(root).some(({ schema }) => test(schema));
}

export function pointerTo(location: Location): string {
  return ['#', ...location].join('/');
}

export function pointerKeys(pointer: string): string[] {
  const keys = pointer.split('/').slice(1);
  return keys.map((key) => key.replaceAll('~1', '/').replaceAll('~0', '~'));
}

export function memberOf(value: unknown, key: string): unknown {
  const found = typeof value === 'object' && value !== null && Object.hasOwn(value, key);
  return found ? Reflect.get(value, key) : undefined;
}

/** The schema that `ref` names, in a root that has no scopes: see `withoutScopes`. */
export function resolveRef(root: JsonObject, ref: string): unknown {
  if (!isPointer(ref)) return undefined;
  return pointerKeys(decodeURIComponent(ref)).reduce<unknown>(memberOf, root);
}

/** Whether a reference is a JSON pointer alone, such as `#` or `#/$defs/line`. */
export function isPointer(ref: string): boolean {
  return ref === '#' || ref.startsWith('#/');
}

/** For one root, gives the schemas that the references inside a part point at. */
const targetFinder = memoize((root: JsonObject) =>
  memoize((node: JsonObject): JsonObject[] =>
    partsOf(node)
      .map(({ schema: { $ref } }) => typeof $ref === 'string' && resolveRef(root, $ref))
      .filter(isObject),
  ),
);

/** Whether following references from `schema` can lead back to it. */
export function isRecursive(root: JsonObject, schema: JsonObject): boolean {
  const targetsIn = targetFinder(root);
  const reached = new Set(targetsIn(schema));
  for (const node of reached) for (const target of targetsIn(node)) reached.add(target);
  return reached.has(schema);
}
