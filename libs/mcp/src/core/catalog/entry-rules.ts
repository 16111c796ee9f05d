import { ANNOTATION_RULES, ICONS_RULE } from '../protocol/content-rules.js';
import { isObject } from '../protocol/json.js';
import * as is from '../protocol/rules.js';
import type {
  McpCacheOptions,
  McpEntryOptions,
  McpPromptOptions,
  ResourceOptions,
  McpToolAnnotations,
  ToolOptions,
} from './entry-options.js';

const schema = is.rule(
  'a DTO class, a Standard Schema or a JSON Schema',
  (value) => typeof value === 'function' || (typeof value === 'object' && value !== null),
);
const functionOrMethod = is.either(is.callback, is.rule("a method's name", is.name.test));

export const CACHE_RULE = is.shape<McpCacheOptions>({
  ttlMs: is.integerFrom(0),
  scope: is.oneOf('public', 'private'),
});

/** The name by which a client picks every toolset. */
export const ALL_TOOLSETS = 'all';

/** A client writes these names into a URL or a header, with commas between them. */
export const TOOLSET_RULE = is.rule(
  'a name of letters, digits, "_", "." and "-", other than "all"',
  (value) => typeof value === 'string' && /^[\w.-]+$/.test(value) && value !== ALL_TOOLSETS,
);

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

export const PROMPT_RULES: is.OptionRules<McpPromptOptions> = {
  ...ENTRY_RULES,
  complete: is.recordOf(functionOrMethod),
};
