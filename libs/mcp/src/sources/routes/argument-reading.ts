// Where a route's tool reads its arguments in another way than a provider's does.
import { isObject, type JsonObject, quote } from '../../core/protocol/json.js';
import { statedTypes } from '../../core/schema/json-types.js';
import { pathTo } from '../../core/schema/problems.js';
import type { Argument } from './argument-collector.js';

const MAX_NAMED = 20;

/**
 * Takes a number or a boolean for a string that goes into the URL. Also drops `null` for a value of
 * unknown type, as for any other that is not declared nullable.
 */
export function adjusted(list: readonly Argument[], converted: JsonObject): JsonObject {
  const args = { ...converted };
  for (const { name, place, schema = { type: 'string' }, dropsNull } of list) {
    if (!Object.hasOwn(args, name)) continue;
    if (args[name] === null && dropsNull) delete args[name];
    else if (place !== 'body') args[name] = asUrlText(args[name], schema);
  }
  return args;
}

function asUrlText(value: unknown, schema: unknown): unknown {
  if (!isObject(schema)) return value;
  if (Array.isArray(value)) return value.map((item) => asUrlText(item, schema.items));
  const isText = statedTypes(schema)?.every((type) => type === 'string' || type === 'null');
  // A larger number has lost digits on its way here, and would name another record.
  const isExact = typeof value === 'number' && Math.abs(value) <= Number.MAX_SAFE_INTEGER;
  return isText && (isExact || typeof value === 'boolean') ? String(value) : value;
}

/** Says which fields of the body a write has not touched, though the caller gave them a value. */
export function remarkOnUnsent(
  list: readonly Argument[],
  sent: JsonObject,
  args: JsonObject,
): string | undefined {
  const paths = list
    .filter(({ name, place }) => place === 'body' && Object.hasOwn(sent, name))
    .flatMap(({ name }) => unsentIn(sent[name], args[name], name));
  if (paths.length === 0) return undefined;
  const more = paths.length > MAX_NAMED ? ` and ${paths.length - MAX_NAMED} more` : '';
  const named = paths.slice(0, MAX_NAMED).map(quote).join(', ');
  return `Left unchanged: ${named}${more}. This tool reads null or "" there as "not given", and cannot clear such a field.`;
}

function unsentIn(sent: unknown, kept: unknown, path: string): string[] {
  if (kept === undefined) return sent === null || sent === '' ? [path] : [];
  if (Array.isArray(sent) && Array.isArray(kept)) {
    return sent.flatMap((item, at) => unsentIn(item, kept[at], pathTo(path, at)));
  }
  if (!isObject(sent) || !isObject(kept)) return [];
  return Object.keys(sent).flatMap((key) => unsentIn(sent[key], kept[key], pathTo(path, key)));
}
