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
  grants(subject: string): Promise<McpGrant[]>;
  revoke(subject: string, grantId?: string): Promise<void>;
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
