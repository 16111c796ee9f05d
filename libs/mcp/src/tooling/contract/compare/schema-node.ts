import { canonicalJson, isObject, type JsonObject } from '../../../core/protocol/json.js';
import { withoutScopes } from '../../../core/schema/json-schema/references.js';
import { mapSubschemas, partsOf, resolveRef } from '../../../core/schema/json-schema/subschemas.js';
import { arrayOrEmpty } from '../../../core/schema/json-types.js';

/** Keywords that say nothing of which values pass. */
const ANNOTATION =
  /^(title|description|examples?|default|deprecated|readOnly|writeOnly|\$comment|\$schema|\$defs|definitions)$/;

/** A part of a schema, with the root that its references point into. */
export class SchemaNode {
  /** The keywords that decide which values pass. */
  readonly rules: JsonObject;
  readonly default: unknown;
  /** The schema is `false`. */
  readonly isNever: boolean;
  /** Its rules stand elsewhere, such as under `$defs`. */
  readonly isReferenced: boolean;
  #hasReferences: boolean | undefined;
  #text: string | undefined;

  static of(root: JsonObject): SchemaNode {
    const flat = withoutScopes(root);
    return new SchemaNode(flat, flat);
  }

  private constructor(
    schema: unknown,
    private readonly root: JsonObject,
  ) {
    const inner = unwrapped(schema, root);
    this.rules = isObject(inner) ? rulesOf(inner) : {};
    this.default = Object(schema).default ?? Object(inner).default;
    this.isNever = inner === false;
    this.isReferenced = inner !== schema;
  }

  /** Another part of the same schema. An absent one takes every value. */
  at(schema: unknown): SchemaNode {
    return new SchemaNode(schema, this.root);
  }

  get isAnything(): boolean {
    return !this.isNever && Object.keys(this.rules).length === 0;
  }

  get hasReferences(): boolean {
    return (this.#hasReferences ??= referencesIn(this.rules).length > 0);
  }

  get text(): string {
    return (this.#text ??= JSON.stringify(this.rules));
  }

  /** The same for schemas that differ only in annotations. It covers what their references reach. */
  get fingerprint(): string {
    const references = new Set(referencesIn(this.rules));
    const targets = [];
    for (const reference of references) {
      const target = resolveRef(this.root, reference);
      const rules = isObject(target) ? deepRulesOf(target) : target;
      for (const further of referencesIn(rules)) references.add(further);
      targets.push([reference, rules]);
    }
    return canonicalJson([this.isNever, deepRulesOf(this.rules), Object.fromEntries(targets)]);
  }
}

/** Steps through a lone `$ref`, and through an `allOf` of one schema. */
function unwrapped(schema: unknown, root: JsonObject, seen = new Set<unknown>()): unknown {
  if (!isObject(schema) || seen.has(schema)) return schema;
  const rules = rulesOf(schema);
  if (Object.keys(rules).length !== 1) return schema;
  const [only, second] = arrayOrEmpty(rules.allOf);
  const lone = second === undefined ? only : undefined;
  const inner = typeof rules.$ref === 'string' ? resolveRef(root, rules.$ref) : lone;
  return inner === undefined ? schema : unwrapped(inner, root, seen.add(schema));
}

function rulesOf(schema: JsonObject): JsonObject {
  return Object.fromEntries(Object.entries(schema).filter(([key]) => !ANNOTATION.test(key)));
}

function deepRulesOf(schema: JsonObject): JsonObject {
  return mapSubschemas(rulesOf(schema), deepRulesOf);
}

function referencesIn(schema: unknown): string[] {
  const parts = isObject(schema) ? partsOf(schema) : [];
  return parts.flatMap(({ schema: { $ref } }) => (typeof $ref === 'string' ? [$ref] : []));
}
