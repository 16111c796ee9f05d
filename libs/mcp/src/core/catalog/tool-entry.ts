import { isObject, type JsonObject } from '../protocol/json.js';
import { compileOutput } from '../schema/compile/compile.js';
import { fitForHosts, type HostFinding, toolFindings } from '../schema/hosts/fit-for-hosts.js';
import { embedded } from '../schema/json-schema/references.js';
import type { OutputSchema } from '../schema/schema.js';
import { type ArgumentShaping, shapeArguments } from './argument-options.js';
import type { McpToolAnnotations, ToolOptions } from './entry-options.js';
import { baseDescription, baseEntry, type Entry, inputProperties, type Origin } from './entry.js';

const NO_ARGUMENTS = { type: 'object', properties: {} };

export interface ToolEntry extends Entry {
  readonly options: ToolOptions;
  readonly output: OutputSchema | undefined;
  /** There if it has the option `args`. */
  readonly shaping: ArgumentShaping | undefined;
  /** All that the table of host rules found in it, whether or not it is listed in a safe form. */
  readonly findings: readonly HostFinding[];
}

export function toolEntry(
  options: ToolOptions & { name: string },
  origin: Origin,
  server: string,
): ToolEntry {
  const { title, annotations } = options;
  const base = baseEntry(options, origin);
  const output = options.output && compileOutput(options.output);
  const shaping = options.args && shapeArguments(base.input, options.args);
  const input = shaping?.input ?? base.input;
  const listedInput = fitForHosts.input(input?.json ?? NO_ARGUMENTS);
  const listedOutput = output && fitForHosts.output(output.json);
  const [inputSchema, outputSchema] = [listedInput.json, listedOutput?.json];
  const findings = toolFindings(options, server).concat(
    listedInput.findings,
    listedOutput?.findings ?? [],
  );

  return {
    kind: 'tool',
    output,
    shaping,
    findings,
    describe: (wrapsOutput) => ({
      ...baseDescription(options),
      inputSchema: wrapsOutput ? withObjectProperties(inputSchema) : inputSchema,
      outputSchema: outputSchema && (wrapsOutput ? asObjectSchema(outputSchema) : outputSchema),
      // Some hosts read a title only there.
      annotations: title === undefined ? annotations : { title, ...annotations },
    }),
    // Last, because adding to a spread object is slow enough to show in a boot of many tools.
    ...base,
    input,
  };
}

/**
 * The hints of an operation that `reads`, or that `replaces` a record. Any other write may destroy
 * data or not, so hosts are left to assume that it does.
 */
export function annotationsOf(
  reads: boolean,
  given: McpToolAnnotations = {},
  replaces = false,
): McpToolAnnotations {
  const { readOnlyHint = reads && !given.destructiveHint } = given;
  if (readOnlyHint) return { readOnlyHint, destructiveHint: false, ...given };
  return {
    readOnlyHint,
    ...(replaces && { destructiveHint: true, idempotentHint: true }),
    ...given,
  };
}

/** Whether structured output can stand as it is where it must be an object. Mirrors `asObjectSchema`. */
export function isObjectOutput(tool: ToolEntry, value: unknown): boolean {
  return tool.output ? isOfObject(tool.output.json) : isObject(value);
}

export function isOfObject({ type, nullable }: JsonObject): boolean {
  return type === 'object' && nullable !== true;
}

function asObjectSchema(schema: JsonObject): JsonObject {
  if (isOfObject(schema)) return withObjectProperties(schema);
  const { $schema, inner: result } = embedded(schema, '#/properties/result');
  return { $schema, type: 'object', properties: { result }, required: ['result'] };
}

/** Versions that wrap output also take only an object as a property's schema, where JSON Schema has booleans. */
function withObjectProperties(schema: JsonObject): JsonObject {
  const properties = Object.entries(isObject(schema.properties) ? schema.properties : {});
  if (properties.every(([, each]) => isObject(each))) return schema;
  const spelt = (each: unknown): unknown => (each === true ? {} : each || { not: {} });
  return {
    ...schema,
    properties: Object.fromEntries(properties.map(([name, each]) => [name, spelt(each)])),
  };
}

const ROUTE = String.raw`(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|SEARCH|ALL) /\S*`;

/** An undescribed route's tool gets `GET /users` or `Users: find all (GET /users)`. */
const GENERATED = new RegExp(String.raw`^(${ROUTE}|[\p{L}\p{N}: ]+ \(${ROUTE}\))$`, 'u');

export function descriptionOf({ key, options }: ToolEntry): 'missing' | 'generated' | 'written' {
  const text = options.description?.trim();
  if (!text) return 'missing';
  // An undescribed resolver's tool gets its name in words.
  const isName = text.toLowerCase().replaceAll(/:? /g, '_') === key;
  return isName || GENERATED.test(text) ? 'generated' : 'written';
}

export function undescribedArguments({ input }: ToolEntry): string[] {
  return Object.entries(inputProperties(input)).flatMap(([name, schema]) =>
    isObject(schema) && schema.description ? [] : name,
  );
}
