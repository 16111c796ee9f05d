// This folder is one client for both eras. The test client and the page both use it, so it imports
// nothing of Node's.
import type { McpToolResult } from '../../core/protocol/content.js';
import type { ErrorCode } from '../../core/protocol/errors.js';
import type { McpProgress, McpSampleParams } from '../../core/protocol/input.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { McpLogLevel } from '../../core/protocol/log-level.js';
import type { RequestId } from '../../core/protocol/message.js';
import type { Headers } from '../../core/protocol/mirrored-headers.js';
import type { EventErrorCode } from '../../extensions/events/wire.js';
import type { PROGRESS_KEY } from '../../extensions/tasks/wire.js';

/** The codes that a client acts on. The files that define them need Node. */
export const Code = {
  InvalidParams: -32602,
  InternalError: -32603,
  HeaderMismatch: -32020,
  UnsupportedVersion: -32022,
  Unsupported: -32026,
} satisfies Partial<typeof ErrorCode & typeof EventErrorCode>;

export interface TransportRequest {
  readonly verb: 'POST' | 'GET' | 'DELETE';
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string;
  /** Drops the request, as a client that goes away does. */
  readonly signal?: AbortSignal;
  /** Called when the response turns out to be a stream. */
  readonly onOpen?: () => void;
  readonly onStreamEvent?: (event: { text: string; id?: string }) => void;
}

/** `text` is the body of a plain response. For a stream, it may hold the last message. */
export type TransportResponse = { status: number; headers: Headers; text?: string };

/** Carries one HTTP request. Resolves once the server has finished it, or has seen it dropped. */
export type Transport = (request: TransportRequest) => Promise<TransportResponse>;

/** A question to the user. It has a `requestedSchema` in form mode, and a `url` in URL mode. */
export interface Elicitation {
  mode: 'form' | 'url';
  message: string;
  requestedSchema?: JsonObject;
  url?: string;
}

/** What a server asks of a client. */
export type InputRequest =
  | { method: 'elicitation/create'; params: Elicitation }
  | { method: 'sampling/createMessage'; params: McpSampleParams }
  | { method: 'roots/list'; params?: undefined };

type ErrorBody = { code?: number; message: string; data?: unknown };

/** One event, as a subscriber gets it. */
export type McpTestEvent = { eventId: string; name: string; timestamp: string; data: JsonObject };

/** A task, as `tasks/get` describes it. */
export type TaskState = {
  taskId: string;
  statusMessage?: string;
  pollIntervalMs?: number;
  _meta?: { [PROGRESS_KEY]?: McpProgress };
} & (
  | { status: 'working' | 'cancelled' }
  | { status: 'input_required'; inputRequests: Record<string, InputRequest> }
  | { status: 'completed'; result: McpToolResult }
  | { status: 'failed'; error: ErrorBody }
);

export type ListenFilter = {
  [Flag in `${'tools' | 'prompts' | 'resources'}ListChanged`]?: boolean;
} & { resourceSubscriptions?: readonly string[]; taskIds?: readonly string[] };

type Notification<Name extends string, Params> = {
  method: `notifications/${Name}`;
  params: Params;
};

/** What a server sends besides responses. */
export type ServerMessage =
  | (InputRequest & { id: RequestId })
  | Notification<'progress', McpProgress & { progressToken: RequestId }>
  | Notification<'message', { level: McpLogLevel; data: unknown }>
  | Notification<'subscriptions/acknowledged', { notifications: ListenFilter }>
  | Notification<`${string}/${'list_changed' | 'updated'}` | 'cancelled', JsonObject>
  | Notification<'tasks', TaskState>
  | Notification<'events/active' | 'events/heartbeat', { cursor: string; truncated?: boolean }>
  | Notification<'events/event', McpTestEvent & { cursor: string }>
  | Notification<'events/error' | 'events/terminated', { error: ErrorBody }>;

export type JsonRpcResponse<Result> = { method?: undefined; result: Result; error?: ErrorBody };

/** The error of a request that the server refused, or that got a JSON-RPC error. */
export class McpTestError extends Error {
  override readonly name = 'McpTestError';
  /** The HTTP status, or the one that it would be over HTTP. */
  readonly status: number;
  /** The JSON-RPC code. A refusal by the app's own middleware has none. */
  readonly code: number | undefined;
  readonly data: unknown;
  /** The response's headers by their lower-case names, if the client was made from the app. */
  readonly headers: Headers;

  /** @internal */
  constructor({ message, code, data }: ErrorBody, response?: TransportResponse) {
    super(message);
    this.status = response?.status ?? 200;
    this.code = code;
    this.data = data;
    this.headers = response?.headers ?? {};
  }
}

/** Reads a JSON-RPC error if the body has one. The app's middleware may respond with any body. */
export function refusalIn(response: TransportResponse): McpTestError {
  const { status, text = '' } = response;
  try {
    const { code, message, data } = JSON.parse(text).error;
    if (typeof code === 'number' && typeof message === 'string') {
      return new McpTestError({ code, message, data }, response);
    }
  } catch {
    // The body is not JSON, or has no "error".
  }
  return new McpTestError({ message: `${status} ${text}` }, response);
}

/** Gives the text of a plain response. The events of a stream go to the request's callbacks. */
export async function readBody(
  contentType: string | null | undefined,
  chunks: AsyncIterable<string>,
  { onOpen, onStreamEvent }: TransportRequest,
): Promise<string | undefined> {
  const isStream = contentType?.startsWith('text/event-stream');
  if (isStream) onOpen?.();
  let rest = '';
  for await (const chunk of chunks) {
    rest += chunk;
    if (!isStream) continue;
    const events = rest.split('\n\n');
    rest = events.pop() ?? '';
    for (const event of events) {
      const text = /(?:^|\n)data: ([^\n]*)/.exec(event)?.[1] ?? '';
      onStreamEvent?.({ text, id: /(?:^|\n)id: (.*)/.exec(event)?.[1] });
    }
  }
  return isStream ? undefined : rest || undefined;
}

/** Settles as `work` does, or rejects as soon as the signal aborts. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/** Waits for `ms`, but no longer than until the signal aborts. */
export function pause(ms: number, signal: AbortSignal): Promise<void> {
  let timer: ReturnType<typeof setTimeout>;
  const elapsed = new Promise<void>((resolve) => (timer = setTimeout(resolve, ms)));
  return unlessAborted(elapsed, signal).catch(() => clearTimeout(timer));
}
