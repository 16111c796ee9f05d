import { isObject, type JsonObject } from '../../../core/protocol/json.js';
import { breaking, type Change, compatible, isSame, shown, transition } from './change.js';
import { type Gap, gapsBetween } from './schema-gaps.js';
import { SchemaNode } from './schema-node.js';

/** How the sentences name a schema, and one of its properties. */
interface Nouns {
  readonly whole: string;
  readonly part: string;
}

/** What the later schema takes less of than the earlier, and what it takes more of. */
interface Difference {
  readonly narrowed: readonly Gap[];
  readonly widened: readonly Gap[];
}

const INPUT: Nouns = { whole: 'input', part: 'argument' };
const NO_ARGUMENTS = { type: 'object', properties: {} };

/** A client sends an input, so the later schema must take all that the earlier did. */
export function inputChanges(
  before: unknown = NO_ARGUMENTS,
  after: unknown = NO_ARGUMENTS,
): Change[] {
  return changesOf(before, after, INPUT, ({ narrowed, widened }) => [
    ...narrowed.map((gap) => breaking(narrowing(gap, INPUT))),
    ...widened
      .filter((gap) => isUnreported(gap, narrowed))
      .map((gap) => compatible(widening(gap, INPUT))),
  ]);
}

/** A client reads an output, so the later schema must keep each field and promise no less. */
export function outputChanges(before: unknown, after: unknown, whole: string): Change[] {
  if (before === undefined) return [compatible(`Its ${whole} has gained a schema.`)];
  if (after === undefined) return [breaking(`Its ${whole} has lost its schema.`)];
  const nouns = { whole, part: `${whole} field` };
  return changesOf(before, after, nouns, ({ narrowed, widened }) => {
    const broken = widened.filter(({ kind }) => kind !== 'undeclared' && kind !== 'default');
    const lost = narrowed.filter(({ kind }) => kind === 'undeclared');
    const isNewField = (gap: Gap): boolean => gap.kind === 'required' && !gap.isDeclared;
    const isLostField = ({ path }: Gap): boolean => lost.some((gap) => gap.path === path);
    return [
      ...lost.map((gap) => breaking(narrowing(gap, nouns))),
      ...broken.filter((gap) => !isLostField(gap)).map((gap) => breaking(widening(gap, nouns))),
      ...widened
        .filter(({ kind }) => kind === 'undeclared')
        .map((gap) => compatible(widening(gap, nouns))),
      ...narrowed
        .filter((gap) => !isNewField(gap) && isUnreported(gap, [...broken, ...lost]))
        .map((gap) => compatible(narrowing(gap, nouns))),
    ];
  });
}

function changesOf(
  before: unknown,
  after: unknown,
  { whole }: Nouns,
  judge: (difference: Difference) => Change[],
): Change[] {
  if (isSame(before, after)) return [];
  const difference = isObject(before) && isObject(after) && differenceOf(before, after);
  if (!difference) return [breaking(`Its ${whole} has changed in a way that can't be judged.`)];
  const changes = [...new Map(judge(difference).map((each) => [each.message, each])).values()];
  if (changes.length > 0) return changes;
  return [compatible(`Its ${whole} is described differently, and has the same values.`)];
}

function differenceOf(before: JsonObject, after: JsonObject): Difference | undefined {
  try {
    const [earlier, later] = [SchemaNode.of(before), SchemaNode.of(after)];
    return { narrowed: gapsBetween(earlier, later), widened: gapsBetween(later, earlier) };
  } catch {
    // An edited file may hold a schema that is not valid, and a valid one may be too intricate.
    return undefined;
  }
}

/** A path that has a breaking change is not reported again for the opposite direction. */
function isUnreported({ kind, path }: Gap, breaks: readonly Gap[]): boolean {
  return kind !== 'unknown' && kind !== 'default' && !breaks.some((gap) => gap.path === path);
}

/** Words a gap from the earlier schema to the later. */
function narrowing(gap: Gap, nouns: Nouns): string {
  const subject = subjectOf(gap, nouns);
  switch (gap.kind) {
    case 'keyword':
      return `${subject} is narrowed: ${transition(gap.keyword, gap.own, gap.other)}.`;
    case 'default':
      return `${subject} has another default: ${transition('default', gap.own, gap.other)}.`;
    case 'values':
      return `${subject} can no longer be ${gap.values.map(shown).join(' or ')}.`;
    case 'required':
      return `${subject} ${gap.isDeclared ? 'has become' : 'is new, and'} required.`;
    case 'undeclared':
      return `${subject} is removed.`;
    case 'forbidden':
      return `${subject} is no longer allowed.`;
    case 'unknown':
      return `${subject} has changed in a way that can't be judged.`;
  }
}

/** Words a gap from the later schema to the earlier. */
function widening(gap: Gap, nouns: Nouns): string {
  const subject = subjectOf(gap, nouns);
  switch (gap.kind) {
    case 'keyword':
      return `${subject} is widened: ${transition(gap.keyword, gap.other, gap.own)}.`;
    case 'values':
      return `${subject} can also be ${gap.values.map(shown).join(' or ')}.`;
    case 'required':
      return `${subject} has become optional.`;
    case 'undeclared':
      return `${subject} is new.`;
    case 'forbidden':
      return `${subject} has become allowed.`;
    default:
      return narrowing(gap, nouns);
  }
}

function subjectOf({ path }: Gap, { whole, part }: Nouns): string {
  if (path === '*') return `Any undeclared ${part}`;
  return path ? `The ${part} ${JSON.stringify(path)}` : `The ${whole}`;
}
