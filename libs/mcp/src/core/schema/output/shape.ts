import type { JsonObject } from '../../protocol/json.js';
import { classOf } from '../dto-class.js';
import { exposureOf } from '../exposure.js';
import { ANYTHING, type Outline } from '../json-schema/outline.js';
import { memoize } from '../memoize.js';
import type { DtoClass } from '../schema.js';

/** What a DTO says of a value, beyond its published schema. */
export interface Declared {
  readonly dto?: DtoClass;
  /** A function, since a DTO may hold itself. `key` is the property, and `name` its name in JSON. */
  readonly fields?: () => readonly { name: string; key: string; declared?: Declared }[];
  /** Of an array, a set or a map. */
  readonly item?: Declared;
  readonly union?: { readonly tag: string; readonly variants: readonly Variant[] };
}

interface Variant {
  readonly name: unknown;
  readonly declared: Declared;
}

/** A property that a shape lets through. */
export interface Member {
  readonly shape: Shape;
  /** It is optional and can't be `null`, so `null` stands for its absence. */
  readonly dropsNull: boolean;
}

export function hasTransforms(root: Declared): boolean {
  const all = new Set<Declared | undefined>([root]);
  for (const each of all) {
    if (each?.dto && exposureOf.output(each.dto).transformed.length > 0) return true;
    const parts = [...(each?.fields?.() ?? []), ...(each?.union?.variants ?? [])];
    for (const { declared } of [...parts, { declared: each?.item }]) all.add(declared);
  }
  return false;
}

const UNDECLARED: Declared = {};

const shapesOf = memoize((outline: Outline) =>
  memoize((declared: Declared) => new Shape(outline, declared)),
);

/** What `output` declares at one position of a result. */
export class Shape {
  #fields: ReadonlyMap<string, Member & { key: string }> | undefined;
  #item: Shape | undefined;

  static of(outline: Outline, declared = UNDECLARED): Shape {
    return shapesOf(outline)(declared);
  }

  constructor(
    readonly outline: Outline,
    readonly declared: Declared,
  ) {}

  /** A DTO's fields, by their names in JSON and in their order. */
  get fields(): ReadonlyMap<string, Member & { key: string }> | undefined {
    const { fields } = this.declared;
    return (this.#fields ??=
      fields &&
      new Map(
        fields().map(({ name, key, declared }) => [name, { key, ...this.#at(name, declared) }]),
      ));
  }

  /** Gives `undefined` for a property that is not declared, and so is never read. */
  member(name: string): Member | undefined {
    if (this === ANY_SHAPE) return ANY_MEMBER;
    if (this.fields) return this.fields.get(name);
    return this.outline.property(name) && this.#at(name, this.declared.item);
  }

  item(index: number): Shape {
    if (this === ANY_SHAPE) return this;
    const { declared, outline } = this;
    const item = outline.item(index);
    if (this.#item?.outline === item) return this.#item;
    return (this.#item = Shape.of(item, declared.dto ? declared : declared.item));
  }

  /** Leaves out the alternatives of a schema's union that `view` clearly does not match. */
  narrow(view: JsonObject): Shape {
    const outline = this.outline.narrow(view);
    return outline === this.outline ? this : Shape.of(outline, this.declared);
  }

  /** The variant of a DTO's union that a value is, by its tag or else by its class. */
  variantOf(value: object): Variant | undefined {
    const { tag = '', variants = [] } = this.declared.union ?? {};
    return (
      variants.find(({ name }) => name === Reflect.get(value, tag)) ??
      variants.find(({ declared: { dto } }) => dto === classOf(value)) ??
      variants.find(({ declared: { dto } }) => dto && value instanceof dto)
    );
  }

  #at(name: string, declared: Declared | undefined): Member {
    const named = this.outline.member(name);
    return {
      shape: Shape.of(this.outline.property(name) ?? ANYTHING, declared),
      dropsNull: named?.required === false && !named.outline.types.includes('null'),
    };
  }
}

/** The shape of a result with no `output`. */
export const ANY_SHAPE: Shape = Shape.of(ANYTHING);

const ANY_MEMBER: Member = { shape: ANY_SHAPE, dropsNull: false };
