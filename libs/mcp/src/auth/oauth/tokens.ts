import { randomBytes } from 'node:crypto';
import type { Records } from '../../core/backplane/store.js';
import type { Seal } from '../../core/protocol/seal.js';
import { scopesIn } from '../jwt/provider.js';
import { CODE_MS } from './grants.js';
import { type Expiring, ignoreUnreadable, type Vault } from './vault.js';

/** What a token holds. An access token names its scopes only if they differ from its grant's. */
type Sealed =
  | [kind: 'access', grantId: string, expiresAt: number, scopes?: readonly string[] | null]
  | [kind: 'refresh', grantId: string, generation: number];

export interface AccessToken extends Expiring {
  readonly grantId: string;
  readonly scopes?: readonly string[];
}

export interface Code {
  readonly grantId: string;
  readonly redirectUri: string;
  readonly codeChallenge?: string;
}

interface Stored<Payload> extends Expiring {
  readonly payload: Payload;
  readonly usedAt?: number;
}

/** A code, or a token of version 1 of the formats. */
const STORED_VALUE = /^[\w-]{43}$/;

/**
 * Makes and reads codes and tokens. A token is a sealed value that names its grant, so that a grant
 * takes the same space however often it is refreshed. In version 1 each token had a record, as a
 * code still has, and those records are read until they expire.
 */
export class Tokens {
  readonly #codes: Records<Stored<Code>>;
  readonly #v1: Record<'access' | 'refresh', Records<Stored<{ grantId: string; scope?: string }>>>;

  constructor(
    private readonly seal: Seal,
    vault: Vault,
  ) {
    this.#codes = vault.records('code');
    this.#v1 = { access: vault.records('access'), refresh: vault.records('refresh') };
  }

  async issueCode(payload: Code): Promise<string> {
    const code = randomBytes(32).toString('base64url');
    await this.#codes.write(code, { payload, expiresAt: Date.now() + CODE_MS });
    return code;
  }

  issue(...token: Sealed): string {
    return this.seal.seal(JSON.stringify(token));
  }

  isSealed(token: string): boolean {
    return this.#open(token) !== undefined;
  }

  async readCode(code: string): Promise<Code | undefined> {
    return (await find(this.#codes, code))?.payload;
  }

  async readAccess(token: string): Promise<AccessToken | undefined> {
    const sealed = this.#open(token);
    if (sealed?.[0] === 'access') {
      const [, grantId, expiresAt, scopes] = sealed;
      return expiresAt > Date.now()
        ? { grantId, expiresAt, scopes: scopes ?? undefined }
        : undefined;
    }
    const { payload, expiresAt = 0 } = (await find(this.#v1.access, token)) ?? {};
    return payload && { grantId: payload.grantId, expiresAt, scopes: scopesIn(payload.scope) };
  }

  /** A token of version 1 has no generation. */
  async readRefresh(token: string): Promise<{ grantId: string; generation?: number } | undefined> {
    const sealed = this.#open(token);
    if (sealed?.[0] === 'refresh') return { grantId: sealed[1], generation: sealed[2] };
    return (await find(this.#v1.refresh, token))?.payload;
  }

  /** Of several requests with one code, only one gets `true`. */
  async useCode(code: string): Promise<boolean> {
    return (await this.#codes.update(code, markUsed)) !== undefined;
  }

  async useV1Refresh(token: string, reuseMs: number): Promise<boolean> {
    if (await this.#v1.refresh.update(token, markUsed)) return true;
    return isWithin((await this.#v1.refresh.read(token))?.usedAt, reuseMs);
  }

  #open(token: string): Sealed | undefined {
    const text = this.seal.open(token);
    return text === undefined ? undefined : JSON.parse(text);
  }
}

/** With 0 ms it is false even on a replica whose clock is behind. */
export function isWithin(since: number | undefined, ms: number): boolean {
  return since !== undefined && ms > 0 && Date.now() < since + ms;
}

/** A token whose record doesn't open is refused, so that its host signs in again. */
async function find<T extends object>(records: Records<T>, value: string): Promise<T | undefined> {
  return STORED_VALUE.test(value) ? records.read(value).catch(ignoreUnreadable) : undefined;
}

function markUsed<T extends { usedAt?: number }>(record: T | undefined): T | undefined {
  return record && record.usedAt === undefined ? { ...record, usedAt: Date.now() } : undefined;
}
