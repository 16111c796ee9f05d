import {
  Body,
  Catch,
  ConflictException,
  Controller,
  Get,
  Injectable,
  Module,
  Param,
  ParseArrayPipe,
  ParseBoolPipe,
  ParseEnumPipe,
  ParseUUIDPipe,
  Post,
  Put,
  Query,
  Req,
  StreamableFile,
  UseGuards,
  UseInterceptors,
  Version,
  VersioningType,
} from '@nestjs/common';
import { BaseExceptionFilter, RouterModule } from '@nestjs/core';
import { ApiOkResponse, ApiProperty, ApiQuery } from '@nestjs/swagger';
import { IsInt, IsOptional, IsString } from 'class-validator';
import { McpContext, McpTool } from 'nest-mcp-server';
import { map } from 'rxjs';
import { z } from 'zod';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { dataOf, rest } from './rest.js';

const UUID = '7b0a8a52-3c1e-4d0e-9d55-0c6f3f1f8a11';
const seen: any[] = [];

/** Notes all that a guard could decide by. */
@Injectable()
class Witness {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const { method, url, originalUrl, params, query, body, path, route, raw } = request;
    seen.push({
      line: [method, url, originalUrl, path, raw?.method, raw?.url],
      route: route?.path ?? request.routeOptions?.url,
      version: request.headers['x-version'],
      params: { ...params },
      query: { ...query },
      body,
      handler: `${context.getClass().name}.${context.getHandler().name}`,
    });
    return query.tenant !== 'other';
  }
}

class Line {
  @ApiProperty() @IsInt() count!: number;
}

class Search {
  @IsString() text!: string;
  @IsOptional() @IsString({ each: true }) tags?: string[];
}

class Undescribed {
  note!: string;
}

class Duplicate extends Error {}

@Catch(Duplicate)
class DuplicateFilter extends BaseExceptionFilter {
  override catch(_error, host) {
    super.catch(new ConflictException('It is there already'), host);
  }
}

@UseGuards(Witness)
abstract class Base {
  @McpTool()
  @Get('files/:name')
  file(@Param('name') name: string, @Query('owner') owner?: string) {
    return { name, owner };
  }
}

@Controller('shops/:shop')
class ShopController extends Base {
  @McpTool()
  @Version('2')
  @Put('orders/:id')
  @ApiQuery({ name: 'tenant', required: false })
  put(
    @Param('id', ParseUUIDPipe) id: string,
    @Query('ids', new ParseArrayPipe({ items: Number, optional: true })) ids: number[],
    @Query('rush', ParseBoolPipe) rush: boolean,
    @Query('size', new ParseEnumPipe(['s', 'l'], { optional: true })) size: string,
    @Body(new ParseArrayPipe({ items: Line })) lines: Line[],
  ) {
    return { id, ids, rush, size, lines };
  }

  @McpTool()
  @Get('search')
  search(@Query() search: Search, ctx: McpContext) {
    return { text: search.text, tags: search.tags, era: ctx?.era };
  }

  @McpTool({
    input: z.object({
      shop: z.string(),
      note: z.string(),
      by: z.object({ name: z.string() }).optional(),
      tags: z.record(z.string(), z.number()).optional(),
    }),
  })
  @Post('raw')
  raw(@Body() body: Undescribed) {
    if (body.note === 'twice') throw new Duplicate();
    if (body.note === 'file') return new StreamableFile(Buffer.from('bytes'));
    return body.note === 'page' ? { content: [{ type: 'text', text: 'A page' }] } : body;
  }

  @McpTool()
  @Get('lines')
  @ApiOkResponse({ type: [Line] })
  @UseInterceptors({ intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))) })
  lines(@Req() _request) {
    return [{ count: 1 }];
  }

  @McpTool()
  @Get('span/:from-:to')
  span(@Param() params: object) {
    return params;
  }
}

@Module({ controllers: [ShopController] })
class ShopModule {}

const imports = [ShopModule, RouterModule.register([{ path: 'b2b', module: ShopModule }])];

describe.each(ADAPTERS)("a route's tool on %s, under prefixes and URI versioning", (adapter) => {
  let app: RunningApp;
  let wire: Wire;

  beforeAll(async () => {
    app = await startApp({
      adapter,
      imports,
      // The endpoint's own query must not reach a route.
      path: '/api/mcp?owner=admin',
      configure: (nest) =>
        nest
          .setGlobalPrefix('api')
          .enableVersioning({ type: VersioningType.URI, defaultVersion: '1' })
          .useGlobalFilters(new DuplicateFilter(nest.getHttpAdapter())),
    });
    wire = new Wire(app.url, 'modern');
  });
  beforeEach(() => void (seen.length = 0));
  afterAll(() => app.close());

  it.each([
    ['GET /api/v1/b2b/shops/s/files/a.txt', undefined, 'file', { name: 'a.txt' }],
    ['GET /api/v1/b2b/shops/s/files/..%2F..%2Fkey', undefined, 'file', { name: '../../key' }],
    ['GET /api/v1/b2b/shops/s/files/%3F%23%252F%C3%A9', undefined, 'file', { name: '?#%2Fé' }],
    [
      'GET /api/v1/b2b/shops/s/files/a?owner=x%26y%3D',
      undefined,
      'file',
      { name: 'a', owner: 'x&y=' },
    ],
    ['GET /api/v1/b2b/shops/s/span/1-2', undefined, 'span', { from: '1', to: '2' }],
    ['GET /api/v1/b2b/shops/s/lines', undefined, 'lines', {}],
    [
      `PUT /api/v2/b2b/shops/s/orders/${UUID}?ids=1%2C2&rush=false&tenant=mine`,
      [{ count: 3 }],
      'put',
      { id: UUID, ids: [1, 2], rush: false, tenant: 'mine', body: [{ count: 3 }] },
    ],
  ])('shows guards the request %s, and gives its answer', async (line, body, name, args) => {
    const route = await rest(app, line, body);
    expect(route.status).toBe(200);
    expect(dataOf(await wire.call(name, { shop: 's', ...args }))).toEqual(route.data);
    expect(seen).toEqual([seen[0], seen[0]]);
  });

  it('publishes what the pipes and the path say of each argument', async () => {
    const { tools } = (await wire.request('tools/list')).result;
    const line = {
      type: 'object',
      properties: { count: { type: 'integer' } },
      required: ['count'],
    };
    expect(tools.find(({ name }) => name === 'put').inputSchema).toEqual({
      type: 'object',
      properties: {
        shop: { type: 'string' },
        id: { type: 'string', format: 'uuid' },
        ids: { type: 'array', items: { type: 'number' } },
        rush: { type: 'boolean' },
        size: { type: 'string', enum: ['s', 'l'] },
        tenant: { type: 'string' },
        body: { type: 'array', items: line },
      },
      required: ['shop', 'id', 'rush', 'body'],
    });
    expect(tools.find(({ name }) => name === 'lines').outputSchema).toBeUndefined();
  });

  it('is refused by a guard that reads a query value which the handler does not take', async () => {
    const args = { shop: 's', id: UUID, rush: true, tenant: 'other', body: [] };
    expect((await wire.call('put', args)).status).toBe(403);
  });

  it('shows guards only strings where a URL has strings, and then refuses the call', async () => {
    const { result } = await wire.call('file', { shop: 's', name: { $ne: 1 }, owner: ['a'] });
    expect(seen[0].params).toEqual({ shop: 's', name: '{"$ne":1}' });
    expect(seen[0].query).toEqual({ owner: '["a"]' });
    expect(textOf(result)).toMatch(/name: must be a string/);
  });

  it('sends no request if a part of its path is missing', async () => {
    const { result } = await wire.call('file', { name: 'a' });
    expect([result.isError, textOf(result), seen]).toEqual([
      true,
      expect.stringContaining('shop: '),
      [],
    ]);
  });

  it('refuses values that the router would split in another way', async () => {
    const { result } = await wire.call('span', { shop: 's', from: '1', to: '2-3' });
    expect(textOf(result)).toContain('must not lead to another route');
  });

  it('fills a query DTO, and gives a parameter of that type the context', async () => {
    const data = dataOf(await wire.call('search', { shop: 's', text: 't', tags: ['a', 'b'] }));
    expect(data).toEqual({ text: 't', tags: ['a', 'b'], era: 'modern' });
    expect(seen[0].line[1]).toBe('/api/v1/b2b/shops/s/search?text=t&tags=a&tags=b');
  });

  it('takes only what "input" declares, at every depth', async () => {
    const body = { note: 'n', by: { name: 'Ann' }, tags: { a: 1 } };
    expect(dataOf(await wire.call('raw', { shop: 's', ...body }))).toEqual(body);
    const by = { name: 'Ann', isAdmin: true };
    const { result } = await wire.call('raw', { shop: 's', ...body, isAdmin: true, by });
    expect(textOf(result)).toMatch(/- by\.isAdmin: is not a known.*\n- isAdmin: is not a known/);
  });

  it("words a failure as the app's global filter does", async () => {
    const { result } = await wire.call('raw', { shop: 's', note: 'twice' });
    expect([result.isError, textOf(result)]).toEqual([true, 'It is there already']);
  });

  it('gives data that looks like a protocol result as data', async () => {
    const data = dataOf(await wire.call('raw', { shop: 's', note: 'page' }));
    expect(data).toEqual({ content: [{ type: 'text', text: 'A page' }] });
  });

  it('gives a file that the route answers with as an embedded resource', async () => {
    const { result } = await wire.call('raw', { shop: 's', note: 'file' });
    const uri = 'route:///api/v1/b2b/shops/s/raw';
    const resource = { uri, mimeType: 'application/octet-stream', blob: btoa('bytes') };
    expect(result.content).toEqual([{ type: 'resource', resource }]);
  });

  it('has the same request with no HTTP at all', async () => {
    const params = { name: 'file', arguments: { shop: 's', name: 'a b' } };
    await app.server.handle({ jsonrpc: '2.0', id: 1, method: 'tools/call', params });
    const url = '/api/v1/b2b/shops/s/files/a%20b';
    await rest(app, `GET ${url}`);
    expect(seen[0].line.slice(0, 3)).toEqual(['GET', url, url]);
    expect(seen[0]).toEqual(seen[1]);
  });
});

it.each(ADAPTERS)("shows guards the route's version on %s, not the caller's", async (adapter) => {
  const versioning = { type: VersioningType.HEADER, header: 'X-Version' } as const;
  const app = await startApp({
    adapter,
    imports,
    configure: (n) => n.enableVersioning(versioning),
  });
  const wire = new Wire(app.url, 'modern', { headers: { 'x-version': '1' } });
  seen.length = 0;
  await wire.call('put', { shop: 's', id: UUID, rush: true, body: [] });
  await wire.call('lines', { shop: 's' });
  await app.close();
  expect(seen.map(({ version }) => version)).toEqual(['2', undefined]);
});
