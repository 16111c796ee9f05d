import {
  Controller,
  Get,
  Inject,
  type Provider,
  Query,
  Redirect,
  Req,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import { McpContext, type McpModuleOptions, McpTool } from 'nest-mcp-server';
import { McpOAuth, oauthServer, type OAuthServerOptions } from 'nest-mcp-server/oauth';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { createServer, request as forward, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { type Adapter, type AppSetup, type RunningApp, startApp } from '../../support/app.js';

export const SECRET = 'the secret of the tests of the OAuth server';

class CookieGuard {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const [, id] = /\buser=(\w+)/.exec(request.headers.cookie ?? '') ?? [];
    if (!id) throw new UnauthorizedException();
    request.user = { id };
    return true;
  }
}

@Controller()
class LoginController {
  constructor(@Inject(McpOAuth) private readonly oauth: McpOAuth) {}

  @UseGuards(CookieGuard)
  @Get('login/mcp')
  @Redirect()
  async login(@Query('request') id: string, @Req() request) {
    return { url: await this.oauth.signIn(id, request.user.id) };
  }
}

class Orders {
  constructor(@Inject(McpOAuth) private readonly oauth: McpOAuth) {}

  @McpTool({ description: 'Names the caller.', toolset: 'account', scopes: ['orders:read'] })
  whoami(ctx: McpContext) {
    const { subject, tenant, scopes, user } = ctx.principal!;
    return JSON.stringify({ subject, tenant, scopes, user });
  }

  @McpTool({ description: 'Places an order.', scopes: ['orders:write'] })
  place() {
    return 'placed';
  }

  @McpTool({ description: 'Gives the upstream token.' })
  upstream(ctx: McpContext) {
    return this.oauth.upstreamToken(ctx.principal!);
  }
}

/** A plain HTTP server on a free loopback port. */
export async function listen(listener?: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { server, origin, stop: () => server.close().closeAllConnections() };
}

export interface SiteSetup {
  /** One replica for each. */
  adapters?: Adapter[];
  prefix?: string;
  oauth?: Partial<OAuthServerOptions> | ((origin: string) => Partial<OAuthServerOptions>);
  /** Called for each replica, at each start. */
  module?: () => Partial<McpModuleOptions>;
  /** Beside the tools. */
  providers?: Provider[];
  app?: AppSetup;
}

export type Site = Awaited<ReturnType<typeof startSite>>;

/** An app with a login, behind a proxy that sends each request to the next of its replicas. */
export async function startSite(setup: SiteSetup = {}) {
  const { adapters = ['express'], prefix = '' } = setup;
  const folder = await mkdtemp(join(tmpdir(), 'oauth-'));
  const replicas: RunningApp[] = [];
  let turn = 0;
  const proxy = await listen((request, response) => {
    const { origin } = replicas[turn++ % replicas.length]!;
    const { method, headers } = request;
    const onward = forward(origin + request.url, { method, headers, agent: false }, (answer) => {
      response.writeHead(answer.statusCode!, answer.headers).flushHeaders();
      pipeline(answer, response, () => {});
    });
    request.pipe(onward.on('error', () => response.headersSent || response.destroy()));
  });
  const { origin } = proxy;
  const oauth = typeof setup.oauth === 'function' ? setup.oauth(origin) : setup.oauth;
  const resource = oauth?.resource ?? `${origin}${prefix}/mcp`;
  /** What `findUser` gives or throws. A test may change it. */
  const users = new Map<string, any>();

  async function start(changes: Partial<McpModuleOptions> = {}) {
    for (const adapter of adapters) {
      const module = setup.module?.();
      const auth = oauthServer({
        resource,
        scopes: ['orders:read'],
        login: `${prefix}/login/mcp`,
        findUser(id) {
          const found = users.has(id) ? users.get(id) : { user: { id } };
          return found instanceof Error ? Promise.reject(found) : found;
        },
        store: module?.backplane ? undefined : folder,
        ...oauth,
      });
      const options = { secret: SECRET, auth, onListen() {}, ...module, ...changes };
      const replica = await startApp({
        adapter,
        options,
        controllers: [LoginController],
        providers: [Orders, ...(setup.providers ?? [])],
        configure: (app) => prefix && app.setGlobalPrefix(prefix),
        ...setup.app,
      });
      replicas.push(replica);
    }
  }
  const close = () => Promise.all(replicas.splice(0).map((replica) => replica.close()));

  await start();
  return {
    origin,
    resource,
    url: `${origin}${prefix}/mcp`,
    folder,
    users,
    replicas,
    get oauth() {
      return replicas[0]!.app.get(McpOAuth, { strict: false });
    },
    get logs() {
      return replicas.flatMap(({ logs }) => logs);
    },
    restart: (changes?: Partial<McpModuleOptions>) => close().then(() => start(changes)),
    async stop() {
      proxy.stop();
      await close();
      await rm(folder, { recursive: true });
    },
  };
}

/** Moves the clock on, until the mocks are restored. */
export function advance(ms: number) {
  const now = jest.isMockFunction(Date.now) ? Date.now.getMockImplementation()! : Date.now;
  jest.spyOn(Date, 'now').mockImplementation(() => now() + ms);
}
