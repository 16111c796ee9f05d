import type { IncomingMessage, ServerResponse } from 'node:http';
import type { McpModuleOptions } from '../../nest/options/module-options.js';
import { Refusal } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import { headerOf, type Headers } from '../../core/protocol/mirrored-headers.js';

const LOCALHOST = /^https?:\/\/(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/;

/**
 * Keeps out pages of other origins, which also stops DNS rebinding. An origin is never allowed just
 * because it equals `Host`, since the two are equal in a rebinding attack.
 */
export class OriginGuard {
  readonly #origins: readonly string[] | undefined;
  readonly #hosts: readonly string[] | undefined;

  constructor({ allowedOrigins, allowedHosts }: McpModuleOptions) {
    this.#origins = allowedOrigins?.map((origin) => origin.toLowerCase().replace(/\/$/, ''));
    this.#hosts = allowedHosts?.map((host) => host.toLowerCase());
  }

  /** Throws a refusal if the request's origin or host is not allowed. */
  check(headers: Headers): void {
    const origin = headerOf(headers, 'origin');
    if (origin !== undefined && !this.allows(origin)) {
      throw new Refusal(403, `The origin ${quote(origin)} is not in allowedOrigins.`);
    }
    if (!this.#hosts) return;
    const host = (headerOf(headers, 'host') ?? headerOf(headers, ':authority') ?? '').toLowerCase();
    if (this.#hosts.includes(host) || this.#hosts.includes(host.replace(/:\d+$/, ''))) return;
    throw new Refusal(403, `The host ${quote(host)} is not in allowedHosts.`);
  }

  allows(origin: string): boolean {
    if (!this.#origins) return LOCALHOST.test(origin.toLowerCase());
    return (
      origin !== 'null' &&
      (this.#origins.includes('*') || this.#origins.includes(origin.toLowerCase()))
    );
  }
}

const EXPOSED = 'Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After';

/** Lets a page of an allowed origin read the response. */
export function corsHeaders(origin: string): Record<string, string> {
  return {
    'Access-Control-Allow-Origin': origin,
    'Access-Control-Expose-Headers': EXPOSED,
    Vary: 'Origin',
  };
}

/** Allows whichever headers were asked for, since `Mcp-Param-*` has no fixed names. */
export function sendPreflight(
  request: IncomingMessage,
  response: ServerResponse,
  origin: string,
): void {
  response.writeHead(204, {
    ...corsHeaders(origin),
    'Access-Control-Allow-Methods': 'GET, POST, DELETE',
    'Access-Control-Allow-Headers': request.headers['access-control-request-headers'] ?? '',
    'Access-Control-Max-Age': '7200',
    Vary: 'Origin, Access-Control-Request-Headers',
  });
  response.end();
}
