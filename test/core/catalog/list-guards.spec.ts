import { Controller, Delete, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { McpPrompt, McpTool } from 'nest-mcp-server';
import { as, auth } from '../../auth/tokens.js';
import { type RunningApp, startApp } from '../../support/app.js';
import { Wire } from '../../support/wire.js';
import { CLIENTS, namesOf, useClients } from './clients.js';
import {
  counted,
  CountingGuard,
  loggedInAs,
  LoginGuard,
  Roles,
  RolesGuard,
} from './roles.fixture.js';

function entriesUnder(...guards) {
  @UseGuards(CountingGuard, ...guards)
  class Desk {
    @McpTool({ toolset: 'desk' }) find() {}
    @McpTool({ toolset: 'admin' }) @Roles('admin') purge() {}
    @McpPrompt() @Roles('admin') audit() {}
  }
  @Controller('users')
  @UseGuards(CountingGuard, ...guards)
  @Roles('admin')
  class UsersController {
    @Delete() @McpTool() remove_users() {}
  }
  return { providers: [Desk], controllers: [UsersController] };
}

const globally = (...guards) => guards.map((useClass) => ({ provide: APP_GUARD, useClass }));
const withToken = (id: string, ...roles: string[]) => as(id, [], { user: { id, roles } });
const replacingLogin = (more = {}) => ({
  auth: auth({ replacesGuards: [LoginGuard], ...more }),
  listGuards: [LoginGuard, RolesGuard],
});

describe.each([
  { login: 'auth', own: [RolesGuard], global: [], options: { auth: auth() }, user: withToken },
  { login: 'a global login guard', own: [], global: [LoginGuard, RolesGuard], user: loggedInAs },
  {
    login: 'auth that replaces a named login guard on each class',
    own: [LoginGuard, RolesGuard],
    global: [],
    options: replacingLogin(),
    user: withToken,
  },
  {
    login: 'a login guard on each class',
    own: [LoginGuard, RolesGuard],
    global: [],
    options: { listGuards: [LoginGuard, RolesGuard] },
    user: loggedInAs,
  },
])('listGuards under $login', ({ own, global, options, user }) => {
  let app: RunningApp;
  beforeAll(async () => {
    const { providers, controllers } = entriesUnder(...own);
    app = await startApp({
      options: { listGuards: [RolesGuard], ...options },
      providers: [...providers, ...globally(...global)],
      controllers,
    });
  });
  afterAll(() => app.close());

  describe.each(CLIENTS)('with %s', (_name, make) => {
    const open = useClients(make);

    it('lists what the roles guard would let each user call, and runs no other guard', async () => {
      counted.length = 0;
      const [admin, plain] = [
        await open(app.url, user('bo', 'admin')),
        await open(app.url, user('ann')),
      ];
      expect(namesOf(await admin.listTools())).toEqual(['find', 'purge', 'remove_users']);
      expect(namesOf(await plain.listTools())).toEqual(['find']);
      expect((await admin.listPrompts()).prompts).toHaveLength(1);
      expect((await plain.listPrompts()).prompts).toEqual([]);
      expect(counted).toEqual([]);
    });
  });

  it('refuses a call as before, keeps the list private, and names no unlisted toolset', async () => {
    const wire = new Wire(app.url, 'modern', { headers: user('ann') });
    expect((await wire.call('purge')).status).toBe(403);
    expect((await wire.request('tools/list')).result.cacheScope).toBe('private');
    wire.url += '?toolsets=nope';
    expect((await wire.request('tools/list')).error.data).toEqual({ toolsets: ['desk'] });
  });
});

it('a replaced login guard in listGuards keeps its entries from an anonymous caller', async () => {
  const options = replacingLogin({ anonymous: true });
  const app = await startApp({ options, ...entriesUnder(LoginGuard, RolesGuard) });
  const listFor = async (headers) =>
    namesOf((await new Wire(app.url, 'modern', { headers }).request('tools/list')).result);
  const lists = [await listFor({}), await listFor(withToken('ann'))];
  await app.close();
  expect(lists).toEqual([[], ['find']]);
});

it('a global login guard that auth replaces may stay in listGuards', async () => {
  const providers = [...entriesUnder(RolesGuard).providers, ...globally(LoginGuard)];
  const app = await startApp({ options: replacingLogin(), providers });
  const wire = new Wire(app.url, 'modern', { headers: withToken('ann') });
  const { result } = await wire.request('tools/list');
  await app.close();
  expect(namesOf(result)).toEqual(['find']);
});

it('a class in listGuards that guards nothing fails the boot', async () => {
  await expect(
    startApp({ options: { listGuards: [RolesGuard] }, ...entriesUnder() }),
  ).rejects.toThrow('"listGuards" names RolesGuard, which guards no entry.');
});
