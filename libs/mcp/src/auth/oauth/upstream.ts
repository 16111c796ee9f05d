import { setTimeout as sleep } from 'node:timers/promises';
import { SingleFlight } from '../../core/call/single-flight.js';
import type { MaybePromise } from '../../core/protocol/json.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import * as is from '../../core/protocol/rules.js';
import { reasonOf, requiredText, requireSecureUrl } from '../jwt/provider.js';
import type { Grant, UpstreamTokens } from './grants.js';
import { OAuthError, unavailable } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { UpstreamClient } from './upstream-client.js';
import type { Expiring } from './vault.js';

/** Options of `upstream`. */
export interface UpstreamOptions {
  /**
   * An OpenID provider, such as `https://accounts.google.com`, whose endpoints are discovered. In
   * Entra's, `{tenantid}` stands for the user's `tid`, and `subject` must then choose the tenants.
   */
  issuer?: string;
  /** For a provider with no discovery, such as GitHub. What `userinfo` gives becomes the claims. */
  endpoints?: { authorization: string; token: string; userinfo?: string };
  /** The app's own client at the provider. Its redirect URI is `/oauth/callback` on your origin. */
  clientId: string;
  clientSecret?: string;
  /** How the secret is sent. Default: in the body, unless the provider's metadata rules that out. */
  authMethod?: 'client_secret_basic' | 'client_secret_post';
  /** The provider's scopes. Default: `openid`, `email` and `profile`, or none with `endpoints`. */
  scopes?: readonly string[];
  /** More parameters for its login page, such as `{ access_type: 'offline' }`. */
  params?: Readonly<Record<string, string>>;
  /** Keeps the provider's tokens for `McpOAuth.upstreamToken`. Default: `false`. */
  keepTokens?: boolean;
  /** Gives the id that `findUser` takes, or `undefined` for an account that may not sign in. */
  subject: (
    claims: Readonly<Record<string, unknown>>,
    tokens: UpstreamTokens,
  ) => MaybePromise<string | undefined>;
}

/** Each login sets these itself. */
const OWN_PARAMS =
  /^(?:client_id|redirect_uri|response_(?:type|mode)|scope|state|nonce|code_challenge(?:_method)?)$/;

const RULES: is.OptionRules<UpstreamOptions> = {
  issuer: is.name,
  endpoints: is.shape({ authorization: requiredText, token: requiredText, userinfo: is.name }),
  clientId: requiredText,
  clientSecret: is.name,
  authMethod: is.oneOf('client_secret_basic', 'client_secret_post'),
  scopes: is.scopes,
  params: is.recordOf(is.text),
  keepTokens: is.flag,
  subject: is.required(
    is.rule('a function, since it alone decides which accounts get in', is.callback.test),
  ),
};

/** What ties the provider's answer to one login. */
export type UpstreamAttempt = Readonly<Record<'state' | 'verifier' | 'nonce', string>>;

export const UPSTREAM_TIMEOUT_MS = 10_000;
/** A token with less time left could expire during the call that it is fetched for. */
const MARGIN_MS = 30_000;
/** Discovery and the refresh may each take their whole time. */
const LOCK_MS = 2 * UPSTREAM_TIMEOUT_MS + 5000;
const POLL_MS = 50;

/** A provider whose accounts sign in, as `upstream` gives it. */
export class Upstream {
  /** @internal */
  readonly host: string;
  /** @internal */
  readonly scopes: string[];
  #client: UpstreamClient | undefined;

  constructor(readonly options: UpstreamOptions) {
    const { issuer = '', endpoints, scopes } = options;
    this.host = new URL(endpoints?.authorization ?? issuer).host;
    this.scopes = [...(scopes ?? (endpoints ? [] : ['openid', 'email', 'profile']))];
  }

  /** @internal Runs a step with the app's client there. No error quotes an answer, which may hold a token. */
  async use<T>(step: (client: UpstreamClient) => Promise<T>): Promise<T> {
    try {
      // oauth4webapi is ESM only, so an app's CommonJS tests could not load it with the subpath.
      const { connect } = await import('./upstream-client.js');
      return await step((this.#client ??= await connect(this)));
    } catch (error) {
      // The library's errors keep whole responses as their cause. Only those of `fetch` are safe.
      const { name, message } = Object(error);
      throw new Error(`${this.host}: ${name === 'TypeError' ? reasonOf(error) : String(message)}`);
    }
  }
}

/** Has users log in at a provider such as Google, Entra or GitHub. Give it as `login`. */
export function upstream(options: UpstreamOptions): Upstream {
  is.withErrorPrefix('upstream', () => {
    is.checkOptions(options, RULES);
    const { issuer, endpoints, params = {}, scopes } = options;
    if (!issuer && !endpoints) throw new Error('give "issuer" or "endpoints".');
    if (issuer) requireSecureUrl('"issuer"', issuer);
    for (const [name, url] of Object.entries(endpoints ?? {})) {
      if (url !== undefined) requireSecureUrl(`"endpoints.${name}"`, url);
    }
    if (options.authMethod && !options.clientSecret) {
      throw new Error('"authMethod" needs a "clientSecret".');
    }
    const own = Object.keys(params).find((name) => OWN_PARAMS.test(name));
    if (own) throw new Error(`"params" can't set ${own}, which each login sets itself.`);
    if (!endpoints && scopes && !scopes.includes('openid')) {
      throw new Error('"scopes" must include openid, or the provider names no user.');
    }
  });
  return new Upstream(options);
}

const signInAgain = (): OAuthError =>
  new OAuthError('invalid_token', 'The connection to your account has ended. Sign in again.', 401);

/** @internal Gives the function by which tools get the provider's access token of a grant. */
export function keptTokens(server: OAuthServer): (principal?: McpPrincipal) => Promise<string> {
  const { options, grants, vault } = server;
  const locks = vault('lock');
  const refreshing = new SingleFlight<string>();

  async function refresh(provider: Upstream, { id, subject, upstream }: Grant): Promise<string> {
    const kept = (await grants.read(id))?.upstream;
    if (kept && kept.expiresAt !== upstream?.expiresAt) return kept.accessToken;
    const { refreshToken } = kept ?? {};
    const tokens = refreshToken && (await provider.use((client) => client.refresh(refreshToken)));
    if (!tokens) {
      // A grant that can give no more tokens is revoked, which makes its host log in again.
      await grants.revoke(subject, id);
      throw signInAgain();
    }
    await grants.update(id, (grant) => ({ ...grant, upstream: tokens }));
    return tokens.accessToken;
  }

  /** Only one replica refreshes, since a provider may revoke a refresh token that is used twice. */
  async function withLock(id: string, work: () => Promise<string>): Promise<string> {
    const newLock = (): Expiring => ({ expiresAt: Date.now() + LOCK_MS });
    const deadline = Date.now() + LOCK_MS;
    while (!(await locks.update(id, (held) => (held ? undefined : newLock())))) {
      if (Date.now() > deadline) throw unavailable("The provider's token is being refreshed.");
      await sleep(POLL_MS);
    }
    // A lock that can't be deleted expires.
    return work().finally(() => locks.delete(id).catch(() => {}));
  }

  return async (principal) => {
    const { login } = options;
    if (typeof login === 'string' || !login.options.keepTokens) {
      throw new Error('upstreamToken() needs "login: upstream({ keepTokens: true, ... })".');
    }
    const id = principal?.claims?.grant_id;
    const grant = typeof id === 'string' ? await grants.read(id) : undefined;
    if (!grant || grant.subject !== principal?.subject) throw signInAgain();
    if (grant.upstream && isUsable(grant.upstream)) return grant.upstream.accessToken;
    return refreshing.run(grant.id, () => withLock(grant.id, () => refresh(login, grant)));
  };
}

function isUsable({ expiresAt = Infinity, refreshToken }: UpstreamTokens): boolean {
  return expiresAt - Date.now() > (refreshToken ? MARGIN_MS : 0);
}
