// Reads a route's path in the syntax of either adapter, and fills it in. Neither adapter gives a
// meaning to the other's syntax.
import { unescape } from 'node:querystring';
import { memoize } from '../../core/schema/memoize.js';
import { CannotBeTool } from '../../nest/discovery/explorer.js';
import type { Address, NestRouter } from '../../nest/internals/router.js';

/** No request can stand for the argument at `path`. */
export class Unsendable extends Error {
  constructor(
    readonly path: string,
    message: string,
  ) {
    super(message);
  }
}

export const UNREADABLE = 'this route cannot read such a value from a URL';

interface Slot {
  readonly name: string;
  readonly isWildcard: boolean;
  /** The expression in Fastify's `:id(^\d+)`. */
  readonly expression?: string;
}

type Part = string | Slot;

/** A path with each of its optional parts either in it or left out. */
interface PathForm {
  readonly parts: readonly Part[];
  readonly slots: readonly Slot[];
  /** The index in `RANKS` of each segment. Of two forms, the lower text is the more specific. */
  readonly ranks: string;
  /** The first characters in lower case, up to one that a URL may spell in another way. */
  readonly prefix: string;
  /** Captures each slot in a URL's path. It is compiled when a call first needs it. */
  pattern?: RegExp;
}

/** Text, a parameter with text, a parameter, a wildcard with text, and a wildcard. */
const RANKS = [/^x*$/, /^[x:]{2,}$/, /^:$/, /../, /\*/];
const [OPEN, CLOSE] = [Symbol('{'), Symbol('}')];
const PARENTHESES = String.raw`\((?:\\.|[^\\()]|\((?:\\.|[^\\()]|\([^()]*\))*\))*\)`;
const TOKEN = new RegExp(
  String.raw`\\(?<escaped>.)|::|(?<sign>[:*])(?:"(?<quoted>[^"]+)"|(?<name>[\p{ID_Continue}$]+))(?<pattern>${PARENTHESES})?(?<optional>\?)?|(?<unnamed>\*|\(\.\*\)|(?<=/)\+$)|.`,
  'gu',
);

const allForms = memoize((router: NestRouter) =>
  router
    .allRoutes()
    .flatMap(({ verb, paths }) => paths.flatMap(formsOf).map((form) => ({ verb, form }))),
);

/** How a request reaches a controller's method. */
export class Route {
  /** The HTTP method, such as `GET`. It is `POST` for `@All()`. */
  readonly verb: string;
  /** The full path. If the route has several, this is the first. */
  readonly path: string;
  readonly params: readonly (Slot & { isOptional: boolean; isLastSegment: boolean })[];
  readonly #forms: readonly PathForm[];
  /**
   * The routes that take some of this one's URLs, as `/users/me` takes one of `/users/:id`. What the
   * app allows for such a URL was never meant for this handler.
   */
  readonly #rivals: readonly PathForm[];

  constructor(
    private readonly router: NestRouter,
    readonly address: Address,
  ) {
    this.verb = address.verb === 'ALL' ? 'POST' : address.verb;
    this.path = address.paths[0] ?? '/';
    const forms = (this.#forms = formsOf(this.path));
    const { parts = [], slots = [] } = forms[0] ?? {};
    if (new Set(slots.map(({ name }) => name)).size < slots.length) {
      throw new CannotBeTool(`its path ${this.path} has two parameters of one name`);
    }
    this.params = slots.map((slot) => ({
      ...slot,
      isOptional: forms.some((form) => !form.slots.includes(slot)),
      isLastSegment: parts.at(-1) === slot && parts.at(-2) === '/',
    }));
    const verbs = [this.verb, 'ALL', this.verb === 'HEAD' && 'GET'];
    this.#rivals = (slots.length > 0 ? allForms(router) : [])
      .filter(({ verb, form }) => verbs.includes(verb) && isRival(form, forms))
      .map(({ form }) => form);
  }

  /** Fills in the shortest form of the path that has a place for each of `params`. */
  pathWith(params: ReadonlyMap<string, string>): string {
    const form = this.#forms.findLast(
      ({ slots }) => slots.filter(({ name }) => params.has(name)).length === params.size,
    );
    let path = '';
    for (const part of form?.parts ?? []) {
      path += typeof part === 'string' ? part : slotText(part, params.get(part.name));
    }
    if (this.params.length === 0) return path;
    // The router takes the first form that matches, and may split a segment in another way.
    const read = this.#paramsIn(path, this.#forms);
    const isOurs =
      read &&
      this.params.every(({ name }) => read.get(name) === params.get(name)) &&
      !this.#paramsIn(path, this.#rivals) &&
      !(path.includes('%') && this.#paramsIn(decodedPath(path), this.#rivals));
    if (isOurs) return path;
    const names = this.params.map(({ name }) => name);
    throw new Unsendable(names.join(', '), 'must not lead to another route');
  }

  /** What the first of `forms` that matches a URL's path reads from it. */
  #paramsIn(path: string, forms: readonly PathForm[]): Map<string, string> | undefined {
    for (const form of forms) {
      form.pattern ??= this.router.pathPattern(expressSyntaxOf(form.parts));
      const match = form.pattern?.exec(path);
      const textAt = (at: number): string => unescape(match?.[at + 1] ?? '');
      if (match && form.slots.every((slot, at) => fits(textAt(at), slot)))
        return new Map(form.slots.map(({ name }, at) => [name, textAt(at)]));
    }
    return undefined;
  }
}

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

/** Whether `other` is more specific than a route's forms, and begins with the same text. */
export function isRival(other: PathForm, forms: readonly PathForm[]): boolean {
  return (
    forms.every(({ ranks }) => other.ranks < ranks) &&
    forms.some(({ prefix }) => prefix.startsWith(other.prefix) || other.prefix.startsWith(prefix))
  );
}

function expressSyntaxOf(parts: readonly Part[]): string {
  const source = parts.map((part, at) => {
    if (typeof part === 'string') return part.replace(/[{}()[\]+?!:*\\]/, '\\$&');
    // Fastify allows two parameters with nothing between them, and here they match as one.
    return typeof parts[at - 1] === 'object' ? '' : `${part.isWildcard ? '*' : ':'}"${at}"`;
  });
  return source.join('');
}

function fits(text: string, { expression }: Slot): boolean {
  return !expression || new RegExp(`^(?:${expression})$`).test(text);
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

function slotText(slot: Slot, value: string | undefined): string {
  const { name, isWildcard, expression } = slot;
  if (value === undefined) throw new Unsendable(name, 'is required');
  if ((isWildcard ? /(^|\/)\.{0,2}(\/|$)/ : /^\.{0,2}$/).test(value))
    throw new Unsendable(name, `${isWildcard ? 'a segment ' : ''}must not be empty, "." or ".."`);
  if (!value.isWellFormed()) throw new Unsendable(name, UNREADABLE);
  if (!fits(value, slot)) throw new Unsendable(name, `must match ${expression}`);
  // These signs stay as they are, so that middleware whose path has one of them matches.
  const kept = isWildcard ? /%(2[46BCF]|3[AD]|40)/g : /%(2[46BC]|3[AD]|40)/g;
  return encodeURIComponent(value).replaceAll(kept, decodeURIComponent);
}

/** Decodes all but slashes, which gives a path as a decorator has it and as Fastify matches it. */
function decodedPath(path: string): string {
  return path.replaceAll(/(%(?!2F)[\dA-F]{2})+/g, decodeURIComponent);
}
