import { randomBytes } from 'node:crypto';
import type { Records } from '../../core/backplane/store.js';
import { callerOfToken } from '../../core/call/login.js';
import { SingleFlight } from '../../core/call/single-flight.js';
import { type CappedPrincipal, SCOPE_CAP } from '../../core/catalog/scope-policy.js';
import { andThen, type MaybePromise } from '../../core/protocol/json.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';
import type { Seal } from '../../core/protocol/seal.js';
import { ExpiringCache } from '../jwt/expiring-cache.js';
import { scopesIn } from '../jwt/provider.js';
import { CODE_MS, type Grant, GRANT_CACHE_MS, isWithin } from './grants.js';
import type { OAuthServer } from './oauth-server.js';
import { type Expiring, ignoreUnreadable } from './vault.js';

type Kind = 'code' | 'access' | 'refresh';

/** What a token holds. An access token names its scopes only if they differ from its grant's. */
type Sealed =
  | [kind: 'access', grantId: string, expiresAt: number, scopes?: readonly string[] | null]
  | [kind: 'refresh', grantId: string, generation: number];

/** A code or a token that has been read. Each kind has only some of these. */
export interface Token extends Partial<Expiring> {
  readonly grantId: string;
  readonly redirectUri?: string;
  readonly codeChallenge?: string;
  readonly scopes?: readonly string[] | null;
  /** A refresh token of version 1 has none. */
  readonly generation?: number;
}

interface Stored extends Expiring {
  readonly payload: Token & { scope?: string };
  readonly usedAt?: number;
}

/** A code, or a token of version 1 of the formats. */
const STORED_VALUE = /^[\w-]{43}$/;

/**
 * Makes and reads codes and tokens. A token is a sealed value that names its grant, so that a grant
 * takes the same space however often it is refreshed. In version 1 each token had a record, as a
 * code still has, and those records are read until they expire.
 */
export class Tokens {
  readonly #seal: Seal;
  readonly #stored: Record<Kind, Records<Stored>>;

  constructor({ runtime, vault }: OAuthServer) {
    this.#seal = runtime.sealFor('oauth token');
    this.#stored = { code: vault('code'), access: vault('access'), refresh: vault('refresh') };
  }

  async issueCode(payload: Token): Promise<string> {
    const code = randomBytes(32).toString('base64url');
    await this.#stored.code.write(code, { payload, expiresAt: Date.now() + CODE_MS });
    return code;
  }

  issue(...token: Sealed): string {
    return this.#seal.seal(JSON.stringify(token));
  }

  isSealed(value: string): boolean {
    return this.#seal.open(value) !== undefined;
  }

  async read(kind: Kind, value: string): Promise<Token | undefined> {
    if (STORED_VALUE.test(value)) {
      // A token whose record doesn't open is refused, so that its host signs in again.
      const { payload, expiresAt } =
        (await this.#stored[kind].read(value).catch(ignoreUnreadable)) ?? {};
      return payload && { ...payload, expiresAt, scopes: scopesIn(payload.scope) };
    }
    const sealed: Sealed | null = JSON.parse(this.#seal.open(value) ?? 'null');
    if (!sealed || sealed[0] !== kind) return undefined;
    if (sealed[0] === 'refresh') return { grantId: sealed[1], generation: sealed[2] };
    const [, grantId, expiresAt, scopes] = sealed;
    return expiresAt > Date.now() ? { grantId, expiresAt, scopes } : undefined;
  }

  /** Marks a stored value as used. Only its first use gets `true`, and others within `reuseMs`. */
  async use(kind: Kind, value: string, reuseMs = 0): Promise<boolean> {
    const marked = await this.#stored[kind].update(value, (stored) => {
      const isSpent = stored?.usedAt !== undefined && !isWithin(stored.usedAt, reuseMs);
      return stored && !isSpent ? { usedAt: Date.now(), ...stored } : undefined;
    });
    return marked !== undefined;
  }
}

/** A cached token. The user and tenant are not cached: `findUser` gives them on each call. */
interface Cached extends McpPrincipal {
  /** It counts from the start of the grant's read. */
  readonly until: number;
}

const newCache = (): ExpiringCache<Cached> =>
  new ExpiringCache(10_000, ({ until }) => until, GRANT_CACHE_MS);

/** Turns a bearer token into its principal. */
export function accessTokensOf({ options, runtime, site, accounts, grants, tokens }: OAuthServer) {
  let cache = newCache();
  /** The grants whose step-up is being stored. A flood of refused calls queues no writes. */
  const steppingUp = new SingleFlight<unknown>();
  runtime.bus.on('caller-disconnected', () => void (cache = newCache()));
  runtime.scopes.onStepUp = noteStepUp;

  function verify(token: string, request: McpRequest): MaybePromise<McpPrincipal | undefined> {
    const found = cache.get(token, load);
    return andThen(found, (cached) => (cached ? withUser(cached) : askApp(token, request)));
  }

  /** Whether a stored principal's grant lasts, and its user still has that tenant and those scopes. */
  async function stillHasAccess(principal: McpPrincipal): Promise<boolean> {
    const { subject, scopes } = principal;
    const id = grantIdOf(principal);
    if (id === undefined) return options.verifier !== undefined;
    const account = (await grants.read(id)) && (await accounts.find(subject));
    if (!account) return false;
    const now = callerOfToken({ ...principal, user: account.user, tenant: account.tenant });
    if (now.tenant !== callerOfToken(principal).tenant) return false;
    const left = accounts.cap(scopes, account.scopes);
    return scopes.every((scope) => left.includes(scope));
  }

  /** Tells the next refresh that the host has been asked to get these scopes. */
  function noteStepUp(principal: McpPrincipal, asked: readonly string[]): void {
    const id = grantIdOf(principal);
    if (id === undefined) return;
    const noted = (grant: Grant): Grant | undefined =>
      asked.every((scope) => grant.scopes.includes(scope))
        ? undefined
        : { ...grant, stepUpAt: Date.now() };
    // The store logs its own failures.
    steppingUp.run(id, () => grants.update(id, noted)).catch(() => {});
  }

  function grantIdOf({ issuer, claims }: McpPrincipal): string | undefined {
    const id = claims?.grant_id;
    return issuer === site.issuer && typeof id === 'string' ? id : undefined;
  }

  async function load(token: string): Promise<Cached | undefined> {
    const until = Date.now() + GRANT_CACHE_MS;
    const access = await tokens.read('access', token);
    const grant = access && (await grants.read(access.grantId));
    if (!access || !grant) return undefined;
    return {
      until,
      subject: grant.subject,
      scopes: Object.freeze(access.scopes ?? grant.scopes),
      expiresAt: new Date(Math.min(access.expiresAt ?? 0, grant.expiresAt)),
      clientId: grant.clientId,
      claims: Object.freeze({ grant_id: grant.id }),
    };
  }

  async function askApp(token: string, request: McpRequest): Promise<McpPrincipal | undefined> {
    if (!options.verifier || tokens.isSealed(token)) return undefined;
    const principal = await options.verifier(token, request);
    // An API key names no audience. A JWT that lacks one has `audience: undefined`, and is refused.
    return principal && { audience: site.resource, ...principal };
  }

  function withUser(cached: Cached): MaybePromise<CappedPrincipal | undefined> {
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

  return { verify, stillHasAccess };
}
