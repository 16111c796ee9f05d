import type { Invocation, RequestFields } from '../call/binding.js';
import type { Call } from '../call/call.js';
import { toProtocolError } from '../call/failure.js';
import type { MethodResult, Plan } from '../call/plan.js';
import { invalidParams } from '../protocol/errors.js';
import type { JsonObject } from '../protocol/json.js';
import { checkParamHeader } from '../protocol/mirrored-headers.js';
import type { Entry } from '../catalog/entry.js';
import { listProblems } from '../schema/problems.js';
import type { Limits } from '../call/limits.js';

/** The message and its `params`, which `limits.depth` counts too. */
const LEVELS_ABOVE_ARGUMENTS = 2;

/** The arguments as guards and validators see them, if the entry has an input. */
export function convertedArguments(
  { input }: Entry,
  sent: JsonObject,
  limits: Limits,
): JsonObject | undefined {
  return input?.convert(sent, ...argumentBounds(limits));
}

/** How deep and how large the JSON inside the strings of a call's arguments may be. */
export function argumentBounds({ depth, values }: Limits): [maxDepth: number, maxValues: number] {
  return [depth - LEVELS_ABOVE_ARGUMENTS, values];
}

/** Holds the `Mcp-Param-*` headers of a request to the arguments that they mirror. */
export function checkParamHeaders(
  { exchange, negotiated }: Call,
  { input }: Entry,
  args: JsonObject,
): void {
  if (!exchange.headers || !input) return;
  for (const param of input.headers) {
    checkParamHeader(exchange.headers, param, args, negotiated.version.mirrorsHeaders === true);
  }
}

/** A plan that uses one entry. */
export function planFor(
  entry: Entry,
  fields: RequestFields,
  run: (invocation: Invocation) => Promise<MethodResult | undefined>,
): Plan {
  return {
    uses: [{ entry, body: fields.body, params: fields.params, isForModel: fields.isForModel }],
    timeoutMs: entry.timeoutMs,
    run(invocation) {
      if (!invocation) throw new Error('A plan ran without the invocation that it asked for.');
      return run(invocation);
    },
  };
}

/** Runs work that involves the app's code, whose failure is a JSON-RPC error. */
export async function orProtocolError<T>(
  call: Call,
  label: string,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw toProtocolError(call.explain(error, label));
  }
}

export function runHook(call: Call, name: string, hook: () => unknown): Promise<unknown> {
  return orProtocolError(call, name, () => call.run(hook));
}

/** Runs a `complete` or `list` callback: a function, or a method of the entry's provider. */
export function runCallback<Args extends unknown[]>(
  call: Call,
  invocation: Invocation,
  callback: ((...args: Args) => unknown) | string,
  args: Args,
): Promise<unknown> {
  return call.run(
    () =>
      typeof callback === 'string' ? invocation.callMethod(callback, args) : callback(...args),
    invocation.context,
  );
}

/** Validates a prompt's arguments or a template's variables, and runs the handler with them. */
export function runHandler(
  call: Call,
  entry: Entry,
  invocation: Invocation,
  args: JsonObject,
): Promise<unknown> {
  const { limits } = call.hooks;
  const run = async (): Promise<unknown> => invocation.invoke(await validated(entry, args, limits));
  return call.run(run, invocation.context);
}

/** The arguments as the entry's input makes them. Rejects with Invalid params. */
export async function validated(entry: Entry, args: JsonObject, limits: Limits): Promise<unknown> {
  if (!entry.input) return args;
  const verdict = await entry.input.validate(args);
  if (verdict.ok) return verdict.value;
  throw invalidParams(`Invalid arguments:\n${listProblems(verdict.problems, limits.problems)}`);
}
