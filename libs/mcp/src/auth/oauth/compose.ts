import { logError, warnOnce } from '../../core/call/log.js';
import { STILL_HAS_ACCESS } from '../../core/call/requester.js';
import { throttledLog } from '../../core/call/throttled-log.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { withErrorPrefix } from '../../core/protocol/rules.js';
import type { McpAuthOptions } from '../../nest/options/auth-options.js';
import {
  START_AUTH_SERVER,
  type AuthorizationServer,
  type SelfIssuingAuth,
} from '../authorization-server.js';
import { Clients } from './clients/clients.js';
import { publishedFetcher } from './clients/documents.js';
import { insideAround } from './grants/around.js';
import { Grants } from './grants/grants.js';
import type { ScopeOffer } from './grants/scope-offer.js';
import { Users } from './grants/users.js';
import { Approvals } from './login/approvals.js';
import { LoginFlow } from './login/login-flow.js';
import { PendingLogins } from './login/pending-logins.js';
import { UpstreamLogin } from './login/upstream-login.js';
import { serverMetadata } from './metadata.js';
import { checkOAuthOptions, lifetimesOf, type OAuthServerOptions } from './options.js';
import { OAuthError, unavailable } from './protocol/oauth-error.js';
import { Site } from './protocol/site.js';
import { Router } from './router.js';
import { FolderStore } from './store/folder-store.js';
import { openStore, Vault } from './store/vault.js';
import { AccessTokens } from './tokens/access-tokens.js';
import type { Assertions } from './tokens/assertions.js';
import { TokenEndpoints } from './tokens/token-endpoints.js';
import { Tokens } from './tokens/tokens.js';
import { KeptTokens } from './upstream/kept-tokens.js';
import { UpstreamClient } from './upstream/upstream-client.js';

type Issuing = Awaited<ReturnType<typeof composeIssuing>>;
type Explain = (error: unknown) => OAuthError;

const NO_SHARED_STORE =
  "A browser's login is not in this OAuth folder, as happens if replicas share no store. " +
  'Give McpModule a Redis backplane, or oauthServer a "store" that all replicas share.';

/** Builds the authorization server's parts on those of its MCP server. */
export async function compose(
  options: OAuthServerOptions,
  runtime: Runtime,
): Promise<{ server: AuthorizationServer; accessTokens: AccessTokens }> {
  if (runtime.options.secret === undefined) {
    throw new Error(
      'oauthServer needs a "secret" among the options of McpModule, beside "auth". ' +
        'If you read it from the environment, that variable is not set.',
    );
  }
  const explain: Explain = (error) => {
    if (error instanceof OAuthError) return error;
    logError(runtime.log, 'An OAuth request failed', error);
    return unavailable('The server could not complete the request.');
  };
  const issuing = await composeIssuing(options, runtime);
  const { site, offer, grants, accessTokens, endpoints } = issuing;
  const { flow, kept } = composeLogin(options, runtime, issuing, explain);
  const hasDocuments = options.clients?.documents !== false;
  const metadata = () => serverMetadata(site, offer.all(), endpoints.grantTypes, hasDocuments);
  const { transferMs } = runtime.limits;
  const router = new Router({ ...issuing, flow, explain, transferMs, metadata });

  const server: AuthorizationServer = {
    serve: (request, response, path) => router.serve(request, response, path),
    signIn: (request, subject) => flow.signIn(request, subject),
    grants: (subject) => grants.list(subject),
    revoke: (subject, id) => grants.revoke(subject, id),
    upstreamToken(principal) {
      if (kept) return kept.accessToken(principal);
      throw new Error('upstreamToken() needs "login: upstream({ keepTokens: true, ... })".');
    },
  };
  return { server, accessTokens };
}

/** The parts that know clients, keep grants, and issue and verify tokens. */
async function composeIssuing(options: OAuthServerOptions, runtime: Runtime) {
  const { log, bus, sealFor, store: shared } = runtime;
  const site = new Site(options.resource, options.path);
  const lifetimes = lifetimesOf(options);
  const store = await openStore(options.store, shared.backplane, log);
  const vault = new Vault(store, sealFor('oauth record'), shared.key.bind(shared), log);
  const { around } = runtime.options;
  const principalOf = (subject: string) => ({ issuer: site.issuer, subject, scopes: [] });
  const findUser = insideAround(around, 'findUser', options.findUser, principalOf);
  const users = new Users(findUser, runtime.scopes);
  const allow = options.clients?.allow && insideAround(around, 'allow', options.clients.allow);
  const clientOptions = { ...options.clients, allow };
  const { issuers = [] } = options.enterprise ?? {};
  const enterprise = options.enterprise && {
    issuers: typeof issuers === 'function' ? insideAround(around, 'issuers', issuers) : issuers,
    subject: insideAround(around, 'subject', options.enterprise.subject),
  };
  const fetchPublished = publishedFetcher(clientOptions.privateOrigins);
  const ids = sealFor('oauth client');
  const clients = new Clients(clientOptions, ids, vault, fetchPublished, lifetimes.grantMs, log);
  const grants = new Grants(vault, lifetimes, (subject, grant) =>
    bus.emit('caller-disconnected', { subject, grant }).catch((error: unknown) => {
      logError(log, 'A grant is revoked, but its calls and subscriptions may end late', error);
      throw unavailable('The grant is revoked, but its subscriptions could not be ended.');
    }),
  );
  const tokens = new Tokens(sealFor('oauth token'), vault);
  const offer = scopeOffer(options, runtime.scopes);
  const parts = { site, vault, clients, grants, users, tokens, offer };
  let loading: Promise<Assertions> | undefined;
  // jose is ESM only, so an app's CommonJS tests could not load it with the subpath.
  const assertions = (): Promise<Assertions> =>
    (loading ??= import('./tokens/assertions.js').then(
      ({ Assertions }) => new Assertions(site, vault, fetchPublished, enterprise),
    ));
  const hasEnterprise = enterprise !== undefined;
  const endpoints = new TokenEndpoints({ ...parts, ...lifetimes, log, assertions, hasEnterprise });
  const accessTokens = new AccessTokens({ ...parts, verifier: options.verifier });
  bus.on('caller-disconnected', () => accessTokens.forget());
  runtime.scopes.onStepUp = (principal, missing) => accessTokens.noteStepUp(principal, missing);
  return { ...parts, endpoints, accessTokens, isFolder: store instanceof FolderStore };
}

/** The parts that a browser meets, and those that talk to an upstream provider. */
function composeLogin(
  { login, consent = {} }: OAuthServerOptions,
  { log, options, sealFor }: Pick<Runtime, 'log' | 'options' | 'sealFor'>,
  issuing: Issuing,
  explain: Explain,
): { flow: LoginFlow; kept?: KeptTokens } {
  const { site, vault, grants, isFolder, offer } = issuing;
  const reportFull = throttledLog(log, 'Some logins are being dropped');
  const logins = new PendingLogins(vault, (problem) => {
    if (problem === 'full') reportFull('too many are pending');
    else if (isFolder) warnOnce(log, NO_SHARED_STORE);
  });
  const approvals = new Approvals({ ...issuing, issuer: site.issuer, baseScopes: offer.base });
  const [serverName, tickets] = [options.title ?? options.name, sealFor('oauth ticket')];
  const parts = { ...issuing, logins, approvals, consent, serverName, tickets };
  if (typeof login === 'string') {
    return { flow: new LoginFlow({ ...parts, login: new URL(login, site.issuer).href }) };
  }
  const client = new UpstreamClient(login.options, site.url('callback'));
  const subjectOf = insideAround(options.around, 'subject', login.options.subject);
  const atProvider = new UpstreamLogin(client, subjectOf, logins, approvals, explain);
  return {
    flow: new LoginFlow({ ...parts, login: atProvider }),
    kept: login.options.keepTokens ? new KeptTokens(client, grants, vault) : undefined,
  };
}

/** The entries' scopes are read anew each time, since entries can be added while the app runs. */
function scopeOffer(options: OAuthServerOptions, policy: Runtime['scopes']): ScopeOffer {
  const named = Object.keys({ ...options.implies, ...options.consent?.describe });
  return {
    base: options.scopes ?? [],
    used: () => policy.supported,
    all: () => [...new Set([...policy.supported, ...named])],
  };
}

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
