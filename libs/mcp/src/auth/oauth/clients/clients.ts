import { randomBytes } from 'node:crypto';
import type { Records } from '../../../core/backplane/store.js';
import type { Log } from '../../../core/call/log.js';
import type { JsonObject, MaybePromise } from '../../../core/protocol/json.js';
import type { Seal } from '../../../core/protocol/seal.js';
import { invalidClient, OAuthError } from '../protocol/oauth-error.js';
import { ignoreUnreadable, type Expiring, type Vault } from '../store/vault.js';
import {
  AUTH_METHODS,
  invalidMetadata,
  readMetadata,
  type AuthMethod,
  type Client,
  type McpOAuthClient,
  type Metadata,
} from './client.js';
import { Documents, isWithdrawal, type FetchPublished } from './documents.js';

/** An id travels in URLs, and hosts store it. */
const MAX_ID_LENGTH = 2048;

/** A list is shorter than an object. The commonest client, a public one, needs no third item. */
type Packed = [name: string, redirectUris: readonly string[], credentials?: Credentials];
type Credentials = Omit<Metadata, 'name' | 'redirectUris'>;

const PUBLIC: { methods: [AuthMethod] } = { methods: ['none'] };

export interface KnownClient {
  clientId: string;
  name?: string;
  /** A client that signs in with no browser needs none. */
  redirectUris?: readonly string[];
  /** Without one, the client is public. */
  clientSecret?: string;
  /** The user as whom this client may get a token by `client_credentials`. It needs a secret. */
  subject?: string;
  /** `false` lets a client with a secret log in without PKCE. Default: `true`. */
  requirePkce?: boolean;
}

export interface ClientOptions {
  /** Decides on each client that is not `known`, when it registers, logs in and refreshes. */
  allow?: (client: McpOAuthClient) => MaybePromise<boolean>;
  /** Clients that you register yourself. */
  known?: readonly KnownClient[];
  /** `false`: no metadata document is fetched, and hosts register themselves. Default: `true`. */
  documents?: boolean;
  /** HTTPS origins whose documents and keys may be at a private address. */
  privateOrigins?: readonly string[];
}

/** Finds a client in whichever of the three ways it has registered. */
export class Clients {
  readonly #known: ReadonlyMap<string, Client>;
  readonly #documents: Documents | undefined;
  /** A copy of each client that a user has consented to. */
  readonly #kept: Records<Expiring & { client: Client; isWithdrawn?: boolean }>;

  constructor(
    private readonly options: ClientOptions,
    private readonly seal: Seal,
    vault: Vault,
    fetchPublished: FetchPublished,
    private readonly keepMs: number,
    log: Log,
  ) {
    this.#known = new Map(options.known?.map((known) => [known.clientId, knownClient(known)]));
    this.#documents = options.documents === false ? undefined : new Documents(fetchPublished, log);
    this.#kept = vault.records('client');
  }

  get hasMachines(): boolean {
    return [...this.#known.values()].some(({ subject }) => subject !== undefined);
  }

  isKnown(id: string): boolean {
    return this.#known.has(id);
  }

  /** RFC 7591. Gives the response. */
  async register(given: unknown): Promise<JsonObject> {
    const metadata = readMetadata(given, AUTH_METHODS, 'client_secret_basic');
    const hasSecret = metadata.methods.some((method) => method.startsWith('client_secret'));
    const secret = hasSecret ? randomBytes(32).toString('base64url') : undefined;
    const client = await this.#allowed(sealedClient(this.seal, { ...metadata, secret }));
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

  /** The client that starts a login. */
  find(id: string): Promise<Client> {
    return this.#find(id, true);
  }

  /** The client that presents a code or a token. Nothing is fetched or stored for a stranger. */
  findConsented(id: string): Promise<Client> {
    return this.#find(id, false);
  }

  /** Stores a copy, which outlives both a rotation of the secret and its document's outage. */
  async keep(client: Client): Promise<void> {
    if (client.registration === 'known') return;
    await this.#kept.write(client.clientId, { client, expiresAt: Date.now() + this.keepMs });
  }

  async #find(id: string, mayBeNew: boolean): Promise<Client> {
    const known = this.#known.get(id);
    if (known) return known;
    const sealed = openClient(this.seal, id);
    // Checking a client's assertion fetches its keys and stores a record, so consent comes first.
    const needsConsent = !mayBeNew && sealed?.methods.includes('private_key_jwt');
    if (sealed && !needsConsent) return this.#allowed(sealed);
    const kept = await this.#kept.read(id).catch(ignoreUnreadable);
    let client = kept?.client;
    if (id.startsWith('https://') && (kept || mayBeNew)) {
      const lastGood = kept?.isWithdrawn ? undefined : client;
      client = await this.#documents?.find(id, lastGood).catch(async (error: unknown) => {
        // A later outage must not bring back a client that its publisher has withdrawn.
        if (kept && lastGood && isWithdrawal(error)) {
          await this.#kept.write(id, { ...kept, isWithdrawn: true });
        }
        throw error;
      });
    }
    if (client) return this.#allowed(client);
    throw invalidClient('The client is not registered here.');
  }

  async #allowed(client: Client): Promise<Client> {
    const { allow } = this.options;
    const { clientId, name, redirectUris, registration } = client;
    const shown = { clientId, name, redirectUris: [...redirectUris], registration };
    if (!allow || (await allow(shown)) === true) return client;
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
  const [name, redirectUris, credentials = PUBLIC]: Packed = JSON.parse(text);
  return {
    clientId,
    name: name || undefined,
    redirectUris,
    ...credentials,
    registration: 'dynamic',
  };
}
