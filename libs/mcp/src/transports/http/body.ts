import type { ServerResponse } from 'node:http';
import type { BearerGuard } from '../../auth/bearer.guard.js';
import { callerOfToken } from '../../core/call/caller.js';
import { warnOnce, type Log } from '../../core/call/log.js';
import { growthOf, MAX_GROWTH } from '../../core/call/parsed-size.js';
import { ByteAccount, type MemoryQuota } from '../../core/limits/byte-account.js';
import { UNKNOWN_CALLERS, type Holder } from '../../core/limits/quota.js';
import { Refusal, tryLater } from '../../core/protocol/errors.js';
import type { McpRequest } from '../../core/protocol/principal.js';

/**
 * A request's JSON, or why there is none. The error is sent only after the origin and the token
 * have been checked.
 */
export interface Body {
  readonly value?: unknown;
  readonly error?: unknown;
  /** The body was left unread, because its token had been refused. */
  readonly isUnread?: boolean;
  /** The members from here on are present if the body counts against `heldBytes`. */
  readonly account?: ByteAccount;
  /** Keeps the body counted, and gives a function that releases it. Throws if there is no room. */
  readonly hold?: () => () => void;
}

/** A heavy body stays counted until its response closes, or its calls settle if that is later. */
export function countedBody(
  value: unknown,
  size: number,
  budget: MemoryQuota,
  response: ServerResponse,
): Body {
  if (budget.isSmall(size * MAX_GROWTH)) return { value };
  const weight = size + growthOf(value);
  if (budget.isSmall(weight)) return { value };
  const account = new ByteAccount(budget);
  let holders = 0;
  const release = (): void => {
    if (--holders === 0) account.give(weight);
  };
  const hold = (): (() => void) => {
    if (holders === 0) account.resize(0, weight);
    holders++;
    return release;
  };
  if (!response.destroyed) response.once('close', hold());
  return { value, account, hold };
}

/**
 * Looks at the token before a large or compressed body is read, which is ahead of some of the app's
 * middleware. That verdict only decides whether to read: the request is still verified as any other.
 */
export class BodyGate {
  #needsMiddleware = false;

  constructor(
    private readonly bearer: BearerGuard,
    private readonly log: Log,
  ) {}

  /** Gives whose share the upload counts against, or nothing if the token is refused. */
  async holderOf(request: McpRequest): Promise<Holder | undefined> {
    if (this.#needsMiddleware) return UNKNOWN_CALLERS;
    try {
      const principal = await this.bearer.precheck(request);
      if (!principal) return UNKNOWN_CALLERS;
      const { key, tenant } = callerOfToken(principal);
      return { caller: key, tenant };
    } catch (error) {
      return error instanceof Refusal && error.status < 500 ? undefined : UNKNOWN_CALLERS;
    }
  }

  /**
   * The refusal for a token that passed after all. The request can't be served, because middleware
   * that inspects bodies has not seen this one, but later requests will be.
   */
  overruled(): Refusal {
    warnOnce(
      this.log,
      "A token was refused ahead of the app's middleware and accepted behind it, so from here " +
        'on large bodies are read before their token is checked. To keep that check, have ' +
        '"auth.verifier" depend on the request\'s own headers alone.',
    );
    this.#needsMiddleware = true;
    return tryLater(503, 'The body was not read. Try again with the same token.');
  }
}
