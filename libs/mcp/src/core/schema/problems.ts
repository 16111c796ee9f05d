import { isObject } from '../protocol/json.js';
import type { Problem, Verdict } from './schema.js';

/**
 * Validation stops at this many problems, because a few megabytes of `{}` could otherwise yield
 * gigabytes of them.
 */
export const MAX_PROBLEMS = 10_000;

/**
 * Whether `root` has many values or a long text. Smaller arguments are cheap to check in full, so
 * the model hears of every problem.
 */
export function isLarge(root: unknown, maxValues = 1_000, maxLength = 1_000): boolean {
  const values = [root];
  for (const value of values) {
    if (typeof value === 'string' && value.length > maxLength) return true;
    if (Array.isArray(value)) {
      if (values.length + value.length > maxValues) return true;
      values.push(...value);
    } else if (isObject(value)) {
      for (const key in value) if (values.push(value[key]) > maxValues) return true;
    }
  }
  return false;
}

export function pathTo(parent: string, key: string | number): string {
  if (typeof key === 'number') return `${parent}[${key}]`;
  return parent === '' ? key : `${parent}.${key}`;
}

export function verdictOf<T>(value: T, problems: readonly Problem[]): Verdict<T> {
  return problems.length === 0 ? { ok: true, value } : { ok: false, problems };
}

/** Gives a line for each of the first `max` problems, and a last one that counts the rest. */
export function listProblems(problems: readonly Problem[], max: number): string {
  const lines = problems
    .slice(0, max)
    .map(({ path, message }) => (path ? `${path}: ${message}` : message));
  const unlisted = problems.length - lines.length;
  const isPartial = problems.length >= MAX_PROBLEMS || problems.some((each) => each.endsSearch);
  if (unlisted > 0)
    lines.push(`and ${isPartial ? 'at least ' : ''}${unlisted} more (limits.problems)`);
  else if (isPartial) lines.push('and perhaps more: checking stopped early');
  return lines.map((line) => `- ${line}`).join('\n');
}

/** Puts JSON types into words, such as `a string or null`. */
export function inWords(types: readonly string[]): string {
  return types
    .map((type) => (type === 'null' ? type : `${/^[aeiou]/.test(type) ? 'an' : 'a'} ${type}`))
    .join(' or ');
}

export function mustBeOneOf(values: readonly unknown[]): string {
  const listed = values.map((value) => JSON.stringify(value)).join(', ');
  return values.length === 1 ? `must be ${listed}` : `must be one of ${listed}`;
}
