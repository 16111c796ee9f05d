import { LRUCache } from 'lru-cache';
import type { JsonObject } from '../protocol/json.js';

/** Remembers what `compute` gives for a key, for as long as the key lives. */
export function memoize<Key extends object, Value extends object | string>(
  compute: (key: Key) => Value,
): (key: Key) => Value {
  const known = new WeakMap<Key, Value>();
  return (key) => {
    let value = known.get(key);
    if (value === undefined) known.set(key, (value = compute(key)));
    return value;
  };
}

const MAX_TEXTS = 256;

/**
 * Remembers what `compute` gives for the most recently used schemas. The key is the schema's text
 * and `compute` gets a copy, because an app may build a schema anew for each call, or change one
 * that it has used.
 */
export function memoizeByText<Value extends object>(
  compute: (json: JsonObject) => Value,
): (json: JsonObject) => Value {
  const recent = new LRUCache<string, Value>({
    max: MAX_TEXTS,
    memoMethod: (text) => compute(JSON.parse(text)),
  });
  return (json) => recent.memo(JSON.stringify(json));
}
