import { Injectable, UnauthorizedException } from '@nestjs/common';
import { errors } from 'jose';
import { McpTool } from 'nest-mcp-server';
import { introspectionVerifier, jwtVerifier } from 'nest-mcp-server/jwt';
import { startApp } from '../../support/app.js';
import { http, Wire } from '../../support/wire.js';
import { anIssuer, answerWith, logged, request } from './fixtures.js';

const resource = 'https://mcp.example/mcp';

@Injectable()
class Orders {
  @McpTool({ description: 'Reads.' }) read() {}
  @McpTool({ description: 'Writes.', scopes: ['write', 'offline_access'] }) write() {}
}

let app;
afterEach(() => app?.close());

async function serve(auth) {
  const options = { auth: { resource, authorizationServers: [], ...auth } };
  app = await startApp({ providers: [Orders], options });
  return (token, tool = 'read') =>
    new Wire(app.url, 'modern', { headers: { authorization: token && `Bearer ${token}` } }).call(
      tool,
    );
}

it('accepts a JWT with no "sub" if toPrincipal gives a subject', async () => {
  const issuer = await anIssuer();
  const verify = jwtVerifier({
    issuer: issuer.url,
    toPrincipal: ({ client_id }) => ({ subject: client_id }),
  });
  const token = await issuer.sign({ sub: undefined, client_id: 'robot' });
  expect(await verify(token, request)).toMatchObject({ subject: 'robot' });
  expect(await verify(await issuer.sign({ sub: undefined }), request)).toBeUndefined();
});

it('takes a JWT by the "typ" in its header', async () => {
  const issuer = await anIssuer();
  const verify = jwtVerifier({ issuer: issuer.url });
  const takes = async (typ) =>
    (await verify(await issuer.sign({}, { typ }), request)) !== undefined;
  for (const typ of [undefined, 'JWT', 'at+jwt', 'application/AT+JWT', 'vendor-at+jwt']) {
    expect([typ, await takes(typ)]).toEqual([typ, true]);
  }
  for (const typ of [
    'logout+jwt',
    'application/secevent+jwt',
    'DPoP+JWT',
    'chat+jwt',
    'dc+sd-jwt',
    'id_token',
  ]) {
    expect([typ, await takes(typ)]).toEqual([typ, false]);
    expect(logged.at(-1)).toContain(typ);
  }
});

describe('a multi-tenant issuer', () => {
  const [ACME, GLOBEX, STRANGER] = ['a', 'b', 'c'].map(
    (digit) => `${digit.repeat(8)}-0000-4000-8000-000000000000`,
  );
  let entra, issuer, verify, keyIssuer;
  const issuerOf = (tenant) => issuer.replace('{tenantid}', tenant);
  const check = async (tid, iss = issuerOf(tid)) => verify(await entra.sign({ tid, iss }), request);

  beforeEach(async () => {
    entra = await anIssuer();
    keyIssuer = issuer = `${entra.url}/{tenantid}/v2.0`;
    entra.intercept = (incoming, response) => {
      const [{ kid, publicKey }] = entra.keys;
      const body = {
        '/common/v2.0/.well-known/openid-configuration': { issuer, jwks_uri: entra.jwksUri },
        '/jwks': { keys: [{ ...publicKey.export({ format: 'jwk' }), kid, issuer: keyIssuer }] },
      }[incoming.url];
      answerWith(body ? 200 : 404, body)(incoming, response);
    };
    verify = jwtVerifier({
      issuer,
      tenants: 'any',
      toPrincipal: ({ tid }) => (tid === STRANGER ? undefined : {}),
    });
  });

  it('gives each caller the tenant of its "tid", with one fetch of the keys', async () => {
    for (const tenant of [ACME, GLOBEX]) {
      expect(await check(tenant)).toMatchObject({ tenant, issuer: issuerOf(tenant) });
    }
    expect(entra.requests.filter((path) => path === '/jwks')).toHaveLength(1);
  });

  it('leaves it to the app which tenants it takes, and fails at boot if the app does not say', async () => {
    expect(await check(STRANGER)).toBeUndefined();
    expect(logged).toEqual([expect.stringContaining('"toPrincipal" refused')]);
    expect(() => jwtVerifier({ issuer })).toThrow(/^jwtVerifier: .*every tenant.*"toPrincipal"/);
    expect(() => jwtVerifier({ issuer, toPrincipal: () => ({ scopes: [] }) })).toThrow('"tenants"');
  });

  it('takes only the tenants that are listed', async () => {
    verify = jwtVerifier({ issuer, tenants: [ACME.toUpperCase()] });
    expect(await check(ACME)).toMatchObject({ tenant: ACME });
    expect(await check(STRANGER)).toBeUndefined();
  });

  it('refuses a token whose "iss" and "tid" do not name one tenant', async () => {
    for (const [tid, iss] of [
      [ACME, issuerOf(GLOBEX)],
      [undefined, issuerOf(ACME)],
      [ACME, issuer],
      ['{tenantid}', issuer],
      ['common', issuerOf('common')],
    ]) {
      expect(await check(tid, iss)).toBeUndefined();
    }
    expect(entra.requests).toEqual([]);
  });

  it("refuses a token that another tenant's own key has signed", async () => {
    keyIssuer = issuerOf(GLOBEX);
    expect(await check(GLOBEX)).toBeDefined();
    expect(await check(ACME)).toBeUndefined();
    expect(logged).toEqual([expect.stringContaining("another tenant's")]);
  });
});

it('the recipe for a token with no "aud" takes only the named clients and this resource', async () => {
  const issuer = await anIssuer();
  const call = await serve({
    audience: [resource, 'our-client'],
    verifier: jwtVerifier({
      issuer: issuer.url,
      toPrincipal: (_claims, { principal }) => ({
        audience: principal.audience ?? principal.clientId,
      }),
    }),
  });
  const statusOf = async (claims) =>
    (await call(await issuer.sign({ aud: undefined, token_use: 'access', ...claims }))).status;
  expect(await statusOf({ client_id: 'our-client' })).toBe(200);
  expect(await statusOf({ client_id: 'other-client', aud: resource })).toBe(200);
  expect(await statusOf({ client_id: 'other-client' })).toBe(401);
  expect(await statusOf({ client_id: 'our-client', aud: 'https://other.example' })).toBe(401);
  expect(await statusOf({ aud: 'our-client', token_use: 'id' })).toBe(401);
});

it('never demands offline_access, nor names it in a challenge or the metadata', async () => {
  const call = await serve({
    scopes: ['read', 'offline_access'],
    audience: false,
    verifier: (token) =>
      token === 'bad' ? undefined : { subject: 'ada', scopes: token.split(',') },
  });
  const answerTo = async (...sent) => {
    const { status, headers } = await call(...sent);
    return [status, /scope="(.*?)"/.exec(headers['www-authenticate'])?.[1]];
  };
  expect(await answerTo('read')).toEqual([200, undefined]);
  expect(await answerTo('read,write', 'write')).toEqual([200, undefined]);
  expect(await answerTo(undefined)).toEqual([401, 'read']);
  expect(await answerTo('bad')).toEqual([401, 'read']);
  expect(await answerTo('read,offline_access', 'write')).toEqual([403, 'read write']);
  const metadata = await http(`${app.origin}/.well-known/oauth-protected-resource`, {
    method: 'GET',
  });
  expect((await metadata.whole()).body.scopes_supported).toEqual(['read', 'write']);
});

describe('the debug log has the cause of a refusal', () => {
  it("by the app's own verifier, without the token", async () => {
    const verifiers = {
      'token-1': () => undefined,
      'token-2': (token) => Promise.reject(new UnauthorizedException(`${token} was\nrevoked`)),
      'token-3': () => Promise.reject(new errors.JWTExpired('too late', {})),
      'token-4': () => ({ subject: 'ada', scopes: [], audience: 'elsewhere' }),
      'token-5': () => ({ subject: 'ada', scopes: [], audience: resource, expiresAt: new Date(0) }),
    };
    const call = await serve({ verifier: (token) => verifiers[token](token) });
    for (const [token, cause] of [
      ['token-1', 'the verifier gave no principal'],
      ['token-2', '[token] was\\nrevoked'],
      ['token-3', 'too late'],
      ['token-4', 'elsewhere'],
      ['token-5', 'has expired'],
      ['two words', 'white space'],
    ]) {
      logged.length = 0;
      expect((await call(token)).status).toBe(401);
      expect(logged.join()).toContain(cause);
      expect(logged.join()).not.toContain(token);
    }
  });

  it('by introspection, for want of a subject or by toPrincipal', async () => {
    const issuer = await anIssuer();
    await introspectionVerifier(issuer.introspection)(issuer.opaque({ sub: undefined }), request);
    const toPrincipal = async () => undefined;
    await introspectionVerifier({ ...issuer.introspection, toPrincipal })(issuer.opaque(), request);
    expect(logged).toEqual([
      expect.stringContaining('"sub" is missing'),
      expect.stringContaining('"toPrincipal" refused'),
    ]);
  });
});
