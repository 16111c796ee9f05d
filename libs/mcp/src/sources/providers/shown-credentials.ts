import { unescape } from 'node:querystring';
import { cookiesIn, type Credentials } from '../../core/call/credentials.js';
import { headerOf, type Headers } from '../../core/protocol/mirrored-headers.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import { rawOf, withFields } from '../../nest/internals/overlay.js';

/**
 * Puts the app's credential on one invocation's view of the request. The app's middleware has seen
 * only the caller's own, so the cookies that it parsed are replaced too.
 */
export async function showCredentials(credentials: Credentials, view: McpRequest): Promise<void> {
  const headers = await credentials.replaceIn(view.headers);
  const cookies = cookiesIn(headerOf(headers, 'cookie') ?? '');
  const raw = rawOf(view);
  const distinct = Object.entries(headers).map(([name, value = []]) => [name, [value].flat()]);
  const views = {
    headers,
    rawHeaders: headerLines(headers),
    headersDistinct: Object.fromEntries(distinct),
  };
  const fields = {
    ...views,
    cookies: Object.fromEntries(cookies.map(([name, value]) => [name, unescape(value)])),
    signedCookies: {},
    ...(raw !== view && { raw: withFields(raw, views) }),
  };
  // They are not enumerable, so they are not copied to the request itself with what guards add.
  for (const [name, value] of Object.entries(fields)) {
    Object.defineProperty(view, name, { value, writable: true, configurable: true });
  }
}

/** Names and values in turn, as in `rawHeaders`. */
export function headerLines(headers: Headers): string[] {
  const lines: string[] = [];
  for (const name in headers) {
    const value = headers[name] ?? [];
    if (Array.isArray(value)) for (const each of value) lines.push(name, each);
    else lines.push(name, String(value));
  }
  return lines;
}
