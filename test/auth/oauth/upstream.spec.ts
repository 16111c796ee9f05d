import { upstream } from 'nest-mcp-server/oauth';
import { redisBackplane } from 'nest-mcp-server/redis';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { KNOWN, RawHost } from './host.js';
import { CREDENTIALS, startOpenId, startPlainProvider, startTenantProvider } from './providers.js';
import { advance, type Site, startSite } from './site.js';
import { Visitor } from './visitor.js';

const clients = { known: [KNOWN] };
let site: Site;
let host: RawHost;
afterEach(() => jest.restoreAllMocks());

describeWith('redis-server', 'an OpenID provider upstream of two replicas', () => {
  let redis: RunningRedis;
  let openId: Awaited<ReturnType<typeof startOpenId>>;
  let provider: ReturnType<typeof openId.serve>;

  beforeAll(async () => {
    [redis, openId] = await Promise.all([startRedis(), startOpenId()]);
    const login = upstream({
      ...CREDENTIALS,
      issuer: openId.origin,
      scopes: ['openid', 'email'],
      params: { login_hint: 'a b' },
      keepTokens: true,
      subject: ({ email }) => (email === 'stranger@example.com' ? undefined : String(email)),
    });
    const module = () => ({ backplane: redisBackplane(redis.url, PATIENT) });
    site = await startSite({ adapters: ['express', 'fastify'], module, oauth: { login, clients } });
    provider = openId.serve(site.origin);
    host = new RawHost(site);
  }, 120_000);
  afterAll(async () => {
    openId.stop();
    await site.stop();
    await redis.stop();
  });

  /** Consents and logs in, and gives the URL that the provider sends the browser back to. */
  async function callbackOf(visitor: Visitor, name: string) {
    const login = await visitor.open(...visitor.form(await visitor.open(host.authorizeUrl())));
    const { next } = await visitor.fetch(login.url, {
      method: 'POST',
      body: new URLSearchParams({ name }),
    });
    return (await visitor.fetch(next!)).next!;
  }
  async function resultFor(name: string) {
    const visitor = new Visitor();
    return (await visitor.fetch(await callbackOf(visitor, name))).next!.searchParams;
  }
  const logIn = async () => host.redeem((await resultFor('ursula')).get('code')!);

  it('is reached only after consent, with a state that is made then', async () => {
    const visitor = new Visitor();
    const { next } = await visitor.fetch(host.authorizeUrl());
    const page = await visitor.fetch(next!);
    expect(page.text).toContain(`<strong>${new URL(openId.origin).host}</strong>`);
    expect(page.text).toContain('openid, email');
    const { next: login } = await visitor.fetch(...visitor.form(page));
    expect(login!.origin).toBe(openId.origin);
    expect(login!.searchParams.get('login_hint')).toBe('a b');
    const [id] = login!.searchParams.get('state')!.split('~');
    expect((await visitor.fetch(`${site.origin}/oauth/callback?code=a&state=${id}~a`)).status).toBe(
      400,
    );
  });

  it('has its answer taken once, and only from the browser that consented', async () => {
    const visitor = new Visitor();
    const callback = await callbackOf(visitor, 'ursula');
    expect(await new Visitor().fetch(callback)).toMatchObject({ status: 403, next: undefined });
    const answers = await Promise.all([1, 2, 3].map(() => visitor.fetch(callback)));
    expect(answers.map(({ status }) => status).toSorted((a, b) => a - b)).toEqual([200, 200, 303]);
    const code = answers.find(({ next }) => next)!.next!.searchParams.get('code')!;
    expect((await host.call(await host.redeem(code))).text).toContain(
      '"subject":"ursula@example.com"',
    );
  });

  it.each(['stranger', ''])('gives the host access_denied for the account %p', async (name) => {
    const query = await resultFor(name);
    expect([query.get('error'), query.get('code')]).toEqual(['access_denied', null]);
  });

  it('does not tell a user whose account was refused that they declined', async () => {
    const visitor = new Visitor();
    const callback = await callbackOf(visitor, 'stranger');
    await visitor.fetch(callback);
    expect((await visitor.fetch(callback)).text).toContain('was not completed');
  });

  it('gives tools its token, which one replica at a time refreshes and no host is sent', async () => {
    const tokens = await logIn();
    const calls = await Promise.all(Array.from({ length: 6 }, () => host.call(tokens, 'upstream')));
    const stored = [await redis.client.mget(await redis.client.keys('*oauth-*')), site.logs].join();
    for (const { text } of [...calls, await host.call(tokens, 'upstream')]) {
      expect(await provider.AccessToken.find(text)).toMatchObject({ accountId: 'ursula' });
      expect(stored + JSON.stringify(tokens)).not.toContain(text);
    }
  });

  it('ends our grant when it has ended its own', async () => {
    const tokens = await logIn();
    await openId.revokeLastGrant();
    expect((await host.call(tokens, 'upstream')).text).toContain('Sign in again');
    expect(await host.refresh(tokens)).toMatchObject({ error: 'invalid_grant' });
  });
});

describe('a provider with plain endpoints', () => {
  let plain: Awaited<ReturnType<typeof startPlainProvider>>;
  const start = async (changes = {}) => {
    const { endpoints } = plain;
    const subject = ({ id }) => `user-${id}`;
    const login = upstream({ ...CREDENTIALS, endpoints, keepTokens: true, subject, ...changes });
    site = await startSite({ oauth: { login, clients } });
    host = new RawHost(site);
  };
  beforeAll(async () => void (plain = await startPlainProvider()));
  afterAll(() => plain.stop());
  afterEach(() => site.stop());

  it('names its user by userinfo, and ends the grant only by refusing the refresh token', async () => {
    await start();
    const tokens = await host.logIn();
    expect((await host.call(tokens)).text).toContain('"subject":"user-42"');
    expect((await host.call(tokens, 'upstream')).text).toBe('plain-access');
    advance(600_000);
    plain.state.refreshError = 'server_error';
    expect((await host.call(tokens, 'upstream')).text).toContain('failed on the server');
    expect(site.logs.join()).toContain('it answered server_error');
    expect(site.logs.join()).not.toMatch(/plain-|secret of/);
    plain.state.refreshError = 'bad_refresh_token';
    expect((await host.call(tokens, 'upstream')).text).toContain('Sign in again');
    expect((await host.call(tokens)).status).toBe(401);
  });

  it('ends the grant when it wants its user back', async () => {
    await start();
    for (const what of ['interaction', 'consent', 'login', 'mfa']) {
      const tokens = await host.logIn();
      advance(600_000);
      plain.state.refreshError = `${what}_required`;
      expect((await host.call(tokens, 'upstream')).text).toContain('Sign in again');
      expect(await site.oauth.grants('user-42')).toEqual([]);
    }
  });

  it('is asked for consent anew where only that brings a refresh token, as at Google', async () => {
    await start({ params: { access_type: 'offline', prompt: 'select_account' } });
    const visitor = new Visitor();
    const { next } = await visitor.fetch(...visitor.form(await visitor.open(host.authorizeUrl())));
    expect(next!.searchParams.get('prompt')).toBe('select_account consent');
  });

  it('has its tokens dropped without keepTokens', async () => {
    await start({ keepTokens: false });
    await host.call(await host.logIn(), 'upstream');
    expect(site.logs.join()).toContain('upstreamToken() needs');
  });

  it("tells the log of the app's wrong secret, and the host to try later", async () => {
    await start({ clientSecret: 'wrong' });
    expect((await new Visitor().allow(host.authorizeUrl())).get('error')).toBe(
      'temporarily_unavailable',
    );
    expect(site.logs.join()).toContain('incorrect_client_credentials');
  });
});

it("takes the users of a multi-tenant issuer, if the ID token's iss fits its tid", async () => {
  const entra = await startTenantProvider();
  const { issuer, state } = entra;
  const subject = ({ tid, sub }) => `${tid}/${sub}`;
  const login = upstream({ ...CREDENTIALS, issuer, authMethod: 'client_secret_basic', subject });
  site = await startSite({ oauth: { login, clients } });
  host = new RawHost(site);
  const [tid, other] = ['a', 'b'].map((digit) => `${digit.repeat(8)}-1111-2222-3333-444444444444`);
  const errorOfLogin = async () => (await new Visitor().allow(host.authorizeUrl())).get('error');
  try {
    state.claims = { iss: issuer.replace('{tenantid}', tid!), tid };
    expect((await host.call(await host.logIn())).text).toContain(`"subject":"${tid}/u"`);
    state.userinfoStatus = 500;
    expect(await errorOfLogin()).toBe('temporarily_unavailable');
    state.userinfoStatus = 401;
    state.claims = { ...state.claims, tid: other };
    expect(await errorOfLogin()).toBe('temporarily_unavailable');
    expect(site.logs.join()).toContain('iss and tid differ');
  } finally {
    entra.stop();
    await site.stop();
  }
});
