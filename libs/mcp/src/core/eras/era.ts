import type { Call, EraHooks, Negotiated } from '../call/call.js';
import type { Exchange } from '../call/exchange.js';
import { EMPTY, type MethodResult } from '../call/plan.js';
import type { Catalog, Offer } from '../catalog/catalog.js';
import { complete } from '../methods/completion.js';
import { listEntries, type Method, type MethodTable } from '../methods/method.js';
import type { ServerOptions } from '../methods/options.js';
import { getPrompt } from '../methods/prompts.js';
import { listResources, readResource } from '../methods/resources.js';
import type { Runtime } from '../methods/runtime.js';
import { callTool, type ToolRunner } from '../methods/tools.js';
import { ErrorCode, Refusal } from '../protocol/errors.js';
import { isObject, type JsonObject, quote } from '../protocol/json.js';
import { isRequestId, type Message } from '../protocol/message.js';
import { NAME_PARAMS, type NameParams } from '../protocol/mirrored-headers.js';
import { type McpEra, serves, VERSIONS } from '../protocol/versions.js';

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

/** The methods that both eras have. `asking` lets a method's handler ask for input. */
export function sharedMethods(
  era: McpEra,
  runtime: Runtime,
  runTool: ToolRunner,
  asking: (method: Method) => Method,
): MethodTable {
  const { catalog, limits, cacheHints, options } = runtime;
  // Legacy clients probe every list, whatever was advertised.
  const offering = (capability: Offer, method: Method): Method =>
    era === 'legacy' ? method : offeredIf(() => catalog.offers(capability), method);
  return {
    'tools/list': offering('tools', listEntries(catalog.tools, cacheHints)),
    'tools/call': asking(callTool(runTool, limits, options.ignoredArguments)),
    'resources/list': offering('resources', listResources(runtime)),
    'resources/templates/list': offering('resources', listEntries(catalog.templates, cacheHints)),
    'resources/read': asking(readResource(runtime)),
    'prompts/list': offering('prompts', listEntries(catalog.prompts, cacheHints)),
    'prompts/get': asking(getPrompt(limits)),
    'completion/complete': offering('completions', complete(limits)),
    'notifications/cancelled': cancel(runtime),
  };
}

/** An era's own methods, and those that the extensions add to it. None may replace another. */
export function methodsOf(
  era: McpEra,
  own: MethodTable,
  extensions: readonly EraExtension[],
): Map<string, Method> {
  const methods = new Map(Object.entries(own));
  const added = extensions.flatMap((each) => Object.entries(each.methods?.[era] ?? {}));
  for (const [name, method] of added) {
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

/** A modern method is unknown for as long as the server has nothing for it to serve. */
export function offeredIf(isOffered: () => boolean, method: Method): Method {
  return (call, view) => (isOffered() ? method : methodNotFound(404))(call, view);
}

export function supportedVersions(options: ServerOptions): string[] {
  return VERSIONS.filter(({ era }) => serves(options, era)).map(({ id }) => id);
}

export function unsupportedVersion(requested: string, options: ServerOptions): Refusal {
  const supported = supportedVersions(options);
  const message = supported.includes(requested)
    ? `The protocol version ${quote(requested)} is negotiated with "initialize", not in "_meta".`
    : `Unsupported protocol version ${quote(requested)}. Supported: ${supported.join(', ')}.`;
  const data = { requested, supported };
  return new Refusal(400, message, { code: ErrorCode.UnsupportedVersion, data });
}

/** Whether the option `serverless` holds for this exchange. Stdio keeps its session and notices. */
export function isServerless({ serverless }: ServerOptions, { connection }: Exchange): boolean {
  return serverless === true && !connection;
}

export function serverInfo(options: ServerOptions): JsonObject {
  const { name, version, title, description, icons, websiteUrl } = options;
  return { name, version, title, description, icons, websiteUrl };
}

/** The capabilities follow from what the server has, and from what it `can` send to this client. */
export function capabilities(
  era: McpEra,
  catalog: Catalog,
  extensions: readonly EraExtension[],
  can: { listChanged?: boolean; subscribe?: boolean; log?: boolean },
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
  const added = extensions.flatMap((each) => Object.entries(each.capabilities?.(era) ?? {}));
  for (const [name, value] of added) {
    const known = all[name];
    all[name] = isObject(known) && isObject(value) ? { ...known, ...value } : value;
  }
  return all;
}

/** `notifications/cancelled`: stops one request of the same session or connection, on any replica. */
export function cancel({ calls, bus }: Runtime): Method {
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
