import { Logger } from '@nestjs/common';
import { SingleFlight } from '../../core/call/single-flight.js';
import type { McpVerifier } from '../../nest/options/auth-options.js';
import type { JsonObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { problemInClaims, VerifiedToken, type ClaimsToPrincipal } from './claims.js';
import { fetchJson, reasonOf } from './fetch-json.js';
import { requireSecureUrl, requiredText, SHARED_RULES } from './option-rules.js';
import { rejectToken } from '../token-errors.js';
import { TokenCache } from './token-cache.js';

/** Options of `introspectionVerifier`. */
export interface IntrospectionVerifierOptions {
  /** The authorization server's introspection endpoint. */
  endpoint: string;
  /** This server's own credentials at the authorization server. */
  clientId: string;
  clientSecret: string;
  /** How the credentials are sent. Default: `'client_secret_basic'`. */
  authMethod?: 'client_secret_basic' | 'client_secret_post';
  /** Changes the principal or rejects the token. It must give a `subject` if there is no `sub`. */
  toPrincipal?: ClaimsToPrincipal;
  /** How long a lookup is trusted, and so how long a revoked token works. Default: 30,000. */
  cacheMs?: number;
  /** How many active tokens are remembered. Default: 10,000. */
  cacheSize?: number;
  /** The time allowed for one lookup. Default: 5,000. */
  timeoutMs?: number;
  /** Allows an `http:` endpoint beyond loopback. Default: false. */
  allowHttp?: boolean;
}

const CLOCK_SKEW_MS = 5000;

const RULES: is.OptionRules<IntrospectionVerifierOptions> = {
  endpoint: requiredText,
  clientId: requiredText,
  clientSecret: requiredText,
  authMethod: is.oneOf('client_secret_basic', 'client_secret_post'),
  ...SHARED_RULES,
};

/** Verifies tokens, opaque ones included, by asking the authorization server (RFC 7662). */
export function introspectionVerifier(options: IntrospectionVerifierOptions): McpVerifier {
  is.withErrorPrefix('introspectionVerifier', () => is.checkOptions(options, RULES));
  const introspect = is.withErrorPrefix('introspectionVerifier', () => introspector(options));
  const { toPrincipal, cacheMs = 30_000, cacheSize = 10_000 } = options;
  const log = new Logger('introspectionVerifier');
  const pending = new SingleFlight<VerifiedToken | undefined>();
  // Only active tokens are cached, so that a flood of invented tokens can't evict valid ones.
  const cache = new TokenCache<{ verified: VerifiedToken; askedAt: number }>(
    cacheSize,
    ({ verified, askedAt }) => Math.min(verified.expiry, askedAt + cacheMs),
  );

  async function lookUp(token: string): Promise<VerifiedToken | undefined> {
    const askedAt = Date.now();
    const response = await introspect(token);
    const problem = response.active ? problemInClaims(response, CLOCK_SKEW_MS) : 'it is not active';
    if (problem) return rejectToken(log, problem);
    const verified = new VerifiedToken(response, log);
    cache.set(token, { verified, askedAt });
    return verified;
  }

  return (token, request) => {
    const known = cache.get(token);
    if (known) return known.verified.principalFor(token, request, toPrincipal);
    const lookup = pending.run(token, () => lookUp(token));
    return lookup.then((verified) => verified?.principalFor(token, request, toPrincipal));
  };
}

function introspector(
  options: IntrospectionVerifierOptions,
): (token: string) => Promise<JsonObject> {
  const { authMethod = 'client_secret_basic', timeoutMs = 5000, allowHttp = false } = options;
  const { clientId: id, clientSecret: secret } = options;
  const endpoint = requireSecureUrl('"endpoint"', options.endpoint, allowHttp);

  const headers: Record<string, string> = { 'content-type': 'application/x-www-form-urlencoded' };
  const fields: Record<string, string> = { token_type_hint: 'access_token' };
  if (authMethod === 'client_secret_basic') {
    // RFC 6749, section 2.3.1: the id and the secret are each escaped before they are joined.
    headers.authorization = `Basic ${btoa([id, secret].map(encodeURIComponent).join(':'))}`;
  } else {
    Object.assign(fields, { client_id: id, client_secret: secret });
  }

  return async (token) => {
    const body = new URLSearchParams({ token, ...fields }).toString();
    const signal = AbortSignal.timeout(timeoutMs);
    try {
      const response = await fetchJson(endpoint, { method: 'POST', headers, body, signal });
      if (typeof response.active === 'boolean') return response;
      throw new Error('the answer does not say "active": true or false');
    } catch (error) {
      throw new Error(`Could not introspect the token: ${reasonOf(error)}`);
    }
  };
}
