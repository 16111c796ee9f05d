import type { Call } from '../../core/call/call.js';
import { type Capability, supports } from '../../core/protocol/client.js';
import { McpProtocolError } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';

const ID = 'io.modelcontextprotocol/events';

export const EVENTS: Capability = { name: ID, declared: { extensions: { [ID]: {} } } };

/** Receivers take no larger body. */
export const EVENT_BYTES = 256 * 1024;

/** What `ctx.method` says while an event is judged for a webhook. No client can send it. */
export const DELIVER_METHOD = 'events/deliver';

export const EventErrorCode = {
  NotFound: -32023,
  Forbidden: -32024,
  ResourceExhausted: -32025,
  Unsupported: -32026,
  CallbackEndpoint: -32027,
  ChatGptCallbackEndpoint: -32015,
} as const;

export type DeliveryMode = 'poll' | 'push' | 'webhook';

/** An event as every way of delivery carries it. */
export interface Occurrence {
  readonly eventId: string;
  readonly name: string;
  readonly timestamp: string;
  readonly data: unknown;
}

export function unknownEvent(name: string): McpProtocolError {
  const message = `Unknown event: ${quote(name)}.`;
  return new McpProtocolError(EventErrorCode.NotFound, message, { kind: 'event' });
}

export function forbidden(reason = 'Access revoked'): McpProtocolError {
  return new McpProtocolError(EventErrorCode.Forbidden, 'Forbidden', { reason });
}

export function isForbidden(error: unknown): boolean {
  return error instanceof McpProtocolError && error.code === EventErrorCode.Forbidden;
}

export function unsupportedMode(value: string): McpProtocolError {
  const message = `This server does not deliver the event by ${quote(value)}.`;
  const data = { feature: 'deliveryMode', value };
  return new McpProtocolError(EventErrorCode.Unsupported, message, data);
}

/** An error as the signals `error` and `terminated` carry it. */
export function errorJson({ code, message, data }: McpProtocolError): object {
  return { code, message, data };
}

/** ChatGPT speaks an earlier draft, with other ids and codes, and no `gap` or `terminated`. */
export type Dialect = 'specification' | 'chatgpt';

/**
 * A client of the specification need not declare the extension. ChatGPT never does, and shows itself
 * by its name, or by leaving out the `Mcp-Name` header that the specification requires.
 */
export function dialectOf({ negotiated: { client, version }, exchange }: Call): Dialect {
  if (supports(client, EVENTS)) return 'specification';
  const lacksName = version.era === 'modern' && exchange.headers && !exchange.headers['mcp-name'];
  return lacksName || /openai|chatgpt/i.test(client.name ?? '') ? 'chatgpt' : 'specification';
}
