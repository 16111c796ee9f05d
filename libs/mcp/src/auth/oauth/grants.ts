import { setTimeout as sleep } from 'node:timers/promises';
import type { Records } from '../../core/backplane/store.js';
import { logError } from '../../core/call/log.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import type { McpGrant } from '../mcp-oauth.js';
import { OAuthError, unavailable } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { Settings } from './options.js';
import { type Expiring, ignoreUnreadable } from './vault.js';

/** How long a host has to redeem its code. A grant that it has not redeemed ends with the code. */
export const CODE_MS = 60_000;
/** How long a process may trust a grant that it has read. A revocation takes that long. */
export const GRANT_CACHE_MS = 250;
const MAX_GRANTS_PER_USER = 1000;
/** How many spare refresh tokens a grant remembers, and how many that were just used. */
const MAX_REMEMBERED = 16;

export interface UpstreamTokens {
  readonly accessToken: string;
  readonly refreshToken?: string;
  readonly expiresAt?: number;
}

interface Consent extends Pick<McpGrant, 'clientId' | 'clientName' | 'redirectHost'> {
  readonly subject: string;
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
 * @internal What users have consented to. A code or token is worthless without its grant, which
 * counts only while its user's index lists it. So no grant can outlive a revocation by going unseen.
 */
export class Grants {
  readonly #grants: Records<Grant>;
  readonly #indexes: Records<Index>;

  constructor(
    private readonly server: OAuthServer,
    private readonly maxPerUser = MAX_GRANTS_PER_USER,
  ) {
    this.#grants = server.vault('grant');
    this.#indexes = server.vault('user');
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
    await this.#grants.update(id, (old) => {
      const scopes = [...new Set([...(old?.scopes ?? []), ...consent.scopes])];
      return { createdAt: refreshedAt, ...old, ...consent, scopes, id, refreshedAt, expiresAt };
    });
    return id;
  }

  /** Extends a grant for a new refresh token. Gives nothing if it is revoked, or for a reuse. */
  async renew({ id, subject, createdAt }: Grant, presented?: number): Promise<Grant | undefined> {
    const { options } = this.server;
    const refreshedAt = Date.now();
    const expiresAt = Math.min(refreshedAt + options.idleMs, createdAt + options.grantMs);
    // The index comes first, so that no failure leaves a grant that outlasts its entry.
    await this.#changeIndex(subject, (entries) =>
      entries.map((entry) => (entry[0] === id ? [id, expiresAt] : entry)),
    );
    return this.update(id, (grant) =>
      rotate({ ...grant, refreshedAt, expiresAt }, presented, options),
    );
  }

  update(id: string, change: (grant: Grant) => Grant | undefined): Promise<Grant | undefined> {
    return this.#grants.update(id, (grant) => grant && change(grant));
  }

  async list(subject: string): Promise<McpGrant[]> {
    const ids = await this.#idsOf(subject);
    const grants = await Promise.all(ids.map((id) => this.#grants.read(id)));
    return grants.flatMap(shown).sort((a, b) => b.createdAt.getTime() - a.createdAt.getTime());
  }

  /**
   * Another user's grant is left alone, so an app may pass on an id that came from a browser. The
   * index changes last, so that a call which has failed midway can be made again.
   */
  async revoke(subject: string, id?: string): Promise<void> {
    const all = await this.#idsOf(subject).catch(async (error: unknown) => {
      // With the index gone, the next call can finish the work.
      if (id === undefined) await this.#discardIndex(subject, error);
      throw error;
    });
    const ids = all.filter((each) => id === undefined || each === id);
    if (id !== undefined && ids.length === 0) return;
    await Promise.all(ids.map((each) => this.#grants.delete(each)));
    const { bus, log } = this.server.runtime;
    await bus.emit('caller-disconnected', { subject, grant: id }).catch((error: unknown) => {
      logError(log, 'A grant is revoked, but its calls and subscriptions may end late', error);
      throw unavailable('The grant is revoked, but its subscriptions could not be ended.');
    });
    await this.#changeIndex(subject, (entries) => entries.filter(([each]) => !ids.includes(each)));
    // A process that shares the store may not have heard of it.
    if (ids.length > 0) await sleep(GRANT_CACHE_MS);
  }

  async #idsOf(subject: string): Promise<string[]> {
    return live((await this.#indexes.read(subject))?.grants).map(([id]) => id);
  }

  /** Gives the id under which the grant is listed, which for a shared one may be an earlier id. */
  async #addToIndex(subject: string, [newId, ...rest]: IndexEntry): Promise<string> {
    // The user can sign in after a change of the secret.
    await this.#idsOf(subject).catch((error: unknown) => this.#discardIndex(subject, error));
    const [, sharedBy] = rest;
    let id = newId;
    await this.#changeIndex(subject, (entries) => {
      id = entries.find((entry) => sharedBy && entry[2] === sharedBy)?.[0] ?? newId;
      const others = entries.filter(([each]) => each !== id);
      if (others.length < this.maxPerUser) return [...others, [id, ...rest]];
      const description = `The account has ${this.maxPerUser} connections. Revoke some first.`;
      throw new OAuthError('access_denied', description, 403);
    });
    return id;
  }

  /** Deletes an index that doesn't open, which ends all of its grants. Rethrows other errors. */
  async #discardIndex(subject: string, error: unknown): Promise<void> {
    ignoreUnreadable(error);
    await this.#indexes.delete(subject);
  }

  async #changeIndex(subject: string, change: (all: IndexEntry[]) => IndexEntry[]): Promise<void> {
    await this.#indexes.update(subject, (index) => {
      const grants = change(live(index?.grants));
      return { grants, expiresAt: Math.max(0, ...grants.map(([, end]) => end)) };
    });
  }
}

function live(entries: readonly IndexEntry[] = []): IndexEntry[] {
  return entries.filter(([, expiresAt]) => expiresAt > Date.now());
}

/** A grant whose code has not been redeemed is not shown. */
function shown(grant: Grant | undefined): McpGrant[] {
  if (!grant?.refreshedAt) return [];
  const { id, clientId, clientName, redirectHost, scopes } = grant;
  const times = {
    createdAt: new Date(grant.createdAt),
    refreshedAt: new Date(grant.refreshedAt),
    expiresAt: new Date(grant.expiresAt),
  };
  return [{ id, clientId, clientName, redirectHost, scopes: [...scopes], ...times }];
}

/** With 0 ms it is false even on a replica whose clock is behind. */
export function isWithin(since: number | undefined, ms: number): boolean {
  return since !== undefined && ms > 0 && Date.now() < since + ms;
}

/**
 * The grant with a new refresh token in place of the one that is `presented`, or `undefined` for a
 * reuse. Each use within `reuseMs` gets a token of its own, so copies of a host then go on apart.
 */
function rotate(grant: Grant, presented: number | undefined, times: Settings): Grant | undefined {
  const { reuseMs, idleMs } = times;
  const { generation = 0 } = grant;
  let used = grant.used?.filter(([, at]) => isWithin(at, reuseMs)) ?? [];
  const unused = [...(grant.spare ?? []), generation].filter((each) => isWithin(each, idleMs));
  if (presented !== undefined && !used.some(([each]) => each === presented)) {
    // A token is ahead of its grant if the store was restored from a backup, or has failed over.
    if (presented < generation && !unused.includes(presented)) return undefined;
    used = [[presented, Date.now()], ...used.slice(0, MAX_REMEMBERED - 1)];
  }
  const spare = unused.filter((each) => each !== presented);
  // Further copies share the latest token.
  if (spare.length > MAX_REMEMBERED) return { ...grant, used };
  const next = Math.max(Date.now(), generation + 1, (presented ?? 0) + 1);
  return { ...grant, generation: next, spare, used };
}
