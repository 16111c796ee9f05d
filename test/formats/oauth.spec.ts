import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { RawHost } from '../auth/oauth/host.js';
import { advance, type Site, startSite } from '../auth/oauth/site.js';
import { Visitor } from '../auth/oauth/visitor.js';

describe.each([1, 2])('what version %i of the OAuth formats stored', (version) => {
  /** A store's folder, and what hosts and a browser held at the time. Never change it. */
  const sample = JSON.parse(readFileSync(join(__dirname, `oauth-v${version}.json`), 'utf8'));
  const { clientSecret: client_secret } = sample;
  let site: Site;
  let host: RawHost;
  beforeAll(async () => {
    site = await startSite({ oauth: { resource: 'https://app.example/mcp' } });
    for (const [name, text] of Object.entries(sample.files))
      writeFileSync(join(site.folder, name), text);
    host = new RawHost(site, sample.clientId);
    advance(sample.madeAt - Date.now());
  });
  afterAll(() => {
    jest.restoreAllMocks();
    return site.stop();
  });

  it('opens as a grant, with its tokens and a code', async () => {
    expect(await site.oauth.grants('alice')).toMatchObject([
      { clientName: 'Sample', scopes: ['orders:read', 'orders:write'] },
    ]);
    expect((await host.call({ access_token: sample.accessToken }, 'place')).text).toBe('placed');
    expect(
      await host.refresh({ refresh_token: sample.refreshToken }, { client_secret }),
    ).toMatchObject({ status: 200 });
    expect(await host.redeem(sample.code, { client_secret })).toMatchObject({ status: 200 });
  }, 120_000);

  it('has its refresh token revoke the grant when it comes again too late', async () => {
    const refresh = () => host.refresh({ refresh_token: sample.refreshToken }, { client_secret });
    const next = await host.refresh(await refresh(), { client_secret });
    const otherCopy = await refresh();
    await host.refresh(next, { client_secret });
    expect((await host.call(next, 'place')).text).toBe('placed');
    advance(120_000);
    expect(await host.refresh(otherCopy, { client_secret })).toMatchObject({ status: 200 });
    expect(await refresh()).toMatchObject({ error: 'invalid_grant' });
    expect((await host.call(next)).status).toBe(401);
  });

  it('opens as a pending login, and as the id of a client that is stored nowhere', async () => {
    const visitor = new Visitor();
    visitor.cookies.set('__Host-mcp-login', sample.cookie);
    const page = await visitor.fetch(`${site.origin}/oauth/consent?ticket=${sample.ticket}`);
    expect(page.text).toContain('<bdi>Sample');
    expect(
      (await visitor.fetch(new RawHost(site, sample.unconsentedId).authorizeUrl())).status,
    ).toBe(303);
  });
});
