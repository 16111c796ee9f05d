import { isObject, type JsonObject } from '../../protocol/json.js';
import {
  arrayOrEmpty,
  choicesOf,
  commonTypes,
  JSON_TYPES,
  type JsonType,
  statedTypes,
} from '../json-types.js';
import { memoize } from '../memoize.js';
import { compilePattern, refusesEmptyText } from './checker.js';
import { withoutScopes } from './references.js';
import { memberOf, resolveRef } from './subschemas.js';

/**
 * What the source of a schema knows of a value, and its keywords don't say. The app's code may change
 * a value before it is checked, as a `@Transform()` or a Zod `preprocess` does. The keywords then say
 * what comes out of that code, and nothing may be refused or dropped by them before it has run.
 */
interface ReadingHint {
  readonly isRewritten: boolean;
  /** Whether `""` can be valid, or `undefined` if the keywords tell. Asked once a client sends it. */
  readonly takesEmptyText: () => boolean | undefined;
  /** What the app's code makes of a value. */
  readonly read?: (value: unknown) => unknown;
}

export const readingHints = new WeakMap<JsonObject, ReadingHint>();

/** One way to satisfy a schema: the parts that then all apply, with no `$ref` or union left. */
type Branch = readonly JsonObject[];

interface Member {
  readonly shape: SchemaShape;
  readonly required: boolean;
}

const MAX_BRANCHES = 1_000;
const MAX_CACHED = 10_000;

/** The shapes of one schema are shared, so that a recursive type has a finite number. */
const shapesOf = memoize((_root: JsonObject) => new Map<string, SchemaShape>());

let partCount = 0;
const idOf = memoize((_part: JsonObject) => String(partCount++));
const keyOf = memoize((branch: Branch) => `(${branch.map(idOf).join()})`);

/** What a schema says of the types and members of a value, seen through references and unions. */
export class SchemaShape {
  readonly types: readonly JsonType[];
  /** The properties that the schema names. */
  readonly names: readonly string[];
  /** The greatest size that a value of each type may have. */
  readonly maxSize: Readonly<Record<'string' | 'array' | 'object', number>>;
  /** Whether a value of any size may pass: the schema says nothing of it, or the app rewrites it. */
  readonly isUnbounded: boolean;
  readonly read: ReadingHint['read'];
  private readonly objects: readonly Branch[];
  private readonly patterns: readonly { pattern: RegExp }[];
  private readonly others = new Map<string, SchemaShape | false>();
  private members?: Map<string, Member>;
  private items?: readonly SchemaShape[];
  private canBeEmpty?: boolean;

  static readonly of = memoize((schema: JsonObject): SchemaShape => {
    const root = withoutScopes(schema);
    return shapeOf(branchesOf(root, [root]), root);
  });

  constructor(
    private readonly branches: readonly Branch[],
    private readonly root: JsonObject,
  ) {
    const hints = branches.flat().flatMap((part) => readingHints.get(part) ?? []);
    this.types = [...new Set(branches.flatMap(typesOfBranch))];
    this.objects = this.ofType('object');
    this.names = [...new Set(this.objects.flatMap(namesIn))];
    this.patterns = this.objects.flat().flatMap(patternsOf);
    this.maxSize = {
      string: upperBound(this.ofType('string'), 'maxLength'),
      array: upperBound(this.ofType('array'), 'maxItems'),
      object: upperBound(this.objects, 'maxProperties'),
    };
    const isOpen = branches.some((branch) => branch.length === 0);
    this.isUnbounded = isOpen || hints.some(({ isRewritten }) => isRewritten);
    this.read = hints.find(({ read }) => read)?.read;
  }

  /** Whether an object may match one of several alternatives. */
  get isUnion(): boolean {
    return this.objects.length > 1;
  }

  get takesEmptyText(): boolean {
    return (this.canBeEmpty ??= this.branches.some((branch) => {
      const hinted = branch.flatMap((part) => readingHints.get(part)?.takesEmptyText() ?? []);
      if (hinted.length > 0) return hinted.includes(true);
      return typesOfBranch(branch).includes('string') && !branch.some(refusesEmptyText);
    }));
  }

  /** Leaves out the alternatives of a union that `value` clearly does not match. */
  narrow(value: JsonObject): SchemaShape {
    return this.isUnion ? shapeOf(bestFitAmong(this.objects, value), this.root) : this;
  }

  /** The property that the schema names `key`. */
  member(key: string): Member | undefined {
    if (this.members === undefined) {
      const required = new Set(this.objects.flatMap(requiredBy));
      this.members = new Map();
      for (const name of this.names) {
        const shape = this.shapeAt(name) || ANYTHING;
        this.members.set(name, { shape, required: required.has(name) });
      }
    }
    return this.members.get(key);
  }

  /** The shape of a property that the schema does not name, or `undefined` if it allows none. */
  other(key: string): SchemaShape | undefined {
    if (this.objects.length === 0) return ANYTHING;
    let signature = '';
    for (const { pattern } of this.patterns) signature += Number(pattern.test(key));
    const shape = this.others.get(signature) ?? remember(this.others, signature, this.shapeAt(key));
    return shape || undefined;
  }

  /** The shape of any property, or `undefined` if the schema does not declare it. */
  property(key: string): SchemaShape | undefined {
    return this.member(key)?.shape ?? this.other(key);
  }

  item(index: number): SchemaShape {
    if (this.items === undefined) {
      const arrays = this.ofType('array');
      const length = Math.max(0, ...arrays.flat().map((part) => prefixOf(part).length)) + 1;
      this.items = Array.from({ length }, (_, at) =>
        this.descend(arrays, (part) => [prefixOf(part)[at] ?? restOf(part)]),
      );
    }
    return this.items[Math.min(index, this.items.length - 1)] ?? ANYTHING;
  }

  private ofType(type: JsonType): Branch[] {
    return this.branches.filter((branch) => typesOfBranch(branch).includes(type));
  }

  private shapeAt(key: string): SchemaShape | false {
    const allowing = this.objects.filter((branch) => allowsKey(branch, key));
    if (allowing.length === 0) return false;
    return this.descend(allowing, (part) => {
      const named = namedSchemas(part, key);
      return named.length > 0 ? named : [part.additionalProperties];
    });
  }

  private descend(branches: readonly Branch[], pick: (part: JsonObject) => unknown[]): SchemaShape {
    const inner = branches.flatMap((branch) => branchesOf(this.root, branch.flatMap(pick)));
    return shapeOf(inner, this.root);
  }
}

function shapeOf(branches: readonly Branch[], root: JsonObject): SchemaShape {
  const shapes = shapesOf(root);
  const distinct = new Map(branches.map((branch) => [keyOf(branch), branch]));
  const key = [...distinct.keys()].join('');
  return shapes.get(key) ?? remember(shapes, key, new SchemaShape([...distinct.values()], root));
}

/** A client chooses which shapes are asked for, so a cache stops growing when it is full. */
function remember<T>(cache: Map<string, T>, key: string, value: T): T {
  if (cache.size < MAX_CACHED) cache.set(key, value);
  return value;
}

// Draft-07 spells `prefixItems` and `items` as `items` and `additionalItems`.
function prefixOf(part: JsonObject): readonly unknown[] {
  return arrayOrEmpty(part.prefixItems ?? part.items);
}

function restOf(part: JsonObject): unknown {
  return Array.isArray(part.items) ? part.additionalItems : part.items;
}

/** With no branch the type is wrong, which is not a matter of size. */
function upperBound(branches: readonly Branch[], keyword: string): number {
  const boundOf = (part: JsonObject): number => Number(part[keyword] ?? Infinity);
  const bounds = branches.map((branch) => Math.min(...branch.map(boundOf)));
  return bounds.length > 0 ? Math.max(...bounds) : Infinity;
}

/** The ways to satisfy all of `schemas`, which are parts of `root`. */
function branchesOf(root: JsonObject, schemas: readonly unknown[], within: Branch = []): Branch[] {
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

const typesOfBranch = memoize((branch: Branch) =>
  branch.map((part) => statedTypes(part) ?? JSON_TYPES).reduce(commonTypes, JSON_TYPES),
);

function requiredBy(branch: Branch): string[] {
  return branch.flatMap((part) => arrayOrEmpty(part.required).map(String));
}

function namesIn(branch: Branch): string[] {
  const conditional = branch
    .flatMap((part) => [part.then, part.else, ...Object.values(part.dependentSchemas ?? {})])
    .filter(isObject);
  return [
    ...branch.flatMap((part) => Object.keys(part.properties ?? {})),
    ...requiredBy(branch),
    ...conditional.flatMap((part) => namesIn([part])),
  ];
}

const patternsOf = memoize((part: JsonObject) => {
  const patterned: [string, unknown][] = Object.entries(part.patternProperties ?? {});
  return patterned.map(([source, schema]) => ({ pattern: compilePattern(source), schema }));
});

/** The schemas that `properties` and `patternProperties` give to `key`. */
function namedSchemas(part: JsonObject, key: string): unknown[] {
  const matched = patternsOf(part).filter(({ pattern }) => pattern.test(key));
  const schemas = [memberOf(part.properties, key), ...matched.map(({ schema }) => schema)];
  return schemas.filter((schema) => schema !== undefined);
}

/** Whether a branch declares `key`, or allows properties of any name. */
function allowsKey(branch: Branch, key: string): boolean {
  if (branch.some((part) => namedSchemas(part, key).length > 0)) return true;
  if (namesIn(branch).includes(key)) return true;
  const others = branch.map((part) => part.additionalProperties ?? part.unevaluatedProperties);
  if (others.includes(false)) return false;
  const isFreeForm = branch.every((part) => !part.properties && !part.patternProperties);
  return isFreeForm || others.some(Boolean);
}

export function bestFitAmong(branches: readonly Branch[], value: JsonObject): Branch[] {
  const ratings = branches.map((branch) => likenessTo(branch)(value));
  const best = Math.max(...ratings);
  return branches.filter((_, at) => ratings[at] === best);
}

/** Rates an object: 0 if it contradicts a `const` or `enum`, 2 if it has all that is required, else 1. */
const likenessTo = memoize((branch: Branch) => {
  const required = requiredBy(branch);
  const properties = branch.flatMap((part) => Object.entries(part.properties ?? {}));
  const tags = properties.flatMap(([key, schema]) => {
    const choices = isObject(schema) && choicesOf(schema);
    // A value has not been converted yet, so 1 may be "1".
    return choices ? { key, choices: new Set([...choices, ...choices.map(String)]) } : [];
  });
  return (value: JsonObject): 0 | 1 | 2 => {
    for (const { key, choices } of tags) {
      const tag = memberOf(value, key);
      if (tag !== undefined && typeof tag !== 'object' && !choices.has(tag)) return 0;
    }
    return required.every((key) => memberOf(value, key) !== undefined) ? 2 : 1;
  };
});

/** The shape of a value about which the schema says nothing. */
export const ANYTHING: SchemaShape = SchemaShape.of({});
