import { createHash } from 'node:crypto';
import { isObject, type JsonObject, pick } from '../../protocol/json.js';
import type { Direction, DtoClass } from '../schema.js';
import { enforce } from '../json-schema/enforced.js';
import { readingHints } from '../json-schema/schema-shape.js';
import { arrayOrEmpty, isAnnotation, UNIONS } from '../json-types.js';
import { type Field, fieldsOf, propertiesOf, takesEmptyText } from './fields.js';
import { filterKeywords, keywordsOf, mergeKeywords } from './keywords.js';
import type { Union, ValueType } from './value-type.js';
import { BIGINT } from './validate.js';

/** How the classes of one schema are seen. A route's pipes see them in a way of their own. */
export interface DtoView {
  /** Gives the same list each time, by which a class is known again. */
  fieldsOf(type: DtoClass): readonly Field[];
  /** The schema of a class that has no fields, which is otherwise an error. */
  describeOpaque?(type: DtoClass, cause: Error): JsonObject;
  /** The view of the classes inside a field that has no `@ValidateNested()`. */
  readonly unchecked?: DtoView;
}

/** Related entities reach each other on exponentially many paths, so their copies are limited. */
const MAX_COPIES = 200;

/**
 * The JSON Schema of a DTO, or with `[Dto]` of an array of it. A class goes under `$defs` if it is
 * recursive, or past `MAX_COPIES`.
 */
export function publishDto(type: DtoClass | [DtoClass], seenAs: Direction | DtoView): JsonObject {
  const view = typeof seenAs === 'string' ? { fieldsOf: fieldsOf[seenAs] } : seenAs;
  const publisher = new Publisher();
  const { names, definitions } = publisher;
  const schema = publisher.dto(Array.isArray(type) ? type[0] : type, view);
  const root = Array.isArray(type)
    ? { type: 'array', items: schema }
    : (definitions.get(view.fieldsOf(type)) ?? schema);
  if (names.size === 0) return root;
  const entries = [...names].map(([fields, name]) => [name, definitions.get(fields)]);
  return { ...root, $defs: Object.fromEntries(entries) };
}

class Publisher {
  readonly definitions = new Map<readonly Field[], JsonObject>();
  readonly names = new Map<readonly Field[], string>();
  /** The classes that have been met, and whether their schema is still being made. */
  private readonly isOpen = new Map<readonly Field[], boolean>();
  private copies = 0;

  dto(type: DtoClass, view: DtoView, label = type.name, mayBeEmpty = false): JsonObject {
    const fields = view.fieldsOf(type);
    if (this.isOpen.get(fields) || this.definitions.has(fields)) return this.reference(fields);
    const hidesAny = (): boolean => propertiesOf(type).some(({ isHidden }) => isHidden);
    if (fields.length === 0 && !mayBeEmpty && !hidesAny()) {
      if (view.describeOpaque) return view.describeOpaque(type, showsNothing(type, label));
      throw showsNothing(type, label);
    }
    const isShared = this.isOpen.has(fields) && ++this.copies > MAX_COPIES;
    this.isOpen.set(fields, true);
    const members = fields.map((each) => [each.name, this.field(each, view)]);
    this.isOpen.set(fields, false);
    const required = fields.filter(({ isOptional }) => !isOptional).map(({ name }) => name);
    const properties = Object.fromEntries(members);
    const schema = { type: 'object', properties, ...(required.length > 0 && { required }) };
    if (!this.names.has(fields) && !isShared) return schema;
    this.definitions.set(fields, schema);
    return this.reference(fields);
  }

  private reference(fields: readonly Field[]): JsonObject {
    let name = this.names.get(fields) ?? definitionName(fields);
    while (!this.names.has(fields) && [...this.names.values()].includes(name)) name += '_';
    this.names.set(fields, name);
    return { $ref: `#/$defs/${name}` };
  }

  private field(field: Field, view: DtoView): JsonObject {
    const inner = field.property.nested ? view : (view.unchecked ?? view);
    const own = this.value(field.value, field, inner);
    if (field.default !== undefined) own.default = field.default;
    const schema = field.isNullable ? orNull(own) : own;
    if (field.enforced) enforce(schema, field.enforced);
    if (field.direction === 'input' && (field.transform || field.isOptional)) {
      const isRewritten = field.transform !== undefined;
      readingHints.set(schema, { isRewritten, takesEmptyText: () => takesEmptyText(field) });
    }
    return schema;
  }

  private value(value: ValueType, field: Field, view: DtoView): JsonObject {
    const schema = mergeKeywords([this.structure(value, field, view), keywordsOf(value, field)]);
    if (Array.isArray(schema.enum) && schema.enum.length === 0) {
      throw new Error(`${field.property.label}: its lists of allowed values have none in common.`);
    }
    return schema;
  }

  private structure(value: ValueType, field: Field, view: DtoView): JsonObject {
    switch (value.kind) {
      case 'json':
        return { type: value.types.length > 1 ? value.types : value.types[0] };
      case 'date':
        return { type: 'string', format: 'date-time' };
      case 'bigint':
        return { type: 'string', pattern: BIGINT.source };
      case 'array':
      case 'set':
        return { type: 'array', items: this.value(value.item, field, view) };
      case 'map':
        return { type: 'object', additionalProperties: this.value(value.item, field, view) };
      case 'dto':
        return this.dto(value.type, view, field.property.label);
      case 'union':
        return { anyOf: this.variants(value, view) };
    }
  }

  private variants({ tag, variants }: Union, view: DtoView): JsonObject[] {
    return [...variants].map(([name, type]) => {
      const variant = this.dto(type, view, type.name, true);
      const { [tag]: own, ...others } = isObject(variant.properties) ? variant.properties : {};
      const described = pick(isObject(own) ? own : {}, ['description']);
      const properties = { [tag]: { type: typeof name, enum: [name], ...described }, ...others };
      const required = [...new Set([tag, ...arrayOrEmpty(variant.required)])];
      return { ...variant, type: 'object', properties, required };
    });
  }
}

// A recursive class is named after its fields, because a bundler may change its own name.
function definitionName(fields: readonly Field[]): string {
  const described = fields.map((field) => {
    const { name, isOptional, value } = field;
    return [name, isOptional, value.types, keywordsOf(value, field)];
  });
  return `Type_${createHash('sha256').update(JSON.stringify(described)).digest('hex').slice(0, 6)}`;
}

function orNull(schema: JsonObject): JsonObject {
  const isComposed = ['const', 'not', 'if', ...UNIONS].some((key) => key in schema);
  if (schema.type === undefined || isComposed) {
    const demands = filterKeywords(schema, (keyword) => !isAnnotation(keyword));
    return { anyOf: [demands, { type: 'null' }], ...filterKeywords(schema, isAnnotation) };
  }
  const choices = Array.isArray(schema.enum) && { enum: [...new Set([...schema.enum, null])] };
  return { ...schema, type: [...new Set([schema.type, 'null'].flat())], ...choices };
}

function showsNothing(type: DtoClass, label: string): Error {
  const remedy = 'Add @McpField() or a validator to each of its properties';
  return new Error(
    label === type.name
      ? `${type.name} shows no properties at run time. ${remedy}.`
      : `${label}: its class ${type.name} shows no properties at run time. ${remedy}, or say what it is in JSON with @McpField({ type }).`,
  );
}
