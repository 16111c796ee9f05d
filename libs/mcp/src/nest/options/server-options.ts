import type { McpBackplane } from '../../core/backplane/backplane.js';
import type { McpContext } from '../../core/call/context.js';
import type { McpCacheOptions } from '../../core/catalog/entry-options.js';
import type { McpFilter } from '../../core/catalog/filter.js';
import type { McpScopeOptions } from '../../core/catalog/scope-policy.js';
import type { McpIcon } from '../../core/protocol/content.js';
import type { McpProgress } from '../../core/protocol/input.js';
import type { JsonObject, MaybePromise } from '../../core/protocol/json.js';
import type { McpLogLevel } from '../../core/protocol/log-level.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import type { McpEra } from '../../core/protocol/versions.js';
import type { McpEventsOptions } from '../../extensions/events/event-options.js';
import type { ExtensionOptions } from '../../extensions/index.js';
import type { McpSkills } from '../../extensions/skills/skill.js';
import type { McpTaskRunner } from '../../extensions/tasks/runner.js';
import type { McpLimits } from './limits.js';
import type { McpTelemetry } from './telemetry.js';

const allowAll = (): void => {};

/** The notices that a `subscriptions/listen` stream carries. */
export interface McpListenFilter {
  toolsListChanged?: boolean;
  promptsListChanged?: boolean;
  resourcesListChanged?: boolean;
  resourceSubscriptions?: readonly string[];
  taskIds?: readonly string[];
}

/** The options that concern the protocol, whatever carries it. */
export interface McpServerOptions {
  /** The server's identity. With `id`, it also names the server's sessions, tasks and keys. */
  name: string;
  version: string;
  title?: string;
  /** What the server is for, in a sentence. Hosts show it, and so does the contract. */
  description?: string;
  icons?: readonly McpIcon[];
  websiteUrl?: string;
  /** How to use the server, written for the model. */
  instructions?: string;
  /** Default: both. */
  eras?: readonly McpEra[];
  /**
   * For platforms that can't hold a stream, such as AWS Lambda. Every answer is plain JSON, no
   * session is issued, any session id is ignored, GET is 405, and nothing that needs a stream is
   * advertised. Default: `false`.
   */
  serverless?: boolean;
  /** Default: 1000, because several clients never ask for a second page. */
  pageSize?: number;
  /** For discovery, lists and reads. Default: `{ ttlMs: 0 }`. */
  cache?: McpCacheOptions;
  /**
   * Lets every tool run without the arguments that it does not declare. With `'mention'` its result
   * names them. Default: a read-only tool does that, and any other refuses the call.
   */
  ignoredArguments?: 'silent' | 'mention';
  /** The toolsets of a client that chooses none. Default: all. */
  defaultToolsets?: readonly string[];
  /** What it rejects is unknown to that caller in every method. If it throws, the request fails. */
  filter?: McpFilter;
  /** A tool's longer result is replaced by a message for the model. Default: no limit. */
  maxResultChars?: number;
  /** Lets `ctx.log` reach modern clients. Default: `false`. */
  logging?: boolean;
  /** Further extensions to advertise to modern clients, each with its settings. */
  extensions?: Readonly<Record<string, JsonObject>>;

  /**
   * Turns on change notices for modern clients. A function in place of `true` may return a narrower
   * filter, or throw to refuse.
   */
  onListen?:
    boolean | ((filter: McpListenFilter, ctx: McpContext) => MaybePromise<McpListenFilter | void>);
  /** Turns on resource subscriptions for legacy clients. A function may throw to refuse one. */
  onSubscribe?: boolean | ((params: { uri: string }, ctx: McpContext) => unknown);
  /** Runs when a legacy client ends a subscription. A throw refuses. */
  onUnsubscribe?: (params: { uri: string }, ctx: McpContext) => unknown;
  /** Lets `ctx.log` reach legacy clients. A function may throw to refuse a new level. */
  onLogLevelSet?: boolean | ((params: { level: McpLogLevel }, ctx: McpContext) => unknown);
  /** Gets a legacy client's own progress notifications. */
  onProgress?: (
    params: McpProgress & { progressToken: string | number },
    ctx: McpContext,
  ) => unknown;
  /** Wraps every handler, callback, hook and task run. It must return what `next()` gives. */
  around?: (ctx: McpContext, next: () => Promise<unknown>) => unknown;

  auth?: McpScopeOptions | false;
  /**
   * Names the caller whom the app's own guards logged in, and who then owns the sessions, request
   * state and tasks that they start. Gives `undefined` for a request with no login. A verified token
   * comes first. Default: the `id`, `sub`, `userId` or `_id` of `req.user`. Unless it gives
   * `{ id, tenant }`, the tenant is a usual field of `req.user`, such as `tenantId` or `orgId`.
   */
  callerOf?(
    request: McpRequest,
  ): string | number | { id: string | number | undefined; tenant?: string | number } | undefined;
  /**
   * At least 32 characters. Seals session ids and request state. In a list, the first seals and
   * all open. Default: random, so neither outlives the process.
   */
  secret?: string | readonly string[];
  limits?: Partial<McpLimits>;
  /** What replicas share, such as `redisBackplane(url)`. Default: in process. */
  backplane?: McpBackplane;
  /** What runs tasks, such as `bullmqTasks({ connection })`. Default: in process. */
  tasks?: McpTaskRunner;
  /** How the events of `@McpEvent` are kept and delivered. One process needs none of it. */
  events?: McpEventsOptions;
  /** Folders of instructions to serve: `skillsFrom(directory)`, or a list of them. */
  skills?: McpSkills | readonly McpSkills[];
  /** Spans and metrics: `openTelemetry()`. Default: none. */
  telemetry?: McpTelemetry;
}

function hookFor<Hook>(option: boolean | Hook): Hook | typeof allowAll | undefined {
  if (option === true) return allowAll;
  return option === false ? undefined : option;
}

/** The options as the core reads them, where a hook that is on is always a function. */
export function withHookFunctions(options: McpServerOptions): ExtensionOptions {
  return {
    ...options,
    onListen: hookFor(options.onListen),
    onSubscribe: hookFor(options.onSubscribe),
    onLogLevelSet: hookFor(options.onLogLevelSet),
  };
}
