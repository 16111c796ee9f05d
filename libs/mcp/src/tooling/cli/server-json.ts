// The file by which the MCP Registry lists a server.
import { isIP } from 'node:net';
import { isObject, type JsonObject, pick } from '../../core/protocol/json.js';
import { checkerOf } from '../../core/schema/json-schema/checker.js';
import { arrayOrEmpty } from '../../core/schema/json-types.js';
import { isPublicAddress } from '../../outbound/public-address.js';
import type { McpContract } from '../contract/contract.js';

const SCHEMA = 'https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json';
const NAME = /^(?=.{3,200}$)[a-z\d][a-z\d.-]*[a-z\d]\/[a-z\d][\w.-]*[a-z\d]$/i;
/** `latest`, `^1.2.3`, `1 - 2`, `1 || 2` or `1.x`. */
const NOT_ONE_VERSION =
  /^latest$|^\s*[\^~<>=]|\s-\s|\|\||^\s*(v?\d+\.)*(x\.|\*\.|(?<=\.)[x*]\s*(-|$))/i;
const MAX_TEXT = 100;
const ICON_KEYS = ['src', 'mimeType', 'sizes', 'theme'];

type Warn = (text: string) => void;

/** The registry takes the document. `warnings` say what was guessed, cut or left out for that. */
export function serverJsonOf(
  { server }: McpContract,
  { name, url }: { readonly name?: string; readonly url?: string },
): { document: JsonObject; warnings: string[] } {
  if (name !== undefined && !NAME.test(name)) {
    throw new Error('--name must be a reversed domain, a slash and a name: com.example/orders.');
  }
  if (url !== undefined && !(/^https?:\/\//.test(url) && URL.canParse(url))) {
    throw new Error('--url must be an http(s) URL.');
  }
  if (server.version.length > 255) throw new Error('The registry takes no "version" this long.');
  if (NOT_ONE_VERSION.test(server.version)) {
    throw new Error(
      `The registry takes one exact "version", such as 1.2.0, and not ${server.version}.`,
    );
  }
  const warnings: string[] = [];
  const warn: Warn = (text) => warnings.push(`server.json: ${text}`);
  const remote = isHttpsUrl(url) && isPublicHost(url) ? url : undefined;
  if (!remote) warn('It has no "remotes". Give --url with the public https URL of the endpoint.');
  if (!server.description) warn('Its "description" is only the name. Give McpModule one.');
  const websiteUrl = isHttpsUrl(server.websiteUrl) ? server.websiteUrl : undefined;
  if (server.websiteUrl && !websiteUrl)
    warn('"websiteUrl" is left out, since it is no valid https URL.');
  const icons = arrayOrEmpty(server.icons).filter(isObject);
  const takenIcons = icons.filter(isRegistryIcon);
  if (takenIcons.length < icons.length) {
    warn('An icon is left out. The registry takes PNG, JPEG, SVG and WebP, at a short https URL.');
  }
  const document = {
    $schema: SCHEMA,
    name: name ?? nameFor(server.name, remote ?? websiteUrl, warn),
    title: shortened('title', server.title, warn),
    description: shortened('description', server.description || server.name, warn),
    version: server.version,
    websiteUrl,
    icons: takenIcons.length > 0 ? takenIcons.map((icon) => pick(icon, ICON_KEYS)) : undefined,
    remotes: remote && [{ type: 'streamable-http', url: remote }],
  };
  return { document, warnings };
}

function isRegistryIcon({ src, mimeType = 'image/png', sizes }: JsonObject): boolean {
  return (
    isHttpsUrl(src) &&
    src.length <= 255 &&
    /^image\/(png|jpe?g|svg\+xml|webp)$/.test(String(mimeType)) &&
    arrayOrEmpty(sizes).every((size) => /^(\d+x\d+|any)$/.test(String(size)))
  );
}

/** The registry lets a publisher use the reverse of a domain that they own. */
function nameFor(serverName: string, url: string | undefined, warn: Warn): string {
  if (NAME.test(serverName)) return serverName;
  const host = url ? new URL(url).hostname : 'localhost';
  const domain = host.split('.').reverse().join('.').replaceAll('_', '-');
  const name = `${namePart(domain, 'localhost')}/${namePart(serverName, 'server')}`;
  warn(`Its name is a guess: ${name}. Give --name, in a namespace that you own.`);
  return name;
}

/** Each half of a name has two characters or more, and a letter or digit at both ends. */
function namePart(text: string, fallback: string): string {
  const allowed = text.replaceAll(/[^\w.-]+/g, '-').slice(0, 99);
  return /[a-z\d].*[a-z\d]/i.exec(allowed)?.[0] ?? fallback;
}

function shortened(member: string, text: unknown, warn: Warn): string | undefined {
  if (typeof text !== 'string' || text.trim() === '') return undefined;
  // JSON Schema counts a length in code points.
  const characters = Array.from(text);
  if (characters.length <= MAX_TEXT) return text;
  warn(`Its "${member}" is cut to the ${MAX_TEXT} characters that the registry takes.`);
  return `${characters.slice(0, MAX_TEXT - 1).join('')}…`;
}

/** The schema's format "uri" is stricter than `URL`, which lets a stray "%" or "[" through. */
function isHttpsUrl(value: unknown): value is string {
  const problems = checkerOf({ type: 'string', format: 'uri', pattern: "^https://[^']+$" })(value);
  return problems.length === 0 && URL.canParse(String(value));
}

function isPublicHost(url: string): boolean {
  const host = new URL(url).hostname.replace(/^\[(.*)\]$/, '$1');
  return isIP(host) ? isPublicAddress(host) : !/(^|\.)localhost\.?$/.test(host);
}
