import type { INestApplication, INestApplicationContext } from '@nestjs/common';
import * as is from '../../core/protocol/rules.js';
import { serves } from '../../core/protocol/versions.js';
import { McpServer } from '../../nest/mcp-server.js';
import { getMcpServerToken } from '../../nest/tokens.js';
import { LegacyClient } from '../client/legacy.js';
import { ModernClient } from '../client/modern.js';
import type { Transport } from '../client/request.js';
import { McpTestClient } from './test-client.js';
import {
  answer,
  capabilitiesOf,
  CLIENT_INFO,
  type McpTestClientOptions,
  principalOf,
} from './test-options.js';
import { httpTransport, memoryTransport } from './transport.js';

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
 * as a real client's. Given the `INestApplication`, they also pass its middleware, and the verifier
 * unless there is a `principal`. A testing module or an app is initialized if it is not yet.
 */
export async function createTestClient(
  target: McpServer | INestApplicationContext | INestApplication,
  options: McpTestClientOptions = {},
): Promise<McpTestClient> {
  is.withErrorPrefix('createTestClient', () => is.checkOptions(options, RULES));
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
  const { onLog, logLevel = 'debug' } = options;
  const headers = Object.fromEntries(
    Object.entries(options.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value]),
  );
  const client = new (era === 'legacy' ? LegacyClient : ModernClient)({
    transport: (request) => transport({ ...request, headers: { ...request.headers, ...headers } }),
    info: CLIENT_INFO,
    capabilities: capabilitiesOf(options, era),
    answer: (request) => answer(request, options),
    onLog,
    logLevel: onLog && logLevel,
    // A `tools/list` would give the schemas too, but guards would count it.
    schemaOf(method, name) {
      if (method === 'tools/call') return catalog.tools.get(name)?.input?.json;
      const events = catalog.lists.flatMap((list) => list.where(({ kind }) => kind === 'event'));
      return events.find(({ key }) => key === name)?.input?.json;
    },
  });
  return new McpTestClient(era, client);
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
): Promise<Transport> {
  await app.init();
  await server.owner.ready();
  const adapter = app.getHttpAdapter();
  if (adapter.getType() === 'fastify') await adapter.getInstance().ready();
  const path = options.path ?? server.owner.path;
  if (path === undefined || (options.path === undefined && path.includes('/:'))) {
    throw new Error(`createTestClient: give "path", with the parameters of ${path} filled in.`);
  }
  return httpTransport(app.getHttpServer(), path, principalOf(options.principal));
}
