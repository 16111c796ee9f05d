import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import { after, cancelTimer } from '../../core/call/timers.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { ErrorCode, Refusal, shuttingDown } from '../../core/protocol/errors.js';
import { parseJson, reparseJson } from '../../core/protocol/parse-json.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import { countedBody, type Body, type BodyGate } from './body.js';
import { jsonCharset } from './media-types.js';
import { constants } from 'node:buffer';
import { brotliDecompressSync, gunzipSync, inflateSync } from 'node:zlib';
import { decodeText } from '../../core/protocol/bytes.js';
import { isObject, quote } from '../../core/protocol/json.js';

const MAX_LOOSE_CHUNKS = 256;

type Decompressor = (bytes: Buffer, options: { maxOutputLength: number }) => Buffer;

/**
 * Decompression is synchronous, like the parsing that follows it and costs more. Concurrent
 * decoders would each hold a window, and a few bytes of Brotli can ask for one of 16 MiB.
 */
const DECOMPRESSORS = new Map<string, Decompressor>([
  ['gzip', gunzipSync],
  ['deflate', inflateSync],
  ['br', brotliDecompressSync],
]);

/** A body that is on its way. */
interface Upload {
  /** The framework's request, as a verifier gets it. */
  readonly request: McpRequest;
  readonly payload: Readable;
  /** Whether the headers say that the body is large or compressed. */
  readonly isCostly: boolean;
}

/** Reads the bodies of the endpoint's requests, within the limits. */
export class BodyReader {
  /** For each body that is being read, the function that aborts the read. */
  readonly #reading = new Set<(body: Body) => void>();
  #closed = false;

  constructor(
    private readonly runtime: Pick<Runtime, 'limits' | 'budget'>,
    private readonly gate: BodyGate | undefined,
  ) {}

  /** `payload` is `raw` itself, unless one of the app's hooks has decompressed it. */
  read(
    request: McpRequest,
    raw: IncomingMessage,
    response: ServerResponse,
    payload: Readable,
    done: (body: Body) => void,
  ): void {
    const { headers } = raw;
    const { limits, budget } = this.runtime;
    const { bodyBytes } = limits;
    const charset = jsonCharset(headers['content-type']);
    const encoding = (payload === raw && headers['content-encoding']?.toLowerCase()) || 'identity';
    const length = Number(headers['content-length']) || 0;
    if (this.#closed) return done({ error: shuttingDown() });
    if (!charset) return done({ error: notJson() });
    if (encoding !== 'identity' && !DECOMPRESSORS.has(encoding)) {
      const error = new Refusal(415, `Content-Encoding ${quote(encoding)} is not supported.`);
      return done({ error });
    }
    if (length > bodyBytes) return done({ error: tooLarge(bodyBytes) });
    const isCostly = encoding !== 'identity' || !budget.isSmall(length);
    this.#collect({ request, payload, isCostly }, done, (sent) => {
      const bytes = decompress(sent, encoding, bodyBytes);
      return countedBody(this.#parse(bytes, charset), bytes.length, budget, response);
    });
  }

  /** Takes a body that the app's own parser has read. */
  adopt(headers: IncomingHttpHeaders, parsed: unknown, response: ServerResponse): Body {
    const { bodyBytes, depth, values } = this.runtime.limits;
    const charset = jsonCharset(headers['content-type']);
    if (!charset) return { error: notJson() };
    const size = Number(headers['content-length']) || 0;
    if (size > bodyBytes) return { error: tooLarge(bodyBytes) };
    const parse = (): unknown => {
      if (Buffer.isBuffer(parsed)) return this.#parse(parsed, charset);
      return typeof parsed === 'string'
        ? parseJson(parsed, depth, values)
        : reparseJson(parsed, depth, values);
    };
    return attempt(() => countedBody(parse(), size, this.runtime.budget, response));
  }

  close(): void {
    this.#closed = true;
    for (const giveUp of this.#reading) giveUp({ error: shuttingDown() });
  }

  #collect(
    { request, payload, isCostly }: Upload,
    done: (body: Body) => void,
    use: (bytes: Buffer) => Body,
  ): void {
    const { limits, budget } = this.runtime;
    const account = new ByteAccount(budget, UNKNOWN_CALLERS);
    let { gate } = this;
    let chunks: Buffer[] = [];
    let loose = 0;
    let size = 0;

    const finish = (): boolean => {
      if (!this.#reading.delete(giveUp)) return false;
      cancelTimer(timer);
      account.give(size);
      return true;
    };
    const giveUp = (body: Body): void => {
      if (!finish()) return;
      payload.off('data', onData).pause();
      chunks = [];
      done(body);
    };
    /** Reads no further until the gate has seen the token. */
    const passGate = (through: BodyGate): void => {
      gate = undefined;
      payload.pause();
      void through.holderOf(request).then((holder) => {
        if (!this.#reading.has(giveUp)) return;
        if (!holder) return giveUp({ isUnread: true });
        // What has been read so far is small, so it fits any share.
        account.assignTo(holder);
        payload.resume();
      });
    };
    const onData = (chunk: Buffer): void => {
      if (gate && !budget.isSmall(size + chunk.length)) {
        passGate(gate);
        return payload.unshift(chunk);
      }
      if (size + chunk.length > limits.bodyBytes) {
        return giveUp({ error: tooLarge(limits.bodyBytes) });
      }
      if (!account.take(chunk.length, size)) return giveUp({ error: account.refusal() });
      size += chunk.length;
      chunks.push(chunk);
      // Chunks are merged now and then, because for a body that arrives byte by byte the overhead
      // of the buffers would far exceed the data.
      if (++loose < MAX_LOOSE_CHUNKS) return;
      chunks.push(Buffer.concat(chunks.splice(-loose)));
      loose = 0;
    };
    const onEnd = (): void => {
      if (!finish()) return;
      const bytes = (chunks.length === 1 && chunks[0]) || Buffer.concat(chunks, size);
      chunks = [];
      done(attempt(() => use(bytes)));
    };
    const onError = (): void => giveUp({ error: unreadable('The body is cut short.') });
    const timer = after(limits.transferMs, () => giveUp({ error: tooSlow(limits.transferMs) }));

    this.#reading.add(giveUp);
    if (gate && isCostly) passGate(gate);
    payload.on('data', onData).on('end', onEnd).on('error', onError);
  }

  #parse(bytes: Buffer, charset: string): unknown {
    const { depth, values } = this.runtime.limits;
    return parseJson(decode(bytes, charset), depth, values);
  }
}

function attempt(read: () => Body): Body {
  try {
    return read();
  } catch (error) {
    return { error };
  }
}

export function notJson(): Refusal {
  return new Refusal(415, 'Content-Type must be application/json.');
}

function tooSlow(ms: number): Refusal {
  const message = `The body did not arrive in ${ms} ms (limits.transferMs).`;
  return new Refusal(408, message, { limit: 'transferMs' });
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
  return new Refusal(413, `The body is larger than ${max} bytes (limits.bodyBytes).`, {
    limit: 'bodyBytes',
  });
}

function unreadable(message: string): Refusal {
  return new Refusal(400, message, { code: ErrorCode.ParseError });
}
