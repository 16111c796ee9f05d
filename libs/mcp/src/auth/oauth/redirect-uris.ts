const LOOPBACK_HOST = /^(?:(?:.+\.)?localhost\.?|127\.\d+\.\d+\.\d+|\[::1\])$/;
const LOOPBACK_PORT = /^http:\/\/(?:localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?(?=[/?]|$)/;
/** Schemes that a browser handles itself, so that they lead to no app. */
const REFUSED_SCHEME =
  /^(?:javascript|vbscript|data|file|filesystem|ftp|blob|about|wss?|view-source):$/;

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
