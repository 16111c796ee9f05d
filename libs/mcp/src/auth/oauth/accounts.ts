import type { McpContext } from '../../core/call/context.js';
import { clientFailure } from '../../core/call/failure.js';
import type { Runtime } from '../../core/methods/runtime.js';
import {
  isObject,
  isStringArray,
  isThenable,
  type MaybePromise,
} from '../../core/protocol/json.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import { randomId } from '../../core/protocol/seal.js';
import { MODERN } from '../../core/protocol/versions.js';
import type { Site } from './http.js';
import type { Account, Settings } from './options.js';

/** The statuses with which an app's service says that a user is missing or locked out. */
const NO_USER = [401, 403, 404, 410];

/** Asks the app about its users, and decides which scopes they can grant. */
export function accountsOf(options: Settings, runtime: Runtime, site: Site) {
  const { around } = runtime.options;

  /** Answers at once if the app does, which spares each call a timer. */
  function find(subject: string): MaybePromise<Account | undefined> {
    const findUser = (): MaybePromise<Account | undefined | null> => options.findUser(subject);
    try {
      const found = around
        ? ask('findUser', findUser, { issuer: site.issuer, subject, scopes: [] })
        : findUser();
      if (isThenable(found)) return Promise.resolve(found).then(checkAccount, asNoUser);
      return checkAccount(found);
    } catch (error) {
      return asNoUser(error);
    }
  }

  /** Runs an option `subject`, which gives the app's id for another provider's user. */
  async function subjectFrom(option: () => unknown): Promise<string | undefined> {
    const subject = await ask('subject', option);
    if (!subject) return undefined;
    if (typeof subject === 'string') return subject;
    throw new Error('"subject" must give a string or undefined.');
  }

  /**
   * Runs the app's callback `name` inside `around`. The OAuth routes come before the app's
   * middleware, so nothing else could open the context that its ORM needs.
   */
  async function ask<T>(
    name: string,
    callback: () => MaybePromise<T>,
    caller?: McpPrincipal,
  ): Promise<T> {
    if (!around) return callback();
    // What `around` returns is not used, so that it can't turn a refusal into a user.
    const results: Promise<T>[] = [];
    const run = async (): Promise<T> => callback();
    let cause: unknown;
    try {
      await around(contextOf(name, caller), () => (results[0] = run()));
    } catch (error) {
      // A 403 of `around`'s own would pass for a user who is gone, and hosts would drop their tokens.
      if (results[0]) throw error;
      cause = error;
    }
    if (results[0]) return results[0];
    const remedy = "Have it call next() where ctx.method is 'oauth'.";
    throw new Error(`"around" did not run "${name}". ${remedy}`, { cause });
  }

  /** Every scope that the server names. Entries can be added while the app runs, so none is cached. */
  function offeredScopes(): string[] {
    const named = Object.keys({ ...options.implies, ...options.consent.describe });
    return [...new Set([...runtime.scopes.supported, ...named])];
  }

  /** Scopes that we lack, such as `openid`, are dropped. A host that names none gets the default. */
  function chooseScopes(asked: readonly string[]): string[] {
    const ours = offeredScopes().filter((scope) => asked.includes(scope));
    const chosen = [...new Set([...options.scopes, ...ours])];
    return chosen.length > 0 ? chosen : runtime.scopes.supported;
  }

  /** What is left of `scopes` under a cap, such as an account's. A scope over it leaves those it implies. */
  function cap(scopes: readonly string[], most: readonly string[] | undefined): readonly string[] {
    if (!most || scopes.every((scope) => most.includes(scope))) return scopes;
    const allowed = runtime.scopes.withImplied(most);
    return runtime.scopes.withImplied(scopes).filter((scope) => allowed.includes(scope));
  }

  /** What an account can grant of what was asked, or nothing if no call would get through with that. */
  function grantable(
    account: Account | undefined,
    asked: readonly string[],
  ): readonly string[] | undefined {
    const scopes = account && cap(asked, account.scopes);
    return options.scopes.every((scope) => scopes?.includes(scope)) ? scopes : undefined;
  }

  return { find, subjectFrom, ask, offeredScopes, chooseScopes, cap, grantable };
}

function asNoUser(error: unknown): undefined {
  if (NO_USER.includes(clientFailure(error)?.status ?? 0)) return undefined;
  throw error;
}

function checkAccount(account: Account | undefined | null): Account | undefined {
  if (!account) return undefined;
  if (isObject(account) && 'user' in account) {
    const { user, tenant = '', scopes = [] } = account;
    // `{ user: await users.find(id) }` must not let in a user who was not found.
    if (!user) return undefined;
    const isSettled = !(user instanceof Promise);
    if (isSettled && typeof tenant === 'string' && isStringArray(scopes)) return account;
  }
  throw new Error(
    '"findUser" must give undefined, or { user, tenant?, scopes? } with a user that is no ' +
      'promise, a string as the tenant and a list of strings as the scopes.',
  );
}

const noClient = (): Promise<never> =>
  Promise.reject(new Error('A callback of oauthServer has no client to ask.'));

/** What `around` sees of a callback that belongs to no call. */
function contextOf(name: string, principal: McpPrincipal | undefined): McpContext {
  return {
    method: 'oauth',
    name,
    principal,
    request: undefined,
    era: 'modern',
    protocolVersion: MODERN.id,
    client: { capabilities: {} },
    meta: {},
    callId: randomId(),
    signal: new AbortController().signal,
    elicit: noClient,
    sample: noClient,
    roots: noClient,
    memo: async (_key, work) => work(),
    async detach() {},
    progress() {},
    log() {},
    disconnect() {},
  };
}
