import { hash } from 'node:crypto';
import type { IncomingHttpHeaders as Headers } from 'node:http';
import { unescape } from 'node:querystring';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import { digest } from '../../core/protocol/seal.js';
import { scopesIn, unverifiedClaims } from '../jwt/provider.js';
import type { Assertions } from './assertions.js';
import { type Client, JWT_BEARER } from './clients.js';
import { isSameRedirect } from './redirect-uris.js';
import { type Grant, isWithin } from './grants.js';
import { invalidClient, invalidGrant, invalidRequest, OAuthError, type Params } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { Token } from './tokens.js';

/** A refresh this soon after a refusal for a scope is the host's answer to that refusal. */
const STEP_UP_MS = 10_000;
const ASSERTION_TYPE = 'urn:ietf:params:oauth:client-assertion-type:jwt-bearer';

/** Who a request says that it comes from, and its proof. Nothing has been verified yet. */
interface Credentials {
  readonly clientId: string;
  /** Each way to read the secret that was sent. Empty if there is none. */
  readonly secrets: readonly string[];
  readonly assertion?: string;
}

const grantEnded = (): OAuthError => invalidGrant('The grant has expired, or is revoked.');
const notIssuedToClient = (): OAuthError => invalidGrant('It was issued to another client.');
const noAccess = (): OAuthError => invalidGrant('The account has no access to this server.');
const refreshNotFound = (): OAuthError =>
  invalidGrant('The refresh token was not found, or has expired.');

/** The token endpoint (RFC 6749) and the revocation endpoint (RFC 7009). */
export function tokenEndpoints(server: OAuthServer) {
  const { options, site, accounts, clients, grants, tokens } = server;
  let loading: Promise<Assertions> | undefined;
  // jose is ESM only, so an app's CommonJS tests could not load it with the subpath.
  const loadAssertions = (): Promise<Assertions> =>
    (loading ??= import('./assertions.js').then(({ assertionsOf }) => assertionsOf(server)));

  async function token(form: Params, { authorization }: Headers): Promise<JsonObject> {
    const credentials = readCredentials(form, authorization, clients.known);
    const type = form.required('grant_type');
    site.checkResource(form);
    if (!options.grantTypes.includes(type)) {
      const offered = options.grantTypes.join(', ');
      throw new OAuthError('unsupported_grant_type', `The grant_type must be one of ${offered}.`);
    }
    const asked = scopesIn(form.single('scope'));
    if (type === JWT_BEARER) return forStaff(form.required('assertion'), credentials, asked);
    const client = await authenticate(credentials);
    if (type === 'authorization_code') return redeem(form, client);
    if (type === 'refresh_token') return refresh(form.required(type), client, asked);
    if (client.subject) return withoutConsent(client, client.subject, accounts.chooseScopes(asked));
    throw new OAuthError('unauthorized_client', 'The client may not use client_credentials.');
  }

  /** Either token ends its whole grant. A token that is unknown or has ended is no error. */
  async function revoke(form: Params, { authorization }: Headers): Promise<JsonObject> {
    const value = form.required('token');
    const client = await authenticate(readCredentials(form, authorization, clients.known));
    const found = (await tokens.read('refresh', value)) ?? (await tokens.read('access', value));
    const grant = found && (await grants.read(found.grantId));
    if (grant && grant.clientId !== client.clientId) throw notIssuedToClient();
    if (grant) await grants.revoke(grant.subject, grant.id);
    return {};
  }

  async function redeem(form: Params, client: Client): Promise<JsonObject> {
    const value = form.required('code');
    const code = await tokens.read('code', value);
    if (!code) throw invalidGrant('The code was not found, or has expired.');
    const grant = await grantOf(client, code);
    // Only a request that is otherwise valid uses the code, so a bystander can't revoke a grant.
    checkProof(code, form, client);
    await clients.keep(client);
    if (!(await tokens.use('code', value))) return revokeForReuse(grant, 'code was used twice');
    const renewed = await grants.renew(grant);
    if (!renewed) throw grantEnded();
    return withRefreshToken(renewed, []);
  }

  async function refresh(value: string, client: Client, asked: string[]): Promise<JsonObject> {
    const { reuseMs, idleMs } = options;
    const found = await tokens.read('refresh', value);
    if (!found) throw refreshNotFound();
    const grant = await grantOf(client, found);
    await refuseStepUp(grant);
    await clients.keep(client);
    const { generation } = found;
    const mayRenew = generation !== undefined || (await tokens.use('refresh', value, reuseMs));
    const renewed = mayRenew && (await grants.renew(grant, generation));
    if (renewed) return withRefreshToken(renewed, asked);
    if (!(await grants.read(grant.id))) throw grantEnded();
    // A copy of the host that has been idle for too long does not end the others' login.
    const isIdle = generation && !isWithin(Math.max(generation, grant.createdAt), idleMs);
    if (isIdle) throw refreshNotFound();
    const when = `more than "reuseMs" (${reuseMs} ms) after its first use`;
    return revokeForReuse(grant, `refresh token was used ${when}`);
  }

  /**
   * Some hosts answer `insufficient_scope` by refreshing, which can't add a scope. One refusal sends
   * them to the consent page. With `invalid_grant` they would also drop tokens that are still good.
   */
  async function refuseStepUp({ id }: Grant): Promise<void> {
    const wasAsked = await grants.update(id, ({ stepUpAt, ...grant }) =>
      isWithin(stepUpAt, STEP_UP_MS) ? grant : undefined,
    );
    if (wasAsked) throw new OAuthError('consent_required', 'A further scope needs consent.');
  }

  /** The assertion comes first, so that no stranger has a client's document or keys fetched. */
  async function forStaff(jwt: string, sent: Credentials, asked: string[]): Promise<JsonObject> {
    const assertions = await loadAssertions();
    const identity = await assertions.readIdentity(jwt, sent.clientId);
    const client = await authenticate(sent, { consentedOnly: false });
    const subject = await assertions.useIdentity(identity);
    const allowed = identity.scope === undefined ? options.scopes : scopesIn(identity.scope);
    const scopes = accounts.cap(accounts.chooseScopes(asked.length > 0 ? asked : allowed), allowed);
    await clients.keep(client);
    const answer = await withoutConsent(client, subject, scopes, new URL(identity.iss).host);
    return { ...answer, resource: site.resource };
  }

  /** Such a client can always ask again, so it gets no refresh token. */
  async function withoutConsent(
    { clientId, name: clientName }: Client,
    subject: string,
    asked: readonly string[],
    redirectHost = '',
  ): Promise<JsonObject> {
    const account = await accounts.find(subject);
    if (!account) throw noAccess();
    const scopes = accounts.grantable(account, asked);
    if (!scopes) {
      throw invalidGrant(`The grant would lack a scope of these: ${options.scopes.join(' ')}.`);
    }
    const lifeMs = Math.min(options.accessTokenMs, options.grantMs);
    const consent = { subject, clientId, clientName, redirectHost, scopes };
    const id = await grants.createOrExtend(consent, Date.now() + lifeMs);
    return { ...accessToken(id, lifeMs, scopes), scope: scopes.join(' ') };
  }

  async function authenticate(sent: Credentials, which = { consentedOnly: true }): Promise<Client> {
    const client = await clients.find(sent.clientId, which);
    if (sent.assertion === undefined) checkSecret(client, sent);
    else await (await loadAssertions()).checkClient(client, sent.assertion);
    return client;
  }

  async function grantOf({ clientId }: Client, { grantId }: Token): Promise<Grant> {
    const grant = await grants.read(grantId);
    if (!grant) throw grantEnded();
    if (grant.clientId !== clientId) throw notIssuedToClient();
    if (!(await accounts.find(grant.subject))) throw noAccess();
    return grant;
  }

  async function revokeForReuse(grant: Grant, cause: string): Promise<never> {
    const { id, subject, clientName } = grant;
    const host = clientName ? quote(clientName) : 'an unnamed host';
    server.runtime.log.warn(`Revoked the grant ${id} of ${host}, because its ${cause}.`);
    await grants.revoke(subject, id);
    throw invalidGrant('The code or token was already used, so its grant is revoked.');
  }

  function withRefreshToken(grant: Grant, asked: readonly string[]): JsonObject {
    const { id, scopes, generation = 0, expiresAt, refreshedAt = Date.now() } = grant;
    const lifeMs = Math.min(options.accessTokenMs, expiresAt - refreshedAt);
    // Hosts repeat the scopes that they first asked for, including those that were not granted.
    const granted = scopes.filter((scope) => asked.includes(scope));
    const narrowed = granted.length > 0 && granted.length < scopes.length ? granted : undefined;
    return {
      ...accessToken(id, lifeMs, narrowed),
      refresh_token: tokens.issue('refresh', id, generation),
      scope: (narrowed ?? scopes).join(' '),
    };
  }

  function accessToken(grantId: string, lifeMs: number, scopes?: readonly string[]): JsonObject {
    const access_token = tokens.issue('access', grantId, Date.now() + lifeMs, scopes);
    return { access_token, token_type: 'Bearer', expires_in: Math.ceil(lifeMs / 1000) };
  }

  return { token, revoke };
}

/** Checks that the request comes from whoever started the login (RFC 7636, 4.6; RFC 6749, 4.1.3). */
function checkProof(code: Token, form: Params, { redirectUris }: Client): void {
  const [verifier, redirectUri] = [form.single('code_verifier'), form.single('redirect_uri')];
  if (verifier !== undefined && !/^[\w.~-]{43,128}$/.test(verifier)) {
    throw invalidGrant('The code_verifier must be 43 to 128 letters, digits or signs of -._~.');
  }
  // A verifier for a code that has no challenge is refused too, or PKCE could be stripped off.
  const challenge = verifier && hash('sha256', verifier, 'base64url');
  if (challenge !== code.codeChallenge) {
    throw invalidGrant('The code_verifier does not match the code_challenge.');
  }
  const mayOmit = challenge !== undefined || redirectUris.length === 1;
  if (redirectUri === undefined ? !mayOmit : !isSameRedirect(redirectUri, code.redirectUri ?? '')) {
    throw invalidGrant('The redirect_uri is not that of the authorization request.');
  }
}

const formDecoded = (text: string): string => unescape(text.replaceAll('+', ' '));

/** RFC 6749, 2.3.1 has both parts of Basic escaped. Many hosts don't, so either spelling counts. */
function readCredentials(
  form: Params,
  authorization: string | undefined,
  known: ReadonlyMap<string, Client>,
): Credentials {
  const [named, posted] = [form.single('client_id'), form.single('client_secret')];
  const assertion = form.single('client_assertion');
  const { user, password } = readBasic(authorization);
  const spellings = password ? [password, formDecoded(password)] : [];
  const secrets = posted === undefined ? spellings : [posted];
  if ((assertion && secrets.length > 0) || (posted && password && !spellings.includes(posted))) {
    throw invalidRequest('The client must authenticate in one way only.');
  }
  if (assertion && form.single('client_assertion_type') !== ASSERTION_TYPE) {
    throw invalidRequest(`The client_assertion_type must be ${ASSERTION_TYPE}.`);
  }
  const basicId = user && (user === named || known.has(user) ? user : formDecoded(user));
  // With an assertion, `client_id` is optional (RFC 7521, 4.2).
  const clientId = basicId || named || (assertion && unverifiedClaims(assertion).sub);
  if (!clientId || typeof clientId !== 'string') throw invalidClient('The client_id is missing.');
  if (named && named !== clientId) throw invalidRequest('The request names two clients.');
  return { clientId, secrets, assertion };
}

/** Digests are compared, so the time that it takes says nothing of the secret. */
function checkSecret({ methods, secret }: Client, { secrets }: Credentials): void {
  if (secrets.length === 0) {
    if (methods.includes('none')) return;
    throw invalidClient(`The client must authenticate by ${methods.join(' or ')}.`);
  }
  if (secret === undefined) throw invalidClient('The client has no secret, but one was sent.');
  if (!secrets.map(digest).includes(digest(secret))) throw invalidClient('The secret is wrong.');
}

/** Other schemes are ignored, since some hosts send their expired bearer token with every request. */
function readBasic(authorization = ''): { user?: string; password?: string } {
  const [, encoded = ''] = /^basic +(\S+)$/i.exec(authorization) ?? [];
  const text = Buffer.from(encoded, 'base64').toString();
  // The URL of a metadata document has colons of its own, and such a client has no secret.
  if (text.startsWith('https://') && text.endsWith(':')) return { user: text.slice(0, -1) };
  const [user, ...password] = text.split(':');
  return { user, password: password.join(':') };
}
