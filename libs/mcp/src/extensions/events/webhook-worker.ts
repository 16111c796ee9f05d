import { SetMap } from '../../core/call/set-map.js';
import { every } from '../../core/call/timers.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { type Holder, LocalQuota, NOBODY } from '../../core/limits/quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { Refusal } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import type { StartedServer } from '../../core/server/extension.js';
import type { JobEnd } from '../queue/queue.js';
import { groupOf, topicOf } from './audience.js';
import type { EventEntry } from './event-entry.js';
import { cursorOf } from './feed.js';
import type { EnvelopeJob, WebhookJob } from './runner.js';
import { MAX_RETRIES, verdictTimeoutOf, WebhookBatch } from './webhook-batch.js';
import { SEND_TIMEOUT_MS, type WebhookSender } from './webhook-sender.js';
import {
  holderOf,
  isHeldByAnother,
  watermarkOf,
  type Webhook,
  type WebhookStore,
} from './webhook-store.js';
import { EventErrorCode, unknownEvent } from './wire.js';

/** The subscriptions of one caller that a process serves at once. */
const PER_CALLER = 50;
const FAN_OUT_SIZE = 500;
/** Envelopes that found no slot come back at random within this time, and so not all at once. */
const POSTPONE_MS = 3000;

/** The topics under which the index keeps names and revisions. No event has such a topic. */
const OFFERED = JSON.stringify({ events: 'offered' });
const KNOWN = JSON.stringify({ events: 'known' });

/** An event that no replica has offered for this many leases is gone, and not just restarting. */
const GRACE_LEASES = 10;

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
    private readonly runtime: Runtime,
    private readonly server: StartedServer,
    private readonly events: EntryList<EventEntry>,
    private readonly webhooks: WebhookStore,
    private readonly sender: WebhookSender,
  ) {
    const shares = { max: webhooks.runner.concurrency, perCaller: PER_CALLER };
    this.#slots = new LocalQuota({ limit: 'inFlight', unit: 'webhooks', ...shares });
  }

  async run(job: WebhookJob, runId: string): Promise<JobEnd> {
    try {
      if (job.type === 'fan-out') await this.#fanOut(job.topic);
      else if (job.type === 'envelope') await this.#sendEnvelope(job);
      // This replica's clock may be behind that of the one which chose `dueAt`.
      else await this.#deliver(job.id, runId, Math.max(Date.now(), job.dueAt ?? 0));
      return 'done';
    } catch (error) {
      this.webhooks.work.report(error);
      return 'later';
    }
  }

  /**
   * Keeps telling the other replicas which events this one offers. A replica that lacks an event, or
   * a revision of one, can't tell by itself whether a deploy has removed it or is adding it.
   * It never rejects, because a server starts while its store is down.
   */
  announceEvents(until: AbortSignal): Promise<void> {
    const { leaseMs, report } = this.webhooks.work;
    const timer = every(leaseMs, () => void this.#announce().catch(report)).unref();
    until.addEventListener('abort', () => clearInterval(timer));
    return this.#announce().catch(report);
  }

  async #announce(): Promise<void> {
    const { runner, work } = this.webhooks;
    const { log } = runner;
    const graceMs = GRACE_LEASES * work.leaseMs;
    const announcing = [...this.events.values()].flatMap(({ key, revision }) => [
      log.addMember([OFFERED], key, graceMs),
      log.addMember([OFFERED], revision, graceMs),
      // A name stays known for as long as a webhook to it can last.
      log.addMember([KNOWN], key, graceMs + work.retainMs),
    ]);
    await Promise.all(announcing);
    // Nothing emits an event that is gone, so its webhooks are woken here, and their jobs end them.
    const known = await log.members(KNOWN);
    const offered = await log.members(OFFERED);
    for (const name of known.filter((each) => !offered.includes(each))) {
      await this.#fanOut(topicOf(name, {}));
      await log.removeMember([KNOWN], name);
    }
  }

  async #fanOut(topic: string): Promise<void> {
    const ids = await this.webhooks.runner.log.members(topic);
    const jobs = ids.map((id): WebhookJob => ({ type: 'deliver', id }));
    for (let first = 0; first < jobs.length; first += FAN_OUT_SIZE) {
      await this.webhooks.enqueue(jobs.slice(first, first + FAN_OUT_SIZE), groupOf(topic));
    }
  }

  async #deliver(id: string, runId: string, now: number): Promise<void> {
    const { webhooks } = this;
    const { limits, budget, usage } = this.runtime;
    const webhook = await webhooks.read(id);
    if (!webhook || isHeldByAnother(webhook, runId)) return;
    const event = this.events.get(webhook.event);
    if (!event) return this.#endIfRemoved(webhook, runId);
    const holder = holderOf(webhook);
    // A job that has the lease from an earlier run must take its turn, since no other job would.
    const hasLease = webhook.lease?.holder === runId;
    if (!hasLease && !(await this.#isDueElseSchedule(webhook, now))) return this.#wakeNext(holder);

    const full = this.#slots.take(1, holder);
    if (full && !hasLease) {
      this.#waiting.add(holder[full === 'caller' ? full : 'tenant'], id);
      // The next free slot wakes it. This job is for the case that this process ends before that.
      return webhooks.wake(webhook, (Math.floor(now / limits.leaseMs) + 2) * limits.leaseMs);
    }
    if (full) this.#slots.count(1, holder);
    const account = new ByteAccount(budget, holder);
    const after = await this.#takeTurn(id, event, runId, account, now)
      .catch((error: unknown) => {
        if (!(error instanceof Refusal && error.details.limit)) throw error;
        // There was no room for its events, so it goes to the end of the line.
        usage.count(error);
        return webhooks.change(id, ({ lease, ...stored }) =>
          lease?.holder === runId ? stored : undefined,
        );
      })
      .finally(() => {
        account.give();
        this.#slots.count(-1, holder);
      });
    await this.#wakeNext(holder);
    if (after && (await this.#isDueElseSchedule(after, now))) await webhooks.wake(after);
  }

  /** Whether a subscription has something to send now. If it has a later retry, that gets a job. */
  async #isDueElseSchedule(webhook: Webhook, now: number): Promise<boolean> {
    const { position, retries } = webhook;
    if (retries.length < MAX_RETRIES) {
      const page = await this.webhooks.peek(webhook, { after: position });
      if (page.hasMore || page.truncated) return true;
    }
    const dueAt = Math.min(...retries.map((retry) => retry.dueAt));
    if (dueAt > now && dueAt < Infinity) await this.webhooks.wake(webhook, dueAt);
    return dueAt <= now;
  }

  async #wakeNext({ caller, tenant }: Holder): Promise<void> {
    for (const share of [caller, tenant]) {
      for (const id of this.#waiting.of(share)) {
        this.#waiting.delete(share, id);
        const next = await this.webhooks.read(id);
        if (!next) continue;
        await this.webhooks.wake(next);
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
    const { runtime, webhooks } = this;
    const until = Date.now() + verdictTimeoutOf(event) + SEND_TIMEOUT_MS + runtime.limits.leaseMs;
    const webhook = await webhooks.lease(id, holder, until);
    const secrets = webhook && (await webhooks.secretsOf(webhook));
    if (!webhook || !secrets) return undefined;

    const batch = new WebhookBatch(webhook, runtime, webhooks, this.sender);
    await batch.load(account, now);
    const ending = await batch.judge(event, secrets, this.server);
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
    await batch.send(fresh.destination);

    const { position, retries, status } = webhook;
    const cursor = cursorOf(watermarkOf(position, retries));
    if (batch.hasGap) await webhooks.tell(current, { type: 'gap', cursor });
    return webhooks.change(id, ({ lease, hasGap, ...stored }) =>
      lease?.holder === holder && lease.until === until
        ? { ...stored, position, retries, status, hasGap: hasGap || batch.hasGap || undefined }
        : undefined,
    );
  }

  async #endIfRemoved({ id, event }: Webhook, runId: string): Promise<void> {
    const { webhooks } = this;
    await this.#leaveIfOffered(event, event);
    const webhook = await webhooks.lease(id, runId, Date.now() + this.runtime.limits.leaseMs);
    if (webhook) await webhooks.end(webhook, unknownEvent(event));
  }

  /** During a deploy, this throws, which leaves the job to a replica that can serve it. */
  async #leaveIfOffered(nameOrRevision: string, event: string): Promise<void> {
    if (!(await this.webhooks.runner.log.members(OFFERED)).includes(nameOrRevision)) return;
    throw new Error(
      `This replica lacks ${quote(event)} as it was subscribed to, so a webhook waits for another.`,
    );
  }

  async #sendEnvelope(job: EnvelopeJob): Promise<void> {
    const { id, webhookId, body, holder = NOBODY } = job;
    const destination = this.webhooks.destinationOf(job);
    if (!destination) return;
    const queueAgain = (attempts: number, dueAt: number): Promise<void> =>
      this.webhooks.enqueue([{ ...job, attempts, dueAt }], holder.tenant ?? holder.caller);
    const full = this.#slots.take(1, holder);
    if (full) return queueAgain(job.attempts, Date.now() + Math.ceil(Math.random() * POSTPONE_MS));
    const failure = await this.sender
      .send(destination, { subscriptionId: id, webhookId, body: [Buffer.from(body)] })
      .finally(() => this.#slots.count(-1, holder));
    await this.#wakeNext(holder);
    if (!failure?.mayRetry) return;
    const attempts = job.attempts + 1;
    const dueAt = this.sender.retryAt(attempts, webhookId, id, failure.category);
    if (dueAt !== undefined) await queueAgain(attempts, dueAt);
  }
}
