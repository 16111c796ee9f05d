import { andThen, isObject, type JsonObject } from '../../protocol/json.js';
import { withErrorPrefix } from '../../protocol/rules.js';
import {
  type DtoClass,
  type InputSchema,
  isDtoClass,
  isLiteral,
  isStandardSchema,
  type McpSchema,
  type OutputSchema,
  type SchemaOptions,
  type StandardSchema,
  type Verdict,
  WrittenJson,
} from '../schema.js';
import { carriedSchema } from '../dto/property-validators.js';
import { declaredDto } from '../dto/fields.js';
import { publishDto } from '../dto/publish.js';
import { dtoValidator } from '../dto/validate.js';
import { checkerOf } from '../json-schema/checker.js';
import { converterOf, findOversized } from '../json-schema/convert.js';
import { headersOf } from '../json-schema/headers.js';
import { makePortable } from '../hosts/fit-for-hosts.js';
import { SchemaShape } from '../json-schema/schema-shape.js';
import { memoize, memoizeByText } from '../memoize.js';
import { hasTransforms, OutputShape, type Declared } from '../output/shape.js';
import { toJson } from '../output/to-json.js';
import { isLarge, verdictOf } from '../problems.js';
import { standardJson, verdictBy, withZodRewrites } from './standard-schema.js';

/** The inputs that read as plain JSON Schema, but that their source compiles in its own way. */
export const customInputs = new WeakMap<object, (options: SchemaOptions) => InputSchema>();

/** Prepares the schema of what a client sends. Throws on a developer's mistake. */
export function compileInput(given: McpSchema, options: SchemaOptions = {}): InputSchema {
  const custom = customInputs.get(given);
  if (custom) return custom(options);
  const source = carriedSchema(given);
  if (isStandardSchema(source)) return standardInput(source);
  if (isJsonSchema(source)) return plainInput(source);
  if (!isDtoClass(source)) throw notASchema(source, 'input');
  const json = dtoJson(source);
  // `validate` is made for each app, since it uses the app's validator instances.
  const validate = dtoValidator(source, options);
  return withErrorPrefix(source.name, () => inputOf(json, validate, { dropsUndeclared: true }));
}

/** Prepares the schema of what a handler returns. Throws on a developer's mistake. */
export function compileOutput(given: McpSchema): OutputSchema {
  const source = carriedSchema(given);
  if (isStandardSchema(source)) return standardOutput(source);
  if (isJsonSchema(source)) return plainOutput(source);
  if (isDtoClass(source)) return dtoOutput(source);
  const item: unknown = Array.isArray(source) && source.length === 1 && source[0];
  if (!isDtoClass(item)) throw notASchema(source, 'output');
  if (carriedSchema(item) === item) return listOutput(item);
  throw new Error(`[${item.name}] needs a class-validator DTO. Use z.array(${item.name}.schema).`);
}

const dtoJson = memoize((type: DtoClass) => publishDto(type, 'input'));

const standardInput = memoize((schema: StandardSchema): InputSchema => {
  const json = standardJson(schema, 'input');
  const readAs = (): JsonObject => withZodRewrites(schema, json);
  return inputOf(makePortable(json), (args) => verdictBy(schema, args), { readAs });
});

const plainInput = memoizeByText((json): InputSchema => {
  const check = checkerOf(json);
  return inputOf(json, (args) => verdictOf(args, check(args)), {});
});

/** `readAs` gives the schema by which arguments are converted, if that is not the published one. */
function inputOf(
  json: JsonObject,
  validate: InputSchema['validate'],
  { dropsUndeclared = false, readAs = () => json },
): InputSchema {
  if (json.type !== 'object') {
    throw new Error(
      'An input must have "type": "object" at its root, since arguments have names. Put any other value in a property.',
    );
  }
  let read: JsonObject | undefined;
  let hasSizeBound: boolean | undefined;
  const schemaOf = (): JsonObject => (read ??= readAs());
  return {
    json,
    headers: headersOf(json),
    convert: converterOf(schemaOf, { dropsUndeclared }),
    validate(args) {
      hasSizeBound ??= /"max(Length|Items|Properties)"/.test(JSON.stringify(schemaOf()));
      const problem =
        hasSizeBound && isLarge(args) && findOversized(args, SchemaShape.of(schemaOf()));
      return problem ? { ok: false, problems: [problem] } : validate(args);
    },
  };
}

const dtoOutput = memoize((type: DtoClass) => declaredOutput(type, publishDto(type, 'output')));
const listOutput = memoize((type: DtoClass) => declaredOutput(type, publishDto([type], 'output')));

function declaredOutput(type: DtoClass, json: JsonObject): OutputSchema {
  return withErrorPrefix(type.name, () => checkedOutput(json, declaredDto(type)));
}

const plainOutput = memoizeByText((json) => checkedOutput(json));

/** Gives a result as JSON, with only what the schema declares. */
function present(result: unknown, json: JsonObject, declared?: Declared): unknown {
  return toJson(result, OutputShape.of(SchemaShape.of(json), declared));
}

// A result is checked against the published schema itself, because a client will do the same.
function checkedOutput(json: JsonObject, declared?: Declared): OutputSchema {
  const check = checkerOf(json);
  let isTransformed: boolean | undefined;
  return {
    json,
    hasTransforms: () => (isTransformed ??= !!declared && hasTransforms(declared)),
    shape(result) {
      const value = result instanceof WrittenJson ? result.value : present(result, json, declared);
      return verdictOf(value, check(value));
    },
  };
}

const standardOutput = memoize((schema: StandardSchema): OutputSchema => {
  const json = standardJson(schema, 'output');
  const finish = (verdict: Verdict<unknown>): Verdict<unknown> =>
    verdict.ok ? { ok: true, value: present(verdict.value, json) } : verdict;
  return {
    json: makePortable(json),
    shape: (result) => andThen(verdictBy(schema, present(result, json)), finish),
  };
});

function notASchema(source: unknown, role: 'input' | 'output'): Error {
  const name = typeof source === 'function' ? source.name : String(source);
  const list = role === 'output' ? ', [Dto]' : '';
  return new Error(
    `${Array.isArray(source) ? 'An array' : name} cannot be an ${role}. Use a DTO class${list}, a Standard Schema or a JSON Schema.`,
  );
}

/** Whether `source` is plain JSON Schema. Throws if it has another kind of schema inside it. */
function isJsonSchema(source: unknown): source is JsonObject {
  if (!isObject(source) || isStandardSchema(source)) return false;
  // A nested class or Standard Schema would silently lose its constraints when it is serialized,
  // and would then accept any value.
  JSON.stringify(source, function (this: JsonObject, key: string, json: unknown) {
    if (!isCode(this[key])) return json;
    throw new Error(
      `"${key}" is a class, a function or a Standard Schema inside a plain object. Make the whole one kind of schema: JSON alone, a DTO, or z.object({ ${key}: ... }).`,
    );
  });
  return true;
}

// What `z.toJSONSchema()` gives is JSON, though it has a hidden `~standard` too.
function isCode(value: unknown): boolean {
  if (typeof value === 'function') return true;
  if (!isStandardSchema(value)) return false;
  return !isLiteral(value) || Object.keys(value).includes('~standard');
}
