import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { Declaration } from '../core/catalog/entry-options.js';
import type { Runtime } from '../core/methods/runtime.js';
import { toolProvidersOf } from '../nest/decorators/entry.decorator.js';
import { BootReport } from '../nest/discovery/boot-report.js';
import { discover, hostsIn } from '../nest/discovery/explorer.js';
import type { EntrySource } from '../nest/discovery/source.js';
import { afterSchemas, isResolver, rootFieldsOf } from '../nest/internals/graphql.js';
import { beforeInit } from '../nest/internals/middleware.js';
import type { AppMiddleware } from '../nest/middleware/app-middleware.js';
import type { LoginMiddleware } from '../nest/middleware/login-middleware.js';
import type { McpGraphql, McpModuleOptions } from '../nest/options/module-options.js';
import { AppRouter } from './app-request/app-router.js';
import { type EntryOrigin, listBindingOf } from './entry-guards.js';
import type { Enhancers } from './providers/enhancers.service.js';
import { bindMethod, bindToolProvider } from './providers/provider-source.js';
import { prepareRoutes, RouteTools } from './routes/route-tools.js';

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
  /** `isReady` says whether the app has been initialized. */
  constructor(
    private readonly adapterHost: HttpAdapterHost,
    private readonly modules: ModulesContainer,
    private readonly config: ApplicationConfig,
    private readonly enhancers: Enhancers,
    private readonly http: HttpSide,
    private readonly isReady: () => boolean,
    private readonly options: () => McpModuleOptions | undefined,
  ) {
    adapterHost.init$.subscribe(() => {
      const { httpAdapter } = adapterHost;
      if (!httpAdapter) return;
      beforeInit(httpAdapter, () => {
        http.middleware?.endSetup();
        this.#graphql?.prepare(modules);
        if (prepareRoutes(modules) || this.#graphql) AppRouter.prepare(httpAdapter);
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

  /** Adds all that the app's decorators declare, and throws one error with every mistake in them. */
  async addDeclared(runtime: Runtime, { include, graphql }: McpModuleOptions): Promise<void> {
    const { enhancers, http } = this;
    const { replacedGuards } = enhancers;
    const { bodyBytes } = runtime.limits;
    const router = new AppRouter(this.adapterHost, http, this.isReady, replacedGuards, bodyBytes);
    const routes = new RouteTools(this.modules, this.config, enhancers, router);
    const resolvers: EntrySource =
      this.#graphql?.source([graphql].flat(), this.modules, enhancers, router) ?? NO_GRAPHQL;
    const providers: EntrySource = {
      takes: () => true,
      bind: async (candidate, host) => {
        await routes.checkNoMiddleware(host, http.middleware);
        return bindMethod(candidate, host, enhancers);
      },
    };
    const report = new BootReport();
    const hosts = hostsIn(this.modules.values(), include);
    const entries = await discover(hosts, [routes, resolvers, providers], report);
    for (const { declaration, declaredAt, binding } of entries) {
      report.attempt(declaredAt, () => this.add(runtime, declaration, { declaredAt, binding }));
    }
    for (const host of hosts) {
      for (const declared of toolProvidersOf(host.prototype)) {
        try {
          await routes.checkNoMiddleware(host, http.middleware);
          runtime.catalog.addProvider(await bindToolProvider(declared, host, enhancers));
        } catch (error) {
          report.fail(`${host.type.name}.${declared.methodName}`, error);
        }
      }
    }
    report.finish(runtime.log);
  }

  /** Gives a function that removes the entry, and says whether it was still there. */
  add(
    { catalog, schemaOptions }: Runtime,
    declaration: Declaration,
    origin: EntryOrigin,
  ): () => boolean {
    const listBinding = listBindingOf(origin.binding, this.options()?.listGuards ?? []);
    return catalog.add(declaration, { ...origin, listBinding, schemaOptions });
  }
}
