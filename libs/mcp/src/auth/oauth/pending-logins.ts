import { randomInt } from 'node:crypto';
import type { Records } from '../../core/backplane/store.js';
import { warnOnce } from '../../core/call/log.js';
import { throttledLog } from '../../core/call/throttled-log.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import type { Client } from './client-metadata.js';
import { invalidRequest, type OAuthError } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { UpstreamAttempt } from './upstream.js';
import { type Expiring, ignoreUnreadable } from './vault.js';

const LOGIN_MS = 15 * 60_000;
/** A login that has ended is kept this long, so that a page can say what became of it. */
export const KEEP_LOGIN_MS = 24 * 60 * 60_000;
const SLOTS = 10_000;
const TRIES = 4;

const NO_SHARED_STORE =
  "A browser's login is not in this OAuth folder, as happens if replicas share no store. " +
  'Give McpModule a Redis backplane, or oauthServer a "store" that all replicas share.';

/** What a host has asked for. Each part is bounded, since anyone can have one stored. */
export interface AuthorizationRequest {
  readonly client: Client;
  readonly redirectUri: string;
  readonly state?: string;
  /** Only a client with `requirePkce: false` may have none. */
  readonly codeChallenge?: string;
  readonly scopes: readonly string[];
}

export interface PendingLogin extends AuthorizationRequest, Expiring {
  /** The number of its slot, a dot, and a part that can't be guessed. */
  readonly id: string;
  /** When it is too late to decide. Default: `expiresAt`. */
  readonly endsAt?: number;
  /** The digest of the cookie of the browser that started it. */
  readonly browser: string;
  readonly csrf: string;
  /** There from the user's consent on, until the provider sends the browser back. */
  readonly attempt?: UpstreamAttempt;
  /** What the user decided. An approval has no grant until the upstream provider has answered. */
  readonly outcome?: { readonly isAllowed: boolean; readonly grantId?: string };
}

export const isLoginId = (id: unknown): id is string =>
  typeof id === 'string' && /^\d{1,5}\.[\w-]{22}(?:\.[\w.-]{1,100})?$/.test(id);

const slotOf = (id: string): string => id.slice(0, id.indexOf('.'));

export const isOpen = ({ outcome, expiresAt, endsAt = expiresAt }: PendingLogin): boolean =>
  !outcome && Date.now() < endsAt;

export function loginGone(): OAuthError {
  return invalidRequest('This sign-in has expired, or is already finished.');
}

/**
 * Logins that have begun. Anyone can begin one, so they share a fixed number of slots. When those
 * are nearly all taken a new login takes another's, since refusing would let a flood lock all out.
 */
export class PendingLogins {
  readonly #records: Records<PendingLogin>;
  readonly #reportFull: (why: string) => void;

  constructor(
    private readonly server: OAuthServer,
    private readonly slots = SLOTS,
  ) {
    this.#records = server.vault('login');
    this.#reportFull = throttledLog(server.runtime.log, 'Some logins are being dropped');
  }

  async start(request: AuthorizationRequest, cookie: string): Promise<PendingLogin> {
    for (let tries = 1; ; tries++) {
      const slot = String(randomInt(this.slots));
      const login: PendingLogin = {
        ...request,
        id: `${slot}.${randomId()}`,
        browser: digest(cookie),
        csrf: randomId(),
        endsAt: Date.now() + LOGIN_MS,
        expiresAt: Date.now() + KEEP_LOGIN_MS,
      };
      const take = (taken?: PendingLogin): PendingLogin | undefined =>
        taken && isOpen(taken) ? undefined : login;
      if (await this.#records.update(slot, take).catch(ignoreUnreadable)) return login;
      if (tries < TRIES) continue;
      this.#reportFull('too many are pending');
      await this.#records.write(slot, login);
      return login;
    }
  }

  /** Gives a login, open or ended, only to the browser that started it. */
  async find(id: string, cookie: string | undefined): Promise<PendingLogin> {
    if (!isLoginId(id)) throw loginGone();
    const login = await this.#records.read(slotOf(id));
    const { options, runtime } = this.server;
    const isFolder = typeof options.store !== 'object' && !runtime.store.backplane.shared;
    // The cookie lasts as long as the record, so this browser's login is in some other store.
    if (!login && cookie !== undefined && isFolder) warnOnce(runtime.log, NO_SHARED_STORE);
    if (login?.id !== id) throw loginGone();
    if (cookie !== undefined && digest(cookie) === login.browser) return login;
    throw invalidRequest('This sign-in was started in another browser, or cookies are off.', 403);
  }

  /** Changes a login atomically. `change` may throw, and runs again if another request came first. */
  async update(id: string, change: (login: PendingLogin) => PendingLogin): Promise<PendingLogin> {
    const updated = await this.#records.update(slotOf(id), (login) =>
      login?.id === id ? change(login) : undefined,
    );
    if (updated) return updated;
    throw loginGone();
  }
}
