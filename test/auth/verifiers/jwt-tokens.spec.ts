import { Logger } from '@nestjs/common';
import fc from 'fast-check';
import { decodeJwt, SignJWT, UnsecuredJWT } from 'jose';
import { jwtVerifier } from 'nest-mcp-server/jwt';
import { secondsFromNow } from '../../support/issuer.js';
import { advanceClock, anIssuer, logged, request } from './fixtures.js';

let issuer;
let verify;

beforeEach(async () => {
  issuer = await anIssuer();
  verify = jwtVerifier({ issuer: issuer.url });
});

const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url');

describe('jwtVerifier', () => {
  it.each(['RS256', 'PS256', 'ES256', 'EdDSA'])('reads a token signed with %s', async (alg) => {
    const signer = await anIssuer({ alg });
    const exp = secondsFromNow(60);
    const token = await signer.sign({ exp, scope: 'read  write', client_id: 'cli' });
    expect(await jwtVerifier({ issuer: signer.url })(token, request)).toEqual({
      subject: 'alice',
      scopes: ['read', 'write'],
      audience: 'https://mcp.example/mcp',
      expiresAt: new Date(exp * 1000),
      issuer: signer.url,
      clientId: 'cli',
      claims: decodeJwt(token),
    });
  });

  it.each([
    [
      { azp: 'web', aud: ['a', 'b'] },
      { clientId: 'web', audience: ['a', 'b'], scopes: [] },
    ],
    [
      { appid: 'app', scp: 'a b' },
      { clientId: 'app', scopes: ['a', 'b'] },
    ],
    [
      { cid: 'app', scp: ['a', 'b'] },
      { clientId: 'app', scopes: ['a', 'b'] },
    ],
    [
      { scope: 7, aud: [7] },
      { scopes: [], audience: undefined },
    ],
    [{ exp: 1e20 }, { expiresAt: new Date(8.64e15) }],
  ])('reads the claims %j', async (claims, expected) => {
    expect(await verify(await issuer.sign(claims), request)).toMatchObject(expected);
  });

  it('allows for an issuer whose clock is a little ahead', async () => {
    const token = await issuer.sign({ nbf: secondsFromNow(4) });
    expect(await verify(token, request)).toBeDefined();
  });

  it.each([
    ['has expired', () => ({ exp: secondsFromNow(-60) }), 'it has expired'],
    ['has only just expired', () => ({ exp: secondsFromNow(0) }), 'it has expired'],
    ['is not yet valid', () => ({ nbf: secondsFromNow(60) }), '"nbf" is not acceptable'],
    ['has no expiry', () => ({ exp: undefined }), '"exp" is missing'],
    ['has no subject', () => ({ sub: undefined }), '"sub" is missing'],
    ['has no issuer', () => ({ iss: undefined }), 'not a JWT with an "iss"'],
    ['is of another issuer', () => ({ iss: 'a\nb\u2028' }), 'from "a\\nb\\u2028", which'],
    ['is bound to a key', () => ({ cnf: { jkt: 'thumbprint' } }), 'bound to a key'],
    ['is an ID token', () => ({ typ: 'ID' }), 'not an access token'],
    ['is a refresh token', () => ({ token_use: 'refresh' }), 'not an access token'],
    ['is an ID token by its hash', () => ({ at_hash: 'abc' }), 'marks an ID token'],
  ])('refuses a token that %s, and logs why', async (_, claims, cause) => {
    expect(await verify(await issuer.sign(claims()), request)).toBeUndefined();
    expect(logged).toEqual([expect.stringContaining(cause)]);
  });

  it('refuses a token that has an empty subject', async () => {
    expect(await verify(await issuer.sign({ sub: '' }), request)).toBeUndefined();
  });

  it('refuses alg none', async () => {
    const token = new UnsecuredJWT(decodeJwt(await issuer.sign())).encode();
    expect(await verify(token, request)).toBeUndefined();
    expect(logged).toEqual(['Refused a token: its algorithm is not an asymmetric one.']);
  });

  it('refuses HS256 keyed with the public key', async () => {
    const rsa = await anIssuer({ alg: 'RS256' });
    const [{ kid, publicKey }] = rsa.keys;
    const token = await new SignJWT(decodeJwt(await rsa.sign()))
      .setProtectedHeader({ alg: 'HS256', kid })
      .sign(new TextEncoder().encode(publicKey.export({ type: 'spki', format: 'pem' })));
    expect(await jwtVerifier({ issuer: rsa.url })(token, request)).toBeUndefined();
  });

  it('refuses altered claims, even after it has seen the signature', async () => {
    const token = await issuer.sign();
    await verify(token, request);
    const altered = token.split('.').with(1, encode({ ...decodeJwt(token), sub: 'root' }));
    expect(await verify(altered.join('.'), request)).toBeUndefined();
    expect(logged).toEqual([expect.stringContaining("none of its issuer's keys verifies it")]);
  });

  it('never contacts an issuer or a key URL that only the token names', async () => {
    const other = await anIssuer();
    const posing = await other.sign({ iss: issuer.url }, { jku: other.jwksUri });
    expect(await verify(await other.sign(), request)).toBeUndefined();
    expect(await verify(posing, request)).toBeUndefined();
    expect(other.requests).toEqual([]);
  });

  it("trusts several issuers, but none for another's tokens", async () => {
    const other = await anIssuer();
    const both = jwtVerifier({ issuer: [issuer.url, other.url] });
    expect(await both(await issuer.sign(), request)).toMatchObject({ issuer: issuer.url });
    expect(await both(await other.sign(), request)).toMatchObject({ issuer: other.url });
    expect(await both(await other.sign({ iss: issuer.url }), request)).toBeUndefined();
  });

  it('refuses an issuer that differs by a final slash, and says so once', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation();
    const token = await issuer.sign({ iss: `${issuer.url}/` });
    expect(await verify(token, request)).toBeUndefined();
    expect(await verify(token, request)).toBeUndefined();
    expect(warn.mock.calls).toEqual([[expect.stringContaining('by a final slash')]]);
  });

  it('refuses any garbled token without throwing', async () => {
    const parts = (await issuer.sign()).split('.');
    const field = fc.constantFrom('alg', 'kid', 'crit', 'b64', 'typ', 'jwk');
    const header = fc
      .dictionary(field, fc.oneof(fc.jsonValue(), fc.constant(['b64'])), { maxKeys: 3 })
      .map((fields) => encode({ alg: 'ES256', ...fields }));
    const garbage = fc.oneof(header, fc.jsonValue().map(encode), fc.string({ unit: 'binary' }));
    await fc.assert(
      fc.asyncProperty(fc.nat(2), garbage, async (index, part) => {
        expect(await verify(parts.with(index, part).join('.'), request)).toBeUndefined();
      }),
      {
        numRuns: Number(process.env.FUZZ_RUNS ?? 200),
        seed: Number(process.env.FUZZ_SEED ?? 7519),
      },
    );
  });
});

describe('a token seen before', () => {
  it('is answered synchronously, until it expires', async () => {
    const token = await issuer.sign({ exp: secondsFromNow(60) });
    const principal = await verify(token, request);
    expect(verify(token, request)).toEqual(principal);
    advanceClock(60_000);
    expect(await verify(token, request)).toBeUndefined();
  });

  it('is verified again once newer tokens have filled the cache', async () => {
    verify = jwtVerifier({ issuer: issuer.url, cacheSize: 2 });
    const tokens = await Promise.all([issuer.sign(), issuer.sign(), issuer.sign()]);
    for (const token of tokens) await verify(token, request);
    const answers = tokens.map((token) => verify(token, request));
    expect(answers.map((answer) => answer instanceof Promise)).toEqual([true, false, false]);
    expect(await answers[0]).toMatchObject({ subject: 'alice' });
  });

  it("can't be changed by one request for the next", async () => {
    const toPrincipal = ({ realm }) => ({ user: { admin: false, roles: realm.roles } });
    verify = jwtVerifier({ issuer: issuer.url, toPrincipal });
    const token = await issuer.sign({ scope: 'read', aud: ['a'], realm: { roles: ['staff'] } });
    const first = await verify(token, request);
    const before = JSON.stringify(first);

    first.subject = 'root';
    first.user.admin = true;
    first.expiresAt.setFullYear(3000);
    for (const list of [first.scopes, first.audience, first.user.roles]) {
      expect(() => list.push('admin')).toThrow('not extensible');
    }
    expect(JSON.stringify(verify(token, request))).toBe(before);
  });
});

describe('toPrincipal', () => {
  it('changes the fields that it gives, and no others', async () => {
    const toPrincipal = (claims, { principal }) => ({
      tenant: claims.tid,
      scopes: [...principal.scopes, ...claims.roles],
      expiresAt: undefined,
    });
    const token = await issuer.sign({ tid: 'acme', scp: 'read', roles: ['admin'] });
    expect(await jwtVerifier({ issuer: issuer.url, toPrincipal })(token, request)).toEqual({
      ...(await verify(token, request)),
      tenant: 'acme',
      scopes: ['read', 'admin'],
    });
  });

  it('may be async, and may refuse a token that it accepted before', async () => {
    const toPrincipal = jest.fn().mockResolvedValueOnce({}).mockResolvedValueOnce(undefined);
    verify = jwtVerifier({ issuer: issuer.url, toPrincipal });
    const token = await issuer.sign();
    expect(await verify(token, request)).toMatchObject({ subject: 'alice' });
    expect(await verify(token, request)).toBeUndefined();
    expect(toPrincipal.mock.lastCall[1]).toMatchObject({ token, request });
  });
});
