import { type Log, oneLine } from '../core/call/log.js';
import { isObject } from '../core/protocol/json.js';

const MAX_CAUSE_LENGTH = 500;

const JSONWEBTOKEN_NAMES = ['JsonWebTokenError', 'TokenExpiredError', 'NotBeforeError'];

/** The error codes of jose that blame the token, as opposed to the keys or the network. */
const JOSE_CODES =
  /^ERR_(JW[TSE]_|JOSE_(ALG_NOT_ALLOWED|NOT_SUPPORTED)|JWKS_(NO_MATCHING_KEY|MULTIPLE_MATCHING_KEYS))/;

/**
 * Whether jose or jsonwebtoken found the token invalid. Their errors are recognized by shape, since
 * neither package is a dependency.
 */
export function isTokenError(error: unknown): boolean {
  if (!isObject(error)) return false;
  const { name, code, message } = error;
  if (typeof code === 'string' && JOSE_CODES.test(code)) return true;
  // jsonwebtoken reports a failure to get the key under the same name.
  const isKeyFailure = typeof message === 'string' && message.includes('key callback');
  return typeof name === 'string' && JSONWEBTOKEN_NAMES.includes(name) && !isKeyFailure;
}

/** Logs the cause for the developer, because the client is told only that its token is invalid. */
export function rejectToken(log: Log, cause: string, token?: string): undefined {
  const told = token ? cause.replaceAll(token, '[token]') : cause;
  log.debug(`Refused a token: ${oneLine(told.slice(0, MAX_CAUSE_LENGTH))}.`);
}

/** What an error, or the `info` of a Passport strategy, says. */
export function messageIn(reason: unknown): string | undefined {
  const message = isObject(reason) ? reason.message : reason;
  return typeof message === 'string' ? message : undefined;
}
