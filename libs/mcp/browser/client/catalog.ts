import { isStringArray, type JsonObject } from '../../src/core/protocol/json.js';
import { type EntryNotes, NOTES_KEY } from '../../src/tooling/page/wire.js';
import { objectOf, textOf } from '../text.js';
import { type About, type Endpoint, ServerError } from './endpoint.js';

export const KINDS = ['tool', 'resource', 'prompt', 'skill', 'event'] as const;
export type Kind = (typeof KINDS)[number];

interface List {
  readonly kind: Kind;
  readonly method: string;
  readonly field: string;
}

const LISTS: readonly List[] = [
  { kind: 'tool', method: 'tools/list', field: 'tools' },
  { kind: 'resource', method: 'resources/list', field: 'resources' },
  { kind: 'resource', method: 'resources/templates/list', field: 'resourceTemplates' },
  { kind: 'prompt', method: 'prompts/list', field: 'prompts' },
  { kind: 'skill', method: 'skills/list', field: 'skills' },
  { kind: 'event', method: 'events/list', field: 'events' },
];

export interface Entry extends EntryNotes {
  readonly kind: Kind;
  /** Its name, URI or template. */
  readonly key: string;
  readonly description: string;
  /** What any other client's list says of it. */
  readonly listed: JsonObject;
  readonly bytes: number;
  /** A tool that only an app's view may call, and that a host keeps from its model. */
  readonly isAppOnly: boolean;
}

/** All that the endpoint shows to one caller. */
export interface Catalog {
  readonly about: About;
  readonly entries: readonly Entry[];
  /** The lists that the server answered with an error, as when a template's `list` throws. */
  readonly failures: readonly { readonly method: string; readonly message: string }[];
}

export async function loadCatalog(endpoint: Endpoint): Promise<Catalog> {
  const about = await endpoint.discover();
  const client = await endpoint.client();
  const { extensions, ...core } = about.capabilities;
  const offers = (kind: Kind): boolean =>
    `${kind}s` in core || `io.modelcontextprotocol/${kind}s` in objectOf(extensions);
  const entries: Entry[] = [];
  const failures = [];
  for (const { kind, method, field } of LISTS.filter((list) => offers(list.kind))) {
    try {
      const listed = await client.list<JsonObject, string>(method, field);
      for (const each of listed) entries.push(entryOf(kind, each));
    } catch (error) {
      if (!(error instanceof ServerError) || error.status === 401) throw error;
      failures.push({ method, message: error.message });
    }
  }
  for (const { kind, key, listed } of entries) {
    endpoint.schemas.set(`${kind}/${key}`, objectOf(listed.inputSchema));
  }
  return { about, entries, failures };
}

function entryOf(kind: Kind, { _meta, ...members }: JsonObject): Entry {
  const { [NOTES_KEY]: notes, ...meta } = objectOf(_meta);
  const { toolset, isDefault, scopes, warnings } = objectOf(notes);
  const listed = Object.keys(meta).length > 0 ? { ...members, _meta: meta } : members;
  const { visibility } = objectOf(meta.ui);
  return {
    kind,
    isAppOnly: isStringArray(visibility) && !visibility.includes('model'),
    key: textOf(members.uriTemplate ?? members.uri ?? members.name),
    description: textOf(members.description ?? objectOf(members.frontmatter).description),
    listed,
    bytes: new TextEncoder().encode(JSON.stringify(listed)).length,
    toolset: textOf(toolset) || undefined,
    isDefault: isDefault !== false,
    scopes: isStringArray(scopes) ? scopes : [],
    warnings: isStringArray(warnings) ? warnings : [],
  };
}
