import { createHmac } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { Records } from '../../core/backplane/store.js';
import { SingleFlight } from '../../core/call/single-flight.js';
import { type Holder, SharedQuota } from '../../core/limits/quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { invalidParams, McpProtocolError, Refusal } from '../../core/protocol/errors.js';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import { stringParam } from '../../core/protocol/message.js';
import { orUndefined } from '../../core/protocol/rules.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import {
  checkUrl,
  connectionPool,
  FetchError,
  guardedFetch,
} from '../../outbound/guarded-fetch.js';
import type { LogEntry } from './runner.js';
import type { Webhook } from './webhook-store.js';
import { type Dialect, EventErrorCode, type Occurrence, unsupportedMode } from './wire.js';

/** All that a subscriber is told of a failure. Anything more would let it probe other hosts. */
export type FailureCategory =
  'connection_refused' | 'timeout' | 'tls_error' | 'http_4xx' | 'http_5xx' | 'challenge_failed';

/** The body of an answer that accepts a message, or else why there is none. */
interface SendResult {
  readonly answer?: Buffer;
  readonly failure?: FailureCategory;
  readonly mayRetry?: boolean;
}

/** Where a subscription's messages go, and what signs them. */
export interface Destination {
  readonly url: string;
  readonly secret: string;
  /** The secret that was replaced. It signs too, until this time. */
  readonly replaced?: { readonly secret: string; readonly until: number };
}

interface WebhookMessage {
  readonly subscriptionId: string;
  readonly webhookId: string;
  readonly body: readonly Buffer[];
}

export const SEND_TIMEOUT_MS = 10_000;
const SECRET_PREFIX = 'whsec_';
const MAX_URL_LENGTH = 2048;
const MAX_ANSWER_BYTES = 4096;
const HEADER_SAFE = /^[\x21-\x7e]+$/;
const ALLOW_PRIVATE = 'To allow it, list its origin in "events.privateCallbacks".';

/** Any other failure, such as a private address, looks like a refused connection. */
const CATEGORIES: Partial<Record<FetchError['failure'], FailureCategory>> = {
  tls: 'tls_error',
  timeout: 'timeout',
  size: 'challenge_failed',
};

/** The waits between five attempts. */
const RETRY_DELAYS_MS = [1000, 10_000, 60_000, 300_000];

const VERIFIED_MS = 60 * 60_000;

/** Challenges that one host has not answered within a minute: from one caller, and from all. */
const UNANSWERED = { limit: 'verifications', unit: 'challenges', perCaller: 10, max: 200 };
const UNANSWERED_MS = 60_000;

/** Posts messages that are signed by Standard Webhooks, always through the guarded fetch. */
export class WebhookSender {
  readonly #pool = connectionPool();
  /** The callbacks that have echoed a challenge, each for one caller. */
  readonly #verified: Records<object>;
  readonly #challenges = new SingleFlight<FailureCategory | undefined>();

  /** `closed` ends the requests that still wait for their endpoints, and the idle connections. */
  constructor(
    private readonly runtime: Runtime,
    private readonly privateOrigins: readonly string[],
    private readonly closed: AbortSignal,
  ) {
    this.#verified = new Records(runtime.store, 'webhook-verified', () => VERIFIED_MS);
    setMaxListeners(0, closed);
    closed.addEventListener('abort', () => this.#pool.destroy());
  }

  /** Reads a request's `delivery`, and refuses what can be refused without sending anything. */
  destinationIn(delivery: JsonObject): Destination {
    const mode = stringParam(delivery, 'mode', 'delivery');
    if (mode !== 'webhook') throw unsupportedMode(mode);
    const url = stringParam(delivery, 'url', 'delivery');
    const secret = stringParam(delivery, 'secret', 'delivery');
    const key = keyOf(secret);
    // Node's decoder skips what it doesn't know, so the key is encoded again to compare.
    const padded = SECRET_PREFIX + key.toString('base64');
    const isWellFormed = secret === padded || secret === padded.replace(/=+$/, '');
    if (!isWellFormed || key.length < 24 || key.length > 64) {
      throw invalidParams('"delivery.secret" must be whsec_ and the Base64 of 24 to 64 bytes.');
    }
    if (url.length > MAX_URL_LENGTH) {
      throw invalidParams(`"delivery.url" is longer than ${MAX_URL_LENGTH} characters.`);
    }
    try {
      checkUrl(url, this.privateOrigins);
      return { url, secret };
    } catch (error) {
      if (!(error instanceof FetchError)) throw error;
      throw invalidParams(`"delivery.url" is refused: ${error.message}.`);
    }
  }

  /** When to try a message again. After its last attempt, this warns and gives nothing. */
  retryAt(attempts: number, messageId: string, id: string, cause: string): number | undefined {
    const delayMs = RETRY_DELAYS_MS[attempts - 1];
    if (delayMs !== undefined) return Date.now() + delayMs;
    this.runtime.log.warn(
      `Gave up on ${quote(messageId)} for the webhook ${id} after ${attempts} attempts: ${cause}.`,
    );
    return undefined;
  }

  /** Makes sure that an endpoint wants a caller's events, so that nobody can aim them at a victim. */
  async verify(to: Destination, id: string, holder: Holder, dialect: Dialect): Promise<void> {
    const name = digest(JSON.stringify([holder.caller, to.url]));
    const reason = await this.#challenges.run(name, async () => {
      if (await this.#verified.has(name)) return undefined;
      const failure = await this.#challenge(to, id, holder);
      if (!failure) await this.#verified.write(name, {});
      return failure;
    });
    if (!reason) return;
    throw new McpProtocolError(
      EventErrorCode[dialect === 'chatgpt' ? 'ChatGptCallbackEndpoint' : 'CallbackEndpoint'],
      'The callback was not verified. It must be at a public address, and echo the challenge.',
      { reason },
    );
  }

  /** Gives nothing if the endpoint has echoed a fresh challenge. */
  async #challenge(to: Destination, id: string, by: Holder): Promise<FailureCategory | undefined> {
    const host = new URL(to.url).hostname.replace(/\.$/, '');
    const quota = new SharedQuota(this.runtime.store, `challenges.${digest(host)}`, UNANSWERED);
    const [slot, challenge] = [randomId(), randomId()];
    await quota.acquireSlot(by, slot, UNANSWERED_MS).catch((error: unknown) => {
      if (!(error instanceof Refusal && error.details.limit)) throw error;
      const { limit, perCaller, max } = UNANSWERED;
      throw new McpProtocolError(
        EventErrorCode.ResourceExhausted,
        "The callback's host has left too many challenges unanswered. Try again in a minute.",
        { limit, max: error.details.limit === 'perCaller' ? perCaller : max },
      );
    });
    const body = [Buffer.from(JSON.stringify({ type: 'verification', challenge }))];
    const message = { subscriptionId: id, webhookId: `msg_verification_${randomId()}`, body };
    const { answer, failure } = await this.send(to, message, MAX_ANSWER_BYTES);
    // An endpoint that answers with any other status was reached, and has failed to echo.
    if (failure && !failure.startsWith('http_')) return failure;
    if (!answer || !echoes(answer, challenge)) return 'challenge_failed';
    await quota.releaseSlot(by, slot);
    return undefined;
  }

  async send(to: Destination, message: WebhookMessage, maxBytes = 0): Promise<SendResult> {
    try {
      const { status, body } = await guardedFetch(to.url, {
        method: 'POST',
        headers: headersOf(to, message),
        body: message.body,
        maxBytes,
        timeoutMs: SEND_TIMEOUT_MS,
        privateOrigins: this.privateOrigins,
        signal: this.closed,
        pool: this.#pool,
      });
      if (status >= 200 && status < 300) return { answer: body };
      const answered = `The webhook of ${message.subscriptionId} answered with ${status}`;
      if (status === 413)
        this.runtime.log.warn(`${answered}, so a message that is too large for it is lost.`);
      else this.runtime.log.debug(`${answered}.`);
      // No category is for a redirect, which is the endpoint's own mistake as a 4xx is.
      const failure = status < 500 ? 'http_4xx' : 'http_5xx';
      return { failure, mayRetry: status !== 410 && status !== 413 };
    } catch (error) {
      if (this.closed.aborted) return { failure: 'timeout', mayRetry: true };
      if (!(error instanceof FetchError)) throw error;
      const remedy = error.failure === 'address' ? ` ${ALLOW_PRIVATE}` : '';
      this.runtime.log.debug(
        `The webhook of ${message.subscriptionId} failed: ${error.message}.${remedy}`,
      );
      return { failure: CATEGORIES[error.failure] ?? 'connection_refused', mayRetry: true };
    }
  }
}

/** An event's members other than its id, as JSON. All who send one entry of the log share them. */
const bodies = new WeakMap<LogEntry, { eventId: string; members: Buffer }>();

export function bodyOf(entry: LogEntry): { eventId: string; members: Buffer } {
  const known = bodies.get(entry);
  if (known) return known;
  const { eventId, ...others }: Occurrence = JSON.parse(entry.text);
  const body = { eventId, members: Buffer.from(JSON.stringify(others).slice(1, -1)) };
  bodies.set(entry, body);
  return body;
}

export function messageOf(webhook: Webhook, entry: LogEntry, cursor: string): WebhookMessage {
  const { eventId: given, members } = bodyOf(entry);
  // ChatGPT wants the event's own id in the header. Others get one for each subscription.
  const isChatGpt = webhook.dialect === 'chatgpt';
  const eventId = !isChatGpt || HEADER_SAFE.test(given) ? given : `evt_${digest(given)}`;
  const webhookId = isChatGpt ? eventId : `msg_${digest(`${webhook.salt}.${entry.position}`)}`;
  const head = Buffer.from(`{"eventId":${JSON.stringify(eventId)},`);
  const tail = Buffer.from(`,"cursor":"${cursor}"}`);
  return { subscriptionId: webhook.id, webhookId, body: [head, members, tail] };
}

function headersOf(
  { secret, replaced }: Destination,
  { subscriptionId, webhookId, body }: WebhookMessage,
): Record<string, string> {
  const now = Date.now();
  const timestamp = String(Math.floor(now / 1000));
  const secrets = replaced && replaced.until > now ? [secret, replaced.secret] : [secret];
  const signatures = secrets.map((each) => {
    const hmac = createHmac('sha256', keyOf(each)).update(`${webhookId}.${timestamp}.`);
    for (const part of body) hmac.update(part);
    return `v1,${hmac.digest('base64')}`;
  });
  return {
    'Content-Type': 'application/json',
    'Content-Length': String(body.reduce((sum, { length }) => sum + length, 0)),
    'webhook-id': webhookId,
    'webhook-timestamp': timestamp,
    'webhook-signature': signatures.join(' '),
    'X-MCP-Subscription-Id': subscriptionId,
  };
}

function keyOf(secret: string): Buffer {
  return Buffer.from(secret.slice(SECRET_PREFIX.length), 'base64');
}

function echoes(answer: Buffer, challenge: string): boolean {
  // A challenge gets one answer, so the time of this comparison tells nothing.
  return orUndefined(() => JSON.parse(new TextDecoder().decode(answer)).challenge) === challenge;
}
