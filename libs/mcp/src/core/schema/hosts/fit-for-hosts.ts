import type { JsonObject } from '../../protocol/json.js';
import type { Direction } from '../dto-class.js';
import { mapSubschemas, memberOf, partsOf } from '../json-schema/subschemas.js';
import { arrayOrEmpty } from '../json-types.js';
import { memoize } from '../memoize.js';
import {
  PART_RULES,
  ROOT_RULES,
  RULES_FOR_OUTPUT,
  type SchemaLocation,
  type SchemaRule,
  TOOL_RULES,
  type ToolText,
} from './host-rules.js';

/** Something in a tool that some hosts refuse. */
export interface HostFinding {
  /** The rule's key in its table. */
  readonly rule: string;
  readonly subject: 'tool' | Direction;
  /** The location in the schema, as a JSON pointer. */
  readonly pointer?: string;
  readonly message: string;
  /** Whether the tool is listed in a safe form, so that the developer has nothing to do. */
  readonly isFixed: boolean;
}

/** The schema to list. Values are still checked against the one that it was made from. */
export interface FittedSchema {
  readonly json: JsonObject;
  readonly findings: readonly HostFinding[];
}

/** A looser schema under one of these can make the whole stricter. */
const INVERTING = new Set(['not', 'if', 'oneOf', 'contains']);

export function toolFindings(tool: ToolText, server: string): HostFinding[] {
  return Object.entries(TOOL_RULES).flatMap(([rule, check]) => {
    const message = check(tool, server);
    return message ? [{ rule, subject: 'tool', message, isFixed: false }] : [];
  });
}

export const fitForHosts: Readonly<Record<Direction, (json: JsonObject) => FittedSchema>> = {
  input: memoize((json: JsonObject) => fit(json, 'input')),
  output: memoize((json: JsonObject) => fit(json, 'output')),
};

function fit(source: JsonObject, subject: Direction): FittedSchema {
  const findings: HostFinding[] = [];
  const apply = (
    rules: Record<string, SchemaRule>,
    part: JsonObject,
    at: SchemaLocation,
  ): JsonObject => {
    let safest = part;
    for (const rule in rules) {
      if (subject === 'output' && !RULES_FOR_OUTPUT.includes(rule)) continue;
      const violation = rules[rule]?.(safest, at);
      if (!violation) continue;
      const { message, safe } = violation;
      findings.push({ rule, subject, pointer: at.pointer, message, isFixed: Boolean(safe) });
      safest = safe || safest;
    }
    return safest;
  };
  const root = apply(ROOT_RULES, source, { root: source, pointer: '#', mayLoosen: true });
  const visit = (part: JsonObject, pointer: string, mayLoosen: boolean): JsonObject => {
    const own = apply(PART_RULES, part, { root, pointer, mayLoosen });
    return mapSubschemas(own, (child, steps) =>
      visit(child, `${pointer}/${steps.join('/')}`, mayLoosen && !inverts(part, steps[0], root)),
    );
  };
  const json = visit(root, '#', true);
  return { json: findings.some(({ isFixed }) => isFixed) ? json : source, findings };
}

function inverts(parent: JsonObject, keyword: string | undefined, root: JsonObject): boolean {
  if (keyword === 'oneOf') return !isTagged(arrayOrEmpty(parent.oneOf));
  if (keyword !== '$defs' && keyword !== 'definitions') return INVERTING.has(keyword ?? '');
  // A definition may be used from anywhere.
  return invertingPartsOf(root).length > 0;
}

const invertingPartsOf = memoize((root: JsonObject) =>
  partsOf(root).filter(({ schema }) => [...INVERTING].some((each) => each in schema)),
);

/** Whether a required constant tells all the alternatives apart, as in a discriminated union. */
function isTagged(options: readonly unknown[]): boolean {
  const tagOf = (option: unknown, key: unknown): unknown =>
    arrayOrEmpty(memberOf(option, 'required')).includes(key) &&
    memberOf(option, 'type') === 'object'
      ? memberOf(memberOf(memberOf(option, 'properties'), String(key)), 'const')
      : undefined;
  return arrayOrEmpty(memberOf(options[0], 'required')).some((key) => {
    const tags = new Set(options.map((option) => JSON.stringify(tagOf(option, key))));
    return tags.size === options.length && options.every((each) => tagOf(each, key) !== undefined);
  });
}
