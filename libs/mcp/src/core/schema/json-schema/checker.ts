import type { Ajv, ErrorObject, KeywordDefinition, Options, ValidateFunction } from 'ajv';
import type { Ajv2020 } from 'ajv/dist/2020.js';
import { canonicalJson, isObject, type JsonObject } from '../../protocol/json.js';
import { arrayOrEmpty, typeOfValue } from '../json-types.js';
import { inWords, isLarge, MAX_PROBLEMS, mustBeOneOf, pathTo } from '../problems.js';
import type { Problem } from '../schema.js';
import { compilePattern, FORMATS } from './formats.js';
import { loadAjv2020, loadAjvDraft7 } from './load-ajv.cjs';
import { References, withoutScopes } from './references.js';
import {
  hasPart,
  keysOfPointer,
  mapSubschemas,
  memberOf,
  partsOf,
  pointerTo,
} from './subschemas.js';

/** How far from a whole number a quotient may be, so that `0.1 + 0.2` is a multiple of 0.1. */
const TOLERANCE = 1e-9;

interface Decimal {
  readonly digits: bigint;
  readonly exponent: number;
}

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

/** From this length on, Ajv calls a function to compare a value with each of an enum's choices. */
const LONG_ENUM = 200;
const ENUM_BY_LOOKUP: KeywordDefinition = {
  keyword: 'enum',
  before: 'not',
  errors: false,
  error: { message: ({ schema }) => mustBeOneOf(schema) },
  compile(choices: unknown[]) {
    const [scalars, objects] = [new Set(choices), new Set(choices.map(canonicalJson))];
    return (value) =>
      typeof value === 'object' ? objects.has(canonicalJson(value)) : scalars.has(value);
  },
};

const metaCheckers = new Map<Dialect, Ajv | Ajv2020>();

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

function metaCheckerOf(dialect: Dialect): Ajv | Ajv2020 {
  const ajv = metaCheckers.get(dialect) ?? new dialect({ strict: false, logger: false });
  metaCheckers.set(dialect, ajv);
  return ajv;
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
  let references: References | undefined;
  for (const { schema, location } of partsOf(root)) {
    for (const ref of [schema.$ref, schema.$dynamicRef]) {
      if (typeof ref !== 'string') continue;
      if ((references ??= new References(root)).resolve(schema, ref) !== undefined) continue;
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
    if (isObject(schema.patternProperties)) {
      Object.keys(schema.patternProperties).forEach(compilePattern);
    }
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
  if (hasPart(schema, (part) => arrayOrEmpty(part.enum).length >= LONG_ENUM)) {
    ajv.removeKeyword('enum').addKeyword(ENUM_BY_LOOKUP);
  }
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
  for (const key of keysOfPointer(error.instancePath)) {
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
    case 'enum':
      if (!params.allowedValues) return { path, message: String(error.message) };
      return { path, message: mustBeOneOf(arrayOrEmpty(params.allowedValues)) };
    case 'const':
      return { path, message: mustBeOneOf([params.allowedValue]) };
    default:
      return { path, message: error.message ?? `must satisfy "${error.keyword}"` };
  }
}

/**
 * Whether `value` is a multiple of `divisor`, as the decimals that they are written as. Division
 * alone can't tell, because its error grows with the value: 1234567.89 / 0.01 is 123456788.99999999.
 */
function isMultipleOf(divisor: number, value: number): boolean {
  const quotient = value / divisor;
  if (Math.abs(quotient - Math.round(quotient)) <= TOLERANCE) return true;
  if (!Number.isFinite(value)) return false;
  const [a, b] = [decimalOf(value), decimalOf(divisor)];
  const least = Math.min(a.exponent, b.exponent);
  const scaled = ({ digits, exponent }: Decimal): bigint =>
    digits * 10n ** BigInt(exponent - least);
  return scaled(a) % scaled(b) === 0n;
}

function decimalOf(value: number): Decimal {
  const [mantissa = '', power] = value.toExponential().split('e');
  const [whole = '', fraction = ''] = mantissa.split('.');
  return { digits: BigInt(whole + fraction), exponent: Number(power) - fraction.length };
}
