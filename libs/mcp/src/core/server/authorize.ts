import { currentScope, inScope, type Invocation, runGuards } from '../call/binding.js';
import { Call } from '../call/call.js';
import { NO_CHANNEL, userOf, type Exchange } from '../call/exchange.js';
import { Revocation } from '../call/failure.js';
import type { Access, Plan } from '../call/plan.js';
import { every } from '../call/timers.js';
import type { CatalogView } from '../catalog/view.js';
import type { Runtime } from '../methods/runtime.js';
import { McpProtocolError } from '../protocol/errors.js';
import type { MaybePromise } from '../protocol/json.js';

/** A plan that may run, with the invocation of its last entry. */
export interface Authorized {
  readonly plan: Plan;
  readonly invocation: Invocation | undefined;
}

/** The scopes of all the entries that are used. A refusal names them all, so one step-up is enough. */
function neededScopes({ uses = [] }: Access): string[] {
  const needed: string[] = [];
  for (const { entry } of uses) for (const scope of entry.scopes) needed.push(scope);
  return needed;
}

/** Checks what every request must pass: the token, `auth.scopes` and the endpoint's own guards. */
export function authorizeEndpoint(
  call: Call,
  access: Access,
  { scopes, endpoint }: Runtime,
): Promise<void> | undefined {
  scopes.checkEndpoint(call.exchange, neededScopes(access));
  if (!endpoint.guarded) return undefined;
  return runGuards(call, endpoint, { body: call.message.params }).then((permit) =>
    call.enter(permit),
  );
}

/** Checks the scopes and guards of the entries that are used, and gives the last one's invocation. */
export function authorizeEntries(
  call: Call,
  access: Access,
  runtime: Runtime,
): MaybePromise<Invocation | undefined> {
  const { uses, usesEndpoint } = access;
  // Most calls use one entry, and one with nothing to check need not wait.
  const only = uses?.length === 1 && !usesEndpoint && !runtime.endpointRules ? uses[0] : undefined;
  const isFree = only && !only.entry.binding.guarded && only.entry.scopes.length === 0;
  return isFree ? call.begin(only.entry.binding, only) : checkUses(call, access, runtime);
}

/**
 * Authorizes a request whose view may still shrink: `filter` has yet to run, or a provided tool came
 * from the cache. The guards come first, since they log the caller in. If the view then hides an
 * entry, the request is planned again, and gets the answer for an entry that does not exist.
 */
export async function authorizeThenConfirm(
  call: Call,
  view: CatalogView,
  first: Plan,
  planAgain: () => Plan,
  runtime: Runtime,
): Promise<Authorized> {
  let invocation: Invocation | undefined;
  let refusal: { error: unknown } | undefined;
  try {
    invocation = await authorizeEntries(call, first, runtime);
    // A provided tool's guards are its provider's, but a plan that refuses its arguments ran none.
    if (view.provided && first.uses?.length) view.provided.doubt = undefined;
  } catch (error) {
    if (!first.uses?.length) throw error;
    // A refusal must not give away a hidden entry, so the view is finished for this caller too.
    refusal = { error };
    if (!call.caller) await passGlobalGuards(call, runtime);
  }
  if (view.provided?.doubt) await inScope(call.scope, () => view.provided?.settle());
  await inScope(call.scope, () => view.settle()).catch((error: unknown) => {
    throw refusal?.error ?? error;
  });
  const plan = planAgain();
  const [before = [], after = []] = [first.uses, plan.uses];
  const isSame =
    before.length === after.length && before.every((use, at) => use.entry === after[at]?.entry);
  if (!isSame) return { plan, invocation: await authorizeEntries(call, plan, runtime) };
  if (refusal) throw refusal.error;
  // The guards have seen the first plan's arguments, and may have changed them.
  return { plan: before.length > 0 ? first : plan, invocation };
}

async function passGlobalGuards(call: Call, { fallback }: Runtime): Promise<void> {
  if (!fallback.guarded) return;
  const fields = { body: call.message.params };
  call.enter(await inScope(call.scope, () => runGuards(call, fallback, fields)));
}

async function checkUses(
  call: Call,
  access: Access,
  runtime: Runtime,
): Promise<Invocation | undefined> {
  const { uses = [], usesEndpoint } = access;
  const { scopes, endpointRules } = runtime;
  if (uses.length === 0 || usesEndpoint) await passGlobalGuards(call, runtime);
  else if (endpointRules) {
    const fields = { body: call.message.params, isolation: 'check-only' } as const;
    await inScope(call.scope, () => runGuards(call, endpointRules, fields));
  }
  const needed = neededScopes(access);
  if (needed.length > 0) scopes.check(call.exchange, needed);
  // Each entry's guards start from this scope, so none sees a store that another entry's entered.
  const scope = call.scope ?? (uses.length > 1 ? currentScope() : undefined);
  call.scopeBeforeEntries = scope;
  let invocation: Invocation | undefined;
  for (const use of uses) {
    const permit = await inScope(scope, () => runGuards(call, use.entry.binding, use));
    call.enter(permit);
    invocation = permit.invocation;
  }
  return invocation;
}

/**
 * A stream outlasts the verdict that let it open, so it is authorized again at intervals. Gives a
 * function that stops the checks.
 */
export function keepChecking(stream: Call, access: Access, runtime: Runtime): () => void {
  const fullChecks = recheckEvery(runtime.limits.recheckMs, stream, async (again) => {
    await authorizeEndpoint(again, access, runtime);
    await authorizeEntries(again, access, runtime);
    await inScope(again.scope, () => access.recheck?.(again));
  });
  const { reverifyMs } = stream.exchange;
  const checkToken = async ({ exchange }: Call): Promise<void> =>
    runtime.scopes.check(exchange, neededScopes(access));
  const tokenChecks = reverifyMs && recheckEvery(reverifyMs, stream, checkToken);
  return () => [fullChecks, tokenChecks].forEach(clearInterval);
}

/**
 * Ends the stream unless `authorize` succeeds each time. Each check gets a call of its own, so that
 * nothing it does reaches the stream.
 */
function recheckEvery(
  intervalMs: number,
  stream: Call,
  authorize: (again: Call) => Promise<void>,
): NodeJS.Timeout {
  let isPending = false;
  const end = (): void => stream.stop(new Revocation('The caller is no longer authorized.'));

  const check = async (): Promise<void> => {
    const { message, exchange, negotiated, hooks } = stream;
    const again = new Call(message, await reverified(exchange), negotiated, hooks);
    await authorize(again);
    if (again.caller !== stream.caller) end();
    isPending = false;
  };
  return every(intervalMs, () => {
    // A guard that never answers must not keep the stream open.
    if (isPending) return end();
    isPending = true;
    check().catch((error: unknown) => {
      if (!(error instanceof McpProtocolError))
        stream.report('A stream could not be checked', error);
      end();
    });
  });
}

/** The same request, with what the verifier says of its token by now. */
async function reverified(exchange: Exchange): Promise<Exchange> {
  const principal = exchange.reverify ? await exchange.reverify() : exchange.principal;
  const user = { value: userOf(principal), writable: true, enumerable: true };
  const fields: PropertyDescriptorMap = exchange.reverify ? { user } : {};
  const request = exchange.request && Object.create(exchange.request, fields);
  return { ...exchange, principal, request, channel: NO_CHANNEL, isRecheck: true };
}
