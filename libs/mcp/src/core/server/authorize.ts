import { currentScope, inScope, type Invocation } from '../call/binding.js';
import type { Call } from '../call/call.js';
import { runGuards } from '../call/guards.js';
import type { Access, Plan } from '../call/plan.js';
import type { CatalogView } from '../catalog/view.js';
import type { Runtime } from '../methods/runtime.js';
import type { MaybePromise } from '../protocol/json.js';

export type Guards = Pick<Runtime, 'scopes' | 'endpoint' | 'fallback' | 'endpointRules'>;

/** A plan that may run, with the invocation of its last entry. */
export interface Authorized {
  readonly plan: Plan;
  readonly invocation: Invocation | undefined;
}

/** The scopes of all the entries that are used. A refusal names them all, so one step-up is enough. */
export function neededScopes({ uses = [] }: Access): string[] {
  const needed: string[] = [];
  for (const { entry } of uses) needed.push(...entry.scopes);
  return needed;
}

/** Checks what every request must pass: the token, `auth.scopes` and the endpoint's own guards. */
export function authorizeEndpoint(
  call: Call,
  access: Access,
  { scopes, endpoint }: Guards,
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
  guards: Guards,
): MaybePromise<Invocation | undefined> {
  const { uses, usesEndpoint } = access;
  // Most calls use one entry, and one with nothing to check need not wait.
  const only = uses?.length === 1 && !usesEndpoint && !guards.endpointRules ? uses[0] : undefined;
  const isFree = only && !only.entry.binding.guarded && only.entry.scopes.length === 0;
  return isFree ? call.begin(only.entry.binding, only) : checkUses(call, access, guards);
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
  guards: Guards,
): Promise<Authorized> {
  let invocation: Invocation | undefined;
  let refusal: { error: unknown } | undefined;
  try {
    invocation = await authorizeEntries(call, first, guards);
    view.provided?.confirmGuess();
  } catch (error) {
    if (!first.uses?.length) throw error;
    // A refusal must not give away a hidden entry, so the view is finished for this caller too.
    refusal = { error };
    if (!call.caller) await passGlobalGuards(call, guards);
    await inScope(call.scope, () => view.provided?.settle());
  }
  await inScope(call.scope, () => view.settle()).catch((error: unknown) => {
    throw refusal?.error ?? error;
  });
  const plan = planAgain();
  const [before = [], after = []] = [first.uses, plan.uses];
  const isSame =
    before.length === after.length && before.every((use, at) => use.entry === after[at]?.entry);
  if (!isSame) return { plan, invocation: await authorizeEntries(call, plan, guards) };
  if (refusal) throw refusal.error;
  // The guards have seen the first plan's arguments, and may have changed them.
  return { plan: before.length > 0 ? first : plan, invocation };
}

async function passGlobalGuards(call: Call, { fallback }: Guards): Promise<void> {
  if (!fallback.guarded) return;
  const fields = { body: call.message.params };
  call.enter(await inScope(call.scope, () => runGuards(call, fallback, fields)));
}

async function checkUses(
  call: Call,
  access: Access,
  guards: Guards,
): Promise<Invocation | undefined> {
  const { uses = [], usesEndpoint } = access;
  const { scopes, endpointRules } = guards;
  if (uses.length === 0 || usesEndpoint) await passGlobalGuards(call, guards);
  else if (endpointRules) {
    const fields = { body: call.message.params, isolation: 'check-only' } as const;
    await inScope(call.scope, () => runGuards(call, endpointRules, fields));
  }
  const needed = neededScopes(access);
  if (needed.length > 0) scopes.check(call.exchange, needed);
  // Each entry's guards start from this scope, so none sees a store that another entry's entered.
  const scope = call.scope ?? (uses.length > 1 ? currentScope() : undefined);
  let invocation: Invocation | undefined;
  for (const use of uses) {
    const permit = await inScope(scope, () => runGuards(call, use.entry.binding, use));
    call.enter(permit);
    invocation = permit.invocation;
  }
  return invocation;
}
