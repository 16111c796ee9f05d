// How Nest's router builds and matches paths. Only route tools need these internals, so they are
// imported on demand, and a Nest release that moves them leaves other apps running.
import { RequestMethod, type Type, VersioningType } from '@nestjs/common';
import { PATH_METADATA, VERSION_METADATA } from '@nestjs/common/constants.js';
import { ApplicationConfig, type ModulesContainer } from '@nestjs/core';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';
import type { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import { checkInternals } from './check.js';
import type { Module } from './container.js';
import { hookRequest } from './handler-hooks.js';
import { modulePathOf, requestMethodOf, routeMethodsOf } from './metadata.js';

/** Where the router serves a controller's method. */
export interface Address {
  /** The HTTP method, such as `GET`, or `ALL`. */
  readonly verb: string;
  /** The full paths, such as `/api/v1/notes/:id`. */
  readonly paths: string[];
  /** The header that selects its first version, with no value for a neutral route. */
  readonly versionHeader: Readonly<Record<string, string | undefined>>;
}

export class NestRouter {
  constructor(
    private readonly modules: ModulesContainer,
    private readonly config: ApplicationConfig,
    private readonly factory: RoutePathFactory,
    /** Matches the whole of a URL's path, in any letter case. Throws on Fastify's own syntax. */
    readonly pathPattern: (path: string) => RegExp | undefined,
  ) {}

  /** With no method, it gives the controller's own address. */
  addressOf(module: Module, type: Type, method?: object): Address {
    const versioningOptions = this.config.getVersioning();
    const metadata = {
      globalPrefix: this.config.getGlobalPrefix(),
      modulePath: modulePathOf(module.metatype, this.modules.applicationId),
      controllerVersion:
        Reflect.getMetadata(VERSION_METADATA, type) ?? versioningOptions?.defaultVersion,
      methodVersion: method && Reflect.getMetadata(VERSION_METADATA, method),
      versioningOptions,
    };
    const verb = method && requestMethodOf(method);
    const paths = pathsOn(type).flatMap((ctrlPath) =>
      (method ? pathsOn(method) : ['/']).flatMap((methodPath) =>
        this.factory.create({ ...metadata, ctrlPath, methodPath }, verb),
      ),
    );
    const [version] = [this.factory.getVersion(metadata)].flat();
    const versionHeader = this.#headerFor(typeof version === 'string' ? version : undefined);
    return { verb: RequestMethod[verb ?? RequestMethod.ALL], paths, versionHeader };
  }

  routesOf(module: Module, type: Type): Address[] {
    return routeMethodsOf(type).map((name) => this.addressOf(module, type, type.prototype[name]));
  }

  allRoutes(): Address[] {
    return [...this.modules.values()].flatMap((module) =>
      controllersOf(module).flatMap((type) => this.routesOf(module, type)),
    );
  }

  #headerFor(version: string | undefined): Address['versionHeader'] {
    const versioning = this.config.getVersioning();
    if (versioning?.type === VersioningType.HEADER)
      return { [versioning.header.toLowerCase()]: version };
    if (versioning?.type !== VersioningType.MEDIA_TYPE) return {};
    return { accept: `application/json${version ? `;${versioning.key}${version}` : ''}` };
  }
}

/** Imports the router's internals and tries each one. Rejects with the name of one that changed. */
export async function loadRouter(
  modules: ModulesContainer,
  config: ApplicationConfig,
): Promise<NestRouter> {
  // Each specifier is a literal, so that a bundler can follow it.
  const paths = () => import('@nestjs/core/router/route-path-factory.js');
  const patterns = () => import('@nestjs/core/middleware/utils.js');
  await checkInternals('Nest', {
    async RoutePathFactory() {
      const sample = new (await paths()).RoutePathFactory(new ApplicationConfig());
      const metadata = { globalPrefix: 'a', ctrlPath: 'b', methodPath: 'c', methodVersion: '1' };
      const [path] = sample.create(metadata, RequestMethod.GET);
      return path === '/a/b/c' && sample.getVersion(metadata) === '1';
    },
    async mapToExcludeRoute() {
      const sample = (await patterns()).mapToExcludeRoute(['/a/:b'])[0]?.pathRegex;
      return sample?.exec('/A/1')?.[1] === '1' && !sample.test('/a/1/c');
    },
    RouterExecutionContext: routerCallsHooks,
  });
  const [{ RoutePathFactory }, { mapToExcludeRoute }] = [await paths(), await patterns()];
  const pathPattern = (path: string) => mapToExcludeRoute([path])[0]?.pathRegex;
  return new NestRouter(modules, config, new RoutePathFactory(config), pathPattern);
}

export function controllersOf({ controllers }: Module): Type[] {
  return [...controllers.keys()].filter((token): token is Type => typeof token === 'function');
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
  const controller = { route: (): void => {} };
  const request = {};
  hookRequest(request, { guard: async () => true, intercept: async () => 'hooked' });
  const context = Reflect.construct(RouterExecutionContext, parts);
  await context.create(controller, controller.route, 'route', '', RequestMethod.GET)(request, {});
  return answer === 'hooked';
}
