import { ClientCredentialsProvider, CrossAppAccessProvider } from '@modelcontextprotocol/client';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { randomUUID } from 'node:crypto';
import { connect, officialClient } from '../../support/clients.js';
import { type RunningHttps, startHttps } from '../../support/https.js';
import { textOf } from '../../support/wire.js';
import { KNOWN, RawHost } from './host.js';
import { listen, type Site, startSite } from './site.js';

const JWT_BEARER = 'urn:ietf:params:oauth:grant-type:jwt-bearer';
const BOT = { clientId: 'nightly', clientSecret: 'the secret+of nightly, which is long' };
const AGENT = { clientId: 'agent', clientSecret: 'the secret of the agent, which is long' };
const KEYS = {
  'an-api-key': { subject: 'script', scopes: ['orders:read'] },
  'with-no-aud': { subject: 'script', scopes: ['orders:read'], audience: undefined },
};

let site: Site;
let keys: CryptoKeyPair;
let provider: Awaited<ReturnType<typeof listen>>;
let documents: RunningHttps;
const fetched: string[] = [];

beforeAll(async () => {
  keys = await generateKeyPair('ES256');
  const jwks = { keys: [await exportJWK(keys.publicKey)] };
  provider = await listen(({ url }, response) => {
    fetched.push(url!);
    const metadata = { issuer: `${provider.origin}/acme`, jwks_uri: `${provider.origin}/keys` };
    response.end(JSON.stringify(url === '/keys' ? jwks : metadata));
  });
  documents = await startHttps(({ url }, response) => {
    fetched.push(url!);
    response.end(JSON.stringify({ client_id: documents.origin + url, grant_types: [JWT_BEARER] }));
  });
  const known = [KNOWN, AGENT, { ...BOT, subject: 'bot' }];
  site = await startSite({
    oauth: {
      clients: { known, privateOrigins: [documents.origin] },
      verifier: (token) => KEYS[token],
      enterprise: {
        issuers: async (issuer) => issuer === `${provider.origin}/acme`,
        subject: ({ sub }) => (sub === 'stranger' ? undefined : `acme-${String(sub)}`),
      },
    },
  });
}, 120_000);
afterAll(() => Promise.all([site.stop(), documents.stop()]).finally(provider.stop));

async function callBoth(authProvider: object) {
  const client = await connect(officialClient('modern'), site.url, { authProvider });
  try {
    const { subject } = JSON.parse(textOf(await client.callTool({ name: 'whoami' })));
    return [subject, textOf(await client.callTool({ name: 'place' }))];
  } finally {
    await client.close();
  }
}

it("takes an API key beside the users' tokens, but no JWT that lacks an audience", async () => {
  const host = new RawHost(site);
  expect((await host.call({ access_token: 'an-api-key' })).text).toContain('"subject":"script"');
  expect((await host.call({ access_token: 'an-api-key' }, 'place')).status).toBe(403);
  expect((await host.call(await host.logIn())).text).toContain('"subject":"alice"');
  for (const access_token of ['unknown', 'with-no-aud']) {
    expect((await host.call({ access_token })).status).toBe(401);
  }
});

it('names the grant types and the profile in its metadata', async () => {
  const metadata = await fetch(`${site.origin}/.well-known/oauth-authorization-server`);
  expect(await metadata.json()).toMatchObject({
    grant_types_supported: [
      'authorization_code',
      'refresh_token',
      'client_credentials',
      JWT_BEARER,
    ],
    authorization_grant_profiles_supported: ['urn:ietf:params:oauth:grant-profile:id-jag'],
  });
});

describe('client_credentials', () => {
  const ask = ({ clientId, clientSecret }: any = BOT, more = {}) =>
    new RawHost(site, clientId).post('token', {
      grant_type: 'client_credentials',
      client_secret: clientSecret,
      ...more,
    });
  const statusOf = async (tokens) => (await new RawHost(site).call(tokens)).status;
  afterEach(() => site.users.clear());

  it('connects the official client, which gets a further scope by itself', async () => {
    const authProvider = new ClientCredentialsProvider({ ...BOT, expectedIssuer: site.origin });
    expect(await callBoth(authProvider)).toEqual(['bot', 'placed']);
  });

  it.each([
    [{ ...BOT, clientSecret: 'wrong' }, 'invalid_client'],
    [{ clientId: BOT.clientId }, 'invalid_client'],
    [AGENT, 'unauthorized_client'],
    [KNOWN, 'unauthorized_client'],
  ])('is refused to %j', async (client, error) => {
    expect(await ask(client)).toMatchObject({ error });
  });

  it('has one grant for all tokens, and no new token revives a revoked one', async () => {
    const all = await Promise.all([ask(), ask(), ask()]);
    expect(all[0]).not.toHaveProperty('refresh_token');
    for (const tokens of all) expect(await statusOf(tokens)).toBe(200);
    expect(await site.oauth.grants('bot')).toMatchObject([{ clientId: 'nightly' }]);
    await site.oauth.revoke('bot');
    expect(await statusOf(await ask())).toBe(200);
    for (const tokens of all) expect(await statusOf(tokens)).toBe(401);
  });

  it('is held to what findUser says', async () => {
    site.users.set('bot', { user: {}, scopes: ['orders:read'] });
    const tokens = await ask(BOT, { scope: 'orders:write' });
    expect(tokens.scope).toBe('orders:read');
    site.users.set('bot', undefined);
    expect([await statusOf(tokens), (await ask()).error]).toEqual([401, 'invalid_grant']);
  });
});

describe("an enterprise's identity assertion", () => {
  const now = () => Math.floor(Date.now() / 1000);
  const sign = (changes = {}, header = {}, key = keys.privateKey) =>
    new SignJWT({
      iss: `${provider.origin}/acme`,
      sub: 'ann',
      aud: site.origin,
      resource: site.resource,
      client_id: 'agent',
      jti: randomUUID(),
      iat: now(),
      exp: now() + 300,
      scope: 'orders:read orders:write',
      ...changes,
    })
      .setProtectedHeader({ alg: 'ES256', typ: 'oauth-id-jag+jwt', ...header })
      .sign(key);
  const present = (assertion: string, more = {}) =>
    new RawHost(site, 'agent').post('token', {
      grant_type: JWT_BEARER,
      assertion,
      client_secret: AGENT.clientSecret,
      ...more,
    });

  it('connects the official client with no consent page', async () => {
    const assertion = ({ authorizationServerUrl: aud, resourceUrl: resource, scope }) =>
      sign({ aud, resource, scope });
    const authProvider = new CrossAppAccessProvider({
      ...AGENT,
      assertion,
      expectedIssuer: site.origin,
    });
    expect(await callBoth(authProvider)).toEqual(['acme-ann', 'placed']);
  });

  it('works once, for the client that proves itself, until its grant is revoked', async () => {
    const assertion = await sign({ sub: 'eve' });
    expect(await present(assertion, { client_secret: 'wrong' })).toMatchObject({ status: 401 });
    const answers = await Promise.all([present(assertion), present(assertion)]);
    expect(answers.filter(({ error }) => error === 'invalid_grant')).toHaveLength(1);
    const tokens = answers.find(({ status }) => status === 200);
    expect(tokens).not.toHaveProperty('refresh_token');
    expect((await new RawHost(site).call(tokens, 'place')).text).toBe('placed');
    const [grant] = await site.oauth.grants('acme-eve');
    await site.oauth.revoke('acme-eve', grant!.id);
    expect((await new RawHost(site).call(tokens)).status).toBe(401);
  });

  it.each([
    ['orders:read', 'orders:read orders:write'],
    ['orders:read orders:write', 'orders:read'],
    [undefined, 'orders:write'],
  ])('with the scope %p gives only orders:read to a request for %p', async (allowed, scope) => {
    expect((await present(await sign({ scope: allowed }), { scope })).scope).toBe('orders:read');
  });

  it.each<[string, () => Promise<string>]>([
    ['no JWT', async () => 'a.b.c'],
    ['typ', () => sign({}, { typ: 'JWT' })],
    ['keys verifies', async () => sign({}, {}, (await generateKeyPair('ES256')).privateKey)],
    ['asymmetric', () => sign({}, { alg: 'HS256' }, Buffer.alloc(32) as any)],
    ['aud', () => sign({ aud: 'https://other.example' })],
    ['aud', () => sign({ aud: [site.origin, 'https://other.example'] })],
    ['resource', () => sign({ resource: `${site.origin}/other` })],
    ['another client', () => sign({ client_id: 'desk' })],
    ['expired', () => sign({ exp: now() - 60 })],
    ['within an hour', () => sign({ iat: now() - 7200 })],
    ['iat', () => sign({ iat: now() + 120 })],
    ['jti', () => sign({ jti: undefined })],
    ['sub', () => sign({ sub: undefined })],
    ['cnf', () => sign({ cnf: { jkt: 'a' } })],
    ['lack a scope', () => sign({ scope: 'orders:write' })],
    ['no access', () => sign({ sub: 'stranger' })],
    ['no access', () => site.users.set('acme-gone', undefined) && sign({ sub: 'gone' })],
  ])('is refused with "%s" (case %#)', async (cause, make) => {
    expect(await present(await make())).toMatchObject({
      error: 'invalid_grant',
      error_description: expect.stringContaining(cause),
    });
  });

  it("has nothing fetched unless its issuer is accepted, and then even a new client's document", async () => {
    const client = { client_id: `${documents.origin}/client.json`, client_secret: undefined };
    fetched.length = 0;
    const foreign = await sign({ ...client, iss: `${provider.origin}/other` });
    expect(await present(foreign, client)).toMatchObject({ error: 'invalid_grant' });
    expect(fetched).toEqual([]);
    expect(await present(await sign(client), client)).toMatchObject({ status: 200 });
  });
});
