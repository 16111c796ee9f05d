import { Logger, Module } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { McpModule } from 'nest-mcp-server';
import { compareContracts, describeServer } from 'nest-mcp-server/contract';
import { createTestClient } from 'nest-mcp-server/testing';
import { readFileSync } from 'node:fs';
import { startApp } from '../../support/app.js';
import { AppModule, AsyncAppModule, built, OPTIONS, ShopModule } from './shop.fixture.js';

const moduleOf = (...imports: any[]) => ({ module: class Root {}, imports });

describe('describeServer', () => {
  beforeEach(() => void built.splice(0));

  it('gives every entry, hidden ones too, and builds no provider', async () => {
    const contract = await describeServer(AppModule);

    expect(built).toEqual([]);
    expect(contract.server).toMatchObject({ name: 'shop', description: 'A small shop.' });
    expect(contract.tools).toMatchObject([
      { name: 'audit', hidden: true },
      { name: 'carts_create' },
      { name: 'carts_find_one', inputSchema: { properties: { id: { type: 'integer' } } } },
      { name: 'search', scopes: ['shop:read'], toolset: 'catalog', aliases: ['lookup'] },
    ]);
    expect(contract.resources).toMatchObject([{ uri: 'shop://hours' }]);
    expect(contract.resourceTemplates).toMatchObject([{ uriTemplate: 'shop://items/{id}' }]);
    expect(contract.prompts).toMatchObject([{ name: 'greet' }]);
    expect(contract.events).toMatchObject([{ name: 'sold' }]);
  });

  it('builds only what an async factory injects', async () => {
    expect((await describeServer(AsyncAppModule)).server.version).toBe('3.0.0');
    expect(built).toEqual(['Settings']);
  });

  it('runs the factory by which a module loads its settings, as ConfigModule does', async () => {
    const factory = (provide: string, use: (settings: any) => unknown) => ({
      provide,
      inject: ['SETTINGS'],
      useFactory: (settings) => (built.push(provide), use(settings)),
    });
    const settingsModule = {
      module: class SettingsModule {},
      providers: [
        { provide: 'SETTINGS', useFactory: () => ({ ...OPTIONS }) },
        factory('LOADER', (settings) => (settings.version = '4.0.0')),
        factory('EXPORTED_POOL', () => ({})),
        factory('INJECTED_POOL', () => ({})),
        factory(APP_GUARD, () => ({})),
        { provide: 'REPOSITORY', inject: ['INJECTED_POOL'], useFactory: () => ({}) },
      ],
      exports: ['SETTINGS', 'EXPORTED_POOL'],
    };
    const mcp = McpModule.forRootAsync({
      imports: [settingsModule],
      inject: ['SETTINGS'],
      useFactory: (settings) => ({ ...settings }),
    });
    expect((await describeServer(moduleOf(mcp))).server.version).toBe('4.0.0');
    expect(built).toEqual(['LOADER']);
  });

  it('says why it had to build a provider that fails', async () => {
    const usersModule = {
      module: class UsersModule {},
      providers: [
        { provide: 'Database', useFactory: () => Promise.reject(new Error('Refused.')) },
        { provide: 'Users', inject: ['Database'], useFactory: () => ({}) },
      ],
      exports: ['Users'],
    };
    const options = { imports: [usersModule], inject: ['Users'], useFactory: () => OPTIONS };
    await expect(describeServer(moduleOf(McpModule.forRootAsync(options)))).rejects.toThrow(
      "McpModule.forRootAsync injects Users > Database, which can't be built: Refused.",
    );
  });

  it('says of a module what the running app says, and what a client is sent', async () => {
    const running = await startApp({ options: false, imports: [AppModule] });
    try {
      const contract = await describeServer(AppModule);
      expect(JSON.stringify(await describeServer(running.app))).toBe(JSON.stringify(contract));
      const listed = await (await createTestClient(running.app)).listTools();
      expect(listed).toHaveLength(3);
      for (const tool of listed) {
        expect(contract.tools.find(({ name }) => name === tool.name)).toMatchObject(tool);
      }
    } finally {
      await running.close();
    }
  });

  it('gives the same text in whatever order entries and members are declared', async () => {
    const textOf = async (names: string[]) => {
      const running = await startApp();
      const properties = Object.fromEntries(names.map((name) => [name, { type: 'string' }]));
      const input = { type: 'object', properties } as const;
      for (const name of names) running.server.addTool({ name, input }, () => '');
      return JSON.stringify(await describeServer(running.app).finally(running.close));
    };
    expect(await textOf(['b', 'a'])).toBe(await textOf(['a', 'b']));
  });

  it('takes a previewed app, with what main.ts sets on it', async () => {
    const app = await NestFactory.create(AppModule, { preview: true, logger: false });
    app.setGlobalPrefix('api');
    const contract = await describeServer(app);

    expect(await describeServer(app)).toEqual(contract);
    expect(contract.tools.map(({ name }) => name)).toContain('carts_create');
    expect(built).toEqual([]);
  });

  it('takes one of several servers by its id', async () => {
    @Module({})
    class EmptyModule {}
    const root = moduleOf(
      McpModule.forRoot({ ...OPTIONS, id: 'shop', include: [ShopModule] }),
      McpModule.forRoot({ ...OPTIONS, id: 'ops', path: '/ops', include: [EmptyModule] }),
      ShopModule,
      EmptyModule,
    );
    expect((await describeServer(root, { id: 'ops' })).tools).toEqual([]);
    expect((await describeServer(root, { id: 'shop' })).tools).toHaveLength(4);
    await expect(describeServer(root)).rejects.toThrow('as one of: shop, ops.');
    await expect(describeServer(root, { id: 'x' })).rejects.toThrow('no MCP server with the id');
  });

  it('fails where the boot would, and where there is no server', async () => {
    const unchecked = McpModule.forRoot({ name: 'shop', version: '1' });
    await expect(describeServer(moduleOf(unchecked, ShopModule))).rejects.toThrow(
      'Shop.search: it declares scopes',
    );
    await expect(describeServer(ShopModule)).rejects.toThrow('This app has no MCP server.');
    await expect(describeServer(undefined as any)).rejects.toThrow('Give a module');
  });

  it("leaves the process's logger as it was", async () => {
    const log = jest.fn();
    Logger.overrideLogger({ log, warn: log, error: log });
    await describeServer(AppModule);
    new Logger().log('still here');
    expect(log.mock.calls).toEqual([['still here']]);
  });

  it('still reads a contract of the first format', async () => {
    const saved = JSON.parse(readFileSync('test/formats/v1/contract.json', 'utf8'));
    const changes = compareContracts(saved, await describeServer(AppModule));
    expect(changes.filter(({ breaking }) => breaking)).toEqual([]);
    expect(saved.tools).toHaveLength(4);
  });
});
