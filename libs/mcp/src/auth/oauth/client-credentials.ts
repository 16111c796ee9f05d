import { unescape } from 'node:querystring';
import { digest } from '../../core/protocol/seal.js';
import { unverifiedClaims } from '../jwt/provider.js';
import type { Client } from './client-metadata.js';
import { invalidClient, invalidRequest, single } from './http.js';

const ASSERTION_TYPE = 'urn:ietf:params:oauth:client-assertion-type:jwt-bearer';

/** Who a request says that it comes from, and its proof. Nothing has been verified yet. */
export interface Credentials {
  readonly clientId: string;
  /** Each way to read the secret that was sent. Empty if there is none. */
  readonly secrets: readonly string[];
  readonly assertion?: string;
}

const formDecoded = (text: string): string => unescape(text.replaceAll('+', ' '));

/** RFC 6749, 2.3.1 has both parts of Basic escaped. Many hosts don't, so either spelling counts. */
export function readCredentials(
  form: URLSearchParams,
  authorization: string | undefined,
  known: ReadonlyMap<string, Client>,
): Credentials {
  const [named, posted] = [single(form, 'client_id'), single(form, 'client_secret')];
  const assertion = single(form, 'client_assertion');
  const { user, password } = readBasic(authorization);
  const spellings = password ? [password, formDecoded(password)] : [];
  const secrets = posted === undefined ? spellings : [posted];
  if ((assertion && secrets.length > 0) || (posted && password && !spellings.includes(posted))) {
    throw invalidRequest('The client must authenticate in one way only.');
  }
  if (assertion && single(form, 'client_assertion_type') !== ASSERTION_TYPE) {
    throw invalidRequest(`The client_assertion_type must be ${ASSERTION_TYPE}.`);
  }
  const basicId = user && (user === named || known.has(user) ? user : formDecoded(user));
  // With an assertion, `client_id` is optional (RFC 7521, 4.2).
  const clientId = basicId || named || (assertion && unverifiedClaims(assertion).sub);
  if (!clientId || typeof clientId !== 'string') throw invalidClient('The client_id is missing.');
  if (named && named !== clientId) throw invalidRequest('The request names two clients.');
  return { clientId, secrets, assertion };
}

/** Digests are compared, so the time that it takes says nothing of the secret. */
export function checkSecret({ methods, secret }: Client, { secrets }: Credentials): void {
  if (secrets.length === 0) {
    if (methods.includes('none')) return;
    throw invalidClient(`The client must authenticate by ${methods.join(' or ')}.`);
  }
  if (secret === undefined) throw invalidClient('The client has no secret, but one was sent.');
  if (!secrets.map(digest).includes(digest(secret))) throw invalidClient('The secret is wrong.');
}

/** Other schemes are ignored, since some hosts send their expired bearer token with every request. */
function readBasic(authorization = ''): { user?: string; password?: string } {
  const [, encoded = ''] = /^basic +(\S+)$/i.exec(authorization) ?? [];
  const text = Buffer.from(encoded, 'base64').toString();
  // The URL of a metadata document has colons of its own, and such a client has no secret.
  if (text.startsWith('https://') && text.endsWith(':')) return { user: text.slice(0, -1) };
  const [user, ...password] = text.split(':');
  return { user, password: password.join(':') };
}
