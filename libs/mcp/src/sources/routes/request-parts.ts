import { isObject, type JsonObject } from '../../core/protocol/json.js';
import type { Argument } from './argument-collector.js';
import type { Arguments } from './arguments.js';
import { PATH_PARAM, type Route } from './route.js';

/** A call's arguments as the request that a REST client would send. */
export interface RequestParts {
  readonly path: string;
  readonly url: string;
  readonly params: Record<string, string>;
  readonly query: JsonObject;
  readonly body: unknown;
}

/** Guards run before validation, so this takes any arguments and never throws. */
export function requestPartsOf(
  route: Route,
  { list, others }: Pick<Arguments, 'list' | 'others'>,
  args: JsonObject,
): RequestParts {
  const params: Record<string, string> = {};
  const query: JsonObject = {};
  const fields: JsonObject = {};
  const hasBody = others === 'body' || list.some(({ place }) => place === 'body');
  let body: unknown = hasBody ? fields : undefined;
  const rest =
    others && Object.entries(args).filter(([key]) => !list.some(({ name }) => name === key));
  if (rest && others === 'body') Object.assign(fields, Object.fromEntries(rest));
  else if (rest) Object.assign(query, untypedQuery(Object.fromEntries(rest)));
  for (const argument of list) {
    const { name, place, isWhole, separator } = argument;
    const given = Object.hasOwn(args, name) ? args[name] : undefined;
    const isEncoded = argument.isJsonText && given !== undefined && given !== null;
    const value = isEncoded ? JSON.stringify(given) : given;
    if (place === 'param') {
      params[name] = Array.isArray(value) ? value.map(textOf).join(separator) : textOf(value ?? '');
    } else if (place === 'query' && isWhole) {
      if (isObject(value)) Object.assign(query, { ...untypedQuery(value), ...query });
    } else if (place === 'query') {
      const isAbsent = [value ?? []].flat().length === 0;
      if (!isAbsent) query[name] = queryValue(value, argument);
    } else if (isWhole) {
      body = value;
    } else if (value !== undefined) {
      fields[name] = value;
    }
  }
  const path = route.path.replaceAll(PATH_PARAM, (_param, name: string) =>
    encodeURIComponent(params[name] ?? ''),
  );
  const search = Object.entries(query).flatMap(([name, value]) => pairsOf(name, value));
  return {
    path,
    url: search.length > 0 ? `${path}?${search.join('&')}` : path,
    params,
    query,
    body,
  };
}

/** Why no request could bring these path parameters to the route's handler, if none could. */
export function unreachable(
  route: Route,
  rivals: readonly RegExp[],
  { path, params }: RequestParts,
): string | undefined {
  const { paramNames, pattern } = route;
  const blank = paramNames.find((name) => /^\.{0,2}$/.test(params[name] ?? ''));
  if (blank) return `${blank}: must not be empty, "." or ".."`;
  const [, ...reread] = pattern.exec(path) ?? [];
  const isOurs =
    paramNames.every((name, at) => reread[at] === encodeURIComponent(params[name] ?? '')) &&
    !rivals.some((rival) => rival.test(path) || rival.test(decodedPath(path)));
  return isOurs ? undefined : `${paramNames.join(', ')}: must not lead to another route`;
}

/** Decodes all but slashes, which gives a path as a decorator has it and as Fastify matches it. */
export function decodedPath(path: string): string {
  return path
    .split('/')
    .map((segment) => segment.replaceAll(/(%(?!2F)[\dA-F]{2})+/g, decodeURIComponent))
    .join('/');
}

/** What a query parser would give for values of unknown type: strings, and lists of them. */
function untypedQuery(values: JsonObject): JsonObject {
  const given = Object.entries(values).filter(([, value]) => [value ?? []].flat().length > 0);
  return Object.fromEntries(given.map(([name, value]) => [name, untypedText(value)]));
}

function untypedText(value: unknown): string | string[] {
  return Array.isArray(value) ? value.map(textOf) : textOf(value);
}

function queryValue(value: unknown, { schema, separator, dropsNull }: Argument): unknown {
  if (dropsNull) return untypedText(value);
  const { type = 'string', $ref, anyOf, oneOf } = schema ?? {};
  const mayNest = $ref ?? anyOf ?? oneOf ?? [type].flat().some(isStructure);
  // A guard that expects a string must not be handed an object, which a database may read as a filter.
  if (!mayNest) return textOf(value);
  if (separator === undefined || !Array.isArray(value)) return withTextLeaves(value);
  const items = value.map(textOf);
  return items.some((item) => item.includes(separator)) ? items : items.join(separator);
}

function isStructure(type: unknown): boolean {
  return type === 'array' || type === 'object';
}

function withTextLeaves(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withTextLeaves);
  if (!isObject(value)) return textOf(value);
  const members = Object.entries(value).filter(([, member]) => member !== null);
  return Object.fromEntries(members.map(([key, member]) => [key, withTextLeaves(member)]));
}

function pairsOf(name: string, value: unknown): string[] {
  if (Array.isArray(value)) {
    return value.flatMap((item, at) =>
      pairsOf(typeof item === 'string' ? name : `${name}[${at}]`, item),
    );
  }
  if (!isObject(value)) return [[name, value].map(encoded).join('=')];
  return Object.entries(value).flatMap(([key, member]) => pairsOf(`${name}[${key}]`, member));
}

function encoded(value: unknown): string {
  return encodeURIComponent(textOf(value));
}

/** Half of a surrogate pair can't be in a URL, and becomes the replacement character. */
function textOf(value: unknown): string {
  return Buffer.from(typeof value === 'string' ? value : JSON.stringify(value)).toString();
}
