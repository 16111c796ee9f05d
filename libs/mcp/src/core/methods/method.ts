import type { Call } from '../call/call.js';
import type { Plan } from '../call/plan.js';
import type { Entry } from '../catalog/entry.js';
import type { EntryList } from '../catalog/entry-list.js';
import type { CatalogView } from '../catalog/view.js';
import { offsetOf } from '../protocol/cursor.js';

/** Reads a request's params, finds its entries in the view, and says what to do. */
export type Method = (call: Call, view: CatalogView) => Plan;

/** Methods by name. Those of notifications begin with `notifications/`. */
export type MethodTable = Readonly<Record<string, Method>>;

/** A method that gives a page of one list, as the request's view has it. */
export function listEntries<E extends Entry>(list: EntryList<E>): Method {
  return (call, view) => ({
    async run() {
      const offset = offsetOf(call.message.params.cursor);
      const listings = await view.listingsOf(list);
      return { result: list.pageOf(listings, offset), cache: view.hintForLists(list) };
    },
  });
}
