import type { McpContext } from '../call/context.js';
import type { McpAnnotations, McpIcon, McpResourceInfo } from '../protocol/content.js';
import { ANNOTATION_RULES, ICONS_RULE } from '../protocol/content.js';
import { isObject, type JsonObject, type MaybePromise } from '../protocol/json.js';
import type { McpPrincipal } from '../protocol/principal.js';
import * as is from '../protocol/rules.js';
import type { McpSchema } from '../schema/schema.js';

const schema = is.rule(
  'a DTO class, a Standard Schema or a JSON Schema',
  (value) => typeof value === 'function' || (typeof value === 'object' && value !== null),
);
const functionOrMethod = is.either(is.callback, is.rule("a method's name", is.name.test));

/** The name by which a client picks every toolset. */
export const ALL_TOOLSETS = 'all';

/** A client writes these names into a URL or a header, with commas between them. */
export const TOOLSET_RULE = is.rule(
  'a name of letters, digits, "_", "." and "-", other than "all"',
  (value) => typeof value === 'string' && /^[\w.-]+$/.test(value) && value !== ALL_TOOLSETS,
);

/** How long, and by whom, a modern client's cache may keep a result. */
export interface McpCacheOptions {
  /** Default: 0, stale at once. */
  ttlMs?: number;
  /**
   * Default: `public` for discovery and lists, `private` for reads. Always `private` where `auth`,
   * a guard or `visible` applies.
   */
  scope?: 'public' | 'private';
}

export const CACHE_RULE = is.shape<McpCacheOptions>({
  ttlMs: is.integerFrom(0),
  scope: is.oneOf('public', 'private'),
});

/** What tools, resources and prompts have in common. */
export interface McpEntryOptions {
  /** Default: the method's name. */
  name?: string;
  /** The name that people see. */
  title?: string;
  /** What it is for, written for the model. */
  description?: string;
  /** The input's schema. Default: the class of the handler's input parameter. */
  input?: McpSchema;
  /** The caller needs all of these. Lists still show the entry, so that it can step up. */
  scopes?: readonly string[];
  /** Unless this returns `true`, the entry is unknown to that caller in every method. */
  visible?: (principal: McpPrincipal | undefined) => boolean | undefined;
  /** The group that a client can pick with `?toolsets=`. Default: none, so it is in all of them. */
  toolset?: string;
  /** Default: `limits.timeoutMs`, for a call that a client waits for. */
  timeoutMs?: number;
  icons?: readonly McpIcon[];
  /** Published as `_meta`. */
  meta?: JsonObject;
}

export const ENTRY_RULES: is.OptionRules<McpEntryOptions> = {
  name: is.required(is.name),
  title: is.text,
  description: is.text,
  input: schema,
  scopes: is.scopes,
  visible: is.callback,
  toolset: TOOLSET_RULE,
  timeoutMs: is.integerFrom(1),
  icons: ICONS_RULE,
  meta: is.object,
};

/** Hints on what a tool does to the world. */
export interface McpToolAnnotations {
  title?: string;
  readOnlyHint?: boolean;
  destructiveHint?: boolean;
  /** Also lets work in the background be run again after its worker died. */
  idempotentHint?: boolean;
  openWorldHint?: boolean;
}

/** How one of a tool's arguments appears to a model. Any other member is a JSON Schema keyword. */
export interface McpArgumentOptions {
  /** The name that the model sees. */
  name?: string;
  /**
   * Hides the argument, and always sends this value. A function runs for each call, before the
   * guards, and must give a value at once.
   */
  value?: ((ctx: McpContext) => unknown) | string | number | boolean | object | null;
  /** Makes it an upload to a route. With `type: 'array'` it is a list of files. */
  file?: boolean;
  /** `true` makes an optional argument required. A list is the keyword of JSON Schema. */
  required?: boolean | readonly string[];
  description?: string;
  [keyword: string]: unknown;
}

/** What the core reads of `McpToolOptions`. Extensions read the rest. */
export interface ToolOptions extends McpEntryOptions {
  /** Published as `outputSchema`. Results are checked against it, and hold only what it declares. */
  output?: McpSchema;
  annotations?: McpToolAnnotations;
  /** Earlier names, which can still be called and are in no list. */
  aliases?: readonly string[];
  /** A longer result is replaced by a message for the model. Default: the server's option. */
  maxResultChars?: number;
  /** Adds the optional argument `fields`, by which a model picks parts of the result. */
  fields?: boolean;
  /** Describes, narrows, renames or fixes arguments, by their present names. `false` hides one. */
  args?: Readonly<Record<string, false | McpArgumentOptions>>;
}

export const TOOL_RULES: is.OptionRules<ToolOptions> = {
  ...ENTRY_RULES,
  output: schema,
  aliases: is.listOf(is.name),
  maxResultChars: is.integerFrom(1),
  fields: is.flag,
  args: is.recordOf(
    is.rule(
      'false, or an object whose "name" is a string',
      (value) => value === false || (isObject(value) && is.name.test(value.name ?? 'own')),
    ),
  ),
  annotations: is.shape<McpToolAnnotations>({
    title: is.text,
    readOnlyHint: is.flag,
    destructiveHint: is.flag,
    idempotentHint: is.flag,
    openWorldHint: is.flag,
  }),
};

/** Suggests values for an argument from what was typed so far. At most 100 are sent. */
export type McpCompleter = (
  value: string,
  others: { arguments: Readonly<Record<string, string>> },
  ctx: McpContext,
) => MaybePromise<readonly (string | number)[]>;

/** Names the concrete resources of a template. */
export type McpLister = (
  ctx: McpContext,
) => MaybePromise<readonly (Partial<McpResourceInfo> & { uri: string })[]>;

/** What the core reads of `McpResourceOptions`. Extensions read the rest. */
export interface ResourceOptions extends McpEntryOptions {
  /** A URI, or an RFC 6570 template if it has `{…}`. */
  uri: string;
  /** Default: by the value returned, `text/plain`, `application/json` or `application/octet-stream`. */
  mimeType?: string;
  annotations?: McpAnnotations;
  /** Default: the server's `cache`. */
  cache?: McpCacheOptions;
  /** For each variable, a function or the name of a method of the same provider. */
  complete?: Readonly<Record<string, McpCompleter | string>>;
  /** Puts a template's resources into `resources/list`: a function or a method's name. */
  list?: McpLister | string;
}

export const RESOURCE_RULES: is.OptionRules<ResourceOptions> = {
  ...ENTRY_RULES,
  uri: is.required(
    is.rule(
      'a URI with a scheme, such as orders://{id}',
      (value) => typeof value === 'string' && /^([a-z][a-z\d+.-]*:|\{)/i.test(value),
    ),
  ),
  mimeType: is.name,
  annotations: is.shape(ANNOTATION_RULES),
  cache: CACHE_RULE,
  complete: is.recordOf(functionOrMethod),
  list: functionOrMethod,
};

/** Options of `@McpPrompt` and `addPrompt`. */
export interface McpPromptOptions extends McpEntryOptions {
  /** For each argument, a function or the name of a method of the same provider. */
  complete?: Readonly<Record<string, McpCompleter | string>>;
}

export const PROMPT_RULES: is.OptionRules<McpPromptOptions> = {
  ...ENTRY_RULES,
  complete: is.recordOf(functionOrMethod),
};

/** An entry as it was declared, with its name settled. */
export type Declaration =
  | { readonly kind: 'tool'; readonly options: ToolOptions & { name: string } }
  | { readonly kind: 'resource'; readonly options: ResourceOptions & { name: string } }
  | { readonly kind: 'prompt'; readonly options: McpPromptOptions & { name: string } }
  | { readonly kind: `extension:${string}`; readonly options: McpEntryOptions & { name: string } };
