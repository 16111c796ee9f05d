import { SetMap } from '../../../core/call/set-map.js';
import { canonicalJson } from '../../../core/protocol/json.js';
import { choicesOf, JSON_TYPES, type JsonType } from '../../../core/schema/json-types.js';
import { memoize } from '../../../core/schema/memoize.js';
import type { SchemaNode } from './schema-node.js';

/** A schema is compared with at most this many branches, so that a union takes linear time. */
const MAX_CANDIDATES = 8;
/** The trait of a branch that no constant rules out. */
const UNTAGGED = 'untagged';
/** The tag for the constants of a value itself. Any other tag is a property's, such as `.kind`. */
const ITSELF = '';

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

const indexed = memoize((node: SchemaNode) => {
  const { anyOf, oneOf } = node.rules;
  const branches = [anyOf ?? oneOf].flat().map((branch) => node.at(branch));
  const possible = branches.filter(({ isNever }) => !isNever);
  return new Union(possible, oneOf !== undefined);
});

/** Gives nothing unless the schema is a union and nothing else. */
export function unionOf(node: SchemaNode): Union | undefined {
  const { anyOf, oneOf } = node.rules;
  const isUnion = Array.isArray(anyOf ?? oneOf) && Object.keys(node.rules).length === 1;
  return isUnion ? indexed(node) : undefined;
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
