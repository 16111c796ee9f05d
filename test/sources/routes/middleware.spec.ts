import {
  Body,
  Controller,
  Delete,
  ForbiddenException,
  Get,
  Inject,
  Injectable,
  type MiddlewareConsumer,
  Param,
  Post,
  RequestMethod,
  Scope,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { McpTool } from 'nest-mcp-server';
import { AsyncLocalStorage } from 'node:async_hooks';
import { EMPTY } from 'rxjs';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { binding, mark, trace } from './middleware.fixture.js';
import { dataOf, rest } from './rest.js';

const tenant = new AsyncLocalStorage<string>();
const transaction = new AsyncLocalStorage<string>();

@Injectable({ scope: Scope.REQUEST })
class Asked {
  readonly url: string;
  constructor(@Inject(REQUEST) request) {
    this.url = request.originalUrl;
  }
}

@Injectable()
class ScopedMiddleware {
  constructor(private readonly asked: Asked) {}
  use(_request, _response, next) {
    trace.push(`scoped: ${this.asked.url}`);
    next();
  }
}

@Injectable()
class ScopedGuard {
  constructor(private readonly asked: Asked) {}
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    trace.push(`guard: ${this.asked.url} ${tenant.getStore()} ${(request.raw ?? request).plan}`);
    return true;
  }
}

const ANSWERS = {
  thrown: () => {
    throw new ForbiddenException('Not this one');
  },
  rejected: () => Promise.reject(new ForbiddenException('Not this one')),
  passed: (_response, next) => next(new ForbiddenException('Not this one')),
  written: (response) => response.writeHead(403).end('Not this one'),
  cached: (response) => response.end('From the cache'),
};

@Controller('cars')
@UseGuards(ScopedGuard)
class CarsController {
  @McpTool()
  @Get(':id')
  read(@Param('id') id: string) {
    trace.push('handler');
    return { id, tenant: tenant.getStore(), transaction: transaction.getStore() };
  }

  @McpTool()
  @Delete(':id')
  remove(@Param('id') id: string) {
    return { id };
  }

  @McpTool()
  @Post()
  add(@Body('name') name: string) {
    return { name };
  }
}

function gate(request, response, next) {
  const answer = ANSWERS[request.originalUrl.split('/').at(-1)];
  return answer ? answer(response, next) : next();
}

function enter(request, _response, next) {
  request.plan = 'gold';
  setImmediate(() => tenant.run('acme', next));
}

function configureAll(consumer: MiddlewareConsumer) {
  consumer.apply(mark('all'), ScopedMiddleware).forRoutes('{*path}');
  consumer.apply(mark('all but the endpoint')).exclude('mcp').forRoutes('{*path}');
  consumer.apply(mark('controller'), enter, gate).forRoutes(CarsController);
  consumer.apply(mark('path')).forRoutes('cars');
  consumer.apply(mark('below')).forRoutes('cars/*rest');
  consumer.apply(mark('verb')).forRoutes({ path: 'cars/:car', method: RequestMethod.DELETE });
  consumer.apply(mark('one car')).forRoutes('cars/7');
  consumer.apply(mark('elsewhere')).forRoutes('carsharing');
  consumer
    .apply(mark('excluding'))
    .exclude({ path: 'cars/:id', method: RequestMethod.GET })
    .forRoutes(CarsController);
}

describe.each(ADAPTERS)("a route's middleware on %s", (adapter) => {
  let app: RunningApp;
  let wire: Wire;

  beforeAll(async () => {
    app = await startApp({
      adapter,
      imports: [binding(configureAll, [Asked])],
      controllers: [CarsController],
      providers: [Asked],
      options: { around: (_ctx, next) => transaction.run('open', next) },
      path: '/api/mcp',
      configure: (nest) => nest.setGlobalPrefix('api'),
    });
    wire = new Wire(app.url, 'modern');
  });
  beforeEach(() => void (trace.length = 0));
  afterAll(() => app.close());

  it.each([
    ['GET /api/cars/1', undefined, 'read', { id: '1' }],
    ['GET /api/cars/7', undefined, 'read', { id: '7' }],
    ['DELETE /api/cars/1', undefined, 'remove', { id: '1' }],
    ['POST /api/cars', { name: 'n' }, 'add', { name: 'n' }],
  ])(
    'runs for the tool just as for %s, in a request scope of its own',
    async (line, body, name, args) => {
      await rest(app, line, body);
      const overRest = trace.splice(0);
      expect(overRest).toContain(`guard: ${line.split(' ')[1]} acme gold`);
      dataOf(await wire.call(name, args));
      expect(trace).toEqual(['all: POST /api/mcp', 'scoped: /api/mcp', ...overRest]);
    },
  );

  it('keeps its async context for the handler, together with that of "around"', async () => {
    const data = dataOf(await wire.call('read', { id: '1' }));
    expect(data).toEqual({ id: '1', tenant: 'acme', transaction: 'open' });
  });

  it.each(['thrown', 'rejected', 'passed', 'written'])(
    'refuses with a 403 that is %s',
    async (id) => {
      const { status, error } = await wire.call('read', { id });
      expect([status, error.message]).toEqual([403, 'Not this one']);
      expect(trace).not.toContain('handler');
    },
  );

  it("fails the call if it answers in the route's place", async () => {
    expect((await wire.call('read', { id: 'cached' })).status).toBe(500);
    expect(app.logs.join('\n')).toContain(
      'answered with 200 before the handler of GET /api/cars/cached',
    );
    expect(trace).not.toContain('handler');
  });

  it('runs for each member of a batch, which has a request of its own', async () => {
    const body = ['1', 'thrown'].map((id) => ({
      jsonrpc: '2.0',
      id,
      method: 'tools/call',
      params: { name: 'read', arguments: { id } },
    }));
    const headers = { 'content-type': 'application/json' };
    const answers = (await (await http(app.url, { headers, body })).whole()).body;
    expect(dataOf(answers[0]).id).toBe('1');
    expect(answers[1].error.message).toBe('Not this one');
    expect(trace.filter((step) => step === 'handler')).toHaveLength(1);
  });

  it('runs and refuses for a message that came with no HTTP', async () => {
    const params = { name: 'read', arguments: { id: 'thrown' } };
    const response = await app.server.handle({
      jsonrpc: '2.0',
      id: 1,
      method: 'tools/call',
      params,
    });
    expect(response).toMatchObject({ error: { message: 'Not this one' } });
  });
});

it('shows Express middleware its own parameters and base, and passes on what it leaves', async () => {
  const look = (request, response, next) => {
    response.locals = { note: 'left by middleware' };
    const { params, baseUrl, url } = request;
    trace.push(JSON.stringify([params.kind, baseUrl, url]));
    request.body = { name: request.body.name.trim() };
    next();
  };
  const app = await startApp({
    imports: [binding((consumer) => consumer.apply(look).exclude('mcp').forRoutes(':kind'))],
    controllers: [CarsController],
    providers: [Asked],
    configure: (nest) =>
      nest.useGlobalGuards({
        canActivate: (context) => context.switchToHttp().getResponse().locals.note !== undefined,
      }),
  });
  trace.length = 0;
  const route = await rest(app, 'POST /cars', { name: ' n ' });
  const overRest = trace.splice(0);
  const tool = await new Wire(app.url, 'modern').call('add', { name: ' n ' });
  await app.close();
  expect([route.data, dataOf(tool)]).toEqual([{ name: 'n' }, { name: 'n' }]);
  expect(trace).toEqual(overRest);
  expect(trace[0]).toBe('["cars","/cars","/"]');
});

describe.each(ADAPTERS)("what a route's enhancers write on %s", (adapter) => {
  const responseOf = (context) => context.switchToHttp().getResponse();
  const EXPIRING = 'b=2; Expires=Wed, 21 Oct 2099 07:28:00 GMT';
  const baking = (cookies) => ({
    canActivate: (context) => Boolean(responseOf(context).header('Set-Cookie', cookies)),
  });
  const answering = {
    intercept(context) {
      const { status } = context.switchToHttp().getRequest().params;
      responseOf(context).status(Number(status)).send({ message: 'By the interceptor' });
      return EMPTY;
    },
  };

  @Controller('jars')
  class JarsController {
    @McpTool()
    @Get()
    @UseGuards(baking(['a=1', EXPIRING]), baking('c=3'))
    bake() {}

    @McpTool()
    @Delete(':status')
    @UseInterceptors(answering)
    empty() {}
  }

  @Injectable()
  class Oven {
    @McpTool()
    @UseGuards(baking(['a=1', EXPIRING]), baking('c=3'))
    roast() {}
  }

  let app: RunningApp;
  beforeAll(async () => {
    const session = (_request, response, next) => {
      response.setHeader('Set-Cookie', 'session=s');
      next();
    };
    const imports = [binding((consumer) => consumer.apply(session).forRoutes('{*path}'))];
    app = await startApp({ adapter, imports, controllers: [JarsController], providers: [Oven] });
  });
  afterAll(() => app.close());

  it("keeps the cookies of a route's request from the client", async () => {
    const { headers } = await new Wire(app.url, 'modern').call('bake');
    expect(headers['set-cookie']).toEqual(['session=s']);
  });

  it("sends each cookie of a provider's guard in a header of its own, beside those of middleware", async () => {
    const { headers } = await new Wire(app.url, 'modern').call('roast');
    expect(headers['set-cookie']).toEqual(['session=s', 'a=1', EXPIRING, 'c=3']);
  });

  it.each([
    ['200', undefined, '{"message":"By the interceptor"}'],
    ['429', true, 'By the interceptor'],
    ['503', true, expect.stringContaining('Reference')],
  ])("takes an interceptor's own %s for the answer", async (status, isError, text) => {
    const { result } = await new Wire(app.url, 'modern').call('empty', { status });
    expect([result.isError, textOf(result)]).toEqual([isError, text]);
  });
});
