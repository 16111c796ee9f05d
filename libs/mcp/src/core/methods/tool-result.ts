import type { MethodResult } from '../call/plan.js';
import { checkAndDropNulls, checkContent } from '../protocol/content.js';
import { contentFor, isToolResult, type McpToolResult } from '../protocol/content.js';
import { wellFormed } from '../protocol/json.js';
import type { Version } from '../protocol/versions.js';
import { withChosenFields } from '../catalog/field-choice.js';
import { isObjectOutput, type ToolEntry } from '../catalog/tool-entry.js';
import { type OutputSchema, WrittenJson } from '../schema/schema.js';
import { toJson } from '../schema/output/to-json.js';

export function toolFailure(text: string): ToolOutcome {
  return { result: { content: [{ type: 'text', text }], isError: true } };
}

export interface ToolOutcome extends MethodResult {
  readonly result: McpToolResult;
}

/** Turns what a handler returned into a result that `version` can carry, with the chosen `fields`. */
export async function toolResult(
  tool: ToolEntry,
  value: unknown,
  version: Version,
  fields?: unknown,
): Promise<ToolOutcome> {
  const whole = tool.output ? await checkedResult(tool.output, value) : plainResult(value);
  const result = fields ? withChosenFields(tool, fields, whole) : whole;
  if (version.lacks.length > 0) {
    result.content = result.content.map((content) => contentFor(version, content));
  }
  const { structuredContent } = result;
  if (structuredContent === undefined) return { result };
  const isWritten = value instanceof WrittenJson && value.value === structuredContent;
  const json = isWritten ? value.text : jsonText(structuredContent);
  // Many clients show the model only `content`, so structured output also comes as text.
  if (result.content.length === 0) result.content = [{ type: 'text', text: json }];
  if (!version.wrapsOutput || isObjectOutput(tool, structuredContent)) {
    return { result, structuredJson: json };
  }
  result.structuredContent = { result: structuredContent };
  return { result, structuredJson: `{"result":${json}}` };
}

function plainResult(value: unknown): McpToolResult {
  const json = toJson(value);
  if (json === undefined) return { content: [] };
  if (!isToolResult(json)) return { content: [{ type: 'text', text: textOf(json) }] };
  checkAndDropNulls(json, 'the result');
  for (const content of json.content) checkContent(content);
  return json;
}

async function checkedResult(output: OutputSchema, value: unknown): Promise<McpToolResult> {
  if (!isToolResult(value) || (value.structuredContent === undefined && !value.isError)) {
    return { content: [], structuredContent: await shape(output, value) };
  }
  const { structuredContent, ...rest } = value;
  // Clients check structured output even on a failure, so a failure goes without.
  if (value.isError) return plainResult(rest);
  return { ...plainResult(rest), structuredContent: await shape(output, structuredContent) };
}

async function shape(output: OutputSchema, value: unknown): Promise<unknown> {
  const verdict = await output.shape(value);
  // A schema may allow that, but clients refuse a result that lacks its structured output.
  if (verdict.ok && verdict.value === undefined)
    throw new Error('It declares an output, and returned nothing.');
  if (verdict.ok) return verdict.value;
  const problems = verdict.problems
    .slice(0, 5)
    .map(({ path, message }) => `${path || 'the result'}: ${message}`);
  throw new Error(`The result breaks the declared output. ${problems.join('; ')}`);
}

export function textOf(json: unknown): string {
  return typeof json === 'string' ? json : jsonText(json);
}

// A host may parse the JSON inside a text block as strictly as the message around it.
function jsonText(json: unknown): string {
  return wellFormed(JSON.stringify(json));
}
