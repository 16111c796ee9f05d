import type { MaybePromise } from '../../../core/protocol/json.js';
import { readName } from '../clients/client.js';
import { isLocal, redirectHost } from '../clients/redirect-uri.js';
import type { PendingLogin } from './pending-logins.js';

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

export interface ConsentOptions {
  /** What each scope allows, in a user's words, such as `'See your orders'`. */
  describe?: Readonly<Record<string, string>>;
  /** Gives the HTML of your own page. It may load styles, fonts and images, but runs no script. */
  render?: (view: McpConsentView) => MaybePromise<string>;
  /** The path or URL of a page that logs the user in as someone else. It gets `?request=…`. */
  switchAccount?: string;
}

interface ConsentFacts {
  readonly serverName: string;
  readonly login: PendingLogin;
  readonly subject?: string;
  readonly label?: string;
  readonly switchAccount?: string;
  readonly scopes: readonly string[];
  readonly upstream?: { readonly host: string; readonly scopes: readonly string[] };
  readonly action: string;
  readonly ticket: string;
}

export function escapeHtml(text: string): string {
  return text.replaceAll(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function consentView(
  facts: ConsentFacts,
  describe: ConsentOptions['describe'],
): McpConsentView {
  const { login, subject, upstream } = facts;
  const { client, redirectUri } = login;
  const descriptions = new Map(Object.entries(describe ?? {}));
  const optional = (text: string | undefined): string | undefined => text && escapeHtml(text);
  const hidden = (name: string, value: string): string =>
    `<input type="hidden" name="${name}" value="${escapeHtml(value)}">`;
  const shown = (scope: string): McpConsentView['scopes'][number] => ({
    name: escapeHtml(scope),
    description: optional(descriptions.get(scope)),
  });
  return {
    serverName: escapeHtml(facts.serverName),
    subject: optional(subject),
    label: optional(facts.label),
    switchAccount: optional(facts.switchAccount),
    client: {
      name: optional(readName(client.name)),
      isKnown: client.registration === 'known',
      publisher: optional(
        client.registration === 'document' ? new URL(client.clientId).host : undefined,
      ),
    },
    redirect: {
      uri: escapeHtml(new URL(redirectUri).href),
      host: escapeHtml(redirectHost(redirectUri)),
      isLocal: isLocal(redirectUri),
    },
    scopes: facts.scopes.map(shown),
    withheld: login.scopes.filter((scope) => !facts.scopes.includes(scope)).map(shown),
    upstream: upstream && {
      host: escapeHtml(upstream.host),
      scopes: upstream.scopes.map(escapeHtml),
    },
    form: {
      action: escapeHtml(facts.action),
      fields: hidden('ticket', facts.ticket) + hidden('csrf', login.csrf),
    },
  };
}
