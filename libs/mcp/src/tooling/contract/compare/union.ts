import { canonicalJson, isObject } from '../../../core/protocol/json.js';
import { memberOf } from '../../../core/schema/json-schema/subschemas.js';
import { arrayOrEmpty, choicesOf } from '../../../core/schema/json-types.js';
import { memoize } from '../../../core/schema/memoize.js';
import { mayBe, typesOf } from './keywords.js';
import type { SchemaNode } from './schema-node.js';

/** Up to this many branches, a schema is compared with each one that may share a value with it. */
const FEW_BRANCHES = 32;

/** A union's branches, indexed by their constants, so that a lookup need not try each of them. */
export class Union {
  readonly #byConstant = new Map<string, SchemaNode[]>();
  readonly #unindexed: SchemaNode[] = [];
  /** The required property that has the most constants, as in a discriminated union. */
  readonly #tag: string | undefined;
  /** For each trait, the branch that has it, or nothing if several differing ones do. */
  readonly #byTrait = new Map<string, SchemaNode | undefined>();
  #isDisjoint: boolean | undefined;

  constructor(readonly branches: readonly SchemaNode[]) {
    const constants = new Map<string, Set<string>>();
    for (const branch of branches) {
      for (const name of requiredOf(branch)) {
        const seen = constants.get(name) ?? new Set();
        for (const constant of constantsOf(propertyOf(branch, name)) ?? []) seen.add(constant);
        constants.set(name, seen);
      }
    }
    this.#tag = [...constants].sort(([, a], [, b]) => b.size - a.size)[0]?.[0];
    for (const branch of branches) {
      for (const trait of branches.length > FEW_BRANCHES ? traitsOf(branch) : []) {
        const isShared = this.#byTrait.has(trait) && this.#byTrait.get(trait)?.text !== branch.text;
        this.#byTrait.set(trait, isShared ? undefined : branch);
      }
      const keys = this.#keysOf(branch);
      if (!keys) this.#unindexed.push(branch);
      for (const key of keys ?? []) {
        const others = this.#byConstant.get(key);
        if (others) others.push(branch);
        else this.#byConstant.set(key, [branch]);
      }
    }
  }

  /** Whether types or a required constant tell every two branches apart. */
  get isDisjoint(): boolean {
    return (this.#isDisjoint ??= this.branches.every((one) =>
      this.overlapping(one).every((other) => other === one || differ(other, one)),
    ));
  }

  /** The branches that may share a value with `node`. */
  overlapping(node: SchemaNode): SchemaNode[] {
    const keys = this.#keysOf(node);
    const indexed = keys?.flatMap((key) => this.#byConstant.get(key) ?? []);
    const candidates = indexed ? [...new Set([...indexed, ...this.#unindexed])] : this.branches;
    return candidates.filter((branch) => !differ(node, branch));
  }

  /**
   * The branches to compare `node` with. Among many that no constant tells apart, that is the one
   * with which it shares the most traits that no other branch has.
   */
  counterpartsOf(node: SchemaNode): SchemaNode[] {
    if (this.#byTrait.size === 0) return this.overlapping(node);
    const votes = new Map<SchemaNode, number>();
    for (const branch of traitsOf(node).flatMap((trait) => this.#byTrait.get(trait) ?? [])) {
      votes.set(branch, (votes.get(branch) ?? 0) + 1);
    }
    const [[best] = []] = [...votes].sort(([, a], [, b]) => b - a);
    return best && !differ(node, best) ? [best] : this.overlapping(node);
  }

  /** With a tag, only objects are indexed. Without one, the branches that are constants are. */
  #keysOf(node: SchemaNode): string[] | undefined {
    const tag = this.#tag;
    if (tag === undefined) return constantsOf(node);
    const isTagged = typesOf(node.rules).join() === 'object' && requiredOf(node).includes(tag);
    return isTagged ? constantsOf(propertyOf(node, tag)) : undefined;
  }
}

const unions = memoize((node: SchemaNode) => {
  const { anyOf, oneOf } = node.rules;
  return new Union(arrayOrEmpty(anyOf ?? oneOf).map((branch) => node.at(branch)));
});

/** Gives nothing unless the schema is a union and nothing else. */
export function unionOf(node: SchemaNode): Union | undefined {
  const { anyOf, oneOf } = node.rules;
  const isUnion = Array.isArray(anyOf ?? oneOf) && Object.keys(node.rules).length === 1;
  return isUnion ? unions(node) : undefined;
}

/** A schema's whole text, each of its keywords, and each property with and without its schema. */
function traitsOf({ text, rules }: SchemaNode): string[] {
  const properties = Object.entries(isObject(rules.properties) ? rules.properties : {});
  const parts = [...Object.entries(rules), ...properties, ...properties.map(([name]) => [name])];
  return [text, ...parts.map((part) => JSON.stringify(part))];
}

function differ(one: SchemaNode, other: SchemaNode): boolean {
  if (haveOtherConstants(one, other)) return true;
  const shared = [...typesOf(one.rules), ...typesOf(other.rules)].filter(
    (type) => mayBe(one.rules, type) && mayBe(other.rules, type),
  );
  if (shared.some((type) => type !== 'object')) return false;
  const isTag = (name: string): boolean =>
    haveOtherConstants(propertyOf(one, name), propertyOf(other, name));
  return shared.length === 0 || requiredOf(one).some(isTag);
}

function haveOtherConstants(one: SchemaNode, other: SchemaNode): boolean {
  const [ours, theirs] = [constantsOf(one), constantsOf(other)];
  if (!ours || !theirs) return false;
  const taken = new Set(theirs);
  return !ours.some((constant) => taken.has(constant));
}

function constantsOf({ rules }: SchemaNode): string[] | undefined {
  return choicesOf(rules)?.map((value) => canonicalJson(value));
}

function requiredOf({ rules }: SchemaNode): string[] {
  return arrayOrEmpty(rules.required).map(String);
}

function propertyOf(node: SchemaNode, name: string): SchemaNode {
  return node.at(memberOf(node.rules.properties, name));
}
