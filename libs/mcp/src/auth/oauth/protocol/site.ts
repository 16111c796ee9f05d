import { OAuthError } from './oauth-error.js';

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

  get isSecure(): boolean {
    return this.issuer.startsWith('https:');
  }

  path(route: Route): string {
    return `${this.#base}/${route}`;
  }

  url(route: Route): string {
    return this.issuer + this.path(route);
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
