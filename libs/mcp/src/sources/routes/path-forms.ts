// Reads a route's path in the syntax of either adapter. Neither gives a meaning to the other's.
import type { NestRouter } from '../../nest/internals/router.js';

export interface Slot {
  readonly name: string;
  readonly isWildcard: boolean;
  /** The expression in Fastify's `:id(^\d+)`. */
  readonly expression?: string;
}

export interface PathParam extends Slot {
  readonly isOptional: boolean;
  readonly isLastSegment: boolean;
}

type Part = string | Slot;

/** A path with each of its optional parts either in it or left out. */
export interface PathForm {
  readonly parts: readonly Part[];
  readonly slots: readonly Slot[];
  /** The index in `RANKS` of each segment. Of two forms, the lower text is the more specific. */
  readonly ranks: string;
  /** The first characters in lower case, up to one that a URL may spell in another way. */
  readonly prefix: string;
}

/** Text, a parameter with text, a parameter, a wildcard with text, and a wildcard. */
const RANKS = [/^x*$/, /^[x:]{2,}$/, /^:$/, /../, /\*/];
const [OPEN, CLOSE] = [Symbol('{'), Symbol('}')];
const PARENTHESES = String.raw`\((?:\\.|[^\\()]|\((?:\\.|[^\\()]|\([^()]*\))*\))*\)`;
const TOKEN = new RegExp(
  String.raw`\\(?<escaped>.)|::|(?<sign>[:*])(?:"(?<quoted>[^"]+)"|(?<name>[\p{ID_Continue}$]+))(?<pattern>${PARENTHESES})?(?<optional>\?)?|(?<unnamed>\*|\(\.\*\)|(?<=/)\+$)|.`,
  'gu',
);

/** The forms of a path, in the order in which Express tries them: the fullest first. */
export function formsOf(path: string): PathForm[] {
  const tokens: (Part | symbol)[] = [];
  for (const { 0: text, index, groups = {} } of path.matchAll(TOKEN)) {
    const { escaped, sign, quoted, name = quoted, pattern, optional, unnamed } = groups;
    if (name !== undefined) {
      const expression = pattern?.slice(1, -1).replaceAll(/^\^|\$$/g, '');
      const slot = { name, isWildcard: sign === '*', expression };
      tokens.push(...(optional ? [OPEN, ...tokens.splice(-1), slot, CLOSE] : [slot]));
    } else if (unnamed) {
      // These are the names that Nest gives on Express.
      const isLast = index + text.length === path.length;
      const slot = { name: isLast ? 'path' : `path${index - 1}`, isWildcard: true };
      tokens.push(...(isLast && unnamed !== '+' ? [OPEN, slot, CLOSE] : [slot]));
    } else {
      tokens.push(escaped ?? { '{': OPEN, '}': CLOSE, '::': ':' }[text] ?? text);
    }
  }
  return expand(tokens).map((parts) => formOf(parts.length > 0 ? parts : ['/']));
}

export function paramsOf(forms: readonly PathForm[]): PathParam[] {
  const { parts = [], slots = [] } = forms[0] ?? {};
  return slots.map((slot) => ({
    ...slot,
    isOptional: forms.some((form) => !form.slots.includes(slot)),
    isLastSegment: parts.at(-1) === slot && parts.at(-2) === '/',
  }));
}

/** Whether `other` is more specific than a route's forms, and begins with the same text. */
export function isRival(other: PathForm, forms: readonly PathForm[]): boolean {
  return (
    forms.every(({ ranks }) => other.ranks < ranks) &&
    forms.some(({ prefix }) => prefix.startsWith(other.prefix) || other.prefix.startsWith(prefix))
  );
}

/** Matches a URL's path, and captures each slot. A slot's own expression is not applied. */
export function patternOf({ parts }: Pick<PathForm, 'parts'>, router: NestRouter): RegExp {
  const source = parts.map((part, at) => {
    if (typeof part === 'string') return part.replace(/[{}()[\]+?!:*\\]/, '\\$&');
    // Fastify allows two parameters with nothing between them, and here they match as one.
    return typeof parts[at - 1] === 'object' ? '' : `${part.isWildcard ? '*' : ':'}"${at}"`;
  });
  return router.pathPattern(source.join(''));
}

/** Matches only where each slot's own expression does. */
export function strictPatternOf({ parts, slots }: PathForm, router: NestRouter): RegExp {
  const marked = parts.map((part) => (typeof part !== 'string' && part.expression ? '\0' : part));
  const expressions = slots.flatMap(({ expression }) => expression || []);
  const { source, flags } = patternOf({ parts: marked }, router);
  return new RegExp(
    source.replaceAll('\0', () => `(?:${expressions.shift()})`),
    flags,
  );
}

function expand(tokens: readonly (Part | symbol)[]): Part[][] {
  const close = tokens.indexOf(CLOSE);
  const open = tokens.lastIndexOf(OPEN, close);
  if (close === -1 || open === -1) return [tokens.filter((token) => typeof token !== 'symbol')];
  const [before, after] = [tokens.slice(0, open), tokens.slice(close + 1)];
  return [tokens.slice(open + 1, close), []].flatMap((inner) =>
    expand([...before, ...inner, ...after]),
  );
}

function formOf(parts: readonly Part[]): PathForm {
  const signs = parts.map((part) => {
    if (typeof part === 'string') return part === '/' ? part : 'x';
    return (part.isWildcard ? '*' : ':') + (part.expression ? 'x' : '');
  });
  const ranks = signs
    .join('')
    .replace(/\/$/, '')
    .split('/')
    .map((segment) => RANKS.findIndex((rank) => rank.test(segment)));
  const text = parts.map((part) => (typeof part === 'string' ? part : ':')).join('');
  // A path that goes on after a wildcard is more specific than one that ends there.
  return {
    parts,
    slots: parts.filter((part) => typeof part !== 'string'),
    ranks: `${ranks.join('')}9`,
    prefix: text.replace(/[^\w/-].*/s, '').toLowerCase(),
  };
}
