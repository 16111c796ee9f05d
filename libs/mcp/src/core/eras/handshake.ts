// What the server says of itself, in `initialize` and in `server/discover`.
import type { Exchange } from '../call/exchange.js';
import type { ServerOptions } from '../methods/options.js';
import { ErrorCode, Refusal } from '../protocol/errors.js';
import { isObject, type JsonObject, quote } from '../protocol/json.js';
import { type McpEra, supportedVersions } from '../protocol/versions.js';
import type { EraParts } from './era.js';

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
