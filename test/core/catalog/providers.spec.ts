import { Injectable, Scope, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { McpTool, McpToolProvider } from 'nest-mcp-server';
import { as, auth, challengeOf } from '../../auth/tokens.js';
import { type RunningApp, startApp } from '../../support/app.js';
import { deferred } from '../../support/deferred.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { CLIENTS, namesOf, useClients } from './clients.js';
import {
  counted,
  CountingGuard,
  loggedInAs,
  LoginGuard,
  Roles,
  RolesGuard,
} from './roles.fixture.js';

const load = jest.fn<any, any>();
const input = { type: 'object', properties: { top: { type: 'integer' } } };
const toolsOf = async (tenant: string) => [
  {
    name: 'search',
    input,
    aliases: ['find'],
    handler: ({ top }, ctx) => `${tenant} ${top} ${ctx.principal.subject}`,
  },
  {
    name: `${tenant}_report`,
    toolset: `${tenant}_set`,
    scopes: [`${tenant}:read`],
    handler: () => 'report',
  },
];

class Custom {
  @McpTool({ aliases: ['ping'] }) status() {
    return 'declared';
  }
  @McpToolProvider({ by: 'tenant' })
  @UseGuards(CountingGuard, RolesGuard)
  @Roles('member')
  tools(ctx) {
    return load(ctx.principal.tenant);
  }
}

const member = (tenant?: string, subject = 'ann', scopes: string[] = []) =>
  as(subject, scopes, { tenant, user: { roles: ['member'] } });

describe("a tenant's own tools", () => {
  let app: RunningApp;
  const wire = (headers, query = '') => new Wire(app.url + query, 'modern', { headers });
  const listed = async (headers) => namesOf((await wire(headers).request('tools/list')).result);

  beforeAll(async () => {
    app = await startApp({ providers: [Custom], options: { auth: auth(), onListen() {} } });
  });
  afterAll(() => app.close());
  beforeEach(() => {
    load.mockReset().mockImplementation(toolsOf);
    app.server.notifyListChanged('tools');
  });

  describe.each(CLIENTS)('with %s', (_name, make) => {
    const open = useClients(make);

    it('each tenant has its own search, which runs as its caller', async () => {
      const [acme, bolt] = [
        await open(app.url, member('acme')),
        await open(app.url, member('bolt', 'bo')),
      ];
      expect(textOf(await acme.callTool({ name: 'search', arguments: { top: '3' } }))).toBe(
        'acme 3 ann',
      );
      expect(namesOf(await bolt.listTools())).toEqual(['status', 'search', 'bolt_report']);
      expect(textOf(await bolt.callTool({ name: 'find', arguments: { top: 1 } }))).toBe(
        'bolt 1 bo',
      );
      await expect(bolt.callTool({ name: 'acme_report' })).rejects.toThrow('Unknown tool');
    });
  });

  it('are built once for concurrent requests, and not for a declared tool', async () => {
    await wire(member('acme')).call('status');
    expect(load).not.toHaveBeenCalled();
    const allHaveAsked = deferred();
    load.mockImplementation((tenant) => allHaveAsked.promise.then(() => toolsOf(tenant)));
    counted.length = 0;
    const lists = Promise.all(['a', 'b', 'c'].map((who) => listed(member('acme', who))));
    while (counted.length < 3) await new Promise(setImmediate);
    allHaveAsked.resolve();
    expect(await lists).toEqual(Array(3).fill(['status', 'search', 'acme_report']));
    expect(load).toHaveBeenCalledTimes(1);
  });

  it('pass the guards once for a call, when they are cached', async () => {
    await listed(member('acme'));
    counted.length = 0;
    await wire(member('acme', 'ann', ['acme:read']), '?toolsets=acme_set').call('acme_report');
    expect(counted).toEqual(['tools']);
  });

  it("are unknown to a caller whom the provider's guards refuse, cached or not", async () => {
    const guest = as('gus', [], { tenant: 'acme', user: { roles: [] } });
    for (const builds of [0, 1]) {
      expect(await listed(guest)).toEqual(['status']);
      for (const name of ['search', 'acme_report'])
        expect((await wire(guest).call(name)).error.message).toBe(`Unknown tool: "${name}".`);
      const hidden = await wire(guest, '?toolsets=acme_set&readonly=1').call('acme_report');
      expect(hidden.error.message).toContain('Unknown toolset');
      expect(load).toHaveBeenCalledTimes(builds);
      await listed(member('acme'));
    }
  });

  it('need their scopes, which no other tenant is told of', async () => {
    const refused = await wire(member('acme', 'ann', ['acme:write'])).call('acme_report');
    expect(challengeOf(refused)).toMatchObject({ scope: 'acme:read acme:write' });
    const metadata = await http(`${app.origin}/.well-known/oauth-protected-resource/mcp`, {
      method: 'GET',
    });
    const others = [
      await metadata.whole(),
      await wire(member('bolt')).call('bolt_report'),
      await wire(member('bolt'), '?toolsets=nope').request('tools/list'),
    ];
    expect(others.map(({ status }) => status)).toEqual([200, 403, 400]);
    expect(others[2]!.error.data).toEqual({ toolsets: ['bolt_set'] });
    expect(JSON.stringify(others)).not.toContain('acme');
  });

  it('are dropped by a notice for their tenant, which no other tenant hears', async () => {
    const notifications = { toolsListChanged: true, promptsListChanged: true };
    const legacy = await Wire.connect(app.url, 'legacy', { headers: member('acme') });
    await Promise.all([listed(member('acme')), listed(member('bolt'))]);
    const bolt = await wire(member('bolt')).open('subscriptions/listen', { notifications });
    const acme = await legacy.get();
    // The notice for prompts comes after any for tools that was already on its way.
    const drain = async (stream) => {
      const methods: string[] = [];
      while (!methods.at(-1)?.includes('prompts/')) methods.push((await stream.next()).method);
      return methods;
    };
    app.server.notifyListChanged('prompts');
    await Promise.all([drain(acme), drain(bolt)]);

    app.server.notifyListChanged('tools', { tenant: 'acme' });
    app.server.notifyListChanged('prompts');
    expect(await drain(acme)).toContain('notifications/tools/list_changed');
    expect(await drain(bolt)).toEqual(['notifications/prompts/list_changed']);
    for (const stream of [acme, bolt]) stream.drop();
    load.mockClear();
    await Promise.all([listed(member('acme')), listed(member('bolt'))]);
    expect(load.mock.calls).toEqual([['acme']]);
  });

  it('leave out and log one that is faulty, or that would shadow a declared tool', async () => {
    const handler = () => 'provided';
    load.mockReturnValue([
      null,
      { name: 'idle' },
      { name: 'bad\nschema', input: { type: 'object', required: 1 }, handler },
      { name: 'status', handler },
      { name: 'ping', handler },
      { name: 'good', handler },
      { name: 'good', handler },
      { name: 'later', handler },
    ]);
    app.logs.length = 0;
    expect(await listed(member('acme'))).toEqual(['status', 'good', 'later']);
    const logged = app.logs.filter((line) =>
      line.includes('for the tenant "acme", which is left out'),
    );
    expect(logged).toHaveLength(6);
    expect(logged[2]).toContain('Custom.tools gave the tool "bad\\nschema"');
    const remove = app.server.addTool({ name: 'later' }, () => 'declared');
    expect(await listed(member('acme'))).toEqual(['status', 'later', 'good']);
    for (const name of ['status', 'ping', 'later'])
      expect(textOf((await wire(member('acme')).call(name)).result)).toBe('declared');
    remove();
  });

  it('fail the request while their provider fails, and come back with it', async () => {
    load.mockRejectedValueOnce(new Error('no database'));
    expect((await wire(member('acme')).request('tools/list')).error.message).toContain('Reference');
    expect(await listed(member('acme'))).toContain('search');
  });

  it('are none for a caller with no tenant, and the log says why', async () => {
    expect(await listed(member())).toEqual(['status']);
    expect(app.logs.join()).toContain('Custom.tools gives no tools to a caller with no tenant');
  });
});

it("a provider by caller works under the app's own login guard, and its list is private", async () => {
  class Saved {
    @McpToolProvider({ by: 'caller' }) tools({ request: { user } }) {
      return [{ name: `${user.id}_query`, handler: () => user.id }];
    }
  }
  const app = await startApp({ providers: [Saved, { provide: APP_GUARD, useClass: LoginGuard }] });
  const wire = (headers) => new Wire(app.url, 'modern', { headers });
  try {
    expect(textOf((await wire(loggedInAs('ann')).call('ann_query')).result)).toBe('ann');
    expect((await wire(loggedInAs('bo')).call('ann_query')).error.message).toContain(
      'Unknown tool',
    );
    expect((await wire({}).call('ann_query')).status).toBe(401);
    const { result } = await wire(loggedInAs('bo')).request('tools/list');
    expect([namesOf(result), result.cacheScope]).toEqual([['bo_query'], 'private']);

    app.server.notifyListChanged('tools');
    expect(app.logs.join()).not.toContain('A notice for a tenant');
    for (const tenant of ['acme', 'bolt']) app.server.notifyListChanged('tools', { tenant });
    expect(app.logs.filter((line) => line.includes('A notice for a tenant'))).toHaveLength(1);
  } finally {
    await app.close();
  }
});

it('a kept list follows the toolsets, the page and the providers ahead of it', async () => {
  const handler = () => '';
  class Two {
    @McpToolProvider({ by: 'caller' }) mine({ principal: { subject } }) {
      return [{ name: subject, description: 'mine', handler }];
    }
    @McpToolProvider({ by: 'tenant' }) ours() {
      return ['ann', 'bo', 'cy'].map((name) => ({ name, toolset: name, handler }));
    }
  }
  const app = await startApp({ providers: [Two], options: { auth: auth(), pageSize: 3 } });
  const page = async (subject: string, query = '', params = {}) => {
    const wire = new Wire(app.url + query, 'modern', { headers: member('acme', subject) });
    return (await wire.request('tools/list', params)).result;
  };
  try {
    expect(namesOf(await page('ann'))).toEqual(['ann', 'bo', 'cy']);
    expect(namesOf(await page('bo'))).toEqual(['bo', 'ann', 'cy']);
    expect(namesOf(await page('bo', '?toolsets=cy'))).toEqual(['bo', 'cy']);
    expect(namesOf(await page('bo', '?toolsets=bo'))).toEqual(['bo']);
    const first = await page('di');
    expect(namesOf(first)).toEqual(['di', 'ann', 'bo']);
    const last = await page('di', '', { cursor: first.nextCursor });
    expect([namesOf(last), last.nextCursor]).toEqual([['cy'], undefined]);
  } finally {
    await app.close();
  }
});

it('a request-scoped class can\'t provide a tenant\'s tools, and "by" is needed', async () => {
  @Injectable({ scope: Scope.REQUEST })
  class Scoped {
    @McpToolProvider({ by: 'tenant' }) tools() {}
  }
  await expect(startApp({ providers: [Scoped] })).rejects.toThrow(
    'Scoped.tools: its class is request-scoped',
  );
  expect(() => {
    class Vague {
      @McpToolProvider({} as any) tools() {}
    }
    return Vague;
  }).toThrow('Vague.tools: "by" must be "tenant" or "caller".');
});
