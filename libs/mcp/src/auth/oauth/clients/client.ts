import { isObject, isStringArray, type JsonObject } from '../../../core/protocol/json.js';
import { OAuthError } from '../protocol/oauth-error.js';
import { problemInRedirectUri } from './redirect-uri.js';

export const AUTH_METHODS = [
  'none',
  'client_secret_basic',
  'client_secret_post',
  'private_key_jwt',
] as const;
export type AuthMethod = (typeof AUTH_METHODS)[number];

export const JWT_BEARER = 'urn:ietf:params:oauth:grant-type:jwt-bearer';

const MAX_NAME_LENGTH = 80;
const MAX_BYTES = 4096;

/** A host, as far as it has described itself. */
export interface McpOAuthClient {
  /** For a client with a metadata document, that document's URL. */
  readonly clientId: string;
  /** Unless the client is `known`, it chose this name itself. */
  readonly name?: string;
  readonly redirectUris: readonly string[];
  readonly registration: 'known' | 'document' | 'dynamic';
}

/** What is kept of a client's metadata. */
export interface Metadata extends Pick<McpOAuthClient, 'name' | 'redirectUris'> {
  /** How the client may authenticate. It prefers the first. */
  readonly methods: readonly [AuthMethod, ...AuthMethod[]];
  readonly secret?: string;
  readonly jwksUri?: string;
  readonly keys?: readonly JsonObject[];
}

export interface Client extends McpOAuthClient, Metadata {
  /** Only a `known` client has these two. */
  readonly subject?: string;
  readonly requirePkce?: boolean;
}

export function invalidMetadata(description: string): OAuthError {
  return new OAuthError('invalid_client_metadata', description);
}

/**
 * Reads a registration or a document. Its `application_type`, `grant_types`, `response_types` and
 * `scope` limit nothing, because hosts get them wrong, and every client is offered the same.
 */
export function readMetadata(
  given: unknown,
  allowed: readonly AuthMethod[],
  byDefault: AuthMethod,
): Metadata {
  if (!isObject(given)) throw invalidMetadata('The metadata must be a JSON object.');
  // A client of an enterprise's identity provider may have no use for a browser.
  const { redirect_uris: uris = [], grant_types: grantTypes } = given;
  const redirectUris = readRedirects(uris, [grantTypes].flat().includes(JWT_BEARER));
  const { token_endpoint_auth_method: named, token_endpoint_auth_methods_supported: more } = given;
  const offered = [named, more].flat().filter(Boolean);
  const keys = offered.includes('private_key_jwt') ? readKeys(given) : undefined;
  const [first, ...others] = [...new Set(offered.length > 0 ? offered : [byDefault])]
    .flatMap((method) => allowed.filter((each) => each === method))
    .filter((method) => method !== 'private_key_jwt' || keys);
  if (!first) {
    throw invalidMetadata(
      `The token_endpoint_auth_method must be one of ${allowed.join(', ')}. ` +
        'With private_key_jwt, give jwks or an https:// jwks_uri.',
    );
  }
  const name = readName(given.client_name);
  const metadata: Metadata = { name, redirectUris, methods: [first, ...others], ...keys };
  if (Buffer.byteLength(JSON.stringify(metadata)) <= MAX_BYTES) return metadata;
  throw invalidMetadata(`The redirect URIs and keys are over ${MAX_BYTES} bytes.`);
}

function readRedirects(uris: unknown, mayBeEmpty: boolean): string[] {
  const refuse = (description: string): never => {
    throw new OAuthError('invalid_redirect_uri', description);
  };
  if (!isStringArray(uris) || (uris.length === 0 && !mayBeEmpty)) {
    return refuse('The redirect_uris must be a list of one or more URIs.');
  }
  for (const [index, uri] of uris.entries()) {
    const fault = problemInRedirectUri(uri);
    if (fault) refuse(`The URI redirect_uris[${index}] ${fault}.`);
  }
  return [...new Set(uris)];
}

function readKeys({ jwks, jwks_uri }: JsonObject): Pick<Metadata, 'jwksUri' | 'keys'> | undefined {
  if (typeof jwks_uri === 'string' && jwks_uri.startsWith('https://') && URL.canParse(jwks_uri)) {
    return { jwksUri: jwks_uri };
  }
  return isObject(jwks) && Array.isArray(jwks.keys)
    ? { keys: jwks.keys.filter(isObject) }
    : undefined;
}

/** What is invisible or turns text around. Joiners and variation selectors are part of a spelling. */
const INVISIBLE = /(?!\u200c|\u200d|\p{VS})[\p{Cc}\p{Cf}\p{Cs}\p{DI}]/gu;
/** White space, and the letters and signs that are drawn as a blank. */
const BLANK = /(?:\s|\u115f|\u1160|\u2800|\u3164|\uffa0)+/gu;

/** A name loses what could disguise the rest of a page. A long one is cut between two letters. */
export function readName(name: unknown): string | undefined {
  if (typeof name !== 'string') return undefined;
  const visible = name
    .replaceAll(BLANK, ' ')
    .replaceAll(INVISIBLE, '')
    .replaceAll(/([\p{M}\p{Join_C}]{6})[\p{M}\p{Join_C}]+/gu, '$1')
    .trim();
  if (!/[\p{L}\p{N}\p{P}\p{S}]/u.test(visible)) return undefined;
  const characters = Array.from(visible);
  if (characters.length <= MAX_NAME_LENGTH) return visible;
  const start = characters.slice(0, MAX_NAME_LENGTH).join('');
  const lastLetter = new Intl.Segmenter().segment(start).containing(start.length - 1);
  return `${start.slice(0, lastLetter?.index).trimEnd()}…`;
}
