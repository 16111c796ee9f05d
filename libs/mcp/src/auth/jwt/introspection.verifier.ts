import { Logger } from '@nestjs/common';
import * as is from '../../core/protocol/rules.js';
import type { McpVerifier } from '../../nest/options/auth-options.js';
import { cachingVerifier, type ClaimsToPrincipal, SHARED_RULES } from './caching-verifier.js';
import { fetchJson, reasonOf, requiredText, requireSecureUrl } from './provider.js';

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

const RULES: is.OptionRules<IntrospectionVerifierOptions> = {
  endpoint: requiredText,
  clientId: requiredText,
  clientSecret: requiredText,
  authMethod: is.oneOf('client_secret_basic', 'client_secret_post'),
  ...SHARED_RULES,
};

/** Verifies tokens, opaque ones included, by asking the authorization server (RFC 7662). */
export function introspectionVerifier(options: IntrospectionVerifierOptions): McpVerifier {
  const endpoint = is.withErrorPrefix('introspectionVerifier', () => {
    is.checkOptions(options, RULES);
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
