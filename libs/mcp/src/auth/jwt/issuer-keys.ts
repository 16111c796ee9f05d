import { createLocalJWKSet, type JWTVerifyGetKey } from 'jose';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { fetchJson, reasonOf } from './fetch-json.js';
import { requireSecureUrl } from './option-rules.js';
import { metadataBase } from './tenants.js';

export interface KeySet {
  readonly select: JWTVerifyGetKey;
  readonly published: readonly JsonObject[];
  readonly json: string;
  /**
   * This time is extended while the issuer publishes the same keys, and set to 0 when they change.
   */
  trustedUntil: number;
}

interface KeyTiming {
  cacheMs: number;
  cooldownMs: number;
  timeoutMs: number;
}

/**
 * One issuer's published keys. jose's remote key set is not used, because it fetches again on every
 * request while the issuer is down, and reports the outage with the same errors as a bad token.
 */
export class IssuerKeys {
  private keys?: KeySet;
  private url?: URL;
  /** The last fetch. Its result, or its failure, is reused until `nextFetchAt`. */
  private lastFetch?: Promise<KeySet>;
  private nextFetchAt = 0;

  constructor(
    readonly issuer: string,
    private readonly locate: (signal: AbortSignal) => URL | Promise<URL>,
    private readonly timing: KeyTiming,
    private readonly download = fetchJson,
  ) {}

  async current(): Promise<KeySet> {
    return this.keys && Date.now() < this.keys.trustedUntil ? this.keys : this.refreshed();
  }

  /** Fetches at most once in a cooldown, however many tokens name unknown keys. */
  refreshed(): Promise<KeySet> {
    if (!this.lastFetch || Date.now() >= this.nextFetchAt) {
      this.nextFetchAt = Infinity;
      this.lastFetch = this.fetch();
    }
    return this.lastFetch;
  }

  private async fetch(): Promise<KeySet> {
    const { cacheMs, cooldownMs, timeoutMs } = this.timing;
    const signal = AbortSignal.timeout(timeoutMs);
    try {
      this.url ??= await this.locate(signal);
      const { keys } = await this.download(this.url, { signal });
      if (!Array.isArray(keys) || !keys.every(isObject)) {
        throw new Error(`${this.url.href}: its answer is not a JSON Web Key Set`);
      }
      const json = JSON.stringify(keys);
      if (this.keys?.json !== json) {
        if (this.keys) this.keys.trustedUntil = 0;
        this.keys = { select: createLocalJWKSet({ keys }), published: keys, json, trustedUntil: 0 };
      }
      this.keys.trustedUntil = Date.now() + cacheMs;
      this.nextFetchAt = Date.now() + Math.min(cooldownMs, cacheMs);
      return this.keys;
    } catch (error) {
      // The URL is discovered again next time, because the keys may have moved.
      this.url = undefined;
      this.nextFetchAt = Date.now() + cooldownMs;
      throw new Error(`Could not get the keys of ${this.issuer}: ${reasonOf(error)}`);
    }
  }
}

/** Finds the URL of an issuer's keys. Metadata is trusted only if it names exactly that issuer. */
export async function discoverKeysUrl(
  issuer: string,
  allowHttp: boolean,
  signal: AbortSignal,
): Promise<URL> {
  const problems: string[] = [];
  for (const url of metadataUrls(metadataBase(issuer))) {
    try {
      const metadata = await fetchJson(url, { signal });
      if (metadata.issuer === issuer) {
        return requireSecureUrl(`${url.href}: its "jwks_uri"`, metadata.jwks_uri, allowHttp);
      }
      problems.push(`${url.href}: it is for the issuer ${JSON.stringify(metadata.issuer)}`);
    } catch (error) {
      problems.push(reasonOf(error));
      if (signal.aborted) break;
    }
  }
  throw new Error(`discovery failed (${problems.join('; ')})`);
}

/** RFC 8414 puts the well-known part before the issuer's path, and OpenID Connect after it. */
function metadataUrls(issuer: string): URL[] {
  const { origin, pathname } = new URL(issuer);
  const path = pathname.replace(/\/$/, '');
  const urls = new Set([
    `${origin}/.well-known/oauth-authorization-server${path}`,
    `${origin}/.well-known/openid-configuration${path}`,
    `${origin}${path}/.well-known/openid-configuration`,
  ]);
  return Array.from(urls, (url) => new URL(url));
}
