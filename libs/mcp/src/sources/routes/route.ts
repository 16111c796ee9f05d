import { parse } from 'node:querystring';
import { RequestMethod, type Type, VersioningType } from '@nestjs/common';
import {
  type AbstractHttpAdapter,
  type ApplicationConfig,
  type ModulesContainer,
} from '@nestjs/core';
import { memoize } from '../../core/schema/memoize.js';
import type { Handler } from '../providers/nest-binding.js';
import type { Module } from '../../nest/internals/container.js';
import { requestMethodOf, ROUTE_EXTRAS, routeMethodsOf } from '../../nest/internals/metadata.js';
import { CannotBeTool } from '../../nest/discovery/source.js';
import type { NestRouter } from '../../nest/internals/router.js';
import {
  formsOf,
  isRival,
  paramsOf,
  type PathForm,
  type PathParam,
  patternOf,
  strictPatternOf,
} from './path-forms.js';

/** How a request reaches a controller's method. */
export interface Route {
  /** The HTTP method, such as `GET`. It is `POST` for `@All()`. */
  readonly verb: string;
  /** The full path, such as `/api/v1/notes/:id`. If the route has several, this is the first. */
  readonly path: string;
  readonly forms: readonly (PathForm & { readonly pattern: RegExp })[];
  readonly params: readonly PathParam[];
  /** The header that selects the route's version, with no value for a neutral route. */
  readonly versionHeader: Readonly<Record<string, string | undefined>> | undefined;
  /** What the app's own parser reads from the query of a URL. */
  parseQuery(url: string): unknown;
}

export type Address = Pick<Route, 'verb' | 'path'>;
export type RivalsOf = (route: Route) => RegExp[];

const OBSTACLES: readonly [key: string, reason: string][] = [
  [ROUTE_EXTRAS.render, 'it answers with a rendered page'],
  [ROUTE_EXTRAS.sse, 'it answers with a stream of events'],
];

/** Throws if a call could not stand for a request to this route. */
export function routeOf(
  handler: Handler,
  module: Module,
  router: NestRouter,
  config: ApplicationConfig,
  adapter: AbstractHttpAdapter | undefined,
): Route {
  const { type, method } = handler;
  const metadata = (key: string): object | undefined =>
    Reflect.getMetadata(key, method) ?? Reflect.getMetadata(key, type);
  const [, obstacle] = OBSTACLES.find(([key]) => metadata(key) !== undefined) ?? [];
  if (obstacle) throw new CannotBeTool(obstacle);
  const verb = verbOf(method) === 'ALL' ? 'POST' : verbOf(method);
  const { paths, version } = router.addressOf(handler, module);
  const [path = '/'] = paths;
  const forms = formsOf(path);
  const params = paramsOf(forms);
  if (new Set(params.map(({ name }) => name)).size < params.length) {
    throw new CannotBeTool(`its path ${path} has two parameters of one name`);
  }
  const [first] = [version].flat();
  return {
    verb,
    path,
    forms: forms.map((form) => ({ ...form, pattern: patternOf(form, router) })),
    params,
    versionHeader: versionHeader(config, typeof first === 'string' ? first : undefined),
    parseQuery: (url) => parseQuery(adapter, verb, url),
  };
}

/** The verb and path of each of the app's routes. */
export function allRoutes(modules: ModulesContainer, router: NestRouter): Address[] {
  return [...modules.values()].flatMap((module) =>
    [...module.controllers.keys()]
      .filter(isClass)
      .flatMap((type) => routesOf(type, module, router)),
  );
}

/** The verb and path of each of a controller's routes. */
export function routesOf(type: Type, module: Module, router: NestRouter): Address[] {
  return routeMethodsOf(type).flatMap((name) => {
    const method: Handler['method'] = Reflect.get(type.prototype, name);
    const { paths } = router.addressOf({ type, method }, module);
    return paths.map((path) => ({ verb: verbOf(method), path }));
  });
}

/**
 * Gives the routes that take some of a route's URLs, as `/users/me` takes one of `/users/:id`. What
 * the app allows for such a URL was never meant for this handler.
 */
export function rivalsAmong(all: readonly Address[], router: NestRouter): RivalsOf {
  const others = all.flatMap(({ verb, path }) => formsOf(path).map((form) => ({ verb, form })));
  const patternFor = memoize((form: PathForm) => strictPatternOf(form, router));
  return (route) => {
    const verbs = [route.verb, 'ALL', route.verb === 'HEAD' && 'GET'];
    return others
      .filter(({ verb, form }) => verbs.includes(verb) && isRival(form, route.forms))
      .map(({ form }) => patternFor(form));
  };
}

function parseQuery(
  adapter: AbstractHttpAdapter | undefined,
  method: string,
  url: string,
): unknown {
  const app = adapter?.getInstance();
  const search = url.slice(url.indexOf('?') + 1);
  if (adapter?.getType() === 'express') return app.get('query parser fn')?.(search);
  // `findRoute` finds no route that has a constraint, such as a version in a header.
  const parser = app?.initialConfig?.routerOptions?.querystringParser ?? parse;
  return app?.findRoute?.({ method, url })?.searchParams ?? parser(search);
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
