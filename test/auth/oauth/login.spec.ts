import { ForbiddenException } from '@nestjs/common';
import { Wire } from '../../support/wire.js';
import { runConformance } from './conformance.js';
import { answerOf, KNOWN, officialHost, RawHost, register } from './host.js';
import { advance, type Site, startSite } from './site.js';
import { CALLBACK, Visitor } from './visitor.js';

let site: Site;
let host: RawHost;
beforeAll(async () => {
  site = await startSite({
    oauth: {
      clients: { known: [KNOWN] },
      implies: { admin: ['orders:write', 'orders:read'] },
      consent: { describe: { 'orders:read': 'See <your> orders' } },
    },
  });
  host = new RawHost(site);
}, 120_000);
afterAll(() => site.stop());
afterEach(() => jest.restoreAllMocks());

it("passes the official suite's scenarios for an authorization server, with no warning", async () => {
  expect(await runConformance(site)).toEqual({
    'authorization-server-metadata': 'SUCCESS',
    'authorization-server-metadata-cimd': 'SUCCESS',
    'authorization-code-grant': 'SUCCESS',
  });
}, 120_000);

describe('the metadata', () => {
  it.each([
    'oauth-authorization-server',
    'oauth-authorization-server/mcp',
    'openid-configuration',
    'openid-configuration/mcp/',
  ])('is at /.well-known/%s, with the bare origin as issuer', async (path) => {
    const response = await fetch(`${site.origin}/.well-known/${path}`);
    expect(response.headers.get('access-control-allow-origin')).toBe('*');
    expect(await response.json()).toMatchObject({
      issuer: site.origin,
      scopes_supported: ['orders:read', 'orders:write', 'admin'],
      client_id_metadata_document_supported: true,
      code_challenge_methods_supported: ['S256'],
      token_endpoint_auth_methods_supported: expect.arrayContaining(['none']),
    });
  });

  it('offers no userinfo, logout, PAR, DPoP or development page', async () => {
    const metadata = await (await fetch(`${site.origin}/.well-known/openid-configuration`)).text();
    expect(metadata).not.toMatch(/userinfo|end_session|pushed|dpop/);
    for (const path of ['me', 'session/end', 'request', 'interaction/1', 'auth']) {
      expect((await fetch(`${site.origin}/oauth/${path}`)).status).toBe(404);
    }
    expect(await host.redeem(await host.code(), {}, { dpop: 'x' })).toMatchObject({
      token_type: 'Bearer',
    });
  });
});

describe('an authorization request', () => {
  it("returns with a code, the host's state as it was, and the issuer", async () => {
    const state = 'a b&c=+é"';
    const query = await new Visitor('alice').allow(host.authorizeUrl({ state }));
    expect(Object.fromEntries(query)).toEqual({
      code: expect.any(String),
      state,
      iss: site.origin,
    });
  });

  it.each([
    [{ code_challenge: undefined }, 'code_challenge is missing'],
    [{ code_challenge_method: undefined }, 'S256'],
    [{ code_challenge_method: 'plain' }, 'S256'],
    [{ code_challenge: 'short' }, 'S256'],
    [{ response_type: 'token' }, 'unsupported_response_type'],
    [{ response_mode: 'fragment' }, 'response_mode'],
    [{ client_id: 'nobody' }, 'invalid_client'],
    [{ resource: 'https://other.example/mcp' }, 'invalid_target'],
    [{ resource: 'mcp' }, 'invalid_target'],
    [{ state: 'x'.repeat(2049) }, 'state is over'],
    ...[
      `${CALLBACK}/`,
      `${CALLBACK}?a`,
      `${CALLBACK}#a`,
      'http://localhost.a.example/callback',
      'https://127.0.0.1/callback',
      'http://127.0.0.1:1@a.example/callback',
      'http://127.0.0.1:99999/callback',
    ].map((redirect_uri) => [{ redirect_uri }, 'redirect_uri is not']),
  ])('is refused on our own page, with no redirect (case %#)', async (changes, cause) => {
    const page = await new Visitor('alice').fetch(host.authorizeUrl(changes));
    expect(page).toMatchObject({
      status: 400,
      next: undefined,
      text: expect.stringContaining(cause),
    });
  });

  it('may not repeat a parameter', async () => {
    const page = await new Visitor('alice').fetch(`${host.authorizeUrl()}&client_id=other`);
    expect(page.text).toContain('client_id is repeated');
  });

  it('may use any port on loopback', async () => {
    const visitor = new Visitor('alice');
    const page = await visitor.open(
      host.authorizeUrl({ redirect_uri: 'http://127.0.0.1:4567/callback' }),
    );
    expect((await visitor.fetch(...visitor.form(page))).next!.href).toMatch(
      /^http:\/\/127.0.0.1:4567\/callback\?code=/,
    );
  });

  it('may name localhost for 127.0.0.1, and the bare origin as its resource', async () => {
    const asked = { redirect_uri: 'http://localhost:4567/callback', resource: site.origin };
    const code = await host.code('alice', asked);
    const redeem = (redirect_uri) => host.redeem(code, { ...asked, redirect_uri });
    expect(await redeem('http://localhost:4568/callback')).toMatchObject({
      error: 'invalid_grant',
    });
    expect((await host.call(await redeem('http://127.0.0.1:4567/callback'))).status).toBe(200);
  });

  it.each([undefined, '', '/', '?toolsets=a,b', '/?toolsets=a'])(
    'gives a token for our one audience when its resource is ours with %p',
    async (end) => {
      const resource = end === undefined ? undefined : site.resource + end;
      const tokens = await host.redeem(await host.code('alice', { resource }), { resource });
      expect((await host.call(await host.refresh(tokens, { resource }))).status).toBe(200);
    },
  );

  it('comes from the official client for a URL that chooses a toolset', async () => {
    const official = officialHost(`${site.url}?toolsets=account`, (page) =>
      new Visitor('alice').allow(page),
    );
    expect(await official.call('whoami')).toContain('alice');
    official.kept.tokens.access_token = 'lapsed';
    expect(await official.call('whoami', false)).toContain('alice');
    expect(official.pages).toHaveLength(1);
  });

  it.each([
    [undefined, 'orders:read'],
    ['openid offline_access', 'orders:read'],
    ['orders:write unknown', 'orders:read orders:write'],
  ])('for the scope %p, with a nonce and a prompt, is granted %p', async (scope, granted) => {
    const tokens = await host.logIn('alice', { scope, nonce: 'n', prompt: 'none' });
    expect(tokens).toEqual({
      status: 200,
      scope: granted,
      token_type: 'Bearer',
      expires_in: 3600,
      access_token: expect.any(String),
      refresh_token: expect.any(String),
    });
  });
});

describe('consent', () => {
  const consentOf = async (visitor: Visitor, client = host) => visitor.open(client.authorizeUrl());

  it("is asked every time, and goes to the app's user of the moment", async () => {
    const visitor = new Visitor('alice');
    await visitor.allow(host.authorizeUrl());
    visitor.cookies.set('user', 'bob');
    const code = (await visitor.allow(host.authorizeUrl())).get('code')!;
    expect((await host.call(await host.redeem(code))).text).toContain('"subject":"bob"');
    expect([...visitor.cookies.keys()]).toEqual(['user', 'mcp-login']);
  });

  it("shows the client's name, the redirect and the scopes as text, and can't be framed", async () => {
    const { client_id } = await register(site, { client_name: '<b>"Evil"\u202e\n</b>' });
    const { text, headers } = await consentOf(new Visitor('alice'), new RawHost(site, client_id));
    expect(text).toContain('<bdi>&#60;b&#62;&#34;Evil&#34; &#60;/b&#62;</bdi>');
    expect(text).toContain('See &#60;your&#62; orders');
    expect(text).toContain('<strong>127.0.0.1</strong>');
    expect(text).toContain('This is a program on your device');
    expect(headers.get('content-security-policy')).toMatch(
      /default-src 'none'.*frame-ancestors 'none'/,
    );
  });

  it('survives a reload, a second login in another tab, and a double click', async () => {
    const visitor = new Visitor('carol');
    const page = await consentOf(visitor);
    await visitor.open(page.url);
    await consentOf(visitor);
    const clicks = await Promise.all([1, 2].map(() => visitor.fetch(...visitor.form(page))));
    const answers = [];
    for (const { next } of clicks) answers.push(await host.redeem(next!.searchParams.get('code')!));
    for (const tokens of answers) expect((await host.call(tokens)).status).toBe(200);
    expect(await site.oauth.grants('carol')).toHaveLength(1);
    expect((await visitor.fetch(...visitor.form(page))).text).toContain('You allowed <bdi>Desk');
  });

  it.each([
    ['a'.repeat(81), `<bdi>${'a'.repeat(79)}…</bdi>`],
    [`${'a'.repeat(77)}👩‍👩‍👧‍👦`, `<bdi>${'a'.repeat(77)}…</bdi>`],
    ['\u3164\u2800\u200d', 'an unnamed application'],
    ['نرم\u200cافزار 👩‍💻 ❤️', '<bdi>نرم\u200cافزار 👩‍💻 ❤️</bdi>'],
    [`Z${'\u0301'.repeat(70)}\u3164\u3164o`, `<bdi>Z${'\u0301'.repeat(6)} o</bdi>`],
  ])("keeps a host's name readable (case %#)", async (client_name, shown) => {
    const { client_id } = await register(site, { client_name });
    const { text } = await consentOf(new Visitor('alice'), new RawHost(site, client_id));
    expect(text).toContain(`Allow ${shown} to use`);
  });

  it('is not taken without its CSRF token, or from another origin', async () => {
    const visitor = new Visitor('alice');
    const page = await consentOf(visitor);
    expect((await visitor.fetch(...visitor.form(page, { csrf: '' }))).status).toBe(403);
    const [action, init] = visitor.form(page);
    for (const origin of ['https://other.example', 'null']) {
      expect((await visitor.fetch(action, { ...init, headers: { origin } })).status).toBe(403);
    }
  });

  it('tells the host of a refusal, which is final', async () => {
    const visitor = new Visitor('alice');
    const page = await consentOf(visitor);
    const { next } = await visitor.fetch(...visitor.form(page, { decision: 'deny' }));
    expect(Object.fromEntries(next!.searchParams)).toMatchObject({
      error: 'access_denied',
      iss: site.origin,
    });
    expect(await visitor.fetch(...visitor.form(page))).toMatchObject({
      status: 400,
      next: undefined,
    });
  });

  it('is given only in the browser that started the login', async () => {
    const starter = new Visitor('mallory');
    const { next: login } = await starter.fetch(host.authorizeUrl());
    const lured = new Visitor('victor');
    await lured.fetch(host.authorizeUrl());
    expect(await lured.open(login!)).toMatchObject({
      status: 403,
      text: expect.stringContaining('another browser'),
    });

    const form = starter.form(await starter.open(login!));
    expect((await lured.fetch(...form)).status).toBe(403);
    const code = (await starter.fetch(...form)).next!.searchParams.get('code')!;
    expect((await host.call(await host.redeem(code))).text).toContain('"subject":"mallory"');
  });

  it('expires after a quarter of an hour', async () => {
    const visitor = new Visitor('alice');
    const page = await consentOf(visitor);
    advance(15 * 60_000);
    expect((await visitor.fetch(...visitor.form(page))).text).toContain('has expired');
  });
});

describe("the app's part", () => {
  it('gets 400 from signIn for a missing request, and an error for a missing user', async () => {
    expect(
      await answerOf(await fetch(`${site.origin}/login/mcp`, { headers: { cookie: 'user=a' } })),
    ).toMatchObject({
      status: 400,
      message: expect.stringContaining('request is missing'),
    });
    for (const subject of [undefined, '', {}, NaN]) {
      await expect(site.oauth.signIn('1.a', subject)).rejects.toThrow("needs the user's id");
    }
  });

  it('caps the scopes at consent and on every call, and gives the user and the tenant', async () => {
    site.users.set(
      'ann',
      Promise.resolve({ user: { name: 'Ann' }, tenant: 't', scopes: ['orders:read'] }),
    );
    const capped = await host.logIn('ann', { scope: 'orders:write' });
    expect(JSON.parse((await host.call(capped)).text)).toEqual({
      subject: 'ann',
      tenant: 't',
      scopes: ['orders:read'],
      user: { name: 'Ann' },
    });

    site.users.set('ann', { user: {}, scopes: ['admin'] });
    expect((await host.call(capped, 'place')).status).toBe(403);
    const admin = await host.logIn('ann', { scope: 'admin' });
    site.users.set('ann', { user: {}, scopes: ['orders:read', 'orders:write'] });
    expect(JSON.parse((await host.call(admin)).text).scopes).toEqual([
      'orders:read',
      'orders:write',
    ]);
    site.users.set('ann', { user: {}, scopes: ['orders:read'] });
    expect((await host.call(admin, 'place')).status).toBe(403);
  });

  it.each([
    [undefined, 403],
    [{ user: null }, 403],
    [{ user: {}, scopes: [] }, 403],
    [new ForbiddenException(), 403],
    [new Error('down'), 503],
    [{ id: 'a bare user' }, 503],
    [{ user: Promise.resolve() }, 503],
  ])('lets nobody in when findUser gives or throws %p', async (found, status) => {
    site.users.set('nemo', found);
    expect((await new Visitor('nemo').open(host.authorizeUrl())).status).toBe(status);
  });

  it('is never reached by a token that we did not issue', async () => {
    const { refresh_token } = await host.logIn();
    expect((await host.call({ access_token: refresh_token })).status).toBe(401);
    expect((await new Wire(site.url, 'modern').request('tools/list')).status).toBe(401);
  });
});
