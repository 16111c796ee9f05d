import type { JsonObject } from '../../protocol/json.js';
import { classOf, type DtoClass } from '../schema.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { ANYTHING, type SchemaShape } from '../json-schema/schema-shape.js';
import { memoize } from '../memoize.js';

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
  readonly shape: OutputShape;
  /** The member is optional and can't be `null`, so `null` stands for its absence. */
  readonly dropsNull: boolean;
}

export function hasTransforms(root: Declared): boolean {
  const all = new Set<Declared | undefined>([root]);
  for (const each of all) {
    if (each?.dto && transformerMetadataOf.output(each.dto).transformed.length > 0) return true;
    const parts = [...(each?.fields?.() ?? []), ...(each?.union?.variants ?? [])];
    for (const { declared } of [...parts, { declared: each?.item }]) all.add(declared);
  }
  return false;
}

const UNDECLARED: Declared = {};

const shapesOf = memoize((schemaShape: SchemaShape) =>
  memoize((declared: Declared) => new OutputShape(schemaShape, declared)),
);

/** What `output` declares at one position of a result. */
export class OutputShape {
  #fields: ReadonlyMap<string, Member & { key: string }> | undefined;
  #item: OutputShape | undefined;

  static of(schemaShape: SchemaShape, declared = UNDECLARED): OutputShape {
    return shapesOf(schemaShape)(declared);
  }

  constructor(
    readonly schemaShape: SchemaShape,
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
    return this.schemaShape.property(name) && this.#at(name, this.declared.item);
  }

  item(index: number): OutputShape {
    if (this === ANY_SHAPE) return this;
    const { declared, schemaShape } = this;
    const item = schemaShape.item(index);
    if (this.#item?.schemaShape === item) return this.#item;
    return (this.#item = OutputShape.of(item, declared.dto ? declared : declared.item));
  }

  /** Leaves out the alternatives of a schema's union that `view` clearly does not match. */
  narrow(view: JsonObject): OutputShape {
    const schemaShape = this.schemaShape.narrow(view);
    return schemaShape === this.schemaShape ? this : OutputShape.of(schemaShape, this.declared);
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
    const named = this.schemaShape.member(name);
    return {
      shape: OutputShape.of(this.schemaShape.property(name) ?? ANYTHING, declared),
      dropsNull: named?.required === false && !named.shape.types.includes('null'),
    };
  }
}

/** The shape of a result with no `output`. */
export const ANY_SHAPE: OutputShape = OutputShape.of(ANYTHING);

const ANY_MEMBER: Member = { shape: ANY_SHAPE, dropsNull: false };
