import { Controller, Get, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { McpModule, McpTool } from 'nest-mcp-server';
import { createTestClient } from 'nest-mcp-server/testing';
import { ClsModule, ClsServiceManager, InjectableProxy } from 'nestjs-cls';
import { AsyncLocalStorage } from 'node:async_hooks';
import { MemoryBackplane } from '../../../libs/mcp/src/core/backplane/memory-backplane.js';
import { instanceDecorator } from '../../install/app/instrument.js';
import { textOf, Wire } from '../../support/wire.js';

function createApp(metadata, options = {}) {
  const mcp = McpModule.forRoot({ name: 'test', version: '1.0.0', ...options });
  @Module({ ...metadata, imports: [mcp, ...(metadata.imports ?? [])] })
  class AppModule {}
  const instrument = { instanceDecorator };
  return NestFactory.create(AppModule, { logger: false, abortOnError: false, instrument });
}

describe('an app whose providers are proxies, by the option "instrument"', () => {
  it("serves a provider's tool and a route's", async () => {
    @Injectable()
    class Stock {
      @McpTool()
      count() {
        return 3;
      }
    }
    @Controller('notes')
    class Notes {
      @McpTool()
      @Get()
      notes() {
        return ['Shopping'];
      }
    }
    const app = await createApp({ providers: [Stock], controllers: [Notes] });

    try {
      const client = await createTestClient(app);

      expect((await client.callTool('count')).text).toBe('3');
      expect((await client.callTool('notes')).text).toBe('["Shopping"]');
    } finally {
      await app.close();
    }
  });

  class Report {
    @McpTool({ task: 'required' }) report() {}
  }
  class Tenancy {
    readonly storage = new AsyncLocalStorage();
  }

  it.each([
    ['tenants', { provide: 'tenants', useValue: new AsyncLocalStorage() }],
    ['Tenancy', Tenancy],
  ])('fails the boot if a queued task would lose the store of %s', async (name, provider) => {
    const backplane = Object.assign(new MemoryBackplane(2 ** 20), { shared: true });
    const tasks = { backplane, start: jest.fn() };
    const options = { tasks, secret: 's'.repeat(32) };
    const app = await createApp({ providers: [Report, provider] }, options);

    await expect(app.init()).rejects.toThrow(new RegExp(`Report\\.report.*${name}.*"around`));
  });

  it('keeps what the middleware of nestjs-cls set, beside a proxy that needs a request', async () => {
    @InjectableProxy({ strict: true })
    class CurrentUser {}
    class Tenant {
      @McpTool() tenant() {
        return ClsServiceManager.getClsService().get('tenant');
      }
    }
    const middleware = { mount: true, setup: (cls) => cls.set('tenant', 'acme') };
    const cls = ClsModule.forRoot({ middleware, guard: { mount: true } });
    const imports = [cls, ClsModule.forFeature(CurrentUser)];
    const app = await createApp({ imports, providers: [Tenant] });

    try {
      await app.listen(0, '127.0.0.1');
      const { result } = await new Wire(`${await app.getUrl()}/mcp`, 'modern').call('tenant');

      expect(textOf(result)).toBe('acme');
    } finally {
      await app.close();
    }
  });
});
