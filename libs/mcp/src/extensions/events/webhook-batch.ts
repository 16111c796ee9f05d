import type { Log } from '../../core/call/log.js';
import type { ByteAccount } from '../../core/limits/byte-account.js';
import { McpProtocolError } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import { digest } from '../../core/protocol/seal.js';
import { topicsFor } from './audience.js';
import { DIALECTS } from './dialect.js';
import { cursorOf, type EventLog, type LogEntry, LogReader, readPage } from './event-log.js';
import type { Destination, WebhookMessage, WebhookSender } from './webhook-sender.js';
import type { WebhookVerdict } from './webhook-verdict.js';
import { type Retry, retryAt, statusAfter, watermarkOf, type Webhook } from './webhook.js';
import type { Occurrence } from './wire.js';

/** The events of one subscription that are sent at once. */
const BATCH_SIZE = 20;

/** With this many events to retry, newer ones wait in the log. */
const MAX_RETRIES = 100;

/** What a delivery holds beside its event: a call of the method, a request and a TLS connection. */
const DELIVERY_BYTES = 16 * 1024;

/** An event's members other than its id, as JSON. All who send one entry of the log share them. */
const bodies = new WeakMap<LogEntry, { eventId: string; members: Buffer }>();

function bodyOf(entry: LogEntry): { eventId: string; members: Buffer } {
  const known = bodies.get(entry);
  if (known) return known;
  const { eventId, ...others }: Occurrence = JSON.parse(entry.text);
  const body = { eventId, members: Buffer.from(JSON.stringify(others).slice(1, -1)) };
  bodies.set(entry, body);
  return body;
}

export type Progress = Pick<Webhook, 'position' | 'retries' | 'status'>;

interface Delivery {
  readonly entry: LogEntry;
  readonly position: number;
  /** The attempts before this one. */
  readonly attempts: number;
}

/** When a subscription next has something to send, if it has anything. */
export async function nextDue(webhook: Webhook, log: EventLog): Promise<number | undefined> {
  const { event, recipient, position, retries } = webhook;
  if (retries.length < MAX_RETRIES) {
    const page = await readPage(log, topicsFor(event, recipient), { after: position });
    if (page.hasMore || page.truncated) return 0;
  }
  return retries.length > 0 ? Math.min(...retries.map(({ dueAt }) => dueAt)) : undefined;
}

/** One turn of a subscription: the retries that are due, and then new events. */
export class WebhookBatch {
  #deliveries: Delivery[] = [];
  #position: number;
  #retries: Retry[];
  #status: Webhook['status'];
  #hasGap = false;

  constructor(
    private readonly webhook: Webhook,
    private readonly log: Log,
  ) {
    this.#position = webhook.position;
    this.#retries = [...webhook.retries];
    this.#status = webhook.status;
  }

  get progress(): Progress {
    return { position: this.#position, retries: this.#retries, status: this.#status };
  }

  /** Whether an event was lost or given up. */
  get hasGap(): boolean {
    return this.#hasGap;
  }

  /** Waits for room in the byte account, and rejects if there is none. */
  async load(events: EventLog, account: ByteAccount, now: number): Promise<void> {
    const topics = topicsFor(this.webhook.event, this.webhook.recipient);
    const reader = new LogReader(events, topics, account);
    const due = this.#retries.filter(({ dueAt }) => dueAt <= now).slice(0, BATCH_SIZE);
    const room = Math.min(BATCH_SIZE - due.length, MAX_RETRIES - this.#retries.length);
    for (const retry of due) {
      const { position, attempts } = retry;
      const {
        entries: [entry],
        hasMore,
      } = await reader.read({ after: position - 1 }, 1);
      // The page is full, so the other retries wait for the next turn.
      if (!entry && hasMore) break;
      this.#retries = this.#retries.filter((each) => each !== retry);
      if (entry?.position === position) this.#deliveries.push({ entry, position, attempts });
      else this.#hasGap = true;
    }
    if (room > 0) {
      const page = await reader.read({ after: this.#position }, room);
      this.#deliveries.push(
        ...page.entries.map((entry) => ({ entry, position: entry.position, attempts: 0 })),
      );
      this.#position = page.end;
      this.#hasGap ||= page.truncated;
    }
    await reader.settle(this.#deliveries.length * DELIVERY_BYTES);
    if (this.#hasGap) {
      this.log.warn(`The webhook ${this.webhook.id} is behind the log, and may have lost events.`);
    }
  }

  /** Keeps the events that the event's method accepts. Gives the error, if one ends the subscription. */
  async judge(
    verdictOn: (entry: LogEntry) => Promise<WebhookVerdict>,
  ): Promise<McpProtocolError | undefined> {
    const judged = await Promise.all(
      this.#deliveries.map(async (delivery) => ({
        delivery,
        verdict: await verdictOn(delivery.entry),
      })),
    );
    this.#deliveries = [];
    for (const { delivery, verdict } of judged) {
      if (verdict instanceof McpProtocolError) return verdict;
      if (verdict === 'send') this.#deliveries.push(delivery);
      if (verdict === 'failed') this.#retry(delivery, 'its method failed');
    }
    return undefined;
  }

  async send(sender: WebhookSender, to: Destination): Promise<void> {
    const open = [...this.#deliveries, ...this.#retries];
    const sending = this.#deliveries.map(async (delivery) => {
      // An event's cursor may cover the event itself, but no other that is still open.
      const retries = open.filter((each) => each !== delivery);
      const watermark = watermarkOf({ position: delivery.position, retries });
      const failure = await sender.send(to, this.#messageOf(delivery, watermark));
      this.#status = statusAfter(this.#status, failure?.category);
      if (failure?.mayRetry) this.#retry(delivery, failure.category);
    });
    await Promise.all(sending);
  }

  #messageOf({ entry, position }: Delivery, watermark: number): WebhookMessage {
    const { id, salt, dialect } = this.webhook;
    const { eventId: given, members } = bodyOf(entry);
    const messageId = `msg_${digest(`${salt}.${position}`)}`;
    const { eventId, webhookId } = DIALECTS[dialect].idsOf(given, messageId);
    const head = Buffer.from(`{"eventId":${JSON.stringify(eventId)},`);
    const tail = Buffer.from(`,"cursor":"${cursorOf(watermark)}"}`);
    return { subscriptionId: id, webhookId, body: [head, members, tail] };
  }

  /** The specification bounds the attempts, so after the last one the subscriber is told of a gap. */
  #retry({ entry, position, attempts: before }: Delivery, cause: string): void {
    const attempts = before + 1;
    const dueAt = retryAt(attempts);
    if (dueAt !== undefined) return void this.#retries.push({ position, attempts, dueAt });
    this.#hasGap = true;
    const { eventId } = bodyOf(entry);
    const { id } = this.webhook;
    this.log.warn(
      `Gave up on ${quote(eventId)} for the webhook ${id} after ${attempts} attempts: ${cause}.`,
    );
  }
}
