// Reads what @nestjs/swagger and its CLI plugin leave on a route, without importing either.
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { compileOutput } from '../../core/schema/compile/compile.js';
import { isDtoClass } from '../../core/schema/dto-class.js';
import { arrayOrEmpty } from '../../core/schema/json-types.js';
import type { McpSchema } from '../../core/schema/schema.js';
import type { Target } from '../../nest/internals/execution.js';

/** The summary and the description of `@ApiOperation()`. */
export function documentedPurpose({ method }: Target): string | undefined {
  const operation: unknown = Reflect.getMetadata('swagger/apiOperation', method);
  const { summary, description } = isObject(operation) ? operation : {};
  const texts = [summary, description].filter((text) => typeof text === 'string' && text !== '');
  return [...new Set(texts)].join('\n\n') || undefined;
}

/** The options of each `@ApiParam()`, `@ApiQuery()` or `@ApiBody()`, the class's first. */
export function documentedParameters(
  { type, method }: Target,
  place: 'path' | 'query' | 'body',
): JsonObject[] {
  return [type, method]
    .flatMap((holder) => arrayOrEmpty(Reflect.getMetadata('swagger/apiParameters', holder)))
    .filter(isObject)
    .filter((parameter) => parameter.in === place);
}

/** A type may be given lazily, and as `[Type]`. */
export function documentedType({ type, isArray }: JsonObject): { type: unknown; isArray: boolean } {
  const isLazy = typeof type === 'function' && (!type.prototype || type.name === 'type');
  const given: unknown = isLazy ? Reflect.apply(type, undefined, []) : type;
  return { type: [given].flat()[0], isArray: isArray === true || Array.isArray(given) };
}

/**
 * The schema of the route's successful answer, if `@ApiResponse()` names one class for it. Nothing
 * holds a route to its documentation, so this keeps only names, types and descriptions.
 */
export function documentedOutput({ method }: Target): JsonObject | undefined {
  const responses: unknown = Reflect.getMetadata('swagger/apiResponse', method);
  const all = Object.entries(isObject(responses) ? responses : {});
  const successes = all.filter(([status]) => status.startsWith('2'));
  const [first, ...others] = (
    successes.length > 0 ? successes : all.filter(([status]) => status === 'default')
  ).flatMap(([, response]) => (isObject(response) ? [documentedType(response)] : []));
  if (!first || !isDtoClass(first.type)) return undefined;
  if (others.some(({ type, isArray }) => type !== first.type || isArray !== first.isArray)) {
    return undefined;
  }
  const schema: McpSchema = first.isArray ? [first.type] : first.type;
  try {
    return loosened(compileOutput(schema).json);
  } catch {
    // The class shows too little at run time, as an entity with no decorators does.
    return undefined;
  }
}

function loosened(schema: unknown): JsonObject {
  if (!isObject(schema)) return {};
  const { type, title, description, $ref, $defs, items, anyOf, properties } = schema;
  const each = (map: unknown, change: (member: unknown) => JsonObject): unknown =>
    isObject(map) &&
    Object.fromEntries(Object.entries(map).map(([name, member]) => [name, change(member)]));
  const loose = {
    type,
    title,
    description,
    $ref,
    $defs: each($defs, loosened),
    items: items && loosened(items),
    anyOf: Array.isArray(anyOf) && anyOf.map(loosened),
    properties: each(properties, (member) => orNull(loosened(member))),
    additionalProperties: [type].flat().includes('object'),
  };
  return Object.fromEntries(Object.entries(loose).filter(([, value]) => value));
}

/** Any property of an entity may be a column or a relation that is null, whatever Swagger says. */
function orNull(schema: JsonObject): JsonObject {
  const { type, $ref, anyOf } = schema;
  if (type) return { ...schema, type: [...new Set([type, 'null'].flat())] };
  return ($ref ?? anyOf) ? { anyOf: [schema, { type: 'null' }] } : schema;
}
