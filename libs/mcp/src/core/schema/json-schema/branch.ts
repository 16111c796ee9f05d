import { isObject, type JsonObject } from '../../protocol/json.js';
import { memoize } from '../memoize.js';
import { compilePattern } from './formats.js';
import { memberOf, resolveRef } from './subschemas.js';
import { arrayOrEmpty, choicesOf, commonTypes, JSON_TYPES, statedTypes } from '../json-types.js';

/** One way to satisfy a schema: the parts that then all apply, with no `$ref` or union left. */
export type Branch = readonly JsonObject[];

export const MAX_BRANCHES = 1_000;

/** The ways to satisfy all of `schemas`, which are parts of `root`. */
export function branchesOf(
  root: JsonObject,
  schemas: readonly unknown[],
  within: readonly JsonObject[] = [],
): Branch[] {
  const ofOne = (schema: unknown): Branch[] => {
    if (schema === false) return [];
    if (!isObject(schema) || within.includes(schema)) return [[]];
    const inside = [...within, schema];
    const target = typeof schema.$ref === 'string' ? resolveRef(root, schema.$ref) : true;
    const unions = [schema.anyOf, schema.oneOf]
      .map(arrayOrEmpty)
      .filter(({ length }) => length > 0)
      .map((options) => options.flatMap((option) => branchesOf(root, [option], inside)));
    const demanded = branchesOf(root, [target, ...arrayOrEmpty(schema.allOf)], inside);
    return combine([[[schema]], demanded, ...unions]);
  };
  return combine(schemas.map(ofOne));
}

// The number of branches is the product of the unions' sizes. A union that would take it past the
// limit is ignored, so its values stay as they were sent.
function combine(unions: readonly Branch[][]): Branch[] {
  return unions.reduce<Branch[]>(
    (all, union) =>
      all.length * union.length > MAX_BRANCHES
        ? all
        : all.flatMap((left) => union.map((right) => [...new Set([...left, ...right])])),
    [[]],
  );
}

export const typesOfBranch = memoize((branch: Branch) =>
  branch.map((part) => statedTypes(part) ?? JSON_TYPES).reduce(commonTypes, JSON_TYPES),
);

function propertiesOf({ properties }: JsonObject): JsonObject {
  return isObject(properties) ? properties : {};
}

export function requiredBy(branch: Branch): string[] {
  return branch.flatMap((part) => arrayOrEmpty(part.required).map(String));
}

export function namesIn(branch: Branch): string[] {
  const conditional = branch
    .flatMap(({ then, else: otherwise, dependentSchemas }) => [
      then,
      otherwise,
      ...(isObject(dependentSchemas) ? Object.values(dependentSchemas) : []),
    ])
    .filter(isObject);
  return [
    ...branch.flatMap((part) => Object.keys(propertiesOf(part))),
    ...requiredBy(branch),
    ...conditional.flatMap((part) => namesIn([part])),
  ];
}

export const patternsOf = memoize(({ patternProperties }: JsonObject) =>
  Object.entries(isObject(patternProperties) ? patternProperties : {}).map(([source, schema]) => ({
    pattern: compilePattern(source),
    schema,
  })),
);

/** The schemas that `properties` and `patternProperties` give to `key`. */
export function namedSchemas(part: JsonObject, key: string): unknown[] {
  const matched = patternsOf(part).filter(({ pattern }) => pattern.test(key));
  const schemas = [memberOf(part.properties, key), ...matched.map(({ schema }) => schema)];
  return schemas.filter((schema) => schema !== undefined);
}

/** Whether a branch declares `key`, or allows properties of any name. */
export function allowsKey(branch: Branch, key: string): boolean {
  if (branch.some((part) => namedSchemas(part, key).length > 0)) return true;
  if (namesIn(branch).includes(key)) return true;
  const others = branch.map((part) => part.additionalProperties ?? part.unevaluatedProperties);
  if (others.includes(false)) return false;
  const isFreeForm = branch.every((part) => !part.properties && !part.patternProperties);
  return isFreeForm || others.some(Boolean);
}

/** Gives the indexes of the branches that an object fits best. */
export function bestFitAmong(branches: readonly Branch[]): (value: JsonObject) => number[] {
  const all = [...branches.keys()];
  const raters = branches.map(likenessTo);
  // A tag that every branch has rules out most of them, which then need no rating.
  const tags = branches.map((branch) => new Map(tagsOf(branch)));
  const key = [...(tags[0]?.keys() ?? [])].find((name) => tags.every((own) => own.has(name)));
  const byTag = new Map<unknown, number[]>();
  for (const [at, own] of tags.entries()) {
    for (const tag of (key && own.get(key)) || []) {
      if (typeof tag !== 'object') byTag.set(tag, [...(byTag.get(tag) ?? []), at]);
    }
  }
  return (value) => {
    const rated = (key && byTag.get(memberOf(value, key))) || all;
    const ratings = rated.map((at) => raters[at]?.(value) ?? 0);
    const best = Math.max(...ratings);
    return best === 0 ? all : rated.filter((_, at) => ratings[at] === best);
  };
}

/** The properties with `const` or `enum`. A value has not been converted yet, so 1 may be "1". */
function tagsOf(branch: Branch): (readonly [key: string, choices: ReadonlySet<unknown>])[] {
  return branch
    .flatMap((part) => Object.entries(propertiesOf(part)))
    .flatMap(([key, schema]) => {
      const choices = isObject(schema) && choicesOf(schema);
      return choices ? [[key, new Set([...choices, ...choices.map(String)])] as const] : [];
    });
}

/** Rates an object: 0 if it contradicts a tag, 2 if it has every required property, otherwise 1. */
function likenessTo(branch: Branch): (value: JsonObject) => 0 | 1 | 2 {
  const required = requiredBy(branch);
  const tags = tagsOf(branch);
  return (value) => {
    for (const [key, choices] of tags) {
      const tag = memberOf(value, key);
      if (tag !== undefined && typeof tag !== 'object' && !choices.has(tag)) return 0;
    }
    return required.every((key) => memberOf(value, key) !== undefined) ? 2 : 1;
  };
}
