import { isObject, type JsonObject } from '../../protocol/json.js';
import {
  allowsKey,
  bestFitAmong,
  namedSchemas,
  namesIn,
  patternsOf,
  prefixOf,
  requiredBy,
  restOf,
  typesOfBranch,
  type Branch,
} from './branch.js';
import { refusesEmptyText } from './empty-text.js';
import { withoutScopes } from './references.js';
import { type Rewrite, rewriteOf } from './rewrites.js';
import { resolveRef } from './subschemas.js';
import { arrayOrEmpty, type JsonType } from '../json-types.js';

interface Member {
  readonly shape: SchemaShape;
  readonly required: boolean;
}

const UPPER_BOUNDS = { string: 'maxLength', array: 'maxItems', object: 'maxProperties' } as const;

const MAX_BRANCHES = 1_000;
const MAX_SHAPES = 10_000;

/** What a schema says of the types and members of a value, seen through references and unions. */
export class SchemaShape {
  readonly types: readonly JsonType[];
  /** Whether the app's own code may change the value before it is checked. */
  readonly isRewritten: boolean;
  private readonly objects: readonly Branch[];
  private readonly patterns: readonly RegExp[];
  private readonly narrowed = new Map<string, SchemaShape>();
  private readonly others = new Map<string, SchemaShape | undefined>();
  private bestFit?: (value: JsonObject) => number[];
  private required?: ReadonlySet<string>;
  private members?: ReadonlyMap<string, Member>;
  private items?: readonly SchemaShape[];
  private readonly bounds: Partial<Record<keyof typeof UPPER_BOUNDS, number>> = {};
  private canBeEmpty?: boolean;
  private named?: string[];

  static of(root: JsonObject): SchemaShape {
    const flat = withoutScopes(root);
    const shapes = new ShapeCache(flat);
    return shapes.get(shapes.expand([flat]));
  }

  constructor(
    private readonly branches: readonly Branch[],
    private readonly shapes: ShapeCache,
  ) {
    this.types = [...new Set(branches.flatMap(typesOfBranch))];
    this.isRewritten = branches.some((branch) => branch.some(rewriteOf));
    this.objects = this.branchesOf('object');
    this.patterns = this.objects
      .flat()
      .flatMap(patternsOf)
      .map(({ pattern }) => pattern);
  }

  /** Whether an object may match one of several alternatives. */
  get isUnion(): boolean {
    return this.objects.length > 1;
  }

  /** Whether `""` can be valid. */
  get takesEmptyText(): boolean {
    return (this.canBeEmpty ??=
      this.branchesOf('string').some((branch) => !branch.some(refusesEmptyText)) ||
      this.branches.flat().some((part) => rewriteOf(part)?.takesEmptyText?.()));
  }

  /** What the app's own code makes of a value before it is checked, if that is known. */
  get read(): Rewrite['read'] {
    return this.branches
      .flat()
      .map((part) => rewriteOf(part)?.read)
      .find(Boolean);
  }

  /** Whether the schema says nothing of the value. */
  get isOpen(): boolean {
    return this.branches.some((branch) => branch.length === 0);
  }

  /** The properties that the schema names. */
  get names(): string[] {
    return (this.named ??= this.objects.flatMap(namesIn));
  }

  /** The greatest size that a value of this type may have. A wrong type is not a matter of size. */
  upperBound(type: keyof typeof UPPER_BOUNDS): number {
    if (!this.types.includes(type)) return Infinity;
    const boundOf = (part: JsonObject): number => Number(part[UPPER_BOUNDS[type]] ?? Infinity);
    return (this.bounds[type] ??= Math.max(
      ...this.branchesOf(type).map((branch) => Math.min(...branch.map(boundOf))),
    ));
  }

  /** Leaves out the alternatives of a union that `value` clearly does not match. */
  narrow(value: JsonObject): SchemaShape {
    if (!this.isUnion) return this;
    const best = (this.bestFit ??= bestFitAmong(this.objects))(value);
    const signature = best.join();
    let shape = this.narrowed.get(signature);
    if (shape === undefined) {
      shape = this.shapes.get(this.objects.filter((_, at) => best.includes(at)));
      if (this.narrowed.size < MAX_BRANCHES) this.narrowed.set(signature, shape);
    }
    return shape;
  }

  /** The property that the schema names `key`. */
  member(key: string): Member | undefined {
    this.members ??= new Map(
      this.names.map((name) => {
        const required = (this.required ??= new Set(this.objects.flatMap(requiredBy))).has(name);
        return [name, { shape: this.shapeAt(name) ?? ANYTHING, required }];
      }),
    );
    return this.members.get(key);
  }

  /** The shape of a property that the schema does not name, or `undefined` if it allows none. */
  other(key: string): SchemaShape | undefined {
    if (this.objects.length === 0) return ANYTHING;
    const signature = this.patterns.map((pattern) => Number(pattern.test(key))).join('');
    if (this.others.has(signature)) return this.others.get(signature);
    const shape = this.shapeAt(key);
    if (this.others.size < MAX_BRANCHES) this.others.set(signature, shape);
    return shape;
  }

  /** The shape of any property, or `undefined` if the schema does not declare it. */
  property(key: string): SchemaShape | undefined {
    return this.member(key)?.shape ?? this.other(key);
  }

  item(index: number): SchemaShape {
    if (this.items === undefined) {
      const arrays = this.branchesOf('array');
      const length = Math.max(0, ...arrays.flat().map((part) => prefixOf(part).length)) + 1;
      this.items = Array.from({ length }, (_, at) =>
        this.descend(arrays, (part) => [prefixOf(part)[at] ?? restOf(part)]),
      );
    }
    return this.items[Math.min(index, this.items.length - 1)] ?? ANYTHING;
  }

  private branchesOf(type: JsonType): Branch[] {
    return this.branches.filter((branch) => typesOfBranch(branch).includes(type));
  }

  private shapeAt(key: string): SchemaShape | undefined {
    const allowing = this.objects.filter((branch) => allowsKey(branch, key));
    if (allowing.length === 0) return undefined;
    return this.descend(allowing, (part) => {
      const named = namedSchemas(part, key);
      return named.length > 0 ? named : [part.additionalProperties];
    });
  }

  private descend(branches: readonly Branch[], pick: (part: JsonObject) => unknown[]): SchemaShape {
    return this.shapes.get(branches.flatMap((branch) => this.shapes.expand(branch.flatMap(pick))));
  }
}

/** Caches the shapes of one schema, so that a recursive type has a finite number of them. */
class ShapeCache {
  private readonly ids = new Map<JsonObject, number>();
  private readonly known = new Map<string, SchemaShape>();

  constructor(private readonly root: JsonObject) {}

  get(branches: readonly Branch[]): SchemaShape {
    const distinct = new Map(branches.map((branch) => [this.keyOf(branch), branch]));
    const key = [...distinct.keys()].join('');
    const shape = this.known.get(key) ?? new SchemaShape([...distinct.values()], this);
    if (this.known.size < MAX_SHAPES) this.known.set(key, shape);
    return shape;
  }

  /** The ways to satisfy all of `schemas`. */
  expand(schemas: readonly unknown[], within: readonly JsonObject[] = []): Branch[] {
    return combine(schemas.map((schema) => this.branchesOf(schema, within)));
  }

  private branchesOf(schema: unknown, within: readonly JsonObject[]): Branch[] {
    if (schema === false) return [];
    if (!isObject(schema) || within.includes(schema)) return [[]];
    const inside = [...within, schema];
    const target = typeof schema.$ref === 'string' ? resolveRef(this.root, schema.$ref) : true;
    const unions = [schema.anyOf, schema.oneOf]
      .map(arrayOrEmpty)
      .filter(({ length }) => length > 0);
    return combine([
      [[schema]],
      this.expand([target, ...arrayOrEmpty(schema.allOf)], inside),
      ...unions.map((options) => options.flatMap((option) => this.branchesOf(option, inside))),
    ]);
  }

  private keyOf(branch: Branch): string {
    for (const part of branch) if (!this.ids.has(part)) this.ids.set(part, this.ids.size);
    return `(${branch.map((part) => this.ids.get(part)).join()})`;
  }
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

/** The shape of a value about which the schema says nothing. */
export const ANYTHING: SchemaShape = SchemaShape.of({});
