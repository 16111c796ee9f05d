// The one table of what hosts and model APIs refuse in a tool, though the protocol allows it.
import { isObject, type JsonObject, quote } from '../../protocol/json.js';
import { isRecursive, partsOf } from '../json-schema/subschemas.js';
import { lacksItems, targetOf } from '../json-schema/portable.js';
import { flatten, hasScopes, References, withoutScopes } from '../json-schema/references.js';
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
export interface Violation {
  readonly message: string;
  readonly safe?: JsonObject | false;
}

type Check<Subject extends unknown[]> = (...subject: Subject) => Violation | false | undefined;

/** A rule is about the tool itself, the root of its schema, or every part of that schema. */
export interface HostRule {
  readonly tool?: Check<
    [tool: { readonly name: string; readonly description?: string }, server: string]
  >;
  readonly root?: Check<[JsonObject]>;
  readonly part?: Check<[JsonObject, SchemaLocation]>;
  /** Clients compile an output's schema too, so what stops their validator counts there as well. */
  readonly coversOutput?: true;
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

/** By id, in the order in which they apply. Each sees the safe forms of those before it. */
export const HOST_RULES: Readonly<Record<string, HostRule>> = {
  'tool-name': {
    tool: ({ name }) =>
      !TOOL_NAME.test(name) && {
        message:
          'Some model APIs refuse its name: use up to 64 letters, digits, "_" and "-", and start with a letter or "_".',
      },
  },
  'full-name': {
    tool: ({ name }, server) =>
      TOOL_NAME.test(name) &&
      `${server}:${name}`.length > MAX_FULL_NAME && {
        message: `Cursor drops a tool whose name and the server's are over ${MAX_FULL_NAME - 1} characters together. Shorten one.`,
      },
  },
  'long-description': {
    tool: ({ description = '' }) =>
      description.length > MAX_DESCRIPTION && {
        message: `Claude Code cuts its description at ${MAX_DESCRIPTION} characters. Move the details to its arguments.`,
      },
  },
  'scoped-reference': {
    coversOutput: true,
    root: (root) =>
      hasScopes(root) &&
      (new References(root).hasRepeatedName || has(root, ({ $dynamicRef }) => $dynamicRef)) && {
        message: 'The schema has a "$dynamicRef", or one "$id" or anchor twice.',
        safe: flatten(root),
      },
  },
  'draft-07': {
    coversOutput: true,
    root: (root) =>
      String(root.$schema).includes('draft-07') && {
        message: 'Some hosts refuse a draft-07 schema. Write it in 2020-12, without "$schema".',
        safe: !has(root, needsDraft07) && without(root, '$schema'),
      },
  },
  'root-union': {
    root(root) {
      const union = UNIONS.find((keyword) => keyword in root);
      if (!union) return undefined;
      return { message: `The input has "${union}" at its root. Move it into a property.` };
    },
  },
  'no-properties': {
    root: (root) =>
      !root.properties &&
      !UNIONS.some((keyword) => keyword in root) && {
        message: 'The input has no "properties". Add them, even as {}.',
      },
  },
  'no-arguments': {
    root: (root) =>
      isObject(root.properties) &&
      Object.keys(root.properties).length === 0 &&
      !Object.keys(root).some(
        (keyword) => OPENINGS.test(keyword) && root[keyword] !== undefined,
      ) && {
        message: 'A strict host needs "additionalProperties": false on a tool with no arguments.',
        safe: { ...root, additionalProperties: false },
      },
  },
  'not-nullable': {
    coversOutput: true,
    part: (schema, { pointer }) =>
      schema.nullable === false &&
      [schema.type].flat().includes('null') && {
        message: `"nullable" at ${pointer} contradicts its "type".`,
        safe: without(schema, 'nullable'),
      },
  },
  'exclusive-bound': {
    part: (schema, { pointer, mayLoosen }) =>
      (schema.exclusiveMinimum ?? schema.exclusiveMaximum) !== undefined && {
        message: `Some hosts refuse the exclusive bound at ${pointer}. Use "minimum" or "maximum".`,
        safe: withInclusiveBounds(schema, mayLoosen),
      },
  },
  'closed-tuple': {
    part: (schema, { pointer }) =>
      schema.items === false && {
        message: `Some hosts refuse "items": false at ${pointer}. Use "maxItems".`,
        safe: {
          ...schema,
          items: {},
          maxItems: Math.min(
            arrayOrEmpty(schema.prefixItems).length,
            Number(schema.maxItems ?? Infinity),
          ),
        },
      },
  },
  'no-items': {
    part: (schema, { pointer }) =>
      lacksItems(schema) && { message: `The array at ${pointer} has no "items".` },
  },
  lookaround: {
    part: (schema, { pointer, mayLoosen }) =>
      typeof schema.pattern === 'string' &&
      needsBacktracking(schema.pattern) && {
        message: `Some hosts refuse the lookaround or backreference in the "pattern" at ${pointer}.`,
        // A `format` already tells the model what such a pattern spells out.
        safe:
          mayLoosen &&
          without(
            schema.format ? schema : withAddedNote(schema, `Must match /${schema.pattern}/.`),
            'pattern',
          ),
      },
  },
  'property-name': {
    part({ properties }, { pointer }) {
      if (!isObject(properties)) return undefined;
      const names = Object.keys(properties);
      const refused = names.filter((name) => !PROPERTY_NAME.test(name)).map(quote);
      if (refused.length === 0) return undefined;
      return {
        message: `Some model APIs refuse the property name ${refused.join(', ')} at ${pointer}: use up to 64 letters, digits, "_", "." and "-".`,
      };
    },
  },
  'plain-reference': {
    part(schema, { root, pointer }) {
      if (typeof schema.$ref !== 'string') return undefined;
      const flat = flatFormOf(root);
      const target = flat === root ? targetOf(root, schema) : undefined;
      const isNeeded = target
        ? isRecursive(root, target)
        : has(flat, (part) => isRecursive(flat, part));
      return (
        !isNeeded && { message: `The "$ref" at ${pointer} is not recursive. Write it in place.` }
      );
    },
  },
};

/** The arguments that hosts add by themselves. A call that has one of `signs` may have `others`. */
const HOST_ARGUMENTS = [
  { host: 'n8n', signs: ['toolCallId', 'chatInput'], others: ['sessionId', 'action', 'tool'] },
  { host: 'Cursor', signs: ['random_string'], others: [] },
];

/** For a tool that `takesAny` argument, `others` may be the model's own filters. */
export function hostArgumentsIn(sent: JsonObject, takesAny: boolean): string[] | undefined {
  const row = HOST_ARGUMENTS.find(({ signs }) => signs.some((key) => key in sent));
  return row && [...row.signs, ...(takesAny ? [] : row.others)];
}

function has(root: JsonObject, test: (part: JsonObject) => unknown): boolean {
  return partsOf(root).some(({ schema }) => test(schema));
}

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
function withInclusiveBounds(schema: JsonObject, mayLoosen: boolean): JsonObject | false {
  const { exclusiveMinimum: above, exclusiveMaximum: below, ...rest } = schema;
  const isWhole = statedTypes(schema)?.includes('number') === false;
  if (!isWhole && !mayLoosen) return false;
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
