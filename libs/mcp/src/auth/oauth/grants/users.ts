import { clientFailure } from '../../../core/call/failure.js';
import type { ScopePolicy } from '../../../core/catalog/scope-policy.js';
import { isObject, isStringArray, type MaybePromise } from '../../../core/protocol/json.js';
import type { McpUser } from '../../../core/protocol/principal.js';

export interface Account {
  /** Becomes `req.user`. */
  user: McpUser;
  tenant?: string;
  /** The account's name on the consent page, such as its email address. Default: the subject. */
  label?: string;
  /** The most that this user's tokens may do. Default: any scope that the user consents to. */
  scopes?: readonly string[];
}

export type FindUser = (subject: string) => MaybePromise<Account | undefined | null>;

/** The statuses with which an app's service says that a user is missing or locked out. */
const NO_USER = [401, 403, 404, 410];

/** Asks the app about its users. */
export class Users {
  constructor(
    private readonly findUser: FindUser,
    private readonly policy: Pick<ScopePolicy, 'withImplied'>,
  ) {}

  /** Answers at once if the app does, which spares each call a timer. */
  find(subject: string): MaybePromise<Account | undefined> {
    let found: ReturnType<FindUser>;
    try {
      found = this.findUser(subject);
    } catch (error) {
      return asNoUser(error);
    }
    return found && typeof found === 'object' && 'then' in found
      ? Promise.resolve(found).then(checkAccount, asNoUser)
      : checkAccount(found);
  }

  /** What is left of `scopes` under a cap, such as an account's. A scope over it leaves those it implies. */
  cap(scopes: readonly string[], most: readonly string[] | undefined): readonly string[] {
    if (!most || scopes.every((scope) => most.includes(scope))) return scopes;
    const allowed = this.policy.withImplied(most);
    return this.policy.withImplied(scopes).filter((scope) => allowed.includes(scope));
  }
}

/** Checks what the app's option `subject` has given for another provider's user. */
export function checkedSubject(subject: unknown): string | undefined {
  if (!subject) return undefined;
  if (typeof subject === 'string') return subject;
  throw new Error('"subject" must give a string or undefined.');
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
