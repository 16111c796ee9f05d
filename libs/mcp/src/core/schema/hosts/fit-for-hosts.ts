import type { JsonObject } from '../../protocol/json.js';
import type { Direction } from '../dto-class.js';
import { mapSubschemas, memberOf, partsOf } from '../json-schema/subschemas.js';
import { arrayOrEmpty } from '../json-types.js';
import { memoize } from '../memoize.js';
import { type Violation, HOST_RULES, type HostRule } from './host-rules.js';

/** Something in a tool that some hosts refuse. */
export interface HostFinding {
  /** The id of the rule in `HOST_RULES`. */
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

const RULES = Object.entries(HOST_RULES).map(([id, rule]) => ({ id, ...rule }));

/** The checks of one kind. They are picked out once, since a boot may run them on many tools. */
function checksOf<Kind extends 'tool' | 'root' | 'part'>(kind: Kind, subject?: Direction) {
  return RULES.flatMap((rule) => {
    const check = rule[kind];
    return check && (subject !== 'output' || rule.coversOutput) ? [{ id: rule.id, check }] : [];
  });
}

const TOOL_CHECKS = checksOf('tool');
const SCHEMA_CHECKS = {
  input: { ofRoot: checksOf('root'), ofParts: checksOf('part') },
  output: { ofRoot: checksOf('root', 'output'), ofParts: checksOf('part', 'output') },
};

export function toolFindings(...tool: Parameters<Required<HostRule>['tool']>): HostFinding[] {
  return TOOL_CHECKS.flatMap(({ id: rule, check }) => {
    const violation = check(...tool);
    return violation ? [{ rule, subject: 'tool', message: violation.message, isFixed: false }] : [];
  });
}

export const fitForHosts: Readonly<Record<Direction, (json: JsonObject) => FittedSchema>> = {
  input: memoize((json: JsonObject) => fit(json, 'input')),
  output: memoize((json: JsonObject) => fit(json, 'output')),
};

function fit(source: JsonObject, subject: Direction): FittedSchema {
  const findings: HostFinding[] = [];
  const record = (
    rule: string,
    pointer: string,
    { message, safe }: Violation,
  ): JsonObject | undefined => {
    findings.push({ rule, subject, pointer, message, isFixed: Boolean(safe) });
    return safe || undefined;
  };
  const { ofRoot, ofParts } = SCHEMA_CHECKS[subject];
  let root = source;
  for (const { id, check } of ofRoot) {
    const violation = check(root);
    if (violation) root = record(id, '#', violation) ?? root;
  }
  const visit = (part: JsonObject, pointer: string, mayLoosen: boolean): JsonObject => {
    const location = { root, pointer, mayLoosen };
    let own = part;
    for (const { id, check } of ofParts) {
      const violation = check(own, location);
      if (violation) own = record(id, pointer, violation) ?? own;
    }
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
