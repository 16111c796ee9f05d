import type { DynamicModule, INestApplicationContext, Type } from '@nestjs/common';
import { ModulesContainer, NestFactory } from '@nestjs/core';
import type { Catalog } from '../../core/catalog/catalog.js';
import type { Entry } from '../../core/catalog/entry.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import { canonicalJson, type JsonObject, pick } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import type { InstanceWrapper } from '../../nest/internals/container.js';
import { keepingLogger, PreviewBuilder } from '../../nest/internals/preview.js';
import type { Owner } from '../../nest/mcp-server.js';
import type { McpModuleOptions } from '../../nest/options/module-options.js';
import { MCP_HOST, MCP_ID, MCP_OPTIONS } from '../../nest/tokens.js';
import { CONTRACT_VERSION, type McpContract, type McpContractEntry } from './contract.js';

export type ServerSource = Type | DynamicModule | INestApplicationContext;

interface FoundServer {
  readonly catalog: Catalog;
  readonly options: McpModuleOptions;
}

type ServerProviders = { id?: string; host: InstanceWrapper; options: InstanceWrapper };

/** Options of `describeServer`. */
export interface McpDescribeOptions {
  /** The server to describe, in an app that has several. */
  id?: string;
}

/**
 * Gives the contract of an app's server. Of a module it builds only the providers that a
 * `forRootAsync` factory injects. An app is initialized, unless it was made with `preview: true`.
 */
export async function describeServer(
  source: Type | DynamicModule | INestApplicationContext,
  options: McpDescribeOptions = {},
): Promise<McpContract> {
  is.withErrorPrefix('describeServer', () => is.checkOptions(options, { id: is.name }));
  return contractOf(await findServer(source, options.id));
}

/**
 * Gives what one server of an app declares. Only symbols name the server's providers here, because
 * the command is ESM and a CommonJS app has its own copy of each of the library's classes.
 */
export async function findServer(source: ServerSource, id?: string): Promise<FoundServer> {
  if (isApp(source)) return serverIn(source, id);
  if (typeof source !== 'function' && typeof Object(source).module !== 'function') {
    throw new TypeError('Give a module, such as AppModule, or an app.');
  }
  const options = { preview: true, logger: false, abortOnError: false } as const;
  return keepingLogger(async () =>
    serverIn(await NestFactory.createApplicationContext(source, options), id),
  );
}

async function serverIn(app: INestApplicationContext, id?: string): Promise<FoundServer> {
  const { host, options } = serverWithId(app, id);
  const isPreview = !host.instance;
  if (isPreview) {
    const builder = new PreviewBuilder();
    // The boot compares the options of all servers.
    for (const each of serversIn(app)) await builder.build(each.options);
    await builder.build(host);
  }
  const owner: Owner = host.instance;
  if (!isPreview && !owner.engine) await app.init();
  const { runtime } = await (isPreview ? owner.preview() : owner.ready());
  return { catalog: runtime.catalog, options: options.instance };
}

export function isApp(source: unknown): source is INestApplicationContext {
  return typeof source === 'object' && typeof Object(source).enableShutdownHooks === 'function';
}

/** Without an id, it gives the app's only server. */
export function serverWithId(app: INestApplicationContext, id?: string): ServerProviders {
  const servers = serversIn(app);
  const [first, second] = servers.filter((each) => id === undefined || each.id === id);
  if (first && !second) return first;
  if (servers.length === 0)
    throw new Error('This app has no MCP server. Import McpModule.forRoot().');
  const ids = servers.flatMap((each) => each.id ?? []).join(', ');
  const problem = first ? 'several MCP servers' : `no MCP server with the id "${id}"`;
  const remedy = ids ? `Give "id" (--id in the command) as one of: ${ids}.` : 'None has an id.';
  throw new Error(`This app has ${problem}. ${remedy}`);
}

function serversIn(app: INestApplicationContext): ServerProviders[] {
  return [...app.get(ModulesContainer).values()].flatMap(({ providers }) => {
    const [host, options] = [providers.get(MCP_HOST), providers.get(MCP_OPTIONS)];
    const identity: InstanceWrapper | undefined = providers.get(MCP_ID);
    return host && options ? { id: identity?.instance.id, host, options } : [];
  });
}

/** The members that come first in an object. The others follow in alphabetical order. */
const LEADING = ['name', 'uri', 'uriTemplate', 'version', 'title', 'description'];

/** The host rules whose safe form lists a schema as looser than it is checked. */
const LOOSENING = new Set(['lookaround', 'exclusive-bound']);

const SERVER_OPTIONS = [...LEADING, 'instructions', 'websiteUrl', 'icons', 'extensions'];

/** The same for the same declarations, in whatever order the app makes them. */
export function contractOf({ catalog, options }: FoundServer): McpContract {
  const entries = catalog.lists.flatMap((list) => list.where(() => true));
  const ofKind = (kind: string): Entry[] => entries.filter((entry) => entry.kind === kind);
  // A list gives only the names of these entries' arguments, but their values are checked too.
  const withInput = ({ input }: Entry): JsonObject => ({ inputSchema: input?.json });
  return {
    contract: CONTRACT_VERSION,
    server: { name: options.name, version: options.version, ...serverOf(options) },
    tools: listed(catalog.tools.values(), toolParts),
    resources: listed(catalog.resources.values()),
    resourceTemplates: listed(catalog.templates.values(), withInput),
    prompts: listed(catalog.prompts.values(), withInput),
    skills: listed(ofKind('skill')),
    events: listed(ofKind('event')),
  };
}

function serverOf(options: McpModuleOptions): JsonObject {
  const { auth, path = 'mcp', eras = ['legacy', 'modern'], serverless } = options;
  const { scopes, implies, anonymous } = auth || {};
  return ordered({
    ...pick({ ...options }, SERVER_OPTIONS),
    path: `/${path.split('/').filter(Boolean).join('/')}`,
    eras: sorted(eras),
    serverless: serverless || undefined,
    defaultToolsets: options.defaultToolsets?.toSorted(),
    needsToken: (auth && !anonymous) || undefined,
    scopes: sorted(scopes),
    implies,
  });
}

function listed<E extends Entry>(
  entries: Iterable<E>,
  partsOf?: (entry: E) => JsonObject,
): McpContractEntry[] {
  return [...entries]
    .sort((a, b) => (a.label < b.label ? -1 : 1))
    .map((entry) =>
      ordered({
        ...entry.describe(false),
        ...partsOf?.(entry),
        scopes: sorted(entry.scopes),
        toolset: entry.options.toolset,
        hidden: entry.options.visible && true,
      }),
    );
}

function toolParts({ options, findings, input }: ToolEntry): JsonObject {
  const isLoosened = findings.some(({ rule, isFixed }) => isFixed && LOOSENING.has(rule));
  const { task, ui } = pick({ ...options }, ['task', 'ui']);
  return {
    aliases: sorted(options.aliases),
    task,
    ui: typeof ui === 'string' ? { uri: ui } : ui,
    checkedInputSchema: isLoosened ? input?.json : undefined,
  };
}

function sorted(names: readonly string[] = []): string[] | undefined {
  return names.length > 0 ? [...new Set(names)].sort() : undefined;
}

function ordered(members: JsonObject): JsonObject {
  const plain: JsonObject = JSON.parse(canonicalJson(members));
  return { ...pick(plain, LEADING), ...plain };
}
