import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import type { McpAuthOptions, McpVerifier } from '../../nest/options/auth-options.js';
import { PRIVATE_ORIGINS_RULE } from '../../outbound/private-origins.js';
import { requiredText, requireSecureUrl } from '../jwt/option-rules.js';
import type { ClientOptions, KnownClient } from './clients/clients.js';
import { problemInRedirectUri } from './clients/redirect-uri.js';
import type { Lifetimes } from './grants/grants.js';
import type { FindUser } from './grants/users.js';
import type { ConsentOptions } from './login/consent-view.js';
import type { McpOAuthStore } from './store/vault.js';
import type { EnterpriseOptions } from './tokens/assertions.js';
import { Upstream } from './upstream/upstream.js';

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;
/** With `client_credentials` the secret alone gives a token, and no throttler limits the guesses. */
const MIN_SECRET_LENGTH = 32;

/** Options of `oauthServer`. Those that `auth` has too mean the same here. */
export interface OAuthServerOptions extends Omit<
  McpAuthOptions,
  'authorizationServers' | 'verifier' | 'audience'
> {
  /** The path or URL of the app's login for hosts, which gets `?request=…`; or `upstream(...)`. */
  login: string | Upstream;
  /** Runs on every call and refresh. `undefined` shuts the user out. */
  findUser: FindUser;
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

const KNOWN_RULES: is.OptionRules<KnownClient> = {
  clientId: requiredText,
  name: is.name,
  redirectUris: is.listOf(is.name),
  clientSecret: is.name,
  subject: is.name,
  requirePkce: is.flag,
};

/** The rule for options that are passed on to `auth`, where the module checks them. */
const passedOn = is.rule('as in "auth"', () => true);

const PAGE_RULE = is.rule(
  'a path or a URL',
  (value) => typeof value === 'string' && /^(?:\/|https?:)/.test(value),
);

const RULES: is.OptionRules<OAuthServerOptions> = {
  resource: requiredText,
  scopes: passedOn,
  implies: passedOn,
  anonymous: passedOn,
  credentials: passedOn,
  replacesGuards: passedOn,
  replacesMiddleware: passedOn,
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
    is.rule(
      'an object with get, set, swap and delete',
      (value) =>
        isObject(value) &&
        ['get', 'set', 'swap', 'delete'].every((name) => is.callback.test(value[name])),
    ),
  ),
  path: is.rule(
    'a path such as /oauth',
    (value) => typeof value === 'string' && /^[\w/-]+$/.test(value),
  ),
  accessTokenMs: is.integerFrom(1000),
  idleMs: is.integerFrom(1000),
  grantMs: is.integerFrom(1000),
  reuseMs: is.integerFrom(0),
};

export function checkOAuthOptions(options: OAuthServerOptions): void {
  is.checkOptions(options, RULES);
  const { resource, login, enterprise, consent = {}, clients: { known = [] } = {} } = options;
  requireSecureUrl('"resource"', resource);
  for (const [name, page] of Object.entries({
    login,
    'consent.switchAccount': consent.switchAccount,
  })) {
    if (typeof page !== 'string') continue;
    requireSecureUrl(`"${name}"`, URL.canParse(page, resource) && new URL(page, resource).href);
  }
  if (consent.switchAccount && typeof login !== 'string') {
    throw new Error('"consent.switchAccount" is for your own login. upstream() has consent first.');
  }
  if (Array.isArray(enterprise?.issuers)) {
    for (const issuer of enterprise.issuers) requireSecureUrl('"enterprise.issuers"', issuer);
  }
  for (const [index, client] of known.entries()) {
    is.withErrorPrefix(`"clients.known[${index}]"`, () =>
      checkKnown(client, known.slice(0, index), !enterprise),
    );
  }
  const { accessTokenMs, idleMs } = lifetimesOf(options);
  if (idleMs <= accessTokenMs) {
    throw new Error(
      '"idleMs" must be more than "accessTokenMs", or no host could refresh in time.',
    );
  }
}

function checkKnown(
  client: KnownClient,
  earlier: readonly KnownClient[],
  needsWayIn: boolean,
): void {
  is.checkOptions(client, KNOWN_RULES);
  // An unset environment variable must not turn a confidential client into a public one.
  if ('clientSecret' in client && !client.clientSecret) {
    throw new Error('"clientSecret" is undefined. Set it, or leave it out for a public client.');
  }
  if (earlier.some(({ clientId }) => clientId === client.clientId)) {
    throw new Error('its "clientId" is listed twice.');
  }
  const { clientSecret = '', subject, requirePkce, redirectUris = [] } = client;
  if (subject && clientSecret.length < MIN_SECRET_LENGTH) {
    throw new Error(`"subject" needs a "clientSecret" of ${MIN_SECRET_LENGTH} characters or more.`);
  }
  if (requirePkce === false && !clientSecret) {
    throw new Error('"requirePkce: false" needs a "clientSecret".');
  }
  if (redirectUris.length === 0 && !subject && needsWayIn) {
    throw new Error('it needs "redirectUris", or a "subject" for client_credentials.');
  }
  for (const uri of redirectUris) {
    const fault = problemInRedirectUri(uri);
    if (fault) throw new Error(`the redirect URI ${uri} ${fault}.`);
  }
}

export function lifetimesOf(options: Partial<Lifetimes>): Lifetimes {
  const {
    accessTokenMs = 60 * MINUTE,
    idleMs = 30 * DAY,
    grantMs = 365 * DAY,
    reuseMs = 2 * MINUTE,
  } = options;
  return { accessTokenMs, idleMs, grantMs, reuseMs };
}
