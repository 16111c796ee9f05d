import type { ResourceOptions, ToolOptions } from '../../core/catalog/entry-options.js';
import type { McpToolUiOptions, McpUiOptions } from '../../extensions/apps/apps.extension.js';

/** Options of `@McpTool` and `addTool`. */
export interface McpToolOptions extends ToolOptions {
  /** A resolver's selection set, such as `'{ id author { name } }'`. Default: its scalar fields. */
  select?: string;
  /** Runs it as a task. For a client without the extension, an `optional` one is a plain call. */
  task?: 'optional' | 'required';
  /** `manual`: it becomes a task only at `await ctx.detach()`. Default: `auto`, at once. */
  detach?: 'auto' | 'manual';
  /** The `ui://` resource that shows it. `visibility: ['app']` keeps the tool from the model. */
  ui?: string | McpToolUiOptions;
}

/** Options of `@McpResource` and `addResource`. */
export interface McpResourceOptions extends ResourceOptions {
  /** Content security settings, for a `ui://` resource. */
  ui?: McpUiOptions;
}
