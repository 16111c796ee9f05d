import type { Call } from '../../core/call/call.js';
import { hasTenantField } from '../../core/call/caller.js';
import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { digest } from '../../core/protocol/seal.js';
import type { EventLog } from './runner.js';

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
export function isAudience(to: unknown): boolean {
  if (!isObject(to)) return to === 'everyone';
  const { subject, tenant, ...others } = to;
  if (Object.keys(others).length > 0) return false;
  if (!('subject' in to)) return is.name.test(tenant);
  return is.name.test(subject) && (tenant === undefined || is.name.test(tenant));
}

/** No event has this topic. Its members are the kinds of subscriber that the server has had. */
const SUBSCRIBERS = JSON.stringify({ subscribers: true });
const EVER_MS = 365 * 24 * 60 * 60_000;
/** A deploy may have given callers a tenant, so older subscribers are no reason to refuse. */
const LATELY_MS = 60 * 60_000;
const RENEW_MS = 60_000;

const MISMATCHES = {
  'with a tenant':
    '"to" names a tenant, but no subscriber has one, so it would reach nobody. Have the verifier ' +
    'or "callerOf" give each caller a "tenant", which may be undefined for some, or write ' +
    '"to: { subject }" or "everyone".',
  'without a tenant':
    '"to: { subject }" reaches only a caller who has no tenant, and every subscriber has one. ' +
    'Write "to: { subject, tenant }", also where that tenant may be undefined.',
};

type Kind = keyof typeof MISMATCHES;

/**
 * Refuses an `emit` whose audience disagrees with the app's login on whether there are tenants. What
 * subscribers show of that login is kept in the log's index, because the process that emits may
 * serve none of them.
 */
export class TenantCheck {
  /** When this process last noted each kind of subscriber, or read that there has been one. */
  readonly #notedAt = new Map<Kind, number>();

  constructor(
    private readonly log: EventLog,
    private readonly report: (error: unknown) => void,
  ) {}

  subscribed({ login, exchange, hooks }: Call): void {
    // An anonymous caller says nothing of the app's users.
    if (!login.caller) return;
    if (login.caller.tenant !== undefined) return this.#note('with a tenant');
    this.#note('without a tenant');
    // An empty field, as an administrator may have, shows that other users have a tenant.
    if (hasTenantField(exchange.principal, login.request, hooks.callerOf))
      this.#note('with a tenant');
  }

  /** `mayGiveTenants` is false if the app's set-up shows that no login can. */
  async check(to: Recipient, mayGiveTenants: boolean): Promise<void> {
    const mayMiss = to.tenant !== undefined || (to.subject !== undefined && !('tenant' in to));
    const kind = to.tenant === undefined ? 'without a tenant' : 'with a tenant';
    if (!mayMiss || this.#notedAt.has(kind)) return;
    const seen = await this.log.members(SUBSCRIBERS);
    if (seen.includes(kind)) return void this.#notedAt.set(kind, 0);
    const isImpossible = to.tenant !== undefined && !mayGiveTenants;
    if (isImpossible || seen.includes('lately')) throw new Error(MISMATCHES[kind]);
  }

  #note(kind: Kind): void {
    if (Date.now() < (this.#notedAt.get(kind) ?? 0) + RENEW_MS) return;
    this.#notedAt.set(kind, Date.now());
    this.log
      .addMember([SUBSCRIBERS], kind, EVER_MS)
      .then(() => this.log.addMember([SUBSCRIBERS], 'lately', LATELY_MS))
      .catch(this.report);
  }
}
