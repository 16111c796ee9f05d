import { Logger } from '@nestjs/common';
import { warnOnce } from '../../core/call/log.js';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import type { McpVerifier } from '../../nest/options/auth-options.js';
import {
  cachingVerifier,
  type ClaimsToPrincipal,
  CLOCK_SKEW_MS,
  OTHER_KIND,
  SHARED_RULES,
  wholeFrom,
} from './caching-verifier.js';
import { discoveredKeys, type DownloadKeys, IssuerKeys, type Signed } from './issuer-keys.js';
import {
  ANY_TENANT,
  fetchJson,
  requiredText,
  requireSecureUrl,
  tenantUnder,
  unverifiedClaims,
} from './provider.js';

/** A plain `JWT` says nothing of a token's kind, and many issuers put it on access tokens. */
const EXPLICIT_TYPE = /\+(?:sd-)?jwt$/i;
const ACCESS_TYPE = /(?:^|[/.-])(?:at|access(?:[_-]?token)?)\+jwt$/i;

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
  const issuers = is.withErrorPrefix('jwtVerifier', () => trustedIssuers(options));
  const { tenants = [], clockSkewMs = CLOCK_SKEW_MS } = options;
  const log = new Logger('jwtVerifier');
  const isServed = (tenant: string): boolean =>
    tenants === 'any' || tenants.some((each) => each.toLowerCase() === tenant.toLowerCase());

  return cachingVerifier(log, options, async (token) => {
    const claimed = unverifiedClaims(token);
    const { iss, tid } = claimed;
    if (typeof iss !== 'string') return 'it is not a JWT with an "iss"';
    const source = sourceOf(iss, claimed, issuers);
    if (!source) {
      warnOfSlash(iss, issuers, log);
      const withTenant = typeof tid === 'string' ? ` with the "tid" ${quote(tid)}` : '';
      return `it is from ${quote(iss)}${withTenant}, which "issuer" does not name`;
    }
    const tenant = tenantUnder(source.issuer, claimed);
    if (tenant && !isServed(tenant)) {
      return `it is from the tenant ${tenant}, which "tenants" does not name`;
    }
    const signed = await source.verify(token, clockSkewMs);
    if (typeof signed === 'string') return signed;
    if (tenant && !maySignFor(signed, tenant)) return "it is signed with another tenant's key";
    const { payload: claims, protectedHeader, keys: proof } = signed;
    return problemInType(protectedHeader.typ) ?? { claims, tenant, proof };
  });
}

function trustedIssuers(options: JwtVerifierOptions): Map<string, IssuerKeys> {
  is.checkOptions(options, RULES);
  const { jwksUri, allowHttp = false } = options;
  const keysUrl = jwksUri ? requireSecureUrl('"jwksUri"', jwksUri, allowHttp) : undefined;
  const given: DownloadKeys | undefined = keysUrl && ((signal) => fetchJson(keysUrl, { signal }));

  const issuers = new Map<string, IssuerKeys>();
  for (const issuer of [options.issuer].flat()) {
    if (!given) requireSecureUrl('"issuer"', issuer, allowHttp);
    if (issuer.includes(ANY_TENANT) && !options.tenants) {
      throw new Error(
        `the issuer ${issuer} stands for every tenant. List those that you serve in "tenants", or set it to 'any' and choose in "toPrincipal".`,
      );
    }
    const download = given ?? discoveredKeys(issuer, allowHttp);
    issuers.set(issuer, new IssuerKeys(issuer, download, options));
  }
  if (issuers.size === 0) throw new Error('"issuer" must name at least one issuer.');
  return issuers;
}

/** The keys of the token's issuer. One that is named exactly comes before a multi-tenant one. */
function sourceOf(
  iss: string,
  claims: JsonObject,
  issuers: Map<string, IssuerKeys>,
): IssuerKeys | undefined {
  const exact = iss.includes(ANY_TENANT) ? undefined : issuers.get(iss);
  return exact ?? [...issuers.values()].find(({ issuer }) => tenantUnder(issuer, claims));
}

/**
 * The key set of a multi-tenant issuer also has keys of single tenants, each with its own `issuer`.
 * Such a key must not vouch for another tenant.
 */
function maySignFor({ keys, protectedHeader: { kid } }: Signed, tenant: string): boolean {
  return keys.published
    .filter((key) => kid === undefined || key.kid === kid)
    .every(
      ({ issuer }) =>
        typeof issuer !== 'string' ||
        issuer.split('/').some((segment) => segment === ANY_TENANT || segment === tenant),
    );
}

/** Says why the `typ` in a JWT's header is not that of an access token, if it is not (RFC 8725). */
function problemInType(typ: unknown): string | undefined {
  if (typeof typ !== 'string') return undefined;
  const isOtherKind = OTHER_KIND.test(typ) || (EXPLICIT_TYPE.test(typ) && !ACCESS_TYPE.test(typ));
  return isOtherKind
    ? `its header's "typ" is ${quote(typ)}, not that of an access token`
    : undefined;
}

/** A final slash is the commonest reason for every token to be rejected, and a 401 can't say so. */
function warnOfSlash(rejected: string, issuers: Map<string, IssuerKeys>, log: Logger): void {
  if (!issuers.has(rejected.endsWith('/') ? rejected.slice(0, -1) : `${rejected}/`)) return;
  const problem = 'differs from "issuer" by a final slash. The two must be equal.';
  warnOnce(log, `Refused a token from "${rejected}", which ${problem}`);
}
