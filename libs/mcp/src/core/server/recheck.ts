import { inScope } from '../call/binding.js';
import { Call } from '../call/call.js';
import { type Exchange, NO_CHANNEL, userOf } from '../call/exchange.js';
import { Revocation } from '../call/interruption.js';
import type { Access } from '../call/plan.js';
import { after } from '../call/timers.js';
import type { Runtime } from '../methods/runtime.js';
import { McpProtocolError } from '../protocol/errors.js';
import { authorizeEndpoint, authorizeEntries, type Guards, neededScopes } from './authorize.js';

/**
 * A stream outlasts the verdict that let it open, so it is authorized again at intervals. Gives a
 * function that stops the checks.
 */
export function keepChecking(
  stream: Call,
  access: Access,
  runtime: Guards & Pick<Runtime, 'limits'>,
): () => void {
  const stopFullChecks = recheckEvery(runtime.limits.recheckMs, stream, async (again) => {
    await authorizeEndpoint(again, access, runtime);
    await authorizeEntries(again, access, runtime);
    await inScope(again.scope, () => access.recheck?.(again));
  });
  const { reverifyMs } = stream.exchange;
  if (reverifyMs === undefined) return stopFullChecks;
  const stopTokenChecks = recheckEvery(reverifyMs, stream, async ({ exchange }) =>
    runtime.scopes.check(exchange, neededScopes(access)),
  );
  return () => {
    stopFullChecks();
    stopTokenChecks();
  };
}

/**
 * Ends the stream unless `authorize` succeeds each time. Each check gets a call of its own, so that
 * nothing it does reaches the stream.
 */
function recheckEvery(
  intervalMs: number,
  stream: Call,
  authorize: (again: Call) => Promise<void>,
): () => void {
  let timer: NodeJS.Timeout | undefined;
  let isPending = false;
  const end = (): void => stream.stop(new Revocation('The caller is no longer authorized.'));

  const check = async (): Promise<void> => {
    const { message, exchange, negotiated, hooks } = stream;
    const again = new Call(message, await reverified(exchange), negotiated, hooks);
    await authorize(again);
    if (again.caller !== stream.caller) end();
    isPending = false;
  };
  const tick = (): void => {
    // A guard that never answers must not keep the stream open.
    if (isPending) return end();
    isPending = true;
    timer = after(intervalMs, tick);
    check().catch((error: unknown) => {
      if (!(error instanceof McpProtocolError))
        stream.report('A stream could not be checked', error);
      end();
    });
  };
  timer = after(intervalMs, tick);
  return () => clearTimeout(timer);
}

/** The same request, with what the verifier says of its token by now. */
async function reverified(exchange: Exchange): Promise<Exchange> {
  const principal = exchange.reverify ? await exchange.reverify() : exchange.principal;
  const user = { value: userOf(principal), writable: true, enumerable: true };
  const fields: PropertyDescriptorMap = exchange.reverify ? { user } : {};
  const request = exchange.request && Object.create(exchange.request, fields);
  return { ...exchange, principal, request, channel: NO_CHANNEL, isRecheck: true };
}
