import { isUtf8 } from 'node:buffer';
import { ErrorCode, Refusal } from './errors.js';
import { isObject, type JsonObject, quote } from './json.js';
import type { Message } from './message.js';

/** Header values by their names in lower case. */
export type Headers = Readonly<Record<string, string | string[] | undefined>>;

/** For each method, the param that says what a request is about. `Mcp-Name` mirrors it. */
export type NameParams = ReadonlyMap<string, string>;

export const NAME_PARAMS: NameParams = new Map([
  ['tools/call', 'name'],
  ['prompts/get', 'name'],
  ['resources/read', 'uri'],
]);

const PLAIN = /^[\t\x20-\x7e]*$/;
const INTEGER = /^-?\d+(\.0+)?$/;
const OPENING = '=?base64?';
const CLOSING = '?=';

/** The name or URI of what a message is about. */
export function nameOf({ method, params }: Message, nameParams = NAME_PARAMS): string | undefined {
  const param = nameParams.get(method);
  const name = param && params[param];
  return typeof name === 'string' ? name : undefined;
}

export function headerOf(headers: Headers | undefined, name: string): string | undefined {
  const value = headers?.[name];
  return Array.isArray(value) ? value.join(', ') : value;
}

export function headerMismatch(header: string, problem: string): Refusal {
  return new Refusal(400, `The ${header} header ${problem}.`, { code: ErrorCode.HeaderMismatch });
}

/** A gateway may route by these headers, so they must say what the body says. */
export function checkStandardHeaders(
  headers: Headers,
  message: Message,
  required: boolean,
  nameParams = NAME_PARAMS,
): void {
  compare('Mcp-Method', headerOf(headers, 'mcp-method'), message.method, required);
  const name = nameOf(message, nameParams);
  if (name === undefined) return;
  compare('Mcp-Name', decode('Mcp-Name', headerOf(headers, 'mcp-name')), name, required);
}

export function checkParamHeader(
  headers: Headers,
  param: { readonly name: string; readonly path: readonly string[] },
  args: JsonObject,
  required: boolean,
): void {
  const header = `Mcp-Param-${param.name}`;
  const sent = decode(header, headerOf(headers, header.toLowerCase()));
  const value = valueAt(args, param.path);
  if (sent === undefined && !required) return;
  if (typeof value === 'number') {
    // Parsing has rounded such a number, so a gateway may have read another.
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER) {
      throw headerMismatch(header, 'cannot mirror an integer outside the safe range, ±(2^53 - 1)');
    }
    if (sent && INTEGER.test(sent) && Number(sent) === value) return;
  }
  if (typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean') {
    compare(header, sent, String(value), required);
  } else if (sent) {
    // An empty header passes, because it mirrors a `""` that was read as absent.
    throw headerMismatch(header, 'has a value, but the arguments have none');
  }
}

function valueAt(args: JsonObject, path: readonly string[]): unknown {
  return path.reduce<unknown>(
    (value, key) => (isObject(value) && Object.hasOwn(value, key) ? value[key] : undefined),
    args,
  );
}

function compare(header: string, sent: string | undefined, body: string, required: boolean): void {
  if (sent === undefined) {
    if (required) throw headerMismatch(header, 'is missing');
  } else if (sent !== body) {
    throw headerMismatch(header, `says ${quote(sent)}, but the body says ${quote(body)}`);
  }
}

function isEncoded(value: string): boolean {
  return value.startsWith(OPENING) && value.slice(OPENING.length).endsWith(CLOSING);
}

function decode(header: string, value: string | undefined): string | undefined {
  if (value === undefined) return undefined;
  if (!PLAIN.test(value))
    throw headerMismatch(header, 'has characters that must be Base64-encoded');
  if (!isEncoded(value)) return value;
  const encoded = value.slice(OPENING.length, -CLOSING.length);
  const bytes = Buffer.from(encoded, 'base64');
  if (bytes.toString('base64') !== encoded || !isUtf8(bytes)) {
    throw headerMismatch(header, 'is not padded Base64 of UTF-8 text');
  }
  return bytes.toString();
}
