import { unescape } from 'node:querystring';
import { cookiesIn, type Credentials } from '../../core/call/credentials.js';
import { headerOf } from '../../core/protocol/mirrored-headers.js';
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
  const fields = {
    headers,
    cookies: Object.fromEntries(cookies.map(([name, value]) => [name, unescape(value)])),
    signedCookies: {},
    ...(raw !== view && { raw: withFields(raw, { headers }) }),
  };
  // They are not enumerable, so they are not copied to the request itself with what guards add.
  for (const [name, value] of Object.entries(fields)) {
    Object.defineProperty(view, name, { value, writable: true, configurable: true });
  }
}
