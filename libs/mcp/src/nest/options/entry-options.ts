import type {
  McpArgumentOptions,
  McpCacheOptions,
  McpCompleter,
  McpEntryOptions,
  McpLister,
  McpToolAnnotations,
} from '../../core/catalog/entry-options.js';
import type { McpAnnotations } from '../../core/protocol/content.js';
import type { McpSchema } from '../../core/schema/schema.js';
import type { McpToolUiOptions, McpUiOptions } from '../../extensions/apps/ui-options.js';

/** Options of `@McpTool` and `addTool`. */
export interface McpToolOptions extends McpEntryOptions {
  /** Published as `outputSchema`. Results are checked against it, and hold only what it declares. */
  output?: McpSchema;
  annotations?: McpToolAnnotations;
  /** Earlier names, which can still be called and are in no list. */
  aliases?: readonly string[];
  /** A longer result is replaced by a message for the model. Default: the server's option. */
  maxResultChars?: number;
  /** Adds the optional argument `fields`, by which a model picks parts of the result. */
  fields?: boolean;
  /** A resolver's selection set, such as `'{ id author { name } }'`. Default: its scalar fields. */
  select?: string;
  /** Describes, narrows, renames or fixes arguments, by their present names. `false` hides one. */
  args?: Readonly<Record<string, false | McpArgumentOptions>>;
  /** Runs it as a task. For a client without the extension, an `optional` one is a plain call. */
  task?: 'optional' | 'required';
  /** `manual`: it becomes a task only at `await ctx.detach()`. Default: `auto`, at once. */
  detach?: 'auto' | 'manual';
  /** The `ui://` resource that shows it. `visibility: ['app']` keeps the tool from the model. */
  ui?: string | McpToolUiOptions;
}

/** Options of `@McpResource` and `addResource`. */
export interface McpResourceOptions extends McpEntryOptions {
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
  /** Content security settings, for a `ui://` resource. */
  ui?: McpUiOptions;
}
