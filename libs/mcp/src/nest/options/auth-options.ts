import type { McpCredentials } from '../../core/call/credentials.js';
import type { McpScopeOptions } from '../../core/catalog/scope-policy.js';
import type { MaybePromise } from '../../core/protocol/json.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';

/** Makes the endpoint an OAuth 2.1 resource server. */
export interface McpAuthOptions extends McpScopeOptions {
  /** The endpoint's public URL, such as `https://api.example.com/mcp`. */
  resource: string;
  /** The issuers that clients get their tokens from. Empty for API keys. */
  authorizationServers: readonly string[];
  /** Turns a token into its principal: `jwtVerifier`, `passportVerifier`, or your own function. */
  verifier: McpVerifier;
  /**
   * What a token's audience must name, whatever its final slash and the case of its scheme and host.
   * `false` skips the check, for API keys. Default: `resource`.
   */
  audience?: string | readonly string[] | false;
  /**
   * Gives the headers by which the app knows a verified caller, such as `{ authorization }` or
   * `{ cookie }`. Guards and routes see them in place of the caller's `Authorization` and `Cookie`.
   * It is called at most once for a request.
   */
  credentials?: McpCredentials;
  /**
   * The classes of guards that do nothing but log a user in. A verified caller skips them, with any
   * other check that they make, so prefer `credentials`. A subclass is not replaced if it has a
   * setting in a field, or overrides a method other than `canActivate` and `handleRequest`.
   */
  replacesGuards?: readonly Function[];
  /**
   * The classes or functions of the app's login middleware, as given to `consumer.apply()`. The
   * endpoint skips them, and without `credentials` so does a verified caller's request to a route.
   */
  replacesMiddleware?: readonly Function[];
}

/**
 * Turns a bearer token into its principal.
 *
 * - `undefined`, or a token error of jose or jsonwebtoken: the token is invalid (401).
 * - A 4xx `HttpException` keeps its status, but for 404 and 405, which become 403.
 * - Any other throw means that the token could not be checked (503).
 *
 * The module checks `audience` and `expiresAt` itself.
 */
export type McpVerifier = (
  token: string,
  request: McpRequest,
) => MaybePromise<McpPrincipal | undefined>;
