import type { INestApplication, INestApplicationContext } from '@nestjs/common';
import * as is from '../../core/protocol/rules.js';
import { serves } from '../../core/protocol/versions.js';
import { McpServer } from '../../nest/mcp-server.js';
import { getMcpServerToken } from '../../nest/tokens.js';
import { httpTransport } from './http-transport.js';
import { LegacyClient } from './legacy-client.js';
import { type TestTransport, memoryTransport } from './transport.js';
import { ModernClient } from './modern-client.js';
import { McpTestClient } from './test-client.js';
import { type McpTestClientOptions, principalOf } from './test-options.js';

const RULES: is.OptionRules<McpTestClientOptions> = {
  era: is.oneOf('legacy', 'modern'),
  principal: is.object,
  headers: is.recordOf(is.text),
  id: is.name,
  path: is.name,
  onElicit: is.callback,
  onSample: is.callback,
  roots: is.listOf(is.object),
  onLog: is.callback,
  logLevel: is.name,
  tasks: is.flag,
  capabilities: is.object,
};

/**
 * A client for tests, which needs no port. Its requests pass the same guards, scopes and validation
 * as a real client's. Given the `INestApplication`, they also pass its middleware and the verifier.
 * A testing module or an app is initialized if it is not yet.
 */
export async function createTestClient(
  target: McpServer | INestApplicationContext | INestApplication,
  options: McpTestClientOptions = {},
): Promise<McpTestClient> {
  is.withPlace('createTestClient', () => is.checkOptions(options, RULES));
  const server = serverOf(target, options.id);
  const appTransport =
    'getHttpServer' in target ? await transportTo(target, server, options) : undefined;
  // A testing module is not initialized if its server has booted: an app that was made from it has
  // then run the hooks, though the module doesn't know that.
  if ('init' in target && !server.owner.engine) await target.init();
  const engine = await server.owner.ready();
  const transport = appTransport ?? memoryTransport(engine, principalOf(options.principal));
  const { catalog, options: served } = engine.runtime;
  const era = options.era ?? (serves(served, 'modern') ? 'modern' : 'legacy');
  const eraClient =
    era === 'legacy'
      ? new LegacyClient(transport, options)
      : new ModernClient(transport, options, catalog);
  return new McpTestClient(era, eraClient);
}

function serverOf(target: McpServer | INestApplicationContext, id: string | undefined): McpServer {
  if (target instanceof McpServer) return target;
  if (typeof target?.get !== 'function') {
    throw new TypeError(
      'createTestClient takes an McpServer, a compiled testing module or an INestApplication. Is an "await" missing?',
    );
  }
  try {
    return target.get(getMcpServerToken(id), { strict: false });
  } catch (cause) {
    const which = id === undefined ? '' : ` with the id "${id}"`;
    throw new Error(`createTestClient found no MCP server${which}. Import McpModule.forRoot().`, {
      cause,
    });
  }
}

async function transportTo(
  app: INestApplication,
  server: McpServer,
  options: McpTestClientOptions,
): Promise<TestTransport> {
  if (options.principal) {
    throw new Error(
      'createTestClient: in an app the verifier decides who is calling. Send a token in "headers", ' +
        'or pass app.get(McpServer) with "principal".',
    );
  }
  await app.init();
  await server.owner.ready();
  const adapter = app.getHttpAdapter();
  if (adapter.getType() === 'fastify') await adapter.getInstance().ready();
  const path = options.path ?? server.owner.path;
  if (path === undefined || (options.path === undefined && path.includes('/:'))) {
    throw new Error(`createTestClient: give "path", with the parameters of ${path} filled in.`);
  }
  return httpTransport(app.getHttpServer(), path);
}
