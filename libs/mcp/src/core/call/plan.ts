import type { JsonObject, MaybePromise } from '../protocol/json.js';
import type { Binding, RequestFields, Invocation } from './binding.js';
import type { Call } from './call.js';
import type { Interruption } from './failure.js';

/** How a result may be cached. What it leaves open comes from the option `cache`. */
export interface CacheHint {
  readonly ttlMs?: number;
  readonly scope?: 'public' | 'private';
  /** The scope if the option names none either. Default: `private`. */
  readonly defaultScope?: 'public';
}

/** A method's result, before its era has shaped it. */
export interface MethodResult {
  /** An object, or the JSON text of one that was serialized ahead of time. */
  readonly result: JsonObject | string;
  /** The JSON of `result.structuredContent`, if it has been written for the text already. */
  readonly structuredJson?: string;
  readonly cache?: CacheHint;
  /** A message that follows the result on a connection. */
  readonly followUp?: string;
  /** What to send if there is no room for the result of a write, since a refusal invites a retry. */
  readonly standIn?: (reason: string) => MethodResult;
}

export const EMPTY: MethodResult = { result: {} };

/** The JSON of a result, in which nothing is serialized for a second time. */
export function resultJson({ result, structuredJson }: MethodResult): string {
  if (typeof result === 'string') return result;
  if (structuredJson === undefined) return JSON.stringify(result);
  const { structuredContent: _written, ...rest } = result;
  return `${JSON.stringify(rest).slice(0, -1)},"structuredContent":${structuredJson}}`;
}

/** An entry that a request uses, and so must be allowed to use. */
export interface EntryUse extends RequestFields {
  readonly entry: {
    readonly label: string;
    readonly scopes: readonly string[];
    readonly binding: Binding;
  };
}

/** What a request must be allowed. `core/server/authorize.ts` reads it. */
export interface Access {
  /**
   * The entries to authorize. With none, the request passes the app's global guards, which see the
   * endpoint's metadata. It is read only once the limits have let a stream in, so a getter can put
   * off costly work.
   */
  readonly uses?: readonly EntryUse[];
  /** The request passes the global guards in that way too, although it uses entries. */
  readonly usesEndpoint?: boolean;
  /**
   * While a stream is open, its token, scopes and guards are checked again every `limits.recheckMs`.
   * This checks whatever else `run` decided by the caller. A rejection ends the stream.
   */
  recheck?(again: Call): Promise<void>;
  /** Ends what an earlier request of this kind was granted, now that the caller is refused. */
  onRefused?(): Promise<void>;
}

/** How a request is counted and timed. `Calls` reads it. */
export interface CallLimits {
  /** The request stays open for notices, and counts as a stream rather than a call. */
  readonly listens?: boolean;
  /** What the request makes the server hold besides its message, counted against `heldBytes`. */
  readonly holdsBytes?: number;
  /** No client waits for it. Whoever starts such work bounds it, so `limits.inFlight` does not. */
  readonly inBackground?: boolean;
  readonly timeoutMs?: number;
  /** Words the timeout, if `timeoutMs` is not the entry's option of that name. */
  readonly timedOut?: () => Interruption;
}

/** What a request does, and what it answers if that goes wrong. `core/server/dispatcher.ts` reads it. */
export interface Execution {
  /** Gets the invocation of the last entry used. `undefined` ends the exchange with nothing said. */
  run: (invocation: Invocation | undefined) => MaybePromise<MethodResult | undefined>;
  /** The result to give in place of an error: on a timeout, a shutdown or a guard's failure. */
  interrupted?: (reason: Error) => MethodResult | undefined;
  /** The result that ends a stream whose caller may not keep it. By default there is none. */
  revoked?: () => MethodResult;
  /** Gives the error to send in place of one that was thrown, be it by a guard or by `run`. */
  reword?: (error: unknown) => unknown;
}

/**
 * What a method will do for a request. Making a plan runs no guard, handler or hook, and the
 * dispatcher runs a plan only once it is authorized, so no method can forget to check.
 */
export interface Plan extends Access, CallLimits, Execution {}
