import { isObject, isStringArray, type JsonObject } from './json.js';

/** What an option's value must be. Types catch most of this, but not values from the environment. */
export interface OptionRule {
  readonly expected: string;
  readonly test: (value: unknown) => boolean;
  readonly required?: boolean;
  readonly fields?: Readonly<Record<string, OptionRule>>;
}

/** A rule for every option, so that a new one can't go unchecked. */
export type OptionRules<Options> = { readonly [Key in keyof Options]-?: OptionRule };

const SCOPE = /^[\x21\x23-\x5b\x5d-\x7e]+$/;

export const rule = (expected: string, test: OptionRule['test']): OptionRule => ({
  expected,
  test,
});
export const required = (base: OptionRule): OptionRule => ({ ...base, required: true });
export const oneOf = (...values: unknown[]): OptionRule =>
  rule(values.map((value) => JSON.stringify(value)).join(' or '), (value) =>
    values.includes(value),
  );
export const matching = (expected: string, pattern: RegExp): OptionRule =>
  rule(expected, (value) => typeof value === 'string' && pattern.test(value));
export const listOf = (item: OptionRule): OptionRule =>
  rule(`a list, each ${item.expected}`, (value) => Array.isArray(value) && value.every(item.test));
export const recordOf = (item: OptionRule): OptionRule =>
  rule(
    `an object, each value ${item.expected}`,
    (value) => isObject(value) && Object.values(value).every(item.test),
  );
export const either = (a: OptionRule, b: OptionRule): OptionRule => ({
  ...rule(`${a.expected}, or ${b.expected}`, (value) => a.test(value) || b.test(value)),
  fields: b.fields,
});
export const shape = <Options>(fields: OptionRules<Options>): OptionRule => ({ ...object, fields });
/** Like `shape`, for where a verdict on the whole is needed, as in a list. */
export const fitting = <Value>(expected: string, fields: OptionRules<Value>): OptionRule =>
  rule(expected, (value) => isObject(value) && problemIn(value, fields, '') === undefined);
export const integerFrom = (min: number): OptionRule =>
  rule(
    `a whole number from ${min}`,
    (value) => Number.isSafeInteger(value) && Number(value) >= min,
  );

export const text = rule('a string', (value) => typeof value === 'string');
export const name = rule('a string that is not empty', (value) => text.test(value) && value !== '');
export const flag = oneOf(true, false);
export const callback = rule('a function', (value) => typeof value === 'function');
export const object = rule('an object', isObject);
export const scopes = rule(
  'a list of scopes, without spaces or quotes',
  (value) => isStringArray(value) && value.every((scope) => SCOPE.test(scope)),
);

/** Throws for the first option that is unknown, missing or wrong. Never repeats a value. */
export function checkOptions(options: unknown, rules: Readonly<Record<string, OptionRule>>): void {
  const fault = isObject(options)
    ? problemIn(options, rules, '')
    : 'the options must be an object.';
  if (fault) throw new Error(fault);
}

function problemIn(
  options: JsonObject,
  rules: Readonly<Record<string, OptionRule>>,
  prefix: string,
): string | undefined {
  const unknown = Object.keys(options).find((key) => !Object.hasOwn(rules, key));
  if (unknown !== undefined) {
    return `"${prefix}${unknown}" is not an option. Use one of: ${Object.keys(rules).join(', ')}.`;
  }
  for (const key of Object.keys(rules)) {
    const value = options[key];
    const check = rules[key];
    if (!check || (value === undefined && !check.required)) continue;
    if (!check.test(value)) return `"${prefix}${key}" must be ${check.expected}.`;
    const fault =
      check.fields && isObject(value) && problemIn(value, check.fields, `${prefix}${key}.`);
    if (fault) return fault;
  }
  return undefined;
}

/** Throws if the app's own implementation of the interface `type` lacks any of these methods. */
export function checkMethods<T extends object>(
  implementation: T,
  type: string,
  methods: readonly (keyof T & string)[],
): void {
  const missing = methods.filter((method) => typeof implementation[method] !== 'function');
  if (missing.length === 0) return;
  throw new Error(`the app's ${type} lacks methods. Implement: ${missing.join(', ')}.`);
}

/** Runs a step of the boot, and puts `prefix` in front of what it throws. */
export function withErrorPrefix<T>(prefix: string, step: () => T): T {
  try {
    return step();
  } catch (error) {
    throw new Error(`${prefix}: ${messageOf(error)}`, { cause: error });
  }
}

export function orUndefined<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch {
    return undefined;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
