import { setMaxListeners } from 'node:events';
import type { Connection, Exchange, Reply, StreamEvent } from '../../core/call/exchange.js';
import { decodeText } from '../../core/protocol/bytes.js';
import { ErrorCode, Refusal } from '../../core/protocol/errors.js';
import { isObject } from '../../core/protocol/json.js';
import { isOneWay, readMessage } from '../../core/protocol/message.js';
import { parseJson } from '../../core/protocol/parse-json.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import { orUndefined } from '../../core/protocol/rules.js';
import { randomId } from '../../core/protocol/seal.js';
import type { Engine } from '../../core/server/engine.js';
import { MemoryChannel } from '../../core/server/memory-channel.js';

const NEWLINE = 0x0a;

/** Serves one client of either era on a pair of pipes, with one JSON-RPC message on each line. */
export class StdioConnection {
  readonly output: Output;
  readonly #ending = new AbortController();
  readonly #connection: Connection = { id: randomId(), inputEnded: this.#ending.signal };
  readonly #pendingReplies = new Set<Promise<void>>();
  /** Carries a legacy session's change notices, as a GET does over HTTP. */
  #notices: MemoryChannel | undefined;

  constructor(
    private readonly engine: Engine,
    write: Write,
    private readonly principal?: McpPrincipal,
  ) {
    this.output = new Output(write, engine.runtime.limits.unsentBytes);
    // The number of listeners is unlimited, because every open question adds one to this signal.
    setMaxListeners(0, this.#ending.signal);
  }

  /**
   * Serves until the input ends, then gives running calls `shutdownMs` to finish. Never rejects.
   */
  async serve(input: AsyncIterable<Buffer>): Promise<void> {
    const { limits, calls } = this.engine.runtime;
    try {
      for await (const line of linesOf(input, limits.bodyBytes)) {
        await this.#take(line);
        // Reading pauses while the client is behind on its results, so that they can't pile up.
        await this.output.drained();
      }
    } catch {
      // A broken pipe is treated as the end of the input.
    }
    this.#ending.abort();
    await calls.close();
    await Promise.all(this.#pendingReplies);
  }

  async #take(line: Buffer | undefined): Promise<void> {
    let value: unknown;
    try {
      value = this.#parse(line);
    } catch (error) {
      return this.#reply(this, this.engine.errorReply(error, {}));
    }
    if (value === undefined) return;
    const { session } = this.#connection;
    const exchange = this.#exchange();
    const replied = this.engine.receive(value, exchange).then((reply) => {
      this.#pendingReplies.delete(replied);
      // An error for a notification or a response is dropped. HTTP reports one with a status, but
      // JSON-RPC alone has no way to.
      if (reply.error && orUndefined(() => isOneWay(readMessage(value)))) return;
      this.#reply(exchange.channel, reply);
    });
    this.#pendingReplies.add(replied);
    if (!isObject(value) || value.method !== 'initialize') return;
    // `initialize` is awaited, because the next line may have come already and needs the session.
    await replied;
    if (this.#connection.session !== session) await this.#listen();
  }

  /** A blank line gives `undefined`. */
  #parse(line: Buffer | undefined): unknown {
    const { bodyBytes, depth, values } = this.engine.runtime.limits;
    if (!line)
      throw new Refusal(413, `A line is longer than ${bodyBytes} bytes (limits.bodyBytes).`, {
        limit: 'bodyBytes',
      });
    const text = decodeText(line);
    if (text === undefined) {
      throw new Refusal(400, 'A line is not valid UTF-8 text.', { code: ErrorCode.ParseError });
    }
    return text.trim() === '' ? undefined : parseJson(text, depth, values);
  }

  #listen(): Promise<unknown> {
    this.#notices?.drop();
    return new Promise((resolve) => {
      const exchange = this.#exchange(() => resolve(undefined));
      this.#notices = exchange.channel;
      void this.engine.openStream(exchange).then(resolve);
    });
  }

  #exchange(onOpen?: () => void): Exchange & { channel: MemoryChannel } {
    const send = (event: StreamEvent): void => this.output.send(channel, event);
    const channel = new MemoryChannel(send, onOpen, () => this.output.drained());
    return { transport: 'stdio', channel, principal: this.principal, connection: this.#connection };
  }

  #reply(sender: object, { text, followUp }: Reply): void {
    if (text === undefined) return this.output.forget(sender);
    this.output.send(sender, { kind: 'message', text });
    if (followUp) this.output.send(sender, { kind: 'message', text: followUp });
  }
}

/**
 * Yields the lines of a stream, as bytes. A line that is longer than `maxBytes` yields `undefined`
 * at once, and the rest of it is skipped. The stream is read only as fast as lines are taken.
 */
export async function* linesOf(
  input: AsyncIterable<Buffer>,
  maxBytes: number,
): AsyncGenerator<Buffer | undefined> {
  let parts: Buffer[] = [];
  let size = 0;
  for await (const chunk of input) {
    for (let start = 0; start < chunk.length;) {
      const newline = chunk.indexOf(NEWLINE, start);
      const part = chunk.subarray(start, newline === -1 ? undefined : newline);
      if (size + part.length <= maxBytes) parts.push(part);
      else if (size <= maxBytes) yield undefined;
      size += part.length;
      if (newline === -1) break;
      if (size <= maxBytes) yield Buffer.concat(parts);
      parts = [];
      size = 0;
      start = newline + 1;
    }
  }
  if (size > 0 && size <= maxBytes) yield Buffer.concat(parts);
}

/** Writes text, and calls `done` once the text is flushed or the write has failed. */
export type Write = (text: string, done: () => void) => void;

/**
 * The one pipe that all exchanges write to. A slow HTTP stream is closed, but this pipe can't be.
 * So a reader that is behind gets only the newest progress, each change notice once, and no log
 * messages.
 */
class Output {
  #unsent = 0;
  /** How much of `#unsent` is notifications. */
  #unsentNotices = 0;
  /** The held notifications. Progress is keyed by its sender, and a change notice by its text. */
  readonly #held = new Map<object | string, { sender: object; text: string }>();
  readonly #onEmpty: (() => void)[] = [];

  constructor(
    private readonly write: Write,
    private readonly maxUnsent: number,
  ) {}

  /** If the reader is behind, resolves when it has caught up. */
  drained(): Promise<void> | undefined {
    return this.#unsent > this.maxUnsent ? this.emptied() : undefined;
  }

  /** Resolves once all that was written has been flushed. */
  emptied(): Promise<void> {
    if (this.#unsent === 0) return Promise.resolve();
    return new Promise((resolve) => this.#onEmpty.push(resolve));
  }

  send(sender: object, { kind, text }: StreamEvent): void {
    if (kind === 'message') {
      this.#release(sender);
      this.#writeLine(text, 0);
    } else if (this.#held.size === 0 && this.#unsentNotices <= this.maxUnsent) {
      this.#writeLine(text, text.length);
    } else if (kind !== 'log') {
      const key = kind === 'progress' ? sender : text;
      // Deleting first moves the key to the end, so the map is ordered by each key's latest event.
      this.#held.delete(key);
      this.#held.set(key, { sender, text });
    }
  }

  /** Drops what is held for `sender`, because a cancelled request must get nothing more. */
  forget(sender: object): void {
    for (const [key, held] of this.#held) if (held.sender === sender) this.#held.delete(key);
  }

  /** Writes what is held for one sender, or for all. */
  #release(sender?: object): void {
    for (const [key, held] of this.#held) {
      if (sender && held.sender !== sender) continue;
      this.#held.delete(key);
      this.#writeLine(held.text, held.text.length);
    }
  }

  #writeLine(text: string, noticeLength: number): void {
    const length = text.length + 1;
    this.#unsent += length;
    this.#unsentNotices += noticeLength;
    this.write(`${text}\n`, () => {
      this.#unsent -= length;
      this.#unsentNotices -= noticeLength;
      if (this.#unsentNotices === 0) this.#release();
      if (this.#unsent === 0) for (const resolve of this.#onEmpty.splice(0)) resolve();
    });
  }
}
