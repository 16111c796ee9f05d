import { isObject, type JsonObject } from '../../protocol/json.js';
import { arrayOrEmpty } from '../json-types.js';
import { withoutScopes } from './references.js';
import { CONDITIONS, DEPENDENCIES, mapSubschemas, resolveRef, UNEVALUATED } from './subschemas.js';

/** A longer list of choices would cost more of the model's context than it saves. */
const MAX_PATHS = 100;
const MAX_DEPTH = 3;

const OF_PRESENCE = ['required', 'minProperties', 'dependentRequired', ...DEPENDENCIES];
const OF_ITEMS = ['uniqueItems', 'contains', 'minContains', 'maxContains'];

/** Keywords that a value may no longer satisfy once some of its fields are gone. */
const WHOLE_VALUE_KEYWORDS = [...OF_PRESENCE, ...OF_ITEMS, ...CONDITIONS, ...UNEVALUATED];

/** The keys that lead to a field. Arrays are passed through. */
export type FieldPath = readonly string[];

/** The fields that a schema declares, by their dotted names, for as many levels as stay few. */
export function fieldPathsOf(source: JsonObject): Map<string, FieldPath> {
  const root = withoutScopes(source);
  const paths = new Map<string, FieldPath>();
  let level: { path: FieldPath; schema: unknown }[] = [{ path: [], schema: root }];
  for (let depth = 0; depth < MAX_DEPTH; depth++) {
    level = level.flatMap(({ path, schema }) =>
      membersOf(root, schema).map(([key, member]) => ({ path: [...path, key], schema: member })),
    );
    if (depth > 0 && paths.size + level.length > MAX_PATHS) break;
    for (const { path } of level) if (!paths.has(path.join('.'))) paths.set(path.join('.'), path);
  }
  return paths;
}

/** A copy of `value` that holds only those fields. */
export function selectFields(value: unknown, paths: readonly FieldPath[]): unknown {
  if (paths.some((path) => path.length === 0)) return value;
  if (Array.isArray(value)) return value.map((item) => selectFields(item, paths));
  if (!isObject(value)) return value;
  const members = Object.entries(value).flatMap(([key, member]) => {
    const below = paths.filter(([first]) => first === key).map((path) => path.slice(1));
    return below.length > 0 ? [[key, selectFields(member, below)]] : [];
  });
  return Object.fromEntries(members);
}

/** A schema that admits every selection from a value of `schema`. */
export function admittingSelections(schema: JsonObject): JsonObject {
  const { oneOf, ...relaxed } = mapSubschemas(schema, admittingSelections);
  for (const keyword of WHOLE_VALUE_KEYWORDS) delete relaxed[keyword];
  if ([relaxed.const, relaxed.enum].flat(Infinity).some(isObject)) {
    delete relaxed.const;
    delete relaxed.enum;
  }
  // Without the field that tells them apart, a value fits several alternatives.
  return oneOf ? { anyOf: oneOf, ...relaxed } : relaxed;
}

/** The properties of `schema`, seen through references, unions and arrays. */
function membersOf(root: JsonObject, schema: unknown): [string, unknown][] {
  const parts = new Set([schema]);
  const members: [string, unknown][] = [];
  for (const part of parts) {
    if (!isObject(part)) continue;
    if (isObject(part.properties)) members.push(...Object.entries(part.properties));
    const target = typeof part.$ref === 'string' && resolveRef(root, part.$ref);
    const lists = [part.allOf, part.anyOf, part.oneOf, part.prefixItems].flatMap(arrayOrEmpty);
    for (const inner of [target, part.items, ...lists].flat()) parts.add(inner);
  }
  return members.filter(([, member]) => member !== false);
}
