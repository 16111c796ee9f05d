import { Global, Module } from '@nestjs/common';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { AccessCheck } from '../core/call/requester.js';
import type { Runtime } from '../core/methods/runtime.js';
import type { McpPrincipal } from '../core/protocol/principal.js';
import type { McpAuthOptions } from '../nest/options/auth-options.js';

/** One host's access to one user's account, from one login. */
export interface McpGrant {
  id: string;
  clientId: string;
  /** The name that the client gave itself, if any. Escape it before you show it. */
  clientName?: string;
  /**
   * Where the login returned to, such as `claude.ai`. Unlike the name, it can't be made up. It is the
   * identity provider's host for an `enterprise` grant, and empty for `client_credentials`.
   */
  redirectHost: string;
  scopes: string[];
  createdAt: Date;
  /** When the host last got a token. */
  refreshedAt: Date;
  /** When the grant ends, unless the host refreshes before. */
  expiresAt: Date;
}

/** @internal What the module needs of an authorization server that runs inside the app. */
export interface AuthorizationServer {
  /** Answers the request if it is for one of the server's paths, and says whether it is. */
  serve(request: IncomingMessage, response: ServerResponse, path: string): boolean;
  signIn(request: string, subject: string): string;
  readonly grants: {
    list(subject: string): Promise<McpGrant[]>;
    revoke(subject: string, grantId?: string): Promise<void>;
  };
  upstreamToken(principal: McpPrincipal): Promise<string>;
}

/**
 * @internal The key under which `auth` holds the function that starts its authorization server. A
 * symbol survives a spread of the options, and the check for unknown options passes over it.
 */
export const START_AUTH_SERVER = Symbol.for('nest-mcp-server:authorization-server');

/** @internal */
export interface SelfIssuingAuth extends McpAuthOptions, AccessCheck {
  [START_AUTH_SERVER]?: (runtime: Runtime) => Promise<AuthorizationServer>;
}

/**
 * Signs users in to hosts, and lists and revokes what they have granted. It is injectable anywhere,
 * and works once `McpModule` has booted with `auth: oauthServer(...)`.
 */
export class McpOAuth {
  #isTaken = false;
  #running: AuthorizationServer | undefined;

  /**
   * Says who is logged in. `request` is the query parameter that the browser brought to `login`.
   * Gives the URL to send the browser to, where the user is asked for consent.
   */
  async signIn(request: string, subject: string | number): Promise<string> {
    return this.#server.signIn(request, checkSubject('signIn', subject));
  }

  /** The user's grants, newest first. */
  async grants(subject: string | number): Promise<McpGrant[]> {
    return this.#server.grants.list(checkSubject('grants', subject));
  }

  /** Ends one of the user's grants, or all of them, on every replica. */
  async revoke(subject: string | number, grantId?: string): Promise<void> {
    return this.#server.grants.revoke(checkSubject('revoke', subject), grantId);
  }

  /** The caller's access token at the upstream provider, refreshed if need be. */
  async upstreamToken(principal: McpPrincipal): Promise<string> {
    return this.#server.upstreamToken(principal);
  }

  /** @internal Starts the authorization server that a server's `auth` option holds, if any. */
  async start(auth: SelfIssuingAuth, runtime: Runtime): Promise<AuthorizationServer | undefined> {
    const start = auth[START_AUTH_SERVER];
    if (!start) return undefined;
    if (this.#isTaken) {
      throw new Error(
        'Two MCP servers of this app have "auth: oauthServer(...)", but an origin has room for ' +
          'one issuer. Serve both from one endpoint with toolsets, or run two apps.',
      );
    }
    this.#isTaken = true;
    return (this.#running = await start(runtime));
  }

  get #server(): AuthorizationServer {
    if (this.#running) return this.#running;
    throw new Error('McpOAuth works once McpModule has booted with "auth: oauthServer(...)".');
  }
}

/** A missing id must not become the user "undefined", whom every such login would share. */
function checkSubject(method: string, subject: unknown): string {
  if (typeof subject === 'string' ? subject : Number.isSafeInteger(subject)) return String(subject);
  throw new TypeError(
    `McpOAuth.${method}() needs the user's id, as a whole number or a string that is not empty.`,
  );
}

/** The root entry provides `McpOAuth`, because providers are fixed before any options are known. */
@Global()
@Module({ providers: [McpOAuth], exports: [McpOAuth] })
export class McpOAuthModule {}
