import type { McpBackplane } from 'nest-mcp-server';
import { redisBackplane } from 'nest-mcp-server/redis';
import type { Adapter } from '../../support/app.js';
import { connect, officialClient } from '../../support/clients.js';
import { type RunningHttps, startHttps } from '../../support/https.js';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { KNOWN, officialHost, RawHost } from './host.js';
import { SECRET, type Site, type SiteSetup, startSite } from './site.js';
import { CALLBACK, Visitor } from './visitor.js';

let documents: RunningHttps;
beforeAll(async () => {
  documents = await startHttps((request, response) => {
    const client_id = documents.origin + request.url;
    response.end(JSON.stringify({ client_id, client_name: 'Official', redirect_uris: [CALLBACK] }));
  });
});
afterAll(() => documents.stop());
// The official client warns of each refresh that a revocation makes fail.
beforeAll(() => void jest.spyOn(console, 'warn').mockImplementation(() => {}));

const start = (setup: SiteSetup) =>
  startSite({
    oauth: { clients: { known: [KNOWN], privateOrigins: [documents.origin] } },
    ...setup,
  });

/** The three ways of registering share one restart. Each has a user of its own name. */
function journeys(current: () => Site) {
  it('a client of each kind logs in, steps up, refreshes after a restart, and is revoked', async () => {
    const site = current();
    const journey = (user: string, id: RegExp, way: object) => ({
      user,
      id,
      host: officialHost(site.url, (page) => new Visitor(user).allow(page), way),
    });
    const all = [
      journey('dynamic', /^v1\./, { era: 'legacy' }),
      journey('document', /client\.json$/, {
        clientMetadataUrl: `${documents.origin}/client.json`,
      }),
      journey('known', /^desk$/, { client: { client_id: 'desk', issuer: site.origin } }),
    ];
    for (const { user, host } of all) {
      expect(JSON.parse(await host.call('whoami'))).toEqual({
        subject: user,
        scopes: ['orders:read'],
        user: { id: user },
      });
      expect(await host.call('place')).toBe('placed');
      expect(host.pages).toHaveLength(2);
    }

    await site.restart();
    for (const { user, id, host } of all) {
      expect(await host.call('place', false)).toBe('placed');
      const { refresh_token } = host.kept.tokens;
      host.kept.tokens.access_token = 'lapsed';
      expect(await host.call('place', false)).toBe('placed');
      expect(host.kept.tokens.refresh_token).not.toBe(refresh_token);

      const grants = await site.oauth.grants(user);
      expect(grants).toMatchObject([
        { clientId: expect.stringMatching(id), scopes: ['orders:read', 'orders:write'] },
        { redirectHost: '127.0.0.1', scopes: ['orders:read'] },
      ]);
      await site.oauth.revoke(user, grants[0]!.id);
      await expect(host.call('whoami', false)).rejects.toThrow('Unauthorized');
      expect(await site.oauth.grants(user)).toEqual([grants[1]]);
    }
    expect(site.logs.filter((line) => /^(warn|error)/.test(line))).toEqual([]);
  }, 90_000);
}

describe.each<[Adapter, string]>([
  ['express', '/api'],
  ['fastify', ''],
])('one process on %s, under the prefix "%s"', (adapter, prefix) => {
  let site: Site;
  beforeAll(async () => void (site = await start({ adapters: [adapter], prefix })), 120_000);
  afterAll(() => site.stop());
  journeys(() => site);
});

describeWith('redis-server', 'two replicas that take turns, under a prefix', () => {
  let redis: RunningRedis;
  let site: Site;
  let host: RawHost;
  let backplanes: McpBackplane[] = [];
  beforeAll(async () => {
    redis = await startRedis();
    const module = () => {
      const backplane = redisBackplane(redis.url, PATIENT);
      backplanes = [...backplanes.slice(-1), backplane];
      return { backplane };
    };
    site = await start({ adapters: ['express', 'fastify'], prefix: '/api', module });
    host = new RawHost(site);
  });
  afterAll(async () => {
    await site.stop();
    await redis.stop();
  });
  journeys(() => site);

  async function openStream(replica: number, { access_token }) {
    const requestInit = { headers: { authorization: `Bearer ${access_token}` } };
    const url = `${site.replicas[replica]!.origin}/api/mcp`;
    const client = await connect(officialClient('modern'), url, { requestInit });
    const { closed } = await client.listen({ toolsListChanged: true });
    const stream = { isOpen: true, ended: closed.then(() => client.close()) };
    void closed.then(() => (stream.isOpen = false));
    return stream;
  }

  it('gives at most one token for twenty redemptions of one code', async () => {
    const code = await host.code();
    const answers = await Promise.all(Array.from({ length: 20 }, () => host.redeem(code)));
    const refused = answers.filter(({ error }) => error === 'invalid_grant');
    expect(refused.length).toBeGreaterThanOrEqual(19);
    expect(answers.filter(({ access_token }) => access_token)).toHaveLength(20 - refused.length);
  });

  it("ends a revoked grant's streams on both, and leaves the user's other grant alone", async () => {
    const [kept, revoked] = [await host.logIn('rita'), await host.logIn('rita')];
    const other = await openStream(1, kept);
    const streams = [await openStream(0, revoked), await openStream(1, revoked)];
    await site.oauth.revoke('rita', (await site.oauth.grants('rita'))[0]!.id);
    await Promise.all(streams.map(({ ended }) => ended));
    for (const _ of site.replicas) expect((await host.call(revoked)).status).toBe(401);
    expect([(await host.call(kept)).status, other.isOpen]).toEqual([200, true]);
    await site.oauth.revoke('rita');
    await other.ended;
    expect(await site.oauth.grants('rita')).toEqual([]);
  });

  it('refuses a disabled user at once, and ends their streams long before limits.recheckMs', async () => {
    const tokens = await host.logIn('dora');
    const streams = [await openStream(0, tokens), await openStream(1, tokens)];
    site.users.set('dora', undefined);
    for (const _ of site.replicas) expect((await host.call(tokens)).status).toBe(401);
    expect(await host.refresh(tokens)).toMatchObject({ error: 'invalid_grant' });
    await Promise.all(streams.map(({ ended }) => ended));
  });

  it('ends the streams of a grant whose revocation could not be published, and logs that', async () => {
    const tokens = await host.logIn('pia');
    const stream = await openStream(1, tokens);
    const publish = jest.spyOn(backplanes[0]!, 'publish').mockRejectedValue(new Error('down'));
    const revoking = site.oauth.revoke('pia').finally(() => publish.mockRestore());
    await expect(revoking).rejects.toMatchObject({ status: 503 });
    expect(site.logs.join()).toContain('A grant is revoked, but');
    await stream.ended;
    for (const _ of site.replicas) expect((await host.call(tokens)).status).toBe(401);
  });

  it('shows Redis and the log no token, code or user', async () => {
    const code = await host.code('someone');
    const { access_token, refresh_token } = await host.redeem(code);
    const keys = await redis.client.keys('*oauth-*');
    const seen = [keys, await redis.client.mget(keys), site.logs].join();
    expect(keys.length).toBeGreaterThan(4);
    for (const text of [code, access_token, refresh_token, 'someone', SECRET]) {
      expect(seen).not.toContain(text);
    }
  });
});
