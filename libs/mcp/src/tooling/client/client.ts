// The test client and the page both use this client, so it imports nothing of Node's.
import type { McpProgress } from '../../core/protocol/input.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { McpLogLevel } from '../../core/protocol/client.js';
import type { Headers } from '../../core/protocol/mirrored-headers.js';
import { orUndefined } from '../../core/protocol/rules.js';
import type {
  ErrorBody,
  InputRequest,
  ListenFilter,
  RpcResponse,
  ServerMessage,
  TaskState,
} from './messages.js';

export interface HttpRequest {
  readonly verb: 'POST' | 'GET' | 'DELETE';
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string;
  /** The call that it is for, if it awaits a response. */
  readonly requestId?: number;
  /** Drops the request, as a client that goes away does. */
  readonly signal?: AbortSignal;
  /** Called when the response turns out to be a stream. */
  readonly onOpen?: () => void;
  readonly onStreamEvent?: (event: { text: string; id?: string }) => void;
}

/** `text` is the body of a plain response. For a stream, it may hold the last message. */
export type HttpResponse = { status: number; headers: Headers; text?: string };

/** Carries one HTTP request. Resolves once the server has finished it, or has seen it dropped. */
export type Transport = (request: HttpRequest) => Promise<HttpResponse>;

/** A handler that never stops asking should fail its call, not hang it. */
const MAX_ROUNDS = 50;

/** Options of one request of a test client. */
export interface McpTestCallOptions {
  /** Cancels the call in the way of the client's era. It rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Receives what `ctx.progress` reports, also in a task. */
  onProgress?: (progress: McpProgress) => unknown;
  /** Goes into the request's `_meta`. */
  meta?: Readonly<JsonObject>;
}

/** Options of one call. The client's own options are their defaults. */
export interface CallOptions extends McpTestCallOptions {
  readonly transport?: Transport;
  readonly answer?: (request: InputRequest) => Promise<object>;
  /** Says whether the questions are asked again, after the server has refused a round's answers. */
  readonly asksAgain?: (error: unknown) => boolean;
  readonly onLog?: (message: { level: McpLogLevel; data: unknown }) => unknown;
  readonly onTask?: (task: TaskState) => void;
  /** Gets the notifications that are neither progress nor log messages. */
  readonly onNotice?: (message: ServerMessage) => void;
}

export interface ClientOptions extends CallOptions {
  readonly transport: Transport;
  readonly info: { name: string; version: string };
  readonly capabilities: JsonObject;
  readonly logLevel?: McpLogLevel;
  /** The input schema of a tool or an event, which says what arguments go into headers. */
  readonly schemaOf: (method: string, name: string) => JsonObject | undefined;
}

interface InputRequired {
  resultType: 'input_required';
  inputRequests?: Record<string, InputRequest>;
  requestState?: string;
}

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
  constructor({ message, code, data }: ErrorBody, response?: HttpResponse) {
    super(message);
    this.status = response?.status ?? 200;
    this.code = code;
    this.data = data;
    this.headers = response?.headers ?? {};
  }
}

/** What a client does alike in both eras. */
export abstract class Client {
  /** What the era adds to each request's `_meta`. */
  protected readonly envelope?: JsonObject;
  readonly #closing = new AbortController();
  readonly #open = new Set<Promise<unknown>>();
  #lastId = 0;

  constructor(protected readonly options: ClientOptions) {}

  /**
   * Sends one request, and gives its result unchanged. If a callback throws, as a failed assertion
   * does, the request is cancelled and rejects with that error.
   */
  async request<Result>(
    method: string,
    params: JsonObject,
    options: CallOptions = {},
  ): Promise<Result> {
    const failed = new AbortController();
    const signal = this.signalOf(options, failed.signal);
    signal.throwIfAborted();
    const id = ++this.#lastId;
    const progress = options.onProgress && { progressToken: id };
    const _meta = { ...this.envelope, ...progress, ...options.meta, ...Object(params._meta) };
    const body = JSON.stringify({ jsonrpc: '2.0', id, method, params: { ...params, _meta } });

    let reply: RpcResponse<Result> | undefined;
    let lastEventId: string | undefined;
    const onStreamEvent = (event: { text?: string; id?: string }): void => {
      lastEventId = event.id ?? lastEventId;
      if (!event.text || signal.aborted) return;
      const message: ServerMessage | RpcResponse<Result> = JSON.parse(event.text);
      if (message.method === undefined) reply = message;
      else this.#receive(message, options).catch((error: unknown) => failed.abort(error));
    };
    const call = { requestId: id, signal, onStreamEvent };
    let request: HttpRequest = { verb: 'POST', body };
    // A stream is resumed after `ctx.disconnect()`. The loop ends, because the server refuses to
    // resume a call that has no response left.
    for (;;) {
      const response = await this.send({ ...request, ...call }, options);
      onStreamEvent(response);
      signal.throwIfAborted();
      if (reply?.error) throw new McpTestError(reply.error, response);
      if (reply) return reply.result;
      if (!lastEventId) throw new Error('The server ended the request without a response.');
      request = { verb: 'GET', headers: { 'last-event-id': lastEventId } };
    }
  }

  /** Sends a request, and sends it again with the answers for as long as the server asks. */
  async call<Result extends object>(
    method: string,
    params: JsonObject,
    options: CallOptions,
  ): Promise<Result> {
    let result = await this.request<Result | InputRequired>(method, params, options);
    for (let round = 1; needsInput(result); round++) {
      if (round === MAX_ROUNDS) {
        throw new Error(
          `The handler still asks after ${MAX_ROUNDS} rounds. A question whose text changes from ` +
            'one round to the next is asked again: put what varies into ctx.memo().',
        );
      }
      const { inputRequests = {}, requestState }: InputRequired = result;
      const inputResponses = await this.answerAll(inputRequests, options);
      try {
        result = await this.request(method, { ...params, requestState, inputResponses }, options);
      } catch (error) {
        if (!options.asksAgain?.(error)) throw error;
      }
    }
    return result;
  }

  /** Gives change notices to `onNotice`, after an acknowledgement, until it is cancelled. */
  listen(notifications: ListenFilter, options: CallOptions): Promise<unknown> {
    return this.request('subscriptions/listen', { notifications }, options);
  }

  /** The items under `key` of every page of a list. */
  async list<Item, Key extends string>(method: string, key: Key): Promise<Item[]> {
    type Page = Record<Key, Item[]> & { nextCursor?: string };
    const items: Item[] = [];
    let cursor: string | undefined;
    do {
      const page: Page = await this.request(method, { cursor });
      items.push(...page[key]);
      cursor = page.nextCursor;
    } while (cursor !== undefined);
    return items;
  }

  async answerAll(asked: Record<string, InputRequest>, options: CallOptions): Promise<JsonObject> {
    const { answer } = { ...this.options, ...options };
    const answers = Object.entries(asked).map(async ([key, each]) => [key, await answer?.(each)]);
    return Object.fromEntries(await unlessAborted(Promise.all(answers), this.signalOf(options)));
  }

  /** Aborts when the call is cancelled, the client is closed, or one of the `others` aborts. */
  signalOf({ signal }: CallOptions, ...others: AbortSignal[]): AbortSignal {
    return AbortSignal.any([this.#closing.signal, signal ?? [], others].flat());
  }

  /** Cancels the running requests, and waits until the server has seen that. */
  async close(): Promise<void> {
    this.#closing.abort(new Error('The test client is closed.'));
    await Promise.allSettled(this.#open);
  }

  /** Sends a message that gets no response. */
  protected tell(message: JsonObject, options: CallOptions = {}): Promise<unknown> {
    const body = JSON.stringify({ jsonrpc: '2.0', ...message });
    return this.send({ verb: 'POST', body }, options);
  }

  /** Each era adds its headers here. Throws if the response is a refusal. */
  protected async send(request: HttpRequest, options: CallOptions): Promise<HttpResponse> {
    const { transport = this.options.transport } = options;
    const headers = {
      accept: 'application/json, text/event-stream',
      ...(request.body !== undefined && { 'content-type': 'application/json' }),
      ...request.headers,
    };
    const sent = transport({ ...request, headers });
    this.#open.add(sent);
    const response = await sent.finally(() => {
      this.#open.delete(sent);
      request.signal?.throwIfAborted();
    });
    if (response.status >= 300) throw refusalIn(response);
    return response;
  }

  /** Answers a question, or gives a notification to its callback. */
  async #receive(message: ServerMessage, options: CallOptions): Promise<unknown> {
    if ('id' in message) {
      const { result } = await this.answerAll({ result: message }, options);
      return this.tell({ id: message.id, result }, options);
    }
    const { onProgress, onLog, onNotice } = { ...this.options, ...options };
    if (message.method === 'notifications/message') return onLog?.(message.params);
    if (message.method !== 'notifications/progress') return onNotice?.(message);
    const { progressToken: _token, ...progress } = message.params;
    return onProgress?.(progress);
  }
}

function needsInput(result: object): result is InputRequired {
  return 'resultType' in result && result.resultType === 'input_required';
}

/** Reads a JSON-RPC error if the body has one. The app's middleware may respond with any body. */
function refusalIn(response: HttpResponse): McpTestError {
  const { status, text = '' } = response;
  const { code, message, data } = orUndefined(() => JSON.parse(text).error) ?? {};
  const isRpc = typeof code === 'number' && typeof message === 'string';
  const error = isRpc ? { code, message, data } : { message: `${status} ${text}` };
  return new McpTestError(error, response);
}

/** Gives the text of a plain response. The events of a stream go to the request's callbacks. */
export async function readBody(
  contentType: string | null | undefined,
  chunks: AsyncIterable<string>,
  { onOpen, onStreamEvent }: HttpRequest,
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
function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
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
