import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { randomUUID } from 'node:crypto';
import { readdir } from 'node:fs/promises';
import { deferred } from '../../support/deferred.js';
import { type RunningHttps, startHttps } from '../../support/https.js';
import { RawHost, register } from './host.js';
import { advance, type Site, startSite } from './site.js';
import { CALLBACK, Visitor } from './visitor.js';

let site: Site;
let publisher: RunningHttps;
let keys: CryptoKeyPair;
const published = new Map<string, (response) => void>();
const fetched: string[] = [];

beforeAll(async () => {
  keys = await generateKeyPair('ES256');
  publisher = await startHttps((request, response) => {
    fetched.push(request.url!);
    published.get(request.url!)!(response);
  });
  const allow = async ({ name }) => name !== 'Banned';
  site = await startSite({ oauth: { clients: { allow, privateOrigins: [publisher.origin] } } });
}, 120_000);
afterAll(() => Promise.all([site.stop(), publisher.stop()]));
afterEach(() => jest.restoreAllMocks());

function publish(answer: (response, url: string) => void) {
  const path = `/${randomUUID()}.json`;
  published.set(path, (response) => answer(response, publisher.origin + path));
  return publisher.origin + path;
}
const documentOf = (client_id: string, more = {}) =>
  JSON.stringify({ client_id, redirect_uris: [CALLBACK], ...more });
const hostWith = (more = {}) =>
  new RawHost(
    site,
    publish((response, url) => response.end(documentOf(url, more))),
  );
const firstPage = (host: RawHost, changes = {}) =>
  new Visitor('alice').open(host.authorizeUrl(changes));

describe('a client that registers itself', () => {
  it('is stored nowhere, and has a short id', async () => {
    const before = await readdir(site.folder);
    const { status, client_id } = await register(site, { client_name: 'Desk' });
    expect([status, await readdir(site.folder)]).toEqual([201, before]);
    expect(client_id.length).toBeLessThan(100);
  });

  it('may have no name, a scope, other grant types, and a custom scheme as a web client', async () => {
    const redirect_uri = 'editor://bank.example/callback?from=mcp';
    const client = await register(site, {
      redirect_uris: [redirect_uri, 'https://host.example/callback'],
      application_type: 'web',
      scope: 'openid everything',
      grant_types: ['authorization_code', 'urn:ietf:params:oauth:grant-type:device_code'],
    });
    expect(client.grant_types).toEqual(['authorization_code', 'refresh_token']);
    const host = new RawHost(site, client.client_id);
    const { text } = await firstPage(host, { redirect_uri });
    expect(text).toMatch(/an unnamed application.*<strong>editor:\/\/<\/strong>.*on your device/s);
    const query = await new Visitor('alice').allow(host.authorizeUrl({ redirect_uri }));
    expect(query.get('from')).toBe('mcp');
    expect(await host.redeem(query.get('code')!, { redirect_uri })).toHaveProperty('refresh_token');
  });

  it('is held to the port of an HTTPS redirect, which gets no warning', async () => {
    const { client_id } = await register(site, { redirect_uris: ['https://host.example/cb'] });
    const page = (redirect_uri) => firstPage(new RawHost(site, client_id), { redirect_uri });
    expect((await page('https://host.example:8443/cb')).status).toBe(400);
    expect(await page(undefined)).toMatchObject({
      status: 200,
      text: expect.not.stringContaining('on your device'),
    });
  });

  it.each([
    'javascript:alert(1)',
    'JavaScript:alert(1)',
    'java\tscript:alert(1)',
    'data:text/html,a',
    'file:///a',
    'ftp://a.example/',
    'http://a.example/',
    'http://localhost.a.example/',
    'https://a.example/#b',
    'https://a@b.example/',
    '/callback',
  ])('may not redirect to %p', async (uri) =>
    expect(await register(site, { redirect_uris: [uri] })).toMatchObject({
      status: 400,
      error: 'invalid_redirect_uri',
    }),
  );

  it.each([
    [{ token_endpoint_auth_method: 'tls_client_auth' }, 'invalid_client_metadata'],
    [{ token_endpoint_auth_method: 'private_key_jwt' }, 'invalid_client_metadata'],
    [{ redirect_uris: [`https://a.example/${'a'.repeat(2000)}`] }, 'invalid_client_metadata'],
    [{ client_name: 'Banned' }, 'unauthorized_client'],
  ])('is refused for its metadata (case %#)', async (metadata, error) => {
    expect(await register(site, metadata)).toMatchObject({ status: 400, error });
  });

  it('gets a secret unless it says that it is public, and must then show it', async () => {
    const { client_id, client_secret } = await register(site, {
      token_endpoint_auth_method: undefined,
    });
    const host = new RawHost(site, client_id);
    const code = await host.code();
    expect(await host.redeem(code)).toMatchObject({ error: 'invalid_client' });
    expect(await host.redeem(code, { client_secret })).toMatchObject({ status: 200 });
  });
});

describe('a client with a metadata document', () => {
  it.each<[string, (response, url: string) => void]>([
    ['client_id is not its URL', (response, url) => response.end(documentOf(`${url}2`))],
    ['status 302', (response) => response.writeHead(302, { location: hostWith().clientId }).end()],
    [
      'over 32768 bytes',
      (response, url) => response.end(documentOf(url, { a: ' '.repeat(40_000) })),
    ],
    ['not JSON', (response) => response.end('<html>')],
    ['redirect_uris', (response, url) => response.end(documentOf(url, { redirect_uris: [] }))],
    [
      'token_endpoint_auth_method',
      (response, url) =>
        response.end(documentOf(url, { token_endpoint_auth_method: 'client_secret_post' })),
    ],
    ['does not allow', (response, url) => response.end(documentOf(url, { client_name: 'Banned' }))],
  ])('is refused with "%s"', async (cause, answer) => {
    expect(await firstPage(new RawHost(site, publish(answer)))).toMatchObject({
      status: 400,
      text: expect.stringContaining(cause),
    });
  });

  it('is not fetched from a private address, by an odd URL, or for a token request', async () => {
    const { clientId } = hostWith();
    fetched.length = 0;
    const unlisted = new RawHost(site, clientId.replace('127.0.0.1', 'localhost'));
    expect((await firstPage(unlisted)).text).toContain('not at a public address');
    for (const url of [
      `${publisher.origin}/`,
      `${clientId}#a`,
      clientId.replace(/\/(?=[^/]*$)/, '/a/../'),
    ]) {
      expect((await firstPage(new RawHost(site, url))).text).toContain('its URL must');
    }
    expect(await new RawHost(site, clientId).redeem('a')).toMatchObject({
      error: 'invalid_client',
    });
    expect(fetched).toEqual([]);
  });

  it('is read once while it is fresh, even with a byte order mark, and names its publisher', async () => {
    let client_name = 'Old';
    const host = new RawHost(
      site,
      publish((response, url) =>
        response
          .setHeader('cache-control', 'max-age=60')
          .end(`\ufeff${documentOf(url, { client_name })}`),
      ),
    );
    expect((await firstPage(host)).text).toContain(
      `published by <strong>127.0.0.1:${publisher.port}`,
    );
    client_name = 'New';
    expect((await firstPage(host)).text).toContain('<bdi>Old');
    advance(60_000);
    expect((await firstPage(host)).text).toContain('<bdi>New');
  });

  it('waits its turn while 32 others are being fetched, whose callers share their fetches', async () => {
    const [allHaveAsked, release] = [deferred(), deferred()];
    fetched.length = 0;
    const held = Array.from({ length: 32 }, () =>
      publish((response, url) => {
        if (fetched.length === 32) allHaveAsked.resolve();
        void release.promise.then(() => response.end(documentOf(url)));
      }),
    );
    const start = (url) => new Visitor().fetch(new RawHost(site, url).authorizeUrl());
    const logins = Promise.all([held[0], ...held].map(start));
    await allHaveAsked.promise;
    const { clientId } = hostWith();
    const refused = await start(clientId).finally(release.resolve);
    expect(refused).toMatchObject({ status: 503, text: expect.stringContaining('Too many') });
    expect(new Set((await logins).map(({ status }) => status))).toEqual(new Set([303]));
    expect(fetched).toHaveLength(32);
    expect((await start(clientId)).status).toBe(303);
  });

  it('goes on by its last good document, once a user has consented to it', async () => {
    let status = 200;
    const serve = (response, url) => response.writeHead(status).end(documentOf(url));
    const [consented, seen] = [publish(serve), publish(serve)].map((url) => new RawHost(site, url));
    const tokens = await consented!.logIn();
    await firstPage(seen!);
    status = 403;
    await site.restart();
    expect(await consented!.refresh(tokens)).toMatchObject({ status: 200 });
    await consented!.logIn('bob');
    expect((await firstPage(seen!)).text).toContain('status 403');
    expect(site.logs.join()).toMatch(/last good copy of https:.*status 403/);
  });

  it.each<[string, (response, url: string) => void]>([
    ['status 410', (response) => response.writeHead(410).end()],
    ['not its URL', (response, url) => response.end(documentOf(`${url}2`))],
  ])('ends with "%s", and no later outage brings it back', async (cause, withdrawn) => {
    const good = (response, url) => response.end(documentOf(url));
    let serve = good;
    const host = new RawHost(
      site,
      publish((response, url) => serve(response, url)),
    );
    const tokens = await host.logIn();
    advance(300_000);
    serve = withdrawn;
    expect((await firstPage(host)).text).toContain(cause);
    expect(await host.refresh(tokens)).toMatchObject({ status: 401, error: 'invalid_client' });
    serve = (response) => response.writeHead(503).end();
    expect((await firstPage(host)).text).toContain('status 503');
    serve = good;
    expect(await host.refresh(tokens)).toMatchObject({ status: 200 });
  });
});

describe('a client with keys', () => {
  const jwks = async () => ({ keys: [await exportJWK(keys.publicKey)] });
  const PRIVATE = { token_endpoint_auth_method: 'private_key_jwt' };

  async function assertion({ clientId }: RawHost, key = keys.privateKey, changes = {}) {
    const claims = {
      iss: clientId,
      sub: clientId,
      aud: `${site.origin}/oauth/token`,
      jti: randomUUID(),
      exp: Math.floor(Date.now() / 1000) + 60,
      ...changes,
    };
    return {
      client_assertion_type: 'urn:ietf:params:oauth:client-assertion-type:jwt-bearer',
      client_assertion: await new SignJWT(claims).setProtectedHeader({ alg: 'ES256' }).sign(key),
    };
  }

  it('may use either of none and private_key_jwt if it offers both, and each assertion once', async () => {
    const set = JSON.stringify(await jwks());
    const host = hostWith({
      ...PRIVATE,
      token_endpoint_auth_methods_supported: ['none', 'private_key_jwt'],
      jwks_uri: publish((response) => response.end(set)),
    });
    await host.logIn();
    const signed = await assertion(host);
    const tokens = await host.redeem(await host.code(), signed);
    expect(tokens.status).toBe(200);
    expect(await host.refresh(tokens, signed)).toMatchObject({ error: 'invalid_client' });
    const forged = await assertion(host, (await generateKeyPair('ES256')).privateKey);
    expect(await host.refresh(tokens, forged)).toMatchObject({ error: 'invalid_client' });
  });

  it('must sign if that is all it offers', async () => {
    const host = hostWith({ ...PRIVATE, jwks: await jwks() });
    const code = await host.code();
    expect(await host.redeem(code)).toMatchObject({ error: 'invalid_client' });
    const wrong = [
      { aud: 'https://other.example' },
      { aud: [site.origin, 'https://other.example'] },
      { aud: [] },
      { iat: Math.floor(Date.now() / 1000) - 7200 },
      { iss: 'a' },
      { sub: 'a' },
      { jti: undefined },
    ];
    for (const changes of [...wrong, { exp: undefined }, { exp: 1 }, { exp: 2 ** 40 }]) {
      const answer = await host.redeem(code, await assertion(host, undefined, changes));
      expect(answer).toMatchObject({ status: 401, error: 'invalid_client' });
      expect(answer.error_description).toMatch(/^[ !#-[\]-~]+$/);
    }
    const signed = { ...(await assertion(host)), client_id: undefined };
    expect(await host.redeem(code, signed)).toMatchObject({ status: 200 });
  });

  it('may give an assertion any life, which still works once, and only in its first hour', async () => {
    const host = hostWith({ ...PRIVATE, jwks: await jwks() });
    const iat = Math.floor(Date.now() / 1000);
    const signed = await assertion(host, undefined, { iat, exp: iat + 86_400 });
    const tokens = await host.redeem(await host.code(), signed);
    expect(tokens.status).toBe(200);
    for (const cause of ['already used', 'within an hour']) {
      advance(3_500_000);
      expect((await host.refresh(tokens, signed)).error_description).toContain(cause);
    }
  });

  it('has no key fetched and no assertion stored until a user has consented to it', async () => {
    const set = await jwks();
    const jwks_uri = publish((response) => response.end(JSON.stringify(set)));
    for (const given of [{ jwks_uri }, { jwks: set }]) {
      const host = new RawHost(site, (await register(site, { ...PRIVATE, ...given })).client_id);
      const before = [await readdir(site.folder), [...fetched]];
      expect(await host.redeem('a', await assertion(host))).toMatchObject({
        error: 'invalid_client',
      });
      expect([await readdir(site.folder), fetched]).toEqual(before);
      expect(await host.redeem(await host.code(), await assertion(host))).toMatchObject({
        status: 200,
      });
    }
  });

  it('gets no token by keys that are too large, or at a private address', async () => {
    const set = await jwks();
    const large = publish((response) =>
      response.end(JSON.stringify({ ...set, a: ' '.repeat(40_000) })),
    );
    const unlisted = publish((response) => response.end(JSON.stringify(set))).replace(
      '127.0.0.1',
      'localhost',
    );
    for (const jwks_uri of [large, unlisted]) {
      const host = new RawHost(site, (await register(site, { ...PRIVATE, jwks_uri })).client_id);
      expect(await host.redeem(await host.code(), await assertion(host))).toMatchObject({
        error: 'invalid_client',
      });
    }
    expect(fetched).toContain(new URL(large).pathname);
    expect(fetched).not.toContain(new URL(unlisted).pathname);
  });
});
