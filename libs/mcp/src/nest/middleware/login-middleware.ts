// The middleware that `auth.replacesMiddleware` names. It is skipped on the endpoint, which checks
// tokens itself, and on the route's request of a verified caller. Any other request still faces it.
import { isDeepStrictEqual } from 'node:util';
import type { NestMiddleware, Type } from '@nestjs/common';
import type { AbstractHttpAdapter, ModulesContainer } from '@nestjs/core';
import { beforeConfigure } from '../internals/middleware.js';
import type { McpModuleOptions } from '../options/module-options.js';
import { type RequestTest, unless } from './app-middleware.js';

/** The middleware that each stand-in was made for. With several servers, stand-ins are nested. */
const originals = new WeakMap<Function, Function>();

/** What each route's request skips. Its URL, which the caller's arguments have shaped, has no say. */
export const skippedMiddleware = new WeakMap<object, readonly Function[]>();

/** Call it before any module's `configure()`. `auth` has not been checked by then. */
export function replaceLogin(
  adapter: AbstractHttpAdapter,
  modules: ModulesContainer,
  auth: McpModuleOptions['auth'],
  endpointPath: () => string,
): void {
  const replaced = auth && auth.replacesMiddleware;
  if (!Array.isArray(replaced) || replaced.length === 0) return;
  const isForEndpoint = endpointTest(adapter, endpointPath());
  const exchange = (middleware: Function): Function => {
    const original = originals.get(middleware) ?? middleware;
    if (!replaced.includes(original)) return middleware;
    const isExempt: RequestTest = (request) =>
      skippedMiddleware.get(request)?.includes(original) ?? isForEndpoint(request);
    const standIn = standInFor(middleware, isExempt);
    originals.set(standIn, original);
    return standIn;
  };
  beforeConfigure(modules, (builder) => {
    const apply = builder.apply.bind(builder);
    builder.apply = (...middleware) => apply(...middleware.flat().map(exchange));
  });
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
