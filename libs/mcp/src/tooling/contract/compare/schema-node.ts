import { canonicalJson, isObject, type JsonObject } from '../../../core/protocol/json.js';
import { type Checker, checkerOf } from '../../../core/schema/json-schema/checker.js';
import { withoutScopes } from '../../../core/schema/json-schema/references.js';
import { mapSubschemas, partsOf, resolveRef } from '../../../core/schema/json-schema/subschemas.js';
import {
  admits,
  arrayOrEmpty,
  JSON_TYPES,
  type JsonType,
  statedTypes,
} from '../../../core/schema/json-types.js';

/** Keywords that say nothing of which values pass. */
const ANNOTATION =
  /^(title|description|examples?|default|deprecated|readOnly|writeOnly|\$comment|\$schema|\$defs|definitions)$/;

/** A part of a schema, with the root that its references point into. */
export class SchemaNode {
  /** The keywords that decide which values pass. */
  readonly rules: JsonObject;
  readonly types: readonly JsonType[];
  readonly required: readonly string[];
  readonly default: unknown;
  /** The schema is `false`. */
  readonly isNever: boolean;
  /** Its rules stand elsewhere, such as under `$defs`. */
  readonly isReferenced: boolean;
  #properties: ReadonlyMap<string, SchemaNode> | undefined;
  #hasReferences: boolean | undefined;
  #text: string | undefined;
  #checker: Checker | undefined;

  static of(root: JsonObject): SchemaNode {
    const flat = withoutScopes(root);
    return new SchemaNode(flat, flat);
  }

  private constructor(
    private readonly root: JsonObject,
    schema: unknown,
  ) {
    const inner = unwrapped(schema, root);
    this.rules = isObject(inner) ? rulesOf(inner) : {};
    this.types = statedTypes(this.rules) ?? JSON_TYPES;
    this.required = arrayOrEmpty(this.rules.required).map(String);
    this.default = Object(schema).default ?? Object(inner).default;
    this.isNever = inner === false;
    this.isReferenced = inner !== schema;
  }

  /** Another part of the same schema. An absent one takes every value. */
  at(schema: unknown): SchemaNode {
    return new SchemaNode(this.root, schema);
  }

  mayBe(type: JsonType): boolean {
    return admits(this.types, type);
  }

  /** Only for a schema that has no references. */
  takes(value: unknown): boolean {
    return (this.#checker ??= checkerOf(this.rules))(value).length === 0;
  }

  get properties(): ReadonlyMap<string, SchemaNode> {
    const schemas = isObject(this.rules.properties) ? this.rules.properties : {};
    return (this.#properties ??= new Map(
      Object.entries(schemas).map(([name, schema]) => [name, this.at(schema)]),
    ));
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
    const targets: JsonObject = {};
    for (const reference of references) {
      const target = resolveRef(this.root, reference);
      targets[reference] = isObject(target) ? deepRulesOf(target) : target;
      for (const further of referencesIn(targets[reference])) references.add(further);
    }
    return canonicalJson([deepRulesOf(this.rules), targets]);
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
