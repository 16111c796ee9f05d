import { ESCAPED, normalize } from './escapes.js';
import {
  hasPairs,
  isRequired,
  isReserved,
  type Expression,
  type TemplatePart,
  type Variable,
} from './syntax.js';

/**
 * `strict` accepts only what RFC 6570 expansion produces. `lenient` also accepts what people type.
 */
export type Mode = 'strict' | 'lenient';

/** For each mode, marks the symbols that a value can't hold. */
export type Stops = Record<Mode, Uint8Array>;

const RESERVED = ":/?#[]@!$&'()*+,;=";

/** The tables are cached, because thousands of templates use the same few. */
const shared = new Map<string, Stops>();

/** One value of a variable, one item of its list, or with a `key` one of its pairs; still escaped. */
export type RawValue = [variable: Variable, text: string, key?: string];

/** Says whether the variable of this name, if it has `*`, may hold pairs in place of a list. */
export type TakesPairs = (name: string) => boolean;

/**
 * Matches a stretch of a URI: one of some fixed openings, and then free text if it has a capture.
 */
export interface Matcher {
  openings: readonly string[];
  capture?: Capture;
  /** Whether it starts as early as it can. Otherwise the previous matcher takes all that it can. */
  eager?: boolean;
  /** The matchers that may come next, the preferred one first. */
  next: readonly Matcher[];
}

export interface Capture {
  stops: Stops;
  mayBeEmpty: boolean;
  maxLength?: number;
  /** Reads the whole text that the matcher took, its opening included. */
  read: (text: string) => RawValue[];
}

export const END_OF_URI: Matcher = { openings: [], next: [] };

/**
 * Turns a template's parts into a graph without cycles, and returns the matchers that may be first.
 */
export function buildMatchers(
  parts: readonly TemplatePart[],
  takesPairs: TakesPairs,
): readonly Matcher[] {
  return groupPairs(parts).reduceRight<readonly Matcher[]>(
    (next, group, index, groups) => {
      if (typeof group === 'string') return [{ openings: [group], next }];
      if (Array.isArray(group)) return [pairsMatcher(group, next, takesPairs), ...next];
      const stops = lenientStops(group, groups.slice(0, index), groups.slice(index + 1).flat());
      return valueMatchers(group, stops, next);
    },
    [END_OF_URI],
  );
}

type Pairs = [Expression, ...Expression[]];

/** Joins `{?a}{&b}`, and `{;a}{;b}`, so that their pairs may come in any order. */
export function groupPairs(parts: readonly TemplatePart[]): (TemplatePart | Pairs)[] {
  const groups: (TemplatePart | Pairs)[] = [];
  for (const part of parts) {
    const last = groups.at(-1);
    if (typeof part === 'string' || !hasPairs(part)) groups.push(part);
    else if (Array.isArray(last) && part.operator === pairSeparator(last)) last.push(part);
    else groups.push([part]);
  }
  return groups;
}

function pairSeparator([{ operator }]: Pairs): string {
  return operator === ';' ? ';' : '&';
}

function pairsMatcher(group: Pairs, next: readonly Matcher[], takesPairs: TakesPairs): Matcher {
  const [{ operator }, ...rest] = group;
  const separator = pairSeparator(group);
  const keyOf = ({ name }: Variable): string => normalize(name);
  const declared = new Map(group.flatMap(({ variables }) => variables).map((v) => [keyOf(v), v]));
  // Without `a`, `{?a}{&b}` expands to `&b=1`, with no question mark.
  const continuations = operator === '?' ? rest.flatMap(({ variables }) => variables) : [];
  const collectors = [...declared.values()].filter(
    ({ explode, name }) => explode && takesPairs(name),
  );

  function read(text: string): RawValue[] {
    const others: [key: string, value: string][] = [];
    const rawValues: RawValue[] = [];
    const seen = new Set<Variable>();
    for (const pair of text.slice(1).split(separator)) {
      const equals = pair.indexOf('=');
      const [key, value] =
        equals < 0 ? [pair, ''] : [pair.slice(0, equals), pair.slice(equals + 1)];
      const variable = declared.get(key);
      if (!variable && key !== '') others.push([key, value]);
      if (!variable || seen.has(variable)) continue;
      if (!variable.explode) seen.add(variable);
      rawValues.push([variable, value]);
    }
    // RFC 6570 expands a map in `{?filters*}` to its own pairs, without the variable's name.
    const collector = collectors.find((each) => !rawValues.some(([variable]) => variable === each));
    if (!collector) return rawValues;
    return rawValues.concat(others.map(([key, value]): RawValue => [collector, value, key]));
  }

  const stops = stopsOf(operator === ';' ? '/?#' : '#', `${separator}=`, false);
  return {
    openings: [operator, ...continuations.map((variable) => `&${keyOf(variable)}=`)],
    capture: { stops, mayBeEmpty: true, read },
    eager: true,
    next,
  };
}

function lenientStops(
  expression: Expression,
  before: readonly (TemplatePart | Pairs)[],
  after: readonly TemplatePart[],
): string {
  if (isReserved(expression)) {
    // `{+path}` leaves the query and the fragment to the expressions that ask for them.
    const operators = after.map((part) => (typeof part === 'string' ? '' : part.operator));
    return operators.filter((operator) => operator === '?' || operator === '#').join('');
  }
  const inQuery = before.some((part) => typeof part === 'string' && part.includes('?'));
  return inQuery ? '/?#&' : '/?#';
}

/** Any variable may be absent, so each has two matchers: as the first value, and as a later one. */
function valueMatchers(
  expression: Expression,
  lenient: string,
  next: readonly Matcher[],
): Matcher[] {
  const { operator, variables } = expression;
  const required = isRequired(expression);
  const separator = operator === '.' || operator === '/' ? operator : ',';

  function matcher(variable: Variable, opening: string, following: readonly Matcher[]): Matcher {
    const { explode, maxLength } = variable;
    const read = (text: string): RawValue[] => {
      const value = text.slice(opening.length);
      return (explode ? value.split(separator) : [value]).map((item) => [variable, item]);
    };
    const stops = stopsOf(lenient, explode ? separator : '', isReserved(expression));
    return {
      openings: [opening],
      capture: { stops, mayBeEmpty: opening !== '', maxLength, read },
      eager: opening === '#' || (explode && opening !== ''),
      next: following,
    };
  }

  const first: Matcher[] = [];
  let following = next;
  for (const variable of variables.toReversed()) {
    const later = matcher(variable, separator, following);
    first.unshift(
      operator === separator ? later : matcher(variable, required ? '' : operator, following),
    );
    following = [later, ...following];
  }
  return required ? first : [...first, ...next];
}

/**
 * @param delimiters end the value in either mode.
 * @param separators stand within the value, between its items or pairs.
 * @param reserved says that an expander leaves reserved characters as they are, as in `{+path}`.
 */
function stopsOf(delimiters: string, separators: string, reserved: boolean): Stops {
  const key = `${delimiters} ${separators} ${reserved}`;
  let stops = shared.get(key);
  if (!stops) {
    const lenient = new Uint8Array(2 * ESCAPED);
    for (const code of codesOf(delimiters)) lenient[code] = 1;
    const strict = lenient.slice();
    for (const code of codesOf(reserved ? `${RESERVED}%` : RESERVED)) {
      strict[reserved ? ESCAPED + code : code] = 1;
    }
    for (const code of codesOf(separators)) strict[code] = lenient[code] = 0;
    shared.set(key, (stops = { strict, lenient }));
  }
  return stops;
}

function codesOf(text: string): number[] {
  return Array.from(text, (character) => character.charCodeAt(0));
}
