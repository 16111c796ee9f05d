import { inScope } from '../../core/call/binding.js';
import { SetMap } from '../../core/call/set-map.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { type Holder, LocalQuota, NOBODY } from '../../core/limits/quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { Refusal } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import type { StartedServer } from '../../core/server/extension.js';
import { groupOf } from './audience.js';
import type { EventEntry } from './event-entry.js';
import { cursorOf } from './event-log.js';
import type { EventRoster } from './event-roster.js';
import type { EnvelopeJob, EventStore, WebhookJob } from './runner.js';
import { nextDue, WebhookBatch } from './webhook-batch.js';
import { SEND_TIMEOUT_MS, type WebhookSender } from './webhook-sender.js';
import { holderOf, type WebhookStore } from './webhook-store.js';
import { verdictOn, verdictTimeoutOf } from './webhook-verdict.js';
import { isHeldByAnother, queueGroupOf, retryAt, watermarkOf, type Webhook } from './webhook.js';
import { EventErrorCode, unknownEvent } from './wire.js';

/** The subscriptions of one caller that a process serves at once. */
const PER_CALLER = 50;
const FAN_OUT_SIZE = 500;
/** Envelopes that found no slot come back at random within this time, and so not all at once. */
const POSTPONE_MS = 3000;

interface WorkerParts {
  readonly events: EntryList<EventEntry>;
  readonly roster: EventRoster;
  readonly runner: EventStore;
  readonly webhooks: WebhookStore;
  readonly sender: WebhookSender;
}

/**
 * Runs the jobs of webhooks. A `deliver` job holds no event: it tells its subscription to look at
 * the log. One job at a time has the subscription's lease, so a slow endpoint takes one slot
 * however many events wait for it. The others just end, because the holder looks again at its end.
 */
export class WebhookWorker {
  readonly #slots: LocalQuota;
  /** The subscriptions that wait for a slot, by the caller or tenant whose share is full. */
  readonly #waiting = new SetMap<string | undefined, string>();

  constructor(
    private readonly runtime: Pick<Runtime, 'limits' | 'log' | 'options' | 'budget' | 'usage'>,
    private readonly server: StartedServer,
    private readonly parts: WorkerParts,
  ) {
    this.#slots = new LocalQuota({
      limit: 'inFlight',
      unit: 'webhooks',
      max: parts.runner.concurrency,
      perCaller: PER_CALLER,
    });
  }

  /** A rejection means that the job must run again. */
  async run(job: WebhookJob, runId: string): Promise<void> {
    if (job.type === 'fan-out') return this.#fanOut(job.topic);
    if (job.type === 'envelope') return this.#sendEnvelope(job);
    // This replica's clock may be behind that of the one which chose `dueAt`.
    return this.#deliver(job.id, runId, Math.max(Date.now(), job.dueAt ?? 0));
  }

  async #fanOut(topic: string): Promise<void> {
    const ids = await this.parts.runner.index.members(topic);
    for (let first = 0; first < ids.length; first += FAN_OUT_SIZE) {
      const some = ids.slice(first, first + FAN_OUT_SIZE);
      await this.parts.runner.enqueue(
        some.map((id) => ({ type: 'deliver', id })),
        groupOf(topic),
      );
    }
  }

  async #deliver(id: string, runId: string, now: number): Promise<void> {
    const webhook = await this.parts.webhooks.read(id);
    if (!webhook || isHeldByAnother(webhook, runId)) return;
    const event = this.parts.events.get(webhook.event);
    if (!event) return this.#endIfRemoved(webhook, runId);
    const holder = holderOf(webhook);
    // A job that has the lease from an earlier run must take its turn, since no other job would.
    const hasLease = webhook.lease?.holder === runId;
    const dueAt = hasLease ? 0 : await nextDue(webhook, this.parts.runner.log);
    if (dueAt === undefined || dueAt > now) {
      await this.#wakeNext(holder);
      return this.#schedule(webhook, dueAt, now);
    }

    const { limits, budget, usage } = this.runtime;
    const full = this.#slots.take(1, holder);
    if (full && !hasLease) {
      this.#waiting.add(holder[full === 'caller' ? full : 'tenant'], id);
      // The next free slot wakes it. This job is for the case that this process ends before that.
      return this.#schedule(webhook, (Math.floor(now / limits.leaseMs) + 2) * limits.leaseMs, now);
    }
    if (full) this.#slots.count(1, holder);
    const account = new ByteAccount(budget, holder);
    const after = await this.#takeTurn(id, event, runId, account, now)
      .catch((error: unknown) => {
        if (!(error instanceof Refusal && error.details.limit)) throw error;
        // There was no room for its events, so it goes to the end of the line.
        usage.count(error);
        return this.parts.webhooks.change(id, ({ lease, ...stored }) =>
          lease?.holder === runId ? stored : undefined,
        );
      })
      .finally(() => {
        account.give();
        this.#slots.count(-1, holder);
      });
    await this.#wakeNext(holder);
    if (after) await this.#schedule(after, await nextDue(after, this.parts.runner.log), now);
  }

  async #wakeNext({ caller, tenant }: Holder): Promise<void> {
    for (const share of [caller, tenant]) {
      for (const id of this.#waiting.of(share)) {
        this.#waiting.delete(share, id);
        const next = await this.parts.webhooks.read(id);
        if (!next) continue;
        await this.#schedule(next, 0, 0);
        break;
      }
    }
  }

  /** Sends one batch under the lease, and gives the subscription as that leaves it. */
  async #takeTurn(
    id: string,
    event: EventEntry,
    holder: string,
    account: ByteAccount,
    now: number,
  ): Promise<Webhook | undefined> {
    const { runtime } = this;
    const { webhooks, runner, sender } = this.parts;
    const until = Date.now() + verdictTimeoutOf(event) + SEND_TIMEOUT_MS + runtime.limits.leaseMs;
    const webhook = await webhooks.lease(id, holder, until);
    const secrets = webhook && (await webhooks.secretsOf(webhook));
    if (!webhook || !secrets) return undefined;

    const scope = webhooks.scopeOf(id);
    const batch = new WebhookBatch(webhook, runtime.log);
    await batch.load(runner.log, account, now);
    const ending = await batch.judge((entry) =>
      inScope(scope, () => verdictOn(entry, event, secrets, this.server, runtime)),
    );
    // While the method ran, the subscription may have ended, or got another secret.
    const current = await webhooks.read(id);
    if (current?.salt !== webhook.salt) return undefined;
    if (ending) {
      const { revision = event.revision } = webhook;
      const mayFitElsewhere =
        ending.code === EventErrorCode.Unsupported && revision !== event.revision;
      if (mayFitElsewhere) await this.#leaveIfOffered(revision, event.key);
      await webhooks.end(current, ending);
      return undefined;
    }
    const fresh = current.sealed === webhook.sealed ? secrets : await webhooks.secretsOf(current);
    if (!fresh) return undefined;
    await batch.send(sender, fresh.destination);

    const { progress } = batch;
    if (batch.hasGap) {
      await webhooks.tell(current, { type: 'gap', cursor: cursorOf(watermarkOf(progress)) });
    }
    return webhooks.change(id, ({ lease, ...stored }) =>
      lease?.holder === holder && lease.until === until
        ? { ...stored, ...progress, hasGap: stored.hasGap || batch.hasGap || undefined }
        : undefined,
    );
  }

  async #endIfRemoved({ id, event }: Webhook, runId: string): Promise<void> {
    const { webhooks } = this.parts;
    await this.#leaveIfOffered(event, event);
    const webhook = await webhooks.lease(id, runId, Date.now() + this.runtime.limits.leaseMs);
    if (webhook) await webhooks.end(webhook, unknownEvent(event));
  }

  /** During a deploy, this throws, which leaves the job to a replica that can serve it. */
  async #leaveIfOffered(nameOrRevision: string, event: string): Promise<void> {
    if (!(await this.parts.roster.isOffered(nameOrRevision))) return;
    throw new Error(
      `This replica lacks ${quote(event)} as it was subscribed to, so a webhook waits for another.`,
    );
  }

  async #schedule(webhook: Webhook, dueAt: number | undefined, now: number): Promise<void> {
    if (dueAt === undefined) return;
    const job = {
      type: 'deliver',
      id: webhook.id,
      dueAt: dueAt > now ? dueAt : undefined,
    } as const;
    await this.parts.runner.enqueue([job], queueGroupOf(webhook));
  }

  async #sendEnvelope(job: EnvelopeJob): Promise<void> {
    const { id, webhookId, body, holder = NOBODY } = job;
    const destination = this.parts.webhooks.destinationOf(job);
    if (!destination) return;
    const queueAgain = (attempts: number, dueAt: number): Promise<void> =>
      this.parts.runner.enqueue([{ ...job, attempts, dueAt }], holder.tenant ?? holder.caller);
    const full = this.#slots.take(1, holder);
    if (full) return queueAgain(job.attempts, Date.now() + Math.ceil(Math.random() * POSTPONE_MS));
    const failure = await this.parts.sender
      .send(destination, { subscriptionId: id, webhookId, body: [Buffer.from(body)] })
      .finally(() => this.#slots.count(-1, holder));
    await this.#wakeNext(holder);
    if (!failure?.mayRetry) return;
    const attempts = job.attempts + 1;
    const dueAt = retryAt(attempts);
    if (dueAt !== undefined) return queueAgain(attempts, dueAt);
    this.runtime.log.warn(
      `Gave up on ${quote(webhookId)} for the webhook ${id} after ${attempts} attempts: ${failure.category}.`,
    );
  }
}
