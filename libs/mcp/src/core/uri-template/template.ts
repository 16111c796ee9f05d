import { isObject } from '../protocol/json.js';
import { type Matcher, scan, stopsOf } from './scan.js';
import { normalize, parseParts } from './syntax.js';
import type { Expression, TemplatePart, Variable } from './syntax.js';

/** A list, or the pairs of a query, for a variable that has `*`, and a string for any other. */
type UriValue = string | string[] | Record<string, string | string[]>;

type FoundValue = [Variable, UriValue];
type Matchers = readonly Matcher<FoundValue>[];

/** Says whether the variable of this name, if it has `*`, may hold pairs in place of a list. */
type TakesPairs = (name: string) => boolean;

export type UriVariables = Record<string, UriValue>;

/** An RFC 6570 template, read backwards: from a URI to its variables. */
export type UriTemplate = Readonly<ReturnType<typeof parseTemplate>>;

/** Throws an error that says what to change if the template is malformed. */
export function parseTemplate(text: string, takesPairs: TakesPairs = () => true) {
  const parts = parseParts(text);
  const variables = parts.flatMap((part) => (typeof part === 'string' ? [] : part.variables));
  const matchers = parts.reduceRight(
    (next, part, index) => {
      if (typeof part === 'string') return literalMatchers(part, next);
      if (part.hasPairs) return [...pairsMatchers(part, next, takesPairs), ...next];
      const delimiters = delimitersOf(part, parts.slice(0, index), parts.slice(index + 1));
      return valueMatchers(part, delimiters, next);
    },
    literalMatchers('', []),
  );

  return {
    text,
    parts,
    /** The variables' names, each once, in order. */
    variables: [...new Set(variables.map(({ name }) => name))],
    /**
     * Equal for templates that no URI tells apart: those that differ only in their variables' names,
     * or in which query variables they take.
     */
    shape: parts.map(shapeOf).join(''),
    /**
     * The decoded variables, or `undefined` if the URI doesn't match. Takes time linear in the URI.
     *
     * `{id}` and `{+path}` need at least one character; any other expression may be absent, and is
     * then left out. Pairs come in any order, and undeclared ones are dropped, unless a
     * variable such as `{?filters*}` takes them.
     *
     * @throws URIError if the URI matches but a value has a broken percent escape.
     */
    match(uri: string): UriVariables | undefined {
      const normal = normalize(uri);
      // The strict scan runs first, so that leniency never changes how a properly expanded URI is
      // read.
      const found = scan(normal, matchers, 'strict') ?? scan(normal, matchers, 'lenient');
      return found && variablesOf(found);
    },
  };
}

/** Gives nothing if a value is too long, or contradicts another. */
function variablesOf(found: readonly FoundValue[]): UriVariables | undefined {
  // A name may appear in several places, as in `{term:1}/{term}`. The longest value counts.
  const values = new Map<string, UriValue>();
  for (const [{ name }, value] of found) {
    const known = values.get(name);
    if (known === undefined || textOf(value).length > textOf(known).length) values.set(name, value);
  }
  const agrees = ([{ name, maxLength }, value]: FoundValue): boolean =>
    textOf(values.get(name), maxLength) === textOf(value);
  return found.every(agrees) ? toObject(values) : undefined;
}

/** A value as text, cut to `length`. RFC 6570 counts code points, each at most two code units. */
function textOf(value: UriValue | undefined, length?: number): string {
  const text = isObject(value) ? JSON.stringify(value) : String(value);
  if (length === undefined) return text;
  return Array.from(text.slice(0, 2 * length))
    .slice(0, length)
    .join('');
}

function shapeOf(part: TemplatePart): string {
  if (typeof part === 'string') return part;
  const modifier = ({ explode, maxLength }: Variable): string =>
    explode ? '*' : `${maxLength ?? ''}`;
  return `{${part.operator}${part.hasPairs ? '' : part.variables.map(modifier).join()}}`;
}

function literalMatchers(opening: string, next: Matchers): Matchers {
  return [{ opening, stops: stopsOf('', ''), maxLength: 0, eager: false, next, read: () => [] }];
}

function pairsMatchers(expression: Expression, next: Matchers, takesPairs: TakesPairs): Matchers {
  const { operator, separator, variables, continuations = [] } = expression;
  const keyOf = ({ name }: Variable): string => normalize(name);
  const declared = new Map(variables.map((variable) => [keyOf(variable), variable]));
  const collectors = variables.filter(({ explode, name }) => explode && takesPairs(name));

  function readPairs(text: string): FoundValue[] {
    const byKey = new Map<string, string[]>();
    for (const pair of text.split(separator)) {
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
  // Without `a`, `{?a}{&b}` expands to `&b=1`, with no question mark.
  return [operator, ...continuations.map((variable) => `&${keyOf(variable)}=`)].map((opening) => {
    const read = (rest: string): FoundValue[] => readPairs(opening.slice(1) + rest);
    return { opening, stops, maxLength: Infinity, eager: true, next, read };
  });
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
function valueMatchers(expression: Expression, delimiters: string, next: Matchers): Matchers {
  const { separator, variables, isReserved } = expression;

  function matcher(variable: Variable, opening: string, following: Matchers): Matchers[number] {
    const { explode, maxLength = Infinity } = variable;
    const stops = stopsOf(delimiters, explode ? separator : '', isReserved);
    const eager = opening === '#' || (explode && opening !== '');
    const read = (text: string): FoundValue[] => [
      [variable, valueOf(variable, explode ? text.split(separator) : [text])],
    ];
    return { opening, stops, maxLength, eager, next: following, read };
  }

  let first: Matchers = [];
  let following = next;
  for (const variable of variables.toReversed()) {
    first = [matcher(variable, expression.opening, following), ...first];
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
function toObject<Value>(members: Map<string, Value>): Record<string, Value> {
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
