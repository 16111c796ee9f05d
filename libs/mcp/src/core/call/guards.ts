import { McpProtocolError, McpToolError, Refusal } from '../protocol/errors.js';
import { quote } from '../protocol/json.js';
import { type Binding, currentScope, type Permit, type RequestFields } from './binding.js';
import type { Call } from './call.js';
import { clientFailure } from './failure.js';
import { warnOnce } from './log.js';

/** Clients act on these, and throw on any other status, such as the 404 of a mistyped id. */
const ABOUT_ACCESS = [401, 403, 429];

/**
 * The one place where guards run. It gives a permit only if all of them passed, and turns whatever
 * they throw into a refusal.
 *
 * A store that a guard enters with `enterWith` before it awaits must reach this invocation's
 * handler and nothing else. So the guards get an async context of their own, which the permit
 * keeps. An await would not do: Node tracks promises only from a process's first use of a store.
 */
export async function runGuards(
  call: Call,
  binding: Binding,
  fields: RequestFields,
): Promise<Permit> {
  const invocation = call.begin(binding, fields);
  if (!binding.guarded) return { invocation };
  await invocation.prepare();
  return currentScope()(async () => {
    try {
      await invocation.guard();
    } catch (error) {
      throw refusalFor(error, call, fields);
    }
    return { invocation, scope: invocation.scope ?? currentScope() };
  });
}

/**
 * Asks for a verdict without which the request can go on, so a refusal gives `undefined`. A rate
 * limit is still an error. Nothing that these guards set reaches the rest of the request.
 */
export async function tryGuards(
  call: Call,
  binding: Binding,
  fields: Omit<RequestFields, 'isolation'>,
): Promise<Permit | undefined> {
  try {
    return await runGuards(call, binding, { ...fields, isolation: 'check-only' });
  } catch (error) {
    if (error instanceof Refusal && error.status !== 429) return undefined;
    throw error;
  }
}

/** Clients read 404 as an ended session and 405 as a missing stream, so the app's become 403. */
export function refusalByApp(status: number, message: string): Refusal {
  return new Refusal(status === 404 || status === 405 ? 403 : status, message);
}

function refusalFor(error: unknown, call: Call, { isForModel }: RequestFields): Error {
  if (error instanceof McpProtocolError) return error;
  if (error instanceof McpToolError) return new Refusal(403, error.message);
  const { status = 500, message: said } = clientFailure(error) ?? call.explain(error, 'A guard');
  const message = call.redact(said);
  if (isForModel && status < 500 && !ABOUT_ACCESS.includes(status))
    return new McpToolError(message);
  if (status !== 401) return refusalByApp(status, message);
  if (call.exchange.principal) warnOfLoginGuard(call);
  return new Refusal(401, message, { challenge: {} });
}

/** Without this warning the client would log in again and again, with nothing to show why. */
function warnOfLoginGuard({ hooks: { log }, message }: Call): void {
  const { name } = message.params;
  const asked = quote(typeof name === 'string' ? name : message.method);
  warnOnce(
    log,
    `A guard or middleware answered 401 for ${asked} to a caller who was already verified. If it ` +
      'is the app\'s login, have "auth.credentials" give what it wants. If it does nothing but log ' +
      'users in, you may name it in "auth.replacesGuards" or "auth.replacesMiddleware" instead.',
    warnOfLoginGuard,
  );
}
