import { Records } from '../../core/backplane/store.js';
import { LiveRequesters, type Requester } from '../../core/call/requester.js';
import { type Holder, SharedQuota } from '../../core/limits/quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { type McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import type { JsonObject } from '../../core/protocol/json.js';
import { digest, randomId, type Seal } from '../../core/protocol/seal.js';
import { groupOf, type Recipient, topicOf, topicsFor } from './event-entry.js';
import { unavailable } from './runner.js';
import type { EventWork, LogPage, LogRange, StartedRunner, WebhookJob } from './runner.js';
import type { Destination, FailureCategory } from './webhook-sender.js';
import { type Dialect, errorJson, EventErrorCode } from './wire.js';

/** What a subscription costs beyond its sealed part: its other fields, and its index entries. */
const OVERHEAD_BYTES = 1024;

/** A webhook subscription, as it is stored. */
export interface Webhook {
  readonly id: string;
  readonly event: string;
  /** The `revision` of the event that accepted the arguments. */
  readonly revision?: string;
  readonly dialect: Dialect;
  /** The digest of the caller. */
  readonly owner: string;
  readonly recipient: Recipient;
  /** The digest of its event, URL and arguments, by which a refused refresh finds it. */
  readonly address?: string;
  /** Random. It tells this subscription from a later one with the same id, and seeds message ids. */
  readonly salt: string;
  readonly expiresAt: number;
  /** `WebhookSecrets`, sealed to `id`. */
  readonly sealed: string;
  /** Every event up to here is settled, or is in `retries`. */
  position: number;
  retries: readonly { position: number; attempts: number; dueAt: number }[];
  /** An event was given up or lost since the last refresh. */
  readonly hasGap?: boolean;
  /** The run of a job that is sending for it. */
  readonly lease?: { readonly holder: string; readonly until: number };
  status: {
    readonly lastDeliveryAt?: string;
    readonly lastError: FailureCategory | null;
    readonly failedSince?: string;
  };
}

/** What only the server may read of a subscription. The URL may be a secret too. */
export interface WebhookSecrets {
  readonly destination: Destination;
  readonly args: JsonObject;
  readonly requester: Requester;
}

/** What is known of a subscription before it is stored. */
export type WebhookKey = Pick<Webhook, 'id' | 'event' | 'owner' | 'recipient' | 'address'>;

/** Keeps webhook subscriptions, their quotas and the index that finds them, and queues their jobs. */
export class WebhookStore {
  readonly requesters: LiveRequesters;
  readonly #records: Records<Webhook>;
  readonly #seal: Seal;
  readonly #slots: SharedQuota;
  readonly #sizes: SharedQuota;

  constructor(
    private readonly runtime: Runtime,
    readonly runner: StartedRunner,
    readonly work: EventWork,
    runsInProcess: boolean,
  ) {
    this.requesters = new LiveRequesters(runsInProcess);
    this.#records = new Records(runtime.store, 'webhook', timeLeft);
    this.#seal = runtime.sealFor('webhook');
    const { perCaller, perTenant, heldBytes } = runtime.limits;
    this.#slots = new SharedQuota(runtime.store, 'webhooks', {
      limit: 'perCaller',
      unit: 'webhook subscriptions',
      max: Infinity,
      perCaller,
      perTenant,
    });
    this.#sizes = new SharedQuota(runtime.store, 'webhooks', {
      limit: 'heldBytes',
      unit: 'bytes of webhook subscriptions',
      max: heldBytes / 2,
    });
  }

  async read(id: string): Promise<Webhook | undefined> {
    return unlessExpired(await this.#records.read(id));
  }

  /** Changes a subscription that exists. Gives what was written, if anything was. */
  change(id: string, edit: (stored: Webhook) => Webhook | undefined): Promise<Webhook | undefined> {
    return this.#records.update(id, (stored) => stored && unlessExpired(stored) && edit(stored));
  }

  /** Gives the subscription to one run of a job, unless it has ended or another run has it. */
  lease(id: string, holder: string, until: number): Promise<Webhook | undefined> {
    return this.change(id, (stored) =>
      isHeldByAnother(stored, holder) ? undefined : { ...stored, lease: { holder, until } },
    );
  }

  /** Finds out where a reader of a subscription's events stands, and reads none. */
  peek({ event, recipient }: WebhookKey, range: LogRange): Promise<LogPage> {
    return this.runner.log.read(topicsFor(event, recipient), range);
  }

  enqueue(jobs: readonly WebhookJob[], group?: string): Promise<void> {
    const queued = jobs.map((job) => ({ data: { job }, dueAt: job.dueAt }));
    return this.runner.queue.add(queued, group).catch((error) => unavailable(this.work, error));
  }

  /** Has a subscription look at the log, now or at `dueAt`. */
  wake(key: WebhookKey, dueAt?: number): Promise<void> {
    return this.enqueue([{ type: 'deliver', id: key.id, dueAt }], queueGroupOf(key));
  }

  /** Takes or renews its part of the quotas. `live` is the subscription that it refreshes. */
  async acquire(key: WebhookKey, sealed: string, ttlMs: number, live?: Webhook): Promise<void> {
    // A slot is never shortened, because a refresh that fails leaves the longer grant standing.
    const heldMs = Math.max(ttlMs, live ? timeLeft(live) : 0);
    try {
      await this.#slots.acquireSlot(holderOf(key), key.id, heldMs);
      // A share shrinks as others fill the store, which must not end a subscription that exists.
      const count =
        live && sealed.length < live.sealed.length + OVERHEAD_BYTES ? 'setSize' : 'acquireSize';
      await this.#sizes[count](holderOf(key), key.id, sealed.length + OVERHEAD_BYTES, heldMs);
    } catch (error) {
      if (!(error instanceof Refusal) || !error.details.limit) throw error;
      const { limit } = error.details;
      const max =
        limit === 'perCaller' || limit === 'perTenant' ? this.runtime.limits[limit] : undefined;
      const data = { limit: 'subscriptions', max };
      const code = EventErrorCode.ResourceExhausted;
      throw new Refusal(200, error.message, { code, data, limit });
    }
  }

  async release(key: WebhookKey): Promise<void> {
    await this.#slots.releaseSlot(holderOf(key), key.id);
    await this.#sizes.setSize(holderOf(key), key.id, 0, 0);
  }

  /** Creates or refreshes a subscription, and has it look at the log. */
  async save(key: WebhookKey, ttlMs: number, make: (old?: Webhook) => Webhook): Promise<Webhook> {
    // The index comes first, so that no stored subscription is out of reach of a revocation.
    await this.runner.log.addMember(indexedUnder(key), key.id, ttlMs);
    const saved = await this.#records.update(key.id, (stored) => make(unlessExpired(stored)));
    if (!saved) throw new Error('A subscription was not written.');
    // An earlier subscription with this id may have ended meanwhile, and left the index.
    await this.runner.log.addMember(indexedUnder(key), key.id, ttlMs);
    await this.wake(key);
    return saved;
  }

  /** With an error, the endpoint is told why. */
  async end(webhook: Webhook, error?: McpProtocolError): Promise<void> {
    this.requesters.forget(webhook.id);
    await this.#records.delete(webhook.id);
    if (error) await this.tell(webhook, { type: 'terminated', error: errorJson(error) });
    await this.runner.log.removeMember(indexedUnder(webhook), webhook.id);
    await this.release(webhook);
    // The client may have subscribed again meanwhile, and that one must stay in the index.
    const again = await this.read(webhook.id);
    if (again) await this.runner.log.addMember(indexedUnder(again), again.id, timeLeft(again));
  }

  async find(key: { subject: string } | { address: string }, most?: number): Promise<Webhook[]> {
    const ids = (await this.runner.log.members(JSON.stringify(key))).slice(0, most);
    const found = await Promise.all(ids.map((id) => this.read(id)));
    return found.filter((webhook) => webhook !== undefined);
  }

  /** Queues an envelope, if the subscriber's dialect has them. */
  async tell(webhook: Webhook, envelope: { type: string } & JsonObject): Promise<void> {
    const { id, dialect } = webhook;
    const destination = dialect !== 'chatgpt' && this.open(webhook)?.destination;
    if (!destination) return;
    const sealed = this.#seal.seal(JSON.stringify(destination), `destination ${id}`);
    const webhookId = `msg_${envelope.type}_${randomId()}`;
    const body = JSON.stringify(envelope);
    const holder = holderOf(webhook);
    const job: WebhookJob = { type: 'envelope', id, sealed, webhookId, body, attempts: 0, holder };
    await this.enqueue([job], queueGroupOf(webhook));
  }

  destinationOf({ id, sealed }: { id: string; sealed: string }): Destination | undefined {
    const text = this.#seal.open(sealed, `destination ${id}`);
    return text === undefined ? undefined : JSON.parse(text);
  }

  seal(id: string, secrets: WebhookSecrets): string {
    return this.#seal.seal(JSON.stringify(secrets), id);
  }

  open({ id, sealed }: Webhook): WebhookSecrets | undefined {
    const text = this.#seal.open(sealed, id);
    return text === undefined ? undefined : JSON.parse(text);
  }

  /** Ends a subscription that can't be opened, so that its next refresh starts from its cursor. */
  async secretsOf(webhook: Webhook): Promise<WebhookSecrets | undefined> {
    const secrets = this.open(webhook);
    if (secrets) return secrets;
    this.runtime.log.warn(`The webhook ${webhook.id} has ended: no "secret" opens it.`);
    await this.end(webhook);
    return undefined;
  }
}

export function holderOf({ owner, recipient: { tenant } }: WebhookKey): Holder {
  return { caller: owner, tenant: tenant && digest(tenant) };
}

export function isHeldByAnother({ lease }: Webhook, runId: string): boolean {
  return lease !== undefined && lease.holder !== runId && lease.until > Date.now();
}

/** The position up to which every event is acknowledged or given up, so a client may keep it. */
export function watermarkOf(position: number, open: readonly { position: number }[]): number {
  return Math.min(position, ...open.map((each) => each.position - 1));
}

function queueGroupOf({ event, recipient }: WebhookKey): string {
  return groupOf(topicOf(event, recipient));
}

function timeLeft({ expiresAt }: Webhook): number {
  return expiresAt - Date.now();
}

function unlessExpired(webhook: Webhook | undefined): Webhook | undefined {
  return webhook && timeLeft(webhook) > 0 ? webhook : undefined;
}

/** Besides by its events, a subscription is found by its subject and by its address. */
function indexedUnder({ event, recipient, address }: WebhookKey): string[] {
  const topics = [...topicsFor(event, recipient), JSON.stringify({ subject: recipient.subject })];
  return address === undefined ? topics : [...topics, JSON.stringify({ address })];
}
