import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import type { McpAuthOptions } from '../../nest/options/auth-options.js';
import { PRIVATE_ORIGINS_RULE } from '../../outbound/private-origins.js';
import { requiredText, requireSecureUrl } from '../jwt/option-rules.js';
import type { ClientOptions, KnownClient } from './clients/clients.js';
import { redirectFault } from './clients/redirect-uri.js';
import type { FindUser } from './grants/users.js';
import type { ConsentOptions } from './login/consent-view.js';
import type { McpOAuthStore } from './store/sealed-records.js';
import { Upstream } from './upstream/upstream.js';

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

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
  /** How long a refresh token still works after its first use. Default: 2 minutes. */
  reuseMs?: number;
}

export type Lifetimes = Record<'accessTokenMs' | 'idleMs' | 'grantMs' | 'reuseMs', number>;

const KNOWN_RULES: is.OptionRules<KnownClient> = {
  clientId: requiredText,
  name: is.name,
  redirectUris: is.required(is.listOf(is.name)),
  clientSecret: is.name,
};

/** These go on into `auth`, where the module checks them. */
const passedOn = is.rule('as in "auth"', () => true);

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
      (value) =>
        value instanceof Upstream || (typeof value === 'string' && /^(?:\/|https?:)/.test(value)),
    ),
  ),
  findUser: is.required(is.callback),
  consent: is.shape<ConsentOptions>({ describe: is.recordOf(is.name), render: is.callback }),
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
  const { resource, login, clients: { known = [] } = {} } = options;
  requireSecureUrl('"resource"', resource);
  if (typeof login === 'string') {
    requireSecureUrl('"login"', URL.canParse(login, resource) && new URL(login, resource).href);
  }
  for (const [index, client] of known.entries()) {
    is.withPlace(`"clients.known[${index}]"`, () => checkKnown(client, known.slice(0, index)));
  }
  const { accessTokenMs, idleMs } = lifetimesOf(options);
  if (idleMs <= accessTokenMs) {
    throw new Error(
      '"idleMs" must be more than "accessTokenMs", or no host could refresh in time.',
    );
  }
}

function checkKnown(client: KnownClient, earlier: readonly KnownClient[]): void {
  is.checkOptions(client, KNOWN_RULES);
  // An unset environment variable must not turn a confidential client into a public one.
  if ('clientSecret' in client && !client.clientSecret) {
    throw new Error('"clientSecret" is undefined. Set it, or leave it out for a public client.');
  }
  if (earlier.some(({ clientId }) => clientId === client.clientId)) {
    throw new Error('its "clientId" is listed twice.');
  }
  if (client.redirectUris.length === 0) throw new Error('"redirectUris" is empty.');
  for (const uri of client.redirectUris) {
    const fault = redirectFault(uri);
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
