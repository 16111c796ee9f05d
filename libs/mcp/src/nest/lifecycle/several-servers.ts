import type { ModulesContainer } from '@nestjs/core';
import type { McpModuleOptions } from '../options/module-options.js';
import { McpServer } from '../mcp-server.js';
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
  checkDistinct(
    'id',
    servers.map(({ id }) => id),
  );
  checkPaths(servers.map(({ path = 'mcp' }) => path));
  // Servers may share a bare origin as their resource, since each has its own metadata path.
  const resources = servers.flatMap(({ auth }) => URL.parse(auth ? auth.resource : '') ?? []);
  checkDistinct(
    'auth.resource',
    resources.flatMap(({ href, pathname }) => (pathname === '/' ? [] : href.replace(/\/$/, ''))),
  );
  const consumer = allWrappersIn([...modules.values()]).find((wrapper) =>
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

function checkDistinct(option: string, values: readonly unknown[]): void {
  const duplicate = values.find((value, index) => values.indexOf(value) !== index);
  if (duplicate !== undefined)
    throw new Error(`two servers have the "${option}" ${JSON.stringify(duplicate)}.`);
}

/** A parameter, as in `/:tenant/mcp`, stands for any segment of another server's path. */
function checkPaths(paths: readonly string[]): void {
  const segmentsOf = (path: string): string[] => path.toLowerCase().split('/').filter(Boolean);
  const overlap = (one: string[], other: string[]): boolean =>
    one.length === other.length &&
    one.every((segment, at) => segment === other[at] || `${segment}${other[at]}`.includes(':'));
  for (const [index, path] of paths.entries()) {
    const duplicate = paths
      .slice(0, index)
      .find((each) => overlap(segmentsOf(each), segmentsOf(path)));
    if (duplicate === undefined) continue;
    throw new Error(
      `two servers would answer at one URL: "${duplicate}" and "${path}". Give each its own "path".`,
    );
  }
}
