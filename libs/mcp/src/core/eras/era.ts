import type { Call, EraHooks, Negotiated } from '../call/call.js';
import type { Exchange } from '../call/exchange.js';
import { EMPTY, type MethodResult } from '../call/plan.js';
import type { Catalog, Offer } from '../catalog/catalog.js';
import { complete } from '../methods/completion.js';
import { listEntries, type Method, type MethodTable } from '../methods/method.js';
import type { ServerOptions } from '../methods/options.js';
import { getPrompt } from '../methods/prompts.js';
import { listResources } from '../methods/resource-lists.js';
import { readResource } from '../methods/resources.js';
import type { Runtime } from '../methods/runtime.js';
import { callTool, type ToolRunner } from '../methods/tools.js';
import { ErrorCode, invalidParams, type McpProtocolError, Refusal } from '../protocol/errors.js';
import { isObject, type JsonObject, quote } from '../protocol/json.js';
import { isRequestId, type Message } from '../protocol/message.js';
import { NAME_PARAMS, type NameParams } from '../protocol/mirrored-headers.js';
import { type McpEra, serves, VERSIONS } from '../protocol/versions.js';
import { listProblems } from '../schema/problems.js';
import type { Problem } from '../schema/schema.js';

/** All that differs between the eras. */
export interface Era {
  readonly hooks: EraHooks;
  /** By name. Those of notifications begin with `notifications/`. */
  readonly methods: ReadonlyMap<string, Method>;
  /** For a request whose method is not in the table. */
  readonly unknownMethod: Method;
  /** For a client's response to a request of ours. */
  readonly takeResponse: Method;
  /** Reads the client's version and capabilities. Throws what makes the message unfit. */
  read(message: Message, exchange: Exchange): Negotiated;
  /** A last check, once the guards have said who is calling. */
  admit?(call: Call): Promise<void> | undefined;
  /** The JSON of a result. */
  encode(result: MethodResult): string;
}

/** The part of an extension that both eras read. */
export interface EraExtension {
  /** What to advertise beside the core's capabilities. Those under `extensions` are merged. */
  capabilities?(era: McpEra): JsonObject | undefined;
  readonly methods?: { readonly [Key in McpEra]?: MethodTable };
  /** For its methods, the param that says what a request is about. `Mcp-Name` mirrors it. */
  readonly nameParams?: NameParams;
}

/** What an era makes of the methods that both have, and its own. */
interface EraMethods {
  /** Lets the method's handler ask for input. */
  readonly asking: (method: Method) => Method;
  /** Decides what the method does while the server has nothing of its kind. */
  readonly offering: (capability: Offer, method: Method) => Method;
  readonly own: MethodTable;
}

/** An era's methods, with those that the extensions add to it. None may replace another. */
export function methodsOf(
  runtime: Runtime,
  runTool: ToolRunner,
  { asking, offering, own }: EraMethods,
  added: readonly (MethodTable | undefined)[],
): Map<string, Method> {
  const { catalog, limits, cacheHints, options } = runtime;
  const shared: MethodTable = {
    'tools/list': offering('tools', listEntries(catalog.tools, cacheHints)),
    'tools/call': asking(callTool(runTool, limits, options.ignoredArguments)),
    'resources/list': offering('resources', listResources(runtime)),
    'resources/templates/list': offering('resources', listEntries(catalog.templates, cacheHints)),
    'resources/read': asking(readResource(limits, cacheHints)),
    'prompts/list': offering('prompts', listEntries(catalog.prompts, cacheHints)),
    'prompts/get': asking(getPrompt(limits)),
    'completion/complete': offering('completions', complete(limits)),
    'notifications/cancelled': cancel(runtime),
  };
  const methods = new Map<string, Method>();
  for (const [name, method] of [shared, own, ...added].flatMap((each) =>
    Object.entries(each ?? {}),
  )) {
    if (methods.has(name)) throw new Error(`The method "${name}" is defined twice.`);
    methods.set(name, method);
  }
  return methods;
}

export function nameParamsOf(extensions: readonly EraExtension[]): NameParams {
  return new Map([...NAME_PARAMS, ...extensions.flatMap((each) => [...(each.nameParams ?? [])])]);
}

export function methodNotFound(status: number): Method {
  return ({ message }) => {
    const code = ErrorCode.MethodNotFound;
    throw new Refusal(status, `Method not found: ${quote(message.method)}.`, { code });
  };
}

export function supportedVersions(options: Pick<ServerOptions, 'eras'>): string[] {
  return VERSIONS.filter(({ era }) => serves(options, era)).map(({ id }) => id);
}

export function unsupportedVersion(
  requested: string,
  options: Pick<ServerOptions, 'eras'>,
): Refusal {
  const supported = supportedVersions(options);
  const message = supported.includes(requested)
    ? `The protocol version ${quote(requested)} is negotiated with "initialize", not in "_meta".`
    : `Unsupported protocol version ${quote(requested)}. Supported: ${supported.join(', ')}.`;
  const data = { requested, supported };
  return new Refusal(400, message, { code: ErrorCode.UnsupportedVersion, data });
}

/** Whether the option `serverless` holds for this exchange. Stdio keeps its session and notices. */
export function isServerless(
  { serverless }: Pick<ServerOptions, 'serverless'>,
  { connection }: Exchange,
): boolean {
  return serverless === true && !connection;
}

export function serverInfo(options: ServerOptions): JsonObject {
  const { name, version, title, description, icons, websiteUrl } = options;
  return { name, version, title, description, icons, websiteUrl };
}

/** The capabilities follow from what the server has. `added` are those of its extensions. */
export function capabilities(
  catalog: Catalog,
  can: { listChanged: boolean; subscribe: boolean; log: boolean },
  added: readonly (JsonObject | undefined)[],
): JsonObject {
  const changes = can.listChanged ? { listChanged: true } : {};
  const all: JsonObject = {
    ...(catalog.offers('tools') && { tools: changes }),
    ...(catalog.offers('prompts') && { prompts: changes }),
    ...(catalog.offers('resources') && {
      resources: { ...changes, ...(can.subscribe && { subscribe: true }) },
    }),
    ...(catalog.offers('completions') && { completions: {} }),
    ...(can.log && { logging: {} }),
  };
  for (const [name, value] of added.flatMap((each) => Object.entries(each ?? {}))) {
    const known = all[name];
    all[name] = isObject(known) && isObject(value) ? { ...known, ...value } : value;
  }
  return all;
}

export function badAnswer(
  key: string,
  problems: readonly Problem[],
  max: number,
): McpProtocolError {
  return invalidParams(`The answer to ${quote(key)} is invalid:\n${listProblems(problems, max)}`);
}

/** `notifications/cancelled`: stops one request of the same session or connection, on any replica. */
export function cancel({ calls, bus }: Pick<Runtime, 'calls' | 'bus'>): Method {
  return ({ idScope, message, exchange }) => ({
    async run() {
      const { requestId: id } = message.params;
      if (idScope && isRequestId(id) && !calls.cancel(idScope, id) && !exchange.connection) {
        await bus.emit('cancelled', { peer: idScope, id });
      }
      return EMPTY;
    },
  });
}
