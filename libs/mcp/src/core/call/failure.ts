import { isProxy } from 'node:util/types';
import { ErrorCode, McpProtocolError, McpToolError } from '../protocol/errors.js';
import { isObject, isStringArray } from '../protocol/json.js';
import { orUndefined } from '../protocol/rules.js';
import { randomId } from '../protocol/seal.js';
import { toJson } from '../schema/output/to-json.js';
import { type Log, logError } from './log.js';

/** Why a call's signal aborted. `AbortError` and `TimeoutError` are named as Node names them. */
export class Interruption extends Error {
  constructor(
    override readonly name: 'AbortError' | 'TimeoutError' | 'ShutdownError' | 'InputRequiredError',
    message: string,
  ) {
    super(message);
  }
}

/** Ends a stream whose caller may not keep it. */
export class Revocation extends Interruption {
  constructor(message: string) {
    super('AbortError', message);
  }
}

export function cancellation(message = 'The client cancelled the call.'): Interruption {
  return new Interruption('AbortError', message);
}

export function timeout(ms: number, option: string): Interruption {
  return new Interruption('TimeoutError', `The call timed out after ${ms} ms (${option}).`);
}

export function shutdown(): Interruption {
  return new Interruption('ShutdownError', 'The server shut down before the call finished.');
}

/**
 * Whether `error` is unwinding a handler that waits for input or goes on in the background.
 * A `catch` block should throw it on.
 */
export function isInputRequired(error: unknown): boolean {
  return error instanceof Interruption && error.name === 'InputRequiredError';
}

type Listener = Parameters<EventTarget['addEventListener']>[1];

/**
 * A controller whose listeners can't stop the process. Node turns a listener's throw into an
 * uncaught exception, which any client could then set off by cancelling.
 */
export function safeController(report: (error: unknown) => void): AbortController {
  const controller = new AbortController();
  const { signal } = controller;
  const wrappers = new WeakMap<object, Listener>();

  const wrap = (listener: Listener): Listener => {
    // Node lets a missing listener pass, as in `removeEventListener('abort', undefined)`.
    if (Object(listener) !== listener) return listener;
    const wrapper =
      wrappers.get(listener) ??
      ((event: Event): void => {
        const notify = async (): Promise<void> =>
          typeof listener === 'function'
            ? listener.call(signal, event)
            : listener.handleEvent(event);
        notify().catch(report);
      });
    wrappers.set(listener, wrapper);
    return wrapper;
  };

  for (const method of ['addEventListener', 'removeEventListener'] as const) {
    const value = (type: string, listener: Listener, options?: EventListenerOptions): void =>
      EventTarget.prototype[method].call(signal, type, wrap(listener), options);
    Object.defineProperty(signal, method, { value, writable: true, configurable: true });
  }
  return controller;
}

/** What a client may know about a throw. `status` is that of a 4xx `HttpException`. */
export interface Failure {
  readonly message: string;
  readonly status?: number;
}

type HttpException = Error & { getStatus(): number; getResponse(): unknown };

/** A write has failed after its handler returned, so its change may or may not be saved. */
export class FailedAfterChange extends Error {
  constructor(cause: unknown) {
    super('The change may have been made all the same, so check before you try again.', { cause });
  }
}

/** Our own errors already say what the client should get, so none of the app's filters sees them. */
export function isOwnError(error: unknown): error is Error {
  return [McpToolError, McpProtocolError, Interruption].some((type) => error instanceof type);
}

/** Shows what was written for the client; logs anything else, and gives a reference to the log. */
export function explain(error: unknown, label: string, log: Log, secrets: string[]): Failure {
  if (error instanceof FailedAfterChange) {
    const { message } = explain(error.cause, label, log, secrets);
    return { message: `${message} ${error.message}` };
  }
  const shown = clientFailure(error);
  if (shown) return shown;
  const message: unknown = orUndefined(() => error instanceof McpToolError && error.message);
  if (typeof message === 'string') return { message };
  const reference = randomId().slice(0, 12);
  logError(log, `${label} failed (reference ${reference})`, error, secrets);
  return { message: `The request failed on the server. Reference: ${reference}.` };
}

export function toProtocolError({ message, status }: Failure): McpProtocolError {
  const code = status === 400 || status === 404 ? ErrorCode.InvalidParams : ErrorCode.InternalError;
  return new McpProtocolError(code, message);
}

/** What was thrown, unless it is a proxy, which can make even `instanceof` throw. */
export function withoutProxy(thrown: unknown): unknown {
  return isProxy(thrown) ? new Error('A proxy was thrown.') : thrown;
}

/** Reads a 4xx `HttpException` by its shape, since the core doesn't import Nest. Never throws. */
export function clientFailure(error: unknown): Required<Failure> | undefined {
  return orUndefined(() => {
    if (!isHttpException(error)) return undefined;
    const status = error.getStatus();
    if (!Number.isInteger(status) || status < 400 || status > 499) return undefined;
    return { status, message: describeBody(error.getResponse(), status, error.message) };
  });
}

function isHttpException(error: unknown): error is HttpException {
  return error instanceof Error && 'getStatus' in error && 'getResponse' in error;
}

/** The members of an error's body that only repeat the request or the status. */
const ENVELOPE = new Set(['statusCode', 'timestamp', 'path', 'method', 'success']);

/**
 * Puts the body of a 4xx into words: its message, and then as JSON the details that a REST client
 * would get too. `fallback` stands for a message that the body lacks.
 */
export function describeBody(body: unknown, status: number, fallback?: string): string {
  if (typeof body === 'string') return body;
  if (!isObject(body)) return [fallback, jsonOf(body)].filter(Boolean).join(' ');
  const said = body.message ?? body.error;
  const message = isStringArray(said) ? said.join('; ') : said;
  const hasMessage = typeof message === 'string';
  if (!hasMessage && fallback === undefined) return jsonOf(body);
  const details = Object.entries(body).filter(([key, value]) => {
    if (value === undefined || value === null || ENVELOPE.has(key)) return false;
    if (key === 'status') return value !== status;
    // Beside a message, `error` is the name of the status.
    return !(hasMessage && value === said) && !(key === 'error' && typeof value === 'string');
  });
  const json = details.length > 0 && jsonOf(Object.fromEntries(details));
  return [hasMessage ? message : fallback, json].filter(Boolean).join(' ');
}

/** Details that are no JSON, such as an error with a cycle, must not cost the client the message. */
function jsonOf(value: unknown): string {
  return orUndefined(() => JSON.stringify(toJson(value) ?? undefined)) ?? '';
}
