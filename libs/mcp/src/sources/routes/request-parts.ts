// Puts a call's arguments into the request that a REST client would send. Guards run before
// validation, so the arguments may be anything. What can't be sent throws `Unsendable`.
import { unescape } from 'node:querystring';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { flagFor, parseLossless, unreadableFlag } from '../../core/schema/json-schema/convert.js';
import { statedTypes } from '../../core/schema/json-types.js';
import type { Argument, ArgumentLocation } from './argument-collector.js';
import type { Arguments } from './arguments.js';
import type { Slot } from './path-forms.js';
import { formBody, jsonBody, rawBody, type RequestBody, uploadOf } from './request-body.js';
import type { Route } from './route.js';
import { formPairs, searchOf, textOf, UNREADABLE, Unsendable, urlValue } from './text-values.js';

export interface RequestParts {
  readonly path: string;
  readonly url: string;
  /** The text of each path parameter that is given. */
  readonly params: ReadonlyMap<string, string>;
  /** The query as it is meant to be read. */
  readonly query: readonly Given[];
  readonly headers: [name: string, value: string][];
  readonly body: RequestBody | undefined;
  /** The arguments that are `false`, which the route would take for the truthy `'false'`. */
  readonly falseFlags: readonly Argument[];
}

type Given = [argument: Argument, value: unknown];

const HEADER_VALUE = /^(?! )[ -~]*(?<! )$/;

export function requestPartsOf(route: Route, known: Arguments, args: JsonObject): RequestParts {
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
  const path = pathOf(route, params);
  const query = queryOf(given.query, known);
  const parse = (search: string): JsonObject => route.parseQuery(path, search);
  return {
    path,
    url: query.length > 0 ? `${path}?${searchOf(query, parse)}` : path,
    params,
    query,
    headers: given.headers.map(headerOf),
    body: bodyOf(given.body, known),
    falseFlags: list.filter(({ name, needsFalse }) => needsFalse && args[name] === false),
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

function bodyOf(given: Given[], { list, others, mediaTypes }: Arguments): RequestBody | undefined {
  const members = list.filter(({ location }) => location === 'body');
  if (members.length === 0 && others !== 'body') return undefined;
  const files = given.flatMap(([argument, value]) =>
    argument.isFile ? [value ?? []].flat().map((each) => uploadOf(argument, each)) : [],
  );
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

function withReadableFlag([argument, value]: Given): Given {
  if (typeof value !== 'boolean' || !argument.convert) return [argument, value];
  const flag = flagFor(argument.convert, value);
  if (flag === undefined) throw new Unsendable(argument.name, unreadableFlag(value));
  return [argument, flag];
}

/** Fills in the shortest form of the route's path that has a place for each of `params`. */
function pathOf({ forms, rivals, params: all }: Route, params: Map<string, string>): string {
  const form = forms.findLast(
    ({ slots }) => slots.filter(({ name }) => params.has(name)).length === params.size,
  );
  let path = '';
  for (const part of form?.parts ?? []) {
    path += typeof part === 'string' ? part : slotText(part, params.get(part.name));
  }
  if (all.length === 0) return path;
  // The router takes the first form that matches, and may split a segment in another way.
  const reread = form?.pattern.exec(path)?.slice(1) ?? [];
  const isOurs =
    form === forms.find(({ pattern }) => pattern.test(path)) &&
    reread.every((each, at) => unescape(each) === params.get(form?.slots[at]?.name ?? '')) &&
    !rivals.some((rival) => rival.test(path) || rival.test(decodedPath(path)));
  if (isOurs) return path;
  throw new Unsendable(all.map(({ name }) => name).join(', '), 'must not lead to another route');
}

function slotText({ name, isWildcard, expression }: Slot, value: string | undefined): string {
  if (value === undefined) throw new Unsendable(name, 'is required');
  if ((isWildcard ? /(^|\/)\.{0,2}(\/|$)/ : /^\.{0,2}$/).test(value))
    throw new Unsendable(name, `${isWildcard ? 'a segment ' : ''}must not be empty, "." or ".."`);
  if (!value.isWellFormed()) throw new Unsendable(name, UNREADABLE);
  if (expression && !new RegExp(`^(?:${expression})$`).test(value))
    throw new Unsendable(name, `must match ${expression}`);
  // These signs stay as they are, so that middleware whose path has one of them matches.
  const kept = isWildcard ? /%(2[46BCF]|3[AD]|40)/g : /%(2[46BC]|3[AD]|40)/g;
  return encodeURIComponent(value).replaceAll(kept, decodeURIComponent);
}

/** Decodes all but slashes, which gives a path as a decorator has it and as Fastify matches it. */
function decodedPath(path: string): string {
  return path.replaceAll(/(%(?!2F)[\dA-F]{2})+/g, decodeURIComponent);
}
