import type { Call } from '../call/call.js';
import type { Reply } from '../call/exchange.js';
import { Interruption, Revocation } from '../call/interruption.js';
import type { Execution, MethodResult } from '../call/plan.js';
import type { McpOutcome } from '../call/telemetry.js';
import type { Era } from '../eras/era.js';
import { ErrorCode, McpProtocolError, McpToolError } from '../protocol/errors.js';
import { isOneWay, resultText } from '../protocol/message.js';
import { errorReply } from './error-reply.js';

/** The reply to a call that has ended. With no result, it is a status alone. */
export function replyWith(
  given: MethodResult | undefined,
  era: Era,
  call: Call,
): Reply & McpOutcome {
  const { id } = call.message;
  if (id === undefined || !given) return { status: isOneWay(call.message) ? 202 : 200 };
  const text = resultText(id, era.encode(given));
  const { result, followUp, standIn: shorter } = given;
  const standIn = shorter && ((reason: string) => replyWith(shorter(reason), era, call));
  return { status: 200, text, result, followUp, standIn };
}

/** The reply to a call that threw or was interrupted. Its plan may have a result for the latter. */
export function replyToFailure(error: unknown, era: Era, call: Call, plan: Execution): Reply {
  const { message, exchange, hooks } = call;
  const failed = error instanceof McpToolError ? plan.interrupted?.(error) : undefined;
  if (failed) return replyWith(failed, era, call);
  if (!(error instanceof Interruption)) {
    return errorReply(plan.reword?.(error) ?? error, message, exchange, hooks.log);
  }
  if (error instanceof Revocation) return replyWith(plan.revoked?.(), era, call);
  if (error.name === 'AbortError') return replyWith(undefined, era, call);
  const result = plan.interrupted?.(error);
  if (result ?? call.listening) return replyWith(result, era, call);
  const failure = new McpProtocolError(ErrorCode.InternalError, error.message);
  return errorReply(failure, message, exchange, hooks.log);
}
