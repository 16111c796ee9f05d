// Sends the same requests over REST and as tools, through generated layers, and compares the answers.
import {
  Body,
  Controller,
  Delete,
  Get,
  HttpCode,
  HttpException,
  Param,
  ParseIntPipe,
  Patch,
  Post,
  Query,
  Res,
  UseGuards,
  UseInterceptors,
  UsePipes,
  ValidationPipe,
} from '@nestjs/common';
import { Exclude } from 'class-transformer';
import { IsInt, IsOptional, IsString, MaxLength } from 'class-validator';
import fc from 'fast-check';
import { McpTools } from 'nest-mcp-server';
import { map, of } from 'rxjs';
import { ADAPTERS, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { binding } from './middleware.fixture.js';
import { rest } from './rest.js';

const REFUSALS = [401, 403, 429];
const PLACES = [
  'use',
  'consumer',
  'hook',
  'globalGuard',
  'guard',
  'globalInterceptor',
  'interceptor',
  'pipe',
  'body',
];

class Row {
  owner = 'ann';
  note = 'private';
  @Exclude() hash = 'secret';
  constructor(readonly got: object) {}
}

class Changes {
  @IsString() @MaxLength(6) title!: string;
  @IsOptional() @IsInt() rank?: number;
}

/** Each layer does what its `act` says to the requests that its `when` picks. */
const layer = fc.record({
  place: fc.constantFrom(...PLACES),
  when: fc.constantFrom('always', 'role', 'write', 'seven', 'seven'),
  act: fc.constantFrom('refuse', 'change', 'change', 'answer'),
  status: fc.constantFrom(400, 401, 403, 404, 409, 429, 500),
});

const word = fc.oneof(
  fc.constantFrom('7', 'a b', 'é/ü', '%2F', '?#&='),
  fc.string({ unit: 'grapheme', minLength: 1, maxLength: 8 }),
);

const request = fc.record({
  name: fc.constantFrom('find', 'add', 'change', 'remove', 'write'),
  id: word.filter((id) => !/^\.+$/.test(id)),
  page: fc.integer({ min: -1, max: 9 }),
  title: word,
  rank: fc.option(fc.integer(), { nil: undefined }),
  role: fc.constantFrom('user', 'admin'),
});

function asRequest({ name, id, page, title, rank }) {
  const path = `/rows/${encodeURIComponent(id)}`;
  return {
    find: [
      `GET ${path}?page=${page}&title=${encodeURIComponent(title)}`,
      undefined,
      { id, page, title },
    ],
    add: ['POST /rows', { title, rank }, { title, rank }],
    change: [`PATCH ${path}`, { title, rank }, { id, title, rank }],
    remove: [`DELETE ${path}`, undefined, { id }],
    write: [`POST ${path}/copies`, undefined, { id }],
  }[name as string] as [string, unknown, object];
}

function appWith(adapter, layers, ran: string[]) {
  const picks = ({ when }, { method, originalUrl, url, headers }) =>
    (originalUrl ?? url).startsWith('/rows') &&
    {
      always: true,
      role: headers.role === 'user',
      write: method !== 'GET',
      seven: (originalUrl ?? url).includes('7'),
    }[when];
  const at = (place) => layers.filter((each) => each.place === place);
  const refusal = ({ place, status }) => new HttpException(`No, says ${place}`, status);
  const stamp = (each, { headers }) =>
    void (headers.stamps = `${headers.stamps ?? ''} ${each.place}`);

  const middleware = (each) => (req, res, next) => {
    if (!picks(each, req)) return next();
    if (each.act === 'refuse') return res.writeHead(each.status).end(`No, says ${each.place}`);
    stamp(each, req);
    next();
  };
  const guard = (each) => ({
    async canActivate(context) {
      const req = context.switchToHttp().getRequest();
      if (!picks(each, req)) return true;
      if (each.act === 'refuse') throw refusal(each);
      stamp(each, req);
      return each.act === 'change';
    },
  });
  const interceptor = (each) => ({
    intercept(context, next) {
      const req = context.switchToHttp().getRequest();
      if (!picks(each, req)) return next.handle();
      if (each.act === 'refuse') throw refusal(each);
      if (each.act === 'answer') return of({ cached: each.place });
      return next.handle().pipe(map((data) => ({ data, stamps: req.headers.stamps })));
    },
  });
  const pipe = (each) => ({
    transform(value) {
      if (each.act === 'refuse' && value === '7') throw refusal(each);
      return typeof value === 'string' ? value.toUpperCase() : value;
    },
  });
  const redacts = (req) => at('body').some((each) => picks(each, req));
  const redact = (body) =>
    JSON.parse(JSON.stringify(body, (key, value) => (key === 'note' ? undefined : value)));
  const handled = (got) => new Row((ran.push(JSON.stringify(got)), got));

  @McpTools({ prefix: '' })
  @Controller('rows')
  @UseGuards(...at('guard').map(guard))
  @UseInterceptors(...at('interceptor').map(interceptor))
  @UsePipes(new ValidationPipe({ transform: true }), ...at('pipe').map(pipe))
  class Rows {
    @Get(':id')
    find(
      @Param('id') id: string,
      @Query('page', ParseIntPipe) page: number,
      @Query('title') title: string,
    ) {
      return [handled({ id, page, title })];
    }

    @Post()
    add(@Body() changes: Changes) {
      return handled(changes);
    }

    @Patch(':id')
    change(@Param('id') id: string, @Body() changes: Changes) {
      if (id.length > 5) throw new HttpException('No such row', 404);
      return handled({ id, changes });
    }

    @Delete(':id')
    @HttpCode(204)
    remove(@Param('id') id: string) {
      return handled({ id });
    }

    @Post(':id/copies')
    write(@Param('id') id: string, @Res({ passthrough: true }) response) {
      response.status(id === '7' ? 409 : 202);
      return handled({ id });
    }
  }

  return startApp({
    adapter,
    controllers: [Rows],
    imports: [
      binding((consumer) => consumer.apply(...at('consumer').map(middleware)).forRoutes(Rows)),
    ],
    configure(app) {
      const instance = app.getHttpAdapter().getInstance();
      for (const each of at('use')) app.use('/rows', middleware(each));
      app.useGlobalGuards(...at('globalGuard').map(guard));
      app.useGlobalInterceptors(...at('globalInterceptor').map(interceptor));
      if (adapter === 'fastify') {
        for (const each of at('hook')) {
          instance.addHook('preValidation', async (req) => {
            if (picks(each, req) && each.act === 'refuse') throw refusal(each);
          });
        }
        instance.addHook('preSerialization', async (req, _reply, body) =>
          redacts(req) ? redact(body) : body,
        );
        return;
      }
      for (const each of at('hook')) {
        app.use((req, _res, next) =>
          next(picks(each, req) && each.act === 'refuse' ? refusal(each) : undefined),
        );
      }
      app.use((req, res, next) => {
        const json = res.json.bind(res);
        if (redacts(req)) res.json = (body) => json(redact(body));
        next();
      });
    },
  });
}

const withoutMasked = (data) =>
  data && JSON.parse(JSON.stringify(data, (key, value) => (key === 'hash' ? undefined : value)));

it.each(ADAPTERS)(
  'a tool and its route give the same verdict and the same data, on %s',
  async (adapter) => {
    const verdicts = new Set<string>();
    const property = fc.asyncProperty(
      fc.array(layer, { maxLength: 5 }),
      fc.array(request, { minLength: 12, maxLength: 12 }),
      async (layers, requests) => {
        const ran: string[] = [];
        const app = await appWith(adapter, layers, ran);
        try {
          for (const each of requests) {
            const [line, body, args] = asRequest(each);
            const headers = { role: each.role };
            const route = await rest(app, line, body, headers);
            const ranOverRest = ran.splice(0);
            const { status, result, error } = await new Wire(app.url, 'modern').call(
              each.name,
              args,
              { headers },
            );
            const said = result ? textOf(result) : error.message;
            const verdict =
              result && !result.isError
                ? 'success'
                : REFUSALS.includes(status)
                  ? status
                  : 'failure';
            verdicts.add(String(verdict));

            expect(ran.splice(0)).toEqual(ranOverRest);
            expect(said).not.toContain('secret');
            if (route.status === 204) {
              expect([verdict, said]).toEqual([
                'success',
                expect.stringContaining('returned nothing'),
              ]);
            } else if (route.status < 300) {
              expect([verdict, JSON.parse(said)]).toEqual(['success', withoutMasked(route.data)]);
            } else {
              const message = [
                route.data.message ?? (typeof route.data === 'string' ? route.data : ''),
              ].flat()[0];
              const isBeforeHandler = !/interceptor|pipe/i.test(message);
              expect(verdict).toBe(
                isBeforeHandler && REFUSALS.includes(route.status) ? route.status : 'failure',
              );
              expect(said).toContain(
                route.status < 500 ? message : 'The request failed on the server',
              );
            }
          }
        } finally {
          await app.close();
        }
      },
    );
    await fc.assert(property, { seed: 20270102, numRuns: 40, endOnFailure: true });
    expect([...verdicts].toSorted()).toEqual(['401', '403', '429', 'failure', 'success']);
  },
  120_000,
);
