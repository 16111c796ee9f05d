// Writes values as the texts of a URL or a form, and says where the route would read another value.
import { isDeepStrictEqual } from 'node:util';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { SPELLINGS } from '../../core/schema/json-schema/rewrites.js';
import { statedTypes } from '../../core/schema/json-types.js';
import type { Argument } from './argument-collector.js';
import type { Route } from './route.js';

type Spelling = (typeof SPELLINGS)[number];

/** A value as a query parser would give it: a text, or a structure of texts. */
export function urlValue(
  value: unknown,
  { schema = { type: 'string' }, separator, convert }: Partial<Argument>,
): { text: unknown; problem?: string } {
  const mayNest =
    statedTypes(schema)?.some((type) => type === 'array' || type === 'object') ?? true;
  // A guard that expects a string must not be handed an object, which a database may read as a filter.
  if (!mayNest && typeof value === 'object' && value !== null) return { text: textOf(value) };
  if (separator !== undefined && Array.isArray(value) && value.length > 0) {
    const items = value.map(textOf);
    const isSplit = items.some((item) => item.includes(separator));
    return {
      text: items.join(separator),
      problem: isSplit ? `no item may contain "${separator}"` : undefined,
    };
  }
  const [usual, ...others] = SPELLINGS.map((spelling) => withTextLeaves(value, spelling));
  const hasBooleans = !isDeepStrictEqual(usual, others[0]);
  if (
    !convert ||
    !hasBooleans ||
    everyBoolean(value, convert(usual), (sent, read) => read !== !sent)
  ) {
    return { text: usual };
  }
  const text = others.find((each) => everyBoolean(value, convert(each), Object.is));
  if (text !== undefined) return { text };
  return { text: usual, problem: `the route reads no text in a URL as ${textOf(value)}` };
}

/** Compares each boolean in `sent` with what stands in its place in `read`. */
function everyBoolean(
  sent: unknown,
  read: unknown,
  test: (sent: boolean, read: unknown) => boolean,
): boolean {
  if (typeof sent === 'boolean') return test(sent, read);
  if (typeof sent !== 'object' || sent === null) return true;
  return Object.entries(sent).every(([key, member]) =>
    everyBoolean(member, Object(read)[key], test),
  );
}

export function untypedQuery(entries: readonly [string, unknown][]): JsonObject {
  return Object(withTextLeaves(Object.fromEntries(entries), SPELLINGS[0]));
}

function withTextLeaves(value: unknown, spelling: Spelling): unknown {
  if (typeof value === 'boolean') return spelling[value ? 1 : 0];
  if (Array.isArray(value)) return value.map((item) => withTextLeaves(item, spelling));
  if (!isObject(value)) return value === null ? null : textOf(value);
  return Object.fromEntries(
    Object.entries(value).map(([key, member]) => [key, withTextLeaves(member, spelling)]),
  );
}

/** Gives the URL, and the name of a value that the app's own parser would not read back from it. */
export function withQuery(
  route: Route,
  path: string,
  query: JsonObject,
): [url: string, lost?: string] {
  const entries = Object.entries(query);
  if (entries.length === 0) return [path];
  const attempt = (marksLists: boolean): [string, string?] => {
    const pairs = entries.flatMap(([name, value]) => pairsOf(name, value, marksLists));
    const url = `${path}?${pairs.map((pair) => pair.map(encoded).join('=')).join('&')}`;
    try {
      const read = Object(route.parseQuery(url));
      return [url, entries.find(([name, value]) => !isCarried(value, read[name]))?.[0]];
    } catch {
      return [url, Object.keys(query).join(', ')];
    }
  };
  // Only `tags[]=a` tells a list of one from a text, and only to a parser that reads brackets.
  const marked = attempt(true);
  return marked[1] === undefined ? marked : attempt(false);
}

function isCarried(sent: unknown, read: unknown): boolean {
  if (sent === null || read === undefined) return false;
  // The app's parser may convert a text, or split it at commas.
  if (typeof sent !== 'object') return sent === [read].flat().map(textOf).join();
  const holder = Array.isArray(sent) ? [read].flat() : Object(read);
  return Object.entries(sent).every(([key, member]) => isCarried(member, holder[key]));
}

export function whyLost(value: unknown): string {
  if (value === null) return 'a URL cannot carry null. Leave it out, or give a value';
  if (Array.isArray(value) && value.length === 0)
    return 'a URL cannot carry an empty list. Leave it out, or give an item';
  return 'this route cannot read such a value from a URL';
}

function pairsOf(name: string, value: unknown, marksLists: boolean): [string, string][] {
  if (Array.isArray(value)) {
    const plain = marksLists && value.length === 1 ? `${name}[]` : name;
    return value.flatMap((item, at) =>
      pairsOf(typeof item === 'string' ? plain : `${name}[${at}]`, item, marksLists),
    );
  }
  if (!isObject(value)) return [[name, textOf(value)]];
  return Object.entries(value).flatMap(([key, member]) =>
    pairsOf(`${name}[${key}]`, member, marksLists),
  );
}

export function encoded(text: string): string {
  return encodeURIComponent(wellFormed(text));
}

/** Half of a surrogate pair can't be in a URL, and becomes the replacement character. */
export function wellFormed(text: string): string {
  return Buffer.from(text).toString();
}

export function textOf(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}

/** A form carries texts as a query does, and multer reads brackets in their names. */
export function formPairs(
  key: string,
  value: unknown,
  convert: Argument['convert'],
): { pairs: [string, string][]; problem?: string } {
  const { text, problem } = urlValue(value, { schema: {}, convert });
  const lost = 'a form cannot carry null, an empty list or object, or a name with brackets';
  return { pairs: pairsOf(key, text, true), problem: fitsForm({ [key]: text }) ? problem : lost };
}

function fitsForm(value: unknown): boolean {
  if (typeof value !== 'object') return true;
  const members = Object.entries(value ?? {});
  return members.length > 0 && members.every(([key, each]) => !/[[\]]/.test(key) && fitsForm(each));
}
