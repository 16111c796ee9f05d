import type { IncomingMessage } from 'node:http';
import type { JsonObject, MaybePromise } from '../../core/protocol/json.js';
import { AUTH_METHODS } from './client-metadata.js';
import { type Answer, invalidRequest, json, readForm, readJson } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import { errorPage } from './pages.js';

type Handler = (request: IncomingMessage) => MaybePromise<Answer>;

interface Route {
  /** A page is for a browser, and shows its errors. All else is for hosts, from any origin. */
  readonly isPage?: boolean;
  readonly GET?: Handler;
  readonly POST?: Handler;
}

/** No cookie counts on these routes, so a page of any origin may call them. */
const CORS = { 'Access-Control-Allow-Origin': '*', 'Access-Control-Expose-Headers': '*' };
const ASSERTION_ALGORITHMS = ['RS256', 'PS256', 'ES256', 'Ed25519', 'EdDSA'];

/** Gives the function that serves the OAuth routes, ahead of the app's middleware. */
export function routerOf(server: OAuthServer): OAuthServer['serve'] {
  const routes = routesOf(server);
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

function routesOf(server: OAuthServer): Map<string, Route> {
  const { site, login, clients, endpoints } = server;
  const { transferMs } = server.runtime.limits;
  const tokenRoute = (name: 'token' | 'revoke'): Route => ({
    async POST(request) {
      const form = await readForm(request, transferMs);
      return json(await endpoints[name](form, request.headers.authorization));
    },
  });
  const register: Handler = async (request) =>
    json(await clients.register(await readJson(request, transferMs)), 201);
  const consent: Route = {
    isPage: true,
    GET: (request) => login.showConsent(request),
    POST: async (request) => login.decide(request, await readForm(request, transferMs)),
  };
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
    [site.path('jwks'), { GET: () => json({ keys: [] }) }],
    [site.path('register'), { POST: register }],
    [site.path('token'), tokenRoute('token')],
    [site.path('revoke'), tokenRoute('revoke')],
    [site.path('authorize'), { isPage: true, GET: (request) => login.authorize(request) }],
    [site.path('consent'), consent],
    [site.path('callback'), { isPage: true, GET: (request) => login.returnFromUpstream(request) }],
  ]);
}

async function answer(route: Route, request: IncomingMessage): Promise<Answer> {
  const { method, headers } = request;
  if (method === 'OPTIONS' && !route.isPage) {
    const allowed = headers['access-control-request-headers'] ?? '';
    return { status: 204, headers: { 'Access-Control-Allow-Headers': allowed } };
  }
  const reads = method === 'GET' || (method === 'HEAD' && !route.isPage);
  const handler = reads ? route.GET : method === 'POST' ? route.POST : undefined;
  if (handler) return handler(request);
  throw invalidRequest(`The method must be ${methodsOf(route)}.`, 405);
}

function methodsOf({ GET, POST }: Route): string {
  return [GET && 'GET', POST && 'POST'].filter(Boolean).join(', ');
}

/** RFC 8414: tells hosts where the routes are, and what they take. */
function metadataOf({ site, options, accounts, endpoints }: OAuthServer): JsonObject {
  const scopes = accounts.offeredScopes;
  return {
    issuer: site.issuer,
    authorization_endpoint: site.url('authorize'),
    token_endpoint: site.url('token'),
    registration_endpoint: site.url('register'),
    revocation_endpoint: site.url('revoke'),
    scopes_supported: scopes.length > 0 ? scopes : undefined,
    response_types_supported: ['code'],
    response_modes_supported: ['query'],
    grant_types_supported: endpoints.grantTypes,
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
