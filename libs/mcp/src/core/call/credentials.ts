import { unescape } from 'node:querystring';
import { isObject, type MaybePromise } from '../protocol/json.js';
import { headerOf, type Headers } from '../protocol/mirrored-headers.js';
import type { McpPrincipal } from '../protocol/principal.js';

/** Gives the headers by which the app knows a verified caller, such as `{ authorization }`. */
export type McpCredentials = (
  principal: McpPrincipal,
) => MaybePromise<Readonly<Record<string, string>>>;

/** A shorter credential, such as a test's, could be a name or a role. */
export const DISTINCTIVE_LENGTH = 16;
export const SECRET_NAME = /token|key|secret|jwt|auth|credential|bearer|password/i;

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const HEADER_VALUE = /^[\t\x20-\x7e\x80-\xff]*$/;

/** The app's own credential for the caller of one call. The app is asked for it once at most. */
export class Credentials {
  /** What must reach neither the client, a log nor a store. */
  readonly secrets: string[] = [];
  #headers: Promise<Record<string, string>> | undefined;

  constructor(
    private readonly give: McpCredentials,
    private readonly principal: McpPrincipal,
  ) {}

  /** The caller's headers, with the app's in place of the caller's own credentials. */
  async replaceIn({ authorization: _token, cookie: _cookie, ...rest }: Headers): Promise<Headers> {
    return { ...rest, ...(await (this.#headers ??= this.#ask())) };
  }

  async #ask(): Promise<Record<string, string>> {
    const given: unknown = await this.give(this.principal);
    const entries = isObject(given) ? Object.entries(given) : [];
    const headers: Record<string, string> = {};
    if (entries.length === 0) throw mistake('no header');
    for (const [name, value] of entries) {
      if (!HEADER_NAME.test(name)) throw mistake('a name that no header can have');
      if (typeof value !== 'string' || !HEADER_VALUE.test(value)) {
        throw mistake(`a value for "${name}" that is no line of text. Is an "await" missing?`);
      }
      headers[name.toLowerCase()] = value;
      const secrets = secretsIn(name.toLowerCase(), value);
      this.secrets.push(...secrets.filter(({ length }) => length >= DISTINCTIVE_LENGTH));
    }
    return headers;
  }
}

/** The cookies in a `Cookie` header, as they are written there. */
export function cookiesIn(header: string): [name: string, value: string][] {
  return Array.from(header.matchAll(/([^\s;=]+)=([^;]*)/g), ([, name = '', value = '']) => [
    name,
    value.trim(),
  ]);
}

/** The token in a request's `Authorization` header, as a list of secrets. */
export function tokenIn(request: { headers: Headers } | undefined): string[] {
  return secretsIn('authorization', headerOf(request?.headers, 'authorization') ?? '');
}

export function withoutSecrets(text: string, secrets: readonly string[] = []): string {
  return secrets.reduce((rest, secret) => rest.replaceAll(secret, '[token]'), text);
}

function secretsIn(name: string, value: string): string[] {
  if (name === 'cookie') return cookiesIn(value).flatMap(([, each]) => [each, unescape(each)]);
  // Any other header, such as a tenant's id, holds what a result may rightly show.
  const isSecret = SECRET_NAME.test(name) || /sess|\bsid\b|sign/.test(name);
  return isSecret ? (value.match(/\S+/g) ?? []).slice(-1) : [];
}

function mistake(given: string): Error {
  return new Error(
    `"auth.credentials" must give headers, such as { authorization }, and gave ${given}`,
  );
}
