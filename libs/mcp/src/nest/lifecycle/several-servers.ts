import type { ModulesContainer } from '@nestjs/core';
import type { McpModuleOptions } from '../options/module-options.js';
import { McpServer } from '../mcp-server.js';
import { normalized } from '../middleware/app-middleware.js';
import { MCP_ID, MCP_OPTIONS } from '../tokens.js';
import { allWrappersIn, dependenciesOf } from '../internals/container.js';

const ADVICE = 'this app has several MCP servers. Say which one, with @InjectMcpServer(id).';

export function countServers(modules: ModulesContainer): number {
  return serversOf(modules).length;
}

/** Fails the boot if a request, an entry or an injection could belong to more than one server. */
export function checkSiblings(modules: ModulesContainer): void {
  const servers = serversOf(modules);
  if (servers.length < 2) return;
  if (servers.some(({ id, include }) => id === undefined || include === undefined)) {
    throw new Error('with several servers, each needs its own "id" and an "include".');
  }
  const [id] = firstClash(servers.flatMap((server) => server.id ?? []));
  if (id) throw new Error(`two servers have the "id" "${id}".`);
  const paths = servers.map(({ path = 'mcp' }) => path);
  const clash = firstClash(paths, overlap).join('" and "');
  if (clash) {
    throw new Error(`two servers would answer at one URL: "${clash}". Give each its own "path".`);
  }
  // Servers may share a bare origin as their resource, since each has its own metadata path.
  const urls = servers.flatMap(({ auth }) => URL.parse(auth ? auth.resource : '') ?? []);
  const [resource] = firstClash(
    urls.flatMap(({ href, pathname }) => (pathname === '/' ? [] : href.replace(/\/$/, ''))),
  );
  if (resource) throw new Error(`two servers have the "auth.resource" "${resource}".`);
  const consumer = allWrappersIn(modules.values()).find((wrapper) =>
    dependenciesOf(wrapper).some(({ token }) => token === McpServer),
  );
  if (consumer) throw new Error(`${consumer.name} injects a bare McpServer, but ${ADVICE}`);
}

/** What a bare `McpServer` injection gets. Code may get it in a way that the boot can't see. */
export function bareServer(
  { server }: { server: McpServer },
  modules: ModulesContainer,
): McpServer {
  if (countServers(modules) === 1) return server;
  const get = (): never => {
    throw new Error(`A bare McpServer was used, but ${ADVICE}`);
  };
  return new McpServer(new Proxy(Object.create(null), { get }));
}

function serversOf(modules: ModulesContainer): Partial<McpModuleOptions>[] {
  return [...modules.values()]
    .filter(({ providers }) => providers.has(MCP_ID))
    .map(({ providers }) => ({
      ...Object(providers.get(MCP_OPTIONS)?.instance),
      ...Object(providers.get(MCP_ID)?.instance),
    }));
}

/** The first two values that clash, or none. */
function firstClash(values: string[], clash: typeof overlap = Object.is): string[] {
  for (const [index, value] of values.entries()) {
    const earlier = values.slice(0, index).find((each) => clash(each, value));
    if (earlier !== undefined) return [earlier, value];
  }
  return [];
}

/** A parameter, as in `/:tenant/mcp`, stands for any segment of another server's path. */
function overlap(first: string, second: string): boolean {
  const [one, other] = [normalized(first).split('/'), normalized(second).split('/')];
  if (one.length !== other.length) return false;
  return one.every(
    (segment, at) => segment === other[at] || `${segment}${other[at]}`.includes(':'),
  );
}
