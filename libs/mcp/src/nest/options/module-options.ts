import type { IncomingMessage, ServerResponse } from 'node:http';
import type { FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import type { McpContext } from '../../core/call/context.js';
import type { DEFAULT_LIMITS } from '../../core/call/limits.js';
import type { McpOutcome, Operation, Telemetry } from '../../core/call/telemetry.js';
import type { ResourceOptions, ToolOptions } from '../../core/catalog/entry-options.js';
import type { ProtocolOptions } from '../../core/methods/runtime.js';
import type { MaybePromise } from '../../core/protocol/json.js';
import type { Extension } from '../../core/server/extension.js';
import type { McpToolUiOptions, McpUiOptions } from '../../extensions/apps/apps.extension.js';
import type { McpEventsOptions } from '../../extensions/events/events.extension.js';
import type { McpSkills } from '../../extensions/skills/skills.extension.js';
import type { TASK_LIMITS } from '../../extensions/tasks/task.js';
import type { McpTaskRunner } from '../../extensions/tasks/tasks.extension.js';
import type { McpAuthOptions } from './auth-options.js';

/** The kinds of enhancer that an app can make global. */
export type McpEnhancerKind = 'guards' | 'interceptors' | 'pipes' | 'filters';

/** Options of `McpModule.forRoot`. */
export interface McpModuleOptions extends ProtocolOptions {
  /** Tells several servers in one app apart. Inject one with `@InjectMcpServer(id)`. */
  id?: string;
  /** The modules to explore, without their imports. Default: the whole app. */
  include?: readonly Type[];
  /** Under the global prefix, and never versioned. Default: `'/mcp'`. */
  path?: string;
  /** `mcpPage()` serves a page on which people read and try the entries. Default: none. */
  page?: McpPage | false;
  /** `graphqlTools()` lets resolvers be tools. A list serves several endpoints. Default: none. */
  graphql?: McpGraphql | readonly McpGraphql[];
  /** Makes the endpoint an OAuth resource server. `false`: open on purpose, `scopes` ignored. */
  auth?: McpAuthOptions | false;
  /** Origins whose pages may call, or `'*'`. Default: localhost, on any port. */
  allowedOrigins?: readonly string[];
  /** Values of `Host` to serve, each with or without a port. Default: any. */
  allowedHosts?: readonly string[];
  /** Which of the app's global enhancers apply to handlers. Default: all four kinds. */
  globalEnhancers?: readonly McpEnhancerKind[];
  /** Guards that decide on the caller alone. An entry that one refuses is left out of that caller's lists. */
  listGuards?: readonly Type[];
  /** The app's own decorators for the endpoint, such as `Public()` or `UseGuards(...)`. */
  decorators?: readonly MethodDecorator[];
  /**
   * Turns on change notices for modern clients. A function in place of `true` may return a narrower
   * filter, or throw to refuse.
   */
  onListen?:
    boolean | ((filter: McpListenFilter, ctx: McpContext) => MaybePromise<McpListenFilter | void>);
  limits?: Partial<McpLimits>;
  /** What runs tasks, such as `bullmqTasks({ connection })`. Default: in process. */
  tasks?: McpTaskRunner;
  /** How the events of `@McpEvent` are kept and delivered. One process needs none of it. */
  events?: McpEventsOptions;
  /** Folders of instructions to serve: `skillsFrom(directory)`, or a list of them. */
  skills?: McpSkills | readonly McpSkills[];
  /** Spans and metrics: `openTelemetry()`. Default: none. */
  telemetry?: McpTelemetry;
}

/** A provider that makes the options, for `useClass` or `useExisting`. */
export interface McpOptionsFactory {
  createMcpOptions(): Omit<McpModuleOptions, 'id'> | Promise<Omit<McpModuleOptions, 'id'>>;
}

/** Options of `McpModule.forRootAsync`. Give one of `useFactory`, `useClass` and `useExisting`. */
export interface McpModuleAsyncOptions extends Pick<ModuleMetadata, 'imports'> {
  /** It stands here, since injection tokens are made before any factory runs. */
  id?: string;
  inject?: FactoryProvider['inject'];
  useFactory?: FactoryProvider<Omit<McpModuleOptions, 'id'>>['useFactory'];
  useClass?: Type<McpOptionsFactory>;
  useExisting?: Type<McpOptionsFactory> | string | symbol;
}

/**
 * Bounds on what clients can make the server do. A refusal names the one that it met. On a heap of
 * less than 1.5 GiB, the defaults for what is held at once are lower.
 */
export type McpLimits = typeof DEFAULT_LIMITS & typeof TASK_LIMITS;

/** The notices that a `subscriptions/listen` stream carries. */
export interface McpListenFilter {
  toolsListChanged?: boolean;
  promptsListChanged?: boolean;
  resourcesListChanged?: boolean;
  resourceSubscriptions?: readonly string[];
  taskIds?: readonly string[];
}

/** What `mcpPage` gives, for the option `page`. */
export interface McpPage {
  readonly path: string | undefined;
  /** @internal */
  extension(defaultToolsets: readonly string[] | undefined): Extension;
  /** @internal Both paths have the global prefix. */
  route(
    path: string,
    endpoint: string,
    auth: McpAuthOptions | false | undefined,
  ): { serve(request: IncomingMessage, response: ServerResponse, path: string): boolean };
}

/** What `graphqlTools()` of `nest-mcp-server/graphql` returns. */
export interface McpGraphql {
  /** Only the module uses these. */
  readonly internals: { readonly prepare: Function; readonly source: Function };
}

/** Set by that subpath. `serveStdio` must know if a router is needed before any option is made. */
export const GRAPHQL_TOOLS = { isImported: false };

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

/** A message that the server is about to serve, or a round of a task. */
export interface McpOperation extends Operation {
  /** Set in a task's round, where `meta` is what `carrier()` gave when the task was created. */
  readonly inTask?: boolean;
}

/** Watches what the server does. */
export interface McpTelemetry extends Telemetry {
  /** Calls `serve`, which never rejects, before its own first `await`, and gives what it gave. */
  observe<T extends McpOutcome>(operation: McpOperation, serve: () => Promise<T>): Promise<T>;
}
