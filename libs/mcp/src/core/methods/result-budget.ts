import { type Log, warnOnce } from '../call/log.js';
import { inputProperties, requiredProperties } from '../catalog/entry.js';
import { leftOutResult, saysItWrites } from '../catalog/left-out-result.js';
import type { ToolEntry } from '../catalog/tool-entry.js';
import type { McpToolResult } from '../protocol/content.js';
import { toolFailure, type ToolOutcome } from './tool-result.js';

/** About 25,000 tokens, beyond which hosts cut or refuse a result. */
const LARGE_RESULT_CHARS = 100_000;
const EXCERPT_CHARS = 500;
const MAX_NAMED_ARGUMENTS = 10;
const SETS_THE_SIZE = /^fields$|limit|size|per_?page|(?<!ac|dis)count(?!r)|^(take|first|top|max)/i;
const FILTERS = /query|search|filter|^(q|from|to|since|until|before|after|start|end)/i;
/** Names of arguments that choose a result's form, order or page, or add to it. */
const KEEPS_THE_SIZE =
  /^(download|inline|attachment|disposition|file_?name|pretty|raw|dir|direction|page|offset|skip|cursor|version|locale|lang|language|encoding|charset|delimiter|separator|tz|time_?zone|sort.*|order(_?by)?|(include|expand|with|populate).*|.*format)$/i;

/** Keeps a tool's result within `maxResultChars`, without ever cutting its JSON. */
export function fitToBudget(
  tool: ToolEntry,
  outcome: ToolOutcome,
  log: Log,
  serverMax: number | undefined,
): ToolOutcome {
  const { result, structuredJson = '' } = outcome;
  const max = tool.options.maxResultChars ?? serverMax;
  const textChars = textsOf(result).reduce((sum, text) => sum + text.length, 0);
  if (max === undefined && textChars > LARGE_RESULT_CHARS) {
    warnOnce(
      log,
      `${tool.declaredAt} gave a result of ${formatNumber(textChars)} characters, which hosts may cut or refuse. ` +
        'Page it, or set "maxResultChars" and "fields".',
      `large result of ${tool.declaredAt}`,
    );
  }
  // The text usually repeats the structured output, and a host shows its model one of the two.
  const chars = Math.max(textChars, structuredJson.length);
  if (max === undefined || chars <= max) return outcome;
  const size = `${formatNumber(chars)} characters, and at most ${formatNumber(max)} fit`;
  if (result.isError) {
    return toolFailure(`The call failed. Its error has ${size}.${excerptOf(result, max)}`);
  }
  if (!tool.options.annotations?.readOnlyHint) return leftOut(tool, `it has ${size}.`);
  return toolFailure(`The result has ${size}. ${adviceFor(tool, result)}`);
}

/** What stands for the result of a handler that has returned, if that result can't be sent. */
export function lostResult(tool: ToolEntry, reason: string): ToolOutcome {
  if (saysItWrites(tool)) return leftOut(tool, `it could not be sent. ${reason}`);
  if (tool.options.annotations?.readOnlyHint) return toolFailure(reason);
  return toolFailure(`${reason} The tool has run, so any change that it makes has been made.`);
}

function leftOut(tool: ToolEntry, why: string): ToolOutcome {
  const message = `The call succeeded, so do not call ${tool.key} again for this. Only its result is left out: ${why}`;
  // Some hosts show a model only the structured output, so that says it too.
  const structured = tool.output && { structuredContent: leftOutResult(message) };
  return { result: { content: [{ type: 'text', text: message }], ...structured } };
}

/** A required argument usually names the subject, and an optional one filters it. */
function adviceFor({ input }: ToolEntry, { content }: McpToolResult): string {
  const isFile = content.some(({ type }) => type === 'resource');
  const names = Object.keys(inputProperties(input)).filter((name) => !isFile || name !== 'fields');
  const sizing = names.filter((name) => SETS_THE_SIZE.test(name));
  const filters = names.filter((name) =>
    requiredProperties(input).includes(name) ? FILTERS.test(name) : !KEEPS_THE_SIZE.test(name),
  );
  const narrowing = [...new Set([...sizing, ...filters])].slice(0, MAX_NAMED_ARGUMENTS);
  return narrowing.length > 0
    ? `Call it again, and narrow the result with: ${narrowing.join(', ')}.`
    : 'This tool has no argument that narrows it, so calling it again will not help.';
}

/** Images and audio are not counted, since hosts don't give them to a model as text. */
function textsOf({ content }: McpToolResult): string[] {
  const texts: string[] = [];
  for (const block of content) {
    if (block.type === 'text') texts.push(block.text);
    else if (block.type === 'resource_link') texts.push(JSON.stringify(block));
    else if (block.type === 'resource') {
      texts.push('text' in block.resource ? block.resource.text : block.resource.blob);
    }
  }
  return texts;
}

/** The start of an error's text, unless that is JSON. It splits no surrogate pair. */
function excerptOf(result: McpToolResult, max: number): string {
  const [text = ''] = textsOf(result);
  const start = text.slice(0, Math.min(EXCERPT_CHARS, max)).replace(/[\ud800-\udbff]$/, '');
  return /^\s*[[{]/.test(text) ? '' : ` It begins: ${start}…`;
}

function formatNumber(number: number): string {
  return number.toLocaleString('en');
}
