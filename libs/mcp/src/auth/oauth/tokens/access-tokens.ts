import { type CappedPrincipal, SCOPE_CAP } from '../../../core/catalog/scope-policy.js';
import type { MaybePromise } from '../../../core/protocol/json.js';
import type { McpPrincipal, McpRequest } from '../../../core/protocol/principal.js';
import type { McpVerifier } from '../../../nest/options/auth-options.js';
import { TokenCache } from '../../jwt/token-cache.js';
import { GRANT_CACHE_MS, type Grants } from '../grants/grants.js';
import type { Account, Users } from '../grants/users.js';
import type { Site } from '../protocol/site.js';
import type { Tokens } from './tokens.js';

const CACHE_SIZE = 10_000;

/** A cached token. The user and tenant are not cached: `findUser` gives them on each call. */
interface Cached {
  readonly reading: Promise<McpPrincipal | undefined>;
  principal?: McpPrincipal;
  readonly expiresAt: number;
}

export interface AccessParts {
  readonly site: Site;
  readonly tokens: Tokens;
  readonly grants: Grants;
  readonly users: Users;
  /** The app's check of the tokens that are not ours. */
  readonly verifier?: McpVerifier;
}

const newCache = (): TokenCache<Cached> => new TokenCache(CACHE_SIZE, ({ expiresAt }) => expiresAt);

/** Turns a bearer token into its principal. */
export class AccessTokens {
  #cache = newCache();
  /** The grants whose step-up is being stored. A flood of refused calls queues no writes. */
  readonly #steppingUp = new Set<string>();

  constructor(private readonly parts: AccessParts) {}

  verify(token: string, request: McpRequest): MaybePromise<McpPrincipal | undefined> {
    const { principal, reading } = this.#cache.get(token) ?? this.#startReading(token);
    if (principal) return this.#withUser(principal);
    return reading.then((read) => (read ? this.#withUser(read) : this.#askApp(token, request)));
  }

  /** Whether a stored principal's grant lasts, and its user still has that tenant and those scopes. */
  async stillHasAccess(principal: McpPrincipal): Promise<boolean> {
    const { grants, users, verifier } = this.parts;
    const { subject, tenant, scopes } = principal;
    const id = this.#grantIdOf(principal);
    if (id === undefined) return verifier !== undefined;
    const account = (await grants.read(id)) && (await users.find(subject));
    if (!account || account.tenant !== tenant) return false;
    const left = users.cap(scopes, account.scopes);
    return scopes.every((scope) => left.includes(scope));
  }

  /** Tells the next refresh that the host has been asked to get these scopes. */
  noteStepUp(principal: McpPrincipal, asked: readonly string[]): void {
    const id = this.#grantIdOf(principal);
    if (id === undefined || this.#steppingUp.has(id)) return;
    this.#steppingUp.add(id);
    this.parts.grants
      .update(id, (grant) =>
        asked.every((scope) => grant.scopes.includes(scope))
          ? undefined
          : { ...grant, stepUpAt: Date.now() },
      )
      // The store logs its own failures.
      .catch(() => {})
      .finally(() => this.#steppingUp.delete(id));
  }

  forget(): void {
    this.#cache = newCache();
  }

  #grantIdOf({ issuer, claims }: McpPrincipal): string | undefined {
    const id = claims?.grant_id;
    return issuer === this.parts.site.issuer && typeof id === 'string' ? id : undefined;
  }

  /** A busy token's calls share one read. The cache's time counts from the start of that read. */
  #startReading(token: string): Cached {
    const expiresAt = Date.now() + GRANT_CACHE_MS;
    const cached: Cached = { reading: this.#read(token), expiresAt };
    // Only valid tokens stay, so that a stranger can't fill the cache.
    const drop = (): void => this.#cache.delete(token);
    cached.reading.then((principal) => (principal ? (cached.principal = principal) : drop()), drop);
    this.#cache.set(token, cached);
    return cached;
  }

  async #read(token: string): Promise<McpPrincipal | undefined> {
    const { site, tokens, grants } = this.parts;
    const access = await tokens.readAccess(token);
    const grant = access && (await grants.read(access.grantId));
    if (!access || !grant) return undefined;
    return {
      issuer: site.issuer,
      subject: grant.subject,
      scopes: Object.freeze(access.scopes ?? grant.scopes),
      audience: site.resource,
      expiresAt: new Date(Math.min(access.expiresAt, grant.expiresAt)),
      clientId: grant.clientId,
      claims: Object.freeze({ grant_id: grant.id }),
    };
  }

  async #askApp(token: string, request: McpRequest): Promise<McpPrincipal | undefined> {
    const { site, tokens, verifier } = this.parts;
    if (!verifier || tokens.isSealed(token)) return undefined;
    const principal = await verifier(token, request);
    // An API key names no audience. A JWT that lacks one has `audience: undefined`, and is refused.
    return principal && { audience: site.resource, ...principal };
  }

  #withUser(principal: McpPrincipal): MaybePromise<McpPrincipal | undefined> {
    const { users } = this.parts;
    // The members are named, because a spread that is then added to took 3% of a call's time.
    const { issuer, subject, audience, expiresAt, clientId, claims } = principal;
    const complete = (account: Account | undefined): CappedPrincipal | undefined =>
      account && {
        issuer,
        subject,
        audience,
        expiresAt,
        clientId,
        claims,
        scopes: users.cap(principal.scopes, account.scopes),
        tenant: account.tenant,
        user: account.user,
        [SCOPE_CAP]: account.scopes,
      };
    const found = users.find(subject);
    return found && 'then' in found ? found.then(complete) : complete(found);
  }
}
