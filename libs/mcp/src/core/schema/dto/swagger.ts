// Reads what @nestjs/swagger and its CLI plugin leave on a class, without importing either.
import 'reflect-metadata';
import { isObject, type JsonObject, pick } from '../../protocol/json.js';
import { arrayOrEmpty, UNIONS } from '../json-types.js';
import { type DtoClass, isClass, lineageOf } from '../schema.js';
import { enumValues } from './built-ins.js';

/** What Swagger's metadata says of a value. */
export interface Documented {
  /** A class, or the name of a JSON type. */
  readonly type?: unknown;
  readonly items?: Documented;
  readonly keywords: JsonObject;
  readonly isOptional?: boolean;
  readonly isNullable?: boolean;
  readonly isReadOnly?: boolean;
  readonly isWriteOnly?: boolean;
}

export const UNDOCUMENTED: Documented = { keywords: {} };

const FACTORY = '_OPENAPI_METADATA_FACTORY';

const OF_TEXT = ['format', 'pattern', 'minLength', 'maxLength'];
const OF_ITEMS = [...OF_TEXT, 'minimum', 'maximum', 'multipleOf'];
const OF_SIZE = ['minItems', 'maxItems', 'uniqueItems', 'minProperties', 'maxProperties'];
const OF_PROPERTY = ['title', 'description', 'default', 'deprecated', ...OF_SIZE];
const SUBSCHEMAS = ['additionalProperties', ...UNIONS];
const OF_VALUE = [...OF_ITEMS, 'exclusiveMinimum', 'exclusiveMaximum', ...SUBSCHEMAS, 'enum'];

// Only these options are taken from the CLI plugin. It copies the others from the validators, which
// we read directly and more exactly.
const FROM_TYPES = ['type', 'isArray', 'enum', 'required', 'nullable', 'readOnly'];
const FROM_PLUGIN = [...FROM_TYPES, 'description', 'example', 'examples', 'deprecated'];

export function documentedProperties(type: DtoClass): Map<string, Documented> {
  const options = new Map<string, JsonObject>();
  const add = (key: string, found: JsonObject): unknown =>
    options.set(key, { ...options.get(key), ...found });
  for (const owner of lineageOf(type)) {
    for (const [key, found] of Object.entries(pluginMetadataOf(owner))) {
      if (isObject(found)) add(key, pick(found, FROM_PLUGIN));
    }
  }
  const listed: unknown = Reflect.getMetadata('swagger/apiModelPropertiesArray', type.prototype);
  for (const key of arrayOrEmpty(listed).map((entry) => String(entry).slice(1))) {
    const found: unknown = Reflect.getMetadata('swagger/apiModelProperties', type.prototype, key);
    if (isObject(found)) add(key, found);
  }
  return new Map(Array.from(options, ([key, found]) => [key, toDocumented(found)]));
}

/** Whether `@ApiHideProperty()` is on `key` in this very class. */
export function hidesItself(owner: DtoClass, key: string): boolean {
  return Reflect.hasOwnMetadata('swagger/apiModelPropertyHidden', owner.prototype, key);
}

/** Whether `@ApiProperty()` or the CLI plugin documents `key` in this very class. */
export function documentsItself(owner: DtoClass, key: string): boolean {
  return (
    Reflect.hasOwnMetadata('swagger/apiModelProperties', owner.prototype, key) ||
    Object.hasOwn(pluginMetadataOf(owner), key)
  );
}

export function pluginMetadataOf(owner: DtoClass): JsonObject {
  const factory: unknown = Object.hasOwn(owner, FACTORY) && Reflect.get(owner, FACTORY);
  const generated: unknown = typeof factory === 'function' && factory.call(owner);
  return isObject(generated) ? generated : {};
}

/** Reads the metadata as an array's. Even without `isArray`, `type` and `enum` describe the items. */
export function asArray(documented: Documented): Documented {
  if (documented.type === 'array') return documented;
  const { type, keywords } = documented;
  return {
    type: 'array',
    items: { type, keywords: pick(keywords, [...OF_ITEMS, 'enum']) },
    keywords: pick(keywords, [...OF_PROPERTY, 'examples']),
  };
}

function toDocumented(options: JsonObject): Documented {
  const { type, items, keywords } = describeValue(options);
  const examples = options.example === undefined ? options.examples : [options.example];
  for (const name of OF_PROPERTY) if (options[name] !== undefined) keywords[name] = options[name];
  if (arrayOrEmpty(examples).length > 0) keywords.examples = examples;
  return {
    type,
    items,
    keywords,
    isOptional: options.required === false || options.selfRequired === false,
    isNullable: options.nullable === true,
    isReadOnly: options.readOnly === true,
    isWriteOnly: options.writeOnly === true,
  };
}

function describeValue(options: JsonObject): Documented {
  const type = unwrap(options.type);
  const { items, properties } = options;
  if (Array.isArray(type) || options.isArray === true || type === 'array' || type === Array) {
    // `@ApiProperty()` has already turned the outer pair of brackets of `[[Cell]]` into `isArray`.
    const isUnwrapped = Array.isArray(options.type) && options.isArray === true;
    const named: unknown = Array.isArray(type) && !isUnwrapped ? type[0] : type;
    const element = named === 'array' || named === Array ? undefined : named;
    const inherited = { ...pick(options, [...OF_ITEMS, 'enum']), type: element };
    const item = describeValue({ ...inherited, ...(isObject(items) && items) });
    return { type: 'array', items: item, keywords: {} };
  }
  const keywords: JsonObject = {};
  for (const name of OF_VALUE) {
    const said = options[name] === undefined ? undefined : keywordOf(name, options);
    if (said !== undefined) keywords[name] = said;
  }
  if (isObject(type)) return { type: inlineClass(type), keywords };
  if (!isObject(properties) || options.additionalProperties) return { type, keywords };
  return { type: inlineClass(properties, arrayOrEmpty(options.required)), keywords };
}

/** What an option of a single value says in JSON Schema, if anything. */
function keywordOf(name: string, options: JsonObject): unknown {
  const said = options[name];
  if (OF_ITEMS.includes(name)) return said;
  if (SUBSCHEMAS.includes(name)) return isSelfContained(said) ? said : undefined;
  if (name === 'exclusiveMinimum' || name === 'exclusiveMaximum') {
    // OpenAPI 3.0 makes `exclusiveMinimum` a flag on `minimum`.
    const limit = said === true ? options[name.replace('exclusiveM', 'm')] : said;
    return typeof limit === 'number' ? limit : undefined;
  }
  // Apps write `enum: [First, Second]` for a union of enums, though Swagger does not read it so.
  const choices = enumValues(unwrap(said))
    .flatMap((choice) => (isObject(choice) ? enumValues(choice) : [choice]))
    .filter((choice) => choice !== null);
  return choices.length > 0 ? [...new Set(choices)] : undefined;
}

// A lazy type or enum is an arrow function, or a plain one that takes its name from the option's key,
// which a bundler keeps.
export function unwrap(value: unknown): unknown {
  if (typeof value !== 'function' || (isClass(value) && value.name !== 'type')) return value;
  return Reflect.apply(value, undefined, []);
}

// A schema with a `$ref` is unusable: it points into the OpenAPI document, which MCP clients lack.
export function isSelfContained(value: unknown): boolean {
  if (typeof value === 'function') return false;
  if (typeof value !== 'object' || value === null) return value !== undefined;
  return !('$ref' in value) && Object.values(value).every(isSelfContained);
}

/** Makes a class for an object type that was written inline, and so has none. */
function inlineClass(properties: JsonObject, required?: readonly unknown[]): DtoClass {
  class Inline {}
  for (const [key, own] of Object.entries(properties)) {
    const options = { required: required?.includes(key), ...(isObject(own) && own) };
    Reflect.defineMetadata('swagger/apiModelProperties', options, Inline.prototype, key);
  }
  const keys = Object.keys(properties).map((key) => `:${key}`);
  Reflect.defineMetadata('swagger/apiModelPropertiesArray', keys, Inline.prototype);
  return Inline;
}
