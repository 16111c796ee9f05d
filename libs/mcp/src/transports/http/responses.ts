import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { finished } from 'node:stream';
import type { ProtectedResource } from '../../auth/protected-resource.js';
import type { ByteAccount } from '../../core/limits/byte-account.js';
import type { Reply } from '../../core/call/exchange.js';
import { after } from '../../core/call/timers.js';
import { Refusal } from '../../core/protocol/errors.js';
import type { Engine } from '../../core/server/engine.js';
import { HttpChannel } from './http-channel.js';

/** How long a client has to read a last response before its socket is destroyed. */
const LINGER_MS = 1000;

/** Tracks the endpoint's responses, from their start until their last byte has been sent. */
export class Responses {
  readonly #open = new Set<ServerResponse>();

  constructor(
    private readonly engine: Engine,
    private readonly resource: ProtectedResource | undefined,
  ) {}

  start(response: ServerResponse, account: ByteAccount): HttpChannel {
    const channel = new HttpChannel(response, this.engine.runtime, account);
    if (response.destroyed) {
      channel.closed();
      return channel;
    }
    this.#open.add(response);
    response.on('close', () => {
      this.#open.delete(response);
      channel.closed();
    });
    return channel;
  }

  /** Sends the reply to `message`, or a refusal if the reply does not fit in `limits.heldBytes`. */
  end(channel: HttpChannel, wanted: Reply, message: unknown): void {
    if (!channel.isOpen) return;
    const { response } = channel;
    const reply = channel.reserve(Buffer.byteLength(wanted.text ?? ''))
      ? wanted
      : this.#inPlaceOf(wanted, channel.account.refusal(), message);
    if (reply.error instanceof Refusal) this.#addRefusalHeaders(channel, reply.error);
    if (this.engine.runtime.calls.closing && response.req.httpVersionMajor === 1) {
      channel.setHeader('Connection', 'close');
    }
    const { req } = response;
    const isSending = !req.complete && !req.readableEnded;
    if (isSending && reply.status >= 400) return channel.endAfter(discardBody(req), reply);
    // A request must get JSON or a stream, so a cancelled one gets an empty stream.
    channel.end(reply, reply.status === 200 && reply.text === undefined);
    if (isSending) void discardBody(req);
  }

  /** Waits for the last responses to be sent, so that the HTTP server finds its sockets idle. */
  async close(): Promise<void> {
    const deadline = after(LINGER_MS, () => this.#open.forEach((response) => response.destroy()));
    await Promise.allSettled([...this.#open].map((response) => once(response, 'close')));
    clearTimeout(deadline);
  }

  #inPlaceOf(
    wanted: Reply,
    { status, message: reason, details }: Refusal,
    message: unknown,
  ): Reply {
    if (wanted.standIn) return wanted.standIn(reason);
    const served = `${reason} Only the answer is refused, so any change has been made.`;
    return this.engine.errorReply(new Refusal(status, served, details), {}, message);
  }

  /**
   * Adds a refusal's headers. A `Retry-After` or a challenge that one of the app's guards has set
   * takes precedence.
   */
  #addRefusalHeaders(channel: HttpChannel, { status, details }: Refusal): void {
    const { challenge, headers = {} } = details;
    // A named throttler calls its header `Retry-After-{name}`.
    const wait =
      channel.headerLike('retry-after') ??
      headers['Retry-After'] ??
      (status === 429 ? '1' : undefined);
    for (const [name, value] of Object.entries(headers)) channel.setHeader(name, value);
    if (wait) channel.setHeader('Retry-After', wait);
    if (challenge && !channel.headerLike('www-authenticate')) {
      channel.setHeader('WWW-Authenticate', this.resource?.challenge(challenge) ?? 'Bearer');
    }
  }
}

/**
 * Reads and drops the rest of the body. Closing at once would reset the socket before a client that
 * is still sending has read the refusal.
 */
function discardBody(request: IncomingMessage): Promise<void> {
  const cut = after(LINGER_MS, () => request.complete || request.destroy()).unref();
  return new Promise((resolve) => {
    finished(request.resume(), () => {
      clearTimeout(cut);
      resolve();
    });
  });
}
