// An operation that logs in, issues a token or resets a password would hand the model a credential,
// or have it ask the user for one. Only its names can tell, so `only` and `@McpTool()` overrule this.
import type { Type } from '@nestjs/common';
import type { Operation } from './source.js';
import { ownerName, snakeCase } from './tool-names.js';

const words = (pattern: string): RegExp =>
  new RegExp(`(?<!by_)(?<![a-z\\d])(${pattern})(?![a-z\\d])`);

const SIGN_IN = 'log_?(in|on|out)|sign_?(in|on|up|out)|authenticate|impersonate';
const SECRET =
  '(access|refresh|auth|id)_?tokens?|token|jwt|magic_?link|api_?keys?|passwords?|passwd|pwd';
/** A read is a login only if its name ends in such a word: `/login-history` is no login. */
const ENDING = words(`(${SIGN_IN}|${SECRET})$`);
const WRITE = words(`${SIGN_IN}|${SECRET}|tokens|t?otp|mfa|2_?fa`);
/** To create a session is to log in, unless the path says what else it is a session of. */
const SESSIONS = /^((api|v\d+|users?|accounts?)_)*sessions?$/;
/** All writes in such a controller belong to the login. */
const LOGIN_AREA = words('auth|authenticat(e|ion)|oauth2?|oidc|sso|saml');
/** These are ordinary words elsewhere, as in `/cache/refresh`. */
const STEP = words('(register|refresh|callback|auth|authorize|verify|redirect|forgot|recover)$');
const ACCOUNT_AREA = words('users?|accounts?|sessions?');

export function handlesCredentials(
  type: Type,
  { methodName, isReadOnly, path = '' }: Operation,
): boolean {
  const address = snakeCase(path.replaceAll(/[:*]\w+/g, ''));
  const names = [snakeCase(methodName), address];
  const area = `${ownerName(type)} ${address}`;
  const isStep = names.some((name) => STEP.test(name));
  if (isStep && (LOGIN_AREA.test(area) || ACCOUNT_AREA.test(area))) return true;
  if (isReadOnly) return names.some((name) => ENDING.test(name));
  return (
    names.some((name) => WRITE.test(name)) ||
    LOGIN_AREA.test(area) ||
    (SESSIONS.test(address) && !/[:*]/.test(path)) ||
    (isStep && !address.includes('_'))
  );
}
