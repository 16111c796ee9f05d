import {
  Controller,
  Get,
  Injectable,
  type MiddlewareConsumer,
  Param,
  RequestMethod,
  VersioningType,
} from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { McpContext, McpModule, McpServer, McpTool } from 'nest-mcp-server';
import { ClsModule, ClsService } from 'nestjs-cls';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { binding, mark, trace } from './middleware.fixture.js';
import { rest } from './rest.js';

const { ALL, GET, POST } = RequestMethod;

@Injectable()
class ClsTools {
  constructor(private readonly cls: ClsService) {}

  @McpTool()
  runs(_ctx: McpContext) {
    return `${this.cls.get('runs')}`;
  }
}

@Controller('cars')
class CarsController {
  @McpTool()
  @Get()
  list() {}

  @McpTool()
  @Get(':id/parts')
  parts(@Param('id') _id: string) {}
}

/** Each binds middleware to all routes, and `forRoutes('/')` is how nestjs-cls does on Express. */
const EVERYWHERE = [
  '*',
  '*splat',
  '{*path}',
  { path: '{*path}', method: ALL },
  { path: '{*path}', method: POST },
  { path: '{*path}', method: ALL, version: '1' },
];
const SOMEWHERE = [
  'cars',
  'cars/',
  'CARS',
  'cars/*',
  'cars/{*path}',
  'cars/:car',
  'cars/:car/parts',
  'cars{/:car}',
  'cars/a@b/parts',
  'car',
  'videos/{*path}',
  { path: '{*path}', method: GET },
  { path: 'cars', method: ALL },
  { path: 'cars/*rest', method: GET },
  { path: 'cars/:id/parts', method: POST },
  { path: 'cars/:id/parts', method: GET, version: '1' },
  { path: 'cars/:id/parts', method: GET, version: '2' },
];

function bindAll(consumer: MiddlewareConsumer) {
  for (const route of [...EVERYWHERE, ...SOMEWHERE]) {
    consumer.apply(mark(JSON.stringify(route))).forRoutes(route);
  }
  consumer.apply(mark('controller')).forRoutes(CarsController);
  consumer.apply(mark('excluding')).exclude('cars', 'mcp').forRoutes('{*path}');
}

const prefixed = (app, ...exclude: string[]) => app.setGlobalPrefix('api', { exclude });
const versioned = (app, defaultVersion: unknown = '1') =>
  app.enableVersioning({ type: VersioningType.URI, defaultVersion });

describe.each(ADAPTERS)('middleware on %s', (adapter) => {
  describe.each([
    ['no prefix', '/mcp', '', () => {}],
    ['a global prefix', '/api/mcp', '/api', (app) => prefixed(app)],
    ['a prefix that excludes the endpoint', '/mcp', '/api', (app) => prefixed(app, 'mcp')],
    ['a prefix that excludes the root too', '/mcp', '/api', (app) => prefixed(app, '/', 'mcp')],
    ['URI versioning', '/mcp', '/v1', (app) => versioned(app)],
    ['a prefix and versions', '/api/mcp', '/api/v1', (app) => versioned(prefixed(app), ['1', '2'])],
    ['versions and an exclusion', '/mcp', '/api/v1', (app) => versioned(prefixed(app, 'mcp'))],
  ])('under %s', (_title, path, base, configure) => {
    let app: RunningApp;

    beforeAll(async () => {
      const setup = (cls: ClsService) => cls.set('runs', (cls.get('runs') ?? 0) + 1);
      app = await startApp({
        adapter,
        imports: [ClsModule.forRoot({ middleware: { mount: true, setup } }), binding(bindAll)],
        providers: [ClsTools],
        controllers: [CarsController],
        path,
        configure,
      });
    });
    beforeEach(() => void (trace.length = 0));
    afterAll(() => app.close());

    it('runs once and in order on the endpoint, if it is bound to all routes', async () => {
      for (const url of [path, `${path}/?q=1`]) {
        const { result } = await new Wire(app.origin + url, 'modern').call('runs');
        const ran = trace.splice(0).filter((line) => !line.startsWith('excluding'));
        expect(ran).toEqual(EVERYWHERE.map((route) => `${JSON.stringify(route)}: POST ${url}`));
        expect(textOf(result)).toBe('1');
      }
    });

    it.each([
      ['/cars', 'list', {}],
      ['/cars/7/parts', 'parts', { id: '7' }],
      ['/cars/a@b/parts', 'parts', { id: 'a@b' }],
    ])('runs for a tool if it runs for %s', async (url, name, args) => {
      expect((await rest(app, `GET ${base}${url}`)).status).toBe(200);
      const overRest = trace.splice(0);
      expect(overRest.length).toBeGreaterThan(2);
      await new Wire(app.url, 'modern').call(name, args);
      const forTool = trace.filter((line) => line.includes(': GET '));
      expect(forTool.map(decodeURIComponent)).toEqual(overRest);
    });
  });
});

it('runs the same middleware for a tool as for its route when Fastify ignores letter case', async () => {
  const module = await Test.createTestingModule({
    imports: [McpModule.forRoot({ name: 'test', version: '1.0.0' }), binding(bindAll)],
    controllers: [CarsController],
  }).compile();
  const adapter = new FastifyAdapter({ routerOptions: { caseSensitive: false } });
  const app = await module.createNestApplication(adapter, { logger: false }).init();
  trace.length = 0;
  await adapter.inject({ url: '/cars' });
  const overRest = trace.splice(0);
  const params = { name: 'list' };
  await app.get(McpServer).handle({ jsonrpc: '2.0', id: 1, method: 'tools/call', params });
  await app.close();
  expect(overRest).toContain('controller: GET /cars');
  expect(trace).toEqual(overRest);
});
