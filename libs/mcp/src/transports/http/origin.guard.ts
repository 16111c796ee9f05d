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
 * because it equals `Host`, since the two are equal in a rebinding attack. An allowed page may read
 * the response.
 */
export function checkOrigin(options: McpModuleOptions, headers: Headers, channel: Channel): void {
  const origin = headerOf(headers, 'origin');
  if (origin !== undefined) {
    if (!allowsOrigin(options, origin)) {
      throw new Refusal(403, `The origin ${quote(origin)} is not in allowedOrigins.`);
    }
    channel.setHeader('Access-Control-Allow-Origin', origin);
    channel.setHeader('Access-Control-Expose-Headers', EXPOSED);
    channel.setHeader('Vary', 'Origin');
  }
  if (!options.allowedHosts) return;
  const host = (headerOf(headers, 'host') ?? headerOf(headers, ':authority') ?? '').toLowerCase();
  const spellings = [host, host.replace(/:\d+$/, '')];
  if (options.allowedHosts.some((each) => spellings.includes(each.toLowerCase()))) return;
  throw new Refusal(403, `The host ${quote(host)} is not in allowedHosts.`);
}

export function allowsOrigin({ allowedOrigins }: McpModuleOptions, origin: string): boolean {
  if (!allowedOrigins) return LOCALHOST.test(origin.toLowerCase());
  const listed = allowedOrigins.map((each) => each.toLowerCase().replace(/\/$/, ''));
  return origin !== 'null' && (listed.includes('*') || listed.includes(origin.toLowerCase()));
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
