// Who may follow which resources, and how many, in either era.
import type { Subscriber } from '../backplane/notices.js';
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
import type { Capability } from '../protocol/client.js';
import { McpProtocolError, McpToolError, paramsOverLimit, Refusal } from '../protocol/errors.js';

const SUBSCRIPTION_BYTES = 900;

/**
 * Subjects of an extension that a stream can follow. They need no `onListen`, because a client
 * that may ask about one may also be told about it.
 */
export interface ListenTopics {
  /** The field of the filter that lists their ids. */
  readonly field: string;
  /** What the client must support to name any. */
  readonly capability: Capability;
  /** Filters `ids` to those that this caller may follow. */
  allowed(ids: readonly string[], call: Call, view: CatalogView): Promise<string[]>;
  readonly topicOf: (id: string) => string;
  /** Runs once the stream follows the id. */
  onFollowed(id: string, subscriber: Subscriber): void;
}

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
 * So a subscriber reads each resource once. Gives the URIs that it may read, and the reason why it
 * may not read another. Throws if a read fails on the server.
 */
export async function readEach(
  subscriber: Call,
  uses: readonly ResourceUse[],
  { scopes }: Runtime,
): Promise<{ readable: string[]; refusal?: McpProtocolError }> {
  const call = silentCallFor(subscriber);
  const readable: string[] = [];
  let refusal: McpProtocolError | undefined;
  for (const use of uses) {
    if (call.reason) throw call.reason;
    call.nameAs(use.uri);
    call.input = new NoQuestions();
    // No read sees a store that the guards of another resource have entered.
    await inScope(subscriber.scopeBeforeEntries, async () => {
      const permit = await permitFor(call, use, scopes);
      if (!permit) return (refusal = notFound(use.uri));
      return inScope(permit.scope, () => readValue(call, use, permit.invocation)).then(
        () => readable.push(use.uri),
        (error: unknown) => (refusal = refusalFor(error, call, use)),
      );
    });
  }
  return { readable, refusal };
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
