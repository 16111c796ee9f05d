import { ADAPTERS, ERAS } from '../../../support/app.js';
import { http } from '../../../support/wire.js';
import { Desk } from '../desk.fixture.js';
import { refusal, useApp } from '../use-app.js';

const TRUSTED = 'https://app.example.com';

describe.each(ADAPTERS)('origins, on %s', (adapter) => {
  const app = useApp({ adapter, providers: [Desk] });
  const fenced = useApp({
    adapter,
    providers: [Desk],
    options: { allowedOrigins: [TRUSTED], allowedHosts: ['127.0.0.1', 'api.example.com:8443'] },
  });

  it('answers a preflight from an allowed origin, and no other', async () => {
    const asked = 'content-type, authorization, mcp-param-region';
    const preflight = async (origin) =>
      (
        await http(fenced.url, {
          method: 'OPTIONS',
          headers: {
            origin,
            'access-control-request-method': 'POST',
            'access-control-request-headers': asked,
          },
        })
      ).whole();
    expect(await preflight(TRUSTED)).toMatchObject({
      status: 204,
      headers: {
        'access-control-allow-origin': TRUSTED,
        'access-control-allow-headers': asked,
        'access-control-allow-methods': 'GET, POST, DELETE',
      },
    });
    const foreign = await preflight('https://other.example.com');
    expect([foreign.status, foreign.headers['access-control-allow-origin']]).toEqual([
      403,
      undefined,
    ]);
  });

  describe('with authorization', () => {
    const auth = {
      resource: 'https://example.com/mcp',
      authorizationServers: [TRUSTED],
      verifier: () => undefined,
    };
    const guarded = useApp({ adapter, options: { auth } }, { handshake: false });

    it('answers a preflight before it asks for a token, and a GET 401 before 405', async () => {
      const headers = { origin: 'http://localhost:6274', 'access-control-request-method': 'POST' };
      expect((await http(guarded.url, { method: 'OPTIONS', headers })).status).toBe(204);
      expect((await (await http(guarded.url, { method: 'GET' })).whole()).status).toBe(401);
    });
  });

  describe.each(ERAS)('in the %s era', (era) => {
    const echo = (text, headers, target = app) => target[era].call('echo', { text }, { headers });

    it.each(['https://other.example.com', 'null', 'http://localhost.example.com', ''])(
      'the origin %j is 403',
      async (origin) => {
        for (const target of [app, fenced]) {
          expect(await echo('foreign', { origin }, target)).toMatchObject(
            refusal(403, -32600, 'allowedOrigins'),
          );
          expect(target.app.get(Desk).calls).not.toContain('foreign');
        }
      },
    );

    it('an origin is not allowed for equalling Host, and Host is checked only against allowedHosts', async () => {
      const host = 'other.example.com';
      expect((await echo('a', { host, origin: `http://${host}` })).status).toBe(403);
      expect((await echo('a', { host })).status).toBe(200);
      expect(await echo('a', { host }, fenced)).toMatchObject(refusal(403, -32600, 'allowedHosts'));
      expect((await echo('a', { host: 'api.example.com:8443' }, fenced)).status).toBe(200);
      expect((await echo('a', { host: 'api.example.com:1' }, fenced)).status).toBe(403);
    });

    it("an allowed origin may read the protocol's headers; localhost is one by default only", async () => {
      const local = { origin: 'http://localhost:6274' };
      expect((await echo('a', local)).status).toBe(200);
      expect((await echo('a', local, fenced)).status).toBe(403);
      expect((await echo('a', { origin: TRUSTED }, fenced)).headers).toMatchObject({
        'access-control-allow-origin': TRUSTED,
        'access-control-expose-headers': expect.stringContaining(
          'Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate',
        ),
      });
    });
  });
});
