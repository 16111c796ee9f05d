import { AsyncResource } from 'node:async_hooks';
import type { JsonObject } from '../protocol/json.js';
import type { McpRequest } from '../protocol/principal.js';
import type { Problem } from '../schema/schema.js';
import type { McpContext } from './context.js';
import type { Credentials } from './credentials.js';
import type { Exchange } from './exchange.js';
import type { Failure } from './failure.js';
import type { Interruption } from './interruption.js';

/** The app's code, together with whatever the framework puts around it. */
export interface Binding {
  /** Whether any guard applies. */
  readonly guarded: boolean;
  /** The arguments of a tool that are sent as headers, each with its header in lower case. */
  readonly headerArguments?: readonly (readonly [name: string, header: string])[];
  begin(invoker: Invoker, fields: RequestFields): Invocation;
  /** Why no call can be made with a tool's converted arguments, not even for the guards to see. */
  problemWith?(args: JsonObject): Problem | undefined;
}

/** What a binding needs of a call. */
export interface Invoker {
  readonly exchange: Exchange;
  /** The exchange's request, or a stand-in. */
  readonly request: McpRequest;
  readonly context: McpContext;
  /** There for a verified caller, if the app has `auth.credentials`. */
  readonly credentials: Credentials | undefined;
  /** Why the call's signal has aborted. Unlike the signal, this and `onAbort` cost nothing to make. */
  readonly reason: Interruption | undefined;
  onAbort(listener: () => void): void;
  /** What a client may know about a throw. Anything else is logged. */
  explain(thrown: unknown, label: string): Failure;
}

/** What one invocation's guards and handler see on their view of the request. */
export interface RequestFields {
  readonly body: JsonObject;
  readonly params?: JsonObject;
  /**
   * Keeps what the guards set from reaching the rest of the request.
   *
   * - `one-of-many`: the request also uses other entries, with other arguments.
   * - `check-only`: the request goes on, whatever the guards say.
   */
  readonly isolation?: 'one-of-many' | 'check-only';
  /** A model reads the answer, so a guard's 4xx that is not about access is a failure for it. */
  readonly isForModel?: boolean;
}

/** Runs `work` in an async context that was captured earlier, with its `AsyncLocalStorage` stores. */
export type AsyncScope = <T>(work: () => T) => T;

/** One call's way through one binding. Its guards and its handler share a view of the request. */
export interface Invocation {
  readonly request: McpRequest;
  readonly context: McpContext;
  /** Builds the request-scoped guards, so that `guard` reaches the first one with no await. */
  prepare(): Promise<void> | undefined;
  /** Throws what a guard throws. Only `runGuards` may call it. */
  guard(): Promise<void>;
  /** The async context that `guard` ended in, if that is another request's. */
  readonly scope?: AsyncScope;
  invoke(input: unknown): unknown;
  /** What ends a tool's result, once `invoke` has succeeded. */
  readonly note?: string;
  /** Calls another method of the same provider. */
  callMethod(name: string, args: readonly unknown[]): unknown;
  /** Releases what `guard` or `invoke` has left open. The call has ended, or gone another way. */
  close?(): void;
}

/**
 * What `invoke` gives if the handler has done its work, and only its result is lost. It is not
 * thrown, since a transaction in `around` would then undo that work.
 */
export class UnusableResult {
  constructor(readonly cause: unknown) {}
}

/** An invocation that its guards have let through. */
export interface Permit {
  readonly invocation: Invocation;
  /** Holds the stores that the guards entered. An invocation with no guards has none. */
  readonly scope?: AsyncScope;
}

export function currentScope(): AsyncScope {
  const resource = new AsyncResource('McpScope');
  return (work) => resource.runInAsyncScope(work);
}

export function inScope<T>(scope: AsyncScope | undefined, work: () => T): T {
  return scope ? scope(work) : work();
}
