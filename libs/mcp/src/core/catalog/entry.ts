import type { Binding } from '../call/binding.js';
import { isObject, isStringArray, type JsonObject } from '../protocol/json.js';
import { compileInput } from '../schema/compile/compile.js';
import { SchemaShape } from '../schema/json-schema/schema-shape.js';
import type { InputSchema, SchemaOptions } from '../schema/schema.js';
import { normalize } from '../uri-template/syntax.js';
import { parseTemplate, type UriTemplate } from '../uri-template/template.js';
import type { McpEntryOptions, McpPromptOptions, ResourceOptions } from './entry-options.js';

/** The key of `_meta` under which a list names an entry's toolset. */
export const TOOLSET_META = 'nest-mcp-server/toolset';

/** A tool, a resource, a prompt, or something of an extension's own kind, ready to serve. */
export interface Entry extends Origin {
  readonly kind: string;
  /** The options as they were declared, with those that only an extension knows. */
  readonly options: McpEntryOptions;
  /** What no other entry of its kind may have: a name, a URI or a template's shape. */
  readonly key: string;
  /** Its name, or a resource's URI or template. */
  readonly label: string;
  readonly toolset: string | undefined;
  readonly scopes: readonly string[];
  readonly timeoutMs: number | undefined;
  readonly input: InputSchema | undefined;
  /** What a list says of it. `wrapsOutput` is that of the client's protocol version. */
  describe(wrapsOutput: boolean): JsonObject;
}

/** Where an entry comes from. */
export interface Origin {
  /** Where it was declared, such as `OrdersService.find`. */
  readonly declaredAt: string;
  readonly binding: Binding;
  /** The guards that also decide whether a caller's lists show the entry. */
  readonly listBinding?: Binding;
  /** The `declaredAt` of the tool provider that gave it. */
  readonly provider?: string;
  /** The entry that `filter` judges in its stead, since the two make sense only together. */
  readonly partOf?: Entry;
  readonly schemaOptions: SchemaOptions;
}

export interface PromptEntry extends Entry {
  readonly options: McpPromptOptions;
}

export interface ResourceEntry extends Entry {
  readonly options: ResourceOptions;
  readonly template: UriTemplate | undefined;
  readonly mimeType: string | undefined;
  /** The `_meta` of the contents in every read. */
  readonly contentsMeta?: JsonObject;
}

export function baseEntry(
  options: McpEntryOptions & { name: string },
  origin: Origin,
): Omit<Entry, 'kind' | 'describe'> {
  const { name, scopes = [], toolset, timeoutMs } = options;
  const input = options.input && compileInput(options.input, origin.schemaOptions);
  return { key: name, label: name, options, scopes, toolset, timeoutMs, input, ...origin };
}

/** The same entry, with a change to what lists say of it. */
export function redescribed<E extends Entry>(
  entry: E,
  change: (json: JsonObject) => JsonObject,
): E {
  return { ...entry, describe: (wrapsOutput) => change(entry.describe(wrapsOutput)) };
}

export function baseDescription(options: McpEntryOptions): JsonObject {
  const { name, title, description, icons, meta, toolset } = options;
  const _meta = toolset === undefined ? meta : { ...meta, [TOOLSET_META]: toolset };
  return { name, title, description, icons, _meta };
}

export function inputProperties(input: InputSchema | undefined): JsonObject {
  return isObject(input?.json.properties) ? input.json.properties : {};
}

export function requiredProperties(input: InputSchema | undefined): readonly string[] {
  return isStringArray(input?.json.required) ? input.json.required : [];
}

export function promptEntry(
  options: McpPromptOptions & { name: string },
  origin: Origin,
): PromptEntry {
  const base = baseEntry(options, origin);
  const properties = inputProperties(base.input);
  checkCompleted(options, Object.keys(properties));
  const promptArguments = Object.entries(properties).map(([name, schema]) => {
    const { title, description } = isObject(schema) ? schema : {};
    return { name, title, description, required: requiredProperties(base.input).includes(name) };
  });
  const describe = (): JsonObject => ({ ...baseDescription(options), arguments: promptArguments });
  return { ...base, kind: 'prompt', describe };
}

export function resourceEntry(
  options: ResourceOptions & { name: string },
  origin: Origin,
): ResourceEntry {
  const { uri, mimeType, annotations } = options;
  const base = baseEntry(options, origin);
  const takesPairs = (name: string): boolean =>
    !base.input ||
    SchemaShape.of(base.input.json).property(name)?.types.includes('object') === true;
  const template = /[{}]/.test(uri) ? parseTemplate(uri, takesPairs) : undefined;
  const variables = template?.variables ?? [];
  checkVariables(base.input, variables, uri);
  if (options.list && !template) {
    throw new Error('"list" is for templates: a fixed URI is listed as it is.');
  }
  checkCompleted(options, variables);
  const address = template ? { uriTemplate: uri } : { uri };
  return {
    ...base,
    kind: 'resource',
    options,
    key: template?.shape ?? normalize(uri),
    label: uri,
    template,
    mimeType,
    describe: () => ({ ...address, ...baseDescription(options), mimeType, annotations }),
  };
}

function checkCompleted({ complete = {} }: McpPromptOptions, names: readonly string[]): void {
  const stray = Object.keys(complete).find((name) => !names.includes(name));
  if (stray === undefined) return;
  const known = names.length > 0 ? `Use one of: ${names.join(', ')}.` : 'It has none.';
  throw new Error(`"complete" names "${stray}", which is not among its arguments. ${known}`);
}

function checkVariables(input: Entry['input'], variables: readonly string[], uri: string): void {
  const isUnmet = (name: string): boolean => !variables.includes(name);
  const unmet = requiredProperties(input).find(isUnmet);
  if (unmet !== undefined) {
    throw new Error(`its input requires "${unmet}", but ${uri} has no such variable.`);
  }
  // An input that names no variable at all is misspelt, and would get the same values for every URI.
  const names = Object.keys(inputProperties(input));
  if (variables.length > 0 && names.length > 0 && names.every(isUnmet)) {
    throw new Error(
      `its input has ${names.join(', ')}, but the variables of ${uri} are ${variables.join(', ')}.`,
    );
  }
}
