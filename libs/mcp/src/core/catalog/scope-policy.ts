import type { Exchange } from '../call/exchange.js';
import { Refusal } from '../protocol/errors.js';
import { isObject } from '../protocol/json.js';
import type { McpPrincipal } from '../protocol/principal.js';
import * as is from '../protocol/rules.js';
import type { Entry } from './entry.js';
import type { Catalog, CatalogExtension } from './catalog.js';
import type { ToolEntry } from './tool-entry.js';

/** Who may use what. */
export interface McpScopeOptions {
  /** Scopes that every request needs. */
  scopes?: readonly string[];
  /** Scopes that grant others, such as `{ admin: ['orders:write'] }`. Chains are followed. */
  implies?: Readonly<Record<string, readonly string[]>>;
  /** Lets a caller with no token use the entries that have no `scopes`. Default: `false`. */
  anonymous?: boolean;
}

type Credentials = Pick<Exchange, 'principal' | 'transport'>;

/** The key of the most that a principal's account may ever be granted, where that is known. */
export const SCOPE_CAP = Symbol.for('nest-mcp-server:scope-cap');

export interface CappedPrincipal extends McpPrincipal {
  readonly [SCOPE_CAP]?: readonly string[];
}

const NONE: readonly string[] = [];

const hasScopes = (entry: Entry): boolean => entry.scopes.length > 0;

/**
 * `offline_access` asks an issuer for a refresh token, and says nothing of what a token may do. The
 * specification keeps it out of challenges and metadata.
 */
export const isResourceScope = (scope: string): boolean => scope !== 'offline_access';

/** Decides who needs a token, and with which scopes. */
export class ScopePolicy {
  /** Hears of each caller who is told to come back with further scopes. */
  onStepUp: ((principal: McpPrincipal, scopes: readonly string[]) => void) | undefined;
  readonly #base: readonly string[];
  /** Each scope that implies others, with all that it grants. */
  readonly #grants = new Map<string, ReadonlySet<string>>();

  constructor(
    private readonly auth: McpScopeOptions | false | undefined,
    private readonly catalog: Catalog,
  ) {
    const { scopes = [], implies = {} } = auth || {};
    this.#base = scopes;
    const direct = new Map(Object.entries(implies));
    for (const [scope, implied] of direct) {
      const all = new Set(implied);
      // A set's iteration also visits what is added during it.
      for (const each of all) for (const further of direct.get(each) ?? []) all.add(further);
      this.#grants.set(scope, all);
    }
  }

  /** Every scope that the endpoint or an entry asks for. */
  get supported(): string[] {
    const entries = this.catalog.lists.flatMap((list) => list.where(hasScopes));
    const all = new Set([...this.#base, ...entries.flatMap((entry) => entry.scopes)]);
    return [...all].filter(isResourceScope);
  }

  /** These scopes, and all that they imply. */
  withImplied(scopes: readonly string[]): string[] {
    return [...new Set(scopes.flatMap((scope) => [scope, ...(this.#grants.get(scope) ?? [])]))];
  }

  /** Why the caller may not use something that needs these scopes, if it may not. */
  refusal(caller: Credentials, scopes: readonly string[]): Refusal | undefined {
    const { principal } = caller;
    const refusal = this.#unidentified(caller, scopes);
    if (refusal || !principal || this.auth === false) return refusal;
    const isEnough = this.#hasAll(principal, this.#base) && this.#hasAll(principal, scopes);
    return isEnough ? undefined : this.#tooFew(principal, scopes, caller);
  }

  check(caller: Credentials, scopes: readonly string[]): void {
    const refusal = this.refusal(caller, scopes);
    if (!refusal) return;
    const { error, scopes: asked = NONE } = refusal.details.challenge ?? {};
    if (caller.principal && error === 'insufficient_scope')
      this.onStepUp?.(caller.principal, asked);
    throw refusal;
  }

  /** Refuses a missing or expired token, before it is known what the request asks for. */
  checkToken(caller: Credentials): void {
    const refusal = this.#unidentified(caller, NONE);
    if (refusal) throw refusal;
  }

  /** Checks what every request needs. A 403 also asks for `next`, which would be refused next. */
  checkEndpoint(caller: Credentials, next: readonly string[]): void {
    this.checkToken(caller);
    const { principal } = caller;
    if (principal && !this.#hasAll(principal, this.#base)) this.check(caller, next);
  }

  invalidToken(message: string): Refusal {
    return new Refusal(401, message, { challenge: { error: 'invalid_token', scopes: this.#base } });
  }

  #unidentified(
    { principal, transport }: Credentials,
    scopes: readonly string[],
  ): Refusal | undefined {
    if (this.auth === false) return undefined;
    if (principal) {
      const hasExpired = principal.expiresAt && !(principal.expiresAt.getTime() > Date.now());
      return hasExpired ? this.invalidToken('The token has expired.') : undefined;
    }
    // Whoever starts a process over stdio has no token to show.
    const isOpen = !this.auth || this.auth.anonymous || transport === 'stdio';
    if (isOpen && scopes.length === 0) return undefined;
    const challenge = { scopes: [...new Set([...this.#base, ...scopes])] };
    const credential = transport === 'stdio' ? 'a "principal" in serveStdio()' : 'a bearer token';
    return new Refusal(401, `This request needs ${credential}.`, { challenge });
  }

  #hasAll(principal: McpPrincipal, needed: readonly string[]): boolean {
    return needed.every((scope) => this.#has(principal, scope));
  }

  #has({ scopes }: McpPrincipal, needed: string): boolean {
    if (!isResourceScope(needed)) return true;
    return scopes.some((held) => held === needed || this.#grants.get(held)?.has(needed));
  }

  #tooFew(
    principal: CappedPrincipal,
    scopes: readonly string[],
    { transport }: Credentials,
  ): Refusal {
    const needed = [...new Set([...this.#base, ...scopes])];
    const missing = needed.filter((scope) => !this.#has(principal, scope));
    const cap = principal[SCOPE_CAP];
    const barred = cap ? missing.filter((scope) => !this.withImplied(cap).includes(scope)) : NONE;
    // A challenge would send the user through a login that can't help.
    if (barred.length > 0) {
      return new Refusal(403, `This account can't grant the scope ${barred.join(', ')}.`);
    }
    // A client asks for exactly what the challenge lists, and would lose what it has otherwise.
    const ours = new Set([...this.supported, ...this.#grants.keys()]);
    // The scopes of providers' tools are in no list, since each tenant's are its own.
    const isOurs = (scope: string): boolean =>
      ours.has(scope) || (this.catalog.providers.length > 0 && is.scopes.test([scope]));
    const kept = principal.scopes.filter(isOurs);
    const holder = transport === 'stdio' ? 'The "principal" of serveStdio()' : 'The token';
    return new Refusal(403, `${holder} lacks the scope ${missing.join(', ')}.`, {
      challenge: { error: 'insufficient_scope', scopes: [...new Set([...needed, ...kept])] },
    });
  }
}

/** Gives each tool the `securitySchemes` by which ChatGPT decides whether to have its user log in. */
export function withSecuritySchemes(
  auth: McpScopeOptions & { authorizationServers?: readonly string[] },
): CatalogExtension {
  const { scopes = [], anonymous, authorizationServers = [] } = auth;
  // With API keys alone, there is nowhere to log in.
  if (authorizationServers.length === 0) return {};
  const adapt = (tool: ToolEntry): ToolEntry => ({
    ...tool,
    describe(wrapsOutput) {
      const description = tool.describe(wrapsOutput);
      const meta = isObject(description._meta) ? description._meta : {};
      const needed = [...new Set([...scopes, ...tool.scopes])].filter(isResourceScope);
      const open = anonymous && !hasScopes(tool) ? [{ type: 'noauth' }] : [];
      const { securitySchemes = [...open, { type: 'oauth2', scopes: needed }] } = meta;
      // The copy in `_meta` is for hosts whose SDK drops a field that it doesn't know.
      return { ...description, securitySchemes, _meta: { ...meta, securitySchemes } };
    },
  });
  return { toolOptions: { rules: {}, adapt } };
}
