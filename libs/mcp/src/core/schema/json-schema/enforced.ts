// A route's schema tells the model all that is known of a value, and much of that is stricter than
// the app: a `format`, Swagger's limits, or a length before a transform has trimmed the text. So a
// call is held only to the types, and to what is marked here. The route's pipes decide the rest.
import { isObject, type JsonObject, pick } from '../../protocol/json.js';
import { arrayOrEmpty, statedTypes } from '../json-types.js';
import { verdictOf } from '../problems.js';
import type { InputSchema } from '../schema.js';
import { type Checker, checkerOf } from './checker.js';
import { mapSubschemas } from './subschemas.js';

/** What is checked of a property, besides its type. */
export interface Enforced {
  readonly isRequired: boolean;
  readonly keywords: JsonObject;
}

/** A symbol goes with a copy of its schema, and is not published. */
const ENFORCED = Symbol('enforced');

const MEMBERS = ['properties', 'patternProperties', 'additionalProperties', 'items', 'prefixItems'];

export function enforce(schema: JsonObject, enforced: Enforced): JsonObject {
  return Object.assign(schema, { [ENFORCED]: enforced });
}

/** Checks the enforced part of `schema`. Whether a property may be `null` is left to the app. */
export function enforcedCheck(schema: JsonObject): InputSchema['validate'] {
  let check: Checker | undefined;
  return (args) => verdictOf(args, (check ??= checkerOf(enforcedPart(schema)))(withoutNulls(args)));
}

function enforcedPart(schema: JsonObject): JsonObject {
  const members = isObject(schema.properties) ? schema.properties : {};
  const { $ref, $defs, allOf, oneOf, anyOf = oneOf } = schema;
  const part = mapSubschemas({ ...pick(schema, MEMBERS), $ref, $defs, allOf, anyOf }, enforcedPart);
  return {
    ...part,
    type: statedTypes(schema),
    required: arrayOrEmpty(schema.required).filter(
      (name) => enforcedOf(members[String(name)])?.isRequired,
    ),
    allOf: [...arrayOrEmpty(part.allOf), enforcedOf(schema)?.keywords ?? true],
  };
}

function enforcedOf(schema: unknown): Enforced | undefined {
  return isObject(schema) ? Reflect.get(schema, ENFORCED) : undefined;
}

function withoutNulls(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutNulls);
  if (!isObject(value)) return value;
  const given = Object.entries(value).filter(([, member]) => member !== null);
  return Object.fromEntries(given.map(([key, member]) => [key, withoutNulls(member)]));
}
