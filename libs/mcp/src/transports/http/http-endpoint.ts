import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { AuthorizationServer } from '../../auth/authorization-server.js';
import type { Engine } from '../../core/server/engine.js';
import { countServers } from '../../nest/lifecycle/several-servers.js';
import type { McpModuleOptions } from '../../nest/options/module-options.js';
import type { McpPage } from '../../nest/options/page.js';
import { AppMiddleware } from '../../nest/middleware/app-middleware.js';
import { LoginMiddleware } from '../../nest/middleware/login-middleware.js';
import type { HttpSide } from '../../sources/index.js';
import { Drain } from './drain.js';
import { McpController } from './mcp.controller.js';
import { endpointPath, Mount } from './mount.js';

/**
 * All that one server does with the app's HTTP server. In an app that has none, it
 * serves nothing. It is made before the options are known, so that it sees middleware being mounted.
 */
export class HttpEndpoint implements HttpSide {
  readonly #mount: Mount;
  #path: string | undefined;
  #controller: McpController | undefined;
  #drain: Drain | undefined;
  #middleware: AppMiddleware | undefined;
  #login: LoginMiddleware | undefined;

  constructor(
    private readonly adapterHost: HttpAdapterHost,
    private readonly config: ApplicationConfig,
    private readonly modules: ModulesContainer,
    private readonly options: () => McpModuleOptions,
  ) {
    this.#mount = new Mount(adapterHost);
    adapterHost.init$.subscribe(() => {
      const { httpAdapter } = adapterHost;
      if (!httpAdapter) return;
      const path = (): string => endpointPath(options().path, config);
      this.#middleware = AppMiddleware.watch(httpAdapter, config, modules, path);
      this.#login = new LoginMiddleware(httpAdapter, modules, {
        options,
        endpointPath: path,
      });
    });
  }

  /** Where the endpoint is mounted, once it is. */
  get path(): string | undefined {
    return this.#path;
  }

  get middleware(): AppMiddleware | undefined {
    return this.#middleware;
  }

  get login(): LoginMiddleware | undefined {
    return this.#login;
  }

  precedeMiddleware(): void {
    this.#mount.precedeMiddleware();
  }

  serve(engine: Engine): void {
    if (!this.adapterHost.httpAdapter) return;
    const options = this.options();
    const isSole = countServers(this.modules) === 1;
    this.#path = endpointPath(options.path, this.config);
    this.#controller = new McpController(engine, options, this.#path, isSole);
    const server = this.adapterHost.httpAdapter.getHttpServer();
    this.#drain = Drain.of(server, engine.runtime);
    this.#mount.serve(this.#path, this.#controller, this.#drain);
  }

  /** Gives the page's path, or `undefined` if no endpoint is mounted. */
  servePage(page: McpPage): string | undefined {
    const endpoint = this.#path;
    if (!endpoint) return undefined;
    const path =
      page.path === undefined
        ? `${endpoint.replace(/\/$/, '')}/docs`
        : endpointPath(page.path, this.config);
    this.#mount.serveAhead(page.route(path, endpoint, this.options().auth));
    return path;
  }

  serveSignIn(server: AuthorizationServer | undefined): void {
    this.#mount.serveAhead(server);
  }

  async close(engine: Engine | undefined): Promise<void> {
    const stopped = await this.#drain?.stopListening();
    await engine?.close(stopped?.lastResponse);
    await this.#controller?.close();
    this.#drain?.closeIdleConnections();
  }
}
