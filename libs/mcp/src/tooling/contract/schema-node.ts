import { SetMap } from '../../core/call/set-map.js';
import { canonicalJson, isObject, type JsonObject } from '../../core/protocol/json.js';
import { type Checker, checkerOf } from '../../core/schema/json-schema/checker.js';
import { withoutScopes } from '../../core/schema/json-schema/references.js';
import { mapSubschemas, partsOf, resolveRef } from '../../core/schema/json-schema/subschemas.js';
import {
  admits,
  arrayOrEmpty,
  choicesOf,
  JSON_TYPES,
  type JsonType,
  statedTypes,
} from '../../core/schema/json-types.js';
import { memoize } from '../../core/schema/memoize.js';

/** Keywords that say nothing of which values pass. */
const ANNOTATION =
  /^(title|description|examples?|default|deprecated|readOnly|writeOnly|\$comment|\$schema|\$defs|definitions)$/;
/** A schema is compared with at most this many branches, so that a union takes linear time. */
const MAX_CANDIDATES = 8;
/** The trait of a branch that no constant rules out. */
const UNTAGGED = 'untagged';
/** The tag for the constants of a value itself. Any other tag is a property's, such as `.kind`. */
const ITSELF = '';

/** A part of a schema, with the root that its references point into. */
export class SchemaNode {
  /** The keywords that decide which values pass. */
  readonly rules: JsonObject;
  readonly text: string;
  readonly types: readonly JsonType[];
  readonly required: readonly string[];
  readonly default: unknown;
  /** The schema is `false`. */
  readonly isNever: boolean;
  readonly isAnything: boolean;
  /** Its rules stand elsewhere, such as under `$defs`. */
  readonly isReferenced: boolean;
  readonly hasReferences: boolean;
  #properties: ReadonlyMap<string, SchemaNode> | undefined;
  #checker: Checker | undefined;
  #union: Union | undefined;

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
    this.text = JSON.stringify(this.rules);
    this.types = statedTypes(this.rules) ?? JSON_TYPES;
    this.required = arrayOrEmpty(this.rules.required).map(String);
    this.default = Object(schema).default ?? Object(inner).default;
    this.isNever = inner === false;
    this.isAnything = !this.isNever && this.text === '{}';
    this.isReferenced = inner !== schema;
    this.hasReferences = this.text.includes('"$ref":');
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

  /** It has one only if it is a union and nothing else. */
  get union(): Union | undefined {
    const { anyOf, oneOf } = this.rules;
    const listed = anyOf ?? oneOf;
    if (this.#union || !Array.isArray(listed) || Object.keys(this.rules).length > 1)
      return this.#union;
    const branches = listed.map((branch) => this.at(branch)).filter(({ isNever }) => !isNever);
    return (this.#union = new Union(branches, oneOf !== undefined));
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

/** A union's branches, indexed by their traits, so that a lookup need not try each of them. */
export class Union {
  /** Whether a value must fit exactly one branch, and may fit two. */
  readonly isAmbiguous: boolean;
  readonly #byTrait = new SetMap<string, SchemaNode>();

  constructor(
    readonly branches: readonly SchemaNode[],
    isOneOf: boolean,
  ) {
    this.isAmbiguous = isOneOf && !JSON_TYPES.every((type) => areDisjoint(branches, type));
    for (const branch of branches) {
      for (const trait of traitsOf(branch)) this.#byTrait.add(trait, branch);
      if (tagsOf(branch).size === 0) this.#byTrait.add(UNTAGGED, branch);
    }
  }

  /**
   * The branches of a type that are most like `node`, the likest first. A trait counts the more,
   * the fewer branches have it. A branch with other constants is given only if all have them.
   */
  candidatesFor(node: SchemaNode, type: JsonType): SchemaNode[] {
    const scores = new Map<SchemaNode, number>();
    for (const trait of [...traitsOf(node), UNTAGGED]) {
      const holders = this.#byTrait.of(trait);
      let count = 0;
      for (const branch of holders) {
        if (++count > MAX_CANDIDATES) break;
        if (branch.mayBe(type)) scores.set(branch, (scores.get(branch) ?? 0) + 1 / holders.size);
      }
    }
    // In a large union, a branch that shares only what nearly all have is not worth a trial.
    const least = Math.max(...scores.values()) / 100;
    const likely = [...scores].filter(([, score]) => score >= least);
    const ranked = likely.sort(([, a], [, b]) => b - a).map(([branch]) => branch);
    const overlapping = ranked.filter((branch) => !areDisjoint([node, branch], type));
    return (overlapping.length > 0 ? overlapping : ranked).slice(0, MAX_CANDIDATES);
  }
}

/** A schema's whole text, and each of its types, keywords, properties and constants. */
function traitsOf(node: SchemaNode): string[] {
  const parts = [
    ...JSON_TYPES.filter((type) => node.mayBe(type)),
    ...Object.entries(node.rules),
    ...[...node.properties].flatMap(([name, { text }]) => [[name], [name, text]]),
    ...[...tagsOf(node)].flatMap(([tag, constants]) => constants.map((each) => [tag, each])),
  ];
  return [node.text, ...parts.map((part) => JSON.stringify(part))];
}

/** The constants of a value and of its properties. An optional property may also be "absent". */
const tagsOf = memoize((node: SchemaNode) => {
  const tags = new Map<string, string[]>();
  const add = (tag: string, { rules }: SchemaNode, more: string[]): void => {
    const constants = choicesOf(rules)?.map((value) => canonicalJson(value));
    if (constants) tags.set(tag, [...constants, ...more]);
  };
  add(ITSELF, node, []);
  for (const [name, property] of node.properties) {
    add(`.${name}`, property, node.required.includes(name) ? [] : ['absent']);
  }
  return tags;
});

/** Whether constants prove that no value of this type fits two of the schemas. */
function areDisjoint(schemas: Iterable<SchemaNode>, type: JsonType): boolean {
  const rivals = [...schemas].filter((schema) => schema.mayBe(type));
  const [first, second] = rivals;
  if (!first || !second) return true;
  for (const tag of type === 'object' ? tagsOf(first).keys() : [ITSELF]) {
    if (!rivals.every((schema) => tagsOf(schema).has(tag))) continue;
    const byConstant = new SetMap<string, SchemaNode>();
    for (const schema of rivals) {
      for (const constant of tagsOf(schema).get(tag) ?? []) byConstant.add(constant, schema);
    }
    const groups = [...byConstant.keys()].map((constant) => byConstant.of(constant));
    if (groups.some(({ size }) => size === rivals.length)) continue;
    return groups.every((group) => areDisjoint(group, type));
  }
  return false;
}
