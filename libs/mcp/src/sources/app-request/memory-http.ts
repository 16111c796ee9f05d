// Node's own request and response, on a socket in memory. light-my-request would make the same pair,
// but it rewrites the prototypes of an Express app's requests, which breaks the app's real ones.
import { IncomingMessage, type OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import type { Headers } from '../../core/protocol/mirrored-headers.js';
import { headerLines } from '../providers/shown-credentials.js';

export interface RequestMessage {
  readonly method: string;
  readonly url: string;
  readonly headers: Headers;
  /** A function is called when the app begins to read the body. */
  readonly body?: Buffer | (() => Buffer | undefined);
}

/** What a REST client would receive. */
export interface AppAnswer {
  readonly status: number;
  readonly headers: OutgoingHttpHeaders;
  readonly body: Buffer;
  /** Why the body is incomplete, if it is. */
  readonly cutShort?: 'too-large' | 'closed';
}

export interface MemoryHttp {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  /** Resolves when the response has ended or the socket has closed. Never rejects. */
  readonly answer: Promise<AppAnswer>;
}

/** What the app may ask of the caller's connection. */
export type Peer = Partial<TLSSocket>;

const NO_BODY = [204, 205, 304];

/** Has the caller's address and protocol, and discards what is written to it. */
class MemorySocket extends Duplex {
  readonly remoteAddress: string | undefined;
  readonly remotePort: number | undefined;
  readonly remoteFamily: string | undefined;
  readonly localAddress: string | undefined;
  readonly localPort: number | undefined;
  readonly encrypted: boolean | undefined;
  readonly authorized: boolean | undefined;
  readonly getPeerCertificate: Peer['getPeerCertificate'];

  constructor(private readonly peer: Peer) {
    super({ decodeStrings: false });
    this.remoteAddress = peer.remoteAddress;
    this.remotePort = peer.remotePort;
    this.remoteFamily = peer.remoteFamily;
    this.localAddress = peer.localAddress;
    this.localPort = peer.localPort;
    this.encrypted = peer.encrypted;
    this.authorized = peer.authorized;
    this.getPeerCertificate = peer.getPeerCertificate?.bind(peer);
  }

  override _read(): void {}

  override _writev(_chunks: unknown, done: () => void): void {
    done();
  }

  address(): object {
    return this.peer.address?.() ?? {};
  }

  setTimeout(): this {
    return this;
  }

  setNoDelay(): this {
    return this;
  }

  setKeepAlive(): this {
    return this;
  }
}

/** A streamed body is cut at `maxBytes`. One that is given whole is in memory already. */
export function memoryHttp(message: RequestMessage, peer: Peer, maxBytes: number): MemoryHttp {
  const socket: Socket = Object(new MemorySocket(peer));
  const request = incoming(message, socket);
  const response = new ServerResponse(request);
  response.assignSocket(socket);
  // `getHeaders()` has the headers of `writeHead` only once a header was set.
  response.setHeader('Connection', 'close');

  const chunks: Buffer[] = [];
  let size = 0;
  let cutShort: AppAnswer['cutShort'] = 'closed';
  const recording =
    (name: 'write' | 'end') =>
    (...args: unknown[]): unknown => {
      const bytes = response.writableEnded || socket.destroyed ? undefined : bytesOf(args);
      if (bytes) chunks.push(bytes);
      if (name === 'write' && (size += bytes?.length ?? 0) > maxBytes) {
        cutShort = 'too-large';
        socket.destroy();
      }
      return Reflect.apply(Reflect.get(ServerResponse.prototype, name), response, args);
    };
  // These are the response's own properties, since Express replaces its prototype. Neither is
  // assigned as a literal: V8 would put it, and so the whole request, into the old generation.
  Object.assign(response, { write: recording('write'), end: recording('end') });

  const answer = new Promise<AppAnswer>((resolve) => {
    const settle = (): void => {
      const { statusCode: status } = response;
      const isEmpty =
        cutShort !== undefined || message.method === 'HEAD' || NO_BODY.includes(status);
      const body =
        (!isEmpty && chunks.length === 1 && chunks[0]) || Buffer.concat(isEmpty ? [] : chunks);
      resolve({ status, headers: response.getHeaders(), body, cutShort });
    };
    // The rest is what Node's server does for a real connection.
    response.on('finish', () => {
      if (socket.destroyed) return;
      cutShort = undefined;
      settle();
      request.resume();
      // Inside the callback of a write, a stream would build an error for this.
      process.nextTick(() => socket.destroy());
    });
    socket.on('drain', () => response.emit('drain')).on('error', () => {});
    socket.on('close', () => {
      if (!cutShort) return;
      settle();
      request.destroy();
    });
  });
  return { request, response, answer };
}

function incoming({ method, url, headers, body }: RequestMessage, socket: Socket): IncomingMessage {
  const request = new IncomingMessage(socket);
  request.method = method;
  request.url = url;
  request.httpVersion = '1.1';
  request.httpVersionMajor = request.httpVersionMinor = 1;
  const lines = headerLines(headers);
  // Node's parser gives a request its headers in this way, which fills every view of them.
  Reflect.get(request, '_addHeaderLines').call(request, lines, lines.length);
  const finish = (bytes: Buffer | undefined): void => {
    if (bytes) request.push(bytes);
    request.push(null);
    request.complete = true;
  };
  if (typeof body === 'function') request._read = () => finish(body());
  else finish(body);
  return request;
}

/** The bytes in the arguments of `write` or `end`. They are copied, as a writer may reuse them. */
function bytesOf([chunk, encoding]: unknown[]): Buffer | undefined {
  if (typeof chunk !== 'string')
    return ArrayBuffer.isView(chunk) ? Buffer.copyBytesFrom(Object(chunk)) : undefined;
  return Buffer.from(
    chunk,
    typeof encoding === 'string' && Buffer.isEncoding(encoding) ? encoding : 'utf8',
  );
}
