// Node's own request and response, on a socket in memory. light-my-request would make the same pair,
// but it rewrites the prototypes of an Express app's requests, which breaks the app's real ones.
import { EventEmitter } from 'node:events';
import { IncomingMessage, type OutgoingHttpHeaders, ServerResponse, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import { describeBody } from '../../core/call/failure.js';
import { decodeText } from '../../core/protocol/bytes.js';
import type { Headers } from '../../core/protocol/mirrored-headers.js';
import { orUndefined } from '../../core/protocol/rules.js';
import { asClientFault } from '../providers/response-view.js';
import { headerLines } from '../providers/app-login.js';
import type { RequestPlan } from './request-invocation.js';

const NO_BODY = [204, 205, 304];
const JSON_TYPE = /^application\/(.+\+)?json$/;

/** What a REST client would receive. */
export class AppAnswer {
  readonly status: number;
  readonly headers: OutgoingHttpHeaders;
  /** The media type, without its parameters. */
  readonly mediaType: string | undefined;
  readonly isJson: boolean;
  /** The body as text, if it is valid in the charset that the answer names. */
  readonly text: string | undefined;

  constructor(
    response: ServerResponse,
    /** A body that the app has given as one string stays a string. */
    readonly body: Buffer | string,
    /** Why the body is incomplete, if it is. */
    readonly cutShort?: 'too-large' | 'closed',
  ) {
    this.status = response.statusCode;
    this.headers = response.getHeaders();
    const type = this.headers['content-type']?.toString();
    const charset = type?.match(/charset="?([^\s";]+)/i)?.[1];
    this.text = typeof body === 'string' ? body.replace(/^\uFEFF/, '') : decodeText(body, charset);
    this.mediaType = type?.split(';')[0]?.trim().toLowerCase();
    this.isJson = JSON_TYPE.test(this.mediaType ?? '');
  }

  /** The words for a redirect, such as `a redirect (302) to /login`. Other answers have none. */
  get redirect(): string | undefined {
    if (this.status < 300 || this.status > 399) return undefined;
    const { location } = this.headers;
    return `a redirect (${this.status})${location === undefined ? '' : ` to ${location}`}`;
  }

  /** The body's value, if the body is the JSON that its type says. */
  json(): unknown {
    return this.isJson ? orUndefined(() => JSON.parse(this.text ?? '')) : undefined;
  }

  /** The exception that stands for a 4xx answer, with all that a REST client would be told. */
  exception(): Error | undefined {
    const { status } = this;
    const json = this.json();
    const body = json === undefined ? this.body : describeBody(json, status, STATUS_CODES[status]);
    return asClientFault({ status, body });
  }
}

/**
 * Has the caller's address and protocol, and discards what is written to it. It is no `Duplex`,
 * because V8 puts a part of each `Writable` into the old generation. That would keep the whole
 * request alive until a full collection, and double the cost of a call.
 */
class MemorySocket extends EventEmitter {
  destroyed = false;
  readable = true;
  writable = true;
  readonly writableLength = 0;
  /** Node's response writes to this when it ends. */
  readonly _writableState = {};

  constructor(private readonly peer: Partial<TLSSocket>) {
    super();
    const { remoteAddress, remotePort, remoteFamily, localAddress, localPort } = peer;
    Object.assign(this, { remoteAddress, remotePort, remoteFamily, localAddress, localPort });
    if (!peer.encrypted) return;
    const getPeerCertificate = peer.getPeerCertificate?.bind(peer);
    Object.assign(this, { encrypted: true, authorized: peer.authorized, getPeerCertificate });
  }

  static {
    const streamMethods = ['cork', 'uncork', 'pause', 'resume'];
    const socketMethods = ['setTimeout', 'setNoDelay', 'setKeepAlive', 'ref', 'unref'];
    for (const name of [...streamMethods, ...socketMethods]) {
      Reflect.set(this.prototype, name, function (this: MemorySocket) {
        return this;
      });
    }
  }

  address(): object {
    return this.peer.address?.() ?? {};
  }

  write(_chunk: unknown, _encoding?: unknown, done?: () => void): boolean {
    if (done) process.nextTick(done);
    return true;
  }

  end(): this {
    return this.destroy();
  }

  destroy(): this {
    if (this.destroyed) return this;
    this.destroyed = true;
    this.readable = this.writable = false;
    process.nextTick(() => this.emit('close'));
    return this;
  }
}

export function memoryRequest(
  { method, url, body }: RequestPlan,
  headers: Headers,
  peer: Partial<TLSSocket>,
): IncomingMessage {
  const socket: Socket = Object(new MemorySocket(peer));
  const request = new IncomingMessage(socket);
  request.method = method;
  request.url = url;
  request.httpVersion = '1.1';
  request.httpVersionMajor = request.httpVersionMinor = 1;
  const lines = headerLines(headers);
  // Node's parser gives a request its headers in this way, which fills every other view of them.
  Reflect.get(request, '_addHeaderLines').call(request, lines, lines.length);
  request.headers = headers;
  const finish = (bytes: Buffer | undefined): void => {
    if (bytes) request.push(bytes);
    request.push(null);
    request.complete = true;
  };
  if (typeof body === 'function') Object.assign(request, { _read: () => finish(body()) });
  else finish(body);
  return request;
}

/**
 * Calls `onAnswer` once, when the response has ended or its socket has closed. A streamed body is
 * cut at `maxBytes`. One that is given whole is in memory already.
 */
export function memoryResponse(
  request: IncomingMessage,
  maxBytes: number,
  onAnswer: (answer: AppAnswer) => void,
): ServerResponse {
  const { socket, method } = request;
  const response = new ServerResponse(request);
  response.assignSocket(socket);
  response.sendDate = false;
  // `getHeaders()` has the headers of `writeHead` only once a header was set.
  response.setHeader('Connection', 'close');

  const chunks: (Buffer | string)[] = [];
  let size = 0;
  let cutShort: AppAnswer['cutShort'] = 'closed';
  const recording =
    (name: 'write' | 'end') =>
    (...args: unknown[]): unknown => {
      const chunk = response.writableEnded || socket.destroyed ? undefined : chunkIn(args);
      if (chunk) chunks.push(chunk);
      if (chunk && name === 'write' && (size += Buffer.byteLength(chunk)) > maxBytes) {
        cutShort = 'too-large';
        socket.destroy();
      }
      return Reflect.apply(ServerResponse.prototype[name], response, args);
    };
  // These are the response's own properties, since Express replaces its prototype.
  Object.assign(response, { write: recording('write'), end: recording('end') });

  // The rest is what Node's server does for a real connection.
  response.on('finish', () => {
    if (socket.destroyed) return;
    cutShort = undefined;
    const isEmpty = method === 'HEAD' || NO_BODY.includes(response.statusCode);
    onAnswer(new AppAnswer(response, isEmpty ? '' : joined(chunks)));
    request.resume();
    process.nextTick(() => socket.destroy());
  });
  socket.on('close', () => {
    if (!cutShort) return;
    onAnswer(new AppAnswer(response, '', cutShort));
    request.destroy();
  });
  return response;
}

/** What the arguments of `write` or `end` send. Bytes are copied, as a writer may reuse them. */
function chunkIn([chunk, encoding]: unknown[]): Buffer | string | undefined {
  if (ArrayBuffer.isView(chunk)) return Buffer.copyBytesFrom(Object(chunk));
  if (typeof chunk !== 'string') return undefined;
  const isEncoded = typeof encoding === 'string' && Buffer.isEncoding(encoding);
  return isEncoded ? Buffer.from(chunk, encoding) : chunk.toWellFormed();
}

function joined(chunks: readonly (Buffer | string)[]): Buffer | string {
  if (chunks.length <= 1) return chunks[0] ?? '';
  return Buffer.concat(chunks.map((each) => (typeof each === 'string' ? Buffer.from(each) : each)));
}
