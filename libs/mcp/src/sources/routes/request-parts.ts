import { unescape } from 'node:querystring';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { parseLossless } from '../../core/schema/json-schema/lossless.js';
import { flagFor, unreadableFlag } from '../../core/schema/json-schema/rewrites.js';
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
import {
  encoded,
  formPairs,
  textOf,
  untypedQuery,
  urlValue,
  wellFormed,
  whyLost,
  withQuery,
} from './text-values.js';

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
  /** The arguments that are `false`, which the route would take for the truthy `'false'`. */
  readonly falseFlags: readonly Argument[];
  /** Why the request does not stand for the arguments, if it doesn't. */
  readonly problem: Problem | undefined;
}

type Refuse = (path: string, message: string | undefined) => void;

const HEADER_VALUE = /^(?! )[ -~]*(?<! )$/;

/** Guards run before validation, so this takes any arguments and never throws. */
export function requestPartsOf(route: Route, known: Arguments, args: JsonObject): RequestParts {
  const { list, others, options = {} } = known;
  const params: Record<string, string> = {};
  const headers: Record<string, string> = {};
  const problems: Problem[] = [];
  const refuse: Refuse = (path, message) => message && problems.push({ path, message });
  const rest = Object.entries(args).filter(([key]) => !list.some(({ name }) => name === key));
  const query: JsonObject = others === 'query' ? untypedQuery(rest) : {};
  for (const argument of list) {
    const { name, key = name, location } = argument;
    const value = location === 'body' ? undefined : valueOf(argument, args);
    if (value === undefined || (value === null && location !== 'query')) continue;
    if (location === 'header') {
      if (HEADER_VALUE.test(textOf(value))) headers[key.toLowerCase()] = textOf(value);
      else refuse(name, 'must be printable ASCII, with no space at either end');
    } else if (argument.isWhole) {
      const members = isObject(value) ? Object.entries(value) : [];
      // An argument that `args` hides or narrows must not be set by this way either.
      const [taken] =
        members.find(([each]) => Object.hasOwn(options, each) || Object.hasOwn(query, each)) ?? [];
      if (taken) refuse(`${name}.${taken}`, 'cannot be set here');
      Object.assign(query, untypedQuery(members));
    } else {
      const { text, problem } = urlValue(value, argument);
      refuse(name, problem);
      if (location === 'query') query[key] = text;
      else params[name] = Array.isArray(text) ? text.join() : textOf(text);
    }
  }
  const path = pathOf(route, params);
  const [url, lost] = withQuery(route, path, query);
  const renamed = list.find(({ key, location }) => location === 'query' && key === lost);
  if (lost !== undefined) refuse(renamed?.name ?? lost, whyLost(query[lost]));
  const body = bodyOf(
    known,
    args,
    others === 'body' ? Object.fromEntries(rest) : undefined,
    refuse,
  );
  const falseFlags = list.filter(({ name, needsFalse }) => needsFalse && args[name] === false);
  return { path, url, params, query, headers, body, falseFlags, problem: problems[0] };
}

/** `rest` has the arguments of other names, if the body takes them. */
function bodyOf(
  { list, mediaTypes }: Arguments,
  args: JsonObject,
  rest: JsonObject | undefined,
  refuse: Refuse,
): RequestBody | undefined {
  const members = list.filter(({ location }) => location === 'body');
  const whole = members.find(({ isWhole }) => isWhole);
  const fields = { ...rest };
  const files: Upload[] = [];
  for (const argument of members) {
    const { name, key = name, convert } = argument;
    const value = valueOf(argument, args);
    if (argument.isFile) {
      for (const file of [value ?? []].flat().map((each) => uploadOf(key, each))) {
        if (typeof file === 'string') refuse(name, file);
        else files.push(file);
      }
    } else if (typeof value === 'boolean' && convert) {
      fields[key] = flagFor(convert, value);
      if (fields[key] === undefined) refuse(name, unreadableFlag(value));
    } else if (value !== undefined) fields[key] = value;
  }
  if (whole?.isFile) return files[0] && rawBody(files[0], mediaTypes);
  if (whole) {
    if (files.length > 0) refuse(whole.name, 'cannot be sent beside a file');
    return 'body' in fields ? jsonBody(fields.body) : undefined;
  }
  if (!rest && members.length === 0) return undefined;
  if (files.length === 0 && mediaTypes.join() !== 'multipart/form-data') return jsonBody(fields);
  const form = Object.entries(fields).flatMap(([key, value]) => {
    const member = members.find((each) => (each.key ?? each.name) === key);
    const { pairs, problem } = formPairs(key, value, member?.convert);
    refuse(member?.name ?? key, problem);
    return pairs;
  });
  return formBody(form, files);
}

function valueOf(argument: Argument, args: JsonObject): unknown {
  const { name, isJsonText } = argument;
  const given = Object.hasOwn(args, name) ? args[name] : defaultOf(argument, args);
  return isJsonText && given !== null ? JSON.stringify(given) : given;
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
