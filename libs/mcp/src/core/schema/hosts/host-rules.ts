// The tables of what hosts and model APIs refuse in a tool, though the protocol allows it.
import { isObject, type JsonObject, quote } from '../../protocol/json.js';
import { hasPart, isRecursive } from '../json-schema/subschemas.js';
import { lacksItems, targetOf } from '../json-schema/portable.js';
import { References, withoutScopes } from '../json-schema/references.js';
import { arrayOrEmpty, statedTypes } from '../json-types.js';
import { memoize } from '../memoize.js';

/** Where in a schema a rule is looking. */
export interface SchemaLocation {
  readonly root: JsonObject;
  /** A JSON pointer, such as `#/properties/limit`. */
  readonly pointer: string;
  /**
   * Whether the schema here may be listed as looser than it is checked. It may not under a keyword
   * such as `not` or `oneOf`, where a client would then refuse valid arguments.
   */
  readonly mayLoosen: boolean;
}

/** What a rule found, with the form to list in its place if there is a safe one. */
interface Violation {
  readonly message: string;
  readonly safe?: JsonObject | false;
}

export type SchemaRule = (schema: JsonObject, at: SchemaLocation) => Violation | false;

export interface ToolText {
  readonly name: string;
  readonly description?: string;
}

const TOOL_NAME = /^[a-z_][\w-]{0,63}$/i;
/** Cursor counts the server's name, a separator and the tool's name. */
const MAX_FULL_NAME = 60;
const MAX_DESCRIPTION = 2048;
const PROPERTY_NAME = /^[\w.-]{1,64}$/;
const UNIONS = ['anyOf', 'oneOf', 'allOf'];

/** The keywords with which an object that names no property still says what it takes. */
const OPENINGS =
  /^(additional|pattern|unevaluated|min)Properties$|^(propertyNames|required|dependen\w+|\w+Of|if|not|\$ref)$/;

const flatFormOf = memoize(withoutScopes);

/** Each gives a message if it finds something. */
export const TOOL_RULES: Record<string, (tool: ToolText, server: string) => string | false> = {
  'tool-name': ({ name }) =>
    !TOOL_NAME.test(name) &&
    'Some model APIs refuse its name: use up to 64 letters, digits, "_" and "-", and start with a letter or "_".',
  'full-name': ({ name }, server) =>
    TOOL_NAME.test(name) &&
    `${server}:${name}`.length > MAX_FULL_NAME &&
    `Cursor drops a tool whose name and the server's are over ${MAX_FULL_NAME - 1} characters together. Shorten one.`,
  'long-description': ({ description = '' }) =>
    description.length > MAX_DESCRIPTION &&
    `Claude Code cuts its description at ${MAX_DESCRIPTION} characters. Move the details to its arguments.`,
};

/** Clients compile an output's schema too, so what stops their validator counts there as well. */
export const RULES_FOR_OUTPUT = ['scoped-reference', 'draft-07', 'not-nullable'];

/** For a schema's root, in the order in which they apply. Each sees the safe forms of those before. */
export const ROOT_RULES: Record<string, SchemaRule> = {
  'scoped-reference': (root) =>
    flatFormOf(root) !== root &&
    (new References(root).hasRepeatedName || hasPart(root, ({ $dynamicRef }) => $dynamicRef)) && {
      message: 'The schema has a "$dynamicRef", or one "$id" or anchor twice.',
      safe: flatFormOf(root),
    },
  'draft-07': (root) =>
    String(root.$schema).includes('draft-07') && {
      message: 'Some hosts refuse a draft-07 schema. Write it in 2020-12, without "$schema".',
      safe: !hasPart(root, needsDraft07) && without(root, '$schema'),
    },
  'root-union'(root) {
    const union = UNIONS.find((keyword) => keyword in root);
    return !!union && { message: `The input has "${union}" at its root. Move it into a property.` };
  },
  'no-properties': (root) =>
    !root.properties &&
    !UNIONS.some((keyword) => keyword in root) && {
      message: 'The input has no "properties". Add them, even as {}.',
    },
  'no-arguments': (root) =>
    isObject(root.properties) &&
    Object.keys(root.properties).length === 0 &&
    !Object.keys(root).some((keyword) => OPENINGS.test(keyword) && root[keyword] !== undefined) && {
      message: 'A strict host needs "additionalProperties": false on a tool with no arguments.',
      safe: { ...root, additionalProperties: false },
    },
};

/** For every part of a schema, after the rules for its root. */
export const PART_RULES: Record<string, SchemaRule> = {
  'not-nullable': (schema, { pointer }) =>
    schema.nullable === false &&
    [schema.type].flat().includes('null') && {
      message: `"nullable" at ${pointer} contradicts its "type".`,
      safe: without(schema, 'nullable'),
    },
  'exclusive-bound': (schema, { pointer, mayLoosen }) =>
    (schema.exclusiveMinimum ?? schema.exclusiveMaximum) !== undefined && {
      message: `Some hosts refuse the exclusive bound at ${pointer}. Use "minimum" or "maximum".`,
      safe: (mayLoosen || isOfIntegers(schema)) && withInclusiveBounds(schema),
    },
  'closed-tuple'(schema, { pointer }) {
    if (schema.items !== false) return false;
    const { length } = arrayOrEmpty(schema.prefixItems);
    return {
      message: `Some hosts refuse "items": false at ${pointer}. Use "maxItems".`,
      safe: { ...schema, items: {}, maxItems: Math.min(length, Number(schema.maxItems ?? length)) },
    };
  },
  'no-items': (schema, { pointer }) =>
    lacksItems(schema) && { message: `The array at ${pointer} has no "items".` },
  lookaround(schema, { pointer, mayLoosen }) {
    const { pattern, ...rest } = schema;
    if (typeof pattern !== 'string' || !needsBacktracking(pattern)) return false;
    return {
      message: `Some hosts refuse the lookaround or backreference in the "pattern" at ${pointer}.`,
      // A `format` already tells the model what such a pattern spells out.
      safe: mayLoosen && (rest.format ? rest : withAddedNote(rest, `Must match /${pattern}/.`)),
    };
  },
  'property-name'({ properties }, { pointer }) {
    if (!isObject(properties)) return false;
    const refused = Object.keys(properties).filter((name) => !PROPERTY_NAME.test(name));
    if (refused.length === 0) return false;
    return {
      message: `Some model APIs refuse the property name ${refused.map(quote).join(', ')} at ${pointer}: use up to 64 letters, digits, "_", "." and "-".`,
    };
  },
  'plain-reference'(schema, { root, pointer }) {
    if (typeof schema.$ref !== 'string') return false;
    const flat = flatFormOf(root);
    const target = flat === root && targetOf(root, schema);
    const isNeeded = target
      ? isRecursive(root, target)
      : hasPart(flat, (part) => isRecursive(flat, part));
    return (
      !isNeeded && { message: `The "$ref" at ${pointer} is not recursive. Write it in place.` }
    );
  },
};

/** Whether a schema has a keyword that 2020-12 would read differently. */
function needsDraft07(schema: JsonObject): boolean {
  const differs =
    /^(additionalItems|dependen\w+|prefixItems|unevaluated\w+|m(in|ax)Contains|\$dynamicRef)$/;
  return (
    Array.isArray(schema.items) ||
    /#./.test(String(schema.$id)) ||
    Object.keys(schema).some((keyword) => differs.test(keyword))
  );
}

function needsBacktracking(pattern: string): boolean {
  // Escapes and character classes are matched whole, so that `\(?=` and `[(?=]` don't count.
  const tokens = pattern.match(/\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]/gs) ?? [];
  return tokens.some((token) => /^(\(|\\[1-9k])/.test(token));
}

/** An integer's bounds move to the next whole number. Another number's are noted in words. */
export function withInclusiveBounds(schema: JsonObject): JsonObject {
  const { exclusiveMinimum: above, exclusiveMaximum: below, ...rest } = schema;
  const isWhole = isOfIntegers(schema);
  let safe = rest;
  if (typeof above === 'number' && above >= Number(rest.minimum ?? -Infinity)) {
    safe = { ...safe, minimum: isWhole ? Math.floor(above) + 1 : above };
    if (!isWhole) safe = withAddedNote(safe, `Must be greater than ${above}.`);
  }
  if (typeof below === 'number' && below <= Number(rest.maximum ?? Infinity)) {
    safe = { ...safe, maximum: isWhole ? Math.ceil(below) - 1 : below };
    if (!isWhole) safe = withAddedNote(safe, `Must be less than ${below}.`);
  }
  return safe;
}

function isOfIntegers(schema: JsonObject): boolean {
  return statedTypes(schema)?.includes('number') === false;
}

function without(schema: JsonObject, keyword: string): JsonObject {
  const { [keyword]: _dropped, ...rest } = schema;
  return rest;
}

function withAddedNote(schema: JsonObject, note: string): JsonObject {
  const { description } = schema;
  return {
    ...schema,
    description: typeof description === 'string' ? `${description}\n${note}` : note,
  };
}
