import type { Call, EraHooks, Negotiated } from '../call/call.js';
import type { Exchange } from '../call/exchange.js';
import { EMPTY, type MethodResult, type Plan } from '../call/plan.js';
import type { Offer } from '../catalog/catalog.js';
import { complete } from '../methods/completion.js';
import { getPrompt } from '../methods/prompts.js';
import { listResources, readResource } from '../methods/resources.js';
import { listEntries, type Method, type MethodTable, type Runtime } from '../methods/runtime.js';
import type { ServerOptions } from '../methods/runtime.js';
import { callTool, type ToolRunner } from '../methods/tools.js';
import type { Capability, McpClient } from '../protocol/client.js';
import { ErrorCode, Refusal } from '../protocol/errors.js';
import { isObject, type JsonObject, quote } from '../protocol/json.js';
import { isRequestId, type Message } from '../protocol/message.js';
import type { NameParams } from '../protocol/mirrored-headers.js';
import { type McpEra, supportedVersions } from '../protocol/versions.js';
import type { ListenTopics } from './subscriptions.js';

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

/** The part of an extension that the eras read. */
export interface EraExtension {
  /** What to advertise beside the core's capabilities. Those under `extensions` are merged. */
  capabilities?(era: McpEra): JsonObject | undefined;
  readonly methods?: { readonly [Key in McpEra]?: MethodTable };
  /** While this gives false, its methods are unknown. */
  readonly offersMethods?: () => boolean;
  /** For its methods, the param that says what a request is about. `Mcp-Name` mirrors it. */
  readonly nameParams?: NameParams;
  /** Whether this client may leave out `Mcp-Name` with this method. One that it sends must match. */
  mayOmitName?(method: string, client: McpClient): boolean;
  readonly listenTopics?: ListenTopics;
  /** A capability that a legacy session holds as one bit. The bit's position is part of the format. */
  readonly sessionCapability?: { readonly bit: number; readonly capability: Capability };
}

/** What both eras are built from. */
export interface EraParts {
  readonly runtime: Runtime;
  readonly runTool: ToolRunner;
  readonly extensions: readonly EraExtension[];
  /** Those of the core and of the extensions. */
  readonly nameParams: NameParams;
}

/** An era's way to run a plan whose handler may ask for input. */
export type WithInput = (call: Call, run: Plan['run']) => Plan['run'];

/** The methods of both eras, an era's `own`, and those of the extensions. None may replace another. */
export function methodsOf(
  era: McpEra,
  { runtime, runTool, extensions }: EraParts,
  withInput: WithInput,
  own: MethodTable,
): Pick<Era, 'methods' | 'unknownMethod'> {
  const { catalog, options } = runtime;
  const unknownMethod: Method = ({ message }) => {
    const text = `Method not found: ${quote(message.method)}.`;
    throw new Refusal(era === 'modern' ? 404 : 200, text, { code: ErrorCode.MethodNotFound });
  };
  /** A method is unknown for as long as the server has nothing for it to serve. */
  function offeredIf(isOffered: () => boolean, method: Method): Method {
    return (call, view) => (isOffered() ? method : unknownMethod)(call, view);
  }
  // Legacy clients probe every list, whatever was advertised.
  const offering = (capability: Offer, method: Method): Method =>
    era === 'legacy' ? method : offeredIf(() => catalog.offers(capability), method);
  const asking =
    (method: Method): Method =>
    (call, view) => {
      const plan = method(call, view);
      plan.run = withInput(call, plan.run);
      return plan;
    };
  const shared: MethodTable = {
    'tools/list': offering('tools', listEntries(catalog.tools)),
    'tools/call': asking(callTool(runTool, options)),
    'resources/list': offering('resources', listResources(runtime)),
    'resources/templates/list': offering('resources', listEntries(catalog.templates)),
    'resources/read': asking(readResource),
    'prompts/list': offering('prompts', listEntries(catalog.prompts)),
    'prompts/get': asking(getPrompt),
    'completion/complete': offering('completions', complete),
    'notifications/cancelled': cancel(runtime),
    ...(era === 'legacy' && { 'notifications/canceled': cancel(runtime) }),
  };
  const methods = new Map<string, Method>();
  const core: EraExtension[] = [shared, own].map((table) => ({ methods: { [era]: table } }));
  for (const { methods: tables, offersMethods } of [...core, ...extensions]) {
    for (const [name, method] of Object.entries(tables?.[era] ?? {})) {
      if (methods.has(name)) throw new Error(`The method "${name}" is defined twice.`);
      methods.set(name, offersMethods ? offeredIf(offersMethods, method) : method);
    }
  }
  return { methods, unknownMethod };
}

/** A method that uses no entry, and whose result is empty. */
export function action(act: (call: Call) => unknown): Method {
  return (call) => ({ run: () => Promise.resolve(act(call)).then(() => EMPTY) });
}

/** `notifications/cancelled`: stops one request of the same session or connection, on any replica. */
function cancel({ calls, bus }: Runtime): Method {
  return action(async ({ idScope, message, exchange }) => {
    const { requestId: id } = message.params;
    if (!idScope || !isRequestId(id) || calls.cancel(idScope, id) || exchange.connection) return;
    await bus.emit('cancelled', { peer: idScope, id });
  });
}

// What the server says of itself, in `initialize` and in `server/discover`.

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
  { runtime: { catalog, options }, extensions }: EraParts,
  can: { listChanged?: boolean; subscribe?: boolean; log?: boolean },
): JsonObject {
  const changes = can.listChanged ? { listChanged: true } : {};
  const own: JsonObject = {
    ...(catalog.offers('tools') && { tools: changes }),
    ...(catalog.offers('prompts') && { prompts: changes }),
    ...(catalog.offers('resources') && {
      resources: { ...changes, ...(can.subscribe && { subscribe: true }) },
    }),
    ...(catalog.offers('completions') && { completions: {} }),
    ...(can.log && { logging: {} }),
  };
  const added = extensions.map((each) => each.capabilities?.(era) ?? {});
  const declared = era === 'modern' && options.extensions ? { extensions: options.extensions } : {};
  return mergeCapabilities([own, ...added, declared]);
}

export function mergeCapabilities(parts: readonly JsonObject[]): JsonObject {
  const all: JsonObject = {};
  for (const [name, value] of parts.flatMap((part) => Object.entries(part))) {
    all[name] = isObject(value) ? mergeCapabilities([Object(all[name]), value]) : value;
  }
  return all;
}
