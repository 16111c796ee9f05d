import type { IncomingMessage } from 'node:http';
import { type ParsedUrlQueryInput, stringify } from 'node:querystring';
import { logError } from '../../core/call/log.js';
import { STILL_HAS_ACCESS } from '../../core/call/requester.js';
import { withTimeout } from '../../core/call/timers.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { readBytes } from '../../core/protocol/bytes.js';
import { type JsonObject, type MaybePromise, pick } from '../../core/protocol/json.js';
import { withErrorPrefix } from '../../core/protocol/rules.js';
import type { McpAuthOptions } from '../../nest/options/auth-options.js';
import { parseObject } from '../jwt/provider.js';
import { type AuthorizationServer, type SelfIssuingAuth, START_AUTH_SERVER } from '../mcp-oauth.js';
import { accountsOf } from './accounts.js';
import { AUTH_METHODS, Clients } from './clients.js';
import { Grants } from './grants.js';
import { type Answer, invalidRequest, OAuthError, Params, siteOf, unavailable } from './http.js';
import { loginFlow } from './login-flow.js';
import { type OAuthServerOptions, type Settings, settingsOf, SHARED_OPTIONS } from './options.js';
import { errorPage } from './pages.js';
import { tokenEndpoints } from './token-endpoints.js';
import { accessTokensOf, Tokens } from './tokens.js';
import { keptTokens } from './upstream.js';
import { openStore, type Vault, vaultIn } from './vault.js';

/**
 * Makes the app its own OAuth authorization server, so that users connect any host with the
 * accounts that they have. Give the result to `McpModule` as `auth`.
 */
export function oauthServer(options: OAuthServerOptions): McpAuthOptions {
  const settings = withErrorPrefix('oauthServer', () => settingsOf(options));
  let accessTokens: ReturnType<typeof accessTokensOf> | undefined;
  const auth: SelfIssuingAuth = {
    ...pick({ ...options }, SHARED_OPTIONS),
    resource: options.resource,
    authorizationServers: [new URL(options.resource).origin],
    verifier: (token, request) => accessTokens?.verify(token, request),
    async [STILL_HAS_ACCESS](principal) {
      if (accessTokens) return accessTokens.stillHasAccess(principal);
      throw new Error('oauthServer has not started yet.');
    },
    async [START_AUTH_SERVER](runtime) {
      if (runtime.options.secret === undefined) {
        throw new Error(
          'oauthServer needs a "secret" among the options of McpModule, beside "auth". ' +
            'If you read it from the environment, that variable is not set.',
        );
      }
      const vault = vaultIn(await openStore(options.store, runtime), runtime);
      const server = new OAuthServer(settings, runtime, vault);
      accessTokens = accessTokensOf(server);
      const login = loginFlow(server);
      const [serve, upstreamToken] = [routerOf(server, login), keptTokens(server)];
      return { serve, upstreamToken, signIn: login.signIn, grants: server.grants };
    },
  };
  return auth;
}

/** @internal What the routes of a running authorization server share. */
export class OAuthServer {
  readonly site;
  readonly accounts;
  readonly clients: Clients;
  readonly grants: Grants;
  readonly tokens: Tokens;

  constructor(
    readonly options: Settings,
    readonly runtime: Runtime,
    readonly vault: Vault,
  ) {
    this.site = siteOf(options.resource, options.path);
    this.accounts = accountsOf(options, runtime, this.site);
    this.clients = new Clients(this);
    this.grants = new Grants(this);
    this.tokens = new Tokens(this);
  }

  /** Logs what is no `OAuthError`, and gives what the caller is told in its place. */
  explain(error: unknown): OAuthError {
    if (error instanceof OAuthError) return error;
    logError(this.runtime.log, 'An OAuth request failed', error);
    return unavailable('The server could not complete the request.');
  }
}

const MAX_BODY_BYTES = 32 * 1024;
const FORM_TYPE = 'application/x-www-form-urlencoded';
const JSON_TYPE = 'application/json';
/** No cookie counts on the hosts' routes, so a page of any origin may call them. */
const CORS = { 'Access-Control-Allow-Origin': '*', 'Access-Control-Expose-Headers': '*' };
const ASSERTION_ALGORITHMS = ['RS256', 'PS256', 'ES256', 'Ed25519', 'EdDSA'];

type LoginFlow = ReturnType<typeof loginFlow>;

interface Route {
  /** A page is for a browser, and shows its errors. All else is for hosts, from any origin. */
  readonly isPage?: boolean;
  readonly GET?: (query: Params, request: IncomingMessage) => MaybePromise<Answer>;
  readonly POST?: (request: IncomingMessage) => Promise<Answer>;
}

/** Gives the function that serves the OAuth routes, ahead of the app's middleware. */
function routerOf(server: OAuthServer, login: LoginFlow): AuthorizationServer['serve'] {
  const routes = routesOf(server, login);
  return (request, response, path) => {
    const route = routes.get(path.endsWith('/') ? path.slice(0, -1) : path);
    if (!route) return false;
    answer(route, request)
      .catch((thrown: unknown) => {
        const error = server.explain(thrown);
        return route.isPage ? errorPage(error) : json(error, error.getStatus());
      })
      .then(({ status, headers, body }) => {
        response.writeHead(status, {
          'Cache-Control': 'no-store',
          Pragma: 'no-cache',
          'X-Content-Type-Options': 'nosniff',
          ...(!route.isPage && CORS),
          ...(status === 405 && { Allow: methodsOf(route) }),
          ...(status === 503 && { 'Retry-After': '1' }),
          ...(status === 401 && { 'WWW-Authenticate': `Basic realm="${server.site.issuer}"` }),
          // The rest of such a body is not waited for.
          ...((status === 408 || status === 413) && { Connection: 'close' }),
          ...headers,
        });
        response.end(body);
      })
      .catch((error: unknown) => response.destroy(server.explain(error)));
    return true;
  };
}

function routesOf(server: OAuthServer, login: LoginFlow): Map<string, Route> {
  const { site, clients, runtime } = server;
  const endpoints = tokenEndpoints(server);
  const formOf = async (request: IncomingMessage): Promise<Params> =>
    new Params(String(await readBody(request, FORM_TYPE, runtime.limits.transferMs)));
  const tokenRoute = (name: 'token' | 'revoke'): Route => ({
    POST: async (request) => json(await endpoints[name](await formOf(request), request.headers)),
  });
  async function register(request: IncomingMessage): Promise<Answer> {
    const body = await readBody(request, JSON_TYPE, runtime.limits.transferMs);
    return json(await clients.register(parseObject(body)), 201);
  }
  const decide: Route['POST'] = async (request) => login.decide(await formOf(request), request);
  // No ID token is issued, but a client that reads `openid-configuration` requires these members.
  const openIdMembers = {
    jwks_uri: site.url('jwks'),
    subject_types_supported: ['public'],
    id_token_signing_alg_values_supported: ['RS256'],
  };
  const oauth: Route = { GET: () => json(metadataOf(server)) };
  const openId: Route = { GET: () => json({ ...metadataOf(server), ...openIdMembers }) };
  return new Map([
    ['/.well-known/oauth-authorization-server', oauth],
    [`/.well-known/oauth-authorization-server${site.resourcePath}`, oauth],
    ['/.well-known/openid-configuration', openId],
    [`/.well-known/openid-configuration${site.resourcePath}`, openId],
    [`${site.base}/jwks`, { GET: () => json({ keys: [] }) }],
    [`${site.base}/register`, { POST: register }],
    [`${site.base}/token`, tokenRoute('token')],
    [`${site.base}/revoke`, tokenRoute('revoke')],
    [`${site.base}/authorize`, { isPage: true, GET: login.authorize }],
    [`${site.base}/consent`, { isPage: true, GET: login.showConsent, POST: decide }],
    [`${site.base}/callback`, { isPage: true, GET: login.fromUpstream }],
  ]);
}

async function answer(route: Route, request: IncomingMessage): Promise<Answer> {
  const { method, headers, url = '' } = request;
  if (method === 'OPTIONS' && !route.isPage) {
    const allowed = headers['access-control-request-headers'] ?? '';
    return { status: 204, headers: { 'Access-Control-Allow-Headers': allowed } };
  }
  if (method === 'POST' && route.POST) return route.POST(request);
  const reads = method === 'GET' || (method === 'HEAD' && !route.isPage);
  if (reads && route.GET) return route.GET(new Params(/\?.*/.exec(url)?.[0]), request);
  throw invalidRequest(`The method must be ${methodsOf(route)}.`, 405);
}

function methodsOf({ GET, POST }: Route): string {
  return [GET && 'GET', POST && 'POST'].filter(Boolean).join(', ');
}

function json(value: unknown, status = 200): Answer {
  return { status, headers: { 'Content-Type': JSON_TYPE }, body: JSON.stringify(value) };
}

/** The request has a `body` if the app put a parser on Express before Nest began. */
async function readBody(
  request: IncomingMessage & { body?: string | Buffer | ParsedUrlQueryInput },
  type: string,
  withinMs: number,
): Promise<Buffer> {
  const { headers, body = '' } = request;
  if (headers['content-type']?.split(';')[0]?.trim().toLowerCase() !== type) {
    throw invalidRequest(`The Content-Type must be ${type}.`);
  }
  if (request.readableEnded) {
    if (typeof body === 'string' || Buffer.isBuffer(body)) return Buffer.from(body);
    return Buffer.from(type === FORM_TYPE ? stringify(body) : JSON.stringify(body));
  }
  const tooLarge = (): Error => invalidRequest(`The body is over ${MAX_BODY_BYTES} bytes.`, 413);
  // The request outlives a refusal, which is yet to be sent on its socket.
  const chunks = request.iterator({ destroyOnReturn: false });
  const reading = readBytes(chunks, MAX_BODY_BYTES, tooLarge).catch((error: unknown) => {
    request.resume();
    throw error instanceof OAuthError ? error : invalidRequest('The body was cut short.');
  });
  return withTimeout(withinMs, reading, () => invalidRequest('The body came too slowly.', 408));
}

/** RFC 8414: tells hosts where the routes are, and what they take. */
function metadataOf({ site, options, accounts }: OAuthServer): JsonObject {
  const scopes = accounts.offeredScopes();
  return {
    issuer: site.issuer,
    authorization_endpoint: site.url('authorize'),
    token_endpoint: site.url('token'),
    registration_endpoint: site.url('register'),
    revocation_endpoint: site.url('revoke'),
    scopes_supported: scopes.length > 0 ? scopes : undefined,
    response_types_supported: ['code'],
    response_modes_supported: ['query'],
    grant_types_supported: options.grantTypes,
    authorization_grant_profiles_supported: options.enterprise && [
      'urn:ietf:params:oauth:grant-profile:id-jag',
    ],
    code_challenge_methods_supported: ['S256'],
    token_endpoint_auth_methods_supported: AUTH_METHODS,
    token_endpoint_auth_signing_alg_values_supported: ASSERTION_ALGORITHMS,
    revocation_endpoint_auth_methods_supported: AUTH_METHODS,
    revocation_endpoint_auth_signing_alg_values_supported: ASSERTION_ALGORITHMS,
    authorization_response_iss_parameter_supported: true,
    client_id_metadata_document_supported: options.clients.documents !== false,
  };
}
