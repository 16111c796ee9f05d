import type { AbstractHttpAdapter } from '@nestjs/core';
import { isDeepStrictEqual } from 'node:util';

interface FastifyRouter {
  findRoute(request: { method: string; url: string }): { params: object } | null;
}

/**
 * Gives a test, for use inside middleware, of whether the router takes a request to the endpoint at
 * `path`. A URL that only resembles the endpoint's may reach a route, so a doubt counts as no. Call
 * it before any middleware is mounted.
 */
export function endpointTest(
  adapter: AbstractHttpAdapter,
  path: string,
): (request: object) => boolean {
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
function fastifyTest(router: FastifyRouter, path: string): (request: object) => boolean {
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
