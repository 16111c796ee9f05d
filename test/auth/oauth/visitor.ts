/** Never contacted: a visitor stops at the redirect. */
export const CALLBACK = 'http://127.0.0.1/callback';

/** A browser without rendering. It keeps cookies, follows redirects and sends the consent form. */
export class Visitor {
  readonly cookies = new Map<string, string>();

  constructor(user?: string) {
    if (user) this.cookies.set('user', user);
  }

  async fetch(url: string | URL, init: RequestInit = {}) {
    const cookie = [...this.cookies].map((pair) => pair.join('=')).join('; ');
    const headers = { cookie, ...(init.headers as object) };
    const response = await fetch(url, { ...init, headers, redirect: 'manual' });
    for (const line of response.headers.getSetCookie()) {
      const [, name, value] = /^([^=]+)=([^;]*)/.exec(line)!;
      this.cookies.set(name!, value!);
    }
    const location = response.headers.get('location');
    const next = location === null ? undefined : new URL(location, url);
    return {
      url,
      status: response.status,
      headers: response.headers,
      text: await response.text(),
      next,
    };
  }

  /** Follows redirects among the tests' own servers, up to a page or to a client's redirect URI. */
  async open(url: string | URL, init?: RequestInit) {
    let page = await this.fetch(url, init);
    while (page.next?.hostname === '127.0.0.1' && page.next.port)
      page = await this.fetch(page.next);
    return page;
  }

  /** The request that a click on one of the consent page's buttons makes. */
  form({ text }: { text: string }, changes: Record<string, string> = {}): [string, RequestInit] {
    const [, action] = /<form method="post" action="([^"]+)"/.exec(text) ?? [];
    if (!action) throw new Error(`No consent form in: ${text.replace(/<style>.*<\/style>/s, '')}`);
    const fields = [...text.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g)];
    const body = new URLSearchParams({
      ...Object.fromEntries(fields.map(([, name, value]) => [name, value])),
      decision: 'allow',
      ...changes,
    });
    return [action, { method: 'POST', body }];
  }

  /** Goes through a whole login, and gives the query that arrives at the client. */
  async allow(url: string | URL) {
    const { next, text } = await this.open(...this.form(await this.open(url)));
    if (!next) throw new Error(text);
    return next.searchParams;
  }
}
