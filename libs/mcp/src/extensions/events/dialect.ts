import type { Call } from '../../core/call/call.js';
import { type McpClient, supports } from '../../core/protocol/client.js';
import { digest } from '../../core/protocol/seal.js';
import { EventErrorCode, EVENTS } from './wire.js';

/** All that differs between the extension's specification and ChatGPT's use of its draft. */
export interface Dialect {
  /** What a server advertises for such clients. Both are advertised, since they ask first. */
  readonly capability: { readonly [name: string]: object };
  readonly callbackErrorCode: number;
  /** Whether it takes the envelopes `gap` and `terminated`. */
  readonly takesEnvelopes: boolean;
  readonly mayUnsubscribeTwice: boolean;
  /** `messageId` is the same for each attempt at one event on one subscription. */
  idsOf(eventId: string, messageId: string): { eventId: string; webhookId: string };
}

export type DialectName = 'specification' | 'chatgpt';

const HEADER_SAFE = /^[\x21-\x7e]+$/;

export const DIALECTS: Readonly<Record<DialectName, Dialect>> = {
  specification: {
    capability: { extensions: { [EVENTS.name]: {} } },
    callbackErrorCode: EventErrorCode.CallbackEndpoint,
    takesEnvelopes: true,
    mayUnsubscribeTwice: false,
    idsOf: (eventId, webhookId) => ({ eventId, webhookId }),
  },
  chatgpt: {
    capability: { events: {} },
    callbackErrorCode: -32015,
    takesEnvelopes: false,
    mayUnsubscribeTwice: true,
    idsOf(given) {
      const eventId = HEADER_SAFE.test(given) ? given : `evt_${digest(given)}`;
      return { eventId, webhookId: eventId };
    },
  },
};

export function declaresEvents(client: McpClient): boolean {
  return supports(client, EVENTS);
}

/**
 * A client of the specification need not declare the extension. ChatGPT never does, and shows itself
 * by its name, or by leaving out the `Mcp-Name` header that the specification requires.
 */
export function dialectOf({ negotiated: { client, version }, exchange }: Call): DialectName {
  if (declaresEvents(client)) return 'specification';
  const lacksName = version.era === 'modern' && exchange.headers && !exchange.headers['mcp-name'];
  return lacksName || /openai|chatgpt/i.test(client.name ?? '') ? 'chatgpt' : 'specification';
}
