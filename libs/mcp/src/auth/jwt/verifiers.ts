import { Logger } from '@nestjs/common';
import { TENANTLESS_VERIFIERS } from '../../core/call/login.js';
import { type Log, warnOnce } from '../../core/call/log.js';
import { MAX_DELAY_MS } from '../../core/call/timers.js';
import {
  andThen,
  isStringArray,
  type JsonObject,
  type MaybePromise,
  quote,
} from '../../core/protocol/json.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';
import * as is from '../../core/protocol/rules.js';
import type { McpVerifier } from '../../nest/options/auth-options.js';
import { rejectToken } from '../token-errors.js';
import { ExpiringCache } from './expiring-cache.js';
import { IssuerKeys, type Signed } from './issuer-keys.js';
import {
  ANY_TENANT,
  fetchJson,
  reasonOf,
  requiredText,
  requireSecureUrl,
  scopesIn,
  tenantUnder,
  unverifiedClaims,
} from './provider.js';

const CLOCK_SKEW_MS = 5000;
const LAST_DATE = 8.64e15;
/** How issuers name the kinds of token that are no access token. */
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

/** The options that both verifiers have. */
interface SharedOptions {
  /** Changes the principal or rejects the token. It must give a `subject` if there is no `sub`. */
  toPrincipal?: ClaimsToPrincipal;
  /** How many valid tokens are remembered. Default: 10,000. */
  cacheSize?: number;
  /** The time allowed for one lookup, or for discovery and fetching keys together. Default: 5,000. */
  timeoutMs?: number;
  /** Allows `http:` URLs beyond loopback. Default: false. */
  allowHttp?: boolean;
}

const SHARED_RULES = {
  toPrincipal: is.callback,
  cacheMs: is.integerFrom(0),
  cacheSize: is.integerFrom(0),
  timeoutMs: is.rule(
    `a whole number from 1 to ${MAX_DELAY_MS}`,
    (value) => is.integerFrom(1).test(value) && Number(value) <= MAX_DELAY_MS,
  ),
  allowHttp: is.flag,
};

/**
 * Options of `jwtVerifier`. The module checks the audience, not the verifier: see `auth.audience`.
 */
export interface JwtVerifierOptions extends SharedOptions {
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
  /** How long fetched keys are trusted, and so how long a withdrawn one works. Default: 300,000. */
  cacheMs?: number;
  /** The pause before keys are fetched again for an unknown key, or after a failure. Default: 5,000. */
  cooldownMs?: number;
  /** How early a token is accepted before its `nbf`. Its `exp` gets no grace. Default: 5,000. */
  clockSkewMs?: number;
}

const JWT_RULES: is.OptionRules<JwtVerifierOptions> = {
  issuer: is.required(is.either(requiredText, is.listOf(is.name))),
  tenants: is.either(is.oneOf('any'), is.listOf(is.name)),
  jwksUri: is.name,
  cooldownMs: is.integerFrom(0),
  clockSkewMs: is.integerFrom(0),
  ...SHARED_RULES,
};

/**
 * Verifies JWT access tokens against their issuer's published keys. A token needs `exp`, an
 * asymmetric signature, and a `sub` unless `toPrincipal` gives a subject.
 * Nothing is fetched before the first token arrives.
 */
export function jwtVerifier(options: JwtVerifierOptions): McpVerifier {
  const issuers = is.withErrorPrefix('jwtVerifier', () => trustedIssuers(options));
  const { tenants = [] } = options;
  const log = new Logger('jwtVerifier');
  const isServed = (tenant: string): boolean =>
    tenants === 'any' || tenants.some((each) => each.toLowerCase() === tenant.toLowerCase());

  return cachingVerifier(log, options, async (token) => {
    const claimed = unverifiedClaims(token);
    const { iss, tid } = claimed;
    if (typeof iss !== 'string') return 'it is not a JWT with an "iss"';
    // An issuer that is named exactly comes before a multi-tenant one.
    const source =
      issuers.find(({ issuer }) => issuer === iss && !iss.includes(ANY_TENANT)) ??
      issuers.find(({ issuer }) => tenantUnder(issuer, claimed));
    if (!source) {
      warnOfSlash(iss, issuers, log);
      const withTenant = typeof tid === 'string' ? ` with the "tid" ${quote(tid)}` : '';
      return `it is from ${quote(iss)}${withTenant}, which "issuer" does not name`;
    }
    const tenant = tenantUnder(source.issuer, claimed);
    if (tenant && !isServed(tenant)) {
      return `it is from the tenant ${tenant}, which "tenants" does not name`;
    }
    const signed = await source.verify(token);
    if (typeof signed === 'string') return signed;
    if (tenant && !maySignFor(signed, tenant)) return "it is signed with another tenant's key";
    const { payload: claims, protectedHeader, keys: proof } = signed;
    return problemInType(protectedHeader.typ) ?? { claims, tenant, proof };
  });
}

function trustedIssuers(options: JwtVerifierOptions): IssuerKeys[] {
  is.checkOptions(options, JWT_RULES);
  const { jwksUri, allowHttp = false, clockSkewMs = CLOCK_SKEW_MS } = options;
  if (jwksUri) requireSecureUrl('"jwksUri"', jwksUri, allowHttp);
  const issuers = [options.issuer].flat();
  if (issuers.length === 0) throw new Error('"issuer" must name at least one issuer.');
  return issuers.map((issuer) => {
    if (!jwksUri) requireSecureUrl('"issuer"', issuer, allowHttp);
    if (issuer.includes(ANY_TENANT) && !options.tenants) {
      throw new Error(
        `the issuer ${issuer} stands for every tenant. List those that you serve in "tenants", or set it to 'any' and choose in "toPrincipal".`,
      );
    }
    return new IssuerKeys(issuer, { ...options, clockSkewMs });
  });
}

/**
 * The key set of a multi-tenant issuer also has keys of single tenants, each with its own `issuer`.
 * Such a key must not vouch for another tenant.
 */
function maySignFor({ keys, protectedHeader: { kid } }: Signed, tenant: string): boolean {
  return keys.published.every((key) => {
    if ((kid !== undefined && key.kid !== kid) || typeof key.issuer !== 'string') return true;
    return key.issuer.split('/').some((segment) => segment === ANY_TENANT || segment === tenant);
  });
}

/** Says why the `typ` in a JWT's header is not that of an access token, if it is not (RFC 8725). */
function problemInType(typ: unknown): string | undefined {
  if (typeof typ !== 'string') return undefined;
  const isOtherKind = OTHER_KIND.test(typ) || (EXPLICIT_TYPE.test(typ) && !ACCESS_TYPE.test(typ));
  if (!isOtherKind) return undefined;
  return `its header's "typ" is ${quote(typ)}, not that of an access token`;
}

/** A final slash is the commonest reason for every token to be rejected, and a 401 can't say so. */
function warnOfSlash(rejected: string, issuers: IssuerKeys[], log: Logger): void {
  if (!issuers.some(({ issuer }) => issuer === `${rejected}/` || `${issuer}/` === rejected)) return;
  const problem = 'differs from "issuer" by a final slash. The two must be equal.';
  warnOnce(log, `Refused a token from "${rejected}", which ${problem}`);
}

/** Options of `introspectionVerifier`. */
export interface IntrospectionVerifierOptions extends SharedOptions {
  /** The authorization server's introspection endpoint. */
  endpoint: string;
  /** This server's own credentials at the authorization server. */
  clientId: string;
  clientSecret: string;
  /** How the credentials are sent. Default: `'client_secret_basic'`. */
  authMethod?: 'client_secret_basic' | 'client_secret_post';
  /** How long a lookup is trusted, and so how long a revoked token works. Default: 30,000. */
  cacheMs?: number;
}

const INTROSPECTION_RULES: is.OptionRules<IntrospectionVerifierOptions> = {
  endpoint: requiredText,
  clientId: requiredText,
  clientSecret: requiredText,
  authMethod: is.oneOf('client_secret_basic', 'client_secret_post'),
  ...SHARED_RULES,
};

/** Verifies tokens, opaque ones included, by asking the authorization server (RFC 7662). */
export function introspectionVerifier(options: IntrospectionVerifierOptions): McpVerifier {
  const endpoint = is.withErrorPrefix('introspectionVerifier', () => {
    is.checkOptions(options, INTROSPECTION_RULES);
    return requireSecureUrl('"endpoint"', options.endpoint, options.allowHttp ?? false);
  });
  const { clientId: id, clientSecret: secret, cacheMs = 30_000, timeoutMs = 5000 } = options;
  const headers: Record<string, string> = { 'content-type': 'application/x-www-form-urlencoded' };
  const fields: Record<string, string> = { token_type_hint: 'access_token' };
  if (options.authMethod === 'client_secret_post') {
    Object.assign(fields, { client_id: id, client_secret: secret });
  } else {
    // RFC 6749, section 2.3.1: the id and the secret are each escaped before they are joined.
    headers.authorization = `Basic ${btoa([id, secret].map(encodeURIComponent).join(':'))}`;
  }

  return cachingVerifier(new Logger('introspectionVerifier'), options, async (token) => {
    const proof = { trustedUntil: Date.now() + cacheMs };
    const body = new URLSearchParams({ token, ...fields }).toString();
    const signal = AbortSignal.timeout(timeoutMs);
    try {
      const claims = await fetchJson(endpoint, { method: 'POST', headers, body, signal });
      if (claims.active === true) return { claims, proof };
      if (claims.active === false) return 'it is not active';
      throw new Error('the answer does not say "active": true or false');
    } catch (error) {
      throw new Error(`Could not introspect the token: ${reasonOf(error)}`);
    }
  });
}

/** Claims that are known to come from their issuer. */
interface Authentic {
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
function cachingVerifier(
  log: Log,
  options: SharedOptions & { clockSkewMs?: number },
  authenticate: (token: string) => Promise<Authentic | string>,
): McpVerifier {
  const { toPrincipal, cacheSize = 10_000, clockSkewMs = CLOCK_SKEW_MS } = options;
  const expiryOf = ({ expiry, proof }: Verified): number => Math.min(expiry, proof.trustedUntil);
  const cache = new ExpiringCache(cacheSize, expiryOf);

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
