import { Logger } from '@nestjs/common';
import { decodeJwt, decodeProtectedHeader } from 'jose';
import { warnOnce } from '../../core/call/log.js';
import type { McpVerifier } from '../../nest/options/auth-options.js';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { problemInClaims, problemInType, VerifiedToken, type ClaimsToPrincipal } from './claims.js';
import { discoverKeysUrl, IssuerKeys, type KeySet } from './issuer-keys.js';
import { requireSecureUrl, requiredText, SHARED_RULES, wholeFrom } from './option-rules.js';
import { rejectToken } from '../token-errors.js';
import { verifySignature } from './signature.js';
import { isMultiTenant, isServed, maySignFor, tenantUnder } from './tenants.js';
import { TokenCache } from './token-cache.js';

/**
 * Options of `jwtVerifier`. The module checks the audience, not the verifier: see `auth.audience`.
 */
export interface JwtVerifierOptions {
  /**
   * The issuers to trust, each exactly as in its tokens' `iss` (Auth0's ends in a slash). In Entra's,
   * `{tenantid}` stands for the token's `tid`, and `tenants` is then required.
   */
  issuer: string | readonly string[];
  /** The ids that `{tenantid}` may stand for. Anyone can create a tenant, and `'any'` admits all. */
  tenants?: readonly string[] | 'any';
  /**
   * The URL of the keys of all these issuers. By default it is read from each issuer's metadata.
   */
  jwksUri?: string;
  /** Changes the principal that the claims give, or rejects the token. */
  toPrincipal?: ClaimsToPrincipal;
  /** How long fetched keys are trusted, and so how long a withdrawn one works. Default: 300,000. */
  cacheMs?: number;
  /** How many verified tokens are remembered. Default: 10,000. */
  cacheSize?: number;
  /** The pause before keys are fetched again for an unknown key, or after a failure. Default: 5,000. */
  cooldownMs?: number;
  /** The time allowed for discovery and fetching keys, together. Default: 5,000. */
  timeoutMs?: number;
  /** How early a token is accepted before its `nbf`. Its `exp` gets no grace. Default: 5,000. */
  clockSkewMs?: number;
  /** Allows `http:` URLs beyond loopback. Default: false. */
  allowHttp?: boolean;
}

const RULES: is.OptionRules<JwtVerifierOptions> = {
  issuer: is.required(is.either(requiredText, is.listOf(is.name))),
  tenants: is.either(is.oneOf('any'), is.listOf(is.name)),
  jwksUri: is.name,
  cooldownMs: wholeFrom(0),
  clockSkewMs: wholeFrom(0),
  ...SHARED_RULES,
};

/**
 * Verifies JWT access tokens against their issuer's published keys. A token needs `exp`, an
 * asymmetric signature, and a `sub` unless `toPrincipal` gives a subject.
 * Nothing is fetched before the first token arrives.
 */
export function jwtVerifier(options: JwtVerifierOptions): McpVerifier {
  is.withErrorPrefix('jwtVerifier', () => is.checkOptions(options, RULES));
  const issuers = is.withErrorPrefix('jwtVerifier', () => trustedIssuers(options));
  const { toPrincipal, tenants, cacheSize = 10_000, clockSkewMs = 5000 } = options;
  const log = new Logger('jwtVerifier');
  const cache = new TokenCache<{ verified: VerifiedToken; keys: KeySet }>(
    cacheSize,
    ({ verified, keys }) => Math.min(verified.expiry, keys.trustedUntil),
  );

  async function verify(token: string): Promise<VerifiedToken | undefined> {
    const claimed = claimsIn(token);
    const issuer = claimed?.iss;
    if (!claimed || typeof issuer !== 'string')
      return rejectToken(log, 'it is not a JWT with an "iss"');
    const { source, tenant } = sourceOf(issuer, claimed, issuers) ?? {};
    if (!source) {
      warnOfSlash(issuer, issuers, log);
      const tid = typeof claimed.tid === 'string' ? ` with the "tid" ${quote(claimed.tid)}` : '';
      return rejectToken(log, `it is from ${quote(issuer)}${tid}, which "issuer" does not name`);
    }
    if (tenant !== undefined && !isServed(tenant, tenants)) {
      return rejectToken(log, `it is from the tenant ${tenant}, which "tenants" does not name`);
    }
    const signed = await verifySignature(token, source, clockSkewMs);
    if (typeof signed === 'string') return rejectToken(log, signed);
    const { typ, kid } = decodeProtectedHeader(token);
    if (tenant !== undefined && !maySignFor(signed.keys.published, kid, tenant)) {
      return rejectToken(log, "it is signed with another tenant's key");
    }
    const problem = problemInType(typ) ?? problemInClaims(signed.claims, clockSkewMs);
    if (problem) return rejectToken(log, problem);
    const verified = new VerifiedToken(signed.claims, log, tenant);
    cache.set(token, { verified, keys: signed.keys });
    return verified;
  }

  return (token, request) => {
    const known = cache.get(token);
    if (known) return known.verified.principalFor(token, request, toPrincipal);
    return verify(token).then((verified) => verified?.principalFor(token, request, toPrincipal));
  };
}

function trustedIssuers(options: JwtVerifierOptions): Map<string, IssuerKeys> {
  const { jwksUri, allowHttp = false } = options;
  const { cacheMs = 300_000, cooldownMs = 5000, timeoutMs = 5000 } = options;
  const keysUrl = jwksUri ? requireSecureUrl('"jwksUri"', jwksUri, allowHttp) : undefined;

  const issuers = new Map<string, IssuerKeys>();
  for (const issuer of [options.issuer].flat()) {
    if (!keysUrl) requireSecureUrl('"issuer"', issuer, allowHttp);
    if (isMultiTenant(issuer) && !options.tenants) {
      throw new Error(
        `the issuer ${issuer} stands for every tenant. List those that you serve in "tenants", or set it to 'any' and choose in "toPrincipal".`,
      );
    }
    const locate = (signal: AbortSignal): URL | Promise<URL> =>
      keysUrl ?? discoverKeysUrl(issuer, allowHttp, signal);
    issuers.set(issuer, new IssuerKeys(issuer, locate, { cacheMs, cooldownMs, timeoutMs }));
  }
  if (issuers.size === 0) throw new Error('"issuer" must name at least one issuer.');
  return issuers;
}

/** Reads claims without verifying them, so they may only select one of the configured issuers. */
function claimsIn(token: string): JsonObject | undefined {
  try {
    return decodeJwt(token);
  } catch {
    return undefined;
  }
}

/** The keys of the token's issuer. Only a multi-tenant issuer gives a tenant. */
function sourceOf(
  issuer: string,
  claims: JsonObject,
  issuers: Map<string, IssuerKeys>,
): { source: IssuerKeys; tenant?: string } | undefined {
  const exact = isMultiTenant(issuer) ? undefined : issuers.get(issuer);
  if (exact) return { source: exact };
  for (const [template, source] of issuers) {
    const tenant = tenantUnder(template, claims);
    if (tenant !== undefined) return { source, tenant };
  }
  return undefined;
}

/** A final slash is the commonest reason for every token to be rejected, and a 401 can't say so. */
function warnOfSlash(rejected: string, issuers: Map<string, IssuerKeys>, log: Logger): void {
  if (!issuers.has(rejected.endsWith('/') ? rejected.slice(0, -1) : `${rejected}/`)) return;
  const problem = 'differs from "issuer" by a final slash. The two must be equal.';
  warnOnce(log, `Refused a token from "${rejected}", which ${problem}`);
}
