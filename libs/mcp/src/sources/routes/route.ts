import { RequestMethod, type Type, VersioningType } from '@nestjs/common';
import { type ApplicationConfig, MetadataScanner, type ModulesContainer } from '@nestjs/core';
import type { Handler } from '../providers/nest-binding.js';
import type { Module } from '../../nest/internals/container.js';
import { requestMethodOf, ROUTE_EXTRAS } from '../../nest/internals/metadata.js';
import { CannotBeTool } from '../../nest/discovery/source.js';
import type { NestRouter } from '../../nest/internals/router.js';

/** How a request reaches a controller's method. */
export interface Route {
  /** The HTTP method, such as `GET`. */
  readonly verb: string;
  /** The full path, such as `/api/v1/notes/:id`. If the route has several, this is the first. */
  readonly path: string;
  readonly pattern: RegExp;
  readonly paramNames: readonly string[];
  /** The header that selects the route's version, with no value for a neutral route. */
  readonly versionHeader: Readonly<Record<string, string | undefined>> | undefined;
}

export const PATH_PARAM = /:(\w+)/g;

const OBSTACLES: readonly [key: string, reason: string][] = [
  [ROUTE_EXTRAS.host, 'it is served on some hosts only, and a tool would be on all'],
  [ROUTE_EXTRAS.redirect, 'it answers with a redirect'],
  [ROUTE_EXTRAS.render, 'it answers with a rendered page'],
  [ROUTE_EXTRAS.sse, 'it answers with a stream of events'],
  [ROUTE_EXTRAS.fastifyConstraints, "only Fastify's router checks its @RouteConstraints()"],
  [ROUTE_EXTRAS.fastifySchema, "only Fastify's router applies its @RouteSchema()"],
];

/** Throws if a call could not stand for a request to this route. */
export function routeOf(
  handler: Handler,
  module: Module,
  router: NestRouter,
  config: ApplicationConfig,
): Route {
  const { type, method } = handler;
  const metadata = (key: string): object | undefined =>
    Reflect.getMetadata(key, method) ?? Reflect.getMetadata(key, type);
  const [, obstacle] = OBSTACLES.find(([key]) => metadata(key) !== undefined) ?? [];
  if (obstacle) throw new CannotBeTool(obstacle);
  const verb = verbOf(method);
  if (verb === 'ALL') throw new CannotBeTool('@All() gives its guards no one HTTP method to see');

  const { paths, version } = router.addressOf(handler, module);
  const [path = '/'] = paths;
  if (/[*{}()?\\"]|::/.test(path)) {
    throw new CannotBeTool(`its path ${path} has a wildcard, a pattern or an optional part`);
  }
  const paramNames = Array.from(path.matchAll(PATH_PARAM), ([param]) => param.slice(1));
  const [first] = [version].flat();
  return {
    verb,
    path,
    pattern: router.pathPattern(path),
    paramNames,
    versionHeader: versionHeader(config, typeof first === 'string' ? first : undefined),
  };
}

/** The verb and path of each of the app's routes. */
export function allRoutes(
  modules: ModulesContainer,
  router: NestRouter,
): Pick<Route, 'verb' | 'path'>[] {
  return [...modules.values()].flatMap((module) =>
    [...module.controllers.keys()]
      .filter(isClass)
      .flatMap((type) => routesOf(type, module, router)),
  );
}

/** The verb and path of each of a controller's routes. */
export function routesOf(
  type: Type,
  module: Module,
  router: NestRouter,
): Pick<Route, 'verb' | 'path'>[] {
  return routeMethodsOf(type).flatMap((name) => {
    const method: Handler['method'] = Reflect.get(type.prototype, name);
    const { paths } = router.addressOf({ type, method }, module);
    return paths.map((path) => ({ verb: verbOf(method), path }));
  });
}

export function routeMethodsOf({ prototype }: Type): string[] {
  const names = new MetadataScanner().getAllMethodNames(prototype);
  return names.filter((name) => requestMethodOf(Reflect.get(prototype, name)) !== undefined);
}

/**
 * The routes that take some of this one's URLs, as `/users/me` takes one of `/users/:id`. What the
 * app allows for such a URL was never meant for this handler.
 */
export function rivalsOf(
  route: Route,
  others: readonly Pick<Route, 'verb' | 'path'>[],
  router: NestRouter,
): RegExp[] {
  return others
    .filter(({ verb, path }) => [route.verb, 'ALL'].includes(verb) && route.pattern.test(path))
    .filter(({ path }) => !/[*(?]|::/.test(path))
    .map(({ path }) => router.pathPattern(path))
    .filter((pattern) => !pattern.test(route.path));
}

function verbOf(method: object): string {
  return RequestMethod[requestMethodOf(method) ?? RequestMethod.ALL];
}

export function isClass(token: unknown): token is Type {
  return typeof token === 'function';
}

function versionHeader(config: ApplicationConfig, version?: string): Route['versionHeader'] {
  const versioning = config.getVersioning();
  if (versioning?.type === VersioningType.HEADER) {
    return { [versioning.header.toLowerCase()]: version };
  }
  if (versioning?.type !== VersioningType.MEDIA_TYPE) return undefined;
  return { accept: version ? `application/json;${versioning.key}${version}` : 'application/json' };
}
