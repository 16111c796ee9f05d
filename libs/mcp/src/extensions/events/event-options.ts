import { isDate } from 'node:util/types';
import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { PRIVATE_ORIGINS_RULE } from '../../outbound/private-origins.js';
import { type McpEventAudience, readAudience, type Recipient } from './audience.js';
import type { McpEventRunner } from './runner.js';

/** The module's option `events`. */
export interface McpEventsOptions {
  /** How long an event can be replayed, and so the longest life of a webhook. Default: 24 hours. */
  retainMs?: number;
  /** HTTPS origins of callbacks that may be at a private address. Default: none. */
  privateCallbacks?: readonly string[];
  /** What keeps and delivers events, such as `bullmqEvents({ connection })`. Default: in process. */
  runner?: McpEventRunner;
}

/** Options of `McpServer.emit`. */
export interface McpEmitOptions {
  to: McpEventAudience;
  /** The `eventId`, by which clients drop duplicates. Default: a random one. */
  id?: string;
  /** The event's `timestamp`. It changes neither its order nor how long it is kept. Default: now. */
  occurredAt?: Date;
}

const MAX_ID_LENGTH = 256;

const EMIT_RULES: is.OptionRules<McpEmitOptions> = {
  to: is.either(is.object, is.text),
  id: is.rule(
    `a string of 1 to ${MAX_ID_LENGTH} characters`,
    (value) => typeof value === 'string' && value !== '' && value.length <= MAX_ID_LENGTH,
  ),
  occurredAt: is.rule('a valid Date', (value) => isDate(value) && !Number.isNaN(value.getTime())),
};

/** An unknown option is refused, because a `tenant` beside `to` would narrow nothing. */
export function readEmitOptions(
  options: McpEmitOptions,
): Omit<McpEmitOptions, 'to'> & { to: Recipient } {
  const to = readAudience(options?.to);
  is.checkOptions(options, EMIT_RULES);
  return { ...options, to };
}

export const EVENTS_RULE = is.shape<McpEventsOptions>({
  retainMs: is.integerFrom(1000),
  privateCallbacks: PRIVATE_ORIGINS_RULE,
  runner: is.rule(
    'what bullmqEvents({ connection }) returns',
    (value) => isObject(value) && typeof value.start === 'function' && value.keeps === 'events',
  ),
});
