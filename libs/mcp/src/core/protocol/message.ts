import { ErrorCode, invalidParams, type McpProtocolError, Refusal } from './errors.js';
import { isObject, type JsonObject, quote, wellFormed } from './json.js';

export type RequestId = string | number;

/**
 * A JSON-RPC message from a client. A response has no `method`, and is its own `params`.
 * The kind `transport` stands for a request with no message, such as HTTP's GET.
 */
export interface Message {
  readonly kind: 'request' | 'notification' | 'response' | 'transport';
  readonly id?: RequestId;
  readonly method: string;
  readonly params: JsonObject;
}

/** Whether a message is one that gets no response. */
export function isOneWay({ kind }: Partial<Pick<Message, 'kind'>>): boolean {
  return kind === 'notification' || kind === 'response';
}

export function isRequestId(value: unknown): value is RequestId {
  return typeof value === 'string' || Number.isSafeInteger(value);
}

/** The id that an error about `value` must carry, however malformed the rest is. */
export function idOf(value: unknown): RequestId | undefined {
  return isObject(value) && isRequestId(value.id) ? value.id : undefined;
}

export function readMessage(value: unknown): Message {
  if (!isObject(value) || value.jsonrpc !== '2.0') {
    throw new Refusal(400, 'Not a JSON-RPC message: expected an object with "jsonrpc": "2.0".');
  }
  const { id, method } = value;
  if (method === undefined && ('result' in value ? isRequestId(id) : isObject(value.error))) {
    return { kind: 'response', method: '', params: value };
  }
  if (typeof method !== 'string') {
    throw new Refusal(400, 'Not a JSON-RPC message: "method" must be a string.');
  }
  const params = value.params ?? {};
  if (id === undefined || method.startsWith('notifications/')) {
    return { kind: 'notification', method, params: isObject(params) ? params : {} };
  }
  if (!isRequestId(id)) {
    throw new Refusal(400, 'Not a JSON-RPC message: "id" must be a string or an integer.');
  }
  if (isObject(params)) return { kind: 'request', id, method, params };
  if (Array.isArray(params) && params.length === 0) {
    return { kind: 'request', id, method, params: {} };
  }
  throw new Refusal(400, '"params" must be an object.', { code: ErrorCode.InvalidParams });
}

/** `parent` names `params` in the error, if it is itself a param. */
export function stringParam(params: JsonObject, name: string, parent?: string): string {
  const value = params[name];
  if (typeof value === 'string') return value;
  throw invalidParams(`${quote(parent ? `${parent}.${name}` : name)} must be a string.`);
}

/** Absent and `null` read as `{}`, and so does `[]`, which is how PHP writes an empty map. */
export function objectParam(params: JsonObject, name: string): JsonObject {
  const value = params[name] ?? {};
  if (Array.isArray(value) && value.length === 0) return {};
  if (!isObject(value)) throw invalidParams(`"${name}" must be an object.`);
  return value;
}

export function resultText(id: RequestId, resultJson: string): string {
  return `{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${wellFormed(resultJson)}}`;
}

export function errorText(id: RequestId | undefined, error: McpProtocolError): string {
  const code = Number.isInteger(error.code) ? error.code : ErrorCode.InternalError;
  const described = { code, message: error.message, data: error.data };
  return wellFormed(JSON.stringify({ jsonrpc: '2.0', id, error: described }));
}

export function notificationText(method: string, params: object): string {
  return wellFormed(JSON.stringify({ jsonrpc: '2.0', method, params }));
}

export function requestText(id: RequestId, method: string, params: object): string {
  return wellFormed(JSON.stringify({ jsonrpc: '2.0', id, method, params }));
}

const CURSOR = /^\s*\{\s*"offset"\s*:\s*(0|[1-9]\d{0,14})\s*\}\s*$/;
const BASE64 = /^[\w+/-]{1,64}={0,2}$/;

export function cursorAt(offset: number): string {
  return Buffer.from(`{"offset":${offset}}`).toString('base64');
}

export function offsetOf(cursor: unknown): number {
  if (cursor === undefined || cursor === null) return 0;
  const isBase64 = typeof cursor === 'string' && BASE64.test(cursor);
  const offset = isBase64 ? CURSOR.exec(Buffer.from(cursor, 'base64').toString())?.[1] : undefined;
  if (offset === undefined) throw invalidParams('"cursor" is not one that this server gave out.');
  return Number(offset);
}
