import { isObject, type JsonObject } from '../protocol/json.js';
import { embedded } from '../schema/json-schema/references.js';
import { memberOf } from '../schema/json-schema/subschemas.js';
import { arrayOrEmpty } from '../schema/json-types.js';
import type { CatalogExtension } from './catalog.js';
import { redescribed } from './entry.js';
import { isOfObject, type ToolEntry } from './tool-entry.js';

const KEY = 'resultLeftOut';
const PROPERTY = {
  [KEY]: {
    type: 'string',
    description: 'Replaces a result that could not be sent. The call succeeded.',
  },
};

/** Keywords of an object's schema that allow for one more property, once `required` has moved. */
const PLAIN_KEYWORDS = new Set([
  '$schema',
  '$id',
  '$defs',
  'definitions',
  'title',
  'description',
  'type',
  'properties',
  'additionalProperties',
  'required',
]);

/** The structured output of a call that succeeded, and whose result can't be sent. */
export function leftOutResult(message: string): JsonObject {
  return { [KEY]: message };
}

/** A tool with no annotations may write too, but most such tools only read. */
export function saysItWrites({ options: { annotations } }: ToolEntry): boolean {
  return annotations?.readOnlyHint === undefined
    ? annotations?.destructiveHint === true
    : !annotations.readOnlyHint;
}

/**
 * Has a tool that writes, or that may write and has a budget, publish an output that admits
 * `leftOutResult`. Clients take any other stand-in only with `isError`, which tells a model to try
 * again.
 */
export function admittingLeftOutResults(defaultChars: number | undefined): CatalogExtension {
  function adapt(tool: ToolEntry): ToolEntry {
    const { annotations, maxResultChars = defaultChars } = tool.options;
    const mayExceed = !annotations?.readOnlyHint && maxResultChars !== undefined;
    if (!tool.output || !(mayExceed || saysItWrites(tool))) return tool;
    return redescribed(tool, (json) =>
      isObject(json.outputSchema) ? { ...json, outputSchema: orLeftOut(json.outputSchema) } : json,
    );
  }
  return { toolOptions: { adapt } };
}

/** A plain object keeps its properties at the root, where hosts and generators look for them. */
function orLeftOut(schema: JsonObject): JsonObject {
  const { required, properties = {}, ...rest } = schema;
  const isPlain = isOfObject(schema) && Object.keys(schema).every((key) => PLAIN_KEYWORDS.has(key));
  if (isPlain && isObject(properties) && !(KEY in properties)) {
    const anyOf = required ? [{ required }, { required: [KEY] }] : undefined;
    return { ...rest, properties: { ...properties, ...PROPERTY }, anyOf };
  }
  const { $schema, inner } = embedded(schema, '#/anyOf/0');
  const anyOf = [inner, { type: 'object', properties: PROPERTY, required: [KEY] }];
  return { $schema, type: isOfObject(schema) ? 'object' : undefined, anyOf };
}

/** Undoes `orLeftOut`: the schema of the tool's own results, if a published one has the stand-in. */
export function withoutLeftOut(schema: unknown): JsonObject | undefined {
  if (!isObject(schema)) return undefined;
  const { anyOf, ...rest } = schema;
  const [own, standIn] = arrayOrEmpty(anyOf);
  // The lone alternative stays in its place, since references point to it there.
  if (hasStandIn(standIn)) return { anyOf: [own] };
  if (!hasStandIn(schema)) return undefined;
  const { [KEY]: _standIn, ...properties } = Object(schema.properties);
  return { ...rest, properties, required: memberOf(own, 'required') };
}

function hasStandIn(schema: unknown): boolean {
  const property = memberOf(memberOf(schema, 'properties'), KEY);
  return String(memberOf(property, 'description')).endsWith('The call succeeded.');
}
