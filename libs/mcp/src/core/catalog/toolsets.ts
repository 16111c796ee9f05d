import type { Call } from '../call/call.js';
import { Refusal } from '../protocol/errors.js';
import { quote } from '../protocol/json.js';
import type { McpRequest } from '../protocol/principal.js';
import type { Catalog } from './catalog.js';
import type { EntryList } from './entry-list.js';
import { ALL_TOOLSETS, type ToolOptions } from './entry-options.js';
import type { Entry } from './entry.js';
import type { CatalogView, ViewAdjuster, ViewAdjustment } from './view.js';

const YES = /^(true|1|yes|on)$/i;
const NO = /^(false|0|no|off)$/i;

const hasToolset = (entry: Entry): boolean => entry.toolset !== undefined;
const isToolOrHasToolset = (entry: Entry): boolean => entry.kind === 'tool' || hasToolset(entry);

/** What a client has written into its URL and headers. */
interface Choice {
  /** The names in the query and those in the header. An entry must be in both lists. */
  readonly toolsets: readonly (readonly string[])[];
  readonly readonly: readonly string[];
}

/** Applies the client's choice of toolsets and of read-only tools. */
export function byToolsets(defaults: readonly string[] | undefined): ViewAdjuster {
  const unchosen = narrowedTo(defaults ? [defaults] : [], false);
  return ({ exchange: { request } }: Call) => {
    const choice = request && choiceIn(request);
    if (!choice) return unchosen;
    const { toolsets, readonly } = choice;
    const lists = toolsets.length === 0 && defaults ? [defaults] : toolsets;
    const isReadOnly = readonly.some((value) => !NO.test(value));
    const adjustment = narrowedTo(lists, isReadOnly);
    const check = (view: CatalogView): Promise<void> => checkChoice(choice, view, adjustment);
    return Object.assign(adjustment, { check });
  };
}

/** A misspelt default would hide tools from every client. A provider's toolsets can't be known at boot. */
export function checkDefaultToolsets(defaults: readonly string[], catalog: Catalog): void {
  if (catalog.providers.length > 0) return;
  const known = new Set(catalog.lists.flatMap((list) => [...list.toolsets.keys()]));
  const stray = defaults.find((name) => !known.has(name));
  if (stray === undefined) return;
  throw new Error(`"defaultToolsets" names "${stray}", which no entry is in. ${useOneOf(known)}`);
}

function choiceIn({ url, headers }: McpRequest): Choice | undefined {
  const { 'x-mcp-toolsets': toolsets, 'x-mcp-readonly': readonly } = headers;
  const mark = url.indexOf('?');
  if (mark === -1 && toolsets === undefined && readonly === undefined) return undefined;
  const query = new URLSearchParams(mark === -1 ? '' : url.slice(mark));
  return {
    toolsets: [query.getAll('toolsets'), [toolsets ?? []].flat()]
      .map(namesIn)
      .filter((names) => names.length > 0),
    readonly: [...query.getAll('readonly'), ...[readonly ?? []].flat()],
  };
}

function namesIn(values: readonly string[]): string[] {
  const names = values.flatMap((value) => value.split(',')).map((name) => name.trim());
  return [...new Set(names)].filter((name) => name !== '').sort();
}

function narrowedTo(lists: Choice['toolsets'], isReadOnly: boolean): ViewAdjustment {
  const limiting = lists.filter((names) => !names.includes(ALL_TOOLSETS));
  return {
    key: JSON.stringify([limiting, isReadOnly]),
    affects: isReadOnly ? isToolOrHasToolset : hasToolset,
    shows({ kind, toolset, options }) {
      const { annotations }: ToolOptions = options;
      if (isReadOnly && kind === 'tool' && annotations?.readOnlyHint !== true) return false;
      return toolset === undefined || limiting.every((names) => names.includes(toolset));
    },
  };
}

/** A toolset of which the caller can see nothing is as unknown as one that does not exist. */
async function checkChoice(choice: Choice, view: CatalogView, own: ViewAdjustment): Promise<void> {
  const unclear = choice.readonly.find((value) => !YES.test(value) && !NO.test(value));
  if (unclear !== undefined) {
    throw new Refusal(400, `"readonly" must be true or false, not ${quote(unclear)}.`);
  }
  const { catalog, provided } = view;
  const chosen = choice.toolsets.flat().filter((name) => name !== ALL_TOOLSETS);
  const isSeen = (entry: Entry): boolean => view.sees(entry, own);
  const unknownIn = (lists: readonly EntryList[]): string | undefined =>
    chosen.find((name) => !lists.some((list) => list.toolsets.get(name)?.some(isSeen)));
  if (!unknownIn(catalog.lists.concat(provided?.found ?? []))) return;

  const lists = catalog.lists.concat((await provided?.loadAll()) ?? []);
  const unknown = unknownIn(lists);
  if (!unknown) return;
  const seen = lists.flatMap((list) => list.where(hasToolset)).filter(isSeen);
  const unlisted = await view.unlistedAmong(seen);
  const names = new Set(seen.flatMap((each) => (unlisted.has(each) ? [] : (each.toolset ?? []))));
  throw new Refusal(400, `Unknown toolset: ${quote(unknown)}. ${useOneOf(names)}`, {
    data: { toolsets: [...names].sort() },
  });
}

function useOneOf(names: ReadonlySet<string>): string {
  return names.size > 0 ? `Use one of: ${[...names].sort().join(', ')}.` : 'There are none.';
}
