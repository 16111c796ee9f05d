import { ApolloDriver } from '@nestjs/apollo';
import { Args, GraphQLModule, Mutation, Query, Resolver } from '@nestjs/graphql';
import { McpTool, McpTools } from 'nest-mcp-server';
import { graphqlTools } from 'nest-mcp-server/graphql';
import { type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';

const typeDefs = `
  type Note { id: ID!, text: String }
  input Change { text: String, tag: String }
  type Query { notes(team: ID!, take: Int! = 5, debug: Boolean, like: Change): [Note!]!, count: Int }
  type Mutation { edit(id: ID!, change: Change!, reason: String): Note, enter(name: String): String }`;
const got: object[] = [];

@McpTools({ fields: true, annotations: { openWorldHint: false } })
@Resolver()
class NotesResolver {
  @McpTool({
    args: { team: { value: () => 'acme' }, take: { name: 'limit', maximum: 9 }, debug: false },
  })
  @Query()
  notes(@Args() args) {
    got.push(args);
    return [{ id: '1', text: 'Milk' }];
  }

  @Query() count() {
    return 1;
  }

  @Mutation() edit(@Args() args) {
    got.push(args);
    return { id: args.id };
  }

  @Mutation('enter') login() {}
}

let app: RunningApp;
let wire: Wire;
const call = async (name, args) => (await wire.call(`notes_${name}`, args)).result;

beforeAll(async () => {
  const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs })];
  app = await startApp({
    imports,
    providers: [NotesResolver],
    options: { graphql: graphqlTools() },
  });
  wire = new Wire(app.url, 'modern');
});
afterAll(() => app.close());
beforeEach(() => void (got.length = 0));

it("gives each tool its class's options, and leaves out a login", async () => {
  const { tools } = (await wire.request('tools/list')).result;
  expect(
    tools.map(({ name, inputSchema }) => [name, ...Object.keys(inputSchema.properties)]),
  ).toEqual([
    ['notes_notes', 'limit', 'like', 'fields'],
    ['notes_count'],
    ['notes_edit', 'id', 'change', 'reason', 'fields'],
  ]);
  expect(tools[2].annotations).toEqual({ readOnlyHint: false, openWorldHint: false });
});

it('fixes, renames and hides arguments by args', async () => {
  const { structuredContent } = await call('notes', {
    limit: 2,
    team: 'rival',
    debug: true,
    fields: ['text'],
  });
  expect(structuredContent).toEqual({ data: { notes: [{ text: 'Milk' }] } });
  expect(textOf(await call('notes', { limit: 10 }))).toMatch(/limit: .*9/);
  expect(got).toEqual([{ team: 'acme', take: 2 }]);
});

it('runs no mutation with an undeclared argument, at any depth', async () => {
  expect(textOf(await call('edit', { id: '1', change: {}, raeson: 'x' }))).toMatch(
    /raeson.*"reason"/,
  );
  expect(textOf(await call('edit', { id: '1', change: { txet: 'x' } }))).toMatch(/txet/);
  expect(got).toEqual([]);
});

it('runs no query with a misspelt part of its filter', async () => {
  const result = await call('notes', { like: { txet: 'x' } });
  expect([result.isError, textOf(result), got]).toEqual([
    true,
    expect.stringContaining('txet'),
    [],
  ]);
});

it('passes on an empty string, null and an id as they were sent', async () => {
  await call('edit', { id: '007', change: { text: '', tag: null }, reason: '' });
  expect(got).toEqual([{ id: '007', change: { text: '', tag: null }, reason: '' }]);
});
