import { type GraphQLResolveInfo, print } from 'graphql';
import type { Invocation, Invoker, RequestFields } from '../../core/call/binding.js';
import { isStringArray, type JsonObject, pick } from '../../core/protocol/json.js';
import type { DriverHooks } from '../../nest/internals/graphql.js';
import { type HandlerCall, hookRequest } from '../../nest/internals/handler-hooks.js';
import { rawOf } from '../../nest/internals/overlay.js';
import { type AppRequest, appRequestOf } from '../app-request/app-request.js';
import type { AppRouter } from '../app-request/app-router.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import {
  type Outcome,
  RequestBinding,
  RequestInvocation,
  type RequestPlan,
} from '../app-request/request-invocation.js';
import type { NestBinding } from '../providers/nest-binding.js';
import { OperationAnswer } from './operation-answer.js';
import type { ToolOperation } from './operations.js';
import type { FieldChoice } from './schemas.js';
import { narrowed } from './selection.js';

export interface BoundOperation {
  readonly router: AppRouter;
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

  constructor(
    declared: NestBinding | undefined,
    readonly bound: BoundOperation,
  ) {
    super(declared);
    this.#query = print(bound.operation.definition);
  }

  begin(caller: Invoker, { body }: RequestFields): Invocation {
    const { name, variableDefinitions = [] } = this.bound.operation.definition;
    const names = variableDefinitions.map(({ variable }) => variable.name.value);
    const query = this.#queryFor(body);
    const request = { query, variables: pick(body, names), operationName: name?.value };
    return new OperationInvocation(this.bound, caller, request);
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

export const DRIVER_HOOKS: DriverHooks = {
  context(request, make) {
    const sent = appRequestOf(rawOf(Object(request)));
    if (!(sent?.invocation instanceof OperationInvocation)) return make();
    return sent.invocation.makeContext(sent, make);
  },
  thrownIn(context) {
    const invocation = appRequestOf(context)?.invocation;
    return invocation instanceof OperationInvocation ? invocation.thrown : undefined;
  },
};

/** Stands for a handler where Nest resolves no root field. */
const NO_HANDLER: HandlerCall<never> = {
  type: undefined,
  args: [],
  instance: {},
  method: () => {},
  enhancers: [],
  run: async (_none, _args, handler) => handler?.(),
};

class OperationInvocation extends RequestInvocation {
  readonly plan: RequestPlan;
  /** What was thrown, before the driver and the app put it into words. */
  thrown: unknown[] = [];
  #hasContext = false;

  constructor(
    private readonly bound: BoundOperation,
    caller: Invoker,
    request: JsonObject,
  ) {
    super(bound.router, caller);
    const body = Buffer.from(JSON.stringify(request));
    const headers = { 'content-type': 'application/json' };
    this.plan = { method: 'POST', url: bound.path, params: new Map(), headers, body };
  }

  async makeContext(sent: AppRequest, make: () => unknown): Promise<object> {
    this.thrown = [];
    try {
      // The app may share its context between requests, so ours is a copy. Apollo copies it again.
      const made: object = Object(await make());
      const context = Object.assign(Object.create(Object.getPrototypeOf(made)), made);
      context[MCP_CONTEXT] = this.context;
      hookRequest(context, sent);
      this.#hasContext = true;
      // No guard stands before a field that Nest doesn't resolve, so this is the last point to wait.
      if (!this.bound.hasResolvers) await sent.intercept(NO_HANDLER, async () => null);
      return context;
    } catch (error) {
      this.thrown.push(error);
      throw error;
    }
  }

  roleOf(call: HandlerCall<unknown>): 'handler' | 'nested' | undefined {
    if (call.type !== 'graphql') return call === NO_HANDLER ? 'handler' : undefined;
    const { path, operation }: Partial<GraphQLResolveInfo> = Object(call.args[3]);
    if (!path || path.prev) return 'nested';
    const { name } = this.bound.operation.definition;
    return operation?.name?.value === name?.value ? 'handler' : undefined;
  }

  protected override isCached(answer: AppAnswer): boolean {
    return this.#hasContext && this.#read(answer).needsNoResolver;
  }

  protected override refusalIn(answer: AppAnswer): unknown {
    return this.#read(answer).refusal();
  }

  protected resultOf(answer: AppAnswer, outcome: Outcome): unknown {
    return this.#read(answer).result(outcome);
  }

  #read(answer: AppAnswer): OperationAnswer {
    return new OperationAnswer(answer, this.thrown, this.bound, this.caller);
  }
}
