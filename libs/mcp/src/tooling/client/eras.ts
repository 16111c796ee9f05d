// How a client of each era sends one request.
import { Meta } from '../../core/protocol/client.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { MODERN, NEWEST_LEGACY } from '../../core/protocol/versions.js';
import { type CallOptions, Client } from './client.js';
import {
  Code,
  type ListenFilter,
  McpTestError,
  PendingRequest,
  type ServerMessage,
} from './request.js';
import { Queue, type Stream } from './streams.js';

/** A client of the modern era, in which a request stands alone and is cancelled by dropping it. */
export class ModernClient extends Client {
  #listed: { name: string; inputSchema: JsonObject }[] = [];

  async request<Result>(method: string, params: JsonObject, options = {}): Promise<Result> {
    try {
      return await this.#post(method, params, options);
    } catch (error) {
      const isMismatch = error instanceof McpTestError && error.code === Code.HeaderMismatch;
      const isKnown = this.options.schemaOf(method, String(params.name));
      if (!isMismatch || method !== 'tools/call' || isKnown) throw error;
      // The specification has a client list the tools after this error, and try again.
      this.#listed = await this.list('tools/list', 'tools');
      return this.#post(method, params, options);
    }
  }

  async #post<Result>(method: string, params: JsonObject, options: CallOptions): Promise<Result> {
    const pending = new PendingRequest<Result>(this.signalOf(options), (message) =>
      this.report(message, options),
    );
    const { body } = this.build(method, params, options, {
      [Meta.Version]: MODERN.id,
      [Meta.ClientInfo]: this.options.info,
      [Meta.Capabilities]: this.options.capabilities,
      [Meta.LogLevel]: this.options.logLevel,
    });
    // The headers mirror the JSON, in which a date has become text.
    const { name, uri, taskId, arguments: args }: JsonObject = JSON.parse(body).params;
    const subject = name ?? uri ?? taskId;
    const listed = this.#listed.find((tool) => tool.name === name)?.inputSchema;
    const schema = this.options.schemaOf(method, String(name)) ?? listed;
    const headers = {
      'mcp-protocol-version': MODERN.id,
      'mcp-method': method,
      ...(typeof subject === 'string' && { 'mcp-name': encodeHeader(subject) }),
      ...Object.fromEntries(paramHeaders(schema, args)),
    };
    const { signal, onStreamEvent } = pending;
    return pending.result(
      await this.send({ verb: 'POST', headers, body, signal, onStreamEvent }, options),
    );
  }
}

function paramHeaders(schema: unknown, value: unknown): [string, string][] {
  const { properties, 'x-mcp-header': header } = isObject(schema) ? schema : {};
  if (isObject(value) && isObject(properties)) {
    return Object.entries(value).flatMap(([key, member]) => paramHeaders(properties[key], member));
  }
  const isScalar = ['string', 'number', 'boolean'].includes(typeof value);
  if (!isScalar || typeof header !== 'string') return [];
  return [[`mcp-param-${header.toLowerCase()}`, encodeHeader(String(value))]];
}

/** The form in which a client sends `text` as a header. */
export function encodeHeader(text: string): string {
  if (/^[\x20-\x7e]*$/.test(text) && text === text.trim() && !text.startsWith('=?')) return text;
  const bytes = Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte));
  return `=?base64?${btoa(bytes.join(''))}?=`;
}

const LISTS = ['tools', 'prompts', 'resources'] as const;

interface Handshake extends JsonObject {
  capabilities: { resources?: { subscribe?: boolean }; logging?: object };
}

/**
 * A client with a legacy session. The handshake is put off until the first request, so that a
 * refusal fails that request, as it does in the modern era.
 */
export class LegacyClient extends Client {
  #session: Record<string, string> = {};
  #handshake: Promise<Handshake> | undefined;
  /** A session has one stream for notices, which its listeners share. */
  #stream: Promise<unknown> | undefined;
  readonly #listeners = new Map<Queue<ServerMessage>, ListenFilter>();

  async request<Result>(method: string, params: JsonObject, options = {}): Promise<Result> {
    const handshake = this.connect();
    await handshake;
    try {
      return await this.#post(method, params, options);
    } catch (error) {
      // The server has lost the session, as after a restart. The specification has a client start
      // a new one.
      if (error instanceof McpTestError && error.status === 404 && this.#handshake === handshake) {
        this.#handshake = undefined;
      }
      throw error;
    }
  }

  connect(): Promise<Handshake> {
    return (this.#handshake ??= this.#shakeHands().catch((error: unknown) => {
      this.#handshake = undefined;
      throw error;
    }));
  }

  /** Does with a session what `subscriptions/listen` does in the modern era. */
  async listen(asked: ListenFilter): Promise<Stream> {
    const { capabilities } = await this.connect();
    await (this.#stream ??= this.#openStream());
    const filter: ListenFilter = {};
    for (const list of LISTS) if (asked[`${list}ListChanged`]) filter[`${list}ListChanged`] = true;
    const uris = capabilities.resources?.subscribe ? [...new Set(asked.resourceSubscriptions)] : [];
    if (uris.length > 0) filter.resourceSubscriptions = uris;
    for (const uri of uris) await this.#post('resources/subscribe', { uri });

    const notices = new Queue<ServerMessage>();
    this.#listeners.set(notices, filter);
    const close = async (): Promise<void> => {
      if (!this.#listeners.delete(notices)) return;
      notices.end();
      const kept = [...this.#listeners.values()].flatMap((each) => each.resourceSubscriptions);
      for (const uri of uris) {
        if (!kept.includes(uri)) await this.#post('resources/unsubscribe', { uri });
      }
    };
    return { filter, next: notices.next, close };
  }

  override async close(): Promise<void> {
    await super.close();
    const headers = this.#session;
    this.#session = {};
    // A session that can't be ended has expired or was ended by the server.
    if (headers['mcp-session-id']) await this.send({ verb: 'DELETE', headers }).catch(() => {});
  }

  async #shakeHands(): Promise<Handshake> {
    const { info: clientInfo, capabilities, logLevel: level } = this.options;
    this.#session = {};
    const hello = { protocolVersion: NEWEST_LEGACY.id, capabilities, clientInfo };
    const handshake = await this.#post<Handshake>('initialize', hello);
    await this.#tell({ method: 'notifications/initialized' });
    if (level && handshake.capabilities.logging) await this.#post('logging/setLevel', { level });
    return handshake;
  }

  async #post<Result>(
    method: string,
    params: JsonObject,
    options: CallOptions = {},
  ): Promise<Result> {
    const pending: PendingRequest<Result> = new PendingRequest(
      this.signalOf(options),
      async (message) => {
        if (!('id' in message)) return this.report(message, options);
        const { result } = await this.answerAll({ result: message }, options);
        return pending.isOver || this.#tell({ id: message.id, result }, options);
      },
    );
    const { signal, onStreamEvent } = pending;
    const { id, body } = this.build(method, params, options);
    // The request stays open until the cancellation has been sent, because in this era dropping a
    // request does not cancel it.
    const drop = new AbortController();
    const dropNow = (): void => drop.abort(signal.reason);
    const cancelled = { method: 'notifications/cancelled', params: { requestId: id } };
    const cancel = (): void => void this.#tell(cancelled, options).then(dropNow, dropNow);
    const stream = { headers: this.#session, signal: drop.signal, onStreamEvent };

    signal.addEventListener('abort', cancel);
    try {
      let response = await this.send({ ...stream, verb: 'POST', body }, options);
      // The stream is resumed after `ctx.disconnect()`. The loop ends, because the server refuses
      // to resume a call that has no response left.
      while (!response.text && !pending.isOver && pending.lastEventId) {
        const headers = { ...this.#session, 'last-event-id': pending.lastEventId };
        response = await this.send({ ...stream, verb: 'GET', headers }, options);
      }
      if (method === 'initialize') {
        const session = response.headers['mcp-session-id'];
        this.#session = { 'mcp-protocol-version': NEWEST_LEGACY.id };
        if (session) this.#session['mcp-session-id'] = String(session);
      }
      return pending.result(response);
    } finally {
      signal.removeEventListener('abort', cancel);
    }
  }

  #tell(message: JsonObject, options?: CallOptions): Promise<unknown> {
    const body = JSON.stringify({ jsonrpc: '2.0', ...message });
    return this.send({ verb: 'POST', headers: this.#session, body }, options);
  }

  #openStream(): Promise<unknown> {
    const { signal, onStreamEvent } = new PendingRequest(this.signalOf({}), async (message) => {
      const { uri }: JsonObject = { ...message.params };
      const list = LISTS.find((each) => message.method === `notifications/${each}/list_changed`);
      for (const [notices, filter] of this.#listeners) {
        const isWanted = list
          ? filter[`${list}ListChanged`]
          : filter.resourceSubscriptions?.some((each) => each === uri);
        if (isWanted) notices.push(message);
      }
    });
    return new Promise<unknown>((resolve, reject) => {
      const onOpen = (): void => resolve(undefined);
      this.send({ verb: 'GET', headers: this.#session, signal, onStreamEvent, onOpen })
        .then(resolve, reject)
        .finally(() => {
          this.#stream = undefined;
          for (const notices of this.#listeners.keys()) notices.end();
          this.#listeners.clear();
        });
    });
  }
}
