import type * as oauth from 'oauth4webapi';
import { isObject, type JsonObject } from '../../../core/protocol/json.js';
import { fetchJson, reasonOf } from '../../jwt/fetch-json.js';
import { requireSecureUrl } from '../../jwt/option-rules.js';
import { isMultiTenant, metadataBase, tenantUnder } from '../../jwt/tenants.js';
import type { UpstreamTokens } from '../grants/grants.js';
import { withQuery } from '../protocol/answers.js';
import { jwtPayload, scopesIn } from '../protocol/requests.js';
import type { UpstreamOptions } from './upstream.js';

export const UPSTREAM_TIMEOUT_MS = 10_000;

/** The errors by which providers say that only a new login will do. */
const REFUSAL = /^(?:invalid_grant|bad_refresh_token|(?:interaction|consent|login|mfa)_required)$/;

/** What ties the provider's answer to one login. */
export interface UpstreamAttempt {
  readonly state: string;
  readonly verifier: string;
  readonly nonce: string;
}

/** The provider no longer honours a code or a refresh token. */
export class UpstreamRefusal extends Error {}

interface Connection {
  readonly library: typeof oauth;
  readonly server: oauth.AuthorizationServer;
  readonly authentication: oauth.ClientAuth;
}

/** The app's OAuth client at the provider. Its errors quote no answer, which may hold a token. */
export class UpstreamClient {
  readonly scopes: readonly string[];
  readonly #client: oauth.Client;
  #connection: Promise<Connection> | undefined;

  constructor(
    readonly options: UpstreamOptions,
    private readonly redirectUri: string,
  ) {
    this.scopes = options.scopes ?? (options.endpoints ? [] : ['openid', 'email', 'profile']);
    this.#client = { client_id: options.clientId };
  }

  get host(): string {
    return new URL(this.options.endpoints?.authorization ?? this.options.issuer ?? '').host;
  }

  loginUrl({ state, verifier, nonce }: UpstreamAttempt): Promise<string> {
    return this.#attempt(async ({ library, server }) =>
      withQuery(server.authorization_endpoint ?? '', {
        ...this.#params,
        response_type: 'code',
        client_id: this.options.clientId,
        redirect_uri: this.redirectUri,
        scope: this.scopes.join(' ') || undefined,
        state,
        nonce: this.#isOpenId ? nonce : undefined,
        code_challenge: await library.calculatePKCECodeChallenge(verifier),
        code_challenge_method: 'S256',
      }),
    );
  }

  /** Redeems the code that the provider sent the browser back with. */
  redeem(
    query: URLSearchParams,
    { state, verifier, nonce }: UpstreamAttempt,
  ): Promise<{ claims: JsonObject; tokens: UpstreamTokens }> {
    return this.#attempt(async (connection) => {
      const { library, server, authentication } = connection;
      const client = this.#client;
      const sent = new URLSearchParams(query);
      const { issuer } = this.options;
      if (!issuer || isMultiTenant(issuer)) sent.delete('iss');
      const params = library.validateAuthResponse(server, client, sent, state);
      const response = await library.authorizationCodeGrantRequest(
        ...([server, client, authentication, params, this.redirectUri, verifier] as const),
        requestOptions(library),
      );
      const result = await library.processAuthorizationCodeResponse(
        ...(await this.#checked(server, response)),
        this.#isOpenId ? { expectedNonce: nonce, requireIdToken: true } : {},
      );
      const identity = library.getValidatedIdTokenClaims(result);
      const profile = await this.#profile(connection, result.access_token, identity?.sub);
      return { claims: { ...profile, ...identity }, tokens: tokensOf(result) };
    });
  }

  refresh(refreshToken: string): Promise<UpstreamTokens> {
    return this.#attempt(async ({ library, server, authentication }) => {
      const client = this.#client;
      const response = await library.refreshTokenGrantRequest(
        ...([server, client, authentication, refreshToken] as const),
        requestOptions(library),
      );
      const checked = await this.#checked(server, response);
      const tokens = tokensOf(await library.processRefreshTokenResponse(...checked));
      return { ...tokens, refreshToken: tokens.refreshToken ?? refreshToken };
    });
  }

  get #isOpenId(): boolean {
    return this.options.issuer !== undefined && this.scopes.includes('openid');
  }

  /** Google gives a refresh token only for `offline`, and a second one only with `prompt=consent`. */
  get #params(): UpstreamOptions['params'] {
    const { keepTokens, params = {} } = this.options;
    const { access_type = this.host === 'accounts.google.com' ? 'offline' : '' } = params;
    if (!keepTokens || access_type !== 'offline') return params;
    const prompts = new Set([...scopesIn(params.prompt), 'consent']);
    return { ...params, access_type, prompt: [...prompts].join(' ') };
  }

  /**
   * Gives the arguments with which the library reads a token response. A refusal is found by its
   * body, since GitHub sends one with status 200 and a code of its own.
   */
  async #checked(
    server: oauth.AuthorizationServer,
    response: Response,
  ): Promise<[oauth.AuthorizationServer, oauth.Client, Response]> {
    const { status } = response;
    const body: unknown = await response.json().catch(() => undefined);
    if (!isObject(body)) throw new Error(`it answered with status ${status}, and no JSON`);
    const { error, id_token, ...rest } = body;
    if (typeof error === 'string') {
      if (REFUSAL.test(error)) throw new UpstreamRefusal(`${this.host} answered ${error}`);
      throw new Error(`it answered ${error.slice(0, 60)}`);
    }
    // An ID token can't be checked without its issuer's name, so it is not read.
    const read = Response.json(this.#isOpenId ? { ...rest, id_token } : rest, { status });
    if (!isMultiTenant(server.issuer) || typeof id_token !== 'string') {
      return [server, this.#client, read];
    }
    const claims = jwtPayload(id_token);
    if (!tenantUnder(server.issuer, claims)) throw new Error("its ID token's iss and tid differ");
    return [{ ...server, issuer: String(claims.iss) }, this.#client, read];
  }

  /** Some providers, such as Okta, put little into an ID token. */
  async #profile({ library, server }: Connection, token: string, sub?: string): Promise<object> {
    const url = this.options.endpoints?.userinfo;
    if (url) {
      const headers = { authorization: `Bearer ${token}`, accept: 'application/json' };
      return fetchJson(new URL(url), { headers, signal: AbortSignal.timeout(UPSTREAM_TIMEOUT_MS) });
    }
    if (!server.userinfo_endpoint || sub === undefined) return {};
    requireSecureUrl('its userinfo_endpoint', server.userinfo_endpoint);
    const client = this.#client;
    const response = await library.userInfoRequest(server, client, token, requestOptions(library));
    // Entra refuses a token that was asked for another API. An outage is not passed over.
    if (![400, 401, 403].includes(response.status)) {
      return library.processUserInfoResponse(server, client, sub, response);
    }
    await response.body?.cancel();
    return {};
  }

  async #attempt<T>(use: (connection: Connection) => Promise<T>): Promise<T> {
    try {
      this.#connection ??= connect(this.options).catch((error: unknown) => {
        this.#connection = undefined;
        throw error;
      });
      return await use(await this.#connection);
    } catch (error) {
      if (error instanceof UpstreamRefusal) throw error;
      // The library's errors keep whole responses as their cause. Only those of `fetch` are safe.
      const { name, message } = Object(error);
      throw new Error(`${this.host}: ${name === 'TypeError' ? reasonOf(error) : String(message)}`);
    }
  }
}

async function connect(options: UpstreamOptions): Promise<Connection> {
  const { issuer, endpoints, clientSecret, authMethod } = options;
  // The package is ESM only, so an app's CommonJS tests could not load it with the subpath.
  const library = await import('oauth4webapi');
  const server = endpoints
    ? {
        issuer: issuer ?? endpoints.authorization,
        authorization_endpoint: endpoints.authorization,
        token_endpoint: endpoints.token,
        token_endpoint_auth_methods_supported: ['client_secret_post'],
      }
    : await discover(library, issuer ?? '');
  // The body is preferred, because providers disagree on how a Basic header is encoded.
  const methods = authMethod ? [authMethod] : server.token_endpoint_auth_methods_supported;
  const takesPost = methods?.includes('client_secret_post');
  const withSecret = takesPost ? library.ClientSecretPost : library.ClientSecretBasic;
  return {
    library,
    server,
    authentication: clientSecret ? withSecret(clientSecret) : library.None(),
  };
}

async function discover(library: typeof oauth, issuer: string): Promise<oauth.AuthorizationServer> {
  const response = await library.discoveryRequest(
    new URL(metadataBase(issuer)),
    requestOptions(library),
  );
  const server = await library.processDiscoveryResponse(new URL(issuer), response);
  requireSecureUrl('its authorization_endpoint', server.authorization_endpoint);
  requireSecureUrl('its token_endpoint', server.token_endpoint);
  if (!isMultiTenant(issuer)) return server;
  return { ...server, authorization_response_iss_parameter_supported: false };
}

/** Every URL has been checked to be HTTPS or on loopback, and the library would refuse the latter. */
function requestOptions(library: typeof oauth): { signal: AbortSignal } {
  const insecure = { [library.allowInsecureRequests]: true };
  return { ...insecure, signal: AbortSignal.timeout(UPSTREAM_TIMEOUT_MS) };
}

function tokensOf(result: oauth.TokenEndpointResponse): UpstreamTokens {
  const { access_token: accessToken, refresh_token: refreshToken, expires_in: seconds } = result;
  return {
    accessToken,
    refreshToken,
    expiresAt: seconds ? Date.now() + seconds * 1000 : undefined,
  };
}
