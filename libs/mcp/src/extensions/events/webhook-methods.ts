import type { Call } from '../../core/call/call.js';
import { type Caller, matchesCaller } from '../../core/call/login.js';
import { EMPTY, type MethodResult } from '../../core/call/plan.js';
import { requesterOf, storesOf } from '../../core/call/requester.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { invalidParams, McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import { canonicalJson, isObject } from '../../core/protocol/json.js';
import { objectParam, stringParam } from '../../core/protocol/message.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import { recipientOf } from './event-entry.js';
import { cursorOf, type EventUse, filterFor, rangeOf } from './feed.js';
import type { Destination, WebhookSender } from './webhook-sender.js';
import { holderOf, watermarkOf } from './webhook-store.js';
import type { Webhook, WebhookKey, WebhookStore } from './webhook-store.js';
import { dialectOf, EventErrorCode, forbidden, unsupportedMode } from './wire.js';

const MIN_TTL_MS = 1000;
const USUAL_TTL_MS = 60 * 60_000;
const ROTATION_MS = 5 * 60_000;
/** Bounds the reads that a caller with no login can cause. */
const MAX_AT_ONE_ADDRESS = 100;
/** Bounds what a client can put into a record, so that one caller can't fill the store. */
const MAX_CHOSEN_LENGTH = 4096;

/** `events/subscribe` and `events/unsubscribe`. */
export class WebhookMethods {
  constructor(
    private readonly runtime: Runtime,
    private readonly webhooks: WebhookStore,
    private readonly sender: WebhookSender,
    private readonly maxTtlMs: number,
  ) {
    runtime.bus.onOwn('caller-disconnected', async (named) => {
      for (const webhook of await webhooks.find({ subject: named.subject })) {
        const { principal } = webhooks.open(webhook)?.requester ?? {};
        const isNamed = matchesCaller(named, webhook.recipient, principal);
        if (isNamed) await webhooks.end(webhook, forbidden());
      }
    });
  }

  async unsubscribe(use: EventUse): Promise<MethodResult> {
    const webhook = await this.#find(use.call, this.#callerOf(use));
    if (webhook) await this.webhooks.end(webhook);
    else if (dialectOf(use.call) !== 'chatgpt') {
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
    const { delivery, arguments: args } = call.message.params;
    const hasArgs = isObject(args) || JSON.stringify(args ?? []) === '[]';
    if (!isObject(delivery) || typeof delivery.url !== 'string' || !hasArgs) return;
    const hasSecret = (webhook: Webhook): boolean =>
      digest(webhooks.open(webhook)?.destination.secret ?? '') === digest(String(delivery.secret));
    const caller = call.login.refusedCaller;
    const refused = caller
      ? [await this.#find(call, caller)]
      : (await webhooks.find({ address: addressOf(call) }, MAX_AT_ONE_ADDRESS)).filter(hasSecret);
    for (const webhook of refused) if (webhook) await webhooks.end(webhook, forbidden());
  }

  async subscribe(use: EventUse): Promise<MethodResult> {
    const { webhooks } = this;
    const { call, event, args } = use;
    const caller = this.#callerOf(use);
    const destination = this.sender.destinationIn(objectParam(call.message.params, 'delivery'));
    const ttlMs = this.#grant(call.message.params.ttlMs);
    // This validates the arguments.
    await filterFor(use, this.runtime);
    const range = rangeOf(call.message.params);
    const dialect = dialectOf(call);
    // A webhook's method can ask the client nothing, so its capabilities are not kept.
    const client = { ...call.negotiated.client, capabilities: {} };
    if (JSON.stringify([args, client]).length > MAX_CHOSEN_LENGTH) {
      throw invalidParams(
        `A webhook's arguments and client info may have ${MAX_CHOSEN_LENGTH} characters of JSON.`,
      );
    }
    const requester = { ...requesterOf(call, await storesOf(call)), client, meta: {} };
    const stored = await this.#find(call, caller);
    const key: WebhookKey = {
      id: stored?.id ?? idOf(caller.key, call),
      address: addressOf(call),
      event: event.key,
      owner: digest(caller.key),
      recipient: recipientOf(call),
    };
    const before = stored && (await webhooks.secretsOf(stored))?.destination;
    const live = before && stored;
    const secrets = { destination: rotated(before, destination), args, requester };
    const sealed = webhooks.seal(key.id, secrets);
    // A live subscription goes on from its own position, whatever cursor the client has kept.
    const page = await webhooks.peek(key, live ? { after: live.position } : range);

    let webhook: Webhook;
    let hadGap = false;
    try {
      await webhooks.acquire(key, sealed, ttlMs, live);
      if (!live) await this.sender.verify(destination, key.id, holderOf(key), dialect);
      if (call.reason) throw call.reason;
      const granted = { revision: event.revision, dialect, sealed, expiresAt: Date.now() + ttlMs };
      const fresh = { salt: randomId(), retries: [], status: { lastError: null } };
      webhooks.requesters.keep(key.id, call, ttlMs);
      webhook = await webhooks.save(key, ttlMs, (current) => {
        if (!current) return { ...key, ...granted, ...fresh, position: page.end };
        const isIdle = !current.lease && current.position === live?.position;
        const { hasGap = false, ...kept } = current;
        hadGap = hasGap;
        return { ...kept, ...key, ...granted, position: isIdle ? page.end : current.position };
      });
    } catch (error) {
      if (!(await webhooks.read(key.id))) await webhooks.release(key);
      throw error;
    }
    if (call.isDisconnected) {
      await webhooks.end(webhook);
      throw forbidden();
    }
    const result = {
      id: key.id,
      refreshBefore: new Date(webhook.expiresAt).toISOString(),
      cursor: cursorOf(watermarkOf(webhook.position, webhook.retries)),
      truncated: page.truncated || hadGap,
      deliveryStatus: live && { active: true, ...webhook.status },
    };
    return { result };
  }

  #callerOf({ call: { login }, event }: EventUse): Caller {
    if (login.requireOwner() === undefined || !login.caller) {
      const reason = 'A webhook needs a caller who is signed in.';
      if (!this.runtime.options.auth) throw forbidden(reason);
      throw new Refusal(401, reason, { challenge: {} });
    }
    if (!event.delivery.includes('webhook')) throw unsupportedMode('webhook');
    return login.caller;
  }

  /** The subscription that a request names. When 0.2 stored one, a user's tenant was no part of its id. */
  async #find(call: Call, { key, formerKey, tenant }: Caller): Promise<Webhook | undefined> {
    const former = formerKey && (await this.webhooks.read(idOf(formerKey, call)));
    const isTheirs = former && (former.recipient.tenant ?? tenant) === tenant;
    return isTheirs ? former : this.webhooks.read(idOf(key, call));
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

function rotated(before: Destination | undefined, given: Destination): Destination {
  if (!before) return given;
  if (before.secret === given.secret) return before;
  return { ...given, replaced: { secret: before.secret, until: Date.now() + ROTATION_MS } };
}
