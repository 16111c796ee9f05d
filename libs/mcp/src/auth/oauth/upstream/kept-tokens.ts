import { setTimeout as sleep } from 'node:timers/promises';
import type { Records } from '../../../core/backplane/store.js';
import { SingleFlight } from '../../../core/call/single-flight.js';
import type { McpPrincipal } from '../../../core/protocol/principal.js';
import type { Grant, Grants, UpstreamTokens } from '../grants/grants.js';
import { OAuthError, unavailable } from '../protocol/oauth-error.js';
import type { Expiring, Vault } from '../store/vault.js';
import { UPSTREAM_TIMEOUT_MS, type UpstreamClient, UpstreamRefusal } from './upstream-client.js';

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

  constructor(
    private readonly client: UpstreamClient,
    private readonly grants: Grants,
    vault: Vault,
  ) {
    this.#locks = vault.records('lock');
  }

  async accessToken(principal: McpPrincipal | undefined): Promise<string> {
    const id = principal?.claims?.grant_id;
    if (!principal || typeof id !== 'string') throw signInAgain();
    const grant = await this.grants.read(id);
    if (grant?.subject !== principal.subject) throw signInAgain();
    if (grant.upstream && isUsable(grant.upstream)) return grant.upstream.accessToken;
    return this.#refreshing.run(id, () => this.#underLock(grant));
  }

  /** Only one replica refreshes, since a provider may revoke a refresh token that is used twice. */
  async #underLock({ id, subject, upstream: stale }: Grant): Promise<string> {
    const take = (held?: Expiring): Expiring | undefined =>
      held ? undefined : { expiresAt: Date.now() + LOCK_MS };
    const deadline = Date.now() + LOCK_MS;
    while (!(await this.#locks.update(id, take))) {
      if (Date.now() > deadline) throw unavailable("The provider's token is being refreshed.");
      await sleep(POLL_MS);
    }
    try {
      const tokens = (await this.grants.read(id))?.upstream;
      if (tokens && tokens.expiresAt !== stale?.expiresAt) return tokens.accessToken;
      return await this.#refresh(subject, id, tokens?.refreshToken);
    } finally {
      // A lock that can't be deleted expires.
      await this.#locks.delete(id).catch(() => {});
    }
  }

  /** A grant that can give no more tokens is revoked, which makes its host log in again. */
  async #refresh(subject: string, id: string, refreshToken: string | undefined): Promise<string> {
    try {
      if (refreshToken) {
        const tokens = await this.client.refresh(refreshToken);
        await this.grants.update(id, (grant) => ({ ...grant, upstream: tokens }));
        return tokens.accessToken;
      }
    } catch (error) {
      if (!(error instanceof UpstreamRefusal)) throw error;
    }
    await this.grants.revoke(subject, id);
    throw signInAgain();
  }
}

function isUsable({ expiresAt = Infinity, refreshToken }: UpstreamTokens): boolean {
  return expiresAt - Date.now() > (refreshToken ? MARGIN_MS : 0);
}
