import type { Exchange } from '../call/exchange.js';
import { Refusal } from '../protocol/errors.js';
import { isObject } from '../protocol/json.js';
import type { McpPrincipal } from '../protocol/principal.js';
import * as is from '../protocol/rules.js';
import { type Entry, redescribed } from './entry.js';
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

type Credentials = Pick<Exchange, 'transport'> & { readonly principal?: CappedPrincipal };

/** The key of the most that a principal's account may ever be granted, where that is known. */
export const SCOPE_CAP = Symbol.for('nest-mcp-server:scope-cap');

export interface CappedPrincipal extends McpPrincipal {
  readonly [SCOPE_CAP]?: readonly string[];
}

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
  readonly #implies: ReadonlyMap<string, readonly string[]>;

  constructor(
    private readonly auth: McpScopeOptions | false | undefined,
    private readonly catalog: Catalog,
  ) {
    const { scopes = [], implies = {} } = auth || {};
    this.#base = scopes;
    this.#implies = new Map(Object.entries(implies));
  }

  /** Every scope that the endpoint or an entry asks for. */
  get supported(): string[] {
    const entries = this.catalog.lists.flatMap((list) => list.where(hasScopes));
    const all = new Set([...this.#base, ...entries.flatMap((entry) => entry.scopes)]);
    return [...all].filter(isResourceScope);
  }

  /** These scopes, and all that they imply. */
  withImplied(scopes: readonly string[]): string[] {
    const all = new Set(scopes);
    // A set's iteration also visits what is added during it.
    for (const scope of all) for (const implied of this.#implies.get(scope) ?? []) all.add(implied);
    return [...all];
  }

  /** Why the caller may not use something that needs these scopes, if it may not. */
  refusal(caller: Credentials, scopes: readonly string[]): Refusal | undefined {
    const { principal, transport } = caller;
    const refusal = this.#unidentified(caller, scopes);
    if (refusal || !principal || this.auth === false) return refusal;
    const needed = [...this.#base, ...scopes];
    const missing = this.#lacking(principal.scopes, needed);
    if (missing.length === 0) return undefined;
    const cap = principal[SCOPE_CAP];
    const barred = cap ? this.#lacking(cap, missing) : [];
    // A challenge would send the user through a login that can't help.
    if (barred.length > 0) {
      return new Refusal(403, `This account can't grant the scope ${barred.join(', ')}.`);
    }
    // A client asks for exactly what the challenge lists, and would lose what it has otherwise.
    const ours = new Set([...this.supported, ...this.#implies.keys()]);
    // The scopes of providers' tools are in no list, since each tenant's are its own.
    const isOurs = (scope: string): boolean =>
      ours.has(scope) || (this.catalog.providers.length > 0 && is.scopes.test([scope]));
    const kept = principal.scopes.filter(isOurs);
    const holder = transport === 'stdio' ? 'The "principal" of serveStdio()' : 'The token';
    return new Refusal(403, `${holder} lacks the scope ${missing.join(', ')}.`, {
      challenge: { error: 'insufficient_scope', scopes: [...new Set([...needed, ...kept])] },
    });
  }

  check(caller: Credentials, scopes: readonly string[]): void {
    const refusal = this.refusal(caller, scopes);
    if (!refusal) return;
    const { error, scopes: asked = [] } = refusal.details.challenge ?? {};
    if (caller.principal && error === 'insufficient_scope')
      this.onStepUp?.(caller.principal, asked);
    throw refusal;
  }

  /** Refuses a missing or expired token, before it is known what the request asks for. */
  checkToken(caller: Credentials): void {
    const refusal = this.#unidentified(caller, []);
    if (refusal) throw refusal;
  }

  /** Checks what every request needs. A 403 also asks for `next`, which would be refused next. */
  checkEndpoint(caller: Credentials, next: readonly string[]): void {
    if (this.refusal(caller, [])) this.check(caller, caller.principal ? next : []);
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

  /** The scopes of `needed` that are neither held nor implied. */
  #lacking(held: readonly string[], needed: readonly string[]): string[] {
    const missing = needed.filter((scope) => isResourceScope(scope) && !held.includes(scope));
    if (missing.length === 0) return missing;
    const granted = this.withImplied(held);
    return [...new Set(missing)].filter((scope) => !granted.includes(scope));
  }
}

/** Gives each tool the `securitySchemes` by which ChatGPT decides whether to have its user log in. */
export function withSecuritySchemes(
  auth: McpScopeOptions & { authorizationServers?: readonly string[] },
): CatalogExtension {
  const { scopes = [], anonymous, authorizationServers = [] } = auth;
  // With API keys alone, there is nowhere to log in.
  if (authorizationServers.length === 0) return {};
  const adapt = (tool: ToolEntry): ToolEntry =>
    redescribed(tool, (description) => {
      const meta = isObject(description._meta) ? description._meta : {};
      const needed = [...new Set([...scopes, ...tool.scopes])].filter(isResourceScope);
      const open = anonymous && !hasScopes(tool) ? [{ type: 'noauth' }] : [];
      const { securitySchemes = [...open, { type: 'oauth2', scopes: needed }] } = meta;
      // The copy in `_meta` is for hosts whose SDK drops a field that it doesn't know.
      return { ...description, securitySchemes, _meta: { ...meta, securitySchemes } };
    });
  return { toolOptions: { adapt } };
}
