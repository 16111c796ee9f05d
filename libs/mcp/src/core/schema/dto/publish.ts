import { createHash } from 'node:crypto';
import { settleEmptyText } from '../json-schema/empty-text.js';
import { memoize } from '../memoize.js';
import { markRewritten } from '../json-schema/rewrites.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { takesEmptyText } from './empty-text.js';
import { propertiesOf } from './properties.js';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { arrayOrEmpty } from '../json-types.js';
import type { DtoClass } from '../schema.js';
import { keywordsOf } from './value-keywords.js';
import type { Direction } from '../dto-class.js';
import { fieldsOf, type Field } from './fields.js';
import { filterKeywords, isAnnotation, mergeKeywords } from './keywords.js';
import { BIGINT, readerOf } from './read.js';
import type { Union, ValueType } from './value-type.js';

/** Stands in where a DTO shows too little at run time, which is otherwise an error. */
export interface Leniency {
  fieldsOf(type: DtoClass): readonly Field[];
  /** The schema of a class that has no fields. */
  describeOpaque(type: DtoClass, cause: Error): JsonObject;
  /** What applies to the classes inside a field. */
  inside(field: Field): Leniency;
  /** Notes on a field's schema what is checked of it. */
  mark(schema: JsonObject, type: DtoClass, field: Field): void;
}

/** Related entities reach each other on exponentially many paths, so their copies are limited. */
const MAX_COPIES = 200;

/** The JSON Schema of a DTO. A class goes under `$defs` if it is recursive, or past `MAX_COPIES`. */
export function publishDto(type: DtoClass, direction: Direction, leniency?: Leniency): JsonObject {
  const publisher = new Publisher(direction, leniency);
  const schema = publisher.dto(type, type.name);
  return publisher.withDefinitions(publisher.inline(type, schema));
}

/** The JSON Schema of an output that is an array of a DTO. */
export function publishDtoList(type: DtoClass): JsonObject {
  const publisher = new Publisher('output');
  return publisher.withDefinitions({ type: 'array', items: publisher.dto(type, type.name) });
}

/** What is checked of a class differs by leniency, so each leniency shares a definition of its own. */
const keysUnder = memoize((_leniency: Leniency) => memoize((_type: DtoClass) => ({})));

class Publisher {
  private readonly open = new Set<DtoClass>();
  private readonly published = new Set<DtoClass>();
  private copies = 0;
  private readonly names = new Map<object, string>();
  private readonly definitions = new Map<object, JsonObject>();

  constructor(
    private readonly direction: Direction,
    private leniency?: Leniency,
  ) {}

  dto(type: DtoClass, label: string, mayBeEmpty = false): JsonObject {
    if (this.open.has(type) || this.definitions.has(type)) return this.reference(type);
    const sharedKey = this.leniency ? keysUnder(this.leniency)(type) : type;
    if (this.definitions.has(sharedKey)) return this.reference(type, sharedKey);
    const fields = this.fieldsOf(type);
    const hidesAny = (): boolean => propertiesOf(type).some(({ isHidden }) => isHidden);
    if (fields.length === 0 && !mayBeEmpty && !hidesAny()) {
      if (this.leniency) return this.leniency.describeOpaque(type, showsNothing(type, label));
      throw showsNothing(type, label);
    }
    // The reader is built now, so that a faulty keyword fails the boot and not the first call.
    if (this.direction === 'input' && !this.leniency) readerOf(type);
    const isShared = this.published.has(type) && ++this.copies > MAX_COPIES;
    this.published.add(type);
    this.open.add(type);
    const properties = Object.fromEntries(
      fields.map((field) => [field.name, this.field(type, field)]),
    );
    this.open.delete(type);
    const required = fields.filter(({ isOptional }) => !isOptional).map(({ name }) => name);
    const schema = { type: 'object', properties, ...(required.length > 0 && { required }) };
    if (!this.names.has(type) && !isShared) return schema;
    const key = this.names.has(type) ? type : sharedKey;
    this.definitions.set(key, schema);
    return this.reference(type, key);
  }

  inline(type: DtoClass, schema: JsonObject): JsonObject {
    return this.definitions.get(type) ?? schema;
  }

  withDefinitions(root: JsonObject): JsonObject {
    if (this.names.size === 0) return root;
    const entries = [...this.names].map(([key, name]) => [name, this.definitions.get(key)]);
    return { ...root, $defs: Object.fromEntries(entries) };
  }

  private fieldsOf(type: DtoClass): readonly Field[] {
    return this.leniency?.fieldsOf(type) ?? fieldsOf[this.direction](type);
  }

  private reference(type: DtoClass, key: object = type): JsonObject {
    if (!this.names.has(key)) {
      let name = definitionName(this.fieldsOf(type));
      while ([...this.names.values()].includes(name)) name += '_';
      this.names.set(key, name);
    }
    return { $ref: `#/$defs/${this.names.get(key)}` };
  }

  private field(type: DtoClass, field: Field): JsonObject {
    const { leniency } = this;
    this.leniency = leniency?.inside(field);
    const schema = mergeKeywords([this.value(field.value, field), { default: field.default }]);
    this.leniency = leniency;
    const published = field.isNullable ? orNull(schema) : schema;
    if (this.direction === 'output') return published;
    leniency?.mark(published, type, field);
    if (transformerMetadataOf.input(type).transformerOf(field.property.key))
      markRewritten(published);
    if (field.isOptional) {
      const canBeEmpty = takesEmptyText(type, field);
      if (canBeEmpty !== undefined) settleEmptyText(published, canBeEmpty);
    }
    return published;
  }

  private value(value: ValueType, field: Field): JsonObject {
    const schema = mergeKeywords([this.structure(value, field), keywordsOf(value, field)]);
    if (Array.isArray(schema.enum) && schema.enum.length === 0) {
      throw new Error(`${field.property.label}: its lists of allowed values have none in common.`);
    }
    return schema;
  }

  private structure(value: ValueType, field: Field): JsonObject {
    switch (value.kind) {
      case 'json':
        return { type: value.types.length > 1 ? value.types : value.types[0] };
      case 'date':
        return { type: 'string', format: 'date-time' };
      case 'bigint':
        return { type: 'string', pattern: BIGINT.source };
      case 'array':
      case 'set':
        return { type: 'array', items: this.value(value.item, field) };
      case 'map':
        return { type: 'object', additionalProperties: this.value(value.item, field) };
      case 'dto':
        return this.dto(value.type, field.property.label);
      case 'union':
        return {
          anyOf: [...value.variants].map(([name, type]) => this.variant(value, name, type)),
        };
    }
  }

  private variant({ tag }: Union, name: unknown, type: DtoClass): JsonObject {
    const schema = this.dto(type, type.name, true);
    const { [tag]: own, ...others } = isObject(schema.properties) ? schema.properties : {};
    const described = filterKeywords(
      isObject(own) ? own : {},
      (keyword) => keyword === 'description',
    );
    return {
      ...schema,
      type: 'object',
      properties: { [tag]: { type: typeof name, enum: [name], ...described }, ...others },
      required: [...new Set([tag, ...arrayOrEmpty(schema.required)])],
    };
  }
}

// A recursive class is named after its fields, because a bundler may change its own name.
function definitionName(fields: readonly Field[]): string {
  const described = fields.map((field) => [
    field.name,
    field.isOptional,
    field.value.types,
    keywordsOf(field.value, field),
  ]);
  return `Type_${createHash('sha256').update(JSON.stringify(described)).digest('hex').slice(0, 6)}`;
}

function orNull(schema: JsonObject): JsonObject {
  const isComposed = ['const', 'not', 'allOf', 'anyOf', 'oneOf', 'if'].some((key) => key in schema);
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
