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
import { parseLossless } from '../schema/json-schema/lossless.js';
import {
  admittingSelections,
  fieldPathsOf,
  selectFields,
} from '../schema/json-schema/selection.js';
import { memoize } from '../schema/memoize.js';
import type { InputSchema, OutputSchema } from '../schema/schema.js';
import { inputProperties } from './entry.js';
import type { ToolEntry } from './tool-entry.js';

const MAX_NAMED = 100;

const pathsOf = memoize((output: OutputSchema) => fieldPathsOf(output.json));

/** Gives a tool with `fields: true` the argument `fields`, which its handler never sees. */
export function withFieldChoice(tool: ToolEntry): ToolEntry {
  const { input, output } = tool;
  if ('fields' in { ...inputProperties(input), ...tool.options.args }) {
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

  return {
    ...tool,
    input: input
      ? { ...withChoice(input, choice), json: withFields(input.json) }
      : choiceAlone(choice),
    describe(wrapsOutput) {
      const { inputSchema, outputSchema, ...rest } = tool.describe(wrapsOutput);
      return {
        ...rest,
        inputSchema: withFields(inputSchema),
        outputSchema: isObject(outputSchema) ? admittingSelections(outputSchema) : outputSchema,
      };
    },
  };
}

/** The arguments that the app's guards and pipes see. */
export function ownArguments({ options }: ToolEntry, args: JsonObject): JsonObject {
  if (!options.fields) return args;
  const { fields: _fields, ...own } = args;
  return own;
}

/** The output for a call that chose fields. It selects from the shaped result, so it reveals nothing. */
export function chosenOutput(
  { options, output }: ToolEntry,
  { fields }: JsonObject,
): OutputSchema | undefined {
  if (!options.fields || !output || !isStringArray(fields) || fields.length === 0) return undefined;
  const paths = [...pathsOf(output)].filter(([name]) => fields.includes(name));
  const chosen = paths.map(([, path]) => path);
  return {
    ...output,
    async shape(result) {
      const verdict = await output.shape(result);
      return verdict.ok ? { ok: true, value: selectFields(verdict.value, chosen) } : verdict;
    },
  };
}

/**
 * Applies a call's choice to the result of a tool with no `output`. Nothing has checked the names,
 * so a block of text follows if one is not in the result.
 */
export function withChosenFields(
  { options, output }: ToolEntry,
  { fields }: JsonObject,
  result: McpToolResult,
): McpToolResult | undefined {
  if (!options.fields || output || result.isError) return undefined;
  if (!isStringArray(fields) || fields.length === 0) return undefined;
  const [first, ...rest] = result.content;
  const { structuredContent: structured } = result;
  const data =
    structured ??
    (first?.type === 'text'
      ? parseLossless(first.text, Infinity, { values: Infinity })
      : undefined);
  const text = (value: string): McpContent => ({ type: 'text', text: value });
  if (typeof data !== 'object' || data === null) {
    return {
      ...result,
      content: [
        ...result.content,
        text('"fields" was ignored: it cannot be applied to this result.'),
      ],
    };
  }
  const chosen = selectFields(
    data,
    fields.map((name) => name.split('.')),
  );
  const content = [
    text(wellFormed(JSON.stringify(chosen))),
    ...(first?.type === 'text' ? rest : result.content),
  ];
  const found = pathsIn(chosen);
  const missing = fields.filter((name) => !found.has(name));
  const known = missing.length > 0 ? [...pathsIn(data)].slice(0, MAX_NAMED) : [];
  if (known.length > 0) {
    content.push(
      text(
        `The result has no field ${missing.map(quote).join(', ')}. It has: ${known.join(', ')}.`,
      ),
    );
  }
  return { ...result, content, ...(structured !== undefined && { structuredContent: chosen }) };
}

/** The dotted names of all fields in a value. Arrays are passed through. */
function pathsIn(value: unknown, prefix = '', paths = new Set<string>()): Set<string> {
  if (Array.isArray(value)) for (const item of value) pathsIn(item, prefix, paths);
  for (const [key, member] of isObject(value) ? Object.entries(value) : []) {
    pathsIn(member, `${prefix}${key}.`, paths.add(prefix + key));
  }
  return paths;
}

function withChoice(input: InputSchema, choice: InputSchema): InputSchema {
  return {
    ...input,
    convert: ({ fields, ...own }, ...bounds) => ({
      ...input.convert(own, ...bounds),
      ...choice.convert(choiceArguments(fields), ...bounds),
    }),
    async validate({ fields, ...own }) {
      const verdict = await choice.validate(choiceArguments(fields));
      return verdict.ok ? input.validate(own) : verdict;
    },
  };
}

function choiceAlone(choice: InputSchema): InputSchema {
  return withChoice(
    {
      ...choice,
      convert: (own, ...rest) => pick(choice.convert(own, ...rest), []),
      validate: (value) => ({ ok: true, value }),
    },
    choice,
  );
}

function choiceArguments(fields: unknown): JsonObject {
  return fields === undefined ? {} : { fields };
}
