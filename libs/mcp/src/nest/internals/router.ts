// How Nest's router builds and matches paths. Only route tools need these internals, so they are
// imported on demand, and a Nest release that moves them leaves other apps running.
import { RequestMethod } from '@nestjs/common';
import { PATH_METADATA, VERSION_METADATA } from '@nestjs/common/constants.js';
import { ApplicationConfig, type ModulesContainer } from '@nestjs/core';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';
import { ChangedInternal } from './changed-internal.js';
import type { Module } from './container.js';
import type { Target } from './execution.js';
import { hookRequest } from './handler-hooks.js';
import { modulePathOf, requestMethodOf } from './metadata.js';

/** Where the router serves a controller's method: under all prefixes, and in which version. */
interface Address {
  readonly paths: string[];
  /** The first version, unless the route is neutral. */
  readonly version: string | undefined;
}

export interface NestRouter {
  /** With no method, it gives the controller's own address. */
  addressOf(target: Pick<Target, 'type'> & Partial<Target>, module: Module): Address;
  /** Matches the whole of a URL's path, in any letter case. Throws on Fastify's own syntax. */
  pathPattern(path: string): RegExp;
}

/** Imports the router's internals and tries each one. Rejects with the name of one that changed. */
export async function loadRouter(
  modules: ModulesContainer,
  config: ApplicationConfig,
): Promise<NestRouter> {
  // Each specifier is a literal, so that a bundler can follow it.
  const factory = await load('RoutePathFactory', async () => {
    const { RoutePathFactory } = await import('@nestjs/core/router/route-path-factory.js');
    const sample = new RoutePathFactory(new ApplicationConfig());
    const [path] = sample.create(
      { globalPrefix: 'a', ctrlPath: 'b', methodPath: 'c' },
      RequestMethod.GET,
    );
    const works = path === '/a/b/c' && sample.getVersion({ methodVersion: '1' }) === '1';
    return works && new RoutePathFactory(config);
  });
  const pathPattern = await load('mapToExcludeRoute', async () => {
    const { mapToExcludeRoute } = await import('@nestjs/core/middleware/utils.js');
    const toPattern = (path: string): RegExp => {
      const [route] = mapToExcludeRoute([path]);
      if (!route) throw new Error(`${path} could not be compiled.`);
      return route.pathRegex;
    };
    const sample = toPattern('/a/:b');
    return sample.exec('/A/1')?.[1] === '1' && !sample.test('/a/1/c') && toPattern;
  });
  await load('RouterExecutionContext', routerCallsHooks);
  const addressOf: NestRouter['addressOf'] = ({ type, method }, module) => {
    const versioningOptions = config.getVersioning();
    const metadata = {
      globalPrefix: config.getGlobalPrefix(),
      modulePath: modulePathOf(module.metatype, modules.applicationId),
      controllerVersion:
        Reflect.getMetadata(VERSION_METADATA, type) ?? versioningOptions?.defaultVersion,
      methodVersion: method && Reflect.getMetadata(VERSION_METADATA, method),
      versioningOptions,
    };
    const paths = pathsOn(type).flatMap((ctrlPath) =>
      (method ? pathsOn(method) : ['/']).flatMap((methodPath) =>
        factory.create({ ...metadata, ctrlPath, methodPath }, method && requestMethodOf(method)),
      ),
    );
    const [version] = [versioningOptions && factory.getVersion(metadata)].flat();
    return { paths, version: typeof version === 'string' ? version : undefined };
  };
  return { addressOf, pathPattern };
}

/** The paths in the decorator of a controller or a route. */
export function pathsOn(holder: object): string[] {
  return [Reflect.getMetadata(PATH_METADATA, holder)].flat();
}

/** Whether a route's handler, as the router builds it, goes through both of our hooks. */
async function routerCallsHooks(): Promise<boolean> {
  const { RouterExecutionContext } =
    await import('@nestjs/core/router/router-execution-context.js');
  const constantCreator = (list: object[]): object => ({
    create: () => list,
    setModuleContext() {},
  });
  const guards = [constantCreator([{ canActivate: () => false }]), new GuardsConsumer()];
  const interceptors = [constantCreator([]), new InterceptorsConsumer()];
  let answer: unknown;
  const adapter = {
    status() {},
    reply: (_response: object, body: unknown) => void (answer = body),
  };
  const parts = [{}, constantCreator([]), {}, ...guards, ...interceptors, adapter];
  const controller = new (class Sample {
    route(this: void): void {}
  })();
  const request = {};
  hookRequest(request, { guard: async () => true, intercept: async () => 'hooked' });
  const context = Reflect.construct(RouterExecutionContext, parts);
  await context.create(controller, controller.route, 'route', '', RequestMethod.GET)(request, {});
  return answer === 'hooked';
}

/** `attempt` gives `false` if the internal is there, but behaves in another way. */
async function load<T>(name: string, attempt: () => Promise<T | false>): Promise<T> {
  const loaded = await attempt().catch((error: unknown) => {
    throw new ChangedInternal(name, error);
  });
  if (loaded === false) throw new ChangedInternal(name);
  return loaded;
}
