// What a change to each member of an entry, or of the server, means for a client.
import { withoutLeftOut } from '../../../core/catalog/left-out-result.js';
import { isObject, type JsonObject } from '../../../core/protocol/json.js';
import { memberOf } from '../../../core/schema/json-schema/subschemas.js';
import { arrayOrEmpty } from '../../../core/schema/json-types.js';
import { breaking, type Change, compatible, isSame, shown, transition } from './change.js';
import { outputChanges } from './schema-changes.js';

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
export function memberChanges(before: JsonObject, after: JsonObject): Change[] {
  return Object.keys({ ...before, ...after })
    .filter((member) => !isSame(before[member], after[member]))
    .flatMap((member) => (JUDGES.get(member) ?? unknown)(before[member], after[member], member));
}

function visibilityOf(ui: unknown): string[] {
  return arrayOrEmpty(memberOf(ui, 'visibility') ?? ['app', 'model'])
    .map(String)
    .sort();
}
