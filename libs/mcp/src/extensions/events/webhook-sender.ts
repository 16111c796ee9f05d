import { createHmac, timingSafeEqual } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import type { Log } from '../../core/call/log.js';
import { invalidParams } from '../../core/protocol/errors.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import {
  checkUrl,
  connectionPool,
  FetchError,
  type FetchFailure,
  guardedFetch,
} from '../../outbound/guarded-fetch.js';

/** All that a subscriber is told of a failure. Anything more would let it probe other hosts. */
export type FailureCategory =
  'connection_refused' | 'timeout' | 'tls_error' | 'http_4xx' | 'http_5xx' | 'challenge_failed';

export interface SendFailure {
  readonly category: FailureCategory;
  readonly mayRetry: boolean;
}

/** Where a subscription's messages go, and what signs them. */
export interface Destination {
  readonly url: string;
  readonly secret: string;
  /** The secret that was replaced. It signs too, until this time. */
  readonly replaced?: { readonly secret: string; readonly until: number };
}

export interface WebhookMessage {
  readonly subscriptionId: string;
  readonly webhookId: string;
  readonly body: readonly Buffer[];
}

export const SEND_TIMEOUT_MS = 10_000;
const SECRET_PREFIX = 'whsec_';
const MAX_URL_LENGTH = 2048;
const MAX_ANSWER_BYTES = 4096;

const CATEGORIES: Readonly<Record<FetchFailure, FailureCategory>> = {
  url: 'connection_refused',
  address: 'connection_refused',
  connection: 'connection_refused',
  tls: 'tls_error',
  timeout: 'timeout',
  size: 'challenge_failed',
};

/** Posts messages that are signed by Standard Webhooks, always through the guarded fetch. */
export class WebhookSender {
  readonly #closing = new AbortController();
  readonly #pool = connectionPool();

  constructor(
    private readonly privateOrigins: readonly string[],
    private readonly log: Log,
  ) {
    setMaxListeners(0, this.#closing.signal);
  }

  /** Refuses what can be refused without a request. */
  check({ url, secret }: Destination): void {
    const encoded = secret.slice(SECRET_PREFIX.length);
    const key = keyOf(secret);
    // Node's decoder skips what it doesn't know, so the key is encoded again to compare.
    const isBase64 = [key.toString('base64'), key.toString('base64').replace(/=+$/, '')].includes(
      encoded,
    );
    if (!secret.startsWith(SECRET_PREFIX) || !isBase64 || key.length < 24 || key.length > 64) {
      throw invalidParams('"delivery.secret" must be whsec_ and the Base64 of 24 to 64 bytes.');
    }
    if (url.length > MAX_URL_LENGTH) {
      throw invalidParams(`"delivery.url" is longer than ${MAX_URL_LENGTH} characters.`);
    }
    try {
      checkUrl(url, this.privateOrigins);
    } catch (error) {
      if (!(error instanceof FetchError)) throw error;
      throw invalidParams(`"delivery.url" is refused: ${error.message}.`);
    }
  }

  /** Gives nothing if the endpoint has accepted the message. */
  async send(to: Destination, message: WebhookMessage): Promise<SendFailure | undefined> {
    const answer = await this.#post(to, message, 0);
    return Buffer.isBuffer(answer) ? undefined : answer;
  }

  /** Gives nothing if the endpoint has echoed a fresh challenge. */
  async challenge(to: Destination, subscriptionId: string): Promise<FailureCategory | undefined> {
    const challenge = randomId();
    const body = [Buffer.from(JSON.stringify({ type: 'verification', challenge }))];
    const message = { subscriptionId, webhookId: `msg_verification_${randomId()}`, body };
    const answer = await this.#post(to, message, MAX_ANSWER_BYTES);
    if (Buffer.isBuffer(answer)) return echoes(answer, challenge) ? undefined : 'challenge_failed';
    // An endpoint that answers with any other status was reached, and has failed to echo.
    return answer.category.startsWith('http_') ? 'challenge_failed' : answer.category;
  }

  /** Ends the requests that still wait for their endpoints, and closes the idle connections. */
  abort(): void {
    this.#closing.abort(new FetchError('timeout', 'the server shut down before it answered'));
    this.#pool.destroy();
  }

  async #post(
    to: Destination,
    message: WebhookMessage,
    maxBytes: number,
  ): Promise<Buffer | SendFailure> {
    try {
      const { status, body } = await guardedFetch(to.url, {
        method: 'POST',
        headers: headersOf(to, message),
        body: message.body,
        maxBytes,
        timeoutMs: SEND_TIMEOUT_MS,
        privateOrigins: this.privateOrigins,
        signal: this.#closing.signal,
        pool: this.#pool,
      });
      if (status >= 200 && status < 300) return body;
      const answered = `The webhook of ${message.subscriptionId} answered with ${status}`;
      if (status === 413)
        this.log.warn(`${answered}, so a message that is too large for it is lost.`);
      else this.log.debug(`${answered}.`);
      // No category is for a redirect, which is the endpoint's own mistake as a 4xx is.
      const category = status < 500 ? 'http_4xx' : 'http_5xx';
      return { category, mayRetry: status !== 410 && status !== 413 };
    } catch (error) {
      if (!(error instanceof FetchError)) throw error;
      const remedy =
        error.failure === 'address'
          ? ' To allow it, list its origin in "events.privateCallbacks".'
          : '';
      this.log.debug(`The webhook of ${message.subscriptionId} failed: ${error.message}.${remedy}`);
      return { category: CATEGORIES[error.failure], mayRetry: true };
    }
  }
}

function headersOf(
  { secret, replaced }: Destination,
  { subscriptionId, webhookId, body }: WebhookMessage,
): Record<string, string> {
  const now = Date.now();
  const timestamp = String(Math.floor(now / 1000));
  const secrets = replaced && replaced.until > now ? [secret, replaced.secret] : [secret];
  const signatures = secrets.map((each) =>
    body
      .reduce(
        (hmac, part) => hmac.update(part),
        createHmac('sha256', keyOf(each)).update(`${webhookId}.${timestamp}.`),
      )
      .digest('base64'),
  );
  return {
    'Content-Type': 'application/json',
    'Content-Length': String(body.reduce((sum, { length }) => sum + length, 0)),
    'webhook-id': webhookId,
    'webhook-timestamp': timestamp,
    'webhook-signature': signatures.map((signature) => `v1,${signature}`).join(' '),
    'X-MCP-Subscription-Id': subscriptionId,
  };
}

function keyOf(secret: string): Buffer {
  return Buffer.from(secret.slice(SECRET_PREFIX.length), 'base64');
}

function echoes(answer: Buffer, challenge: string): boolean {
  try {
    const echoed: unknown = JSON.parse(new TextDecoder().decode(answer)).challenge;
    if (typeof echoed !== 'string') return false;
    return timingSafeEqual(Buffer.from(digest(echoed)), Buffer.from(digest(challenge)));
  } catch {
    return false;
  }
}
