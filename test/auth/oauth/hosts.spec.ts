import { ForbiddenException, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { auth, UnauthorizedError } from '@modelcontextprotocol/sdk/client/auth.js';
import { McpModule } from 'nest-mcp-server';
import { oauthServer } from 'nest-mcp-server/oauth';
import { AsyncLocalStorage } from 'node:async_hooks';
import * as oauth from 'oauth4webapi';
import { connect, sdkClient } from '../../support/clients.js';
import { eventually } from '../../support/eventually.js';
import { Wire } from '../../support/wire.js';
import { KNOWN, officialHost, RawHost, register, VERIFIER } from './host.js';
import { advance, SECRET, type Site, startSite } from './site.js';
import { CALLBACK, Visitor } from './visitor.js';

const clientSecret = 'a+b/c%20:d=, and too long to be guessed';
const POWER = { clientId: 'power', clientSecret, redirectUris: [CALLBACK], requirePkce: false };
const NO_PKCE = { code_challenge: undefined, code_challenge_method: undefined };
const basic = (pair: string) => ({ authorization: `Basic ${btoa(pair)}` });

let site: Site;
let host: RawHost;
let power: RawHost;
beforeAll(async () => {
  site = await startSite({ oauth: { clients: { known: [KNOWN, POWER] }, anonymous: true } });
  [host, power] = [new RawHost(site), new RawHost(site, 'power')];
}, 120_000);
afterAll(() => site.stop());
afterEach(() => jest.restoreAllMocks());

describe('a tool with a further scope', () => {
  it('is reached by the 1.x client, which answers 403 by refreshing', async () => {
    const { authProvider, pages } = officialHost(site.url, async () => new URLSearchParams());
    const client = await connect(sdkClient(), site.url, { authProvider });
    for (const name of ['whoami', 'place']) {
      await expect(client.callTool({ name })).rejects.toThrow(UnauthorizedError);
      const authorizationCode = (await new Visitor('alice').allow(pages.at(-1)!)).get('code')!;
      await auth(authProvider, { serverUrl: site.url, authorizationCode });
      expect(await client.callTool({ name })).not.toHaveProperty('isError', true);
    }
    expect(pages).toHaveLength(2);
    await client.close();
  });

  it('costs a host that does not step up neither its grant nor a later refresh', async () => {
    let tokens = await host.logIn();
    await host.call(tokens, 'place');
    expect(await host.refresh(tokens)).toMatchObject({ error: 'consent_required' });
    tokens = await host.refresh(tokens);
    expect((await host.call(tokens, 'place')).status).toBe(403);
    await site.oauth.grants('alice');
    advance(11_000);
    expect((await host.call(await host.refresh(tokens))).status).toBe(200);
  });

  it("invites no login that can't help", async () => {
    site.users.set('reader', { user: {}, scopes: ['orders:read'] });
    const official = officialHost(site.url, (page) => new Visitor('reader').allow(page));
    await official.call('whoami');
    await expect(official.call('place')).rejects.toThrow("can't grant the scope orders:write");
    expect(official.pages).toHaveLength(1);
  });

  it('names it in securitySchemes, where a tool with none is open', async () => {
    const { tools } = (await new Wire(site.url, 'modern').request('tools/list')).result;
    const schemesOf = (name) => {
      const { securitySchemes, _meta } = tools.find((tool) => tool.name === name);
      expect(_meta.securitySchemes).toEqual(securitySchemes);
      return securitySchemes;
    };
    expect(schemesOf('place')).toEqual([
      { type: 'oauth2', scopes: ['orders:read', 'orders:write'] },
    ]);
    expect(schemesOf('upstream')).toEqual([
      { type: 'noauth' },
      { type: 'oauth2', scopes: ['orders:read'] },
    ]);
  });
});

describe("a client's credentials", () => {
  it.each([clientSecret, encodeURIComponent(clientSecret)])('may be %s in Basic', async (sent) => {
    const answer = await power.redeem(
      await power.code(),
      { client_id: undefined },
      basic(`power:${sent}`),
    );
    expect(answer.status).toBe(200);
  });

  it('may be Basic with no secret, but only for a public client', async () => {
    expect(await host.redeem(await host.code(), {}, basic('desk:'))).toMatchObject({ status: 200 });
    const code = await power.code();
    expect(await power.redeem(code, {}, basic('power:'))).toMatchObject({ status: 401 });
    expect(await power.redeem(code, {}, basic('desk:'))).toMatchObject({
      error: 'invalid_request',
    });
  });

  it('stand in for PKCE where that is waived, though a challenge that was sent still binds', async () => {
    const bare = { client_secret: clientSecret, code_verifier: undefined };
    const code = await power.code('alice', NO_PKCE);
    const refused = { error: 'invalid_grant' };
    expect(await power.redeem(code, { ...bare, code_verifier: VERIFIER })).toMatchObject(refused);
    expect(await power.redeem(code, bare)).toMatchObject({ status: 200 });
    expect(await power.redeem(await power.code(), bare)).toMatchObject(refused);
  });

  it('take oauth4webapi through a login, a refresh and a revocation', async () => {
    const options = { [oauth.allowInsecureRequests]: true };
    const issuer = new URL(site.origin);
    const discovered = await oauth.discoveryRequest(issuer, { ...options, algorithm: 'oauth2' });
    const parties = [
      await oauth.processDiscoveryResponse(issuer, discovered),
      { client_id: 'power' },
    ] as const;
    const caller = [...parties, oauth.ClientSecretBasic(clientSecret)] as const;
    const query = oauth.validateAuthResponse(
      ...parties,
      await new Visitor('alice').allow(power.authorizeUrl()),
    );
    const redeemed = await oauth.authorizationCodeGrantRequest(
      ...caller,
      query,
      CALLBACK,
      VERIFIER,
      options,
    );
    const { refresh_token } = await oauth.processAuthorizationCodeResponse(...parties, redeemed);
    const refresh = async () =>
      oauth.processRefreshTokenResponse(
        ...parties,
        await oauth.refreshTokenGrantRequest(...caller, refresh_token!, options),
      );
    expect((await power.call(await refresh())).status).toBe(200);
    await oauth.processRevocationResponse(
      await oauth.revocationRequest(...caller, refresh_token!, options),
    );
    await expect(refresh()).rejects.toMatchObject({ error: 'invalid_grant' });
  });
});

it("runs the app's callbacks inside around, and serves /authorize at the root", async () => {
  const orm = new AsyncLocalStorage<string>();
  const seen = new Set<string | undefined>();
  const query = (result) => () => seen.add(orm.getStore()) && result;
  const own = await startSite({
    oauth: { path: '/', findUser: query({ user: {} }), clients: { allow: query(true) } },
    module: () => ({ around: (ctx, next) => orm.run(`${ctx.method} ${ctx.name}`, next) }),
  });
  const official = officialHost(own.url, (page) => new Visitor('alice').allow(page));
  expect(await official.call('whoami').finally(() => own.stop())).toContain('alice');
  expect(official.pages[0]!.pathname).toBe('/authorize');
  expect([...seen]).toEqual(['oauth allow', 'oauth findUser']);
});

it('takes a refusal by around for a fault, and not for a user who is gone', async () => {
  let isStrict = false;
  const around = (ctx, next) =>
    isStrict && !ctx.principal.tenant ? Promise.reject(new ForbiddenException()) : next();
  const own = await startSite({
    oauth: { clients: { known: [KNOWN] } },
    module: () => ({ around }),
  });
  const tokens = await new RawHost(own).logIn();
  isStrict = true;
  const answers = [await new RawHost(own).call(tokens), await new RawHost(own).refresh(tokens)];
  const logs = own.logs.join();
  await own.stop();
  expect(answers).toMatchObject([{ status: 503 }, { status: 503 }]);
  expect(logs).toContain('"around" did not run "findUser"');
});

it.each([ExpressAdapter, FastifyAdapter])(
  'comes before CSRF middleware on the %p, and logs that the endpoint must be excluded',
  async (Adapter) => {
    const auth = oauthServer({
      resource: 'https://app.example/mcp',
      login: '/login',
      findUser() {},
      store: site.folder,
    });
    @Module({ imports: [McpModule.forRoot({ name: 'a', version: '1', secret: SECRET, auth })] })
    class AppModule {}
    const logger = { log() {}, error() {}, warn: jest.fn() };
    const app = await NestFactory.create(AppModule, new Adapter(), { logger });
    app.use((request, response, next) =>
      request.method === 'POST' ? response.writeHead(403).end('{}') : next(),
    );
    await app.listen(0, '127.0.0.1');
    const origin = await app.getUrl();
    try {
      expect(await register({ origin }, {})).toMatchObject({ status: 201 });
      expect((await new RawHost({ origin, url: `${origin}/mcp` }).call({})).status).toBe(403);
      await eventually(() =>
        expect(logger.warn.mock.calls.join()).toMatch(
          /403 to POST \/mcp.*exclude this path from a CSRF/,
        ),
      );
    } finally {
      await app.close();
    }
  },
);
