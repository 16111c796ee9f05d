import type { Call } from '../../core/call/call.js';
import { hasTenantField } from '../../core/call/caller.js';
import type { Recipient } from './audience.js';
import type { EventLog } from './runner.js';

/** No event has these topics. Their members are the kinds of subscriber that the server has had. */
const EVER = JSON.stringify({ subscribers: true });
const LATELY = JSON.stringify({ subscribers: 'lately' });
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
    if ((await this.log.members(EVER)).includes(kind)) return void this.#notedAt.set(kind, 0);
    const isImpossible = to.tenant !== undefined && !mayGiveTenants;
    if (isImpossible || (await this.log.countMembers(LATELY)) > 0)
      throw new Error(MISMATCHES[kind]);
  }

  #note(kind: Kind): void {
    if (Date.now() < (this.#notedAt.get(kind) ?? 0) + RENEW_MS) return;
    this.#notedAt.set(kind, Date.now());
    this.log
      .addMember([EVER], kind, EVER_MS)
      .then(() => this.log.addMember([LATELY], kind, LATELY_MS))
      .catch(this.report);
  }
}
