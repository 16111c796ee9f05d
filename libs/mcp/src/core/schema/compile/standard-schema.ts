import { andThen, isObject, type JsonObject, type MaybePromise } from '../../protocol/json.js';
import { messageOf, orUndefined } from '../../protocol/rules.js';
import type { Direction, Problem, StandardSchema, Verdict } from '../schema.js';
import { withoutScopes } from '../json-schema/references.js';
import { readingHints } from '../json-schema/schema-shape.js';
import { partsOf } from '../json-schema/subschemas.js';
import { arrayOrEmpty } from '../json-types.js';
import { MAX_PROBLEMS, pathTo } from '../problems.js';

/** The types for which Zod has no JSON Schema. */
const NOT_JSON = /^(bigint|symbol|undefined|void|date|map|set|transform|nan|custom|function)$/;

/** Zod copies its JSON Schema at the end, so a part is found again by this keyword. */
const MARK = 'x-rewriter';

const INSIDE_REWRITER = { isRewritten: true, takesEmptyText: () => true };

interface ZodPart {
  readonly zodSchema: StandardSchema;
  readonly jsonSchema: JsonObject;
}

/**
 * Asks the library for its JSON Schema, through the Standard JSON Schema interface. A part of a Zod
 * input that has none is an error, unless there is an `onGap` to tell. Then that part stays open.
 */
export function standardJson(
  schema: StandardSchema,
  side: Direction,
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
function looseZodInput(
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
  const libraryOptions = { unrepresentable: 'any', override };
  // If this fails, so does the strict conversion, and its error is the one that is reported.
  return orUndefined(() => converterOf(schema, 'input')({ libraryOptions }));
}

/** The definition of a Zod schema or check. */
function defOf(part: unknown): JsonObject {
  const def = isObject(part) && isObject(part._zod) && part._zod.def;
  return isObject(def) ? def : {};
}

function converterOf(schema: StandardSchema, side: Direction): (options?: object) => JsonObject {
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

export function verdictBy(schema: StandardSchema, value: unknown): MaybePromise<Verdict<unknown>> {
  return andThen(schema['~standard'].validate(value), toVerdict);
}

/** What a schema makes of a value, or `undefined` if it refuses the value or answers later. */
export function standardReader(schema: StandardSchema): (value: unknown) => unknown {
  return (value) => {
    const verdict = verdictAtOnce(schema, value);
    return verdict?.ok ? verdict.value : undefined;
  };
}

function verdictAtOnce(schema: StandardSchema, value: unknown): Verdict<unknown> | undefined {
  const verdict = verdictBy(schema, value);
  return verdict instanceof Promise ? void verdict.catch(() => {}) : verdict;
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
  const keys = arrayOrEmpty(issue.path).map((step) => (isObject(step) ? step.key : step));
  const path = keys.map((key) => (typeof key === 'number' ? key : String(key))).reduce(pathTo, '');
  return { path, message: String(issue.message) };
}

/**
 * The JSON Schema of an input, in which the parts that Zod rewrites before it checks them are
 * marked. It is `json` itself for a schema with no such part, and for that of another library.
 */
export function withZodRewrites(schema: StandardSchema, json: JsonObject): JsonObject {
  const rewriters: StandardSchema[] = [];
  const marked = looseZodInput(schema, ({ zodSchema, jsonSchema }) => {
    if (rewrites(zodSchema)) jsonSchema[MARK] = rewriters.push(zodSchema) - 1;
  });
  if (rewriters.length === 0 || !marked) return json;
  const root = withoutScopes(marked);
  // Inner parts come first, so that the rewriter around them has the last word.
  for (const { schema: part } of partsOf(root).reverse()) {
    const rewriter = rewriters[Number(part[MARK])];
    if (!rewriter) continue;
    for (const inner of partsOf(part)) readingHints.set(inner.schema, INSIDE_REWRITER);
    readingHints.set(part, {
      isRewritten: true,
      // If the answer comes too late, the value is kept, and the check of the call judges it.
      takesEmptyText: () => verdictAtOnce(rewriter, '')?.ok !== false || undefined,
      read: standardReader(rewriter),
    });
  }
  return root;
}

/** Whether a part is a `preprocess`, or has `.catch()` or a change such as `.trim()`. */
function rewrites(part: unknown): boolean {
  const def = defOf(part);
  return (
    def.type === 'catch' ||
    (def.type === 'pipe' && defOf(def.in).type === 'transform') ||
    arrayOrEmpty(def.checks).some((check) => defOf(check).check === 'overwrite')
  );
}
