import { andThen, isObject, type JsonObject, type MaybePromise } from '../protocol/json.js';
import { messageOf } from '../protocol/rules.js';
import { arrayOrEmpty } from './json-types.js';
import { MAX_PROBLEMS, pathTo } from './problems.js';
import type { Problem, StandardSchema, Verdict } from './schema.js';

/** The types for which Zod has no JSON Schema. */
const NOT_JSON = /^(bigint|symbol|undefined|void|date|map|set|transform|nan|custom|function)$/;

interface ZodPart {
  readonly zodSchema: StandardSchema;
  readonly jsonSchema: JsonObject;
}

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
  const { vendor } = schema['~standard'];
  const convert = converterOf(schema, side);
  try {
    return convert();
  } catch (cause) {
    const parts: JsonObject[] = [];
    const json =
      side === 'input' && looseZodInput(schema, ({ zodSchema }) => parts.push(defOf(zodSchema)));
    const notJson = parts.filter(({ type }) => NOT_JSON.test(String(type)));
    // `z.coerce.date()` takes a string, and is published as one.
    const gaps = notJson.filter(({ type, coerce }) => type !== 'date' || coerce !== true);
    if (json && notJson.length > 0 && (gaps.length === 0 || onGap)) {
      for (const { type } of gaps) onGap?.(`z.${String(type)}()`);
      return json;
    }
    throw new Error(
      `This ${vendor} schema has no JSON Schema for its ${side} (${messageOf(cause)}). Describe the JSON that is sent, such as an ISO string for a date.`,
      { cause },
    );
  }
}

/** Converts a Zod input whatever its parts are, and shows each part to `onPart`. */
export function looseZodInput(
  schema: StandardSchema,
  onPart: (part: ZodPart) => void,
): JsonObject | undefined {
  if (schema['~standard'].vendor !== 'zod') return undefined;
  const override = (part: ZodPart): void => {
    if (defOf(part.zodSchema).type === 'date') {
      Object.assign(part.jsonSchema, { type: 'string', format: 'date-time' });
    }
    onPart(part);
  };
  try {
    return converterOf(schema, 'input')({ libraryOptions: { unrepresentable: 'any', override } });
  } catch {
    // The strict conversion fails too, and its error is the one that is reported.
    return undefined;
  }
}

/** The definition of a Zod schema or check. */
export function defOf(part: unknown): JsonObject {
  const def = isObject(part) && isObject(part._zod) && part._zod.def;
  return isObject(def) ? def : {};
}

function converterOf(
  schema: StandardSchema,
  side: 'input' | 'output',
): (options?: object) => JsonObject {
  const standard = schema['~standard'];
  const converters = 'jsonSchema' in standard && standard.jsonSchema;
  const convert = isObject(converters) && converters[side];
  if (typeof convert !== 'function') {
    const remedy =
      standard.vendor === 'valibot'
        ? 'Wrap it in toStandardJsonSchema() of @valibot/to-json-schema.'
        : 'Use a version that implements Standard JSON Schema, such as "zod" 4.2 or later (not "zod/mini").';
    throw new Error(`This ${standard.vendor} schema cannot give its JSON Schema. ${remedy}`);
  }
  return (options) => {
    const json: unknown = convert.call(converters, { target: 'draft-2020-12', ...options });
    if (isObject(json)) return json;
    throw new Error('its converter gave no object');
  };
}

export function standardValidator(
  schema: StandardSchema,
): (value: unknown) => MaybePromise<Verdict<unknown>> {
  const standard = schema['~standard'];
  return (value) => andThen(standard.validate(value), toVerdict);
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
