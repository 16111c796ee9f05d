import { createHash } from 'node:crypto';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import { scopesIn } from '../jwt/provider.js';
import type { Assertions } from './assertions.js';
import { checkSecret, type Credentials, readCredentials } from './client-credentials.js';
import { type Client, isSameRedirect, JWT_BEARER } from './client-metadata.js';
import type { Grant } from './grants.js';
import { invalidGrant, OAuthError, requiredParam, single } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { Settings } from './options.js';
import { type Code, isWithin } from './tokens.js';

/** How many spare refresh tokens a grant remembers, and how many that were just used. */
const MAX_REMEMBERED = 16;
/** A refresh this soon after a refusal for a scope is the host's answer to that refusal. */
const STEP_UP_MS = 10_000;

/** The token endpoint (RFC 6749) and the revocation endpoint (RFC 7009). */
export class TokenEndpoints {
  readonly grantTypes = ['authorization_code', 'refresh_token'];
  #loading: Promise<Assertions> | undefined;

  constructor(private readonly server: OAuthServer) {
    const { clients, enterprise } = server.options;
    if (clients.known?.some(({ subject }) => subject)) this.grantTypes.push('client_credentials');
    if (enterprise) this.grantTypes.push(JWT_BEARER);
  }

  async token(form: URLSearchParams, authorization?: string): Promise<JsonObject> {
    const credentials = readCredentials(form, authorization, this.server.clients.known);
    const type = requiredParam(form, 'grant_type');
    this.server.site.checkResource(form);
    if (!this.grantTypes.includes(type)) {
      const offered = this.grantTypes.join(', ');
      throw new OAuthError('unsupported_grant_type', `The grant_type must be one of ${offered}.`);
    }
    if (type === JWT_BEARER) return this.#forStaff(form, credentials);
    const client = await this.#authenticate(credentials);
    if (type === 'authorization_code') return this.#redeem(form, client);
    return type === 'refresh_token' ? this.#refresh(form, client) : this.#forMachine(form, client);
  }

  /** Either token ends its whole grant. A token that is unknown or has ended is no error. */
  async revoke(form: URLSearchParams, authorization?: string): Promise<JsonObject> {
    const { clients, tokens, grants } = this.server;
    const token = requiredParam(form, 'token');
    const client = await this.#authenticate(readCredentials(form, authorization, clients.known));
    const found = (await tokens.readRefresh(token)) ?? (await tokens.readAccess(token));
    const grant = found && (await grants.read(found.grantId));
    if (grant && grant.clientId !== client.clientId) throw notIssuedToClient();
    if (grant) await grants.revoke(grant.subject, grant.id);
    return {};
  }

  async #redeem(form: URLSearchParams, client: Client): Promise<JsonObject> {
    const { tokens, grants, clients, options } = this.server;
    const value = requiredParam(form, 'code');
    const code = await tokens.readCode(value);
    if (!code) throw invalidGrant('The code was not found, or has expired.');
    const grant = await this.#grantOf(client, code.grantId);
    // Only a request that is otherwise valid uses the code, so a bystander can't revoke a grant.
    checkProof(code, form, client);
    await clients.keep(client);
    if (!(await tokens.useCode(value))) return this.#revokeForReuse(grant, 'code was used twice');
    const renewed = await grants.renew(grant, (now) => rotate(now, undefined, options));
    if (!renewed) throw grantEnded();
    return this.#withRefreshToken(renewed);
  }

  async #refresh(form: URLSearchParams, client: Client): Promise<JsonObject> {
    const { tokens, grants, clients, options } = this.server;
    const { reuseMs, idleMs } = options;
    const value = requiredParam(form, 'refresh_token');
    const asked = scopesIn(single(form, 'scope'));
    const token = await tokens.readRefresh(value);
    const notFound = (): OAuthError =>
      invalidGrant('The refresh token was not found, or has expired.');
    if (!token) throw notFound();
    const grant = await this.#grantOf(client, token.grantId);
    await this.#refuseStepUp(grant);
    await clients.keep(client);
    const { generation } = token;
    let isReused = generation === undefined && !(await tokens.useV1Refresh(value, reuseMs));
    const renewed = await grants.renew(grant, (now) => {
      const rotated = isReused ? undefined : rotate(now, generation, options);
      isReused = !rotated;
      return rotated;
    });
    if (isReused) {
      // A copy of the host that has been idle for too long does not end the others' login.
      if (generation && !isWithin(Math.max(generation, grant.createdAt), idleMs)) throw notFound();
      const when = `more than "reuseMs" (${reuseMs} ms) after its first use`;
      return this.#revokeForReuse(grant, `refresh token was used ${when}`);
    }
    if (!renewed) throw grantEnded();
    // Hosts repeat the scopes that they first asked for, including those that were not granted.
    const narrowed = renewed.scopes.filter((scope) => asked.includes(scope));
    const isNarrower = narrowed.length > 0 && narrowed.length < renewed.scopes.length;
    return this.#withRefreshToken(renewed, isNarrower ? narrowed : undefined);
  }

  /**
   * Some hosts answer `insufficient_scope` by refreshing, which can't add a scope. One refusal sends
   * them to the consent page. With `invalid_grant` they would also drop tokens that are still good.
   */
  async #refuseStepUp({ id }: Grant): Promise<void> {
    const wasAsked = await this.server.grants.update(id, ({ stepUpAt, ...grant }) =>
      isWithin(stepUpAt, STEP_UP_MS) ? grant : undefined,
    );
    if (wasAsked) throw new OAuthError('consent_required', 'A further scope needs consent.');
  }

  async #forMachine(form: URLSearchParams, client: Client): Promise<JsonObject> {
    if (client.subject === undefined) {
      throw new OAuthError('unauthorized_client', 'The client may not use client_credentials.');
    }
    const scopes = this.server.accounts.chooseScopes(scopesIn(single(form, 'scope')));
    return this.#withoutConsent(client, client.subject, scopes, '');
  }

  /** The assertion comes first, so that no stranger has a client's document or keys fetched. */
  async #forStaff(form: URLSearchParams, credentials: Credentials): Promise<JsonObject> {
    const { site, accounts, clients, options } = this.server;
    const asked = scopesIn(single(form, 'scope'));
    const assertions = await this.#assertions();
    const identity = await assertions.readIdentity(requiredParam(form, 'assertion'));
    if (identity.clientId !== credentials.clientId) {
      throw invalidGrant('The assertion was issued to another client.');
    }
    const client = await this.#authenticate(credentials, await clients.find(identity.clientId));
    const subject = await identity.use();
    const allowed = identity.scopes ?? options.scopes;
    const scopes = accounts.cap(accounts.chooseScopes(asked.length > 0 ? asked : allowed), allowed);
    await clients.keep(client);
    const answer = await this.#withoutConsent(client, subject, scopes, identity.issuerHost);
    return { ...answer, resource: site.resource };
  }

  /** Such a client can always ask again, so it gets no refresh token. */
  async #withoutConsent(
    { clientId, name: clientName }: Client,
    subject: string,
    asked: readonly string[],
    redirectHost: string,
  ): Promise<JsonObject> {
    const { accounts, grants, options } = this.server;
    const account = await accounts.find(subject);
    if (!account) throw noAccess();
    const scopes = accounts.grantable(account, asked);
    if (!scopes) {
      throw invalidGrant(`The grant would lack a scope of these: ${options.scopes.join(' ')}.`);
    }
    const lifeMs = Math.min(options.accessTokenMs, options.grantMs);
    const consent = { subject, clientId, clientName, redirectHost, scopes };
    const id = await grants.createOrExtend(consent, Date.now() + lifeMs);
    return { ...this.#accessToken(id, lifeMs, scopes), scope: scopes.join(' ') };
  }

  async #authenticate(credentials: Credentials, found?: Client): Promise<Client> {
    const { clients } = this.server;
    const client = found ?? (await clients.find(credentials.clientId, { consentedOnly: true }));
    if (credentials.assertion === undefined) checkSecret(client, credentials);
    else await (await this.#assertions()).checkClient(client, credentials.assertion);
    return client;
  }

  /** jose is ESM only, so an app's CommonJS tests could not load it with the subpath. */
  #assertions(): Promise<Assertions> {
    this.#loading ??= import('./assertions.js').then(
      ({ Assertions }) => new Assertions(this.server),
    );
    return this.#loading;
  }

  async #grantOf({ clientId }: Client, id: string): Promise<Grant> {
    const grant = await this.server.grants.read(id);
    if (!grant) throw grantEnded();
    if (grant.clientId !== clientId) throw notIssuedToClient();
    if (!(await this.server.accounts.find(grant.subject))) throw noAccess();
    return grant;
  }

  async #revokeForReuse({ id, subject, clientName }: Grant, cause: string): Promise<never> {
    const host = clientName ? quote(clientName) : 'an unnamed host';
    this.server.runtime.log.warn(`Revoked the grant ${id} of ${host}, because its ${cause}.`);
    await this.server.grants.revoke(subject, id);
    throw invalidGrant('The code or token was already used, so its grant is revoked.');
  }

  #withRefreshToken(grant: Grant, narrowed?: readonly string[]): JsonObject {
    const { id, generation = 0, expiresAt, refreshedAt = Date.now() } = grant;
    const lifeMs = Math.min(this.server.options.accessTokenMs, expiresAt - refreshedAt);
    return {
      ...this.#accessToken(id, lifeMs, narrowed),
      refresh_token: this.server.tokens.issue('refresh', id, generation),
      scope: (narrowed ?? grant.scopes).join(' '),
    };
  }

  #accessToken(grantId: string, lifeMs: number, scopes?: readonly string[]): JsonObject {
    return {
      access_token: this.server.tokens.issue('access', grantId, Date.now() + lifeMs, scopes),
      token_type: 'Bearer',
      expires_in: Math.ceil(lifeMs / 1000),
    };
  }
}

const grantEnded = (): OAuthError => invalidGrant('The grant has expired, or is revoked.');
const notIssuedToClient = (): OAuthError => invalidGrant('It was issued to another client.');
const noAccess = (): OAuthError => invalidGrant('The account has no access to this server.');

/**
 * The grant with a new refresh token in place of the one that is `presented`, or `undefined` for a
 * reuse. Each use within `reuseMs` gets a token of its own, so copies of a host then go on apart.
 */
function rotate(
  grant: Grant,
  presented: number | undefined,
  { reuseMs, idleMs }: Settings,
): Grant | undefined {
  const { generation = 0 } = grant;
  let used = grant.used?.filter(([, at]) => isWithin(at, reuseMs)) ?? [];
  const unused = [...(grant.spare ?? []), generation].filter((each) => isWithin(each, idleMs));
  if (presented !== undefined && !used.some(([each]) => each === presented)) {
    // A token is ahead of its grant if the store was restored from a backup, or has failed over.
    if (presented < generation && !unused.includes(presented)) return undefined;
    used = [[presented, Date.now()], ...used.slice(0, MAX_REMEMBERED - 1)];
  }
  const spare = unused.filter((each) => each !== presented);
  // Further copies share the latest token.
  if (spare.length > MAX_REMEMBERED) return { ...grant, used };
  const next = Math.max(Date.now(), generation + 1, (presented ?? 0) + 1);
  return { ...grant, generation: next, spare, used };
}

/** Checks that the request comes from whoever started the login (RFC 7636, 4.6; RFC 6749, 4.1.3). */
function checkProof(code: Code, form: URLSearchParams, { redirectUris }: Client): void {
  const [verifier, redirectUri] = [single(form, 'code_verifier'), single(form, 'redirect_uri')];
  if (verifier !== undefined && !/^[\w.~-]{43,128}$/.test(verifier)) {
    throw invalidGrant('The code_verifier must be 43 to 128 letters, digits or signs of -._~.');
  }
  // A verifier for a code that has no challenge is refused too, or PKCE could be stripped off.
  const challenge = verifier && createHash('sha256').update(verifier).digest('base64url');
  if (challenge !== code.codeChallenge) {
    throw invalidGrant('The code_verifier does not match the code_challenge.');
  }
  const mayOmit = challenge !== undefined || redirectUris.length === 1;
  if (redirectUri === undefined ? !mayOmit : !isSameRedirect(redirectUri, code.redirectUri)) {
    throw invalidGrant('The redirect_uri is not that of the authorization request.');
  }
}
