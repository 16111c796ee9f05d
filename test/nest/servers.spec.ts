import { Controller, Get, Inject, Injectable, Module, Scope, UseGuards } from '@nestjs/common';
import {
  getMcpServerToken,
  InjectMcpServer,
  McpContext,
  McpModule,
  McpPrompt,
  McpResource,
  McpServer,
  McpTool,
} from 'nest-mcp-server';
import { z } from 'zod';
import { MemoryBackplane } from '../../libs/mcp/src/core/backplane/memory-backplane.js';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../support/app.js';
import { http, textOf, Wire } from '../support/wire.js';

const WELL_KNOWN = '/.well-known/oauth-protected-resource';
const capabilities = { elicitation: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };

/** Both servers have these, so that only the server tells two requests apart. */
@Injectable()
class Shared {
  @McpTool()
  async ask(ctx: McpContext) {
    return (await ctx.elicit('sure', { message: 'Sure?', schema: z.object({}) })).action;
  }

  @McpTool({ task: 'required' })
  job() {}

  @McpResource({ uri: 'news://{id}' })
  news() {
    return 'News';
  }
}

@Controller('prices')
class Prices {
  @McpTool()
  @Get()
  prices() {
    return 'Prices';
  }
}

@Injectable()
class Admin {
  constructor(@InjectMcpServer('admin') readonly server: McpServer) {}

  @McpTool({ scopes: ['admin'] })
  wipe() {
    return 'Wiped';
  }

  @McpResource({ uri: 'admin://keys' })
  keys() {
    return 'Keys';
  }

  @McpPrompt()
  audit() {
    return 'Audit';
  }
}

@Module({ providers: [Shared] })
class SharedModule {}
@Module({ providers: [Admin] })
class AdminModule {}
@Module({ controllers: [Prices], imports: [AdminModule] })
class PublicModule {}

/** A token is the id of the server that it is for. */
const authFor = (id: string) => ({
  resource: `https://shop.example/${id}`,
  authorizationServers: [`https://${id}.example`],
  verifier: (token: string) => ({
    subject: 'ann',
    scopes: ['admin'],
    audience: `https://shop.example/${token}`,
  }),
});

describe.each(ADAPTERS)('two servers with one name, secret and backplane on %s', (adapter) => {
  let app: RunningApp;
  const PATHS = { shop: '/mcp', admin: '/mcp/admin' };

  beforeAll(async () => {
    const common = {
      name: 'same',
      version: '1.0.0',
      secret: 's'.repeat(32),
      backplane: new MemoryBackplane(2 ** 24),
      onListen() {},
      onSubscribe() {},
    };
    app = await startApp({
      adapter,
      options: false,
      imports: [
        McpModule.forRoot({
          ...common,
          id: 'shop',
          include: [PublicModule, SharedModule],
          auth: authFor('shop'),
        }),
        McpModule.forRootAsync({
          id: 'admin',
          useFactory: () => ({
            ...common,
            path: PATHS.admin,
            include: [AdminModule, SharedModule],
            auth: authFor('admin'),
          }),
        }),
        PublicModule,
        SharedModule,
      ],
    });
  });
  afterAll(() => app.close());

  const serverOf = (id: string): McpServer => app.app.get(getMcpServerToken(id));
  const connect = (id: string, era) =>
    Wire.connect(app.origin + PATHS[id], era, {
      capabilities,
      headers: { authorization: `Bearer ${id}` },
    });
  const toolsOf = async (wire: Wire) =>
    (await wire.request('tools/list')).result.tools.map(({ name }) => name).sort();

  describe.each(ERAS)('in the %s era', (era) => {
    it('each serve the entries of their own modules, without those that these import', async () => {
      const [shop, admin] = [await connect('shop', era), await connect('admin', era)];
      expect(await toolsOf(shop)).toEqual(expect.arrayContaining(['ask', 'prices']));
      expect(await toolsOf(shop)).not.toContain('wipe');
      expect(await toolsOf(admin)).not.toContain('prices');
      expect((await admin.call('prices')).error.code).toBe(-32602);
      for (const [method, params] of [
        ['tools/call', { name: 'wipe' }],
        ['resources/read', { uri: 'admin://keys' }],
        ['prompts/get', { name: 'audit' }],
      ] as const) {
        expect((await admin.request(method, params)).result).toBeDefined();
        expect((await shop.request(method, params)).error).toBeDefined();
      }
    });

    it('keep an entry that was added at run time to themselves', async () => {
      const remove = app.app.get(Admin).server.addTool({ name: 'late' }, () => 'Late');
      const answers = [
        await (await connect('admin', era)).call('late'),
        await (await connect('shop', era)).call('late'),
      ];
      remove();
      expect([textOf(answers[0].result), answers[1].error.code]).toEqual(['Late', -32602]);
    });

    it('tell only their own clients of a change', async () => {
      const shop = await connect('shop', era);
      const uris = ['news://1', 'news://2'];
      const notifications = { toolsListChanged: true, resourceSubscriptions: uris };
      let stream;
      if (era === 'modern') {
        stream = await shop.open('subscriptions/listen', { notifications });
        await stream.next();
      } else {
        for (const uri of uris) await shop.request('resources/subscribe', { uri });
        stream = await shop.get();
      }
      serverOf('admin').notifyListChanged('tools');
      serverOf('admin').notifyResourceUpdated('news://1');
      serverOf('shop').notifyResourceUpdated('news://2');
      expect((await stream.next()).params.uri).toBe('news://2');
      stream.drop();
    });
  });

  it("don't know each other's sessions, and can't end them", async () => {
    const [shop, admin] = [await connect('shop', 'legacy'), await connect('admin', 'legacy')];
    admin.session = shop.session;
    expect((await admin.request('ping')).status).toBe(404);
    expect((await admin.delete()).status).toBe(404);
    expect((await shop.request('ping')).status).toBe(200);
  });

  it("refuse each other's request state", async () => {
    const [shop, admin] = [await connect('shop', 'modern'), await connect('admin', 'modern')];
    const { requestState } = (await shop.call('ask', {})).result;
    const inputResponses = { sure: { action: 'decline' } };
    const retry = { name: 'ask', arguments: {}, requestState, inputResponses };
    expect((await admin.request('tools/call', retry)).error.code).toBe(-32602);
    expect(textOf((await shop.request('tools/call', retry)).result)).toBe('decline');
  });

  it("don't know each other's tasks", async () => {
    const [shop, admin] = [await connect('shop', 'modern'), await connect('admin', 'modern')];
    const { taskId } = (await shop.call('job')).result;
    expect((await admin.request('tasks/get', { taskId })).error.code).toBe(-32602);
    expect((await admin.request('tasks/cancel', { taskId })).error.code).toBe(-32602);
    expect((await shop.request('tasks/get', { taskId })).result.taskId).toBe(taskId);
  });

  it("refuse each other's tokens, and point to their own metadata", async () => {
    const wire = new Wire(app.origin + PATHS.admin, 'modern');
    const { status, headers } = await wire.call(
      'wipe',
      {},
      { headers: { authorization: 'Bearer shop' } },
    );
    expect(status).toBe(401);
    expect(headers['www-authenticate']).toContain(`"https://shop.example${WELL_KNOWN}/admin"`);
  });

  it('each have their own metadata, and leave the bare well-known URL unserved', async () => {
    const get = async (path: string) =>
      (await http(app.origin + WELL_KNOWN + path, { method: 'GET' })).whole();
    for (const [id, path] of [...Object.entries(PATHS), ['shop', '/shop'], ['admin', '/admin']]) {
      const { body } = await get(path);
      expect(body.resource).toBe(`https://shop.example/${id}`);
      expect(body.scopes_supported).toEqual(id === 'admin' ? ['admin'] : undefined);
    }
    expect((await get('')).status).toBe(404);
  });

  it('refuse a bare McpServer that was fetched after the boot', () => {
    expect(() => app.server.notifyListChanged('tools')).toThrow('@InjectMcpServer(id)');
  });
});

describe('the boot of several servers fails', () => {
  @Module({})
  class Empty {}
  const server = (id: string, options = {}) =>
    McpModule.forRoot({ name: id, version: '1', id, path: id, include: [Empty], ...options });
  const boot = (first = {}, second = {}, rest = {}) =>
    startApp({
      options: false,
      imports: [server('a', first), server('b', second), Empty],
      ...rest,
    });

  it.each([
    ['without an id', {}, { id: undefined }, 'each needs its own "id" and an "include"'],
    ['without "include"', {}, { include: undefined }, 'each needs its own "id" and an "include"'],
    ['with one id twice', {}, { id: 'a' }, 'two servers have the "id" "a"'],
    ['with one path twice', { path: undefined }, { path: '/MCP/' }, 'would answer at one URL'],
    ['with paths that overlap', { path: ':org/mcp' }, { path: 'admin/mcp' }, 'at one URL'],
    ['with one resource twice', { auth: authFor('x') }, { auth: authFor('x/') }, '"auth.resource"'],
    ['with a module that is not there', {}, { include: [SharedModule] }, 'names SharedModule'],
  ])('%s', (_title, first, second, why) => expect(boot(first, second)).rejects.toThrow(why));

  @Injectable()
  class ByConstructor {
    constructor(readonly server: McpServer) {}
    canActivate = () => true;
    use() {}
  }
  @Injectable({ scope: Scope.REQUEST })
  class ByProperty {
    @Inject(McpServer) server!: McpServer;
  }
  @Controller()
  @UseGuards(ByConstructor)
  class Guarded {}
  @Module({ imports: [server('a'), server('b'), Empty] })
  class Binding {
    configure = (consumer) => consumer.apply(ByConstructor).forRoutes('x');
  }
  const factory = { provide: 'ByFactory', inject: [McpServer], useFactory: () => 1 };

  it.each([
    ['a provider', 'ByConstructor', { providers: [ByConstructor] }],
    ['a request-scoped property', 'ByProperty', { providers: [ByProperty] }],
    ['a factory', 'ByFactory', { providers: [factory] }],
    ['middleware', 'ByConstructor', { imports: [Binding] }],
    ['a guard', 'ByConstructor', { controllers: [Guarded] }],
  ])('when %s injects a bare McpServer', (_title, name, rest) =>
    expect(boot({}, {}, rest)).rejects.toThrow(`${name} injects a bare McpServer`),
  );
});

describe.each(ADAPTERS)('login middleware that some servers replace, on %s', (adapter) => {
  it('is skipped on their endpoints alone', async () => {
    const login = (_request, response) => response.writeHead(418).end();
    @Module({})
    class Login {
      configure = (consumer) => consumer.apply(login).forRoutes('*');
    }
    const replaced = { a: [login], b: [], c: [login] };
    const servers = Object.entries(replaced).map(([id, replacesMiddleware]) => {
      const auth = { ...authFor(id), replacesMiddleware };
      return McpModule.forRoot({ name: id, version: '1', id, path: id, include: [Login], auth });
    });
    const app = await startApp({ adapter, options: false, imports: [...servers, Login] });
    const statuses = [];
    for (const id of Object.keys(replaced)) {
      const headers = { authorization: `Bearer ${id}` };
      const wire = new Wire(`${app.origin}/${id}`, 'modern', { headers });
      statuses.push((await wire.request('server/discover')).status);
    }
    await app.close();
    expect(statuses).toEqual([200, 418, 200]);
  });
});
