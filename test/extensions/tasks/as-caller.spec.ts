import { Inject, Injectable, Scope, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { Exclude } from 'class-transformer';
import { McpContext, McpTool } from 'nest-mcp-server';
import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { ClsModule, ClsService, ClsServiceManager } from 'nestjs-cls';
import { Seal } from '../../../libs/mcp/src/core/protocol/seal.js';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { textOf, Wire } from '../../support/wire.js';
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

  @McpTool({ task: 'required' })
  db({ request }: McpContext) {
    return Object(request).db;
  }

  @McpTool({ task: 'required' })
  credential({ request }: McpContext) {
    return `Sent ${String(request?.headers.authorization)}`;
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

  it('fails the boot if a guard fills a request-scoped provider for it', async () => {
    await expect(start(queued({ around }), undefined, [Shop, Scoped])).rejects.toThrow(
      /Scoped\.shopId.*Shop\. .*REQUEST/,
    );
  });

  it('does not run if `around` leaves that store closed', async () => {
    const ann = await start(queued({ around: (_ctx, next) => next() }));
    expect(await failureOf(ann, 'rows')).toContain('failed on the server');
    expect(app!.logs.join()).toContain('The request had an async store in ClsService');
  });

  it.each(ADAPTERS)('sees masked fields and what guards set, on %s', async (adapter) => {
    const ann = await start(queued({ around }), adapter);
    expect(await ann.resultOf(await ann.start('rows'))).toBe(expected());
    expect(await failureOf(ann, 'db')).toContain('failed on the server');
    expect(app!.logs.join()).toContain('request.db is no plain data');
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
