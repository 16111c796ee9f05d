import { inScope } from '../../core/call/binding.js';
import { Interruption } from '../../core/call/interruption.js';
import { EMPTY, type MethodResult } from '../../core/call/plan.js';
import { BackgroundCall, STILL_HAS_ACCESS } from '../../core/call/requester.js';
import type { McpOutcome } from '../../core/call/telemetry.js';
import type { ByteAccount } from '../../core/limits/byte-account.js';
import { orProtocolError, planFor } from '../../core/methods/run-handler.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { ErrorCode, McpProtocolError } from '../../core/protocol/errors.js';
import { digest } from '../../core/protocol/seal.js';
import type { StartedServer } from '../../core/server/extension.js';
import { topicsFor } from './audience.js';
import type { EventEntry } from './event-entry.js';
import { cursorOf, filterFor, LogReader } from './feed.js';
import type { LogEntry } from './runner.js';
import type { Destination, WebhookMessage, WebhookSender } from './webhook-sender.js';
import {
  watermarkOf,
  type Webhook,
  type WebhookSecrets,
  type WebhookStore,
} from './webhook-store.js';
import { DELIVER_METHOD, EventErrorCode, forbidden, isForbidden, type Occurrence } from './wire.js';

/** The events of one subscription that are sent at once. */
const BATCH_SIZE = 20;

/** With this many events to retry, newer ones wait in the log. */
export const MAX_RETRIES = 100;

/** What a delivery holds beside its event: a call of the method, a request and a TLS connection. */
const DELIVERY_BYTES = 16 * 1024;

const HEADER_SAFE = /^[\x21-\x7e]+$/;
const NO_VERDICT = { code: ErrorCode.InternalError, message: 'The method gave no verdict.' };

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

/** The subscription's other events wait for the method, so by default it gets less than a call. */
export function verdictTimeoutOf(event: EventEntry): number {
  return event.timeoutMs ?? 10_000;
}

/** `attempts` counts those before this one. */
interface Delivery {
  readonly entry: LogEntry;
  readonly attempts: number;
}

/** One turn of a subscription: the retries that are due, and then new events. It moves `webhook` on. */
export class WebhookBatch {
  /** Whether an event was lost or given up. */
  hasGap = false;
  #deliveries: Delivery[] = [];

  constructor(
    private readonly webhook: Webhook,
    private readonly runtime: Runtime,
    private readonly webhooks: WebhookStore,
    private readonly sender: WebhookSender,
  ) {}

  /** Waits for room in the byte account, and rejects if there is none. */
  async load(account: ByteAccount, now: number): Promise<void> {
    const { id, event, recipient, retries } = this.webhook;
    const reader = new LogReader(this.webhooks.runner.log, topicsFor(event, recipient), account);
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
      this.runtime.log.warn(`The webhook ${id} is behind the log, and may have lost events.`);
  }

  /**
   * Keeps the events that the event's method accepts. It runs in the background, as the caller who
   * last refreshed the subscription. Gives the error, if one ends the subscription.
   */
  async judge(
    event: EventEntry,
    { args, requester }: WebhookSecrets,
    { hooks, dispatcher }: StartedServer,
  ): Promise<McpProtocolError | undefined> {
    const message = { method: DELIVER_METHOD, params: { name: event.key, arguments: args } };
    const original = this.webhooks.requesters.get(this.webhook.id);
    const timeoutMs = verdictTimeoutOf(event);
    const accepted = new Set<Delivery>();
    let ending: McpProtocolError | undefined;
    const judgeOne = async (delivery: Delivery): Promise<void> => {
      const call = new BackgroundCall(message, requester, hooks, original);
      const plan = planFor(event, { body: args }, async (invocation) => {
        await checkAccess(call, this.runtime);
        const use = { call, event, invocation, args };
        const filter = await filterFor(use, this.runtime).catch(asChangedSchema);
        return (await filter(delivery.entry)) ? EMPTY : undefined;
      });
      const succeeded = (verdict: MethodResult | undefined): McpOutcome => {
        if (verdict) accepted.add(delivery);
        return {};
      };
      const failed = (error: unknown): McpOutcome => {
        if (error instanceof Interruption)
          call.report(`${event.declaredAt} gave no verdict`, error);
        const known = error instanceof McpProtocolError ? error : undefined;
        if (isForbidden(known) || known?.code === EventErrorCode.Unsupported) ending ??= known;
        else this.#retry(delivery, 'its method failed');
        return { error: known ?? NO_VERDICT };
      };
      await dispatcher.runInBackground(call, { ...plan, timeoutMs }, { succeeded, failed }, {});
      call.finish({ status: 200 });
    };
    await inScope(original?.scope, () => Promise.all(this.#deliveries.map(judgeOne)));
    this.#deliveries = this.#deliveries.filter((delivery) => accepted.has(delivery));
    return ending;
  }

  async send(to: Destination): Promise<void> {
    const { webhook } = this;
    const open = [...this.#deliveries.map(({ entry }) => entry), ...webhook.retries];
    const sending = this.#deliveries.map(async (delivery) => {
      const { entry } = delivery;
      // An event's cursor may cover the event itself, but no other that is still open.
      const others = open.filter((each) => each !== entry);
      const cursor = cursorOf(watermarkOf(entry.position, others));
      const failure = await this.sender.send(to, this.#messageOf(entry, cursor));
      const now = new Date().toISOString();
      webhook.status = failure
        ? { failedSince: now, ...webhook.status, lastError: failure.category }
        : { lastDeliveryAt: now, lastError: null };
      if (failure?.mayRetry) this.#retry(delivery, failure.category);
    });
    await Promise.all(sending);
  }

  #messageOf(entry: LogEntry, cursor: string): WebhookMessage {
    const { id, salt, dialect } = this.webhook;
    const { eventId: given, members } = bodyOf(entry);
    // ChatGPT wants the event's own id in the header. Others get one for each subscription.
    const isChatGpt = dialect === 'chatgpt';
    const eventId = !isChatGpt || HEADER_SAFE.test(given) ? given : `evt_${digest(given)}`;
    const webhookId = isChatGpt ? eventId : `msg_${digest(`${salt}.${entry.position}`)}`;
    const head = Buffer.from(`{"eventId":${JSON.stringify(eventId)},`);
    const tail = Buffer.from(`,"cursor":"${cursor}"}`);
    return { subscriptionId: id, webhookId, body: [head, members, tail] };
  }

  /** The specification bounds the attempts, so after the last one the subscriber is told of a gap. */
  #retry({ entry, attempts: before }: Delivery, cause: string): void {
    const { webhook } = this;
    const attempts = before + 1;
    const dueAt = this.sender.retryAt(attempts, bodyOf(entry).eventId, webhook.id, cause);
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
