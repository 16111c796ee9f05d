import { jwtVerifier } from 'nest-mcp-server/jwt';
import { advanceClock, anIssuer, answerWith, expectUnchecked, request } from './fixtures.js';

const alice = expect.objectContaining({ subject: 'alice' });

let issuer;
let verify;

beforeEach(async () => {
  issuer = await anIssuer();
  verify = jwtVerifier({ issuer: issuer.url });
});

const keyFetches = () => issuer.requests.filter((path) => path === '/jwks').length;

describe('discovery', () => {
  it.each([
    ['oidc', ''],
    ['oidc', '/'],
    ['oidc', '/realms/shop'],
    ['oauth', ''],
    ['oauth', '/tenant/v2.0'],
  ])('finds %s metadata for the path %j', async (discovery, path) => {
    issuer = await anIssuer({ discovery, path });
    expect(await jwtVerifier({ issuer: issuer.url })(await issuer.sign(), request)).toEqual(alice);
  });

  it('is skipped with jwksUri, and the issuer may then be any name', async () => {
    verify = jwtVerifier({ issuer: 'shop', jwksUri: issuer.jwksUri });
    expect(await verify(await issuer.sign({ iss: 'shop' }), request)).toEqual(alice);
    expect(issuer.requests).toEqual(['/jwks']);
  });

  it('does not believe metadata that names another issuer', async () => {
    const other = await anIssuer();
    issuer.intercept = answerWith(200, { issuer: other.url, jwks_uri: other.jwksUri });
    await expectUnchecked(verify, await other.sign({ iss: issuer.url }), /is for the issuer/);
    expect(other.requests).toEqual([]);
  });

  it('does not take keys from a URL that is not HTTPS', async () => {
    issuer.intercept = answerWith(200, { issuer: issuer.url, jwks_uri: 'data:,{"keys":[]}' });
    await expectUnchecked(verify, await issuer.sign(), /"jwks_uri" must be a URL that starts/);
  });

  it('does not let an HTTPS issuer name keys on plain HTTP, even on loopback', async () => {
    const iss = 'https://127.0.0.1:1';
    const token = await issuer.sign({ iss });
    const fetching = jest
      .spyOn(globalThis, 'fetch')
      .mockImplementation(async () => Response.json({ issuer: iss, jwks_uri: issuer.url }));
    await expectUnchecked(jwtVerifier({ issuer: iss }), token, /"jwks_uri" must be HTTPS/);
    expect(fetching.mock.calls.map(([url]) => new URL(url as URL).origin)).not.toContain(
      issuer.url,
    );
    fetching.mockRestore();
  });

  it('follows no redirect', async () => {
    const other = await anIssuer();
    issuer.intercept = answerWith(302, '', { location: other.jwksUri });
    await expectUnchecked(verify, await issuer.sign(), /status 302/);
    expect(other.requests).toEqual([]);
  });

  it('is tried once in a cooldown while it fails, and then recovers', async () => {
    const token = await issuer.sign();
    issuer.intercept = answerWith(500);
    await Promise.all([1, 2, 3].map(() => expectUnchecked(verify, token, /discovery failed/)));
    await expectUnchecked(verify, token, /status 500/);
    expect(issuer.requests).toEqual([...new Set(issuer.requests)]);

    issuer.intercept = undefined;
    advanceClock(5000);
    expect(await verify(token, request)).toEqual(alice);
  });
});

describe('keys', () => {
  it('are fetched once for many tokens', async () => {
    const tokens = await Promise.all(Array.from({ length: 20 }, () => issuer.sign()));
    const principals = await Promise.all(tokens.map((token) => verify(token, request)));
    expect(principals).toEqual(tokens.map(() => alice));
    expect(keyFetches()).toBe(1);
  });

  it('are fetched again for a new key, and the old one still works', async () => {
    const old = await issuer.sign();
    await verify(old, request);
    issuer.rotate();
    advanceClock(5000);
    expect(await verify(await issuer.sign(), request)).toEqual(alice);
    expect(await verify(old, request)).toEqual(alice);
    expect(keyFetches()).toBe(2);
  });

  it('are fetched once in a cooldown, however many unknown ones are named', async () => {
    await verify(await issuer.sign(), request);
    advanceClock(5000);
    for (const kid of ['a', 'b', 'c']) {
      expect(await verify(await issuer.sign({}, { kid }), request)).toBeUndefined();
    }
    expect(keyFetches()).toBe(2);
  });

  it('are each tried for a token that names none', async () => {
    const stranger = await anIssuer();
    const token = await issuer.sign({}, { kid: undefined });
    const forged = await stranger.sign({ iss: issuer.url }, { kid: undefined });
    issuer.rotate();
    expect(await verify(token, request)).toEqual(alice);
    expect(await verify(forged, request)).toBeUndefined();
  });

  it('stop working within cacheMs of being withdrawn, even for a token seen before', async () => {
    const token = await issuer.sign();
    await verify(token, request);
    issuer.rotate({ withdraw: true });
    advanceClock(300_000);
    expect(await verify(token, request)).toBeUndefined();
  });

  it('stop working as soon as the withdrawal is seen', async () => {
    const token = await issuer.sign();
    await verify(token, request);
    issuer.rotate({ withdraw: true });
    advanceClock(5000);
    await verify(await issuer.sign(), request);
    expect(await verify(token, request)).toBeUndefined();
  });
});

describe('a token cannot be checked', () => {
  it('when the issuer is down', async () => {
    await issuer.close();
    await expectUnchecked(verify, await issuer.sign(), /Could not get the keys.*ECONNREFUSED/);
  });

  it.each([
    ['never come', () => undefined, /did not answer within "timeoutMs"/],
    ['stop half way', (_, response) => response.write('{'), /did not answer within "timeoutMs"/],
  ])('when the keys %s', async (_, intercept, message) => {
    issuer.intercept = intercept;
    verify = jwtVerifier({ issuer: issuer.url, jwksUri: issuer.jwksUri, timeoutMs: 50 });
    await expectUnchecked(verify, await issuer.sign(), message);
  });

  it.each([
    ['a page', '<html>', /not a JSON object/],
    ['another document', { keys: 'none' }, /not a JSON Web Key Set/],
    ['too large', ' '.repeat(2 ** 20 + 1), /over 1 MiB/],
  ])('when the keys are %s', async (_, body, message) => {
    issuer.intercept = answerWith(200, body);
    verify = jwtVerifier({ issuer: issuer.url, jwksUri: issuer.jwksUri });
    await expectUnchecked(verify, await issuer.sign(), message);
  });

  it('when the published key is a private one', async () => {
    const [{ kid, privateKey }] = issuer.keys;
    issuer.intercept = answerWith(200, {
      keys: [{ ...privateKey.export({ format: 'jwk' }), kid }],
    });
    verify = jwtVerifier({ issuer: issuer.url, jwksUri: issuer.jwksUri });
    await expectUnchecked(verify, await issuer.sign(), /is unusable/);
  });

  it('in an outage, once its key is unknown or too old', async () => {
    await verify(await issuer.sign(), request);
    issuer.intercept = answerWith(503);
    advanceClock(5000);
    await expectUnchecked(verify, await issuer.sign({}, { kid: 'new' }), /status 503/);
    const token = await issuer.sign();
    expect(await verify(token, request)).toEqual(alice);
    advanceClock(300_000);
    await expectUnchecked(verify, token, /status 503/);
  });
});

describe('options', () => {
  it.each([
    [{ issuer: undefined }, '"issuer" must be a string that is not empty'],
    [{ issuer: [] }, '"issuer" must name at least one issuer'],
    [{ issuer: 'login.example' }, '"issuer" must be a URL that starts with https://'],
    [{ issuer: 'http://login.example' }, 'Use HTTPS, or set "allowHttp"'],
    [{ jwksUri: 'http://127.0.0.1.example/keys' }, 'Use HTTPS, or set "allowHttp"'],
    [{ jwksUri: 'https://a:b@login.example' }, '"jwksUri" must have no user name or password'],
    [{ allowHttp: 'false' }, 'jwtVerifier: "allowHttp" must be true or false'],
    [{ toPrinciple: () => undefined }, 'jwtVerifier: "toPrinciple" is not an option'],
    [{ audience: 'api' }, 'jwtVerifier: "audience" is not an option'],
    [{ cacheMs: NaN }, '"cacheMs" must be a whole number from 0'],
    [{ timeoutMs: 0 }, '"timeoutMs" must be a whole number from 1'],
  ])('%j is refused at once', (options, message) => {
    expect(() => jwtVerifier({ issuer: 'https://login.example', ...options })).toThrow(message);
  });

  it('allow plain HTTP when asked', () => {
    expect(() => jwtVerifier({ issuer: 'http://login.example', allowHttp: true })).not.toThrow();
  });
});
