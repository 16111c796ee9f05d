import type { Clients } from '../clients/clients.js';
import { redirectHost } from '../clients/redirect-uri.js';
import type { Grant, Grants, UpstreamTokens } from '../grants/grants.js';
import type { Users } from '../grants/users.js';
import { withQuery } from '../protocol/answers.js';
import { OAuthError } from '../protocol/oauth-error.js';
import type { Tokens } from '../tokens/tokens.js';
import type { AuthorizationRequest } from './authorization-request.js';

export interface ApprovalParts {
  readonly issuer: string;
  readonly baseScopes: readonly string[];
  readonly users: Users;
  readonly clients: Clients;
  readonly grants: Grants;
  readonly tokens: Tokens;
}

export function accountRefused(): OAuthError {
  return new OAuthError('access_denied', 'This account may not connect to this server.', 403);
}

/** Ends a login that its user has decided on, with the URL that takes the browser to the host. */
export class Approvals {
  constructor(private readonly parts: ApprovalParts) {}

  /** What this user can grant of what was asked. It has no `scopes` if no call would get through. */
  async grantable(
    request: AuthorizationRequest,
    subject: string,
  ): Promise<{ label: string; scopes?: readonly string[] }> {
    const { users, baseScopes } = this.parts;
    const account = await users.find(subject);
    const scopes = account && users.cap(request.scopes, account.scopes);
    const isEnough = baseScopes.every((scope) => scopes?.includes(scope));
    return { label: String(account?.label || subject), scopes: isEnough ? scopes : undefined };
  }

  async approve(
    request: AuthorizationRequest,
    subject: string,
    upstream?: UpstreamTokens,
  ): Promise<Grant> {
    const { clients, grants } = this.parts;
    const { client, redirectUri } = request;
    const { scopes } = await this.grantable(request, subject);
    if (!scopes) throw accountRefused();
    await clients.keep(client);
    return grants.create({
      scopes,
      subject,
      clientId: client.clientId,
      clientName: client.name,
      redirectHost: redirectHost(redirectUri),
      upstream,
    });
  }

  /** Each call gives a new code, because a host that got one code twice would lose its grant. */
  async withCode(request: AuthorizationRequest, grantId: string): Promise<string> {
    const { redirectUri, codeChallenge } = request;
    const code = await this.parts.tokens.issueCode({ grantId, redirectUri, codeChallenge });
    return this.#toHost(request, { code });
  }

  refuse(request: AuthorizationRequest, error: OAuthError): string {
    return this.#toHost(request, error.toJSON());
  }

  #toHost({ redirectUri, state }: AuthorizationRequest, params: Record<string, string>): string {
    return withQuery(redirectUri, { ...params, state, iss: this.parts.issuer });
  }
}
