// The option `args` stands between the caller and a tool's input. Guards, validators and the handler
// know an argument only by its own name, so a source needs no code for the option.
import type { McpContext } from '../call/context.js';
import { isObject, isStringArray, type JsonObject, pick } from '../protocol/json.js';
import { withErrorPrefix } from '../protocol/rules.js';
import { checkerOf, typesOfKeyword } from '../schema/json-schema/checker.js';
import { converterOf } from '../schema/json-schema/convert.js';
import { headersOf } from '../schema/json-schema/headers.js';
import { statedTypes } from '../schema/json-types.js';
import type { InputSchema } from '../schema/schema.js';
import { toJson } from '../schema/output/to-json.js';
import type { McpArgumentOptions, ToolOptions } from './entry-options.js';
import { inputProperties, requiredProperties } from './entry.js';

type ArgumentOptions = NonNullable<ToolOptions['args']>;

/** What an argument's options may hold besides the keywords of JSON Schema. */
const NO_KEYWORD = /^(name|required|file|value|example|x-.*)$/;

export interface ArgumentShaping {
  /** The input, with the schema that is published. */
  readonly input: InputSchema;
  /** The published name of each argument that is renamed. */
  readonly names: ReadonlyMap<string, string>;
  /** Gives `convert` the arguments under their own names, and with the fixed values. */
  converter(convert: InputSchema['convert'], ctx: McpContext): InputSchema['convert'];
}

/** Whether the caller can't set the argument. */
export function isHidden(options: false | McpArgumentOptions | undefined): boolean {
  return options === false || (options !== undefined && 'value' in options);
}

/** The path of a problem as the caller knows it. */
export function publishedPath({ shaping }: { shaping?: ArgumentShaping }, path: string): string {
  return shaping ? path.replace(/^[^.[]+/, (name) => shaping.names.get(name) ?? name) : path;
}

export function shapeArguments(
  input: InputSchema | undefined,
  args: ArgumentOptions,
): ArgumentShaping {
  if (!input) throw new Error('"args" names its arguments, but it has none.');
  const own = inputProperties(input);
  const properties: JsonObject = {};
  const keywords: Record<string, JsonObject> = {};
  const demanded: string[] = [];
  const names = new Map<string, string>();
  const ownNames = new Map<string, string>();
  for (const key of new Set([...Object.keys(own), ...Object.keys(args)])) {
    const given = Object.hasOwn(args, key) ? args[key] : undefined;
    withErrorPrefix(`"args.${key}"`, () => checkOne(key, input, given));
    if (isHidden(given)) continue;
    const { name = key, required: demand, file: _file, ...rest } = given || {};
    if (ownNames.has(name)) throw new Error(`"args" gives two arguments the name "${name}".`);
    ownNames.set(name, key);
    names.set(key, name);
    keywords[name] = isStringArray(demand) ? { ...rest, required: demand } : rest;
    properties[name] = merged(own[key], keywords[name]);
    if (demand === true) demanded.push(name);
  }
  const required = requiredProperties(input).flatMap((key) => names.get(key) ?? []);
  const all = new Set([...required, ...demanded]);
  const json = { ...input.json, properties, required: all.size > 0 ? [...all] : undefined };
  const check = withErrorPrefix('"args"', () =>
    checkerOf({ ...pick(json, ['$schema', '$defs']), properties: keywords, required: demanded }),
  );
  const convert = converterOf(() => json, { dropsUndeclared: false, keepsBlanks: true });
  const ownName = (name: string): string => ownNames.get(name) ?? name;
  const ownPath = ([first = '', ...rest]: readonly string[]): string[] => [ownName(first), ...rest];
  const headers = headersOf(json).map(({ name, path }) => ({ name, path: ownPath(path) }));

  return {
    input: { ...input, json, headers },
    names,
    converter: (convertOwn, ctx) => (sent, maxDepth, maxValues, losses) => {
      const given = Object.entries(convert(sent, maxDepth, maxValues)).filter(([name]) => {
        const isTaken = Object.hasOwn(args, name) && !ownNames.has(name);
        if (isTaken) losses?.push({ kind: 'undeclared', keys: [name], isPublished: true });
        return !isTaken;
      });
      const renamed = Object.fromEntries(given.map(([name, value]) => [ownName(name), value]));
      const complete = { ...renamed, ...fixedValues(args, ctx) };
      const converted = convertOwn(complete, maxDepth, maxValues, losses);
      const kept = given.filter(([name]) => Object.hasOwn(converted, ownName(name)));
      for (const { path, message } of check(Object.fromEntries(kept))) {
        losses?.push({ kind: 'invalid', keys: [path], message, isPublished: true });
      }
      return converted;
    },
  };
}

function checkOne(key: string, input: InputSchema, given?: false | McpArgumentOptions): void {
  const declared = Object.keys(inputProperties(input));
  const { additionalProperties, properties } = input.json;
  if (!declared.includes(key) && properties && !additionalProperties) {
    throw new Error(`there is no such argument. Use one of: ${declared.join(', ')}.`);
  }
  const isRequired = requiredProperties(input).includes(key);
  if (given === false && isRequired) {
    throw new Error('a required argument cannot be hidden. Give it { value }.');
  }
  if (!given) return;
  if (given.file) throw new Error("only the body of a route's request can hold a file.");
  if (given.required === false && isRequired) {
    throw new Error('a required argument cannot be made optional. Give it { value }.');
  }
  if ('value' in given && (given.value === undefined || Object.keys(given).length > 1)) {
    throw new Error('"value" must be defined, and stand alone, since the argument is hidden.');
  }
  checkKeywords(Object.keys(given), Object(merged(inputProperties(input)[key], given)));
}

/** JSON Schema ignores a keyword that is misspelt, or is for another type, so it would limit nothing. */
function checkKeywords(keywords: readonly string[], schema: JsonObject): void {
  const stated = statedTypes(schema)?.map((type) => (type === 'integer' ? 'number' : type));
  for (const keyword of keywords.filter((each) => !NO_KEYWORD.test(each))) {
    const types = typesOfKeyword(keyword);
    if (!types) throw new Error(`"${keyword}" is neither an option nor a keyword of JSON Schema.`);
    if (stated && types.length > 0 && !stated.some((type) => types.includes(type))) {
      throw new Error(
        `"${keyword}" does not limit a ${stated.join(' or ')}. Add the right "type".`,
      );
    }
  }
}

/** The keywords of a nested value add to its schema too. */
function merged(schema: unknown, keywords: unknown): unknown {
  if (!isObject(schema) || !isObject(keywords)) return keywords;
  const members = Object.entries(keywords).map(([key, each]) => [key, merged(schema[key], each)]);
  return { ...schema, ...Object.fromEntries(members) };
}

function fixedValues(args: ArgumentOptions, ctx: McpContext): JsonObject {
  const values: JsonObject = {};
  for (const [key, given] of Object.entries(args)) {
    if (!given || !('value' in given)) continue;
    const isComputed = typeof given.value === 'function';
    const value: unknown = typeof given.value === 'function' ? given.value(ctx) : given.value;
    // A filter that is missing would match every record.
    if (isComputed && ((value ?? '') === '' || value instanceof Promise)) {
      Promise.resolve(value).catch(() => {});
      throw new Error(
        `"args.${key}.value" gave no value. It must be synchronous, and runs before the guards, so the caller must come from "auth".`,
      );
    }
    values[key] = toJson(value);
  }
  return values;
}
