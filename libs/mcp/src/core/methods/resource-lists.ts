import { LRUCache } from 'lru-cache';
import { currentScope, type Permit } from '../call/binding.js';
import type { Call } from '../call/call.js';
import { Listing } from '../catalog/entry-list.js';
import type { ResourceEntry } from '../catalog/entry.js';
import { RESOURCE_INFO_RULES, checkAndDropNulls } from '../protocol/content-rules.js';
import { offsetOf } from '../protocol/cursor.js';
import { isObject, type JsonObject } from '../protocol/json.js';
import { randomId } from '../protocol/seal.js';
import { toJson } from '../schema/output/to-json.js';
import type { Method } from './method.js';
import { permitFor } from './resources.js';
import { orProtocolError, runCallback } from './run-handler.js';
import type { Runtime } from './runtime.js';

/** A shorter list costs little to make again for each page. */
const MIN_KEPT_ITEMS = 100;
const KEPT_MS = 60_000;
const KEPT_CURSOR = /^(.+)\.([\w-]{22})$/;

const hasList = ({ options }: ResourceEntry): unknown => options.list;

/**
 * A template's `list` gives all its resources, so running it for each page would take quadratic time.
 * A long one is kept for its caller's later pages, under an id that ends the cursor.
 */
export function listResources({ scopes, cacheHints, limits }: Runtime): Method {
  const kept = new LRUCache<string, Listing>({
    ttl: KEPT_MS,
    ttlAutopurge: true,
    maxSize: Math.ceil(limits.heldBytes / 16),
    sizeCalculation: ({ descriptions }) => descriptions.reduce((sum, json) => sum + json.length, 0),
  });

  return (call, view) => ({
    async run() {
      const { resources, templates } = view.catalog;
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
        if (listing.descriptions.length <= Math.max(resources.pageSize, MIN_KEPT_ITEMS)) continue;
        if (!known) kept.set(key, listing);
        cursorSuffix = `.${id}`;
      }
      return {
        result: resources.pageOf(listings, offset, cursorSuffix),
        cache: cacheHints.forList(view, resources, templates.has(hasList)),
      };
    },
  });
}

function runList(call: Call, entry: ResourceEntry, { invocation }: Permit): Promise<Listing> {
  const { list = () => [] } = entry.options;
  return orProtocolError(call, `The "list" of ${entry.declaredAt}`, async () => {
    const items = toJson(await runCallback(call, invocation, list, [invocation.context]));
    if (!Array.isArray(items)) throw new Error('It must return a list.');
    return new Listing(items.map((item) => JSON.stringify(describeItem(item, entry.mimeType))));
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
