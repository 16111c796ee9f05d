// What the verifiers and the OAuth server need to talk to an identity provider. It loads no peer.
import { readBytes } from '../../core/protocol/bytes.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';

const MAX_BYTES = 2 ** 20;
const LOOPBACK = /^(?:localhost|127\.\d+\.\d+\.\d+|\[::1\])$/;
const GUID = /^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/i;

/** Microsoft Entra ID names the issuer of all its tenants with this in place of the tenant's id. */
export const ANY_TENANT = '{tenantid}';

export const requiredText = is.required(
  is.rule(`${is.name.expected} (is its environment variable set?)`, is.name.test),
);

/** Requires HTTPS, because whoever can alter the responses from such a URL can forge any caller. */
export function requireSecureUrl(name: string, value: unknown, allowHttp?: boolean): URL {
  const url = typeof value === 'string' ? URL.parse(value) : null;
  if (url?.protocol !== 'https:' && url?.protocol !== 'http:') {
    throw new Error(`${name} must be a URL that starts with https://.`);
  }
  if (url.username || url.password) throw new Error(`${name} must have no user name or password.`);
  if (url.protocol === 'http:' && !allowHttp && !LOOPBACK.test(url.hostname)) {
    // A caller that has no such option leaves `allowHttp` out.
    const other = allowHttp === undefined ? 'localhost' : 'set "allowHttp" on a trusted network';
    throw new Error(`${name} is ${url.href}. Use HTTPS, or ${other}.`);
  }
  return url;
}

/**
 * Fetches a JSON object from an authorization server, following no redirect. A failure is a plain
 * `Error` that quotes neither the request's body nor the response's, since both may hold a token.
 */
export async function fetchJson(
  url: URL,
  init: { signal: AbortSignal; method?: string; headers?: Record<string, string>; body?: string },
): Promise<JsonObject> {
  try {
    const headers = { accept: 'application/json, application/jwk-set+json', ...init.headers };
    const response = await fetch(url, { ...init, headers, redirect: 'manual' });
    if (response.status !== 200) {
      await response.body?.cancel();
      throw new Error(`it answered with status ${response.status}`);
    }
    const tooLarge = (): Error => new Error('its answer is over 1 MiB');
    const answer = parseObject(await readBytes(response.body ?? [], MAX_BYTES, tooLarge));
    if (answer) return answer;
    throw new Error('its answer is not a JSON object');
  } catch (error) {
    const reason = init.signal.aborted ? 'it did not answer within "timeoutMs"' : reasonOf(error);
    throw new Error(`${url.origin}${url.pathname}: ${reason}`);
  }
}

/** Node's `fetch` says only "fetch failed", and keeps the reason in `cause`. */
export function reasonOf(error: unknown): string {
  if (!isObject(error)) return String(error);
  return error.cause ? reasonOf(error.cause) : String(error.message || error.code);
}

/** The parser's error is dropped, because its message quotes the text, which may hold a token. */
export function parseObject(bytes: Uint8Array): JsonObject | undefined {
  const value = is.orUndefined((): unknown => JSON.parse(new TextDecoder().decode(bytes)));
  return isObject(value) ? value : undefined;
}

/** The claims of a JWT, which may only choose what it is then verified against. */
export function unverifiedClaims(jwt: string): JsonObject {
  return parseObject(Buffer.from(jwt.split('.')[1] ?? '', 'base64url')) ?? {};
}

export function scopesIn(text: string | undefined): string[] {
  return text?.split(' ').filter(Boolean) ?? [];
}

/** The address of an issuer's metadata. That of a multi-tenant issuer is under `common`. */
export function metadataBase(issuer: string): URL {
  return new URL(issuer.replace(ANY_TENANT, 'common'));
}

/** The token's tenant, if its `iss` is the multi-tenant `issuer` filled in with its own `tid`. */
export function tenantUnder(issuer: string, { iss, tid }: JsonObject): string | undefined {
  if (!issuer.includes(ANY_TENANT) || typeof tid !== 'string' || !GUID.test(tid)) return undefined;
  return issuer.replace(ANY_TENANT, tid) === iss ? tid : undefined;
}
