import type { Limits } from '../../call/limits.js';
import type { McpListKind } from '../../catalog/catalog.js';
import { invalidParams } from '../../protocol/errors.js';
import { isObject, isStringArray, type JsonObject } from '../../protocol/json.js';
import { checkSubscriptions } from '../open-stream.js';

/** Room for the reserved keys, a trace context and whatever a guard reads there. */
const KEPT_META_CHARS = 4096;

const LIST_FLAGS = [
  ['toolsListChanged', 'tools'],
  ['promptsListChanged', 'prompts'],
  ['resourcesListChanged', 'resources'],
] as const;

/** What a `subscriptions/listen` stream carries. */
export interface ListenFilter {
  readonly lists: readonly McpListKind[];
  /** For each field that names subjects, such as `resourceSubscriptions`, its URIs or ids. */
  readonly subjects: ReadonlyMap<string, readonly string[]>;
}

/** `fields` are those that name subjects. */
export function readFilter(
  sent: JsonObject,
  fields: readonly string[],
  limits: Limits,
): ListenFilter {
  const lists = LIST_FLAGS.flatMap(([flag, kind]) => {
    const value = sent[flag] ?? false;
    if (typeof value !== 'boolean') throw invalidParams(`"${flag}" must be true or false.`);
    return value ? kind : [];
  });
  const subjects = fields.map((field): [string, string[]] => {
    const values = sent[field] ?? [];
    if (!isStringArray(values)) throw invalidParams(`"${field}" must be a list of strings.`);
    checkSubscriptions(values, limits);
    return [field, [...new Set(values)]];
  });
  return { lists, subjects: new Map(subjects) };
}

/** A copy of the filter as it is sent, with no empty fields. */
export function filterJson({ lists, subjects }: ListenFilter): JsonObject {
  const json: JsonObject = {};
  for (const [flag, kind] of LIST_FLAGS) if (lists.includes(kind)) json[flag] = true;
  for (const [field, values] of subjects) if (values.length > 0) json[field] = [...values];
  return json;
}

/** Keeps only what `chosen`, which the app gave in the form of `filterJson`, has too. */
export function narrowFilter({ lists, subjects }: ListenFilter, chosen: JsonObject): ListenFilter {
  const narrowed = [...subjects].map(([field, values]): [string, string[]] => {
    const kept = new Set(isStringArray(chosen[field]) ? chosen[field] : []);
    return [field, values.filter((value) => kept.has(value))];
  });
  return {
    lists: LIST_FLAGS.flatMap(([flag, kind]) => (lists.includes(kind) && chosen[flag] ? kind : [])),
    subjects: new Map(narrowed),
  };
}

/**
 * Deletes what an open stream does not need of its request. It does so in place, because the
 * framework's request holds the same objects for as long as the stream is open.
 */
export function trimListenParams(params: JsonObject, fields: readonly string[]): void {
  const { notifications, _meta } = params;
  keepOnly(params, (name) => name === 'notifications' || name === '_meta');
  if (isObject(notifications)) {
    keepOnly(notifications, (name) => fields.includes(name) || notifications[name] === true);
  }
  if (!isObject(_meta)) return;
  let room = KEPT_META_CHARS;
  keepOnly(_meta, (name) => {
    const size = name.length + charsOf(_meta[name]);
    if (size <= room) room -= size;
    // The call has copies of what is under the reserved keys, so those stay, and are counted.
    else return name.startsWith('io.modelcontextprotocol/');
    return true;
  });
}

/** About the length of a value as JSON, which for megabytes of padding is too costly to write. */
function charsOf(value: unknown): number {
  if (typeof value !== 'object' || value === null) return String(value).length + 2;
  let chars = 2;
  if (Array.isArray(value)) for (const item of value) chars += charsOf(item);
  else for (const [name, item] of Object.entries(value)) chars += name.length + 2 + charsOf(item);
  return chars;
}

function keepOnly(object: JsonObject, isKept: (name: string) => boolean): void {
  for (const name of Object.keys(object)) if (!isKept(name)) delete object[name];
}
