import * as oauth from 'oauth4webapi';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import {
  ANY_TENANT,
  fetchJson,
  metadataBase,
  requireSecureUrl,
  scopesIn,
  tenantUnder,
  unverifiedClaims,
} from '../jwt/provider.js';
import type { UpstreamTokens } from './grants.js';
import { withQuery } from './http.js';
import { type Upstream, UPSTREAM_TIMEOUT_MS, type UpstreamAttempt } from './upstream.js';

/** The errors by which providers say that only a new login will do. */
const REFUSAL = /^(?:invalid_grant|bad_refresh_token|(?:interaction|consent|login|mfa)_required)$/;

/** The app's OAuth client at the provider. */
export type UpstreamClient = Awaited<ReturnType<typeof connect>>;

/** Discovers the provider's endpoints, unless they are given. */
export async function connect(provider: Upstream) {
  const { options, scopes } = provider;
  const { issuer, clientId, clientSecret, authMethod, endpoints } = options;
  const server = await metadataOf(provider);
  const client: oauth.Client = { client_id: clientId };
  // The body is preferred, because providers disagree on how a Basic header is encoded.
  const methods = authMethod ? [authMethod] : server.token_endpoint_auth_methods_supported;
  const takesPost = methods?.includes('client_secret_post');
  const withSecret = takesPost ? oauth.ClientSecretPost : oauth.ClientSecretBasic;
  const caller = [server, client, clientSecret ? withSecret(clientSecret) : oauth.None()] as const;
  const isOpenId = issuer !== undefined && scopes.includes('openid');

  async function loginUrl(attempt: UpstreamAttempt, callback: string): Promise<string> {
    return withQuery(server.authorization_endpoint ?? '', {
      ...paramsFor(provider),
      response_type: 'code',
      client_id: clientId,
      redirect_uri: callback,
      scope: scopes.join(' ') || undefined,
      state: attempt.state,
      nonce: isOpenId ? attempt.nonce : undefined,
      code_challenge: await oauth.calculatePKCECodeChallenge(attempt.verifier),
      code_challenge_method: 'S256',
    });
  }

  /** Redeems the code that the provider sent the browser back with. */
  async function redeem(
    query: URLSearchParams,
    { state, verifier, nonce }: UpstreamAttempt,
    callback: string,
  ): Promise<{ claims: JsonObject; tokens: UpstreamTokens }> {
    const error = query.get('error');
    if (error) throw new Error(`it answered a login with ${error.slice(0, 60)}`);
    // With no issuer's name, or one for many tenants, there is nothing to compare `iss` with.
    if (!issuer || issuer.includes(ANY_TENANT)) query.set('iss', server.issuer);
    const params = oauth.validateAuthResponse(server, client, query, state);
    const proof = [params, callback, verifier] as const;
    const response = await oauth.authorizationCodeGrantRequest(
      ...caller,
      ...proof,
      requestOptions(),
    );
    const expected = isOpenId ? { expectedNonce: nonce, requireIdToken: true } : {};
    const answer = checked(await bodyOf(response), response);
    const result = await oauth.processAuthorizationCodeResponse(...answer, expected);
    const identity = oauth.getValidatedIdTokenClaims(result);
    const profile = await profileOf(result.access_token, identity?.sub);
    return { claims: { ...profile, ...identity }, tokens: tokensOf(result) };
  }

  /** Gives nothing if only a new login will do. */
  async function refresh(token: string): Promise<UpstreamTokens | undefined> {
    const response = await oauth.refreshTokenGrantRequest(...caller, token, requestOptions());
    const body = await bodyOf(response);
    if (REFUSAL.test(String(body.error))) return undefined;
    const result = await oauth.processRefreshTokenResponse(...checked(body, response));
    return tokensOf({ refresh_token: token, ...result });
  }

  /**
   * Gives the arguments with which the library reads a token response. A refusal is found by its
   * body, since GitHub sends one with status 200 and a code of its own.
   */
  function checked(
    { error, id_token, ...rest }: JsonObject,
    { status }: Response,
  ): [oauth.AuthorizationServer, oauth.Client, Response] {
    if (typeof error === 'string') throw new Error(`it answered ${error.slice(0, 60)}`);
    // An ID token can't be checked without its issuer's name, so it is not read.
    const read = Response.json(isOpenId ? { ...rest, id_token } : rest, { status });
    if (!issuer?.includes(ANY_TENANT) || typeof id_token !== 'string')
      return [server, client, read];
    const claims = unverifiedClaims(id_token);
    if (!tenantUnder(server.issuer, claims)) throw new Error("its ID token's iss and tid differ");
    return [{ ...server, issuer: String(claims.iss) }, client, read];
  }

  /** Some providers, such as Okta, put little into an ID token. */
  async function profileOf(token: string, sub?: string): Promise<object> {
    if (endpoints?.userinfo) {
      const headers = { authorization: `Bearer ${token}`, accept: 'application/json' };
      return fetchJson(new URL(endpoints.userinfo), { headers, signal: requestOptions().signal });
    }
    if (!server.userinfo_endpoint || sub === undefined) return {};
    requireSecureUrl('its userinfo_endpoint', server.userinfo_endpoint);
    const response = await oauth.userInfoRequest(server, client, token, requestOptions());
    // Entra refuses a token that was asked for another API. An outage is not passed over.
    if (![400, 401, 403].includes(response.status)) {
      return oauth.processUserInfoResponse(server, client, sub, response);
    }
    await response.body?.cancel();
    return {};
  }

  return { loginUrl, redeem, refresh };
}

async function metadataOf({ options }: Upstream): Promise<oauth.AuthorizationServer> {
  const { issuer = '', endpoints } = options;
  if (endpoints) {
    return {
      issuer: issuer || endpoints.authorization,
      authorization_endpoint: endpoints.authorization,
      token_endpoint: endpoints.token,
      token_endpoint_auth_methods_supported: ['client_secret_post'],
    };
  }
  const response = await oauth.discoveryRequest(metadataBase(issuer), requestOptions());
  const server = await oauth.processDiscoveryResponse(new URL(issuer), response);
  requireSecureUrl('its authorization_endpoint', server.authorization_endpoint);
  requireSecureUrl('its token_endpoint', server.token_endpoint);
  return server;
}

/** Google gives a refresh token only for `offline`, and a second one only with `prompt=consent`. */
function paramsFor({ host, options: { keepTokens, params = {} } }: Upstream): typeof params {
  const { access_type = host === 'accounts.google.com' ? 'offline' : '' } = params;
  if (!keepTokens || access_type !== 'offline') return params;
  const prompts = new Set([...scopesIn(params.prompt), 'consent']);
  return { ...params, access_type, prompt: [...prompts].join(' ') };
}

async function bodyOf(response: Response): Promise<JsonObject> {
  const body: unknown = await response.json().catch(() => undefined);
  if (isObject(body)) return body;
  throw new Error(`it answered with status ${response.status}, and no JSON`);
}

/** Every URL has been checked to be HTTPS or on loopback, and the library would refuse the latter. */
function requestOptions(): { signal: AbortSignal } {
  const insecure = { [oauth.allowInsecureRequests]: true };
  return { ...insecure, signal: AbortSignal.timeout(UPSTREAM_TIMEOUT_MS) };
}

function tokensOf(result: oauth.TokenEndpointResponse): UpstreamTokens {
  const { access_token: accessToken, refresh_token: refreshToken, expires_in: seconds } = result;
  const expiresAt = seconds ? Date.now() + seconds * 1000 : undefined;
  return { accessToken, refreshToken, expiresAt };
}
