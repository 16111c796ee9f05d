import type { RawValue } from './matchers.js';
import type { Variable } from './syntax.js';

type VariableValue = string | string[];

/** A list, or the pairs of a query, for each variable that has `*`, and a string for any other. */
export type UriVariables = Record<string, VariableValue | Record<string, VariableValue>>;

/** Decodes what a scan found. Gives nothing if a value is too long or contradicts another. */
export function decodeValues(rawValues: readonly RawValue[]): UriVariables | undefined {
  const byVariable = new Map<Variable, VariableValue>();
  const maps = new Map<string, Map<string, VariableValue>>();
  for (const [variable, text, key] of rawValues) {
    const value = decode(variable, text);
    if (key !== undefined) {
      const pairs = maps.get(variable.name) ?? new Map<string, VariableValue>();
      maps.set(variable.name, addPair(pairs, decode(variable, key), value));
      continue;
    }
    const list = byVariable.get(variable);
    if (Array.isArray(list)) list.push(value);
    else byVariable.set(variable, variable.explode ? [value] : value);
  }

  // A name may appear in several places, as in `{term:1}/{term}`. The longest value counts.
  const values = new Map<string, VariableValue>();
  for (const [{ name }, value] of byVariable) {
    const known = values.get(name);
    if (known === undefined || String(value).length > String(known).length) values.set(name, value);
  }
  for (const [{ name, maxLength }, value] of byVariable) {
    if (prefixOf(String(values.get(name)), maxLength) !== String(value)) return undefined;
  }

  const objects = [...maps].map(([name, pairs]) => [name, toObject(pairs)] as const);
  return toObject(new Map<string, UriVariables[string]>([...objects, ...values]));
}

/** A key that comes again makes a list. */
function addPair(pairs: Map<string, VariableValue>, key: string, value: string): typeof pairs {
  const earlier = pairs.get(key);
  if (Array.isArray(earlier)) earlier.push(value);
  else pairs.set(key, earlier === undefined ? value : [earlier, value]);
  return pairs;
}

// `__proto__` is dropped, because code that copies the result by assignment would otherwise change
// a prototype.
function toObject<Value>(members: Map<string, Value>): Record<string, Value> {
  members.delete('__proto__');
  return Object.fromEntries(members);
}

function decode({ name }: Variable, text: string): string {
  try {
    return text.includes('%') ? decodeURIComponent(text) : text;
  } catch {
    throw new URIError(`The value of "${name}" has a broken percent escape.`);
  }
}

/** RFC 6570 counts code points, and each is at most two code units. */
function prefixOf(text: string, length: number | undefined): string {
  if (length === undefined) return text;
  return Array.from(text.slice(0, 2 * length))
    .slice(0, length)
    .join('');
}
