import { Records } from '../../core/backplane/store.js';
import { type AsyncScope, currentScope } from '../../core/call/binding.js';
import { matchesCaller, type NamedCaller } from '../../core/call/caller.js';
import { after } from '../../core/call/timers.js';
import type { Holder } from '../../core/limits/quota.js';
import { SharedQuota } from '../../core/limits/shared-quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { invalidParams, type McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import { digest, randomId, type Seal } from '../../core/protocol/seal.js';
import { topicsFor } from './audience.js';
import { DIALECTS } from './dialect.js';
import type { EventStore } from './runner.js';
import type { Destination } from './webhook-sender.js';
import { isHeldByAnother, queueGroupOf, type Webhook, type WebhookSecrets } from './webhook.js';
import { errorJson, EventErrorCode, forbidden } from './wire.js';

/** Bounds what a client can put into a record, so that one caller can't fill the store. */
const MAX_CHOSEN_LENGTH = 4096;
/** What a subscription costs beyond its sealed part: its other fields, and its index entries. */
const OVERHEAD_BYTES = 1024;

/** What is known of a subscription before it is stored. */
export type WebhookKey = Pick<Webhook, 'id' | 'event' | 'owner' | 'recipient' | 'address'>;

/** Keeps webhook subscriptions, their quotas, and the index that finds them. */
export class WebhookStore {
  readonly #records: Records<Webhook>;
  readonly #seal: Seal;
  readonly #slots: SharedQuota;
  readonly #sizes: SharedQuota;
  readonly #scopes = new Map<string, { scope: AsyncScope; expiry: NodeJS.Timeout }>();

  constructor(
    private readonly runtime: Pick<Runtime, 'store' | 'limits' | 'log' | 'sealFor'>,
    private readonly runner: Pick<EventStore, 'index' | 'enqueue'>,
    private readonly runsInProcess: boolean,
  ) {
    this.#records = new Records(
      runtime.store,
      'webhook',
      ({ expiresAt }) => expiresAt - Date.now(),
    );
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
  change(
    id: string,
    change: (stored: Webhook) => Webhook | undefined,
  ): Promise<Webhook | undefined> {
    return this.#records.update(id, (stored) => stored && unlessExpired(stored) && change(stored));
  }

  /** Gives the subscription to one run of a job, unless it has ended or another run has it. */
  lease(id: string, holder: string, until: number): Promise<Webhook | undefined> {
    return this.change(id, (stored) =>
      isHeldByAnother(stored, holder) ? undefined : { ...stored, lease: { holder, until } },
    );
  }

  /** Takes or renews its part of the quotas. */
  async acquire(
    key: WebhookKey,
    sealed: string,
    live: Webhook | undefined,
    ttlMs: number,
  ): Promise<void> {
    try {
      await this.#slots.acquireSlot(holderOf(key), key.id, ttlMs);
      // A share shrinks as others fill the store, which must not end a subscription that exists.
      const count =
        live && sealed.length < live.sealed.length + OVERHEAD_BYTES ? 'setSize' : 'acquireSize';
      await this.#sizes[count](holderOf(key), key.id, sealed.length + OVERHEAD_BYTES, ttlMs);
    } catch (error) {
      if (!(error instanceof Refusal) || !error.details.limit) throw error;
      const { limit } = error.details;
      const max =
        limit === 'perCaller' || limit === 'perTenant' ? this.runtime.limits[limit] : undefined;
      const data = { limit: 'subscriptions', max };
      throw new Refusal(200, error.message, {
        code: EventErrorCode.ResourceExhausted,
        data,
        limit,
      });
    }
  }

  async release(key: WebhookKey): Promise<void> {
    await this.#slots.releaseSlot(holderOf(key), key.id);
    await this.#sizes.setSize(holderOf(key), key.id, 0, 0);
  }

  /** The async context of the last refresh, with the app's stores. Only its own process has it. */
  scopeOf(id: string): AsyncScope | undefined {
    return this.#scopes.get(id)?.scope;
  }

  /** Creates or refreshes a subscription, and has it look at the log. */
  async save(
    key: WebhookKey,
    ttlMs: number,
    make: (stored: Webhook | undefined) => Webhook,
  ): Promise<Webhook> {
    if (this.runsInProcess) this.#keepScope(key.id, ttlMs);
    // The index comes first, so that no stored subscription is out of reach of a revocation.
    await this.runner.index.add(indexedUnder(key), key.id, ttlMs);
    const saved = await this.#records.update(key.id, (stored) => make(unlessExpired(stored)));
    if (!saved) throw new Error('A subscription was not written.');
    // An earlier subscription with this id may have ended meanwhile, and left the index.
    await this.runner.index.add(indexedUnder(key), key.id, ttlMs);
    await this.runner.enqueue([{ type: 'deliver', id: key.id }], queueGroupOf(key));
    return saved;
  }

  /** With an error, the endpoint is told why. */
  async end(webhook: Webhook, error?: McpProtocolError): Promise<void> {
    this.#forgetScope(webhook.id);
    await this.#records.delete(webhook.id);
    if (error) await this.tell(webhook, { type: 'terminated', error: errorJson(error) });
    await this.runner.index.remove(indexedUnder(webhook), webhook.id);
    await this.release(webhook);
    // The client may have subscribed again meanwhile, and that one must stay in the index.
    const again = await this.read(webhook.id);
    if (again)
      await this.runner.index.add(indexedUnder(again), again.id, again.expiresAt - Date.now());
  }

  #keepScope(id: string, ttlMs: number): void {
    this.#forgetScope(id);
    const expiry = after(ttlMs, () => this.#forgetScope(id)).unref();
    this.#scopes.set(id, { scope: currentScope(), expiry });
  }

  #forgetScope(id: string): void {
    clearTimeout(this.#scopes.get(id)?.expiry);
    this.#scopes.delete(id);
  }

  idsAt(address: string): Promise<string[]> {
    return this.runner.index.members(JSON.stringify({ address }));
  }

  async disconnect(named: NamedCaller): Promise<void> {
    for (const id of await this.runner.index.members(subjectTopic(named.subject))) {
      const webhook = await this.read(id);
      const principal = webhook && this.open(webhook)?.requester.principal;
      if (!webhook || !matchesCaller(named, webhook.recipient, principal)) continue;
      await this.end(webhook, forbidden('Access revoked'));
    }
  }

  /** Queues an envelope, if the subscriber's dialect has them. */
  async tell(
    webhook: Webhook,
    envelope: { type: string; [field: string]: unknown },
  ): Promise<void> {
    const { id, dialect } = webhook;
    const destination = DIALECTS[dialect].takesEnvelopes && this.open(webhook)?.destination;
    if (!destination) return;
    const sealed = this.#seal.seal(JSON.stringify(destination), `destination ${id}`);
    const webhookId = `msg_${envelope.type}_${randomId()}`;
    const body = JSON.stringify(envelope);
    await this.runner.enqueue(
      [{ type: 'envelope', id, sealed, webhookId, body, attempts: 0, holder: holderOf(webhook) }],
      queueGroupOf(webhook),
    );
  }

  destinationOf({ id, sealed }: { id: string; sealed: string }): Destination | undefined {
    const text = this.#seal.open(sealed, `destination ${id}`);
    return text === undefined ? undefined : JSON.parse(text);
  }

  seal(id: string, secrets: WebhookSecrets): string {
    if (JSON.stringify([secrets.args, secrets.requester.client]).length > MAX_CHOSEN_LENGTH) {
      throw invalidParams(
        `A webhook's arguments and client info may have ${MAX_CHOSEN_LENGTH} characters of JSON.`,
      );
    }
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

function unlessExpired(webhook: Webhook | undefined): Webhook | undefined {
  return webhook && webhook.expiresAt > Date.now() ? webhook : undefined;
}

function indexedUnder({ event, recipient, address }: WebhookKey): string[] {
  const topics = [...topicsFor(event, recipient), subjectTopic(recipient.subject)];
  return address === undefined ? topics : [...topics, JSON.stringify({ address })];
}

/** Finds all the subscriptions of one subject. No event has this topic. */
function subjectTopic(subject: string | undefined): string {
  return JSON.stringify({ subject });
}
