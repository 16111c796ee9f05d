import type { JsonObject } from '../../protocol/json.js';
import { arrayOrEmpty, type JsonType } from '../json-types.js';
import { memoize } from '../memoize.js';
import {
  allowsKey,
  bestFitAmong,
  type Branch,
  branchesOf,
  MAX_BRANCHES,
  namedSchemas,
  namesIn,
  patternsOf,
  requiredBy,
  typesOfBranch,
} from './branch.js';
import { refusesEmptyText } from './formats.js';
import { withoutScopes } from './references.js';
import { type ReadingHint, readingHints } from './rewrites.js';

interface Member {
  readonly shape: SchemaShape;
  readonly required: boolean;
}

/** The shapes of one schema. They are shared, so that a recursive type has a finite number. */
interface Family {
  readonly root: JsonObject;
  readonly partIds: Map<JsonObject, number>;
  readonly shapes: Map<string, SchemaShape>;
}

const MAX_SHAPES = 10_000;

/** What a schema says of the types and members of a value, seen through references and unions. */
export class SchemaShape {
  readonly types: readonly JsonType[];
  /** The properties that the schema names. */
  readonly names: readonly string[];
  /** The greatest size that a value of each type may have. */
  readonly maxSize: Readonly<Record<'string' | 'array' | 'object', number>>;
  /** Whether the schema says nothing of the value. */
  readonly isOpen: boolean;
  readonly isRewritten: boolean;
  readonly read: ReadingHint['read'];
  private readonly objects: readonly Branch[];
  private readonly patterns: readonly { pattern: RegExp }[];
  private readonly narrowed = new Map<string, SchemaShape>();
  private readonly others = new Map<string, SchemaShape | false>();
  private bestFit?: (value: JsonObject) => number[];
  private members?: ReadonlyMap<string, Member>;
  private items?: readonly SchemaShape[];
  private canBeEmpty?: boolean;

  static readonly of = memoize((schema: JsonObject): SchemaShape => {
    const root = withoutScopes(schema);
    return shapeOf(branchesOf(root, [root]), { root, partIds: new Map(), shapes: new Map() });
  });

  constructor(
    private readonly branches: readonly Branch[],
    private readonly family: Family,
  ) {
    const hints = branches.flat().flatMap((part) => readingHints.get(part) ?? []);
    this.types = [...new Set(branches.flatMap(typesOfBranch))];
    this.objects = this.ofType('object');
    this.names = this.objects.flatMap(namesIn);
    this.patterns = this.objects.flat().flatMap(patternsOf);
    this.maxSize = {
      string: upperBound(this.ofType('string'), 'maxLength'),
      array: upperBound(this.ofType('array'), 'maxItems'),
      object: upperBound(this.objects, 'maxProperties'),
    };
    this.isOpen = branches.some((branch) => branch.length === 0);
    this.isRewritten = hints.some(({ isRewritten }) => isRewritten);
    this.read = hints.find(({ read }) => read)?.read;
  }

  /** Whether an object may match one of several alternatives. */
  get isUnion(): boolean {
    return this.objects.length > 1;
  }

  /** Whether `""` can be valid. */
  get takesEmptyText(): boolean {
    return (this.canBeEmpty ??= this.branches.some((branch) => {
      const hinted = branch.flatMap((part) => readingHints.get(part)?.takesEmptyText() ?? []);
      if (hinted.length > 0) return hinted.includes(true);
      return typesOfBranch(branch).includes('string') && !branch.some(refusesEmptyText);
    }));
  }

  /** Leaves out the alternatives of a union that `value` clearly does not match. */
  narrow(value: JsonObject): SchemaShape {
    if (!this.isUnion) return this;
    const best = (this.bestFit ??= bestFitAmong(this.objects))(value);
    return cached(this.narrowed, best.join(), MAX_BRANCHES, () => {
      const fitting = this.objects.filter((_, at) => best.includes(at));
      return shapeOf(fitting, this.family);
    });
  }

  /** The property that the schema names `key`. */
  member(key: string): Member | undefined {
    return (this.members ??= this.findMembers()).get(key);
  }

  /** The shape of a property that the schema does not name, or `undefined` if it allows none. */
  other(key: string): SchemaShape | undefined {
    if (this.objects.length === 0) return ANYTHING;
    const signature = this.patterns.map(({ pattern }) => Number(pattern.test(key))).join('');
    return cached(this.others, signature, MAX_BRANCHES, () => this.shapeAt(key)) || undefined;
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

  private findMembers(): Map<string, Member> {
    const required = new Set(this.objects.flatMap(requiredBy));
    return new Map(
      [...new Set(this.names)].map((name) => [
        name,
        { shape: this.shapeAt(name) || ANYTHING, required: required.has(name) },
      ]),
    );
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
    const inner = branches.flatMap((branch) => branchesOf(this.family.root, branch.flatMap(pick)));
    return shapeOf(inner, this.family);
  }
}

function shapeOf(branches: readonly Branch[], family: Family): SchemaShape {
  const { partIds, shapes } = family;
  const idOf = (part: JsonObject): number => cached(partIds, part, Infinity, () => partIds.size);
  const distinct = new Map(branches.map((branch) => [`(${branch.map(idOf).join()})`, branch]));
  const key = [...distinct.keys()].join('');
  return cached(shapes, key, MAX_SHAPES, () => new SchemaShape([...distinct.values()], family));
}

/** A client chooses which shapes are asked for, so a cache stops growing at `max`. */
function cached<Key, Value>(
  cache: Map<Key, Value>,
  key: Key,
  max: number,
  make: () => Value,
): Value {
  const known = cache.get(key);
  const value = known ?? make();
  if (known === undefined && cache.size < max) cache.set(key, value);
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
  const bounds = branches.map((branch) =>
    Math.min(...branch.map((part) => Number(part[keyword] ?? Infinity))),
  );
  return bounds.length > 0 ? Math.max(...bounds) : Infinity;
}

/** The shape of a value about which the schema says nothing. */
export const ANYTHING: SchemaShape = SchemaShape.of({});
