import { Logger } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';

export interface WatchedEndpoint {
  readonly endpointPath: () => string;
  /** Whether a request has passed all middleware, and the endpoint is writing its response. */
  readonly isAnswering: (response: ServerResponse) => boolean;
}

/**
 * Says once that the app's middleware refuses callers whom `auth` is to log in. Without this warning
 * a client would log in again and again, with nothing to show why.
 */
export class LoginWarning {
  readonly #suspects = new Set<Function>();
  #hasWarned = false;
  #isEndpointReachable = false;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    private readonly endpoint: WatchedEndpoint,
  ) {}

  /** Call it for each middleware that `auth` does not replace, before any is mounted. */
  suspect(middleware: Function): void {
    if (this.#suspects.size === 0) this.#watchEndpoint();
    this.#suspects.add(middleware);
  }

  /** Nest mounts middleware with no name, so the warning lists all that it could have been. */
  #warn(requestLine: string): void {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    const names = [...this.#suspects].map(({ name }) => name || 'a function with no name');
    const applied = names.length > 0 ? ` The app's modules apply: ${names.join(', ')}.` : '';
    new Logger('McpModule').warn(
      `Middleware of ${requestLine} answered 401 before "auth" saw the request. If it is a login that MCP tokens cannot ` +
        `pass, name it in "auth.replacesMiddleware", and have "auth.credentials" give what it wants.${applied}`,
    );
  }

  /** A login for all routes refuses the endpoint's own request, which the endpoint never sees. */
  #watchEndpoint(): void {
    const path = this.endpoint.endpointPath();
    const watch = (request: IncomingMessage, response: ServerResponse, next: () => void): void => {
      // The adapter has taken `path` off the URL, so anything that is left is a path below it.
      if (!this.#isEndpointReachable && /^\/?(\?|$)/.test(request.url ?? '')) {
        response.once('finish', () => this.#judge(response, `${request.method} ${path}`));
      }
      next();
    };
    this.adapter.use(path, watch);
  }

  #judge(response: ServerResponse, requestLine: string): void {
    if (this.endpoint.isAnswering(response)) this.#isEndpointReachable = true;
    else if (response.statusCode === 401) this.#warn(requestLine);
  }
}
