import { isProxy } from 'node:util/types';
import { ErrorCode, McpProtocolError, McpToolError } from '../protocol/errors.js';
import { isObject, isStringArray } from '../protocol/json.js';
import { orUndefined } from '../protocol/rules.js';
import { randomId } from '../protocol/seal.js';
import { toJson } from '../schema/output/to-json.js';
import { Interruption } from './interruption.js';
import { type Log, logError } from './log.js';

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
