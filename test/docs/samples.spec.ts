import { TerminusModule } from '@nestjs/terminus';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import { PassportStrategy } from '@nestjs/passport';
import { Test } from '@nestjs/testing';
import { SignJWT } from 'jose';
import { McpServer, McpModule } from 'nest-mcp-server';
import { createTestClient } from 'nest-mcp-server/testing';
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ExtractJwt, Strategy } from 'passport-jwt';
import { officialHost } from '../auth/oauth/host.js';
import { Visitor } from '../auth/oauth/visitor.js';
import { startApp } from '../support/app.js';
import { freePort } from '../support/redis.js';
import { http, Wire } from '../support/wire.js';
import { extractSamples, SAMPLES } from './pages.js';

extractSamples();
const sample = (path: string) => require(join(SAMPLES, path));
const mcp = (options = {}) => McpModule.forRoot({ name: 'manual', version: '1.0.0', ...options });

async function clientOf(metadata: object, options = {}) {
  const module = await Test.createTestingModule(metadata).compile();
  const app = await module.createNestApplication().init();
  modules.push(app);
  return createTestClient(app.get(McpServer), options);
}

async function start(file: string, name = 'AppModule', path = '/mcp') {
  const app = await startApp({ options: false, imports: [sample(file)[name]], path });
  modules.push(app);
  return app;
}

const modules: { close(): Promise<void> }[] = [];
afterEach(() => Promise.all(modules.splice(0).map((module) => module.close())));

describe("the testing page's own test", () => void sample('guide/testing/greeter.service.spec.ts'));

describe('the samples', () => {
  it('compile', async () => {
    const output = await new Promise((resolve) => {
      const tsc = ['node_modules/typescript/bin/tsc', '-p', SAMPLES];
      execFile(process.execPath, tsc, (error, stdout) => resolve(stdout || error));
    });
    expect(output).toBeNull();
  }, 180_000);

  it.each([
    ['guide/long-work/exports.service.ts', 'export_orders', { months: 1 }, 'Exported 1'],
    ['guide/choosing-tools/saved-searches.service.ts', 'late_orders', {}, '[7,12]'],
    ['reference/migration/greeting.service.ts', 'greet', {}, 'Hello, World!'],
    ['reference/apps/stock.service.ts', 'stock', {}, '{"Yeast":3}'],
  ])('serve %s', async (path, tool, args, expected) => {
    const providers = Object.values(sample(path));
    const client = await clientOf(
      { imports: [mcp()], providers },
      { principal: { tenant: 'acme' } },
    );

    expect((await client.callTool(tool, args)).text).toContain(expected);
  });

  it('find a book through GraphQL', async () => {
    const client = await createTestClient((await start('guide/graphql/app.module.ts')).app);

    expect((await client.callTool('books_book', { id: '1' })).structuredContent).toEqual({
      data: { book: { id: '1', title: 'Emma' } },
    });
  });

  it('cancel an order once, and serve the page', async () => {
    const app = await start('guide/first-tool/app.module.ts');
    const client = await createTestClient(app.app);
    const cancel = async () => (await client.callTool('cancel_order', { id: 7 })).text;

    expect(await cancel()).toBe('{"id":7,"status":"cancelled"}');
    expect(await cancel()).toBe('Order 7 is not open.');
    expect((await fetch(`${app.url}/docs`)).status).toBe(200);
  });

  it('list the default toolset, and return the chosen fields', async () => {
    const metadata = { imports: [sample('guide/choosing-tools/app.module.ts').AppModule] };
    const client = await clientOf(metadata);
    const result = await client.callTool('list_orders', { fields: ['orders.id'] });

    expect((await client.listTools()).map(({ name }) => name)).toEqual(['list_orders']);
    expect(result.structuredContent).toEqual({ orders: [{ id: 7 }] });
  });

  it('bridge an event from @nestjs/event-emitter', async () => {
    const providers = [sample('guide/events/order.events.ts').OrderEvents];
    const imports = [mcp(), EventEmitterModule.forRoot()];
    const client = await clientOf({ imports, providers }, { principal: { tenant: 'acme' } });
    const emitter = (modules[0] as any).get(EventEmitter2);
    const shipped = await client.subscribe('order.shipped');

    await emitter.emitAsync('order.shipped', { id: '7', customer: 'Ada', tenantId: 'acme' });

    expect((await shipped.next()).data).toEqual({ id: '7', customer: 'Ada' });
    await expect(emitter.emitAsync('order.shipped', { id: '8' })).rejects.toThrow('"to" must be');
  });

  it('report the progress of an export, and cancel it', async () => {
    const providers = [sample('guide/long-work/exports.service.ts').ExportsService];
    const client = await clientOf({ imports: [mcp()], providers });
    const controller = new AbortController();
    const onProgress = () => controller.abort(new Error('Enough.'));

    await expect(
      client.callTool('export_orders', { months: 12 }, { signal: controller.signal, onProgress }),
    ).rejects.toThrow('Enough.');
  });

  it('refund once the user has confirmed', async () => {
    const { Payments, RefundsService } = sample('guide/long-work/refunds.service.ts');
    const payments = { quote: jest.fn().mockResolvedValue(12), refund: jest.fn() };
    const client = await clientOf(
      { imports: [mcp()], providers: [RefundsService, { provide: Payments, useValue: payments }] },
      { onElicit: () => ({ action: 'accept', content: { confirm: true } }) },
    );

    expect((await client.callTool('refund', { orderId: '7' })).text).toBe('Refunded 12 EUR.');
    expect(payments.quote).toHaveBeenCalledTimes(1);
  });

  it("serve the README's controller", async () => {
    const controllers = [sample('README/users.controller.ts').UsersController];
    const client = await clientOf({ imports: [mcp()], controllers });

    expect((await client.callTool('users_find_one', { id: 1 })).text).toBe('{"id":1,"name":"Ada"}');
  });

  it("keep a route's tool to the note's owner", async () => {
    const { NotesController } = sample('guide/existing-api/notes.controller.ts');
    const client = await clientOf(
      { imports: [mcp()], controllers: [NotesController] },
      { principal: { user: { id: 'ann' } } },
    );

    expect((await client.callTool('notes_rename', { id: 1, title: 'Food' })).text).toContain(
      'Food',
    );
    await expect(client.callTool('notes_rename', { id: 2, title: 'Food' })).rejects.toMatchObject({
      status: 403,
    });
  });

  it('throttle the calls of a tool, and no list', async () => {
    const { LimitedModule } = sample('reference/nest-pipeline/limited.module.ts');
    const providers = [sample('reference/apps/stock.service.ts').StockService];
    const client = await clientOf({ imports: [LimitedModule], providers }, { principal: {} });

    for (let count = 0; count < 20; count++) {
      await client.callTool('stock');
      await client.listTools();
    }

    await expect(client.callTool('stock')).rejects.toMatchObject({ status: 429 });
    expect(await client.listTools()).toHaveLength(1);
  });

  it.each([
    ['reference/authorization/mcp.ts', 'mcp', '/mcp'],
    ['reference/several-servers/app.module.ts', 'AppModule', '/admin/mcp'],
  ])('ask for a token in %s', async (file, name, path) => {
    const app = await start(file, name, path);

    const { status, headers } = await new Wire(app.url, 'modern').request('tools/list');

    expect(status).toBe(401);
    expect(headers['www-authenticate']).toContain(`oauth-protected-resource${path}`);
  });

  it('take an app with Passport to a connected host', async () => {
    const secret = 'the secret of the sign-in page of the guide';
    class JwtStrategy extends PassportStrategy(Strategy) {
      constructor() {
        super({ jwtFromRequest: ExtractJwt.fromAuthHeaderAsBearerToken(), secretOrKey: secret });
      }
      validate({ sub }) {
        return { id: sub };
      }
    }
    const token = await new SignJWT({ sub: 'ann' })
      .setProtectedHeader({ alg: 'HS256' })
      .sign(Buffer.from(secret));
    async function logIn(url: URL) {
      const visitor = new Visitor();
      const page = new URL((await visitor.open(url)).url);
      const headers = { authorization: `Bearer ${token}` };
      const init = { method: 'POST', headers, body: page.searchParams };
      const { text } = await visitor.fetch(page.origin + page.pathname, init);
      return visitor.allow(JSON.parse(text).url);
    }

    const port = await freePort();
    const env = { MCP_SECRET: secret, MCP_URL: `http://127.0.0.1:${port}/mcp` };
    const replaced = jest.replaceProperty(process, 'env', { ...process.env, ...env });
    // The sample keeps its grants in the working directory.
    const [home, folder] = [process.cwd(), await mkdtemp(join(tmpdir(), 'guide-'))];
    process.chdir(folder);
    try {
      const module = await Test.createTestingModule({
        imports: [sample('guide/sign-in/mcp.ts').mcp],
        controllers: [sample('guide/sign-in/connect.controller.ts').ConnectController],
        providers: [JwtStrategy, sample('reference/apps/stock.service.ts').StockService],
      }).compile();
      const app = module.createNestApplication();
      try {
        await app.listen(port, '127.0.0.1');

        expect(await officialHost(env.MCP_URL, logIn).call('stock')).toBe('{"Yeast":3}');
      } finally {
        await app.close();
      }
    } finally {
      process.chdir(home);
      replaced.restore();
      await rm(folder, { recursive: true });
    }
  });

  it('say through terminus that a draining server is not ready', async () => {
    const app = await startApp({
      options: { limits: { drainMs: 1000 } },
      imports: [TerminusModule],
      controllers: [sample('guide/deploying/health.controller.ts').HealthController],
    });
    modules.push(app);
    const probe = async () => (await http(`${app.origin}/ready`, { method: 'GET' })).whole();

    expect(await probe()).toMatchObject({ status: 200, body: { info: { mcp: { status: 'up' } } } });
    void app.close();
    expect((await probe()).status).toBe(503);
  });
});
