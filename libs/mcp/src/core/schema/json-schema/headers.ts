import type { JsonObject } from '../../protocol/json.js';
import type { HeaderParam } from '../schema.js';
import { partsOf, pointerTo, type SchemaPart } from './subschemas.js';

export const HEADER_KEYWORD = 'x-mcp-header';

const TOKEN = /^[!#$%&'*+.^_`|~0-9A-Za-z-]+$/;
const HEADER_TYPES: readonly unknown[] = ['string', 'integer', 'boolean'];

/**
 * Finds the arguments that go into headers. Throws on an invalid header declaration, because
 * clients would drop the whole tool for it.
 */
export function headersOf(root: JsonObject): HeaderParam[] {
  const headers = new Map<string, HeaderParam>();
  for (const part of partsOf(root)) {
    if (part.schema[HEADER_KEYWORD] === undefined) continue;
    const header = toHeader(part);
    const duplicate = headers.get(header.name.toLowerCase());
    if (duplicate) {
      throw new Error(
        `"${duplicate.path.join('.')}" and "${header.path.join('.')}" have the same ${HEADER_KEYWORD}, "${header.name}" (letter case makes no difference). Rename one.`,
      );
    }
    headers.set(header.name.toLowerCase(), header);
  }
  return [...headers.values()];
}

function toHeader({ schema, location }: SchemaPart): HeaderParam {
  const name = schema[HEADER_KEYWORD];
  const fault = (text: string): Error =>
    new Error(`The ${HEADER_KEYWORD} ${JSON.stringify(name)} at ${pointerTo(location)} ${text}`);
  if (typeof name !== 'string' || !TOKEN.test(name)) {
    throw fault('is no HTTP header name. Use letters, digits and hyphens.');
  }
  if (location.length === 0 || location.some((key, at) => at % 2 === 0 && key !== 'properties')) {
    throw fault(
      'must be on a property that is reached through "properties" alone: not in an array, a union, a condition or a "$ref".',
    );
  }
  if (!HEADER_TYPES.includes(schema.type)) {
    throw fault('must be on a property whose "type" is "string", "integer" or "boolean".');
  }
  return { name, path: location.filter((_, at) => at % 2 === 1) };
}
