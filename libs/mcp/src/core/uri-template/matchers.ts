// Turns a template's parts into a graph of matchers without cycles.
import { ESCAPED, normalize } from './escapes.js';
import { type Capture, END_OF_URI, type FoundValue, type Matcher } from './scan.js';
import type { Expression, TemplatePart, Variable } from './syntax.js';

const RESERVED = ":/?#[]@!$&'()*+,;=";

/** The tables are cached, because thousands of templates use the same few. */
const knownStops = new Map<string, Capture['stops']>();

/** Says whether the variable of this name, if it has `*`, may hold pairs in place of a list. */
export type TakesPairs = (name: string) => boolean;

/** Gives the matchers that may be first. */
export function buildMatchers(parts: readonly TemplatePart[], takesPairs: TakesPairs): Matcher[] {
  return parts.reduceRight<Matcher[]>(
    (next, part, index) => {
      if (typeof part === 'string') return [{ openings: [part], next }];
      if (part.hasPairs) return [pairsMatcher(part, next, takesPairs), ...next];
      const delimiters = delimitersOf(part, parts.slice(0, index), parts.slice(index + 1));
      return valueMatchers(part, delimiters, next);
    },
    [END_OF_URI],
  );
}

function pairsMatcher(expression: Expression, next: Matcher[], takesPairs: TakesPairs): Matcher {
  const { operator, separator, variables, continuations = [] } = expression;
  const keyOf = ({ name }: Variable): string => normalize(name);
  const declared = new Map(variables.map((variable) => [keyOf(variable), variable]));
  const collectors = variables.filter(({ explode, name }) => explode && takesPairs(name));

  function read(text: string): FoundValue[] {
    const byKey = new Map<string, string[]>();
    for (const pair of text.slice(1).split(separator)) {
      const [key = ''] = pair.split('=', 1);
      const texts = byKey.get(key) ?? [];
      texts.push(pair.slice(key.length + 1));
      if (key !== '') byKey.set(key, texts);
    }
    // RFC 6570 expands a map in `{?filters*}` to its own pairs, without the variable's name.
    const collector = collectors.find((variable) => !byKey.has(keyOf(variable)));
    const found: FoundValue[] = [];
    const others = new Map<string, string | string[]>();
    for (const [key, texts] of byKey) {
      const variable = declared.get(key);
      if (variable) found.push([variable, valueOf(variable, texts)]);
      else if (collector) {
        const value = valueOf({ ...collector, explode: texts.length > 1 }, texts);
        others.set(decode(collector, key), value);
      }
    }
    return collector && others.size > 0 ? [...found, [collector, toObject(others)]] : found;
  }

  const stops = stopsOf(operator === ';' ? '/?#' : '#', `${separator}=`);
  return {
    // Without `a`, `{?a}{&b}` expands to `&b=1`, with no question mark.
    openings: [operator, ...continuations.map((variable) => `&${keyOf(variable)}=`)],
    capture: { stops, mayBeEmpty: true, read },
    eager: true,
    next,
  };
}

/** The characters that end a value, even as people type it. */
function delimitersOf(
  expression: Expression,
  before: readonly TemplatePart[],
  after: readonly TemplatePart[],
): string {
  if (expression.isReserved) {
    // `{+path}` leaves the query and the fragment to the expressions that ask for them.
    const operators = after.map((part) => (typeof part === 'string' ? '' : part.operator));
    return operators.filter((operator) => operator === '?' || operator === '#').join('');
  }
  const inQuery = before.some((part) => typeof part === 'string' && part.includes('?'));
  return inQuery ? '/?#&' : '/?#';
}

/** Any variable may be absent, so each has two matchers: as the first value, and as a later one. */
function valueMatchers(expression: Expression, delimiters: string, next: Matcher[]): Matcher[] {
  const { separator, variables, isReserved } = expression;

  function matcher(variable: Variable, opening: string, following: readonly Matcher[]): Matcher {
    const { explode, maxLength } = variable;
    const read = (text: string): FoundValue[] => {
      const value = text.slice(opening.length);
      return [[variable, valueOf(variable, explode ? value.split(separator) : [value])]];
    };
    const stops = stopsOf(delimiters, explode ? separator : '', isReserved);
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
    first.unshift(matcher(variable, expression.opening, following));
    following = [matcher(variable, separator, following), ...following];
  }
  return expression.opening ? [...first, ...next] : first;
}

/** All the texts for a variable that has `*`, and otherwise the first. */
function valueOf(variable: Variable, texts: readonly string[]): string | string[] {
  if (variable.explode) return texts.map((text) => decode(variable, text));
  return decode(variable, texts[0] ?? '');
}

// `__proto__` is dropped, because code that copies the result by assignment would otherwise change
// a prototype.
export function toObject<Value>(members: Map<string, Value>): Record<string, Value> {
  members.delete('__proto__');
  return Object.fromEntries(members);
}

function decode({ name }: Variable, text: string): string {
  try {
    return text.includes('%') ? decodeURIComponent(text) : text;
  } catch {
    throw new URIError(`The value of "${name}" has a broken percent escape.`);
  }
}

/**
 * @param delimiters end the value in either mode.
 * @param separators stand within the value, between its items or pairs.
 * @param reserved says that an expander leaves reserved characters as they are, as in `{+path}`.
 */
function stopsOf(delimiters: string, separators: string, reserved = false): Capture['stops'] {
  const key = `${delimiters} ${separators} ${reserved}`;
  const known = knownStops.get(key);
  if (known) return known;
  const [strict, lenient] = [new Uint8Array(2 * ESCAPED), new Uint8Array(2 * ESCAPED)];
  for (const code of Buffer.from(delimiters)) strict[code] = lenient[code] = 1;
  for (const code of Buffer.from(reserved ? `${RESERVED}%` : RESERVED)) {
    strict[reserved ? ESCAPED + code : code] = 1;
  }
  for (const code of Buffer.from(separators)) strict[code] = lenient[code] = 0;
  knownStops.set(key, { strict, lenient });
  return { strict, lenient };
}
