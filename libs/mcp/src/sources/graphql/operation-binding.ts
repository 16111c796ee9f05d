import type { NestInterceptor } from '@nestjs/common';
import { type GraphQLResolveInfo, print } from 'graphql';
import type { Invocation, Invoker, RequestFields } from '../../core/call/binding.js';
import { isStringArray, type JsonObject, pick } from '../../core/protocol/json.js';
import type { DriverHooks } from '../../nest/internals/graphql.js';
import {
  type HandlerCall,
  holdRequest,
  hookContext,
  requestOfContext,
} from '../../nest/internals/handler-hooks.js';
import { rawOf } from '../../nest/internals/overlay.js';
import { appRequestOf, type RequestPlan } from '../app-request/app-router.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import {
  type AppAccess,
  type Outcome,
  RequestBinding,
  RequestInvocation,
  type RequestTarget,
} from '../app-request/request-invocation.js';
import type { NestBinding } from '../providers/nest-binding.js';
import { OperationAnswer } from './operation-answer.js';
import type { ToolOperation } from './operations.js';
import type { FieldChoice } from './schemas.js';
import { narrowed } from './selection.js';

export interface BoundOperation {
  readonly app: AppAccess;
  readonly path: string;
  readonly operation: ToolOperation;
  readonly errorTypes: ReadonlySet<string>;
  readonly choice: FieldChoice | undefined;
  /** Each root field has a Nest resolver, after whose guards a request can wait for its call. */
  readonly hasResolvers: boolean;
}

/** A tool whose call is a POST of an operation. */
export class OperationBinding extends RequestBinding {
  readonly #query: string;
  readonly #variables: string[];

  constructor(
    declared: NestBinding | undefined,
    readonly bound: BoundOperation,
  ) {
    super(declared);
    const { definition } = bound.operation;
    this.#query = print(definition);
    this.#variables = (definition.variableDefinitions ?? []).map(
      (each) => each.variable.name.value,
    );
  }

  begin(invoker: Invoker, { body }: RequestFields): Invocation {
    const request = { query: this.#queryFor(body), variables: pick(body, this.#variables) };
    const target = new OperationTarget(this.bound, invoker, request);
    return new RequestInvocation(this.bound.app, invoker, target);
  }

  #queryFor({ fields }: JsonObject): string {
    const { choice, operation, errorTypes } = this.bound;
    const names = choice && isStringArray(fields) ? [...new Set(fields)] : [];
    const paths = names.map((name) => choice?.get(name)).filter((path) => path !== undefined);
    if (paths.length === 0) return this.#query;
    return print(narrowed(operation.definition, paths, errorTypes));
  }
}

/** Where the GraphQL context of a call has what a resolver's `McpContext` parameter gets. */
export const MCP_CONTEXT = Symbol('McpContext');

function targetOf(raw: object | undefined): OperationTarget | undefined {
  return Object(raw && appRequestOf(raw)?.plan).operation;
}

export const DRIVER_HOOKS: DriverHooks = {
  context(request, make) {
    const raw = rawOf(Object(request));
    return targetOf(raw)?.makeContext(raw, make) ?? make();
  },
  errorListener(context) {
    const target = targetOf(requestOfContext(context));
    return target && ((errors) => target.thrown.push(...errors));
  },
};

class OperationTarget implements RequestTarget {
  readonly plan: RequestPlan & { readonly operation: OperationTarget };
  /** What was thrown, before the driver and the app put it into words. */
  readonly thrown: unknown[] = [];
  readonly #name: string | undefined;
  #hasContext = false;

  constructor(
    private readonly bound: BoundOperation,
    private readonly caller: Invoker,
    request: { query: string; variables: JsonObject },
  ) {
    this.#name = bound.operation.definition.name?.value;
    const body = Buffer.from(JSON.stringify({ ...request, operationName: this.#name }));
    const headers = { 'content-type': 'application/json' };
    this.plan = { method: 'POST', url: bound.path, params: {}, headers, body, operation: this };
  }

  async makeContext(raw: object, make: () => unknown): Promise<object> {
    this.thrown.length = 0;
    try {
      const context = hookContext(Object(await make()), raw);
      Reflect.set(context, MCP_CONTEXT, this.caller.context);
      this.#hasContext = true;
      // No guard stands before a field that Nest doesn't resolve, so this is the last point to wait.
      if (!this.bound.hasResolvers) await holdRequest(raw);
      return context;
    } catch (error) {
      this.thrown.push(error);
      throw error;
    }
  }

  isHandler(call: HandlerCall): boolean {
    if (call.type === 'hold') return true;
    const info = rootInfoOf(call);
    return info !== undefined && info.operation.name?.value === this.#name;
  }

  isNested(call: HandlerCall): boolean {
    return call.type === 'graphql' && !rootInfoOf(call);
  }

  enter(_call: HandlerCall, interceptors: NestInterceptor[]): NestInterceptor[] {
    return interceptors;
  }

  isCached(answer: AppAnswer): boolean {
    return this.#hasContext && this.#read(answer).needsNoResolver;
  }

  refusalIn(answer: AppAnswer): unknown {
    return this.#read(answer).refusal();
  }

  resultOf(outcome: Outcome): unknown {
    return this.#read(outcome.answer).result(outcome);
  }

  #read(answer: AppAnswer): OperationAnswer {
    return new OperationAnswer(answer, this.thrown, this.bound, this.caller);
  }
}

/** A resolver's `info`, if it resolves a field at the root of an operation. */
function rootInfoOf({ type, args }: HandlerCall): GraphQLResolveInfo | undefined {
  const info: Partial<GraphQLResolveInfo> = Object(args[3]);
  return type === 'graphql' && info.path && !info.path.prev ? Object(info) : undefined;
}
