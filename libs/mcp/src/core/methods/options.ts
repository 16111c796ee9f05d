import type { McpBackplane } from '../backplane/backplane.js';
import type { McpContext } from '../call/context.js';
import type { McpCredentials } from '../call/credentials.js';
import type { Limits } from '../call/limits.js';
import type { AccessCheck } from '../call/requester.js';
import type { Telemetry } from '../call/telemetry.js';
import type { McpCacheOptions } from '../catalog/entry-options.js';
import type { McpFilter } from '../catalog/filter.js';
import type { McpScopeOptions } from '../catalog/scope-policy.js';
import type { McpIcon } from '../protocol/content.js';
import type { McpProgress } from '../protocol/input.js';
import type { JsonObject } from '../protocol/json.js';
import type { McpLogLevel } from '../protocol/log-level.js';
import type { McpRequest } from '../protocol/principal.js';
import type { McpEra } from '../protocol/versions.js';

type Hook<Params> = (params: Params, ctx: McpContext) => unknown;

/** What the core reads of `McpServerOptions`, which says what each option means. */
export interface ServerOptions {
  readonly name: string;
  readonly version: string;
  readonly title?: string;
  readonly description?: string;
  readonly icons?: readonly McpIcon[];
  readonly websiteUrl?: string;
  readonly instructions?: string;
  readonly eras?: readonly McpEra[];
  readonly serverless?: boolean;
  readonly pageSize?: number;
  readonly cache?: McpCacheOptions;
  readonly ignoredArguments?: 'silent' | 'mention';
  readonly defaultToolsets?: readonly string[];
  readonly filter?: McpFilter;
  readonly maxResultChars?: number;
  readonly logging?: boolean;
  readonly extensions?: Readonly<Record<string, JsonObject>>;
  readonly onListen?: Hook<object>;
  readonly onSubscribe?: Hook<{ uri: string }>;
  readonly onUnsubscribe?: Hook<{ uri: string }>;
  readonly onLogLevelSet?: Hook<{ level: McpLogLevel }>;
  readonly onProgress?: Hook<McpProgress & { progressToken: string | number }>;
  readonly around?: (ctx: McpContext, next: () => Promise<unknown>) => unknown;
  readonly callerOf?: (request: McpRequest) => unknown;
  readonly auth?: (McpScopeOptions & AccessCheck & { credentials?: McpCredentials }) | false;
  readonly secret?: string | readonly string[];
  readonly limits?: Partial<Limits>;
  readonly backplane?: McpBackplane;
  readonly telemetry?: Telemetry;
}
