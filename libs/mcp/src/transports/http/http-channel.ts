import type { ServerResponse } from 'node:http';
import type { Channel, Reply, StreamEvent } from '../../core/call/exchange.js';
import { logError } from '../../core/call/log.js';
import { after, every } from '../../core/call/timers.js';
import type { ByteAccount } from '../../core/limits/byte-account.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { isBuffered, unsentBytes } from './buffered-response.js';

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

/**
 * One HTTP response. It is plain JSON, unless something must be sent ahead of the reply, which
 * makes it an event stream.
 */
export class HttpChannel implements Channel {
  #acceptsStream = false;
  #headers: Record<string, string | number> = {};
  #state: 'new' | 'streaming' | 'ended' | 'dropped' = 'new';
  #dropListeners: (() => void)[] = [];
  #keepAlive: NodeJS.Timeout | undefined;
  /** The newest progress, held back while the reader is behind. */
  #progress: StreamEvent | undefined;
  /** How many of the unsent bytes belong to messages other than notifications. */
  #messageBytes = 0;
  #backlog: Backlog | undefined;
  /** There may be several, because the streams of a batch share one response. */
  #drainWaiters: (() => void)[] | undefined;

  constructor(
    readonly response: ServerResponse,
    private readonly runtime: Pick<Runtime, 'options' | 'limits' | 'usage' | 'log'>,
    readonly account: ByteAccount,
  ) {}

  get isOpen(): boolean {
    return this.#state === 'new' || this.#state === 'streaming';
  }

  get canStream(): boolean {
    return this.#acceptsStream && !this.runtime.options.serverless;
  }

  set canStream(isAccepted: boolean) {
    this.#acceptsStream = isAccepted;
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
    this.response.flushHeaders();
    this.#headers = {};
    this.#keepAlive = every(this.runtime.limits.keepAliveMs, () => this.#write(':\n\n'));
  }

  /** Counts `bytes` that are about to be written against `heldBytes`, and says whether they fit. */
  reserve(bytes: number): boolean {
    const { usage, limits } = this.runtime;
    const waiting = this.#state === 'new' ? 0 : unsentBytes(this.response);
    if (this.account.isSmall(waiting + bytes)) return true;
    this.#backlog ??= new Backlog(this.response, this.account, limits.transferMs, () =>
      usage.refused('transferMs', 'A response that was not read in time was cut off.'),
    );
    return this.#backlog.add(bytes);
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
      if (!this.#progress) this.response.once('drain', () => this.#flushProgress());
      this.#progress = event;
    } else {
      const option = behind > allowed ? 'unsentBytes' : 'heldBytes';
      this.runtime.usage.refused(option, 'A stream whose reader is behind was closed.');
      this.#cut();
    }
  }

  drained(): Promise<void> | undefined {
    const { response } = this;
    if (this.#state !== 'streaming' || !response.writableNeedDrain) return undefined;
    if (!this.#drainWaiters) {
      const wake = (): void => this.#drainWaiters?.splice(0).forEach((resolve) => resolve());
      response.on('drain', wake).on('close', wake);
    }
    return new Promise((resolve) => (this.#drainWaiters ??= []).push(resolve));
  }

  close(): void {
    if (this.#state === 'streaming') this.end({ status: 200 });
  }

  onDrop(listener: () => void): void {
    if (this.#state === 'dropped') listener();
    else this.#dropListeners.push(listener);
  }

  end({ status, text, eventId }: Reply, isStream = false): void {
    if (isStream) this.open();
    const { response } = this;
    if (this.#state === 'streaming') {
      this.#flushProgress();
      clearInterval(this.#keepAlive);
      response.end(text && offHeap(frame({ text, id: eventId })));
    } else if (this.#state === 'new') {
      const body = text && offHeap(text);
      this.#writeHead(status, body);
      response.end(body);
    }
    if (this.isOpen) this.#state = 'ended';
    // The listeners refer to the call and its result, which a slow reader must not keep in memory.
    this.#dropListeners = [];
  }

  /**
   * Sends the whole reply at once, but ends the response later, since that may close the socket.
   */
  endAfter(moment: Promise<void>, reply: Reply): void {
    if (this.#state !== 'new') return this.end(reply);
    this.#writeHead(reply.status, reply.text);
    this.response.write(reply.text ?? '');
    this.#state = 'ended';
    moment.then(() => this.response.end()).catch((error: unknown) => this.fail(error));
  }

  /** Notes that the response has closed, which counts as a drop unless it had been ended. */
  closed(): void {
    if (!this.isOpen) return;
    this.#state = 'dropped';
    clearInterval(this.#keepAlive);
    for (const listener of this.#dropListeners.splice(0)) listener();
  }

  /**
   * Gives up on a response that can't be written. That happens when other middleware, such as a
   * timeout, has responded in the meantime or has set an invalid header.
   */
  fail(error: unknown): void {
    const { headers } = this.response.req;
    logError(this.runtime.log, 'An MCP response could not be sent', error, headers);
    this.#cut();
  }

  #writeHead(status: number, body: string | Buffer | undefined): void {
    if (body) this.#headers['Content-Type'] = 'application/json';
    this.#headers['Content-Length'] = body ? Buffer.byteLength(body) : 0;
    this.response.writeHead(status, this.#headers);
  }

  #cut(): void {
    this.response.destroy();
    this.closed();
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
 * The unsent bytes of one response. A large backlog counts against `limits.heldBytes`, and the
 * response is destroyed unless it drains within `limits.transferMs`.
 */
class Backlog {
  #counted = 0;
  #deadline: NodeJS.Timeout | undefined;

  constructor(
    private readonly response: ServerResponse,
    private readonly account: ByteAccount,
    private readonly transferMs: number,
    private readonly onCut: () => void,
  ) {
    const clear = (): void => this.#clear();
    response.on('drain', clear).on('close', clear);
  }

  /** Reserves room for `bytes` that are about to be written, and says whether they fit. */
  add(bytes: number): boolean {
    const waiting = unsentBytes(this.response);
    if (waiting === 0) this.#clear();
    const total = waiting + bytes;
    if (total <= this.#counted || this.account.isSmall(total)) return true;
    if (!this.account.take(total - this.#counted, this.#counted)) return false;
    this.#counted = total;
    this.#deadline ??= after(this.transferMs, () => {
      // The backlog may be gone by now, because Node emits no `drain` after a short write.
      if (unsentBytes(this.response) > 0) {
        this.onCut();
        this.response.destroy();
      }
      this.#clear();
    });
    return true;
  }

  #clear(): void {
    clearTimeout(this.#deadline);
    this.#deadline = undefined;
    this.account.give(this.#counted);
    this.#counted = 0;
  }
}
