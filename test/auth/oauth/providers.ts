import { generateKeyPairSync } from 'node:crypto';
import { text } from 'node:stream/consumers';
import Provider from 'oidc-provider';
import { listen } from './site.js';

export const CREDENTIALS = { clientId: 'orders', clientSecret: 'the secret of orders' };

/**
 * A real OpenID provider, whose login page asks for a name, and which gives the email only as userinfo.
 * Its access tokens are always due for a refresh, and reusing a refresh token revokes its grant.
 */
export async function startOpenId() {
  const { server, origin, stop } = await listen();
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const grantIds: string[] = [];
  let provider: Provider;

  async function logIn(request, response) {
    if (request.method === 'GET') {
      response.setHeader('content-type', 'text/html');
      return response.end('<form method="post"><input name="name"><button>Go</button></form>');
    }
    const accountId = new URLSearchParams(await text(request)).get('name');
    if (!accountId)
      return provider.interactionFinished(request, response, { error: 'access_denied' });
    const grant = new provider.Grant({ accountId, clientId: CREDENTIALS.clientId });
    grant.addOIDCScope('openid email');
    grantIds.push(await grant.save());
    const result = { login: { accountId }, consent: { grantId: grantIds.at(-1) } };
    await provider.interactionFinished(request, response, result);
  }

  return {
    origin,
    stop,
    /** Starts serving, once the origin of its one client is known. */
    serve(client: string) {
      provider = new Provider(origin, {
        jwks: { keys: [privateKey.export({ format: 'jwk' })] },
        cookies: { keys: ['the key of the cookies of a test'] },
        clients: [
          {
            client_id: CREDENTIALS.clientId,
            client_secret: CREDENTIALS.clientSecret,
            redirect_uris: [`${client}/oauth/callback`],
            grant_types: ['authorization_code', 'refresh_token'],
          },
        ],
        claims: { email: ['email'] },
        findAccount: (_context, sub) => ({
          accountId: sub,
          claims: () => ({ sub, email: `${sub}@example.com` }),
        }),
        pkce: { required: () => true },
        issueRefreshToken: () => true,
        rotateRefreshToken: true,
        ttl: {
          AccessToken: 20,
          IdToken: 600,
          RefreshToken: 600,
          Grant: 600,
          Session: 600,
          Interaction: 600,
        },
        features: { devInteractions: { enabled: false } },
      });
      const callback = provider.callback();
      server.on('request', (request, response) => {
        void (request.url!.startsWith('/interaction/') ? logIn : callback)(request, response);
      });
      return provider;
    },
    revokeLastGrant: () => provider.Grant.adapter.destroy(grantIds.at(-1)!),
  };
}

/** Imitates a provider such as GitHub: no discovery, no ID token, and errors with status 200. */
export async function startPlainProvider() {
  const state = { refreshError: 'bad_refresh_token' };
  const server = await listen(async (request, response) => {
    const { pathname, searchParams: query } = new URL(request.url!, 'http://provider');
    const body = new URLSearchParams(await text(request));
    const send = (value) =>
      response.setHeader('content-type', 'application/json').end(JSON.stringify(value));
    if (pathname === '/authorize') {
      const back = new URLSearchParams({
        code: 'c',
        state: query.get('state')!,
        iss: 'https://provider.example',
      });
      response
        .writeHead(302, { location: `${query.get('redirect_uri')}?${back.toString()}` })
        .end();
    } else if (pathname === '/user') {
      send(request.headers.authorization === 'Bearer plain-access' ? { id: 42 } : {});
    } else if (body.get('client_secret') !== CREDENTIALS.clientSecret) {
      send({ error: 'incorrect_client_credentials' });
    } else if (body.has('refresh_token')) {
      send({ error: state.refreshError });
    } else {
      send({
        access_token: 'plain-access',
        token_type: 'bearer',
        expires_in: 600,
        refresh_token: 'plain-refresh',
      });
    }
  });
  const { origin } = server;
  const endpoints = {
    authorization: `${origin}/authorize`,
    token: `${origin}/token`,
    userinfo: `${origin}/user`,
  };
  return { ...server, endpoints, state };
}

/** Imitates Entra for many tenants: its userinfo refuses the token, and it takes only Basic. */
export async function startTenantProvider() {
  const state = { claims: {} as object, nonce: '', userinfoStatus: 401 };
  const server = await listen((request, response) => {
    const { pathname, searchParams: query } = new URL(request.url!, origin);
    const send = (value) =>
      response.setHeader('content-type', 'application/json').end(JSON.stringify(value));
    if (pathname === '/common/v2.0/.well-known/openid-configuration') {
      send({
        issuer,
        authorization_endpoint: `${origin}/authorize`,
        token_endpoint: `${origin}/token`,
        userinfo_endpoint: `${origin}/userinfo`,
        token_endpoint_auth_methods_supported: ['client_secret_post', 'client_secret_basic'],
      });
    } else if (pathname === '/authorize') {
      state.nonce = query.get('nonce')!;
      const back = new URLSearchParams({ code: 'c', state: query.get('state')! });
      response
        .writeHead(302, { location: `${query.get('redirect_uri')}?${back.toString()}` })
        .end();
    } else if (pathname === '/userinfo') {
      response.writeHead(state.userinfoStatus).end();
    } else if (request.headers.authorization?.startsWith('Basic ')) {
      const iat = Math.floor(Date.now() / 1000);
      const claims = {
        sub: 'u',
        aud: CREDENTIALS.clientId,
        iat,
        exp: iat + 60,
        nonce: state.nonce,
      };
      const parts = [{ alg: 'RS256' }, { ...claims, ...state.claims }, 'unsigned'];
      const encoded = parts.map((part) => Buffer.from(JSON.stringify(part)).toString('base64url'));
      send({ access_token: 'a', token_type: 'bearer', id_token: encoded.join('.') });
    } else {
      send({ error: 'invalid_client' });
    }
  });
  const { origin } = server;
  const issuer = `${origin}/{tenantid}/v2.0`;
  return { ...server, issuer, state };
}
