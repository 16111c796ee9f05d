import { isObject } from '../protocol/json.js';
import type { ToolEntry } from './tool-entry.js';

const ROUTE = String.raw`(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|SEARCH|ALL) /\S*`;

/** An undescribed route's tool gets `GET /users` or `Users: find all (GET /users)`. */
const GENERATED = new RegExp(String.raw`^(${ROUTE}|[\p{L}\p{N}: ]+ \(${ROUTE}\))$`, 'u');

export function descriptionOf({ key, options }: ToolEntry): 'missing' | 'generated' | 'written' {
  const text = options.description?.trim();
  if (!text) return 'missing';
  // An undescribed resolver's tool gets its name in words.
  const isName = text.toLowerCase().replaceAll(/:? /g, '_') === key;
  return isName || GENERATED.test(text) ? 'generated' : 'written';
}

export function undescribedArguments({ input }: ToolEntry): string[] {
  const properties = input?.json.properties;
  return Object.entries(isObject(properties) ? properties : {}).flatMap(([name, schema]) =>
    isObject(schema) && schema.description ? [] : name,
  );
}
