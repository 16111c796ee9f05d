// How a client of each era sends one request.
import { Meta } from '../../core/protocol/client.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { MODERN, NEWEST_LEGACY } from '../../core/protocol/versions.js';
import {
  type CallOptions,
  Client,
  Code,
  type HttpRequest,
  type HttpResponse,
  McpTestError,
} from './client.js';
import type { ListenFilter, ServerMessage } from './messages.js';
import { Queue, type Stream } from './streams.js';

/** A client of the modern era, in which a request stands alone and is cancelled by dropping it. */
export class ModernClient extends Client {
  protected override readonly envelope = {
    [Meta.Version]: MODERN.id,
    [Meta.ClientInfo]: this.options.info,
    [Meta.Capabilities]: this.options.capabilities,
    [Meta.LogLevel]: this.options.logLevel,
  };
  #listed: { name: string; inputSchema: JsonObject }[] = [];

  override async request<Result>(
    method: string,
    params: JsonObject,
    options = {},
  ): Promise<Result> {
    try {
      return await super.request(method, params, options);
    } catch (error) {
      const isMismatch = error instanceof McpTestError && error.code === Code.HeaderMismatch;
      const isKnown = this.options.schemaOf(method, String(params.name));
      if (!isMismatch || method !== 'tools/call' || isKnown) throw error;
      // The specification has a client list the tools after this error, and try again.
      this.#listed = await this.list('tools/list', 'tools');
      return super.request(method, params, options);
    }
  }

  protected override send(request: HttpRequest, options: CallOptions): Promise<HttpResponse> {
    // The headers mirror the JSON, in which a date has become text.
    const { method, params } = JSON.parse(request.body ?? '');
    const { name, uri, taskId, arguments: args }: JsonObject = params;
    const subject = name ?? uri ?? taskId;
    const listed = this.#listed.find((tool) => tool.name === name)?.inputSchema;
    const schema = this.options.schemaOf(method, String(name)) ?? listed;
    const headers = {
      'mcp-protocol-version': MODERN.id,
      'mcp-method': method,
      ...(typeof subject === 'string' && { 'mcp-name': encodeHeader(subject) }),
      ...Object.fromEntries(paramHeaders(schema, args)),
    };
    return super.send({ ...request, headers }, options);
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

  override async request<Result>(
    method: string,
    params: JsonObject,
    options = {},
  ): Promise<Result> {
    const handshake = this.connect();
    await handshake;
    try {
      return await super.request(method, params, options);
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
    this.signalOf({}).throwIfAborted();
    await (this.#stream ??= this.#openStream());
    const filter: ListenFilter = {};
    for (const list of LISTS) if (asked[`${list}ListChanged`]) filter[`${list}ListChanged`] = true;
    const uris = capabilities.resources?.subscribe ? [...new Set(asked.resourceSubscriptions)] : [];
    if (uris.length > 0) filter.resourceSubscriptions = uris;
    for (const uri of uris) await super.request('resources/subscribe', { uri });

    const notices = new Queue<ServerMessage>();
    this.#listeners.set(notices, filter);
    const close = async (): Promise<void> => {
      if (!this.#listeners.delete(notices)) return;
      notices.end();
      const kept = [...this.#listeners.values()].flatMap((each) => each.resourceSubscriptions);
      for (const uri of uris) {
        if (!kept.includes(uri)) await super.request('resources/unsubscribe', { uri });
      }
    };
    return { filter, next: notices.next, close };
  }

  override async close(): Promise<void> {
    await super.close();
    const headers = this.#session;
    this.#session = {};
    // A session that can't be ended has expired or was ended by the server.
    if (headers['mcp-session-id'])
      await super.send({ verb: 'DELETE', headers }, {}).catch(() => {});
  }

  async #shakeHands(): Promise<Handshake> {
    const { info: clientInfo, capabilities, logLevel: level } = this.options;
    this.#session = {};
    const hello = { protocolVersion: NEWEST_LEGACY.id, capabilities, clientInfo };
    const handshake = await super.request<Handshake>('initialize', hello);
    this.#session['mcp-protocol-version'] = NEWEST_LEGACY.id;
    await this.tell({ method: 'notifications/initialized' });
    if (level && handshake.capabilities.logging) await super.request('logging/setLevel', { level });
    return handshake;
  }

  protected override async send(request: HttpRequest, options: CallOptions): Promise<HttpResponse> {
    const { signal, requestId } = request;
    const headers = { ...this.#session, ...request.headers };
    if (!signal || requestId === undefined) return super.send({ ...request, headers }, options);
    // The request stays open until the cancellation has been sent, because in this era dropping a
    // request does not cancel it.
    const drop = new AbortController();
    const dropNow = (): void => drop.abort(signal.reason);
    const cancelled = { method: 'notifications/cancelled', params: { requestId } };
    const cancel = (): void => void this.tell(cancelled, options).then(dropNow, dropNow);
    signal.addEventListener('abort', cancel);
    const sent = super.send({ ...request, headers, signal: drop.signal }, options);
    const response = await sent.finally(() => signal.removeEventListener('abort', cancel));
    const session = response.headers['mcp-session-id'];
    if (session) this.#session['mcp-session-id'] ??= String(session);
    return response;
  }

  /** Gives each notice to the listeners that want it. */
  #openStream(): Promise<void> {
    const onStreamEvent = ({ text }: { text: string }): void => {
      if (!text) return;
      const message = JSON.parse(text);
      const list = LISTS.find((each) => message.method === `notifications/${each}/list_changed`);
      for (const [notices, filter] of this.#listeners) {
        const isWanted = list
          ? filter[`${list}ListChanged`]
          : filter.resourceSubscriptions?.includes(message.params?.uri);
        if (isWanted) notices.push(message);
      }
    };
    return new Promise((onOpen, reject) => {
      this.send({ verb: 'GET', signal: this.signalOf({}), onStreamEvent, onOpen }, {})
        .then(() => onOpen(), reject)
        .finally(() => {
          this.#stream = undefined;
          for (const notices of this.#listeners.keys()) notices.end();
          this.#listeners.clear();
        });
    });
  }
}
