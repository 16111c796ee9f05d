import type { IncomingMessage, ServerResponse } from 'node:http';
import { finished } from 'node:stream/promises';
import type { Channel, Reply, StreamEvent } from '../../core/call/exchange.js';
import { tokenIn } from '../../core/call/credentials.js';
import { logError } from '../../core/call/log.js';
import { after, every } from '../../core/call/timers.js';
import type { ByteAccount } from '../../core/limits/byte-account.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { isObject } from '../../core/protocol/json.js';

/**
 * `no-transform` keeps compression middleware from buffering events, and `X-Accel-Buffering` does
 * the same for nginx.
 */
const STREAM_HEADERS = {
  'Content-Type': 'text/event-stream',
  'Cache-Control': 'no-cache, no-transform',
  'X-Accel-Buffering': 'no',
};

const LONG_TEXT = 65_536;
/** How long a client has to read a last response before its socket is destroyed. */
export const LINGER_MS = 1000;

/**
 * One HTTP response. It is plain JSON, unless something must be sent ahead of the reply, which
 * makes it an event stream.
 */
export class HttpChannel implements Channel {
  canStream = false;
  #headers: Record<string, string | number> = {};
  #state: 'new' | 'streaming' | 'ended' | 'dropped' = 'new';
  #dropListeners: (() => void)[] = [];
  #keepAlive: NodeJS.Timeout | undefined;
  /** The newest progress, held back while the reader is behind. */
  #progress: StreamEvent | undefined;
  /** How many of the unsent bytes belong to messages other than notifications. */
  #messageBytes = 0;
  /** How many of the unsent bytes count against `heldBytes`, and the timer that cuts them off. */
  #backlog: { bytes: number; readonly deadline: NodeJS.Timeout } | undefined;
  /** There may be several, because the streams of a batch share one response. */
  #drainWaiters: (() => void)[] | undefined;

  constructor(
    private readonly response: ServerResponse,
    private readonly runtime: Runtime,
    readonly account: ByteAccount,
  ) {
    if (isClosed(response)) this.#state = 'dropped';
    else response.on('close', () => this.#onClose());
  }

  get isOpen(): boolean {
    return this.#state === 'new' || this.#state === 'streaming';
  }

  get isBuffered(): boolean {
    return this.runtime.options.serverless === true || isBuffered(this.response);
  }

  setHeader(name: string, value: string): void {
    if (this.#state === 'new') this.#headers[name] = value;
  }

  /** The value of the first header whose name starts with `prefix`. */
  headerLike(prefix: string): string | undefined {
    const name = Object.keys(this.#headers).find((each) => each.toLowerCase().startsWith(prefix));
    return name && String(this.#headers[name]);
  }

  open(): void {
    if (this.#state !== 'new' || !this.canStream) return;
    // A buffered body has no chunks, and serverless-http empties one whose header says it has.
    if (this.isBuffered) this.response.useChunkedEncodingByDefault = false;
    try {
      this.response.writeHead(200, Object.assign(this.#headers, STREAM_HEADERS));
    } catch (error) {
      return this.fail(error);
    }
    this.#state = 'streaming';
    this.response.on('drain', () => this.#onDrain());
    this.response.flushHeaders();
    this.#headers = {};
    this.#keepAlive = every(this.runtime.limits.keepAliveMs, () => this.#write(':\n\n'));
  }

  /**
   * Says whether `bytes` that are about to be written fit. A large backlog counts against
   * `heldBytes`, and the response is destroyed unless it drains within `transferMs`.
   */
  reserve(bytes: number): boolean {
    const waiting = this.#state === 'new' ? 0 : unsentBytes(this.response);
    const total = waiting + bytes;
    if (this.account.quota.isSmall(total)) return true;
    if (waiting === 0) this.#releaseBacklog();
    const counted = this.#backlog?.bytes ?? 0;
    if (total <= counted) return true;
    if (!this.account.take(total - counted, counted)) return false;
    const { transferMs } = this.runtime.limits;
    this.#backlog ??= { bytes: 0, deadline: after(transferMs, () => this.#onDeadline()) };
    this.#backlog.bytes = total;
    return true;
  }

  send(event: StreamEvent): void {
    this.open();
    if (this.#state !== 'streaming') return;
    const waiting = unsentBytes(this.response);
    if (waiting === 0) this.#messageBytes = 0;
    const behind = waiting - this.#messageBytes;
    const allowed = this.runtime.limits.unsentBytes;
    const isProgress = event.kind === 'progress';
    const bytes = Buffer.from(frame(event));
    if (behind <= (isProgress ? allowed / 2 : allowed) && this.reserve(bytes.length)) {
      if (isProgress) this.#progress = undefined;
      if (event.kind === 'message') this.#messageBytes += bytes.length;
      this.#write(bytes);
    } else if (isProgress) {
      this.#progress = event;
    } else {
      const option = behind > allowed ? 'unsentBytes' : 'heldBytes';
      this.runtime.usage.refused(option, 'A stream whose reader is behind was closed.');
      this.#cut();
    }
  }

  drained(): Promise<void> | undefined {
    if (this.#state !== 'streaming' || !this.response.writableNeedDrain) return undefined;
    return new Promise((resolve) => (this.#drainWaiters ??= []).push(resolve));
  }

  close(): void {
    if (this.#state === 'streaming') this.end({ status: 200 });
  }

  onDrop(listener: () => void): void {
    if (this.#state === 'dropped') listener();
    else this.#dropListeners.push(listener);
  }

  /** `size` is the length of the reply's text in bytes. */
  end({ status, text, eventId }: Reply, size = Buffer.byteLength(text ?? '')): void {
    const { response } = this;
    const { req } = response;
    if (this.runtime.calls.closing && req.httpVersionMajor === 1) {
      this.setHeader('Connection', 'close');
    }
    // A request must get JSON or a stream, so a cancelled one gets an empty stream.
    if (status === 200 && text === undefined) this.open();
    const discarded = req.complete || req.readableEnded ? undefined : discardBody(req);
    if (this.#state === 'streaming') {
      this.#flushProgress();
      clearInterval(this.#keepAlive);
      response.end(text && offHeap(frame({ text, id: eventId })));
    } else if (this.#state === 'new') {
      if (text) this.#headers['Content-Type'] = 'application/json';
      this.#headers['Content-Length'] = size;
      response.writeHead(status, this.#headers);
      if (discarded && status >= 400) {
        // The refusal is sent at once, but the response ends later, since that may close the socket.
        response.write(text ?? '');
        discarded.then(() => response.end()).catch((error: unknown) => this.fail(error));
      } else response.end(text && offHeap(text));
    }
    if (this.isOpen) this.#state = 'ended';
    // The listeners refer to the call and its result, which a slow reader must not keep in memory.
    this.#dropListeners = [];
  }

  /**
   * Gives up on a response that can't be written. That happens when other middleware, such as a
   * timeout, has responded in the meantime or has set an invalid header.
   */
  fail(error: unknown): void {
    const { log } = this.runtime;
    logError(log, 'An MCP response could not be sent', error, tokenIn(this.response.req));
    this.#cut();
  }

  #cut(): void {
    this.response.destroy();
    this.#onClose();
  }

  /** A response that closes before it has ended counts as dropped. */
  #onClose(): void {
    this.#progress = undefined;
    this.#onDrain();
    if (!this.isOpen) return;
    this.#state = 'dropped';
    clearInterval(this.#keepAlive);
    for (const listener of this.#dropListeners.splice(0)) listener();
  }

  #onDrain(): void {
    this.#releaseBacklog();
    this.#flushProgress();
    this.#drainWaiters?.splice(0).forEach((resolve) => resolve());
  }

  #onDeadline(): void {
    // The backlog may be gone by now, because Node emits no `drain` after a short write.
    if (unsentBytes(this.response) === 0) return this.#releaseBacklog();
    this.runtime.usage.refused('transferMs', 'A response that was not read in time was cut off.');
    this.#cut();
  }

  #releaseBacklog(): void {
    if (!this.#backlog) return;
    clearTimeout(this.#backlog.deadline);
    this.account.give(this.#backlog.bytes);
    this.#backlog = undefined;
  }

  #flushProgress(): void {
    if (this.#progress) this.#write(frame(this.#progress));
    this.#progress = undefined;
  }

  #write(text: string | Buffer): void {
    if (this.#state !== 'streaming' || this.response.writableEnded) return;
    this.response.write(text);
    this.#keepAlive?.refresh();
  }
}

/**
 * Makes a long text a buffer, because Node keeps both a string and its encoded copy until it is
 * sent.
 */
function offHeap(text: string): string | Buffer {
  return text.length > LONG_TEXT ? Buffer.from(text) : text;
}

/** JSON has no raw line breaks, so a message is always one `data` line. */
function frame({ text, id, retryMs }: Omit<StreamEvent, 'kind'>): string {
  const fields = `${id ? `id: ${id}\n` : ''}${retryMs ? `retry: ${retryMs}\n` : ''}`;
  return `${text ? 'event: message\n' : ''}${fields}data: ${text}\n\n`;
}

/**
 * Reads and drops the rest of the body. Closing at once would reset the socket before a client that
 * is still sending has read the refusal.
 */
async function discardBody(request: IncomingMessage): Promise<void> {
  const cut = after(LINGER_MS, () => request.complete || request.destroy()).unref();
  await Promise.allSettled([finished(request.resume())]);
  clearTimeout(cut);
}

/** Adapters for AWS Lambda and its like make up a response, and pass it on only once it has ended. */
function isBuffered(response: ServerResponse): boolean {
  if (hasStubSocket(response)) return true;
  // Fastify's `inject`, on which @fastify/aws-lambda runs, collects chunks unless told to stream.
  const injected: unknown = Reflect.get(response, '_lightMyRequest');
  return (
    isObject(injected) && Array.isArray(injected.payloadChunks) && !isOwnInjection(response.req)
  );
}

/**
 * Whether the app itself called `inject`, as its tests do. Such a caller can end a stream and then
 * read it. An adapter passes on the headers of a real client and of the gateway, or adds its own.
 */
function isOwnInjection({ headers }: IncomingMessage): boolean {
  const isRelayed = 'x-forwarded-for' in headers || 'x-aws-lambda-fastify-request' in headers;
  return headers['user-agent'] === 'lightMyRequest' && !isRelayed;
}

/** Whether it is too late to wait for `close`. In HTTP/2, only the response's stream knows. */
export function isClosed(response: ServerResponse): boolean {
  return response.destroyed ?? Reflect.get(response, 'stream')?.destroyed;
}

/** The bytes that have been written and not yet sent. A stub socket takes all of them at once. */
function unsentBytes(response: ServerResponse): number {
  return response.writableLength || 0;
}

/** Does for a response on a stub socket what Node's server does for a real one. */
export function completeStub(request: IncomingMessage, response: ServerResponse): void {
  if (!hasStubSocket(response)) return;
  Object.assign(response, { req: request });
  // The adapters read `getHeaders()`, which has those of `writeHead` only once a header was set.
  response.setHeader('X-Stub', '');
  response.removeHeader('X-Stub');
}

/** The socket of serverless-http and @codegenie/serverless-express has no length to add up. */
export function hasStubSocket(response: ServerResponse): boolean {
  return Number.isNaN(response.writableLength);
}
