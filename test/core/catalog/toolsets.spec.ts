import { McpPrompt, McpResource, McpTool } from 'nest-mcp-server';
import { as, auth, challengeOf, METADATA_URL, RESOURCE } from '../../auth/tokens.js';
import { type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { CLIENTS, namesOf, useClients } from './clients.js';

const reads = { readOnlyHint: true };

class Shop {
  @McpTool({ annotations: reads }) help() {
    return 'help';
  }
  @McpTool({ toolset: 'orders', annotations: reads, meta: { own: 1 } }) find_order() {
    return 'found';
  }
  @McpTool({ toolset: 'orders', aliases: ['delete_order'] }) cancel_order() {
    return 'cancelled';
  }
  @McpTool({ toolset: 'users', annotations: reads }) find_user() {
    return 'user';
  }
  @McpTool({ toolset: 'staff', visible: (who) => who?.subject === 'boss' }) fire() {}
  @McpPrompt({ toolset: 'users' }) greet() {
    return 'Hello';
  }
  @McpResource({ uri: 'shop://users', toolset: 'users', cache: { scope: 'public' } }) users() {
    return 'all';
  }
}

let app: RunningApp;
beforeAll(async () => (app = await startApp({ providers: [Shop] })));
afterAll(() => app.close());

const wire = (query = '', headers = {}, at = app) =>
  new Wire(at.url + query, 'modern', { headers });
const listed = async (...args: Parameters<typeof wire>) =>
  namesOf((await wire(...args).request('tools/list')).result);

describe.each(CLIENTS)('with %s', (_name, make) => {
  const open = useClients(make);

  it('a toolset in the URL narrows lists and calls, and keeps what is in no toolset', async () => {
    const client = await open(`${app.url}?toolsets=orders`);
    const { tools } = await client.listTools();
    expect(namesOf({ tools })).toEqual(['help', 'find_order', 'cancel_order']);
    expect(tools[1]._meta).toEqual({ own: 1, 'nest-mcp-server/toolset': 'orders' });
    expect((await client.listPrompts()).prompts).toEqual([]);
    expect(textOf(await client.callTool({ name: 'find_order' }))).toBe('found');
    await expect(client.callTool({ name: 'find_user' })).rejects.toThrow('Unknown tool');
    await expect(client.readResource({ uri: 'shop://users' })).rejects.toThrow('not found');
  });

  it('the read-only header leaves out every tool that may write, under its alias too', async () => {
    const client = await open(app.url, {
      'X-MCP-Readonly': 'true',
      'X-MCP-Toolsets': 'orders, users',
    });
    expect(namesOf(await client.listTools())).toEqual(['help', 'find_order', 'find_user']);
    for (const name of ['cancel_order', 'delete_order'])
      await expect(client.callTool({ name })).rejects.toThrow('Unknown tool');
  });

  it('an alias is called, and not listed', async () => {
    const client = await open(app.url);
    expect(namesOf(await client.listTools())).not.toContain('delete_order');
    expect(textOf(await client.callTool({ name: 'delete_order' }))).toBe('cancelled');
  });
});

it("the URL and the header each narrow the other's choice", async () => {
  expect(await listed('?toolsets=orders,users', { 'x-mcp-toolsets': 'users' })).toEqual([
    'help',
    'find_user',
  ]);
  expect(await listed('?readonly=false', { 'x-mcp-readonly': 'TRUE' })).not.toContain(
    'cancel_order',
  );
});

it('a legacy session remembers no choice', async () => {
  const legacy = await Wire.connect(`${app.url}?toolsets=orders`, 'legacy');
  legacy.url = `${app.url}?toolsets=users`;
  expect(namesOf((await legacy.request('tools/list')).result)).toEqual(['help', 'find_user']);
});

it.each(['order', 'staff'])(
  '"%s" is refused with the toolsets that the caller can see',
  async (name) => {
    const { status, error } = await wire(`?toolsets=users,${name}`).call('help');
    expect(status).toBe(400);
    expect(error.message).toBe(`Unknown toolset: "${name}". Use one of: orders, users.`);
  },
);

it('a value of readonly that is neither true nor false is refused', async () => {
  const { status, error } = await wire('?readonly=ture').call('cancel_order');
  expect([status, error.message]).toEqual([400, '"readonly" must be true or false, not "ture".']);
});

it('nothing that a choice may change is public in a cache', async () => {
  expect((await wire().request('tools/list')).result.cacheScope).toBe('private');
  const read = await wire().request('resources/read', { uri: 'shop://users' });
  expect(read.result.cacheScope).toBe('private');
});

it("a toolset's list is serialized once, in whatever order it is named", async () => {
  const toJSON = jest.fn(() => 'counted');
  const remove = app.server.addTool(
    { name: 'x', toolset: 'users', meta: { a: { toJSON } } },
    () => {},
  );
  toJSON.mockClear();
  for (const names of ['users', 'users', 'orders,users', 'users,orders'])
    expect(await listed(`?toolsets=${names}`)).toContain('x');
  remove();
  expect(toJSON).toHaveBeenCalledTimes(1);
});

it("an alias can't take a name, nor a name an alias, and it leaves with its tool", () => {
  const add = (options) => app.server.addTool(options, () => {});
  expect(() => add({ name: 'new', aliases: ['help'] })).toThrow(
    'alias "help" is taken by Shop.help',
  );
  expect(() => add({ name: 'delete_order' })).toThrow('also declared by Shop.cancel_order');
  add({ name: 'new', aliases: ['old'] })();
  add({ name: 'old' })();
});

it('a default that no entry is in fails the boot', async () => {
  await expect(
    startApp({ providers: [Shop], options: { defaultToolsets: ['order'] } }),
  ).rejects.toThrow(
    '"defaultToolsets" names "order", which no entry is in. Use one of: orders, staff, users.',
  );
});

describe('with auth and defaults, on Fastify', () => {
  let secured: RunningApp;
  const names: unknown[] = [];
  beforeAll(async () => {
    const around = (ctx, next) => (names.push(ctx.name), next());
    const options = { auth: auth(), defaultToolsets: ['users'], around };
    secured = await startApp({ adapter: 'fastify', providers: [Shop], options });
  });
  afterAll(() => secured.close());

  it('a client that chooses nothing gets the defaults, and "all" is all that it may see', async () => {
    expect(await listed('', as('ann'), secured)).toEqual(['help', 'find_user']);
    expect(await listed('?toolsets=&readonly=0', as('ann'), secured)).toEqual([
      'help',
      'find_user',
    ]);
    expect(await listed('?toolsets=all', as('ann'), secured)).toHaveLength(4);
    expect(await listed('?toolsets=staff', as('boss'), secured)).toEqual(['help', 'fire']);
  });

  it('a caller with no token is sent to log in, and is told no names', async () => {
    const response = await wire('?toolsets=nope', {}, secured).request('tools/list');
    expect(response.status).toBe(401);
    expect(challengeOf(response)).toEqual({ resource_metadata: METADATA_URL });
  });

  it('a token whose audience is the URL with its choice is for this resource', async () => {
    const status = async (audience: string) =>
      (await wire('?toolsets=orders', as('ann', [], { audience }), secured).call('help')).status;
    expect(await status(`${RESOURCE}?toolsets=orders&readonly=true`)).toBe(200);
    expect(await status(`${RESOURCE}?tenant=other`)).toBe(401);
  });

  it("the app's code is told a tool's real name, not the alias", async () => {
    await wire('?toolsets=orders', as('ann'), secured).call('delete_order');
    expect(names.at(-1)).toBe('cancel_order');
  });
});
