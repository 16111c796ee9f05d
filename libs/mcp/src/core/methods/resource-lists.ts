import type { Call } from '../call/call.js';
import { RESOURCE_INFO_RULES, checkAndDropNulls } from '../protocol/content-rules.js';
import { offsetOf } from '../protocol/cursor.js';
import { isObject, type JsonObject } from '../protocol/json.js';
import type { ResourceEntry } from '../catalog/resource-entry.js';
import { toJson } from '../schema/output/to-json.js';
import { orProtocolError, runCallback } from './run-handler.js';
import type { Runtime } from './runtime.js';
import { tryGuards } from '../call/guards.js';
import type { Method } from './method.js';
import { currentScope, inScope } from '../call/binding.js';

const hasList = (entry: ResourceEntry): unknown => entry.list;

export function listResources({ scopes, cacheHints }: Runtime): Method {
  return (call, view) => ({
    async run() {
      const { resources, templates } = view.catalog;
      const offset = offsetOf(call.message.params.cursor);
      const listing = templates.where(hasList);
      const concrete: string[][] = [];
      // Each template starts from this scope, so it sees no store that another's guard has entered.
      const scope = currentScope();
      for (const entry of listing) {
        const isAllowed = view.sees(entry) && !scopes.refusal(call.exchange, entry.scopes);
        if (isAllowed) concrete.push(await scope(() => concreteResources(call, entry)));
      }
      return {
        result: await view.page(resources, offset, concrete.flat()),
        cache: cacheHints.forList(view, resources, listing.length > 0),
      };
    },
  });
}

/** A template's resources are data, so only a caller who passes its guards gets them. */
async function concreteResources(call: Call, entry: ResourceEntry): Promise<string[]> {
  const { list, binding, mimeType } = entry;
  const permit = await tryGuards(call, binding, { body: {} });
  if (!list || !permit) return [];
  const { invocation, scope } = permit;

  return inScope(scope, () =>
    orProtocolError(call, `The "list" of ${entry.declaredAt}`, async () => {
      const items = toJson(await runCallback(call, invocation, list, [invocation.context]));
      if (!Array.isArray(items)) throw new Error('It must return a list.');
      return items.map((item: unknown) => JSON.stringify(describeItem(item, mimeType)));
    }),
  );
}

/** An item may be a whole entity, so only the protocol's fields are taken from it. */
function describeItem(item: unknown, mimeType: string | undefined): JsonObject {
  if (!isObject(item) || typeof item.uri !== 'string') throw new Error('An item has no "uri".');
  const given = Object.entries(item).filter(([key]) => Object.hasOwn(RESOURCE_INFO_RULES, key));
  const info = Object.fromEntries(given);
  checkAndDropNulls(info, 'an item');
  return { uri: item.uri, name: item.uri, mimeType, ...info };
}
