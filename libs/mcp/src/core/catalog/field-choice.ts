import type { McpContent, McpToolResult } from '../protocol/content.js';
import {
  isObject,
  isStringArray,
  type JsonObject,
  pick,
  quote,
  wellFormed,
} from '../protocol/json.js';
import { compileInput } from '../schema/compile/compile.js';
import { parseLossless } from '../schema/json-schema/convert.js';
import {
  admittingSelections,
  fieldPathsOf,
  selectFields,
} from '../schema/json-schema/selection.js';
import { memoize } from '../schema/memoize.js';
import type { InputSchema, OutputSchema } from '../schema/schema.js';
import { inputProperties, redescribed } from './entry.js';
import type { ToolEntry } from './tool-entry.js';

const MAX_NAMED = 100;

const pathsOf = memoize((output: OutputSchema) => fieldPathsOf(output.json));

/** Gives a tool with `fields: true` the argument `fields`, which its handler never sees. */
export function withFieldChoice(tool: ToolEntry): ToolEntry {
  const { input, output, options } = tool;
  if (!options.fields) return tool;
  if ('fields' in { ...inputProperties(input), ...options.args }) {
    throw new Error('its input has "fields" already. Give it the option "fields: false".');
  }
  const names = output && [...pathsOf(output).keys()];
  if (names?.length === 0) throw new Error('"fields" needs an "output" that has properties.');
  const fields = {
    type: 'array',
    description: `The fields to return${names ? '' : ', such as id or owner.name'}. Default: all.`,
    items: { type: 'string', ...(names && { enum: names }) },
    ...(!names && { maxItems: MAX_NAMED }),
  };
  const withFields = (schema: unknown): JsonObject => {
    const { properties, ...rest } = isObject(schema) ? schema : {};
    return { ...rest, properties: { ...Object(properties), fields } };
  };
  const choice = compileInput(withFields({ type: 'object' }));
  const json = withFields(input?.json ?? choice.json);
  const choosing = { ...tool, input: { ...withChoice(input, choice), json } };
  return redescribed(choosing, ({ inputSchema, outputSchema, ...rest }) => ({
    ...rest,
    inputSchema: withFields(inputSchema),
    outputSchema: isObject(outputSchema) ? admittingSelections(outputSchema) : outputSchema,
  }));
}

/** The arguments that the app's guards and pipes see. */
export function ownArguments({ options }: ToolEntry, args: JsonObject): JsonObject {
  if (!options.fields) return args;
  const { fields: _fields, ...own } = args;
  return own;
}

/** Applies a call's choice to its result. That is masked and shaped already, so it reveals nothing. */
export function withChosenFields(
  { options, output }: ToolEntry,
  fields: unknown,
  result: McpToolResult,
): McpToolResult {
  if (!isStringArray(fields) || fields.length === 0) return result;
  if (!options.fields || result.isError) return result;
  if (!output) return withNamedFields(fields, result);
  const paths = fields.map((name) => pathsOf(output).get(name) ?? [name]);
  // A handler's own text speaks of the whole output, so the chosen fields' JSON takes its place.
  return {
    ...result,
    content: [],
    structuredContent: selectFields(result.structuredContent, paths),
  };
}

/** With no `output`, nothing has checked the names, so a block of text follows if one is not there. */
function withNamedFields(fields: readonly string[], result: McpToolResult): McpToolResult {
  const { content: blocks, structuredContent: structured } = result;
  const [first, ...rest] = blocks;
  const isText = first?.type === 'text';
  const data = structured ?? (isText && parseLossless(first.text));
  if (typeof data !== 'object' || data === null) {
    const ignored = text('"fields" was ignored: it cannot be applied to this result.');
    return { ...result, content: [...blocks, ignored] };
  }
  const paths = fields.map((name) => name.split('.'));
  const chosen = selectFields(data, paths);
  const content = [text(wellFormed(JSON.stringify(chosen))), ...(isText ? rest : blocks)];
  const found = pathsIn(chosen);
  const missing = fields.filter((name) => !found.has(name)).map(quote);
  const known = missing.length > 0 ? [...pathsIn(data)].slice(0, MAX_NAMED) : [];
  if (known.length > 0)
    content.push(
      text(`The result has no field ${missing.join(', ')}. It has: ${known.join(', ')}.`),
    );
  return { ...result, content, ...(structured !== undefined && { structuredContent: chosen }) };
}

function text(value: string): McpContent {
  return { type: 'text', text: value };
}

/** The dotted names of all fields in a value. Arrays are passed through. */
function pathsIn(value: unknown, prefix = '', paths = new Set<string>()): Set<string> {
  if (Array.isArray(value)) for (const item of value) pathsIn(item, prefix, paths);
  for (const [key, member] of isObject(value) ? Object.entries(value) : []) {
    pathsIn(member, `${prefix}${key}.`, paths.add(prefix + key));
  }
  return paths;
}

function withChoice(input: InputSchema | undefined, choice: InputSchema): InputSchema {
  const only = (fields: unknown): JsonObject => (fields === undefined ? {} : { fields });
  return {
    ...(input ?? choice),
    convert: ({ fields, ...own }, ...bounds) => ({
      // With no input, every other argument is reported as undeclared.
      ...(input ? input.convert(own, ...bounds) : pick(choice.convert(own, ...bounds), [])),
      ...choice.convert(only(fields), ...bounds),
    }),
    async validate({ fields, ...own }) {
      const verdict = await choice.validate(only(fields));
      return verdict.ok ? (input?.validate(own) ?? { ok: true, value: own }) : verdict;
    },
  };
}
