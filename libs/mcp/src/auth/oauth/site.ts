import { OAuthError, withQuery } from './http.js';

type Route = 'authorize' | 'consent' | 'callback' | 'register' | 'token' | 'revoke' | 'jwks';

const withoutFinalSlash = (path: string): string => path.replace(/\/$/, '');

/** The server's public URLs. They come from `resource`, and never from the `Host` header. */
export class Site {
  readonly issuer: string;
  readonly resourcePath: string;
  readonly #base: string;

  constructor(
    readonly resource: string,
    path = '/oauth',
  ) {
    const { origin, pathname } = new URL(resource);
    this.issuer = origin;
    this.resourcePath = withoutFinalSlash(pathname);
    this.#base = ['', ...path.split('/').filter(Boolean)].join('/');
  }

  path(route: Route): string {
    return `${this.#base}/${route}`;
  }

  url(route: Route): string {
    return this.issuer + this.path(route);
  }

  /** A page of the app's for one login. With a route such as `/#/connect`, the query is in the fragment. */
  appPage(page: string, loginId: string): string {
    const { href, hash } = new URL(page, this.issuer);
    if (!/^#!?\//.test(hash)) return withQuery(href, { request: loginId });
    return `${href}${hash.includes('?') ? '&' : '?'}request=${loginId}`;
  }

  /** A host may name the bare origin, or the URL with a final slash or a query such as `?toolsets=…`. */
  isResource(named: string): boolean {
    const url = URL.canParse(named) ? new URL(named) : undefined;
    if (url?.origin !== this.issuer || url.hash) return false;
    return ['', this.resourcePath].includes(withoutFinalSlash(url.pathname));
  }

  /** Refuses a request for a token that is meant for another server. A host may name no resource. */
  checkResource(params: URLSearchParams): void {
    if (params.getAll('resource').every((named) => !named || this.isResource(named))) return;
    throw new OAuthError('invalid_target', `The resource must be ${this.resource}.`);
  }
}
