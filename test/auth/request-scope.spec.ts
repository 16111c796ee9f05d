import { Injectable, Module, RequestMethod, UseGuards, VersioningType } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { McpContext, McpTool } from 'nest-mcp-server';
import { ClsModule, ClsService } from 'nestjs-cls';
import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { Agent, request as httpRequest } from 'node:http';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../support/app.js';
import { http, textOf, Wire } from '../support/wire.js';
import {
  BadlyGuarded,
  built,
  Durable,
  Scoped,
  SCOPED_GUARD,
  Singleton,
  Transient,
  Unbuildable,
  Visitor,
} from './request-scope.fixture.js';
import { as, auth, valueOf } from './tokens.js';

const storage = new AsyncLocalStorage<string>();

async function visitInBatch(url: string) {
  const { headers } = new Wire(url, 'legacy', { headers: as('alice') });
  const body = ['a', 'b'].map((word) => ({
    jsonrpc: '2.0',
    id: word,
    method: 'tools/call',
    params: { name: 'visit', arguments: { word } },
  }));
  return (await (await http(url, { headers, body })).whole()).body;
}

describe.each(ADAPTERS)('request scope, on %s', (adapter) => {
  let app: RunningApp;
  beforeAll(async () => {
    const providers = [
      Visitor,
      Scoped,
      Transient,
      Durable,
      Singleton,
      Unbuildable,
      BadlyGuarded,
      SCOPED_GUARD,
    ];
    app = await startApp({ adapter, options: { auth: auth() }, providers });
  });
  afterAll(() => app.close());

  describe.each(ERAS)('in the %s era', (era) => {
    const wire = (subject = 'alice', tenant?) =>
      new Wire(app.url, era, { headers: as(subject, [], { tenant }) });

    it("is one for a call's guard, pipe, interceptor and handler, and new for the next", async () => {
      const first = valueOf(await wire().call('visit', { word: 'a' }));
      expect(first).toEqual({
        id: built,
        interceptor: built,
        met: ['guard', 'pipe'],
        subject: 'alice',
        body: { word: 'a' },
      });
      expect(valueOf(await wire().call('visit', { word: 'b' })).id).toBe(first.id + 1);
    });

    it('reaches a "complete" method', async () => {
      const params = {
        ref: { type: 'ref/prompt', name: 'greet' },
        argument: { name: 'name', value: '' },
      };
      expect(
        (await wire('bob').request('completion/complete', params)).result.completion.values,
      ).toEqual(['bob']);
    });

    it('runs a request-scoped APP_GUARD for a singleton and for a list', async () => {
      expect((await wire('mallory').call('singleton')).status).toBe(403);
      expect((await wire('mallory').request('tools/list')).status).toBe(403);
      expect(valueOf(await wire().call('singleton'))).toBe(app.app.get(Singleton).id);
    });

    it('builds a transient provider for each call', async () => {
      expect(valueOf(await wire().call('transient'))).toBeLessThan(
        valueOf(await wire().call('transient')),
      );
    });

    it('builds a durable provider once for each tenant', async () => {
      const north = valueOf(await wire('alice', 'north').call('durable'));
      const south = valueOf(await wire('alice', 'south').call('durable'));
      expect([north.payload, south.payload]).toEqual([{ tenant: 'north' }, { tenant: 'south' }]);
      expect(valueOf(await wire('bob', 'north').call('durable'))).toEqual(north);
    });

    it('masks a provider or a guard that cannot be built', async () => {
      expect(textOf((await wire().call('unbuildable')).result)).toMatch(
        /^The request failed on the server/,
      );
      expect(await wire().call('badlyGuarded')).toMatchObject({
        status: 500,
        error: { message: expect.stringContaining('Reference') },
      });
    });
  });

  it('is apart for each member of a batch', async () => {
    const replies = await visitInBatch(app.url);
    expect(replies.map(({ result }) => JSON.parse(textOf(result)))).toMatchObject([
      { met: ['guard', 'pipe'], body: { word: 'a' } },
      { met: ['guard', 'pipe'], body: { word: 'b' } },
    ]);
  });

  /** Starts an app, and checks what a tool gives in each era. */
  async function expectFrom(setup, name: string, expected) {
    const options = { ignoredArguments: 'silent', ...setup.options };
    const own = await startApp({ adapter, ...setup, options });
    try {
      for (const era of ERAS) {
        const wire = new Wire(own.url, era, { headers: { 'x-tenant': era } });
        expect(valueOf(await wire.call(name, { word: 'x'.repeat(100_000) }))).toMatchObject(
          expected(era),
        );
      }
    } finally {
      await own.close();
    }
  }

  class Stored {
    @McpTool()
    stored(ctx: McpContext) {
      return { store: storage.getStore(), name: ctx.name };
    }
  }

  @Injectable()
  class Tenant {
    constructor(private readonly cls: ClsService) {}
    @McpTool()
    tenant() {
      return { tenant: this.cls.get('tenant') };
    }
  }

  const using = (middleware, route: any = '{*path}') => {
    @Module({ providers: [Visitor], exports: [Visitor] })
    class MiddlewareModule {
      configure(consumer) {
        consumer.apply(middleware).forRoutes(route);
      }
    }
    return [MiddlewareModule];
  };

  @Injectable()
  class Greeter {
    constructor(private readonly visitor: Visitor) {}
    use(_request, _response, next) {
      this.visitor.met.push('middleware');
      next();
    }
  }

  it('is shared with request-scoped middleware', () => {
    const setup = { imports: using(Greeter), providers: [Scoped, SCOPED_GUARD] };
    return expectFrom(setup, 'visit', () => ({ met: ['middleware', 'guard', 'pipe'] }));
  });

  it("refuses a batch, whose members can't share the scope of middleware", async () => {
    const own = await startApp({ adapter, imports: using(Greeter), providers: [Scoped] });
    const replies = await visitInBatch(own.url);
    await own.close();
    const error = { message: expect.stringContaining('one request at a time') };
    expect(replies).toMatchObject([{ error }, { error }]);
  });

  const versioned = (nest) =>
    nest.enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
  it.each([
    ['no prefix', '/mcp', () => {}],
    ['versioning', '/mcp', versioned],
    ['a prefix', '/api/mcp', (nest) => nest.setGlobalPrefix('api')],
    [
      'a prefix that excludes it',
      '/mcp',
      (nest) => versioned(nest.setGlobalPrefix('api', { exclude: ['mcp'] })),
    ],
    [
      'a prefix that excludes its POST',
      '/mcp',
      (nest) =>
        nest.setGlobalPrefix('api', { exclude: [{ path: 'mcp', method: RequestMethod.POST }] }),
    ],
  ])("keeps a middleware's AsyncLocalStorage under %s", (_name, path, configure) => {
    const imports = using((request, _response, next) =>
      storage.run(request.headers['x-tenant'], next),
    );
    return expectFrom({ imports, providers: [Stored], path, configure }, 'stored', (store) => ({
      store,
    }));
  });

  it("keeps the context of nestjs-cls's middleware, outside the global prefix too", () => {
    const setup = (cls, { headers }) => cls.set('tenant', headers['x-tenant']);
    const imports = [ClsModule.forRoot({ middleware: { mount: true, setup } })];
    const configure = (nest) => nest.setGlobalPrefix('api', { exclude: ['mcp'] });
    return expectFrom({ imports, configure, providers: [Tenant] }, 'tenant', (tenant) => ({
      tenant,
    }));
  });

  it('keeps the AsyncLocalStorage of "around"', () => {
    const around = (ctx, next) => storage.run(ctx.request.headers['x-tenant'], next);
    return expectFrom({ options: { around }, providers: [Stored] }, 'stored', (store) => ({
      store,
    }));
  });

  it.each([
    ['alone', []],
    ['beside a request-scoped guard', [Visitor, SCOPED_GUARD]],
  ])("keeps the context that nestjs-cls's guard enters, %s", (_name, others) => {
    const setup = (cls, context) =>
      cls.set('tenant', context.switchToHttp().getRequest().headers['x-tenant']);
    const imports = [ClsModule.forRoot({ guard: { mount: true, setup } })];
    const options = { decorators: [UseGuards({ canActivate: async () => true })] };
    return expectFrom({ imports, options, providers: [Tenant, ...others] }, 'tenant', (tenant) => ({
      tenant,
    }));
  });

  it('keeps what a guard enters from the next request on the connection', async () => {
    const found = [];
    const canActivate = () => (found.push(storage.getStore()), storage.enterWith('earlier'), true);
    const own = await startApp({
      adapter,
      providers: [{ provide: APP_GUARD, useValue: { canActivate } }],
    });
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    for (let count = 0; count < 3; count++) {
      const [response] = await once(httpRequest(own.url, { agent }).end(), 'response');
      await response.toArray();
    }
    agent.destroy();
    await own.close();
    expect(found).toEqual([undefined, undefined, undefined]);
  });
});
