import type { Bus } from '../backplane/bus.js';
import type { Notices } from '../backplane/notices.js';
import type { Store } from '../backplane/store.js';
import type { Binding } from '../call/binding.js';
import type { MemoryQuota } from '../limits/byte-account.js';
import type { AppHooks, AsyncStore } from '../call/call.js';
import type { Calls } from '../call/calls.js';
import type { Limits } from '../call/limits.js';
import type { Log } from '../call/log.js';
import type { Usage } from '../call/usage.js';
import type { Catalog } from '../catalog/catalog.js';
import type { McpEntryOptions } from '../catalog/entry-options.js';
import type { ScopePolicy } from '../catalog/scope-policy.js';
import type { Seal } from '../protocol/seal.js';
import type { SchemaOptions } from '../schema/schema.js';
import type { ServerOptions } from './options.js';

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
