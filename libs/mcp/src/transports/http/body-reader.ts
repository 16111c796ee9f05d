import { constants } from 'node:buffer';
import type { ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { brotliDecompressSync, gunzipSync, inflateSync } from 'node:zlib';
import type { BearerGuard } from '../../auth/bearer.guard.js';
import { callerOfToken } from '../../core/call/login.js';
import type { Exchange } from '../../core/call/exchange.js';
import { type Log, warnOnce } from '../../core/call/log.js';
import { ByteAccount, growthOf, MAX_GROWTH } from '../../core/limits/byte-account.js';
import { after, cancelTimer } from '../../core/call/timers.js';
import { type Holder, UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { decodeText } from '../../core/protocol/bytes.js';
import { ErrorCode, Refusal, shuttingDown, tryLater } from '../../core/protocol/errors.js';
import { isObject, quote } from '../../core/protocol/json.js';
import { parseJson, reparseJson } from '../../core/protocol/parse-json.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import { jsonCharset } from './media-types.js';
import { isClosed } from './http-channel.js';

const MERGED_CHUNKS = 256;
const SILENT: Log = { error() {}, warn() {}, debug() {} };

/**
 * Decompression is synchronous, like the parsing that follows it and costs more. Concurrent
 * decoders would each hold a window, and a few bytes of Brotli can ask for one of 16 MiB.
 */
const DECOMPRESSORS = new Map([
  ['gzip', gunzipSync],
  ['deflate', inflateSync],
  ['br', brotliDecompressSync],
]);

/** The error of a body that was left unread, because its token had been refused. */
export const UNREAD = Symbol('unread');

/**
 * A request's JSON, or why there is none. The error is sent only after the origin and the token
 * have been checked. The inherited members are present if the body counts against `heldBytes`.
 */
export interface Body extends Pick<Exchange, 'account' | 'hold'> {
  readonly value?: unknown;
  readonly error?: unknown;
}

/** Reads the bodies of the endpoint's requests, within the limits. */
export class BodyReader {
  /** For each body that is being read, the function that ends the read. */
  readonly #reading = new Set<(error: unknown) => void>();
  #closed = false;

  constructor(
    private readonly runtime: Runtime,
    /**
     * Sees the token before a large or compressed body is read, ahead of some of the app's
     * middleware. That only decides whether to read: the request is still verified as any other.
     */
    private gate: BearerGuard | undefined,
  ) {}

  /** `payload` is Node's request itself, unless one of the app's hooks has decompressed it. */
  read(
    request: McpRequest,
    response: ServerResponse,
    payload: Readable,
    done: (body: Body) => void,
  ): void {
    const { limits, budget } = this.runtime;
    const { headers } = response.req;
    const charset = jsonCharset(headers['content-type']);
    const length = Number(headers['content-length']) || 0;
    if (this.#closed) return done({ error: shuttingDown() });
    if (!charset) return done({ error: notJson() });
    if (length > limits.bodyBytes) return done({ error: tooLarge(limits.bodyBytes) });
    if (payload.readableEnded) {
      // The app's own parser has read the body.
      return done(this.#bodyOf(Reflect.get(payload, 'body') ?? '', charset, response));
    }
    const isAsSent = payload === response.req;
    const encoding = (isAsSent && headers['content-encoding']?.toLowerCase()) || 'identity';
    if (encoding !== 'identity' && !DECOMPRESSORS.has(encoding)) {
      const error = new Refusal(415, `Content-Encoding ${quote(encoding)} is not supported.`);
      return done({ error });
    }

    const account = new ByteAccount(budget, UNKNOWN_CALLERS);
    let { gate } = this;
    const chunks: Buffer[] = [];
    let count = 0;
    let size = 0;

    /** With no error, the body has arrived whole. */
    const finish = (error?: unknown): void => {
      if (!this.#reading.delete(finish)) return;
      cancelTimer(timer);
      account.give();
      const parts = chunks.splice(0);
      if (error) {
        payload.off('data', onData).pause();
        return done({ error });
      }
      const sent = (parts.length === 1 && parts[0]) || Buffer.concat(parts, size);
      done(this.#bodyOf(sent, charset, response, encoding));
    };
    /** Reads no further until the gate has seen the token. */
    const passGate = async (bearer: BearerGuard): Promise<void> => {
      gate = undefined;
      payload.pause();
      const holder = await holderOf(request, bearer);
      if (!this.#reading.has(finish)) return;
      if (!holder) return finish(UNREAD);
      // What has been read so far is small, so it fits any share.
      account.assignTo(holder);
      payload.resume();
    };
    const onData = (chunk: Buffer): void => {
      if (gate && !budget.isSmall(size + chunk.length)) {
        void passGate(gate);
        return payload.unshift(chunk);
      }
      if (size + chunk.length > limits.bodyBytes) return finish(tooLarge(limits.bodyBytes));
      if (!account.take(chunk.length, size)) return finish(account.refusal());
      size += chunk.length;
      chunks.push(chunk);
      // Chunks are merged now and then, because for a body that arrives byte by byte the overhead
      // of the buffers would far exceed the data.
      if (++count % MERGED_CHUNKS === 0) chunks.push(Buffer.concat(chunks.splice(-MERGED_CHUNKS)));
    };
    const onError = (): void => finish(unreadable('The body is cut short.'));
    const timer = after(limits.transferMs, () => {
      const message = `The body did not arrive in ${limits.transferMs} ms (limits.transferMs).`;
      finish(new Refusal(408, message, { limit: 'transferMs' }));
    });

    this.#reading.add(finish);
    if (gate && (encoding !== 'identity' || !budget.isSmall(length))) void passGate(gate);
    payload.on('data', onData).on('end', finish).on('error', onError);
  }

  /**
   * The refusal for an unread body whose token passed after all. The request can't be served,
   * because middleware that inspects bodies has not seen this one, but later requests will be.
   */
  overruled(): Refusal {
    warnOnce(
      this.runtime.log,
      "A token was refused ahead of the app's middleware and accepted behind it, so from here " +
        'on large bodies are read before their token is checked. To keep that check, have ' +
        '"auth.verifier" depend on the request\'s own headers alone.',
    );
    this.gate = undefined;
    return tryLater(503, 'The body was not read. Try again with the same token.');
  }

  close(): void {
    this.#closed = true;
    for (const finish of this.#reading) finish(shuttingDown());
  }

  /** `sent` is bytes, or whatever the app's own parser has made of them. */
  #bodyOf(sent: unknown, charset: string, response: ServerResponse, encoding = 'identity'): Body {
    const { bodyBytes, depth, values } = this.runtime.limits;
    try {
      const bytes = Buffer.isBuffer(sent) ? decompress(sent, encoding, bodyBytes) : undefined;
      const body = bytes ? decode(bytes, charset) : sent;
      const size = bytes?.length ?? (Number(response.req.headers['content-length']) || 0);
      const value =
        typeof body === 'string'
          ? parseJson(body, depth, values)
          : reparseJson(body, depth, values);
      return this.#counted(value, size, response);
    } catch (error) {
      return { error };
    }
  }

  /** A heavy body stays counted until its response closes, or its calls settle if that is later. */
  #counted(value: unknown, size: number, response: ServerResponse): Body {
    const { budget } = this.runtime;
    if (budget.isSmall(size * MAX_GROWTH)) return { value };
    const weight = size + growthOf(value);
    if (budget.isSmall(weight)) return { value };
    const account = new ByteAccount(budget);
    let holders = 0;
    const release = (): void => {
      if (--holders === 0) account.give(weight);
    };
    const hold = (): (() => void) => {
      if (holders === 0) account.resize(0, weight);
      holders++;
      return release;
    };
    if (!isClosed(response)) response.once('close', hold());
    return { value, account, hold };
  }
}

/** Gives whose share an upload counts against, or nothing if its token is refused. */
async function holderOf(request: McpRequest, bearer: BearerGuard): Promise<Holder | undefined> {
  try {
    const principal = await bearer.verify(request, SILENT);
    if (!principal) return UNKNOWN_CALLERS;
    const { key, tenant } = callerOfToken(principal);
    return { caller: key, tenant };
  } catch (error) {
    return error instanceof Refusal && error.status < 500 ? undefined : UNKNOWN_CALLERS;
  }
}

export function notJson(): Refusal {
  return new Refusal(415, 'Content-Type must be application/json.');
}

function decompress(bytes: Buffer, encoding: string, max: number): Buffer {
  const decompressor = DECOMPRESSORS.get(encoding);
  if (!decompressor) return bytes;
  try {
    return decompressor(bytes, { maxOutputLength: Math.min(max, constants.MAX_LENGTH) });
  } catch (error) {
    if (isObject(error) && error.code === 'ERR_BUFFER_TOO_LARGE') throw tooLarge(max);
    throw unreadable('The body is cut short, or not in its Content-Encoding.');
  }
}

function decode(bytes: Buffer, charset: string): string {
  const text = decodeText(bytes, charset);
  if (text !== undefined) return text;
  if (decodeText(Buffer.of(), charset) === undefined) {
    throw new Refusal(415, `The charset ${quote(charset)} is not supported. Send UTF-8.`);
  }
  throw unreadable(`The body is not valid ${charset} text.`);
}

function tooLarge(max: number): Refusal {
  const message = `The body is larger than ${max} bytes (limits.bodyBytes).`;
  return new Refusal(413, message, { limit: 'bodyBytes' });
}

function unreadable(message: string): Refusal {
  return new Refusal(400, message, { code: ErrorCode.ParseError });
}
