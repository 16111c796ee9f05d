import { type JsonObject, quote } from '../../core/protocol/json.js';

const OTHER_KIND = /^(?:refresh|offline|id|logout)(?:[_ ]?token)?$/i;

/** A plain `JWT` says nothing of a token's kind, and many issuers put it on access tokens. */
const EXPLICIT_TYPE = /\+(?:sd-)?jwt$/i;
const ACCESS_TYPE = /(?:^|[/.-])(?:at|access(?:[_-]?token)?)\+jwt$/i;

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
