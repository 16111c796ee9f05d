import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { Sources } from '../nest/discovery/registrar.js';
import type { EntrySource } from '../nest/discovery/source.js';
import { afterSchemas, isResolver, rootFieldsOf } from '../nest/internals/graphql.js';
import { beforeInit } from '../nest/internals/middleware.js';
import type { AppMiddleware } from '../nest/middleware/app-middleware.js';
import type { LoginMiddleware } from '../nest/middleware/login-middleware.js';
import type { McpGraphql, McpModuleOptions } from '../nest/options/module-options.js';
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

/** Calling a resolver's method would return all of its value, past the schema and its guards. */
const NO_GRAPHQL: EntrySource = {
  takes: isResolver,
  operationsOf: ({ type }) => (rootFieldsOf(type).length > 0 ? needsGraphql() : undefined),
  bind: needsGraphql,
};

function needsGraphql(): never {
  throw new Error(
    'it is a GraphQL resolver. Give McpModule the option "graphql: graphqlTools()", ' +
      'from nest-mcp-server/graphql.',
  );
}

/** The sources of one server's entries. It is made before the app's router is set up. */
export class AppSources {
  readonly #router: AppRouter;
  readonly #routes: RouteTools;

  /** `isReady` says whether the app has been initialized. */
  constructor(
    adapterHost: HttpAdapterHost,
    private readonly modules: ModulesContainer,
    config: ApplicationConfig,
    private readonly enhancers: Enhancers,
    private readonly http: HttpSide,
    isReady: () => boolean,
    private readonly options: () => McpModuleOptions | undefined,
  ) {
    this.#router = new AppRouter(adapterHost, { login: () => http.login, isReady });
    this.#routes = new RouteTools(modules, config, enhancers);
    adapterHost.init$.subscribe(() => {
      const { httpAdapter } = adapterHost;
      if (!httpAdapter) return;
      beforeInit(httpAdapter, () => {
        http.middleware?.endSetup();
        this.#routes.prepare(httpAdapter);
        if (!this.#graphql) return;
        this.#graphql.prepare(modules);
        AppRouter.prepare(httpAdapter);
      });
    });
  }

  /** Runs `boot` as soon as the sources can be read, which is still while modules are initialized. */
  whenComplete(boot: () => Promise<void>): Promise<void> {
    return this.#graphql ? afterSchemas(this.modules, boot) : boot();
  }

  /** The options are checked only at the boot. */
  get #graphql(): McpGraphql['internals'] | undefined {
    return [this.options()?.graphql].flat()[0]?.internals;
  }

  /** Call it at the boot. `maxBytes` is the most that a file or a stream in an answer may have. */
  forServer({ listGuards, graphql }: McpModuleOptions, maxBytes: number): Sources {
    const { enhancers, http } = this;
    const { replacedGuards } = enhancers;
    const app = { router: this.#router, replacedGuards, maxBytes };
    const providers = new ProviderEntries(enhancers, (host) =>
      this.#routes.checkNoMiddleware(host, http.middleware),
    );
    const resolvers: EntrySource =
      this.#graphql?.source([graphql].flat(), this.modules, enhancers, app) ?? NO_GRAPHQL;
    return {
      entries: [this.#routes.source(app), resolvers, providers],
      bindToolProvider: (declared, host) => providers.bindToolProvider(declared, host),
      listGuards: new ListGuards(listGuards, replacedGuards.types),
    };
  }
}
