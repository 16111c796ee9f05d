import { Body, Controller, Get, Injectable, Post, Query } from '@nestjs/common';
import { transformFile } from '@swc/core';
import { IsString } from 'class-validator';
import { build, type Plugin } from 'esbuild';
import { McpContext, McpCtx, McpInput, McpResource, McpTool, McpTools } from 'nest-mcp-server';
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { withApp } from '../../core/protocol/use-app.js';
import { startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';

describe('a bundle of the app, Nest and the library', () => {
  const compiled = new Map<string, Promise<{ code: string }>>();
  const jsc = {
    target: 'es2023',
    parser: { syntax: 'typescript', decorators: true },
    transform: { legacyDecorator: true, decoratorMetadata: true },
    experimental: { keepImportAttributes: true },
  } as const;
  const swc: Plugin = {
    name: 'swc',
    setup: (bundler) =>
      bundler.onLoad({ filter: /\.ts$/ }, async ({ path }) => {
        if (!compiled.has(path)) compiled.set(path, transformFile(path, { jsc }));
        return { contents: (await compiled.get(path)!).code };
      }),
  };

  /** The bundle runs in a directory with no node_modules. */
  async function bundleAndRun(minify: boolean) {
    const directory = await mkdtemp(join(tmpdir(), 'bundle-'));
    const outfile = join(directory, 'main.cjs');
    try {
      await build({
        entryPoints: ['test/transports/platforms/bundled.fixture.ts'],
        bundle: true,
        platform: 'node',
        external: ['@nestjs/microservices', '@nestjs/websockets'],
        plugins: [swc],
        logLevel: 'error',
        minify,
        outfile,
      });
      return JSON.parse((await promisify(execFile)(process.execPath, [outfile])).stdout);
    } finally {
      await rm(directory, { recursive: true });
    }
  }

  it('lists and answers the same when it is minified', async () => {
    const [plain, minified] = await Promise.all([bundleAndRun(false), bundleAndRun(true)]);
    expect(minified.className).not.toContain('Orders');
    expect(minified.lists).toEqual(plain.lists);
    expect(minified.results).toEqual(plain.results);

    const place = minified.lists[0].tools.find(({ name }) => name === 'place');
    expect(place.inputSchema.properties).toMatchObject({
      status: { enum: ['open', 'shipped'] },
      lines: { items: { properties: { sku: { maxLength: 8 }, count: { maximum: 99 } } } },
    });
    expect(minified.results.map(textOf)).toEqual([
      '{"status":"open","lines":[{"sku":"a","count":1}]}',
      expect.stringMatching(/status.*count/s),
      'Too late for place.',
      expect.stringContaining('No order 7.'),
      expect.stringContaining('sku'),
    ]);
  }, 60_000);
});

it.each([undefined, ''])('@McpTools() with the prefix %j refuses a minified name', (prefix) => {
  @McpTools({ prefix })
  @Controller()
  class Bse {
    @Get() list() {}
  }
  return expect(startApp({ controllers: [Bse] })).rejects.toThrow(/minified.*"prefix"/);
});

describe('a build without decorator metadata', () => {
  /** Leaves a class as esbuild or tsx would have compiled it. */
  const Untyped: ClassDecorator = ({ prototype }) => {
    for (const name of Object.getOwnPropertyNames(prototype)) {
      Reflect.deleteMetadata('design:paramtypes', prototype, name);
    }
  };

  class NameDto {
    @IsString() name!: string;
  }

  @Untyped
  @Injectable()
  class TakesDto {
    @McpTool() run(_input: NameDto) {}
  }

  @Untyped
  @Injectable()
  class TakesContext {
    @McpTool({ input: NameDto }) run(_input: NameDto, _ctx: McpContext) {}
  }

  @Untyped
  @Controller()
  class TakesBody {
    @McpTool() @Post() run(@Body() _body: NameDto) {}
  }

  it.each([
    ['TakesDto', { providers: [TakesDto] }],
    ['TakesContext', { providers: [TakesContext] }],
    ['TakesBody', { controllers: [TakesBody] }],
  ])('fails the boot of %s, and says so', (name, setup) =>
    expect(startApp(setup)).rejects.toThrow(
      new RegExp(`^${name}.run: .*\\n.* without decorator metadata.*emitDecoratorMetadata`),
    ),
  );

  it('is named once for several mistakes', () =>
    expect(startApp({ providers: [TakesDto, TakesContext] })).rejects.toThrow(
      /without decorator metadata.*: TakesDto\.run, TakesContext\.run\./,
    ));

  it('is not blamed for a mistake in a class that has its metadata', async () => {
    @Injectable()
    class Mistaken {
      @McpTool() run(_input: object) {}
    }
    await expect(startApp({ providers: [Mistaken] })).rejects.toThrow(/pass "input"\.$/);
  });

  it('serves what needs no types, and warns of what has lost some', () => {
    @Untyped
    @Controller()
    class Explicit {
      @McpTool({ description: 'Greets.', input: NameDto })
      greet(@McpInput() { name }: NameDto, @McpCtx() ctx: McpContext) {
        return `${name} in ${ctx.era}`;
      }

      @McpTool({ description: 'Lists.' }) @Get() list(@Query('limit') _limit: number) {}

      @McpResource({ uri: 'people://{name}' }) person(_input: NameDto) {}
    }
    return withApp({ controllers: [Explicit] }, async ({ url, logs }) => {
      const { result } = await new Wire(url, 'modern').call('greet', { name: 'Ada' });
      expect(textOf(result)).toBe('Ada in modern');
      expect(logs.filter((line) => line.startsWith('warn:'))).toEqual([
        expect.stringMatching(/without decorator metadata.*: Explicit\.list, Explicit\.person\. /),
      ]);
    });
  });
});
