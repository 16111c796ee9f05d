import { parse } from 'node:querystring';
import { RequestMethod, type Type, VersioningType } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig, ModulesContainer } from '@nestjs/core';
import type { JsonObject } from '../../core/protocol/json.js';
import { memoize } from '../../core/schema/memoize.js';
import { CannotBeTool } from '../../nest/discovery/source.js';
import type { Module } from '../../nest/internals/container.js';
import { requestMethodOf, ROUTE_EXTRAS, routeMethodsOf } from '../../nest/internals/metadata.js';
import type { NestRouter } from '../../nest/internals/router.js';
import type { Handler } from '../providers/nest-binding.js';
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
  /**
   * The routes that take some of this one's URLs, as `/users/me` takes one of `/users/:id`. What the
   * app allows for such a URL was never meant for this handler.
   */
  readonly rivals: readonly RegExp[];
  /** The header that selects the route's version, with no value for a neutral route. */
  readonly versionHeader: Readonly<Record<string, string | undefined>>;
  /** What the app's own parser reads from a query. */
  parseQuery(path: string, search: string): JsonObject;
}

const OBSTACLES: readonly [key: string, reason: string][] = [
  [ROUTE_EXTRAS.render, 'it answers with a rendered page'],
  [ROUTE_EXTRAS.sse, 'it answers with a stream of events'],
];

/** All routes of the app. */
export class AppRoutes {
  #forms: { verb: string; form: PathForm }[] | undefined;
  readonly #patternOf = memoize((form: PathForm) => strictPatternOf(form, this.router));

  constructor(
    readonly router: NestRouter,
    private readonly modules: ModulesContainer,
    private readonly config: ApplicationConfig,
    private readonly adapter: AbstractHttpAdapter | undefined,
  ) {}

  /** Throws if a call could not stand for a request to this route. */
  routeOf(handler: Handler, module: Module): Route {
    const { type, method } = handler;
    for (const [key, obstacle] of OBSTACLES) {
      if ([method, type].some((each) => Reflect.getMetadata(key, each) !== undefined))
        throw new CannotBeTool(obstacle);
    }
    const verb = verbOf(method) === 'ALL' ? 'POST' : verbOf(method);
    const address = this.router.addressOf(handler, module);
    const [path = '/'] = address.paths;
    const forms = formsOf(path);
    const params = paramsOf(forms);
    if (new Set(params.map(({ name }) => name)).size < params.length) {
      throw new CannotBeTool(`its path ${path} has two parameters of one name`);
    }
    const verbs = [verb, 'ALL', verb === 'HEAD' && 'GET'];
    const rivals = (this.#forms ??= this.#allForms()).filter(
      (other) => params.length > 0 && verbs.includes(other.verb) && isRival(other.form, forms),
    );
    return {
      verb,
      path,
      forms: forms.map((form) => ({ ...form, pattern: patternOf(form, this.router) })),
      params,
      rivals: rivals.map(({ form }) => this.#patternOf(form)),
      versionHeader: this.#versionHeader(address.version),
      parseQuery: (at, search) => this.#parseQuery(verb, at, search),
    };
  }

  /** The verb and path of each of a controller's routes. */
  addressesOf(type: Type, module: Module): { verb: string; path: string }[] {
    return routeMethodsOf(type).flatMap((name) => {
      const method: Handler['method'] = Reflect.get(type.prototype, name);
      const address = this.router.addressOf({ type, method }, module);
      return address.paths.map((path) => ({ verb: verbOf(method), path }));
    });
  }

  #allForms(): { verb: string; form: PathForm }[] {
    return [...this.modules.values()]
      .flatMap((module) => controllersOf(module).flatMap((type) => this.addressesOf(type, module)))
      .flatMap(({ verb, path }) => formsOf(path).map((form) => ({ verb, form })));
  }

  #parseQuery(method: string, path: string, search: string): JsonObject {
    const app = this.adapter?.getInstance();
    try {
      if (this.adapter?.getType() === 'express')
        return Object(app.get('query parser fn')?.(search));
      // `findRoute` finds no route that has a constraint, such as a version in a header.
      const found = app?.findRoute?.({ method, url: `${path}?${search}` });
      const parser = app?.initialConfig?.routerOptions?.querystringParser ?? parse;
      return Object(found?.searchParams ?? parser(search));
    } catch {
      // The parser refuses the query, and so reads nothing from it.
      return {};
    }
  }

  #versionHeader(version: string | undefined): Route['versionHeader'] {
    const versioning = this.config.getVersioning();
    if (versioning?.type === VersioningType.HEADER)
      return { [versioning.header.toLowerCase()]: version };
    if (versioning?.type !== VersioningType.MEDIA_TYPE) return {};
    return { accept: `application/json${version ? `;${versioning.key}${version}` : ''}` };
  }
}

export function controllersOf({ controllers }: Module): Type[] {
  return [...controllers.keys()].filter((token): token is Type => typeof token === 'function');
}

function verbOf(method: object): string {
  return RequestMethod[requestMethodOf(method) ?? RequestMethod.ALL];
}
