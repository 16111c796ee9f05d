import { isObject } from '../../../core/protocol/json.js';
import { breaking, type Change, compatible, isSame } from './change.js';
import { type Gap, gapsBetween } from './schema-gaps.js';

type Direction = 'narrowed' | 'widened';

/** Says that the gaps of these kinds, in this direction, are breaking or compatible. */
type Rule = readonly [Direction, readonly Gap['kind'][], (message: string) => Change];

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

const NO_ARGUMENTS = { type: 'object', properties: {} };

export function inputChanges(before: unknown, after: unknown): Change[] {
  return changesOf(before ?? NO_ARGUMENTS, after ?? NO_ARGUMENTS, 'input', INPUT_RULES);
}

export function outputChanges(before: unknown, after: unknown, noun: string): Change[] {
  if (before === undefined) return [compatible(`Its ${noun} has gained a schema.`)];
  if (after === undefined) return [breaking(`Its ${noun} has lost its schema.`)];
  return changesOf(before, after, noun, OUTPUT_RULES);
}

/** Each place in the schema is reported by the first rule that has something to say of it. */
function changesOf(
  before: unknown,
  after: unknown,
  noun: string,
  rules: readonly Rule[],
): Change[] {
  if (isSame(before, after)) return [];
  const gaps = gapsEachWay(before, after);
  if (!gaps) return [breaking(`Its ${noun} has changed in a way that can't be judged.`)];
  const changes = new Map<string, Change>();
  const reported = new Set<string>();
  for (const [direction, kinds, verdict] of rules) {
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

/** Gives nothing for a schema that is not valid, as an edited file may hold. */
function gapsEachWay(before: unknown, after: unknown): Record<Direction, Gap[]> | undefined {
  if (!isObject(before) || !isObject(after)) return undefined;
  try {
    return { narrowed: gapsBetween(before, after), widened: gapsBetween(after, before) };
  } catch {
    return undefined;
  }
}

function subjectOf(path: string, noun: string): string {
  const part = noun === 'input' ? 'argument' : `${noun} field`;
  if (path === '*') return `Any undeclared ${part}`;
  return path ? `The ${part} ${JSON.stringify(path)}` : `The ${noun}`;
}
