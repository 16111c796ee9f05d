// Writes values as the texts of a URL or a form, and refuses one that the route would read as another.
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { SPELLINGS } from '../../core/schema/json-schema/convert.js';
import { statedTypes } from '../../core/schema/json-types.js';
import type { Argument } from './argument-collector.js';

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

/** A value as a query parser would give it: a text, or a structure of texts. */
export function urlValue(value: unknown, argument: Argument): unknown {
  if (typeof value === 'string' || value === null) return value;
  const { name, schema = { type: 'string' }, separator, convert } = argument;
  const mayNest = statedTypes(schema)?.some((type) => type === 'array' || type === 'object');
  // A guard that expects a string must not be handed an object, which a database may read as a filter.
  if (mayNest === false && typeof value === 'object') return textOf(value);
  if (separator !== undefined && Array.isArray(value) && value.length > 0) {
    const items = value.map(textOf);
    if (!items.some((item) => item.includes(separator))) return items.join(separator);
    throw new Unsendable(name, `no item may contain "${separator}"`);
  }
  const usual = withTextLeaves(value, SPELLINGS[0]);
  if (!convert || flagsIn(value).length === 0) return usual;
  if (flagsIn(value, convert(usual)).every(([sent, read]) => read !== !sent)) return usual;
  for (const spelling of SPELLINGS) {
    const text = withTextLeaves(value, spelling);
    if (flagsIn(value, convert(text)).every(([sent, read]) => read === sent)) return text;
  }
  throw new Unsendable(name, `the route reads no text in a URL as ${textOf(value)}`);
}

/** Each boolean in `sent`, with what stands in its place in `read`. */
function flagsIn(sent: unknown, read?: unknown): [sent: boolean, read: unknown][] {
  if (typeof sent === 'boolean') return [[sent, read]];
  const members = typeof sent === 'object' ? Object.entries(sent ?? {}) : [];
  return members.flatMap(([key, member]) => flagsIn(member, Object(read)[key]));
}

function withTextLeaves(value: unknown, spelling: readonly string[]): unknown {
  if (typeof value === 'boolean') return spelling[value ? 1 : 0];
  if (Array.isArray(value)) return value.map((item) => withTextLeaves(item, spelling));
  if (!isObject(value)) return value === null ? null : textOf(value);
  return Object.fromEntries(
    Object.entries(value).map(([key, member]) => [key, withTextLeaves(member, spelling)]),
  );
}

/** Gives a query string from which `parse`, the app's own parser, reads each text back. */
export function searchOf(
  texts: readonly [Argument, unknown][],
  parse: (search: string) => JsonObject,
): string {
  let lost: [Argument, unknown] | undefined;
  // Only `tags[]=a` tells a list of one from a text, and only to a parser that reads brackets.
  for (const marksLists of [true, false]) {
    const pairs = texts.flatMap(([{ key }, text]) => pairsOf(key, text, marksLists));
    const search = pairs.map((pair) => pair.map(encoded).join('=')).join('&');
    const read = parse(search);
    lost = texts.find(([{ key }, text]) => !isCarried(text, read[key]));
    if (!lost) return search;
  }
  throw new Unsendable(lost?.[0].name ?? '', whyLost(lost?.[1]));
}

function isCarried(sent: unknown, read: unknown): boolean {
  if (sent === null || read === undefined) return false;
  // The app's parser may convert a text, or split it at commas.
  if (typeof sent !== 'object') return sent === read || sent === [read].flat().map(textOf).join();
  const holder = Array.isArray(sent) ? [read].flat() : Object(read);
  return Object.entries(sent).every(([key, member]) => isCarried(member, holder[key]));
}

function whyLost(value: unknown): string {
  if (value === null) return 'a URL cannot carry null. Leave it out, or give a value';
  const isEmpty = Array.isArray(value) && value.length === 0;
  return isEmpty ? 'a URL cannot carry an empty list. Leave it out, or give an item' : UNREADABLE;
}

/** A form carries texts as a query does, and multer reads brackets in their names. */
export function formPairs(value: unknown, argument: Argument): [string, string][] {
  const { name, key } = argument;
  const text = urlValue(value, { ...argument, schema: {}, separator: undefined });
  if (fitsForm({ [key]: text })) return pairsOf(key, text, true);
  const lost = 'a form cannot carry null, an empty list or object, or a name with brackets';
  throw new Unsendable(name, lost);
}

function fitsForm(value: unknown): boolean {
  if (typeof value !== 'object') return true;
  const members = Object.entries(value ?? {});
  return members.length > 0 && members.every(([key, each]) => !/[[\]]/.test(key) && fitsForm(each));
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

/** Half of a surrogate pair can't be in a URL, and becomes the replacement character. */
function encoded(text: string): string {
  return encodeURIComponent(text.toWellFormed());
}

export function textOf(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}
