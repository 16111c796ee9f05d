import { clientFailure } from '../core/call/failure.js';
import { withTimeout } from '../core/call/timers.js';
import { tokenIn } from '../core/call/credentials.js';
import { type Log, logError } from '../core/call/log.js';
import { refusalByApp } from '../core/call/binding.js';
import type { Runtime } from '../core/methods/runtime.js';
import { type Refusal, tryLater } from '../core/protocol/errors.js';
import { isStringArray, isThenable } from '../core/protocol/json.js';
import { headerOf } from '../core/protocol/mirrored-headers.js';
import type { McpPrincipal, McpRequest } from '../core/protocol/principal.js';
import type { McpAuthOptions, McpVerifier } from '../nest/options/auth-options.js';
import { isTokenError, messageIn, rejectToken } from './token-errors.js';
import { START_AUTH_SERVER } from './mcp-oauth.js';

const ONE_WORD = /^\S+$/;
/** With the app's own tokens, a user who is disabled loses open streams within five seconds. */
const OWN_TOKENS_REVERIFY_MS = 4000;

/** The caller of each socket in memory that the test client has made. No real client can add one. */
export const testCallers = new WeakMap<object, McpPrincipal>();

export function testCallerOf(request: McpRequest): McpPrincipal | undefined {
  return testCallers.get(Reflect.get(request, 'socket'));
}

/** Verifies the request's bearer token. */
export class BearerGuard {
  /** How often an open stream's token is verified again, apart from the checks of its guards. */
  readonly reverifyMs: number | undefined;
  readonly #audiences: readonly string[] | undefined;

  constructor(
    private readonly auth: McpAuthOptions,
    private readonly runtime: Runtime,
  ) {
    const { audience = auth.resource } = auth;
    this.reverifyMs = START_AUTH_SERVER in auth ? OWN_TOKENS_REVERIFY_MS : undefined;
    this.#audiences = audience === false ? undefined : [audience].flat().map(canonical);
  }

  /** Gives nothing for an anonymous caller who may pass. Rejects with a refusal. */
  async verify(request: McpRequest, log = this.runtime.log): Promise<McpPrincipal | undefined> {
    const token = bearerToken(request);
    let principal = testCallerOf(request);
    if (!principal && token !== undefined) {
      if (!ONE_WORD.test(token)) throw this.#invalid(log, 'it is empty, or has white space in it');
      let verified: ReturnType<McpVerifier>;
      try {
        verified = this.auth.verifier(token, request);
        if (isThenable(verified)) {
          verified = await withTimeout(this.runtime.limits.transferMs, Promise.resolve(verified));
        }
        if (verified) checkShape(verified);
      } catch (error) {
        throw this.#refusalFor(error, token, request, log);
      }
      principal = this.#checked(verified, log);
    }
    this.runtime.scopes.checkToken({ principal, transport: 'http' });
    return principal;
  }

  #checked(principal: McpPrincipal | undefined | null, log: Log): McpPrincipal {
    if (!principal) throw this.#invalid(log, 'the verifier gave no principal');
    const [ours, named] = [this.#audiences, principal.audience];
    if (!ours) return principal;
    const isOurs = (audience: unknown): boolean =>
      typeof audience === 'string' &&
      (ours.includes(audience) || ours.includes(canonical(audience)));
    if (Array.isArray(named) ? named.some(isOurs) : isOurs(named)) return principal;
    rejectToken(log, `its audience is ${JSON.stringify(named) ?? 'missing'}`);
    const message = `The token's audience does not name ${ours.join(' or ')}.`;
    throw this.runtime.scopes.invalidToken(message);
  }

  #refusalFor(error: unknown, token: string, request: McpRequest, log: Log): Refusal {
    const fault = clientFailure(error);
    if (fault?.status === 401 || isTokenError(error)) {
      return this.#invalid(log, `the verifier threw: ${fault?.message ?? messageIn(error)}`, token);
    }
    if (fault) return refusalByApp(fault.status, fault.message);
    logError(log, 'A token could not be checked', error, tokenIn(request));
    // The status is 503, because on a 401 the client would throw away a token that may be good.
    return tryLater(503, 'The token could not be checked. Try again with the same token.');
  }

  #invalid(log: Log, cause: string, token?: string): Refusal {
    rejectToken(log, cause, token);
    return this.runtime.scopes.invalidToken('The token is invalid.');
  }
}

/** Reads the `Authorization` header. A token in the URL, or under another scheme, is ignored. */
function bearerToken({ headers }: McpRequest): string | undefined {
  const header = headerOf(headers, 'authorization');
  return header && /^bearer(\s|$)/i.test(header) ? header.slice('bearer'.length).trim() : undefined;
}

function checkShape({ subject, scopes, expiresAt }: McpPrincipal): void {
  const hasExpiry = expiresAt === undefined || typeof expiresAt?.getTime === 'function';
  if (typeof subject === 'string' && subject !== '' && isStringArray(scopes) && hasExpiry) return;
  throw new Error(
    'The verifier must give undefined, or a principal with a "subject", a list of "scopes", and a Date as "expiresAt".',
  );
}

/** A client may name the URL that it was given as its `resource`, with its choice of tools. */
const CHOICE_OF_TOOLS = /\?(toolsets|readonly)=[^&#]*(&(toolsets|readonly)=[^&#]*)?$/;

/** A final slash, and the case of the scheme and host, don't matter in an audience. */
function canonical(audience: string): string {
  return audience
    .replace(CHOICE_OF_TOOLS, '')
    .replace(/^https?:\/\/[^/?]*/i, (origin) => origin.toLowerCase())
    .replace(/\/$/, '');
}
