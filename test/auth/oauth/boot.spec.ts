import { ExpressAdapter } from '@nestjs/platform-express';
import express from 'express';
import { McpModule } from 'nest-mcp-server';
import { McpOAuth, oauthServer, upstream } from 'nest-mcp-server/oauth';
import { once } from 'node:events';
import { request } from 'node:http';
import { json } from 'node:stream/consumers';
import { MemoryBackplane } from '../../../libs/mcp/src/core/backplane/memory-backplane.js';
import { startApp } from '../../support/app.js';
import { KNOWN, RawHost, register } from './host.js';
import { SECRET, startSite } from './site.js';
import { Visitor } from './visitor.js';

const sharedBackplane = Object.assign(new MemoryBackplane(1e6), { shared: true });
const store = { get() {}, set() {}, swap() {}, delete() {} };
const GOOD = { resource: 'https://app.example/mcp', login: '/login', findUser() {}, store };
const PROVIDER = { issuer: 'https://id.example', clientId: 'a', subject() {} };

describe("a developer's mistake", () => {
  it.each([
    [{ resource: 'http://app.example/mcp' }, 'Use HTTPS'],
    [{ login: 'login' }, '"login" must be a path'],
    [{ login: PROVIDER }, 'what upstream() returns'],
    [{ findUser: undefined }, '"findUser" must be a function'],
    [{ scopes: 'a b' }, '"scopes" must be a list'],
    [{ audience: false }, '"audience" is not an option'],
    [{ clients: { known: [{ ...KNOWN, subject: 'bot' }] } }, '"subject" needs a "clientSecret"'],
    [
      { clients: { known: [{ ...KNOWN, subject: 'bot', clientSecret: 'short' }] } },
      '32 characters',
    ],
    [{ clients: { known: [{ ...KNOWN, clientSecret: 'x'.repeat(31) }] } }, '32 characters'],
    [{ clients: { known: [{ ...KNOWN, requirePkce: false }] } }, 'needs a "clientSecret"'],
    [{ clients: { known: [{ clientId: 'a' }] } }, 'it needs "redirectUris"'],
    [{ enterprise: { issuers: ['https://id.example'] } }, '"enterprise.subject" must be'],
    [{ enterprise: { issuers: ['http://id.example'], subject() {} } }, 'Use HTTPS'],
    [{ consent: { switchAccount: 'javascript:a' } }, '"consent.switchAccount" must be'],
    [{ store: { get() {} } }, 'get, set, swap and delete'],
    [{ idleMs: 60_000 }, '"idleMs" must be more'],
    [{ clients: { known: [KNOWN, KNOWN] } }, 'listed twice'],
    [
      { clients: { known: [{ ...KNOWN, clientSecret: undefined }] } },
      '"clientSecret" is undefined',
    ],
    [{ clients: { known: [{ ...KNOWN, redirectUris: ['http://a.example'] }] } }, 'not on loopback'],
  ])('in oauthServer is named (case %#)', (changes, message) => {
    expect(() => oauthServer({ ...GOOD, ...changes })).toThrow(message);
  });

  it.each([
    [{ subject: undefined }, 'which accounts get in'],
    [{ issuer: undefined }, '"issuer" or "endpoints"'],
    [{ issuer: 'http://id.example' }, 'Use HTTPS'],
    [{ params: { state: 'a' } }, "can't set state"],
    [{ scopes: ['email'] }, 'must include openid'],
  ])('in upstream is named (case %#)', (changes, message) => {
    expect(() => upstream({ ...PROVIDER, ...changes })).toThrow(message);
  });

  it.each([
    [{ secret: undefined }, {}, 'needs a "secret"'],
    [{ secret: undefined }, {}, 'that variable is not set'],
    [{}, { store: 'package.json/store' }, "can't be written"],
    [{ backplane: sharedBackplane }, { store: 'folder' }, 'serves one machine'],
  ])('fails the boot (case %#)', async (module, oauth, message) => {
    const options = { secret: SECRET, auth: oauthServer({ ...GOOD, ...oauth }), ...module };
    await expect(startApp({ options })).rejects.toThrow(message);
  });

  it('is to have two such servers on one origin', async () => {
    const imports = ['a', 'b'].map((id) =>
      McpModule.forRoot({
        id,
        name: id,
        version: '1',
        path: id,
        include: [],
        secret: SECRET,
        auth: oauthServer({ ...GOOD, resource: `https://app.example/${id}` }),
      }),
    );
    await expect(startApp({ options: false, imports })).rejects.toThrow('one issuer');
  });

  it('is to use McpOAuth with no oauthServer', async () => {
    const { app, close } = await startApp();
    await expect(app.get(McpOAuth).grants('a').finally(close)).rejects.toThrow('auth: oauthServer');
  });
});

it.each([
  ['http://localhost:3000/mcp', [expect.stringContaining('to http://localhost:3000/api/mcp.')]],
  ['http://localhost:3000/api/mcp', []],
  ['http://localhost:3000', []],
  ['https://app.example/mcp', []],
])(
  'warns if hosts would refuse the resource %s under a global prefix',
  async (resource, warnings) => {
    const { logs, close } = await startApp({
      options: { secret: SECRET, auth: oauthServer({ ...GOOD, resource }) },
      configure: (app) => app.setGlobalPrefix('api'),
    });
    await close();
    expect(logs.filter((line) => line.includes('auth.resource'))).toEqual(warnings);
  },
);

it('takes its URLs and a __Host- cookie from "resource", behind a proxy that ends TLS', async () => {
  const clients = { known: [KNOWN], documents: false };
  const site = await startSite({ oauth: { resource: GOOD.resource, path: '/id/', clients } });
  const headers = { 'x-forwarded-host': 'other.example', 'x-forwarded-proto': 'http' };
  const metadata = await fetch(`${site.origin}/.well-known/oauth-authorization-server`, {
    headers,
  });
  expect(await metadata.json()).toMatchObject({
    issuer: 'https://app.example',
    token_endpoint: 'https://app.example/id/token',
    client_id_metadata_document_supported: false,
  });
  const url = new RawHost(site).authorizeUrl().replace('/oauth/', '/id/');
  const page = await new Visitor().fetch(url, { headers });
  expect(page.next!.href).toMatch(/^https:\/\/app\.example\/login\/mcp\?request=/);
  expect(page.headers.get('set-cookie')).toMatch(
    /^__Host-.*; Path=\/;.* HttpOnly; SameSite=Lax; Secure$/,
  );
  await site.stop();
});

it('gives up on a body that comes too slowly, and closes its connection', async () => {
  const auth = oauthServer(GOOD);
  const { origin, close } = await startApp({
    options: { secret: SECRET, auth, limits: { transferMs: 50 } },
  });
  const headers = { 'content-type': 'application/json', connection: 'keep-alive' };
  const slow = request(`${origin}/oauth/register`, { method: 'POST', headers });
  slow.write('{');
  const [response] = await once(slow, 'response');
  const body = await json(response).finally(() => slow.destroy());
  await close();
  expect([response.statusCode, response.headers.connection, body]).toEqual([
    408,
    'close',
    { error: 'invalid_request', error_description: 'The body came too slowly.' },
  ]);
});

it("runs ahead of the app's middleware, and behind parsers that were there before Nest", async () => {
  const httpAdapter = new ExpressAdapter(express().use(express.json(), express.urlencoded()));
  const configure = (app) => app.use('/oauth', (_request, response) => response.sendStatus(403));
  const site = await startSite({ app: { httpAdapter, configure } });
  const host = new RawHost(site, (await register(site, {})).client_id);
  expect((await host.call(await host.logIn())).status).toBe(200);
  await site.stop();
}, 120_000);
