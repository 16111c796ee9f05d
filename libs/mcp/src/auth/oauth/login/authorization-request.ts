import type { Client } from '../clients/client.js';
import type { Clients } from '../clients/clients.js';
import { isRegistered } from '../clients/redirect-uri.js';
import { chooseScopes, type ScopeOffer } from '../grants/scope-offer.js';
import { invalidRequest, OAuthError } from '../protocol/oauth-error.js';
import { requiredParam, scopesIn, single } from '../protocol/requests.js';
import type { Site } from '../protocol/site.js';

const MAX_STATE_BYTES = 2048;

/** What a host has asked for. Each part is bounded, since anyone can have one stored. */
export interface AuthorizationRequest {
  readonly client: Client;
  readonly redirectUri: string;
  readonly state?: string;
  /** Only a client with `requirePkce: false` may have none. */
  readonly codeChallenge?: string;
  readonly scopes: readonly string[];
}

/** Reads the parameters that we know. Others, such as `nonce` and `prompt`, are ignored. */
export async function readAuthorizationRequest(
  query: URLSearchParams,
  site: Site,
  clients: Clients,
  offer: ScopeOffer,
): Promise<AuthorizationRequest> {
  const clientId = requiredParam(query, 'client_id');
  if (requiredParam(query, 'response_type') !== 'code') {
    throw new OAuthError('unsupported_response_type', 'The response_type must be code.');
  }
  if ((single(query, 'response_mode') ?? 'query') !== 'query') {
    throw invalidRequest('The response_mode must be query.');
  }
  const codeChallenge = single(query, 'code_challenge');
  const isS256 = single(query, 'code_challenge_method') === 'S256';
  if (codeChallenge && !(isS256 && /^[\w-]{43}$/.test(codeChallenge))) {
    throw invalidRequest('The code_challenge must be made with the code_challenge_method S256.');
  }
  const state = single(query, 'state');
  if (state && Buffer.byteLength(state) > MAX_STATE_BYTES) {
    throw invalidRequest(`The state is over ${MAX_STATE_BYTES} bytes.`);
  }
  site.checkResource(query);
  const scopes = chooseScopes(scopesIn(single(query, 'scope')), offer);
  const client = await clients.find(clientId);
  if (client.requirePkce !== false) requiredParam(query, 'code_challenge');
  return { client, redirectUri: redirectOf(query, client), state, codeChallenge, scopes };
}

function redirectOf(query: URLSearchParams, { redirectUris }: Client): string {
  const [sole] = redirectUris.length === 1 ? redirectUris : [];
  const uri = single(query, 'redirect_uri') ?? sole ?? requiredParam(query, 'redirect_uri');
  if (isRegistered(uri, redirectUris)) return uri;
  throw invalidRequest('The redirect_uri is not one that the client has registered.');
}
