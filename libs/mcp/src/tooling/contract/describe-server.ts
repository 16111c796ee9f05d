import type { DynamicModule, INestApplicationContext, Type } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Catalog } from '../../core/catalog/catalog.js';
import type { Entry } from '../../core/catalog/entry.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import { canonicalJson, type JsonObject, pick } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { inPreview, PreviewBuilder } from '../../nest/internals/preview.js';
import { serversIn, serverWithId } from '../../nest/lifecycle/several-servers.js';
import type { Owner } from '../../nest/mcp-server.js';
import type { McpModuleOptions } from '../../nest/options/module-options.js';
import { CONTRACT_VERSION, type McpContract, type McpContractEntry } from './contract.js';

export type ServerSource = Type | DynamicModule | INestApplicationContext;

interface FoundServer {
  readonly catalog: Catalog;
  readonly options: McpModuleOptions;
}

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

/** Gives what one server of an app declares. */
export async function findServer(source: ServerSource, id?: string): Promise<FoundServer> {
  if (isApp(source)) return serverIn(source, id);
  if (typeof source !== 'function' && typeof Object(source).module !== 'function') {
    throw new TypeError('Give a module, such as AppModule, or an app.');
  }
  return inPreview(source, (app) => serverIn(app, id));
}

async function serverIn(app: INestApplicationContext, id?: string): Promise<FoundServer> {
  const modules = app.get(ModulesContainer);
  const { host, options } = serverWithId(modules, id);
  const isPreview = !host.instance;
  if (isPreview) {
    const builder = new PreviewBuilder();
    // The boot compares the options of all servers.
    for (const each of serversIn(modules)) await builder.build(each.options);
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
