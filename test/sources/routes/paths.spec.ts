import {
  All,
  Controller,
  Delete,
  Get,
  HostParam,
  Param,
  Query,
  Redirect,
  Req,
  UseGuards,
} from '@nestjs/common';
import { RouteConstraints, RouteSchema } from '@nestjs/platform-fastify';
import { McpTools } from 'nest-mcp-server';
import { ADAPTERS, type Adapter, type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { dataOf, rest } from './rest.js';

const guarded: string[] = [];
const ran: string[] = [];
const witness = { canActivate: (context) => guarded.push(context.getHandler().name) > 0 };

function controllersFor(adapter: Adapter) {
  const isExpress = adapter === 'express';
  const optional = (name: string) => (isExpress ? `{/:${name}}` : `/:${name}?`);
  const wildcard = isExpress ? '*path' : '*';

  @Controller()
  @UseGuards(witness)
  class Unexposed {
    @Delete(`files/locked/${wildcard}`) locked() {}
    @Delete(`files/trash${optional('day')}`) trash() {}
    @All('tags/all') all() {}
    @Get('shared/:kind/latest') latest() {}
    @Get(isExpress ? 'users/7' : 'users/:id(^\\d+)') byNumber() {}
  }

  @McpTools({ prefix: '' })
  @Controller()
  @UseGuards(witness)
  class Exposed {
    @Get(`tags${optional('name')}`) tags(@Param('name') name?: string) {
      return { name };
    }
    @Delete(`files/${wildcard}`) remove(@Param() params: object) {
      return params;
    }
    @Get('bare/*') bare(@Param() params: object) {
      return params;
    }
    @Get('users/:name') user(@Param('name') name: string) {
      return { name };
    }
    @Get(':owner/docs/:page') page(@Param() params: object) {
      return params;
    }
    @Get(isExpress ? 'jobs/:id\\:stop' : 'jobs/:id(^\\d+)::stop') stop(@Param('id') id: string) {
      return { id };
    }
    @Get(isExpress ? 'range{/:from}{/:to}' : 'range') range(@Param() params: object) {
      return params;
    }
    @All('hook') hook(@Req() { method }) {
      return { method };
    }
    @Get('old') @Redirect('https://example.com/new') old() {}

    @Get('typed')
    @RouteSchema({ querystring: { type: 'object', properties: { n: { type: 'integer' } } } })
    typed(@Query('n') n: string) {
      return { n };
    }

    @Get('constrained') @RouteConstraints({ host: /^127\.0\.0\.1/ }) constrained() {
      return { isLocal: true };
    }
  }

  @McpTools({ prefix: '' })
  @Controller({ host: ':first.0.0.1' })
  class OnThisHost {
    @Get('here') here(@HostParam('first') first: string) {
      return { first };
    }
  }

  @McpTools({ prefix: '' })
  @Controller({ host: 'admin.example.com' })
  class OnAnotherHost {
    @Get('there') there() {
      ran.push('there');
    }
  }

  @Controller()
  class Fallback {
    @All(wildcard) anything() {
      ran.push('anything');
    }
  }
  return [Unexposed, Exposed, OnThisHost, OnAnotherHost, Fallback];
}

describe.each(ADAPTERS)("the path of a route's tool on %s", (adapter) => {
  let app: RunningApp;
  let wire: Wire;

  beforeAll(async () => {
    app = await startApp({ adapter, controllers: controllersFor(adapter) });
    wire = new Wire(app.url, 'modern');
  });
  beforeEach(() => void (guarded.length = ran.length = 0));
  afterAll(() => app.close());

  it.each([
    ['GET /tags', 'tags', {}],
    ['GET /tags', 'tags', { name: null }],
    ['GET /tags/a%2Fb', 'tags', { name: 'a/b' }],
    ['DELETE /files/a/b%20c/%252F%3F', 'remove', { path: 'a/b c/%2F?' }],
    ['DELETE /files/trash/a/b', 'remove', { path: 'trash/a/b' }],
    ['GET /bare/', 'bare', {}],
    ['GET /bare/a/b', 'bare', { path: 'a/b' }],
    ['GET /users/ann', 'user', { name: 'ann' }],
    ['GET /shared/docs/first', 'page', { owner: 'shared', page: 'first' }],
    ['GET /jobs/7:stop', 'stop', { id: 7 }],
    ['POST /hook', 'hook', {}],
    ['GET /typed?n=1', 'typed', { n: '1' }],
    ['GET /constrained', 'constrained', {}],
    ['GET /here', 'here', {}],
  ])('gives the answer of %s for %s %j', async (line, name, args) => {
    const route = await rest(app, line);
    expect([route.status < 300, ran]).toEqual([true, []]);
    expect(dataOf(await wire.call(name, args))).toEqual(route.data);
  });

  it.each([
    ['tags', { name: '' }, 'name: must not be empty'],
    ['tags', { name: 'all' }, 'name: must not lead to another route'],
    ['remove', { path: 'a/../locked/b' }, 'path: a segment must not be empty, "." or ".."'],
    ['remove', { path: '/locked' }, 'path: a segment must not be empty'],
    ['remove', { path: 'locked/a/b' }, 'path: must not lead to another route'],
    ['remove', { path: 'trash' }, 'path: must not lead to another route'],
    ['remove', { path: 'trash/monday' }, 'path: must not lead to another route'],
    ['user', {}, 'name: is required'],
    ['user', { name: '7' }, 'name: must not lead to another route'],
    ['user', { name: '\ud800' }, 'name: this route cannot read such a value'],
    ['page', { owner: 'shared', page: 'latest' }, 'must not lead to another route'],
    adapter === 'express'
      ? ['range', { to: '9' }, 'from, to: must not lead to another route']
      : ['stop', { id: 'x' }, 'id: must match \\d+'],
  ])('sends no request for %s %j', async (name, args, why) => {
    const { result } = await wire.call(name, args);
    expect([result.isError, textOf(result)]).toEqual([true, expect.stringContaining(why)]);
    expect([guarded, ran]).toEqual([[], []]);
  });

  it('publishes an optional segment as optional, and @All() as a write', async () => {
    const { tools } = (await wire.request('tools/list')).result;
    const tool = (wanted: string) => tools.find(({ name }) => name === wanted);
    expect(tool('tags').inputSchema).toEqual({
      type: 'object',
      properties: { name: { type: 'string' } },
    });
    expect(tool('hook')).toMatchObject({
      description: expect.stringContaining('POST /hook'),
      annotations: { readOnlyHint: false },
    });
  });

  it('says where @Redirect() leads', async () => {
    expect(textOf((await wire.call('old')).result)).toContain('to https://example.com/new');
  });

  it("runs no handler for a route that is not served on the caller's host", async () => {
    const { result } = await wire.call('there');
    expect([result.isError, ran]).toEqual([true, []]);
  });
});
