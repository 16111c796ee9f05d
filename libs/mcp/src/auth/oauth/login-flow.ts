import { randomBytes } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { digest, randomId } from '../../core/protocol/seal.js';
import { scopesIn } from '../jwt/provider.js';
import { isRegistered, redirectHost } from './client-metadata.js';
import type { UpstreamTokens } from './grants.js';
import {
  type Answer,
  invalidRequest,
  OAuthError,
  redirect,
  requiredParam,
  single,
  withQuery,
} from './http.js';
import type { OAuthServer } from './oauth-server.js';
import { accountRefusedPage, consentPage, consentView, endingPage } from './pages.js';
import {
  type AuthorizationRequest,
  isLoginId,
  isOpen,
  KEEP_LOGIN_MS,
  loginGone,
  type PendingLogin,
  PendingLogins,
} from './pending-logins.js';
import type { Upstream, UpstreamAttempt } from './upstream.js';

const MAX_STATE_BYTES = 2048;

/** Names a login and, after the app's own login, its user. It approves nothing. */
type Ticket = [id: string, subject?: string];

const accountRefused = (): OAuthError =>
  new OAuthError('access_denied', 'This account may not connect to this server.', 403);

/** Leads a browser from a host's request, through the login and the consent, back to the host. */
export function loginFlow(server: OAuthServer) {
  const { options, site, accounts, clients, grants, tokens } = server;
  const logins = new PendingLogins(server);
  const tickets = server.runtime.sealFor('oauth ticket');
  const upstream = typeof options.login === 'string' ? undefined : options.login;
  const callback = site.url('callback');
  // The cookie holds a random value that tells one browser from another. Plain HTTP is for loopback
  // only, where not every browser takes a `Secure` cookie.
  const isSecure = site.issuer.startsWith('https:');
  const cookieName = isSecure ? '__Host-mcp-login' : 'mcp-login';

  async function authorize(query: URLSearchParams, request: IncomingMessage): Promise<Answer> {
    const { login: page } = options;
    const cookie = cookieOf(request) ?? randomId();
    const { id } = await logins.start(await readRequest(query), cookie);
    const next = typeof page === 'string' ? site.appPage(page, id) : consentUrl([id]);
    const attributes = `Path=/; Max-Age=${KEEP_LOGIN_MS / 1000}; HttpOnly; SameSite=Lax`;
    const setCookie = `${cookieName}=${cookie}; ${attributes}${isSecure ? '; Secure' : ''}`;
    return redirect(next, { 'Set-Cookie': setCookie });
  }

  /**
   * Stores nothing. A stranger can lure a logged-in user to the app's login route with the id of
   * the stranger's own login, and the ticket is then useless in the user's browser.
   */
  function signIn(id: unknown, subject: string): string {
    if (upstream) throw new Error("signIn() is for the app's own login, not for upstream().");
    if (isLoginId(id)) return consentUrl([id, subject]);
    throw invalidRequest(
      'The parameter request is missing or malformed. Connect from the host again.',
    );
  }

  async function showConsent(query: URLSearchParams, request: IncomingMessage): Promise<Answer> {
    const ticket = requiredParam(query, 'ticket');
    const [id, subject] = openTicket(ticket);
    const login = await logins.find(id, cookieOf(request));
    if (!isOpen(login)) return showEnding(login);
    const account = subject ? await accounts.find(subject) : undefined;
    const scopes = subject ? accounts.grantable(account, login.scopes) : login.scopes;
    const label = subject && String(account?.label || subject);
    const view = consentView(server, login, { ticket, subject, label, scopes });
    return scopes ? consentPage(view, options.consent.render) : accountRefusedPage(view);
  }

  /**
   * A second click cancels the first one's navigation, which may or may not have reached the host.
   * So it gets a code of its own for the same grant, unless the host has its tokens by then.
   */
  async function decide(form: URLSearchParams, request: IncomingMessage): Promise<Answer> {
    const [id, subject] = openTicket(requiredParam(form, 'ticket'));
    let login = await logins.find(id, cookieOf(request));
    const { origin = site.issuer } = request.headers;
    if (origin !== site.issuer || digest(single(form, 'csrf') ?? '') !== digest(login.csrf)) {
      throw invalidRequest('The form was not sent from the consent page.', 403);
    }
    const isAllowed = requiredParam(form, 'decision') === 'allow';
    if (isOpen(login)) {
      if (isAllowed && upstream) return goTo(upstream, login);
      const grantId = isAllowed && subject ? await createGrant(login, subject) : undefined;
      const outcome = { isAllowed: grantId !== undefined, grantId };
      // The first decision stands. The grant of a later one gets no code, and ends in a minute.
      login = await logins.update(id, (now) => ({ outcome, ...now }));
    }
    const { outcome } = login;
    if (!isAllowed && outcome?.isAllowed === false) {
      const refusal = new OAuthError('access_denied', 'The user did not allow it.');
      return toHost(login, refusal.toJSON());
    }
    const grant = isAllowed && outcome?.grantId ? await grants.read(outcome.grantId) : undefined;
    if (!grant || grant.refreshedAt || grant.subject !== subject) return showEnding(login);
    return withCode(login, grant.id);
  }

  async function fromUpstream(query: URLSearchParams, request: IncomingMessage): Promise<Answer> {
    if (!upstream) throw invalidRequest('This server has no upstream provider.', 404);
    const state = requiredParam(query, 'state');
    const [id = ''] = state.split('~');
    const { attempt } = await logins.find(id, cookieOf(request));
    if (!attempt || digest(attempt.state) !== digest(state)) throw loginGone();
    // Of two requests with one state, the second finds that the login has an outcome.
    const mine = { isAllowed: true };
    const login = await logins.update(id, (now) => (isOpen(now) ? { ...now, outcome: mine } : now));
    if (login.outcome !== mine) return showEnding(login);
    try {
      if (query.get('error') === 'access_denied') {
        throw new OAuthError('access_denied', 'The sign-in at the provider was refused.');
      }
      const { claims, tokens } = await upstream.use((it) => it.redeem(query, attempt, callback));
      const { subject: subjectOf, keepTokens } = upstream.options;
      const subject = await accounts.subjectFrom(() => subjectOf(claims, tokens));
      if (subject === undefined) throw accountRefused();
      const grantId = await createGrant(login, subject, keepTokens ? tokens : undefined);
      await logins.update(id, (now) => ({ ...now, outcome: { isAllowed: true, grantId } }));
      return await withCode(login, grantId);
    } catch (error) {
      await logins.update(id, (now) => ({ ...now, outcome: { isAllowed: false } }));
      // The user has seen the redirect and consented to it, so the host may be told.
      return toHost(login, server.explain(error).toJSON());
    }
  }

  /** Reads the parameters that we know. Others, such as `nonce` and `prompt`, are ignored. */
  async function readRequest(query: URLSearchParams): Promise<AuthorizationRequest> {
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
  async function goTo(upstream: Upstream, { id }: PendingLogin): Promise<Answer> {
    const fresh: UpstreamAttempt = {
      state: `${id}~${randomId()}`,
      verifier: randomBytes(32).toString('base64url'),
      nonce: randomId(),
    };
    const { attempt = fresh } = await logins.update(id, (now) => ({ attempt: fresh, ...now }));
    return redirect(await upstream.use((client) => client.loginUrl(attempt, callback)));
  }

  /** Gives the new grant's id. */
  async function createGrant(
    login: PendingLogin,
    subject: string,
    kept?: UpstreamTokens,
  ): Promise<string> {
    const scopes = accounts.grantable(await accounts.find(subject), login.scopes);
    if (!scopes) throw accountRefused();
    await clients.keep(login.client);
    const { clientId, name: clientName } = login.client;
    const host = { clientId, clientName, redirectHost: redirectHost(login.redirectUri) };
    return (await grants.create({ ...host, subject, scopes, upstream: kept })).id;
  }

  /** Each call gives a new code, because a host that got one code twice would lose its grant. */
  async function withCode(login: PendingLogin, grantId: string): Promise<Answer> {
    const { redirectUri, codeChallenge } = login;
    const code = await tokens.issueCode({ grantId, redirectUri, codeChallenge });
    return toHost(login, { code });
  }

  function toHost({ redirectUri, state }: PendingLogin, params: Record<string, string>): Answer {
    return redirect(withQuery(redirectUri, { ...params, state, iss: site.issuer }));
  }

  async function showEnding(login: PendingLogin): Promise<Answer> {
    const { isAllowed, grantId } = login.outcome ?? {};
    const view = consentView(server, login);
    if (isAllowed && (!grantId || (await grants.read(grantId)))) return endingPage('allowed', view);
    // A login that went on to the upstream provider had the user's consent.
    return endingPage(
      isAllowed !== false ? 'expired' : login.attempt ? 'failed' : 'declined',
      view,
    );
  }

  function consentUrl(ticket: Ticket): string {
    return withQuery(site.url('consent'), { ticket: tickets.seal(JSON.stringify(ticket)) });
  }

  function openTicket(ticket: string): Ticket {
    const text = tickets.open(ticket);
    if (text === undefined) throw loginGone();
    return JSON.parse(text);
  }

  function cookieOf({ headers: { cookie = '' } }: IncomingMessage): string | undefined {
    return new RegExp(`(?:^|; *)${cookieName}=([\\w-]{22})(?:;|$)`).exec(cookie)?.[1];
  }

  return { authorize, signIn, showConsent, decide, fromUpstream };
}
