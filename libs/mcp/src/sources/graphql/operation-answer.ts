import { HttpException } from '@nestjs/common';
import { GraphQLError } from 'graphql';
import { type Invoker, UnusableResult } from '../../core/call/binding.js';
import { clientFailure, describeBody, FailedAfterChange } from '../../core/call/failure.js';
import { McpToolError } from '../../core/protocol/errors.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { WrittenJson } from '../../core/schema/schema.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import type { Outcome } from '../app-request/request-invocation.js';
import type { ToolOperation } from './operations.js';

/** One of an answer's errors. */
interface OperationError {
  readonly path: unknown[] | undefined;
  /** What was thrown for it, or else an error with its message. */
  readonly cause: unknown;
  /** Only an error that was written for the client has a 4xx status, and words for the model. */
  readonly status?: number;
  readonly message?: string;
}

type ShownError = { readonly message: string; readonly path?: unknown[] };

const INTERNAL = 'INTERNAL_SERVER_ERROR';
const STATUS_OF_CODE = new Map<unknown, number>([
  ['UNAUTHENTICATED', 401],
  ['UNAUTHORIZED', 401],
  ['FORBIDDEN', 403],
  ['NOT_FOUND', 404],
  ['BAD_REQUEST', 400],
  ['BAD_USER_INPUT', 400],
]);
/** GraphQL's own errors about a resolver's value, which they quote. */
const BAD_VALUE =
  /^(\w+|Enum "\w+") cannot represent|^Expected (Iterable|value of type|`)|^(Abstract|Runtime Object) type/;
/** A line's end would break a stream's framing, and an escaped surrogate may be half of a pair. */
const NOT_SENT_AS_IS = /[\n\r]|\\u[dD]/;
/** A list of a thousand items may have a thousand errors. */
const MAX_ERRORS = 20;

/** Reads what an endpoint has answered to an operation. */
export class OperationAnswer {
  readonly #body: JsonObject;
  readonly #data: JsonObject | undefined;
  readonly #errors: JsonObject[];

  /** `thrown` holds the errors as they were before the driver and the app formatted them. */
  constructor(
    private readonly answer: AppAnswer,
    private readonly thrown: readonly unknown[],
    private readonly bound: { operation: ToolOperation; errorTypes: ReadonlySet<string> },
    private readonly caller: Invoker,
  ) {
    this.#body = Object(answer.json());
    const { data, errors } = this.#body;
    this.#data = isObject(data) ? data : undefined;
    this.#errors = Array.isArray(errors) ? errors.map(Object) : [];
  }

  /** A query may come from a cache, and `@skip` may leave a mutation with nothing to do. */
  get needsNoResolver(): boolean {
    if (!this.#data || this.#errors.length > 0 || this.answer.status !== 200) return false;
    return !this.#isMutation || Object.keys(this.#data).length === 0;
  }

  /** Why the operation has not passed its guards, if the answer is GraphQL's and says so. */
  refusal(): unknown {
    const [first] = this.#readErrors();
    return first?.status ? new HttpException(wordsFor(this.#shown()), first.status) : first?.cause;
  }

  /** Gives the tool's result, or throws its failure. */
  result({ hasReturned }: Outcome): unknown {
    const data = this.#data;
    const values = Object.values(data ?? {});
    if (data && this.#errors.length === 0) {
      const { errorTypes } = this.bound;
      const isError = (value: unknown): boolean => errorTypes.has(Object(value).__typename);
      if (values.length > 0 && values.every(isError)) throw new McpToolError(JSON.stringify(data));
      // Any other member, such as a plugin's trace, is not for the model.
      const text = this.answer.body.toString().trimEnd();
      const isAsSent = Object.keys(this.#body).length === 1 && !NOT_SENT_AS_IS.test(text);
      return isAsSent ? new WrittenJson(this.#body, text) : { data };
    }
    const shown = this.#shown();
    if (values.some((value) => value !== null)) return { data, errors: shown };
    const { status } = this.answer;
    const cause =
      shown.length > 0
        ? new McpToolError(wordsFor(shown))
        : (this.answer.exception() ??
          new Error(`The endpoint answered with ${status}, and no data.`));
    // A later mutation of the same operation may have run, whatever came of the first.
    const isSingle = this.bound.operation.rootFields.length === 1;
    if (!this.#isMutation || (isSingle && !hasReturned)) throw cause;
    // An error below the root field says that its resolver has done its work.
    if (isSingle && shown.some(({ path = [] }) => path.length > 1))
      return new UnusableResult(cause);
    throw new FailedAfterChange(cause);
  }

  get #isMutation(): boolean {
    return this.bound.operation.definition.operation === 'mutation';
  }

  #shown(): ShownError[] {
    const label = `The operation ${this.bound.operation.definition.name?.value}`;
    const shown = this.#readErrors().map(({ message, cause, path }) => ({
      message: message ?? this.caller.explain(cause, label).message,
      path,
    }));
    const more = this.#errors.length - shown.length;
    return more > 0 ? [...shown, { message: `And ${more} more errors.` }] : shown;
  }

  #readErrors(): OperationError[] {
    const { thrown, answer } = this;
    return this.#errors.slice(0, MAX_ERRORS).map((error, at) => {
      // An app's formatter may drop an error's path, which leaves only its position.
      const byPosition =
        !error.path && thrown.length === this.#errors.length ? thrown[at] : undefined;
      const found =
        thrown.find((each) => String(Object(each).path) === String(error.path)) ?? byPosition;
      const { path } = Object(Array.isArray(error.path) ? error : found);
      const original: unknown = Object(found).originalError ?? found;
      // The answer's status speaks only for an error that no field has thrown.
      const status = clientStatusOf(
        error,
        original,
        (error.path ?? path) ? undefined : answer.status,
      );
      const cause = original ?? new Error(String(error.message));
      return { path, cause, status, message: status ? messageOf(error, status) : undefined };
    });
  }
}

/** The 4xx status of an error that was written for the client. */
function clientStatusOf(error: JsonObject, thrown: unknown, ofAnswer?: number): number | undefined {
  const { code, http } = Object(error.extensions);
  const own = Object(Object(thrown).extensions);
  const hasCode = typeof code === 'string' && code !== INTERNAL;
  return (
    clientFailure(thrown)?.status ??
    STATUS_OF_CODE.get(code ?? own.code) ??
    [http?.status, own.http?.status, ofAnswer].find(
      (status) => Number.isInteger(status) && status >= 400 && status < 500,
    ) ??
    ((thrown === undefined ? hasCode : isForClient(thrown)) ? 400 : undefined)
  );
}

function isForClient(thrown: unknown): boolean {
  const { code, extensions, message, statusCode } = Object(thrown);
  if (thrown instanceof McpToolError || code === 'MER_ERR_GQL_VALIDATION') return true;
  if (extensions?.code === INTERNAL || statusCode >= 500) return false;
  // Mercurius's `ErrorWithProps` is no `GraphQLError`.
  return thrown instanceof GraphQLError ? !BAD_VALUE.test(message) : isObject(extensions);
}

/** The app's own message and details, and never the stack that a driver adds. */
function messageOf({ message, extensions }: JsonObject, status: number): string {
  const { originalError, stacktrace: _stack, exception: _old, code, ...rest } = Object(extensions);
  const body = isObject(originalError)
    ? originalError
    : { message, ...rest, http: undefined, code: code === INTERNAL ? undefined : code };
  return describeBody(body, status, String(message));
}

function wordsFor(errors: readonly ShownError[]): string {
  const lines = errors.map(({ message, path = [] }) =>
    path.length > 1 || errors.length > 1 ? `${path.join('.') || 'Error'}: ${message}` : message,
  );
  return lines.join('\n');
}
