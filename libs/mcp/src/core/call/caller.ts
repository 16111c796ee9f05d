import { isObject } from '../protocol/json.js';
import type { McpPrincipal, McpRequest } from '../protocol/principal.js';
import { digest } from '../protocol/seal.js';
import { type Log, warnOnce } from './log.js';

/** Where apps keep a user's id. The order is fixed, because stored owners were derived by it. */
const ID_FIELDS = ['id', 'sub', 'userId', '_id'];

/** Names the caller whom the app's own guards or middleware have logged in, if there is one. */
export type Identify = (request: McpRequest) => string | undefined;

export function verifiedCaller({ issuer, tenant, subject }: McpPrincipal): string {
  return JSON.stringify([issuer, tenant, subject]);
}

/** A caller as it is stored with what it owns, such as a session: a digest, which hides its id. */
export function ownerOf(caller: string | undefined): string | undefined {
  return caller && digest(caller);
}

/** Callers as the app names them. With no `tenant`, it means this subject in every tenant. */
export interface NamedCaller {
  readonly subject: string;
  readonly tenant?: string;
  /** Spares those of the subject's principals whose claim `grant_id` names another grant. */
  readonly grant?: string;
}

/**
 * Whether a caller is among those that the app has named. One whom the app's own guards logged in
 * has no principal, so its id is compared with the subject.
 */
export function matchesCaller(
  { subject, tenant, grant }: NamedCaller,
  principal: Pick<McpPrincipal, 'subject' | 'tenant' | 'claims'> | undefined,
  caller?: string,
): boolean {
  if (!principal) return caller === callerWith(subject) || caller === `{"user":${subject}}`;
  if (grant !== undefined && (principal.claims?.grant_id ?? grant) !== grant) return false;
  return principal.subject === subject && (tenant === undefined || principal.tenant === tenant);
}

/** The id, as text, of a caller whom the app's own guards logged in. */
export function idOfCaller(caller: string): string {
  const { user }: { user: unknown } = JSON.parse(caller);
  return typeof user === 'string' ? user : JSON.stringify(user);
}

/** `callerOf` is the app's option. Where it is given, it alone decides. */
export function identifier(
  callerOf: ((request: McpRequest) => unknown) | undefined,
  log: Log,
): Identify {
  return (request) => {
    const caller = callerOf ? chosenBy(callerOf, request) : byId(request.user);
    if (caller === undefined && request.user) {
      const cause = callerOf
        ? '"callerOf" gave nothing for a request that has a user'
        : `req.user has none of ${ID_FIELDS.join(', ')}`;
      warnOnce(
        log,
        `A caller could not be identified: ${cause}. What such a caller starts has no owner, so ` +
          'anyone who learns its id can use it. Have the option "callerOf" give the id of the user.',
      );
    }
    return caller;
  };
}

function byId(user: unknown): string | undefined {
  if (!isObject(user)) return undefined;
  for (const field of ID_FIELDS) {
    const caller = callerWith(user[field]);
    if (caller) return caller;
  }
  return undefined;
}

function chosenBy(
  callerOf: (request: McpRequest) => unknown,
  request: McpRequest,
): string | undefined {
  let id: unknown;
  try {
    id = callerOf(request);
  } catch (cause) {
    throw new Error('"callerOf" threw. For a request with no login, it must return undefined.', {
      cause,
    });
  }
  if (id === undefined || id === null || id === '') return undefined;
  if (id instanceof Promise) id.catch(() => {});
  const caller = callerWith(id);
  if (!caller) throw new Error('"callerOf" must return a string, a number or undefined, at once.');
  return caller;
}

/** An id with no JSON of its own, such as a method or NaN, would make all users one caller. */
function callerWith(id: unknown): string | undefined {
  const json: string | undefined = JSON.stringify(typeof id === 'bigint' ? String(id) : id);
  return json === undefined || json === 'null' || json === '{}' ? undefined : `{"user":${json}}`;
}
