import type { JsonObject } from '../../core/protocol/json.js';
import { AUTH_METHODS, JWT_BEARER } from './clients/client.js';
import type { Site } from './protocol/site.js';

const ASSERTION_ALGORITHMS = ['RS256', 'PS256', 'ES256', 'Ed25519', 'EdDSA'];

/** RFC 8414: tells hosts where the routes are, and what they take. */
export function serverMetadata(
  site: Site,
  scopes: readonly string[],
  grantTypes: readonly string[],
  hasDocuments: boolean,
): JsonObject {
  return {
    issuer: site.issuer,
    authorization_endpoint: site.url('authorize'),
    token_endpoint: site.url('token'),
    registration_endpoint: site.url('register'),
    revocation_endpoint: site.url('revoke'),
    scopes_supported: scopes.length > 0 ? scopes : undefined,
    response_types_supported: ['code'],
    response_modes_supported: ['query'],
    grant_types_supported: grantTypes,
    authorization_grant_profiles_supported: grantTypes.includes(JWT_BEARER)
      ? ['urn:ietf:params:oauth:grant-profile:id-jag']
      : undefined,
    code_challenge_methods_supported: ['S256'],
    token_endpoint_auth_methods_supported: AUTH_METHODS,
    token_endpoint_auth_signing_alg_values_supported: ASSERTION_ALGORITHMS,
    revocation_endpoint_auth_methods_supported: AUTH_METHODS,
    revocation_endpoint_auth_signing_alg_values_supported: ASSERTION_ALGORITHMS,
    authorization_response_iss_parameter_supported: true,
    client_id_metadata_document_supported: hasDocuments,
  };
}

/** No ID token is issued, but a client that reads `openid-configuration` requires these members. */
export function openIdMembers(site: Site): JsonObject {
  return {
    jwks_uri: site.url('jwks'),
    subject_types_supported: ['public'],
    id_token_signing_alg_values_supported: ['RS256'],
  };
}
