import { type CappedPrincipal, SCOPE_CAP } from '../../core/catalog/scope-policy.js';
import { andThen, type MaybePromise } from '../../core/protocol/json.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';
import { ExpiringCache } from '../jwt/expiring-cache.js';
import { GRANT_CACHE_MS } from './grants.js';
import type { OAuthServer } from './oauth-server.js';

/** A cached token. The user and tenant are not cached: `findUser` gives them on each call. */
interface Cached extends McpPrincipal {
  /** It counts from the start of the grant's read. */
  readonly until: number;
}

const newCache = (): ExpiringCache<Cached> =>
  new ExpiringCache({ size: 10_000, expiryOf: ({ until }) => until, shareMs: GRANT_CACHE_MS });

/** Turns a bearer token into its principal. */
export class AccessTokens {
  #cache = newCache();
  /** The grants whose step-up is being stored. A flood of refused calls queues no writes. */
  readonly #steppingUp = new Set<string>();

  constructor(private readonly server: OAuthServer) {
    const { bus, scopes } = server.runtime;
    bus.on('caller-disconnected', () => void (this.#cache = newCache()));
    scopes.onStepUp = (principal, asked) => this.#noteStepUp(principal, asked);
  }

  verify(token: string, request: McpRequest): MaybePromise<McpPrincipal | undefined> {
    const found = this.#cache.get(token, () => this.#read(token));
    return andThen(found, (cached) =>
      cached ? this.#withUser(cached) : this.#askApp(token, request),
    );
  }

  /** Whether a stored principal's grant lasts, and its user still has that tenant and those scopes. */
  async stillHasAccess(principal: McpPrincipal): Promise<boolean> {
    const { grants, accounts, options } = this.server;
    const { subject, tenant, scopes } = principal;
    const id = this.#grantIdOf(principal);
    if (id === undefined) return options.verifier !== undefined;
    const account = (await grants.read(id)) && (await accounts.find(subject));
    if (!account || account.tenant !== tenant) return false;
    const left = accounts.cap(scopes, account.scopes);
    return scopes.every((scope) => left.includes(scope));
  }

  /** Tells the next refresh that the host has been asked to get these scopes. */
  #noteStepUp(principal: McpPrincipal, asked: readonly string[]): void {
    const id = this.#grantIdOf(principal);
    if (id === undefined || this.#steppingUp.has(id)) return;
    this.#steppingUp.add(id);
    this.server.grants
      .update(id, (grant) =>
        asked.every((scope) => grant.scopes.includes(scope))
          ? undefined
          : { ...grant, stepUpAt: Date.now() },
      )
      // The store logs its own failures.
      .catch(() => {})
      .finally(() => this.#steppingUp.delete(id));
  }

  #grantIdOf({ issuer, claims }: McpPrincipal): string | undefined {
    const id = claims?.grant_id;
    return issuer === this.server.site.issuer && typeof id === 'string' ? id : undefined;
  }

  async #read(token: string): Promise<Cached | undefined> {
    const { tokens, grants } = this.server;
    const until = Date.now() + GRANT_CACHE_MS;
    const access = await tokens.readAccess(token);
    const grant = access && (await grants.read(access.grantId));
    if (!access || !grant) return undefined;
    return {
      until,
      subject: grant.subject,
      scopes: Object.freeze(access.scopes ?? grant.scopes),
      expiresAt: new Date(Math.min(access.expiresAt, grant.expiresAt)),
      clientId: grant.clientId,
      claims: Object.freeze({ grant_id: grant.id }),
    };
  }

  async #askApp(token: string, request: McpRequest): Promise<McpPrincipal | undefined> {
    const { site, tokens, options } = this.server;
    if (!options.verifier || tokens.isSealed(token)) return undefined;
    const principal = await options.verifier(token, request);
    // An API key names no audience. A JWT that lacks one has `audience: undefined`, and is refused.
    return principal && { audience: site.resource, ...principal };
  }

  #withUser(cached: Cached): MaybePromise<CappedPrincipal | undefined> {
    const { site, accounts } = this.server;
    return andThen(accounts.find(cached.subject), (account) => {
      if (!account) return undefined;
      const principal: CappedPrincipal = {
        issuer: site.issuer,
        subject: cached.subject,
        audience: site.resource,
        expiresAt: cached.expiresAt,
        clientId: cached.clientId,
        claims: cached.claims,
        scopes: accounts.cap(cached.scopes, account.scopes),
        user: account.user,
        [SCOPE_CAP]: account.scopes,
      };
      // Even an empty field shows `emit` that the app has tenants.
      if ('tenant' in account) principal.tenant = account.tenant;
      return principal;
    });
  }
}
