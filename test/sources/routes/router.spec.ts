// What stands before and behind a route holds for its tool, because the call is a real request.
import {
  Controller,
  Delete,
  Get,
  HttpCode,
  Injectable,
  NotFoundException,
  Param,
  Post,
  Req,
  Res,
  UseGuards,
  UseInterceptors,
  ClassSerializerInterceptor,
  Body,
  HttpException,
  Module,
  UseFilters,
  SetMetadata,
} from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { Exclude, Expose, instanceToPlain, Transform } from 'class-transformer';
import { IsInt, IsString } from 'class-validator';
import { McpContext, McpModule, McpPrompt, McpTool, McpToolError, McpTools } from 'nest-mcp-server';
import express from 'express';
import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { connect as connectHttp2 } from 'node:http2';
import { text } from 'node:stream/consumers';
import { map, of, throwError } from 'rxjs';
import { z } from 'zod';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { connect, officialClient } from '../../support/clients.js';
import { deferred } from '../../support/deferred.js';
import { eventually } from '../../support/eventually.js';
import { textOf, Wire } from '../../support/wire.js';
import { binding, mark } from './middleware.fixture.js';
import { dataOf, rest } from './rest.js';

const ran: string[] = [];
const finished: string[] = [];
const transaction = new AsyncLocalStorage<string>();
let started = deferred();

class User {
  name = 'Ann';
  password = 'secret';
  phone = '0123';
  @Exclude() hash = 'secret';
}

class Payment {
  number = '4111111111111111';
  @Transform(({ value }) => value / 100) amount = 1250;
}

class PaymentView {
  @IsString() @Transform(({ value }) => `…${value.slice(-4)}`) number!: string;
}

class Price {
  @IsInt() @Transform(({ value }) => value / 100) amount = 1200;
}

class Card {
  @Expose({ name: 'card_number' }) number = '4111';
  @Transform(({ value }) => value / 100, { toPlainOnly: true }) cents = 1250;
  @Exclude() pin = 'secret';
}

const answering = (write) => ({
  catch: (_error, host) => write(host.switchToHttp().getResponse()),
});

const refusing = {
  canActivate(context) {
    const { status } = context.switchToHttp().getRequest().params;
    context.switchToHttp().getResponse().header('Retry-After', '7');
    throw new HttpException(`No, with ${status}`, Number(status));
  },
};

const failingLater = {
  intercept: (_context, next) =>
    next.handle().pipe(
      map(() => {
        throw new Error('secret');
      }),
    ),
};

@McpTools({ prefix: '' })
@Controller()
class ShopApi {
  @Get('admin/keys')
  keys() {
    ran.push('keys');
    return ['key'];
  }

  @Get('redacted/user')
  user() {
    return new User();
  }

  @Get('written')
  written(@Res() response) {
    response.send(new User());
  }

  @Delete('rows/:id')
  @HttpCode(204)
  remove(@Param('id') id: string) {
    ran.push(`remove ${id}`);
    return { id, secret: true };
  }

  @Get('remote')
  remote() {
    return throwError(() => ({ statusCode: 404, message: 'No such order' }));
  }

  @Get('guarded/:status')
  @UseGuards(refusing)
  guarded() {
    ran.push('guarded');
  }

  @McpTool({ output: PaymentView })
  @Get('payment')
  @UseInterceptors(ClassSerializerInterceptor)
  payment() {
    return new Payment();
  }

  @McpTool({ output: Price })
  @Get('redacted/price')
  @UseInterceptors(ClassSerializerInterceptor)
  price() {
    return new Price();
  }

  @McpTool({ output: z.object({ total: z.number() }) })
  @Post('pay')
  pay() {
    return { total: '12.50' };
  }

  @Post('cycle')
  cycle() {
    const row: any = {};
    return (row.self = row);
  }

  @Post('late')
  @UseInterceptors(failingLater)
  late() {
    return of({});
  }

  @Post('echo')
  echo(@Req() request, @Body('count') count: number) {
    ran.push('echo');
    const { headers, ip, protocol } = request;
    return { headers, ip, protocol, count, transaction: transaction.getStore() };
  }

  @Post('ask')
  async ask(ctx: McpContext) {
    ctx.progress({ progress: 1 });
    const answer = await ctx.elicit('sure', {
      message: 'Sure?',
      schema: z.object({ yes: z.boolean() }),
    });
    if (answer.action !== 'accept') throw new McpToolError('Not confirmed');
    return answer.content;
  }

  @Get('hang')
  hang(@Res() response) {
    (response.raw ?? response).once('close', () => ran.push('closed'));
    started.resolve();
  }

  @Get('pieces')
  async pieces(@Res() response) {
    const raw = response.raw ?? response;
    raw.socket.setNoDelay(true).setKeepAlive(true).setTimeout(0);
    raw.writeHead(200, { 'content-type': 'text/plain' });
    await new Promise((resolve) => raw.write('\ufeffé ', resolve));
    raw.write(Buffer.from('ü '));
    raw.write('c3b6', 'hex');
    raw.end(' \ud83d', () => ran.push('ended'));
  }

  @Get('dropped/:by')
  dropped(@Param('by') by: string, @Req() request, @Res() response) {
    const [incoming, outgoing] = [request.raw ?? request, response.raw ?? response];
    outgoing.once('close', () => ran.push('closed')).write('half');
    if (by === 'socket') incoming.socket.end();
    else (by === 'request' ? incoming : outgoing).destroy();
  }

  @Get('reshaped/:how')
  card() {
    return new Card();
  }

  @McpTool({ output: z.object({ number: z.string().optional(), cents: z.number() }) })
  @Get('reshaped/deleting/row')
  row() {
    return { number: '4111', cents: 1 };
  }

  @Get('hidden')
  @UseFilters(answering((response) => response.status(500).send('Hidden')))
  hidden() {
    throw new NotFoundException('secret');
  }

  @Post('unknown')
  @UseFilters(answering((response) => response.status(302).redirect('/login')))
  unknown() {
    throw new NotFoundException();
  }

  @Post('flaky')
  flaky() {
    if (ran.push('flaky') === 1) throw new NotFoundException();
    return { tries: ran.length };
  }
}

/** Hides `password` by its name, and `phone` only on a `User`. */
function redact(body) {
  const { password: _password, phone, ...shown } = body;
  return body instanceof User ? shown : { ...shown, phone, seen: true };
}

const RESHAPING = {
  nothing: (body) => body,
  deleting: (body) => (delete body.number, body),
  spreading: (body) => ({ data: { ...body } }),
  serializing: (body) => instanceToPlain(body),
};
const reshaped = (url, body) => RESHAPING[url.split('/')[2]]?.(body) ?? body;

function configure(app) {
  app.use((request, response, next) => {
    response.once('finish', () => finished.push(`${request.originalUrl} ${response.statusCode}`));
    next();
  });
  const instance = app.getHttpAdapter().getInstance();
  if (app.getHttpAdapter().getType() === 'fastify') {
    instance.addHook('preHandler', async ({ url, headers }, reply) => {
      if (url.startsWith('/admin') && !headers['x-admin']) await reply.code(401).send('Log in');
    });
    instance.addHook('preSerialization', async ({ url }, _reply, body) =>
      url.startsWith('/redacted') ? redact(body) : reshaped(url, body),
    );
  } else {
    app.use('/admin', ({ headers }, response, next) =>
      headers['x-admin'] ? next() : response.status(401).send('Log in'),
    );
    app.use('/reshaped', ({ originalUrl }, response, next) => {
      const json = response.json.bind(response);
      response.json = (body) => json(reshaped(originalUrl, body));
      next();
    });
    const wipe = (_request, response) => void response.send(ran.push('wiped'));
    app.use('/rows', express.Router().delete('/old', wipe), express().all('/older', wipe));
    app.use(
      '/rows/:id',
      express.Router().all('/{*rest}', (_request, _response, next) => next()),
    );
    app.use('/redacted', (_request, response, next) => {
      const json = response.json.bind(response);
      response.json = (body) => json(redact(body));
      next();
    });
  }
  for (const id of app.getHttpAdapter().getType() === 'fastify'
    ? ['all', 'old', 'older']
    : ['all']) {
    instance.delete(`/rows/${id}`, (_request, response) => void response.send(ran.push('wiped')));
  }
}

describe.each(ADAPTERS)("a route's tool on %s", (adapter) => {
  let app: RunningApp;
  let wire: Wire;

  beforeAll(async () => {
    const around = (ctx, next) =>
      transaction.run('open', () => (ctx.name === 'flaky' ? next().catch(next) : next()));
    app = await startApp({ adapter, controllers: [ShopApi], options: { around }, configure });
    wire = new Wire(app.url, 'modern');
  });
  beforeEach(() => {
    ran.length = finished.length = 0;
    started = deferred();
  });
  afterAll(() => app.close());

  it("is refused by middleware on a path, or by Fastify's hook", async () => {
    const { status, error } = await wire.call('keys');
    expect([status, error.message, ran]).toEqual([401, 'Log in', []]);
    expect(dataOf(await wire.call('keys', {}, { headers: { 'x-admin': '1' } }))).toEqual(['key']);
  });

  it('lacks what the app redacts, by name or by class, and what @Exclude() hides', async () => {
    expect((await rest(app, 'GET /redacted/user')).data).toEqual({ name: 'Ann', hash: 'secret' });
    expect(dataOf(await wire.call('user'))).toEqual({ name: 'Ann' });
  });

  it('applies @Exclude() to what a handler writes itself', async () => {
    expect(dataOf(await wire.call('written'))).toEqual({
      name: 'Ann',
      password: 'secret',
      phone: '0123',
    });
  });

  it.each([
    ['nothing', { number: '4111', cents: 12.5 }],
    ['deleting', { cents: 12.5 }],
    ['spreading', { data: { number: '4111', cents: 12.5 } }],
    ['serializing', { card_number: '4111', cents: 12.5 }],
  ])(
    'applies each mask once, and adds nothing, if the app does %s to the body',
    async (how, data) => {
      expect(dataOf(await wire.call('card', { how }))).toEqual(data);
    },
  );

  it('keeps out of "output" what the app deletes from the body', async () => {
    expect((await wire.call('row')).result.structuredContent).toEqual({ cents: 1 });
  });

  it('hides what a filter hides, and fails if a filter redirects', async () => {
    const results = [(await wire.call('hidden')).result, (await wire.call('unknown')).result];
    expect(results.map((result) => [result.isError, textOf(result)])).toEqual([
      [true, expect.stringMatching(/^The request failed on the server\. Reference: \S+$/)],
      [true, 'POST /unknown failed, with a redirect (302) to /login.'],
    ]);
  });

  it('has no body for a 204', async () => {
    const { result } = await wire.call('remove', { id: '1' });
    expect(textOf(result)).toBe('DELETE /rows/1 succeeded, and returned nothing.');
  });

  it.each(['all', 'old', 'older'])(
    'never reaches /rows/%s, which the app has put on a router itself',
    async (id) => {
      const { result } = await wire.call('remove', { id });
      expect([result.isError, textOf(result), ran]).toEqual([
        true,
        expect.stringContaining('another route'),
        [],
      ]);
    },
  );

  it("fails with a microservice's message", async () => {
    const { result } = await wire.call('remote');
    expect([result.isError, textOf(result)]).toEqual([true, 'No such order']);
  });

  it.each([400, 404, 409])("fails for the model to read on a guard's %i", async (code) => {
    const { status, result } = await wire.call('guarded', { status: String(code) });
    expect([status, result.isError, textOf(result), ran]).toEqual([
      200,
      true,
      `No, with ${code}`,
      [],
    ]);
  });

  it.each([401, 403, 429])("is refused on a guard's %i", async (code) => {
    const { status, error, headers } = await wire.call('guarded', { status: String(code) });
    expect([status, error.message, headers['retry-after']]).toEqual([
      code,
      `No, with ${code}`,
      '7',
    ]);
  });

  it('applies the masks of "output" behind a serializer, and no transform twice', async () => {
    expect((await wire.call('payment')).result.structuredContent).toEqual({ number: '…1111' });
    expect((await wire.call('price')).result.structuredContent).toEqual({ amount: 12 });
  });

  it.each(ERAS)(
    'tells the official client in the %s era that a write with a bad answer has succeeded',
    async (era) => {
      const client = await connect(officialClient(era), app.url);
      await client.listTools();
      const results = [
        await client.callTool({ name: 'pay' }),
        await client.callTool({ name: 'cycle' }),
      ];
      await client.close();
      for (const result of results) {
        expect(result.isError).toBeUndefined();
        expect(textOf(result)).toMatch(/^The call succeeded, so do not call \w+ again/);
      }
      expect(app.logs.join('\n')).toContain('The result breaks the declared output. total');
    },
  );

  it('says that a change may stand if the request fails after its handler', async () => {
    const { result } = await wire.call('late');
    expect(result.isError).toBe(true);
    expect(textOf(result)).toMatch(/^The request failed on the server.* may have been made/);
  });

  it("has the caller's address and headers, but none that describe the caller's message", async () => {
    const headers = {
      'x-tenant': 'a',
      'accept-encoding': 'gzip',
      'if-none-match': '*',
      range: 'bytes=0-1',
      'x-http-method-override': 'DELETE',
    };
    const data = dataOf(await wire.call('echo', { count: 1 }, { headers }));
    expect(data).toMatchObject({
      ip: '127.0.0.1',
      protocol: 'http',
      count: 1,
      transaction: 'open',
    });
    expect(data.headers).toMatchObject({ 'x-tenant': 'a', 'content-length': '11' });
    expect(Object.keys(data.headers).filter((name) => name in headers)).toEqual(['x-tenant']);
  });

  it('ends its request with a 400 if the arguments are invalid, and runs no handler', async () => {
    const { result } = await wire.call('echo', { count: 'many' });
    expect([result.isError, ran]).toEqual([true, []]);
    await eventually(() => expect(finished).toContain('/echo 400'));
  });

  it.each(ERAS)('reports progress and asks questions in the %s era', async (era) => {
    const client = officialClient(era, { capabilities: { elicitation: {} } });
    const actions = ['accept', 'decline'];
    client.setRequestHandler('elicitation/create', () => ({
      action: actions.shift(),
      content: { yes: true },
    }));
    await connect(client, app.url);
    const onprogress = jest.fn();
    const accepted = await client.callTool({ name: 'ask' }, { onprogress });
    const declined = await client.callTool({ name: 'ask' });
    await client.close();
    expect([textOf(accepted), textOf(declined), declined.isError]).toEqual([
      '{"yes":true}',
      'Not confirmed',
      true,
    ]);
    expect(onprogress).toHaveBeenCalled();
  });

  it('closes its request when the call is cancelled', async () => {
    const client = await connect(officialClient('modern'), app.url);
    const controller = new AbortController();
    const calling = client
      .callTool({ name: 'hang' }, { signal: controller.signal })
      .catch(() => {});
    await started.promise;
    controller.abort();
    await calling;
    await eventually(() => expect([ran, app.server.health().inFlight]).toEqual([['closed'], 0]));
    await client.close();
  });

  it('joins what a handler writes in pieces, and calls its callbacks', async () => {
    expect(textOf((await wire.call('pieces')).result)).toBe('é ü ö \ufffd');
    expect(ran).toEqual(['ended']);
  });

  it.each(['socket', 'request', 'response'])(
    'gives no half of an answer if the handler closes its %s',
    async (by) => {
      const { result } = await wire.call('dropped', { by });
      expect([result.isError, ran]).toEqual([true, ['closed']]);
      expect(textOf(result)).not.toContain('half');
    },
  );

  it('sends a new request if "around" tries again', async () => {
    expect(dataOf(await wire.call('flaky'))).toEqual({ tries: 2 });
  });
});

describe.each(ADAPTERS)('an entry with no route in a controller, on %s', (adapter) => {
  @Controller('admin')
  class AdminController {
    @Get('users/:id')
    find() {}

    @McpTool()
    dump() {}

    @McpPrompt()
    brief() {}
  }

  const bound = (...routes) => ({
    imports: [binding((consumer) => consumer.apply(mark('login')).forRoutes(...routes))],
  });

  it.each([
    ['the controller', bound(AdminController)],
    ['the paths below it', bound('admin/*rest')],
    ['a path of app.use()', { configure: (app) => app.use('/admin', mark('login')) }],
    [
      'the controller, under a prefix',
      { ...bound(AdminController), configure: (app) => app.setGlobalPrefix('api') },
    ],
  ])('fails the boot if middleware is on %s', async (_where, setup) => {
    await expect(startApp({ adapter, controllers: [AdminController], ...setup })).rejects.toThrow(
      /AdminController\.dump: it has no route, so it would skip the middleware[^]*AdminController\.brief: /,
    );
  });

  it('fails the boot if the controller has no route at all', async () => {
    @Controller('desk')
    class DeskController {
      @McpTool()
      dump() {}
    }
    for (const setup of [
      bound(DeskController),
      { configure: (app) => app.use('/desk', mark('login')) },
    ]) {
      await expect(startApp({ adapter, controllers: [DeskController], ...setup })).rejects.toThrow(
        'DeskController.dump: it has no route',
      );
    }
  });

  it.each([
    ['all routes', bound('*')],
    ['another path', bound('administration', 'users/:id')],
  ])('is served if middleware is on %s', async (_where, setup) => {
    const app = await startApp({ adapter, controllers: [AdminController], ...setup });
    const { result } = await new Wire(app.url, 'modern').call('dump');
    await app.close();
    expect(result.content).toEqual([]);
  });
});

it("never runs another handler that takes a tool's URL", async () => {
  @Controller('things')
  class Earlier {
    @Delete(':kind')
    wipe() {
      ran.push('wipe');
    }
  }
  @Controller('things')
  class Later {
    @McpTool()
    @Delete(':id')
    remove() {}
  }
  ran.length = 0;
  const app = await startApp({ controllers: [Earlier, Later] });
  const { result } = await new Wire(app.url, 'modern').call('remove', { id: '1' });
  await app.close();
  expect([result.isError, textOf(result), ran]).toEqual([
    true,
    expect.stringContaining('another route'),
    [],
  ]);
});

it('runs no interceptor of a route whose tool "filter" hides', async () => {
  @Injectable()
  class Audit {
    intercept(_context, next) {
      ran.push('audit');
      return next.handle();
    }
  }
  ran.length = 0;
  const app = await startApp({
    controllers: [ShopApi],
    options: { filter: () => () => false },
    configure: (nest) =>
      nest.useGlobalGuards({ canActivate: () => true }).useGlobalInterceptors(new Audit()),
  });
  const { error } = await new Wire(app.url, 'modern').call('keys');
  await app.close();
  expect([error.message, ran]).toEqual([expect.stringContaining('Unknown tool'), []]);
});

it('costs a REST request on Fastify one onRequest hook', async () => {
  const hooksWith = async (setup) => {
    const httpAdapter = new FastifyAdapter();
    const addHook = jest.spyOn(httpAdapter.getInstance(), 'addHook');
    const app = await startApp({
      adapter: 'fastify',
      httpAdapter,
      controllers: [ShopApi],
      ...setup,
    });
    await app.close();
    return addHook.mock.calls.filter(([name]) => String(name) === 'onRequest').length;
  };
  expect(await hooksWith({})).toBe((await hooksWith({ options: false })) + 1);
});

it('serves a call that came over HTTP/2', async () => {
  @Module({ imports: [McpModule.forRoot({ name: 'test', version: '1' })], controllers: [ShopApi] })
  class AppModule {}
  const module = await Test.createTestingModule({ imports: [AppModule] }).compile();
  const app = module.createNestApplication(new FastifyAdapter({ http2: true }), { logger: false });
  await app.listen(0, '127.0.0.1');
  const url = new URL(await app.getUrl());
  const session = connectHttp2(url);
  const stream = session.request({
    ':method': 'POST',
    ':path': '/mcp',
    'content-type': 'application/json',
  });
  const params = { name: 'echo', arguments: { count: 2 } };
  stream.end(JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params }));
  const answer = JSON.parse(await text(stream));
  session.close();
  await once(session, 'close');
  await app.close();
  expect(dataOf(answer)).toMatchObject({ count: 2, ip: '127.0.0.1', headers: { host: url.host } });
});

it('says that a write has succeeded if there is no room for its result', async () => {
  const app = await startApp({ options: { limits: { heldBytes: 1_000_000 } } });
  const large = () => 'x'.repeat(2_000_000);
  app.server.addTool({ name: 'write', annotations: { readOnlyHint: false } }, large);
  app.server.addTool({ name: 'unknown' }, large);
  const wire = new Wire(app.url, 'modern');
  const [write, unknown] = [await wire.call('write'), await wire.call('unknown')];
  await app.close();
  expect([write.status, write.result.isError]).toEqual([200, undefined]);
  expect(textOf(write.result)).toMatch(/^The call succeeded, .*limits\.heldBytes/);
  expect(unknown.error.message).toMatch(/limits\.heldBytes.* any change has been made/);
});

it.each(['mcp:scopes-match', 'mcp:roles-match'])(
  "fails the boot for another module's %s, which would protect nothing",
  async (key) => {
    @Injectable()
    class Vault {
      @McpTool() @SetMetadata(key, ['admin']) open() {}
    }
    await expect(startApp({ providers: [Vault] })).rejects.toThrow(/^Vault\.open: its @ToolScopes/);
  },
);
