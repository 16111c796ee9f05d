import { logError } from '../../core/call/log.js';
import { STILL_HAS_ACCESS } from '../../core/call/requester.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { withErrorPrefix } from '../../core/protocol/rules.js';
import type { McpAuthOptions } from '../../nest/options/auth-options.js';
import { type AuthorizationServer, type SelfIssuingAuth, START_AUTH_SERVER } from '../mcp-oauth.js';
import { AccessTokens } from './access-tokens.js';
import { Accounts } from './accounts.js';
import { Clients } from './clients.js';
import { Grants } from './grants.js';
import { OAuthError, Site, unavailable } from './http.js';
import { KeptTokens } from './kept-tokens.js';
import { LoginFlow } from './login-flow.js';
import { type OAuthServerOptions, type Settings, settingsOf } from './options.js';
import { routerOf } from './router.js';
import { TokenEndpoints } from './token-endpoints.js';
import { Tokens } from './tokens.js';
import { openStore, Vault } from './vault.js';

/**
 * Makes the app its own OAuth authorization server, so that users connect any host with the
 * accounts that they have. Give the result to `McpModule` as `auth`.
 */
export function oauthServer(options: OAuthServerOptions): McpAuthOptions {
  const settings = withErrorPrefix('oauthServer', () => settingsOf(options));
  const { resource, scopes, implies, anonymous, replacesGuards, replacesMiddleware } = options;
  let server: OAuthServer | undefined;
  const auth: SelfIssuingAuth = {
    resource,
    scopes,
    implies,
    anonymous,
    credentials: options.credentials,
    replacesGuards,
    replacesMiddleware,
    authorizationServers: [new URL(resource).origin],
    verifier: (token, request) => server?.accessTokens.verify(token, request),
    async [STILL_HAS_ACCESS](principal) {
      if (server) return server.accessTokens.stillHasAccess(principal);
      throw new Error('oauthServer has not started yet.');
    },
    async [START_AUTH_SERVER](runtime) {
      if (runtime.options.secret === undefined) {
        throw new Error(
          'oauthServer needs a "secret" among the options of McpModule, beside "auth". ' +
            'If you read it from the environment, that variable is not set.',
        );
      }
      const { log, store: shared, sealFor } = runtime;
      const store = await openStore(options.store, shared.backplane, log);
      const vault = new Vault(store, sealFor('oauth record'), shared.key.bind(shared), log);
      return (server = new OAuthServer(settings, runtime, vault));
    },
  };
  return auth;
}

/** @internal The parts of a running authorization server. Those that need several take the whole. */
export class OAuthServer implements AuthorizationServer {
  readonly site: Site;
  readonly accounts: Accounts;
  readonly clients: Clients;
  readonly grants: Grants;
  readonly tokens: Tokens;
  readonly accessTokens: AccessTokens;
  readonly keptTokens: KeptTokens;
  readonly endpoints: TokenEndpoints;
  readonly login: LoginFlow;
  readonly serve: AuthorizationServer['serve'];

  constructor(
    readonly options: Settings,
    readonly runtime: Runtime,
    readonly vault: Vault,
  ) {
    const { log, bus, sealFor } = runtime;
    this.site = new Site(options.resource, options.path);
    this.accounts = new Accounts(options, runtime, this.site.issuer);
    this.clients = new Clients(options, runtime, vault);
    this.grants = new Grants(vault, options, (subject, grant) =>
      bus.emit('caller-disconnected', { subject, grant }).catch((error: unknown) => {
        logError(log, 'A grant is revoked, but its calls and subscriptions may end late', error);
        throw unavailable('The grant is revoked, but its subscriptions could not be ended.');
      }),
    );
    this.tokens = new Tokens(sealFor('oauth token'), vault);
    this.accessTokens = new AccessTokens(this);
    this.keptTokens = new KeptTokens(this);
    this.endpoints = new TokenEndpoints(this);
    this.login = new LoginFlow(this);
    this.serve = routerOf(this);
  }

  /** Logs what is no `OAuthError`, and gives what the caller is told in its place. */
  explain(error: unknown): OAuthError {
    if (error instanceof OAuthError) return error;
    logError(this.runtime.log, 'An OAuth request failed', error);
    return unavailable('The server could not complete the request.');
  }
}
