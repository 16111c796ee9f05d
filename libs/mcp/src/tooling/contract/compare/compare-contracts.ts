import { TOOLSET_META } from '../../../core/catalog/entry.js';
import { isObject, type JsonObject } from '../../../core/protocol/json.js';
import { withErrorPrefix } from '../../../core/protocol/rules.js';
import {
  assertContract,
  type McpContract,
  type McpContractEntry,
  type Section,
  SECTIONS,
} from '../document/contract.js';
import { breaking, type Change, compatible, type McpContractChange, shown } from './change.js';
import { memberChanges } from './member-changes.js';
import { inputChanges } from './schema-changes.js';

/** Names each change from one contract to the next, and says whether it breaks a client. */
export function compareContracts(before: McpContract, after: McpContract): McpContractChange[] {
  withErrorPrefix('compareContracts, the first argument', () => assertContract(before));
  withErrorPrefix('compareContracts, the second argument', () => assertContract(after));
  const remaining = toolsetsOf(after);
  const lostToolsets = toolsetsOf(before)
    .filter((name) => !remaining.includes(name))
    .map((name) => breaking(`It has lost the toolset ${shown(name)}, which a URL may name.`));
  return [
    ...at('server', [...memberChanges(before.server, after.server), ...lostToolsets]),
    ...SECTIONS.flatMap((section) =>
      sectionChanges(section, before[section.field], after[section.field]),
    ),
  ];
}

function sectionChanges(
  { noun, key }: Section,
  before: readonly McpContractEntry[],
  after: readonly McpContractEntry[],
): McpContractChange[] {
  const nameOf = (entry: McpContractEntry): string => String(entry[key]);
  const reachedBy = new Map(
    after.flatMap((entry) =>
      [nameOf(entry), ...(entry.aliases ?? [])].map((name) => [name, entry]),
    ),
  );
  const added = new Set(after);
  const changes = before.flatMap((earlier) => {
    const name = nameOf(earlier);
    const later = reachedBy.get(name);
    if (!later) {
      const advice = noun === 'tool' ? ` If it was renamed, add ${shown(name)} to "aliases".` : '';
      return at(`${noun} ${name}`, [breaking(`It is removed.${advice}`)]);
    }
    added.delete(later);
    const newName = nameOf(later);
    if (newName === name) return at(`${noun} ${name}`, entryChanges(earlier, later));
    // The two names change places, so neither is reported as an alias that came or went.
    const others = ({ aliases = [] }: McpContractEntry): string[] =>
      aliases.filter((alias) => alias !== name && alias !== newName);
    return at(`${noun} ${name}`, [
      compatible(`It is renamed to ${shown(newName)}, and its old name is an alias.`),
      ...entryChanges(
        { ...earlier, aliases: others(earlier) },
        { ...later, aliases: others(later), [key]: name },
      ),
    ]);
  });
  const news = [...added].map((entry) =>
    at(`${noun} ${nameOf(entry)}`, [compatible('It is new.')]),
  );
  return [...changes, ...news.flat()];
}

function entryChanges(before: McpContractEntry, after: McpContractEntry): Change[] {
  const [earlier, later] = [splitInput(before), splitInput(after)];
  return [...inputChanges(earlier.input, later.input), ...memberChanges(earlier.rest, later.rest)];
}

/** A prompt's `arguments` only repeat its input, and the toolset in `_meta` repeats `toolset`. */
function splitInput(entry: McpContractEntry): { input: unknown; rest: JsonObject } {
  const { inputSchema, checkedInputSchema, arguments: _arguments, _meta, ...members } = entry;
  const { [TOOLSET_META]: _toolset, ...meta } = isObject(_meta) ? _meta : {};
  const rest = Object.keys(meta).length > 0 ? { ...members, _meta: meta } : members;
  return { input: checkedInputSchema ?? inputSchema, rest };
}

function toolsetsOf(contract: McpContract): string[] {
  const entries = SECTIONS.flatMap(({ field }) => contract[field]);
  return [...new Set(entries.flatMap(({ toolset }) => toolset ?? []))];
}

function at(entry: string, changes: readonly Change[]): McpContractChange[] {
  return changes.map((change) => ({ entry, ...change }));
}
