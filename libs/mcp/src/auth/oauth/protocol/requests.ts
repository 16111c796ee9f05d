import type { IncomingMessage } from 'node:http';
import { readBytes } from '../../../core/protocol/bytes.js';
import { isObject, type JsonObject } from '../../../core/protocol/json.js';
import { invalidRequest } from './oauth-error.js';

const MAX_BODY_BYTES = 32 * 1024;
const FORM_TYPE = 'application/x-www-form-urlencoded';

/** A parameter that may be sent once. An empty one counts as absent (RFC 6749, 3.1). */
export function single(params: URLSearchParams, name: string): string | undefined {
  const [value, ...others] = params.getAll(name);
  if (others.length > 0) throw invalidRequest(`The parameter ${name} is repeated.`);
  return value || undefined;
}

export function requiredParam(params: URLSearchParams, name: string): string {
  const value = single(params, name);
  if (value === undefined) throw invalidRequest(`The parameter ${name} is missing.`);
  return value;
}

export function scopesIn(text: string | undefined): string[] {
  return text?.split(' ').filter(Boolean) ?? [];
}

/** The claims of a JWT, unverified. They may only choose what it is then verified against. */
export function jwtPayload(jwt: string): JsonObject {
  try {
    const claims: unknown = JSON.parse(
      Buffer.from(jwt.split('.')[1] ?? '', 'base64url').toString(),
    );
    return isObject(claims) ? claims : {};
  } catch {
    return {};
  }
}

export function queryOf({ url = '' }: IncomingMessage): URLSearchParams {
  return new URLSearchParams(url.includes('?') ? url.slice(url.indexOf('?')) : '');
}

export async function readForm(
  request: IncomingMessage,
  withinMs: number,
): Promise<URLSearchParams> {
  const body = await readBody(request, FORM_TYPE, withinMs);
  if (!isObject(body)) return new URLSearchParams(String(body));
  return new URLSearchParams(
    Object.entries(body).flatMap(([name, values]) =>
      [values].flat().map((value): [string, string] => [name, String(value)]),
    ),
  );
}

export async function readJson(request: IncomingMessage, withinMs: number): Promise<unknown> {
  const body = await readBody(request, 'application/json', withinMs);
  try {
    return typeof body === 'string' ? JSON.parse(body) : body;
  } catch {
    throw invalidRequest('The body is not valid JSON.');
  }
}

/** Gives text, or what a parser has made of it, if the app put one on Express before Nest began. */
async function readBody(
  request: IncomingMessage,
  type: string,
  withinMs: number,
): Promise<unknown> {
  if (request.headers['content-type']?.split(';')[0]?.trim().toLowerCase() !== type) {
    throw invalidRequest(`The Content-Type must be ${type}.`);
  }
  if (request.readableEnded) {
    const parsed: unknown = Reflect.get(request, 'body') ?? '';
    return Buffer.isBuffer(parsed) ? parsed.toString() : parsed;
  }
  const tooLarge = (): Error => invalidRequest(`The body is over ${MAX_BODY_BYTES} bytes.`, 413);
  let timer: NodeJS.Timeout | undefined;
  const bytes = await new Promise<Buffer>((resolve, reject) => {
    timer = setTimeout(() => reject(invalidRequest('The body came too slowly.', 408)), withinMs);
    request.on('error', () => reject(invalidRequest('The body was cut short.')));
    // The request outlives a refusal, which is yet to be sent on its socket.
    const chunks = request.iterator({ destroyOnReturn: false });
    readBytes(chunks, MAX_BODY_BYTES, tooLarge)
      .then(resolve, reject)
      .finally(() => request.resume());
  }).finally(() => clearTimeout(timer));
  return new TextDecoder().decode(bytes);
}
