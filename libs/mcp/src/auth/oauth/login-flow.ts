import { randomBytes } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { warnOnce } from '../../core/call/log.js';
import { throttledLog } from '../../core/call/throttled-log.js';
import { digest, randomId, type Seal } from '../../core/protocol/seal.js';
import { scopesIn } from '../jwt/provider.js';
import { isRegistered, redirectHost } from './client-metadata.js';
import { FolderStore } from './folder-store.js';
import type { UpstreamTokens } from './grants.js';
import {
  type Answer,
  invalidRequest,
  OAuthError,
  queryOf,
  redirect,
  requiredParam,
  single,
  withQuery,
} from './http.js';
import type { OAuthServer } from './oauth-server.js';
import { accountRefusedPage, consentPage, consentView, type Ending, endingPage } from './pages.js';
import {
  type AuthorizationRequest,
  isLoginId,
  isOpen,
  KEEP_LOGIN_MS,
  loginGone,
  type Outcome,
  type PendingLogin,
  PendingLogins,
} from './pending-logins.js';
import type { Upstream, UpstreamAttempt } from './upstream.js';

const MAX_STATE_BYTES = 2048;

const NO_SHARED_STORE =
  "A browser's login is not in this OAuth folder, as happens if replicas share no store. " +
  'Give McpModule a Redis backplane, or oauthServer a "store" that all replicas share.';

/** Names a login and, after the app's own login, its user. It approves nothing. */
type Ticket = [id: string, subject?: string];

const accountRefused = (): OAuthError =>
  new OAuthError('access_denied', 'This account may not connect to this server.', 403);

/** Leads a browser from a host's request, through the login and the consent, back to the host. */
export class LoginFlow {
  readonly #logins: PendingLogins;
  readonly #tickets: Seal;
  readonly #upstream: Upstream | undefined;
  /** The cookie holds a random value that tells one browser from another. */
  readonly #cookieName: string;

  constructor(private readonly server: OAuthServer) {
    const { site, vault, options, runtime } = server;
    const reportFull = throttledLog(runtime.log, 'Some logins are being dropped');
    this.#logins = new PendingLogins(vault, (problem) => {
      if (problem === 'full') reportFull('too many are pending');
      else if (vault.store instanceof FolderStore) warnOnce(runtime.log, NO_SHARED_STORE);
    });
    this.#tickets = runtime.sealFor('oauth ticket');
    this.#upstream = typeof options.login === 'string' ? undefined : options.login;
    // Plain HTTP is for loopback only, where not every browser takes a `Secure` cookie.
    this.#cookieName = site.issuer.startsWith('https:') ? '__Host-mcp-login' : 'mcp-login';
  }

  async authorize(request: IncomingMessage): Promise<Answer> {
    const {
      site,
      options: { login },
    } = this.server;
    const asked = await this.#readRequest(queryOf(request));
    const cookie = this.#cookieOf(request) ?? randomId();
    const { id } = await this.#logins.start(asked, cookie);
    const next = typeof login === 'string' ? site.appPage(login, id) : this.#consentUrl([id]);
    const secure = this.#cookieName.startsWith('__Host-') ? '; Secure' : '';
    const attributes = `Path=/; Max-Age=${KEEP_LOGIN_MS / 1000}; HttpOnly; SameSite=Lax${secure}`;
    return redirect(next, { 'Set-Cookie': `${this.#cookieName}=${cookie}; ${attributes}` });
  }

  /**
   * Stores nothing. A stranger can lure a logged-in user to the app's login route with the id of
   * the stranger's own login, and the ticket is then useless in the user's browser.
   */
  signIn(id: unknown, subject: string): string {
    if (this.#upstream) throw new Error("signIn() is for the app's own login, not for upstream().");
    if (isLoginId(id)) return this.#consentUrl([id, subject]);
    throw invalidRequest(
      'The parameter request is missing or malformed. Connect from the host again.',
    );
  }

  async showConsent(request: IncomingMessage): Promise<Answer> {
    const { accounts, options } = this.server;
    const ticket = requiredParam(queryOf(request), 'ticket');
    const [login, subject] = await this.#open(ticket, request);
    if (!isOpen(login)) return this.#showEnding(login);
    const account = subject ? await accounts.find(subject) : undefined;
    const scopes = subject ? accounts.grantable(account, login.scopes) : login.scopes;
    const label = subject && String(account?.label || subject);
    const view = consentView(this.server, login, { ticket, subject, label, scopes });
    return scopes ? consentPage(view, options.consent.render) : accountRefusedPage(view);
  }

  /**
   * A second click cancels the first one's navigation, which may or may not have reached the host.
   * So it gets a code of its own for the same grant, unless the host has its tokens by then.
   */
  async decide(request: IncomingMessage, form: URLSearchParams): Promise<Answer> {
    const { site, grants } = this.server;
    const [login, subject] = await this.#open(requiredParam(form, 'ticket'), request);
    const { origin = site.issuer } = request.headers;
    if (origin !== site.issuer || digest(single(form, 'csrf') ?? '') !== digest(login.csrf)) {
      throw invalidRequest('The form was not sent from the consent page.', 403);
    }
    const isAllowed = requiredParam(form, 'decision') === 'allow';
    if (isAllowed && this.#upstream && isOpen(login)) return this.#goTo(this.#upstream, login);
    const decided = isOpen(login) ? await this.#record(login, isAllowed, subject) : login;
    const { outcome } = decided;
    if (!isAllowed && outcome?.isAllowed === false) {
      const refusal = new OAuthError('access_denied', 'The user did not allow it.');
      return this.#toHost(login, refusal.toJSON());
    }
    const grant = isAllowed && outcome?.grantId ? await grants.read(outcome.grantId) : undefined;
    if (!grant || grant.refreshedAt || grant.subject !== subject) return this.#showEnding(decided);
    return this.#withCode(login, grant.id);
  }

  async returnFromUpstream(request: IncomingMessage): Promise<Answer> {
    const upstream = this.#upstream;
    if (!upstream) throw invalidRequest('This server has no upstream provider.', 404);
    const query = queryOf(request);
    const state = requiredParam(query, 'state');
    const [id = ''] = state.split('~');
    const { attempt } = await this.#logins.find(id, this.#cookieOf(request));
    if (!attempt || digest(attempt.state) !== digest(state)) throw loginGone();
    // Of two requests with one state, the second finds that the login has an outcome.
    const mine: Outcome = { isAllowed: true };
    const login = await this.#logins.update(id, (now) =>
      isOpen(now) ? { ...now, outcome: mine } : now,
    );
    if (login.outcome !== mine) return this.#showEnding(login);
    const end = (outcome: Outcome): Promise<unknown> =>
      this.#logins.update(id, (now) => ({ ...now, outcome }));
    try {
      if (query.get('error') === 'access_denied') {
        throw new OAuthError('access_denied', 'The sign-in at the provider was refused.');
      }
      const callback = this.server.site.url('callback');
      const { claims, tokens } = await upstream.use((it) => it.redeem(query, attempt, callback));
      const { subject: subjectOf, keepTokens } = upstream.options;
      const subject = await this.server.accounts.subjectFrom(() => subjectOf(claims, tokens));
      if (subject === undefined) throw accountRefused();
      const grantId = await this.#grant(login, subject, keepTokens ? tokens : undefined);
      await end({ isAllowed: true, grantId });
      return await this.#withCode(login, grantId);
    } catch (error) {
      await end({ isAllowed: false });
      // The user has seen the redirect and consented to it, so the host may be told.
      return this.#toHost(login, this.server.explain(error).toJSON());
    }
  }

  /** Reads the parameters that we know. Others, such as `nonce` and `prompt`, are ignored. */
  async #readRequest(query: URLSearchParams): Promise<AuthorizationRequest> {
    const { site, clients, accounts } = this.server;
    const clientId = requiredParam(query, 'client_id');
    if (requiredParam(query, 'response_type') !== 'code') {
      throw new OAuthError('unsupported_response_type', 'The response_type must be code.');
    }
    if ((single(query, 'response_mode') ?? 'query') !== 'query') {
      throw invalidRequest('The response_mode must be query.');
    }
    const codeChallenge = single(query, 'code_challenge');
    const isS256 = single(query, 'code_challenge_method') === 'S256';
    if (codeChallenge && !(isS256 && /^[\w-]{43}$/.test(codeChallenge))) {
      throw invalidRequest('The code_challenge must be made with the code_challenge_method S256.');
    }
    const state = single(query, 'state');
    if (state && Buffer.byteLength(state) > MAX_STATE_BYTES) {
      throw invalidRequest(`The state is over ${MAX_STATE_BYTES} bytes.`);
    }
    site.checkResource(query);
    const scopes = accounts.chooseScopes(scopesIn(single(query, 'scope')));
    const client = await clients.find(clientId);
    if (client.requirePkce !== false) requiredParam(query, 'code_challenge');
    const [sole] = client.redirectUris.length === 1 ? client.redirectUris : [];
    const redirectUri =
      single(query, 'redirect_uri') ?? sole ?? requiredParam(query, 'redirect_uri');
    if (!isRegistered(redirectUri, client.redirectUris)) {
      throw invalidRequest('The redirect_uri is not one that the client has registered.');
    }
    return { client, redirectUri, state, codeChallenge, scopes };
  }

  /** A second click goes to the provider with the first one's attempt. */
  async #goTo(upstream: Upstream, { id }: PendingLogin): Promise<Answer> {
    const fresh: UpstreamAttempt = {
      state: `${id}~${randomId()}`,
      verifier: randomBytes(32).toString('base64url'),
      nonce: randomId(),
    };
    const { attempt = fresh } = await this.#logins.update(id, (now) => ({
      attempt: fresh,
      ...now,
    }));
    const callback = this.server.site.url('callback');
    return redirect(await upstream.use((client) => client.loginUrl(attempt, callback)));
  }

  /** The first decision stands. The grant of a later one gets no code, and ends in a minute. */
  async #record(login: PendingLogin, isAllowed: boolean, subject?: string): Promise<PendingLogin> {
    const grantId = isAllowed && subject ? await this.#grant(login, subject) : undefined;
    const outcome = { isAllowed: grantId !== undefined, grantId };
    return this.#logins.update(login.id, (now) => ({ outcome, ...now }));
  }

  /** Gives the new grant's id. */
  async #grant(login: PendingLogin, subject: string, upstream?: UpstreamTokens): Promise<string> {
    const { accounts, clients, grants } = this.server;
    const scopes = accounts.grantable(await accounts.find(subject), login.scopes);
    if (!scopes) throw accountRefused();
    await clients.keep(login.client);
    const { clientId, name: clientName } = login.client;
    const host = { clientId, clientName, redirectHost: redirectHost(login.redirectUri) };
    return (await grants.create({ ...host, subject, scopes, upstream })).id;
  }

  /** Each call gives a new code, because a host that got one code twice would lose its grant. */
  async #withCode(login: PendingLogin, grantId: string): Promise<Answer> {
    const { redirectUri, codeChallenge } = login;
    const code = await this.server.tokens.issueCode({ grantId, redirectUri, codeChallenge });
    return this.#toHost(login, { code });
  }

  #toHost({ redirectUri, state }: PendingLogin, params: Record<string, string>): Answer {
    return redirect(withQuery(redirectUri, { ...params, state, iss: this.server.site.issuer }));
  }

  async #showEnding(login: PendingLogin): Promise<Answer> {
    const { isAllowed, grantId } = login.outcome ?? {};
    // A login that went on to the upstream provider had the user's consent.
    let ending: Ending = isAllowed !== false ? 'expired' : login.attempt ? 'failed' : 'declined';
    if (isAllowed && (!grantId || (await this.server.grants.read(grantId)))) ending = 'allowed';
    return endingPage(ending, consentView(this.server, login));
  }

  #consentUrl(ticket: Ticket): string {
    const sealed = this.#tickets.seal(JSON.stringify(ticket));
    return withQuery(this.server.site.url('consent'), { ticket: sealed });
  }

  async #open(ticket: string, request: IncomingMessage): Promise<[PendingLogin, subject?: string]> {
    const text = this.#tickets.open(ticket);
    if (text === undefined) throw loginGone();
    const [id, subject]: Ticket = JSON.parse(text);
    return [await this.#logins.find(id, this.#cookieOf(request)), subject];
  }

  #cookieOf({ headers: { cookie = '' } }: IncomingMessage): string | undefined {
    return new RegExp(`(?:^|; *)${this.#cookieName}=([\\w-]{22})(?:;|$)`).exec(cookie)?.[1];
  }
}
