import { lookup } from 'node:dns';
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { Agent, globalAgent, request } from 'node:https';
import { isIP, type LookupFunction } from 'node:net';
import { finished } from 'node:stream/promises';
import { readBytes } from '../core/protocol/bytes.js';
import { isPublicAddress } from './public-address.js';

/** Why a fetch gave no answer. */
export type FetchFailure = 'url' | 'address' | 'connection' | 'tls' | 'timeout' | 'size';

/** Its message names no address and quotes no answer, so the URL's owner may be told it. */
export class FetchError extends Error {
  constructor(
    readonly failure: FetchFailure,
    message: string,
  ) {
    super(message);
  }
}

/** A connection from a pool that the other side had closed meanwhile. */
class StaleConnection extends Error {}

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
export async function guardedFetch(url: string, init: GuardedRequest): Promise<GuardedResponse> {
  const target = checkUrl(url, init.privateOrigins);
  const deadline = performance.now() + init.timeoutMs;
  try {
    return await fetchOnce(target, init, deadline);
  } catch (error) {
    if (!(error instanceof StaleConnection)) throw error;
    return fetchOnce(target, { ...init, pool: undefined }, deadline);
  }
}

async function fetchOnce(
  target: URL,
  init: GuardedRequest,
  deadline: number,
): Promise<GuardedResponse> {
  init.signal?.throwIfAborted();
  const outgoing = request(target, {
    method: init.method,
    headers: init.headers,
    lookup: isListed(target, init.privateOrigins) ? undefined : publicLookup,
    // The global agent may be a proxy's, which would resolve the name again, unchecked. Only the
    // certificates that the app trusts are taken from it.
    agent: init.pool ?? new Agent(),
    ca: globalAgent.options?.ca,
  });
  let stage: FetchFailure = 'connection';
  outgoing.on('socket', (socket) => {
    if (outgoing.reusedSocket) return;
    socket.once('connect', () => (stage = 'tls'));
    socket.once('secureConnect', () => (stage = 'connection'));
  });

  let timer: NodeJS.Timeout | undefined;
  let onAbort = (): void => {};
  try {
    return await new Promise<GuardedResponse>((resolve, reject) => {
      const fail = (error: unknown): void => reject(asFetchError(error, stage));
      const late = `it did not answer within ${init.timeoutMs} ms`;
      timer = setTimeout(
        () => reject(new FetchError('timeout', late)),
        Math.max(deadline - performance.now(), 0),
      );
      onAbort = () => reject(init.signal?.reason);
      init.signal?.addEventListener('abort', onAbort);
      let mayBeStale = outgoing.reusedSocket;
      outgoing.on('response', (incoming) => {
        mayBeStale = false;
        read(incoming, init.maxBytes).then(resolve, fail);
      });
      outgoing.on('error', (error) => (mayBeStale ? reject(new StaleConnection()) : fail(error)));
      if (typeof init.body === 'object') for (const part of init.body) outgoing.write(part);
      outgoing.end(typeof init.body === 'string' ? init.body : undefined);
    });
  } finally {
    clearTimeout(timer);
    init.signal?.removeEventListener('abort', onAbort);
    outgoing.destroy();
  }
}

/** Throws for a URL that can be refused by its text alone. */
export function checkUrl(url: string, privateOrigins?: readonly string[]): URL {
  const target = URL.canParse(url) ? new URL(url) : undefined;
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

function asFetchError(error: unknown, stage: FetchFailure): FetchError {
  if (error instanceof FetchError) return error;
  const code = String(Reflect.get(Object(error), 'code') ?? 'no code');
  const what = stage === 'tls' ? 'the TLS handshake' : 'the connection';
  return new FetchError(stage, `${what} failed (${code})`);
}
