import { type DynamicModule, Module, type Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { McpOAuthModule } from './auth/mcp-oauth.js';
import { Enhancers } from './sources/providers/enhancers.service.js';
import { checkNestInternals } from './nest/internals/check.js';
import { bareServer, serversIn } from './nest/lifecycle/several-servers.js';
import { McpShutdownModule } from './nest/lifecycle/shutdown.module.js';
import { McpHost } from './mcp-host.service.js';
import { ASYNC_RULES } from './nest/options/option-rules.js';
import type {
  McpModuleAsyncOptions,
  McpModuleOptions,
  McpOptionsFactory,
} from './nest/options/module-options.js';
import * as is from './core/protocol/rules.js';
import { McpServer } from './nest/mcp-server.js';
import { getMcpServerToken, MCP_HOST, MCP_ID, MCP_OPTIONS } from './nest/tokens.js';

const APP_CHECK: Provider = {
  provide: 'nest-mcp-server:check',
  inject: [ModulesContainer],
  useFactory(modules: ModulesContainer) {
    // A feature module may name `McpModule` bare, as long as some module sets a server up.
    if (serversIn(modules).length > 0) return checkNestInternals();
    throw new Error(
      'McpModule serves nothing by itself. Import McpModule.forRoot({ name, version }).',
    );
  },
};

/** Runs within `NestFactory.create`, and so before the `app.use()` calls of the app's main file. */
const ONCE_CONFIGURED: Provider = {
  provide: 'nest-mcp-server:configured',
  inject: [McpHost, MCP_OPTIONS],
  useFactory: (host: McpHost, options?: McpModuleOptions) =>
    options?.auth && host.http.precedeMiddleware(),
};

/** Serves the app's `@McpTool`, `@McpResource` and `@McpPrompt` methods to MCP clients. */
@Module({ imports: [McpOAuthModule, McpShutdownModule], providers: [APP_CHECK] })
export class McpModule {
  /** Import it once for each server. The module is global, so `McpServer` is injectable anywhere. */
  static forRoot(options: McpModuleOptions): DynamicModule {
    const { id, ...rest } = { ...options };
    is.withErrorPrefix('McpModule', () => is.checkOptions({ id }, { id: is.name }));
    return serverModule(id, [{ provide: MCP_OPTIONS, useValue: rest }]);
  }

  /** Like `forRoot`, with options that come from other providers. */
  static forRootAsync(options: McpModuleAsyncOptions): DynamicModule {
    const providers = is.withErrorPrefix('McpModule.forRootAsync', () => optionProviders(options));
    return { ...serverModule(options.id, providers), imports: options.imports };
  }
}

function serverModule(id: string | undefined, options: Provider[]): DynamicModule {
  const servers: Provider[] = [
    { provide: McpServer, inject: [McpHost, ModulesContainer], useFactory: bareServer },
  ];
  if (id !== undefined) {
    const useFactory = (host: McpHost): McpServer => host.server;
    servers.push({ provide: getMcpServerToken(id), inject: [McpHost], useFactory });
  }
  return {
    module: McpModule,
    global: true,
    providers: [
      { provide: MCP_ID, useValue: { id } },
      Enhancers,
      McpHost,
      { provide: MCP_HOST, useExisting: McpHost },
      ...options,
      ONCE_CONFIGURED,
      ...servers,
    ],
    exports: servers,
  };
}

function optionProviders(given: McpModuleAsyncOptions): Provider[] {
  // An option such as `auth` beside `useFactory` would otherwise be ignored.
  is.checkOptions(given, ASYNC_RULES);
  const { useFactory, inject, useClass, useExisting } = given;
  if (inject && !useFactory) throw new Error('"inject" is for "useFactory".');
  const factory = useClass ?? useExisting;
  const sources = [useFactory, useClass, useExisting].filter(Boolean).length;
  if (sources === 1 && useFactory) return [{ provide: MCP_OPTIONS, inject, useFactory }];
  if (sources > 1 || !factory) throw new Error('give one of useFactory, useClass and useExisting.');
  const options: Provider = {
    provide: MCP_OPTIONS,
    inject: [factory],
    useFactory(instance: Partial<McpOptionsFactory> | undefined) {
      if (typeof instance?.createMcpOptions === 'function') return instance.createMcpOptions();
      const name = typeof factory === 'function' ? factory.name : String(factory);
      throw new Error(`McpModule.forRootAsync: ${name} has no method createMcpOptions().`);
    },
  };
  return useClass ? [useClass, options] : [options];
}
