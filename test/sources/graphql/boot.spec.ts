import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { ApolloDriver } from '@nestjs/apollo';
import { Injectable, Module } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { Args, GraphQLModule, Query, ResolveField, Resolver, Subscription } from '@nestjs/graphql';
import { parse } from 'graphql';
import { McpModule, McpTool, McpTools } from 'nest-mcp-server';
import { describeServer } from 'nest-mcp-server/contract';
import { graphqlTools } from 'nest-mcp-server/graphql';
import { createTestClient } from 'nest-mcp-server/testing';
import { type RunningApp, startApp } from '../../support/app.js';
import { officialClient } from '../../support/clients.js';
import { nodeArguments } from '../../support/process.js';
import { textOf, Wire } from '../../support/wire.js';
import { as, libraryModule, LoginGuard, startLibrary } from './library.fixture.js';

let app: RunningApp | undefined;
afterEach(() => app?.close());

const endpoint = (typeDefs, more = {}) =>
  GraphQLModule.forRoot<any>({ driver: ApolloDriver, typeDefs, ...more });

async function toolsOf(imports, providers, graphql: any = graphqlTools()) {
  app = await startApp({ imports, providers, options: { graphql } });
  const { result } = await new Wire(app.url, 'modern').request('tools/list');
  return Object.fromEntries(result.tools.map((tool) => [tool.name, tool]));
}

/** A resolver of the query `it`. */
function resolverWith(options = {}, value?: unknown) {
  @Resolver()
  class OneResolver {
    @McpTool(options)
    @Query()
    it() {
      return value;
    }
  }
  return OneResolver;
}

const mistakeOf = (booting) =>
  booting.then(
    () => 'It boots.',
    ({ message }) => message,
  );

it("lets a GraphQL app's global guard find the request, with no option set", async () => {
  @Injectable()
  class Clock {
    @McpTool() now() {
      return 'noon';
    }
  }
  app = await startApp({ providers: [Clock, { provide: APP_GUARD, useClass: LoginGuard }] });
  const wire = await Wire.connect(app.url, 'legacy', as('reader'));
  expect(textOf((await wire.call('now')).result)).toBe('noon');
  expect((await new Wire(app.url, 'legacy').initialize()).status).toBe(401);
});

it('shapes arguments by "args", and names one that it ignores', async () => {
  @Resolver()
  class OrdersResolver {
    @McpTool({ args: { owner: { value: 'me' }, status: { name: 'state' } } })
    @Query()
    orders(@Args('owner') owner: string, @Args('status') status: string) {
      return `${owner} ${status}`;
    }
  }
  await toolsOf(
    [endpoint('type Query { orders(owner: ID!, status: String): String }')],
    [OrdersResolver],
  );
  const { result } = await new Wire(app!.url, 'modern').call('orders', {
    state: 'paid',
    owner: 'bob',
  });
  expect(result.content.map(({ text }) => text)).toEqual([
    expect.stringContaining('me paid'),
    expect.stringContaining('ignored: "owner"'),
  ]);
});

describe('the boot fails', () => {
  const schema = 'type User { id: ID! } type Query { it: User }';

  it('for a decorated resolver, without the option', async () => {
    const alone = startApp({ imports: [endpoint(schema)], providers: [resolverWith()] });
    expect(await mistakeOf(alone)).toMatch(/^OneResolver\.it: .*"graphql: graphqlTools\(\)"/);
    const whole = startLibrary('Apollo on Express', 'schema-first', {
      options: { graphql: undefined },
    });
    expect(await mistakeOf(whole)).toMatch(/^BooksResolver: .*"graphql: graphqlTools\(\)"/);
  });

  it('with the mistakes of all selections and documents', async () => {
    const operations = [
      'query A { it { nope } }',
      '{ it { id } }',
      'query {',
      'query B { it { ...Lost } }',
      'mutation C { it }',
    ];
    const providers = [resolverWith({ select: '{ name }' })];
    const lines = (
      await mistakeOf(toolsOf([endpoint(schema)], providers, graphqlTools({ operations })))
    ).split('\n');
    expect(lines).toEqual([
      'McpModule found 6 mistakes:',
      '- OneResolver.it: Cannot query field "name" on type "User".',
      expect.stringMatching(/operations\[1\]: .* have a name/),
      expect.stringMatching(/operations\[2\]: Syntax Error/),
      '- The operation A: Cannot query field "nope" on type "User".',
      '- The operation B: Unknown fragment "Lost".',
      '- The operation C: the schema has no mutation.',
    ]);
  });

  it.each([
    [{ select: 'id' }, '"select" must be one selection set'],
    [{ select: '{ id } query B { it { id } }' }, '"select" must be one selection set'],
    [{ output: { type: 'object' } }, 'takes no "output"'],
    [{ task: 'optional' }, 'takes no "task"'],
  ])('for %j', async (options, cause) => {
    expect(await mistakeOf(toolsOf([endpoint(schema)], [resolverWith(options)]))).toContain(cause);
  });

  it('for a group of mutations, all of which the default selection would run', async () => {
    const grouped = 'type UserMutations { purgeAll: Int } type Query { it: UserMutations }';
    expect(await mistakeOf(toolsOf([endpoint(grouped)], [resolverWith()]))).toMatch(
      /^OneResolver\.it: .*UserMutations.*"select"/,
    );
  });

  it("for a field's resolver", async () => {
    @Resolver('User')
    class Users {
      @McpTool() @ResolveField() id() {}
    }
    expect(await mistakeOf(toolsOf([endpoint(schema)], [Users]))).toMatch(
      /^Users\.id: .*only a query/,
    );
  });

  it.each([
    [{ path: '/api' }, "one of the app's endpoints: /graphql"],
    [{ errorTypes: ['Nope'] }, 'names Nope, which is no type'],
  ])('for graphqlTools(%j)', async (options, cause) => {
    expect(await mistakeOf(toolsOf([endpoint(schema)], [], graphqlTools(options)))).toContain(
      cause,
    );
  });
});

it('leaves out subscriptions and uploads, and says so', async () => {
  @McpTools()
  @Resolver()
  class FilesResolver {
    @Query() size() {}
    @Query() scan() {}
    @Subscription() added() {}
  }
  const schema =
    'scalar Upload type Query { size: Int, scan(file: Upload!): Int } type Subscription { added: Int }';
  const graphql = graphqlTools({ operations: ['subscription Added { added }'] });
  expect(Object.keys(await toolsOf([endpoint(schema)], [FilesResolver], graphql))).toEqual([
    'files_size',
  ]);
  expect(app!.logs.join('\n')).toMatch(
    /FilesResolver.scan: an upload.*\n.*FilesResolver.added: a subscription.*\n.*\n- Added: a sub/,
  );
});

it('publishes @oneOf, defaults and custom scalars, and enforces them', async () => {
  const schema = `
    scalar DateTime scalar JSON
    enum Order { "Newest first." NEW, OLD }
    input Range { from: Int }
    input By @oneOf { id: ID, email: String, age: Range }
    type Query { it(by: By!, since: DateTime, extra: JSON, order: [Order!] = [NEW]): JSON }`;
  const value = { any: [{ thing: 1 }] };
  const { it: tool } = await toolsOf([endpoint(schema)], [resolverWith({}, value)]);
  expect(tool.inputSchema).toMatchObject({
    required: ['by'],
    properties: {
      by: { maxProperties: 1, properties: { email: { type: 'string' } } },
      order: { default: ['NEW'] },
    },
  });
  expect(tool.inputSchema.$defs).toBeUndefined();
  expect(JSON.stringify(tool.inputSchema)).toMatch(/"date-time".*NEW: Newest first/);
  const client = await createTestClient(app!.app);
  const { structuredContent } = await client.callTool('it', {
    by: { id: 1 },
    extra: value,
    since: null,
  });
  expect(structuredContent).toEqual({ data: { it: value } });
  expect((await client.callTool('it', { by: { id: '1', email: 'a' } })).isError).toBe(true);
});

it.each([
  ['User', 'id name'],
  ['[User!]', 'id name'],
  ['UserConnection', 'edges.cursor edges.node.id edges.node.name pageInfo.hasNextPage'],
  ['RenamePayload', 'ok user.id user.name'],
  ['Found', '__typename id name Team_name'],
  ['Node', '__typename id name Team_name'],
])('selects by default, of %s: %s', async (type, expected) => {
  const schema = `
    interface Node { id: ID! }
    type User implements Node { id: ID!, name: String, old: Int @deprecated, photo(size: Int!): String, team: Team }
    type Team implements Node { id: ID!, name: String! }
    type UserEdge { cursor: String, node: User }
    type PageInfo { hasNextPage: Boolean }
    type UserConnection { edges: [UserEdge], pageInfo: PageInfo }
    type RenamePayload { ok: Boolean, user: User, query: Query, next: Mutation }
    type Mutation { purgeAll: Int }
    union Found = User | Team
    type Query { it: ${type} }`;
  const leaves = (each) => {
    const [inner] = (each.anyOf ?? [each]).map((one) => one.items ?? one);
    if (inner.anyOf) return leaves(inner);
    return Object.entries(inner.properties ?? {}).flatMap(([name, member]) => {
      const below = leaves(member);
      return below.length > 0 ? below.map((path) => `${name}.${path}`) : name;
    });
  };
  const tools = await toolsOf([endpoint(schema)], [resolverWith()]);
  expect(leaves(tools.it.outputSchema.properties.data.properties.it).join(' ')).toBe(expected);
});

it('merges the fragments of an operation into one output schema', async () => {
  const schema = 'type User { id: ID!, name: String, age: Int } type Query { it: User }';
  const operations = [
    'query Who($short: Boolean!) { it { id ...Name } it { age @skip(if: $short) } }',
    'fragment Name on User { name }',
  ];
  const { who } = await toolsOf([endpoint(schema)], [], graphqlTools({ operations }));
  const { properties, required } = who.outputSchema.properties.data.properties.it;
  expect([Object.keys(properties), required]).toEqual([['id', 'name', 'age'], ['id']]);
});

it("keeps an error's fields, whichever the model chooses", async () => {
  const schema = `
    interface Problem { message: String } type Gone implements Problem { message: String }
    type User { id: ID } union Found = User | Gone type Query { it: Found }`;
  const select = '{ ... on User { id } ... on Problem { message } }';
  const gone = { __typename: 'Gone', message: 'She has left.' };
  const graphql = graphqlTools({ errorTypes: ['Problem'] });
  await toolsOf([endpoint(schema)], [resolverWith({ select, fields: true }, gone)], graphql);
  const { result } = await new Wire(app!.url, 'modern').call('it', { fields: ['id'] });
  expect([result.isError, JSON.parse(textOf(result))]).toEqual([true, { it: gone }]);
});

it('names and describes operations, at each of several endpoints', async () => {
  const at = (path) => {
    @Module({ providers: [resolverWith({ name: `${path}_it` }, path)] })
    class Api {}
    const typeDefs = 'type Query { "From the schema." it("Which." id: ID): String }';
    return [Api, endpoint(typeDefs, { path, include: [Api] })];
  };
  const saved =
    '\uFEFF# Not this.\r\n\r\n# Two lines\r\n# of comment.\r\nquery GetHTTPThing(\r\n# Its id.\r\n$id: ID = 7) { it(id: $id) }';
  const tools = await toolsOf(
    [...at('shop'), ...at('admin')],
    [],
    [
      graphqlTools({ path: '/shop', operations: [parse(saved)], toolset: 'shop' }),
      graphqlTools({
        path: 'admin',
        operations: ['"Described." query B { it } query C($id: ID) { it(id: $id) }'],
      }),
    ],
  );
  expect(tools).toMatchObject({
    get_http_thing: {
      description: 'Two lines of comment.',
      inputSchema: { properties: { id: { description: 'Its id.', default: 7 } } },
    },
    b: { description: 'Described.' },
    c: {
      description: 'From the schema.',
      inputSchema: { properties: { id: { description: 'Which.' } } },
    },
  });
  const client = await createTestClient(app!.app);
  const answers: string[] = [];
  for (const name of ['get_http_thing', 'b', 'shop_it', 'admin_it']) {
    answers.push((await client.callTool(name)).structuredContent.data.it);
  }
  expect(answers).toEqual(['shop', 'admin', 'shop', 'admin']);
});

it.each(['code-first', 'schema-first'])(
  "a %s module's contract is its running app's",
  async (style) => {
    const { imports, providers } = libraryModule('Apollo on Express', style);
    const mcp = McpModule.forRoot({ name: 'test', version: '1', graphql: graphqlTools() });
    @Module({ imports: [mcp, ...imports], providers })
    class AppModule {}
    const contract = await describeServer(AppModule);
    expect(JSON.stringify(contract)).toContain('books_annotate');
    app = await startApp({ imports: [AppModule], options: false });
    expect(await describeServer(app.app)).toEqual(contract);
  },
);

it('serves a resolver over stdio, with no option set', async () => {
  const client = officialClient('legacy');
  const args = nodeArguments('test/sources/graphql/serve-stdio.ts');
  await client.connect(new StdioClientTransport({ command: process.execPath, args }));
  const { structuredContent } = await client
    .callTool({ name: 'find_suppliers', arguments: { name: 'harbour' } })
    .finally(() => client.close());
  const offers = [{ product: 'Coffee beans', price: 14.5 }];
  expect(structuredContent).toEqual({
    data: { suppliers: [{ name: 'Harbour Roasters', offers }] },
  });
}, 60_000);
