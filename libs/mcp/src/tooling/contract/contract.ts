import { isObject, isStringArray, type JsonObject } from '../../core/protocol/json.js';

export const CONTRACT_VERSION = 1;

/** An entry as a list gives it to clients, with what decides who gets it. */
export interface McpContractEntry extends JsonObject {
  readonly scopes?: readonly string[];
  readonly toolset?: string;
  readonly aliases?: readonly string[];
  /** It has a `visible` rule, so some callers don't get it. */
  readonly hidden?: true;
}

/** All that a server promises to its clients. It is plain JSON. */
export interface McpContract {
  /** The version of this format. */
  readonly contract: 1;
  readonly server: JsonObject & { readonly name: string; readonly version: string };
  readonly tools: readonly McpContractEntry[];
  readonly resources: readonly McpContractEntry[];
  readonly resourceTemplates: readonly McpContractEntry[];
  readonly prompts: readonly McpContractEntry[];
  readonly skills: readonly McpContractEntry[];
  readonly events: readonly McpContractEntry[];
}

/** The lists of a contract. `key` is the member by which a client asks for an entry. */
export const SECTIONS = [
  { field: 'tools', noun: 'tool', key: 'name' },
  { field: 'resources', noun: 'resource', key: 'uri' },
  { field: 'resourceTemplates', noun: 'resource template', key: 'uriTemplate' },
  { field: 'prompts', noun: 'prompt', key: 'name' },
  { field: 'skills', noun: 'skill', key: 'uri' },
  { field: 'events', noun: 'event', key: 'name' },
] as const;

/** A contract usually comes from a file, which may have been edited or badly merged. */
export function assertContract(value: unknown): asserts value is McpContract {
  if (!isObject(value) || typeof value.contract !== 'number') {
    throw new Error('it is not a contract. Write one with "nest-mcp-server describe".');
  }
  if (value.contract !== CONTRACT_VERSION) {
    throw new Error(`it is a contract of format ${value.contract}. Update nest-mcp-server.`);
  }
  const { server } = value;
  if (!isObject(server) || typeof server.name !== 'string' || typeof server.version !== 'string') {
    throw new Error('its "server" needs a "name" and a "version".');
  }
  for (const { field, noun, key } of SECTIONS) checkSection(value[field], field, noun, key);
}

function checkSection(entries: unknown, field: string, noun: string, key: string): void {
  if (!Array.isArray(entries)) throw new Error(`its "${field}" must be a list.`);
  const seen = new Set<string>();
  for (const [index, entry] of entries.entries()) {
    const name: unknown = isObject(entry) && entry[key];
    if (typeof name !== 'string') throw new Error(`its ${field}[${index}] has no "${key}".`);
    if (seen.has(name)) throw new Error(`it has the ${noun} ${JSON.stringify(name)} twice.`);
    seen.add(name);
    const wrong = ['scopes', 'aliases'].find((list) => !isStringArray(entry[list] ?? []));
    if (wrong) throw new Error(`its ${field}[${index}].${wrong} must be a list of strings.`);
  }
}
