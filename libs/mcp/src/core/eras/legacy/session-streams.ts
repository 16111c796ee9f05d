import { inScope } from '../../call/binding.js';
import type { Call } from '../../call/call.js';
import type { Session } from '../../call/exchange.js';
import { tryGuards } from '../../call/guards.js';
import { every } from '../../call/timers.js';
import { McpProtocolError } from '../../protocol/errors.js';
import { cancellation, type Interruption } from '../../call/interruption.js';
import { EMPTY, type Plan } from '../../call/plan.js';
import { stringParam } from '../../protocol/message.js';
import { randomId } from '../../protocol/seal.js';
import { LIST_KINDS } from '../../catalog/catalog.js';
import { runHook } from '../../methods/run-handler.js';
import { notFound, resourceUse } from '../../methods/resources.js';
import type { Method } from '../../methods/method.js';
import type { Runtime } from '../../methods/runtime.js';
import type { SessionRecords, Subscriptions } from './session-records.js';
import type { CatalogView } from '../../catalog/view.js';
import { listTopic, notice, resourceTopic, type Subscriber } from '../../backplane/notices.js';
import { holdOpen, subscriberOn, subscriptionBytes } from '../open-stream.js';

interface SessionStream {
  readonly id: string;
  readonly call: Call;
  readonly subscriber: Subscriber;
  /** URIs that were subscribed to with an earlier token, and that the stream's own may not use. */
  readonly barred: Set<string>;
  /** Counts these URIs as what the stream holds. Throws a refusal if they don't fit. */
  readonly countBytes: (uris: readonly string[]) => void;
}

/** A legacy session's notification stream, and the subscriptions that outlive it. */
export class SessionStreams {
  readonly #streams = new Map<string, SessionStream>();

  constructor(
    private readonly runtime: Pick<
      Runtime,
      'options' | 'limits' | 'usage' | 'bus' | 'notices' | 'scopes'
    >,
    private readonly records: SessionRecords,
  ) {
    const { bus } = runtime;
    bus.on('session-stream-opened', ({ session, stream }) => {
      const old = this.#streams.get(session);
      if (old && old.id !== stream) old.call.stop(replaced());
    });
    bus.on('subscription-changed', ({ session, uri, subscribed, tenant }) => {
      const stream = this.#streams.get(session);
      if (!stream) return;
      // The request has just been authorized, perhaps with a better token than the stream's.
      stream.barred.delete(uri);
      if (subscribed) this.#follow(stream, { tenant, uris: [uri] });
      else runtime.notices.remove(stream.subscriber, [resourceTopic(uri)]);
      this.#recount(stream);
    });
    bus.on('gap', () => {
      for (const [session, stream] of this.#streams) {
        this.#catchUp(session, stream).catch(() => stream.call.stop(cancellation()));
      }
    });
  }

  open(call: Call, view: CatalogView, session: Session): Plan {
    return {
      listens: true,
      run: () => this.#serve(call, view, session),
      recheck: async (again) => {
        const stream = this.#streams.get(session.id);
        const uris = stream?.call === call ? urisOf(stream.subscriber) : [];
        if (uris.length === 0) return;
        const renewed = await view.renewedFor(again);
        for (const uri of uris) {
          // The client opens another stream, with its newest token, and keeps what that may hear.
          if (!(await this.#mayHear(again, renewed, uri))) throw notFound(uri);
        }
      },
    };
  }

  readonly subscribe: Method = (call, view) => {
    const uri = stringParam(call.message.params, 'uri');
    const { onSubscribe } = this.runtime.options;
    if (!onSubscribe) return { run: () => EMPTY };
    const use = resourceUse(view, uri, this.runtime.limits);
    if (!use) throw notFound(uri);
    return {
      uses: [use],
      run: async () => {
        await runHook(call, 'onSubscribe', () => onSubscribe({ uri }, call.context));
        await this.#change(call, uri, true);
        return EMPTY;
      },
    };
  };

  readonly unsubscribe: Method = (call, view) => {
    const uri = stringParam(call.message.params, 'uri');
    const { onSubscribe, onUnsubscribe } = this.runtime.options;
    const use = onUnsubscribe && resourceUse(view, uri, this.runtime.limits);
    return {
      uses: use && [use],
      run: async () => {
        if (use) await runHook(call, 'onUnsubscribe', () => onUnsubscribe({ uri }, call.context));
        if (onSubscribe) await this.#change(call, uri, false);
        return EMPTY;
      },
    };
  };

  async #serve(call: Call, view: CatalogView, session: Session): Promise<undefined> {
    const { bus, notices } = this.runtime;
    const id = randomId();
    await bus.emit('session-stream-opened', { session: session.id, stream: id });
    let bytes = 0;
    const stream: SessionStream = {
      id,
      call,
      subscriber: subscriberOn(call, notices),
      barred: new Set(),
      countBytes: (uris) => {
        bytes = call.exchange.account?.resize(bytes, subscriptionBytes(uris)) ?? 0;
      },
    };
    this.#streams.get(session.id)?.call.stop(replaced());
    this.#streams.set(session.id, stream);
    const renewal = every(this.records.renewalMs, () => void this.records.touch(call, session));
    const leave = (): void => {
      if (this.#streams.get(session.id) === stream) this.#streams.delete(session.id);
      notices.remove(stream.subscriber);
      clearInterval(renewal);
    };
    call.onStop(leave);
    try {
      // Registered first, so that no change is missed while the record is being read.
      await this.#restore(session.id, stream, view);
      if (call.reason) throw call.reason;
      for (const kind of LIST_KINDS) notices.add(stream.subscriber, listTopic(kind));
      return await holdOpen(call);
    } finally {
      leave();
      stream.countBytes([]);
    }
  }

  async #change(call: Call, uri: string, subscribed: boolean): Promise<void> {
    const { session } = call.negotiated;
    // With no session there is no stream to deliver on.
    if (!session) return;
    await this.records[subscribed ? 'subscribe' : 'unsubscribe'](call, session, uri);
    const { tenant } = call;
    const change = { session: session.id, uri, subscribed, tenant };
    await this.runtime.bus.emit('subscription-changed', change);
  }

  /** A subscription outlives the token that made it, so each new stream is authorized for it anew. */
  async #restore(session: string, stream: SessionStream, view: CatalogView): Promise<void> {
    const { call, barred } = stream;
    const { tenant, uris = [] } = (await this.records.subscriptionsOf(session)) ?? {};
    for (const uri of uris) barred.add(uri);
    if (tenant !== undefined && tenant !== call.tenant) return;
    stream.countBytes(uris);
    const allowed: string[] = [];
    for (const uri of uris) if (await this.#mayHear(call, view, uri)) allowed.push(uri);
    if (call.reason) throw call.reason;
    // A URI that is no longer barred was changed in the meantime, and that change stands.
    this.#follow(stream, { tenant, uris: allowed.filter((uri) => barred.delete(uri)) });
  }

  async #mayHear(call: Call, view: CatalogView, uri: string): Promise<boolean> {
    const { scopes, limits } = this.runtime;
    const use = orNothing(() => resourceUse(view, uri, limits));
    if (!use || scopes.refusal(call.exchange, use.entry.scopes)) return false;
    const { binding } = use.entry;
    if (!binding.guarded) return true;
    return (await inScope(call.scope, () => tryGuards(call, binding, use))) !== undefined;
  }

  /** Ends a stream that has come to follow more than its caller's share has room for. */
  #recount({ call, subscriber, countBytes }: SessionStream): void {
    try {
      countBytes(urisOf(subscriber));
    } catch (error) {
      this.runtime.usage.count(error);
      call.stop(cancellation('The subscriptions do not fit.'));
    }
  }

  #follow(
    { call, subscriber, barred }: SessionStream,
    subscriptions: Subscriptions | undefined,
  ): void {
    if (!subscriptions) return;
    const { notices } = this.runtime;
    const { tenant, uris } = subscriptions;
    const allowed = uris.filter((uri) => !barred.has(uri));
    if (allowed.length > 0 && tenant !== undefined && tenant !== subscriber.tenant) {
      // Only a stream that was opened before the login takes the tenant of what is subscribed on it.
      if (call.exchange.principal) return;
      if (subscriber.tenant !== undefined) notices.remove(subscriber, resourceTopicsOf(subscriber));
      subscriber.moveTo(tenant);
    }
    for (const uri of allowed) notices.add(subscriber, resourceTopic(uri));
  }

  /** Subscriptions may have changed, or the session ended, while events were being missed. */
  async #catchUp(session: string, stream: SessionStream): Promise<void> {
    const { call, subscriber } = stream;
    const subscriptions = await this.records.subscriptionsOf(session);
    if (await this.records.hasEnded(session)) call.stop(cancellation('The session ended.'));
    if (call.reason || !subscriptions) return;
    const follows = (uri: string): boolean => subscriber.topics.has(resourceTopic(uri));
    const missed = subscriptions.uris.filter((uri) => !follows(uri));
    this.runtime.notices.remove(subscriber, resourceTopicsOf(subscriber));
    this.#follow(stream, subscriptions);
    for (const uri of missed.filter(follows)) {
      subscriber.deliver(notice('notifications/resources/updated', { uri }));
    }
    this.#recount(stream);
  }
}

/** A stored URI may be one that a later version of the app does not accept. */
function orNothing<T>(find: () => T): T | undefined {
  try {
    return find();
  } catch (error) {
    if (error instanceof McpProtocolError) return undefined;
    throw error;
  }
}

function urisOf(subscriber: Subscriber): string[] {
  return resourceTopicsOf(subscriber).map((topic) => topic.slice(resourceTopic('').length));
}

function replaced(): Interruption {
  return cancellation('A newer stream took its place.');
}

function resourceTopicsOf(subscriber: Subscriber): string[] {
  return [...subscriber.topics].filter((topic) => topic.startsWith(resourceTopic('')));
}
