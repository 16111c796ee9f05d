import { Meta } from '../../core/protocol/client.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { MODERN } from '../../core/protocol/versions.js';
import { type CallOptions, Client } from './client.js';
import { Code, McpTestError, PendingRequest } from './request.js';

/** A client of the modern era, in which a request stands alone and is cancelled by dropping it. */
export class ModernClient extends Client {
  #listed: { name: string; inputSchema: JsonObject }[] = [];

  async request<Result>(
    method: string,
    params: JsonObject,
    options: CallOptions = {},
  ): Promise<Result> {
    const name = String(params.name);
    const known = this.options.schemaOf?.(method, name);
    const post = (): Promise<Result> => {
      const schema = known ?? this.#listed.find((tool) => tool.name === name)?.inputSchema;
      return this.#post(method, params, schema, options);
    };
    try {
      return await post();
    } catch (error) {
      const isMismatch = error instanceof McpTestError && error.code === Code.HeaderMismatch;
      if (!isMismatch || method !== 'tools/call' || known) throw error;
      // The specification has a client list the tools after this error, and try again.
      this.#listed = await this.list('tools/list', 'tools');
      return post();
    }
  }

  async #post<Result>(
    method: string,
    params: JsonObject,
    schema: JsonObject | undefined,
    options: CallOptions,
  ): Promise<Result> {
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
