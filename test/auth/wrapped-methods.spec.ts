import {
  applyDecorators,
  BadRequestException,
  type CanActivate,
  Controller,
  type ExecutionContext,
  Get,
  Injectable,
  SetMetadata,
  type Type,
  UseFilters,
  UseGuards,
  UseInterceptors,
  UsePipes,
  Version,
} from '@nestjs/common';
import { APP_GUARD, Reflector } from '@nestjs/core';
import { ApiResponse } from '@nestjs/swagger';
import { transformSync } from 'esbuild';
import { McpInput, McpPrompt, McpResource, McpTool } from 'nest-mcp-server';
import { ClsModule, UseCls } from 'nestjs-cls';
import { runInNewContext } from 'node:vm';
import { map } from 'rxjs';
import { type RunningApp, startApp } from '../support/app.js';
import { textOf, Wire } from '../support/wire.js';

function wrapperOf(original: Function) {
  return function (this: unknown, ...args: unknown[]) {
    return original.apply(this, args);
  };
}

/** Replaces the method and copies no metadata, as many hand-written retry decorators do. */
const wrap: MethodDecorator = (_prototype, _key, descriptor: PropertyDescriptor) => {
  descriptor.value = wrapperOf(descriptor.value);
};
const wrapInNewDescriptor: MethodDecorator = (_prototype, _key, descriptor: PropertyDescriptor) =>
  ({ ...descriptor, value: wrapperOf(descriptor.value) }) as PropertyDescriptor;
const wrapAndCopy = UseCls() as MethodDecorator;

const deny = UseGuards({ canActivate: () => false });
const allow = UseGuards({ canActivate: () => true });
const role = (name: string) => SetMetadata('role', name);
const tool = McpTool();

@Injectable()
class AdminGuard implements CanActivate {
  constructor(private readonly reflector: Reflector) {}

  canActivate(context: ExecutionContext) {
    return this.reflector.get('role', context.getHandler()) !== 'admin';
  }
}

/** The decorators are in the order in which they would be written, from the top. */
function vaultWith(...decorators: MethodDecorator[]) {
  @Controller('vault')
  class Vault {
    open() {
      return 'secret';
    }
  }
  const { prototype } = Vault;
  const descriptor = Object.getOwnPropertyDescriptor(prototype, 'open');
  Object.defineProperty(
    prototype,
    'open',
    Reflect.decorate(decorators, prototype, 'open', descriptor),
  );
  return Vault;
}

let running: RunningApp | undefined;
afterEach(() => running?.close());

async function connect(controller: Type) {
  running = await startApp({
    imports: [ClsModule.forRoot()],
    controllers: [controller],
    providers: [{ provide: APP_GUARD, useClass: AdminGuard }],
  });
  return Wire.connect(running.url, 'modern');
}

async function open(controller: Type, args?: object) {
  return (await connect(controller)).call('open', args);
}

describe.each([
  ['assigns the descriptor', wrap],
  ['returns a new descriptor', wrapInNewDescriptor],
  ['copies metadata', wrapAndCopy],
])('with a wrapper that %s', (_how, wrapper) => {
  it.each([
    ['wrapper, guard, tool', [wrapper, deny, tool]],
    ['wrapper, tool, guard', [wrapper, tool, deny]],
    ['tool, wrapper, guard', [tool, wrapper, deny]],
    ['tool, guard, wrapper', [tool, deny, wrapper]],
    ['guard, wrapper, tool', [deny, wrapper, tool]],
    ['guard, tool, wrapper', [deny, tool, wrapper]],
    ['another guard, wrapper, guard, tool', [allow, wrapper, deny, tool]],
    ['wrapper, guard, another wrapper, tool', [wrapper, deny, wrap, tool]],
    ['wrapper, tool, guard, another wrapper', [wrapper, tool, deny, wrap]],
    ['tool, wrapper, guard, another wrapper', [tool, wrapper, deny, wrap]],
    ['tool, wrapper, guard, a wrapper that copies', [tool, wrapper, deny, wrapAndCopy]],
    ['wrapper, guard, a new descriptor, tool', [wrapper, deny, wrapInNewDescriptor, tool]],
    ['wrapper, role, tool', [wrapper, role('admin'), tool]],
    ['tool, wrapper, role', [tool, wrapper, role('admin')]],
  ])('the call is refused in the order %s', async (_order, decorators) => {
    expect((await open(vaultWith(...decorators))).status).toBe(403);
  });

  it('a guard holds on a resource and on a prompt', async () => {
    const wire = await connect(
      vaultWith(McpPrompt(), wrapper, deny, McpResource({ uri: 'vault://all' })),
    );
    expect((await wire.request('resources/read', { uri: 'vault://all' })).status).toBe(403);
    expect((await wire.request('prompts/get', { name: 'open' })).status).toBe(403);
  });

  it('an interceptor, a pipe and a filter each apply once', async () => {
    @Controller()
    class Vault {
      @wrapper
      @UseInterceptors({
        intercept: (_context, next) => next.handle().pipe(map((text) => `${text}!`)),
      })
      @UsePipes({ transform: (text: string) => `${text}?` })
      @UseFilters({ catch: () => 'caught' })
      @McpTool()
      open(@McpInput('text') text: string) {
        if (text === 'fail?') throw new BadRequestException();
        return text;
      }
    }
    const wire = await connect(Vault);
    expect(textOf((await wire.call('open', { text: 'a' })).result)).toBe('a?!');
    expect(textOf((await wire.call('open', { text: 'fail' })).result)).toBe('caught');
  });

  it('a method that had no metadata is called, and guards see the method itself', async () => {
    const canActivate = jest.fn((_context: ExecutionContext) => true);
    const Vault = vaultWith(UseGuards({ canActivate }), wrapper, tool);
    expect(textOf((await open(Vault)).result)).toBe('secret');
    expect(canActivate.mock.calls[0]?.[0].getHandler()).toBe(Reflect.get(Vault.prototype, 'open'));
  });

  it('documentation on both sides of the wrapper does not fail the boot', async () => {
    const Vault = vaultWith(
      ApiResponse({ status: 404 }),
      wrapper,
      ApiResponse({ status: 409 }),
      tool,
    );
    expect(textOf((await open(Vault)).result)).toBe('secret');
  });
});

it('a guard holds between two wrappers that `applyDecorators` joins', async () => {
  expect((await open(vaultWith(tool, applyDecorators(wrap, deny, wrap)))).status).toBe(403);
});

describe('compiled by esbuild, which applies decorators without Reflect.decorate', () => {
  const tsconfigRaw = { compilerOptions: { experimentalDecorators: true } };
  const wrapAll: ClassDecorator = ({ prototype }) => {
    prototype.open = wrapperOf(prototype.open);
  };
  const names = { McpTool, ApiResponse, allow, deny, role, wrap, wrapAndCopy, wrapAll };

  /** The methods beside `open` are guarded, and `open` must not be blamed for their guards. */
  function compiled(decorators: string, onClass = '') {
    const source = `
      ${onClass} class Vault {
        @deny @McpTool() before() {}
        ${decorators} open() { return 'secret'; }
        @deny after() {}
      }
      found.push(Vault);`;
    const scope = { ...names, wrapAnew: wrapInNewDescriptor, found: [] as Type[] };
    runInNewContext(transformSync(source, { loader: 'ts', tsconfigRaw }).code, scope);
    return Controller()(scope.found[0]) ?? scope.found[0];
  }

  it.each([
    ['@McpTool() @wrap @deny @wrap', '__guards__'],
    ['@McpTool() @allow @wrap @deny @wrapAnew', '__guards__'],
    ['@McpTool() @wrap @role("admin") @wrapAndCopy', 'role'],
    ['@wrap @deny @wrapAnew @McpTool()', '__guards__'],
    ['@wrapAnew @deny @wrapAnew @McpTool() @wrap', '__guards__'],
  ])('fails the boot for %s', async (decorators, key) => {
    await expect(connect(compiled(decorators))).rejects.toThrow(
      `Vault.open: its "${key}" was set between two decorators that replace the method`,
    );
  });

  it.each([
    '@McpTool() @deny @wrap @wrap',
    '@McpTool() @wrap @wrap @deny',
    '@McpTool() @wrapAndCopy @deny @wrap',
    '@wrap @deny @wrap @McpTool()',
    '@wrap @McpTool() @deny @wrap',
  ])('refuses the call for %s', async (decorators) => {
    expect((await open(compiled(decorators))).status).toBe(403);
  });

  it.each([
    ['@McpTool() @allow @wrap @wrapAnew', ''],
    ['@McpTool() @wrap @ApiResponse({ status: 404 }) @wrap', ''],
    ['@McpTool() @allow', '@wrapAll'],
  ])('serves %s %s', async (decorators, onClass) => {
    expect(textOf((await open(compiled(decorators, onClass))).result)).toBe('secret');
  });
});

describe('metadata that cannot be restored', () => {
  it.each([
    ['its route', [wrap, Get(), tool]],
    ['its route, below @McpTool()', [tool, wrap, Get()]],
    ['its version', [Get(), wrap, Version('2'), tool]],
  ])('fails the boot if a method has lost %s', async (_what, decorators) => {
    await expect(connect(vaultWith(...decorators))).rejects.toThrow(
      /^Vault\.open: .* lost its route/,
    );
  });

  it.each([wrap, wrapInNewDescriptor])(
    'fails the boot if a route has lost a guard, which its request would skip',
    async (wrapper) => {
      await expect(connect(vaultWith(Get(), wrapper, deny, tool))).rejects.toThrow(
        /^Vault\.open: .* lost its "__guards__"/,
      );
    },
  );

  it("refuses a route's tool if the wrapper has copied its guard", async () => {
    expect((await open(vaultWith(Get(), wrapAndCopy, deny, tool))).status).toBe(403);
  });

  it('fails the boot if one key has two values, on both sides of the wrapper', async () => {
    await expect(connect(vaultWith(role('user'), wrap, role('admin'), tool))).rejects.toThrow(
      /^Vault\.open: .*"role" is set both above and below/,
    );
  });

  it('lets a decorator overwrite a value that the wrapper has copied', async () => {
    const Vault = vaultWith(role('user'), wrapAndCopy, role('admin'), tool);
    expect(textOf((await open(Vault)).result)).toBe('secret');
  });
});

describe('a method that is patched after its class was defined', () => {
  it('keeps its guard under a spy on the prototype', async () => {
    const Vault = vaultWith(applyDecorators(tool, deny));
    const spy = jest.spyOn(Vault.prototype, 'open');
    expect((await open(Vault)).status).toBe(403);
    expect(spy).not.toHaveBeenCalled();
  });

  it('is called through a spy on the prototype', async () => {
    const Vault = vaultWith(allow, tool);
    jest.spyOn(Vault.prototype, 'open').mockReturnValue('mocked');
    expect(textOf((await open(Vault)).result)).toBe('mocked');
  });

  it('is called through a spy on the instance', async () => {
    const Vault = vaultWith(allow, tool);
    const wire = await connect(Vault);
    jest.spyOn(running!.app.get(Vault), 'open').mockReturnValue('mocked');
    expect(textOf((await wire.call('open')).result)).toBe('mocked');
  });
});
