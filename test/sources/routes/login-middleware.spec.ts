import { Controller, Get, Injectable, Module, Post, UnauthorizedException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { McpModule, McpTool, McpTools } from 'nest-mcp-server';
import { as, auth } from '../../auth/tokens.js';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { CardLogin, LibraryModule } from './library.fixture.js';
import { binding, mark, trace } from './middleware.fixture.js';
import { rest } from './rest.js';

const login = () => {
  throw new UnauthorizedException();
};

@McpTools()
@Controller()
class PagesController {
  @Get('home')
  home() {}

  @Post(':slug')
  save() {}
}

@Injectable()
class ClockService {
  @McpTool({ description: 'Tells the time.' })
  now() {}
}

describe.each(ADAPTERS)('an app that logs users in by middleware, on %s', (adapter) => {
  let app: RunningApp;
  afterEach(() => app.close());

  const statusOf = async (name: string, headers: object, args = {}) =>
    (await new Wire(app.url, 'modern').call(name, args, { headers })).status;

  it('has the log name the option when that middleware refuses a verified caller', async () => {
    app = await startApp({ adapter, imports: [LibraryModule], options: { auth: auth() } });
    // The endpoint's own 401 is no reason for a warning.
    expect(await statusOf('books_find_all', {})).toBe(401);
    expect(await statusOf('books_find_all', as('ann'))).toBe(401);
    expect(app.logs.join('\n')).toMatch(
      /middleware answered 401 for "books_find_all".*"auth.credentials".*"auth.replacesMiddleware"/,
    );
  });

  it('lets a login for all routes refuse the endpoint itself when the options do not name it', async () => {
    app = await startApp({
      adapter,
      imports: [binding((consumer) => consumer.apply(login).forRoutes('*'))],
      providers: [ClockService],
      options: { auth: auth() },
    });
    expect((await rest(app, 'GET /mcp/other')).status).toBe(401);
    expect(await statusOf('now', as('ann'))).toBe(401);
  });

  it('skips it for a verified caller alone, who still faces the guards', async () => {
    const options = { auth: auth({ anonymous: true, replacesMiddleware: [CardLogin] }) };
    app = await startApp({ adapter, imports: [LibraryModule], options });
    expect({
      verified: await statusOf('books_remove', as('staff'), { id: 1 }),
      lacksRole: await statusOf('books_remove', as('ann'), { id: 1 }),
      anonymous: await statusOf('books_find_all', {}),
      excluded: await statusOf('books_anything', {}),
      restWithToken: (await rest(app, 'GET /books', undefined, as('ann'))).status,
      restWithCard: (await rest(app, 'GET /books', undefined, { 'x-card': 'ann' })).status,
    }).toEqual({
      verified: 200,
      lacksRole: 403,
      anonymous: 401,
      excluded: 200,
      restWithToken: 401,
      restWithCard: 200,
    });
  });

  it('skips a login for all routes on the endpoint, and on no other URL', async () => {
    app = await startApp({
      adapter,
      imports: [binding((consumer) => consumer.apply(login, mark('other')).forRoutes('*'))],
      controllers: [PagesController],
      providers: [ClockService],
      options: { auth: auth({ anonymous: true, replacesMiddleware: [login] }) },
    });
    trace.length = 0;
    expect(await statusOf('pages_home', as('ann'))).toBe(200);
    expect(trace).toEqual(['other: POST /mcp', 'other: GET /home']);
    expect([await statusOf('now', as('ann')), await statusOf('pages_home', {})]).toEqual([
      200, 401,
    ]);
    expect(await statusOf('pages_save', {}, { slug: 'other' })).toBe(401);
    const { result } = await new Wire(app.url, 'modern').call('pages_save', { slug: 'mcp' });
    expect([result.isError, textOf(result)]).toEqual([
      true,
      expect.stringContaining('another route'),
    ]);
    // Fastify's router minds letter case, and so takes the last of these to the app's own route.
    const paths = ['/mcp2', '/mcp/x', ...(adapter === 'fastify' ? ['/MCP'] : [])];
    for (const path of paths) expect((await rest(app, `POST ${path}`, {})).status).toBe(401);
  });
});

// NestFactory puts Fastify's middleware ahead of every module's hooks, which a testing module does not.
it("skips it on an endpoint with a parameter, but not on a route that takes one of that path's URLs", async () => {
  @Controller('users')
  class UsersController {
    @Post(':tenant')
    save() {}
  }
  @Module({
    imports: [
      McpModule.forRoot({
        name: 'test',
        version: '1.0.0',
        path: ':tenant/mcp',
        auth: auth({ replacesMiddleware: [login] }),
      }),
      binding((consumer) => consumer.apply(login).forRoutes('*')),
    ],
    controllers: [UsersController],
    providers: [ClockService],
  })
  class AppModule {}
  const app = await NestFactory.create(AppModule, new FastifyAdapter(), { logger: false });
  await app.listen(0, '127.0.0.1');
  const origin = await app.getUrl();
  const statusAt = async (path: string) =>
    (await new Wire(origin + path, 'modern').call('now', {}, { headers: as('ann') })).status;
  const statuses = [await statusAt('/acme/mcp'), await statusAt('/users/mcp')];
  const metadata = await http(`${origin}/.well-known/oauth-protected-resource/mcp`, {
    method: 'GET',
  });
  metadata.raw.resume();
  await app.close();
  expect(statuses).toEqual([200, 401]);
  expect(metadata.status).toBe(200);
});
