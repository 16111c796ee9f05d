import { LRUCache } from 'lru-cache';
import { currentScope, inScope, type Invocation, type Permit, tryGuards } from '../call/binding.js';
import type { Call } from '../call/call.js';
import { clientFailure } from '../call/failure.js';
import type { Limits } from '../call/limits.js';
import type { Listing } from '../catalog/entry-list.js';
import type { ResourceEntry } from '../catalog/entry.js';
import type { ScopePolicy } from '../catalog/scope-policy.js';
import type { CatalogView } from '../catalog/view.js';
import { checkAndDropNulls, RESOURCE_INFO_RULES } from '../protocol/content.js';
import { isResourceResult, type McpResourceResult } from '../protocol/content.js';
import { offsetOf, stringParam } from '../protocol/message.js';
import { invalidParams, paramsOverLimit, type McpProtocolError } from '../protocol/errors.js';
import { isObject, type JsonObject, quote } from '../protocol/json.js';
import { randomId } from '../protocol/seal.js';
import { base64Of } from '../schema/output/built-ins.js';
import { toJson } from '../schema/output/to-json.js';
import type { Method, Runtime } from './runtime.js';
import {
  convertedArguments,
  orProtocolError,
  planFor,
  runCallback,
  runHandler,
} from './run-handler.js';
import { textOf } from './tool-result.js';

/** A shorter list costs little to make again for each page. */
const MIN_KEPT_ITEMS = 100;
const KEPT_MS = 60_000;
const KEPT_CURSOR = /^(.+)\.([\w-]{22})$/;

const hasList = ({ options }: ResourceEntry): unknown => options.list;

/** A resource, with what its guards will see. */
export interface ResourceUse {
  readonly uri: string;
  readonly entry: ResourceEntry;
  readonly body: JsonObject;
  readonly params: JsonObject;
  isolation?: 'one-of-many';
}

export const readResource: Method = (call, view) => {
  const uri = stringParam(call.message.params, 'uri');
  const use = resourceUse(view, uri, call.hooks.limits);
  if (!use) throw notFound(uri);
  const { entry } = use;
  return planFor(entry, use, (invocation) =>
    orProtocolError(call, entry.declaredAt, async () => ({
      result: resourceResult(entry, uri, await readValue(call, use, invocation)),
      cache: view.hintForRead(entry),
    })),
  );
};

/** Runs a resource's handler. A 404, like no value, says that the resource is not found. */
export async function readValue(
  call: Call,
  { uri, entry, body }: ResourceUse,
  invocation: Invocation,
): Promise<unknown> {
  const value = await runHandler(call, entry, invocation, body).catch((error: unknown) => {
    const fault = clientFailure(error);
    throw fault?.status === 404 ? notFound(uri, fault.message) : error;
  });
  if (value === undefined || value === null) throw notFound(uri);
  return value;
}

export function resourceUse(
  view: CatalogView,
  uri: string,
  limits: Limits,
): ResourceUse | undefined {
  const { uriLength } = limits;
  if (uri.length > uriLength) {
    throw paramsOverLimit(
      'uriLength',
      `The URI is longer than ${uriLength} characters (limits.uriLength).`,
    );
  }
  const found = view.catalog.findResource(uri, (entry) => view.sees(entry));
  if (!found) return undefined;
  const { value: entry, variables } = found;
  const body = convertedArguments(entry, variables, limits) ?? { ...variables };
  return { uri, entry, params: variables, body };
}

/** Asks a resource's scopes and guards for a verdict without which the request can go on. */
export async function permitFor(
  call: Call,
  { entry, body, params }: Omit<ResourceUse, 'uri'>,
  scopes: ScopePolicy,
): Promise<Permit | undefined> {
  if (scopes.refusal(call.exchange, entry.scopes)) return undefined;
  return inScope(call.scope, () => tryGuards(call, entry.binding, { body, params }));
}

export function notFound(uri: string, detail?: string): McpProtocolError {
  const reason = detail && detail !== 'Not Found' ? ` ${detail}` : '';
  return invalidParams(`Resource not found: ${quote(uri)}.${reason}`, { uri });
}

function resourceResult(entry: ResourceEntry, uri: string, value: unknown): McpResourceResult {
  const _meta = entry.contentsMeta;
  const blob = base64Of(value);
  if (blob !== undefined) {
    const mimeType = entry.mimeType ?? 'application/octet-stream';
    return { contents: [{ uri, mimeType, blob, _meta }] };
  }
  const json = toJson(value);
  if (json === undefined) throw new Error('It returned a value that is not JSON.');
  if (isResourceResult(json)) {
    checkAndDropNulls(json, 'the result');
    for (const contents of json.contents) checkAndDropNulls(contents, 'its contents');
    const defaults = { mimeType: entry.mimeType, _meta };
    return { ...json, contents: json.contents.map((contents) => ({ ...defaults, ...contents })) };
  }
  const mimeType = entry.mimeType ?? (typeof json === 'string' ? 'text/plain' : 'application/json');
  return { contents: [{ uri, mimeType, text: textOf(json), _meta }] };
}

/**
 * A template's `list` gives all its resources, so running it for each page would take quadratic time.
 * A long one is kept for its caller's later pages, under an id that ends the cursor.
 */
export function listResources({ scopes, limits }: Runtime): Method {
  const kept = new LRUCache<string, Listing>({
    ttl: KEPT_MS,
    ttlAutopurge: true,
    maxSize: Math.ceil(limits.heldBytes / 16),
    sizeCalculation: (listing) => listing.reduce((sum, json) => sum + json.length, 0),
  });

  return (call, view) => ({
    async run() {
      const { resources, templates, pageSize } = view.catalog;
      const { cursor } = call.message.params;
      const parts = typeof cursor === 'string' ? KEPT_CURSOR.exec(cursor) : null;
      const [, position = cursor, id = randomId()] = parts ?? [];
      const offset = offsetOf(position);
      const listings = await view.listingsOf(resources);
      let cursorSuffix = '';
      // Each template starts from this scope, so it sees no store that another's guard has entered.
      const scope = currentScope();
      for (const entry of templates.where(hasList).filter((each) => view.sees(each))) {
        // A template's resources are data, so only a caller who passes its guards gets them.
        const permit = await scope(() => permitFor(call, { entry, body: {}, params: {} }, scopes));
        if (!permit) continue;
        const caller = call.login.callerUnder(permit)?.key;
        const key = JSON.stringify([id, caller, templates.revision, entry.key]);
        const known = kept.get(key);
        const listing =
          known ?? (await (permit.scope ?? scope)(() => runList(call, entry, permit)));
        listings.push(listing);
        if (listing.length <= Math.max(pageSize, MIN_KEPT_ITEMS)) continue;
        if (!known) kept.set(key, listing);
        cursorSuffix = `.${id}`;
      }
      return {
        result: resources.pageOf(listings, offset, pageSize, cursorSuffix),
        cache: templates.has(hasList) ? { scope: 'private' } : view.hintForLists(resources),
      };
    },
  });
}

function runList(call: Call, entry: ResourceEntry, { invocation }: Permit): Promise<Listing> {
  const { list = () => [] } = entry.options;
  return orProtocolError(call, `The "list" of ${entry.declaredAt}`, async () => {
    const items = toJson(await runCallback(call, invocation, list, [invocation.context]));
    if (!Array.isArray(items)) throw new Error('It must return a list.');
    return items.map((item) => JSON.stringify(describeItem(item, entry.mimeType)));
  });
}

/** An item may be a whole entity, so only the protocol's fields are taken from it. */
function describeItem(item: unknown, mimeType: string | undefined): JsonObject {
  if (!isObject(item) || typeof item.uri !== 'string') throw new Error('An item has no "uri".');
  const given = Object.entries(item).filter(([key]) => Object.hasOwn(RESOURCE_INFO_RULES, key));
  const info = Object.fromEntries(given);
  checkAndDropNulls(info, 'an item');
  return { uri: item.uri, name: item.uri, mimeType, ...info };
}
