// Resolves references as JSON Schema does: against the nearest `$id`, and never by fetching.
import { isObject, pick, type JsonObject } from '../../protocol/json.js';
import { arrayOrEmpty } from '../json-types.js';
import { memoize } from '../memoize.js';
import { hasPart, isPointer, mapSubschemas, resolveRef } from './subschemas.js';

/** A schema with an `$id`, or the root. Pointers and anchors inside it are relative to it. */
interface Resource {
  readonly schema: JsonObject;
  readonly uri: string;
  readonly anchors: [name: string, schema: JsonObject][];
}

/** For each dynamic anchor, its schema in the outermost resource that has been entered. */
type DynamicScope = ReadonlyMap<string, JsonObject>;

/** The base of a root that has no absolute `$id`. It only serves to compare relative ones. */
const NO_BASE = 'schema:/';

const NAMING = ['$id', '$anchor', '$dynamicAnchor'];

/** The resource to which each part of a schema belongs. */
const resourcesOf = memoize((root: JsonObject): ReadonlyMap<JsonObject, Resource> => {
  const resources = new Map<JsonObject, Resource>();
  const visit = (schema: JsonObject, outer?: Resource): JsonObject => {
    // Draft-07 writes an anchor as the fragment of an `$id`.
    const [id = '', fragment] = typeof schema.$id === 'string' ? schema.$id.split('#') : [];
    const resource: Resource =
      outer && !id ? outer : { schema, uri: absolute(id, outer?.uri), anchors: [] };
    resources.set(schema, resource);
    for (const name of new Set([schema.$anchor, schema.$dynamicAnchor, fragment])) {
      if (typeof name === 'string' && name) resource.anchors.push([name, schema]);
    }
    return mapSubschemas(schema, (child) => visit(child, resource));
  };
  visit(root);
  return resources;
});

/** Whether an `$id` or an anchor names two schemas, for which validators refuse the whole. */
export function hasRepeatedName(root: JsonObject): boolean {
  const names = [...new Set(resourcesOf(root).values())].flatMap(({ uri, anchors }) =>
    anchors.map(([name]) => `${uri}#${name}`).concat(uri),
  );
  return new Set(names).size < names.length;
}

/** What `ref`, which is written in the part `from`, points at; `undefined` if at nothing. */
export function resolveFrom(root: JsonObject, from: JsonObject, ref: string): unknown {
  const [id = '', fragment = ''] = ref.split('#');
  const resources = resourcesOf(root);
  const own = resources.get(from) ?? resources.get(root);
  const within = (resource?: Resource): unknown =>
    isPointer(`#${fragment}`)
      ? resource && resolveRef(resource.schema, `#${fragment}`)
      : resource?.anchors.find(([name]) => name === fragment)?.[1];
  // A schema that was put together from parts often keeps their `$id`s, though their definitions
  // have moved to the root.
  if (id === '') return within(own) ?? within(resources.get(root));
  const uri = absolute(id, own?.uri);
  return within([own, ...resources.values()].find((each) => each?.uri === uri));
}

/** `root` itself if each of its references is a plain pointer from the root, or else its flat form. */
export const withoutScopes = memoize((root: JsonObject): JsonObject => {
  const dependsOnScope = (part: JsonObject): boolean =>
    part.$dynamicRef !== undefined ||
    (typeof part.$ref === 'string' && !isPointer(part.$ref)) ||
    (part !== root && NAMING.some((keyword) => part[keyword] !== undefined));
  return hasPart(root, dependsOnScope) ? flatten(root) : root;
});

/**
 * Gives a schema with the same verdicts, in which every reference is a `$ref` to `#` or to one of
 * the root's `$defs`. A target is copied for each dynamic scope that it is reached in, which leaves
 * a `$dynamicRef` nothing to decide at run time.
 */
export function flatten(root: JsonObject): JsonObject {
  const definitions = new Map<string, unknown>();
  const known: { target: unknown; scope: DynamicScope; ref: string }[] = [];

  function entering(schema: JsonObject, scope: DynamicScope): DynamicScope {
    const anchors = resourcesOf(root).get(schema)?.anchors ?? [];
    return new Map([...anchors.filter(([name, part]) => part.$dynamicAnchor === name), ...scope]);
  }

  function refer(target: unknown, outer: DynamicScope, written: string): string {
    // A reference to nothing is kept, for the check of the schema to report.
    if (target === undefined) return written;
    const scope = isObject(target) ? entering(target, outer) : outer;
    const same = known.find((each) => each.target === target && isSameScope(each.scope, scope));
    if (same) return same.ref;
    let name = /[\w.-]*$/.exec(written)?.[0] || 'schema';
    while (definitions.has(name)) name += '_';
    const ref = `#/$defs/${name}`;
    known.push({ target, scope, ref });
    // The name is taken before the copy is made, since the target may refer to others.
    definitions.set(name, undefined).set(name, isObject(target) ? copy(target, scope) : target);
    return ref;
  }

  function copy(schema: JsonObject, outer: DynamicScope): JsonObject {
    const scope = entering(schema, outer);
    const { $ref, $dynamicRef, $defs: _defs, definitions: _older, ...own } = schema;
    for (const keyword of [...NAMING, '$schema']) delete own[keyword];
    const result = mapSubschemas(own, (child) => copy(child, scope));
    if (typeof $ref === 'string') result.$ref = refer(resolveFrom(root, schema, $ref), scope, $ref);
    if (typeof $dynamicRef !== 'string') return result;
    const first = resolveFrom(root, schema, $dynamicRef);
    const anchor = $dynamicRef.split('#')[1] ?? '';
    const isDynamic = isObject(first) && first.$dynamicAnchor === anchor;
    const dynamic = { $ref: refer((isDynamic && scope.get(anchor)) || first, scope, $dynamicRef) };
    if (result.$ref === undefined) return { ...result, ...dynamic };
    return { ...result, allOf: [...arrayOrEmpty(result.allOf), dynamic] };
  }

  known.push({ target: root, scope: entering(root, new Map()), ref: '#' });
  const flat = { ...pick(root, ['$schema', '$id']), ...copy(root, new Map()) };
  return definitions.size > 0 ? { ...flat, $defs: Object.fromEntries(definitions) } : flat;
}

function isSameScope(a: DynamicScope, b: DynamicScope): boolean {
  return a.size === b.size && [...a].every(([anchor, schema]) => b.get(anchor) === schema);
}

// A relative id can't be joined to a base such as a URN, and is then compared as it is written.
function absolute(id: string, base = NO_BASE): string {
  return URL.canParse(id, base) ? new URL(id, base).href : id || base;
}

/** Readies a whole schema to stand at `pointer` inside another, which takes over its `$schema`. */
export function embedded(root: JsonObject, pointer: string): { $schema: unknown; inner: unknown } {
  const { $schema, ...inner } = withoutScopes(root);
  const moveReference = (key: string, ref: unknown): unknown =>
    key === '$ref' && typeof ref === 'string' && isPointer(ref) ? pointer + ref.slice(1) : ref;
  // With an `$id` of its own, the inner schema stays the base of its references.
  return { $schema, inner: inner.$id ? inner : JSON.parse(JSON.stringify(inner), moveReference) };
}
