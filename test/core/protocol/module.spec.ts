import { Controller, Get, Injectable, Module, RequestMethod, VersioningType } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import express from 'express';
import { McpInput, McpModule, McpServer, McpTool } from 'nest-mcp-server';
import { ADAPTERS, ERAS } from '../../support/app.js';
import { aborted, deferred } from '../../support/deferred.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { Desk } from './desk.fixture.js';
import { refusal, useApp, withApp } from './use-app.js';

const echoAt = async (url, text = 'Hi') => {
  const { result } = await new Wire(url, 'modern').call('echo', { text });
  return result && textOf(result);
};
const toolNames = async (wire) =>
  (await wire.request('tools/list')).result.tools.map(({ name }) => name);

@Injectable()
class Settings {
  readonly name = 'configured';

  async createMcpOptions() {
    return { name: this.name, version: '3.0.0', path: '/agent' };
  }
}

@Module({
  providers: [Settings, { provide: 'settings', useExisting: Settings }],
  exports: [Settings, 'settings'],
})
class SettingsModule {}

@Controller('health')
class Health {
  @Get()
  get() {
    return { ok: true };
  }
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  it.each([
    [
      'useFactory',
      {
        imports: [SettingsModule],
        inject: [Settings],
        useFactory: (settings) => settings.createMcpOptions(),
      },
    ],
    ['useClass', { useClass: Settings }],
    ['useExisting', { imports: [SettingsModule], useExisting: Settings }],
    ['useExisting, by a token', { imports: [SettingsModule], useExisting: 'settings' }],
  ])('forRootAsync takes its options, the path too, from %s', (_, options) => {
    const imports = [McpModule.forRootAsync(options)];
    return withApp(
      { adapter, options: false, imports, providers: [Desk], path: '/agent' },
      async ({ url, logs }) => {
        const { result } = await new Wire(url, 'legacy').initialize();
        expect(result.serverInfo).toEqual({ name: 'configured', version: '3.0.0' });
        expect(logs.join('\n')).toContain(
          'Serving "configured" at /agent: 7 tools, 4 resources, 2 prompts',
        );
      },
    );
  });

  const prefixed = (exclude?) => (app) => app.setGlobalPrefix('api', { exclude });
  const versioned = (options) => (app) =>
    prefixed()(app).enableVersioning({ defaultVersion: '1', ...options });
  it.each([
    ['a path with no slash in front', 'v2/tools/', () => {}, '/v2/tools', '/mcp'],
    ['the root as its path', '/', () => {}, '/', '/mcp'],
    ['a global prefix', undefined, prefixed(), '/api/mcp', '/mcp'],
    [
      'a prefix with a parameter',
      undefined,
      (app) => app.setGlobalPrefix(':tenant'),
      '/acme/mcp',
      '/mcp',
    ],
    ['an exclusion from the prefix', undefined, prefixed(['mcp']), '/mcp', '/api/mcp'],
    [
      'an exclusion of POST',
      undefined,
      prefixed([{ path: 'mcp', method: RequestMethod.POST }]),
      '/mcp',
      '/api/mcp',
    ],
    [
      'versions in the URI',
      undefined,
      versioned({ type: VersioningType.URI }),
      '/api/mcp',
      '/api/v1/mcp',
    ],
    [
      'versions in a header',
      undefined,
      versioned({ type: VersioningType.HEADER, header: 'v' }),
      '/api/mcp',
      '/mcp',
    ],
  ])(
    'with %s, the endpoint is where a controller with no version would be',
    (_, path, configure, at, notAt) =>
      withApp(
        { adapter, options: { path }, providers: [Desk], controllers: [Health], configure },
        async ({ origin }) => {
          expect(await echoAt(origin + at)).toBe('Hi');
          const { headers, body } = new Wire(origin, 'modern').build('tools/list');
          expect((await http(origin + notAt, { headers, body })).status).toBe(404);
        },
      ),
  );

  it.each([
    ['as JSON', express.json()],
    ['as text', express.text({ type: '*/*' })],
    ['as bytes', express.raw({ type: '*/*' })],
  ])('an app that has already read the body %s works too, within our limits', (_, parser) => {
    const httpAdapter =
      adapter === 'express' ? new ExpressAdapter(express().use(parser)) : new FastifyAdapter();
    const configure = (app) => adapter === 'fastify' && app.use(parser);
    const options = { limits: { values: 50 } };
    return withApp({ httpAdapter, configure, options, providers: [Desk] }, async ({ url }) => {
      for (const era of ERAS) {
        const wire = await Wire.connect(url, era);
        expect(textOf((await wire.call('echo', { text: 'é' })).result)).toBe('é');
        expect((await wire.call('echo', Array(50).fill(0))).error.message).toContain('.values');
      }
    });
  });

  describe.each(ERAS)('at run time, in the %s era', (era) => {
    const app = useApp({ adapter, providers: [Desk] });

    it('addTool adds a tool, and what it gives removes that one only', async () => {
      const remove = app.server.addTool({ name: 'added' }, (_, ctx) => `first, ${ctx.era}`);
      expect((await toolNames(app[era])).at(-1)).toBe('added');
      expect(textOf((await app[era].call('added')).result)).toBe(`first, ${era}`);
      remove();
      expect(await toolNames(app[era])).not.toContain('added');
      expect(await app[era].call('added')).toMatchObject(refusal(200, -32602, 'Unknown tool'));
      app.server.addTool({ name: 'added' }, () => 'second');
      remove();
      expect(textOf((await app[era].call('added')).result)).toBe('second');
    });

    it('addResource adds a template with its callbacks, until it is removed', async () => {
      const uri = 'notes://{id}';
      const options = { uri, complete: { id: () => ['n1'] }, list: () => [{ uri: 'notes://n1' }] };
      const remove = app.server.addResource(options, ({ id }) => id);
      const ask = async () => ({
        read: await app[era].request('resources/read', { uri: 'notes://n1' }),
        completed: await app[era].request('completion/complete', {
          ref: { type: 'ref/resource', uri },
          argument: { name: 'id', value: '' },
        }),
        last: (await app[era].request('resources/list')).result.resources.at(-1).uri,
      });
      expect(await ask()).toMatchObject({
        read: { result: { contents: [{ text: 'n1' }] } },
        completed: { result: { completion: { values: ['n1'] } } },
        last: 'notes://n1',
      });
      remove();
      expect(await ask()).toMatchObject({
        read: refusal(200, -32602),
        completed: refusal(200, -32602),
        last: 'orders://150',
      });
    });

    it('addPrompt adds a prompt, until it is removed', async () => {
      const remove = app.server.addPrompt({ name: 'added' }, () => 'Go on.');
      const get = () => app[era].request('prompts/get', { name: 'added' });
      expect((await get()).result.messages[0].content.text).toBe('Go on.');
      remove();
      expect(await get()).toMatchObject(refusal(200, -32602, 'Unknown prompt'));
    });
  });
});

describe('the explorer', () => {
  class Base {
    protected readonly kind: string = 'base';

    @McpTool()
    inherited(@McpInput('text') text: string) {
      return `${this.kind} ${text}`;
    }

    @McpTool({ name: 'old_name' })
    renamed() {}

    @McpTool()
    withdrawn() {}
  }

  @Injectable()
  class Derived extends Base {
    protected override readonly kind = 'derived';

    @McpTool({ name: 'new_name' })
    override renamed() {}

    override withdrawn() {}
  }

  it.each([
    ['a class', [Derived]],
    ['useClass', [{ provide: Base, useClass: Derived }]],
    ['a factory', [{ provide: 'made', useFactory: async () => new Derived() }]],
    ['a value', [{ provide: 'given', useValue: new Derived() }]],
    ['a class with an alias', [Derived, { provide: Base, useExisting: Derived }]],
  ])(
    'finds the methods of %s, inherited ones too; an override needs the decorator again',
    (_, providers) =>
      withApp({ providers }, async ({ url }) => {
        const wire = new Wire(url, 'modern');
        expect(await toolNames(wire)).toEqual(['inherited', 'new_name']);
        expect(textOf((await wire.call('inherited', { text: 'call' })).result)).toBe(
          'derived call',
        );
      }),
  );

  it('lets a provider of any module inject McpServer, and add a tool before the boot', () => {
    @Injectable()
    class Plugins {
      constructor(server: McpServer) {
        server.addTool({ name: 'early' }, () => 'here');
        server.addTool({ name: 'regretted' }, () => 'gone')();
      }
    }
    @Module({ providers: [Plugins] })
    class PluginsModule {}
    return withApp({ imports: [PluginsModule] }, async ({ url }) => {
      expect(await toolNames(new Wire(url, 'legacy'))).toEqual(['early']);
    });
  });
});

describe('McpServer.handle', () => {
  const app = useApp({ providers: [Desk] });
  const call = (era, name, more = {}) =>
    app[era].build('tools/call', { name, ...more }, { id: 1 }).body;

  it.each(ERAS)('answers a %s message with no HTTP, after its notifications', async (era) => {
    const onNotification = jest.fn();
    const response = await app.server.handle(call(era, 'who', { _meta: { progressToken: 't' } }), {
      onNotification,
    });
    expect(JSON.parse(textOf(response!.result)).era).toBe(era);
    expect(onNotification.mock.calls).toEqual([
      [
        {
          jsonrpc: '2.0',
          method: 'notifications/progress',
          params: { progressToken: 't', progress: 1 },
        },
      ],
    ]);
  });

  it('gives nothing for a notification, and an error for what is no message', async () => {
    expect(
      await app.server.handle({ jsonrpc: '2.0', method: 'notifications/initialized' }),
    ).toBeUndefined();
    expect(await app.server.handle({ id: 2 })).toMatchObject({ id: 2, error: { code: -32600 } });
  });

  it.each(ERAS)(
    'shows a %s handler the principal and the signal that it was given',
    async (era) => {
      const started = deferred<any>();
      const remove = app.server.addTool(
        { name: 'wait' },
        (_, ctx) => (started.resolve(ctx), aborted(ctx.signal)),
      );
      const controller = new AbortController();
      const principal = { subject: 'ada', scopes: [] };
      const response = app.server.handle(call(era, 'wait'), {
        principal,
        signal: controller.signal,
      });
      const ctx = await started.promise;
      controller.abort();
      expect([await response, ctx.signal.aborted, ctx.principal]).toEqual([
        undefined,
        true,
        principal,
      ]);
      remove();
    },
  );
});
