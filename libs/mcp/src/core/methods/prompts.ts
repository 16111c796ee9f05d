import { checkAndDropNulls, checkContent } from '../protocol/content.js';
import { contentFor, isPromptResult, type McpPromptResult } from '../protocol/content.js';
import { invalidParams } from '../protocol/errors.js';
import { quote } from '../protocol/json.js';
import { objectParam, stringParam } from '../protocol/message.js';
import { toJson } from '../schema/output/to-json.js';
import { convertedArguments, orProtocolError, planFor, runHandler } from './run-handler.js';
import type { PromptEntry } from '../catalog/entry.js';
import type { CatalogView } from '../catalog/view.js';
import type { Method } from './runtime.js';
import { textOf } from './tool-result.js';

export const getPrompt: Method = (call, view) => {
  const name = stringParam(call.message.params, 'name');
  const sent = objectParam(call.message.params, 'arguments');
  const prompt = findPrompt(view, name);
  const args = convertedArguments(prompt, sent, call.hooks.limits) ?? {};

  return planFor(prompt, { body: args }, (invocation) =>
    orProtocolError(call, prompt.declaredAt, async () => {
      const result = promptResult(await runHandler(call, prompt, invocation, args));
      const messages = result.messages.map(({ role, content }) => ({
        role,
        content: contentFor(call.negotiated.version, content),
      }));
      return { result: { description: prompt.options.description, ...result, messages } };
    }),
  );
};

export function findPrompt(view: CatalogView, name: string): PromptEntry {
  const prompt = view.find(view.catalog.prompts, name);
  if (!prompt) throw invalidParams(`Unknown prompt: ${quote(name)}.`);
  return prompt;
}

function promptResult(value: unknown): McpPromptResult {
  const json = toJson(value ?? undefined);
  if (json === undefined) throw new Error('It returned nothing. Return text or { messages }.');
  if (!isPromptResult(json)) {
    return { messages: [{ role: 'user', content: { type: 'text', text: textOf(json) } }] };
  }
  checkAndDropNulls(json, 'the result');
  for (const { content } of json.messages) checkContent(content);
  return json;
}
