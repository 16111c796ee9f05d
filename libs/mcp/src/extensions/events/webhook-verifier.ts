import { Records, type Store } from '../../core/backplane/store.js';
import { SingleFlight } from '../../core/call/single-flight.js';
import type { Holder } from '../../core/limits/quota.js';
import { SharedQuota } from '../../core/limits/shared-quota.js';
import { McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import type { Dialect } from './dialect.js';
import type { Destination, FailureCategory, WebhookSender } from './webhook-sender.js';
import { EventErrorCode } from './wire.js';

const VERIFIED_MS = 60 * 60_000;

/** Challenges that one host has not answered within a minute: from one caller, and from all. */
const UNANSWERED = { limit: 'verifications', unit: 'challenges', perCaller: 10, max: 200 };
const UNANSWERED_MS = 60_000;

/** Makes sure that an endpoint wants a caller's events, so that nobody can aim them at a victim. */
export class WebhookVerifier {
  readonly #verified: Records<object>;
  readonly #running = new SingleFlight<FailureCategory | undefined>();

  constructor(
    private readonly store: Store,
    private readonly sender: WebhookSender,
  ) {
    this.#verified = new Records(store, 'webhook-verified', () => VERIFIED_MS);
  }

  async verify(holder: Holder, to: Destination, id: string, dialect: Dialect): Promise<void> {
    const key = digest(JSON.stringify([holder.caller, to.url]));
    const reason = await this.#running.run(key, () => this.#challengeOnce(key, holder, to, id));
    if (!reason) return;
    throw new McpProtocolError(
      dialect.callbackErrorCode,
      'The callback was not verified. It must be at a public address, and echo the challenge.',
      { reason },
    );
  }

  async #challengeOnce(
    key: string,
    holder: Holder,
    to: Destination,
    id: string,
  ): Promise<FailureCategory | undefined> {
    if (await this.#verified.has(key)) return undefined;
    const host = new URL(to.url).hostname.replace(/\.$/, '');
    const quota = new SharedQuota(this.store, `challenges.${digest(host)}`, UNANSWERED);
    const member = randomId();
    await quota.acquireSlot(holder, member, UNANSWERED_MS).catch((error: unknown) => {
      if (!(error instanceof Refusal && error.details.limit)) throw error;
      const { limit, perCaller, max } = UNANSWERED;
      throw new McpProtocolError(
        EventErrorCode.ResourceExhausted,
        "The callback's host has left too many challenges unanswered. Try again in a minute.",
        { limit, max: error.details.limit === 'perCaller' ? perCaller : max },
      );
    });
    const failure = await this.sender.challenge(to, id);
    if (failure) return failure;
    await this.#verified.write(key, {});
    await quota.releaseSlot(holder, member);
    return undefined;
  }
}
