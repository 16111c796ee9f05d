import { lookup } from 'node:dns';
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { Agent, globalAgent, request } from 'node:https';
import { isIP, type LookupFunction } from 'node:net';
import { finished } from 'node:stream/promises';
import { withTimeout } from '../core/call/timers.js';
import { readBytes } from '../core/protocol/bytes.js';
import { isPublicAddress } from './public-address.js';

/** Its message names no address and quotes no answer, so the URL's owner may be told it. */
export class FetchError extends Error {
  constructor(
    readonly failure: 'url' | 'address' | 'connection' | 'tls' | 'timeout' | 'size',
    message: string,
  ) {
    super(message);
  }
}

/** Below the five seconds after which many servers close an idle connection. */
const IDLE_MS = 4000;

export interface GuardedRequest {
  readonly method?: 'GET' | 'POST';
  readonly headers?: Readonly<Record<string, string>>;
  /** Parts are sent as they are, so that requests can share one. They need a `Content-Length`. */
  readonly body?: string | readonly Buffer[];
  /** The most that is read of the answer's body. With 0, the body is not read at all. */
  readonly maxBytes: number;
  /** For everything, from the name's resolution to the body's last byte. */
  readonly timeoutMs: number;
  /** HTTPS origins that may be at a private address. */
  readonly privateOrigins?: readonly string[];
  /** Ends the fetch, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal;
  /**
   * From `connectionPool`. An address is checked when a connection opens, so all requests of one
   * pool must have the same `privateOrigins`. A request may then be sent twice.
   */
  readonly pool?: Agent;
}

export interface GuardedResponse {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
}

/** Keeps connections open between requests, which saves most of their cost. */
export function connectionPool(): Agent {
  return new Agent({ keepAlive: true, timeout: IDLE_MS });
}

/**
 * Fetches a URL that a stranger chose. It must be HTTPS, and the connection goes only to an address
 * that was found to be public. A redirect is returned like any other status, and never followed.
 */
export async function guardedFetch(
  url: string,
  init: GuardedRequest,
  deadline = performance.now() + init.timeoutMs,
): Promise<GuardedResponse> {
  const target = checkUrl(url, init.privateOrigins);
  init.signal?.throwIfAborted();
  const outgoing = request(target, {
    method: init.method,
    headers: init.headers,
    signal: init.signal,
    lookup: isListed(target, init.privateOrigins) ? undefined : publicLookup,
    // The global agent may be a proxy's, which would resolve the name again, unchecked. Only the
    // certificates that the app trusts are taken from it.
    agent: init.pool ?? new Agent(),
    ca: globalAgent.options?.ca,
  });
  let isInHandshake = false;
  outgoing.on('socket', (socket) => {
    if (outgoing.reusedSocket) return;
    socket.once('connect', () => (isInHandshake = true));
    socket.once('secureConnect', () => (isInHandshake = false));
  });

  // The other side may have closed a connection while it was in the pool.
  let mayBeStale = outgoing.reusedSocket;
  const answered = new Promise<GuardedResponse>((resolve, reject) => {
    outgoing.on('error', reject).on('response', (incoming) => {
      mayBeStale = false;
      read(incoming, init.maxBytes).then(resolve, reject);
    });
    if (typeof init.body === 'object') for (const part of init.body) outgoing.write(part);
    outgoing.end(typeof init.body === 'string' ? init.body : undefined);
  });
  const late = (): Error =>
    new FetchError('timeout', `it did not answer within ${init.timeoutMs} ms`);
  try {
    return await withTimeout(deadline - performance.now(), answered, late);
  } catch (error) {
    init.signal?.throwIfAborted();
    if (error instanceof FetchError) throw error;
    if (mayBeStale) return guardedFetch(url, { ...init, pool: undefined }, deadline);
    const { code = 'no code' } = Object(error);
    if (isInHandshake) throw new FetchError('tls', `the TLS handshake failed (${code})`);
    throw new FetchError('connection', `the connection failed (${code})`);
  } finally {
    outgoing.destroy();
  }
}

/** Throws for a URL that can be refused by its text alone. */
export function checkUrl(url: string, privateOrigins?: readonly string[]): URL {
  const target = URL.parse(url);
  if (target?.protocol !== 'https:') throw new FetchError('url', 'it is not an https:// URL');
  if (target.username || target.password) {
    throw new FetchError('url', 'it has a user name or a password');
  }
  // Node connects to a literal address without a lookup.
  const host = target.hostname.replace(/^\[(.*)\]$/, '$1');
  if (isIP(host) && !isPublicAddress(host) && !isListed(target, privateOrigins)) throw notPublic();
  return target;
}

function isListed({ origin }: URL, privateOrigins: readonly string[] = []): boolean {
  return privateOrigins.some((listed) => new URL(listed).origin === origin);
}

/**
 * The socket connects to what this gives, so no second resolution can give another address. A name
 * that is unknown fails like a private one, or a stranger could learn the names inside a network.
 */
const publicLookup: LookupFunction = (hostname, options, callback) => {
  lookup(hostname, { ...options, all: true }, (error, found) => {
    const first = error ? undefined : found[0];
    if (!first || !found.every(({ address }) => isPublicAddress(address)))
      callback(notPublic(), []);
    else if (options.all) callback(null, found);
    else callback(null, first.address, first.family);
  });
};

async function read(incoming: IncomingMessage, maxBytes: number): Promise<GuardedResponse> {
  const tooLarge = (): Error => new FetchError('size', `its answer is over ${maxBytes} bytes`);
  const body = await readBytes(maxBytes > 0 ? incoming : [], maxBytes, tooLarge);
  // A connection goes back to its pool at the end of the body. One that is still sending is closed.
  if (incoming.complete) await finished(incoming.resume());
  const { statusCode: status = 0, headers } = incoming;
  return { status, headers, body };
}

function notPublic(): FetchError {
  return new FetchError('address', 'its host is not at a public address, or is unknown');
}
