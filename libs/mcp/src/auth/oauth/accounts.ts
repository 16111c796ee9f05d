import { clientFailure } from '../../core/call/failure.js';
import type { Runtime } from '../../core/methods/runtime.js';
import {
  isObject,
  isStringArray,
  isThenable,
  type MaybePromise,
} from '../../core/protocol/json.js';
import { insideAround } from './around.js';
import type { Account, Settings } from './options.js';

/** The statuses with which an app's service says that a user is missing or locked out. */
const NO_USER = [401, 403, 404, 410];

/** Asks the app about its users, and decides which scopes they can grant. */
export class Accounts {
  constructor(
    private readonly options: Settings,
    private readonly runtime: Runtime,
    private readonly issuer: string,
  ) {}

  /** Answers at once if the app does, which spares each call a timer. */
  find(subject: string): MaybePromise<Account | undefined> {
    const { options, runtime, issuer } = this;
    const findUser = (): MaybePromise<Account | undefined | null> => options.findUser(subject);
    try {
      const found = runtime.options.around
        ? insideAround(runtime, 'findUser', findUser, { issuer, subject, scopes: [] })
        : findUser();
      if (isThenable(found)) return Promise.resolve(found).then(checkAccount, asNoUser);
      return checkAccount(found);
    } catch (error) {
      return asNoUser(error);
    }
  }

  /** Runs an option `subject`, which gives the app's id for another provider's user. */
  async subjectFrom(option: () => unknown): Promise<string | undefined> {
    const subject = await insideAround(this.runtime, 'subject', option);
    if (!subject) return undefined;
    if (typeof subject === 'string') return subject;
    throw new Error('"subject" must give a string or undefined.');
  }

  /** Every scope that the server names. Entries can be added while the app runs, so none is cached. */
  get offeredScopes(): string[] {
    const named = Object.keys({ ...this.options.implies, ...this.options.consent.describe });
    return [...new Set([...this.runtime.scopes.supported, ...named])];
  }

  /** Scopes that we lack, such as `openid`, are dropped. A host that names none gets the default. */
  chooseScopes(asked: readonly string[]): string[] {
    const ours = this.offeredScopes.filter((scope) => asked.includes(scope));
    const chosen = [...new Set([...this.options.scopes, ...ours])];
    return chosen.length > 0 ? chosen : this.runtime.scopes.supported;
  }

  /** What is left of `scopes` under a cap, such as an account's. A scope over it leaves those it implies. */
  cap(scopes: readonly string[], most: readonly string[] | undefined): readonly string[] {
    if (!most || scopes.every((scope) => most.includes(scope))) return scopes;
    const allowed = this.runtime.scopes.withImplied(most);
    return this.runtime.scopes.withImplied(scopes).filter((scope) => allowed.includes(scope));
  }

  /** What an account can grant of what was asked, or nothing if no call would get through with that. */
  grantable(account: Account | undefined, asked: readonly string[]): readonly string[] | undefined {
    const scopes = account && this.cap(asked, account.scopes);
    return this.options.scopes.every((scope) => scopes?.includes(scope)) ? scopes : undefined;
  }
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
