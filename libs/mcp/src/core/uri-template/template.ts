import { isObject } from '../protocol/json.js';
import { normalize } from './escapes.js';
import { buildMatchers, type TakesPairs, toObject } from './matchers.js';
import { type FoundValue, Scan, type UriValue } from './scan.js';
import { parseParts, type TemplatePart, type Variable } from './syntax.js';

export type UriVariables = Record<string, UriValue>;

/** An RFC 6570 template, read backwards: from a URI to its variables. */
export interface UriTemplate {
  readonly text: string;
  readonly parts: readonly TemplatePart[];
  /** The variables' names, each once, in order. */
  readonly variables: readonly string[];
  /**
   * Equal for templates that no URI tells apart: those that differ only in their variables' names,
   * or in which query variables they take.
   */
  readonly shape: string;
  /**
   * The decoded variables, or `undefined` if the URI doesn't match. Takes time linear in the URI.
   *
   * `{id}` and `{+path}` need at least one character; any other expression may be absent, and is
   * then left out. Pairs come in any order, and undeclared ones are dropped, unless a
   * variable such as `{?filters*}` takes them.
   *
   * @throws URIError if the URI matches but a value has a broken percent escape.
   */
  match(uri: string): UriVariables | undefined;
}

/** Throws an error that says what to change if the template is malformed. */
export function parseTemplate(text: string, takesPairs: TakesPairs = () => true): UriTemplate {
  const parts = parseParts(text);
  const variables = parts.flatMap((part) => (typeof part === 'string' ? [] : part.variables));
  const prefix = typeof parts[0] === 'string' ? parts[0] : '';
  const matchers = buildMatchers(parts, takesPairs);

  return {
    text,
    parts,
    variables: [...new Set(variables.map(({ name }) => name))],
    shape: parts.map(shapeOf).join(''),
    match(uri) {
      const normal = normalize(uri);
      if (!normal.startsWith(prefix)) return undefined;
      // The strict scan runs first, so that leniency never changes how a properly expanded URI is
      // read.
      const found =
        new Scan(normal, 'strict').values(matchers) ?? new Scan(normal, 'lenient').values(matchers);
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
