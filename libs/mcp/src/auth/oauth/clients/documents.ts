import type { Log } from '../../../core/call/log.js';
import { SingleFlight } from '../../../core/call/single-flight.js';
import { isObject } from '../../../core/protocol/json.js';
import { FetchError, guardedFetch, type GuardedResponse } from '../../../outbound/guarded-fetch.js';
import { reasonOf } from '../../jwt/fetch-json.js';
import { TokenCache } from '../../jwt/token-cache.js';
import { invalidClient, OAuthError, unavailable } from '../protocol/oauth-error.js';
import { type Client, readMetadata } from './client.js';

const MAX_URL_LENGTH = 512;
const MAX_FETCHES = 32;
const CACHE_SIZE = 500;
const DEFAULT_CACHE_SECONDS = 300;
const MAX_CACHE_SECONDS = 3600;
/** How long a kept copy stands in, before its failing document is tried again. */
const RETRY_MS = 60_000;

/** Fetches what a client has published, such as its document or its keys. */
export type FetchPublished = (url: string) => Promise<GuardedResponse>;

export function publishedFetcher(privateOrigins: readonly string[] | undefined): FetchPublished {
  const headers = { accept: 'application/json', 'user-agent': 'nest-mcp-server' };
  return (url) => guardedFetch(url, { headers, maxBytes: 32_768, timeoutMs: 5000, privateOrigins });
}

const describe = (why: string): string => `The client's metadata document can't be used: ${why}.`;
const refuse = (why: string): OAuthError => invalidClient(describe(why));

/** The publisher did not answer, or not to us: some refuse the addresses of clouds. */
class TemporaryFailure extends OAuthError {
  constructor(why: string) {
    super('invalid_client', describe(why), 401);
  }
}

const isPassingStatus = (status: number): boolean =>
  status >= 500 || [401, 403, 408, 429].includes(status);

/** Whether a failure of `find` is the publisher's word that the client is gone, or is not as it was. */
export function isWithdrawal(error: unknown): boolean {
  return (
    error instanceof OAuthError && error.getStatus() < 500 && !(error instanceof TemporaryFailure)
  );
}

/** Clients whose id is the URL of their metadata. */
export class Documents {
  readonly #fetching = new SingleFlight<Client>();
  readonly #cache = new TokenCache<{ client: Client; until: number }>(
    CACHE_SIZE,
    ({ until }) => until,
  );

  constructor(
    private readonly fetchPublished: FetchPublished,
    private readonly log: Log,
  ) {}

  /** `kept` is the last good copy. It stands in during a passing fault. */
  async find(url: string, kept: Client | undefined): Promise<Client> {
    const cached = this.#cache.get(url);
    if (cached) return cached.client;
    try {
      return await this.#fetching.run(url, () => this.#start(url));
    } catch (error) {
      if (!kept || isWithdrawal(error)) throw error;
      this.log.warn(`Using the last good copy of ${url}. ${reasonOf(error)}`);
      this.#cache.set(url, { client: kept, until: Date.now() + RETRY_MS });
      return kept;
    }
  }

  #start(url: string): Promise<Client> {
    const parsed = URL.canParse(url) && url.length <= MAX_URL_LENGTH ? new URL(url) : undefined;
    if (parsed?.href !== url || parsed.pathname === '/' || url.includes('#')) {
      throw refuse(
        `its URL must have a path, no dot segment or fragment, and at most ${MAX_URL_LENGTH} characters`,
      );
    }
    if (this.#fetching.size >= MAX_FETCHES)
      throw unavailable('Too many documents are being fetched.');
    return this.#fetch(url);
  }

  async #fetch(url: string): Promise<Client> {
    const { status, headers, body } = await this.fetchPublished(url).catch((error: unknown) => {
      if (!(error instanceof FetchError)) throw error;
      throw error.failure === 'size' ? refuse(error.message) : new TemporaryFailure(error.message);
    });
    const answered = `it answered with status ${status}`;
    if (status !== 200)
      throw isPassingStatus(status) ? new TemporaryFailure(answered) : refuse(answered);
    const document = parse(body);
    if (!isObject(document) || document.client_id !== url) {
      throw refuse('its client_id is not its URL');
    }
    // A document is public, so it can hold no shared secret.
    const metadata = readMetadata(document, ['none', 'private_key_jwt'], 'none');
    const client: Client = { ...metadata, clientId: url, registration: 'document' };
    this.#cache.set(url, { client, until: Date.now() + freshMs(headers['cache-control']) });
    return client;
  }
}

function parse(body: Buffer): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(body));
  } catch {
    throw refuse('it is not JSON');
  }
}

function freshMs(cacheControl = ''): number {
  if (/\bno-(?:store|cache)\b/i.test(cacheControl)) return 0;
  const seconds = Number(/\bmax-age=(\d+)/i.exec(cacheControl)?.[1] ?? DEFAULT_CACHE_SECONDS);
  return Math.min(seconds, MAX_CACHE_SECONDS) * 1000;
}
