import { Injectable, type OnModuleInit } from '@nestjs/common';
import { HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { watchConfiguring } from '../internals/middleware.js';
import { AppMiddleware } from './app-middleware.js';

/**
 * Fails the boot if Nest has mounted middleware that `AppMiddleware` did not see. An endpoint
 * outside the global prefix would skip that middleware.
 */
@Injectable()
export class MiddlewareCheck implements OnModuleInit {
  #check: (() => void) | undefined;

  constructor(adapterHost: HttpAdapterHost, modules: ModulesContainer) {
    adapterHost.init$.subscribe(() => {
      const { httpAdapter } = adapterHost;
      if (!httpAdapter) return;
      const mountsOf = watchConfiguring(httpAdapter, modules);
      this.#check = () => {
        const binders = [...modules.values()].filter((module) => mountsOf(module) > 0);
        const expected = binders.reduce((sum, module) => sum + mountsOf(module), 0);
        if (AppMiddleware.countMountedOn(httpAdapter) >= expected) return;
        throw unseenMiddleware(binders.map(({ name }) => name));
      };
    });
  }

  /** Nest mounts all middleware before it calls any `onModuleInit`. */
  onModuleInit(): void {
    this.#check?.();
  }
}

function unseenMiddleware(moduleNames: readonly string[]): Error {
  return new Error(
    `McpModule: Nest mounted middleware that McpModule did not see, so MCP calls could skip it. ` +
      `Middleware is applied in ${moduleNames.join(', ')}. If the app replaces the HTTP adapter's ` +
      'createMiddlewareFactory(), call the function that was there before. Otherwise this version ' +
      'of Nest mounts middleware in a new way: update nest-mcp-server.',
  );
}
