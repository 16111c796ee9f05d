import { isObject, pick, type JsonObject } from '../../protocol/json.js';
import { arrayOrEmpty } from '../json-types.js';
import { hasPart, isPointer, mapSubschemas, resolveRef } from './subschemas.js';

// Resolves references as JSON Schema does: against the nearest `$id`, and never by fetching.

/** A schema with an `$id`, or the root. Pointers and anchors inside it are relative to it. */
interface Resource {
  readonly schema: JsonObject;
  readonly uri: string;
  readonly anchors: Map<string, JsonObject>;
  readonly dynamicAnchors: Map<string, JsonObject>;
}

/** For each dynamic anchor, its schema in the outermost resource that has been entered. */
type DynamicScope = ReadonlyMap<string, JsonObject>;

/** The base of a root that has no absolute `$id`. It only serves to compare relative ones. */
const NO_BASE = 'schema:/';

const NAMING = ['$id', '$anchor', '$dynamicAnchor'];

/** The resources of one schema, and what each reference in it points at. */
export class References {
  /** Whether an `$id` or an anchor names two schemas, for which validators refuse the whole. */
  hasRepeatedName = false;
  readonly #byUri = new Map<string, Resource>();
  readonly #owners = new Map<JsonObject, Resource>();
  readonly #root: Resource;

  constructor(root: JsonObject) {
    this.#root = this.#open(root, NO_BASE);
    this.#index(root, this.#root);
  }

  /** What `ref`, which is written in the part `from`, points at; `undefined` if at nothing. */
  resolve(from: JsonObject, ref: string): unknown {
    const [id = '', fragment = ''] = ref.split('#');
    const own = this.resourceOf(from);
    const uri = absolute(id, own.uri);
    const resource = id === '' || uri === own.uri ? own : this.#byUri.get(uri);
    const target = resource && this.#within(resource, fragment);
    // A schema that was put together from parts often keeps their `$id`s, though their definitions
    // have moved to the root.
    return target ?? (id === '' ? this.#within(this.#root, fragment) : undefined);
  }

  resourceOf(part: JsonObject): Resource {
    return this.#owners.get(part) ?? this.#root;
  }

  #within(resource: Resource, fragment: string): unknown {
    if (fragment !== '' && !fragment.startsWith('/')) return resource.anchors.get(fragment);
    return resolveRef(resource.schema, `#${fragment}`);
  }

  #open(schema: JsonObject, base: string): Resource {
    const uri = absolute(idOf(schema), base);
    const resource = { schema, uri, anchors: new Map(), dynamicAnchors: new Map() };
    this.#name(this.#byUri, uri, resource);
    return resource;
  }

  #index(schema: JsonObject, resource: Resource): void {
    this.#owners.set(schema, resource);
    const { $id, $anchor, $dynamicAnchor } = schema;
    // Draft-07 writes an anchor as the fragment of an `$id`.
    const anchors = [$anchor, $dynamicAnchor, typeof $id === 'string' && $id.split('#')[1]];
    for (const anchor of new Set(anchors)) {
      if (typeof anchor === 'string' && anchor) this.#name(resource.anchors, anchor, schema);
    }
    if (typeof $dynamicAnchor === 'string') resource.dynamicAnchors.set($dynamicAnchor, schema);
    mapSubschemas(schema, (child) => {
      this.#index(child, idOf(child) ? this.#open(child, resource.uri) : resource);
      return child;
    });
  }

  #name<T>(names: Map<string, T>, name: string, value: T): void {
    if (names.has(name)) this.hasRepeatedName = true;
    else names.set(name, value);
  }
}

/** Whether the meaning of a reference in `root` may depend on where it is written or reached. */
function hasScopes(root: JsonObject): boolean {
  return hasPart(
    root,
    (schema) =>
      schema.$dynamicRef !== undefined ||
      (typeof schema.$ref === 'string' && !isPointer(schema.$ref)) ||
      (schema !== root && NAMING.some((keyword) => schema[keyword] !== undefined)),
  );
}

/** `root` itself if each of its references is a plain pointer from the root, or else its flat form. */
export function withoutScopes(root: JsonObject): JsonObject {
  return hasScopes(root) ? flatten(root) : root;
}

/**
 * Gives a schema with the same verdicts, in which every reference is a `$ref` to `#` or to one of
 * the root's `$defs`. A target is copied for each dynamic scope that it is reached in, which leaves
 * a `$dynamicRef` nothing to decide at run time.
 */
export function flatten(root: JsonObject): JsonObject {
  const references = new References(root);
  const definitions = new Map<string, unknown>();
  const known: { target: unknown; scope: DynamicScope; ref: string }[] = [];
  const entering = (schema: JsonObject, scope: DynamicScope): DynamicScope =>
    new Map([...references.resourceOf(schema).dynamicAnchors, ...scope]);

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
    if (typeof $ref === 'string')
      result.$ref = refer(references.resolve(schema, $ref), scope, $ref);
    if (typeof $dynamicRef !== 'string') return result;
    const first = references.resolve(schema, $dynamicRef);
    const anchor = $dynamicRef.split('#')[1] ?? '';
    const isDynamic = isObject(first) && first.$dynamicAnchor === anchor;
    const reference = {
      $ref: refer((isDynamic && scope.get(anchor)) || first, scope, $dynamicRef),
    };
    if (result.$ref === undefined) return { ...result, ...reference };
    return { ...result, allOf: [...arrayOrEmpty(result.allOf), reference] };
  }

  const scope = entering(root, new Map());
  known.push({ target: root, scope, ref: '#' });
  const flat = { ...pick(root, ['$schema', '$id']), ...copy(root, scope) };
  return definitions.size > 0 ? { ...flat, $defs: Object.fromEntries(definitions) } : flat;
}

function isSameScope(a: DynamicScope, b: DynamicScope): boolean {
  return a.size === b.size && [...a].every(([anchor, schema]) => b.get(anchor) === schema);
}

function idOf({ $id }: JsonObject): string {
  return typeof $id === 'string' ? $id.replace(/#.*/, '') : '';
}

// A relative id can't be joined to a base such as a URN, and is then compared as it is written.
function absolute(id: string, base: string): string {
  return URL.canParse(id, base) ? new URL(id, base).href : id || base;
}

/** Readies a whole schema to stand at `pointer` inside another, which takes over its `$schema`. */
export function embedded(
  schema: JsonObject,
  pointer: string,
): { $schema: unknown; inner: unknown } {
  const { $schema, ...inner } = withoutScopes(schema);
  const moveReference = (key: string, value: unknown): unknown => {
    const isLocal = key === '$ref' && typeof value === 'string' && /^#(\/|$)/.test(value);
    return isLocal ? `${pointer}${value.slice(1)}` : value;
  };
  // With an `$id` of its own, the inner schema stays the base of its references.
  return { $schema, inner: inner.$id ? inner : JSON.parse(JSON.stringify(inner), moveReference) };
}
