import { isObject, isStringArray, type JsonObject, pick } from '../protocol/json.js';
import { compileInput } from '../schema/compile/compile.js';
import {
  admittingSelections,
  fieldPathsOf,
  selectFields,
} from '../schema/json-schema/selection.js';
import { memoize } from '../schema/memoize.js';
import type { InputSchema, OutputSchema } from '../schema/schema.js';
import { inputProperties } from './entry.js';
import type { ToolEntry } from './tool-entry.js';

const pathsOf = memoize((output: OutputSchema) => fieldPathsOf(output.json));

/** Gives a tool with `fields: true` the argument `fields`, which its handler never sees. */
export function withFieldChoice(tool: ToolEntry): ToolEntry {
  const { input, output } = tool;
  if (!output) throw new Error('"fields" takes its choices from "output". Declare one.');
  if ('fields' in inputProperties(input)) {
    throw new Error('its input has "fields" already. Rename that, or remove the option "fields".');
  }
  const names = [...pathsOf(output).keys()];
  if (names.length === 0) throw new Error('"fields" needs an "output" that has properties.');
  const fields = {
    type: 'array',
    description: 'The fields to return. Default: all.',
    items: { type: 'string', enum: names },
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
