// The rows of a long list mostly have one class and the same keys. For those, a plan is compiled to
// a function that names each property, which V8 runs several times faster than the walk's loop.
import type { JsonObject } from '../../protocol/json.js';
import { memoize } from '../memoize.js';
import { hasToJson } from './built-ins.js';
import { type Named, namedBy, type Plan, type Rule } from './plan.js';
import type { Member, OutputShape } from './shape.js';
import type { Walk } from './to-json.js';

/** Gives `undefined`, and has run none of the app's code, if the row is of another kind. */
export type RowCopier = (row: object, walk: Walk) => JsonObject | undefined;

/** A position in the rows of a list, which remembers what served there last. */
export interface Position {
  readonly shape: OutputShape;
  readonly named: Named;
  copier?: RowCopier;
  misses: number;
  items?: Position;
}

/** Rows with ever new keys are left to the walk, once a plan has this many copiers. */
const MAX_COPIERS = 200;
/** V8 does not optimize the function for a wider row. */
const MAX_KEYS = 64;

/** A row with one of these methods may be no data, or have a JSON of its own. */
const METHODS = ['toJSON', 'then', 'next', 'subscribe', 'arrayBuffer'];

const copiersOf = memoize((_plan: Plan) => new Map<string, RowCopier | undefined>());

/** The copier for rows like `row`, unless the plan leaves something to decide for each of them. */
export function copierFor(row: object, plan: Plan, shape: OutputShape): RowCopier | undefined {
  const keys = Object.keys(row);
  if (keys.length > MAX_KEYS || plan.extendsBuiltIn) return undefined;
  const copiers = copiersOf(plan);
  const prototype = Reflect.getPrototypeOf(row);
  const layout = JSON.stringify([prototype === null, keys]);
  if (!copiers.has(layout) && copiers.size < MAX_COPIERS) {
    copiers.set(layout, compile(prototype, keys, plan, shape));
  }
  return copiers.get(layout);
}

interface Column extends Member {
  readonly key: string;
  readonly name: string;
  readonly rule: Rule;
}

function columnsOf(keys: readonly string[], plan: Plan, shape: OutputShape): Column[] | undefined {
  const byName = new Map<string, { key: string; rule: Rule }>();
  for (const key of new Set([...keys, ...plan.added])) {
    const rule = plan.ruleOf(key);
    if (!rule) continue;
    const isPerRow = byName.has(rule.name) || rule.types.some((typeOf) => typeOf.length > 0);
    if (isPerRow || rule.name === '__proto__') return undefined;
    byName.set(rule.name, { key, rule });
  }
  return [...(shape.fields ?? byName).keys()].flatMap((name) => {
    const read = byName.get(name) ?? byName.get(shape.fields?.get(name)?.key ?? name);
    const member = shape.member(name);
    return read && member ? { ...member, ...read, name } : [];
  });
}

function compile(
  prototype: object | null,
  keys: readonly string[],
  plan: Plan,
  shape: OutputShape,
): RowCopier | undefined {
  for (const _inherited in prototype) return undefined;
  if (shape.schemaShape.isUnion || (plan.adopter && hasToJson(plan.adopter.prototype)))
    return undefined;
  const columns = columnsOf(keys, plan, shape);
  if (!columns) return undefined;
  const runsCode = plan.added.length > 0 || columns.some(({ rule }) => rule.steps.length > 0);
  const positions = columns.map(({ shape, rule }) => ({
    shape,
    named: namedBy(rule, {}),
    misses: 0,
  }));
  const transforms = columns.map(({ rule }) => rule.steps);
  // A key enters the source only as a JSON string, which is a JavaScript string too.
  const quoted = JSON.stringify;
  const statements = columns.map(
    ({ key, name, rule, dropsNull }, at) => `
      value = owner[${quoted(key)}], position = positions[${at}];
      ${plan.added.includes(key) ? `if (typeof value === 'function') value = value.call(owner);` : ''}
      ${rule.steps.length > 0 ? `held = value; for (const step of transforms[${at}]) value = step(value, held, owner, row);` : ''}
      if (typeof value !== 'string' && !Number.isFinite(value))
        value = walk.json(value, position.shape, position.named, ${quoted(name)}, position);
      if (value ${dropsNull ? '!=' : '!=='} undefined) json[${quoted(name)}] = value;`,
  );
  const source = `return (row, walk) => {
    if (ArrayBuffer.isView(row)) return;
    let count = 0, value, held, position;
    for (const key in row) if (key !== keys[count++]) return;
    if (count !== ${keys.length}) return;
    if (${METHODS.map((name) => `typeof row.${name} === 'function'`).join(' || ')}) return;
    if (row[Symbol.asyncIterator] || Object.getPrototypeOf(row) !== prototype) return;
    const owner = ${runsCode ? 'plan.adopt(row)' : 'row'}, json = {};
    ${statements.join('')}
    return json;
  }`;
  const scope = { prototype, keys, plan, positions, transforms };
  try {
    // oxlint-disable-next-line typescript/no-implied-eval -- the source holds only quoted keys
    return new Function(...Object.keys(scope), source)(...Object.values(scope));
  } catch (error) {
    // Node was started with --disallow-code-generation-from-strings.
    if (error instanceof EvalError) return undefined;
    throw error;
  }
}
