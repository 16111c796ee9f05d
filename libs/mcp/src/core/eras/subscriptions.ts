// Who may follow which resources, and how many, in either era.
import { inScope } from '../call/binding.js';
import { Call } from '../call/call.js';
import { NO_CHANNEL } from '../call/exchange.js';
import { toProtocolError } from '../call/failure.js';
import type { Limits } from '../call/limits.js';
import { InputStrategy } from '../call/questions.js';
import type { CatalogView } from '../catalog/view.js';
import { notFound, permitFor, resourceUse, type ResourceUse } from '../methods/resources.js';
import { runHandler } from '../methods/run-handler.js';
import type { Runtime } from '../methods/runtime.js';
import { McpProtocolError, McpToolError, paramsOverLimit, Refusal } from '../protocol/errors.js';

const SUBSCRIPTION_BYTES = 900;

/** After a gap every URI is sent at once, so together they must fit what a reader may have unsent. */
export function checkSubscriptions(subjects: readonly string[], limits: Limits): void {
  if (subjects.length > limits.subscriptions) {
    const message = `At most ${limits.subscriptions} subscriptions (limits.subscriptions).`;
    throw paramsOverLimit('subscriptions', message);
  }
  if (Buffer.byteLength(subjects.join('')) > limits.unsentBytes / 2) {
    const message = 'The subscribed URIs are too long in all (half of limits.unsentBytes).';
    throw paramsOverLimit('unsentBytes', message);
  }
}

/** Roughly the heap that a stream takes to follow these URIs or ids. Each is kept in several forms. */
export function subscriptionBytes(subjects: readonly string[]): number {
  return subjects.length * SUBSCRIPTION_BYTES + 2 * Buffer.byteLength(subjects.join(''));
}

export interface FoundResources {
  readonly uses: ResourceUse[];
  /** What is wrong with the first URI that is too long or malformed. */
  fault?: McpProtocolError;
}

/** Leaves out a URI that names nothing in the view, or that is faulty. */
export function findResources(
  view: CatalogView,
  uris: readonly string[],
  limits: Limits,
): FoundResources {
  const found: FoundResources = { uses: [] };
  for (const uri of uris) {
    try {
      const use = resourceUse(view, uri, limits);
      if (use && uris.length > 1) use.isolation = 'one-of-many';
      if (use) found.uses.push(use);
    } catch (error) {
      if (!(error instanceof McpProtocolError)) throw error;
      found.fault ??= error;
    }
  }
  return found;
}

/**
 * A handler may keep a resource from a caller whom its guards let in, as with another user's row.
 * So a subscriber reads each resource once. Gives the error for each URI that it may not read, and
 * throws if a read fails on the server.
 */
export async function refusedReads(
  subscriber: Call,
  uses: readonly ResourceUse[],
  { scopes, limits }: Runtime,
): Promise<Map<string, McpProtocolError>> {
  // The reads get a call of their own, which sends nothing and counts against no rate limit.
  const call = new Call(
    { ...subscriber.message, method: 'resources/read' },
    { ...subscriber.exchange, channel: NO_CHANNEL, isRecheck: true },
    subscriber.negotiated,
    subscriber.hooks,
  );
  subscriber.onAbort(() => subscriber.reason && call.stop(subscriber.reason));
  const refused = new Map<string, McpProtocolError>();
  async function read(use: ResourceUse): Promise<void> {
    const { uri, entry, body } = use;
    call.nameAs(uri);
    call.allowInput(new NoQuestions());
    const permit = await permitFor(call, use, scopes);
    const run = (): unknown => permit && runHandler(call, limits, entry, permit.invocation, body);
    try {
      const value = await inScope(permit?.scope, run);
      if (value === undefined || value === null) refused.set(uri, notFound(uri));
    } catch (error) {
      refused.set(uri, refusalFor(error, call, use));
    }
  }
  for (const use of uses) {
    if (call.reason) throw call.reason;
    // No read sees a store that the guards of another resource have entered.
    await inScope(subscriber.scopeBeforeEntries, () => read(use));
  }
  return refused;
}

/** An outage or a rate limit says nothing of what the caller may read, so it fails the request. */
function refusalFor(error: unknown, call: Call, { uri, entry }: ResourceUse): McpProtocolError {
  if (error instanceof McpProtocolError) return error;
  const failure = call.explain(error, entry.declaredAt);
  const { message, status = error instanceof McpToolError ? 403 : 500 } = failure;
  if (status === 429 || status === 500) throw new Refusal(status, message);
  return status === 404 ? notFound(uri, message) : toProtocolError(failure);
}

class NoQuestions extends InputStrategy {
  async ask(): Promise<never> {
    throw new McpToolError("This resource asks for input, so it can't be subscribed to.");
  }
}
