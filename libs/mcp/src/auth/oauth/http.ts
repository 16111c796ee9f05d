// The URLs, parameters, answers and errors of the OAuth routes.
import { HttpException } from '@nestjs/common';

/**
 * A refusal with its OAuth error code. The description repeats nothing that was sent. Being an
 * `HttpException`, it keeps its status when it leaves through one of the app's own routes.
 */
export class OAuthError extends HttpException {
  constructor(
    readonly code: string,
    description: string,
    status = 400,
  ) {
    super({ statusCode: status, error: code, message: description }, status);
  }

  /** RFC 6749, 5.2 allows a description only printable ASCII, with no quote or backslash. */
  toJSON(): { error: string; error_description: string } {
    return { error: this.code, error_description: this.message.replaceAll(/[^ -~]|["\\]/g, "'") };
  }
}

export function invalidRequest(description: string, status?: number): OAuthError {
  return new OAuthError('invalid_request', description, status);
}

export function invalidGrant(description: string): OAuthError {
  return new OAuthError('invalid_grant', description);
}

export function invalidClient(description: string): OAuthError {
  return new OAuthError('invalid_client', description, 401);
}

export function unavailable(what: string): OAuthError {
  return new OAuthError('temporarily_unavailable', `${what} Try again shortly.`, 503);
}

/** What a route sends. */
export interface Answer {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
}

/** Adds parameters to a URL, and leaves the query that it has as it was written. */
export function withQuery(base: string, params: Record<string, string | undefined>): string {
  const url = new URL(base);
  const added = Object.entries(params).flatMap(([name, value]) =>
    value === undefined ? [] : [`${name}=${encodeURIComponent(value)}`],
  );
  url.search = [url.search.slice(1), ...added].filter(Boolean).join('&');
  return url.href;
}

/** The parameters of a query or a form. */
export class Params extends URLSearchParams {
  /** One that may be sent once. An empty one counts as absent (RFC 6749, 3.1). */
  single(name: string): string | undefined {
    const [value, ...others] = this.getAll(name);
    if (others.length > 0) throw invalidRequest(`The parameter ${name} is repeated.`);
    return value || undefined;
  }

  required(name: string): string {
    const value = this.single(name);
    if (value === undefined) throw invalidRequest(`The parameter ${name} is missing.`);
    return value;
  }
}

type Route = 'authorize' | 'consent' | 'callback' | 'register' | 'token' | 'revoke' | 'jwks';

const withoutFinalSlash = (path: string): string => path.replace(/\/$/, '');

export type Site = ReturnType<typeof siteOf>;

/** The server's public URLs. They come from `resource`, and never from the `Host` header. */
export function siteOf(resource: string, path = '/oauth') {
  const { origin: issuer, pathname } = new URL(resource);
  const resourcePath = withoutFinalSlash(pathname);
  /** The path that the routes are under, with no final slash. */
  const base = ['', ...path.split('/').filter(Boolean)].join('/');
  const url = (route: Route): string => `${issuer}${base}/${route}`;

  /** A page of the app's for one login. With a route such as `/#/connect`, the query is in the fragment. */
  function appPage(page: string, loginId: string): string {
    const { href, hash } = new URL(page, issuer);
    if (!/^#!?\//.test(hash)) return withQuery(href, { request: loginId });
    return `${href}${hash.includes('?') ? '&' : '?'}request=${loginId}`;
  }

  /** A host may name the bare origin, or the URL with a final slash or a query such as `?toolsets=…`. */
  function isResource(text: string): boolean {
    const named = URL.parse(text);
    if (named?.origin !== issuer || named.hash) return false;
    return ['', resourcePath].includes(withoutFinalSlash(named.pathname));
  }

  /** Refuses a request for a token that is meant for another server. A host may name no resource. */
  function checkResource(params: URLSearchParams): void {
    if (params.getAll('resource').every((named) => !named || isResource(named))) return;
    throw new OAuthError('invalid_target', `The resource must be ${resource}.`);
  }

  return { resource, issuer, resourcePath, base, url, appPage, isResource, checkResource };
}
