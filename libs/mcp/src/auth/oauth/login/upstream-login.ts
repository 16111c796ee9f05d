import { randomBytes } from 'node:crypto';
import { digest, randomId } from '../../../core/protocol/seal.js';
import { checkedSubject } from '../grants/users.js';
import { OAuthError } from '../protocol/oauth-error.js';
import { requiredParam } from '../protocol/requests.js';
import type { UpstreamAttempt, UpstreamClient } from '../upstream/upstream-client.js';
import type { UpstreamOptions } from '../upstream/upstream.js';
import { accountRefused, type Approvals } from './approvals.js';
import {
  isOpen,
  loginGone,
  type Outcome,
  type PendingLogin,
  type PendingLogins,
} from './pending-logins.js';

/** The part of a login that takes place at an upstream provider, after the user's consent. */
export class UpstreamLogin {
  constructor(
    readonly client: UpstreamClient,
    private readonly subjectOf: UpstreamOptions['subject'],
    private readonly logins: PendingLogins,
    private readonly approvals: Approvals,
    private readonly explain: (error: unknown) => OAuthError,
  ) {}

  /** Gives the URL of the provider's login page. */
  async begin({ id }: PendingLogin): Promise<string> {
    const attempt: UpstreamAttempt = {
      state: `${id}~${randomId()}`,
      verifier: randomBytes(32).toString('base64url'),
      nonce: randomId(),
    };
    const stored = await this.logins.update(id, (login) => ({ attempt, ...login }));
    return this.client.loginUrl(stored.attempt ?? attempt);
  }

  /**
   * Takes the provider's answer, and gives the URL that returns the browser to the host. If the
   * login has ended before, it gives that login.
   */
  async finish(query: URLSearchParams, cookie: string | undefined): Promise<string | PendingLogin> {
    const state = requiredParam(query, 'state');
    const [id = ''] = state.split('~');
    const { attempt } = await this.logins.find(id, cookie);
    if (!attempt || digest(attempt.state) !== digest(state)) throw loginGone();
    // Of two requests with one state, the second finds that the login has an outcome.
    const mine: Outcome = { isAllowed: true };
    const login = await this.logins.update(id, (now) =>
      isOpen(now) ? { ...now, outcome: mine } : now,
    );
    if (login.outcome !== mine) return login;
    const end = (outcome: Outcome): Promise<unknown> =>
      this.logins.update(id, (now) => ({ ...now, outcome }));
    try {
      const grantId = await this.#approve(login, attempt, query);
      await end({ isAllowed: true, grantId });
      return await this.approvals.withCode(login, grantId);
    } catch (error) {
      await end({ isAllowed: false });
      // The user has seen the redirect and consented to it, so the host may be told.
      return this.approvals.refuse(login, this.explain(error));
    }
  }

  async #approve(
    login: PendingLogin,
    attempt: UpstreamAttempt,
    query: URLSearchParams,
  ): Promise<string> {
    const error = query.get('error');
    if (error === 'access_denied') {
      throw new OAuthError(error, 'The sign-in at the provider was refused.');
    }
    if (error) throw new Error(`${this.client.host} answered a login with ${error.slice(0, 60)}.`);
    const { options } = this.client;
    const { claims, tokens } = await this.client.redeem(query, attempt);
    const subject = checkedSubject(await this.subjectOf(claims, tokens));
    if (subject === undefined) throw accountRefused();
    const kept = options.keepTokens ? tokens : undefined;
    return (await this.approvals.approve(login, subject, kept)).id;
  }
}
