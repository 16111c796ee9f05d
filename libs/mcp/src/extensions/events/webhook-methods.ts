import type { Call } from '../../core/call/call.js';
import { type Caller, matchesCaller } from '../../core/call/caller.js';
import { EMPTY, type MethodResult } from '../../core/call/plan.js';
import { requesterOf, storesOf } from '../../core/call/requester.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { invalidParams, McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import { canonicalJson, isObject, type JsonObject } from '../../core/protocol/json.js';
import { objectParam, stringParam } from '../../core/protocol/message.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import { recipientOf, topicsFor } from './audience.js';
import { dialectOf, DIALECTS } from './dialect.js';
import { inputOf } from './event-filter.js';
import { cursorOf, type EventLog, readPage } from './event-log.js';
import { type EventUse, rangeOf } from './event-request.js';
import type { Destination, WebhookSender } from './webhook-sender.js';
import { holderOf, type WebhookKey, type WebhookStore } from './webhook-store.js';
import { WebhookVerifier } from './webhook-verifier.js';
import { watermarkOf, type Webhook } from './webhook.js';
import { EventErrorCode, forbidden, unsupportedMode } from './wire.js';

const MIN_TTL_MS = 1000;
const USUAL_TTL_MS = 60 * 60_000;
const ROTATION_MS = 5 * 60_000;
/** Bounds the reads that a caller with no login can cause. */
const MAX_AT_ONE_ADDRESS = 100;

/** `events/subscribe` and `events/unsubscribe`. */
export class WebhookMethods {
  readonly #verifier: WebhookVerifier;
  /** The requests that are subscribing, and whether their caller was disconnected meanwhile. */
  readonly #subscribing = new Map<Call, boolean>();

  constructor(
    private readonly runtime: Pick<Runtime, 'options' | 'limits' | 'store' | 'bus'>,
    private readonly log: EventLog,
    private readonly webhooks: WebhookStore,
    private readonly sender: WebhookSender,
    private readonly maxTtlMs: number,
  ) {
    this.#verifier = new WebhookVerifier(runtime.store, sender);
    runtime.bus.on('caller-disconnected', (named) => {
      for (const call of this.#subscribing.keys()) {
        if (matchesCaller(named, call.login.caller, call.exchange.principal))
          this.#subscribing.set(call, true);
      }
    });
  }

  async subscribe(use: EventUse): Promise<MethodResult> {
    const { call } = use;
    const { params } = call.message;
    const fresh = this.#keyOf(use);
    const destination = destinationOf(objectParam(params, 'delivery'));
    this.sender.check(destination);
    const ttlMs = this.#grant(params.ttlMs);
    this.#subscribing.set(call, false);
    try {
      await inputOf(use, this.runtime.limits);
      const key = {
        ...fresh,
        id: (await this.#formerOf(use.call, use.call.login.caller))?.id ?? fresh.id,
      };
      return { result: await this.#save(use, key, destination, ttlMs) };
    } finally {
      this.#subscribing.delete(call);
    }
  }

  async unsubscribe(use: EventUse): Promise<MethodResult> {
    const webhook =
      (await this.webhooks.read(this.#keyOf(use).id)) ??
      (await this.#formerOf(use.call, use.call.login.caller));
    if (webhook) await this.webhooks.end(webhook);
    else if (!DIALECTS[dialectOf(use.call)].mayUnsubscribeTwice) {
      const data = { kind: 'subscription' };
      throw new McpProtocolError(EventErrorCode.NotFound, 'There is no such subscription.', data);
    }
    return EMPTY;
  }

  /**
   * Ends the subscription that a refused request meant to refresh. If it was the login that refused,
   * nobody knows the caller, and the subscription's secret stands for it.
   */
  async endRefused(call: Call): Promise<void> {
    const { webhooks } = this;
    const { delivery, arguments: args = {} } = call.message.params;
    if (!isObject(delivery) || typeof delivery.url !== 'string' || !isObject(args ?? {})) return;
    const caller = call.login.refusedCaller;
    const ids = caller
      ? [idOf(caller.key, call), (await this.#formerOf(call, caller))?.id]
      : await webhooks.idsAt(addressOf(call));
    for (const id of ids.slice(0, MAX_AT_ONE_ADDRESS)) {
      const webhook = id === undefined ? undefined : await webhooks.read(id);
      if (!webhook) continue;
      const secret = webhooks.open(webhook)?.destination.secret ?? '';
      const isTheirs = caller ?? digest(secret) === digest(String(delivery.secret));
      if (isTheirs) await webhooks.end(webhook, forbidden('Access revoked'));
    }
  }

  async #save(
    { call, event, args }: EventUse,
    key: WebhookKey,
    destination: Destination,
    ttlMs: number,
  ): Promise<JsonObject> {
    const { webhooks } = this;
    const range = rangeOf(call.message.params);
    const dialect = dialectOf(call);
    // A webhook's method can ask the client nothing, so its capabilities are not kept.
    const client = { ...call.negotiated.client, capabilities: {} };
    const requester = { ...requesterOf(call, await storesOf(call)), client, meta: {} };
    const stored = await webhooks.read(key.id);
    const before = stored && (await webhooks.secretsOf(stored))?.destination;
    const live = before && stored;
    const secrets = { destination: rotated(before, destination), args, requester };
    const sealed = webhooks.seal(key.id, secrets);
    // A live subscription goes on from its own position, whatever cursor the client has kept.
    const from = live ? { after: live.position } : range;
    const page = await readPage(this.log, topicsFor(key.event, key.recipient), from);
    const position = page.hasMore ? page.start : page.end;

    let webhook: Webhook;
    let hadGap = false;
    try {
      // A slot is never shortened, because a refresh that fails leaves the longer grant standing.
      await webhooks.acquire(
        key,
        sealed,
        live,
        Math.max(ttlMs, (live?.expiresAt ?? 0) - Date.now()),
      );
      if (!live) await this.#verifier.verify(holderOf(key), destination, key.id, DIALECTS[dialect]);
      if (call.reason) throw call.reason;
      const granted = { revision: event.revision, dialect, sealed, expiresAt: Date.now() + ttlMs };
      const fresh = { salt: randomId(), position, retries: [], status: { lastError: null } };
      webhook = await webhooks.save(key, ttlMs, (current) => {
        if (!current) return { ...key, ...granted, ...fresh };
        const isIdle = !current.lease && current.position === live?.position;
        const { hasGap = false, ...kept } = current;
        hadGap = hasGap;
        return { ...kept, ...key, ...granted, position: isIdle ? position : current.position };
      });
    } catch (error) {
      if (!(await webhooks.read(key.id))) await webhooks.release(key);
      throw error;
    }
    if (this.#subscribing.get(call)) {
      await webhooks.end(webhook);
      throw forbidden('Access revoked');
    }
    return {
      id: key.id,
      refreshBefore: new Date(webhook.expiresAt).toISOString(),
      cursor: cursorOf(watermarkOf(webhook)),
      truncated: page.truncated || hadGap,
      deliveryStatus: live && { active: true, ...webhook.status },
    };
  }

  #keyOf({ call, event }: EventUse): WebhookKey {
    const [owner, { caller }] = [call.login.requireOwner(), call];
    if (owner === undefined || caller === undefined) {
      const reason = 'A webhook needs a caller who is signed in.';
      if (!this.runtime.options.auth) throw forbidden(reason);
      throw new Refusal(401, reason, { challenge: {} });
    }
    if (!event.delivery.includes('webhook')) throw unsupportedMode('webhook');
    const [id, address] = [idOf(caller, call), addressOf(call)];
    return { id, address, event: event.key, owner, recipient: recipientOf(call) };
  }

  /** The subscription as 0.2 stored it, when a user's tenant was no part of its id. */
  async #formerOf(call: Call, caller: Caller | undefined): Promise<Webhook | undefined> {
    const { formerKey, tenant } = caller ?? {};
    const former = formerKey && (await this.webhooks.read(idOf(formerKey, call)));
    return former && (former.recipient.tenant ?? tenant) === tenant ? former : undefined;
  }

  /** `null` asks for no expiry, and gets the longest grant: guards run only at a refresh. */
  #grant(asked: unknown = USUAL_TTL_MS): number {
    if (asked !== null && typeof asked !== 'number') {
      throw invalidParams('"ttlMs" must be a number or null.');
    }
    return Math.max(Math.floor(Math.min(asked ?? Infinity, this.maxTtlMs)), MIN_TTL_MS);
  }
}

function idOf(callerKey: string, call: Call): string {
  return `sub_${digest(canonicalJson([callerKey, ...targetOf(call)]))}`;
}

function addressOf(call: Call): string {
  return digest(canonicalJson(targetOf(call)));
}

/** What a request subscribes to, and where. */
function targetOf({ message: { params } }: Call): unknown[] {
  const url = stringParam(objectParam(params, 'delivery'), 'url', 'delivery');
  return [url, params.name, objectParam(params, 'arguments')];
}

function destinationOf(delivery: JsonObject): Destination {
  const mode = stringParam(delivery, 'mode', 'delivery');
  if (mode !== 'webhook') throw unsupportedMode(mode);
  return {
    url: stringParam(delivery, 'url', 'delivery'),
    secret: stringParam(delivery, 'secret', 'delivery'),
  };
}

function rotated(before: Destination | undefined, given: Destination): Destination {
  if (!before) return given;
  if (before.secret === given.secret) return before;
  return { ...given, replaced: { secret: before.secret, until: Date.now() + ROTATION_MS } };
}
