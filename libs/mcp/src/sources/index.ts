import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { Sources } from '../nest/discovery/registrar.js';
import { beforeInit } from '../nest/internals/middleware.js';
import type { AppMiddleware } from '../nest/middleware/app-middleware.js';
import type { LoginMiddleware } from '../nest/middleware/login-middleware.js';
import type { McpModuleOptions } from '../nest/options/module-options.js';
import { AppRouter } from './app-request/app-router.js';
import { ListGuards } from './list-guards.js';
import type { Enhancers } from './providers/enhancers.service.js';
import { ProviderEntries } from './providers/provider-source.js';
import { RouteTools } from './routes/route-tools.js';

/** What the sources need of the app's HTTP side, which is there once the app has an adapter. */
export interface HttpSide {
  readonly middleware: AppMiddleware | undefined;
  readonly login: LoginMiddleware | undefined;
}

/** The sources of one server's entries. It is made before the app's router is set up. */
export class AppSources {
  readonly #router: AppRouter;
  readonly #routes: RouteTools;

  /** `isReady` says whether the app has been initialized. */
  constructor(
    adapterHost: HttpAdapterHost,
    modules: ModulesContainer,
    config: ApplicationConfig,
    private readonly enhancers: Enhancers,
    private readonly http: HttpSide,
    isReady: () => boolean,
  ) {
    this.#router = new AppRouter(adapterHost, { login: () => http.login, isReady });
    this.#routes = new RouteTools(modules, config, enhancers);
    adapterHost.init$.subscribe(() => {
      const { httpAdapter } = adapterHost;
      if (httpAdapter) beforeInit(httpAdapter, () => this.#routes.prepare(httpAdapter));
    });
  }

  /** Call it at the boot. `maxBytes` is the most that a file or a stream in an answer may have. */
  forServer({ listGuards }: McpModuleOptions, maxBytes: number): Sources {
    const { enhancers, http } = this;
    const { replacedGuards } = enhancers;
    const app = { router: this.#router, replacedGuards, maxBytes };
    const providers = new ProviderEntries(enhancers, (host) =>
      this.#routes.checkNoMiddleware(host, http.middleware),
    );
    return {
      entries: [this.#routes.source(app), providers],
      bindToolProvider: (declared, host) => providers.bindToolProvider(declared, host),
      listGuards: new ListGuards(listGuards, replacedGuards.types),
    };
  }
}
