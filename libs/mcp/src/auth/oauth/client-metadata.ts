// What a client says of itself: how it is read, and what its redirect URIs allow.
import { isObject, isStringArray, type JsonObject } from '../../core/protocol/json.js';
import { OAuthError } from './http.js';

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
const LOOPBACK_HOST = /^(?:(?:.+\.)?localhost\.?|127\.\d+\.\d+\.\d+|\[::1\])$/;
const LOOPBACK_PORT = /^http:\/\/(?:localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?(?=[/?]|$)/;
/** Schemes that a browser handles itself, so that they lead to no app. */
const REFUSED_SCHEME =
  /^(?:javascript|vbscript|data|file|filesystem|ftp|blob|about|wss?|view-source):$/;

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
  const refuse = (why: string): OAuthError => new OAuthError('invalid_redirect_uri', why);
  if (!isStringArray(uris) || (uris.length === 0 && !mayBeEmpty)) {
    throw refuse('The redirect_uris must be a list of one or more URIs.');
  }
  for (const [index, uri] of uris.entries()) {
    const fault = problemInRedirectUri(uri);
    if (fault) throw refuse(`The URI redirect_uris[${index}] ${fault}.`);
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

/** Why a client may not have this redirect URI, if it may not. */
export function problemInRedirectUri(uri: string): string | undefined {
  if (!URL.canParse(uri) || /[\s\p{C}\\]/u.test(uri)) return 'is not an absolute URI';
  const { protocol, username, password } = new URL(uri);
  if (REFUSED_SCHEME.test(protocol)) return `has the scheme ${protocol}, which is refused`;
  if (uri.includes('#')) return 'has a fragment';
  if (username || password) return 'has a user name or a password';
  if (protocol === 'http:' && !LOOPBACK_PORT.test(uri)) return 'is http:// but not on loopback';
  return undefined;
}

/** The match is exact, except for a loopback host and port, which may vary (RFC 8252, 7.3). */
export function isRegistered(uri: string, registered: readonly string[]): boolean {
  const plain = (text: string): string => text.replace(LOOPBACK_PORT, 'http://localhost');
  return URL.canParse(uri) && registered.some((each) => plain(each) === plain(uri));
}

/** The match is exact, except that the names of loopback count as one. */
export function isSameRedirect(one: string, other: string): boolean {
  const plain = (text: string): string => text.replace(LOOPBACK_PORT, 'http://localhost$1');
  return plain(one) === plain(other);
}

/** Whether the redirect goes to a program on the user's device, which any program can claim to be. */
export function isLocal(uri: string): boolean {
  const { protocol, hostname } = new URL(uri);
  return protocol !== 'https:' || LOOPBACK_HOST.test(hostname);
}

/** What a user is told of a redirect. A custom scheme's host is left out, since it can be any name. */
export function redirectHost(uri: string): string {
  const { protocol, host } = new URL(uri);
  return /^https?:$/.test(protocol) ? host : `${protocol}//`;
}
