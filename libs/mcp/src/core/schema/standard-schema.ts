import { isObject, type JsonObject, type MaybePromise } from '../protocol/json.js';
import { messageOf } from '../protocol/rules.js';
import { arrayOrEmpty } from './json-types.js';
import { MAX_PROBLEMS, pathTo } from './problems.js';
import { zodInputJson } from './zod-input.js';
import type { Problem, StandardSchema, Verdict } from './schema.js';

export function isStandardSchema(value: unknown): value is StandardSchema {
  // An ArkType schema is a function.
  return (isObject(value) || typeof value === 'function') && '~standard' in value;
}

/**
 * Asks the library for its JSON Schema, through the Standard JSON Schema interface. A part of a Zod
 * input that has none is an error, unless there is an `onGap` to tell. Then that part stays open.
 */
export function standardJson(
  schema: StandardSchema,
  side: 'input' | 'output',
  onGap?: (part: string) => void,
): JsonObject {
  const standard = schema['~standard'];
  const converter = 'jsonSchema' in standard ? standard.jsonSchema : undefined;
  if (!isObject(converter) || typeof converter[side] !== 'function') {
    const remedy =
      standard.vendor === 'valibot'
        ? 'Wrap it in toStandardJsonSchema() of @valibot/to-json-schema.'
        : 'Use a version that implements Standard JSON Schema, such as "zod" 4.2 or later (not "zod/mini").';
    throw new Error(`This ${standard.vendor} schema cannot give its JSON Schema. ${remedy}`);
  }
  try {
    const json: unknown = converter[side]({ target: 'draft-2020-12' });
    if (isObject(json)) return json;
    throw new Error('its converter gave no object');
  } catch (cause) {
    if (standard.vendor === 'zod' && side === 'input' && typeof converter.input === 'function') {
      const loose = zodInputJson(converter.input);
      if (loose && (loose.unknown.length === 0 || onGap)) {
        for (const part of loose.unknown) onGap?.(part);
        return loose.json;
      }
    }
    throw new Error(
      `This ${standard.vendor} schema has no JSON Schema for its ${side} (${messageOf(cause)}). Describe the JSON that is sent, such as an ISO string for a date.`,
      { cause },
    );
  }
}

export function standardValidator(
  schema: StandardSchema,
): (value: unknown) => MaybePromise<Verdict<unknown>> {
  const standard = schema['~standard'];
  return (value) => {
    const result = standard.validate(value);
    return result instanceof Promise ? result.then(toVerdict) : toVerdict(result);
  };
}

/** What a schema makes of a value, or `undefined` if it refuses the value or answers later. */
export function standardReader(schema: StandardSchema): (value: unknown) => unknown {
  const validate = standardValidator(schema);
  return (value) => {
    const verdict = validate(value);
    if (verdict instanceof Promise) return void verdict.catch(() => {});
    return verdict.ok ? verdict.value : undefined;
  };
}

function toVerdict(result: unknown): Verdict<unknown> {
  // ArkType's failure is an array that has `issues`.
  if (typeof result === 'object' && result !== null) {
    if ('issues' in result && result.issues) {
      const issues = Array.from(arrayOrEmpty(result.issues)).slice(0, MAX_PROBLEMS);
      return { ok: false, problems: issues.filter(isObject).map(toProblem) };
    }
    if ('value' in result) return { ok: true, value: result.value };
  }
  throw new Error('A Standard Schema gave neither a value nor issues.');
}

function toProblem(issue: JsonObject): Problem {
  let path = '';
  for (const segment of arrayOrEmpty(issue.path)) {
    const key = isObject(segment) ? segment.key : segment;
    path = pathTo(path, typeof key === 'number' ? key : String(key));
  }
  return { path, message: String(issue.message) };
}
