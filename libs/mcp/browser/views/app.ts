import { messageOf } from '../../src/core/protocol/rules.js';
import { type Catalog, type Entry, loadCatalog } from '../client/catalog.js';
import { type Credentials, Endpoint, ServerError } from '../client/endpoint.js';
import { beginSignIn, finishSignIn, type SignInSettings } from '../client/sign-in.js';
import { fill, h, notice } from '../dom.js';
import { textOf } from '../text.js';
import { Account } from './account.js';
import { EntryView } from './entry-view.js';
import { overview } from './overview.js';
import { errorView } from './result.js';
import { hashOf, Sidebar } from './sidebar.js';

/** What one caller has on the page. Other credentials replace all of it. */
interface Session {
  readonly endpoint: Endpoint;
  readonly hasToken: boolean;
  /** A view is kept once it was opened, so that its values and its running call survive a look elsewhere. */
  readonly views: Map<string, EntryView>;
  /** How many loads of the lists were begun. Only the last one counts. */
  loads: number;
  shown?: { readonly catalog: Catalog; readonly sidebar: Sidebar; readonly overview: HTMLElement };
}

/** The frame of the page. It shows the entry that the URL's fragment names. */
export class App {
  readonly #home = h('a', { href: '#' }, 'MCP server');
  readonly #version = h('span', 'badge');
  readonly #main = h('main');
  readonly #body = h('div', 'panes');
  readonly #problem = h('div', 'banner');
  readonly #account: Account;
  #session: Session | undefined;

  constructor(
    private readonly url: URL,
    private readonly signIn: SignInSettings | undefined,
    root: HTMLElement,
  ) {
    this.#account = new Account(
      (credentials) => this.#connect(credentials),
      signIn && (() => void beginSignIn(signIn).catch(this.#showSignInProblem)),
    );
    const title = [h('h1', '', this.#home), this.#version, h('code', 'url', url.href)];
    root.append(h('header', 'bar', title, this.#account.element), this.#problem, this.#body);
    // A developer who comes back from the editor has probably restarted the server.
    addEventListener('focus', () => void this.#load());
    addEventListener('hashchange', () => {
      this.#route();
      this.#main.scrollTop = 0;
      scrollTo(0, 0);
      this.#main.querySelector('h2')?.focus({ preventScroll: true });
    });
    addEventListener('keydown', (event) => {
      const isTyping =
        event.target instanceof Element && event.target.matches('input, textarea, select');
      if (event.key !== '/' || isTyping) return;
      event.preventDefault();
      this.#search();
    });
  }

  /** Never rejects. */
  async start(): Promise<void> {
    try {
      this.#connect(this.signIn && (await finishSignIn(this.signIn)));
    } catch (error) {
      this.#connect(undefined);
      this.#showSignInProblem(error);
    }
  }

  readonly #showSignInProblem = (error: unknown): void => {
    fill(this.#problem, notice('error', `You are not signed in. ${messageOf(error)}`));
  };

  #connect(credentials: Credentials | undefined): void {
    for (const view of this.#session?.views.values() ?? []) view.cancel();
    // The views stay, so that the user can read or copy what is in them.
    const onTokenRefused = (): void => {
      if (this.#session?.endpoint !== endpoint) return;
      this.#account.show(undefined);
      if (this.#session.shown) this.#showSignInProblem('The server no longer accepts the token.');
    };
    const endpoint = new Endpoint(this.url, credentials, () => void this.#load(), onTokenRefused);
    this.#session = { endpoint, hasToken: credentials !== undefined, views: new Map(), loads: 0 };
    this.#account.show(credentials);
    fill(this.#problem);
    fill(
      this.#body,
      h('main', 'alone', h('p', { className: 'hint', role: 'status' }, 'Connecting…')),
    );
    void this.#load();
  }

  /** Reads the lists, and shows them if they have changed. Never rejects. */
  async #load(): Promise<void> {
    const session = this.#session;
    if (!session) return;
    const load = ++session.loads;
    const isLatest = (): boolean => session === this.#session && load === session.loads;
    try {
      const catalog = await loadCatalog(session.endpoint);
      if (isLatest() && !isSame(catalog, session.shown?.catalog)) this.#show(session, catalog);
    } catch (error) {
      // Lists that are shown stay, with the user's values. The next try says what is wrong.
      if (!isLatest() || session.shown) return;
      fill(this.#body, refusalView(error, session.hasToken, this.signIn !== undefined));
    }
  }

  #show(session: Session, catalog: Catalog): void {
    const { title, name, version } = catalog.about.info;
    this.#home.textContent = textOf(title ?? name);
    this.#version.textContent = textOf(version);
    const earlier = session.shown?.sidebar;
    const sidebar = new Sidebar(catalog.entries, earlier);
    session.shown = { catalog, sidebar, overview: overview(catalog, this.url) };
    if (earlier) earlier.element.replaceWith(sidebar.element);
    else fill(this.#body, sidebar.element, this.#main);
    const listed = new Set(catalog.entries.map(hashOf));
    for (const [hash, view] of session.views) if (!listed.has(hash)) view.cancel();
    this.#route();
  }

  #search(): void {
    const sidebar = this.#session?.shown?.sidebar;
    // A narrow window hides the list while it shows an entry.
    if (sidebar?.element.checkVisibility() === false) {
      history.pushState(null, '', '#');
      this.#route();
    }
    sidebar?.focusSearch();
  }

  #route(): void {
    const session = this.#session;
    if (!session?.shown) return;
    const { catalog, sidebar } = session.shown;
    const entry = catalog.entries.find((each) => isAt(each, location.hash));
    const view = entry && viewOf(entry, session);
    const back = h('a', { href: '#', className: 'back' }, '← All entries');
    const isLost = !view && location.hash !== '';
    // A view that is already there is left alone, so that it keeps the focus.
    if (view?.element.parentNode !== this.#main) {
      fill(
        this.#main,
        isLost &&
          notice('warning', 'The address names an entry that is not listed for this caller.'),
        view ? [back, view.element] : session.shown.overview,
      );
    }
    this.#body.classList.toggle('on-entry', view !== undefined);
    sidebar.mark(entry ? hashOf(entry) : '');
    document.title = [entry?.key, this.#home.textContent].filter(Boolean).join(' · ');
  }
}

function isSame(one: unknown, other: unknown): boolean {
  return JSON.stringify(one) === JSON.stringify(other);
}

function viewOf(entry: Entry, { views, endpoint }: Session): EntryView {
  const earlier = views.get(hashOf(entry));
  if (earlier && (earlier.isRunning || isSame(earlier.entry, entry))) return earlier;
  const view = new EntryView(entry, endpoint, earlier);
  views.set(hashOf(entry), view);
  return view;
}

/** People write and paste a link with its URI escaped, as it is, or partly escaped. */
function isAt(entry: Entry, hash: string): boolean {
  const plain = `#${entry.kind}/${entry.key}`;
  try {
    return new URL(plain, location.href).hash === hash || plain === decodeURIComponent(hash);
  } catch {
    return false;
  }
}

function refusalView(error: unknown, hasToken: boolean, canSignIn: boolean): HTMLElement {
  const status = error instanceof ServerError ? error.status : undefined;
  if (status === 401 && !hasToken) {
    const how = canSignIn ? 'Sign in above, or paste one.' : 'Paste one above.';
    const advice = `${how} It goes only to this server, and is gone when you leave the page.`;
    return h('main', 'alone', h('h2', '', 'This server needs a token'), h('p', 'prose', advice));
  }
  const isOrigin = error instanceof ServerError && error.message.includes('allowedOrigins');
  return h(
    'main',
    'alone',
    h('h2', '', status ? 'The server refused' : "The server can't be reached"),
    errorView(error),
    isOrigin && h('p', 'prose', `To use the page here, add ${location.origin} to that option.`),
  );
}
