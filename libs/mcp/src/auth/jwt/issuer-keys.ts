import * as jose from 'jose';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { fetchJson, metadataBase, reasonOf, requireSecureUrl } from './provider.js';
import type { JwtVerifierOptions } from './verifiers.js';

/**
 * Only asymmetric algorithms are allowed. With a shared-secret one, anyone could sign a token by
 * using the public key as the secret.
 */
const ALGORITHMS = [
  ...['RS', 'PS', 'ES'].flatMap((family) => [`${family}256`, `${family}384`, `${family}512`]),
  'EdDSA',
  'Ed25519',
];

interface KeySet {
  readonly select: jose.JWTVerifyGetKey;
  readonly published: readonly JsonObject[];
  /** It is extended while the issuer publishes the same keys, and set to 0 when they change. */
  trustedUntil: number;
}

/** A verified JWT, and the set that had its key. */
export interface Signed extends jose.JWTVerifyResult {
  readonly keys: KeySet;
}

export type KeyOptions = Omit<JwtVerifierOptions, 'issuer'> & {
  readonly clockSkewMs: number;
  /** Gives what should be a JSON Web Key Set, in place of `jwksUri` or the issuer's metadata. */
  readonly download?: () => Promise<JsonObject | undefined>;
};

/**
 * One issuer's published keys. jose's remote key set is not used, because it fetches again on every
 * request while the issuer is down, and reports the outage with the same errors as a bad token.
 */
export class IssuerKeys {
  #keys?: KeySet;
  /** The last fetch. Its result, or its failure, is reused until `#nextFetchAt`. */
  #lastFetch?: Promise<KeySet>;
  #nextFetchAt = 0;
  #discovered?: URL;

  constructor(
    readonly issuer: string,
    private readonly options: KeyOptions,
  ) {}

  /** Gives what is wrong with a bad token, and throws a plain `Error` when the keys are at fault. */
  async verify(token: string, typ?: string): Promise<Signed | string> {
    const known = this.#keys;
    const keys = known && Date.now() < known.trustedUntil ? known : await this.#refreshed();
    try {
      return await this.#verifyWith(keys, token, typ).catch(async (error: unknown) => {
        if (!(error instanceof jose.errors.JWKSNoMatchingKey)) throw error;
        return this.#verifyWith(await this.#refreshed(), token, typ);
      });
    } catch (error) {
      if (error instanceof jose.errors.JWKSInvalid || error instanceof jose.errors.JWKInvalid) {
        throw new Error(`A key of ${this.issuer} is unusable: ${error.message}`);
      }
      if (error instanceof jose.errors.JOSEError) return causeOf(error);
      throw error;
    }
  }

  async #verifyWith(keys: KeySet, token: string, typ?: string): Promise<Signed> {
    const clockTolerance = this.options.clockSkewMs / 1000;
    const checks = { algorithms: ALGORITHMS, requiredClaims: ['exp'], clockTolerance, typ };
    try {
      return { ...(await jose.jwtVerify(token, keys.select, checks)), keys };
    } catch (error) {
      if (!(error instanceof jose.errors.JWKSMultipleMatchingKeys)) throw error;
      // The token names no key, and the issuer has several, as it does during a rotation.
      for await (const key of error) {
        const result = await jose.jwtVerify(token, key, checks).catch(() => undefined);
        if (result) return { ...result, keys };
      }
      throw error;
    }
  }

  /** Fetches at most once in a cooldown, however many tokens name unknown keys. */
  #refreshed(): Promise<KeySet> {
    if (!this.#lastFetch || Date.now() >= this.#nextFetchAt) {
      this.#nextFetchAt = Infinity;
      this.#lastFetch = this.#fetch();
    }
    return this.#lastFetch;
  }

  async #fetch(): Promise<KeySet> {
    const { cacheMs = 300_000, cooldownMs = 5000, timeoutMs = 5000 } = this.options;
    try {
      const { keys } = (await this.#download(AbortSignal.timeout(timeoutMs))) ?? {};
      if (!Array.isArray(keys) || !keys.every(isObject)) {
        throw new Error('its answer is not a JSON Web Key Set');
      }
      if (!this.#keys || JSON.stringify(this.#keys.published) !== JSON.stringify(keys)) {
        if (this.#keys) this.#keys.trustedUntil = 0;
        this.#keys = { select: jose.createLocalJWKSet({ keys }), published: keys, trustedUntil: 0 };
      }
      this.#keys.trustedUntil = Date.now() + cacheMs;
      this.#nextFetchAt = Date.now() + Math.min(cooldownMs, cacheMs);
      return this.#keys;
    } catch (error) {
      // The keys may have moved.
      this.#discovered = undefined;
      this.#nextFetchAt = Date.now() + cooldownMs;
      throw new Error(`Could not get the keys of ${this.issuer}: ${reasonOf(error)}`);
    }
  }

  async #download(signal: AbortSignal): Promise<JsonObject | undefined> {
    const { download, jwksUri } = this.options;
    if (download) return download();
    const url = jwksUri ? new URL(jwksUri) : (this.#discovered ??= await this.#discover(signal));
    return fetchJson(url, { signal });
  }

  /** Gives the URL of the keys. Metadata is trusted only if it names exactly this issuer. */
  async #discover(signal: AbortSignal): Promise<URL> {
    const { allowHttp = false } = this.options;
    const { origin, pathname, protocol } = metadataBase(this.issuer);
    const path = pathname.replace(/\/$/, '');
    const problems: string[] = [];
    // RFC 8414 puts the well-known part before the issuer's path, and OpenID Connect after it.
    for (const url of new Set([
      `${origin}/.well-known/oauth-authorization-server${path}`,
      `${origin}/.well-known/openid-configuration${path}`,
      `${origin}${path}/.well-known/openid-configuration`,
    ])) {
      try {
        const metadata = await fetchJson(new URL(url), { signal });
        if (metadata.issuer !== this.issuer) {
          throw new Error(`${url}: it is for the issuer ${JSON.stringify(metadata.issuer)}`);
        }
        const keysUrl = requireSecureUrl(`${url}: its "jwks_uri"`, metadata.jwks_uri, allowHttp);
        // A remote issuer must not send this server to a port of its own machine.
        if (allowHttp || keysUrl.protocol === 'https:' || protocol === 'http:') return keysUrl;
        throw new Error(`${url}: its "jwks_uri" must be HTTPS`);
      } catch (error) {
        problems.push(reasonOf(error));
        if (signal.aborted) break;
      }
    }
    throw new Error(`discovery failed (${problems.join('; ')})`);
  }
}

/** Words the cause anew, because some of jose's messages repeat parts of the token. */
function causeOf(error: jose.errors.JOSEError): string {
  const { JWTExpired, JWTClaimValidationFailed, JOSEAlgNotAllowed } = jose.errors;
  if (error instanceof JWTExpired) return 'it has expired';
  if (error instanceof JWTClaimValidationFailed) {
    return `its "${error.claim}" is ${error.reason === 'missing' ? 'missing' : 'not acceptable'}`;
  }
  if (error instanceof JOSEAlgNotAllowed) return 'its algorithm is not an asymmetric one';
  return `none of its issuer's keys verifies it (${error.code})`;
}
