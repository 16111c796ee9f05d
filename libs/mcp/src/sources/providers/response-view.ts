import { HttpException } from '@nestjs/common';
import { type OutgoingMessage, validateHeaderName, validateHeaderValue } from 'node:http';
import type { Invoker } from '../../core/call/binding.js';
import { describeBody } from '../../core/call/failure.js';
import { isObject } from '../../core/protocol/json.js';
import { rawOf, withFields } from '../../nest/internals/overlay.js';

interface WrittenResponse {
  readonly status: number;
  readonly body: unknown;
}

/**
 * The response as enhancers see it. Headers reach the client. A status and a body are only noted,
 * since what goes out must be a JSON-RPC message.
 */
export class ResponseView {
  readonly facade: { statusCode: number };
  #written: WrittenResponse | undefined;

  constructor({ exchange, credentials }: Invoker) {
    const { response: real, channel } = exchange;
    const headers = new Map<string, unknown>();
    const inner = real && rawOf(real);
    const raw = inner && hasHeaders(inner) ? inner : undefined;
    const setOne = (name: string, value: unknown): void => {
      const text = [value].flat().join(', ');
      // Here a bad header is the enhancer's failure; later it would be the whole response's.
      validateHeaderName(name);
      validateHeaderValue(name, text);
      // Enhancers that hold the app's credential may set a cookie that renews it.
      if (credentials && !RATE_LIMIT_HEADER.test(name)) return;
      if (raw && name.toLowerCase() === 'set-cookie') return addCookies(raw, value);
      headers.set(name.toLowerCase(), value);
      if (!FRAMING.test(name)) channel.setHeader(name, text);
    };
    const setHeader = (name: string | Record<string, unknown>, value?: unknown): object => {
      if (typeof name === 'string') setOne(name, value);
      else for (const [key, each] of Object.entries(name)) setOne(key, each);
      return this.facade;
    };
    const status = (code: number): object => Object.assign(this.facade, { statusCode: code });
    const send = (body?: unknown): object => {
      this.#written ??= { status: this.facade.statusCode, body };
      return this.facade;
    };
    const members = {
      statusCode: 200,
      headersSent: false,
      sent: false,
      status,
      code: status,
      writeHead: (code: number, ...rest: unknown[]) =>
        setHeader(rest.find(isObject) ?? {}) && status(code),
      type: () => this.facade,
      setHeader,
      header: setHeader,
      headers: setHeader,
      set: setHeader,
      getHeader: (name: string) => headers.get(name.toLowerCase()) ?? raw?.getHeader(name),
      send,
      json: send,
      end: send,
      write: send,
      sendStatus: (code: number) => status(code) && send(),
      redirect: () => status(401) && send(),
      // Fastify's reply is a thenable that waits for the response, which waits for the enhancer.
      // oxlint-disable-next-line unicorn/no-thenable
      then: undefined,
    };
    this.facade = real ? Object(withFields(real, members)) : members;
  }

  /** Gives the status and body that an enhancer has written, and forgets them. */
  takeWritten(): WrittenResponse | undefined {
    const written = this.#written;
    this.#written = undefined;
    return written;
  }
}

/** Node's HTTP/1 and HTTP/2 responses keep headers, and a stand-in does not. */
function hasHeaders(response: object): response is OutgoingMessage {
  return 'setHeader' in response && 'getHeader' in response;
}

/** Each cookie is a header of its own, and joins those of middleware and other enhancers. */
function addCookies(raw: OutgoingMessage, cookies: unknown): void {
  const all = [raw.getHeader('set-cookie') ?? [], cookies].flat().map(String);
  if (!raw.headersSent) raw.setHeader('Set-Cookie', [...new Set(all)]);
}

export const RATE_LIMIT_HEADER = /^(retry-after|(x-)?ratelimit)/i;
const FRAMING = /^(content-(type|length|encoding)|transfer-encoding)$/i;

/** The exception that stands for a 4xx response. */
export function asClientFault({ status, body }: WrittenResponse): HttpException | undefined {
  if (status < 400 || status > 499) return undefined;
  const message = Buffer.isBuffer(body) ? body.toString() : describeBody(body, status);
  return new HttpException(message || `Refused with status ${status}.`, status);
}
