import type { Log } from '../../core/call/log.js';
import {
  isStringArray,
  quote,
  type JsonObject,
  type MaybePromise,
} from '../../core/protocol/json.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';
import { rejectToken } from '../token-errors.js';

const OTHER_KIND = /^(?:refresh|offline|id|logout)(?:[_ ]?token)?$/i;

/** A plain `JWT` says nothing of a token's kind, and many issuers put it on access tokens. */
const EXPLICIT_TYPE = /\+(?:sd-)?jwt$/i;
const ACCESS_TYPE = /(?:^|[/.-])(?:at|access(?:[_-]?token)?)\+jwt$/i;

/**
 * Returns the fields to change in the principal, such as `tenant` or `user`, or `undefined` to
 * reject the token. It runs on every request, even for a cached token. The claims are frozen.
 */
export type ClaimsToPrincipal = (
  claims: Readonly<Record<string, unknown>>,
  context: { principal: McpPrincipal; token: string; request: McpRequest },
) => MaybePromise<Partial<McpPrincipal> | undefined>;

const LAST_DATE = 8.64e15;

/** The claims of a verified token. Requests share this object, so its contents are frozen. */
export class VerifiedToken {
  /** When the token expires, in epoch milliseconds, or `Infinity` if it names no expiry. */
  readonly expiry: number;
  private readonly claims: Readonly<JsonObject>;
  private readonly fields: McpPrincipal;

  constructor(
    claims: JsonObject,
    private readonly log: Log,
    tenant?: string,
  ) {
    const { sub, iss, aud, exp, scope, scp } = claims;
    this.claims = claims;
    this.expiry = typeof exp === 'number' ? Math.min(exp * 1000, LAST_DATE) : Infinity;
    this.fields = {
      subject: firstText(sub) ?? '',
      scopes: scopesOf(scope ?? scp),
      audience: isStringArray(aud) ? aud : firstText(aud),
      issuer: firstText(iss),
      clientId: firstText(claims.client_id, claims.azp, claims.appid, claims.cid),
      claims,
      ...(tenant !== undefined && { tenant }),
      // The key is set here, because a spread that adds a field is several times slower than one
      // that replaces it.
      expiresAt: undefined,
    };
    freezeDeep(claims);
    Object.freeze(this.fields.scopes);
  }

  /** Makes a new principal for this request. It is synchronous unless `toPrincipal` is async. */
  principalFor(
    token: string,
    request: McpRequest,
    toPrincipal: ClaimsToPrincipal | undefined,
  ): MaybePromise<McpPrincipal | undefined> {
    const expiresAt = this.expiry === Infinity ? undefined : new Date(this.expiry);
    const principal = { ...this.fields, expiresAt };
    if (!toPrincipal) return this.identified(principal);

    const apply = (changes: Partial<McpPrincipal> | undefined): McpPrincipal | undefined =>
      changes
        ? this.identified({
            ...principal,
            ...changes,
            scopes: changes.scopes ?? principal.scopes,
            expiresAt: changes.expiresAt ?? expiresAt,
          })
        : rejectToken(this.log, '"toPrincipal" refused it');
    const changes = toPrincipal(this.claims, { principal, token, request });
    // Any thenable is awaited. `instanceof Promise` would miss an ORM's own promise, and a token
    // for which it resolves to `undefined` would be accepted.
    return changes && 'then' in changes ? Promise.resolve(changes).then(apply) : apply(changes);
  }

  /** Rejects a principal with no subject, because all such callers would share sessions and tasks. */
  private identified(principal: McpPrincipal): McpPrincipal | undefined {
    if (principal.subject) return principal;
    return rejectToken(this.log, 'its "sub" is missing, and no "toPrincipal" gives a "subject"');
  }
}

function scopesOf(claim: unknown): string[] {
  if (typeof claim === 'string') return claim.split(' ').filter((scope) => scope !== '');
  return isStringArray(claim) ? claim : [];
}

function firstText(...claims: unknown[]): string | undefined {
  return claims.find((claim) => typeof claim === 'string');
}

function freezeDeep(value: unknown): void {
  if (typeof value !== 'object' || value === null) return;
  Object.freeze(value);
  Object.values(value).forEach(freezeDeep);
}

/** Says why the `typ` in a JWT's header is not that of an access token, if it is not (RFC 8725). */
export function problemInType(typ: unknown): string | undefined {
  if (typeof typ !== 'string') return undefined;
  const isOtherKind = OTHER_KIND.test(typ) || (EXPLICIT_TYPE.test(typ) && !ACCESS_TYPE.test(typ));
  return isOtherKind
    ? `its header's "typ" is ${quote(typ)}, not that of an access token`
    : undefined;
}

/**
 * Says why authentic claims are still not those of a valid bearer access token, or gives
 * `undefined` if they are.
 */
export function problemInClaims(claims: JsonObject, clockSkewMs: number): string | undefined {
  const { exp, nbf, cnf, token_type, token_use, typ, at_hash } = claims;
  if (typeof (exp ?? 0) !== 'number') return 'its "exp" is not a number';
  if (typeof exp === 'number' && exp * 1000 <= Date.now()) return 'it has expired';
  if (typeof nbf === 'number' && nbf * 1000 > Date.now() + clockSkewMs) {
    return 'it is not valid yet';
  }
  if (cnf !== undefined && cnf !== null) return 'it is bound to a key (DPoP or mutual TLS)';
  if (at_hash !== undefined) return 'it has an "at_hash", which marks an ID token';
  // Issuers use different claims to say which kind of token this is.
  const isOtherKind = [token_type, token_use, typ].some(
    (kind) => typeof kind === 'string' && OTHER_KIND.test(kind),
  );
  return isOtherKind ? 'it is an ID, refresh or logout token, not an access token' : undefined;
}
