import { randomBytes, randomInt } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { Records } from '../../core/backplane/store.js';
import { throttledLog, warnOnce } from '../../core/call/log.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import { scopesIn } from '../jwt/provider.js';
import type { Client } from './clients.js';
import { isRegistered, redirectHost } from './redirect-uris.js';
import type { UpstreamTokens } from './grants.js';
import { type Answer, invalidRequest, OAuthError, type Params, withQuery } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import { accountRefusedPage, consentPage, consentView, type Ending, endingPage } from './pages.js';
import type { Upstream, UpstreamAttempt } from './upstream.js';
import { type Expiring, ignoreUnreadable } from './vault.js';

const MAX_STATE_BYTES = 2048;
const LOGIN_MS = 15 * 60_000;
/** A login that has ended is kept this long, so that a page can say what became of it. */
const KEEP_LOGIN_MS = 24 * 60 * 60_000;
const SLOTS = 10_000;
const TRIES = 4;

const NO_SHARED_STORE =
  "A browser's login is not in this OAuth folder, as happens if replicas share no store. " +
  'Give McpModule a Redis backplane, or oauthServer a "store" that all replicas share.';

/** What a host has asked for. Each part is bounded, since anyone can have one stored. */
interface AuthorizationRequest {
  readonly client: Client;
  readonly redirectUri: string;
  readonly state?: string;
  /** Only a client with `requirePkce: false` may have none. */
  readonly codeChallenge?: string;
  readonly scopes: readonly string[];
}

export interface PendingLogin extends AuthorizationRequest, Expiring {
  /** The number of its slot, a dot, and a part that can't be guessed. */
  readonly id: string;
  /** When it is too late to decide. Default: `expiresAt`. */
  readonly endsAt?: number;
  /** The digest of the cookie of the browser that started it. */
  readonly browser: string;
  readonly csrf: string;
  /** There from the user's consent on, until the provider sends the browser back. */
  readonly attempt?: UpstreamAttempt;
  /** What the user decided. An approval has no grant until the upstream provider has answered. */
  readonly outcome?: { readonly isAllowed: boolean; readonly grantId?: string };
}

const isLoginId = (id: unknown): id is string =>
  typeof id === 'string' && /^\d{1,5}\.[\w-]{22}(?:\.[\w.-]{1,100})?$/.test(id);

const slotOf = (id: string): string => id.slice(0, id.indexOf('.'));

const isOpen = ({ outcome, expiresAt, endsAt = expiresAt }: PendingLogin): boolean =>
  !outcome && Date.now() < endsAt;

/** Names a login and, after the app's own login, its user. It approves nothing. */
type Ticket = [id: string, subject?: string];

const loginGone = (): OAuthError =>
  invalidRequest('This sign-in has expired, or is already finished.');
const accountRefused = (): OAuthError =>
  new OAuthError('access_denied', 'This account may not connect to this server.', 403);

/** The status is 303, so that a browser never repeats the consent form's fields to a client. */
function redirect(url: string, headers: Answer['headers'] = {}): Answer {
  return { status: 303, headers: { Location: url, 'Referrer-Policy': 'no-referrer', ...headers } };
}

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

  async function authorize(query: Params, request: IncomingMessage): Promise<Answer> {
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

  async function showConsent(query: Params, request: IncomingMessage): Promise<Answer> {
    const ticket = query.required('ticket');
    const { login, subject } = await openTicket(ticket, request);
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
  async function decide(form: Params, request: IncomingMessage): Promise<Answer> {
    let { login, subject } = await openTicket(form.required('ticket'), request);
    const { origin = site.issuer } = request.headers;
    if (origin !== site.issuer || digest(form.single('csrf') ?? '') !== digest(login.csrf)) {
      throw invalidRequest('The form was not sent from the consent page.', 403);
    }
    const isAllowed = form.required('decision') === 'allow';
    if (isOpen(login)) {
      if (isAllowed && upstream) return goTo(upstream, login);
      const grantId = isAllowed && subject ? await createGrant(login, subject) : undefined;
      const outcome = { isAllowed: grantId !== undefined, grantId };
      // The first decision stands. The grant of a later one gets no code, and ends in a minute.
      login = await logins.update(login.id, (now) => ({ outcome, ...now }));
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

  async function fromUpstream(query: Params, request: IncomingMessage): Promise<Answer> {
    if (!upstream) throw invalidRequest('This server has no upstream provider.', 404);
    const state = query.required('state');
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
  async function readRequest(query: Params): Promise<AuthorizationRequest> {
    const clientId = query.required('client_id');
    if (query.required('response_type') !== 'code') {
      throw new OAuthError('unsupported_response_type', 'The response_type must be code.');
    }
    if ((query.single('response_mode') ?? 'query') !== 'query') {
      throw invalidRequest('The response_mode must be query.');
    }
    const codeChallenge = query.single('code_challenge');
    const isS256 = query.single('code_challenge_method') === 'S256';
    if (codeChallenge && !(isS256 && /^[\w-]{43}$/.test(codeChallenge))) {
      throw invalidRequest('The code_challenge must be made with the code_challenge_method S256.');
    }
    const state = query.single('state');
    if (state && Buffer.byteLength(state) > MAX_STATE_BYTES) {
      throw invalidRequest(`The state is over ${MAX_STATE_BYTES} bytes.`);
    }
    site.checkResource(query);
    const scopes = accounts.chooseScopes(scopesIn(query.single('scope')));
    const client = await clients.find(clientId);
    if (client.requirePkce !== false) query.required('code_challenge');
    const [sole] = client.redirectUris.length === 1 ? client.redirectUris : [];
    const redirectUri = query.single('redirect_uri') ?? sole ?? query.required('redirect_uri');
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
    // A login that went on to the upstream provider had the user's consent.
    let ending: Ending = isAllowed !== false ? 'expired' : login.attempt ? 'failed' : 'declined';
    if (isAllowed && (!grantId || (await grants.read(grantId)))) ending = 'allowed';
    return endingPage(ending, consentView(server, login));
  }

  function consentUrl(ticket: Ticket): string {
    return withQuery(site.url('consent'), { ticket: tickets.seal(JSON.stringify(ticket)) });
  }

  async function openTicket(ticket: string, request: IncomingMessage) {
    const text = tickets.open(ticket);
    if (text === undefined) throw loginGone();
    const [id, subject]: Ticket = JSON.parse(text);
    return { login: await logins.find(id, cookieOf(request)), subject };
  }

  function cookieOf({ headers: { cookie = '' } }: IncomingMessage): string | undefined {
    return new RegExp(`(?:^|; *)${cookieName}=([\\w-]{22})(?:;|$)`).exec(cookie)?.[1];
  }

  return { authorize, signIn, showConsent, decide, fromUpstream };
}

/**
 * Logins that have begun. Anyone can begin one, so they share a fixed number of slots. When those
 * are nearly all taken a new login takes another's, since refusing would let a flood lock all out.
 */
export class PendingLogins {
  readonly #records: Records<PendingLogin>;
  readonly #reportFull: (why: string) => void;

  constructor(
    private readonly server: OAuthServer,
    private readonly slots = SLOTS,
  ) {
    this.#records = server.vault('login');
    this.#reportFull = throttledLog(server.runtime.log, 'Some logins are being dropped');
  }

  async start(request: AuthorizationRequest, cookie: string): Promise<PendingLogin> {
    for (let tries = 1; ; tries++) {
      const slot = String(randomInt(this.slots));
      const login: PendingLogin = {
        ...request,
        id: `${slot}.${randomId()}`,
        browser: digest(cookie),
        csrf: randomId(),
        endsAt: Date.now() + LOGIN_MS,
        expiresAt: Date.now() + KEEP_LOGIN_MS,
      };
      const take = (taken?: PendingLogin): PendingLogin | undefined =>
        taken && isOpen(taken) ? undefined : login;
      if (await this.#records.update(slot, take).catch(ignoreUnreadable)) return login;
      if (tries < TRIES) continue;
      this.#reportFull('too many are pending');
      await this.#records.write(slot, login);
      return login;
    }
  }

  /** Gives a login, open or ended, only to the browser that started it. */
  async find(id: string, cookie: string | undefined): Promise<PendingLogin> {
    if (!isLoginId(id)) throw loginGone();
    const login = await this.#records.read(slotOf(id));
    const { options, runtime } = this.server;
    const isFolder = typeof options.store !== 'object' && !runtime.store.backplane.shared;
    // The cookie lasts as long as the record, so this browser's login is in some other store.
    if (!login && cookie !== undefined && isFolder) warnOnce(runtime.log, NO_SHARED_STORE);
    if (login?.id !== id) throw loginGone();
    if (cookie !== undefined && digest(cookie) === login.browser) return login;
    throw invalidRequest('This sign-in was started in another browser, or cookies are off.', 403);
  }

  /** Changes a login atomically. `change` may throw, and runs again if another request came first. */
  async update(id: string, change: (login: PendingLogin) => PendingLogin): Promise<PendingLogin> {
    const updated = await this.#records.update(slotOf(id), (login) =>
      login?.id === id ? change(login) : undefined,
    );
    if (updated) return updated;
    throw loginGone();
  }
}
