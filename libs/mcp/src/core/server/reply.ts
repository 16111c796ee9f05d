import type { Call } from '../call/call.js';
import type { Exchange, Reply } from '../call/exchange.js';
import { explain } from '../call/failure.js';
import { Interruption, Revocation } from '../call/interruption.js';
import { oneLine, withoutToken, type Log } from '../call/log.js';
import type { Execution, MethodResult } from '../call/plan.js';
import type { McpOutcome } from '../call/telemetry.js';
import type { Era } from '../eras/era.js';
import {
  ErrorCode,
  McpProtocolError,
  McpToolError,
  Refusal,
  statusOf,
} from '../protocol/errors.js';
import { quote } from '../protocol/json.js';
import { errorText, isOneWay, resultText, type Message } from '../protocol/message.js';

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

/** The reply to whatever was thrown. `about` is as much of the message as could be read. */
export function errorReply(
  thrown: unknown,
  about: Partial<Pick<Message, 'id' | 'kind' | 'method'>>,
  { request }: Pick<Exchange, 'request'>,
  log: Log,
): Reply {
  const mask = (cause: unknown, status: number): Refusal =>
    new Refusal(status, explain(cause, 'An MCP request', log, request?.headers).message, {
      code: ErrorCode.InternalError,
    });
  let error = thrown instanceof McpProtocolError ? thrown : mask(thrown, 500);
  let text: string;
  try {
    text = errorText(about.id, error);
  } catch (cause) {
    // The app gave its error `data` that is not JSON.
    error = mask(cause, 200);
    text = errorText(about.id, error);
  }
  const status = statusOf(error);
  const subject = about.method ? quote(about.method) : 'a request';
  const reason = quote(withoutToken(String(error.message), request?.headers));
  log.debug(oneLine(`Refused ${subject} (${status}, ${error.code}): ${reason}`));
  // An error with the status 200 is a JSON-RPC response, which only a request may get.
  return isOneWay(about) && status === 200 ? { status: 202, error } : { status, text, error };
}
