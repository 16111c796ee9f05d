import { hash } from 'node:crypto';
import { readName } from './clients.js';
import { isLocal, redirectHost } from './redirect-uris.js';
import type { Answer, OAuthError } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { PendingLogin } from './login-flow.js';

/** The style of the consent and error pages. It is inline, so that they load nothing. */
const PAGE_STYLE = `
:root {
  color-scheme: light dark;
  --page: #f3f4f6; --card: #fff; --text: #16181d; --quiet: #565d6b; --line: #dfe2e8;
  --accent: #2450d6; --on-accent: #fff; --warning: #fff6e0; --on-warning: #5f4300;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #101216; --card: #1a1d23; --text: #eceef2; --quiet: #a3aab8; --line: #323743;
    --accent: #8fabff; --on-accent: #0c1533; --warning: #342a12; --on-warning: #f6dc9c;
  }
}
* { box-sizing: border-box; margin: 0; }
body {
  display: grid; place-items: center; min-height: 100vh; padding: 1.5rem;
  background: var(--page); color: var(--text); overflow-wrap: anywhere;
  font: 1rem/1.5 system-ui, -apple-system, "Segoe UI", Roboto, sans-serif;
}
main {
  width: 100%; max-width: 29rem; padding: 2rem;
  background: var(--card); border: 1px solid var(--line); border-radius: 1rem;
}
h1 { overflow: hidden; font-size: 1.375rem; line-height: 1.3; font-weight: 650; }
h2 { margin-top: 1.5rem; font-size: .875rem; font-weight: 600; color: var(--quiet); }
h1 + p, p + p { margin-top: .5rem; }
h2 + p { margin-top: .25rem; }
a, bdi { color: var(--accent); }
.quiet, small { font-size: .875rem; color: var(--quiet); }
.quiet strong { color: var(--text); }
small { display: block; }
code { font: .8125rem ui-monospace, Menlo, Consolas, monospace; }
ul { margin-top: .5rem; padding: 0; border: 1px solid var(--line); border-radius: .625rem; }
li { position: relative; display: block; padding: .625rem .875rem .625rem 2.5rem; }
li + li { border-top: 1px solid var(--line); }
li::before {
  content: ""; position: absolute; left: 1.0625rem; top: .9375rem; width: .375rem; height: .6875rem;
  border: solid var(--accent); border-width: 0 2px 2px 0; transform: rotate(45deg);
}
.withheld { color: var(--quiet); }
.withheld li::before { top: 1.3125rem; width: .625rem; height: 0; border-color: var(--quiet); transform: none; }
p.warning {
  margin-top: 1rem; padding: .75rem .875rem; border-radius: .625rem; font-size: .875rem;
  background: var(--warning); color: var(--on-warning);
}
form { display: flex; gap: .75rem; margin-top: 1.75rem; }
button {
  flex: 1; min-height: 2.875rem; border: 1px solid var(--quiet); border-radius: .625rem;
  background: none; color: inherit; font: inherit; font-weight: 600; cursor: pointer;
}
button[value="allow"] { border-color: var(--accent); background: var(--accent); color: var(--on-accent); }
button:hover { opacity: .88; }
button:focus-visible { outline: 3px solid var(--accent); outline-offset: 2px; }
@media (max-width: 30rem) {
  body { place-items: start center; padding: 0; background: var(--card); }
  main { padding: 2rem 1.25rem; border: 0; }
}
`;
const OUR_SOURCES = `default-src 'none'; style-src 'sha256-${hash('sha256', PAGE_STYLE, 'base64')}'`;
const APP_SOURCES = "default-src 'self' https: data: 'unsafe-inline'; script-src 'none'";

/** What a consent page shows. Every string is already escaped for HTML text and quoted attributes. */
export interface McpConsentView {
  /** The server's `title`, or else its `name`. */
  serverName: string;
  /** The user's id. It is absent with `upstream`, where consent comes before the login. */
  subject?: string;
  /** The account's `label`, or else its id. It is absent with `upstream`. */
  label?: string;
  /** Where to go to log in as someone else, if `consent.switchAccount` is set. */
  switchAccount?: string;
  client: {
    name?: string;
    /** Whether it is listed in `clients.known`. Any other client chose its own name. */
    isKnown: boolean;
    /** The host that serves its metadata document, if it has one. */
    publisher?: string;
  };
  redirect: {
    uri: string;
    /** For a custom scheme, the scheme. */
    host: string;
    /** Whether it is a loopback address or a custom scheme, which any local program can claim. */
    isLocal: boolean;
  };
  scopes: { name: string; description?: string }[];
  /** The scopes that the host asked for, and that this account can't grant. */
  withheld: { name: string; description?: string }[];
  /** The provider that the user logs in at next, and what is asked of it. */
  upstream?: { host: string; scopes: string[] };
  /** POST a form to `action` that holds the markup in `fields`, and `decision`: `allow` or `deny`. */
  form: { action: string; fields: string };
}

type ShownScope = McpConsentView['scopes'][number];

/** What the page of a login that is still open adds to its view. */
interface OpenLogin extends Pick<McpConsentView, 'subject' | 'label'> {
  readonly ticket?: string;
  /** What the account can grant. */
  readonly scopes?: readonly string[];
}

/** @internal */
export function consentView(
  { site, runtime, options: { consent, login: provider } }: OAuthServer,
  login: PendingLogin,
  { ticket = '', subject, label, scopes = [] }: OpenLogin = {},
): McpConsentView {
  const { client, redirectUri } = login;
  const descriptions = new Map(Object.entries(consent.describe ?? {}));
  const shown = (name: string): ShownScope => ({ name, description: descriptions.get(name) });
  const view = escapeAll({
    serverName: runtime.options.title ?? runtime.options.name,
    subject,
    label,
    switchAccount: consent.switchAccount && site.appPage(consent.switchAccount, login.id),
    client: {
      name: readName(client.name),
      isKnown: client.registration === 'known',
      publisher: client.registration === 'document' ? new URL(client.clientId).host : undefined,
    },
    redirect: {
      uri: new URL(redirectUri).href,
      host: redirectHost(redirectUri),
      isLocal: isLocal(redirectUri),
    },
    scopes: scopes.map(shown),
    withheld: login.scopes.filter((scope) => !scopes.includes(scope)).map(shown),
    upstream:
      typeof provider === 'string' ? undefined : { host: provider.host, scopes: provider.scopes },
  });
  const hidden = (name: string, value: string): string =>
    `<input type="hidden" name="${name}" value="${escapeHtml(value)}">`;
  const fields = hidden('ticket', ticket) + hidden('csrf', login.csrf);
  return { ...view, form: { action: escapeHtml(site.url('consent')), fields } };
}

function escapeHtml(text: string): string {
  return text.replaceAll(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** A copy in which every string is escaped, so that none can be forgotten. */
function escapeAll<T>(value: T): T {
  return JSON.parse(JSON.stringify(value), (_key, item: unknown) =>
    typeof item === 'string' ? escapeHtml(item) : item,
  );
}

export async function consentPage(
  view: McpConsentView,
  render?: (view: McpConsentView) => unknown,
): Promise<Answer> {
  if (!render) return page(200, layout(`Connect to ${view.serverName}`, renderConsent(view)));
  const html = await render(view);
  const hasForm = typeof html === 'string' && html.includes(view.form.fields);
  if (hasForm) return page(200, html, APP_SOURCES);
  throw new Error('"consent.render" must give HTML that holds view.form.fields as it is.');
}

/** What became of a login that is no longer open. */
export type Ending = 'allowed' | 'declined' | 'failed' | 'expired';

export function endingPage(ending: Ending, view: McpConsentView): Answer {
  const { serverName, client, redirect } = view;
  const name = `<bdi>${client.name ?? redirect.host}</bdi>`;
  const again = `To connect, go back to ${name} and start again.`;
  const [title, text] = {
    allowed: [
      `You allowed ${name}`,
      `It has access to your ${serverName} account, so you can go back to it. To end that, disconnect it there.`,
    ],
    declined: [`You declined ${name}`, `This sign-in gave it no access. ${again}`],
    failed: [`The sign-in for ${name} was not completed`, `It gives no access. ${again}`],
    expired: [`The sign-in for ${name} has expired`, `It gives no access. ${again}`],
  }[ending];
  const wayOn = redirect.isLocal
    ? 'You can close this tab.'
    : `<a href="https://${redirect.host}/" rel="noreferrer">Go to ${redirect.host}</a>`;
  const content = `<h1>${title}</h1>\n<p>${text}</p>\n<p>${wayOn}</p>`;
  return page(ending === 'allowed' ? 200 : 400, layout(serverName, content));
}

export function accountRefusedPage(view: McpConsentView): Answer {
  const content = `<h1>This account may not connect to ${view.serverName}</h1>
${renderAccount(view)}
<p>Ask for access, or connect again with another account.</p>`;
  return page(403, layout('Sign-in failed', content));
}

export function errorPage(error: OAuthError): Answer {
  const content = `<h1>You can’t be signed in</h1>
<p>${escapeHtml(error.message)}</p>
<p>Go back to the application that sent you here, and connect again.</p>
<p class="quiet">Error: <code>${escapeHtml(error.code)}</code></p>`;
  // With 401, the browser would ask for a password.
  const status = error.getStatus() === 401 ? 400 : error.getStatus();
  return page(status, layout('Sign-in failed', content));
}

function page(status: number, body: string, sources = OUR_SOURCES): Answer {
  const headers = {
    'Content-Type': 'text/html; charset=utf-8',
    // There is no `form-action`, since Chromium would apply it to the redirect to the host too.
    'Content-Security-Policy': `${sources}; base-uri 'none'; frame-ancestors 'none'`,
    'X-Frame-Options': 'DENY',
    // Under `no-referrer`, the form would be sent with `Origin: null`.
    'Referrer-Policy': 'same-origin',
  };
  return { status, headers, body };
}

function renderConsent(view: McpConsentView): string {
  const { serverName, client, redirect, scopes, withheld, form } = view;
  const name = client.name ? `<bdi>${client.name}</bdi>` : 'an unnamed application';
  const origin = client.publisher
    ? `is published by <strong>${client.publisher}</strong>`
    : 'is not verified. Allow it only if you trust the address below';
  const refused = `<h2>It also asks for what this account can’t grant</h2>
<ul class="withheld">${renderScopes(withheld)}</ul>`;
  const warning = `<p class="warning"><strong>This is a program on your device.</strong> Any program
there can use this address, so allow it only if you have just asked it to connect.</p>`;
  return `<h1>Allow ${name} to use your ${serverName} account?</h1>
${renderAccount(view)}
${client.isKnown ? '' : `<p class="quiet">This application ${origin}.</p>`}
<h2>It will be able to</h2>
<ul>${renderScopes(scopes) || `<li>Use ${serverName} as you</li>`}</ul>
${withheld.length > 0 ? refused : ''}
<h2>Access goes to</h2>
<p><strong>${redirect.host}</strong><small><code>${redirect.uri}</code></small></p>
${redirect.isLocal ? warning : ''}
${renderUpstream(view)}
<form method="post" action="${form.action}">${form.fields}
<button name="decision" value="deny">Cancel</button>
<button name="decision" value="allow">Allow</button>
</form>`;
}

function renderAccount({ label, switchAccount }: McpConsentView): string {
  if (!label) return '';
  const other = switchAccount ? ` <a href="${switchAccount}">Use another account</a>` : '';
  return `<p>Signed in as <strong dir="auto">${label}</strong>.${other}</p>`;
}

function renderScopes(scopes: readonly ShownScope[]): string {
  const textOf = ({ name, description }: ShownScope): string =>
    description ? `${description}<small><code>${name}</code></small>` : name;
  return scopes.map((scope) => `<li>${textOf(scope)}</li>`).join('');
}

function renderUpstream({ serverName, upstream }: McpConsentView): string {
  if (!upstream) return '';
  const asked = `<small>${serverName} asks it for <code>${upstream.scopes.join(', ')}</code></small>`;
  return `<h2>Next, you sign in at</h2>
<p><strong>${upstream.host}</strong>${upstream.scopes.length > 0 ? asked : ''}</p>`;
}

function layout(title: string, content: string): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<style>${PAGE_STYLE}</style>
<main>
${content}
</main>
</html>`;
}
