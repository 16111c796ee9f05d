// What we need of @nestjs/graphql and its drivers. They are read by shape, so nothing imports them.
import type { Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import type { Module } from './container.js';

/** The field of `Query`, `Mutation` or `Subscription` that a method resolves. */
export interface RootField {
  readonly methodName: string;
  readonly operation: string;
  readonly name: string;
}

interface DriverOptions {
  readonly path: string;
  /** Mercurius serves its path under this. */
  readonly prefix?: string;
  readonly schema: unknown;
  readonly context: (...args: unknown[]) => unknown;
  readonly plugins?: unknown[];
}

interface GraphqlModule {
  /** There once the schema is built. */
  readonly completeOptions?: DriverOptions;
  readonly graphQlAdapter: {
    start(options: DriverOptions): Promise<void>;
    readonly instance?: unknown;
  };
  onModuleInit(): Promise<void>;
}

/** One `GraphQLModule`, with its schema built. */
export interface GraphqlEndpoint {
  readonly path: string;
  readonly schema: unknown;
  /** The classes in which it has looked for resolvers. */
  readonly providers: readonly Type[];
}

/** Stands around the app's context function. `request` is Express's or Fastify's. */
type ContextHook = (request: object, make: () => unknown) => unknown;

/** A context that has a list under this key gets its operation's errors there, as they were thrown. */
export const THROWN = Symbol('thrown');

type WithThrown = { readonly [THROWN]?: unknown[] };
type WithErrors = { readonly errors: readonly Error[] };

/** The number under which `@Context()` records a parameter. */
export const CONTEXT_PARAMTYPE = 1;

const RESOLVER_KEYS = ['resolver_type', 'resolve_property', 'resolve_reference'];

export function isResolver(method: object): boolean {
  return RESOLVER_KEYS.some((key) => Reflect.hasMetadata(`graphql:${key}`, method));
}

export function rootFieldsOf({ prototype }: Type): RootField[] {
  return new MetadataScanner().getAllMethodNames(prototype).flatMap((methodName) => {
    const read = (key: string): string | undefined =>
      Reflect.getMetadata(`graphql:resolver_${key}`, prototype[methodName]);
    const operation = String(read('type')).toLowerCase();
    if (!['query', 'mutation', 'subscription'].includes(operation)) return [];
    return { methodName, operation, name: read('name') ?? methodName };
  });
}

export function graphqlEndpoints(modules: ModulesContainer): GraphqlEndpoint[] {
  return graphqlModules(modules).map(({ module, instance: { completeOptions: options } }) => {
    if (!options) {
      throw new Error(
        'McpServer answered a message before GraphQLModule had built its schema. ' +
          'Send the first one from onApplicationBootstrap, or later.',
      );
    }
    const explorer = [...module.providers.values()].find(
      ({ instance }) => typeof Object(instance).getAllCtors === 'function',
    );
    const providers: Type[] = Object(explorer?.instance).getAllCtors();
    return { path: (options.prefix ?? '') + options.path, schema: options.schema, providers };
  });
}

/**
 * Runs `work` once every schema is built. Nest initializes one module at a time, so waiting for a
 * later one would never end: `work` then becomes a part of that module's own hook.
 */
export async function afterSchemas(
  modules: ModulesContainer,
  work: () => Promise<void>,
): Promise<void> {
  const later = graphqlModules(modules).find(({ instance }) => !instance.completeOptions)?.instance;
  if (!later) return work();
  const init = later.onModuleInit.bind(later);
  later.onModuleInit = () => init().then(() => afterSchemas(modules, work));
}

const hookedDrivers = new WeakSet<object>();

/** Call it before the app is initialized. `hook` sees every request to every endpoint. */
export function hookDrivers(modules: ModulesContainer, hook: ContextHook): void {
  for (const { instance } of graphqlModules(modules)) {
    const driver = instance.graphQlAdapter;
    if (hookedDrivers.has(driver)) continue;
    hookedDrivers.add(driver);
    const start = driver.start.bind(driver);
    driver.start = (given) => {
      // Apollo on Express passes `{ req, res }`, and Fastify its request.
      const context = (...args: unknown[]): unknown =>
        hook(Object(args[0]).req ?? Object(args[0]), () => given.context(...args));
      return 'registerExpress' in driver
        ? start({ ...given, context, plugins: [...(given.plugins ?? []), APOLLO_PLUGIN] })
        : watchingMercurius(Object(driver.instance), () => start({ ...given, context }));
    };
  }
}

const APOLLO_PLUGIN = {
  async requestDidStart({ contextValue }: { contextValue: WithThrown }) {
    const thrown = contextValue[THROWN];
    return thrown && { didEncounterErrors: async (at: WithErrors) => thrown.push(...at.errors) };
  },
};

/** Only Mercurius's formatter sees errors as they were thrown, and its default is on its plugin. */
async function watchingMercurius(
  fastify: { register?: Function; graphql?: unknown },
  start: () => Promise<void>,
): Promise<void> {
  const { register } = fastify;
  fastify.register = (plugin: object, options: { errorFormatter?: Function }): unknown => {
    fastify.register = register;
    const format = options.errorFormatter ?? Object(plugin).defaultErrorFormatter;
    const errorFormatter = (result: WithErrors, context?: WithThrown): unknown => {
      context?.[THROWN]?.push(...result.errors);
      return format(result, context);
    };
    return register?.call(fastify, plugin, format ? { ...options, errorFormatter } : options);
  };
  await start();
  if (!fastify.graphql) throw new Error('graphqlTools() needs the driver of Apollo or Mercurius.');
}

function graphqlModules(modules: ModulesContainer): { module: Module; instance: GraphqlModule }[] {
  return [...modules.values()]
    .filter(({ metatype }) => 'graphQlAdapter' in metatype.prototype)
    .map((module) => ({ module, instance: Object(module.instance) }));
}
