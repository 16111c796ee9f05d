import { Controller, Get, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { McpModule, McpTool } from 'nest-mcp-server';
import { createTestClient } from 'nest-mcp-server/testing';

/** Wraps a provider as @nestjs/observe does, which `nest new` sets up. */
function instanceDecorator(instance) {
  const isPlain = typeof instance === 'object' && instance && !(instance instanceof Map);
  if (!isPlain) return instance;
  return new Proxy(instance, {
    get(target, key) {
      const value = Reflect.get(target, key);
      if (typeof value !== 'function' || key === 'constructor') return value;
      const bound = Object.defineProperty(value.bind(target), 'name', { value: value.name });
      for (const name of Reflect.getMetadataKeys(value)) {
        Reflect.defineMetadata(name, Reflect.getMetadata(name, value), bound);
      }
      return bound;
    },
  });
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
    @Module({
      imports: [McpModule.forRoot({ name: 'test', version: '1.0.0' })],
      providers: [Stock],
      controllers: [Notes],
    })
    class AppModule {}
    const options = { logger: false, abortOnError: false, instrument: { instanceDecorator } };
    const app = await NestFactory.create(AppModule, options);

    try {
      const client = await createTestClient(app);

      expect((await client.callTool('count')).text).toBe('3');
      expect((await client.callTool('notes')).text).toBe('["Shopping"]');
    } finally {
      await app.close();
    }
  });
});
