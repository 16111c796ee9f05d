import { randomUUID } from 'node:crypto';
import { jwtVerifier } from 'nest-mcp-server/jwt';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../support/app.js';
import { connect, officialClient } from '../support/clients.js';
import { deferred } from '../support/deferred.js';
import { startIssuer } from '../support/issuer.js';
import { textOf, Wire } from '../support/wire.js';
import {
  configure,
  database,
  JwtAuthGuard,
  logIn,
  NotesModule,
  userFrom,
} from './real-app.fixture.js';
import { auth, bearing, challengeOf, METADATA_URL, valueOf } from './tokens.js';

let issuer;
beforeAll(async () => {
  issuer = await startIssuer({ alg: 'ES256' });
});
afterAll(() => issuer.close());

const verifier = () =>
  jwtVerifier({ issuer: issuer.url, toPrincipal: (claims) => ({ user: userFrom(claims) }) });

const MODES = {
  'its own login guard': { options: () => ({}), sign: logIn },
  '"auth" in place of that guard': {
    options: () => ({ auth: auth({ verifier: verifier(), replacesGuards: [JwtAuthGuard] }) }),
    sign: (claims) => issuer.sign(claims),
  },
};

/** What the app's routes answer to a round of good and bad requests. */
async function restTranscript({ origin }: RunningApp) {
  const alice = bearing(await logIn({ sub: 'alice', tenant: 'acme' }));
  const outsider = bearing(await issuer.sign());
  const transcript = [];
  for (const [path, headers, body] of [
    ['/health', {}],
    ['/1', {}],
    ['/1', outsider],
    ['/1', alice],
    ['/2', alice],
    ['/purge', alice, {}],
    ['', alice, { text: 'hello' }],
    ['', alice, { text: 'hello', extra: 1 }],
    ['', alice, { text: 'x'.repeat(200_000) }],
  ] as [string, object, object?][]) {
    const response = await fetch(`${origin}/api/v1/notes${path}`, {
      headers: { 'content-type': 'application/json', 'x-request-id': 'r1', ...headers },
      ...(body && { method: 'POST', body: JSON.stringify(body) }),
    });
    const text = (await response.text()).replace(/"instance":"[^"]+"/, '');
    transcript.push({ status: response.status, text, headers: [...response.headers.keys()] });
  }
  return transcript;
}

describe.each(ADAPTERS)('a real app, on %s', (adapter) => {
  const start = (options) =>
    startApp({ adapter, options, imports: [NotesModule], configure, path: '/api/mcp' });

  let withoutMcp;
  beforeAll(async () => {
    const app = await start(false);
    withoutMcp = await restTranscript(app);
    await app.close();
  });

  describe.each(Object.entries(MODES))('with %s', (mode, { options, sign }) => {
    const hasAuth = mode.includes('"auth"');
    let app: RunningApp;
    beforeAll(async () => {
      app = await start(options());
    });
    afterAll(() => app.close());

    it('answers on its routes as it does without the module', async () => {
      expect(withoutMcp.slice(0, 8).map(({ status }) => status)).toEqual([
        200, 401, 401, 200, 404, 403, 201, 400,
      ]);
      expect(await restTranscript(app)).toEqual(withoutMcp);
    });

    describe.each(ERAS)('in the %s era', (era) => {
      const signIn = async (claims = {}) => {
        const headers = bearing(await sign({ sub: randomUUID(), tenant: 'acme', ...claims }));
        return Wire.connect(app.url, era, { headers });
      };

      it('gives the official client its user, tenant and request id, with no envelope', async () => {
        const token = await sign({ sub: 'alice', tenant: 'acme' });
        const headers = { ...bearing(token), 'x-request-id': 'r7' };
        const client = await connect(officialClient(era), app.url, { requestInit: { headers } });
        const result = await client.callTool({ name: 'add', arguments: { text: 'hi' } });
        expect(JSON.parse(textOf(result))).toMatchObject({
          text: 'hi',
          author: 'alice',
          tenant: 'acme',
          requestId: 'r7',
        });
        const { contents } = await client.readResource({ uri: 'notes://1' });
        expect(contents).toMatchObject([{ text: 'A note of acme' }]);
        await client.close();
      });

      it('shows not even its tool list without a login', async () => {
        const guest = new Wire(app.url, era);
        for (const response of [
          await guest.request('tools/list'),
          await guest.call('add'),
          await guest.call('absent'),
        ]) {
          expect(response).toMatchObject({
            status: 401,
            body: { jsonrpc: '2.0', error: { code: -32600 } },
          });
          expect(challengeOf(response)).toEqual(hasAuth ? { resource_metadata: METADATA_URL } : {});
        }
      });

      it('refuses the token of the other login', async () => {
        const token = await (hasAuth ? logIn({ sub: 'alice' }) : issuer.sign());
        expect(
          (await new Wire(app.url, era, { headers: bearing(token) }).call('search')).status,
        ).toBe(401);
      });

      it('leaves @Public() to the login guard', async () => {
        expect((await new Wire(app.url, era).call('health')).status).toBe(hasAuth ? 401 : 200);
        expect(textOf((await (await signIn()).call('health')).result)).toBe('up');
      });

      it('applies the roles guard', async () => {
        const refused = await (await signIn()).call('purge');
        expect([refused.status, challengeOf(refused)]).toEqual([403, undefined]);
        const admin = await signIn({ roles: ['admin'] });
        expect(textOf((await admin.call('purge')).result)).toBe('purged');
      });

      it('throttles each tool for each caller', async () => {
        const [eager, other] = [await signIn(), await signIn()];
        expect((await eager.call('search')).headers['x-ratelimit-remaining']).toBe('1');
        expect((await eager.call('search')).status).toBe(200);
        const refused = await eager.call('search');
        expect(refused).toMatchObject({
          status: 429,
          error: { message: '{"failed":429}' },
        });
        expect(Number(refused.headers['retry-after'])).toBeGreaterThan(500);
        expect((await eager.call('health')).status).toBe(200);
        expect((await other.call('search')).status).toBe(200);
      });

      it("words its own failures for the model, and the app's as the catch-all filter does", async () => {
        const wire = await signIn();
        const { result } = await wire.call('add', { text: 'x'.repeat(21) });
        expect([result.isError, textOf(result)]).toEqual([true, expect.stringContaining('text')]);
        const { error } = await wire.request('resources/read', { uri: 'notes://2' });
        expect(error).toMatchObject({
          code: -32602,
          message: 'Resource not found: "notes://2". {"failed":404}',
        });
      });

      if (era === 'modern') return;

      it('ties a session to its user', async () => {
        const { session } = await signIn();
        const headers = { 'mcp-session-id': session };
        expect((await (await signIn()).call('search', {}, { headers })).status).toBe(404);
      });
    });

    // It is the dearest test, so each adapter takes one of the two logins.
    if (hasAuth === (adapter === 'express')) return;

    it('keeps 500 interleaved calls of 50 callers apart', async () => {
      // No call goes on until all are inside the handler, and then the last goes first.
      const waiting = [];
      const roundTrip = jest.spyOn(database, 'roundTrip').mockImplementation(() => {
        const { promise, resolve } = deferred();
        if (waiting.unshift(resolve) === 500) for (const release of waiting) release();
        return promise;
      });
      const callers = await Promise.all(
        Array.from({ length: 50 }, async (_unused, n) => {
          const headers = bearing(await sign({ sub: `user${n}`, tenant: `tenant${n}` }));
          return Wire.connect(app.url, ERAS[n % 2]!, { headers });
        }),
      );
      const instances = await Promise.all(
        Array.from({ length: 500 }, async (_unused, i) => {
          const n = i % 50;
          const headers = { 'x-request-id': `r${i}` };
          const { instance, ...seen } = valueOf(
            await callers[n]!.call('add', { text: `t${i}` }, { headers }),
          );
          const subject = hasAuth ? `user${n}` : undefined;
          expect(seen).toEqual({
            text: `t${i}`,
            author: `user${n}`,
            tenant: `tenant${n}`,
            requestId: `r${i}`,
            subject,
          });
          return instance;
        }),
      ).finally(() => roundTrip.mockRestore());
      expect(new Set(instances).size).toBe(500);
    }, 90_000);
  });

  it('names "replacesGuards" when its login guard turns a verified caller away', async () => {
    const app = await start({ auth: auth({ verifier: verifier() }) });
    const wire = new Wire(app.url, 'modern', { headers: bearing(await issuer.sign()) });
    expect([(await wire.call('search')).status, (await wire.call('search')).status]).toEqual([
      401, 401,
    ]);
    expect(app.logs.filter((line) => line.includes('auth.replacesGuards'))).toEqual([
      expect.stringContaining('401 for "search"'),
    ]);
    await app.close();
  });
});
