import { Controller, Get, Injectable, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import { McpEvent, McpTool, McpToolProvider } from 'nest-mcp-server';
import { AsyncLocalStorage } from 'node:async_hooks';
import { namesOf } from '../core/catalog/clients.js';
import { loggedInAs, LoginGuard, Roles, RolesGuard } from '../core/catalog/roles.fixture.js';
import { startReceiver } from '../extensions/events/receiver.js';
import { DECLARED } from '../extensions/events/shop.js';
import { type AppSetup, type RunningApp, startApp } from '../support/app.js';
import { startProcess } from '../support/process.js';
import { textOf, Wire } from '../support/wire.js';
import { TaskClient } from '../extensions/tasks/client.js';

let app: RunningApp;
afterEach(() => app?.close());

const start = async (setup: AppSetup) => (app = await startApp(setup));
const wire = (headers = {}) => new Wire(app.url, 'modern', { headers, capabilities: DECLARED });
const globally = (...guards: any[]) => guards.map((useClass) => ({ provide: APP_GUARD, useClass }));

/** `x-user: 1,acme` is user 1 of that tenant. */
const banned = new Set();
class TenantLogin {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const [id, tenantId] = request.headers['x-user'].split(',');
    if (banned.has(`login ${id}`)) return false;
    request.user = { id, tenantId, mail: `${id}@${tenantId}` };
    return !banned.has(`role ${id}`);
  }
}

@Injectable()
class Tools {
  @McpTool() report() {
    return 'report';
  }
}

describe('provided tools', () => {
  class Saved {
    @McpToolProvider({ by: 'caller' }) mine({ request }) {
      return [{ name: `of_${request.user.tenantId}`, handler() {} }];
    }
    @McpToolProvider({ by: 'tenant' }) ours(ctx) {
      const { user } = ctx.request;
      return [
        { name: 'by_ctx', handler: () => ctx.request.user.mail },
        { name: 'by_user', handler: () => user.mail },
        { name: 'right', handler: (_args, own) => `${user.tenantId} ${own.request.user.mail}` },
      ];
    }
  }
  beforeEach(() => start({ providers: [Saved, ...globally(TenantLogin)] }));

  it('are apart for one id in two tenants', async () => {
    for (const tenant of ['acme', 'bolt']) {
      const { result } = await wire(loggedInAs('1', tenant)).request('tools/list');
      expect(namesOf(result)[0]).toBe(`of_${tenant}`);
    }
  });

  it("don't find a tenant's first caller in the provider's ctx", async () => {
    await wire(loggedInAs('1', 'acme')).request('tools/list');
    const second = wire(loggedInAs('2', 'acme'));
    for (const name of ['by_ctx', 'by_user']) {
      expect(textOf((await second.call(name)).result)).toContain('failed on the server');
    }
    expect(app.logs.join()).toContain("Use the handler's own second parameter");
    expect(textOf((await second.call('right')).result)).toBe('acme 2@acme');
  });
});

describe('a role in "decorators"', () => {
  const options = { decorators: [Roles('admin')] };

  it('holds for a call as for a list', async () => {
    await start({ options, providers: [Tools, ...globally(LoginGuard, RolesGuard)] });
    expect((await wire(loggedInAs('ann')).request('tools/list')).status).toBe(403);
    expect((await wire(loggedInAs('ann')).call('report')).status).toBe(403);
    expect((await wire(loggedInAs('bo', 'admin')).call('report')).status).toBe(200);
  });

  it('fails the boot if no guard would read it', async () => {
    await expect(start({ options, providers: [Tools] })).rejects.toThrow(/"roles".*UseGuards/);
  });
});

it("`filter` sees whom the guard on the tool's class logged in", async () => {
  @UseGuards(LoginGuard)
  class Guarded extends Tools {}
  const filter =
    ({ request }) =>
    () =>
      request.user.id === 'pro';
  await start({ options: { filter }, providers: [Guarded] });
  expect(textOf((await wire(loggedInAs('pro')).call('report')).result)).toBe('report');
  expect((await wire(loggedInAs('ann')).call('report')).error.message).toContain('Unknown tool');
});

it("`filter` sees that user in a list and in a task's poll too", async () => {
  @UseGuards(LoginGuard)
  class Guarded {
    @McpTool({ task: 'required' }) report() {
      return 'report';
    }
  }
  const filter = (ctx) => () => ctx.request.user?.id === 'pro';
  await start({ options: { filter }, providers: [Guarded] });
  const listed = async (headers) => namesOf((await wire(headers).request('tools/list')).result);
  expect(await listed(loggedInAs('pro'))).toEqual(['report']);
  expect(await listed(loggedInAs('ann'))).toEqual([]);
  expect(await listed({})).toEqual([]);
  const pro = new TaskClient(app.url);
  Object.assign(pro.options.headers!, loggedInAs('pro'));
  expect(await pro.resultOf(await pro.start('report'))).toBe('report');
});

describe('a tool with no guard', () => {
  const behind = (guard) => {
    @Controller()
    class Users {
      @UseGuards(guard) @Get() list() {}
    }
    return { imports: [ThrottlerModule.forRoot([{ limit: 9, ttl: 9 }])], controllers: [Users] };
  };

  it.each([[[]], [[ThrottlerGuard]]])('fails the boot beside guarded controllers', async (all) => {
    const providers = [Tools, ...globally(...all)];
    await expect(start({ ...behind(LoginGuard), providers })).rejects.toThrow(
      /Users has guards.*Tools\.report.*"auth: false"/,
    );
  });

  it('is refused when it is added after the boot', async () => {
    await start(behind(LoginGuard));
    const add = () => app.server.addTool({ name: 'late', description: 'Late.' }, () => 'secret');
    expect(add).toThrow(/Users has guards.*"late"/);
    expect((await wire().call('late')).result).toBeUndefined();
  });

  it.each([
    ['with "auth: false"', LoginGuard, { auth: false as const }],
    ['beside a throttler', ThrottlerGuard, {}],
  ])('is served %s', async (_how, guard, options) => {
    await start({ ...behind(guard), providers: [Tools], options });
    expect((await wire().call('report')).status).toBe(200);
  });
});

it("a process's first store reaches its own template's list, and not the next one's", async () => {
  const { url, child } = await startProcess('test/auth/first-store.fixture.ts');
  try {
    const { result } = await new Wire(url, 'modern').request('resources/list');
    expect(result.resources.map(({ name }) => name)).toEqual(['acme', 'undefined']);
  } finally {
    child.kill();
  }
}, 30_000);

describe('events', () => {
  class Alerts {
    @McpEvent({ name: 'alert', description: 'An alert.', payload: { type: 'object' } })
    alert() {
      return true;
    }
  }

  it.each(['login', 'role'])('end a webhook whose refresh the %s refuses', async (step) => {
    const receiver = await startReceiver();
    const options = { events: { privateCallbacks: [receiver.origin] } };
    await start({ options, providers: [Alerts, ...globally(TenantLogin)] });
    const delivery = { mode: 'webhook', url: receiver.url('/hook'), secret: receiver.secret };
    const subscribe = (id: string, changes = {}) =>
      wire(loggedInAs(id, 'acme')).request('events/subscribe', {
        name: 'alert',
        // This is how PHP writes an empty map.
        arguments: step === 'role' ? [] : undefined,
        delivery: { ...delivery, ...changes },
      });
    try {
      await subscribe('1');
      banned.add('login 2');
      expect((await subscribe('2', { secret: 'a guess' })).status).toBe(403);
      await app.server.emit('alert', {}, { to: { tenant: 'acme' } });
      expect((await receiver.until('/hook', 1))[0].body.name).toBe('alert');
      banned.add(`${step} 1`);
      expect((await subscribe('1')).status).toBe(403);
      expect((await receiver.until('/hook', 2))[1].body.type).toBe('terminated');
    } finally {
      banned.clear();
      await receiver.stop();
    }
  });

  describe('with a webhook', () => {
    let receiver;
    beforeEach(async () => void (receiver = await startReceiver()));
    afterEach(() => receiver.stop());
    const hooked = (options = {}) => ({
      events: { privateCallbacks: [receiver.origin] },
      ...options,
    });
    const subscribe = (tenant) =>
      wire(loggedInAs('1', tenant)).request('events/subscribe', {
        name: 'alert',
        delivery: { mode: 'webhook', url: receiver.url(`/${tenant}`), secret: receiver.secret },
      });

    it('end it when the event is hidden from its refresh', async () => {
      let isShown = true;
      const options = hooked({ filter: () => () => isShown });
      await start({ options, providers: [Alerts, ...globally(TenantLogin)] });
      expect((await subscribe('acme')).result.id).toBeDefined();
      isShown = false;
      expect((await subscribe('acme')).error).toBeDefined();
      expect((await receiver.until('/acme', 1))[0].body.type).toBe('terminated');
    });

    it("ask the method in the subscriber's own async store", async () => {
      const tenants = new AsyncLocalStorage();
      class Own {
        @McpEvent({ name: 'alert', description: 'An alert.', payload: { type: 'object' } })
        alert(_input, { to }) {
          return to === (tenants.getStore() ?? to);
        }
      }
      await start({
        options: hooked(),
        providers: [Own, ...globally(TenantLogin)],
        configure: (nest) =>
          void nest.use(({ headers }, _res, next) => tenants.run(headers['x-user'], next)),
      });
      await subscribe('acme');
      for (const to of ['1,bolt', '1,acme'])
        await app.server.emit('alert', { to }, { to: 'everyone' });
      expect((await receiver.until('/acme', 1))[0].body.data).toEqual({ to: '1,acme' });
    });
  });

  it('take an emit to a tenant where middleware may log users in', async () => {
    const configure = (nest) => void nest.use((_request, _response, next) => next());
    await start({ providers: [Alerts], configure });
    await expect(app.server.emit('alert', {}, { to: { tenant: 'acme' } })).resolves.toBeUndefined();
  });

  it('fail the boot of a serverless server that would lose them, as a task does', async () => {
    class Slow {
      @McpTool({ task: 'optional' }) report() {}
    }
    const options = { serverless: true };
    await expect(start({ options, providers: [Alerts] })).rejects.toThrow(/Alerts.*bullmqEvents/);
    await expect(start({ options, providers: [Slow] })).rejects.toThrow(/Slow.*bullmqTasks/);
  });

  it('reject an emit to a tenant where nobody logs in', async () => {
    await start({ providers: [Alerts] });
    const emitted = app.server.emit('alert', {}, { to: { tenant: 'acme' } });
    await expect(emitted).rejects.toThrow('no subscriber has one');
  });
});

it('an McpToolError from a second copy of the package keeps its message', async () => {
  let copy;
  jest.isolateModules(() => (copy = require('../../libs/mcp/src/core/protocol/errors')));
  class Failing {
    @McpTool() fail() {
      throw new copy.McpToolError('The order is closed.');
    }
  }
  await start({ providers: [Failing] });
  expect(textOf((await wire().call('fail')).result)).toBe('The order is closed.');
});
