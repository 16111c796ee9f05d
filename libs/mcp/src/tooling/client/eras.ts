// How a client of each era sends one request.
import { Meta } from '../../core/protocol/client.js';
import { ErrorCode } from '../../core/protocol/errors.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { MODERN, NEWEST_LEGACY } from '../../core/protocol/versions.js';
import {
  type CallOptions,
  Client,
  type HttpRequest,
  type HttpResponse,
  McpTestError,
} from './client.js';
import type { ListenFilter } from './messages.js';

/** A client of the modern era, in which a request stands alone and is cancelled by dropping it. */
export class ModernClient extends Client {
  protected override readonly envelope = {
    [Meta.Version]: MODERN.id,
    [Meta.ClientInfo]: this.options.info,
    [Meta.Capabilities]: this.options.capabilities,
    [Meta.LogLevel]: this.options.logLevel,
  };
  #listed: { name: string; inputSchema: JsonObject }[] = [];

  protected override async send(request: HttpRequest, options: CallOptions): Promise<HttpResponse> {
    // The headers mirror the JSON, in which a date has become text.
    const { method, params } = JSON.parse(request.body ?? '');
    const { name, uri, taskId, arguments: args }: JsonObject = params;
    const subject = name ?? uri ?? taskId;
    const known = this.options.schemaOf(method, String(name));
    const attempt = (): Promise<HttpResponse> => {
      const schema = known ?? this.#listed.find((tool) => tool.name === name)?.inputSchema;
      const headers = {
        'mcp-protocol-version': MODERN.id,
        'mcp-method': method,
        ...(typeof subject === 'string' && { 'mcp-name': encodeHeader(subject) }),
        ...Object.fromEntries(paramHeaders(schema, args)),
      };
      return super.send({ ...request, headers }, options);
    };
    return attempt().catch(async (error: unknown) => {
      const isMismatch = error instanceof McpTestError && error.code === ErrorCode.HeaderMismatch;
      if (!isMismatch || method !== 'tools/call' || known) throw error;
      // The specification has a client list the tools after this error, and try again.
      this.#listed = await this.list('tools/list', 'tools');
      return attempt();
    });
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
  readonly #listeners: LegacyClient[] = [];

  override async request<Result>(
    method: string,
    params: JsonObject,
    options = {},
  ): Promise<Result> {
    const handshake = this.connect();
    await handshake;
    return super.request<Result>(method, params, options).catch((error: unknown) => {
      // The specification has a client start a new session if the server has lost this one.
      const isLost = error instanceof McpTestError && error.status === 404;
      if (isLost && this.#handshake === handshake) this.#handshake = undefined;
      throw error;
    });
  }

  connect(): Promise<Handshake> {
    return (this.#handshake ??= this.#shakeHands().catch((error: unknown) => {
      this.#handshake = undefined;
      throw error;
    }));
  }

  /** A session has only one stream of notices, so each listener gets a session of its own. */
  override async listen(asked: ListenFilter, options: CallOptions): Promise<void> {
    this.signalOf({}).throwIfAborted();
    const own = new LegacyClient(this.options);
    this.#listeners.push(own);
    const { capabilities } = await own.connect();
    const filter: ListenFilter = {};
    for (const list of LISTS) if (asked[`${list}ListChanged`]) filter[`${list}ListChanged`] = true;
    const uris = capabilities.resources?.subscribe ? [...new Set(asked.resourceSubscriptions)] : [];
    if (uris.length > 0) filter.resourceSubscriptions = uris;
    for (const uri of uris) await own.request('resources/subscribe', { uri });

    const method = 'notifications/subscriptions/acknowledged';
    const onOpen = (): void => options.onNotice?.({ method, params: { notifications: filter } });
    const onStreamEvent = ({ text }: { text: string }): void => {
      const notice = text && JSON.parse(text);
      const list = LISTS.find((each) => notice.method === `notifications/${each}/list_changed`);
      if (notice && (!list || filter[`${list}ListChanged`])) options.onNotice?.(notice);
    };
    try {
      await own.send({ verb: 'GET', signal: own.signalOf(options), onStreamEvent, onOpen }, {});
    } finally {
      for (const uri of uris) await own.request('resources/unsubscribe', { uri });
      await own.close();
    }
  }

  override async close(): Promise<void> {
    await Promise.all([super.close(), ...this.#listeners.map((each) => each.close())]);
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
}
