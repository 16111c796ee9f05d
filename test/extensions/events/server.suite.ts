import { Injectable, Logger, Scope } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { McpCtx, McpEvent, McpModule, McpServer } from 'nest-mcp-server';
import { bullmqEvents, bullmqTasks } from 'nest-mcp-server/bullmq';
import { jwtVerifier } from 'nest-mcp-server/jwt';
import { createTestClient } from 'nest-mcp-server/testing';
import { MemoryBackplane } from '../../../libs/mcp/src/core/backplane/memory-backplane.js';
import { auth } from '../../auth/tokens.js';
import { Pipe } from '../../transports/stdio/pipe.js';
import { ERAS } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { banned, OrderEvents } from './orders.fixture.js';
import { name, SECRET } from './shop.js';

const ORDER = { id: '1', customer: 'Ann' };
const principal = { subject: 'ann', tenant: 'acme', scopes: ['orders:read'] };
const modules = [];

async function boot(options = {}, providers: any[] = [OrderEvents]) {
  const mcp = McpModule.forRoot({
    name: 'test',
    version: '1.0.0',
    auth: auth({ anonymous: true }),
    ...options,
  });
  const module = await Test.createTestingModule({ imports: [mcp], providers }).compile();
  modules.push(await module.init());
  return module.get(McpServer);
}

function declaring(options: object) {
  class Alerts {
    @McpEvent({ name: 'alert', description: 'An alert.', payload: { type: 'object' }, ...options })
    agrees(_input, { verdict = true }) {
      return verdict;
    }
  }
  return [Alerts];
}

describe('a server', () => {
  afterEach(() => jest.restoreAllMocks());
  afterEach(() => Promise.all(modules.splice(0).map((module) => module.close())));

  describe('declaring events', () => {
    it('advertises the extension, and lists each event', async () => {
      const logged = jest.spyOn(Logger.prototype, 'log');
      const client = await createTestClient(await boot({ pageSize: 1 }));
      expect(logged).toHaveBeenCalledWith(
        'Serving "test": 0 tools, 0 resources, 0 prompts, 2 events',
      );
      expect((await client.request('server/discover')).capabilities).toEqual({
        events: {},
        extensions: { 'io.modelcontextprotocol/events': {} },
      });
      expect(await client.listEvents()).toMatchObject([
        { name, delivery: ['poll', 'push', 'webhook'] },
        { name: 'stock.löw' },
      ]);
    });

    it.each(ERAS)(
      'a server with none advertises none, knows no method and starts no runner, in the %s era',
      async (era) => {
        const runner = { keeps: 'events', start: jest.fn() };
        const server = await boot({ events: { runner } }, []);
        const client = await createTestClient(server, { era });
        for (const method of ['list', 'poll', 'stream', 'subscribe', 'unsubscribe']) {
          await expect(client.request(`events/${method}`, { name })).rejects.toMatchObject({
            code: -32601,
          });
        }
        expect(
          (await (await createTestClient(server)).request('server/discover')).capabilities,
        ).toEqual({});
        expect(runner.start).not.toHaveBeenCalled();
      },
    );

    it('offers no webhooks where nothing knows the caller, and no stream if serverless', async () => {
      const client = await createTestClient(
        await boot({ auth: undefined, serverless: true }, declaring({})),
        { principal },
      );
      expect((await client.listEvents())[0].delivery).toEqual(['poll']);
      for (const [method, value] of [
        ['stream', 'push'],
        ['subscribe', 'webhook'],
      ]) {
        await expect(client.request(`events/${method}`, { name: 'alert' })).rejects.toMatchObject({
          code: -32026,
          data: { feature: 'deliveryMode', value },
        });
      }
    });

    it.each([
      [{ payload: undefined }, '"payload" must be'],
      [{ payload: { type: 'string' } }, '"payload" must describe an object'],
      [{ description: undefined }, '"description" must be'],
      [{ output: {} }, '"output" is not an option'],
    ])('fails the boot on %j, and names the method', async (options, cause) => {
      await expect(boot({}, declaring(options))).rejects.toThrow(`Alerts.agrees: ${cause}`);
    });

    it('refuses a parameter decorator that would not be honoured', () => {
      expect(() => {
        class Alerts {
          @McpEvent({ name: 'alert', description: 'An alert.', payload: { type: 'object' } })
          agrees(@McpCtx() _ctx) {}
        }
        return Alerts;
      }).toThrow("Alerts.agrees: an event's method gets (input, payload, ctx)");
    });

    it('fails the boot if replicas would not share the events', async () => {
      const shared = Object.assign(new MemoryBackplane(1e6), { shared: true });
      await expect(boot({ backplane: shared, secret: SECRET })).rejects.toThrow(
        /OrderEvents.shipped: .* bullmqEvents/,
      );
      // None of these boots gets as far as a connection.
      const connection = { path: '/nowhere/redis.sock' };
      const events = { runner: bullmqEvents({ connection }) };
      await expect(boot({ events })).rejects.toThrow('needs a "secret"');
      await expect(boot({ events, backplane: new MemoryBackplane(1e6) })).rejects.toThrow(
        'must be a shared one',
      );
      await expect(boot({ events: { runner: bullmqTasks({ connection }) } })).rejects.toThrow(
        'what bullmqEvents',
      );
    });
  });

  describe('emit', () => {
    it.each([
      ['order.lost', ORDER, { to: 'everyone' }, /no @McpEvent .* order.shipped, stock.löw/],
      [name, { id: '1' }, { to: 'everyone' }, /OrderEvents.shipped declares.*customer/],
      [name, undefined, { to: 'everyone' }, 'the payload breaks'],
      [name, ORDER, undefined, '"to" must be'],
      [name, ORDER, { to: {} }, '"to" must be'],
      [name, ORDER, { to: { tenant: undefined } }, '"to" must be'],
      [name, ORDER, { to: { tenant: 7 } }, '"to" must be'],
      [name, ORDER, { to: { tenant: 'acme', subject: undefined } }, '"to" must be'],
      [name, ORDER, { to: { tenant: 'acme', user: 'ann' } }, '"to" must be'],
      [name, ORDER, { to: 'everyone', id: '' }, '"id" must be'],
      [name, ORDER, { to: 'everyone', tenant: 'acme' }, '"tenant" is not an option'],
    ])('rejects %s with %j and %j', async (event, payload, options: any, cause) => {
      await expect((await boot()).emit(event, payload, options)).rejects.toThrow(cause);
    });

    it('rejects an event whose bytes no webhook could carry', async () => {
      const large = { id: '1', customer: 'é'.repeat(131_072) };
      await expect((await boot()).emit(name, large, { to: 'everyone' })).rejects.toThrow('256 KiB');
    });

    it('withholds an event unless the method gives true, and reports another truthy value', async () => {
      const server = await boot({}, declaring({}));
      const alerts = await (await createTestClient(server)).subscribe('alert');
      for (const verdict of [false, null, true, []])
        await server.emit('alert', { verdict }, { to: 'everyone' });
      expect((await alerts.next()).data).toEqual({ verdict: true });
      await expect(alerts.next()).rejects.toMatchObject({ code: -32603 });
    });

    it('warns once of a method that returns nothing', async () => {
      class Empty {
        @McpEvent({ name: 'alert', description: 'An alert.', payload: { type: 'object' } })
        agrees() {}
      }
      const warn = jest.spyOn(Logger.prototype, 'warn');
      const server = await boot({}, [Empty]);
      const client = await createTestClient(server);
      const { cursor } = await client.request('events/poll', { name: 'alert' });
      for (const id of ['1', '2']) await server.emit('alert', {}, { to: 'everyone', id });
      expect((await client.request('events/poll', { name: 'alert', cursor })).events).toEqual([]);
      expect(warn.mock.calls).toEqual([[expect.stringContaining('Empty.agrees returned nothing')]]);
    });

    it('gives an event the time at which it occurred, and refuses what is no valid Date', async () => {
      const server = await boot();
      const shipped = await (await createTestClient(server, { principal })).subscribe(name);
      const emit = (occurredAt: any) => server.emit(name, ORDER, { to: 'everyone', occurredAt });
      await emit(new Date('2020-02-03T04:05:06Z'));
      expect((await shipped.next()).timestamp).toBe('2020-02-03T04:05:06.000Z');
      for (const wrong of ['2020', new Date(NaN)])
        await expect(emit(wrong)).rejects.toThrow('a valid Date');
    });

    it.each([
      [{ tenant: 'acme' }, { subject: 'ann' }, 'Write "to: { subject, tenant }"'],
      [{}, { tenant: 'acme' }, 'no subscriber has one'],
      [{}, { subject: 'ann', tenant: 'acme' }, 'no subscriber has one'],
      [{ user: { id: 1 } }, { tenant: 'acme' }, 'no subscriber has one'],
      [{ tenant: undefined }, { tenant: 'acme' }, ''],
      [{ user: { orgId: null } }, { tenant: 'acme' }, ''],
      [{ tenant: 'acme' }, { subject: 'ann', tenant: undefined }, ''],
      [{ tenant: 'acme' }, { tenant: 'globex' }, ''],
      [{}, { subject: 'bob' }, ''],
    ])('for a subscriber with %p, takes %p or rejects with %p', async (login, to, refusal) => {
      const server = await boot();
      await server.emit(name, ORDER, { to });
      const { subject, scopes } = principal;
      const client = await createTestClient(server, { principal: { subject, scopes, ...login } });
      const shipped = await client.subscribe(name);
      const emitted = expect(server.emit(name, ORDER, { to }));
      await (refusal ? emitted.rejects.toThrow(refusal) : emitted.resolves.toBeUndefined());
      await server.emit(name, ORDER, { to: 'everyone', id: 'last' });
      expect((await shipped.next()).eventId).toBe('last');
    });

    it.each([
      [{}, true],
      [{ toPrincipal: ({ org }) => ({ tenant: org }) }, false],
      [{ issuer: 'https://login.example/{tenantid}', tenants: 'any' }, false],
    ])('knows from jwtVerifier(%p) whether to reject a tenant: %p', async (given: any, rejects) => {
      const verifier = jwtVerifier({ issuer: 'https://login.example', ...given });
      const server = await boot({ auth: auth({ verifier }) });
      const emitted = expect(server.emit(name, ORDER, { to: { tenant: 'acme' } }));
      await (rejects ? emitted.rejects.toThrow('no subscriber') : emitted.resolves.toBeUndefined());
    });

    it('still rejects a tenant after hours, while a subscriber without one has a stream', async () => {
      const server = await boot({ limits: { recheckMs: 50 } });
      const { subject, scopes } = principal;
      await (await createTestClient(server, { principal: { subject, scopes } })).subscribe(name);
      jest.spyOn(Date, 'now').mockImplementation(() => new Date().getTime() + 2 * 3_600_000);
      const emit = () => server.emit(name, ORDER, { to: { tenant: 'acme' } });
      await eventually(() => expect(emit()).rejects.toThrow('no subscriber has one'));
    });

    it('takes a tenant for good once one subscriber has had one', async () => {
      const server = await boot();
      const { subject, scopes } = principal;
      const poll = async (each) =>
        (await createTestClient(server, { principal: each })).request('events/poll', { name });
      const emit = () => server.emit(name, ORDER, { to: { tenant: 'acme' } });
      await poll({ subject, scopes });
      await expect(emit()).rejects.toThrow('no subscriber has one');
      await poll(principal);
      jest.spyOn(Date, 'now').mockReturnValue(Date.now() + 7 * 86_400_000);
      await poll({ subject, scopes });
      await expect(emit()).resolves.toBeUndefined();
    });

    it.each([
      ['req.user', { id: 7 }, undefined, true],
      ['req.user', { id: 7, tenantId: null }, undefined, false],
      ['callerOf', { id: 7, tenantId: 'acme' }, ({ user }) => ({ id: user?.id }), true],
      ['callerOf', { id: 7 }, ({ user }) => ({ id: user?.id, tenant: user?.shop }), false],
    ])('goes by %s for the user %j of a guard', async (_source, user, callerOf, rejects) => {
      const canActivate = (context) => (context.switchToHttp().getRequest().user = user);
      const guard = { provide: APP_GUARD, useValue: { canActivate } };
      const server = await boot({ auth: undefined, callerOf }, [...declaring({}), guard]);
      await (await createTestClient(server)).subscribe('alert');
      const emitted = expect(server.emit('alert', {}, { to: { tenant: 'acme' } }));
      await (rejects ? emitted.rejects.toThrow('"callerOf"') : emitted.resolves.toBeUndefined());
    });

    it("reaches a caller whom the app's guard logged in by its id, through a request-scoped provider", async () => {
      const canActivate = (context) => {
        const request = context.switchToHttp().getRequest();
        return (request.user = { id: Number(request.headers.user) });
      };
      const [Alerts] = declaring({});
      Injectable({ scope: Scope.REQUEST })(Alerts);
      const server = await boot({ auth: undefined }, [
        Alerts,
        { provide: APP_GUARD, useValue: { canActivate } },
      ]);
      const client = await createTestClient(server, { headers: { user: '7' } });
      expect((await client.listEvents())[0].delivery).toContain('webhook');
      const alerts = await client.subscribe('alert');
      for (const subject of ['8', '7'])
        await server.emit('alert', { subject }, { to: { subject } });
      expect((await alerts.next()).data).toEqual({ subject: '7' });
    });
  });

  describe('the test client', () => {
    it.each([
      ['modern', false],
      ['legacy', false],
      ['modern', true],
    ] as const)(
      'awaits a stripped event in the %s era, serverless: %s',
      async (era, serverless) => {
        const server = await boot({ serverless });
        const client = await createTestClient(server, { era, principal });
        const shipped = await client.subscribe(name, { customer: 'Ann' });
        await server.emit(name, { id: '0', customer: 'Bob' }, { to: { tenant: 'acme' } });
        await server.emit(
          name,
          { ...ORDER, cardNumber: '4242' },
          { to: { tenant: 'acme' }, id: 'one' },
        );
        expect(await shipped.next()).toEqual({
          eventId: 'one',
          name,
          timestamp: expect.any(String),
          data: ORDER,
        });
        await shipped.close();
        expect(await shipped.next()).toBeUndefined();
        await expect(client.subscribe('order.lost')).rejects.toMatchObject({ code: -32023 });
        await client.subscribe('stock.löw', { region: 'north' });
      },
    );

    it('sees a stream terminated once its event is hidden from the caller', async () => {
      let isVisible = true;
      const server = await boot(
        { limits: { recheckMs: 50 } },
        declaring({ visible: () => isVisible }),
      );
      const alerts = await (await createTestClient(server)).subscribe('alert');
      isVisible = false;
      await expect(alerts.next()).rejects.toMatchObject({ code: -32024 });
    });

    it('sees a stream terminated once a guard refuses its caller, and ended when the app closes', async () => {
      const server = await boot({ limits: { recheckMs: 50 } });
      const open = async (subject) =>
        (await createTestClient(server, { principal: { ...principal, subject } })).subscribe(name);
      const [leaver, stayer] = [await open('leaver'), await open('stayer')];
      banned.add('leaver');
      await expect(leaver.next()).rejects.toMatchObject({ code: -32024 });
      await modules.pop().close();
      expect(await stayer.next()).toBeUndefined();
    });
  });

  it('streams over stdio, beyond limits.inFlight, and stops only the stream that is cancelled', async () => {
    const pipe = new Pipe('test/extensions/events/serve-stdio.ts');
    const seen = ({ method, params }) =>
      `${method} ${params._meta['io.modelcontextprotocol/subscriptionId']}`;
    try {
      for (const id of ['a', 'b']) {
        pipe.write(pipe.line('modern', 'events/stream', { name }, id));
        expect(seen(await pipe.next())).toBe(`notifications/events/active ${id}`);
      }
      pipe.post({ method: 'notifications/cancelled', params: { requestId: 'a' } });
      const messages = await pipe.call('modern', 'ship');
      while (messages.length < 2) messages.push(await pipe.next());
      expect(messages.filter(({ method }) => method).map(seen)).toEqual([
        'notifications/events/event b',
      ]);
      pipe.child.stdin.end();
      expect([await pipe.next(), await pipe.next()]).toMatchObject([
        { id: 'b', result: {} },
        undefined,
      ]);
    } finally {
      pipe.child.kill();
    }
  }, 120_000);
});
