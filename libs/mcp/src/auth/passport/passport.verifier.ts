import { HttpException, Logger } from '@nestjs/common';
import { AuthGuard } from '@nestjs/passport';
import { isObject, type MaybePromise } from '../../core/protocol/json.js';
import type { McpPrincipal, McpRequest, McpUser } from '../../core/protocol/principal.js';
import { executionContext } from '../../nest/internals/execution.js';
import type { McpVerifier } from '../../nest/options/auth-options.js';
import { messageIn, rejectToken } from '../token-errors.js';

const NAMES = /^(?:JwksError|JwksRateLimitError|TimeoutError|AbortError)$/;
const CODES = /^(?:ECONN|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|E\w+UNREACH|UND_ERR_|ERR_JWKS_TIMEOUT)/;
const MAX_CAUSES = 5;

/**
 * Describes Passport's user as a principal, or rejects the user with `undefined`. Give the token's
 * `audience` and `expiresAt`, which the module checks. `info` is the second item when the
 * strategy's `validate()` returns `[user, info]`.
 */
export type UserToPrincipal<TUser = McpUser> = (
  user: TUser,
  context: { info: unknown; token: string; request: McpRequest },
) => MaybePromise<McpPrincipal | undefined>;

/**
 * Verifies tokens with one of the app's Passport strategies, named as for `AuthGuard`. The
 * principal's `user` is Passport's, unless `toPrincipal` gives another.
 */
export function passportVerifier<TUser = McpUser>(
  strategyName: string,
  toPrincipal: UserToPrincipal<TUser>,
): McpVerifier {
  if (typeof strategyName !== 'string' || !strategyName || typeof toPrincipal !== 'function') {
    throw new Error(
      "passportVerifier needs a strategy's name and a function from its user to a principal, " +
        "as in passportVerifier('jwt', (user) => ({ subject: user.id, scopes: [] })).",
    );
  }

  const log = new Logger('passportVerifier');
  return async (token, request) => {
    const { user, info, status } = await runStrategy<TUser & McpUser>(strategyName, request);
    if (!user) {
      if (info instanceof HttpException) throw info;
      if (isOutage(info) || (typeof status === 'number' && status >= 500)) {
        const message = `The Passport strategy "${strategyName}" could not check the token.`;
        throw new Error(message, { cause: info });
      }
      const reason = messageIn(info) ?? 'it gave no user';
      return rejectToken(log, `the strategy "${strategyName}" failed it: ${reason}`, token);
    }
    const principal = await toPrincipal(user, { info, token, request });
    if (!principal) return rejectToken(log, 'the function that makes its principal refused it');
    return { ...principal, user: principal.user ?? user };
  };
}

/**
 * Whether a strategy failed because it couldn't get its keys, which passport-jwt reports like a bad
 * token. Only known signs of an outage count, because a garbled token also fails with all sorts of
 * plain errors.
 */
function isOutage(failure: unknown, depth = 0): boolean {
  if (!isObject(failure) || depth > MAX_CAUSES) return false;
  const { name, code, message, syscall, isEndpointUnavailable, cause } = failure;
  return (
    isEndpointUnavailable === true ||
    typeof syscall === 'string' ||
    message === 'fetch failed' ||
    (typeof name === 'string' && NAMES.test(name)) ||
    (typeof code === 'string' && CODES.test(code)) ||
    isOutage(cause, depth + 1)
  );
}

/** What a strategy reported. If there is no user, it called `fail()` or `pass()`. */
interface Outcome<TUser> {
  user?: TUser | false | null;
  info?: unknown;
  status?: unknown;
}

/**
 * Runs a strategy through `AuthGuard`, because that finds the Passport instance with which the
 * app's strategies are registered.
 */
async function runStrategy<TUser>(name: string, request: McpRequest): Promise<Outcome<TUser>> {
  let outcome: Outcome<TUser> = {};
  const Guard = AuthGuard(name);
  const guard = new Guard();
  const handleRequest: typeof guard.handleRequest = (error, user, info, _context, status) => {
    if (error) throw error;
    outcome = { user, info, status };
    return user;
  };
  guard.handleRequest = handleRequest;

  const userBefore = request.user;
  try {
    await new Promise((resolve, reject) => {
      // A strategy that redirects to a login page ends the response and never calls back.
      const response = { setHeader: () => undefined, end: resolve };
      const context = executionContext({ type: Guard, method: () => {} }, [request, response]);
      Promise.resolve(guard.canActivate(context)).then(resolve, reject);
    });
    return outcome;
  } catch (error) {
    if (messageIn(error) !== `Unknown authentication strategy "${name}"`) throw error;
    throw new Error(
      `passportVerifier: no Passport strategy is named "${name}". ` +
        "Check the name, and list the strategy's class in a module's providers.",
    );
  } finally {
    // The guard has set `user`. That is undone, because the token's audience and expiry are still
    // unchecked.
    request.user = userBefore;
  }
}
