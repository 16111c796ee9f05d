import { AsyncResource } from 'node:async_hooks';
import { McpProtocolError, McpToolError, Refusal } from '../protocol/errors.js';
import { type JsonObject, quote } from '../protocol/json.js';
import type { McpRequest } from '../protocol/principal.js';
import type { Problem } from '../schema/schema.js';
import type { Call } from './call.js';
import type { McpContext } from './context.js';
import type { Credentials } from './credentials.js';
import type { Exchange } from './exchange.js';
import { clientFailure, type Failure, type Interruption } from './failure.js';
import { warnOnce } from './log.js';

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

/** Clients act on these, and throw on any other status, such as the 404 of a mistyped id. */
const ABOUT_ACCESS = [401, 403, 429];

/**
 * The one place where guards run. It gives a permit only if all of them passed, and turns whatever
 * they throw into a refusal.
 *
 * A store that a guard enters with `enterWith` before it awaits must reach this invocation's
 * handler and nothing else. So the guards get an async context of their own, which the permit
 * keeps. An await would not do: Node tracks promises only from a process's first use of a store.
 */
export async function runGuards(
  call: Call,
  binding: Binding,
  fields: RequestFields,
): Promise<Permit> {
  const invocation = call.begin(binding, fields);
  if (!binding.guarded) return { invocation };
  await invocation.prepare();
  return currentScope()(async () => {
    try {
      await invocation.guard();
    } catch (error) {
      throw refusalFor(error, call, fields);
    }
    return { invocation, scope: invocation.scope ?? currentScope() };
  });
}

/**
 * Asks for a verdict without which the request can go on, so a refusal gives `undefined`. A rate
 * limit is still an error. Nothing that these guards set reaches the rest of the request.
 */
export async function tryGuards(
  call: Call,
  binding: Binding,
  fields: Omit<RequestFields, 'isolation'>,
): Promise<Permit | undefined> {
  try {
    return await runGuards(call, binding, { ...fields, isolation: 'check-only' });
  } catch (error) {
    if (error instanceof Refusal && error.status !== 429) return undefined;
    throw error;
  }
}

/** Clients read 404 as an ended session and 405 as a missing stream, so the app's become 403. */
export function refusalByApp(status: number, message: string): Refusal {
  return new Refusal(status === 404 || status === 405 ? 403 : status, message);
}

function refusalFor(error: unknown, call: Call, { isForModel }: RequestFields): Error {
  if (error instanceof McpProtocolError) return error;
  if (error instanceof McpToolError) return new Refusal(403, error.message);
  const { status = 500, message: said } = clientFailure(error) ?? call.explain(error, 'A guard');
  const message = call.redact(said);
  if (isForModel && status < 500 && !ABOUT_ACCESS.includes(status))
    return new McpToolError(message);
  if (status !== 401) return refusalByApp(status, message);
  if (call.exchange.principal) warnOfLoginGuard(call);
  return new Refusal(401, message, { challenge: {} });
}

/** Without this warning the client would log in again and again, with nothing to show why. */
function warnOfLoginGuard({ hooks: { log }, message }: Call): void {
  const { name } = message.params;
  const asked = quote(typeof name === 'string' ? name : message.method);
  warnOnce(
    log,
    `A guard or middleware answered 401 for ${asked} to a caller who was already verified. If it ` +
      'is the app\'s login, have "auth.credentials" give what it wants. If it does nothing but log ' +
      'users in, you may name it in "auth.replacesGuards" or "auth.replacesMiddleware" instead.',
    warnOfLoginGuard,
  );
}
