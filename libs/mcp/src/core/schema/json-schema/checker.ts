import type { Ajv, ErrorObject, Format, Options, ValidateFunction } from 'ajv';
import { fullFormats } from 'ajv-formats/dist/formats.js';
import type { Ajv2020 } from 'ajv/dist/2020.js';
import { canonicalJson, type JsonObject, pick } from '../../protocol/json.js';
import { orUndefined } from '../../protocol/rules.js';
import { typeOfValue } from '../json-types.js';
import { memoize } from '../memoize.js';
import { inWords, isLarge, MAX_PROBLEMS, mustBeOneOf, pathTo } from '../problems.js';
import type { Problem } from '../schema.js';
import { loadAjv2020, loadAjvDraft7 } from './load-ajv.cjs';
import { resolveFrom, withoutScopes } from './references.js';
import { mapSubschemas, memberOf, partsOf, pointerKeys, pointerTo } from './subschemas.js';

/** How far from a whole number a quotient may be, so that `0.1 + 0.2` is a multiple of 0.1. */
const TOLERANCE = 1e-9;

/** Gives what is wrong with `value`, which is found at `path`. */
export type Checker = (value: unknown, path?: string) => readonly Problem[];

type Dialect = typeof Ajv | typeof Ajv2020;

const DIALECTS = new Map<string, () => Dialect>([
  ['json-schema.org/draft/2020-12/schema', loadAjv2020],
  ['json-schema.org/draft-07/schema', loadAjvDraft7],
]);

// Ajv takes quadratic time to gather every error under a `$ref`, so for a value that is larger than
// this only the first error is reported.
const MAX_VALUES_FOR_ALL_ERRORS = 2_000;

// `url` is left out: JSON Schema has no such format, and its regular expression backtracks.
const { url: _url, 'date-time': dateTime, ...others } = fullFormats;

/** A time in UTC as `toISOString` writes it, on a day that every year has. */
const SURE_DATE_TIME =
  /^\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)T(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d\.\d{3}Z$/;

// The package's types don't say which kind of definition a format has.
const isDateTime: (text: string) => boolean = Object(dateTime).validate;

/** The formats that are checked. Most dates in a result are spared Ajv's test, which is slow. */
export const FORMATS: Record<string, Format> = {
  ...others,
  'date-time': (text) => SURE_DATE_TIME.test(text) || isDateTime(text),
};

const OPTIONS: Options = {
  strict: false,
  // JSON.parse reads 1e999 as Infinity, which would otherwise pass even for an integer.
  strictNumbers: true,
  logger: false,
  meta: false,
  validateSchema: false,
  ownProperties: true,
  formats: FORMATS,
  code: { regExp: Object.assign((source: string) => compilePattern(source), { code: 'RegExp' }) },
};

const metaCheckerOf = memoize((dialect: Dialect) => new dialect({ strict: false, logger: false }));

/** Throws now if `schema` is faulty, and compiles it on first use. */
export function checkerOf(schema: JsonObject): Checker {
  const dialect = dialectOf(schema);
  assertValid(schema, dialect);
  let quick: ValidateFunction | undefined;
  let thorough: ValidateFunction | undefined;
  return (value, path = '') => {
    quick ??= compile(schema, dialect, false);
    if (quick(value)) return [];
    const found = ({ errors }: ValidateFunction): Problem[] =>
      (errors ?? []).slice(0, MAX_PROBLEMS).map((error) => toProblem(error, value, path));
    if (isLarge(value, MAX_VALUES_FOR_ALL_ERRORS, Infinity))
      return found(quick).map((problem) => ({ ...problem, endsSearch: true }));
    thorough ??= compile(schema, dialect, true);
    thorough(value);
    return found(thorough);
  };
}

/** The types of value that a keyword limits, which are none for a keyword of all types. */
export function typesOfKeyword(keyword: string): readonly string[] | undefined {
  const { keywords, all } = metaCheckerOf(loadAjv2020()).RULES;
  const rule = all[keyword];
  if (!Object.hasOwn(keywords, keyword)) return undefined;
  return typeof rule === 'object' ? rule.definition.type : [];
}

function dialectOf({ $schema }: JsonObject): Dialect {
  if ($schema === undefined) return loadAjv2020();
  const load = typeof $schema === 'string' && DIALECTS.get($schema.replace(/^\w+:\/\/|#$/g, ''));
  if (load) return load();
  throw new Error(
    `The JSON Schema dialect ${JSON.stringify($schema)} is not supported. Use 2020-12 or draft-07.`,
  );
}

function assertValid(root: JsonObject, dialect: Dialect): void {
  const ajv = metaCheckerOf(dialect);
  if (ajv.validateSchema({ ...root, $schema: undefined }) !== true) {
    const fault = ajv.errorsText(ajv.errors?.slice(0, 1), { dataVar: '#' });
    throw new Error(`The JSON Schema is not valid: ${fault}.`);
  }
  for (const { schema, location } of partsOf(root)) {
    for (const ref of [schema.$ref, schema.$dynamicRef]) {
      if (typeof ref !== 'string' || resolveFrom(root, schema, ref) !== undefined) continue;
      throw new Error(
        `The reference "${ref}" at ${pointerTo(location)} is to nothing in this schema, and no schema is fetched. Put its target under "$defs".`,
      );
    }
    // With `$async`, Ajv would return a promise, which is truthy and would be taken for "valid".
    if (schema.$async) throw new Error(`"$async" at ${pointerTo(location)} is not supported.`);
    if (schema.nullable !== undefined && schema.type === undefined) {
      throw new Error(`"nullable" at ${pointerTo(location)} needs a "type" beside it.`);
    }
    if (Array.isArray(schema.enum) && schema.enum.length === 0) {
      throw new Error(`The "enum" at ${pointerTo(location)} is empty, so no value can pass.`);
    }
    if (typeof schema.pattern === 'string') compilePattern(schema.pattern);
    Object.keys(schema.patternProperties ?? {}).forEach(compilePattern);
  }
}

// An Ajv instance keeps every schema that it has compiled. So each schema gets its own instance,
// and the two are garbage-collected together.
function compile(schema: JsonObject, dialect: Dialect, allErrors: boolean): ValidateFunction {
  const ajv = new dialect({ ...OPTIONS, allErrors });
  // JSON Schema ignores `id` like any unknown keyword, but Ajv would throw on it.
  ajv.removeKeyword('id');
  // Ajv's `uniqueItems` is replaced, because it compares every pair of items.
  ajv.removeKeyword('uniqueItems').addKeyword({
    keyword: 'uniqueItems',
    type: 'array',
    errors: false,
    error: { message: 'must not have duplicate items' },
    validate: (wanted: unknown, items: unknown[]) =>
      wanted !== true || new Set(items.map(canonicalJson)).size === items.length,
  });
  ajv.removeKeyword('multipleOf').addKeyword({
    keyword: 'multipleOf',
    type: 'number',
    errors: false,
    error: { message: ({ schema: divisor }) => `must be multiple of ${String(divisor)}` },
    validate: isMultipleOf,
  });
  // Ajv throws on an `$id` that comes twice, and follows only some kinds of `$dynamicRef`.
  return ajv.compile(withoutIdleNullable(withoutScopes(schema)));
}

// Only `nullable: true` has a meaning, and Ajv throws on any other beside a type that has `null`.
function withoutIdleNullable({ nullable, ...schema }: JsonObject): JsonObject {
  return { ...mapSubschemas(schema, withoutIdleNullable), ...(nullable === true && { nullable }) };
}

function toProblem(error: ErrorObject, root: unknown, rootPath: string): Problem {
  let path = rootPath;
  let value = root;
  for (const key of pointerKeys(error.instancePath)) {
    path = pathTo(path, Array.isArray(value) ? Number(key) : key);
    value = memberOf(value, key);
  }
  const params: JsonObject = error.params;
  switch (error.keyword) {
    case 'required':
      return { path: pathTo(path, String(params.missingProperty)), message: 'is required' };
    case 'additionalProperties':
    case 'unevaluatedProperties': {
      const key = String(params.additionalProperty ?? params.unevaluatedProperty);
      return { path: pathTo(path, key), message: 'is not a known property' };
    }
    case 'type': {
      const expected = inWords([params.type].flat().map(String));
      return { path, message: `must be ${expected}, not ${inWords([typeOfValue(value)])}` };
    }
    case 'const':
      return { path, message: mustBeOneOf([params.allowedValue]) };
    default: {
      const choices = Array.isArray(params.allowedValues) && mustBeOneOf(params.allowedValues);
      return { path, message: choices || String(error.message) };
    }
  }
}

/**
 * Whether `value` is a multiple of `divisor`, as the decimals that they are written as. Division
 * alone can't tell, because its error grows with the value: 1234567.89 / 0.01 is 123456788.99999999.
 */
function isMultipleOf(divisor: number, value: number): boolean {
  const times = Math.round(value / divisor);
  if (Math.abs(value / divisor - times) <= TOLERANCE) return true;
  if (!Number.isFinite(times)) return false;
  const [mantissa = '', power] = divisor.toExponential().split('e');
  const [whole = '', fraction = ''] = mantissa.split('.');
  const digits = BigInt(times) * BigInt(whole + fraction);
  return Number(`${digits}e${Number(power) - fraction.length}`) === value;
}

/** Whether `source` is a pattern as JSON Schema reads one: with the `u` flag. */
export function isPortablePattern(source: string): boolean {
  return orUndefined(() => new RegExp(source, 'u')) !== undefined;
}

/**
 * Compiles a pattern, without the `u` flag if need be: that flag forbids escapes such as `\_`,
 * which are common in hand-written schemas.
 */
export function compilePattern(source: string): RegExp {
  return new RegExp(source, isPortablePattern(source) ? 'u' : '');
}

/** Whether a schema's own keywords, its type aside, rule out `""`. */
export function refusesEmptyText(schema: JsonObject): boolean {
  const own = pick(schema, ['const', 'enum', 'minLength', 'pattern', 'format', 'not']);
  // A `not` that has a reference can't be compiled alone, and is left to the check of the call.
  return orUndefined(() => compile(own, loadAjv2020(), false)('')) === false;
}
