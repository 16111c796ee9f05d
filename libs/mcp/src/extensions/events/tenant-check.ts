import { type Log, warnOnce } from '../../core/call/log.js';
import type { Recipient } from './audience.js';
import type { EventWork, WebhookIndex } from './runner.js';

const CHECK_INTERVAL_MS = 60_000;

/** No event has this topic. Its members are the kinds of subscriber that the server has had. */
const SUBSCRIBERS_TOPIC = JSON.stringify({ subscribers: true });

const MISMATCHES = {
  'with a tenant':
    '"to" names a tenant, but no subscriber has one, so it would reach nobody. Have the verifier ' +
    'or "callerOf" give each caller a tenant, or write "to: { subject }" or "everyone".',
  'without a tenant':
    '"to: { subject }" reaches only a caller who has no tenant, and every subscriber has one. ' +
    'Write "to: { subject, tenant }", also where that tenant may be undefined.',
};

type Kind = keyof typeof MISMATCHES;

/**
 * Refuses an `emit` to a tenant where nobody logs in. It only warns of one that disagrees with the
 * subscribers so far on whether there are tenants, since the next may be of the other kind. What it
 * has seen is kept in the index, because the process that emits may serve no subscriber.
 */
export class TenantCheck {
  /** Until when a kind of subscriber is known to be in the index. */
  readonly #notedUntil = new Map<Kind, number>();
  /** Until when an audience of a kind passes with no look at the index. */
  readonly #passesUntil = new Map<Kind, number>();

  constructor(
    private readonly index: WebhookIndex,
    private readonly work: Pick<EventWork, 'retainMs' | 'report'>,
    private readonly log: Log,
  ) {}

  subscribed({ subject, tenant }: Recipient): void {
    const kind = kindOf(tenant);
    // An anonymous caller says nothing of the app's users.
    if (subject === undefined || isAhead(this.#notedUntil.get(kind))) return;
    const { retainMs, report } = this.work;
    this.#notedUntil.set(kind, Date.now() + retainMs / 2);
    this.#passesUntil.clear();
    this.index.add([SUBSCRIBERS_TOPIC], kind, retainMs).catch((error: unknown) => {
      this.#notedUntil.delete(kind);
      report(error);
    });
  }

  /** `hasLogin` says whether anything may tell who subscribes to the event. */
  async check(to: Recipient, hasLogin: boolean): Promise<void> {
    const { subject, tenant } = to;
    const kind = kindOf(tenant);
    const mayMiss = tenant !== undefined || (subject !== undefined && !('tenant' in to));
    if (!mayMiss || isAhead(this.#notedUntil.get(kind))) return;
    if (hasLogin && isAhead(this.#passesUntil.get(kind))) return;
    const seen = await this.index.members(SUBSCRIBERS_TOPIC);
    if (!seen.includes(kind)) {
      if (!hasLogin && tenant !== undefined) throw new Error(MISMATCHES[kind]);
      if (seen.length > 0) warnOnce(this.log, `emit: ${MISMATCHES[kind]}`);
    }
    this.#passesUntil.set(kind, Date.now() + CHECK_INTERVAL_MS);
  }
}

function kindOf(tenant: string | undefined): Kind {
  return tenant === undefined ? 'without a tenant' : 'with a tenant';
}

function isAhead(time = 0): boolean {
  return Date.now() < time;
}
