import { Interruption } from '../../core/call/failure.js';
import { EMPTY, type MethodResult } from '../../core/call/plan.js';
import { BackgroundCall, STILL_HAS_ACCESS } from '../../core/call/requester.js';
import { SetMap } from '../../core/call/set-map.js';
import type { McpOutcome } from '../../core/call/telemetry.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { type Holder, LocalQuota, NOBODY } from '../../core/limits/quota.js';
import { orProtocolError, planFor } from '../../core/methods/run-handler.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { ErrorCode, McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import type { StartedServer } from '../../core/server/extension.js';
import type { JobEnd } from '../queue/queue.js';
import { type EventEntry, groupOf, topicOf, topicsFor } from './event-entry.js';
import { cursorOf, filterFor, LogReader } from './feed.js';
import type { EnvelopeJob, LogEntry, WebhookJob } from './runner.js';
import { bodyOf, messageOf, SEND_TIMEOUT_MS } from './webhook-sender.js';
import type { Destination, WebhookSender } from './webhook-sender.js';
import { holderOf, isHeldByAnother, watermarkOf } from './webhook-store.js';
import type { Webhook, WebhookSecrets, WebhookStore } from './webhook-store.js';
import { DELIVER_METHOD, EventErrorCode, forbidden, isForbidden, unknownEvent } from './wire.js';

/** The subscriptions of one caller that a process serves at once. */
const PER_CALLER = 50;
const FAN_OUT_SIZE = 500;
/** Envelopes that found no slot come back at random within this time, and so not all at once. */
const POSTPONE_MS = 3000;

/** The events of one subscription that are sent at once. */
const BATCH_SIZE = 20;
/** With this many events to retry, newer ones wait in the log. */
const MAX_RETRIES = 100;
/** What a delivery holds beside its event: a call of the method, a request and a TLS connection. */
const DELIVERY_BYTES = 16 * 1024;

/** The subscription's other events wait for the method, so by default it gets less than a call. */
const VERDICT_MS = 10_000;
const NO_VERDICT = { code: ErrorCode.InternalError, message: 'The method gave no verdict.' };

/** Under this topic, the index has the names and revisions of the events that replicas offer. */
const OFFERED = JSON.stringify({ events: 'offered' });
/** Under this topic, the index has the events that were offered while a webhook can last. */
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
    readonly runtime: Runtime,
    readonly server: StartedServer,
    private readonly events: EntryList<EventEntry>,
    readonly webhooks: WebhookStore,
    readonly sender: WebhookSender,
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
   * Tells the other replicas which events this one offers. A replica that lacks an event, or a revision
   * of one, can't tell by itself whether a deploy has removed it or is adding it.
   */
  async announce(): Promise<void> {
    const { log } = this.webhooks.runner;
    const graceMs = GRACE_LEASES * this.runtime.limits.leaseMs;
    const announcing = this.events.values().flatMap(({ key, revision }) => [
      log.addMember([OFFERED], key, graceMs),
      log.addMember([OFFERED], revision, graceMs),
      // A name stays known for as long as a webhook to it can last.
      log.addMember([KNOWN], key, graceMs + this.webhooks.work.retainMs),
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
    if (!event) {
      await this.#leaveIfOffered(webhook.event, webhook.event);
      const leased = await webhooks.lease(id, runId, Date.now() + limits.leaseMs);
      return leased && webhooks.end(leased, unknownEvent(webhook.event));
    }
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
    const turnMs = (event.timeoutMs ?? VERDICT_MS) + SEND_TIMEOUT_MS;
    const until = Date.now() + turnMs + runtime.limits.leaseMs;
    const webhook = await webhooks.lease(id, holder, until);
    const secrets = webhook && (await webhooks.secretsOf(webhook));
    if (!webhook || !secrets) return undefined;

    const batch = new Batch(webhook, this);
    await batch.load(account, now);
    const ending = await batch.judge(event, secrets);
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
    const { failure, mayRetry } = await this.sender
      .send(destination, { subscriptionId: id, webhookId, body: [Buffer.from(body)] })
      .finally(() => this.#slots.count(-1, holder));
    await this.#wakeNext(holder);
    if (!failure || !mayRetry) return;
    const attempts = job.attempts + 1;
    const dueAt = this.sender.retryAt(attempts, webhookId, id, failure);
    if (dueAt !== undefined) await queueAgain(attempts, dueAt);
  }
}

/** `attempts` counts those before this one. */
interface Delivery {
  readonly entry: LogEntry;
  readonly attempts: number;
}

/** One turn of a subscription: the retries that are due, and then new events. It moves `webhook` on. */
class Batch {
  /** Whether an event was lost or given up. */
  hasGap = false;
  #deliveries: Delivery[] = [];

  constructor(
    private readonly webhook: Webhook,
    private readonly worker: WebhookWorker,
  ) {}

  /** Waits for room in the byte account, and rejects if there is none. */
  async load(account: ByteAccount, now: number): Promise<void> {
    const { id, event, recipient, retries } = this.webhook;
    const { runtime, webhooks } = this.worker;
    const reader = new LogReader(webhooks.runner.log, topicsFor(event, recipient), account);
    const due = retries.filter(({ dueAt }) => dueAt <= now).slice(0, BATCH_SIZE);
    for (const retry of due) {
      const { entries, hasMore } = await reader.read({ after: retry.position - 1 }, 1);
      const [entry] = entries;
      // The page is full, so the other retries wait for the next turn.
      if (!entry && hasMore) break;
      this.webhook.retries = this.webhook.retries.filter((each) => each !== retry);
      if (entry?.position !== retry.position) this.hasGap = true;
      else this.#deliveries.push({ entry, attempts: retry.attempts });
    }
    const room = Math.min(BATCH_SIZE - due.length, MAX_RETRIES - retries.length);
    if (room > 0) {
      const page = await reader.read({ after: this.webhook.position }, room);
      this.#deliveries.push(...page.entries.map((entry) => ({ entry, attempts: 0 })));
      this.webhook.position = page.end;
      this.hasGap ||= page.truncated;
    }
    await reader.settle(this.#deliveries.length * DELIVERY_BYTES);
    if (this.hasGap)
      runtime.log.warn(`The webhook ${id} is behind the log, and may have lost events.`);
  }

  /**
   * Keeps the events that the event's method accepts. It runs in the background, as the caller who
   * last refreshed the subscription. Gives the error, if one ends the subscription.
   */
  async judge(event: EventEntry, secrets: WebhookSecrets): Promise<McpProtocolError | undefined> {
    const { args, requester } = secrets;
    const { runtime, webhooks, server } = this.worker;
    const message = { method: DELIVER_METHOD, params: { name: event.key, arguments: args } };
    const original = webhooks.requesters.get(this.webhook.id);
    let ending: McpProtocolError | undefined;
    const judgeOne = (delivery: Delivery): Promise<McpOutcome> => {
      const call = new BackgroundCall(message, requester, server.hooks, original);
      const plan = planFor(event, { body: args }, async (invocation) => {
        await checkAccess(call, runtime);
        const use = { call, event, invocation, args };
        const filter = await filterFor(use, runtime).catch(asChangedSchema);
        return (await filter(delivery.entry)) ? EMPTY : undefined;
      });
      const timed = { ...plan, timeoutMs: event.timeoutMs ?? VERDICT_MS };
      const succeeded = (verdict: MethodResult | undefined): McpOutcome => verdict ?? {};
      const failed = (error: unknown): McpOutcome => {
        if (error instanceof Interruption)
          call.report(`${event.declaredAt} gave no verdict`, error);
        const known = error instanceof McpProtocolError ? error : undefined;
        if (isForbidden(known) || known?.code === EventErrorCode.Unsupported) ending ??= known;
        else this.#retry(delivery, 'its method failed');
        return { error: known ?? NO_VERDICT };
      };
      return server.dispatcher.runInBackground(call, timed, { succeeded, failed });
    };
    const all = await Promise.all(this.#deliveries.map(judgeOne));
    this.#deliveries = this.#deliveries.filter((_delivery, index) => all[index]?.result);
    return ending;
  }

  async send(to: Destination): Promise<void> {
    const { webhook } = this;
    const { sender } = this.worker;
    const open = [...this.#deliveries.map(({ entry }) => entry), ...webhook.retries];
    const sending = this.#deliveries.map(async (delivery) => {
      const { entry } = delivery;
      // An event's cursor may cover the event itself, but no other that is still open.
      const others = open.filter((each) => each !== entry);
      const cursor = cursorOf(watermarkOf(entry.position, others));
      const { failure, mayRetry } = await sender.send(to, messageOf(webhook, entry, cursor));
      const now = new Date().toISOString();
      webhook.status = failure
        ? { failedSince: now, ...webhook.status, lastError: failure }
        : { lastDeliveryAt: now, lastError: null };
      if (failure && mayRetry) this.#retry(delivery, failure);
    });
    await Promise.all(sending);
  }

  /** The specification bounds the attempts, so after the last one the subscriber is told of a gap. */
  #retry({ entry, attempts: before }: Delivery, cause: string): void {
    const { webhook } = this;
    const attempts = before + 1;
    const dueAt = this.worker.sender.retryAt(attempts, bodyOf(entry).eventId, webhook.id, cause);
    if (dueAt === undefined) this.hasGap = true;
    else webhook.retries = [...webhook.retries, { position: entry.position, attempts, dueAt }];
  }
}

/** A subscription outlives its token, so an issuer that can judge its caller without one is asked. */
async function checkAccess(call: BackgroundCall, { options: { auth } }: Runtime): Promise<void> {
  const { principal } = call.exchange;
  const check = auth && auth[STILL_HAS_ACCESS];
  if (!check || !principal) return;
  const hasAccess = await orProtocolError(call, "The check of a webhook's caller", () =>
    check(principal),
  );
  if (!hasAccess) throw forbidden();
}

/** The arguments were valid when the client subscribed. */
function asChangedSchema(error: unknown): never {
  if (!(error instanceof McpProtocolError) || error.code !== ErrorCode.InvalidParams) throw error;
  const data = { feature: 'inputSchema', reason: 'schema_changed' };
  throw new McpProtocolError(EventErrorCode.Unsupported, error.message, data);
}
