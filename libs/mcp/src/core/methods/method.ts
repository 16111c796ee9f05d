import type { Call } from '../call/call.js';
import type { Plan } from '../call/plan.js';
import type { EntryList } from '../catalog/entry-list.js';
import type { CatalogView } from '../catalog/view.js';
import { offsetOf } from '../protocol/cursor.js';

/** Reads a request's params, finds its entries in the view, and says what to do. */
export type Method = (call: Call, view: CatalogView) => Plan;

/** Methods by name. Those of notifications begin with `notifications/`. */
export type MethodTable = Readonly<Record<string, Method>>;

/** A method that gives a page of one list, as the request's view has it. */
export function listEntries(list: EntryList): Method {
  return (call, view) => ({
    async run() {
      const offset = offsetOf(call.message.params.cursor);
      const result = list.pageOf(await view.listingsOf(list), offset, view.catalog.pageSize);
      return { result, cache: view.hintForLists(list) };
    },
  });
}
