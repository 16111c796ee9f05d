import { RequestMethod } from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { appRequestOf } from '../../sources/app-request/app-router.js';
import { closeWhenFinished, completeStub } from './buffered-response.js';
import type { Drain } from './drain.js';
import { expressPlatform } from './express.platform.js';
import { fastifyPlatform } from './fastify.platform.js';
import type { McpController } from './mcp.controller.js';
import { closeWithSocket } from './pipelining.js';
import type { Platform } from './platform.js';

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
export function endpointPath(path = 'mcp', config: ApplicationConfig): string {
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
 * Puts a controller on the app's HTTP server in two places: a hook ahead of the app's middleware,
 * and a route behind it.
 */
export class Mount {
  #platform: Platform | undefined;
  readonly #ahead: EarlyRoutes[] = [];
  #served: { controller: McpController; pattern: RegExp; drain: Drain } | undefined;

  constructor(private readonly adapterHost: HttpAdapterHost) {
    // The hook is added as soon as the adapter exists. By `onModuleInit`, Nest's own JSON parser
    // and the app's middleware would be ahead of it.
    adapterHost.init$.subscribe(() => {
      const { httpAdapter } = adapterHost;
      this.#platform =
        httpAdapter && PLATFORMS.get(httpAdapter.getType())?.(httpAdapter.getInstance<never>());
      this.#platform?.beforeMiddleware((request, response) => this.#onRequest(request, response));
    });
  }

  serve(path: string, controller: McpController, drain: Drain): void {
    if (!this.#platform) throw new Error('McpModule runs on Express and on Fastify only.');
    const source = path.replace(/\/$/, '').replaceAll('.', '\\.').replaceAll(/:\w+/g, '[^/]+');
    this.#served = { controller, drain, pattern: new RegExp(`^${source}/?$`, 'i') };
    this.#platform.route(path, controller);
  }

  /** These routes never read the app's session, so none of its parsers or guards sees them. */
  serveAhead(routes: EarlyRoutes | undefined): void {
    if (routes) this.#ahead.push(routes);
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
