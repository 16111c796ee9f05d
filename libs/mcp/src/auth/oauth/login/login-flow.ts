import type { IncomingMessage } from 'node:http';
import { digest, randomId, type Seal } from '../../../core/protocol/seal.js';
import type { Clients } from '../clients/clients.js';
import type { Grants } from '../grants/grants.js';
import type { ScopeOffer } from '../grants/scope-offer.js';
import { type Answer, redirect, withQuery } from '../protocol/answers.js';
import { invalidRequest, OAuthError } from '../protocol/oauth-error.js';
import { queryOf, requiredParam, single } from '../protocol/requests.js';
import type { Site } from '../protocol/site.js';
import type { Approvals } from './approvals.js';
import { readAuthorizationRequest } from './authorization-request.js';
import { type ConsentOptions, consentView, type McpConsentView } from './consent-view.js';
import { accountRefusedPage, consentPage, type Ending, endingPage } from './pages.js';
import { BrowserCookie, isLoginId, isOpen, loginGone } from './pending-logins.js';
import type { PendingLogin, PendingLogins } from './pending-logins.js';
import type { UpstreamLogin } from './upstream-login.js';

/** Names a login and, after the app's own login, its user. It approves nothing. */
type Ticket = [id: string, subject?: string];

export interface LoginParts {
  readonly site: Site;
  readonly serverName: string;
  /** The URL of the app's login page, or the provider. */
  readonly login: string | UpstreamLogin;
  readonly consent: ConsentOptions;
  readonly offer: ScopeOffer;
  readonly clients: Clients;
  readonly grants: Grants;
  readonly logins: PendingLogins;
  readonly approvals: Approvals;
  readonly tickets: Seal;
}

/** Leads a browser from a host's request, through the login and the consent, back to the host. */
export class LoginFlow {
  readonly #cookie: BrowserCookie;
  readonly #upstream: UpstreamLogin | undefined;

  constructor(private readonly parts: LoginParts) {
    this.#cookie = new BrowserCookie(parts.site.isSecure);
    this.#upstream = typeof parts.login === 'string' ? undefined : parts.login;
  }

  async authorize(request: IncomingMessage): Promise<Answer> {
    const { site, clients, offer, logins, login } = this.parts;
    const asked = await readAuthorizationRequest(queryOf(request), site, clients, offer);
    const cookie = this.#cookie.read(request) ?? randomId();
    const { id } = await logins.start(asked, cookie);
    const next = typeof login === 'string' ? loginUrl(login, id) : this.#consentUrl([id]);
    return redirect(next, { 'Set-Cookie': this.#cookie.header(cookie) });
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
    const { approvals, consent } = this.parts;
    const ticket = requiredParam(queryOf(request), 'ticket');
    const { login, subject } = await this.#open(ticket, request);
    if (!isOpen(login)) return this.#showEnding(login);
    const account = subject === undefined ? login : await approvals.grantable(login, subject);
    const view = this.#view(login, ticket, { ...account, subject });
    return account.scopes ? consentPage(view, consent.render) : accountRefusedPage(view);
  }

  /**
   * A second click cancels the first one's navigation, which may or may not have reached the host.
   * So it gets a code of its own for the same grant, unless the host has its tokens by then.
   */
  async decide(request: IncomingMessage, form: URLSearchParams): Promise<Answer> {
    const { site, approvals, grants } = this.parts;
    const { login, subject } = await this.#open(requiredParam(form, 'ticket'), request);
    const { origin = site.issuer } = request.headers;
    if (origin !== site.issuer || digest(single(form, 'csrf') ?? '') !== digest(login.csrf)) {
      throw invalidRequest('The form was not sent from the consent page.', 403);
    }
    const isAllowed = requiredParam(form, 'decision') === 'allow';
    if (isAllowed && this.#upstream && isOpen(login)) {
      return redirect(await this.#upstream.begin(login));
    }
    const decided = isOpen(login) ? await this.#record(login, isAllowed, subject) : login;
    const { outcome } = decided;
    if (!isAllowed && outcome?.isAllowed === false) {
      const refusal = new OAuthError('access_denied', 'The user did not allow it.');
      return redirect(approvals.refuse(login, refusal));
    }
    const grant = isAllowed && outcome?.grantId ? await grants.read(outcome.grantId) : undefined;
    if (!grant || grant.refreshedAt || grant.subject !== subject) return this.#showEnding(decided);
    return redirect(await approvals.withCode(login, grant.id));
  }

  async returnFromUpstream(request: IncomingMessage): Promise<Answer> {
    if (!this.#upstream) throw invalidRequest('This server has no upstream provider.', 404);
    const next = await this.#upstream.finish(queryOf(request), this.#cookie.read(request));
    return typeof next === 'string' ? redirect(next) : this.#showEnding(next);
  }

  /** The first decision stands. The grant of a later one gets no code, and ends in a minute. */
  async #record(login: PendingLogin, isAllowed: boolean, subject?: string): Promise<PendingLogin> {
    const { approvals, logins } = this.parts;
    const grant = isAllowed && subject ? await approvals.approve(login, subject) : undefined;
    const outcome = { isAllowed: grant !== undefined, grantId: grant?.id };
    return logins.update(login.id, (now) => ({ outcome, ...now }));
  }

  async #showEnding(login: PendingLogin): Promise<Answer> {
    const { isAllowed, grantId } = login.outcome ?? {};
    // A login that went on to the upstream provider had the user's consent.
    let ending: Ending = isAllowed !== false ? 'expired' : login.attempt ? 'failed' : 'declined';
    if (isAllowed && (!grantId || (await this.parts.grants.read(grantId)))) ending = 'allowed';
    return endingPage(ending, this.#view(login, '', {}));
  }

  #view(
    login: PendingLogin,
    ticket: string,
    account: { subject?: string; label?: string; scopes?: readonly string[] },
  ): McpConsentView {
    const { site, serverName, consent } = this.parts;
    const page = consent.switchAccount;
    const switchAccount = page && loginUrl(new URL(page, site.issuer).href, login.id);
    const [upstream, action] = [this.#upstream?.client, site.url('consent')];
    const { subject, label, scopes = [] } = account;
    const facts = { serverName, login, subject, label, switchAccount, scopes, upstream, action };
    return consentView({ ...facts, ticket }, consent.describe);
  }

  #consentUrl(ticket: Ticket): string {
    const { site, tickets } = this.parts;
    return withQuery(site.url('consent'), { ticket: tickets.seal(JSON.stringify(ticket)) });
  }

  async #open(
    ticket: string,
    request: IncomingMessage,
  ): Promise<{ login: PendingLogin; subject?: string }> {
    const text = this.parts.tickets.open(ticket);
    if (text === undefined) throw loginGone();
    const [id, subject]: Ticket = JSON.parse(text);
    return { login: await this.parts.logins.find(id, this.#cookie.read(request)), subject };
  }
}

/** A single-page app with routes such as `/#/connect` reads its query from the fragment. */
function loginUrl(page: string, id: string): string {
  const { hash } = new URL(page);
  if (!/^#!?\//.test(hash)) return withQuery(page, { request: id });
  return `${page}${hash.includes('?') ? '&' : '?'}request=${id}`;
}
