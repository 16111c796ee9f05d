import { TENANTLESS_VERIFIERS } from '../../core/call/caller.js';
import type { Log } from '../../core/call/log.js';
import { MAX_DELAY_MS } from '../../core/call/timers.js';
import {
  andThen,
  isStringArray,
  type JsonObject,
  type MaybePromise,
} from '../../core/protocol/json.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';
import * as is from '../../core/protocol/rules.js';
import type { McpVerifier } from '../../nest/options/auth-options.js';
import { rejectToken } from '../token-errors.js';
import { ExpiringCache } from './expiring-cache.js';
import { scopesIn } from './provider.js';

export const CLOCK_SKEW_MS = 5000;
const LAST_DATE = 8.64e15;
/** How issuers name the kinds of token that are no access token. */
export const OTHER_KIND = /^(?:refresh|offline|id|logout)(?:[_ ]?token)?$/i;

/**
 * Returns the fields to change in the principal, such as `tenant` or `user`, or `undefined` to
 * reject the token. It runs on every request, even for a cached token. The claims are frozen.
 */
export type ClaimsToPrincipal = (
  claims: Readonly<Record<string, unknown>>,
  context: { principal: McpPrincipal; token: string; request: McpRequest },
) => MaybePromise<Partial<McpPrincipal> | undefined>;

export const wholeFrom = (least: number): is.OptionRule =>
  is.rule(
    `a whole number from ${least} to ${MAX_DELAY_MS}`,
    (value) => is.integerFrom(least).test(value) && Number(value) <= MAX_DELAY_MS,
  );

/** The options that both verifiers have. */
export const SHARED_RULES = {
  toPrincipal: is.callback,
  cacheMs: wholeFrom(0),
  cacheSize: wholeFrom(0),
  timeoutMs: wholeFrom(1),
  allowHttp: is.flag,
};

/** Claims that are known to come from their issuer. */
export interface Authentic {
  readonly claims: JsonObject;
  readonly tenant?: string;
  /** What vouches for the claims: the issuer's keys, or its answer. */
  readonly proof: { readonly trustedUntil: number };
}

/** A cached token. Requests share it, so its claims and scopes are frozen. */
interface Verified extends Authentic {
  readonly fields: McpPrincipal;
  /** In epoch milliseconds, or `Infinity` if the token names no expiry. */
  readonly expiry: number;
}

/**
 * Makes a verifier that answers at once for a token that it has seen, unless `toPrincipal` is async.
 * `authenticate` gives a token's claims, or says what is wrong with it.
 */
export function cachingVerifier(
  log: Log,
  options: { toPrincipal?: ClaimsToPrincipal; cacheSize?: number; clockSkewMs?: number },
  authenticate: (token: string) => Promise<Authentic | string>,
): McpVerifier {
  const { toPrincipal, cacheSize: size = 10_000, clockSkewMs = CLOCK_SKEW_MS } = options;
  const expiryOf = ({ expiry, proof }: Verified): number => Math.min(expiry, proof.trustedUntil);
  const cache = new ExpiringCache({ size, expiryOf });

  async function verify(token: string): Promise<Verified | undefined> {
    const found = await authenticate(token);
    if (typeof found === 'string') return rejectToken(log, found);
    const problem = problemInClaims(found.claims, clockSkewMs);
    return problem ? rejectToken(log, problem) : verifiedOf(found);
  }

  /** Rejects a principal with no subject, because all such callers would share sessions and tasks. */
  function identified(principal: McpPrincipal): McpPrincipal | undefined {
    if (principal.subject) return principal;
    return rejectToken(log, 'its "sub" is missing, and no "toPrincipal" gives a "subject"');
  }

  const verifier: McpVerifier = (token, request) =>
    andThen(cache.get(token, verify), (verified) => {
      if (!verified) return undefined;
      const expiresAt = verified.expiry === Infinity ? undefined : new Date(verified.expiry);
      const principal = { ...verified.fields, expiresAt };
      if (!toPrincipal) return identified(principal);
      return andThen(toPrincipal(verified.claims, { principal, token, request }), (changes) => {
        if (!changes) return rejectToken(log, '"toPrincipal" refused it');
        return identified({
          ...principal,
          ...changes,
          scopes: changes.scopes ?? principal.scopes,
          expiresAt: changes.expiresAt ?? expiresAt,
        });
      });
    });
  if (!toPrincipal && !('tenants' in options)) TENANTLESS_VERIFIERS.add(verifier);
  return verifier;
}

function verifiedOf({ claims, tenant, proof }: Authentic): Verified {
  const { sub, iss, aud, exp } = claims;
  const scope = claims.scope ?? claims.scp;
  const fields: McpPrincipal = {
    subject: firstText(sub) ?? '',
    scopes: isStringArray(scope) ? scope : scopesIn(firstText(scope)),
    audience: isStringArray(aud) ? aud : firstText(aud),
    issuer: firstText(iss),
    clientId: firstText(claims.client_id, claims.azp, claims.appid, claims.cid),
    claims,
    ...(tenant !== undefined && { tenant }),
    // The key is set here, because a spread that adds a field is several times slower than one
    // that replaces it.
    expiresAt: undefined,
  };
  Object.values(fields).forEach(freezeDeep);
  const expiry = typeof exp === 'number' ? Math.min(exp * 1000, LAST_DATE) : Infinity;
  return { claims, proof, fields, expiry };
}

function firstText(...claims: unknown[]): string | undefined {
  return claims.find((claim) => typeof claim === 'string');
}

function freezeDeep(value: unknown): void {
  if (typeof value !== 'object' || value === null) return;
  Object.freeze(value);
  Object.values(value).forEach(freezeDeep);
}

/** Says why authentic claims are still not those of a valid bearer access token, if they are not. */
function problemInClaims(claims: JsonObject, clockSkewMs: number): string | undefined {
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
