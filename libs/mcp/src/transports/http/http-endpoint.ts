import type { IncomingMessage, ServerResponse } from 'node:http';
import { RequestMethod } from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { Engine } from '../../core/server/engine.js';
import { serversIn } from '../../nest/lifecycle/several-servers.js';
import { AppMiddleware } from '../../nest/middleware/app-middleware.js';
import { beforeInit } from '../../nest/internals/middleware.js';
import type { McpModuleOptions, McpPage } from '../../nest/options/module-options.js';
import { appRequestOf } from '../../sources/app-request/app-request.js';
import { prepareSources } from '../../sources/index.js';
import { Drain } from './drain.js';
import { McpController } from './mcp.controller.js';
import { type EarlyHook, hookPlatform, type Mount } from './platforms.js';
import { completeStub } from './http-channel.js';

const { GET, DELETE, PUT, PATCH } = RequestMethod;

/** Routes that are served ahead of the app's middleware, as the page's and those of sign-in are. */
type EarlyRoutes = ReturnType<McpPage['route']>;

/** The endpoint's path under the global prefix and its `exclude`, as a controller's would be. */
function endpointPath(path = 'mcp', config: ApplicationConfig): string {
  const join = (...parts: string[]): string =>
    `/${parts.join('/').split('/').filter(Boolean).join('/')}`;
  const { exclude = [] } = config.getGlobalPrefixOptions();
  const isExcluded = exclude.some(
    ({ pathRegex, requestMethod }) =>
      ![GET, DELETE, PUT, PATCH].includes(requestMethod) && pathRegex.test(join(path)),
  );
  return isExcluded ? join(path) : join(config.getGlobalPrefix(), path);
}

/**
 * All that one server does with the app's HTTP server. In an app that has none, it
 * serves nothing. It is made before the options are known, so that it sees middleware being mounted.
 */
export class HttpEndpoint {
  /** Where the endpoint is mounted, once it is. */
  path: string | undefined;
  middleware: AppMiddleware | undefined;
  #mount: Mount | undefined;
  /** These routes never read the app's session, so none of its parsers or guards sees them. */
  readonly #ahead: EarlyRoutes[] = [];
  #served: { controller: McpController; pattern: RegExp } | undefined;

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
      this.#mount = hookPlatform(httpAdapter, this.#route);
      const path = (): string => endpointPath(options().path, config);
      this.middleware = AppMiddleware.watch(httpAdapter, config, modules, { path, options });
      beforeInit(httpAdapter, () => prepareSources(modules, options()));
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
    if (!this.#mount) throw new Error('McpModule runs on Express and on Fastify only.');
    const options = this.options();
    const path = (this.path = endpointPath(options.path, this.config));
    const drain = Drain.of(httpAdapter.getHttpServer());
    drain.runtimes.push(engine.runtime);
    const isSole = serversIn(this.modules).length === 1;
    const controller = new McpController(engine, options, drain, path, isSole);
    const source = path.replace(/\/$/, '').replaceAll('.', '\\.').replaceAll(/:\w+/g, '[^/]+');
    this.#served = { controller, pattern: new RegExp(`^${source}/?$`, 'i') };
    this.#ahead.unshift(controller);
    this.#mount(path, controller);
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

  serveSignIn(server: EarlyRoutes | undefined): void {
    if (server) this.#ahead.push(server);
  }

  async close(engine: Engine | undefined): Promise<void> {
    const controller = this.#served?.controller;
    if (engine) await (controller?.drain.close(engine, controller.bodies) ?? engine.close());
  }

  readonly #route: EarlyHook = (request, response) => {
    if (!this.#served) return undefined;
    const { controller, pattern } = this.#served;
    completeStub(request, response);
    const path = request.url?.split('?', 1)[0] ?? '';
    const isEndpoint = pattern.test(path);
    // No argument of a tool may lead its request to the endpoint, or to the routes of sign-in.
    const ours = appRequestOf(request);
    if (ours && isEndpoint) ours.closeAsStray();
    if (ours) return isEndpoint ? 'handled' : undefined;
    if (isEndpoint) return controller.admit(request, response);
    return this.#ahead.some((each) => each.serve(request, response, path)) ? 'handled' : undefined;
  };
}
