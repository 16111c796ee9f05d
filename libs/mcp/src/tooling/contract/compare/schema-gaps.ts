// Proves that one schema takes every value of another, or says where the proof fails.
import { isObject, type JsonObject } from '../../../core/protocol/json.js';
import { checkerOf } from '../../../core/schema/json-schema/checker.js';
import { arrayOrEmpty, choicesOf, JSON_TYPES } from '../../../core/schema/json-types.js';
import { isSame } from './change.js';
import { isUnderstood, mayBe, typesOf, unmetLimits } from './keywords.js';
import type { SchemaNode } from './schema-node.js';
import { unionOf, type Union } from './union.js';

/** A place where a value of one schema, `own`, may not suit the `other`. */
export type Gap = { readonly path: string } & (
  | { readonly kind: 'keyword'; keyword: string; own: unknown; other: unknown }
  | { readonly kind: 'default'; own: unknown; other: unknown }
  | { readonly kind: 'values'; values: readonly unknown[] }
  /** Only the other schema requires the property. `own` may not even declare it. */
  | { readonly kind: 'required'; isDeclared: boolean }
  /** Only `own` declares the property. */
  | { readonly kind: 'undeclared' }
  /** The other schema takes no value here. */
  | { readonly kind: 'forbidden' }
  | { readonly kind: 'unknown' }
);

const HEADER = 'x-mcp-header';
/** A schema that fits no branch of a union is reported against the closest of this many. */
const MAX_MISFITS = 8;

/**
 * An object that names its properties, and has no `additionalProperties`, is taken to be sent with
 * no others. Without that, no optional argument could ever be added.
 */
export function gapsBetween(
  own: SchemaNode,
  other: SchemaNode,
  path = '',
  visits = new Visits(),
): Gap[] {
  if (own.isNever) return [];
  if (other.isNever) return [{ path, kind: 'forbidden' }];
  const gaps = visits.add(own, other) ? ruleGaps(own, other, path, visits) : [];
  // A call fails without the header that an argument's schema asks for.
  if (HEADER in other.rules && own.rules[HEADER] !== other.rules[HEADER]) {
    gaps.push(keywordGap(HEADER, own.rules, other.rules, path));
  }
  if (own.default === undefined || isSame(own.default, other.default)) return gaps;
  return [...gaps, { path, kind: 'default', own: own.default, other: other.default }];
}

function ruleGaps(own: SchemaNode, other: SchemaNode, path: string, visits: Visits): Gap[] {
  if (other.isAnything) return [];
  const unlessEqual = (): Gap[] =>
    own.fingerprint === other.fingerprint ? [] : [{ path, kind: 'unknown' }];
  const [ownBranches, union] = [unionOf(own)?.branches, unionOf(other)];
  if (union && other.rules.oneOf && !union.isDisjoint) {
    // A value must fit only one of these branches, so even a wider branch may refuse it.
    return unlessEqual();
  }
  if (ownBranches) return ownBranches.flatMap((branch) => gapsBetween(branch, other, path, visits));
  const refused = refusedChoices(own, other);
  if (refused) return refused.length > 0 ? [{ path, kind: 'values', values: refused }] : [];
  if (union) return unionGaps(own, union, path, visits);
  if (!isUnderstood(own.rules) || !isUnderstood(other.rules)) return unlessEqual();
  const bothMayBe = (type: 'array' | 'object'): boolean =>
    mayBe(own.rules, type) && mayBe(other.rules, type);
  return [
    ...keywordGaps(own.rules, other.rules, path),
    ...(bothMayBe('array')
      ? gapsBetween(own.at(own.rules.items), other.at(other.rules.items), `${path}[]`, visits)
      : []),
    ...(bothMayBe('object') ? objectGaps(own, other, path, visits) : []),
  ];
}

/** Where `own` has a list of values, each is simply tried. */
function refusedChoices(own: SchemaNode, other: SchemaNode): unknown[] | undefined {
  const choices = choicesOf(own.rules);
  if (!choices || other.hasReferences) return undefined;
  // The branches of a `oneOf` are disjoint here, so any one of them may take a value.
  const candidates = unionOf(other)?.overlapping(own) ?? [other];
  if (candidates.some(({ fingerprint }) => fingerprint === own.fingerprint)) return [];
  const checks = candidates.flatMap(({ rules, isNever }) => (isNever ? [] : checkerOf(rules)));
  return choices.filter((value) => checks.every((check) => check(value).length > 0));
}

/** Each type of `own` must fit one branch whole. The gaps are those of the closest branch. */
function unionGaps(own: SchemaNode, union: Union, path: string, visits: Visits): Gap[] {
  const { nullable: _nullable, ...rules } = own.rules;
  const types = typesOf(own.rules);
  return types.flatMap((type) => {
    const part = own.at(types.length > 1 ? { ...rules, type } : own.rules);
    const isOfType = (branch: SchemaNode): boolean => mayBe(branch.rules, type);
    const alike = union.counterpartsOf(part).filter(isOfType);
    if (alike.length === 1)
      return alike.flatMap((branch) => gapsBetween(part, branch, path, visits));
    const { branches } = union;
    const [closest] = (alike.length > 0 ? alike : branches.filter(isOfType).slice(0, MAX_MISFITS))
      .map((branch) => {
        const fork = visits.fork();
        return { fork, gaps: gapsBetween(part, branch, path, fork) };
      })
      .sort((a, b) => distanceOf(a.gaps) - distanceOf(b.gaps));
    if (!closest)
      return [
        typeGap(
          types,
          branches.flatMap((each) => typesOf(each.rules)),
          path,
        ),
      ];
    visits.adopt(closest.fork);
    return closest.gaps;
  });
}

function distanceOf(gaps: readonly Gap[]): number {
  const weightOf = ({ kind }: Gap): number => (/undeclared|default/.test(kind) ? 1 : 1000);
  return gaps.reduce((sum, gap) => sum + weightOf(gap), 0);
}

function keywordGaps(own: JsonObject, other: JsonObject, path: string): Gap[] {
  const choices = ['const', 'enum'].filter((keyword) => keyword in other);
  const gaps = [...choices, ...unmetLimits(own, other)].map((keyword) =>
    keywordGap(keyword, own, other, path),
  );
  if (typesOf(own).every((type) => mayBe(other, type))) return gaps;
  return [typeGap(typesOf(own), typesOf(other), path), ...gaps];
}

function keywordGap(keyword: string, own: JsonObject, other: JsonObject, path: string): Gap {
  return { path, kind: 'keyword', keyword, own: own[keyword], other: other[keyword] };
}

function typeGap(own: readonly string[], other: readonly string[], path: string): Gap {
  // A schema that takes every type states none.
  const named = (types: readonly string[]): string | undefined =>
    JSON_TYPES.every((type) => types.includes(type)) ? undefined : [...new Set(types)].join(' or ');
  return { path, kind: 'keyword', keyword: 'type', own: named(own), other: named(other) };
}

function objectGaps(own: SchemaNode, other: SchemaNode, path: string, visits: Visits): Gap[] {
  const pathOf = (name: string): string => (path ? `${path}.${name}` : name);
  const [ours, theirs] = [propertiesOf(own), propertiesOf(other)];
  const { properties, additionalProperties: rest, propertyNames } = own.rules;
  const otherRest = other.at(other.rules.additionalProperties);
  const required = arrayOrEmpty(own.rules.required);
  const gaps: Gap[] = [];

  for (const name of arrayOrEmpty(other.rules.required).map(String)) {
    if (required.includes(name)) continue;
    gaps.push({ path: pathOf(name), kind: 'required', isDeclared: ours.has(name) });
  }
  for (const [name, node] of ours) {
    const match = theirs.get(name);
    if (!match) gaps.push({ path: pathOf(name), kind: 'undeclared' });
    if (match ?? !(otherRest.isNever || otherRest.isAnything)) {
      gaps.push(...gapsBetween(node, match ?? otherRest, pathOf(name), visits));
    }
  }
  for (const [name, node] of theirs) {
    const mayBeSent = rest !== undefined || !properties || required.includes(name);
    if (!ours.has(name) && mayBeSent)
      gaps.push(...gapsBetween(own.at(rest), node, pathOf(name), visits));
  }
  gaps.push(...gapsBetween(own.at(rest), otherRest, pathOf('*'), visits));
  const names = own.at(propertyNames ?? { type: 'string' });
  return [
    ...gaps,
    ...gapsBetween(names, other.at(other.rules.propertyNames), pathOf('<key>'), visits),
  ];
}

function propertiesOf(node: SchemaNode): Map<string, SchemaNode> {
  const { properties } = node.rules;
  const members = Object.entries(isObject(properties) ? properties : {});
  return new Map(members.map(([name, schema]) => [name, node.at(schema)]));
}

/** Unions of look-alike schemas that refer to each other have too many combinations to try. */
const MAX_FORKS = 5_000;

/**
 * The pairs of linked schemas that a comparison has met. It compares each pair once, because
 * schemas that refer to each other are reached on countless paths.
 */
class Visits {
  constructor(
    private pairs = new Set<string>(),
    private readonly shared = { forks: 0, ids: new Map<string, number>() },
  ) {}

  /** Notes the pair, and says whether it still has to be compared. */
  add(own: SchemaNode, other: SchemaNode): boolean {
    if (![own, other].some((node) => node.isReferenced || node.hasReferences)) return true;
    const { ids } = this.shared;
    for (const { text } of [own, other]) if (!ids.has(text)) ids.set(text, ids.size);
    const pair = `${ids.get(own.text)} ${ids.get(other.text)}`;
    if (this.pairs.has(pair)) return false;
    this.pairs.add(pair);
    return true;
  }

  /** A copy for trying one branch of a union, whose gaps are reported only if it is chosen. */
  fork(): Visits {
    if (++this.shared.forks > MAX_FORKS) throw new RangeError('The schemas are too intricate.');
    return new Visits(new Set(this.pairs), this.shared);
  }

  /** Goes on from the fork that was chosen. */
  adopt(fork: Visits): void {
    this.pairs = fork.pairs;
  }
}
