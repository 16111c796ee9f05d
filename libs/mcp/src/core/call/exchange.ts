import type { ByteAccount } from '../limits/byte-account.js';
import type { McpClient } from '../protocol/client.js';
import type { McpProtocolError } from '../protocol/errors.js';
import type { Headers } from '../protocol/mirrored-headers.js';
import type { McpPrincipal, McpRequest } from '../protocol/principal.js';
import type { Version } from '../protocol/versions.js';

/** Sent ahead of the reply. A slow reader may lose `progress`; a `message` is a request or response. */
export interface StreamEvent {
  readonly text: string;
  readonly kind: 'progress' | 'log' | 'notice' | 'message';
  readonly id?: string;
  readonly retryMs?: number;
}

/** A transport's way back to the client, for one exchange. */
export interface Channel {
  readonly canStream: boolean;
  /** The client gets nothing until the exchange ends, as on a serverless platform. */
  readonly isBuffered?: boolean;
  setHeader(name: string, value: string): void;
  /** Commits to a stream, if there is none yet. */
  open(): void;
  send(event: StreamEvent): void;
  /** If the reader is behind, resolves when it has caught up or gone. */
  drained?(): Promise<void> | undefined;
  /** Ends the stream before the reply. */
  close(): void;
  /** Tells when the client goes away before the reply, at once if it has gone. */
  onDrop(listener: () => void): void;
}

/** What a legacy handshake settled. */
export interface Session {
  readonly id: string;
  readonly version: Version;
  readonly client: McpClient;
  /** The digest of the caller who opened it, if one was known. */
  readonly owner?: string;
  readonly expiresAt: number;
}

/** One pipe that carries all of a client's messages, as stdio does. It needs no session id. */
export interface Connection {
  readonly id: string;
  /** Aborts once the client can send no more, though it may still read. */
  readonly inputEnded: AbortSignal;
  session?: Session;
}

/** What a transport knows about an incoming message. */
export interface Exchange {
  readonly transport: 'http' | 'stdio' | 'memory';
  readonly channel: Channel;
  readonly principal?: McpPrincipal;
  /** Verifies the request's token once more. Rejects with a refusal if it does not pass. */
  readonly reverify?: () => Promise<McpPrincipal | undefined>;
  /** How often to do that for an open stream, if more often than its guards are asked again. */
  readonly reverifyMs?: number;
  /** The protocol's HTTP headers, on a transport that has them. */
  readonly headers?: Headers;
  readonly connection?: Connection;
  /** The framework's request and response, or stand-ins. */
  readonly request?: McpRequest;
  readonly response?: object;
  readonly inBatch?: boolean;
  /** The server is checking an open stream again, and the client has sent nothing. */
  readonly isRecheck?: boolean;
  /** Keeps the message's bytes counted against `heldBytes`. Gives a function that releases them. */
  readonly hold?: () => () => void;
  /** What the request holds of `heldBytes`, on a transport that many callers share. */
  readonly account?: ByteAccount;
}

/** The end of an exchange. With no `text` there is nothing to say, as after a cancellation. */
export interface Reply {
  readonly status: number;
  readonly text?: string;
  readonly error?: McpProtocolError;
  /** The id of `text`, if it is the last event of a stream. */
  readonly eventId?: string;
  /** A message that follows `text` on a connection. */
  readonly followUp?: string;
  /** Gives a short reply, if there is no room for `text`. */
  readonly standIn?: (reason: string) => Reply;
}

/** For a client that takes nothing but the reply. */
export const NO_CHANNEL: Channel = {
  canStream: false,
  setHeader() {},
  open() {},
  send() {},
  close() {},
  onDrop() {},
};

/** What guards and decorators see where there is no HTTP request. */
export function standInRequest(headers: Headers = {}, user?: unknown): McpRequest {
  const lowered = Object.fromEntries(
    Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]),
  );
  const request = { method: 'POST', url: '/', headers: lowered, ip: '127.0.0.1', user };
  return Object.assign(request, { originalUrl: '/', query: {}, get: header, header });
}

function header(this: McpRequest, name: string): string | string[] | undefined {
  return this.headers[name.toLowerCase()];
}

/** The value of `req.user` for a verified caller. */
export function userOf(principal: McpPrincipal | undefined): unknown {
  return principal?.user ?? principal;
}

/** Where a call's messages go: straight down its channel, or by a way that outlives the channel. */
export interface CallStream {
  /** Whether a message sent now can still reach the client. */
  readonly reachable: boolean;
  open(): void;
  send(event: StreamEvent): void;
  /** A request that was sent needs no answer any more. */
  withdraw(event: StreamEvent): void;
  disconnect(): void;
  /** Takes note of the call's response, if it has one, and gives the id of that last event. */
  finish(text: string | undefined): string | undefined;
}

export function directStream(channel: Channel): CallStream {
  return {
    reachable: channel.canStream,
    open: () => channel.open(),
    send: (event) => channel.send(event),
    withdraw() {},
    disconnect() {},
    finish: () => undefined,
  };
}
