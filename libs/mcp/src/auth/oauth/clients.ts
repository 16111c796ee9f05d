import { randomBytes } from 'node:crypto';
import type { Records } from '../../core/backplane/store.js';
import type { Runtime } from '../../core/methods/runtime.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { Seal } from '../../core/protocol/seal.js';
import { FetchError, guardedFetch, type GuardedResponse } from '../../outbound/guarded-fetch.js';
import { ExpiringCache } from '../jwt/expiring-cache.js';
import { parseObject } from '../jwt/provider.js';
import { insideAround } from './around.js';
import {
  AUTH_METHODS,
  type Client,
  invalidMetadata,
  type Metadata,
  readMetadata,
} from './client-metadata.js';
import { invalidClient, OAuthError, unavailable } from './http.js';
import type { KnownClient, Settings } from './options.js';
import { type Expiring, ignoreUnreadable, type Vault } from './vault.js';

/** An id travels in URLs, and hosts store it. */
const MAX_ID_LENGTH = 2048;
const MAX_URL_LENGTH = 512;
const MAX_FETCHES = 32;
const CACHE_SIZE = 500;
const DEFAULT_CACHE_SECONDS = 300;
const MAX_CACHE_SECONDS = 3600;
/** How long a kept copy stands in, before its failing document is tried again. */
const RETRY_MS = 60_000;

/** A list is shorter than an object. The commonest client, a public one, needs no third item. */
type Packed = [
  name: string,
  uris: readonly string[],
  rest?: Omit<Metadata, 'name' | 'redirectUris'>,
];

/** The copy of a client that a user has consented to. */
interface Kept extends Expiring {
  readonly client: Client;
  readonly isWithdrawn?: boolean;
}

type Fetched = Expiring & { readonly client: Client };

const unusable = (why: string): string => `The client's metadata document can't be used: ${why}.`;

/** The publisher did not answer, or not to us: some refuse the addresses of clouds. */
class TemporaryFailure extends OAuthError {
  constructor(why: string) {
    super('invalid_client', unusable(why), 401);
  }
}

/** Finds a client in whichever of the three ways it has registered. */
export class Clients {
  readonly known: ReadonlyMap<string, Client>;
  readonly #seal: Seal;
  readonly #kept: Records<Kept>;
  readonly #documents = new ExpiringCache<Fetched>({
    size: CACHE_SIZE,
    expiryOf: ({ expiresAt }) => expiresAt,
  });

  constructor(
    private readonly options: Settings,
    private readonly runtime: Runtime,
    vault: Vault,
  ) {
    this.known = new Map(options.clients.known?.map((each) => [each.clientId, knownClient(each)]));
    this.#seal = runtime.sealFor('oauth client');
    this.#kept = vault.records('client');
  }

  /** RFC 7591. Gives the response. */
  async register(given: unknown): Promise<JsonObject> {
    const metadata = readMetadata(given, AUTH_METHODS, 'client_secret_basic');
    const hasSecret = metadata.methods.some((method) => method.startsWith('client_secret'));
    const secret = hasSecret ? randomBytes(32).toString('base64url') : undefined;
    const client = await this.#allowed(sealedClient(this.#seal, { ...metadata, secret }));
    return {
      client_id: client.clientId,
      client_id_issued_at: Math.floor(Date.now() / 1000),
      ...(secret && { client_secret: secret, client_secret_expires_at: 0 }),
      client_name: client.name,
      redirect_uris: client.redirectUris,
      token_endpoint_auth_method: client.methods[0],
      jwks_uri: client.jwksUri,
      jwks: client.keys && { keys: client.keys },
      application_type: 'native',
      grant_types: ['authorization_code', 'refresh_token'],
      response_types: ['code'],
    };
  }

  /** With `consentedOnly`, as for a code or a token, nothing is fetched or stored for a stranger. */
  async find(id: string, { consentedOnly = false } = {}): Promise<Client> {
    const known = this.known.get(id);
    if (known) return known;
    const sealed = openClient(this.#seal, id);
    // Checking a client's assertion fetches its keys and stores a record, so consent comes first.
    const needsConsent = consentedOnly && sealed?.methods.includes('private_key_jwt');
    if (sealed && !needsConsent) return this.#allowed(sealed);
    const kept = await this.#kept.read(id).catch(ignoreUnreadable);
    const hasDocument = id.startsWith('https://') && (kept || !consentedOnly);
    const load = (): Promise<Fetched | undefined> => this.#loadDocument(id, kept);
    const found = hasDocument ? await this.#documents.get(id, load) : kept;
    if (found) return this.#allowed(found.client);
    throw invalidClient('The client is not registered here.');
  }

  /** Stores a copy, which outlives both a rotation of the secret and its document's outage. */
  async keep(client: Client): Promise<void> {
    if (client.registration === 'known') return;
    const expiresAt = Date.now() + this.options.grantMs;
    await this.#kept.write(client.clientId, { client, expiresAt });
  }

  /** Fetches what a client has published, such as its document or its keys. */
  fetchPublished(url: string): Promise<GuardedResponse> {
    const { privateOrigins } = this.options.clients;
    const headers = { accept: 'application/json', 'user-agent': 'nest-mcp-server' };
    return guardedFetch(url, { headers, maxBytes: 32_768, timeoutMs: 5000, privateOrigins });
  }

  /** The kept copy stands in during a passing fault. */
  async #loadDocument(url: string, kept: Kept | undefined): Promise<Fetched | undefined> {
    if (this.options.clients.documents === false) return undefined;
    try {
      return await this.#fetchDocument(url);
    } catch (error) {
      if (!kept || kept.isWithdrawn || !(error instanceof OAuthError)) throw error;
      if (error instanceof TemporaryFailure || error.getStatus() === 503) {
        this.runtime.log.warn(`Using the last good copy of ${url}. ${error.message}`);
        return { client: kept.client, expiresAt: Date.now() + RETRY_MS };
      }
      // A later outage must not bring back a client that its publisher has withdrawn.
      await this.#kept.write(url, { ...kept, isWithdrawn: true });
      throw error;
    }
  }

  async #fetchDocument(url: string): Promise<Fetched> {
    const refuse = (why: string): OAuthError => invalidClient(unusable(why));
    const parsed = URL.canParse(url) && url.length <= MAX_URL_LENGTH ? new URL(url) : undefined;
    if (parsed?.href !== url || parsed.pathname === '/' || url.includes('#')) {
      throw refuse(
        `its URL must have a path, no dot segment or fragment, and at most ${MAX_URL_LENGTH} characters`,
      );
    }
    if (this.#documents.runningLoads >= MAX_FETCHES) {
      throw unavailable('Too many documents are being fetched.');
    }
    const { status, headers, body } = await this.fetchPublished(url).catch((error: unknown) => {
      if (!(error instanceof FetchError)) throw error;
      throw error.failure === 'size' ? refuse(error.message) : new TemporaryFailure(error.message);
    });
    const answered = `it answered with status ${status}`;
    if (status >= 500 || [401, 403, 408, 429].includes(status))
      throw new TemporaryFailure(answered);
    if (status !== 200) throw refuse(answered);
    const document = parseObject(body);
    if (!document) throw refuse('it is not JSON, or no object');
    if (document.client_id !== url) throw refuse('its client_id is not its URL');
    // A document is public, so it can hold no shared secret.
    const metadata = readMetadata(document, ['none', 'private_key_jwt'], 'none');
    const client: Client = { ...metadata, clientId: url, registration: 'document' };
    return { client, expiresAt: Date.now() + freshMs(headers['cache-control']) };
  }

  async #allowed(client: Client): Promise<Client> {
    const { allow } = this.options.clients;
    const { clientId, name, redirectUris, registration } = client;
    const shown = { clientId, name, redirectUris: [...redirectUris], registration };
    const verdict = allow ? await insideAround(this.runtime, 'allow', () => allow(shown)) : true;
    if (verdict === true) return client;
    throw new OAuthError('unauthorized_client', 'This server does not allow the client.');
  }
}

function knownClient({ clientSecret: secret, redirectUris = [], ...client }: KnownClient): Client {
  const methods: Client['methods'] = secret ? ['client_secret_basic'] : ['none'];
  return { ...client, redirectUris, methods, secret, registration: 'known' };
}

/** Registering stores nothing: a client's id is its metadata, encrypted. */
function sealedClient(seal: Seal, metadata: Metadata): Client {
  const { name = '', redirectUris, ...credentials } = metadata;
  const isPublic = credentials.methods.every((method) => method === 'none');
  const packed: Packed = isPublic ? [name, redirectUris] : [name, redirectUris, credentials];
  const clientId = seal.seal(JSON.stringify(packed));
  if (clientId.length <= MAX_ID_LENGTH) return { ...metadata, clientId, registration: 'dynamic' };
  throw invalidMetadata('The metadata is too long. Give fewer redirect URIs, or a jwks_uri.');
}

function openClient(seal: Seal, clientId: string): Client | undefined {
  const text = seal.open(clientId);
  if (text === undefined) return undefined;
  const [name, redirectUris, rest]: Packed = JSON.parse(text);
  const metadata: Metadata = { name: name || undefined, redirectUris, methods: ['none'], ...rest };
  return { ...metadata, clientId, registration: 'dynamic' };
}

function freshMs(cacheControl = ''): number {
  if (/\bno-(?:store|cache)\b/i.test(cacheControl)) return 0;
  const seconds = Number(/\bmax-age=(\d+)/i.exec(cacheControl)?.[1] ?? DEFAULT_CACHE_SECONDS);
  return Math.min(seconds, MAX_CACHE_SECONDS) * 1000;
}
