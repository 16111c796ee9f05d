import type { CanActivate, ExecutionContext } from '@nestjs/common';
import { userOf } from '../core/call/exchange.js';
import { clientFailure } from '../core/call/failure.js';
import { after } from '../core/call/timers.js';
import { type Log, logError } from '../core/call/log.js';
import { refusalByApp } from '../core/call/guards.js';
import type { Runtime } from '../core/methods/runtime.js';
import { tryLater } from '../core/protocol/errors.js';
import { isObject, isStringArray, type MaybePromise } from '../core/protocol/json.js';
import { headerOf } from '../core/protocol/mirrored-headers.js';
import type { McpPrincipal, McpRequest } from '../core/protocol/principal.js';
import type { McpAuthOptions } from '../nest/options/auth-options.js';
import { isTokenError, messageIn, rejectToken } from './token-errors.js';
import { START_AUTH_SERVER } from './authorization-server.js';

const SILENT: Log = { error() {}, warn() {}, debug() {} };
const ONE_WORD = /^\S+$/;
/** With the app's own tokens, a user who is disabled loses open streams within five seconds. */
const OWN_TOKENS_REVERIFY_MS = 4000;

/** The last argument of the endpoint's execution context. The guard stores the principal on it. */
export interface Admission {
  principal?: McpPrincipal;
}

/** The caller of each socket in memory that the test client has made. No real client can add one. */
export const testCallers = new WeakMap<object, McpPrincipal>();

export function testCallerOf(request: McpRequest): McpPrincipal | undefined {
  return testCallers.get(Reflect.get(request, 'socket'));
}

/** Verifies the request's bearer token. Throws a refusal, and never returns `false`. */
export class BearerGuard implements CanActivate {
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

  async canActivate(context: ExecutionContext): Promise<boolean> {
    const [request, , admission] = context.getArgs<[McpRequest, unknown, Admission]>();
    const token = bearerToken(request);
    if (token !== undefined)
      admission.principal ??= this.#check(await this.#verify(token, request));
    this.runtime.scopes.checkToken({ principal: admission.principal, transport: 'http' });
    if (admission.principal) request.user = userOf(admission.principal);
    return true;
  }

  /** Verifies the token ahead of the app's middleware. Unlike `canActivate`, it sets and logs nothing. */
  async precheck(request: McpRequest): Promise<McpPrincipal | undefined> {
    const token = bearerToken(request);
    const principal =
      testCallerOf(request) ??
      (token === undefined ? undefined : this.#check(await this.#verify(token, request, SILENT)));
    this.runtime.scopes.checkToken({ principal, transport: 'http' });
    return principal;
  }

  async #verify(
    token: string,
    request: McpRequest,
    log = this.runtime.log,
  ): Promise<McpPrincipal | undefined> {
    if (!ONE_WORD.test(token)) return rejectToken(log, 'it is empty, or has white space in it');
    try {
      const verified = this.auth.verifier(token, request);
      const principal = isThenable(verified) ? await this.#inTime(verified) : verified;
      if (!principal) return rejectToken(log, 'the verifier gave no principal');
      if (!isWellFormed(principal)) {
        throw new Error(
          'The verifier must give undefined, or a principal with a "subject", a list of "scopes", and a Date as "expiresAt".',
        );
      }
      return principal;
    } catch (error) {
      const fault = clientFailure(error);
      if (fault?.status === 401 || isTokenError(error)) {
        return rejectToken(log, `the verifier threw: ${fault?.message ?? messageIn(error)}`, token);
      }
      if (fault) throw refusalByApp(fault.status, fault.message);
      logError(log, 'A token could not be checked', error, request.headers);
      // The status is 503, because on a 401 the client would throw away a token that may be good.
      throw tryLater(503, 'The token could not be checked. Try again with the same token.');
    }
  }

  #inTime<T>(verified: Promise<T>): Promise<T> {
    const { transferMs } = this.runtime.limits;
    return new Promise((resolve, reject) => {
      const timer = after(transferMs, () => reject(new Error(`No verdict in ${transferMs} ms.`)));
      Promise.resolve(verified)
        .then(resolve, reject)
        .finally(() => clearTimeout(timer));
    });
  }

  #check(principal: McpPrincipal | undefined): McpPrincipal {
    const { scopes } = this.runtime;
    if (!principal) throw scopes.invalidToken('The token is invalid.');
    const audiences = this.#audiences;
    const isOurs = (audience: unknown): boolean =>
      typeof audience === 'string' &&
      audiences !== undefined &&
      (audiences.includes(audience) || audiences.includes(canonical(audience)));
    const named = principal.audience;
    if (audiences && !(Array.isArray(named) ? named.some(isOurs) : isOurs(named))) {
      rejectToken(this.runtime.log, `its audience is ${JSON.stringify(named) ?? 'missing'}`);
      throw scopes.invalidToken(`The token's audience does not name ${audiences.join(' or ')}.`);
    }
    return principal;
  }
}

/** Reads the `Authorization` header. A token in the URL, or under another scheme, is ignored. */
function bearerToken({ headers }: McpRequest): string | undefined {
  const header = headerOf(headers, 'authorization');
  return header && /^bearer(\s|$)/i.test(header) ? header.slice('bearer'.length).trim() : undefined;
}

function isThenable<T>(value: MaybePromise<T>): value is Promise<T> {
  return isObject(value) && 'then' in value;
}

function isWellFormed({ subject, scopes, expiresAt }: McpPrincipal): boolean {
  const hasExpiry = expiresAt === undefined || typeof expiresAt?.getTime === 'function';
  return typeof subject === 'string' && subject !== '' && isStringArray(scopes) && hasExpiry;
}

/** A client may name the URL that it was given as its `resource`, with its choice of tools. */
const CHOICE_OF_TOOLS = /\?(toolsets|readonly)=[^&#]*(&(toolsets|readonly)=[^&#]*)?$/;

/**
 * Normalizes an audience, so that a final slash and the case of the scheme and host don't matter.
 */
function canonical(audience: string): string {
  return audience
    .replace(CHOICE_OF_TOOLS, '')
    .replace(/^https?:\/\/[^/?]*/i, (origin) => origin.toLowerCase())
    .replace(/\/$/, '');
}
