import {
  Controller,
  Delete,
  ForbiddenException,
  Get,
  Injectable,
  Param,
  Req,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { AuthGuard } from '@nestjs/passport';
import { McpContext, McpInput, McpTool, McpTools } from 'nest-mcp-server';
import { createTestClient } from 'nest-mcp-server/testing';
import { binding } from '../sources/routes/middleware.fixture.js';
import { dataOf, rest } from '../sources/routes/rest.js';
import { ADAPTERS, type RunningApp, startApp } from '../support/app.js';
import { textOf, Wire } from '../support/wire.js';
import { as, auth } from './tokens.js';

const OWNERS = { a: 'ann', b: 'bob' };
const sessionOf = (subject: string) => `session-0123456789-${subject}`;
const seen: any[] = [];

/** Logs in by a cookie. */
@Injectable()
class Login {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    seen.push({ ...request.headers });
    const id = /^sid=session-0123456789-(\w+)$/.exec(request.headers.cookie ?? '')?.[1];
    if (!id) throw new UnauthorizedException();
    request.user = { id };
    context.switchToHttp().getResponse().header('Set-Cookie', 'sid=renewed');
    return true;
  }
}

/** Logs in and authorizes in one, as the guards of real apps do. */
@Injectable()
class Owner extends Login {
  override async canActivate(context) {
    if (!super.canActivate(context)) return false;
    const { params, body, user } = context.switchToHttp().getRequest();
    return OWNERS[params.id ?? body.id] === user.id;
  }
}

@Injectable()
class AnnOnly extends Login {
  override canActivate(context) {
    return super.canActivate(context) && context.switchToHttp().getRequest().user.id === 'ann';
  }
}

@McpTools()
@Controller('shares')
class SharesController {
  @Delete(':id')
  @UseGuards(Owner)
  remove(@Param('id') id: string) {
    return { id };
  }

  @Get('audit')
  @UseGuards(AnnOnly)
  audit() {}

  @Get('debug')
  debug(@Req() { headers, user }) {
    return { cookie: headers.cookie, authorization: headers.authorization, user };
  }

  @Get('broken')
  broken(@Req() { headers }) {
    throw new ForbiddenException(`Not with ${headers.cookie}`);
  }
}

@Injectable()
class ShareTools {
  @McpTool()
  @UseGuards(Owner)
  rename(@McpInput('id') id: string) {
    return { id };
  }

  @McpTool()
  inspect(ctx: McpContext) {
    const { headers, cookies, raw = ctx.request }: any = ctx.request;
    const views = JSON.stringify([headers, raw.headers, raw.rawHeaders, raw.headersDistinct]);
    return { authorization: /bearer/i.exec(views)?.[0], isOwn: cookies.sid === sessionOf('ann') };
  }

  @McpTool()
  crash(ctx: McpContext) {
    throw new Error(`Failed with ${String(ctx.request?.headers.cookie)}`);
  }
}

const setup = { controllers: [SharesController], providers: [ShareTools] };
let app: RunningApp;
afterEach(() => app.close());
beforeEach(() => void (seen.length = 0));

const call = (subject: string, name: string, args = {}) =>
  new Wire(app.url, 'modern').call(name, args, {
    headers: { ...as(subject, [], { user: { id: subject } }), cookie: `sid=${sessionOf('bob')}` },
  });

describe.each(ADAPTERS)('with auth.credentials on %s', (adapter) => {
  const credentials = jest.fn(async ({ subject }) => ({ Cookie: `sid=${sessionOf(subject)}` }));
  const start = async (options = {}, more = {}) => {
    app = await startApp({
      adapter,
      ...setup,
      options: { auth: auth({ credentials }), ...options },
      ...more,
    });
  };

  it.each(['shares_remove', 'rename'])("the app's own guard decides on %s", async (name) => {
    await start();
    expect(dataOf(await call('ann', name, { id: 'a' }))).toEqual({ id: 'a' });
    expect((await call('ann', name, { id: 'b' })).status).toBe(403);
    expect(seen.map(({ authorization, cookie }) => [authorization, cookie])).toEqual(
      Array.from({ length: 2 }, () => [undefined, `sid=${sessionOf('ann')}`]),
    );
  });

  it("a handler sees the app's credential, and a route no user that REST would lack", async () => {
    await start();
    expect(dataOf(await call('ann', 'inspect'))).toEqual({ isOwn: true });
    expect(dataOf(await call('ann', 'shares_debug'))).toEqual({ cookie: 'sid=[token]' });
  });

  it('the credential reaches neither the client nor the log', async () => {
    await start();
    const names = ['shares_remove', 'rename', 'shares_broken', 'crash'];
    const answers = await Promise.all(
      names.map((name) => call('ann', name, name.includes('re') ? { id: 'a' } : {})),
    );
    const told = JSON.stringify(answers.map(({ headers, body }) => [headers, body]));
    expect(told).toContain('Not with sid=[token]');
    expect(app.logs.join('\n')).toContain('Failed with sid=[token]');
    expect(told + app.logs.join('\n')).not.toMatch(/session-0123456789|renewed/);
  });

  it('a global login guard and listGuards see it too, and the app is asked once for a list', async () => {
    await start(
      { listGuards: [AnnOnly] },
      { providers: [{ provide: APP_GUARD, useClass: Login }] },
    );
    const namesFor = async (subject: string) => {
      const { result } = await new Wire(app.url, 'modern', { headers: as(subject) }).request(
        'tools/list',
      );
      return result.tools.map(({ name }) => name);
    };
    credentials.mockClear();
    expect(await namesFor('ann')).toContain('shares_audit');
    expect(await namesFor('bob')).toEqual(['shares_remove', 'shares_debug', 'shares_broken']);
    expect(credentials).toHaveBeenCalledTimes(2);
  });

  it('a login for all routes is skipped on the endpoint alone', async () => {
    const login = ({ headers }, response, next) =>
      headers.cookie === `sid=${sessionOf('ann')}` ? next() : response.writeHead(401).end();
    const imports = [binding((consumer) => consumer.apply(login).forRoutes('*'))];
    await start({ auth: auth({ credentials, replacesMiddleware: [login] }) }, { imports });
    expect([
      (await call('ann', 'shares_debug')).status,
      (await call('bob', 'shares_debug')).status,
    ]).toEqual([200, 401]);
  });

  it('a test client with a principal gets it too', async () => {
    await start();
    const client = await createTestClient(app.server, { principal: { subject: 'bob' } });
    expect((await client.callTool('shares_remove', { id: 'b' })).text).toBe('{"id":"b"}');
    await expect(client.callTool('rename', { id: 'a' })).rejects.toMatchObject({ status: 403 });
  });

  it.each([
    [undefined, 'no header'],
    [{ cookie: Promise.resolve('a') }, 'Is an "await" missing?'],
    [{ cookie: 'a\r\nx-admin: 1' }, 'no line of text'],
  ])('nothing runs if it gives %j', async (given, cause) => {
    await start({ auth: auth({ credentials: () => given }) });
    const answers = [
      await call('bob', 'shares_remove', { id: 'b' }),
      await call('bob', 'rename', { id: 'b' }),
    ];
    expect([answers.map(({ status }) => status), seen]).toEqual([[500, 500], []]);
    expect(app.logs.join('\n')).toContain(cause);
  });
});

describe.each(ADAPTERS)('a subclass of a replaced guard, on %s', (adapter) => {
  const callAs = (subject: string, name: string, args = {}) =>
    new Wire(app.url, 'modern').call(name, args, {
      headers: as(subject, [], { user: { id: subject } }),
    });

  it.each(['shares_remove', 'rename'])(
    'keeps its own check on %s, and REST keeps the login',
    async (name) => {
      app = await startApp({
        adapter,
        ...setup,
        options: { auth: auth({ replacesGuards: [Login] }) },
      });
      expect(dataOf(await callAs('ann', name, { id: 'a' }))).toEqual({ id: 'a' });
      expect((await callAs('bob', name, { id: 'a' })).status).toBe(403);
      expect((await rest(app, 'DELETE /shares/a', undefined, as('ann'))).status).toBe(401);
    },
  );

  it('keeps a check in handleRequest, and is not replaced if it changes the login in another way', async () => {
    class JwtGuard extends AuthGuard('jwt') {}
    class AdminGuard extends JwtGuard {
      override handleRequest(_error, user) {
        if (user.id !== 'ann') throw new ForbiddenException('Admins only');
        return user;
      }
    }
    class RoleLogin {
      role = 'user';
      canActivate() {
        return this.role === 'user';
      }
    }
    class StaffLogin extends RoleLogin {
      override role = 'staff';
      override canActivate() {
        return super.canActivate();
      }
    }
    @McpTools({ prefix: '' })
    @Controller()
    class Desk {
      @Get('admin') @UseGuards(AdminGuard) admin() {}
      @Get('staff') @UseGuards(StaffLogin) staff() {}
    }
    const options = { auth: auth({ replacesGuards: [JwtGuard, RoleLogin] }) };
    app = await startApp({ adapter, controllers: [Desk], options });
    expect(textOf((await callAs('ann', 'admin')).result)).toContain('succeeded');
    expect((await callAs('bob', 'admin')).error.message).toBe('Admins only');
    expect((await callAs('ann', 'staff')).status).toBe(403);
  });
});
