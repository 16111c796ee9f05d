import { CAPABILITIES, type Capability } from '../protocol/client.js';
import { invalidParams } from '../protocol/errors.js';
import type {
  McpElicitResult,
  McpRoot,
  McpSampleParams,
  McpSampleResult,
} from '../protocol/input.js';
import { isObject, type JsonObject, type MaybePromise, quote } from '../protocol/json.js';
import { compileForm } from '../schema/compile/form.js';
import { listProblems } from '../schema/problems.js';
import type { InputSchema, McpSchema, Problem, SchemaOptions, Verdict } from '../schema/schema.js';
import type { Call } from './call.js';

/** A form is flat, so JSON in a string can be no more than a list of choices. */
const FORM_DEPTH = 2;
const FORM_VALUES = 1000;

/** Something that a handler asks of the client. */
export interface Question<T> {
  readonly method: string;
  readonly params: JsonObject;
  readonly needs: readonly Capability[];
  read(answer: unknown): MaybePromise<Verdict<T>>;
}

/** How a running handler gets input: live, or by running again with the answers. */
export abstract class InputStrategy {
  /** Rejects if the handler is being unwound, which holds even if it returns. */
  unfinished: Promise<never> | undefined;
  /** The JSON of each memo. Its value is boxed as `{ value }`, because `undefined` is a value too. */
  protected memos: Map<string, Promise<string>> | undefined;

  abstract ask<T>(key: string, question: Question<T>): Promise<T>;

  /** Gives a copy through JSON in every round and era, so that the first round is like the rest. */
  async memo<T>(key: string, work: () => T | Promise<T>, call: Pick<Call, 'redact'>): Promise<T> {
    const memos = (this.memos ??= new Map<string, Promise<string>>());
    // A memo may be stored for a later round, and no store may hold the app's credential.
    const run = async (): Promise<string> => call.redact(JSON.stringify({ value: await work() }));
    const json = memos.get(key) ?? run();
    memos.set(key, json);
    json.catch(() => memos.delete(key));
    return JSON.parse(await json).value;
  }

  async detach(): Promise<void> {}

  /** Runs when the call has ended, ahead of its reply. */
  end(): void {}
}

export type ElicitRequest = { message: string; schema?: McpSchema; url?: string };

export function elicitationQuestion(
  { message, schema, url }: ElicitRequest,
  options?: SchemaOptions,
): Question<McpElicitResult<unknown>> {
  if (typeof message !== 'string') throw new Error('ctx.elicit() needs a "message".');
  if (schema && url === undefined) return formQuestion(message, compileForm(schema, options));
  if (!schema && url !== undefined && URL.canParse(url)) return urlQuestion(message, url);
  throw new Error('ctx.elicit() needs either a "schema" or an absolute "url".');
}

function formQuestion(message: string, form: InputSchema): Question<McpElicitResult<unknown>> {
  return {
    method: 'elicitation/create',
    params: { mode: 'form', message, requestedSchema: form.json },
    needs: [CAPABILITIES.formElicitation],
    async read(answer) {
      if (!isObject(answer) || answer.action !== 'accept') return readDeclined(answer);
      const content = answer.content ?? {};
      if (!isObject(content)) return malformed('content', 'must be an object');
      const verdict = await form.validate(form.convert(content, FORM_DEPTH, FORM_VALUES));
      return verdict.ok ? accepted(verdict.value) : verdict;
    },
  };
}

function urlQuestion(message: string, url: string): Question<McpElicitResult<unknown>> {
  return {
    method: 'elicitation/create',
    params: { mode: 'url', message, url },
    needs: [CAPABILITIES.urlElicitation],
    read: (answer) =>
      isObject(answer) && answer.action === 'accept' ? accepted(undefined) : readDeclined(answer),
  };
}

export function samplingQuestion(params: McpSampleParams): Question<McpSampleResult> {
  const needs: Capability[] = [CAPABILITIES.sampling];
  if (params.tools || params.toolChoice) needs.push(CAPABILITIES.samplingTools);
  if ((params.includeContext ?? 'none') !== 'none') needs.push(CAPABILITIES.samplingContext);
  return {
    method: 'sampling/createMessage',
    params: { ...params },
    needs,
    read: (answer) =>
      isSample(answer)
        ? { ok: true, value: answer }
        : malformed('', 'must have a role, a model and content'),
  };
}

export const ROOTS_QUESTION: Question<McpRoot[]> = {
  method: 'roots/list',
  params: {},
  needs: [CAPABILITIES.roots],
  read: (answer) =>
    isObject(answer) && Array.isArray(answer.roots) && answer.roots.every(isRoot)
      ? { ok: true, value: answer.roots }
      : malformed('roots', 'must be a list of objects with a uri'),
};

export function badAnswer(key: string, problems: readonly Problem[], max: number): Error {
  return invalidParams(`The answer to ${quote(key)} is invalid:\n${listProblems(problems, max)}`);
}

function accepted(content: unknown): Verdict<McpElicitResult<unknown>> {
  return { ok: true, value: { action: 'accept', content } };
}

function readDeclined(answer: unknown): Verdict<McpElicitResult<unknown>> {
  const action = isObject(answer) ? answer.action : undefined;
  return action === 'decline' || action === 'cancel'
    ? { ok: true, value: { action } }
    : malformed('action', 'must be accept, decline or cancel');
}

function malformed(path: string, message: string): Verdict<never> {
  return { ok: false, problems: [{ path, message }] };
}

function isSample(value: unknown): value is McpSampleResult {
  return (
    isObject(value) &&
    (value.role === 'user' || value.role === 'assistant') &&
    typeof value.model === 'string' &&
    [value.content].flat().every(isSamplingContent)
  );
}

function isSamplingContent(value: unknown): boolean {
  if (!isObject(value) || typeof value.type !== 'string') return false;
  return value.type !== 'text' || typeof value.text === 'string';
}

function isRoot(value: unknown): value is McpRoot {
  return isObject(value) && typeof value.uri === 'string';
}
