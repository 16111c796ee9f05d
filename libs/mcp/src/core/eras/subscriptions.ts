// Who may follow which resources, and how many, in either era.
import { inScope } from '../call/binding.js';
import { Call } from '../call/call.js';
import { NO_CHANNEL } from '../call/exchange.js';
import { toProtocolError } from '../call/failure.js';
import type { Limits } from '../call/limits.js';
import { InputStrategy } from '../call/questions.js';
import type { CatalogView } from '../catalog/view.js';
import {
  notFound,
  permitFor,
  readValue,
  resourceUse,
  type ResourceUse,
} from '../methods/resources.js';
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
  const call = silentCallFor(subscriber);
  const refused = new Map<string, McpProtocolError>();
  for (const use of uses) {
    if (call.reason) throw call.reason;
    call.nameAs(use.uri);
    call.input = new NoQuestions();
    // No read sees a store that the guards of another resource have entered.
    await inScope(subscriber.scopeBeforeEntries, async () => {
      const permit = await permitFor(call, use, scopes);
      if (!permit) return refused.set(use.uri, notFound(use.uri));
      return inScope(permit.scope, () => readValue(call, limits, use, permit.invocation)).catch(
        (error: unknown) => refused.set(use.uri, refusalFor(error, call, use)),
      );
    });
  }
  return refused;
}

/** A call for the reads, which sends nothing to the client, and stops with `subscriber`. */
function silentCallFor(subscriber: Call): Call {
  const message = { ...subscriber.message, method: 'resources/read' };
  // A request that names its URIs has been counted against rate limits for each. A GET has not.
  const isRecheck = message.kind === 'request';
  const exchange = { ...subscriber.exchange, channel: NO_CHANNEL, isRecheck };
  const call = new Call(message, exchange, subscriber.negotiated, subscriber.hooks);
  subscriber.onStop((reason) => call.stop(reason));
  return call;
}

/** An outage or a rate limit says nothing of what the caller may read, so it fails the request. */
function refusalFor(error: unknown, call: Call, { entry }: ResourceUse): McpProtocolError {
  if (error instanceof McpProtocolError) return error;
  const failure = call.explain(error, entry.declaredAt);
  const { message, status = error instanceof McpToolError ? 403 : 500 } = failure;
  if (status === 429 || status === 500) throw new Refusal(status, message);
  return toProtocolError(failure);
}

class NoQuestions extends InputStrategy {
  async ask(): Promise<never> {
    throw new McpToolError("This resource asks for input, so it can't be subscribed to.");
  }
}
