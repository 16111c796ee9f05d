import { setTimeout as sleep } from 'node:timers/promises';
import type { Records } from '../../core/backplane/store.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import type { McpGrant } from '../mcp-oauth.js';
import { OAuthError } from './http.js';
import type { Settings } from './options.js';
import { type Expiring, ignoreUnreadable, type Vault } from './vault.js';

/** How long a host has to redeem its code. A grant that it has not redeemed ends with the code. */
export const CODE_MS = 60_000;
/** How long a process may trust a grant that it has read. A revocation takes that long. */
export const GRANT_CACHE_MS = 250;
const MAX_GRANTS_PER_USER = 1000;

export interface UpstreamTokens {
  readonly accessToken: string;
  readonly refreshToken?: string;
  readonly expiresAt?: number;
}

export interface Consent {
  readonly subject: string;
  readonly clientId: string;
  readonly clientName?: string;
  readonly redirectHost: string;
  readonly scopes: readonly string[];
  readonly upstream?: UpstreamTokens;
}

export interface Grant extends Consent, Expiring {
  readonly id: string;
  readonly createdAt: number;
  /** Absent until the code is redeemed. */
  readonly refreshedAt?: number;
  /** The latest refresh token's number, which is the time of its issue, made unique. */
  readonly generation?: number;
  /** Earlier refresh tokens that have not been used. Other copies of the host may hold them. */
  readonly spare?: readonly number[];
  /** The refresh tokens that were first used within `reuseMs`, the latest first. */
  readonly used?: readonly (readonly [generation: number, at: number])[];
  /** When a call was last told to ask for a scope that this grant lacks. */
  readonly stepUpAt?: number;
}

/** `sharedBy` stands for the client, if all of that client's tokens share the grant. */
type IndexEntry = readonly [id: string, expiresAt: number, sharedBy?: string];

interface Index extends Expiring {
  readonly grants: readonly IndexEntry[];
}

/**
 * What users have consented to. Every code and token is worthless without its grant, and a grant
 * counts only while its user's index lists it. So no grant can outlive a revocation by going unseen.
 */
export class Grants {
  readonly #grants: Records<Grant>;
  readonly #indexes: Records<Index>;

  constructor(
    vault: Vault,
    private readonly options: Settings,
    /** Ends what a grant has begun, or with no id, what any of the user's grants has. */
    private readonly disconnect: (subject: string, id?: string) => Promise<void>,
    private readonly maxPerUser = MAX_GRANTS_PER_USER,
  ) {
    this.#grants = vault.records('grant');
    this.#indexes = vault.records('user');
  }

  async read(id: string): Promise<Grant | undefined> {
    const grant = await this.#grants.read(id);
    return grant && (await this.#idsOf(grant.subject)).includes(id) ? grant : undefined;
  }

  async create(consent: Consent): Promise<Grant> {
    const createdAt = Date.now();
    const grant = { ...consent, id: randomId(), createdAt, expiresAt: createdAt + CODE_MS };
    await this.#addToIndex(grant.subject, [grant.id, grant.expiresAt]);
    await this.#grants.write(grant.id, grant);
    return grant;
  }

  /** Gives the id of the one grant that a client with no browser has for a user. */
  async createOrExtend(consent: Consent, expiresAt: number): Promise<string> {
    const sharedBy = digest(JSON.stringify([consent.clientId, consent.redirectHost]));
    const id = await this.#addToIndex(consent.subject, [randomId(), expiresAt, sharedBy]);
    const refreshedAt = Date.now();
    await this.#grants.update(
      id,
      ({ createdAt = refreshedAt, scopes = [] }: Partial<Grant> = {}) => {
        const all = [...new Set([...scopes, ...consent.scopes])];
        return { ...consent, scopes: all, id, createdAt, refreshedAt, expiresAt };
      },
    );
    return id;
  }

  /** Extends a grant whose host gets a token. Gives nothing if `change` does, or it is revoked. */
  async renew(
    { id, subject, createdAt }: Grant,
    change: (grant: Grant) => Grant | undefined,
  ): Promise<Grant | undefined> {
    const { idleMs, grantMs } = this.options;
    const refreshedAt = Date.now();
    const expiresAt = Math.min(refreshedAt + idleMs, createdAt + grantMs);
    // The index comes first, so that no failure leaves a grant that outlasts its entry.
    await this.#changeIndex(subject, (entries) =>
      entries.map((entry) => (entry[0] === id ? [id, expiresAt] : entry)),
    );
    return this.update(id, (grant) => change({ ...grant, refreshedAt, expiresAt }));
  }

  update(id: string, change: (grant: Grant) => Grant | undefined): Promise<Grant | undefined> {
    return this.#grants.update(id, (grant) => grant && change(grant));
  }

  async list(subject: string): Promise<McpGrant[]> {
    const ids = await this.#idsOf(subject);
    return (await Promise.all(ids.map((id) => this.#grants.read(id))))
      .flatMap((grant) => (grant?.refreshedAt ? [shown(grant, grant.refreshedAt)] : []))
      .sort((a, b) => b.createdAt.getTime() - a.createdAt.getTime());
  }

  /**
   * Another user's grant is left alone, so an app may pass on an id that came from a browser. The
   * index changes last, so that a call which has failed midway can be made again.
   */
  async revoke(subject: string, id?: string): Promise<void> {
    const all = await this.#idsOf(subject).catch(async (error: unknown) => {
      ignoreUnreadable(error);
      // Deleting the index ends all of the user's grants, and lets the next call finish the work.
      if (id === undefined) await this.#indexes.delete(subject);
      throw error;
    });
    const ids = all.filter((each) => id === undefined || each === id);
    if (id !== undefined && ids.length === 0) return;
    await Promise.all(ids.map((each) => this.#grants.delete(each)));
    await this.disconnect(subject, id);
    await this.#changeIndex(subject, (entries) => entries.filter(([each]) => !ids.includes(each)));
    // A process that shares the store may not have heard of it.
    if (ids.length > 0) await sleep(GRANT_CACHE_MS);
  }

  async #idsOf(subject: string): Promise<string[]> {
    return live((await this.#indexes.read(subject))?.grants).map(([id]) => id);
  }

  /** Gives the id under which the grant is listed, which for a shared one may be an earlier id. */
  async #addToIndex(subject: string, [newId, ...rest]: IndexEntry): Promise<string> {
    const [, sharedBy] = rest;
    let id = newId;
    const add = (): Promise<void> =>
      this.#changeIndex(subject, (entries) => {
        id = entries.find((entry) => sharedBy && entry[2] === sharedBy)?.[0] ?? newId;
        const others = entries.filter(([each]) => each !== id);
        if (others.length < this.maxPerUser) return [...others, [id, ...rest]];
        const description = `The account has ${this.maxPerUser} connections. Revoke some first.`;
        throw new OAuthError('access_denied', description, 403);
      });
    await add().catch(async (error: unknown) => {
      ignoreUnreadable(error);
      // The user can sign in after a change of the secret. The grants in the old index end.
      await this.#indexes.delete(subject);
      await add();
    });
    return id;
  }

  async #changeIndex(
    subject: string,
    change: (entries: IndexEntry[]) => IndexEntry[],
  ): Promise<void> {
    await this.#indexes.update(subject, (index) => {
      const grants = change(live(index?.grants));
      return { grants, expiresAt: Math.max(0, ...grants.map(([, end]) => end)) };
    });
  }
}

function live(entries: readonly IndexEntry[] = []): IndexEntry[] {
  return entries.filter(([, expiresAt]) => expiresAt > Date.now());
}

function shown(grant: Grant, refreshedAt: number): McpGrant {
  const { id, clientId, clientName, redirectHost, scopes, createdAt, expiresAt } = grant;
  return {
    id,
    clientId,
    clientName,
    redirectHost,
    scopes: [...scopes],
    createdAt: new Date(createdAt),
    refreshedAt: new Date(refreshedAt),
    expiresAt: new Date(expiresAt),
  };
}
