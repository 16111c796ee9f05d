import { TOOLSET_META } from '../../../core/catalog/entry.js';
import { withoutLeftOut } from '../../../core/catalog/left-out-result.js';
import { isObject, type JsonObject } from '../../../core/protocol/json.js';
import { withErrorPrefix } from '../../../core/protocol/rules.js';
import { memberOf } from '../../../core/schema/json-schema/subschemas.js';
import { arrayOrEmpty } from '../../../core/schema/json-types.js';
import {
  assertContract,
  type McpContract,
  type McpContractEntry,
  type Section,
  SECTIONS,
} from '../document/contract.js';
import { breaking, type Change, compatible, isSame, shown, transition } from './change.js';
import { inputChanges, outputChanges } from './schema-changes.js';

/** One difference between two contracts. */
export interface McpContractChange {
  /** What has changed, such as `tool find_orders`, or `server`. */
  entry: string;
  /** Whether a client that relies on the earlier contract may fail. If in doubt, it is `true`. */
  breaking: boolean;
  message: string;
}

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
    if (later) added.delete(later);
    const advice = noun === 'tool' ? ` If it was renamed, add ${shown(name)} to "aliases".` : '';
    const removal = breaking(`It is removed.${advice}`);
    return at(`${noun} ${name}`, later ? entryChanges(earlier, later, key) : [removal]);
  });
  const isNew = [compatible('It is new.')];
  return [...changes, ...[...added].flatMap((entry) => at(`${noun} ${nameOf(entry)}`, isNew))];
}

function entryChanges(before: McpContractEntry, after: McpContractEntry, key: string): Change[] {
  const partsOf = (entry: McpContractEntry): { input: unknown; rest: JsonObject } => {
    // A prompt's `arguments` only repeat its input, and the toolset in `_meta` repeats `toolset`.
    const { inputSchema, checkedInputSchema, arguments: _arguments, _meta, ...members } = entry;
    const { [TOOLSET_META]: _toolset, ...meta } = isObject(_meta) ? _meta : {};
    if (Object.keys(meta).length > 0) members._meta = meta;
    // In a rename the two names change places, so neither is an alias that came or went.
    const aliases = entry.aliases?.filter((alias) => alias !== before[key] && alias !== after[key]);
    const rest = { ...members, aliases, [key]: undefined };
    return { input: checkedInputSchema ?? inputSchema, rest };
  };
  const [earlier, later] = [partsOf(before), partsOf(after)];
  const rename = `It is renamed to ${shown(after[key])}, and its old name is an alias.`;
  return [
    ...(before[key] === after[key] ? [] : [compatible(rename)]),
    ...inputChanges(earlier.input, later.input),
    ...memberChanges(earlier.rest, later.rest),
  ];
}

function toolsetsOf(contract: McpContract): string[] {
  const entries = SECTIONS.flatMap(({ field }) => contract[field]);
  return [...new Set(entries.flatMap(({ toolset }) => toolset ?? []))];
}

function at(entry: string, changes: readonly Change[]): McpContractChange[] {
  return changes.map((change) => ({ entry, ...change }));
}

/** Gives the changes of one member. Called only if the two values differ. */
type MemberComparer = (before: unknown, after: unknown, member: string) => Change[];

const wording: MemberComparer = (_before, _after, member) => [
  compatible(`Its "${member}" has changed.`),
];

const plain =
  (breaks: (before: unknown, after: unknown) => boolean): MemberComparer =>
  (before, after, member) => [
    { breaking: breaks(before, after), message: `Its ${transition(member, before, after)}.` },
  ];

/** The stand-in for a result beyond the budget is judged apart from the tool's own output. */
const output: MemberComparer = (before, after) => {
  const [earlier, later] = [withoutLeftOut(before), withoutLeftOut(after)];
  const changes = outputChanges(earlier ?? before, later ?? after, 'output');
  if (!before || !after || !earlier === !later) return changes;
  const budget = later
    ? breaking('Its output is left out when it is too large.')
    : compatible('Its output is never left out.');
  return [...changes, budget];
};

const unknown: MemberComparer = (before, after, member) => [
  breaking(`Its ${transition(member, before, after)}, which can't be judged.`),
];

/** A list of names, of which either a gained or a lost one breaks clients. */
const names =
  (noun: string, breaksWhen: 'gained' | 'lost'): MemberComparer =>
  (before, after) => {
    const only = (list: unknown, other: unknown, how: string): Change[] =>
      arrayOrEmpty(list)
        .filter((name) => !arrayOrEmpty(other).includes(name))
        .map((name) => ({
          breaking: how === breaksWhen,
          message: `It has ${how} the ${noun} ${shown(name)}.`,
        }));
    return [...only(after, before, 'gained'), ...only(before, after, 'lost')];
  };

const restriction =
  (imposed: string, lifted: string): MemberComparer =>
  (_before, after) => [after ? breaking(imposed) : compatible(lifted)];

/** What hosts rely on when they let a tool run unasked. The defaults are the specification's. */
const ASSURANCES: Readonly<Record<string, (hints: JsonObject) => boolean>> = {
  'read-only': ({ readOnlyHint }) => readOnlyHint === true,
  'non-destructive': (hints) => hints.readOnlyHint === true || hints.destructiveHint === false,
  idempotent: (hints) => hints.readOnlyHint === true || hints.idempotentHint === true,
  'confined to a closed world': ({ openWorldHint }) => openWorldHint === false,
};

const annotations: MemberComparer = (before, after, member) => {
  const has = (hints: unknown): string[] =>
    Object.entries(ASSURANCES).flatMap(([name, test]) =>
      isObject(hints) && test(hints) ? [name] : [],
    );
  const lost = has(before).find((name) => !has(after).includes(name));
  return lost ? [breaking(`It is no longer ${lost}.`)] : wording(before, after, member);
};

/** What a change to each member of an entry, or of the server, means for a client. */
const JUDGES = new Map<string, MemberComparer>(
  Object.entries({
    title: wording,
    description: wording,
    instructions: wording,
    icons: wording,
    websiteUrl: wording,
    // These two are a skill's description and its files.
    frontmatter: wording,
    resources: wording,
    version: plain(() => false),
    name: plain(() => false),
    path: plain(() => true),
    mimeType: plain((before) => before !== undefined),
    toolset: plain((_before, after) => after !== undefined),
    task: plain((_before, after) => after === 'required'),
    // A tool's interface adds to it, unless it changes who may call the tool.
    ui: plain((before, after) => !isSame(visibilityOf(before), visibilityOf(after))),
    annotations,
    scopes: names('required scope', 'gained'),
    aliases: names('alias', 'lost'),
    eras: names('era', 'lost'),
    delivery: names('way of delivery', 'lost'),
    defaultToolsets: (before, after, member) =>
      (before && after ? names('default toolset', 'lost') : plain(() => !before))(
        before,
        after,
        member,
      ),
    hidden: restriction('It has become hidden from some callers.', 'It is no longer hidden.'),
    needsToken: restriction('It has begun to need a token.', 'It no longer needs a token.'),
    serverless: restriction('It has stopped offering streams.', 'It has begun to offer streams.'),
    outputSchema: output,
    payloadSchema: (before, after) => outputChanges(before, after, 'payload'),
  } satisfies Record<string, MemberComparer>),
);

/** A member that has no judge counts as breaking. */
function memberChanges(before: JsonObject, after: JsonObject): Change[] {
  return Object.keys({ ...before, ...after })
    .filter((member) => !isSame(before[member], after[member]))
    .flatMap((member) => (JUDGES.get(member) ?? unknown)(before[member], after[member], member));
}

function visibilityOf(ui: unknown): string[] {
  return arrayOrEmpty(memberOf(ui, 'visibility') ?? ['app', 'model'])
    .map(String)
    .sort();
}
