import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { RequestMethod } from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { AuthorizationServer } from '../../auth/mcp-oauth.js';
import type { Engine } from '../../core/server/engine.js';
import { countServers } from '../../nest/lifecycle/several-servers.js';
import { AppMiddleware } from '../../nest/middleware/app-middleware.js';
import { LoginMiddleware } from '../../nest/middleware/login-middleware.js';
import type { McpModuleOptions, McpPage } from '../../nest/options/module-options.js';
import { appRequestOf } from '../../sources/app-request/app-request.js';
import type { HttpSide } from '../../sources/index.js';
import { closeWhenFinished, completeStub } from './buffered-response.js';
import { Drain } from './drain.js';
import { expressPlatform } from './express.platform.js';
import { fastifyPlatform } from './fastify.platform.js';
import { McpController } from './mcp.controller.js';
import type { Platform } from './platform.js';

const queues = new WeakMap<Socket, Set<ServerResponse>>();

const PLATFORMS = new Map<string, (app: never) => Platform>([
  ['express', expressPlatform],
  ['fastify', fastifyPlatform],
]);

/** Routes that are served ahead of the app's middleware, such as the page's and those of sign-in. */
interface EarlyRoutes {
  /** Answers the request if it is for one of these routes, and says whether it is. */
  serve(request: IncomingMessage, response: ServerResponse, path: string): boolean;
}

/** The endpoint's path under the global prefix and its `exclude`, as a controller's would be. */
function endpointPath(path = 'mcp', config: ApplicationConfig): string {
  const join = (...parts: string[]): string =>
    `/${parts.join('/').split('/').filter(Boolean).join('/')}`;
  const otherMethods = [
    RequestMethod.GET,
    RequestMethod.DELETE,
    RequestMethod.PUT,
    RequestMethod.PATCH,
  ];
  const isExcluded = config
    .getGlobalPrefixOptions()
    .exclude?.some(
      ({ pathRegex, requestMethod }) =>
        !otherMethods.includes(requestMethod) && pathRegex.test(join(path)),
    );
  return isExcluded ? join(path) : join(config.getGlobalPrefix(), path);
}

/**
 * All that one server does with the app's HTTP server. In an app that has none, it
 * serves nothing. It is made before the options are known, so that it sees middleware being mounted.
 */
export class HttpEndpoint implements HttpSide {
  /** Where the endpoint is mounted, once it is. */
  path: string | undefined;
  middleware: AppMiddleware | undefined;
  login: LoginMiddleware | undefined;
  #platform: Platform | undefined;
  /** These routes never read the app's session, so none of its parsers or guards sees them. */
  readonly #ahead: EarlyRoutes[] = [];
  #served: { controller: McpController; pattern: RegExp; drain: Drain } | undefined;

  constructor(
    private readonly adapterHost: HttpAdapterHost,
    private readonly config: ApplicationConfig,
    private readonly modules: ModulesContainer,
    private readonly options: () => McpModuleOptions,
  ) {
    // The hook is added as soon as the adapter exists. By `onModuleInit`, Nest's own JSON parser
    // and the app's middleware would be ahead of it.
    adapterHost.init$.subscribe(() => {
      const { httpAdapter } = adapterHost;
      if (!httpAdapter) return;
      this.#platform = PLATFORMS.get(httpAdapter.getType())?.(httpAdapter.getInstance<never>());
      this.#platform?.beforeMiddleware((request, response) => this.#onRequest(request, response));
      const path = (): string => endpointPath(options().path, config);
      this.middleware = AppMiddleware.watch(httpAdapter, config, modules, path);
      this.login = new LoginMiddleware(httpAdapter, modules, { options, endpointPath: path });
    });
  }

  /**
   * `NestFactory` gives Fastify its hook for middleware before ours. This puts what needs no login,
   * such as the resource's metadata, ahead of the middleware that is mounted from now on.
   */
  precedeMiddleware(): void {
    const { httpAdapter } = this.adapterHost;
    if (httpAdapter?.getType() !== 'fastify' || !('use' in httpAdapter.getInstance<object>()))
      return;
    httpAdapter.use((request: IncomingMessage, response: ServerResponse, next: () => void) => {
      if (this.#route(request, response) !== 'handled') next();
    });
    this.middleware?.beginSetup();
  }

  /** Mounts the endpoint in two places: a hook ahead of the app's middleware, and a route behind. */
  serve(engine: Engine): void {
    const { httpAdapter } = this.adapterHost;
    if (!httpAdapter) return;
    if (!this.#platform) throw new Error('McpModule runs on Express and on Fastify only.');
    const options = this.options();
    const path = (this.path = endpointPath(options.path, this.config));
    const controller = new McpController(engine, options, path, countServers(this.modules) === 1);
    const drain = Drain.of(httpAdapter.getHttpServer(), engine.runtime);
    const source = path.replace(/\/$/, '').replaceAll('.', '\\.').replaceAll(/:\w+/g, '[^/]+');
    this.#served = { controller, drain, pattern: new RegExp(`^${source}/?$`, 'i') };
    this.#platform.route(path, controller);
  }

  /** Gives the page's path, or `undefined` if no endpoint is mounted. */
  servePage(page: McpPage): string | undefined {
    const endpoint = this.path;
    if (!endpoint) return undefined;
    const path =
      page.path === undefined
        ? `${endpoint.replace(/\/$/, '')}/docs`
        : endpointPath(page.path, this.config);
    this.#ahead.push(page.route(path, endpoint, this.options().auth));
    return path;
  }

  serveSignIn(server: AuthorizationServer | undefined): void {
    if (server) this.#ahead.push(server);
  }

  async close(engine: Engine | undefined): Promise<void> {
    const { drain, controller } = this.#served ?? {};
    const stopped = await drain?.stopListening();
    await engine?.close(stopped?.lastResponse);
    await controller?.close();
    drain?.closeIdleConnections();
  }

  #onRequest(
    request: IncomingMessage,
    response: ServerResponse,
  ): McpController | 'handled' | undefined {
    const taker = this.#route(request, response);
    if (taker === undefined || taker === 'handled') return taker;
    closeWithSocket(response);
    closeWhenFinished(response);
    this.#served?.drain.track(request, response);
    return taker;
  }

  #route(
    request: IncomingMessage,
    response: ServerResponse,
  ): McpController | 'handled' | undefined {
    if (!this.#served) return undefined;
    const { controller, pattern } = this.#served;
    completeStub(request, response);
    const { url = '' } = request;
    const query = url.indexOf('?');
    const path = query === -1 ? url : url.slice(0, query);
    const isEndpoint = pattern.test(path);
    // No argument of a tool may lead its request to the endpoint, or to the routes of sign-in.
    const ours = appRequestOf(request);
    if (ours && isEndpoint) ours.closeAsStray();
    if (ours) return isEndpoint ? 'handled' : undefined;
    if (controller.serveWithoutLogin(request, response, path, isEndpoint)) return 'handled';
    if (!isEndpoint) {
      return this.#ahead.some((each) => each.serve(request, response, path))
        ? 'handled'
        : undefined;
    }
    return controller;
  }
}

/**
 * Closes a pipelined response when its socket closes. Node never closes a response that is still
 * waiting behind another, so its call, its stream and its bytes would be held for ever.
 */
function closeWithSocket(response: ServerResponse): void {
  if (response.socket) return;
  const { socket } = response.req;
  const queue = queues.get(socket) ?? watch(socket);
  queue.add(response);
  response.once('socket', () => queue.delete(response));
}

function watch(socket: Socket): Set<ServerResponse> {
  const queue = new Set<ServerResponse>();
  queues.set(socket, queue);
  socket.once('close', () => {
    for (const response of queue) response.destroy().emit('close');
  });
  return queue;
}
