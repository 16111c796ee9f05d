import { normalize } from './escapes.js';

const NAME_PART = /^(?:\w|%[\da-f]{2})+$/i;
const PREFIX_LENGTH = /^[1-9]\d{0,3}$/;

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

/** Splits a template by the grammar of RFC 6570, or throws an error that says what to change. */
export function parseParts(template: string): TemplatePart[] {
  const fail = (problem: string): never => {
    throw new Error(`The URI template ${JSON.stringify(template)} is malformed: ${problem}.`);
  };

  function literal(text: string): string {
    if (text.includes('{')) fail('a "{" is never closed');
    if (text.includes('}')) fail('a "}" closes nothing');
    if (/%(?![\da-f]{2})/i.test(text)) fail('a "%" starts no escape. Write it as "%25"');
    if (/\p{Cc}/u.test(text)) fail('it has a control character');
    return normalize(text);
  }

  function expression(body: string): Expression {
    const operator = body.charAt(0) in STYLES ? body.charAt(0) : '';
    const variables = body.slice(operator.length).split(',').map(variable);
    return { operator, variables, ...(STYLES[operator] ?? SIMPLE) };
  }

  function variable(text: string): Variable {
    const colon = text.indexOf(':');
    if (colon < 0) {
      const explode = text.endsWith('*');
      return { name: name(explode ? text.slice(0, -1) : text), explode };
    }
    const length = text.slice(colon + 1);
    if (!PREFIX_LENGTH.test(length)) fail(`in "${text}", ":" needs a length from 1 to 9999`);
    return { name: name(text.slice(0, colon)), explode: false, maxLength: Number(length) };
  }

  function name(text: string): string {
    if (text === '') fail('a variable has no name');
    if (!text.split('.').every((part) => NAME_PART.test(part))) {
      fail(`"${text}" is not a variable name. Use ASCII letters, digits and "_"`);
    }
    return text;
  }

  const parts: TemplatePart[] = [];
  for (const [index, piece] of template.split(/\{([^{}]*)\}/).entries()) {
    const part = index % 2 === 0 ? literal(piece) : expression(piece);
    const last = parts.at(-1);
    const pairs = typeof last === 'object' && last.hasPairs && last;
    if (pairs && typeof part === 'object' && part.operator === pairs.separator) {
      pairs.variables.push(...part.variables);
      if (pairs.operator === '?') (pairs.continuations ??= []).push(...part.variables);
    } else if (part !== '') parts.push(part);
  }
  return parts;
}
