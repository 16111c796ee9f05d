import { TOOLSET_META } from '../../core/catalog/entry.js';
import { withoutLeftOut } from '../../core/catalog/left-out-result.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { orUndefined, withErrorPrefix } from '../../core/protocol/rules.js';
import { memberOf } from '../../core/schema/json-schema/subschemas.js';
import { arrayOrEmpty } from '../../core/schema/json-types.js';
import { assertContract, type McpContract, type McpContractEntry, SECTIONS } from './contract.js';
import { type Gap, gapsBetween, isSame, shown, transition } from './schema-gaps.js';

/** The members that only describe. The last two are a skill's description and its files. */
const WORDING =
  /^(title|description|instructions|icons|websiteUrl|annotations|frontmatter|resources)$/;

type Change = Omit<McpContractChange, 'entry'>;
const breaking = (message: string): Change => ({ breaking: true, message });
const compatible = (message: string): Change => ({ breaking: false, message });

/** Which gaps of a schema are breaking. Each place is reported by the first rule that it meets. */
type Rule = readonly ['narrowed' | 'widened', readonly Gap['kind'][], typeof breaking];

/** A client sends an input, so the later schema must take all that the earlier did. */
const INPUT_RULES: readonly Rule[] = [
  ['narrowed', ['refused', 'undeclared', 'default', 'unknown'], breaking],
  ['widened', ['refused', 'undeclared'], compatible],
];

/** A client reads an output, so the later schema must keep each field and promise no less. */
const OUTPUT_RULES: readonly Rule[] = [
  ['narrowed', ['undeclared'], breaking],
  ['widened', ['refused', 'unknown'], breaking],
  ['widened', ['undeclared'], compatible],
  ['narrowed', ['refused'], compatible],
];

const RESTRICTIONS = new Map<string, readonly [imposed: string, lifted: string]>([
  ['hidden', ['It has become hidden from some callers.', 'It is no longer hidden.']],
  ['needsToken', ['It has begun to need a token.', 'It no longer needs a token.']],
  ['serverless', ['It has stopped offering streams.', 'It has begun to offer streams.']],
]);

const NO_ARGUMENTS = { type: 'object', properties: {} };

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
    ...SECTIONS.flatMap(({ field, noun, key }) =>
      sectionChanges(noun, key, before[field], after[field]),
    ),
  ];
}

function sectionChanges(
  noun: string,
  key: string,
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
    return { input: checkedInputSchema ?? inputSchema ?? NO_ARGUMENTS, rest };
  };
  const [earlier, later] = [partsOf(before), partsOf(after)];
  const rename = `It is renamed to ${shown(after[key])}, and its old name is an alias.`;
  return [
    ...(before[key] === after[key] ? [] : [compatible(rename)]),
    ...schemaChanges(earlier.input, later.input, 'input'),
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

function memberChanges(before: JsonObject, after: JsonObject): Change[] {
  return Object.keys({ ...before, ...after })
    .filter((member) => !isSame(before[member], after[member]))
    .flatMap((member) => judge(member, before[member], after[member]));
}

/** Says what it means for a client that a member of an entry, or of the server, has changed. */
function judge(member: string, before: unknown, after: unknown): Change | Change[] {
  const breakingIf = (condition: boolean, remark = ''): Change => ({
    breaking: condition,
    message: `Its ${transition(member, before, after)}${remark}.`,
  });
  switch (member) {
    case 'name':
    case 'version':
      return breakingIf(false);
    case 'path':
      return breakingIf(true);
    case 'mimeType':
      return breakingIf(before !== undefined);
    case 'toolset':
      return breakingIf(after !== undefined);
    case 'task':
      return breakingIf(after === 'required');
    case 'ui':
      // A tool's interface adds to it, unless it changes who may call the tool.
      return breakingIf(!isSame(visibilityOf(before), visibilityOf(after)));
    case 'scopes':
      return listChanges(before, after, 'required scope', 'gained');
    case 'aliases':
      return listChanges(before, after, 'alias');
    case 'eras':
      return listChanges(before, after, 'era');
    case 'delivery':
      return listChanges(before, after, 'way of delivery');
    case 'defaultToolsets':
      return before && after ? listChanges(before, after, 'default toolset') : breakingIf(!before);
    case 'outputSchema':
      return resultChanges(before, after);
    case 'payloadSchema':
      return schemaChanges(before, after, 'payload');
  }
  const restriction = RESTRICTIONS.get(member);
  if (restriction) return after ? breaking(restriction[0]) : compatible(restriction[1]);
  const lost = member === 'annotations' && lostAssurance(before, after);
  if (lost) return breaking(`It is no longer ${lost}.`);
  if (WORDING.test(member)) return compatible(`Its "${member}" has changed.`);
  return breakingIf(true, ", which can't be judged");
}

/** For a list of names, of which either a gained or a lost one breaks clients. */
function listChanges(before: unknown, after: unknown, noun: string, breaksWhen = 'lost'): Change[] {
  const only = (list: unknown, other: unknown, how: string): Change[] =>
    arrayOrEmpty(list)
      .filter((name) => !arrayOrEmpty(other).includes(name))
      .map((name) => ({
        breaking: how === breaksWhen,
        message: `It has ${how} the ${noun} ${shown(name)}.`,
      }));
  return [...only(after, before, 'gained'), ...only(before, after, 'lost')];
}

/** The stand-in for a result beyond the budget is judged apart from the tool's own output. */
function resultChanges(before: unknown, after: unknown): Change[] {
  const [earlier, later] = [withoutLeftOut(before), withoutLeftOut(after)];
  const changes = schemaChanges(earlier ?? before, later ?? after, 'output');
  if (!before || !after || !earlier === !later) return changes;
  if (later) return [...changes, breaking('Its output is left out when it is too large.')];
  return [...changes, compatible('Its output is never left out.')];
}

/** Hosts rely on these when they let a tool run unasked. The defaults are the specification's. */
function lostAssurance(before: unknown, after: unknown): string | undefined {
  const assurancesOf = (annotations: unknown): Record<string, boolean> => {
    const hints = isObject(annotations) ? annotations : {};
    return {
      'read-only': hints.readOnlyHint === true,
      'non-destructive': hints.readOnlyHint === true || hints.destructiveHint === false,
      idempotent: hints.readOnlyHint === true || hints.idempotentHint === true,
      'confined to a closed world': hints.openWorldHint === false,
    };
  };
  const [earlier, later] = [assurancesOf(before), assurancesOf(after)];
  return Object.keys(earlier).find((name) => earlier[name] && !later[name]);
}

function visibilityOf(ui: unknown): string[] {
  const callers = arrayOrEmpty(memberOf(ui, 'visibility') ?? ['app', 'model']);
  return callers.map(String).sort();
}

function schemaChanges(before: unknown, after: unknown, noun: string): Change[] {
  if (before === undefined) return [compatible(`Its ${noun} has gained a schema.`)];
  if (after === undefined) return [breaking(`Its ${noun} has lost its schema.`)];
  if (isSame(before, after)) return [];
  // The comparison throws for a schema that is not valid, as an edited file may hold.
  const gaps =
    isObject(before) &&
    isObject(after) &&
    orUndefined(() => ({
      narrowed: gapsBetween(before, after),
      widened: gapsBetween(after, before),
    }));
  if (!gaps) return [breaking(`Its ${noun} has changed in a way that can't be judged.`)];
  const changes = new Map<string, Change>();
  const reported = new Set<string>();
  for (const [direction, kinds, verdict] of noun === 'input' ? INPUT_RULES : OUTPUT_RULES) {
    const isDue = ({ kind, path }: Gap): boolean => kinds.includes(kind) && !reported.has(path);
    for (const gap of gaps[direction].filter(isDue)) {
      const message = `${subjectOf(gap.path, noun)} ${gap[direction] ?? gap.narrowed}.`;
      changes.set(message, verdict(message));
      reported.add(gap.path);
    }
  }
  if (changes.size > 0) return [...changes.values()];
  return [compatible(`Its ${noun} is described differently, and has the same values.`)];
}

function subjectOf(path: string, noun: string): string {
  const part = noun === 'input' ? 'argument' : `${noun} field`;
  if (path === '*') return `Any undeclared ${part}`;
  return path ? `The ${part} ${JSON.stringify(path)}` : `The ${noun}`;
}
