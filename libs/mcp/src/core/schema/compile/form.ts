import { isObject, isStringArray, type JsonObject, pick } from '../../protocol/json.js';
import { compileInput } from './compile.js';
import { withInclusiveBounds } from '../hosts/fit-for-hosts.js';
import { choicesOf, arrayOrEmpty, isUnion, statedTypes } from '../json-types.js';
import { memoize } from '../memoize.js';
import type { InputSchema, McpSchema, SchemaOptions } from '../schema.js';

const FORMATS: readonly unknown[] = ['email', 'uri', 'date', 'date-time'];

/**
 * Prepares an elicitation form. `json` has only the keywords that a `requestedSchema` allows, but
 * the answer is validated against all of `source`. Throws if the form is not flat.
 */
export function compileForm(source: McpSchema, options?: SchemaOptions): InputSchema {
  const input = compileInput(source, options);
  return { ...input, json: requestedSchema(input.json), headers: [] };
}

const requestedSchema = memoize((json: JsonObject): JsonObject => {
  const fields = Object.entries(json.properties ?? {});
  if (fields.length === 0 && (isUnion(json) || json.$ref)) {
    throw new Error('A form must list its fields under "properties": it cannot be a union.');
  }
  const properties = fields.map(([name, schema]): [string, JsonObject] => {
    const field = isObject(schema) && toField(withoutNull(schema));
    if (field) return [name, field];
    throw new Error(
      `A form must be flat, and its field "${name}" is not. Make it a string, a number, a boolean, an enum of strings or an array of such an enum.`,
    );
  });
  return {
    type: 'object',
    properties: Object.fromEntries(properties),
    ...pick(json, ['required']),
  };
});

// `null` is dropped from the schema, because a form's field is either filled in or left out.
function withoutNull(schema: JsonObject): JsonObject {
  const { anyOf, ...own } = schema;
  const options = arrayOrEmpty(anyOf).filter(
    (option) => !isObject(option) || option.type !== 'null',
  );
  const [only] = options;
  if (options.length === 1 && isObject(only) && !('const' in only)) return { ...only, ...own };
  return options.length > 0 ? { ...own, anyOf: options } : own;
}

function toField(schema: JsonObject): JsonObject | undefined {
  const labels = pick(schema, ['title', 'description']);
  if (schema.default !== undefined && schema.default !== null) labels.default = schema.default;
  const choices = toChoices(schema, 'oneOf');
  if (choices) return { type: 'string', ...labels, ...choices, ...pick(schema, ['enumNames']) };
  const [type, ...others] = statedTypes(schema)?.filter((name) => name !== 'null') ?? [];
  if (others.length > 0) return undefined;
  switch (type) {
    case 'string': {
      const format = FORMATS.includes(schema.format) ? pick(schema, ['format']) : {};
      return { type, ...labels, ...pick(schema, ['minLength', 'maxLength']), ...format };
    }
    case 'number':
      return { type, ...labels, ...pick(schema, ['minimum', 'maximum']) };
    case 'integer':
      return { type, ...labels, ...pick(withInclusiveBounds(schema), ['minimum', 'maximum']) };
    case 'boolean':
      return { type, ...labels };
    case 'array': {
      const options = isObject(schema.items) && toChoices(schema.items, 'anyOf');
      if (!options) return undefined;
      const items = options.enum ? { type: 'string', ...options } : options;
      return { type, ...labels, ...pick(schema, ['minItems', 'maxItems']), items };
    }
    default:
      return undefined;
  }
}

// Titled options are spelt `oneOf` in a single choice and `anyOf` in a multiple one.
function toChoices(schema: JsonObject, keyword: 'oneOf' | 'anyOf'): JsonObject | undefined {
  const options = arrayOrEmpty(schema.oneOf ?? schema.anyOf).filter(isObject);
  const values = (
    choicesOf(schema) ?? options.flatMap((option) => choicesOf(option) ?? [undefined])
  ).filter((value) => value !== null);
  if (values.length === 0 || !isStringArray(values)) return undefined;
  if (options.every(({ title }) => title === undefined)) return { enum: values };
  const titleOf = (value: string): unknown =>
    options.find((option) => choicesOf(option)?.includes(value))?.title ?? value;
  return { [keyword]: values.map((value) => ({ const: value, title: titleOf(value) })) };
}
