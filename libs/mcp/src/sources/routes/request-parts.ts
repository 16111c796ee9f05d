import { unescape } from 'node:querystring';
import { isDeepStrictEqual } from 'node:util';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { parseLossless } from '../../core/schema/json-schema/lossless.js';
import { flagFor, SPELLINGS, unreadableFlag } from '../../core/schema/json-schema/rewrites.js';
import type { Problem } from '../../core/schema/schema.js';
import { statedTypes } from '../../core/schema/json-types.js';
import type { Argument } from './argument-collector.js';
import type { Arguments } from './arguments.js';
import {
  formBody,
  jsonBody,
  rawBody,
  type RequestBody,
  type Upload,
  uploadOf,
} from './request-body.js';
import type { Route } from './route.js';

/** A call's arguments as the request that a REST client would send. */
export interface RequestParts {
  readonly path: string;
  readonly url: string;
  /** The text of each path parameter that is given. */
  readonly params: Record<string, string>;
  readonly body: RequestBody | undefined;
  /** The headers that arguments give, by their names in lower case. */
  readonly headers: Record<string, string>;
  /** The query as it is meant to be read. */
  readonly query: JsonObject;
  /** Why the URL does not stand for the arguments, if it doesn't. */
  readonly problem: Problem | undefined;
}

const HEADER_VALUE = /^(?! )[ -~]*(?<! )$/;

type Spelling = (typeof SPELLINGS)[number];

/** Guards run before validation, so this takes any arguments and never throws. */
export function requestPartsOf(
  route: Route,
  { list, others, options = {}, mediaTypes }: Arguments,
  args: JsonObject,
): RequestParts {
  const params: Record<string, string> = {};
  const headers: Record<string, string> = {};
  const files: Upload[] = [];
  const problems: Problem[] = [];
  const rest = Object.entries(args).filter(([key]) => !list.some(({ name }) => name === key));
  const fields: JsonObject = others === 'body' ? Object.fromEntries(rest) : {};
  const query: JsonObject = others === 'query' ? untypedQuery(rest) : {};
  const hasBody =
    others === 'body' || list.some(({ place, isWhole }) => place === 'body' && !isWhole);
  let body: unknown = hasBody ? fields : undefined;
  for (const argument of list) {
    const { name, key = name, place, isWhole } = argument;
    const given = Object.hasOwn(args, name) ? args[name] : defaultOf(argument, args);
    if (given === undefined || (given === null && (place === 'param' || place === 'header')))
      continue;
    const value = argument.isJsonText && given !== null ? JSON.stringify(given) : given;
    if (argument.isFile) {
      for (const each of [given ?? []].flat()) {
        const file = uploadOf(key, each);
        if (typeof file === 'string') problems.push({ path: name, message: file });
        else files.push(file);
      }
    } else if (place === 'header') {
      const text = textOf(value);
      if (HEADER_VALUE.test(text)) headers[name.toLowerCase()] = text;
      else
        problems.push({
          path: name,
          message: 'must be printable ASCII, with no space at either end',
        });
    } else if (place === 'body') {
      const { convert } = argument;
      const member = typeof value === 'boolean' && convert ? flagFor(convert, value) : value;
      if (member === undefined)
        problems.push({ path: name, message: unreadableFlag(value === true) });
      if (isWhole) body = value;
      else fields[key] = member;
    } else if (isWhole) {
      const members = isObject(value) ? Object.entries(value) : [];
      const isTaken = (each: string): boolean =>
        Object.hasOwn(options, each) ||
        list.some((one) => one.place === 'query' && !one.isWhole && one.name === each);
      for (const [taken] of members.filter(([each]) => isTaken(each))) {
        problems.push({ path: `${name}.${taken}`, message: 'cannot be set here' });
      }
      Object.assign(query, untypedQuery(members));
    } else {
      const { text, problem } = urlValue(value, argument);
      if (problem) problems.push({ path: name, message: problem });
      if (place === 'query') query[name] = text;
      else params[name] = Array.isArray(text) ? text.join() : textOf(text);
    }
  }
  const path = pathOf(route, params);
  const [url, lost] = withQuery(route, path, query);
  if (lost !== undefined) problems.push({ path: lost, message: whyLost(query[lost]) });
  const [file] = files;
  let sent = body === undefined ? undefined : jsonBody(body);
  if (file && list.some(({ isFile, isWhole }) => isFile && isWhole))
    sent = rawBody(file, mediaTypes);
  else if (file || (body === fields && mediaTypes.join() === 'multipart/form-data')) {
    sent = formBody(formFields(body ?? {}, list, problems), files);
  }
  return { path, url, params, query, headers, body: sent, problem: problems[0] };
}

/** A form carries texts as a query does, and multer reads brackets in their names. */
function formFields(
  body: unknown,
  list: readonly Argument[],
  problems: Problem[],
): [string, string][] {
  if (!isObject(body)) problems.push({ path: 'body', message: 'cannot be sent beside a file' });
  return Object.entries(isObject(body) ? body : {}).flatMap(([key, value]) => {
    const known = list.find((each) => each.place === 'body' && (each.key ?? each.name) === key);
    const { text, problem } = urlValue(value, { schema: {}, convert: known?.convert });
    const isLost = /[[\]]/.test(key) || !fitsForm(text);
    const message =
      problem ??
      (isLost && 'a form cannot carry null, an empty list or object, or a name with brackets');
    if (message) problems.push({ path: known?.name ?? key, message });
    return pairsOf(key, text, true);
  });
}

function fitsForm(value: unknown): boolean {
  if (typeof value !== 'object') return true;
  const members = Object.entries(value ?? {});
  return members.length > 0 && members.every(([key, each]) => !/[[\]]/.test(key) && fitsForm(each));
}

/** Why a call must be refused before its request is sent, if it must. */
export function unreachable(
  route: Route,
  rivals: readonly RegExp[],
  { path, params, problem }: RequestParts,
): Problem | undefined {
  const form = formFor(route, params);
  for (const { name, isWildcard, expression } of form?.slots ?? []) {
    const text = textIn(params, name);
    if (text === undefined) return { path: name, message: 'is required' };
    if ((isWildcard ? text.split('/') : [text]).some((segment) => /^\.{0,2}$/.test(segment))) {
      return {
        path: name,
        message: `${isWildcard ? 'a segment ' : ''}must not be empty, "." or ".."`,
      };
    }
    if (wellFormed(text) !== text) return { path: name, message: whyLost(text) };
    if (expression && !new RegExp(`^(?:${expression})$`).test(text)) {
      return { path: name, message: `must match ${expression}` };
    }
  }
  // The router takes the first form that matches, and may split a segment in another way.
  const [, ...reread] = form?.pattern.exec(path) ?? [];
  const isOurs =
    form === route.forms.find(({ pattern }) => pattern.test(path)) &&
    reread.every((text, at) => unescape(text) === params[form?.slots[at]?.name ?? '']) &&
    !rivals.some((rival) => rival.test(path) || rival.test(decodedPath(path)));
  const names = route.params.map(({ name }) => name).join(', ');
  return isOurs || names === ''
    ? problem
    : { path: names, message: 'must not lead to another route' };
}

/** The shortest form of the route's path that has a place for each of `params`. */
function formFor(
  { forms }: Route,
  params: Record<string, string>,
): Route['forms'][number] | undefined {
  return forms.findLast(({ slots }) =>
    Object.keys(params).every((key) => slots.some(({ name }) => name === key)),
  );
}

function pathOf(route: Route, params: Record<string, string>): string {
  const texts = formFor(route, params)?.parts.map((part) => {
    if (typeof part === 'string') return part;
    // These signs stay as they are, so that middleware whose path has one of them matches.
    const text = encoded(textIn(params, part.name) ?? '').replaceAll(
      /%(2[46BC]|3[AD]|40)/g,
      decodeURIComponent,
    );
    return part.isWildcard ? text.replaceAll('%2F', '/') : text;
  });
  return texts?.join('') ?? route.path;
}

function textIn(params: Record<string, string>, name: string): string | undefined {
  return Object.hasOwn(params, name) ? params[name] : undefined;
}

/** Decodes all but slashes, which gives a path as a decorator has it and as Fastify matches it. */
function decodedPath(path: string): string {
  return path.replaceAll(/(%(?!2F)[\dA-F]{2})+/g, decodeURIComponent);
}

/** The path's value, in the type that the body has for it. */
function defaultOf({ defaultsToPath, key = '', schema = {} }: Argument, args: JsonObject): unknown {
  if (!defaultsToPath || args[key] === undefined) return undefined;
  const types = statedTypes(schema);
  if (!types) return args[key];
  const text = textOf(args[key]);
  return types.includes('string') ? text : parseLossless(text, 0, { values: 0 });
}

/** A value as a query parser would give it: a text, or a structure of texts. */
function urlValue(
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

function untypedQuery(entries: readonly [string, unknown][]): JsonObject {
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
function withQuery(route: Route, path: string, query: JsonObject): [url: string, lost?: string] {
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

function whyLost(value: unknown): string {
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

function encoded(text: string): string {
  return encodeURIComponent(wellFormed(text));
}

/** Half of a surrogate pair can't be in a URL, and becomes the replacement character. */
function wellFormed(text: string): string {
  return Buffer.from(text).toString();
}

function textOf(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}
