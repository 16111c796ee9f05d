import { BadRequestException } from '@nestjs/common';
import type { AbstractHttpAdapter, HttpAdapterHost } from '@nestjs/core';
import type { Invoker } from '../../core/call/binding.js';
import { ErrorCode, McpProtocolError } from '../../core/protocol/errors.js';
import type { Headers } from '../../core/protocol/mirrored-headers.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import { type HandlerHooks, hookRequest } from '../../nest/internals/handler-hooks.js';
import { rawOf } from '../../nest/internals/overlay.js';
import type { LoginMiddleware } from '../../nest/middleware/login-middleware.js';
import { type AppAnswer, type MemoryHttp, memoryHttp, type RequestMessage } from './memory-http.js';

/** Headers that describe the caller's own message and connection, or would change the route's answer. */
const NOT_PASSED_ON =
  /^(:|content-|if-|x-(http-)?method|(accept-encoding|range|te|trailer|transfer-encoding|connection|keep-alive|expect|upgrade)$)/;

/** What an `AppRequest` is made of. Its headers are laid over the caller's, and `undefined` removes one. */
export interface RequestPlan extends RequestMessage {
  /** The headers that a model chose. None may replace one of the caller's, or a credential. */
  readonly chosenHeaders?: Readonly<Record<string, string>>;
  /** The values that the router must find in the path, or it has chosen another route. */
  readonly params: Readonly<Record<string, string>>;
}

export interface AppRouterSettings {
  readonly login: () => LoginMiddleware | undefined;
  /** Whether the app has been initialized, so that its router is complete. */
  readonly isReady: () => boolean;
}

/** A symbol, so that no client can mark a request as ours. */
const APP_REQUEST = Symbol('app request');
const prepared = new WeakSet<AbstractHttpAdapter>();

/** The call's request that Node's own request `raw` stands for, if it does. */
export function appRequestOf(raw: object): AppRequest | undefined {
  return Object(raw)[APP_REQUEST];
}

/** One request on its way through the app's router. */
export class AppRequest {
  /** The request as guards get it: Node's own, until Fastify has wrapped that. */
  request: McpRequest;
  /** The router has taken it to another handler than the intended one, which has not run. */
  hasStrayed = false;
  expressRoute: ExpressRoute | undefined;

  constructor(
    private readonly http: MemoryHttp,
    readonly plan: RequestPlan,
    private readonly user: unknown,
  ) {
    this.request = Object(http.request);
    if (user !== undefined) this.request.user = user;
  }

  get answer(): Promise<AppAnswer> {
    return this.http.answer;
  }

  get isClosed(): boolean {
    return this.http.request.socket.destroyed;
  }

  /** The app sees a client that has gone away. */
  close(): void {
    this.http.request.socket.destroy();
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
  enterExpressRoute(route: ExpressRoute | undefined): void {
    const isDispatched = route === this.expressRoute && typeof route?.path === 'string';
    this.expressRoute = route;
    if (!isDispatched) return;
    const fixed = String(route?.path).toLowerCase().split('/');
    const taken = Object.values(Object(this.request.params)).flat().join('/');
    const isFixed = (value: string): boolean =>
      !taken.includes(value) &&
      value
        .toLowerCase()
        .split('/')
        .some((part) => fixed.includes(part));
    if (!Object.values(this.plan.params).some(isFixed)) return;
    this.closeAsStray();
    throw new BadRequestException('The tool call was not run.');
  }

  /** Fastify has chosen its route by now, which may be one that Nest doesn't know. */
  adopt(request: FastifyRequest): void {
    this.request = request;
    if (this.user !== undefined) request.user ??= this.user;
    const found = Object(request.params);
    const isFound = ([name, value]: [string, string]): boolean =>
      (found[name] ?? found['*']) === value;
    if (!request.is404 && !Object.entries(this.plan.params).every(isFound)) this.closeAsStray();
  }
}

interface ExpressRoute {
  readonly path?: unknown;
}

/** Stands for `req.route`. All requests share it, so that they keep one shape. */
const EXPRESS_ROUTE: PropertyDescriptor = {
  get(this: object) {
    return appRequestOf(this)?.expressRoute;
  },
  set(this: object, route: ExpressRoute | undefined) {
    appRequestOf(this)?.enterExpressRoute(route);
  },
  configurable: true,
};

interface FastifyRequest extends McpRequest {
  readonly raw: object;
  readonly is404: boolean;
}

/** Sends the requests of calls through the app's own router, in process. */
export class AppRouter {
  #dispatch: Function | undefined;

  constructor(
    private readonly adapterHost: HttpAdapterHost,
    private readonly settings: AppRouterSettings,
  ) {}

  /** Call it before the app is initialized, if any request is to be sent. */
  static prepare(adapter: AbstractHttpAdapter): void {
    if (adapter.getType() !== 'fastify' || prepared.has(adapter)) return;
    prepared.add(adapter);
    const onRequest = (request: FastifyRequest, _reply: unknown, done: () => void): void => {
      const ours = appRequestOf(request.raw);
      ours?.adopt(request);
      if (!ours?.hasStrayed) done();
    };
    adapter.getInstance().addHook('onRequest', onRequest);
  }

  /**
   * Makes the request, and gives it with the function that sends it. With `inheritsUser`, it starts
   * with the caller's `req.user`.
   */
  async open(
    plan: RequestPlan,
    { request: outer, exchange, credentials }: Invoker,
    hooks: HandlerHooks,
    { inheritsUser, maxBytes }: { inheritsUser: boolean; maxBytes: number },
  ): Promise<{ request: AppRequest; send: () => void }> {
    const dispatch = (this.#dispatch ??= await this.#dispatcher());
    const given = credentials ? await credentials.replaceIn(outer.headers) : outer.headers;
    const headers = headersFor(plan, given);
    const peer = Reflect.get(rawOf(outer), 'socket') ?? { remoteAddress: outer.ip };
    const { method, url, body } = plan;
    const http = memoryHttp({ method, url, headers, body }, peer, maxBytes);
    const request = new AppRequest(http, plan, inheritsUser ? outer.user : undefined);
    const isExpress = this.adapterHost.httpAdapter.getType() !== 'fastify';
    if (isExpress) Object.defineProperty(http.request, 'route', EXPRESS_ROUTE);
    Reflect.set(http.request, APP_REQUEST, request);
    hookRequest(http.request, hooks);
    const skipsLogin = exchange.principal !== undefined && !credentials;
    this.settings.login()?.announce(http.request, skipsLogin);
    return { request, send: () => dispatch(http.request, http.response) };
  }

  async #dispatcher(): Promise<Function> {
    const { httpAdapter } = this.adapterHost;
    if (!httpAdapter || !this.settings.isReady()) {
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

function headersFor(
  { headers: own, chosenHeaders = {}, body }: RequestPlan,
  callers: Headers,
): Headers {
  const headers: Record<string, Headers[string]> = { host: callers[':authority'] ?? 'localhost' };
  for (const name in callers) {
    const value = callers[name];
    if (value !== undefined && !NOT_PASSED_ON.test(name)) headers[name] = value;
  }
  headers.accept = 'application/json, */*;q=0.8';
  for (const [name, value] of Object.entries(chosenHeaders)) {
    if ((headers[name] ??= value) === value) continue;
    throw new BadRequestException(
      `The connection sets the header ${name}. Leave that argument out.`,
    );
  }
  if (typeof body === 'function') headers['transfer-encoding'] = 'chunked';
  else if (body) headers['content-length'] = String(body.length);
  return Object.assign(headers, own);
}
