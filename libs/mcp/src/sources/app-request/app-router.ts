import { BadRequestException } from '@nestjs/common';
import type { AbstractHttpAdapter, HttpAdapterHost } from '@nestjs/core';
import { ErrorCode, McpProtocolError } from '../../core/protocol/errors.js';
import type { Headers } from '../../core/protocol/mirrored-headers.js';
import { hookRequest } from '../../nest/internals/handler-hooks.js';
import { rawOf } from '../../nest/internals/overlay.js';
import { skippedMiddleware } from '../../nest/middleware/login-middleware.js';
import type { Enhancers } from '../providers/enhancers.service.js';
import { AppRequest, appRequestOf, type FastifyRequest } from './app-request.js';
import { memoryRequest, memoryResponse } from './memory-http.js';
import type { RequestInvocation, RequestPlan } from './request-invocation.js';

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

const prepared = new WeakSet<AbstractHttpAdapter>();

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

  /** Call it before the app is initialized, if any request is to be sent. */
  static prepare(adapter: AbstractHttpAdapter): void {
    if (adapter.getType() !== 'fastify' || prepared.has(adapter)) return;
    prepared.add(adapter);
    const onRequest = (request: FastifyRequest, _reply: unknown, done: () => void): void => {
      const ours = appRequestOf(request.raw);
      ours?.enterFastifyRoute(request);
      if (!ours?.hasStrayed) done();
    };
    adapter.getInstance().addHook('onRequest', onRequest);
  }

  /** Sends a new request for the invocation, and resolves when that is held or answered. */
  async send(invocation: RequestInvocation): Promise<AppRequest> {
    const { plan, caller } = invocation;
    const { request: outer, exchange, credentials } = caller;
    const dispatch = (this.#dispatch ??= await this.#dispatcher());
    const given = credentials ? await credentials.replaceIn(outer.headers) : outer.headers;
    if (caller.reason) throw caller.reason;
    const { method, url, body } = plan;
    const peer = Reflect.get(rawOf(outer), 'socket') ?? { remoteAddress: outer.ip };
    const raw = memoryRequest({ method, url, headers: headersFor(plan, given), body }, peer);
    // With its own credential the app logs the caller in, and no route gets a user that REST lacks.
    const inheritsUser = !credentials || !this.app.replacedGuards.isEmpty;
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
