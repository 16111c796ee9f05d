import type { Call } from '../../core/call/call.js';
import { type Capability, supports } from '../../core/protocol/client.js';
import { McpProtocolError } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import type { NameParams } from '../../core/protocol/mirrored-headers.js';
import { digest } from '../../core/protocol/seal.js';

const ID = 'io.modelcontextprotocol/events';

export const EVENTS: Capability = { name: ID, declared: { extensions: { [ID]: {} } } };

/** Receivers take no larger body. */
export const EVENT_BYTES = 256 * 1024;

/** What `ctx.method` says while an event is judged for a webhook. No client can send it. */
export const DELIVER_METHOD = 'events/deliver';

export const EVENT_NAME_PARAMS: NameParams = new Map(
  ['events/poll', 'events/stream', 'events/subscribe', 'events/unsubscribe', DELIVER_METHOD].map(
    (method) => [method, 'name'],
  ),
);

export const EventErrorCode = {
  NotFound: -32023,
  Forbidden: -32024,
  ResourceExhausted: -32025,
  Unsupported: -32026,
  CallbackEndpoint: -32027,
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

export function forbidden(reason: string): McpProtocolError {
  return new McpProtocolError(EventErrorCode.Forbidden, 'Forbidden', { reason });
}

export function isForbidden(
  error: unknown,
): error is McpProtocolError & { code: typeof EventErrorCode.Forbidden } {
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

export type DialectName = 'specification' | 'chatgpt';

/** All that differs between the extension's specification and ChatGPT's use of its draft. */
interface Dialect {
  readonly callbackErrorCode: number;
  /** Whether it takes the envelopes `gap` and `terminated`. */
  readonly takesEnvelopes: boolean;
  readonly mayUnsubscribeTwice: boolean;
  /** `messageId` is the same for each attempt at one event on one subscription. */
  idsOf(eventId: string, messageId: string): { eventId: string; webhookId: string };
}

const HEADER_SAFE = /^[\x21-\x7e]+$/;

export const DIALECTS: Readonly<Record<DialectName, Dialect>> = {
  specification: {
    callbackErrorCode: EventErrorCode.CallbackEndpoint,
    takesEnvelopes: true,
    mayUnsubscribeTwice: false,
    idsOf: (eventId, webhookId) => ({ eventId, webhookId }),
  },
  chatgpt: {
    callbackErrorCode: -32015,
    takesEnvelopes: false,
    mayUnsubscribeTwice: true,
    idsOf(given) {
      const eventId = HEADER_SAFE.test(given) ? given : `evt_${digest(given)}`;
      return { eventId, webhookId: eventId };
    },
  },
};

/**
 * A client of the specification need not declare the extension. ChatGPT never does, and shows itself
 * by its name, or by leaving out the `Mcp-Name` header that the specification requires.
 */
export function dialectOf({ negotiated: { client, version }, exchange }: Call): DialectName {
  if (supports(client, EVENTS)) return 'specification';
  const lacksName = version.era === 'modern' && exchange.headers && !exchange.headers['mcp-name'];
  return lacksName || /openai|chatgpt/i.test(client.name ?? '') ? 'chatgpt' : 'specification';
}
