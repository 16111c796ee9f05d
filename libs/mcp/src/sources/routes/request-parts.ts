// Puts a call's arguments into the request that a REST client would send. Guards run before
// validation, so the arguments may be anything. What can't be sent throws `Unsendable`.
import { parse } from 'node:querystring';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { orUndefined } from '../../core/protocol/rules.js';
import {
  converterOf,
  flagFor,
  parseLossless,
  SPELLINGS,
  unreadableFlag,
} from '../../core/schema/json-schema/convert.js';
import { isAnnotation, statedTypes } from '../../core/schema/json-types.js';
import type { InputSchema } from '../../core/schema/schema.js';
import type { RequestPlan } from '../app-request/request-invocation.js';
import type { Argument, ArgumentLocation, Arguments } from './arguments.js';
import type { RouteBinding } from './route-binding.js';
import { UNREADABLE, Unsendable } from './route.js';
import { formBody, rawBody, type RequestBody, type Upload, uploadOf } from './uploads.js';

export interface RequestParts extends RequestPlan {
  readonly path: string;
  /** The files whose content is still to be fetched. */
  readonly downloads: readonly Upload[];
  /** Each `false` and each list of one item that the route would get as a text. */
  readonly ambiguous: readonly Given[];
}

type Given = [argument: Argument, value: unknown];

const HEADER_VALUE = /^(?! )[ -~]*(?<! )$/;

/**
 * Converts as for any tool, and also takes a number or a boolean for a string in the URL. `null`
 * stands for no value where a derived argument has no type, and outside the body of a PUT.
 */
export function routeConverterOf(
  json: JsonObject,
  list: readonly Argument[],
  keepsBlanks: boolean,
  isDerived: boolean,
): InputSchema['convert'] {
  const convert = converterOf(() => json, { dropsUndeclared: true, keepsBlanks });
  const dropsNull = ({ location, defaultsToPath, schema = {} }: Argument): boolean | undefined =>
    keepsBlanks
      ? location !== 'body' || defaultsToPath
      : isDerived && Object.keys(schema).every(isAnnotation);
  return (sent, maxDepth, maxValues, losses) => {
    const args = convert(sent, maxDepth, maxValues, losses);
    for (const argument of list) {
      const { name, location, schema, isRequired } = argument;
      if (!Object.hasOwn(args, name)) continue;
      if (args[name] === null && !isRequired && dropsNull(argument)) {
        delete args[name];
        losses?.push({ kind: 'blank', keys: [name] });
      } else if (location !== 'body') args[name] = asUrlText(args[name], schema);
    }
    return args;
  };
}

function asUrlText(value: unknown, schema: unknown): unknown {
  if (!isObject(schema)) return value;
  if (Array.isArray(value)) return value.map((item) => asUrlText(item, schema.items));
  if (typeof value !== 'number' && typeof value !== 'boolean') return value;
  const isText = statedTypes(schema)?.every((type) => type === 'string' || type === 'null');
  return isText ? String(value) : value;
}

export function requestPartsOf(binding: RouteBinding, args: JsonObject): RequestParts {
  const { route, args: known } = binding;
  const { list, others } = known;
  const given: Record<ArgumentLocation, Given[]> = { params: [], query: [], headers: [], body: [] };
  if (others) {
    const isOther = ([key]: [string, unknown]): boolean => !list.some(({ name }) => name === key);
    given[others] = Object.entries(args).filter(isOther).map(undeclared(others));
  }
  for (const argument of list) {
    const value = valueOf(argument, args);
    const takesNull = argument.location === 'body' || argument.location === 'query';
    if (value !== undefined && (value !== null || takesNull))
      given[argument.location].push([argument, value]);
  }
  const params = new Map<string, string>();
  for (const [argument, value] of given.params) {
    const sent = urlValue(value, argument);
    params.set(argument.name, Array.isArray(sent) ? sent.join() : textOf(sent));
  }
  const path = route.pathWith(params);
  const query = queryOf(given.query, known);
  const files = given.body.flatMap(([argument, value]) =>
    argument.isFile ? [value ?? []].flat().map((each) => uploadOf(argument, each)) : [],
  );
  const body = bodyOf(given.body, files, known);
  const downloads = files.filter(({ url }) => url !== undefined);
  const falseFlags = list.filter(({ name, needsFalse }) => needsFalse && args[name] === false);
  return {
    method: route.verb,
    path,
    url: query.length > 0 ? `${path}?${searchOf(query, path, binding)}` : path,
    params,
    headers: { ...route.address.versionHeader, 'content-type': body?.type },
    chosenHeaders: given.headers.map(headerOf),
    body: downloads.length > 0 ? body?.write : body?.write(),
    downloads,
    ambiguous: [
      ...query.filter(([, sent]) => Array.isArray(sent) && sent.length === 1),
      ...falseFlags.map((flag): Given => [flag, false]),
    ],
  };
}

function undeclared(location: ArgumentLocation): (entry: [string, unknown]) => Given {
  return ([name, value]) => [{ name, key: name, location, schema: {} }, value];
}

function valueOf(argument: Argument, args: JsonObject): unknown {
  const { name, isJsonText } = argument;
  const given = Object.hasOwn(args, name) ? args[name] : defaultOf(argument, args);
  return isJsonText && given !== null ? JSON.stringify(given) : given;
}

/** The path's value, in the type that the body has for it. */
function defaultOf({ defaultsToPath, key, schema = {} }: Argument, args: JsonObject): unknown {
  if (!defaultsToPath || args[key] === undefined) return undefined;
  const types = statedTypes(schema);
  if (!types) return args[key];
  const value = textOf(args[key]);
  return types.includes('string') ? value : parseLossless(value, 0, { values: 0 });
}

function headerOf([{ name, key }, value]: Given): [string, string] {
  if (HEADER_VALUE.test(textOf(value))) return [key.toLowerCase(), textOf(value)];
  throw new Unsendable(name, 'must be printable ASCII, with no space at either end');
}

function queryOf(given: readonly Given[], { options = {} }: Arguments): Given[] {
  const query: Given[] = [];
  for (const [argument, value] of given) {
    if (!argument.isWhole) query.push([argument, urlValue(value, argument)]);
    const members = argument.isWhole && isObject(value) ? Object.entries(value) : [];
    for (const [member, held] of members.map(undeclared('query'))) {
      // An argument that `args` hides or narrows must not be set by this way either.
      if (Object.hasOwn(options, member.key) || query.some(([{ key }]) => key === member.key))
        throw new Unsendable(`${argument.name}.${member.key}`, 'cannot be set here');
      query.push([member, urlValue(held, member)]);
    }
  }
  return query;
}

function bodyOf(given: Given[], files: Upload[], known: Arguments): RequestBody | undefined {
  const { list, others, mediaTypes } = known;
  const members = list.filter(({ location }) => location === 'body');
  if (members.length === 0 && others !== 'body') return undefined;
  const fields = given.filter(([{ isFile }]) => !isFile).map(withReadableFlag);
  const whole = members.find(({ isWhole }) => isWhole);
  if (whole?.isFile) return files[0] && rawBody(files[0], mediaTypes);
  if (whole) {
    if (files.length > 0) throw new Unsendable(whole.name, 'cannot be sent beside a file');
    const field = fields.find(([argument]) => argument === whole);
    return field && jsonBody(field[1]);
  }
  if (files.length === 0 && mediaTypes.join() !== 'multipart/form-data')
    return jsonBody(Object.fromEntries(fields.map(([{ key }, value]) => [key, value])));
  const form = fields.flatMap(([argument, value]) => formPairs(value, argument));
  return formBody(form, files);
}

function jsonBody(value: unknown): RequestBody {
  return { type: 'application/json', write: () => Buffer.from(JSON.stringify(value)) };
}

function withReadableFlag([argument, value]: Given): Given {
  if (typeof value !== 'boolean' || !argument.convert) return [argument, value];
  const flag = flagFor(argument.convert, value);
  if (flag === undefined) throw new Unsendable(argument.name, unreadableFlag(value));
  return [argument, flag];
}

/** A value as a query parser would give it: a text, or a structure of texts. */
function urlValue(value: unknown, argument: Argument): unknown {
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

/** Gives a query string from which the app's own parser reads each text back. */
function searchOf(texts: readonly Given[], path: string, binding: RouteBinding): string {
  let lost: Given | undefined;
  // Only `tags[]=a` tells a list of one from a text, and only to a parser that reads brackets.
  for (const marksLists of [true, false]) {
    const pairs = texts.flatMap(([{ key }, text]) => pairsOf(key, text, marksLists));
    const search = new URLSearchParams(pairs).toString();
    // A parser that refuses the query reads nothing from it.
    const read: JsonObject = Object(orUndefined(() => parseQuery(search, path, binding)));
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
function formPairs(value: unknown, argument: Argument): [string, string][] {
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

function textOf(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}

/** What the app's own parser reads from a query. */
function parseQuery(search: string, path: string, { route, router }: RouteBinding): unknown {
  const adapter = router.adapterHost.httpAdapter;
  const app = adapter?.getInstance();
  if (adapter?.getType() === 'express') return app.get('query parser fn')(search);
  // `findRoute` finds no route that has a constraint, such as a version in a header.
  const found = app?.findRoute?.({ method: route.verb, url: `${path}?${search}` });
  const parser = app?.initialConfig?.routerOptions?.querystringParser ?? parse;
  return found?.searchParams ?? parser(search);
}
