// Works out what a property holds. In order of trust: @McpField, the validators, @Type, Swagger,
// and the type that TypeScript emitted.
import { isObject, type JsonObject } from '../../protocol/json.js';
import { type DtoClass, isDtoClass } from '../schema.js';
import { commonTypes, isUnion, JSON_TYPES, type JsonType, statedTypes } from '../json-types.js';
import type { Property } from './fields.js';
import type { PropertyValidator } from './property-validators.js';
import { asArray, UNDOCUMENTED, type Documented } from './swagger.js';

export interface Union {
  readonly kind: 'union';
  /** The property that tells the variants apart. */
  readonly tag: string;
  readonly keepsTag: boolean;
  readonly variants: ReadonlyMap<unknown, DtoClass>;
}

type Validators = readonly PropertyValidator[];

export type Collection = { readonly kind: 'array' | 'set' | 'map'; readonly item: ValueType };
type Nested = { readonly kind: 'dto'; readonly type: DtoClass };
type Kind = { readonly kind: 'json' | 'date' | 'bigint' } | Collection | Nested | Union;

/** What the decorators say of a property's value, or of one of its items. */
interface TypeHints {
  readonly validators: Validators;
  readonly written: JsonObject;
  readonly documented: Documented;
}

/** `types` are the value's JSON types. If it is empty, keywords such as `anyOf` define the value. */
export type ValueType = Kind & TypeHints & { readonly types: readonly JsonType[] };

export const NO_HINTS = { validators: [], written: {}, documented: UNDOCUMENTED };

const PRIMITIVES = new Map<unknown, JsonType>([
  [String, 'string'],
  [Number, 'number'],
  [Boolean, 'boolean'],
]);

export function valueTypeOf(property: Property, isTransformed: boolean): ValueType {
  const { label, design, written, documented, nested } = property;
  const validators = property.validators.filter(({ each }) => !each);
  const ofItems = property.validators.filter(({ each }) => each);
  const stated = statedTypes(written);
  const checked =
    checkedTypes(validators, label) ??
    (ofItems.length > 0 && design === Array ? ['array'] : undefined);
  if (stated && checked && commonTypes(stated, checked).length === 0) {
    // The validators check the result of the `@Transform()`, so they don't describe the JSON.
    const asSent = { ...property, typed: undefined };
    if (isTransformed) return resolve(asSent, { validators: [], written, documented });
    throw new Error(
      `${label}: @McpField() and its validators disagree on its type. Correct one, or add a @Transform().`,
    );
  }
  if (design === Array && checked && !checked.includes('array') && !isTransformed) {
    throw new Error(
      `${label}: it is an array, but a validator is for one value. Give that { each: true }.`,
    );
  }
  const isErased = design === undefined || design === Object;
  const hasItems = ofItems.length > 0 || nested?.each === true;
  const hints = { validators, written, documented };
  return resolve(property, hints, ofItems, isErased && hasItems ? Array : design);
}

/** The class whose instances a property holds, directly or as items, if it is a DTO. */
export function nestedClassOf(property: Property): DtoClass | undefined {
  const { typed, validators, documented, design } = property;
  let innermost = documented;
  while (innermost.items) innermost = innermost.items;
  const instanceOf = validators.find(({ name }) => name === 'isInstance')?.args[0];
  return [typed?.type, instanceOf, innermost.type, design].find(isDtoClass);
}

function resolve(
  property: Property,
  hints: TypeHints,
  ofItems: Validators = [],
  design?: unknown,
): ValueType {
  const { validators, written, documented } = hints;
  const known = knownTypes(hints, property.label);
  const itemOf = (schema: unknown, documented = UNDOCUMENTED): ValueType =>
    resolve(property, { validators: ofItems, written: isObject(schema) ? schema : {}, documented });
  const seemsList =
    design === Array || design === Set || documented.type === 'array' || 'items' in written;
  if (known ? isOnly(known, 'array') : seemsList) {
    if ('prefixItems' in written) return { kind: 'json', types: ['array'], ...hints };
    const wantsArray = validators.some(({ builtIn }) => builtIn?.type === 'array');
    const kind = design === Set && !wantsArray ? 'set' : 'array';
    const said = asArray(documented);
    const item = itemOf(written.items, said.items);
    return { kind, types: ['array'], item, ...hints, documented: said };
  }
  if (design === Map) {
    return { kind: 'map', types: ['object'], item: itemOf(written.additionalProperties), ...hints };
  }
  // On a single value, class-validator applies an `each` validator to the value itself.
  const all = { ...hints, validators: [...validators, ...ofItems] };
  const types = ofItems.length > 0 ? knownTypes(all, property.label) : known;
  return resolveSingle(property, all, types, design);
}

function resolveSingle(
  property: Property,
  hints: TypeHints,
  known: readonly JsonType[] | undefined,
  design: unknown,
): ValueType {
  const { validators, written, documented } = hints;
  const classes = [property.typed?.type, documented.type, design];
  const mayBe = (type: JsonType): boolean => known === undefined || isOnly(known, type);
  const wantsText = (validator: PropertyValidator): unknown =>
    validator.builtIn?.type !== 'date' && typesOfValidator(validator);
  if (mayBe('string') && !validators.some(wantsText)) {
    const isDate =
      classes.includes(Date) ||
      validators.some(({ builtIn, args }) => builtIn?.type === 'date' || args?.[0] === Date);
    if (isDate) return { kind: 'date', types: ['string'], ...hints };
    if (classes.includes(BigInt)) return { kind: 'bigint', types: ['string'], ...hints };
  }
  if (mayBe('object') && !('properties' in written)) {
    const { discriminator, keepDiscriminatorProperty: keepsTag = false } =
      property.typed?.options ?? {};
    if (discriminator) {
      const { property: tag, subTypes } = discriminator;
      const variants = new Map(subTypes.map(({ name, value }) => [name, value]));
      return { kind: 'union', types: ['object'], tag, keepsTag, variants, ...hints };
    }
    const type = nestedClassOf(property);
    const isSaidPrimitive = classes.slice(0, 2).some((said) => primitiveOf(said));
    if (type && !isSaidPrimitive) return { kind: 'dto', types: ['object'], type, ...hints };
    if (property.nested) {
      throw new Error(
        `${property.label}: the class that @ValidateNested() checks is unknown. Add @Type(() => TheClass).`,
      );
    }
  }
  const types =
    known ??
    (isUnion(written) ? [] : undefined) ??
    statedTypes(documented.keywords) ??
    (isUnion(documented.keywords) ? [] : undefined) ??
    classes.map(primitiveOf).find(Boolean) ??
    (documented.type === 'object' ? ['object'] : undefined);
  if (types) return { kind: 'json', types, ...hints };
  throw new Error(
    hints.written === property.written
      ? `${property.label}: its type is unknown at run time. Add a validator such as @IsString(), @Type(() => TheClass) or @McpField({ type }).`
      : `${property.label}: the type of its items is unknown at run time. Add a validator such as @IsString({ each: true }), @Type(() => TheClass) or @McpField({ items }).`,
  );
}

function knownTypes({ validators, written }: TypeHints, label: string): JsonType[] | undefined {
  const stated = statedTypes(written);
  const checked = checkedTypes(validators, label);
  return stated && checked ? commonTypes(stated, checked) : (stated ?? checked);
}

function checkedTypes(validators: Validators, label: string): JsonType[] | undefined {
  // Validators with a `validateIf` may each be for a different type, so they don't narrow it.
  const firm = validators
    .filter(({ condition }) => !condition)
    .map(typesOfValidator)
    .filter((types) => types !== undefined);
  if (firm.length === 0) {
    const possible = validators.flatMap((validator) => typesOfValidator(validator) ?? []);
    return possible.length > 0 ? commonTypes(possible, JSON_TYPES) : undefined;
  }
  const types = firm.reduce(commonTypes);
  if (types.length > 0) return types;
  throw new Error(
    `${label}: its validators are for different types, so no value can pass. Remove one, or give it { each: true }.`,
  );
}

function typesOfValidator({ builtIn, args }: PropertyValidator): JsonType[] | undefined {
  if (builtIn?.type) return [builtIn.type === 'date' ? 'string' : builtIn.type];
  return builtIn && statedTypes(builtIn.toKeywords(args ?? []) || {});
}

function isOnly(types: readonly JsonType[], type: JsonType): boolean {
  return types.includes(type) && types.every((other) => other === type || other === 'null');
}

function primitiveOf(type: unknown): JsonType[] | undefined {
  const name = PRIMITIVES.get(type) ?? JSON_TYPES.find((known) => known === type);
  return name && name !== 'object' && name !== 'array' ? [name] : undefined;
}
