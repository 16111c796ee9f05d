import { BadRequestException, Module, UnauthorizedException } from '@nestjs/common';
import {
  Args,
  Context,
  GraphQLModule,
  Mutation,
  Parent,
  Query,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import { GraphQLError } from 'graphql';
import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { McpContext, McpToolError, McpTools } from 'nest-mcp-server';
import { graphqlTools } from 'nest-mcp-server/graphql';
import { type RunningApp, startApp } from '../../support/app.js';
import { deferred } from '../../support/deferred.js';
import { textOf, Wire } from '../../support/wire.js';
import {
  as,
  DRIVERS,
  LoginGuard,
  post,
  RoleGuard,
  seen,
  startLibrary,
  TYPE_DEFS,
} from './library.fixture.js';

let app: RunningApp;
const call = (user, name, args = {}) => new Wire(app.url, 'modern').call(name, args, as(user));
const list = async (user) => {
  const { result } = await new Wire(app.url, 'modern').request('tools/list', {}, as(user));
  return result.tools.map(({ name }) => name);
};
const auth = (more) => ({
  resource: 'https://api.example.com/mcp',
  authorizationServers: ['https://login.example.com'],
  verifier: (token) => ({
    subject: token.replace('mcp-', ''),
    scopes: token === 'mcp-admin' ? ['books'] : [],
  }),
  audience: false,
  ...more,
});

beforeEach(() => void (seen.length = 0));
afterEach(() => app.close());

describe.each(Object.keys(DRIVERS))('%s', (driver) => {
  const start = (setup) => startLibrary(driver, 'schema-first', setup).then((its) => (app = its));

  it("shows the app's guards what auth.credentials gives, and checks scopes", async () => {
    const credentials = ({ subject }) => ({ authorization: `Bearer ${subject}` });
    await start({ options: { auth: auth({ credentials }) }, tools: { scopes: ['books'] } });
    expect((await call('mcp-admin', 'books_budget')).result.structuredContent.data.budget).toBe(
      100,
    );
    const { status, headers } = await call('mcp-reader', 'books_books');
    expect([status, headers['www-authenticate']]).toEqual([403, expect.stringContaining('books')]);
  });

  it('replaces a login guard, on fields too, and lists by listGuards', async () => {
    await start({
      options: { auth: auth({ replacesGuards: [LoginGuard] }), listGuards: [RoleGuard] },
    });
    const { result } = await call('mcp-admin', 'books_book', { id: '1', fields: ['cost'] });
    expect([result.structuredContent, seen]).toEqual([{ data: { book: { cost: 4 } } }, ['cost']]);
    expect((await call('mcp-reader', 'books_budget')).status).toBe(403);
    expect(await list('mcp-admin')).toContain('books_budget');
    expect(await list('mcp-reader')).toEqual(['books_books', 'books_book', 'books_lend']);
  });

  it('runs no field of an operation that filter hides, whoever resolves it', async () => {
    const operations = [
      'mutation Both { a: lend(id: 1) { __typename } b: lend(id: 3) { __typename } }',
      'mutation Plain { wipe }',
      'query Two { a: budget b: budget }',
    ];
    const gql = {
      typeDefs: `${TYPE_DEFS} extend type Mutation { wipe: Int }`,
      resolvers: { Mutation: { wipe: () => seen.push('wipe') } },
    };
    let isShown = false;
    const options = { graphql: graphqlTools({ operations }), filter: () => () => isShown };
    await start({ options, gql });
    const names = ['both', 'plain', 'two'];
    for (const name of names) expect((await call('admin', name)).error.message).toMatch(/^Unknown/);
    const done = () => seen.filter((line) => !line.startsWith('login'));
    expect(done()).toEqual([]);
    isShown = true;
    for (const name of names) await call('admin', name);
    expect(done()).toEqual(['lend 1', 'lend 3', 'wipe', 'budget', 'budget']);
  });

  it("knows an error from which the app's formatter has taken all but the message", async () => {
    const formatError = ({ message }) => ({ message });
    const errorFormatter = ({ data, errors }) => ({
      statusCode: 400,
      response: { data, errors: errors.map(formatError) },
    });
    await start({ gql: { formatError, errorFormatter } });
    expect((await call(undefined, 'books_budget')).status).toBe(401);
    expect(textOf((await call('admin', 'books_book', { id: '9' })).result)).toBe('No book 9.');
    expect(textOf((await call('admin', 'books_book', { id: 'boom' })).result)).toMatch(/Reference/);
    const { errors } = (await call('reader', 'books_book', { id: '1' })).result.structuredContent;
    expect(errors).toEqual([{ message: 'Admins only.', path: ['book', 'cost'] }]);
    const { result } = await call('admin', 'books_annotate', { id: '4' });
    expect(textOf(result)).toMatch(/^The call succeeded.* Reference/);
  });

  it('gives empty data for a mutation whose only field is skipped', async () => {
    const operations = ['mutation Maybe($no: Boolean!) { annotate(id: 1) @skip(if: $no) { id } }'];
    await start({ options: { graphql: graphqlTools({ operations }) } });
    const { result } = await call('admin', 'maybe', { no: true });
    expect([result.structuredContent, seen]).toEqual([{ data: {} }, []]);
  });

  describe('a resolver with no enhancer', () => {
    const store = new AsyncLocalStorage<string>();
    const THROWN = {
      graphql: new GraphQLError('Out of stock.', { extensions: { code: 'SOLD_OUT' } }),
      tool: new McpToolError('Try a smaller number.'),
      internal: new GraphQLError('secret', { extensions: { code: 'INTERNAL_SERVER_ERROR' } }),
      upstream: Object.assign(new Error('secret'), { statusCode: 404 }),
      http: new BadRequestException('Too many.'),
    };
    let waiting;

    @McpTools({ prefix: '' })
    @Resolver('Place')
    class Plain {
      @Query() place() {
        return {};
      }
      @ResolveField() store(@Parent() _place) {
        return store.getStore();
      }
      @Query() who(@Context() context) {
        return `${context.tenant} ${store.getStore()}`;
      }
      @Query() era(@Args('how') how, ctx: McpContext) {
        return `${how} ${ctx?.era}`;
      }
      @Query() fail(@Args('how') how) {
        if (how === 'value') return { password: 'secret' };
        throw THROWN[how];
      }
      @Mutation() async wait(@Context() { req }) {
        const closed = once(req.socket, 'close');
        waiting.resolve({ closed });
        await closed;
      }
      @Mutation() next() {
        return seen.push('next');
      }
    }

    const startPlain = async (gql = {}, options = {}) => {
      const typeDefs =
        'type Place { store: String } type Query { place: Place, who: String, era(how: String): String, fail(how: String!): Int } type Mutation { wait: Int, next: Int }';
      const operations = ['query Twice { a: who b: who }', 'mutation Slow { wait next }'];
      @Module({
        imports: [GraphQLModule.forRoot<any>({ ...DRIVERS[driver], typeDefs, jit: 1, ...gql })],
      })
      class Api {}
      app = await startApp({
        adapter: DRIVERS[driver].adapter,
        options: { graphql: graphqlTools({ operations }), ...options },
        imports: [Api],
        providers: [Plain],
      });
    };

    it("has the app's context, and runs inside around", async () => {
      const context = (given) => {
        const { authorization } = (given.req ?? given).headers;
        if (!authorization) throw new UnauthorizedException();
        if (authorization.endsWith('broken')) throw new Error('secret');
        // Nothing in this context leads to the request.
        return { tenant: authorization.slice(7), req: {} };
      };
      await startPlain({ context }, { around: (_ctx, next) => store.run('inside', next) });
      const { result } = await call('acme', 'twice');
      expect(result.structuredContent.data).toEqual({ a: 'acme inside', b: 'acme inside' });
      const nested = await call('acme', 'place');
      expect(nested.result.structuredContent.data).toEqual({ place: { store: 'inside' } });
      expect((await call(undefined, 'who')).status).toBe(401);
      expect((await call('broken', 'who')).error.message).toMatch(/^The request failed on the/);
    });

    it('gets the McpContext in a call, and nothing in a POST', async () => {
      await startPlain();
      const { result } = await call('a', 'era', { how: 'call' });
      const posted = await post(app, 'a', '{ era(how: "post") }', {});
      expect([result.structuredContent.data.era, posted.data.era]).toEqual([
        'call modern',
        'post undefined',
      ]);
    });

    it('shows only the errors that were written for a client', async () => {
      await startPlain();
      const texts = {};
      for (const how of [...Object.keys(THROWN), 'value']) {
        texts[how] = textOf((await call('a', 'fail', { how })).result);
      }
      const masked = expect.stringMatching(/^The request failed on the server. Reference: \S+$/);
      expect(texts).toEqual({
        graphql: 'Out of stock. {"code":"SOLD_OUT"}',
        tool: 'Try a smaller number.',
        http: 'Too many.',
        internal: masked,
        upstream: masked,
        value: masked,
      });
    });

    it("is held to the app's validation rules", async () => {
      const rule = (context) => ({
        Field: () => context.reportError(new GraphQLError('Too complex.')),
      });
      await startPlain({ validationRules: [rule] });
      const { result } = await call('a', 'next');
      expect([result.isError, textOf(result), seen]).toEqual([
        true,
        expect.stringContaining('Too complex.'),
        [],
      ]);
    });

    it('sees its request close when the call is cancelled, and no later field runs', async () => {
      const ended = deferred();
      const around = (_ctx, next) => next().finally(ended.resolve);
      await startPlain({}, { around });
      waiting = deferred();
      const abort = new AbortController();
      const called = new Wire(app.url, 'modern').call('slow', {}, { signal: abort.signal });
      called.catch(() => {});
      const { closed } = await waiting.promise;
      abort.abort();
      await Promise.all([closed, ended.promise]);
      await call('a', 'who');
      expect(seen).toEqual([]);
    });
  });
});

describe("the app's own JSON", () => {
  const ascii = (text) =>
    text.replace(/[^\0-~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);

  it.each([
    ['as it is', JSON.stringify],
    ['over several lines', (body) => JSON.stringify(body, null, 2)],
    ['in ASCII', (body) => ascii(JSON.stringify(body))],
    ['with a trace', (body) => JSON.stringify({ ...body, extensions: { sql: 'SELECT' } })],
  ])('gives the same result when it is written %s', async (_how, stringifyResult) => {
    app = await startLibrary('Apollo on Express', 'schema-first', { gql: { stringifyResult } });
    for (const [note, shown = note] of [['é "\\ \n'], ['😀'], ['\ud83d', '\ufffd']]) {
      const { result } = await call('admin', 'books_annotate', { id: '1', note });
      const annotate = { id: '1', title: 'Emma', genre: 'NOVEL', note: shown, cost: 4, rank: 1 };
      expect(result.structuredContent).toEqual({ data: { annotate } });
      expect(JSON.parse(textOf(result))).toEqual(result.structuredContent);
      expect(textOf(result)).not.toContain('\n');
    }
  });

  it('is held to the output schema', async () => {
    const stringifyResult = () => '{"data":{"budget":"much"}}';
    app = await startLibrary('Apollo on Express', 'schema-first', { gql: { stringifyResult } });
    expect((await call('admin', 'books_budget')).result.isError).toBe(true);
  });
});

describe('an answer that comes before the resolver', () => {
  const answer = { data: { budget: 1 } };

  it("is a result if it is the endpoint's own, as from a cache", async () => {
    const cache = {
      requestDidStart: async () => ({
        responseForOperation: async () => ({
          http: { headers: new Map() },
          body: { kind: 'single', singleResult: answer },
        }),
      }),
    };
    app = await startLibrary('Apollo on Express', 'schema-first', { gql: { plugins: [cache] } });
    expect((await call('admin', 'books_budget')).result.structuredContent).toEqual(answer);
    expect((await call('admin', 'books_lend', { id: '1' })).status).toBe(500);
  });

  it("is no success if it is some middleware's", async () => {
    const configure = (its) => its.use('/graphql', (_request, response) => response.json(answer));
    app = await startLibrary('Apollo on Express', 'schema-first', { configure });
    expect((await call('admin', 'books_budget')).status).toBe(500);
  });
});
