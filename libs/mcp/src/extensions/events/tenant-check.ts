import { type Log, warnOnce } from '../../core/call/log.js';
import type { Recipient } from './audience.js';

const REMEDY =
  'Have the verifier or "callerOf" give each caller a tenant, or write "to: { subject }" or "everyone".';

/**
 * Refuses an `emit` to a tenant that no subscriber can have. It only warns of one that disagrees with
 * the subscribers so far, since the next may be of the other kind.
 */
export class TenantCheck {
  #hasSeenTenant = false;
  #hasSeenNone = false;

  constructor(private readonly log: Log) {}

  subscribed({ subject, tenant }: Recipient): void {
    if (tenant !== undefined) this.#hasSeenTenant = true;
    else if (subject !== undefined) this.#hasSeenNone = true;
  }

  /** `hasLogin` says whether anything may tell who subscribes to the event. */
  check(to: Recipient, hasLogin: boolean): void {
    if (to.tenant !== undefined && !this.#hasSeenTenant) {
      if (!hasLogin) {
        throw new Error(
          `"to" names a tenant, but nobody logs in, so no subscriber has one. ${REMEDY}`,
        );
      }
      if (this.#hasSeenNone)
        warnOnce(
          this.log,
          `emit: "to" names a tenant, but so far no subscriber has one. ${REMEDY}`,
        );
    } else if (to.subject !== undefined && !('tenant' in to) && this.#hasSeenTenant) {
      warnOnce(
        this.log,
        'emit: "to: { subject }" reaches only a caller who has no tenant, and subscribers have one. ' +
          'Write "to: { subject, tenant }", also where that tenant may be undefined.',
      );
    }
  }
}
