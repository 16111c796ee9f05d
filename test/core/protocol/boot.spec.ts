import { Injectable, Module } from '@nestjs/common';
import { IsOptional, IsString } from 'class-validator';
import { McpModule, McpPrompt, McpResource, McpTool } from 'nest-mcp-server';
import { z } from 'zod';
import type { AppSetup } from '../../support/app.js';
import { useApp, withApp } from './use-app.js';

const boot = (setup: AppSetup) => withApp(setup, async ({ logs }) => logs);

/** A provider named `Orders`, whose method `find` has this decorator and these parameter types. */
function orders(decorator, ...types) {
  class Orders {
    find() {}
  }
  const descriptor = Object.getOwnPropertyDescriptor(Orders.prototype, 'find');
  Reflect.decorate(
    [decorator, Reflect.metadata('design:paramtypes', types)],
    Orders.prototype,
    'find',
    descriptor,
  );
  return Orders;
}

class ByName {
  @IsString() name!: string;
}
class Untyped {
  @IsOptional() filter?: unknown;
}

describe('a mistake in an entry fails at boot, with its class and method', () => {
  const tool = (options, ...types) => orders(McpTool(options), ...types);
  const resource = (options, ...types) =>
    orders(McpResource({ uri: 'o://{id}', ...options }), ...types);
  const time = (lastModified) => resource({ annotations: { lastModified } });

  it.each([
    [
      'an unknown option',
      tool({ desciption: 'x' }),
      '"desciption" is not an option. Use one of: name',
    ],
    ['an empty name', tool({ name: '' }), '"name" must be a string that is not empty'],
    [
      'a hint that is no boolean',
      tool({ annotations: { readOnlyHint: 'yes' } }),
      '"annotations.readOnlyHint"',
    ],
    [
      'an icon that is only a URL',
      tool({ icons: ['https://example.com/a.png'] }),
      '"icons" must be a list, each an icon',
    ],
    [
      'icon sizes that are no list',
      tool({ icons: [{ src: 'data:,', sizes: '48x48' }] }),
      '"icons"',
    ],
    ['meta that is not JSON', tool({ meta: { size: 1n } }), 'BigInt'],
    ['a timeout of 0', tool({ timeoutMs: 0 }), '"timeoutMs" must be a whole number from 1'],
    ['"detach" with no task', tool({ detach: 'manual' }), 'Set "task" too'],
    ['scopes with no "auth"', tool({ scopes: ['read'] }), 'nothing checks tokens'],
    ['an interface as its input', tool({}, Object), 'Use a DTO class, or pass "input"'],
    ['a string as its input', tool({}, String), "@McpInput('name')"],
    ['a second bare parameter', tool({}, ByName, ByName), 'parameter 2'],
    ['a property of no known type', tool({}, Untyped), 'Untyped.filter: its type is unknown'],
    ['an input that is no object', tool({ input: z.string() }), '"type": "object" at its root'],
    ['an output with no properties', tool({ output: class Empty {} }), 'Empty shows no properties'],
    [
      'a $ref to another document',
      tool({ output: { $ref: 'other.json' } }),
      'no schema is fetched',
    ],
    [
      'a header on a number',
      tool({ input: z.object({ a: z.number().meta({ 'x-mcp-header': 'A' }) }) }),
      'x-mcp-header',
    ],
    ['a URI with no scheme', resource({ uri: 'orders/{id}' }), '"uri" must be a URI with a scheme'],
    ['no URI', resource({ uri: undefined }), '"uri" must be'],
    ['a malformed template', resource({ uri: 'o://{id' }), 'a "{" is never closed'],
    [
      'a priority over 1',
      resource({ annotations: { priority: 5 } }),
      '"annotations.priority" must be a number from 0 to 1',
    ],
    [
      'an unknown audience',
      resource({ annotations: { audience: ['model'] } }),
      '"annotations.audience"',
    ],
    ['a time with no seconds', time('2030-01-31T09:30Z'), '"annotations.lastModified"'],
    ['a day that does not exist', time('2030-02-30T09:30:00Z'), '"annotations.lastModified"'],
    [
      'a required variable that the template lacks',
      resource({}, ByName),
      'requires "name", but o://{id}',
    ],
    [
      '"list" on a fixed URI',
      resource({ uri: 'o://all', list: () => [] }),
      '"list" is for templates',
    ],
    [
      'an input that names no variable',
      resource({ input: z.object({ ID: z.string().optional() }) }),
      'its input has ID, but the variables of o://{id} are id',
    ],
    [
      'a callback that is no method',
      resource({ complete: { id: 'suggest' } }),
      '"suggest" as a callback',
    ],
    [
      'completion of an unknown argument',
      orders(McpPrompt({ complete: { nme: () => [] } }), ByName),
      '"nme", which is not among its arguments. Use one of: name',
    ],
  ])('%s', async (_, provider, words) => {
    const error = await boot({ providers: [provider] }).catch((thrown) => thrown);
    expect(error.message).toMatch(/^Orders\.find: /);
    expect(error.message).toContain(words);
  });

  it('a static method, a getter, or a name in place of the options', () => {
    expect(() => {
      class Orders {
        @McpTool() static find() {}
      }
      return Orders;
    }).toThrow('Orders.find: only an instance method');
    expect(() => {
      class Orders {
        @McpTool() get find() {
          return 1;
        }
      }
      return Orders;
    }).toThrow('Orders.find: only an instance method');
    expect(() => tool('find_orders')).toThrow('Orders.find: its decorator takes an object');
  });

  it.each([
    ['tool', McpTool({ name: 'same' }), McpTool({ name: 'same' })],
    ['prompt', McpPrompt({ name: 'same' }), McpPrompt({ name: 'same' })],
    ['resource', McpResource({ uri: 'o://all' }), McpResource({ uri: 'o://all' })],
    ['template', McpResource({ uri: 'o://{id}' }), McpResource({ uri: 'o://{key}' })],
  ])('a duplicate %s, with both places', async (_, first, second) => {
    @Injectable()
    class Invoices {
      @second search() {}
    }
    await expect(boot({ providers: [orders(first), Invoices] })).rejects.toThrow(
      /^Invoices\.search: .* is also declared by Orders\.find/,
    );
  });

  it('a class that two modules provide', async () => {
    const providers = [tool({})];
    @Module({ providers })
    class Other {}
    await expect(boot({ providers, imports: [Other] })).rejects.toThrow(
      /^Orders\.find: .* in one module only/,
    );
  });

  it('but what only some model APIs refuse gets one warning', async () => {
    const input = z.union([z.object({ id: z.number() }), z.object({ name: z.string() })]);
    const providers = [
      tool({ name: 'orders.find', description: 'Finds.', input }),
      tool({ name: 'a'.repeat(65), description: 'Finds.' }),
      tool({ name: 'a'.repeat(64), description: 'Finds.' }),
    ];
    expect((await boot({ providers })).filter((line) => line.startsWith('warn'))).toEqual([
      expect.stringMatching(/Orders\.find: .*refuse its name.*"anyOf" at its root/),
      expect.stringMatching(/Orders\.find: Some model APIs refuse its name/),
      expect.stringMatching(/Orders\.find: Cursor drops/),
    ]);
  });

  it('and missing descriptions get one line, with their counts', async () => {
    const input = z.object({ id: z.number(), note: z.string().describe('Why.'), at: z.string() });
    const providers = [
      tool({ name: 'a', input }),
      tool({ name: 'b' }),
      tool({ name: 'users_find_all', description: 'Users: find all' }),
      tool({ name: 'c', description: 'Finds.', input }),
    ];
    expect((await boot({ providers })).filter((line) => /description/.test(line))).toEqual([
      expect.stringMatching(
        /^warn.* 3 tools and 4 arguments have no description.*nest-mcp-server describe/,
      ),
    ]);
  });
});

describe('a mistake in an entry that is added at run time throws at once, and adds nothing', () => {
  const app = useApp({ providers: [orders(McpTool())] });

  it.each([
    [
      'addTool',
      { name: 'find' },
      () => {},
      /"find" added at run time: .* also declared by Orders\.find/,
    ],
    ['addTool', { name: 'a' }, undefined, /"a" added at run time: its handler must be a function/],
    ['addTool', { name: 'a', output: z.date() }, () => {}, /"a" added at run time: .*ISO string/],
    ['addResource', { uri: 'o://{id}', list: 'all' }, () => {}, /must be functions/],
  ])('%s with %j', async (add, options, handler, message) => {
    expect(() => app.server[add](options, handler)).toThrow(message);
    expect((await app.legacy.request('tools/list')).result.tools).toHaveLength(1);
  });
});

describe("a mistake in the module's options fails at boot, with the option's name", () => {
  it.each([
    [{ name: undefined }, '"name" must be a string'],
    [{ version: 1 }, '"version" must be a string'],
    [{ pagesize: 10 }, '"pagesize" is not an option'],
    [{ pageSize: '10' }, '"pageSize" must be a whole number from 1'],
    [{ eras: [] }, '"eras" must be a list, each "legacy" or "modern", and not empty'],
    [{ path: '/mcp/*' }, '"path" must be a path'],
    [{ cache: { ttlMs: -1 } }, '"cache.ttlMs" must be a whole number from 0'],
    [{ icons: [{ url: 'https://example.com/a.png' }] }, '"icons" must be a list, each an icon'],
    [{ limits: { bodySize: 1 } }, '"limits.bodySize" is not an option'],
    [{ allowedOrigins: ['https://example.com/app'] }, '"allowedOrigins" must be'],
    [{ secret: 'short' }, '"secret" must be a string of at least 32 characters'],
  ])('%j', async (options: object, words) => {
    await expect(boot({ options })).rejects.toThrow(`McpModule: ${words}`);
  });

  const useFactory = () => ({ name: 'a', version: '1' });
  it.each([
    [{}, 'give one of useFactory, useClass and useExisting'],
    [{ useFactory, useClass: ByName }, 'give one of'],
    [{ useFactory, auth: false }, '"auth" is not an option'],
    [{ useClass: ByName, inject: [ByName] }, '"inject" is for "useFactory"'],
    [{ useFactory, id: '' }, '"id" must be'],
  ])('forRootAsync with %j', (options: object, words) => {
    expect(() => McpModule.forRootAsync(options)).toThrow(`McpModule.forRootAsync: ${words}`);
  });

  it.each([
    [{ useFactory: () => undefined }, 'the options must be an object'],
    [{ useFactory: () => ({ ...useFactory(), id: 'a' }) }, '"id" goes beside "useFactory"'],
    [{ useClass: ByName }, 'ByName has no method createMcpOptions()'],
  ])('forRootAsync with a faulty factory (%#)', async (options: object, words) => {
    await expect(
      boot({ options: false, imports: [McpModule.forRootAsync(options)] }),
    ).rejects.toThrow(words);
  });
});

describe("a beginner's mistake", () => {
  it.each([McpTool, McpResource, McpPrompt])('of %p with no parentheses is named', (decorator) => {
    expect(() => orders(decorator)).toThrow(`Orders.find: @${decorator.name} needs parentheses`);
  });

  it('of McpModule with no forRoot() fails the boot, unless another import has it', async () => {
    await expect(boot({ options: false, imports: [McpModule] })).rejects.toThrow(
      'Import McpModule.forRoot(',
    );
    expect((await boot({ imports: [McpModule] })).join('\n')).toContain('Serving "test"');
  });
});
