import { Controller, Get, Injectable, Module, Req, UseGuards } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { IsString } from 'class-validator';
import {
  McpContext,
  McpField,
  McpInput,
  McpModule,
  McpServer,
  McpTool,
  McpToolProvider,
} from 'nest-mcp-server';
import { createTestClient, McpTestError } from 'nest-mcp-server/testing';
import { once } from 'node:events';
import { ERAS } from '../../support/app.js';
import { deferred } from '../../support/deferred.js';
import { askName, AUTH, bearer, fillIn, LiveFixture } from '../../core/eras/live.fixture.js';
import { HOOKS } from '../../core/eras/setup.js';

class RegionDto {
  @McpField({ header: 'Region' }) @IsString() region!: string;
}

const reject = (reason: unknown) => Promise.reject(reason);

const keyGuard = { canActivate: (context: any) => context.getArgs()[0].headers['x-key'] === 'k' };

@Injectable()
class Extras {
  constructor(private readonly live: LiveFixture) {}

  @McpTool({ description: 'Needs a key.' })
  @UseGuards(keyGuard)
  locate({ region }: RegionDto, ctx: McpContext) {
    return `${region} from ${ctx.request?.ip}`;
  }

  @McpTool({ description: 'Hangs up, then asks.' })
  async away(ctx: McpContext) {
    ctx.disconnect();
    await new Promise(setImmediate);
    return (await askName(ctx)).action;
  }

  @McpTool({ description: 'Books as a task.', task: 'optional' })
  bookLater(ctx: McpContext) {
    return this.live.book(ctx);
  }

  @McpTool({ description: 'Holds as a task.', task: 'required' })
  holdLater(@McpInput('key') key: string, ctx: McpContext) {
    return this.live.hold(key, ctx);
  }

  @McpTool({ description: 'Reports as a task, until it is stopped.', task: 'required' })
  async reportLater(@McpInput('message') message: string, ctx: McpContext) {
    ctx.progress({ progress: 3, total: 12, message: message || undefined });
    await once(ctx.signal, 'abort');
  }

  @McpTool({ description: 'Never asks the same thing twice.' })
  fickle(ctx: McpContext) {
    return askName(ctx, 'name', `Your name, ${Math.random()}?`);
  }
}

function compile(options = {}, providers: any[] = [LiveFixture, Extras]) {
  const mcp = McpModule.forRoot({ name: 'test', version: '1', auth: false, ...options });
  return Test.createTestingModule({ imports: [mcp], providers }).compile();
}

describe.each(['server', 'express', 'fastify'])('a test client given the %s', (kind) => {
  let target: any;
  let owner: any;
  let live: LiveFixture;

  beforeAll(async () => {
    owner = await compile({ ...HOOKS, pageSize: 4, auth: { ...AUTH, anonymous: true } });
    live = owner.get(LiveFixture);
    target = owner.get(McpServer);
    if (kind === 'server') return;
    const adapter = kind === 'express' ? new ExpressAdapter() : new FastifyAdapter();
    owner = target = owner.createNestApplication(adapter).setGlobalPrefix('api');
    target.use((request: any, response: any, next: () => void) => {
      if (!request.headers['x-block']) return next();
      response.writeHead(451).end('Blocked.');
    });
  });
  afterAll(() => owner.close());

  describe.each(ERAS)('in the %s era', (era) => {
    const connect = (options = {}) => createTestClient(target, { era, ...options });
    const as = (subject: string, ...scopes: string[]) =>
      kind === 'server'
        ? { principal: { subject, scopes } }
        : bearer([subject, '', ...scopes].join('/'));

    it('lists every page, reads, and completes', async () => {
      const client = await connect();
      expect(await client.listTools()).toHaveLength(16);
      expect(await client.listResources()).toMatchObject([{ uri: 'forms://greeting' }]);
      expect(await client.listResourceTemplates()).toMatchObject([{ uriTemplate: 'notes://{id}' }]);
      expect(await client.listPrompts()).toMatchObject([{ name: 'greet' }]);
      expect((await client.readResource('notes://é')).text).toBe('Note é');
      expect((await client.complete({ template: 'notes://{id}' }, 'id', '7')).values).toEqual([
        '71',
      ]);
    });

    it('gives progress, log messages, and a result that is the same in both eras', async () => {
      const [onProgress, onLog] = [jest.fn(), jest.fn()];
      const client = await connect({ onLog, logLevel: 'info' });
      const result = await client.callTool('count', {}, { onProgress });
      expect(result).toEqual({ content: [{ type: 'text', text: 'Counted.' }] });
      expect(onProgress.mock.calls.flat()).toEqual([
        { progress: 1, total: 2, message: 'One' },
        { progress: 2, total: 2 },
      ]);
      expect(onLog.mock.calls).toEqual([[{ level: 'warning', data: { done: true } }]]);
    });

    it('meets guards, scopes and validation', async () => {
      const [stranger, ada] = [await connect(), await connect(as('ada'))];
      await expect(stranger.callTool('whoami')).rejects.toMatchObject({
        status: 401,
        code: -32600,
      });
      await expect(ada.callTool('whoami')).rejects.toMatchObject({ status: 403 });
      await expect(ada.callTool('locate', { region: 'eu' })).rejects.toThrow(McpTestError);
      await expect(ada.callTool('absent')).rejects.toMatchObject({ status: 200, code: -32602 });
      expect((await (await connect(as('ada', 'secrets'))).callTool('whoami')).text).toBe('ada');
      const keyed = await connect({ headers: { 'X-Key': 'k' } });
      expect((await keyed.callTool('locate', { region: 'Süd' })).text).toBe('Süd from 127.0.0.1');
      expect(await keyed.callTool('locate')).toMatchObject({
        isError: true,
        text: expect.stringContaining('region'),
      });
    });

    if (kind !== 'server') {
      it('passes the middleware as a principal, whom no other request can be', async () => {
        const principal = { subject: 'ada', scopes: ['secrets'] };
        const ada = await connect({ principal, ...bearer('bad') });
        const large = { padding: 'x'.repeat(300_000) };
        expect((await ada.callTool('whoami', large)).text).toBe('ada');
        const blocked = await connect({ principal, headers: { 'x-block': '1' } });
        await expect(blocked.callTool('whoami')).rejects.toMatchObject({ status: 451 });
        const bob = await connect({ principal: { subject: 'bob' } });
        await expect(bob.callTool('whoami')).rejects.toMatchObject({ status: 403 });
        await expect((await connect()).callTool('whoami')).rejects.toMatchObject({ status: 401 });
      });

      it('meets the middleware and the verifier, with no port', async () => {
        const blocked = await connect({ headers: { 'x-block': '1' } });
        await expect(blocked.listTools()).rejects.toMatchObject({
          status: 451,
          message: '451 Blocked.',
        });
        const refusal = await (await connect(bearer('bad'))).listTools().catch((error) => error);
        expect(refusal.headers['www-authenticate']).toContain('invalid_token');
        expect(target.getHttpServer().listening).toBe(false);
      });
    }

    it('answers forms, the model and roots, for tools, resources and prompts', async () => {
      const roots = [{ uri: 'file:///work' }];
      const client = await connect({ onElicit: fillIn, onSample: () => 'Red', roots });
      expect((await client.callTool('book')).text).toBe('3 for Ada, on 1 ticket.');
      expect((await client.callTool('bookLater')).text).toBe('3 for Ada, on 1 ticket.');
      expect((await client.callTool('away')).text).toBe('accept');
      expect((await client.readResource('forms://greeting')).text).toBe('Hello, Ada.');
      expect((await client.getPrompt('greet')).text).toBe('Hello, Ada.');
      const survey = JSON.parse((await client.callTool('survey')).text);
      expect(survey).toEqual({ reply: { type: 'text', text: 'Red' }, roots });
    });

    it('fails a call with what one of its callbacks throws', async () => {
      const fail = () => Promise.reject(new Error('Unexpected.'));
      const client = await connect({ onElicit: fail });
      const { args, reason } = live.steer();
      await expect(client.callTool('book')).rejects.toThrow('Unexpected.');
      await expect(client.callTool('hold', args, { onProgress: fail })).rejects.toThrow(
        'Unexpected.',
      );
      expect((await reason).name).toBe('AbortError');
    });

    it('has cancelled a call by the time that it rejects', async () => {
      const [client, controller] = [await connect(), new AbortController()];
      const { args, started } = live.steer();
      const call = client.callTool('hold', args, { signal: controller.signal });
      const ctx = await started;
      controller.abort(new Error('Enough.'));
      await expect(call).rejects.toThrow('Enough.');
      expect(ctx.signal.aborted).toBe(true);
      await expect(client.callTool('count', {}, controller)).rejects.toThrow('Enough.');
    });

    it('gives each listener its own notices', async () => {
      const client = await connect();
      const notes = await client.listen({ resourceSubscriptions: ['notes://1'] });
      const both = await client.listen({
        toolsListChanged: true,
        resourceSubscriptions: ['notes://1'],
      });
      const updated = { method: 'notifications/resources/updated', params: { uri: 'notes://1' } };
      expect(notes.filter).toEqual({ resourceSubscriptions: ['notes://1'] });
      await client.callTool('flicker');
      expect(await both.next()).toEqual({ method: 'notifications/tools/list_changed', params: {} });
      await both.close();
      await client.callTool('touch', { uri: 'notes://1' });
      expect([await notes.next(), await both.next()]).toEqual([updated, undefined]);
      await client.close();
      expect(await notes.next()).toBeUndefined();
    });

    it('ends its calls when it closes, even one that waits for an answer', async () => {
      const asked = deferred();
      const client = await connect({ onElicit: () => new Promise(() => asked.resolve()) });
      const { args, started } = live.steer();
      const calls = Promise.allSettled([client.callTool('hold', args), client.callTool('book')]);
      const [ctx] = await Promise.all([started, asked.promise]);
      await client.close();
      expect(ctx.signal.aborted).toBe(true);
      const closed = { reason: { message: 'The test client is closed.' } };
      expect(await calls).toMatchObject([closed, closed]);
      await expect(client.listTools()).rejects.toThrow('closed');
    });
  });

  it('starts, reads, awaits and cancels tasks', async () => {
    const [client, controller] = [await createTestClient(target), new AbortController()];
    const [first, second, third] = [live.steer(), live.steer(), live.steer()];
    const task = await client.startTask('holdLater', first.args);
    expect(await task.get()).toMatchObject({ taskId: task.id, status: 'working' });
    first.release('Held.');
    expect((await task.result()).text).toBe('Held.');

    const unwanted = await client.startTask('holdLater', second.args);
    await unwanted.cancel();
    await expect(unwanted.result()).rejects.toThrow('cancelled');
    void third.started.then(() => controller.abort(new Error('Enough.')));
    await expect(client.callTool('holdLater', third.args, controller)).rejects.toThrow('Enough.');
    expect((await third.reason).name).toBe('AbortError');
    await expect(client.startTask('count')).rejects.toThrow('count started no task');
    const plain = await createTestClient(target, { tasks: false });
    await expect(plain.callTool('holdLater', first.args)).rejects.toMatchObject({ code: -32021 });
  });

  it.each([
    ['', { progress: 3, total: 12 }],
    ['March', { progress: 3, total: 12, message: 'March' }],
    ['1.2.3', { progress: 3, total: 12, message: '1.2.3' }],
  ])("gives a task's progress with the message %j to onProgress", async (message, expected) => {
    const [client, controller] = [await createTestClient(target), new AbortController()];
    const options = { signal: controller.signal, onProgress: (seen) => controller.abort(seen) };
    await expect(client.callTool('reportLater', { message }, options)).rejects.toEqual(expected);
    const task = await client.startTask('reportLater', { message }, { onProgress: reject });
    await expect(task.result()).rejects.toEqual(expected);
    await task.cancel();
  });

  it('gives up on a handler that never stops asking, and says why it might', async () => {
    const client = await createTestClient(target, { onElicit: () => ({ action: 'cancel' }) });
    await expect(client.callTool('fickle')).rejects.toThrow('ctx.memo()');
  });
});

describe('createTestClient', () => {
  it.each([false, true])('runs the hooks of a module once (initialized: %s)', async (isReady) => {
    const onModuleInit = jest.fn();
    const module = await compile({}, [LiveFixture, { provide: 'x', useValue: { onModuleInit } }]);
    if (isReady) await module.init();
    await createTestClient(module);
    expect((await (await createTestClient(module)).callTool('count')).text).toBe('Counted.');
    expect(onModuleInit).toHaveBeenCalledTimes(1);
    await module.close();
  });

  it('speaks the era that the server serves, and shows the wire through request()', async () => {
    const client = await createTestClient(await compile({ eras: ['legacy'] }));
    expect([client.era, await client.request('ping')]).toEqual(['legacy', {}]);
    const modern = await createTestClient(await compile(), { onElicit: fillIn });
    const round = await modern.request('tools/call', { name: 'book' });
    expect(round.resultType).toBe('input_required');
  });

  it.each(ERAS)('answers questions under fake timers, in the %s era', async (era) => {
    const client = await createTestClient(await compile(), { era, onElicit: fillIn });
    jest.useFakeTimers();
    const result = await client.callTool('book').finally(() => jest.useRealTimers());
    expect(result.text).toBe('3 for Ada, on 1 ticket.');
  });

  it('finds one of several servers by its id, and a path with parameters', async () => {
    @Controller()
    class Desk {
      @McpTool({ description: 'Says where it is.' })
      where(ctx: McpContext) {
        return ctx.request?.url;
      }
    }
    @Module({ controllers: [Desk] })
    class DeskModule {}
    const server = (id: string, include: any[]) =>
      McpModule.forRoot({ id, name: id, version: '1', path: `${id}/:shop`, include });
    const imports = [DeskModule, server('a', []), server('b', [DeskModule])];
    const app = (await Test.createTestingModule({ imports }).compile()).createNestApplication();
    await expect(createTestClient(app)).rejects.toThrow('several');
    await expect(createTestClient(app, { id: 'c' })).rejects.toThrow('with the id "c"');
    await expect(createTestClient(app, { id: 'b' })).rejects.toThrow('/b/:shop');
    const client = await createTestClient(app, { id: 'b', path: '/b/north' });
    expect((await client.callTool('where')).text).toBe('/b/north');
    await app.close();
  });

  it.each([
    ['auth', { auth: AUTH }],
    ['no auth', {}],
  ])("calls a route's tool as a principal, through its middleware, with %s", async (_, options) => {
    @Controller('me')
    class Me {
      @McpTool({ name: 'me', description: 'Says who asks, and from where.' })
      @Get()
      me(@Req() request: any) {
        return `${request.user.id} in ${request.shop}`;
      }
    }
    const imports = [McpModule.forRoot({ name: 'test', version: '1', ...options })];
    const module = await Test.createTestingModule({ imports, controllers: [Me] }).compile();
    const app = module.createNestApplication().use('/me', (request: any, _: any, next: any) => {
      request.shop = 'north';
      next();
    });
    const client = await createTestClient(app, { principal: { user: { id: 'ada' } } });
    expect((await client.callTool('me')).text).toBe('ada in north');
    await app.close();
  });

  it("mirrors the header arguments of a provider's tool", async () => {
    class Branches {
      @McpToolProvider({ by: 'caller' })
      tools() {
        return [{ name: 'open', input: RegionDto, handler: ({ region }: RegionDto) => region }];
      }
    }
    const module = await compile({ pageSize: 1 }, [LiveFixture, Branches]);
    const client = await createTestClient(module, { principal: {} });
    expect((await client.callTool('open', { region: 'Süd' })).text).toBe('Süd');
    const headers = { 'Mcp-Param-Region': 'north' };
    const wrong = await createTestClient(module, { principal: {}, headers });
    await expect(wrong.callTool('open', { region: 'Süd' })).rejects.toMatchObject({ code: -32020 });
  });

  it('names a mistake in how it is called', async () => {
    const pending = compile();
    await expect(createTestClient(pending as any)).rejects.toThrow('"await" missing');
    await expect(createTestClient(await pending, { token: 't' } as any)).rejects.toThrow('"token"');
    const empty = await Test.createTestingModule({}).compile();
    await expect(createTestClient(empty)).rejects.toThrow('Import McpModule.forRoot()');
  });
});
