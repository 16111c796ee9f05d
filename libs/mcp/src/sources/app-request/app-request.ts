import type { IncomingMessage } from 'node:http';
import { BadRequestException, type CanActivate, ForbiddenException } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import { type AsyncScope, currentScope } from '../../core/call/binding.js';
import { isOwnError } from '../../core/call/failure.js';
import { ErrorCode, McpProtocolError } from '../../core/protocol/errors.js';
import type { Headers } from '../../core/protocol/mirrored-headers.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import {
  type HandlerCall,
  type HandlerHooks,
  hookRequest,
  hooksOf,
  type RunHandler,
} from '../../nest/internals/handler-hooks.js';
import { rawOf } from '../../nest/internals/overlay.js';
import { skippedMiddleware } from '../../nest/middleware/login-middleware.js';
import { skipLogin } from '../providers/app-login.js';
import type { Enhancers } from '../providers/enhancers.service.js';
import { type AppAnswer, memoryRequest, memoryResponse } from './memory-http.js';
import type { RequestInvocation, RequestPlan } from './request-invocation.js';

/** A request that has passed its guards, and waits for its call to be run. */
interface HeldRequest {
  readonly call: HandlerCall | undefined;
  readonly handler: RunHandler;
  /** The async context that the app's middleware and guards have left. */
  readonly scope: AsyncScope;
  /** Gives Nest's router what the interceptors would have given it. */
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

/** Headers that describe the caller's own message and connection, or would change the route's answer. */
const NOT_PASSED_ON =
  /^(:|content-|if-|x-(http-)?method|(accept-encoding|range|te|trailer|transfer-encoding|connection|keep-alive|expect|upgrade)$)/;

/** Stands for `req.route`. All requests share it, so that they keep one shape. */
const EXPRESS_ROUTE: PropertyDescriptor = {
  get(this: object) {
    return appRequestOf(this)?.expressRoute;
  },
  set(this: object, route: AppRequest['expressRoute']) {
    appRequestOf(this)?.enterExpressRoute(route);
  },
  configurable: true,
};

/** Sends the requests of calls through the app's own router, in process. */
export class AppRouter {
  #dispatch: Function | undefined;

  constructor(
    readonly adapterHost: HttpAdapterHost,
    readonly app: Enhancers,
    /** Whether the app has been initialized, so that its router is complete. */
    private readonly isReady: () => boolean,
    /** The most bytes that a file or a streamed answer may have. */
    readonly maxBytes: number,
  ) {}

  /** Sends a new request for the invocation, and resolves when that is held or answered. */
  async send(invocation: RequestInvocation): Promise<AppRequest> {
    const { plan, caller } = invocation;
    const { request: outer, exchange, credentials } = caller;
    const dispatch = (this.#dispatch ??= await this.#dispatcher());
    const given = credentials ? await credentials.replaceIn(outer.headers) : outer.headers;
    if (caller.reason) throw caller.reason;
    const peer = Reflect.get(rawOf(outer), 'socket') ?? { remoteAddress: outer.ip };
    const raw = memoryRequest(plan, headersFor(plan, given), peer);
    // With its own credential the app logs the caller in, and no route gets a user that REST lacks.
    const inheritsUser = !credentials || this.app.replacedGuards.length > 0;
    const sent = new AppRequest(raw, invocation, inheritsUser ? outer.user : undefined);
    invocation.sent = sent;
    hookRequest(raw, sent);
    if (this.adapterHost.httpAdapter.getType() !== 'fastify')
      Object.defineProperty(raw, 'route', EXPRESS_ROUTE);
    const logins = this.app.auth.replacesMiddleware;
    if (logins) skippedMiddleware.set(raw, exchange.principal && !credentials ? logins : []);
    const response = memoryResponse(raw, this.maxBytes, (answer) => sent.onAnswer(answer));
    const stopped = sent.nextStop();
    dispatch(raw, response);
    await stopped;
    return sent;
  }

  async #dispatcher(): Promise<Function> {
    const { httpAdapter } = this.adapterHost;
    if (!httpAdapter || !this.isReady()) {
      throw new McpProtocolError(
        ErrorCode.InternalError,
        "This tool sends a request through the app's router, which needs an HTTP application that " +
          'is initialized. It need not listen. In a test, make one with ' +
          'module.createNestApplication(), and await its init() before the call.',
      );
    }
    const instance = httpAdapter.getInstance();
    if (httpAdapter.getType() !== 'fastify') return instance;
    await instance.ready();
    return instance.routing;
  }
}

/** The call's request that Node's own request `raw` stands for, if it does. */
export function appRequestOf(raw: unknown): AppRequest | undefined {
  const hooks = hooksOf(raw);
  return hooks instanceof AppRequest ? hooks : undefined;
}

/** One request on its way through the app's router, which stops between its guards and its handler. */
export class AppRequest implements HandlerHooks {
  /** The request as guards get it: Node's own, until Fastify has wrapped that. */
  request: McpRequest;
  held: HeldRequest | undefined;
  answer: AppAnswer | undefined;
  /** What a guard has thrown. */
  refusal: unknown;
  /** The router has taken it to another handler than the intended one, which has not run. */
  hasStrayed = false;
  /** The app is still to write an answer that nobody waits for. */
  isDismissed = false;
  expressRoute: { readonly path?: unknown } | undefined;
  /** Lets the request's other handlers go on, in the async context of its call. */
  #release: ((scope: AsyncScope) => void) | undefined;
  #released: Promise<AsyncScope> | undefined;
  #onStop: (() => void) | undefined;

  constructor(
    readonly raw: IncomingMessage,
    readonly invocation: RequestInvocation,
    private readonly user: unknown,
  ) {
    this.request = Object(raw);
    if (user !== undefined) this.request.user = user;
  }

  /** Resolves when the request is held, or answered. */
  nextStop(): Promise<void> {
    return new Promise((resolve) => (this.#onStop = resolve));
  }

  onAnswer(answer: AppAnswer): void {
    this.answer = answer;
    this.#onStop?.();
  }

  async guard(call: HandlerCall<CanActivate>): Promise<boolean> {
    const { invocation } = this;
    if (!invocation.roleOf(call)) return Boolean(await call.run(call.enhancers, call.args));
    const { caller, binding } = invocation;
    const guards = caller.exchange.principal
      ? skipLogin(call.enhancers, binding.router.app.replacedGuards)
      : call.enhancers;
    // A resolver's arguments are told apart by their number, so only a route's get one more.
    const args = call.type === 'http' ? [...call.args, caller.context] : call.args;
    try {
      if (await call.run(guards, args)) return true;
      this.refusal = new ForbiddenException('Forbidden resource');
      return false;
    } catch (error) {
      throw forFilters((this.refusal = error));
    }
  }

  intercept(call: HandlerCall, handler: RunHandler): Promise<unknown> {
    const pass = (): Promise<unknown> =>
      this.raw.socket.destroyed || this.isDismissed
        ? Promise.reject(notRun())
        : call.run(call.enhancers, call.args, handler);
    if (this.#released) return this.#released.then((scope) => scope(pass));
    const role = this.invocation.roleOf(call);
    if (!role) this.closeAsStray();
    return role === 'handler' ? this.hold(handler, call) : pass();
  }

  /** Stops the request until its call is run. `call` has the interceptors around `handler`. */
  hold(handler: RunHandler, call?: HandlerCall): Promise<unknown> {
    if (this.raw.socket.destroyed) return Promise.reject(notRun());
    this.#released = new Promise((resolve) => (this.#release = resolve));
    return new Promise((resolve, reject) => {
      this.held = { call, handler, scope: currentScope(), resolve, reject };
      this.#onStop?.();
    });
  }

  /** Ends the wait, and gives the first handler for the caller to run. */
  release(): HeldRequest | undefined {
    const { held } = this;
    this.held = undefined;
    if (held) this.#release?.(currentScope());
    return held;
  }

  /** A request whose call is not run ends with a 400, so that middleware sees an answer. */
  dismiss(): void {
    this.isDismissed ||= this.held !== undefined;
    this.release()?.reject(notRun());
    if (!this.isDismissed) this.close();
  }

  /** The app sees a client that has gone away. */
  close(): void {
    this.raw.socket.destroy();
  }

  closeAsStray(): void {
    this.hasStrayed = true;
    this.close();
  }

  /**
   * Express tells a request each route that is about to get it, in any router or sub-app: once when
   * the route matches, and again, with its parameters, where an error is caught. A route that takes
   * an argument for a fixed part of its path is a rival. Any other may be there as middleware.
   */
  enterExpressRoute(route: AppRequest['expressRoute']): void {
    const isDispatched = route === this.expressRoute && typeof route?.path === 'string';
    this.expressRoute = route;
    if (!isDispatched) return;
    const fixed = String(route?.path).toLowerCase().split('/');
    const taken = Object.values(Object(this.request.params)).flat().join('/');
    const isFixed = (value: string): boolean =>
      !taken.includes(value) && value.split('/').some((part) => fixed.includes(part.toLowerCase()));
    if (![...this.invocation.plan.params.values()].some(isFixed)) return;
    this.closeAsStray();
    throw notRun();
  }

  /** Says whether the request may go on to Fastify's route, which may be one that Nest doesn't know. */
  enterFastifyRoute(request: McpRequest & { readonly is404: boolean }): boolean {
    this.request = request;
    if (this.user !== undefined) request.user ??= this.user;
    const found = Object(request.params);
    const params = [...this.invocation.plan.params];
    const isIntended = params.every(([name, value]) => (found[name] ?? found['*']) === value);
    if (!isIntended && !request.is404) this.closeAsStray();
    return !this.hasStrayed;
  }
}

function notRun(): Error {
  return new BadRequestException('The tool call was not run.');
}

/** Our own errors already say what the client should get, and mean nothing to the app's filters. */
export function forFilters(error: unknown): unknown {
  return isOwnError(error) ? new BadRequestException(error.message) : error;
}

function headersFor({ headers: own, chosenHeaders, body }: RequestPlan, callers: Headers): Headers {
  const headers: Record<string, Headers[string]> = { host: callers[':authority'] ?? 'localhost' };
  for (const name in callers) {
    const value = callers[name];
    if (value !== undefined && !NOT_PASSED_ON.test(name)) headers[name] = value;
  }
  headers.accept = 'application/json, */*;q=0.8';
  for (const [name, value] of chosenHeaders ?? []) {
    if ((headers[name] ??= value) === value) continue;
    throw new BadRequestException(
      `The connection sets the header ${name}. Leave that argument out.`,
    );
  }
  if (typeof body === 'function') headers['transfer-encoding'] = 'chunked';
  else if (body) headers['content-length'] = String(body.length);
  for (const name in own) {
    if (own[name] !== undefined) headers[name] = own[name];
    else if (name in headers) delete headers[name];
  }
  return headers;
}
