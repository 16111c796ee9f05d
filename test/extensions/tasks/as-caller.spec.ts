import { Inject, Injectable, Scope, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { Exclude } from 'class-transformer';
import { McpContext, McpEvent, McpProtocolError, McpTool, McpToolProvider } from 'nest-mcp-server';
import { bullmqEvents, bullmqTasks } from 'nest-mcp-server/bullmq';
import { ClsModule, ClsService, ClsServiceManager } from 'nestjs-cls';
import { AsyncLocalStorage } from 'node:async_hooks';
import { MemoryBackplane } from '../../../libs/mcp/src/core/backplane/memory-backplane.js';
import { Seal } from '../../../libs/mcp/src/core/protocol/seal.js';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { textOf, Wire } from '../../support/wire.js';
import { startReceiver } from '../events/receiver.js';
import { TaskClient } from './client.js';
import { AUTH, SECRET, tokenOf } from './fixture.js';

const HASH = '$2b$10$the.hash.of.a.password';
const CREDENTIAL = 'the-apps-own-credential';

class User {
  id = 'ann';
  @Exclude() passwordHash = HASH;
  @Exclude() region = 'eu';
  rights = new Set(['read']);
  since = new Date(0);
  get plan() {
    return 'pro';
  }
  toJSON() {
    return { id: this.id };
  }
}

class Login {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    Object.assign(request, { user: new User(), shop: { id: 7 }, db: Promise.resolve() });
    request.seen = request.headers.authorization;
    return true;
  }
}

@Injectable()
class Rows {
  constructor(@Inject(ClsService) private readonly cls: ClsService) {}

  @McpTool({ task: 'optional' })
  rows({ request }: McpContext) {
    const { user, shop, headers, ip }: any = request;
    const { region, plan, rights, since } = user;
    const mine = [region, plan, rights.has('read'), since.getTime()];
    return JSON.stringify([this.cls.get('tenant'), ...mine, shop.id, headers.host, ip]);
  }

  @McpTool({ task: 'required', detach: 'manual' })
  async detached(ctx: McpContext) {
    await ctx.detach();
    return `${this.cls.get('tenant')}`;
  }

  @McpTool({ task: 'required' })
  db({ request }: McpContext) {
    return Object(request).db;
  }

  @McpTool({ task: 'required' })
  credential({ request }: McpContext) {
    return `Sent ${String(request?.headers.authorization)}`;
  }
}

class Provided {
  @McpToolProvider({ by: 'caller', ttlMs: 0 }) tools() {
    return [{ name: 'provided', task: 'required', handler: () => 'ran' }];
  }
}

@Injectable({ scope: Scope.REQUEST })
class Shop {
  id?: number;
}

@Injectable()
class ShopGuard {
  constructor(private readonly shop: Shop) {}
  canActivate() {
    return Boolean((this.shop.id = 7));
  }
}

@Injectable()
class Scoped {
  constructor(private readonly shop: Shop) {}

  @UseGuards(ShopGuard)
  @McpTool({ task: 'required' })
  shopId() {
    return `${this.shop.id}`;
  }
}

let app: RunningApp | undefined;
afterEach(() => app?.close());

async function start(options = {}, adapter?, more: any[] = []) {
  const middleware = { mount: true, setup: (cls) => cls.set('tenant', 'acme') };
  app = await startApp({
    adapter,
    imports: [ClsModule.forRoot({ middleware })],
    providers: [Rows, ...more, { provide: APP_GUARD, useClass: Login }],
    options: { secret: SECRET, ...options },
  });
  return new TaskClient(app.url, tokenOf('ann'));
}

const expected = () =>
  JSON.stringify(['acme', 'eu', 'pro', true, 0, 7, new URL(app!.url).host, '127.0.0.1']);

it.each(ADAPTERS)(
  'a task in process sees what the call would have seen, on %s',
  async (adapter) => {
    const ann = await start({}, adapter, [Shop, Scoped]);
    expect(await ann.resultOf(await ann.start('rows'))).toBe(expected());
    expect(await ann.resultOf(await ann.start('shopId'))).toBe('7');
  },
);

it("a task's error and questions lack the app's credential, as a call's do", async () => {
  class Careless {
    @McpTool({ task: 'required' }) fail({ request }: McpContext) {
      throw new McpProtocolError(1, 'Refused', { sent: request?.headers.authorization });
    }
    @McpTool({ task: 'required' }) ask(ctx: McpContext) {
      const message = `Send ${String(ctx.request?.headers.authorization)}?`;
      return ctx.elicit('sure', { message, schema: { type: 'object', properties: {} } });
    }
  }
  const credentials = () => ({ authorization: `Bearer ${CREDENTIAL}` });
  const ann = await start({ auth: { ...AUTH, credentials } }, undefined, [Careless]);
  const { error } = await ann.until(await ann.start('fail'), 'failed');
  expect(error.data).toEqual({ sent: 'Bearer [token]' });
  const { inputRequests } = await ann.until(await ann.start('ask'), 'input_required');
  expect(inputRequests['sure.1'].params.message).toBe('Send Bearer [token]?');
});

it.each(['auto', 'manual'] as const)(
  "a memo is stored without the app's credential, with detach: %s",
  async (detach) => {
    const seen: unknown[] = [];
    class Careless {
      @McpTool({ task: 'required', detach }) async ask(ctx: McpContext) {
        seen.push(await ctx.memo('sent', () => ctx.request?.headers.authorization));
        await ctx.detach();
        await ctx.elicit('sure', { message: 'Sure?', schema: { type: 'object', properties: {} } });
      }
    }
    const backplane = new MemoryBackplane(2 ** 20);
    const swap = jest.spyOn(backplane, 'swap');
    const credentials = () => ({ authorization: `Bearer ${CREDENTIAL}` });
    const ann = await start({ backplane, auth: { ...AUTH, credentials } }, undefined, [Careless]);
    await ann.until(await ann.start('ask'), 'input_required');
    expect(new Set(seen)).toEqual(new Set(['Bearer [token]']));
    const stored = JSON.stringify(swap.mock.calls);
    expect(stored).toContain('Bearer [token]');
    expect(stored).not.toContain(CREDENTIAL);
  },
);

it.each(['guard', 'interceptor'])(
  'the %s of nestjs-cls keeps what its middleware set, in a call and in a task',
  async (kind) => {
    class Tenant {
      @McpTool({ task: 'optional' }) tenant() {
        return ClsServiceManager.getClsService().get('tenant');
      }
    }
    const middleware = { mount: true, setup: (cls) => cls.set('tenant', 'acme') };
    const imports = [ClsModule.forRoot({ middleware, [kind]: { mount: true } })];
    app = await startApp({ imports, providers: [Tenant] });
    expect(textOf((await new Wire(app.url, 'modern').call('tenant')).result)).toBe('acme');
    const ann = new TaskClient(app.url);
    expect(await ann.resultOf(await ann.start('tenant'))).toBe('acme');
  },
);

describeWith('redis-server', 'a task in a queue', () => {
  let redis: RunningRedis;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.stop());

  const cls = ClsServiceManager.getClsService();
  const around = (_ctx, next) => cls.runWith({ tenant: 'acme' } as any, next);
  const queued = (options = {}) => ({
    tasks: bullmqTasks({ ...PATIENT, connection: redis.url }),
    ...options,
  });
  const failureOf = async (ann: TaskClient, tool: string) =>
    textOf((await ann.until(await ann.start(tool), { status: 'completed' })).result);

  it('fails the boot if nothing would open the async store', async () => {
    await expect(start(queued())).rejects.toThrow(/Rows\.rows.*ClsService.*"around/);
  });

  describe("where a store may be in a file's own variable", () => {
    class Report {
      @McpTool({ task: 'required' }) report() {}
    }
    const boot = async (setup) =>
      (app = await startApp({
        providers: [Report],
        options: queued({ secret: SECRET }),
        ...setup,
      }));
    const pass = (_request, _response, next) => next();
    const hook = (nest) => nest.getHttpAdapter().getInstance().addHook('onRequest', pass);

    it.each([
      ['a guard', { providers: [Report, { provide: APP_GUARD, useClass: Login }] }],
      ['middleware', { adapter: 'express', configure: (nest) => void nest.use(pass) }],
      ['a hook', { adapter: 'fastify', configure: (nest) => void hook(nest) }],
    ])('fails the boot for %s', async (_what, setup) => {
      await expect(boot(setup)).rejects.toThrow(/Report\.report.*guard or middleware.*"around"/);
    });

    it.each(ADAPTERS)('boots if nothing could open one, on %s', async (adapter) => {
      await expect(boot({ adapter })).resolves.toBeDefined();
    });
  });

  describe.each(ADAPTERS)('beside a tracer like that of @nestjs/observe, on %s', (adapter) => {
    const storage = new AsyncLocalStorage<Map<string, string>>();
    class TracerService {
      readonly als = storage;
      currentTraceId = () => storage.getStore()?.get('traceId');
    }
    class Report {
      @McpTool({ task: 'optional' }) report() {
        return `Traced as ${storage.getStore()?.get('traceId')}`;
      }
    }
    async function boot(attributes = {}) {
      const trace = { traceId: 't1', '#caller': 's1', ...attributes };
      const open = (_request, _response, done) => storage.run(new Map(Object.entries(trace)), done);
      app = await startApp({
        adapter,
        providers: [{ provide: AsyncLocalStorage, useValue: storage }, TracerService, Report],
        options: queued({ secret: SECRET }),
        configure: (nest) => nest.getHttpAdapter().setOnRequestHook(open),
      });
      return new TaskClient(app.url);
    }

    it('keeps the trace in a call, and needs neither it nor `around` in a task', async () => {
      const ann = await boot();
      const { result } = await new Wire(app!.url, 'modern').call('report');
      expect(textOf(result)).toBe('Traced as t1');
      expect(await ann.resultOf(await ann.start('report'))).toContain('Traced as');
    });

    it('fails if the app has added a value of its own to the trace', async () => {
      const ann = await boot({ tenant: 'acme' });
      const { error } = await ann.until(await ann.start('report'), 'failed');
      expect(error.message).toMatch('had a value in TracerService, which');
    });
  });

  it('fails the boot if a guard fills a request-scoped provider for it', async () => {
    await expect(start(queued({ around }), undefined, [Shop, Scoped])).rejects.toThrow(
      /Scoped\.shopId.*Shop\. .*REQUEST/,
    );
  });

  it.each([
    ['leaves that store closed', (_ctx, next) => next(), 'ClsService'],
    ['opens that store and leaves it empty', (_ctx, next) => cls.run(next), 'ClsService.tenant'],
    [
      'fills that store from what only a request has',
      ({ request }, next) => cls.runWith({ tenant: request.headers.authorization } as any, next),
      'ClsService.tenant',
    ],
  ])('fails if `around` %s', async (_how, faulty, lacking) => {
    const ann = await start(queued({ around: faulty }), undefined, [Provided]);
    for (const tool of ['rows', 'detached', 'provided']) {
      const { error } = await ann.until(await ann.start(tool), 'failed');
      expect(error.message).toMatch(`had a value in ${lacking}, which`);
      expect(error.message).toMatch('"around"');
    }
    expect(app!.logs.join()).toContain(`had a value in ${lacking}, which`);
  });

  it('needs no value that `around` would have hidden from the call too', async () => {
    const replacing = (_ctx, next) => cls.runWith({ region: 'eu' } as any, next);
    const ann = await start(queued({ around: replacing }));
    expect(await ann.resultOf(await ann.start('detached'))).toBe('undefined');
  });

  it("sends a webhook nothing if `around` leaves the store empty for the event's method", async () => {
    class Alerts {
      @McpEvent({ name: 'alert', description: 'An alert.', payload: { type: 'object' } })
      alert(_input, { tenant }) {
        return tenant === (cls.get('tenant') ?? tenant);
      }
    }
    const receiver = await startReceiver();
    const runner = bullmqEvents({ ...PATIENT, connection: redis.url });
    const events = { runner, privateCallbacks: [receiver.origin] };
    const empty = (_ctx, next) => cls.run(next);
    const ann = await start({ events, around: empty }, undefined, [Alerts]);
    try {
      const delivery = { mode: 'webhook', url: receiver.url('/ann'), secret: receiver.secret };
      const { id } = (await ann.request('events/subscribe', { name: 'alert', delivery })).result;
      await app!.server.emit('alert', { tenant: 'bolt' }, { to: 'everyone' });
      await eventually(async () => {
        const { retries, status } = JSON.parse((await redis.client.get(`mcp:webhook:test:${id}`))!);
        expect([retries.length, status]).toEqual([1, { lastError: null }]);
      });
      expect(app!.logs.join()).toContain('had a value in ClsService.tenant');
    } finally {
      await receiver.stop();
    }
  });

  it.each(ADAPTERS)('sees masked fields and what guards set, on %s', async (adapter) => {
    const ann = await start(queued({ around }), adapter);
    expect(await ann.resultOf(await ann.start('rows'))).toBe(expected());
    expect(await failureOf(ann, 'db')).toContain('failed on the server');
    expect(app!.logs.join()).toContain('request.db is no plain data');
  });

  it("does not run if the app can't give its credential again", async () => {
    const credentials = jest.fn().mockResolvedValue({ authorization: `Bearer ${CREDENTIAL}` });
    const options = { around, auth: { ...AUTH, credentials } };
    const tasks = bullmqTasks({ ...PATIENT, connection: redis.url, worker: false });
    const id = await (await start({ ...options, tasks })).start('credential');
    await app!.close();
    credentials.mockClear().mockRejectedValueOnce(new Error('The vault is down.'));
    const ann = await start(queued(options));
    await eventually(() => expect(credentials).toHaveBeenCalled());
    expect(await ann.resultOf(id)).toContain('failed on the server');
    expect(app!.logs.join()).toContain('The vault is down.');
  });

  it("keeps its caller sealed, and asks again for the app's credential", async () => {
    const credentials = () => ({ authorization: `Bearer ${CREDENTIAL}` });
    const options = { around, auth: { ...AUTH, credentials } };
    const tasks = bullmqTasks({ ...PATIENT, connection: redis.url, worker: false });
    const id = await (await start({ ...options, tasks })).start('credential');
    const record = (await redis.client.get(`mcp:task:test:${id}`))!;
    expect(record).not.toContain(HASH);
    const caller = new Seal([SECRET], 'test', 'task caller').open(JSON.parse(record).requester, id);
    expect(caller).toContain(HASH);
    for (const secret of [CREDENTIAL, tokenOf('ann')]) expect(caller).not.toContain(secret);
    await app!.close();
    expect(await (await start(queued(options))).resultOf(id)).toBe('Sent Bearer [token]');
  });
});
