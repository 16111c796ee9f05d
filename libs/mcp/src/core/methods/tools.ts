import { type Invocation, UnusableResult } from '../call/binding.js';
import type { Call } from '../call/call.js';
import type { Limits } from '../call/limits.js';
import type { MethodResult } from '../call/plan.js';
import { chosenOutput, ownArguments } from '../catalog/field-choice.js';
import type { ToolEntry } from '../catalog/tool-entry.js';
import { isToolResult } from '../protocol/content.js';
import { invalidParams, McpToolError } from '../protocol/errors.js';
import { type JsonObject, quote } from '../protocol/json.js';
import { objectParam, stringParam } from '../protocol/message.js';
import { listProblems } from '../schema/problems.js';
import type { Verdict } from '../schema/schema.js';
import { noteOnIgnored, withNote } from './ignored-arguments.js';
import type { Method } from './method.js';
import { lostResult, ResultBudget } from './result-budget.js';
import { checkParamHeaders, convertedArguments, planFor } from './run-handler.js';
import type { Runtime } from './runtime.js';
import { toolFailure, toolResult } from './tool-result.js';

/** One authorized use of a tool. */
export interface ToolUse {
  readonly call: Call;
  readonly tool: ToolEntry;
  readonly invocation: Invocation;
  readonly args: JsonObject;
  /** Ends the result, and names the arguments that were ignored. */
  readonly note?: string;
  /** The binding's remark on the arguments, which only a success carries. */
  readonly remark?: string;
}

export type ToolRunner = (use: ToolUse) => Promise<MethodResult>;

/** Stands around every run of a tool. It may call `next`, or give a result of its own. */
export type ToolRunWrapper = (use: ToolUse, next: ToolRunner) => Promise<MethodResult>;

export function callTool(run: ToolRunner, limits: Limits, mentionsIgnored = false): Method {
  return (call, view) => {
    const name = stringParam(call.message.params, 'name');
    const sent = objectParam(call.message.params, 'arguments');
    const tool = view.findTool(name);
    call.nameAs(tool?.key);
    if (!tool) throw invalidParams(`Unknown tool: ${quote(name)}.`);
    const all = convertedArguments(tool, sent, limits) ?? {};
    const declared = ownArguments(tool, all);
    const reading = tool.binding.readArguments?.(ownArguments(tool, sent), declared);
    const body = reading?.args ?? declared;

    if (reading?.problem) {
      // This plan uses no entry, so the caller passes the global guards before it is told.
      return { run: () => toolFailure(`Invalid arguments for ${tool.key}:\n- ${reading.problem}`) };
    }
    const plan = planFor(tool, { body, isForModel: true }, (invocation) => {
      // The choice of fields is put back only here, since guards may have changed the body.
      const args = tool.options.fields ? { ...body, fields: all.fields } : body;
      checkParamHeaders(call, tool, args);
      const note = mentionsIgnored ? noteOnIgnored(tool, sent, limits) : undefined;
      return run({ call, tool, invocation, args, note, remark: reading?.remark });
    });
    plan.interrupted = interruptedTool;
    return plan;
  };
}

/** Runs a tool inside the wrappers, of which the first is the outermost. */
export function toolRunner(
  wrappers: readonly ToolRunWrapper[],
  { limits, log, options }: Pick<Runtime, 'limits' | 'log' | 'options'>,
): ToolRunner {
  const budget = new ResultBudget(options.maxResultChars, log);
  return wrappers.reduceRight<ToolRunner>(
    (next, wrap) => (use) => wrap(use, next),
    (use) => {
      const { note } = use;
      const outcome = runTool(use, limits, budget);
      return note === undefined ? outcome : outcome.then((result) => withNote(result, note));
    },
  );
}

/** Validates the arguments, runs the handler, and shapes its result. */
function runTool(use: ToolUse, limits: Limits, budget: ResultBudget): Promise<MethodResult> {
  const { call, tool, invocation, args } = use;
  return orToolFailure(use, async () => {
    const value = await call.run(async () => invocation.invoke(await validatedInput(use, limits)));
    let outcome: MethodResult;
    try {
      if (value instanceof UnusableResult) throw value.cause;
      const output = chosenOutput(tool, args);
      const { version } = call.negotiated;
      const shaped = await (output
        ? toolResult({ ...tool, output }, withoutOwnText(value), version)
        : toolResult(tool, value, version));
      outcome = budget.fit(tool, shaped);
    } catch (error) {
      outcome = { result: lostResult(tool, call.explain(error, tool.place).message) };
    }
    return use.remark === undefined ? outcome : withNote(outcome, use.remark);
  });
}

/** A handler's own text speaks of the whole output, so the chosen fields' JSON takes its place. */
function withoutOwnText(value: unknown): unknown {
  const hasOutput = isToolResult(value) && value.structuredContent !== undefined && !value.isError;
  return hasOutput ? { ...value, content: [] } : value;
}

/** Runs work for a tool, whose failure is a result for the model to read. */
export async function orToolFailure(
  { call, tool }: ToolUse,
  work: () => Promise<MethodResult>,
): Promise<MethodResult> {
  try {
    return await work();
  } catch (error) {
    return toolFailure(call.explain(error, tool.place).message);
  }
}

/** Validates the arguments. Call it inside `around`, since a custom validator may need the tenant's context too. */
export async function validatedInput({ tool, args }: ToolUse, limits: Limits): Promise<unknown> {
  const verdict: Verdict<unknown> = (await tool.input?.validate(args)) ?? { ok: true, value: args };
  if (verdict.ok) return verdict.value;
  const problems = listProblems(verdict.problems, limits.problems);
  throw new McpToolError(`Invalid arguments for ${tool.key}:\n${problems}`);
}

function interruptedTool(reason: Error): MethodResult {
  return toolFailure(reason.message);
}
