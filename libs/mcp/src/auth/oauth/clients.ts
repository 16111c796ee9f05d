import { randomBytes } from 'node:crypto';
import type { Records } from '../../core/backplane/store.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { Seal } from '../../core/protocol/seal.js';
import { FetchError, guardedFetch, type GuardedResponse } from '../../outbound/guarded-fetch.js';
import { ExpiringCache } from '../jwt/expiring-cache.js';
import { parseObject } from '../jwt/provider.js';
import {
  AUTH_METHODS,
  type Client,
  invalidMetadata,
  type Metadata,
  readMetadata,
} from './client-metadata.js';
import { invalidClient, OAuthError, unavailable } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { KnownClient } from './options.js';
import { type Expiring, ignoreUnreadable } from './vault.js';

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

/** A client as it was fetched, or as it is stored once a user has consented to it. */
interface Copy extends Expiring {
  readonly client: Client;
  readonly isWithdrawn?: boolean;
}

/** The publisher did not answer, or not to us: some refuse the addresses of clouds. */
class TemporaryFailure extends OAuthError {}

function unusable(why: string, isTemporary = false): OAuthError {
  const Failure = isTemporary ? TemporaryFailure : OAuthError;
  return new Failure(
    'invalid_client',
    `The client's metadata document can't be used: ${why}.`,
    401,
  );
}

/** Finds a client in whichever of the three ways it has registered. */
export class Clients {
  readonly known: ReadonlyMap<string, Client>;
  readonly #seal: Seal;
  readonly #kept: Records<Copy>;
  readonly #documents = new ExpiringCache<Copy>({
    size: CACHE_SIZE,
    expiryOf: ({ expiresAt }) => expiresAt,
  });

  constructor(private readonly server: OAuthServer) {
    const { options, runtime, vault } = server;
    this.known = new Map(options.clients.known?.map((each) => [each.clientId, knownClient(each)]));
    this.#seal = runtime.sealFor('oauth client');
    this.#kept = vault('client');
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
    const load = (): Promise<Copy | undefined> => this.#loadDocument(id, kept);
    const found = hasDocument ? await this.#documents.get(id, load) : kept;
    if (found) return this.#allowed(found.client);
    throw invalidClient('The client is not registered here.');
  }

  /** Stores a copy, which outlives both a rotation of the secret and its document's outage. */
  async keep(client: Client): Promise<void> {
    if (client.registration === 'known') return;
    const expiresAt = Date.now() + this.server.options.grantMs;
    await this.#kept.write(client.clientId, { client, expiresAt });
  }

  /** Fetches what a client has published, such as its document or its keys. */
  fetchPublished(url: string): Promise<GuardedResponse> {
    const { privateOrigins } = this.server.options.clients;
    const headers = { accept: 'application/json', 'user-agent': 'nest-mcp-server' };
    return guardedFetch(url, { headers, maxBytes: 32_768, timeoutMs: 5000, privateOrigins });
  }

  /** The kept copy stands in during a passing fault. */
  async #loadDocument(url: string, kept: Copy | undefined): Promise<Copy | undefined> {
    if (this.server.options.clients.documents === false) return undefined;
    try {
      return await this.#fetchDocument(url);
    } catch (error) {
      if (!kept || kept.isWithdrawn || !(error instanceof OAuthError)) throw error;
      if (error instanceof TemporaryFailure || error.getStatus() === 503) {
        this.server.runtime.log.warn(`Using the last good copy of ${url}. ${error.message}`);
        return { client: kept.client, expiresAt: Date.now() + RETRY_MS };
      }
      // A later outage must not bring back a client that its publisher has withdrawn.
      await this.#kept.write(url, { ...kept, isWithdrawn: true });
      throw error;
    }
  }

  async #fetchDocument(url: string): Promise<Copy> {
    const parsed = URL.canParse(url) && url.length <= MAX_URL_LENGTH ? new URL(url) : undefined;
    if (parsed?.href !== url || parsed.pathname === '/' || url.includes('#')) {
      throw unusable(
        `its URL must have a path, no dot segment or fragment, and at most ${MAX_URL_LENGTH} characters`,
      );
    }
    if (this.#documents.runningLoads >= MAX_FETCHES) {
      throw unavailable('Too many documents are being fetched.');
    }
    const { status, headers, body } = await this.fetchPublished(url).catch((error: unknown) => {
      throw error instanceof FetchError ? unusable(error.message, error.failure !== 'size') : error;
    });
    const isTemporary = status >= 500 || [401, 403, 408, 429].includes(status);
    if (status !== 200) throw unusable(`it answered with status ${status}`, isTemporary);
    const document = parseObject(body);
    if (!document) throw unusable('it is not JSON, or no object');
    if (document.client_id !== url) throw unusable('its client_id is not its URL');
    // A document is public, so it can hold no shared secret.
    const metadata = readMetadata(document, ['none', 'private_key_jwt'], 'none');
    const client: Client = { ...metadata, clientId: url, registration: 'document' };
    return { client, expiresAt: Date.now() + freshMs(headers['cache-control']) };
  }

  async #allowed(client: Client): Promise<Client> {
    const { allow } = this.server.options.clients;
    if (!allow) return client;
    const { clientId, name, redirectUris, registration } = client;
    const shown = { clientId, name, redirectUris: [...redirectUris], registration };
    if ((await this.server.accounts.ask('allow', () => allow(shown))) === true) return client;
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
