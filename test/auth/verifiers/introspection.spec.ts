import { introspectionVerifier } from 'nest-mcp-server/jwt';
import { secondsFromNow } from '../../support/issuer.js';
import {
  advanceClock,
  anIssuer,
  answerWith,
  expectUnchecked,
  logged,
  request,
} from './fixtures.js';

const alice = expect.objectContaining({ subject: 'alice' });

let issuer;
let verify;

const verifierWith = (options) => introspectionVerifier({ ...issuer.introspection, ...options });

beforeEach(async () => {
  issuer = await anIssuer();
  verify = verifierWith({});
});

describe('introspectionVerifier', () => {
  it.each([
    [undefined, true],
    ['client_secret_post', false],
  ])('reads an active token, with authMethod %s', async (authMethod, inHeader) => {
    const exp = secondsFromNow(60);
    const token = issuer.opaque({ exp, scope: 'a b', client_id: 'cli', token_type: 'Bearer' });
    verify = verifierWith({ authMethod, cacheMs: 0 });
    expect(await verify(token, request)).toMatchObject({
      subject: 'alice',
      scopes: ['a', 'b'],
      audience: 'https://mcp.example/mcp',
      expiresAt: new Date(exp * 1000),
      issuer: issuer.url,
      clientId: 'cli',
    });

    issuer.intercept = jest.fn(answerWith(200, { active: false }));
    await verify(token, request);
    expect('authorization' in issuer.intercept.mock.lastCall[0].headers).toBe(inHeader);
  });

  it.each([
    ['is not active', () => ({ active: false })],
    ['has expired', () => ({ exp: secondsFromNow(0) })],
    ['has an unreadable expiry', () => ({ exp: 'soon' })],
    ['is not yet valid', () => ({ nbf: secondsFromNow(60) })],
    ['has no subject', () => ({ sub: undefined, client_id: 'cli' })],
    ['is a refresh token', () => ({ token_type: 'Bearer', token_use: 'refresh_token' })],
    ['is an ID token', () => ({ typ: 'ID' })],
    ['is bound to a key', () => ({ cnf: { jkt: 'thumbprint' } })],
  ])('refuses a token that %s', async (_, claims) => {
    expect(await verify(issuer.opaque(claims()), request)).toBeUndefined();
  });

  it('logs why it refuses a token', async () => {
    await verify('unknown', request);
    await verify(issuer.opaque({ exp: secondsFromNow(0) }), request);
    expect(logged).toEqual([
      'Refused a token: it is not active.',
      'Refused a token: it has expired.',
    ]);
  });

  it('lets toPrincipal name a caller that has no subject', async () => {
    verify = verifierWith({ toPrincipal: (claims) => ({ subject: `client:${claims.client_id}` }) });
    const token = issuer.opaque({ sub: undefined, exp: undefined, client_id: 'cli' });
    expect(await verify(token, request)).toMatchObject({
      subject: 'client:cli',
      expiresAt: undefined,
    });
  });

  it('shares one lookup among concurrent requests, but no principal', async () => {
    const token = issuer.opaque();
    const principals = await Promise.all([1, 2, 3].map(() => verify(token, request)));
    expect(principals).toEqual([alice, alice, alice]);
    expect(new Set(principals).size).toBe(3);
    expect(issuer.requests).toHaveLength(1);
  });

  it('remembers an answer for cacheMs, and then sees a revocation', async () => {
    const token = issuer.opaque();
    await verify(token, request);
    issuer.revoke(token);
    expect(verify(token, request)).toEqual(alice);
    advanceClock(30_000);
    expect(await verify(token, request)).toBeUndefined();
  });

  it("never remembers an answer past the token's expiry", async () => {
    const token = issuer.opaque({ exp: secondsFromNow(20) });
    expect(await verify(token, request)).toEqual(alice);
    advanceClock(20_000);
    expect(await verify(token, request)).toBeUndefined();
  });

  it('remembers cacheSize tokens, and gives unknown ones no room', async () => {
    verify = verifierWith({ cacheSize: 1 });
    const [first, second] = [issuer.opaque(), issuer.opaque()];
    for (const token of [first, second, 'unknown', second]) await verify(token, request);
    expect(issuer.requests).toHaveLength(3);
    await verify(first, request);
    expect(issuer.requests).toHaveLength(4);
  });

  it.each([
    [{ endpoint: 'http://login.example/introspect' }, 'Use HTTPS, or set "allowHttp"'],
    [{ clientId: '' }, '"clientId" must be a string that is not empty'],
    [{ clientSecret: undefined }, '"clientSecret" must be a string that is not empty'],
    [{ authMethod: 'basic' }, '"authMethod" must be "client_secret_basic" or'],
    [{ toPrinciple: () => undefined }, 'introspectionVerifier: "toPrinciple" is not an option'],
    [{ cacheSize: -1 }, '"cacheSize" must be a whole number from 0'],
  ])('refuses the options %j at once', (options, message) => {
    expect(() => verifierWith(options)).toThrow(message);
  });
});

describe('a token cannot be introspected', () => {
  it('when the server is down', async () => {
    await issuer.close();
    await expectUnchecked(verify, issuer.opaque(), /Could not introspect.*ECONNREFUSED/);
  });

  it('when our own credentials are wrong', async () => {
    await expectUnchecked(verifierWith({ clientSecret: 'old' }), issuer.opaque(), /status 401/);
  });

  it('when the server never answers', async () => {
    issuer.intercept = () => undefined;
    await expectUnchecked(verifierWith({ timeoutMs: 50 }), issuer.opaque(), /"timeoutMs"/);
  });

  it('when the server redirects', async () => {
    const other = await anIssuer();
    issuer.intercept = answerWith(307, '', { location: other.introspection.endpoint });
    await expectUnchecked(verify, issuer.opaque(), /status 307/);
    expect(other.requests).toEqual([]);
  });

  it('when the answer is no verdict, and the next request asks again', async () => {
    const token = issuer.opaque();
    issuer.intercept = answerWith(200, `x${token}`);
    await expectUnchecked(verify, token, /not a JSON object/);
    issuer.intercept = answerWith(200, { active: 'false', sub: 'alice' });
    await expectUnchecked(verify, token, /does not say "active"/);
    issuer.intercept = undefined;
    expect(await verify(token, request)).toEqual(alice);
  });
});
