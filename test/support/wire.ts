import { once } from 'node:events';
import { type Agent, type IncomingMessage, request as httpRequest } from 'node:http';
import { createInterface } from 'node:readline';
import type { Era } from './app.js';
import { checkMessage } from './official-types.js';

export const MODERN = '2026-07-28';
export const LEGACY = '2025-11-25';

type Headers = Record<string, string | undefined>;
type MethodOf = (id: unknown) => string | undefined;

export interface WireEvent {
  id?: string;
  retry?: string;
  comment?: boolean;
  /** The parsed `data`, unless it is empty. */
  message?: any;
}

/**
 * A response whose head has arrived. Read it whole, or event by event. Reading throws if the
 * endpoint sent a message that the official client's types for its era don't admit.
 */
export class WireResponse {
  readonly status: number;
  readonly headers: IncomingMessage['headers'];
  #lines: AsyncIterator<string> | undefined;

  constructor(
    readonly raw: IncomingMessage,
    private readonly methodOf: MethodOf = () => undefined,
  ) {
    this.status = raw.statusCode!;
    this.headers = raw.headers;
    raw.on('error', () => {});
  }

  get isStream() {
    return this.headers['content-type'] === 'text/event-stream';
  }

  /** The next event or comment, or `undefined` once the stream has ended. */
  async nextEvent(): Promise<WireEvent | undefined> {
    if (!this.#lines) {
      const lines = createInterface({ input: this.raw });
      this.raw.once('close', () => lines.close());
      this.#lines = lines[Symbol.asyncIterator]();
    }
    const event: WireEvent = {};
    for (;;) {
      const { done, value } = await this.#lines.next().catch(() => ({ done: true, value: '' }));
      if (done) return undefined;
      if (value === '') return event;
      const [, field, text] = /^([^:]*): ?(.*)$/s.exec(value)!;
      if (field === '') event.comment = true;
      else if (field === 'data' && text) event.message = this.#parse(text);
      else if (field === 'id' || field === 'retry') event[field] = text;
    }
  }

  /** The next JSON-RPC message, or `undefined` once the stream has ended. */
  async next(): Promise<any> {
    const event = await this.nextEvent();
    return event && (event.message ?? this.next());
  }

  /** Every message up to the end, whether it came as JSON or as a stream. */
  async messages(): Promise<any[]> {
    if (!this.isStream) {
      const text = Buffer.concat(await this.raw.toArray()).toString();
      return text ? [this.#parse(text)] : [];
    }
    const messages: any[] = [];
    for (let message = await this.next(); message; message = await this.next())
      messages.push(message);
    return messages;
  }

  /** `body` is the last message, and `result` and `error` are its own. */
  async whole() {
    const messages = await this.messages();
    const body = messages.at(-1);
    const { status, headers } = this;
    return { status, headers, messages, body, result: body?.result, error: body?.error };
  }

  /** Closes the connection, as a client that goes away. */
  drop() {
    this.raw.destroy();
  }

  #parse(text: string) {
    const message = JSON.parse(text);
    // Every response of the endpoint has this header, and the app's own routes have none.
    const version = this.headers['mcp-protocol-version'];
    if (typeof version === 'string') checkMessage(message, version, this.methodOf);
    return message;
  }
}

export interface HttpOptions {
  method?: string;
  /** `undefined` leaves a header out. */
  headers?: Headers;
  /** A string or a buffer goes as it is. */
  body?: unknown;
  signal?: AbortSignal;
  agent?: Agent;
  /** The method that a response with this id answers. Default: what `body` says. */
  methodOf?: MethodOf;
}

/** One request on a connection of its own, with no header added but `Host` and the length. */
export async function http(
  url: string,
  {
    method = 'POST',
    headers = {},
    body,
    signal,
    agent,
    methodOf = methodsIn(body),
  }: HttpOptions = {},
) {
  const present = Object.entries(headers).filter(([, value]) => value !== undefined);
  const request = httpRequest(url, {
    method,
    headers: Object.fromEntries(present),
    agent: agent ?? false,
    signal,
  });
  const isRaw = body === undefined || typeof body === 'string' || Buffer.isBuffer(body);
  request.end(isRaw ? body : JSON.stringify(body));
  const [response] = await once(request, 'response');
  request.on('error', () => {});
  return new WireResponse(response, methodOf);
}

function methodsIn(body: unknown): MethodOf {
  return (id) => {
    try {
      const sent =
        typeof body === 'string' || Buffer.isBuffer(body) ? JSON.parse(String(body)) : body;
      const requests = [sent].flat().filter((each) => each?.id === id);
      return requests.length === 1 ? requests[0].method : undefined;
    } catch {
      return undefined;
    }
  };
}

export interface WireOptions {
  /** Sent with every request. Names are in lower case. */
  headers?: Headers;
  capabilities?: object;
  clientName?: string;
  /** The version of a legacy handshake. */
  version?: string;
}

export interface RequestOptions extends Pick<HttpOptions, 'headers' | 'signal'> {
  id?: string | number;
}

/** A well-behaved client of one era that shows the wire: statuses, headers and events. */
export class Wire {
  session: string | undefined;
  #lastId = 0;
  /** For a response that comes on a resumed stream. */
  readonly #methods = new Map<unknown, string>();

  constructor(
    public url: string,
    readonly era: Era,
    readonly options: WireOptions = {},
  ) {}

  /** In the legacy era, this makes the handshake. */
  static async connect(url: string, era: Era, options: WireOptions = {}) {
    const wire = new Wire(url, era, options);
    if (era === 'modern') return wire;
    const { status, headers, body } = await wire.initialize();
    if (status !== 200) throw new Error(`The handshake got ${status}: ${JSON.stringify(body)}`);
    wire.session = headers['mcp-session-id'] as string;
    return wire;
  }

  initialize() {
    const { version = LEGACY, capabilities = {} } = this.options;
    const clientInfo = { name: this.options.clientName ?? 'wire', version: '1.0.0' };
    return this.request('initialize', { protocolVersion: version, capabilities, clientInfo });
  }

  /** The headers of a request in this era, without those that mirror its body. */
  get headers(): Headers {
    return {
      'content-type': 'application/json',
      accept: 'application/json, text/event-stream',
      'mcp-protocol-version':
        this.era === 'modern' ? MODERN : this.session && (this.options.version ?? LEGACY),
      'mcp-session-id': this.session,
      ...this.options.headers,
    };
  }

  /** The body and headers of a request, for a test to send as it likes. */
  build(method: string, params: any = {}, { id = ++this.#lastId, headers }: RequestOptions = {}) {
    if (this.era === 'legacy') {
      this.#methods.set(id, method);
      return {
        headers: { ...this.headers, ...headers },
        body: { jsonrpc: '2.0', id, method, params },
      };
    }
    const _meta = {
      'io.modelcontextprotocol/protocolVersion': MODERN,
      'io.modelcontextprotocol/clientInfo': {
        name: this.options.clientName ?? 'wire',
        version: '1.0.0',
      },
      'io.modelcontextprotocol/clientCapabilities': this.options.capabilities ?? {},
      ...params._meta,
    };
    const mirrored = {
      'mcp-method': method,
      'mcp-name': mirror(params.name ?? params.uri ?? params.taskId),
    };
    return {
      headers: { ...this.headers, ...mirrored, ...headers },
      body: { jsonrpc: '2.0', id, method, params: { ...params, _meta } },
    };
  }

  /** Resolves when the response's head has arrived. */
  open(method: string, params?: object, options: RequestOptions = {}) {
    return http(this.url, { ...this.build(method, params, options), signal: options.signal });
  }

  async request(method: string, params?: object, options?: RequestOptions) {
    return (await this.open(method, params, options)).whole();
  }

  call(name: string, args?: unknown, options?: RequestOptions) {
    return this.request('tools/call', { name, arguments: args }, options);
  }

  /** Posts a notification or a response. */
  async post(message: object, headers?: Headers) {
    const body = { jsonrpc: '2.0', ...message };
    return (await http(this.url, { headers: { ...this.headers, ...headers }, body })).whole();
  }

  get(headers?: Headers) {
    return http(this.url, {
      method: 'GET',
      headers: { ...this.headers, ...headers },
      methodOf: (id) => this.#methods.get(id),
    });
  }

  async delete(headers?: Headers) {
    return (
      await http(this.url, { method: 'DELETE', headers: { ...this.headers, ...headers } })
    ).whole();
  }
}

/** The text of a tool result's first block. */
export function textOf(result: any): string {
  return result.content[0].text;
}

function mirror(name: unknown) {
  if (typeof name !== 'string') return undefined;
  return /^[\x21-\x7e]+$/.test(name) ? name : `=?base64?${Buffer.from(name).toString('base64')}?=`;
}
