import type { IncomingMessage, ServerResponse } from 'node:http';
import type { JsonObject, MaybePromise } from '../../core/protocol/json.js';
import type { Clients } from './clients/clients.js';
import type { LoginFlow } from './login/login-flow.js';
import { errorPage } from './login/pages.js';
import { openIdMembers } from './metadata.js';
import { type Answer, json } from './protocol/answers.js';
import { invalidRequest, type OAuthError } from './protocol/oauth-error.js';
import { readForm, readJson } from './protocol/requests.js';
import type { Site } from './protocol/site.js';
import type { TokenEndpoints } from './tokens/token-endpoints.js';

type Handler = (request: IncomingMessage) => MaybePromise<Answer>;

interface Route {
  /** A page is for a browser, and shows its errors. All else is for hosts, from any origin. */
  readonly isPage?: boolean;
  readonly GET?: Handler;
  readonly POST?: Handler;
}

export interface RouterParts {
  readonly site: Site;
  readonly flow: LoginFlow;
  readonly clients: Clients;
  readonly endpoints: TokenEndpoints;
  readonly transferMs: number;
  readonly metadata: () => JsonObject;
  /** Logs what is no `OAuthError`, and gives what the caller is told in its place. */
  readonly explain: (error: unknown) => OAuthError;
}

/** No cookie counts on these routes, so a page of any origin may call them. */
const CORS = { 'Access-Control-Allow-Origin': '*', 'Access-Control-Expose-Headers': '*' };

/** Serves the OAuth routes, ahead of the app's middleware. */
export class Router {
  readonly #routes: ReadonlyMap<string, Route>;

  constructor(private readonly parts: RouterParts) {
    const { site, flow, clients, endpoints, transferMs, metadata } = parts;
    const tokenRoute = (name: 'token' | 'revoke'): Route => ({
      POST: async (request) =>
        json(
          await endpoints[name](await readForm(request, transferMs), request.headers.authorization),
        ),
    });
    const register: Handler = async (request) =>
      json(await clients.register(await readJson(request, transferMs)), 201);
    const decide: Handler = async (request) =>
      flow.decide(request, await readForm(request, transferMs));
    const oauth: Route = { GET: () => json(metadata()) };
    const openId: Route = { GET: () => json({ ...metadata(), ...openIdMembers(site) }) };
    this.#routes = new Map([
      ['/.well-known/oauth-authorization-server', oauth],
      [`/.well-known/oauth-authorization-server${site.resourcePath}`, oauth],
      ['/.well-known/openid-configuration', openId],
      [`/.well-known/openid-configuration${site.resourcePath}`, openId],
      [site.path('jwks'), { GET: () => json({ keys: [] }) }],
      [site.path('register'), { POST: register }],
      [site.path('token'), tokenRoute('token')],
      [site.path('revoke'), tokenRoute('revoke')],
      [site.path('authorize'), { isPage: true, GET: (request) => flow.authorize(request) }],
      [
        site.path('consent'),
        { isPage: true, GET: (request) => flow.showConsent(request), POST: decide },
      ],
      [site.path('callback'), { isPage: true, GET: (request) => flow.returnFromUpstream(request) }],
    ]);
  }

  serve(request: IncomingMessage, response: ServerResponse, path: string): boolean {
    const route = this.#routes.get(path.endsWith('/') ? path.slice(0, -1) : path);
    if (!route) return false;
    this.#answer(route, request)
      .then(({ status, headers, body }) => {
        response.writeHead(status, {
          'Cache-Control': 'no-store',
          Pragma: 'no-cache',
          'X-Content-Type-Options': 'nosniff',
          ...(!route.isPage && CORS),
          ...(status === 405 && { Allow: methodsOf(route) }),
          ...(status === 503 && { 'Retry-After': '1' }),
          ...(status === 401 && { 'WWW-Authenticate': `Basic realm="${this.parts.site.issuer}"` }),
          // The rest of such a body is not waited for.
          ...((status === 408 || status === 413) && { Connection: 'close' }),
          ...headers,
        });
        response.end(body);
      })
      .catch((error: unknown) => response.destroy(this.parts.explain(error)));
    return true;
  }

  async #answer(route: Route, request: IncomingMessage): Promise<Answer> {
    const { method, headers } = request;
    try {
      if (method === 'OPTIONS' && !route.isPage) {
        const allowed = headers['access-control-request-headers'] ?? '';
        return { status: 204, headers: { 'Access-Control-Allow-Headers': allowed } };
      }
      const reads = method === 'GET' || (method === 'HEAD' && !route.isPage);
      const handler = reads ? route.GET : method === 'POST' ? route.POST : undefined;
      if (!handler) throw invalidRequest(`The method must be ${methodsOf(route)}.`, 405);
      return await handler(request);
    } catch (thrown) {
      const error = this.parts.explain(thrown);
      return route.isPage ? errorPage(error) : json(error, error.getStatus());
    }
  }
}

function methodsOf({ GET, POST }: Route): string {
  return [GET && 'GET', POST && 'POST'].filter(Boolean).join(', ');
}
