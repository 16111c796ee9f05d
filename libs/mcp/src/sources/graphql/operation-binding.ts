import { HttpException } from '@nestjs/common';
import { GraphQLError, type GraphQLResolveInfo, print } from 'graphql';
import {
  type Binding,
  type Invoker,
  type RequestFields,
  UnusableResult,
} from '../../core/call/binding.js';
import { clientFailure, describeBody, FailedAfterChange } from '../../core/call/failure.js';
import { McpToolError } from '../../core/protocol/errors.js';
import { isObject, isStringArray, type JsonObject, pick } from '../../core/protocol/json.js';
import { WrittenJson } from '../../core/schema/schema.js';
import { THROWN } from '../../nest/internals/graphql.js';
import { type HandlerCall, hookRequest } from '../../nest/internals/handler-hooks.js';
import { rawOf } from '../../nest/internals/overlay.js';
import { type AppRequest, appRequestOf, type AppRouter } from '../app-request/app-request.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import { type Outcome, RequestInvocation } from '../app-request/request-invocation.js';
import type { NestBinding } from '../providers/nest-binding.js';
import { narrowed, type ToolOperation } from './operations.js';

/** Where the GraphQL context of a call has what a resolver's `McpContext` parameter gets. */
export const MCP_CONTEXT = Symbol('McpContext');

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
const NOT_SENT_AS_IS = ['\n', '\r', '\\ud', '\\uD'];
/** A list of a thousand items may have a thousand errors. */
const MAX_ERRORS = 20;

/** One of an answer's errors. */
interface OperationError {
  readonly path?: unknown[];
  /** What was thrown for it, or else an error with its message. */
  readonly cause?: unknown;
  /** Only an error that was written for the client has a 4xx status, and words for the model. */
  readonly status?: number;
  readonly message?: string;
}

/** A tool whose call is a POST of an operation. */
export class OperationBinding implements Binding {
  /** Only the app's router knows what stands before a resolver. */
  readonly guarded = true;
  readonly #query: string;

  constructor(
    /** The resolver with its guards, for `listGuards`, if the operation has just one. */
    readonly declared: NestBinding | undefined,
    readonly router: AppRouter,
    readonly endpoint: { readonly path: string; readonly errorTypes: ReadonlySet<string> },
    readonly operation: ToolOperation,
    /** Whether Nest resolves each root field, so that a request can wait after its guards. */
    readonly hasResolvers: boolean,
  ) {
    this.#query = print(operation.definition);
  }

  begin(caller: Invoker, { body: args }: RequestFields): OperationInvocation {
    const { name, variableDefinitions = [] } = this.operation.definition;
    const names = variableDefinitions.map(({ variable }) => variable.name.value);
    const query = this.#queryFor(args);
    const request = { query, variables: pick(args, names), operationName: name?.value };
    const body = Buffer.from(JSON.stringify(request));
    const headers = { 'content-type': 'application/json' };
    const plan = { method: 'POST', url: this.endpoint.path, params: new Map(), headers, body };
    return new OperationInvocation(this, caller, plan);
  }

  #queryFor({ fields }: JsonObject): string {
    const { choice, definition } = this.operation;
    const names = choice && isStringArray(fields) ? [...new Set(fields)] : [];
    const paths = names.map((name) => choice?.get(name)).filter((path) => path !== undefined);
    if (paths.length === 0) return this.#query;
    const selectionSet = narrowed(definition.selectionSet, paths, this.endpoint.errorTypes);
    return print({ ...definition, selectionSet });
  }
}

/** Makes the GraphQL context of any request, and links that of a call's request to the call. */
export function contextFor(request: object, make: () => unknown): unknown {
  const sent = appRequestOf(rawOf(request));
  if (!(sent?.invocation instanceof OperationInvocation)) return make();
  return sent.invocation.makeContext(sent, make);
}

class OperationInvocation extends RequestInvocation<OperationBinding> {
  /** What was thrown, before the driver and the app put it into words. */
  #thrown: unknown[] = [];
  #hasContext = false;

  async makeContext(sent: AppRequest, make: () => unknown): Promise<object> {
    this.#thrown = [];
    try {
      // The app may share its context between requests, so ours is a copy. Apollo copies it again.
      const made: object = Object(await make());
      const context = Object.assign(Object.create(Object.getPrototypeOf(made)), made);
      context[MCP_CONTEXT] = this.context;
      context[THROWN] = this.#thrown;
      hookRequest(context, sent);
      this.#hasContext = true;
      // No guard stands before a field that Nest doesn't resolve, so this is the last point to wait.
      if (!this.binding.hasResolvers) await sent.hold(async () => null);
      return context;
    } catch (error) {
      this.#thrown.push(error);
      throw error;
    }
  }

  roleOf(call: HandlerCall<unknown>): 'handler' | 'nested' | undefined {
    if (call.type !== 'graphql') return undefined;
    const { path, operation }: Partial<GraphQLResolveInfo> = Object(call.args[3]);
    if (!path || path.prev) return 'nested';
    const { name } = this.binding.operation.definition;
    return operation?.name?.value === name?.value ? 'handler' : undefined;
  }

  /** A query may come from a cache, and `@skip` may leave a mutation with nothing to do. */
  protected override isCached(answer: AppAnswer): boolean {
    const { data, errors } = Object(answer.json());
    if (!this.#hasContext || !isObject(data) || errors?.length > 0) return false;
    return answer.status === 200 && (!this.#isMutation || Object.keys(data).length === 0);
  }

  protected override refusalIn(answer: AppAnswer): unknown {
    const errors = errorsIn(Object(answer.json()), answer.status, this.#thrown);
    const { status, cause } = errors[0] ?? {};
    return status ? new HttpException(wordsFor(this.#shown(errors)), status) : cause;
  }

  protected resultOf(answer: AppAnswer, { hasReturned }: Outcome): unknown {
    const { operation, endpoint } = this.binding;
    const body: JsonObject = Object(answer.json());
    const data = isObject(body.data) ? body.data : undefined;
    const values = Object.values(data ?? {});
    const errors = this.#shown(errorsIn(body, answer.status, this.#thrown));
    if (data && errors.length === 0) {
      const isError = (value: unknown): boolean =>
        endpoint.errorTypes.has(Object(value).__typename);
      if (values.length > 0 && values.every(isError)) throw new McpToolError(JSON.stringify(data));
      // Any other member, such as a plugin's trace, is not for the model.
      const text = String(answer.text).trimEnd();
      const isUnfit = NOT_SENT_AS_IS.some((part) => text.includes(part));
      return isUnfit || Object.keys(body).length > 1 ? { data } : new WrittenJson(body, text);
    }
    if (values.some((value) => value !== null)) return { data, errors };
    const cause =
      (errors.length > 0 ? new McpToolError(wordsFor(errors)) : answer.exception()) ??
      new Error(`The endpoint answered with ${answer.status}, and no data.`);
    // A later mutation of the same operation may have run, whatever came of the first.
    const isSingle = operation.rootFields.length === 1;
    if (!this.#isMutation || (isSingle && !hasReturned)) throw cause;
    // An error below the root field says that its resolver has done its work.
    if (isSingle && errors.some(({ path = [] }) => path.length > 1))
      return new UnusableResult(cause);
    throw new FailedAfterChange(cause);
  }

  get #isMutation(): boolean {
    return this.binding.operation.definition.operation === 'mutation';
  }

  /** What the model may read of the errors. The rest is logged. */
  #shown(errors: readonly OperationError[]): OperationError[] {
    const label = `The operation ${this.binding.operation.definition.name?.value}`;
    return errors.map(({ message, cause, path }) => ({
      message: message ?? this.caller.explain(cause, label).message,
      path,
    }));
  }
}

/** Matches the errors of an answer to those that were thrown. */
function errorsIn({ errors }: JsonObject, ofAnswer: number, thrown: unknown[]): OperationError[] {
  const all: JsonObject[] = Array.isArray(errors) ? errors.map(Object) : [];
  const read = all.slice(0, MAX_ERRORS).map((error, at) => {
    // An app's formatter may drop an error's path, which leaves only its position.
    const byPosition = !error.path && thrown.length === all.length ? thrown[at] : undefined;
    const found =
      thrown.find((each) => String(Object(each).path) === String(error.path)) ?? byPosition;
    const { path } = Object(Array.isArray(error.path) ? error : found);
    const original: unknown = Object(found).originalError ?? found;
    // The answer's status speaks only for an error that no field has thrown.
    const status = clientStatusOf(error, original, (error.path ?? path) ? undefined : ofAnswer);
    const cause = original ?? new Error(String(error.message));
    return { path, cause, status, message: status ? messageOf(error, status) : undefined };
  });
  const more = all.length - read.length;
  return more > 0 ? [...read, { message: `And ${more} more errors.` }] : read;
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

function wordsFor(errors: readonly OperationError[]): string {
  const lines = errors.map(({ message, path = [] }) =>
    path.length > 1 || errors.length > 1 ? `${path.join('.') || 'Error'}: ${message}` : message,
  );
  return lines.join('\n');
}
