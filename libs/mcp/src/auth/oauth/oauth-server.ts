import { STILL_HAS_ACCESS } from '../../core/call/requester.js';
import { withErrorPrefix } from '../../core/protocol/rules.js';
import type { McpAuthOptions } from '../../nest/options/auth-options.js';
import { type SelfIssuingAuth, START_AUTH_SERVER } from '../authorization-server.js';
import { compose } from './compose.js';
import { checkOAuthOptions, type OAuthServerOptions } from './options.js';
import type { AccessTokens } from './tokens/access-tokens.js';

/**
 * Makes the app its own OAuth authorization server, so that users connect any host with the
 * accounts that they have. Give the result to `McpModule` as `auth`.
 */
export function oauthServer(options: OAuthServerOptions): McpAuthOptions {
  withErrorPrefix('oauthServer', () => checkOAuthOptions(options));
  const { resource, scopes, implies, anonymous, replacesGuards, replacesMiddleware } = options;
  let accessTokens: AccessTokens | undefined;
  const auth: SelfIssuingAuth = {
    resource,
    scopes,
    implies,
    anonymous,
    credentials: options.credentials,
    replacesGuards,
    replacesMiddleware,
    authorizationServers: [new URL(resource).origin],
    verifier: (token, request) => accessTokens?.verify(token, request),
    async [STILL_HAS_ACCESS](principal) {
      if (accessTokens) return accessTokens.stillHasAccess(principal);
      throw new Error('oauthServer has not started yet.');
    },
    async [START_AUTH_SERVER](runtime) {
      const composed = await compose(options, runtime);
      accessTokens = composed.accessTokens;
      return composed.server;
    },
  };
  return auth;
}
