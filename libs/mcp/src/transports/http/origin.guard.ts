import type { ServerResponse } from 'node:http';
import type { Channel } from '../../core/call/exchange.js';
import type { McpModuleOptions } from '../../nest/options/module-options.js';
import { Refusal } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import { headerOf, type Headers } from '../../core/protocol/mirrored-headers.js';

const LOCALHOST = /^https?:\/\/(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/;
const EXPOSED = 'Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After';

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

  /** Throws a refusal unless origin and host are allowed. An allowed page may read the response. */
  check(headers: Headers, channel: Channel): void {
    const origin = headerOf(headers, 'origin');
    if (origin !== undefined) {
      if (!this.allows(origin)) {
        throw new Refusal(403, `The origin ${quote(origin)} is not in allowedOrigins.`);
      }
      channel.setHeader('Access-Control-Allow-Origin', origin);
      channel.setHeader('Access-Control-Expose-Headers', EXPOSED);
      channel.setHeader('Vary', 'Origin');
    }
    if (!this.#hosts) return;
    const host = (headerOf(headers, 'host') ?? headerOf(headers, ':authority') ?? '').toLowerCase();
    if (this.#hosts.includes(host) || this.#hosts.includes(host.replace(/:\d+$/, ''))) return;
    throw new Refusal(403, `The host ${quote(host)} is not in allowedHosts.`);
  }

  allows(origin: string): boolean {
    if (!this.#origins) return LOCALHOST.test(origin.toLowerCase());
    if (origin === 'null') return false;
    return this.#origins.includes('*') || this.#origins.includes(origin.toLowerCase());
  }
}

/** Allows whichever headers were asked for, since `Mcp-Param-*` has no fixed names. */
export function sendPreflight(response: ServerResponse, origin: string): void {
  response.writeHead(204, {
    'Access-Control-Allow-Origin': origin,
    'Access-Control-Allow-Methods': 'GET, POST, DELETE',
    'Access-Control-Allow-Headers': response.req.headers['access-control-request-headers'] ?? '',
    'Access-Control-Max-Age': '7200',
    Vary: 'Origin, Access-Control-Request-Headers',
  });
  response.end();
}
