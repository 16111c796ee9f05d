import type { BearerGuard } from '../../auth/bearer.guard.js';
import { type Holder, UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import { callerOfToken } from '../../core/call/caller.js';
import { type Log, warnOnce } from '../../core/call/log.js';
import { Refusal, tryLater } from '../../core/protocol/errors.js';
import type { McpRequest } from '../../core/protocol/principal.js';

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
