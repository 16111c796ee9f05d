import {
  Global,
  Inject,
  Injectable,
  Module,
  SetMetadata,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, APP_PIPE } from '@nestjs/core';
import { SkipThrottle, ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import { McpModule, McpTool } from 'nest-mcp-server';
import { once } from 'node:events';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../support/app.js';
import { connect, officialClient } from '../support/clients.js';
import { textOf, Wire } from '../support/wire.js';
import { Enhanced, events, guard, interceptor, Layered, pipe, steps } from './enhancers.fixture.js';
import { as, auth, challengeOf, METADATA_URL, valueOf } from './tokens.js';

beforeEach(() => {
  steps.length = 0;
});

const GLOBALS = [
  { provide: APP_GUARD, useValue: guard('global') },
  { provide: APP_INTERCEPTOR, useValue: interceptor('global') },
  { provide: APP_PIPE, useValue: pipe('global') },
];

describe.each(ADAPTERS)('enhancers, on %s', (adapter) => {
  let app: RunningApp;
  beforeAll(async () => {
    app = await startApp({
      adapter,
      options: {
        auth: auth({ anonymous: true }),
        globalEnhancers: ['guards', 'interceptors', 'pipes', 'filters'],
        decorators: [UseGuards(guard('endpoint'))],
        around: (_ctx, next) => (steps.push('around'), next()),
      },
      providers: [Layered, Enhanced, ...GLOBALS],
    });
  });
  afterAll(() => app.close());

  describe.each(ERAS)('in the %s era', (era) => {
    const call = (name, args?, headers?) => new Wire(app.url, era, { headers }).call(name, args);
    const outcomeOf = async (name, args?) => {
      const { status, result } = await call(name, args);
      return [status, result.isError ? 'failure' : 'result', textOf(result)];
    };
    const LEVELS = ['global', 'class', 'method'];
    const GUARDS = ['endpoint', ...LEVELS].map((level) => `${level} guard`);

    it('run once each, in the order of a route', async () => {
      await call('layered', { count: 1 });
      expect(steps).toEqual([
        ...GUARDS,
        'around',
        ...LEVELS.map((level) => `${level} interceptor`),
        ...[...LEVELS, 'parameter'].map((level) => `${level} pipe`),
        'handler',
        ...LEVELS.toReversed().map((level) => `${level} interceptor again`),
      ]);
    });

    it('put guards before validation, and the rest after it', async () => {
      expect((await call('layered', { count: 'many' })).result.isError).toBe(true);
      expect(steps).toEqual([...GUARDS, 'around']);
    });

    it('are only the guards of the endpoint and the app, for a list or an unknown tool', async () => {
      await new Wire(app.url, era).request('tools/list');
      await call('absent');
      expect(steps).toEqual([...GUARDS.slice(0, 2), ...GUARDS.slice(0, 2)]);
    });

    it("show a guard the handler's metadata and the converted arguments", async () => {
      const finished = once(events, 'finish');
      const response = await call('inspected', { count: '3' });
      await finished;
      expect(response.headers['x-inspected']).toBe('yes');
      expect(valueOf(response)).toEqual({
        isResponse: true,
        type: 'http',
        target: ['inspected', 'Enhanced'],
        tags: ['method', 'class'],
        body: { count: 3 },
        era,
      });
    });

    it("show a guard a template's variables, and pipe them", async () => {
      const read = (uri) => new Wire(app.url, era).request('resources/read', { uri });
      expect(JSON.parse((await read('item://7')).result.contents[0].text)).toEqual({
        guard: '7',
        handler: 7,
      });
      expect((await read('item://seven')).error).toMatchObject({
        code: -32602,
        message: expect.stringContaining('numeric'),
      });
    });

    it.each([
      ['false', 403, 'Forbidden resource'],
      ['promise', 403, 'Forbidden resource'],
      ['observable', 403, 'Forbidden resource'],
      ['nothing', 403, 'Forbidden resource'],
      ['unauthorized', 401, 'Log in'],
      ['toolError', 403, 'Not today'],
      ['head', 429, 'Wait'],
      ['redirect', 401, 'Refused with status 401.'],
      ['crash', 500, expect.stringMatching(/^The request failed on the server\. Reference: \S+$/)],
    ])('let a guard refuse by "%s", with %i', async (how, status, message) => {
      const response = await call('refused', { how });
      expect(response).toMatchObject({ status, body: { id: 1, error: { message } } });
      expect(challengeOf(response)).toEqual(
        status === 401 ? { resource_metadata: METADATA_URL } : undefined,
      );
      expect(response.headers['retry-after']).toBe(status === 429 ? '30' : undefined);
      expect(steps).not.toContain('handler');
    });

    it.each([
      ['payment', 'Pay first'],
      ['notFound', 'No such order'],
      ['written', 'Locked'],
    ])('let a guard fail a tool by "%s", for the model to read', async (how, text) => {
      expect(await call('refused', { how })).toMatchObject({
        status: 200,
        result: { isError: true, content: [{ text }] },
      });
      expect(steps).not.toContain('handler');
    });

    it("keep a guard's own challenge", async () => {
      expect(challengeOf(await call('refused', { how: 'ownChallenge' }))).toEqual({
        realm: 'shop',
      });
    });

    it("let a filter reword a guard's refusal, but not overrule it", async () => {
      expect(await call('reworded', { how: 'false' })).toMatchObject({
        result: { isError: true, content: [{ text: 'Gone for good' }] },
      });
      expect((await call('overruled', { how: 'false' })).status).toBe(403);
      expect(steps).not.toContain('handler');
    });

    it("take a handler's own 403 for a tool failure", async () => {
      expect(await outcomeOf('selfRefusing')).toEqual([200, 'failure', 'Not your order']);
    });

    it("fill parameters from our decorators, Nest's and the app's", async () => {
      const response = await call('parameters', { size: 5 }, { 'x-shop': 'north' });
      expect(valueOf(response)).toEqual({
        size: 5,
        later: 42,
        shop: 'north',
        ip: '127.0.0.1',
        isContext: true,
      });
    });

    it('transform the input once under a strict ValidationPipe', async () => {
      expect(valueOf(await call('priced', { price: 3 }))).toEqual({ price: 300, isDto: true });
    });

    it('let an interceptor change a result, stand in for the handler, or time it out', async () => {
      const { result } = await new Wire(app.url, era).request('prompts/get', { name: 'greeting' });
      expect(result.messages[0].content.text).toBe('Hello!');
      expect(await outcomeOf('cached')).toEqual([200, 'result', 'cached']);
      expect(steps).not.toContain('handler');
      expect(await outcomeOf('slow')).toEqual([200, 'failure', 'Too slow']);
    });

    it.each([
      ['written', 'failure', 'Sold out'],
      ['returned', 'result', 'Try the blue one'],
      ['thrown', 'failure', 'Pick another'],
      ['other', 'failure', 'Not about stock'],
      ['server', 'failure', expect.stringContaining('Reference')],
      ['silent', 'failure', expect.stringContaining('Reference')],
    ])("turn a filter's answer (%s) into a %s", async (how, kind, text) => {
      expect(await outcomeOf('stock', { how })).toEqual([200, kind, text]);
    });

    it('work with a filter that extends BaseExceptionFilter', async () => {
      expect(await outcomeOf('duplicate')).toEqual([200, 'failure', 'Already there']);
    });

    it("can't swallow a question for the user", async () => {
      const client = officialClient(era, { capabilities: { elicitation: { form: {} } } });
      client.setRequestHandler('elicitation/create', () => ({ action: 'decline' }));
      await connect(client, app.url);
      expect(textOf(await client.callTool({ name: 'asking' }))).toBe('decline');
      await client.close();
    });
  });

  /** Starts an app, and gives `use` a client of each era. */
  async function inEachEra(setup, use: (wire: Wire) => Promise<void>) {
    const own = await startApp({ adapter, ...setup });
    try {
      for (const era of ERAS) await use(new Wire(own.url, era));
    } finally {
      await own.close();
    }
  }

  it.each([
    [undefined, ['global guard', 'global interceptor', 'global pipe', 'global interceptor again']],
    [['guards'], ['global guard']],
    [[], []],
    [['pipes'], ['global pipe']],
  ])('apply of the global ones those in %j', (globalEnhancers, expected) =>
    inEachEra({ options: { globalEnhancers }, providers: [Layered, ...GLOBALS] }, async (wire) => {
      expect((await wire.call('layered', { count: 1 })).result.isError).toBeUndefined();
      expect(steps.splice(0).filter((step) => step.startsWith('global'))).toEqual(expected);
    }),
  );

  it("give the endpoint's metadata to requests that use no entry, and to no entry", () => {
    const canActivate = (context) => Reflect.getMetadata('public', context.getClass()) === true;
    const setup = {
      options: { decorators: [SetMetadata('public', true)] },
      providers: [Enhanced],
      configure: (nest) => nest.useGlobalGuards({ canActivate }),
    };
    return inEachEra(setup, async (wire) => {
      expect((await wire.request('tools/list')).status).toBe(200);
      expect((await wire.call('cached')).status).toBe(403);
    });
  });

  it.each([
    ['module', () => {}],
    ['global module', Global()],
  ])("build the endpoint's guard in the %s that imports McpModule", (_kind, mark) => {
    @Injectable()
    class KeyGuard {
      constructor(@Inject('KEY') private readonly key) {}
      canActivate(context) {
        return context.switchToHttp().getRequest().headers['x-key'] === this.key;
      }
    }
    @Module({
      imports: [
        McpModule.forRoot({ name: 'keys', version: '1', decorators: [UseGuards(KeyGuard)] }),
      ],
      providers: [{ provide: 'KEY', useValue: 'for agents' }, Enhanced],
    })
    class AgentsModule {}
    mark(AgentsModule);
    const providers = [{ provide: 'KEY', useValue: 'for the website' }];
    return inEachEra({ options: false, imports: [AgentsModule], providers }, async (wire) => {
      const statusWith = async (key) =>
        (await wire.call('cached', {}, { headers: { 'x-key': key } })).status;
      expect([await statusWith('for agents'), await statusWith('for the website')]).toEqual([
        200, 403,
      ]);
    });
  });

  it('let a verified caller past a replaced guard on a class, and no anonymous one', () => {
    class LoginGuard {
      canActivate(): boolean {
        throw new UnauthorizedException();
      }
    }
    @UseGuards(LoginGuard, guard('other'))
    class Account {
      @McpTool()
      balance() {}
    }
    const options = { auth: auth({ anonymous: true, replacesGuards: [LoginGuard] }) };
    return inEachEra({ options, providers: [Account] }, async (wire) => {
      expect((await wire.call('balance')).status).toBe(401);
      expect((await wire.call('balance', {}, { headers: as('alice') })).status).toBe(200);
      expect(steps.splice(0)).toEqual(['other guard']);
    });
  });

  it('answer a named throttler with Retry-After, and spare the lists on request', () => {
    const throttlers = [{ name: 'burst', limit: 1, ttl: 600_000 }];
    const setup = {
      options: { auth: auth(), decorators: [SkipThrottle({ burst: true })] },
      imports: [ThrottlerModule.forRoot({ throttlers, getTracker: ({ user }) => user.subject })],
      providers: [Enhanced, { provide: APP_GUARD, useClass: ThrottlerGuard }],
    };
    return inEachEra(setup, async (wire) => {
      wire.options.headers = as(wire.era);
      for (const status of [200, 429]) {
        expect((await wire.request('tools/list')).status).toBe(200);
        const response = await wire.call('cached');
        expect([response.status, Number(response.headers['retry-after']) > 500]).toEqual([
          status,
          status === 429,
        ]);
      }
    });
  });
});
