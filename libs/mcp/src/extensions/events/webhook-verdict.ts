import type { Call } from '../../core/call/call.js';
import { Interruption } from '../../core/call/interruption.js';
import { EMPTY } from '../../core/call/plan.js';
import { type AccessCheck, BackgroundCall, STILL_HAS_ACCESS } from '../../core/call/requester.js';
import type { McpOutcome } from '../../core/call/telemetry.js';
import { orProtocolError, planFor } from '../../core/methods/run-handler.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { ErrorCode, McpProtocolError } from '../../core/protocol/errors.js';
import type { StartedServer } from '../../core/server/extension.js';
import type { EventEntry } from './event-entry.js';
import { runEventFilter, inputOf } from './event-filter.js';
import type { LogEntry } from './event-log.js';
import type { WebhookSecrets } from './webhook.js';
import { DELIVER_METHOD, EventErrorCode, forbidden, isForbidden } from './wire.js';

/** What the event's method says of one event. An error ends the subscription. */
export type WebhookVerdict = 'send' | 'withhold' | 'failed' | McpProtocolError;

/** The subscription's other events wait for the method, so by default it gets less than a call. */
export function verdictTimeoutOf(event: EventEntry): number {
  return event.timeoutMs ?? 10_000;
}

/** Runs the event's method in the background, as the caller who last refreshed the subscription. */
export async function verdictOn(
  entry: LogEntry,
  event: EventEntry,
  { args, requester }: WebhookSecrets,
  server: StartedServer,
  { limits, options: { auth } }: Pick<Runtime, 'limits' | 'options'>,
): Promise<WebhookVerdict> {
  const params = { name: event.key, arguments: args };
  const call = new BackgroundCall(
    { method: DELIVER_METHOD, params },
    requester,
    server.hooks,
    undefined,
  );
  let verdict: WebhookVerdict = 'failed';

  const plan = planFor(event, { body: args }, async (invocation) => {
    if (auth) await checkAccess(call, auth);
    const use = { call, event, invocation, args };
    const input = await inputOf(use, limits).catch(asChangedSchema);
    verdict = (await runEventFilter(use, input, entry)) ? 'send' : 'withhold';
    return EMPTY;
  });
  const failed = (error: unknown): McpOutcome => {
    if (error instanceof Interruption) call.report(`${event.declaredAt} gave no verdict`, error);
    if (!(error instanceof McpProtocolError)) {
      return { error: { code: ErrorCode.InternalError, message: 'The method gave no verdict.' } };
    }
    if (isForbidden(error) || error.code === EventErrorCode.Unsupported) verdict = error;
    return { error };
  };
  await server.dispatcher.runInBackground(
    call,
    { ...plan, timeoutMs: verdictTimeoutOf(event) },
    { succeeded: (): McpOutcome => ({}), failed },
    {},
  );
  call.finish({ status: 200 });
  return verdict;
}

/** A subscription outlives its token, so an issuer that can judge its caller without one is asked. */
async function checkAccess(call: Call, auth: AccessCheck): Promise<void> {
  const { principal } = call.exchange;
  const check = auth[STILL_HAS_ACCESS];
  if (!check || !principal) return;
  const hasAccess = await orProtocolError(call, "The check of a webhook's caller", () =>
    check(principal),
  );
  if (!hasAccess) throw forbidden('Access revoked');
}

/** The arguments were valid when the client subscribed. */
function asChangedSchema(error: unknown): never {
  if (!(error instanceof McpProtocolError) || error.code !== ErrorCode.InvalidParams) throw error;
  const data = { feature: 'inputSchema', reason: 'schema_changed' };
  throw new McpProtocolError(EventErrorCode.Unsupported, error.message, data);
}
