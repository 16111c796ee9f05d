import type { Call } from '../../core/call/call.js';
import { isObject } from '../../core/protocol/json.js';
import { digest } from '../../core/protocol/seal.js';

/** Whom an event may reach. A `subject` without a `tenant` is a caller who has no tenant. */
export type McpEventAudience =
  | { readonly tenant: string; readonly subject?: never }
  | { readonly subject: string; readonly tenant?: string }
  | 'everyone';

/** Who is subscribing, as far as is known. */
export interface Recipient {
  readonly subject?: string;
  readonly tenant?: string;
}

export function recipientOf({ login: { caller } }: Call): Recipient {
  return { subject: caller?.subject, tenant: caller?.tenant };
}

/**
 * The topic of one event for one audience. Logs, streams and webhooks are all found by topic, so an
 * event costs nothing for those outside its audience.
 */
export function topicOf(event: string, { subject, tenant }: Recipient): string {
  return JSON.stringify([event, tenant ?? null, subject ?? null]);
}

/** Whose turns in the queue, and whose part of the log, a topic takes: its tenant's or subject's. */
export function groupOf(topic: string): string {
  const [, tenant, subject]: (string | null)[] = JSON.parse(topic);
  return digest(JSON.stringify(tenant ?? [subject]));
}

/** The topics of all the audiences that a subscriber is in. */
export function topicsFor(event: string, { subject, tenant }: Recipient): string[] {
  const topics = [topicOf(event, {})];
  if (tenant !== undefined) topics.push(topicOf(event, { tenant }));
  if (subject !== undefined) topics.push(topicOf(event, { subject, tenant }));
  return topics;
}

/** A field that is missing by mistake must never widen the audience. */
export function readAudience(to: unknown): Recipient {
  if (to === 'everyone') return {};
  if (isObject(to)) {
    const { subject, tenant, ...others } = to;
    if (Object.keys(others).length === 0 && (tenant === undefined || isName(tenant))) {
      if (isName(subject)) return 'tenant' in to ? { subject, tenant } : { subject };
      if (!('subject' in to) && tenant !== undefined) return { tenant };
    }
  }
  throw new TypeError(
    '"to" must be { tenant }, { subject, tenant? } or "everyone", with strings that are not empty.',
  );
}

function isName(value: unknown): value is string {
  return typeof value === 'string' && value !== '';
}
