import type { ModulesContainer } from '@nestjs/core';
import type { McpModuleOptions } from '../options/module-options.js';
import { McpServer } from '../mcp-server.js';
import { normalized } from '../middleware/app-middleware.js';
import { MCP_HOST, MCP_ID, MCP_OPTIONS } from '../tokens.js';
import { allWrappersIn, dependenciesOf, type InstanceWrapper } from '../internals/container.js';

const ADVICE = 'this app has several MCP servers. Say which one, with @InjectMcpServer(id).';

type ServerProviders = { id?: string; host: InstanceWrapper; options: InstanceWrapper };

/**
 * Only symbols name a server's providers here, because the command is ESM and a CommonJS app has
 * its own copy of each of the library's classes.
 */
export function serversIn(modules: ModulesContainer): ServerProviders[] {
  return [...modules.values()].flatMap(({ providers }) => {
    const [host, options] = [providers.get(MCP_HOST), providers.get(MCP_OPTIONS)];
    const identity: InstanceWrapper | undefined = providers.get(MCP_ID);
    return host && options ? { id: identity?.instance.id, host, options } : [];
  });
}

/** Without an id, it gives the app's only server. */
export function serverWithId(modules: ModulesContainer, id?: string): ServerProviders {
  const servers = serversIn(modules);
  const [first, second] = servers.filter((each) => id === undefined || each.id === id);
  if (first && !second) return first;
  if (servers.length === 0)
    throw new Error('This app has no MCP server. Import McpModule.forRoot().');
  const ids = servers.flatMap((each) => each.id ?? []).join(', ');
  const problem = first ? 'several MCP servers' : `no MCP server with the id "${id}"`;
  const remedy = ids ? `Give "id" (--id in the command) as one of: ${ids}.` : 'None has an id.';
  throw new Error(`This app has ${problem}. ${remedy}`);
}

/** Fails the boot if a request, an entry or an injection could belong to more than one server. */
export function checkSiblings(modules: ModulesContainer): void {
  const servers = serversIn(modules).map(({ id, options }): Partial<McpModuleOptions> => ({
    ...options.instance,
    id,
  }));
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
  if (serversIn(modules).length === 1) return server;
  const get = (): never => {
    throw new Error(`A bare McpServer was used, but ${ADVICE}`);
  };
  return new McpServer(new Proxy(Object.create(null), { get }));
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
