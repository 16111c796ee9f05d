import type { McpBackplane } from '../backplane/backplane.js';
import type { Bus } from '../backplane/bus.js';
import type { Notices } from '../backplane/notices.js';
import type { Store } from '../backplane/store.js';
import type { Binding } from '../call/binding.js';
import type { AppHooks, AsyncStore, Call } from '../call/call.js';
import type { Calls } from '../call/calls.js';
import type { McpContext } from '../call/context.js';
import type { McpCredentials } from '../call/credentials.js';
import type { Limits } from '../call/limits.js';
import type { Log } from '../call/log.js';
import type { Plan } from '../call/plan.js';
import type { AccessCheck } from '../call/requester.js';
import type { Telemetry, Usage } from '../call/telemetry.js';
import type { Catalog } from '../catalog/catalog.js';
import type { EntryList } from '../catalog/entry-list.js';
import type { McpCacheOptions, McpEntryOptions } from '../catalog/entry-options.js';
import type { McpFilter } from '../catalog/filter.js';
import type { McpScopeOptions, ScopePolicy } from '../catalog/scope-policy.js';
import type { CatalogView } from '../catalog/view.js';
import type { MemoryQuota } from '../limits/byte-account.js';
import type { McpIcon } from '../protocol/content.js';
import type { McpProgress } from '../protocol/input.js';
import type { JsonObject } from '../protocol/json.js';
import type { McpLogLevel } from '../protocol/client.js';
import { offsetOf } from '../protocol/message.js';
import type { McpRequest } from '../protocol/principal.js';
import type { Seal } from '../protocol/seal.js';
import type { McpEra } from '../protocol/versions.js';
import type { SchemaOptions } from '../schema/schema.js';

type Hook<Params> = (params: Params, ctx: McpContext) => unknown;

/** The options that users give just as the core reads them. */
export interface ProtocolOptions {
  /** The server's identity. With `id`, it also names the server's sessions and all that it stores. */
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
  /** Turns on resource subscriptions for legacy clients. A function may throw to refuse one. */
  onSubscribe?: boolean | Hook<{ uri: string }>;
  /** Lets `ctx.log` reach legacy clients. A function may throw to refuse a new level. */
  onLogLevelSet?: boolean | Hook<{ level: McpLogLevel }>;
  /** Runs when a legacy client ends a subscription. A throw refuses. */
  onUnsubscribe?: Hook<{ uri: string }>;
  /** Gets a legacy client's own progress notifications. */
  onProgress?: Hook<McpProgress & { progressToken: string | number }>;
  /** Wraps every handler, callback, hook and run in the background. It must return what `next()` gives. */
  around?: (ctx: McpContext, next: () => Promise<unknown>) => unknown;
  /**
   * Names the caller whom the app's own guards logged in, and who then owns the sessions, request
   * state and work that they start. Gives `undefined` for a request with no login. A verified token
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
  /** What replicas share, such as `redisBackplane(url)`. Default: in process. */
  backplane?: McpBackplane;
}

/** What the core reads of `McpModuleOptions`, which says what the further options mean. */
export interface ServerOptions extends Readonly<ProtocolOptions> {
  readonly onListen?: boolean | Hook<object>;
  readonly auth?: (McpScopeOptions & AccessCheck & { credentials?: McpCredentials }) | false;
  readonly limits?: Partial<Limits>;
  readonly telemetry?: Telemetry;
}

/** What the framework provides to the core. */
export interface Framework {
  readonly log: Log;
  readonly schemaOptions: SchemaOptions;
  /** The endpoint's own guards, which every request passes. */
  readonly endpoint: Binding;
  /** The app's global guards with the endpoint's metadata, for a request that uses no entry. */
  readonly fallback: Binding;
  /** The same guards for a request that uses entries, if the endpoint has metadata such as a role. */
  readonly endpointRules?: Binding;
  readonly asyncStores?: readonly AsyncStore[];
  /** Whether middleware or a guard, other than a throttler, runs before this binding's handler. */
  readonly preparesRequestFor?: (binding: Binding) => boolean;
  /** Whoever starts the process gives its caller, as over stdio. */
  readonly hasOwnCaller?: boolean;
  /** The guards by which the catalogue's entries may log a user in, each bound alone. */
  readonly loginGuardsIn?: (catalog: Catalog) => readonly Binding[];
  /** Throws for an entry that the app can't serve as it is declared. */
  readonly checkEntry?: (options: McpEntryOptions) => void;
}

/** The shared parts of one server. Only code that composes the server takes all of them. */
export interface Runtime extends Framework {
  readonly options: ServerOptions;
  readonly limits: Limits;
  /** Whether a token or a guard stands before the whole endpoint. */
  readonly isProtected: () => boolean;
  readonly appHooks: AppHooks;
  readonly catalog: Catalog;
  readonly scopes: ScopePolicy;
  readonly calls: Calls;
  readonly budget: MemoryQuota;
  readonly usage: Usage;
  readonly store: Store;
  readonly bus: Bus;
  readonly notices: Notices;
  readonly sealFor: (purpose: string) => Seal;
}

/** Reads a request's params, finds its entries in the view, and says what to do. */
export type Method = (call: Call, view: CatalogView) => Plan;

/** Methods by name. Those of notifications begin with `notifications/`. */
export type MethodTable = Readonly<Record<string, Method>>;

/** A method that gives a page of one list, as the request's view has it. */
export function listEntries(list: EntryList): Method {
  return (call, view) => ({
    async run() {
      const offset = offsetOf(call.message.params.cursor);
      const result = list.pageOf(await view.listingsOf(list), offset, view.catalog.pageSize);
      return { result, cache: view.hintForLists(list) };
    },
  });
}
