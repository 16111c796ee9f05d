import { RequestMethod } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig, ModulesContainer } from '@nestjs/core';
import {
  beforeInit,
  countMounts,
  interceptConsumers,
  interceptMounting,
  type MountAt,
  watchSetup,
} from '../internals/middleware.js';
import { type Endpoint, loginReplacer, type RequestTest, unless } from './login-middleware.js';

/** Where Nest has mounted one middleware for one of its routes. */
interface MountedMiddleware {
  /** Whether the middleware is for all routes, and so runs on the endpoint too. */
  isForAll?: boolean;
  /** Each path has its prefix and version. One that ends in `$` covers no path below it. */
  readonly paths: string[];
  /** The middleware was bound with a bare path, which on Express also covers the paths below. */
  readonly coversBelow: boolean;
}

const CATCH_ALL = /\/(\*\w*|\{\*\w+\}|\(\.\*\))\/?$|\/?\{\/\*\w+\}$/;

const watched = new WeakMap<AbstractHttpAdapter, AppMiddleware>();

/**
 * What the app's `MiddlewareConsumer`s mount. Nest has no API for that, so this class records each
 * middleware as Nest gives it to the adapter. It also puts middleware for all routes on an endpoint
 * that Nest's paths miss.
 */
export class AppMiddleware {
  /** All that was given to `forRoutes()`, among it the classes of controllers. */
  readonly controllers = new Set<unknown>();
  readonly #mounted: MountedMiddleware[] = [];
  /** What `app.use()` has put on a path. */
  readonly #used: MountedMiddleware = { paths: [], coversBelow: true };
  readonly #isExpress: boolean;
  readonly #endpoints: Endpoint[] = [];
  #isInSetup = true;
  #hasSetUpAny = false;

  /** Must be called before the app is initialized. The servers of one app share an instance. */
  static watch(
    adapter: AbstractHttpAdapter,
    config: ApplicationConfig,
    modules: ModulesContainer,
    endpoint: Endpoint,
  ): AppMiddleware {
    const middleware = watched.get(adapter) ?? new AppMiddleware(adapter, config, modules);
    watched.set(adapter, middleware);
    middleware.#endpoints.push(endpoint);
    middleware.beginSetup();
    return middleware;
  }

  private constructor(
    private readonly adapter: AbstractHttpAdapter,
    private readonly config: ApplicationConfig,
    private readonly modules: ModulesContainer,
  ) {
    this.#isExpress = adapter.getType() === 'express';
    interceptMounting(adapter, (method, mountAt) => this.#recording(method, mountAt));
    beforeInit(adapter, () => {
      // What is added from now on is ours or Nest's, such as the body parser.
      this.#isInSetup = false;
      const exchange = loginReplacer(adapter, this.#endpoints);
      interceptConsumers(modules, exchange, (route) => this.controllers.add(route));
    });
    watchSetup(adapter, (paths) => {
      this.#used.paths.push(...paths);
      this.#hasSetUpAny ||= this.#isInSetup;
    });
  }

  /** Whether the app has any middleware, plugin or hook of its own. */
  get hasAny(): boolean {
    return this.#hasSetUpAny || this.#mounted.length > 0;
  }

  /** The app's main file has yet to run, so what was added until now is ours. */
  beginSetup(): void {
    this.#hasSetUpAny = false;
  }

  /**
   * Fails the boot if Nest has mounted middleware that this class did not see. An endpoint outside
   * the global prefix would skip it. Nest mounts all middleware before it calls any `onModuleInit`.
   */
  checkAllSeen(): void {
    const binders = [...this.modules.values()].filter((module) => countMounts(module) > 0);
    const expected = binders.reduce((sum, module) => sum + countMounts(module), 0);
    if (this.#mounted.length >= expected) return;
    throw new Error(
      `McpModule: Nest mounted middleware that McpModule did not see, so MCP calls could skip it. ` +
        `Middleware is applied in ${binders.map(({ name }) => name).join(', ')}. If the app replaces the HTTP adapter's ` +
        'createMiddlewareFactory(), call the function that was there before. Otherwise this version ' +
        'of Nest mounts middleware in a new way: update nest-mcp-server.',
    );
  }

  /** The paths that have middleware which the endpoint lacks. One that ends in `*` is a prefix. */
  get routePaths(): string[] {
    const endpoints = this.#endpoints.map((each) => `${normalized(each.path())}/`);
    return [this.#used, ...this.#mounted].flatMap(({ paths, coversBelow, isForAll }) =>
      (isForAll ? [] : paths).flatMap((path) => {
        const start = normalized(path.replace(/\$$|[{*(].*/, ''));
        if (!CATCH_ALL.test(path) && (!coversBelow || path.endsWith('$'))) return start;
        return endpoints.some((each) => each.startsWith(`${start}/`)) ? [] : `${start}/*`;
      }),
    );
  }

  #recording(method: RequestMethod, mountAt: MountAt): MountAt {
    const coversBelow = this.#isExpress && !(method in RequestMethod);
    const current: MountedMiddleware = { paths: [], coversBelow };
    this.#mounted.push(current);
    let isMissed: RequestTest | undefined;
    // The callback has the middleware's `exclude`, its scope and its filters inside.
    return (path, callback) => {
      const meant = this.#asAdapterReads(path);
      const base = current.isForAll ? undefined : this.#baseOfAllRoutes(meant, current);
      current.paths.push(meant);
      if (base !== undefined) {
        current.isForAll = true;
        isMissed = this.#mountOnMissedEndpoints(base, callback);
      }
      // On a missed endpoint it has run already.
      return mountAt(path, isMissed ? unless(isMissed, callback) : callback);
    };
  }

  /** Under a global prefix, Fastify's adapter takes the root for all that is below the prefix. */
  #asAdapterReads(path: string): string {
    const prefix = normalized(this.config.getGlobalPrefix());
    return !this.#isExpress && prefix && path === '/' ? `${prefix}/{*path}` : path;
  }

  /** If `path` stands for all routes, the prefix and version that Nest has put before it. */
  #baseOfAllRoutes(path: string, { paths, coversBelow }: MountedMiddleware): string | undefined {
    const prefix = normalized(this.config.getGlobalPrefix());
    if (!CATCH_ALL.test(path)) {
      const isRoot = coversBelow && normalized(path) === prefix;
      return isRoot ? prefix : undefined;
    }
    const base = path.replace(CATCH_ALL, '');
    // Only before a wildcard that was given alone does Nest mount the bare base as well.
    return normalized(base) === prefix || paths.includes(`${base}$`) ? normalized(base) : undefined;
  }

  /** Mounts `callback` on the endpoints outside `base`, and returns a test for their requests. */
  #mountOnMissedEndpoints(base: string, callback: Function): RequestTest | undefined {
    const missed = this.#endpoints
      .map((each) => normalized(each.path()))
      .filter((path) => !path.startsWith(`${base}/`))
      .map((path) => path.replaceAll('.', '\\.').replaceAll(/:\w+/g, '[^/]+'));
    if (missed.length === 0) return undefined;
    const pattern = new RegExp(`^(${missed.join('|')})$`);
    const isMissed = (request: object): boolean =>
      pattern.test(requestedPath(this.adapter.getRequestUrl(request)));
    this.adapter.use(unless((request) => !isMissed(request), callback));
    return isMissed;
  }
}

/** Reads a URL as leniently as any router can, so that no spelling gets past the middleware. */
function requestedPath(url: string): string {
  const path = url.replace(/^\w+:\/\/[^/]*/, '').replace(/[?#;].*/s, '');
  const decoded = path.replaceAll(/%(?!2f)[0-7][\da-f]/gi, decodeURIComponent);
  return normalized(decoded.replaceAll('\\', '/'));
}

/** Gives the path in lower case and without spare slashes. The root is the empty string. */
export function normalized(path: string): string {
  const segments = path.toLowerCase().split('/').filter(Boolean);
  return segments.map((segment) => `/${segment}`).join('');
}
