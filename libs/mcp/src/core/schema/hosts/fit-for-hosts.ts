// What hosts and model APIs refuse in a tool, though the protocol allows it.
import { isDeepStrictEqual } from 'node:util';
import { canonicalJson, isObject, type JsonObject, quote } from '../../protocol/json.js';
import type { Direction } from '../schema.js';
import { flatten, hasRepeatedName, withoutScopes } from '../json-schema/references.js';
import {
  hasPart,
  isRecursive,
  mapSubschemas,
  memberOf,
  resolveRef,
} from '../json-schema/subschemas.js';
import { SchemaShape } from '../json-schema/schema-shape.js';
import { arrayOrEmpty, isAnnotation, isUnion, statedTypes, UNIONS } from '../json-types.js';
import { memoize } from '../memoize.js';

/** Something in a tool that some hosts refuse. */
export interface HostFinding {
  readonly rule: string;
  /** Whether the tool is listed in a safe form, so that the developer has nothing to do. */
  readonly isFixed: boolean;
  /** What the developer has to change, if anything. */
  readonly message: string;
}

/** Where in a schema a rule is looking. */
interface SchemaLocation {
  readonly root: JsonObject;
  /** A JSON pointer, such as `#/properties/limit`. */
  readonly pointer: string;
  /**
   * Whether the schema here may be listed as looser than it is checked. It may not under a keyword
   * such as `not` or `oneOf`, where a client would then refuse valid arguments.
   */
  readonly mayLoosen: boolean;
}

/** Gives the form to list in place of what hosts refuse, or a warning if no form is safe. */
type SchemaRule = (schema: JsonObject, at: SchemaLocation) => JsonObject | string | false;

const TOOL_NAME = /^[a-z_][\w-]{0,63}$/i;
/** Cursor counts the server's name, a separator and the tool's name. */
const MAX_FULL_NAME = 60;
const MAX_DESCRIPTION = 2048;
const PROPERTY_NAME = /^[\w.-]{1,64}$/;

/** The keywords with which an object that names no property still says what it takes. */
const OPENINGS =
  /^(additional|pattern|unevaluated|min)Properties$|^(propertyNames|required|dependen\w+|\w+Of|if|not|\$ref)$/;

/** The keywords that mean the same whatever stands beside them. */
const INDEPENDENT =
  /^(type|enum|const|pattern|format|required|multipleOf|uniqueItems|(min|max)(imum|Length|Items|Properties)|exclusiveM\w+)$/;

/** A looser schema under one of these can make the whole stricter. */
const INVERTING = ['not', 'if', 'oneOf', 'contains'];

/** Clients compile an output's schema too, so what stops their validator counts there as well. */
const RULES_FOR_OUTPUT = ['scoped-reference', 'draft-07', 'not-nullable'];

/** For a schema's root, in the order in which they apply. Each sees the safe forms of those before. */
const ROOT_RULES: Record<string, SchemaRule> = {
  'scoped-reference': (root) =>
    withoutScopes(root) !== root &&
    (hasRepeatedName(root) || hasPart(root, ({ $dynamicRef }) => $dynamicRef)) &&
    withoutScopes(root),
  'draft-07'(root) {
    if (!String(root.$schema).includes('draft-07')) return false;
    if (!hasPart(root, needsDraft07)) return without(root, '$schema');
    return 'Some hosts refuse a draft-07 schema. Write it in 2020-12, without "$schema".';
  },
  'root-union'(root) {
    const union = UNIONS.find((keyword) => keyword in root);
    return !!union && `The input has "${union}" at its root. Move it into a property.`;
  },
  'no-properties': (root) =>
    !root.properties && !isUnion(root) && 'The input has no "properties". Add them, even as {}.',
  // A strict host needs this keyword on a tool with no arguments.
  'no-arguments'(root) {
    if (!isObject(root.properties) || Object.keys(root.properties).length > 0) return false;
    const isOpen = Object.keys(root).some((key) => OPENINGS.test(key) && root[key] !== undefined);
    return !isOpen && { ...root, additionalProperties: false };
  },
};

/** For every part of a schema, after the rules for its root. */
const PART_RULES: Record<string, SchemaRule> = {
  'not-nullable': (schema) =>
    schema.nullable === false &&
    [schema.type].flat().includes('null') &&
    without(schema, 'nullable'),
  'exclusive-bound'(schema, { pointer, mayLoosen }) {
    if ((schema.exclusiveMinimum ?? schema.exclusiveMaximum) === undefined) return false;
    if (mayLoosen || isOfIntegers(schema)) return withInclusiveBounds(schema);
    return `Some hosts refuse the exclusive bound at ${pointer}. Use "minimum" or "maximum".`;
  },
  'closed-tuple'(schema) {
    if (schema.items !== false) return false;
    const { length } = arrayOrEmpty(schema.prefixItems);
    return { ...schema, items: {}, maxItems: Math.min(length, Number(schema.maxItems ?? length)) };
  },
  'no-items': (schema, { pointer }) =>
    lacksItems(schema) && `The array at ${pointer} has no "items".`,
  lookaround(schema, { pointer, mayLoosen }) {
    const { pattern, format } = schema;
    if (typeof pattern !== 'string' || !needsBacktracking(pattern)) return false;
    // A `format` already tells the model what such a pattern spells out.
    const noted = format ? schema : withAddedNote(schema, `Must match /${pattern}/.`);
    if (mayLoosen) return without(noted, 'pattern');
    return `Some hosts refuse the lookaround or backreference in the "pattern" at ${pointer}.`;
  },
  'property-name'({ properties }, { pointer }) {
    if (!isObject(properties)) return false;
    const refused = Object.keys(properties).filter((name) => !PROPERTY_NAME.test(name));
    if (refused.length === 0) return false;
    return `Some model APIs refuse the property name ${refused.map(quote).join(', ')} at ${pointer}: use up to 64 letters, digits, "_", "." and "-".`;
  },
  'plain-reference'(schema, { root, pointer }) {
    if (typeof schema.$ref !== 'string') return false;
    const flat = withoutScopes(root);
    const target = flat === root && targetOf(root, schema);
    const isNeeded = target
      ? isRecursive(root, target)
      : hasPart(flat, (part) => isRecursive(flat, part));
    return !isNeeded && `The "$ref" at ${pointer} is not recursive. Write it in place.`;
  },
};

export function toolFindings(
  { name, description = '' }: { name: string; description?: string },
  server: string,
): HostFinding[] {
  const findings: HostFinding[] = [];
  if (!TOOL_NAME.test(name)) {
    const message =
      'Some model APIs refuse its name: use up to 64 letters, digits, "_" and "-", and start with a letter or "_".';
    findings.push({ rule: 'tool-name', isFixed: false, message });
  } else if (`${server}:${name}`.length > MAX_FULL_NAME) {
    const message = `Cursor drops a tool whose name and the server's are over ${MAX_FULL_NAME - 1} characters together. Shorten one.`;
    findings.push({ rule: 'full-name', isFixed: false, message });
  }
  if (description.length > MAX_DESCRIPTION) {
    const message = `Claude Code cuts its description at ${MAX_DESCRIPTION} characters. Move the details to its arguments.`;
    findings.push({ rule: 'long-description', isFixed: false, message });
  }
  return findings;
}

/** The schema to list, with what was found. Values are still checked against the given one. */
export const fitForHosts = {
  input: memoize((json: JsonObject) => fit(json, 'input')),
  output: memoize((json: JsonObject) => fit(json, 'output')),
};

function fit(source: JsonObject, direction: Direction) {
  const findings: HostFinding[] = [];
  const apply = (rules: typeof ROOT_RULES, part: JsonObject, at: SchemaLocation): JsonObject => {
    let safe = part;
    for (const rule in rules) {
      if (direction === 'output' && !RULES_FOR_OUTPUT.includes(rule)) continue;
      const found = rules[rule]?.(safe, at);
      if (!found) continue;
      const isFixed = typeof found !== 'string';
      findings.push({ rule, isFixed, message: isFixed ? '' : found });
      if (isFixed) safe = found;
    }
    return safe;
  };
  const root = apply(ROOT_RULES, source, { root: source, pointer: '#', mayLoosen: true });
  let invertsAnywhere: boolean | undefined;
  const inverts = (parent: JsonObject, keyword = ''): boolean => {
    if (keyword === 'oneOf') return !isTagged(arrayOrEmpty(parent.oneOf));
    if (keyword !== '$defs' && keyword !== 'definitions') return INVERTING.includes(keyword);
    // A definition may be used from anywhere.
    return (invertsAnywhere ??= hasPart(root, (part) => INVERTING.some((each) => each in part)));
  };
  const visit = (part: JsonObject, pointer: string, mayLoosen: boolean): JsonObject => {
    const own = apply(PART_RULES, part, { root, pointer, mayLoosen });
    return mapSubschemas(own, (child, steps) =>
      visit(child, `${pointer}/${steps.join('/')}`, mayLoosen && !inverts(part, steps[0])),
    );
  };
  const json = visit(root, '#', true);
  return { json: findings.some(({ isFixed }) => isFixed) ? json : source, findings };
}

/** Whether a required constant tells all the alternatives apart, as in a discriminated union. */
function isTagged(options: readonly unknown[]): boolean {
  const requiredIn = (option: unknown): readonly unknown[] =>
    memberOf(option, 'type') === 'object' ? arrayOrEmpty(memberOf(option, 'required')) : [];
  return requiredIn(options[0]).some((key) => {
    const tags = options
      .filter((option) => requiredIn(option).includes(key))
      .map((option) => ['properties', String(key), 'const'].reduce(memberOf, option));
    return !tags.includes(undefined) && new Set(tags.map(canonicalJson)).size === options.length;
  });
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
  const earlier = typeof schema.description === 'string' ? `${schema.description}\n` : '';
  return { ...schema, description: earlier + note };
}

/**
 * Rewrites a generated schema into the form that every model API accepts, with the same verdicts:
 * `items` on every array, `properties` at an object's root, and no `$ref` unless the type is
 * recursive.
 */
export function makePortable(source: JsonObject): JsonObject {
  const { $schema: _dialect, ...root } = flatten(source);
  // Even an empty `items` evaluates every item, and would leave `unevaluatedItems` none to judge.
  const mayAddItems = !hasPart(root, (part) => part.unevaluatedItems !== undefined);
  const rewrite = (schema: JsonObject, isRoot = false): JsonObject => {
    const { $ref, $defs: _defs, ...own } = schema;
    const copy = mapSubschemas(own, (child) => rewrite(child));
    const target = targetOf(root, schema);
    const isInlined = target && (isRoot || !isRecursive(root, target));
    const whole = isInlined
      ? joined(rewrite(target), copy)
      : { ...($ref !== undefined && { $ref }), ...copy };
    return mayAddItems && lacksItems(whole) ? { ...whole, items: {} } : whole;
  };
  const portable = rewrite(root, true);
  const recursive = Object.entries(root.$defs ?? {}).flatMap(([name, schema]) =>
    isObject(schema) && isRecursive(root, schema) ? [[name, rewrite(schema)]] : [],
  );
  const isOfObjects = (portable.type ?? SchemaShape.of(portable).types.join()) === 'object';
  return {
    ...(isOfObjects && { type: 'object', properties: {} }),
    ...portable,
    ...(recursive.length > 0 && { $defs: Object.fromEntries(recursive) }),
  };
}

/** What a schema's `$ref` points at, with a boolean schema spelt as an object. */
function targetOf(root: JsonObject, { $ref }: JsonObject): JsonObject | undefined {
  const target = typeof $ref === 'string' ? resolveRef(root, $ref) : undefined;
  if (typeof target === 'boolean') return target ? {} : { not: {} };
  return isObject(target) ? target : undefined;
}

function lacksItems({ type, items }: JsonObject): boolean {
  return items === undefined && (Array.isArray(type) ? type.includes('array') : type === 'array');
}

/** One schema that demands all that a reference's target and the keywords beside it do. */
function joined(target: JsonObject, siblings: JsonObject): JsonObject {
  const canMerge = Object.entries(siblings).every(
    ([keyword, value]) =>
      isAnnotation(keyword) ||
      (INDEPENDENT.test(keyword) &&
        (!(keyword in target) || isDeepStrictEqual(target[keyword], value))),
  );
  // `nullable` would widen the `type` that came to stand beside it.
  if (canMerge && !(target.nullable && siblings.type)) return { ...target, ...siblings };
  return { ...siblings, allOf: [target, ...arrayOrEmpty(siblings.allOf)] };
}
