import { invalidParams } from '../protocol/errors.js';
import { type JsonObject, quote } from '../protocol/json.js';
import { objectParam, stringParam } from '../protocol/message.js';
import type { PromptEntry, ResourceEntry } from '../catalog/entry.js';
import type { McpCompleter } from '../catalog/entry-options.js';
import { convertedArguments, orProtocolError, planFor, runCallback } from './run-handler.js';
import { normalize } from '../uri-template/syntax.js';
import type { Method } from './runtime.js';
import { findPrompt } from './prompts.js';
import type { CatalogView } from '../catalog/view.js';

/** The specification's maximum. */
const MAX_VALUES = 100;

export const complete: Method = (call, view) => {
  const { params } = call.message;
  const argument = objectParam(params, 'argument');
  const name = stringParam(argument, 'name', 'argument');
  const typed = stringParam(argument, 'value', 'argument');
  const others = stringsOf(objectParam(objectParam(params, 'context'), 'arguments'));
  const entry = findReferenced(view, objectParam(params, 'ref'));
  const { complete = {} } = entry.options;
  const completer = Object.hasOwn(complete, name) && complete[name];
  const variables = ('template' in entry && entry.template?.variables) || [];
  const fields = {
    body: convertedArguments(entry, others, call.hooks.limits) ?? others,
    params: Object.fromEntries(Object.entries(others).filter(([key]) => variables.includes(key))),
  };

  return planFor(entry, fields, (invocation) =>
    orProtocolError(call, `The "complete" of ${entry.declaredAt}`, async () => {
      const args: Parameters<McpCompleter> = [typed, { arguments: others }, call.context];
      const all = completer ? await runCallback(call, invocation, completer, args) : [];
      if (!Array.isArray(all)) throw new Error('It must return a list.');
      const values = all.slice(0, MAX_VALUES).map(suggestionOf);
      const completion = { values, total: all.length, hasMore: all.length > MAX_VALUES };
      return { result: { completion } };
    }),
  );
};

function suggestionOf(value: unknown): string {
  if (['string', 'number', 'bigint', 'boolean'].includes(typeof value)) return String(value);
  throw new Error('It must return a list of strings or numbers.');
}

function findReferenced(view: CatalogView, ref: JsonObject): PromptEntry | ResourceEntry {
  if (ref.type === 'ref/prompt') return findPrompt(view, stringParam(ref, 'name', 'ref'));
  if (ref.type !== 'ref/resource') {
    throw invalidParams('"ref.type" must be "ref/prompt" or "ref/resource".');
  }
  const uri = stringParam(ref, 'uri', 'ref');
  const { templates, resources } = view.catalog;
  const template = templates.values().find(({ label }) => label === uri);
  const resource = template ?? resources.get(normalize(uri));
  if (resource && view.sees(resource)) return resource;
  throw invalidParams(`Unknown resource template: ${quote(uri)}.`, { uri });
}

function stringsOf(values: JsonObject): Record<string, string> {
  const names = Object.keys(values).filter((name) => name !== '__proto__' && values[name] !== null);
  return Object.fromEntries(
    names.map((name) => [name, stringParam(values, name, 'context.arguments')]),
  );
}
