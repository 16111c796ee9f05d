import type { Call, Negotiated } from './call.js';
import { DISTINCTIVE_LENGTH, SECRET_NAME } from './credentials.js';
import { type Exchange, NO_CHANNEL, standInRequest, userOf } from './exchange.js';
import { credentialsIn } from './log.js';
import type { McpClient } from '../protocol/client.js';
import type { JsonObject } from '../protocol/json.js';
import type { McpPrincipal } from '../protocol/principal.js';
import { MODERN } from '../protocol/versions.js';
import { toJson } from '../schema/to-json.js';

/** Who asked for work that outlives the request, as JSON. */
export interface Requester {
  readonly principal?: Omit<McpPrincipal, 'expiresAt'> & { readonly expiresAt?: string };
  /** `req.user`, where the app's guards set another than the principal's. */
  readonly user?: unknown;
  readonly client: McpClient;
  readonly meta: JsonObject;
  readonly trace?: Record<string, string>;
}

/** A symbol survives a spread of the `auth` option, and the check for unknown options passes over it. */
export const STILL_HAS_ACCESS = Symbol.for('nest-mcp-server:still-has-access');

/** An `auth` option that issues its own tokens can judge a stored principal without its token. */
export interface AccessCheck {
  [STILL_HAS_ACCESS]?: (principal: McpPrincipal) => Promise<boolean>;
}

/** Leaves out every text that holds the token: apps often keep it on their user, for other services. */
export function requesterOf(call: Call, trace: Record<string, string> | undefined): Requester {
  const { principal, request } = call.exchange;
  const { client, meta } = call.negotiated;
  const user = call.login.request?.user;
  const app = toJson({ principal, user: user === userOf(principal) ? undefined : user });
  const token = credentialsIn(request?.headers);
  const tokens = token && token.length >= DISTINCTIVE_LENGTH ? [token] : [];
  const secrets = [...tokens, ...(call.credentials?.secrets ?? [])];
  const holdsToken = (value: unknown): boolean =>
    typeof value === 'string' && secrets.some((secret) => value.includes(secret));
  if (holdsToken(principal?.subject)) {
    throw new Error(
      "Work in the background stores its caller's subject, and this one holds the token. " +
        'Have the verifier give a subject that is no secret.',
    );
  }
  const text = JSON.stringify({ ...Object(app), client, meta, trace }, (key, value: unknown) => {
    if (Array.isArray(value)) return value.filter((item) => !holdsToken(item));
    // A short token could be a name or a role, so the field's name decides.
    const isToken = value === token && SECRET_NAME.test(key);
    return isToken || holdsToken(key) || holdsToken(value) ? undefined : value;
  });
  return JSON.parse(text);
}

/** What a worker has in place of the request that asked for the work. */
export function standInFor({ principal: stored, user, client, meta }: Requester): {
  exchange: Exchange;
  negotiated: Negotiated;
} {
  const principal = stored && {
    ...stored,
    expiresAt: stored.expiresAt === undefined ? undefined : new Date(stored.expiresAt),
  };
  const request = standInRequest({}, user ?? userOf(principal));
  return {
    exchange: { transport: 'memory', channel: NO_CHANNEL, principal, request },
    negotiated: { version: MODERN, client, meta },
  };
}
