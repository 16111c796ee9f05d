import { type Invocation, UnusableResult } from '../call/binding.js';
import type { Call } from '../call/call.js';
import type { MethodResult } from '../call/plan.js';
import { publishedPath } from '../catalog/argument-options.js';
import { ownArguments } from '../catalog/field-choice.js';
import { saysItWrites } from '../catalog/left-out-result.js';
import type { ToolEntry } from '../catalog/tool-entry.js';
import { isToolResult } from '../protocol/content.js';
import { invalidParams, McpToolError } from '../protocol/errors.js';
import { andThen, quote } from '../protocol/json.js';
import { objectParam, stringParam } from '../protocol/message.js';
import { watchingTransformer } from '../schema/output/serialized.js';
import { listProblems } from '../schema/problems.js';
import type { Problem } from '../schema/schema.js';
import type { Method, ServerOptions } from './runtime.js';
import { fitToBudget, lostResult } from './result-budget.js';
import { checkParamHeaders, planFor } from './run-handler.js';
import { readArguments, type ToolArguments } from './tool-arguments.js';
import { toolFailure, toolResult } from './tool-result.js';

/** One authorized use of a tool. */
export interface ToolUse extends ToolArguments {
  readonly call: Call;
  readonly tool: ToolEntry;
  readonly invocation: Invocation;
}

type ToolCall = Pick<ToolUse, 'call' | 'tool' | 'problems'>;

export type ToolRunner = (use: ToolUse) => Promise<MethodResult>;

/** Stands around every run of a tool. It may call `next`, or give a result of its own. */
export type ToolRunWrapper = (use: ToolUse, next: ToolRunner) => Promise<MethodResult>;

const interrupted = (reason: Error): MethodResult => toolFailure(reason.message);

export function callTool(run: ToolRunner, options: ServerOptions): Method {
  return (call, view) => {
    const name = stringParam(call.message.params, 'name');
    const sent = objectParam(call.message.params, 'arguments');
    const tool = view.findTool(name);
    call.nameAs(tool?.key);
    if (!tool) throw invalidParams(`Unknown tool: ${quote(name)}.`);
    // A plan that refuses uses no entry, so the caller passes the global guards before it is told.
    let read: ToolArguments;
    try {
      read = readArguments(call, tool, sent, options);
    } catch (error) {
      return { run: () => failureOf({ call, tool }, error) };
    }
    const body = ownArguments(tool, read.args);
    const problem = tool.binding.problemWith?.(body);
    if (problem)
      return { run: () => toolFailure(invalidArguments({ ...read, call, tool }, [problem])) };
    const plan = planFor(tool, { body, isForModel: true }, (invocation) => {
      // The choice of fields is put back only here, since guards may have changed the body.
      const args = tool.options.fields ? { ...body, fields: read.args.fields } : body;
      checkParamHeaders(call, tool, args);
      const { note, remark, problems } = read;
      return run({ call, tool, invocation, args, note, remark, problems });
    });
    plan.interrupted = interrupted;
    return plan;
  };
}

/** Runs a tool inside the wrappers, of which the first is the outermost. */
export function toolRunner(
  wrappers: readonly ToolRunWrapper[],
  options: ServerOptions,
): ToolRunner {
  return wrappers.reduceRight<ToolRunner>(
    (next, wrap) => (use) => wrap(use, next),
    (use) => runTool(use, options),
  );
}

/** Validates the arguments, runs the handler, and shapes its result. */
async function runTool(use: ToolUse, options: ServerOptions): Promise<MethodResult> {
  const { call, tool, invocation, args } = use;
  const run = (): unknown => andThen(validatedInput(use), (input) => invocation.invoke(input));
  let value: unknown;
  try {
    value = await call.run(
      tool.output?.hasTransforms?.() ? () => watchingTransformer(async () => run()) : run,
    );
  } catch (error) {
    return withNote(failureOf(use, error), use.note);
  }
  let outcome: MethodResult;
  try {
    if (value instanceof UnusableResult) throw value.cause;
    const shaped = await toolResult(tool, value, call.negotiated.version, args.fields);
    outcome = fitToBudget(tool, shaped, call.hooks.log, options.maxResultChars);
  } catch (error) {
    outcome = lostResult(tool, call.explain(error, tool.declaredAt).message);
  }
  const noted = withNote(withNote(withNote(outcome, invocation.note), use.remark), use.note);
  if (!saysItWrites(tool) || Object(noted.result).isError) return noted;
  return { ...noted, standIn: (reason) => lostResult(tool, reason) };
}

/** What was thrown, as a result for the model to read. A protocol error is thrown again. */
export function failureOf({ call, tool }: ToolCall, error: unknown): MethodResult {
  return toolFailure(call.explain(error, tool.declaredAt).message);
}

/** Validates the arguments. Call it inside `around`, since a custom validator may need the tenant's context too. */
export function validatedInput(use: ToolUse): unknown {
  const { tool, args, problems } = use;
  const judged = tool.input?.validate(args) ?? ({ ok: true, value: args } as const);
  return andThen(judged, (verdict) => {
    if (verdict.ok && !problems?.length) return verdict.value;
    throw new McpToolError(invalidArguments(use, verdict.ok ? [] : verdict.problems));
  });
}

/** `own` has the app's names of the arguments, unlike what `readArguments` found. */
function invalidArguments(
  { call, tool, problems = [] }: ToolCall,
  own: readonly Problem[],
): string {
  const told = new Set(problems.map(({ path }) => path));
  const others = own
    .map((problem) => ({ ...problem, path: publishedPath(tool, problem.path) }))
    .filter(({ path }) => !told.has(path));
  const listed = listProblems([...problems, ...others], call.hooks.limits.problems);
  return `Invalid arguments for ${tool.key}:\n${listed}`;
}

function withNote(outcome: MethodResult, note: string | undefined): MethodResult {
  const { result } = outcome;
  if (note === undefined || !isToolResult(result)) return outcome;
  const content = [...result.content, { type: 'text', text: note }];
  return { ...outcome, result: { ...result, content } };
}
