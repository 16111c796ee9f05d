// The page as an ordinary public OAuth client: the authorization code flow, with PKCE.
import { isStringArray, type JsonObject } from '../../src/core/protocol/json.js';
import { objectOf, textOf } from '../text.js';
import type { Credentials } from './endpoint.js';

/** What has to outlast the visit to the login. It holds no token, and is removed on the way back. */
const PENDING_KEY = 'nest-mcp-server/sign-in';

export interface SignInSettings {
  readonly resource: string;
  /** Without one, the page registers itself. */
  readonly clientId?: string;
}

/** Sends the browser to the authorization server. */
export async function beginSignIn({ resource, clientId }: SignInSettings): Promise<void> {
  if (!isSecureContext) throw new Error('Signing in needs HTTPS, or localhost.');
  const described = await discover(resource, ['oauth-protected-resource']);
  const [issuer = ''] = stringsIn(described.authorization_servers);
  const server = await discover(issuer, ['oauth-authorization-server', 'openid-configuration']);
  if (server.issuer !== issuer) throw new Error(`The metadata of ${issuer} names another issuer.`);
  if (!stringsIn(server.code_challenge_methods_supported).includes('S256')) {
    throw new Error(`${issuer} does not offer PKCE with S256.`);
  }
  const url = new URL(textOf(server.authorization_endpoint));
  if (!/^https?:$/.test(url.protocol)) throw new Error(`${issuer} has no login on the web.`);

  const [state, verifier] = [randomText(), randomText()];
  const client = { client_id: clientId ?? (await register(server)), resource };
  const digest = await crypto.subtle.digest('SHA-256', new TextEncoder().encode(verifier));
  // The page is for trying every entry, so it asks for every scope.
  const scope = stringsIn(described.scopes_supported).join(' ');
  const query = {
    ...client,
    response_type: 'code',
    redirect_uri: redirectUri(),
    state,
    code_challenge: base64Url(new Uint8Array(digest)),
    code_challenge_method: 'S256',
    ...(scope && { scope }),
  };
  for (const [name, value] of Object.entries(query)) url.searchParams.set(name, value);
  const pending = { state, verifier, server, clientId: client.client_id, hash: location.hash };
  sessionStorage.setItem(PENDING_KEY, JSON.stringify(pending));
  location.assign(url);
}

/** Gives the credentials, if the browser has just come back from the authorization server. */
export async function finishSignIn({ resource }: SignInSettings): Promise<Credentials | undefined> {
  const query = new URLSearchParams(location.search);
  if (!query.has('code') && !query.has('error')) return undefined;
  const pending = objectOf(JSON.parse(sessionStorage.getItem(PENDING_KEY) ?? '{}'));
  sessionStorage.removeItem(PENDING_KEY);
  history.replaceState(null, '', location.pathname + textOf(pending.hash));
  const server = objectOf(pending.server);
  if (query.get('state') !== pending.state) throw new Error('It was not started in this tab.');
  const namesIssuer = query.has('iss') || server.authorization_response_iss_parameter_supported;
  if (namesIssuer && query.get('iss') !== server.issuer) {
    throw new Error('The answer came from another issuer.');
  }
  if (query.get('error') === 'access_denied') throw new Error('Access was declined.');
  if (query.has('error')) throw new Error(problemIn(Object.fromEntries(query)));

  const post = (endpoint: unknown, fields: Record<string, string>): Promise<JsonObject> => {
    const body = new URLSearchParams({ client_id: textOf(pending.clientId), ...fields });
    return fetchJson(textOf(endpoint), { method: 'POST', body });
  };
  let refreshToken = '';
  const redeem = async (grant: Record<string, string>): Promise<string> => {
    const tokens = await post(server.token_endpoint, { ...grant, resource });
    if (!tokens.access_token) throw new Error('The authorization server gave no token.');
    refreshToken = textOf(tokens.refresh_token) || refreshToken;
    return textOf(tokens.access_token);
  };
  const refresh = async (): Promise<void> => {
    credentials.token = await redeem({ grant_type: 'refresh_token', refresh_token: refreshToken });
  };
  let refreshing: Promise<void> | undefined;
  const credentials: Credentials = {
    token: await redeem({
      grant_type: 'authorization_code',
      code: textOf(query.get('code')),
      code_verifier: textOf(pending.verifier),
      redirect_uri: redirectUri(),
    }),
    async renew(refused) {
      // Requests share one refresh, because a refresh token may be good for only one use.
      if (refreshToken && refused === credentials.token) {
        refreshing ??= refresh().finally(() => (refreshing = undefined));
        await refreshing.catch(() => {});
      }
      return refused !== credentials.token;
    },
    async revoke() {
      const token = refreshToken || credentials.token;
      if (server.revocation_endpoint) await post(server.revocation_endpoint, { token });
    },
  };
  return credentials;
}

async function register(server: JsonObject): Promise<string> {
  if (!server.registration_endpoint) {
    throw new Error(
      `${textOf(server.issuer)} lets no client register itself. Register a public client with the redirect URI ${redirectUri()}, and give its id to mcpPage({ clientId }).`,
    );
  }
  const client = await fetchJson(textOf(server.registration_endpoint), {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({
      client_name: 'MCP page',
      application_type: location.protocol === 'https:' ? 'web' : 'native',
      redirect_uris: [redirectUri()],
      grant_types: ['authorization_code', 'refresh_token'],
      response_types: ['code'],
      token_endpoint_auth_method: 'none',
    }),
  });
  return textOf(client.client_id);
}

/** Reads the first of the well-known documents that `url` has. */
async function discover(url: string, names: readonly string[]): Promise<JsonObject> {
  const { origin, pathname } = new URL(url);
  const path = pathname.replace(/\/$/, '');
  const places = names.map((name) => `${origin}/.well-known/${name}${path}`);
  if (path) places.push(`${origin}${path}/.well-known/${names.at(-1)}`);
  let firstError: unknown;
  for (const place of places) {
    try {
      return await fetchJson(place);
    } catch (error) {
      firstError ??= error;
    }
  }
  throw firstError;
}

async function fetchJson(url: string, init?: RequestInit): Promise<JsonObject> {
  const response = await fetch(url, { ...init, credentials: 'omit' }).catch((cause: unknown) => {
    const advice = `It must be on its issuer's origin, and allow requests from ${location.origin}.`;
    throw new Error(`${url} can't be reached. ${advice}`, { cause });
  });
  const body = objectOf(await response.json().catch(() => {}));
  if (response.ok) return body;
  throw new Error(problemIn(body) || `${url} answered with HTTP ${response.status}.`);
}

function problemIn({ error, error_description }: JsonObject): string {
  return textOf(error_description ?? error);
}

function stringsIn(value: unknown): string[] {
  return isStringArray(value) ? value : [];
}

function redirectUri(): string {
  return location.origin + location.pathname.replace(/(?<=.)\/$/, '');
}

function randomText(): string {
  return base64Url(crypto.getRandomValues(new Uint8Array(32)));
}

function base64Url(bytes: Uint8Array): string {
  const base64 = btoa(String.fromCharCode(...bytes));
  return base64.replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '');
}
