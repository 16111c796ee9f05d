import { createLocalJWKSet } from 'jose';
import type { JWTVerifyGetKey } from 'jose';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { fetchJson, reasonOf } from './fetch-json.js';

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
