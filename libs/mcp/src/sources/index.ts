// Where one server's entries come from.
import type { ModulesContainer } from '@nestjs/core';
import type { Declaration } from '../core/catalog/entry-options.js';
import type { Runtime } from '../core/methods/runtime.js';
import { isToolProvider } from '../nest/decorators/entry.decorator.js';
import { BootReport } from '../nest/discovery/boot-report.js';
import { discover, type EntrySource, hostsIn } from '../nest/discovery/explorer.js';
import { isResolver, rootFieldsOf } from '../nest/internals/graphql.js';
import type { AppMiddleware } from '../nest/middleware/app-middleware.js';
import type { McpGraphql, McpModuleOptions } from '../nest/options/module-options.js';
import { AppRouter } from './app-request/app-request.js';
import { type EntryOrigin, listBindingOf } from './entry-guards.js';
import type { Enhancers } from './providers/enhancers.service.js';
import { bindHandler, providerEntry, toolProvider } from './providers/provider-source.js';
import { prepareRoutes, RouteTools } from './routes/route-tools.js';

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

/** The options are checked only at the boot. */
export function graphqlOf(options?: McpModuleOptions): McpGraphql['internals'] | undefined {
  return [options?.graphql].flat()[0]?.internals;
}

/** Call it before the app's router is set up. */
export function prepareSources(
  modules: ModulesContainer,
  options: McpModuleOptions | undefined,
): void {
  graphqlOf(options)?.prepare(modules);
  prepareRoutes(modules);
}

/** Adds all that the app's decorators declare, and throws one error with every mistake in them. */
export async function addDeclared(
  runtime: Runtime,
  enhancers: Enhancers,
  router: AppRouter,
  middleware: AppMiddleware | undefined,
): Promise<void> {
  const { modules, options } = enhancers;
  const routes = new RouteTools(router);
  const resolvers: EntrySource =
    graphqlOf(options)?.source([options.graphql].flat(), router) ?? NO_GRAPHQL;
  const providers: EntrySource = {
    takes: () => true,
    bind: async (candidate, host) => {
      if (middleware) await routes.checkNoMiddleware(host, middleware);
      const { declaration } = candidate;
      const binding = await bindHandler(candidate, host, enhancers);
      if (!isToolProvider(declaration)) return providerEntry(declaration, binding, host);
      runtime.catalog.addProvider(toolProvider(declaration.options, binding, host));
      return undefined;
    },
  };
  const report = new BootReport();
  const hosts = hostsIn(modules.values(), options.include);
  const entries = await discover(hosts, [routes, resolvers, providers], report);
  for (const { declaration, declaredAt, binding } of entries) {
    report.attempt(declaredAt, () => addEntry(runtime, declaration, { declaredAt, binding }));
  }
  report.finish(runtime.log);
}

/** Gives a function that removes the entry, and says whether it was still there. */
export function addEntry(
  { catalog, schemaOptions }: Runtime,
  declaration: Declaration,
  origin: EntryOrigin,
): () => boolean {
  const listBinding = listBindingOf(origin.binding);
  return catalog.add(declaration, { ...origin, listBinding, schemaOptions });
}
