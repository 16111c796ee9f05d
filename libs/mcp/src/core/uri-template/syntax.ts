import { withErrorPrefix } from '../protocol/rules.js';

const NAME_PART = /^(?:\w|%[\da-f]{2})+$/i;
const PREFIX_LENGTH = /^[1-9]\d{0,3}$/;
const TAIL = '%[89ab][\\da-f]';

/** An escaped space, or one well-formed UTF-8 sequence beyond ASCII (the table of RFC 3629). */
const ESCAPED_TEXT = new RegExp(
  [
    '%20',
    `%(?:c[2-9a-f]|d[\\da-f])${TAIL}`,
    `(?:%e0%[ab][\\da-f]|%ed%[89][\\da-f]|%e[1-9abcef]${TAIL})${TAIL}`,
    `(?:%f0%[9ab][\\da-f]|%f4%8[\\da-f]|%f[1-3]${TAIL})${TAIL}${TAIL}`,
  ].join('|'),
  'gi',
);

/** How an expression is written in a URI. */
interface Style {
  /** An expression that has an opening, such as `{/id}`, may be absent together with it. */
  readonly opening: string;
  readonly separator: string;
  /** The values come as `name=value`. */
  readonly hasPairs?: true;
  /** The values may hold reserved characters, such as `/`, unescaped. */
  readonly isReserved?: true;
}

const SIMPLE: Style = { opening: '', separator: ',' };

/** By operator, as in appendix A of RFC 6570. */
const STYLES: Readonly<Record<string, Style>> = {
  '+': { opening: '', separator: ',', isReserved: true },
  '#': { opening: '#', separator: ',', isReserved: true },
  '.': { opening: '.', separator: '.' },
  '/': { opening: '/', separator: '/' },
  ';': { opening: ';', separator: ';', hasPairs: true },
  '?': { opening: '?', separator: '&', hasPairs: true },
  '&': { opening: '&', separator: '&', hasPairs: true },
};

export interface Variable {
  name: string;
  /** `{name*}`: the value is a list. */
  explode: boolean;
  /** `{name:3}`: the value has at most this many characters. */
  maxLength?: number;
}

export interface Expression extends Style {
  operator: string;
  variables: Variable[];
  /** Of `{?a}{&b}`, which is one expression so that its pairs may come in any order: `b`. */
  continuations?: Variable[];
}

/** A literal, in normal form, or an expression. */
export type TemplatePart = string | Expression;

/**
 * Decodes spaces and all characters beyond ASCII, because clients send them both escaped and plain,
 * and they delimit nothing. This never yields a `%` or a hex digit, so decoding a value later does
 * not decode anything twice.
 */
export function normalize(uri: string): string {
  return uri.includes('%') ? uri.replace(ESCAPED_TEXT, (text) => decodeURIComponent(text)) : uri;
}

/** Splits a template by the grammar of RFC 6570, or throws an error that says what to change. */
export function parseParts(template: string): TemplatePart[] {
  const parts: TemplatePart[] = [];
  for (const [index, piece] of template.split(/\{([^{}]*)\}/).entries()) {
    const part = withErrorPrefix(`The URI template ${JSON.stringify(template)} is malformed`, () =>
      index % 2 === 0 ? parseLiteral(piece) : parseExpression(piece),
    );
    const last = parts.at(-1);
    const pairs = typeof last === 'object' && last.hasPairs && last;
    if (pairs && typeof part === 'object' && part.operator === pairs.separator) {
      pairs.variables.push(...part.variables);
      if (pairs.operator === '?') (pairs.continuations ??= []).push(...part.variables);
    } else if (part !== '') parts.push(part);
  }
  return parts;
}

function parseLiteral(text: string): string {
  if (text.includes('{')) throw new Error('a "{" is never closed.');
  if (text.includes('}')) throw new Error('a "}" closes nothing.');
  if (/%(?![\da-f]{2})/i.test(text)) throw new Error('a "%" starts no escape. Write it as "%25".');
  if (/\p{Cc}/u.test(text)) throw new Error('it has a control character.');
  return normalize(text);
}

function parseExpression(body: string): Expression {
  const operator = body.charAt(0) in STYLES ? body.charAt(0) : '';
  const variables = body.slice(operator.length).split(',').map(parseVariable);
  return { operator, variables, ...(STYLES[operator] ?? SIMPLE) };
}

function parseVariable(text: string): Variable {
  const [, name = '', star, length] = /^(.*?)(?:(\*)|:(.*))?$/s.exec(text) ?? [];
  if (name === '') throw new Error('a variable has no name.');
  if (!name.split('.').every((part) => NAME_PART.test(part))) {
    throw new Error(`"${name}" is not a variable name. Use ASCII letters, digits and "_".`);
  }
  if (length === undefined) return { name, explode: star !== undefined };
  if (PREFIX_LENGTH.test(length)) return { name, explode: false, maxLength: Number(length) };
  throw new Error(`in "${text}", ":" needs a length from 1 to 9999.`);
}
