/** A JSON object whose values have not been looked at yet. */
export type JsonObject = Record<string, unknown>;

export type MaybePromise<T> = T | Promise<T>;

/** `instanceof Promise` would miss an ORM's own promise. */
export function isThenable<T>(value: MaybePromise<T>): value is Promise<T> {
  return isObject(value) && typeof value.then === 'function';
}

/** Like `then`, but goes on at once with a value that is no promise. */
export function andThen<T, R>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<R>,
): MaybePromise<R> {
  return isThenable(value) ? Promise.resolve(value).then(next) : next(value);
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function isStringArray(value: unknown): value is string[] {
  return Array.isArray(value) && value.every((item) => typeof item === 'string');
}

/** Copies the members of `source` that `keys` names and that have a value. */
export function pick(source: JsonObject, keys: readonly string[]): JsonObject {
  const present = keys.filter((key) => source[key] !== undefined);
  return Object.fromEntries(present.map((key) => [key, source[key]]));
}

/** The same text for equal values, whatever the order of their keys. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(withSortedKeys(value));
}

/** A replacer would do the same, in up to three times as long. */
function withSortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!isObject(value)) return value;
  if (typeof value.toJSON === 'function') return withSortedKeys(value.toJSON());
  const sorted: JsonObject = Object.hasOwn(value, '__proto__') ? Object.create(null) : {};
  for (const key of Object.keys(value).sort()) sorted[key] = withSortedKeys(value[key]);
  return sorted;
}

/** A client's text, cut short and escaped, for a message or a log line. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}…` : text);
}

/**
 * Replaces each half of a surrogate pair in what `JSON.stringify` gave with U+FFFD, because strict
 * parsers refuse the whole text for one. `JSON.stringify` escapes no other surrogate.
 */
export function wellFormed(json: string): string {
  // JSON inside a string is full of backslashes, which a long pattern skips four times as fast.
  if (!json.includes('\\') || !/\\ud[89a-f][\da-f][\da-f]/.test(json)) return json;
  // An escaped backslash is matched too, so that the text after it is not taken for an escape.
  return json.replace(/\\(?:\\|ud[89a-f][\da-f]{2})/g, (escape) =>
    escape === '\\\\' ? escape : '\ufffd',
  );
}
