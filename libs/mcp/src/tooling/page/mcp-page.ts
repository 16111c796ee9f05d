import { hash } from 'node:crypto';
import type { OutgoingHttpHeaders } from 'node:http';
import type { Entry } from '../../core/catalog/entry.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import type { ViewAdjustment } from '../../core/catalog/view.js';
import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import type { Extension } from '../../core/server/extension.js';
import type { McpAuthOptions } from '../../nest/options/auth-options.js';
import { PATH_RULE } from '../../nest/options/option-rules.js';
import type { McpPage } from '../../nest/options/module-options.js';
import { isDefault, toolWarnings } from '../contract/warnings.js';
import { assets } from './assets.js';
import { type EntryNotes, NOTES_HEADER, NOTES_KEY } from './wire.js';

/** Options of `mcpPage`. */
export interface McpPageOptions {
  /** Under the global prefix. Default: the endpoint's path and `/docs`. */
  path?: string;
  /** The public OAuth client as which the page signs in. By default it registers itself. */
  clientId?: string;
}

/** For the option `page`: a page on which people read and try what the server offers them. */
export function mcpPage(options: McpPageOptions = {}): McpPage {
  is.withErrorPrefix('mcpPage', () =>
    is.checkOptions(options, { path: PATH_RULE, clientId: is.name }),
  );
  return {
    path: options.path,
    extension: notesExtension,
    route: (path, endpoint, auth) => pageRoute(path, endpoint, auth || undefined, options.clientId),
  };
}

const isTool = (entry: Entry): entry is ToolEntry => entry.kind === 'tool';

/** The notes travel in the endpoint's own lists, so a caller gets them only for what it can see. */
function notesExtension(defaultToolsets: readonly string[] | undefined): Extension {
  const withNotes: ViewAdjustment = {
    key: 'page',
    affects: () => true,
    describe(entry, description) {
      const { toolset } = entry.options;
      const notes: EntryNotes = {
        toolset,
        isDefault: isDefault(toolset, defaultToolsets),
        scopes: entry.scopes,
        warnings: isTool(entry) ? toolWarnings(entry).map(([, text]) => text) : [],
      };
      const meta = isObject(description._meta) ? description._meta : {};
      return { ...description, _meta: { ...meta, [NOTES_KEY]: notes } };
    },
  };
  return {
    adjustView: ({ exchange }) => (exchange.headers?.[NOTES_HEADER] ? withNotes : undefined),
  };
}

const PARAMETER = /:\w+/g;

/** Serves the page, which is one document with nothing of the app's in it but public addresses. */
function pageRoute(
  pagePath: string,
  endpoint: string,
  auth: McpAuthOptions | undefined,
  clientId: string | undefined,
): ReturnType<McpPage['route']> {
  const parameters: readonly string[] = pagePath.match(PARAMETER) ?? [];
  const unknown = endpoint.match(PARAMETER)?.find((name) => !parameters.includes(name));
  if (unknown) throw new Error(`mcpPage: "path" needs ${unknown}, as the endpoint's path has it.`);
  const source = pagePath.replace(/\/$/, '').replaceAll('.', '\\.');
  const pattern = new RegExp(`^${source.replaceAll(PARAMETER, '([^/]+)')}/?$`, 'i');
  if (pattern.test(endpoint)) {
    throw new Error(`mcpPage: "path" is that of the endpoint, ${endpoint}. Choose another.`);
  }
  // The page signs in at the first authorization server, as hosts do.
  const issuer = auth?.authorizationServers[0];
  const signInAt = auth && issuer ? [auth.resource, issuer] : [];
  const { script, style } = assets();
  const headers = headersFor(script, style, signInAt);
  return {
    serve({ method }, response, path) {
      const match = (method === 'GET' || method === 'HEAD') && pattern.exec(path);
      if (!match) return false;
      const own = endpoint.replaceAll(
        PARAMETER,
        (name) => match[parameters.indexOf(name) + 1] ?? name,
      );
      response.writeHead(200, headers).end(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>MCP server</title>
<link rel="icon" href="data:,">
<style>${style}</style>
<body data-endpoint="${escapeAttribute(relativeUrl(path, own))}" data-resource="${escapeAttribute(signInAt[0])}" data-client-id="${escapeAttribute(clientId)}">
<noscript>This page needs JavaScript.</noscript>
<script type="module">${script}</script>
`);
      return true;
    },
  };
}

function escapeAttribute(attribute = ''): string {
  return attribute.replaceAll(/[&"<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

/** A relative URL holds behind a proxy that adds a prefix, and can't leave the page's origin. */
function relativeUrl(from: string, to: string): string {
  const depth = from.split('/').length - 2;
  return `./${'../'.repeat(depth)}${to.slice(1)}`;
}

function headersFor(script: string, style: string, signInAt: string[]): OutgoingHttpHeaders {
  const hashOf = (text: string): string => `'sha256-${hash('sha256', text, 'base64')}'`;
  return {
    'Content-Type': 'text/html; charset=utf-8',
    'Content-Security-Policy': [
      "default-src 'none'",
      `script-src ${hashOf(script)}`,
      `style-src ${hashOf(style)}`,
      ["connect-src 'self'", ...new Set(signInAt.map((url) => new URL(url).origin))].join(' '),
      'img-src data:',
      'media-src data:',
      "base-uri 'none'",
      "form-action 'none'",
      "frame-ancestors 'none'",
      "require-trusted-types-for 'script'",
    ].join('; '),
    // This also keeps a page that holds a token out of the browser's back-forward cache.
    'Cache-Control': 'no-store',
    'Cross-Origin-Opener-Policy': 'same-origin',
    'Referrer-Policy': 'same-origin',
    'X-Content-Type-Options': 'nosniff',
    'X-Robots-Tag': 'noindex',
  };
}
