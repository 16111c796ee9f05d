// The middleware that `auth.replacesMiddleware` names. It is skipped on the endpoint, which checks
// tokens itself, and on the route's request of a verified caller. Any other request still faces it.
import { isDeepStrictEqual } from 'node:util';
import type { NestMiddleware, Type } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { McpModuleOptions } from '../options/module-options.js';

export type RequestTest = (request: object) => boolean;

/** One server's endpoint. Its options are not known at first, and are checked only at the boot. */
export interface Endpoint {
  path(): string;
  options(): McpModuleOptions | undefined;
}

/** What each route's request skips. Its URL, which the caller's arguments have shaped, has no say. */
export const skippedMiddleware = new WeakMap<object, readonly Function[]>();

/** Gives a function that exchanges login middleware for a stand-in, and leaves other middleware. */
export function loginReplacer(
  adapter: AbstractHttpAdapter,
  endpoints: readonly Endpoint[],
): (middleware: Function) => Function {
  const replacing = endpoints.flatMap((endpoint) => {
    const { replacesMiddleware: logins } = endpoint.options()?.auth || {};
    return Array.isArray(logins) ? { logins, takes: endpointTest(adapter, endpoint.path()) } : [];
  });
  return (middleware) => {
    const skipping = replacing.filter(({ logins }) => logins.includes(middleware));
    const isExempt: RequestTest = (request) =>
      skippedMiddleware.get(request)?.includes(middleware) ??
      skipping.some(({ takes }) => takes(request));
    return skipping.length > 0 ? standInFor(middleware, isExempt) : middleware;
  };
}

/** Gives middleware that runs `callback`, except for the requests that it `skips`. */
export function unless(skips: RequestTest, callback: Function): NestMiddleware['use'] {
  return (request, response, next) => (skips(request) ? next() : callback(request, response, next));
}

function standInFor(middleware: Function, isExempt: RequestTest): Function {
  if (!isMiddlewareClass(middleware)) return unless(isExempt, middleware);
  class StandIn extends middleware {
    constructor(...dependencies: unknown[]) {
      super(...dependencies);
      this.use = unless(isExempt, this.use.bind(this));
    }
  }
  for (const key of Reflect.getOwnMetadataKeys(middleware)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, middleware), StandIn);
  }
  return Object.defineProperty(StandIn, 'name', { value: middleware.name });
}

function isMiddlewareClass(middleware: Function): middleware is Type<NestMiddleware> {
  return /^class\b/.test(String(middleware)) || 'use' in Object(middleware.prototype);
}

interface FastifyRouter {
  findRoute(request: { method: string; url: string }): { params: object } | null;
}

/**
 * Gives a test, for use inside middleware, of whether the router takes a request to the endpoint at
 * `path`. A URL that only resembles the endpoint's may reach a route, so a doubt counts as no. Call
 * it before any middleware is mounted.
 */
function endpointTest(adapter: AbstractHttpAdapter, path: string): RequestTest {
  if (adapter.getType() === 'fastify') return fastifyTest(adapter.getInstance(), path);
  // On Express the endpoint is ahead of every controller, so it gets all that its paths match.
  const matched = new WeakSet<object>();
  const note = (request: object, _response: object, next: () => void): void => {
    matched.add(request);
    next();
  };
  adapter.getInstance().all([path, `${path}/`], note);
  return (request) => matched.has(request);
}

/** Middleware gets Node's request, which does not say what Fastify has matched. So this asks again. */
function fastifyTest(router: FastifyRouter, path: string): RequestTest {
  const pattern = path.replace(/\/$/, '').split('/');
  return (request) => {
    const { method, originalUrl } = Object(request);
    const url = String(originalUrl).replace(/\?.*/s, '');
    const segments = url.replace(/\/$/, '').split('/');
    const params: Record<string, string> = {};
    const fits = (segment: string, at: number): boolean => {
      const expected = pattern[at] ?? '';
      if (!expected.startsWith(':')) return segment === expected;
      params[expected.slice(1)] = segment;
      // Such a value could be another route's parameter of the same name, in another place.
      return !pattern.includes(segment);
    };
    if (segments.length !== pattern.length || !segments.every(fits)) return false;
    const found = router.findRoute({ method, url });
    return Boolean(found) && isDeepStrictEqual({ ...found?.params }, params);
  };
}
