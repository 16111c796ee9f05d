import type { Binding } from '../call/binding.js';
import { isObject, isStringArray, type JsonObject } from '../protocol/json.js';
import { compileInput } from '../schema/compile/compile.js';
import type { InputSchema, SchemaOptions } from '../schema/schema.js';
import type { McpCompleter, McpEntryOptions } from './entry-options.js';

/** The key of `_meta` under which a list names an entry's toolset. */
export const TOOLSET_META = 'nest-mcp-server/toolset';

/** A tool, a resource, a prompt, or something of an extension's own kind, ready to serve. */
export interface Entry extends Omit<Origin, 'schemaOptions'> {
  readonly kind: string;
  /** The options as they were declared, with those that only an extension knows. */
  readonly options: McpEntryOptions;
  /** What no other entry of its kind may have: a name, a URI or a template's shape. */
  readonly key: string;
  /** Its name, or a resource's URI or template. */
  readonly label: string;
  readonly toolset: string | undefined;
  readonly scopes: readonly string[];
  readonly visible: McpEntryOptions['visible'];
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

export type Completers = ReadonlyMap<string, McpCompleter | string>;

export function baseEntry(
  options: McpEntryOptions,
  { declaredAt, binding, listBinding, provider, partOf, schemaOptions }: Origin,
): Omit<Entry, 'kind' | 'key' | 'label' | 'describe'> {
  const { scopes = [], visible, toolset, timeoutMs } = options;
  const input = options.input && compileInput(options.input, schemaOptions);
  return {
    options,
    declaredAt,
    binding,
    listBinding,
    provider,
    partOf,
    scopes,
    visible,
    toolset,
    timeoutMs,
    input,
  };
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

export function completersFor(
  names: readonly string[],
  complete: Readonly<Record<string, McpCompleter | string>> = {},
): Completers {
  const stray = Object.keys(complete).find((name) => !names.includes(name));
  if (stray !== undefined) {
    const known = names.length > 0 ? `Use one of: ${names.join(', ')}.` : 'It has none.';
    throw new Error(`"complete" names "${stray}", which is not among its arguments. ${known}`);
  }
  return new Map(Object.entries(complete));
}
