import fc from 'fast-check';
import { OrderEvents } from '../../extensions/events/orders.fixture.js';
import { type Receiver, startReceiver } from '../../extensions/events/receiver.js';
import { DECLARED } from '../../extensions/events/shop.js';
import { eventually } from '../../support/eventually.js';
import { Wire } from '../../support/wire.js';
import { answerOf, KNOWN, RawHost } from './host.js';
import { advance, type Site, startSite } from './site.js';
import { CALLBACK, Visitor } from './visitor.js';

const [MINUTE, DAY] = [60_000, 86_400_000];
const SECRET = 'its secret, which is too long to guess';
const CONFIDENTIAL = { clientId: 'back', clientSecret: SECRET, redirectUris: [CALLBACK] };

let site: Site;
let host: RawHost;
let receiver: Receiver;
beforeAll(async () => {
  const oauth = { clients: { known: [KNOWN, CONFIDENTIAL] }, grantMs: 70 * DAY };
  receiver = await startReceiver();
  const module = () => ({ events: { privateCallbacks: [receiver.origin] } });
  site = await startSite({ adapters: ['fastify'], oauth, module, providers: [OrderEvents] });
  host = new RawHost(site);
}, 120_000);
afterAll(() => site.stop().then(() => receiver.stop()));
afterEach(() => jest.restoreAllMocks());

describe('a code', () => {
  it.each([
    [{ code_verifier: 'w'.repeat(43) }, 'invalid_grant', 'code_verifier'],
    [{ code_verifier: undefined }, 'invalid_grant', 'code_verifier'],
    [{ redirect_uri: `${CALLBACK}2` }, 'invalid_grant', 'redirect_uri'],
    [{ client_id: 'back', client_secret: SECRET }, 'invalid_grant', 'another client'],
    [{ client_id: 'nobody' }, 'invalid_client', 'not registered'],
    [{ code: 'other' }, 'invalid_grant', 'not found'],
    [{ resource: 'https://other.example/mcp' }, 'invalid_target', 'resource'],
    [{ grant_type: 'password' }, 'unsupported_grant_type', 'grant_type'],
  ])('is not redeemed with %p', async (changes, error, cause) => {
    expect(await host.redeem(await host.code(), changes)).toMatchObject({
      error,
      error_description: expect.stringContaining(cause),
    });
  });

  it('is redeemed without its redirect_uri, but never without its verifier', async () => {
    const omitted = { redirect_uri: undefined };
    const code = await host.code('alice', omitted);
    expect(await host.redeem(code, { ...omitted, code_verifier: undefined })).toMatchObject({
      error: 'invalid_grant',
    });
    expect(await host.redeem(code, omitted)).toMatchObject({ status: 200 });
  });

  it('lasts a minute, and leaves no grant if it is not redeemed', async () => {
    const code = await host.code('slow');
    expect(await site.oauth.grants('slow')).toEqual([]);
    advance(MINUTE);
    expect(await host.redeem(code)).toMatchObject({ error: 'invalid_grant' });
  });

  it('revokes what it gave when it is used again', async () => {
    const code = await host.code();
    const tokens = await host.redeem(code);
    expect((await host.call(tokens)).status).toBe(200);
    expect(await host.redeem(code)).toMatchObject({ error: 'invalid_grant' });
    expect((await host.call(tokens)).status).toBe(401);
  });

  it("is worthless once all of its user's grants are revoked", async () => {
    const code = await host.code('paula');
    await site.oauth.revoke('paula');
    expect(await host.redeem(code)).toMatchObject({ error: 'invalid_grant' });
  });

  it("needs a confidential client's secret, in the body or as Basic", async () => {
    const back = new RawHost(site, 'back');
    const code = await back.code();
    for (const client_secret of [undefined, 'wrong']) {
      expect(await back.redeem(code, { client_secret })).toMatchObject({
        status: 401,
        error: 'invalid_client',
      });
    }
    const tokens = await back.redeem(
      code,
      {},
      { authorization: `Basic ${btoa(`back:${SECRET.replaceAll(' ', '+')}`)}` },
    );
    expect(await back.refresh(tokens, { client_secret: SECRET })).toMatchObject({
      status: 200,
    });
  });
});

describe('a refresh token', () => {
  it('is rotated, works again for two minutes, and then revokes its grant', async () => {
    const first = await host.logIn();
    const together = await Promise.all([host.refresh(first), host.refresh(first)]);
    advance(80_000);
    const all = [first, ...together, await host.refresh(first)];
    expect(new Set(all.map(({ refresh_token }) => refresh_token)).size).toBe(4);
    for (const tokens of all) expect((await host.call(tokens)).status).toBe(200);

    advance(41_000);
    expect(await host.refresh(first)).toMatchObject({ error: 'invalid_grant' });
    for (const tokens of all) expect((await host.call(tokens)).status).toBe(401);
    expect(await host.refresh(together[0])).toMatchObject({ error: 'invalid_grant' });
    expect(site.logs.join()).toMatch(
      /warn: Revoked the grant \S+ of "Desk".*"reuseMs" \(120000 ms\)/,
    );
  });

  it('serves any number of refreshes at once, and the host may keep any of their answers', async () => {
    const first = await host.logIn();
    const answers = await Promise.all(Array.from({ length: 20 }, () => host.refresh(first)));
    advance(DAY);
    expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
    expect((await host.call(await host.refresh(answers[7]))).status).toBe(200);
  });

  it('lets two copies of a host that refreshed together go on apart, and still sees a reuse', async () => {
    const first = await host.logIn();
    let [busy, quiet] = await Promise.all([host.refresh(first), host.refresh(first)]);
    for (let hours = 0; hours < 20; hours++) {
      advance(60 * MINUTE);
      busy = await host.refresh(busy);
    }
    const next = await host.refresh(quiet);
    advance(3 * MINUTE);
    for (const tokens of [busy, next]) expect((await host.refresh(tokens)).status).toBe(200);
    expect(await host.refresh(quiet)).toMatchObject({ error: 'invalid_grant' });
    expect((await host.call(next)).status).toBe(401);
  });

  it("expires in a copy that is idle for 30 days, and leaves the other copy's alone", async () => {
    const first = await host.logIn();
    const [busy, idle] = await Promise.all([host.refresh(first), host.refresh(first)]);
    advance(20 * DAY);
    const next = await host.refresh(busy);
    advance(11 * DAY);
    expect(await host.refresh(idle)).toMatchObject({ error: 'invalid_grant' });
    expect((await host.refresh(next)).status).toBe(200);
  });

  it('is of no use to another client, and an access token is none', async () => {
    const tokens = await host.logIn();
    const other = { client_id: 'back', client_secret: SECRET };
    const refused = { error: 'invalid_grant' };
    expect(await host.refresh(tokens, other)).toMatchObject(refused);
    expect(await host.refresh({ refresh_token: tokens.access_token })).toMatchObject(refused);
    expect(await host.refresh(tokens)).toMatchObject({ status: 200 });
  });

  it('gives those of the asked scopes that were granted', async () => {
    const tokens = await host.logIn('alice', { scope: 'orders:write' });
    const narrow = await host.refresh(tokens, { scope: 'openid orders:read admin' });
    expect(narrow.scope).toBe('orders:read');
    expect((await host.refresh(narrow, { scope: 'offline_access' })).scope).toBe(
      'orders:read orders:write',
    );
  });

  it('outlasts its access token, until it has been idle for 30 days', async () => {
    const tokens = await host.logIn();
    advance(60 * MINUTE);
    expect((await host.call(tokens)).status).toBe(401);
    const next = await host.refresh(tokens);
    expect((await host.call(next)).status).toBe(200);
    advance(30 * DAY);
    expect(await host.refresh(next)).toMatchObject({ error: 'invalid_grant' });
  });

  it('does not outlast grantMs, however often it is used', async () => {
    let tokens = await host.logIn('long');
    for (const status of [200, 200, 400]) {
      advance(29 * DAY);
      tokens = await host.refresh(tokens);
      expect(tokens.status).toBe(status);
    }
    expect(await site.oauth.grants('long')).toEqual([]);
  });
});

describe('grants', () => {
  it('stand side by side for one client, and only their own user revokes them', async () => {
    const logins = await Promise.all([1, 2, 3].map(() => host.logIn('7')));
    const grants = await site.oauth.grants(7);
    expect(grants).toHaveLength(3);
    expect(grants[0]).toMatchObject({
      clientId: 'desk',
      clientName: 'Desk',
      refreshedAt: expect.any(Date),
    });
    await site.oauth.revoke('8', grants[0]!.id);
    await site.oauth.revoke('7', '');
    for (const tokens of logins) expect((await host.call(tokens)).status).toBe(200);
  });

  it.each(['access_token', 'refresh_token'])(
    'end when their own host revokes the %s',
    async (kind) => {
      const tokens = await host.logIn();
      const other = { client_id: 'back', client_secret: SECRET };
      expect(await host.post('revoke', { token: tokens[kind], ...other })).toMatchObject({
        status: 400,
        error: 'invalid_grant',
      });
      expect((await host.call(tokens)).status).toBe(200);
      expect(await host.post('revoke', { token: tokens[kind] })).toEqual({ status: 200 });
      expect((await host.call(tokens)).status).toBe(401);
      expect(await host.refresh(tokens)).toMatchObject({ error: 'invalid_grant' });
    },
  );
});

describe('a webhook', () => {
  const name = 'order.shipped';
  async function subscribe(subject: string, path = `/${subject}`) {
    const { access_token } = await host.logIn(subject, { scope: 'orders:write' });
    const wire = new Wire(site.url, 'modern', {
      headers: { authorization: `Bearer ${access_token}` },
      capabilities: DECLARED,
    });
    const delivery = { mode: 'webhook', url: receiver.url(path), secret: receiver.secret };
    expect((await wire.request('events/subscribe', { name, delivery })).error).toBeUndefined();
  }
  const emit = (subject: string) =>
    site.replicas[0]!.server.emit(name, { id: '1', customer: 'Ann' }, { to: { subject } });
  const TERMINATED = [{ body: { type: 'terminated' } }];

  it("ends with its grant, and leaves that of the user's other grant", async () => {
    for (const path of ['/kept', '/revoked']) await subscribe('wendy', path);
    await site.oauth.revoke('wendy', (await site.oauth.grants('wendy'))[0]!.id);
    await receiver.until('/revoked', 1);
    await emit('wendy');
    expect(await receiver.until('/kept', 1)).toMatchObject([{ body: { data: { id: '1' } } }]);
    expect(receiver.delivered('/revoked')).toMatchObject(TERMINATED);
  });

  it.each([
    ['disabled', undefined],
    ['demoted', { user: {}, scopes: ['orders:read'] }],
    ['moved', { user: {}, tenant: 'other' }],
  ])('ends in place of the next event for a user who is %s', async (subject, account) => {
    await subscribe(subject);
    site.users.set(subject, account);
    await emit(subject);
    expect(await receiver.until(`/${subject}`, 1)).toMatchObject(TERMINATED);
  });

  it('gets nothing while findUser fails, and is not ended for that', async () => {
    await subscribe('unread');
    site.users.set('unread', new Error('The users are away.'));
    await emit('unread');
    await eventually(() => expect(site.logs.join()).toContain('The users are away.'));
    expect(receiver.delivered('/unread')).toEqual([]);
    site.users.delete('unread');
    await emit('unread');
    expect((await receiver.until('/unread', 1))[0]!.body.data).toMatchObject({ id: '1' });
  });
});

describe('a bad request', () => {
  const send = async (route: string, type: string, body: string) =>
    answerOf(
      await fetch(`${site.origin}/oauth/${route}`, {
        method: 'POST',
        headers: { 'content-type': type },
        body,
      }),
    );

  it.each([
    ['token', 'application/json', '{}', 400, 'Content-Type'],
    [
      'token',
      'application/x-www-form-urlencoded',
      'client_id=desk&grant_type=authorization_code&code=a&code=b',
      400,
      'repeated',
    ],
    ['register', 'application/json', '{', 400, 'JSON'],
    ['register', 'application/json', 'null', 400, 'object'],
    ['register', 'application/json', ' '.repeat(33_000), 413, 'bytes'],
    ['jwks', 'text/plain', '', 405, 'GET'],
  ])('to %s is told its cause (case %#)', async (route, type, body, status, cause) => {
    expect(await send(route, type, body)).toMatchObject({
      status,
      error_description: expect.stringContaining(cause),
    });
  });

  it('is never taken for a fault of the server', async () => {
    const text = fc.oneof(
      fc.string({ unit: 'binary' }),
      fc.constantFrom('desk', 'code', 'refresh_token', 'v1.AAAA', 'e30.e30.', CALLBACK),
    );
    const names = [
      'client_id',
      'grant_type',
      'code',
      'refresh_token',
      'token',
      'scope',
      'state',
      'redirect_uri',
      'resource',
      'client_assertion',
      'client_secret',
      'ticket',
    ];
    const params = fc.dictionary(fc.constantFrom(...names), text, { maxKeys: 4 });
    const fields = fc.dictionary(
      fc.constantFrom('client_name', 'redirect_uris', 'token_endpoint_auth_method', 'jwks'),
      fc.jsonValue(),
    );
    const property = fc.asyncProperty(params, fields, async (changes, metadata) => {
      const answers = await Promise.all([
        new Visitor().fetch(host.authorizeUrl(changes)),
        new Visitor().fetch(host.authorizeUrl(changes).replace('authorize', 'consent')),
        host.redeem('a', changes),
        host.post('revoke', changes),
        send(
          'register',
          'application/json',
          JSON.stringify({ redirect_uris: [CALLBACK], ...metadata }),
        ),
      ]);
      for (const { status } of answers) expect(status).toBeLessThan(500);
    });
    await fc.assert(property, { seed: 16, numRuns: 60 });
  });
});
