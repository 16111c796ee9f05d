import { clientFailure, toProtocolError } from '../../core/call/failure.js';
import type { Limits } from '../../core/call/limits.js';
import { warnOnce } from '../../core/call/log.js';
import { invalidParams, type McpProtocolError } from '../../core/protocol/errors.js';
import { listProblems } from '../../core/schema/problems.js';
import type { Verdict } from '../../core/schema/schema.js';
import type { LogEntry } from './event-log.js';
import type { EventUse } from './event-request.js';
import { forbidden, type Occurrence } from './wire.js';

/** Validates a subscriber's arguments inside `around`, and gives the input of the event's method. */
export async function inputOf(use: EventUse, { problems }: Limits): Promise<unknown> {
  const { call, event, args } = use;
  const { input } = event;
  if (!input) return args;
  try {
    return await call.run(async () => {
      const verdict: Verdict<unknown> = await input.validate(args);
      if (verdict.ok) return verdict.value;
      throw invalidParams(`Invalid arguments:\n${listProblems(verdict.problems, problems)}`);
    });
  } catch (error) {
    throw failureOf(use, error);
  }
}

/** Asks the event's method, inside `around`, whether this subscriber gets this event. */
export async function runEventFilter(
  use: EventUse,
  input: unknown,
  { text }: LogEntry,
): Promise<boolean> {
  const { call, event, invocation } = use;
  // Each subscriber's method gets a copy, so its changes reach no other subscriber.
  const { data }: Occurrence = JSON.parse(text);
  try {
    const verdict = await call.run(() =>
      invocation.callMethod(event.methodName, [input, data, call.context]),
    );
    if (verdict === undefined) warnOfNoVerdict(use);
    // `input.flag && …` may give any falsy value, but a truthy one, such as a list, is a mistake.
    if (verdict === true || !verdict) return verdict === true;
    throw new Error(
      `It must return true or false, and returned a value of type ${typeof verdict}.`,
    );
  } catch (error) {
    throw failureOf(use, error);
  }
}

/** A method with an empty body would otherwise withhold every event in silence. */
function warnOfNoVerdict({ call, event }: EventUse): void {
  warnOnce(
    call.hooks.log,
    `${event.declaredAt} returned nothing, so the event was withheld. Return true to send it, or false.`,
  );
}

/** A 401 or 403 from the app says that the subscriber has lost its access. */
function failureOf({ call, event }: EventUse, error: unknown): McpProtocolError {
  const fault = clientFailure(error);
  if (fault?.status === 401 || fault?.status === 403) return forbidden(fault.message);
  return toProtocolError(call.explain(error, event.declaredAt));
}
