import { randomBytes } from 'node:crypto';
import type { Records } from '../../core/backplane/store.js';
import { isObject, isStringArray, type JsonObject } from '../../core/protocol/json.js';
import type { Seal } from '../../core/protocol/seal.js';
import { FetchError, guardedFetch, type GuardedResponse } from '../../outbound/guarded-fetch.js';
import { ExpiringCache } from '../jwt/expiring-cache.js';
import { parseObject } from '../jwt/provider.js';
import { invalidClient, OAuthError, unavailable } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { KnownClient } from './options.js';
import { problemInRedirectUri } from './redirect-uris.js';
import { type Expiring, ignoreUnreadable } from './vault.js';

export const AUTH_METHODS = [
  'none',
  'client_secret_basic',
  'client_secret_post',
  'private_key_jwt',
] as const;
type AuthMethod = (typeof AUTH_METHODS)[number];

export const JWT_BEARER = 'urn:ietf:params:oauth:grant-type:jwt-bearer';

const MAX_NAME_LENGTH = 80;
const MAX_BYTES = 4096;
/** An id travels in URLs, and hosts store it. */
const MAX_ID_LENGTH = 2048;
const MAX_URL_LENGTH = 512;
const MAX_FETCHES = 32;
const CACHE_SIZE = 500;
const DEFAULT_CACHE_SECONDS = 300;
const MAX_CACHE_SECONDS = 3600;
/** How long a kept copy stands in, before its failing document is tried again. */
const RETRY_MS = 60_000;

/** A host, as far as it has described itself. */
export interface McpOAuthClient {
  /** For a client with a metadata document, that document's URL. */
  readonly clientId: string;
  /** Unless the client is `known`, it chose this name itself. */
  readonly name?: string;
  readonly redirectUris: readonly string[];
  readonly registration: 'known' | 'document' | 'dynamic';
}

/** What is kept of a client's metadata. */
interface Metadata extends Pick<McpOAuthClient, 'name' | 'redirectUris'> {
  /** How the client may authenticate. It prefers the first. */
  readonly methods: readonly [AuthMethod, ...AuthMethod[]];
  readonly secret?: string;
  readonly jwksUri?: string;
  readonly keys?: readonly JsonObject[];
}

export interface Client extends McpOAuthClient, Metadata {
  /** Only a `known` client has these two. */
  readonly subject?: string;
  readonly requirePkce?: boolean;
}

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
  const description = `The client's metadata document can't be used: ${why}.`;
  return new Failure('invalid_client', description, 401);
}

/** @internal Finds a client in whichever of the three ways it has registered. */
export class Clients {
  readonly known: ReadonlyMap<string, Client>;
  readonly #seal: Seal;
  readonly #kept: Records<Copy>;
  readonly #documents = new ExpiringCache<Copy>(CACHE_SIZE, ({ expiresAt }) => expiresAt);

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
    const parsed = url.length <= MAX_URL_LENGTH ? URL.parse(url) : null;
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

function invalidMetadata(description: string): OAuthError {
  return new OAuthError('invalid_client_metadata', description);
}

/**
 * Reads a registration or a document. Its `application_type`, `grant_types`, `response_types` and
 * `scope` limit nothing, because hosts get them wrong, and every client is offered the same.
 */
function readMetadata(
  given: unknown,
  allowed: readonly AuthMethod[],
  byDefault: AuthMethod,
): Metadata {
  if (!isObject(given)) throw invalidMetadata('The metadata must be a JSON object.');
  // A client of an enterprise's identity provider may have no use for a browser.
  const { redirect_uris: uris = [], grant_types: grantTypes } = given;
  const redirectUris = readRedirects(uris, [grantTypes].flat().includes(JWT_BEARER));
  const { token_endpoint_auth_method: named, token_endpoint_auth_methods_supported: more } = given;
  const offered = [named, more].flat().filter(Boolean);
  const keys = offered.includes('private_key_jwt') ? readKeys(given) : undefined;
  const [first, ...others] = [...new Set(offered.length > 0 ? offered : [byDefault])]
    .flatMap((method) => allowed.filter((each) => each === method))
    .filter((method) => method !== 'private_key_jwt' || keys);
  if (!first) {
    throw invalidMetadata(
      `The token_endpoint_auth_method must be one of ${allowed.join(', ')}. ` +
        'With private_key_jwt, give jwks or an https:// jwks_uri.',
    );
  }
  const name = readName(given.client_name);
  const metadata: Metadata = { name, redirectUris, methods: [first, ...others], ...keys };
  if (Buffer.byteLength(JSON.stringify(metadata)) <= MAX_BYTES) return metadata;
  throw invalidMetadata(`The redirect URIs and keys are over ${MAX_BYTES} bytes.`);
}

function readRedirects(uris: unknown, mayBeEmpty: boolean): string[] {
  const refuse = (why: string): OAuthError => new OAuthError('invalid_redirect_uri', why);
  if (!isStringArray(uris) || (uris.length === 0 && !mayBeEmpty)) {
    throw refuse('The redirect_uris must be a list of one or more URIs.');
  }
  for (const [index, uri] of uris.entries()) {
    const fault = problemInRedirectUri(uri);
    if (fault) throw refuse(`The URI redirect_uris[${index}] ${fault}.`);
  }
  return [...new Set(uris)];
}

function readKeys({ jwks, jwks_uri }: JsonObject): Pick<Metadata, 'jwksUri' | 'keys'> | undefined {
  if (typeof jwks_uri === 'string' && jwks_uri.startsWith('https://') && URL.canParse(jwks_uri)) {
    return { jwksUri: jwks_uri };
  }
  return isObject(jwks) && Array.isArray(jwks.keys)
    ? { keys: jwks.keys.filter(isObject) }
    : undefined;
}

/** What is invisible or turns text around. Joiners and variation selectors are part of a spelling. */
const INVISIBLE = /(?!\u200c|\u200d|\p{VS})[\p{Cc}\p{Cf}\p{Cs}\p{DI}]/gu;
/** White space, and the letters and signs that are drawn as a blank. */
const BLANK = /(?:\s|\u115f|\u1160|\u2800|\u3164|\uffa0)+/gu;

/** A name loses what could disguise the rest of a page. A long one is cut between two letters. */
export function readName(name: unknown): string | undefined {
  if (typeof name !== 'string') return undefined;
  const visible = name
    .replaceAll(BLANK, ' ')
    .replaceAll(INVISIBLE, '')
    .replaceAll(/([\p{M}\p{Join_C}]{6})[\p{M}\p{Join_C}]+/gu, '$1')
    .trim();
  if (!/[\p{L}\p{N}\p{P}\p{S}]/u.test(visible)) return undefined;
  const characters = Array.from(visible);
  if (characters.length <= MAX_NAME_LENGTH) return visible;
  const start = characters.slice(0, MAX_NAME_LENGTH).join('');
  const lastLetter = new Intl.Segmenter().segment(start).containing(start.length - 1);
  return `${start.slice(0, lastLetter?.index).trimEnd()}…`;
}
