import { Controller, ForbiddenException, Get, Req, UnauthorizedException } from '@nestjs/common';
import { PassportStrategy } from '@nestjs/passport';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { decodeJwt, SignJWT, UnsecuredJWT } from 'jose';
import { passportJwtSecret } from 'jwks-rsa';
import { passportVerifier } from 'nest-mcp-server/passport';
import passport from 'passport';
import { ExtractJwt, Strategy } from 'passport-jwt';
import { secondsFromNow } from '../../support/issuer.js';
import { anIssuer, answerWith, logged } from './fixtures.js';

class JwtStrategy extends PassportStrategy(Strategy, 'jwt') {
  constructor({ url, jwksUri }) {
    super({
      jwtFromRequest: ExtractJwt.fromAuthHeaderAsBearerToken(),
      secretOrKeyProvider: passportJwtSecret({ jwksUri }),
      issuer: url,
      algorithms: ['ES256'],
    });
  }

  validate(claims) {
    if (claims.sub === 'banned') throw new ForbiddenException('Banned');
    if (claims.sub === 'unlucky') throw new Error('The database is down');
    return claims.sub === 'deleted' ? null : [{ id: claims.sub }, claims];
  }
}

const toPrincipal = (user, { info }) => ({ subject: user.id, scopes: [], audience: info.aud });
const verify = passportVerifier('jwt', toPrincipal);

const alice = {
  subject: 'alice',
  scopes: [],
  audience: 'https://mcp.example/mcp',
  user: { id: 'alice' },
};

const bearing = (token) => ({
  method: 'POST',
  url: '/mcp',
  headers: { authorization: `Bearer ${token}` },
});
const check = (token, verifier = verify) => verifier(token, bearing(token));

let issuer;

beforeEach(async () => {
  issuer = await anIssuer();
  new JwtStrategy(issuer);
});

describe('passportVerifier', () => {
  it.each([ExpressAdapter, FastifyAdapter])('takes the requests of %p', async (Adapter) => {
    @Controller()
    class WhoController {
      @Get()
      async who(@Req() request) {
        return { principal: await verify(request.headers.authorization.slice(7), request) };
      }
    }
    const module = await Test.createTestingModule({ controllers: [WhoController] }).compile();
    const app = module.createNestApplication(new Adapter());
    await app.listen(0, '127.0.0.1');
    try {
      const ask = async (token) =>
        (await fetch(await app.getUrl(), { headers: bearing(token).headers })).json();
      expect(await ask(await issuer.sign())).toEqual({ principal: alice });
      expect(await ask('nonsense')).toEqual({});
    } finally {
      await app.close();
    }
  });

  it('leaves req.user for the module to set', async () => {
    const token = await issuer.sign();
    const request = bearing(token);
    expect(await verify(token, request)).toEqual(alice);
    expect(request.user).toBeUndefined();
  });

  it('lets toPrincipal see the call, give another user, or refuse', async () => {
    const token = await issuer.sign();
    const own = { subject: 'a', scopes: [], user: { name: 'Alice' } };
    const describeUser = jest.fn().mockResolvedValueOnce(own).mockResolvedValueOnce(undefined);
    const verifier = passportVerifier('jwt', describeUser);
    expect(await check(token, verifier)).toEqual(own);
    expect(await check(token, verifier)).toBeUndefined();
    expect(describeUser.mock.lastCall).toMatchObject([
      { id: 'alice' },
      { token, info: decodeJwt(token), request: bearing(token) },
    ]);
  });

  it('keeps concurrent callers apart', async () => {
    const subjects = Array.from({ length: 20 }, (_, n) => `user-${n}`);
    const principals = await Promise.all(
      subjects.map(async (sub) => check(await issuer.sign({ sub }))),
    );
    expect(principals.map(({ user }) => user.id)).toEqual(subjects);
  });

  it.each([
    ['has expired', () => issuer.sign({ exp: secondsFromNow(-1) })],
    ['is not yet valid', () => issuer.sign({ nbf: secondsFromNow(60) })],
    ['is from another issuer', () => issuer.sign({ iss: 'other' })],
    ['names an unknown key', () => issuer.sign({}, { kid: 'other' })],
    ['validate() finds no user for', () => issuer.sign({ sub: 'deleted' })],
    ['is unsigned', async () => new UnsecuredJWT(decodeJwt(await issuer.sign())).encode()],
    ['has a short signature', async () => (await issuer.sign()).slice(0, -8)],
    [
      'has claims that are not JSON',
      async () => (await issuer.sign({}, { typ: 'JWT' })).split('.').with(1, 'bm8').join('.'),
    ],
    [
      'is HS256 keyed with the public key',
      async () => {
        const [{ kid, publicKey }] = issuer.keys;
        return new SignJWT(decodeJwt(await issuer.sign()))
          .setProtectedHeader({ alg: 'HS256', kid })
          .sign(new TextEncoder().encode(publicKey.export({ type: 'spki', format: 'pem' })));
      },
    ],
  ])('refuses a token that %s', async (_, token) => {
    expect(await check(await token())).toBeUndefined();
  });

  it('passes on what validate() throws', async () => {
    await expect(check(await issuer.sign({ sub: 'banned' }))).rejects.toThrow(ForbiddenException);
    await expect(check(await issuer.sign({ sub: 'unlucky' }))).rejects.toThrow('database is down');
  });

  it.each([
    ['is down', () => issuer.close()],
    ['answers 500', () => (issuer.intercept = answerWith(500))],
    ['has no keys', () => (issuer.keys = [])],
  ])('cannot check a token while the issuer %s', async (_, fail) => {
    const token = await issuer.sign();
    await fail();
    await expect(check(token)).rejects.toThrow('strategy "jwt" could not check the token');
  });

  it('names a strategy that does not exist', async () => {
    await expect(check('token', passportVerifier('jtw', toPrincipal))).rejects.toThrow(
      'no Passport strategy is named "jtw"',
    );
  });

  it('needs both of its arguments', () => {
    expect(() => passportVerifier('jwt')).toThrow("needs a strategy's name and a function");
    expect(() => passportVerifier('', toPrincipal)).toThrow("needs a strategy's name");
  });
});

describe('any other strategy', () => {
  function checkWith(act) {
    passport.use('custom', {
      authenticate() {
        act(this);
      },
    });
    return check('token', passportVerifier('custom', toPrincipal));
  }

  it('gives a principal when it succeeds', async () => {
    const succeed = (strategy) => strategy.success({ id: 'alice' }, { aud: alice.audience });
    expect(await checkWith(succeed)).toEqual(alice);
  });

  it.each([
    ['fails', (strategy) => strategy.fail('Bearer error="invalid_token"')],
    ['stands aside', (strategy) => strategy.pass()],
    ['redirects', (strategy) => strategy.redirect('/login')],
  ])('refuses the token when it %s', async (_, act) => {
    expect(await checkWith(act)).toBeUndefined();
  });

  it.each([
    [503, 'could not check'],
    [new Error('No keys', { cause: { code: 'ECONNRESET' } }), 'could not check'],
    [new UnauthorizedException('Unknown tenant'), 'Unknown tenant'],
  ])('throws when it fails with %p', async (failure, message) => {
    await expect(checkWith((strategy) => strategy.fail(failure))).rejects.toThrow(message);
  });
});

it('logs why the strategy, or the function that makes the principal, refused a token', async () => {
  await check(await issuer.sign({ exp: secondsFromNow(-60) }));
  await check(await issuer.sign({ sub: 'deleted' }));
  await check(
    await issuer.sign(),
    passportVerifier('jwt', () => undefined),
  );
  expect(logged).toEqual(
    ['jwt expired', 'no user', 'its principal refused'].map((cause) =>
      expect.stringContaining(cause),
    ),
  );
});
