import type { INestApplication } from '@nestjs/common';

const ROUTER_INTERNALS = [
  ['RoutePathFactory', '@nestjs/core/router/route-path-factory.js'],
  ['mapToExcludeRoute', '@nestjs/core/middleware/utils.js'],
];

let app: INestApplication | undefined;
let mocked: string | undefined;

/** Loads a fresh Nest, and only then replaces a file of it, so that the library alone sees that. */
async function bootWith(path: string, replacement: () => object, kind: 'route' | 'provider') {
  const { Controller, Get } = await import('@nestjs/common');
  await import('@nestjs/core');
  await import('@nestjs/testing');
  await import('@nestjs/platform-express');
  await import('@nestjs/platform-fastify');
  jest.doMock((mocked = path), replacement);
  const { McpTool } = await import('nest-mcp-server');
  const { startApp } = await import('../../support/app.js');
  const { textOf, Wire } = await import('../../support/wire.js');

  @Controller('notes')
  class Notes {
    @McpTool()
    @(kind === 'route' ? Get() : () => {})
    list() {
      return 'listed';
    }
  }
  const running = await startApp({ controllers: [Notes] });
  app = running.app;
  const wire = await Wire.connect(running.url, 'modern');
  return textOf((await wire.call('list')).result);
}

function moved(): never {
  throw new Error('Cannot find module');
}

afterEach(async () => {
  await app?.close();
  app = undefined;
  if (mocked) jest.dontMock(mocked);
  jest.resetModules();
});

describe.each(ROUTER_INTERNALS)('a Nest release that changes %s', (name, path) => {
  it('leaves an app without route tools running', async () => {
    expect(await bootWith(path, moved, 'provider')).toBe('listed');
  });

  it.each([
    ['its file has moved', moved],
    ['its export is gone', () => ({})],
  ])('fails the boot of an app with a route tool, and names it, if %s', async (_how, change) => {
    await expect(bootWith(path, change, 'route')).rejects.toThrow(`Nest's internal ${name},`);
  });
});

describe('a Nest release that changes what every app needs', () => {
  it('fails the boot if guards are recorded under another key', async () => {
    const path = '@nestjs/common/constants.js';
    const renamed = () => ({ ...jest.requireActual(path), GUARDS_METADATA: 'other' });
    await expect(bootWith(path, renamed, 'provider')).rejects.toThrow('internal GUARDS_METADATA,');
  });

  it("fails the boot if a guard's refusal would be ignored", async () => {
    class GuardsConsumer {
      tryActivate = async () => true;
    }
    const path = '@nestjs/core/guards/guards-consumer.js';
    await expect(bootWith(path, () => ({ GuardsConsumer }), 'provider')).rejects.toThrow(
      'internal GuardsConsumer.tryActivate,',
    );
  });

  it('fails the boot if the injector has lost a method', async () => {
    const path = '@nestjs/core/injector/injector.js';
    await expect(bootWith(path, () => ({ Injector: class {} }), 'provider')).rejects.toThrow(
      'internal Injector.loadPerContext,',
    );
  });
});

describe('a release of a peer that changes what we read of it', () => {
  it("fails the boot if class-transformer's executor can't be watched", async () => {
    const path = 'class-transformer/cjs/TransformOperationExecutor.js';
    await import('class-transformer');
    class TransformOperationExecutor {}
    await expect(
      bootWith(path, () => ({ TransformOperationExecutor }), 'provider'),
    ).rejects.toThrow("class-transformer's internal TransformOperationExecutor.transform,");
  });

  it("fails the boot if class-validator's own validators are not recognized", async () => {
    const path = 'class-validator';
    const renamed = () => ({ ...jest.requireActual(path), IsString: () => () => {} });
    await expect(bootWith(path, renamed, 'provider')).rejects.toThrow(
      "class-validator's internal CustomConstraint.validate,",
    );
  });

  it('fails the boot if a pipe has lost a private field', async () => {
    const { Controller, DefaultValuePipe, Get, Query } = await import('@nestjs/common');
    const { McpTool } = await import('nest-mcp-server');
    const { startApp } = await import('../../support/app.js');
    const pipe = Object.assign(Object.create(DefaultValuePipe.prototype), { fallback: 1 });
    @Controller('notes')
    class Notes {
      @McpTool() @Get() list(@Query('page', pipe) _page: number) {}
    }
    await expect(startApp({ controllers: [Notes] })).rejects.toThrow(
      'internal DefaultValuePipe.defaultValue,',
    );
  });
});
