// What becomes of an argument that a tool can't take as it was sent. This holds for every source.
import type { Call } from '../call/call.js';
import { publishedPath } from '../catalog/argument-options.js';
import { inputProperties } from '../catalog/entry.js';
import type { ToolEntry } from '../catalog/tool-entry.js';
import { type JsonObject, pick, quote } from '../protocol/json.js';
import { converterOf } from '../schema/json-schema/convert.js';
import { MAX_PROBLEMS, pathTo } from '../schema/problems.js';
import type { Loss, Problem } from '../schema/schema.js';
import type { ServerOptions } from './runtime.js';
import { argumentBounds } from './run-handler.js';

export interface ToolArguments {
  /** The converted arguments, under the names that the app knows. */
  readonly args: JsonObject;
  /** Why the tool must not run. The caller is told once the guards have passed. */
  readonly problems?: readonly Problem[];
  /** Ends the result, and names the arguments that were ignored. */
  readonly note?: string;
  /** Ends a success, and names the blank values that were left out. */
  readonly remark?: string;
}

const NOT_KNOWN = 'is not a known property.';

/** Looking for the nearest name takes time, so only the start of a longer one is compared. */
const MAX_NAME_LENGTH = 64;

/** The arguments that hosts add by themselves. A call that has one of `signs` may have `others`. */
const HOST_ARGUMENTS = [
  { host: 'n8n', signs: ['toolCallId', 'chatInput'], others: ['sessionId', 'action', 'tool'] },
  { host: 'Cursor', signs: ['random_string'], others: [] },
];

const takesNothing = converterOf(() => ({ properties: {} }), { dropsUndeclared: true });

export function readArguments(
  call: Call,
  tool: ToolEntry,
  sent: JsonObject,
  { ignoredArguments: ignored }: ServerOptions,
): ToolArguments {
  const { input, shaping, options } = tool;
  const { limits } = call.hooks;
  const losses: Loss[] = [];
  const convertOwn = input?.convert ?? takesNothing;
  const convert = shaping?.converter(convertOwn, call.context) ?? convertOwn;
  const args = convert(withoutHostArguments(sent, tool), ...argumentBounds(limits), losses);
  if (losses.length === 0) return { args };

  const { readOnlyHint, destructiveHint } = options.annotations ?? {};
  const problems: Problem[] = [];
  const [unknown, blank]: [Loss[], Loss[]] = [[], []];
  const refuse = (loss: Loss, message: string): unknown =>
    problems.push({ path: pathOf(loss, tool), message });
  for (const loss of losses) {
    if (problems.length >= MAX_PROBLEMS) break;
    if (loss.kind === 'invalid') refuse(loss, loss.message);
    else if (loss.kind === 'undeclared') {
      if (readOnlyHint || ignored) unknown.push(loss);
      else refuse(loss, NOT_KNOWN + (problems.length < limits.problems ? hintOn(loss, tool) : ''));
    } else if (readOnlyHint) continue;
    else if (destructiveHint) refuse(loss, 'must not be null or "". Give a value, or leave it out');
    else blank.push(loss);
  }
  const named = (some: readonly Loss[]): string => {
    const paths = some.slice(0, limits.problems).map((loss) => pathOf(loss, tool));
    const more = some.length - paths.length;
    return paths.map(quote).join(', ') + (more > 0 ? ` and ${more} more` : '');
  };
  const known = Object.keys(inputProperties(input)).map(quote).join(', ');
  const note = `These arguments were ignored: ${named(unknown)}. ${tool.key} takes ${known || 'no arguments'}.`;
  const remark = `Left out: ${named(blank)}. This tool reads null or "" there as "not given", and cannot clear such a field.`;
  return {
    args,
    problems,
    note: unknown.length > 0 && ignored !== 'silent' ? note : undefined,
    remark: blank.length > 0 ? remark : undefined,
  };
}

function withoutHostArguments(sent: JsonObject, { input }: ToolEntry): JsonObject {
  const host = HOST_ARGUMENTS.find(({ signs }) => signs.some((key) => key in sent));
  if (!host) return sent;
  // For a tool that takes any argument, `others` may be the model's own filters.
  const added = [...host.signs, ...(input?.json.additionalProperties ? [] : host.others)];
  const isKept = (key: string): boolean =>
    !added.includes(key) || Object.hasOwn(inputProperties(input), key);
  return pick(sent, Object.keys(sent).filter(isKept));
}

function pathOf({ keys, isPublished }: Loss, tool: ToolEntry): string {
  const path = keys.reduce<string>(pathTo, '');
  return isPublished ? path : publishedPath(tool, path);
}

function hintOn({ keys, known = [] }: Loss, { input }: ToolEntry): string {
  const names = keys.length === 1 ? Object.keys(inputProperties(input)) : known;
  const wanted = String(keys.at(-1)).slice(0, MAX_NAME_LENGTH).toLowerCase();
  const distances = names.map((name) => editDistance(wanted, name.toLowerCase()));
  const nearest = names[distances.indexOf(Math.min(...distances))];
  return nearest === undefined ? ' Leave it out' : ` The nearest is ${quote(nearest)}`;
}

function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, at) => at);
  for (const [line, letter] of from.split('').entries()) {
    let left = line;
    row = row.map((above, at, previous) => {
      const replaced = (previous[at - 1] ?? Infinity) + Number(letter !== to[at - 1]);
      return (left = Math.min(above + 1, left + 1, replaced));
    });
  }
  return row[to.length] ?? 0;
}
