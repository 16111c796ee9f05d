// Proves that one schema takes every value of another, or says where the proof fails.
import { SetMap } from '../../core/call/set-map.js';
import { canonicalJson, type JsonObject } from '../../core/protocol/json.js';
import { choicesOf, JSON_TYPES, typeOfValue } from '../../core/schema/json-types.js';
import { SchemaNode, type Union } from './schema-node.js';

/** A place where a value of one schema, `own`, may not suit the `other`. */
export interface Gap {
  readonly path: string;
  /** An `undeclared` property is one that only `own` declares. */
  readonly kind: 'refused' | 'undeclared' | 'default' | 'unknown';
  /** Says what happened to the place, if `own` is the earlier schema. */
  readonly narrowed: string;
  /** Says what happened to the place, if `own` is the later schema. Default: the same. */
  readonly widened?: string;
}

type Pair = [own: SchemaNode, other: SchemaNode, path: string];

const UNDECLARED = { kind: 'undeclared', narrowed: 'is removed', widened: 'is new' } as const;
const HEADER = 'x-mcp-header';
const STRUCTURE =
  /^(type|nullable|enum|const|items|properties|required|additionalProperties|propertyNames|x-mcp-header)$/;

/** The keywords that limit the values of each type. Those of integers limit all numbers. */
const LIMITS = [
  ['string', /^(minLength|maxLength|pattern|format)$/],
  ['integer', /^((exclusiveM|m)(in|ax)imum|multipleOf|format)$/],
  ['array', /^(minItems|maxItems|uniqueItems)$/],
  ['object', /^(minProperties|maxProperties)$/],
] as const;

/**
 * An object that names its properties, and has no `additionalProperties`, is taken to be sent with
 * no others. Without that, no optional argument could ever be added.
 */
export function gapsBetween(own: JsonObject, other: JsonObject): Gap[] {
  // Each pair is compared once, since schemas that refer to each other are met on countless paths.
  const met = new SetMap<string, string>();
  const queue: Pair[] = [];
  const comparison = new Comparison((ours, theirs, path) => {
    if (!met.of(theirs.text).has(ours.text)) queue.push([ours, theirs, path]);
    met.add(theirs.text, ours.text);
  });
  const gaps = [comparison.gaps(SchemaNode.of(own), SchemaNode.of(other), '')];
  for (const pair of queue) gaps.push(comparison.ruleGaps(...pair));
  return gaps.flat();
}

/** Compares two schemas as far as their references. */
class Comparison {
  /** Without `onReference` it is a trial, which only helps to choose a union's branch. */
  constructor(private readonly onReference?: (...pair: Pair) => void) {}

  gaps(own: SchemaNode, other: SchemaNode, path: string): Gap[] {
    if (own.isNever) return [];
    if (other.isNever) return [refused(path, 'is no longer allowed', 'has become allowed')];
    const isReference = own.isReferenced || other.isReferenced;
    if (isReference) this.onReference?.(own, other, path);
    const gaps = isReference ? [] : this.ruleGaps(own, other, path);
    // A call fails without the header that an argument's schema asks for.
    if (HEADER in other.rules && own.rules[HEADER] !== other.rules[HEADER]) {
      gaps.push(keywordGap(path, HEADER, own.rules[HEADER], other.rules[HEADER]));
    }
    if (own.default === undefined || isSame(own.default, other.default)) return gaps;
    const narrowed = `has another default: ${transition('default', own.default, other.default)}`;
    return [...gaps, { path, kind: 'default', narrowed }];
  }

  ruleGaps(own: SchemaNode, other: SchemaNode, path: string): Gap[] {
    if (other.isAnything) return [];
    const { union } = other;
    // Even a wider branch may then refuse a value, by taking one that another branch has.
    if (union?.isAmbiguous) return unlessEqual(own, other, path);
    if (own.union) return own.union.branches.flatMap((branch) => this.gaps(branch, other, path));
    if (choicesOf(own.rules) && !other.hasReferences) return choiceGaps(own, other, path);
    if (union) return this.#unionGaps(own, union, path);
    if (!isUnderstood(own.rules) || !isUnderstood(other.rules)) {
      return unlessEqual(own, other, path);
    }
    const gaps = keywordGaps(own, other, path);
    if (own.mayBe('array') && other.mayBe('array')) {
      gaps.push(...this.gaps(own.at(own.rules.items), other.at(other.rules.items), `${path}[]`));
    }
    const areObjects = own.mayBe('object') && other.mayBe('object');
    return areObjects ? [...gaps, ...this.#objectGaps(own, other, path)] : gaps;
  }

  /** Each type of `own` must fit one branch whole. The gaps are those of the closest branch. */
  #unionGaps(own: SchemaNode, union: Union, path: string): Gap[] {
    const { nullable: _nullable, ...rules } = own.rules;
    return own.types.flatMap((type) => {
      const part = own.at(own.types.length > 1 ? { ...rules, type } : own.rules);
      const candidates = union.candidatesFor(part, type);
      const [likest, next] = candidates;
      if (!likest) return [typeGap(path, own, union.branches)];
      const gapsTo = (branch: SchemaNode): Gap[] => this.gaps(part, branch, path);
      if (!next || likest.text === part.text) return gapsTo(likest);
      if (!this.onReference) return candidates.map(gapsTo).reduce(closer);
      // Only the chosen branch may have its references followed, so the choice is made by trials.
      const trials = candidates.map((branch) => new Comparison().ruleGaps(part, branch, path));
      return gapsTo(candidates[trials.indexOf(trials.reduce(closer))] ?? likest);
    });
  }

  #objectGaps(own: SchemaNode, other: SchemaNode, path: string): Gap[] {
    const pathOf = (name: string): string => (path ? `${path}.${name}` : name);
    const { properties, additionalProperties, propertyNames = { type: 'string' } } = own.rules;
    const rest = own.at(additionalProperties);
    const otherRest = other.at(other.rules.additionalProperties);
    const gaps: Gap[] = [];

    for (const name of other.required.filter((each) => !own.required.includes(each))) {
      const narrowed = own.properties.has(name) ? 'has become required' : 'is new, and required';
      gaps.push(refused(pathOf(name), narrowed, 'has become optional'));
    }
    for (const [name, node] of own.properties) {
      const match = other.properties.get(name);
      if (!match) gaps.push({ path: pathOf(name), ...UNDECLARED });
      if (!match && (otherRest.isNever || otherRest.isAnything)) continue;
      gaps.push(...this.gaps(node, match ?? otherRest, pathOf(name)));
    }
    const isOpen = additionalProperties !== undefined || !properties;
    for (const [name, node] of other.properties) {
      const mayBeSent = !own.properties.has(name) && (isOpen || own.required.includes(name));
      if (mayBeSent) gaps.push(...this.gaps(rest, node, pathOf(name)));
    }
    return [
      ...gaps,
      ...this.gaps(rest, otherRest, pathOf('*')),
      ...this.gaps(own.at(propertyNames), other.at(other.rules.propertyNames), pathOf('<key>')),
    ];
  }
}

/** Where `own` has a list of values, each is simply tried. */
function choiceGaps(own: SchemaNode, other: SchemaNode, path: string): Gap[] {
  const lost = (choicesOf(own.rules) ?? []).filter((value) => {
    const branches = other.union?.candidatesFor(own.at({ const: value }), typeOfValue(value));
    return !(branches ?? [other]).some((node) => node.text === own.text || node.takes(value));
  });
  const values = lost.map(shown).join(' or ');
  return values ? [refused(path, `can no longer be ${values}`, `can also be ${values}`)] : [];
}

/** Whether the comparison knows what each of a schema's own keywords means. */
function isUnderstood(rules: JsonObject): boolean {
  const isKnown = (keyword: string): boolean =>
    STRUCTURE.test(keyword) || LIMITS.some(([, limits]) => limits.test(keyword));
  // A list under `items` is the tuple of draft-07.
  return Object.keys(rules).every(isKnown) && !Array.isArray(rules.items);
}

function keywordGaps(own: SchemaNode, other: SchemaNode, path: string): Gap[] {
  const shared = LIMITS.filter(([type]) => own.mayBe(type) && other.mayBe(type));
  const gaps = Object.entries(other.rules).flatMap(([keyword, limit]) => {
    const applies = shared.some(([, limits]) => limits.test(keyword));
    const isUnmet = applies ? !meets(own.rules, keyword, limit) : /^(const|enum)$/.test(keyword);
    return isUnmet ? keywordGap(path, keyword, own.rules[keyword], limit) : [];
  });
  const hasTypes = own.types.every((type) => other.mayBe(type));
  return hasTypes ? gaps : [typeGap(path, own, [other]), ...gaps];
}

/** Whether every value that passes `own` also passes the keyword with this `limit`. */
function meets(own: JsonObject, keyword: string, limit: unknown): boolean {
  if (isSame(own[keyword], limit)) return true;
  // An absent bound gives NaN, for which no comparison holds.
  const above = (bound: string): number => Number(own[bound]) - Number(limit);
  if (keyword === 'minimum') return above('minimum') >= 0 || above('exclusiveMinimum') >= 0;
  if (keyword === 'maximum') return above('maximum') <= 0 || above('exclusiveMaximum') <= 0;
  if (keyword === 'exclusiveMinimum') return above('minimum') > 0 || above(keyword) >= 0;
  if (keyword === 'exclusiveMaximum') return above('maximum') < 0 || above(keyword) <= 0;
  if (keyword.startsWith('min')) return limit === 0 || above(keyword) >= 0;
  if (keyword.startsWith('max')) return above(keyword) <= 0;
  if (keyword === 'uniqueItems') return limit === false;
  if (keyword !== 'multipleOf') return false;
  return Number.isInteger(limit) && Number(own.multipleOf) % Number(limit) === 0;
}

/** Of two lists of gaps, the one that is nearer to a fit. In a tie, the first. */
function closer(one: Gap[], other: Gap[]): Gap[] {
  const distanceOf = (gaps: Gap[]): number =>
    gaps.reduce((sum, { kind }) => sum + (/undeclared|default/.test(kind) ? 1 : 1000), 0);
  return distanceOf(other) < distanceOf(one) ? other : one;
}

function unlessEqual(own: SchemaNode, other: SchemaNode, path: string): Gap[] {
  if (own.fingerprint === other.fingerprint) return [];
  return [{ path, kind: 'unknown', narrowed: "has changed in a way that can't be judged" }];
}

function typeGap(path: string, own: SchemaNode, others: readonly SchemaNode[]): Gap {
  const named = (nodes: readonly SchemaNode[]): string | undefined => {
    const types = new Set(nodes.flatMap((node) => node.types));
    // A schema that takes every type states none.
    return types.size === JSON_TYPES.length ? undefined : [...types].join(' or ');
  };
  return keywordGap(path, 'type', named([own]), named(others));
}

function keywordGap(path: string, keyword: string, own: unknown, other: unknown): Gap {
  const narrowed = `is narrowed: ${transition(keyword, own, other)}`;
  return refused(path, narrowed, `is widened: ${transition(keyword, other, own)}`);
}

function refused(path: string, narrowed: string, widened: string): Gap {
  return { path, kind: 'refused', narrowed, widened };
}

export function isSame(one: unknown, other: unknown): boolean {
  return canonicalJson(one) === canonicalJson(other);
}

/** Says how a member changed, such as `"maximum" went from 100 to 50`. */
export function transition(member: string, before: unknown, after: unknown): string {
  if (before === undefined) return `"${member}": ${shown(after)} is new`;
  if (after === undefined) return `"${member}": ${shown(before)} is gone`;
  return `"${member}" went from ${shown(before)} to ${shown(after)}`;
}

export function shown(value: unknown): string {
  const json = JSON.stringify(value);
  return json.length > 80 ? `${json.slice(0, 80)}…` : json;
}
