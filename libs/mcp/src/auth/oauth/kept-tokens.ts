import { setTimeout as sleep } from 'node:timers/promises';
import type { Records } from '../../core/backplane/store.js';
import { SingleFlight } from '../../core/call/single-flight.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import type { Grant, UpstreamTokens } from './grants.js';
import { OAuthError, unavailable } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import { type Upstream, UPSTREAM_TIMEOUT_MS } from './upstream.js';
import type { Expiring } from './vault.js';

/** A token with less time left could expire during the call that it is fetched for. */
const MARGIN_MS = 30_000;
/** Discovery and the refresh may each take their whole time. */
const LOCK_MS = 2 * UPSTREAM_TIMEOUT_MS + 5000;
const POLL_MS = 50;

const signInAgain = (): OAuthError =>
  new OAuthError('invalid_token', 'The connection to your account has ended. Sign in again.', 401);

/** Gives tools the provider's access token of a grant. */
export class KeptTokens {
  readonly #locks: Records<Expiring>;
  readonly #refreshing = new SingleFlight<string>();

  constructor(private readonly server: OAuthServer) {
    this.#locks = server.vault.records('lock');
  }

  async accessToken(principal: McpPrincipal | undefined): Promise<string> {
    const { login } = this.server.options;
    if (typeof login === 'string' || !login.options.keepTokens) {
      throw new Error('upstreamToken() needs "login: upstream({ keepTokens: true, ... })".');
    }
    const id = principal?.claims?.grant_id;
    const grant = typeof id === 'string' ? await this.server.grants.read(id) : undefined;
    if (!grant || grant.subject !== principal?.subject) throw signInAgain();
    if (grant.upstream && isUsable(grant.upstream)) return grant.upstream.accessToken;
    return this.#refreshing.run(grant.id, () => this.#refresh(login, grant));
  }

  async #refresh(provider: Upstream, { id, subject, upstream: stale }: Grant): Promise<string> {
    const { grants } = this.server;
    await this.#lock(id);
    try {
      const kept = (await grants.read(id))?.upstream;
      if (kept && kept.expiresAt !== stale?.expiresAt) return kept.accessToken;
      const { refreshToken } = kept ?? {};
      const tokens = refreshToken && (await provider.use((client) => client.refresh(refreshToken)));
      if (!tokens) {
        // A grant that can give no more tokens is revoked, which makes its host log in again.
        await grants.revoke(subject, id);
        throw signInAgain();
      }
      await grants.update(id, (grant) => ({ ...grant, upstream: tokens }));
      return tokens.accessToken;
    } finally {
      // A lock that can't be deleted expires.
      await this.#locks.delete(id).catch(() => {});
    }
  }

  /** Only one replica refreshes, since a provider may revoke a refresh token that is used twice. */
  async #lock(id: string): Promise<void> {
    const take = (held?: Expiring): Expiring | undefined =>
      held ? undefined : { expiresAt: Date.now() + LOCK_MS };
    const deadline = Date.now() + LOCK_MS;
    while (!(await this.#locks.update(id, take))) {
      if (Date.now() > deadline) throw unavailable("The provider's token is being refreshed.");
      await sleep(POLL_MS);
    }
  }
}

function isUsable({ expiresAt = Infinity, refreshToken }: UpstreamTokens): boolean {
  return expiresAt - Date.now() > (refreshToken ? MARGIN_MS : 0);
}
