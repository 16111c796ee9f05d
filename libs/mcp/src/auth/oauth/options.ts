import { KEY_METHODS } from '../../core/backplane/store.js';
import type { MaybePromise } from '../../core/protocol/json.js';
import type { McpUser } from '../../core/protocol/principal.js';
import * as is from '../../core/protocol/rules.js';
import type { McpAuthOptions, McpVerifier } from '../../nest/options/auth-options.js';
import { AUTH_RULES } from '../../nest/options/option-rules.js';
import { PRIVATE_ORIGINS_RULE } from '../../outbound/private-origins.js';
import { requiredText, requireSecureUrl } from '../jwt/provider.js';
import { JWT_BEARER, type McpOAuthClient } from './clients.js';
import { problemInRedirectUri } from './redirect-uris.js';
import type { McpConsentView } from './pages.js';
import { Upstream } from './upstream.js';
import type { McpOAuthStore } from './vault.js';

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;
/**
 * A secret must be too long to guess (RFC 6749, 2.3.1 and 10.10): these are 128 bits in hex. A limit
 * on wrong guesses would let a stranger lock the client out.
 */
const MIN_SECRET_LENGTH = 32;

/** Options of `oauthServer`. Those that `auth` has too mean the same here. */
export interface OAuthServerOptions extends Omit<
  McpAuthOptions,
  'authorizationServers' | 'verifier' | 'audience'
> {
  /** The path or URL of the app's login for hosts, which gets `?request=…`; or `upstream(...)`. */
  login: string | Upstream;
  /** Runs on every call and refresh. `undefined` shuts the user out. */
  findUser: (subject: string) => MaybePromise<Account | undefined | null>;
  consent?: ConsentOptions;
  clients?: ClientOptions;
  /** Checks a bearer token that this server did not issue, such as an API key. */
  verifier?: McpVerifier;
  enterprise?: EnterpriseOptions;
  /** A store, or a folder's path. Default: a shared `backplane`, or else the folder `.mcp-oauth`. */
  store?: McpOAuthStore | string;
  /** Where the OAuth routes are, from the root and whatever the global prefix. Default: `'/oauth'`. */
  path?: string;
  /** How long an access token lasts. Default: 1 hour. */
  accessTokenMs?: number;
  /** How long a grant lasts without a refresh. Default: 30 days. */
  idleMs?: number;
  /** How long a grant lasts at most. Default: 1 year. */
  grantMs?: number;
  /** How long a refresh token still works after its first use, for 16 more refreshes at most. Default: 2 minutes. */
  reuseMs?: number;
}

export interface Account {
  /** Becomes `req.user`. */
  user: McpUser;
  tenant?: string;
  /** The account's name on the consent page, such as its email address. Default: the subject. */
  label?: string;
  /** The most that this user's tokens may do. Default: any scope that the user consents to. */
  scopes?: readonly string[];
}

export interface KnownClient {
  clientId: string;
  name?: string;
  /** A client that signs in with no browser needs none. */
  redirectUris?: readonly string[];
  /** A random one of 32 characters or more. Without one, the client is public. */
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

export interface ConsentOptions {
  /** What each scope allows, in a user's words, such as `'See your orders'`. */
  describe?: Readonly<Record<string, string>>;
  /** Gives the HTML of your own page. It may load styles, fonts and images, but runs no script. */
  render?: (view: McpConsentView) => MaybePromise<string>;
  /** The path or URL of a page that logs the user in as someone else. It gets `?request=…`. */
  switchAccount?: string;
}

/** Lets a company's identity provider connect its staff, with no consent page. */
export interface EnterpriseOptions {
  /** The providers to trust, each exactly as in `iss`. Keys are fetched only from these. */
  issuers: readonly string[] | ((issuer: string) => MaybePromise<boolean>);
  /** Gives the id that `findUser` takes, or `undefined` to refuse. A `sub` is unique only per `iss`. */
  subject: (claims: Readonly<Record<string, unknown>>) => MaybePromise<string | undefined>;
}

/** The options, with their defaults. */
export type Settings = ReturnType<typeof settingsOf>;

const KNOWN_RULES: is.OptionRules<KnownClient> = {
  clientId: requiredText,
  name: is.name,
  redirectUris: is.listOf(is.name),
  clientSecret: is.rule(
    `a random string of ${MIN_SECRET_LENGTH} characters or more, such as "openssl rand -hex 32" gives`,
    (value) => typeof value === 'string' && value.length >= MIN_SECRET_LENGTH,
  ),
  subject: is.name,
  requirePkce: is.flag,
};

const { authorizationServers: _servers, audience: _audience, ...SHARED_RULES } = AUTH_RULES;
/** The options that `auth` has too. */
export const SHARED_OPTIONS = Object.keys(SHARED_RULES);

const PAGE_RULE = is.matching('a path or a URL', /^(?:\/|https?:)/);

const RULES: is.OptionRules<OAuthServerOptions> = {
  ...SHARED_RULES,
  resource: requiredText,
  login: is.required(
    is.rule(
      'a path such as /login/mcp, a URL, or what upstream() returns',
      (value) => value instanceof Upstream || PAGE_RULE.test(value),
    ),
  ),
  findUser: is.required(is.callback),
  consent: is.shape<ConsentOptions>({
    describe: is.recordOf(is.name),
    render: is.callback,
    switchAccount: PAGE_RULE,
  }),
  verifier: is.callback,
  enterprise: is.shape<EnterpriseOptions>({
    issuers: is.required(is.either(is.listOf(is.name), is.callback)),
    subject: is.required(is.callback),
  }),
  clients: is.shape<ClientOptions>({
    allow: is.callback,
    known: is.listOf(is.object),
    documents: is.flag,
    privateOrigins: PRIVATE_ORIGINS_RULE,
  }),
  store: is.either(
    is.rule("a folder's path", is.name.test),
    is.rule('an object with get, set, swap and delete', (value) =>
      KEY_METHODS.every((name) => is.callback.test(Object(value)[name])),
    ),
  ),
  path: is.matching('a path such as /oauth', /^[\w/-]+$/),
  accessTokenMs: is.integerFrom(1000),
  idleMs: is.integerFrom(1000),
  grantMs: is.integerFrom(1000),
  reuseMs: is.integerFrom(0),
};

/** Checks the options, and adds their defaults. */
export function settingsOf(options: OAuthServerOptions) {
  is.checkOptions(options, RULES);
  const { resource, login, enterprise, scopes = [], consent = {}, clients = {} } = options;
  const { accessTokenMs = 60 * MINUTE, reuseMs = 2 * MINUTE } = options;
  const { idleMs = 30 * DAY, grantMs = 365 * DAY } = options;
  requireSecureUrl('"resource"', resource);
  if (typeof login === 'string') requireSecureUrl('"login"', URL.parse(login, resource)?.href);
  if (consent.switchAccount) {
    requireSecureUrl('"consent.switchAccount"', URL.parse(consent.switchAccount, resource)?.href);
  }
  if (consent.switchAccount && typeof login !== 'string') {
    throw new Error('"consent.switchAccount" is for your own login. upstream() has consent first.');
  }
  if (Array.isArray(enterprise?.issuers)) {
    for (const issuer of enterprise.issuers) requireSecureUrl('"enterprise.issuers"', issuer);
  }
  for (const [index, client] of clients.known?.entries() ?? []) {
    is.withErrorPrefix(`"clients.known[${index}]"`, () => checkKnown(client, index, options));
  }
  if (idleMs <= accessTokenMs) {
    throw new Error(
      '"idleMs" must be more than "accessTokenMs", or no host could refresh in time.',
    );
  }
  const grantTypes = ['authorization_code', 'refresh_token'];
  if (clients.known?.some(({ subject }) => subject)) grantTypes.push('client_credentials');
  if (enterprise) grantTypes.push(JWT_BEARER);
  const times = { accessTokenMs, idleMs, grantMs, reuseMs };
  return { ...options, ...times, scopes, consent, clients, grantTypes };
}

function checkKnown(client: KnownClient, index: number, options: OAuthServerOptions): void {
  is.checkOptions(client, KNOWN_RULES);
  // An unset environment variable must not turn a confidential client into a public one.
  if ('clientSecret' in client && !client.clientSecret) {
    throw new Error('"clientSecret" is undefined. Set it, or leave it out for a public client.');
  }
  if (options.clients?.known?.findIndex(({ clientId }) => clientId === client.clientId) !== index) {
    throw new Error('its "clientId" is listed twice.');
  }
  const { clientSecret, subject, requirePkce, redirectUris = [] } = client;
  if (subject && !clientSecret) throw new Error('"subject" needs a "clientSecret".');
  if (requirePkce === false && !clientSecret) {
    throw new Error('"requirePkce: false" needs a "clientSecret".');
  }
  if (redirectUris.length === 0 && !subject && !options.enterprise) {
    throw new Error('it needs "redirectUris", or a "subject" for client_credentials.');
  }
  for (const uri of redirectUris) {
    const fault = problemInRedirectUri(uri);
    if (fault) throw new Error(`the redirect URI ${uri} ${fault}.`);
  }
}
