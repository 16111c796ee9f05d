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

/** The provider no longer honours a code or a refresh token. */
class Refused extends Error {}

/** Discovers the provider's endpoints, unless they are given. */
export async function connect(upstream: Upstream): Promise<UpstreamClient> {
  const { issuer = '', endpoints } = upstream.options;
  if (endpoints) {
    return new UpstreamClient(upstream, {
      issuer: issuer || endpoints.authorization,
      authorization_endpoint: endpoints.authorization,
      token_endpoint: endpoints.token,
      token_endpoint_auth_methods_supported: ['client_secret_post'],
    });
  }
  const response = await oauth.discoveryRequest(metadataBase(issuer), requestOptions());
  const server = await oauth.processDiscoveryResponse(new URL(issuer), response);
  requireSecureUrl('its authorization_endpoint', server.authorization_endpoint);
  requireSecureUrl('its token_endpoint', server.token_endpoint);
  return new UpstreamClient(upstream, server);
}

/** The app's OAuth client at the provider. */
export class UpstreamClient {
  readonly #client: oauth.Client;
  readonly #authentication: oauth.ClientAuth;
  readonly #isOpenId: boolean;

  constructor(
    private readonly upstream: Upstream,
    private readonly server: oauth.AuthorizationServer,
  ) {
    const { issuer, clientId, clientSecret, authMethod } = upstream.options;
    // The body is preferred, because providers disagree on how a Basic header is encoded.
    const methods = authMethod ? [authMethod] : server.token_endpoint_auth_methods_supported;
    const takesPost = methods?.includes('client_secret_post');
    const withSecret = takesPost ? oauth.ClientSecretPost : oauth.ClientSecretBasic;
    this.#client = { client_id: clientId };
    this.#authentication = clientSecret ? withSecret(clientSecret) : oauth.None();
    this.#isOpenId = issuer !== undefined && upstream.scopes.includes('openid');
  }

  async loginUrl({ state, verifier, nonce }: UpstreamAttempt, callback: string): Promise<string> {
    return withQuery(this.server.authorization_endpoint ?? '', {
      ...this.#params,
      response_type: 'code',
      client_id: this.#client.client_id,
      redirect_uri: callback,
      scope: this.upstream.scopes.join(' ') || undefined,
      state,
      nonce: this.#isOpenId ? nonce : undefined,
      code_challenge: await oauth.calculatePKCECodeChallenge(verifier),
      code_challenge_method: 'S256',
    });
  }

  /** Redeems the code that the provider sent the browser back with. */
  async redeem(
    query: URLSearchParams,
    { state, verifier, nonce }: UpstreamAttempt,
    callback: string,
  ): Promise<{ claims: JsonObject; tokens: UpstreamTokens }> {
    const error = query.get('error');
    if (error) throw new Error(`it answered a login with ${error.slice(0, 60)}`);
    const [server, client, sent] = [this.server, this.#client, new URLSearchParams(query)];
    // With no issuer's name, or one for many tenants, there is nothing to compare `iss` with.
    const { issuer } = this.upstream.options;
    if (!issuer || issuer.includes(ANY_TENANT)) sent.set('iss', server.issuer);
    const params = oauth.validateAuthResponse(server, client, sent, state);
    const response = await oauth.authorizationCodeGrantRequest(
      ...([server, client, this.#authentication, params, callback, verifier] as const),
      requestOptions(),
    );
    const result = await oauth.processAuthorizationCodeResponse(
      ...(await this.#checked(response)),
      this.#isOpenId ? { expectedNonce: nonce, requireIdToken: true } : {},
    );
    const identity = oauth.getValidatedIdTokenClaims(result);
    const profile = await this.#profile(result.access_token, identity?.sub);
    return { claims: { ...profile, ...identity }, tokens: tokensOf(result) };
  }

  /** Gives nothing if only a new login will do. */
  async refresh(token: string): Promise<UpstreamTokens | undefined> {
    const caller = [this.server, this.#client, this.#authentication] as const;
    const response = await oauth.refreshTokenGrantRequest(...caller, token, requestOptions());
    try {
      const result = await oauth.processRefreshTokenResponse(...(await this.#checked(response)));
      return tokensOf({ refresh_token: token, ...result });
    } catch (error) {
      if (error instanceof Refused) return undefined;
      throw error;
    }
  }

  /** Google gives a refresh token only for `offline`, and a second one only with `prompt=consent`. */
  get #params(): Readonly<Record<string, string>> {
    const { keepTokens, params = {} } = this.upstream.options;
    const { access_type = this.upstream.host === 'accounts.google.com' ? 'offline' : '' } = params;
    if (!keepTokens || access_type !== 'offline') return params;
    const prompts = new Set([...scopesIn(params.prompt), 'consent']);
    return { ...params, access_type, prompt: [...prompts].join(' ') };
  }

  /**
   * Gives the arguments with which the library reads a token response. A refusal is found by its
   * body, since GitHub sends one with status 200 and a code of its own.
   */
  async #checked(response: Response): Promise<[oauth.AuthorizationServer, oauth.Client, Response]> {
    const [{ server }, { status }] = [this, response];
    const body: unknown = await response.json().catch(() => undefined);
    if (!isObject(body)) throw new Error(`it answered with status ${status}, and no JSON`);
    const { error, id_token, ...rest } = body;
    if (typeof error === 'string') {
      const message = `it answered ${error.slice(0, 60)}`;
      throw REFUSAL.test(error) ? new Refused(message) : new Error(message);
    }
    // An ID token can't be checked without its issuer's name, so it is not read.
    const read = Response.json(this.#isOpenId ? { ...rest, id_token } : rest, { status });
    if (!server.issuer.includes(ANY_TENANT) || typeof id_token !== 'string') {
      return [server, this.#client, read];
    }
    const claims = unverifiedClaims(id_token);
    if (!tenantUnder(server.issuer, claims)) throw new Error("its ID token's iss and tid differ");
    return [{ ...server, issuer: String(claims.iss) }, this.#client, read];
  }

  /** Some providers, such as Okta, put little into an ID token. */
  async #profile(token: string, sub?: string): Promise<object> {
    const [server, client] = [this.server, this.#client];
    const url = this.upstream.options.endpoints?.userinfo;
    if (url) {
      const headers = { authorization: `Bearer ${token}`, accept: 'application/json' };
      return fetchJson(new URL(url), { headers, signal: requestOptions().signal });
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
