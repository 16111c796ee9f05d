import { listTopic, resourceTopic, subjectsIn, Subscriber } from '../../backplane/notices.js';
import { currentScope } from '../../call/binding.js';
import type { Call } from '../../call/call.js';
import type { Session } from '../../call/exchange.js';
import { cancellation } from '../../call/failure.js';
import { EMPTY, type Plan } from '../../call/plan.js';
import { every } from '../../call/timers.js';
import { LIST_KINDS } from '../../catalog/catalog.js';
import type { CatalogView } from '../../catalog/view.js';
import type { Method, MethodTable, Runtime } from '../../methods/runtime.js';
import { notFound, permitFor, resourceUse } from '../../methods/resources.js';
import { runHook } from '../../methods/run-handler.js';
import { stringParam } from '../../protocol/message.js';
import { holdOpen } from '../open-stream.js';
import { findResources, readEach, subscriptionBytes } from '../subscriptions.js';
import type { Sessions } from './sessions.js';

/** The methods that change a session's subscriptions, which outlive its stream. */
export function subscriptionMethods(runtime: Runtime, sessions: Sessions): MethodTable {
  const { limits, bus } = runtime;
  const { onSubscribe, onUnsubscribe } = runtime.options;

  async function change(call: Call, uri: string, subscribed: boolean): Promise<void> {
    const { session } = call.negotiated;
    // With no session there is no stream to deliver on.
    if (!session || !onSubscribe) return;
    if (subscribed) await sessions.subscribe(call, session, uri);
    else await sessions.keepSubscriptions(call, session, (each) => each !== uri);
    const { tenant } = call;
    await bus.emit('subscription-changed', { session: session.id, uri, subscribed, tenant });
  }

  const subscribe: Method = (call, view) => {
    const uri = stringParam(call.message.params, 'uri');
    if (!onSubscribe) return { run: () => EMPTY };
    const use = resourceUse(view, uri, limits);
    if (!use) throw notFound(uri);
    return {
      uses: [use],
      async run() {
        const { refusal } = await readEach(call, [use], runtime);
        if (refusal) throw refusal;
        if (onSubscribe !== true)
          await runHook(call, 'onSubscribe', () => onSubscribe({ uri }, call.context));
        await change(call, uri, true);
        return EMPTY;
      },
    };
  };

  const unsubscribe: Method = (call, view) => {
    const uri = stringParam(call.message.params, 'uri');
    const use = onUnsubscribe && resourceUse(view, uri, limits);
    return {
      uses: use && [use],
      async run() {
        if (use) await runHook(call, 'onUnsubscribe', () => onUnsubscribe({ uri }, call.context));
        await change(call, uri, false);
        return EMPTY;
      },
    };
  };

  return { 'resources/subscribe': subscribe, 'resources/unsubscribe': unsubscribe };
}

/** Gives the plan of a GET, which opens a session's one stream of notices. */
export function sessionStreams(
  runtime: Runtime,
  sessions: Sessions,
): (call: Call, view: CatalogView, session: Session) => Plan {
  const { bus } = runtime;
  const streams = new Map<string, SessionStream>();
  bus.on('session-stream-opened', ({ session }) => {
    streams.get(session)?.call.stop(cancellation('A newer stream took its place.'));
  });
  bus.on('subscription-changed', ({ session, uri, subscribed, tenant }) => {
    streams.get(session)?.change(uri, subscribed, tenant);
  });
  bus.on('gap', () => {
    for (const stream of streams.values()) {
      stream.catchUp().catch(() => stream.call.stop(cancellation()));
    }
  });

  return (call, view, session) => {
    let stream: SessionStream | undefined;
    return {
      listens: true,
      async run() {
        stream = new SessionStream(runtime, sessions, call, view, session);
        const renewal = every(sessions.renewalMs, () => void sessions.touch(call, session));
        try {
          const told = bus.emit('session-stream-opened', { session: session.id });
          // Registered first, so that no change is missed while the record is being read.
          streams.set(session.id, stream);
          await told;
          await stream.restore();
          stream.follow(LIST_KINDS.map(listTopic));
          return await holdOpen(call);
        } finally {
          if (streams.get(session.id) === stream) streams.delete(session.id);
          clearInterval(renewal);
          stream.close();
        }
      },
      recheck: async (again) => stream?.recheck(again),
    };
  };
}

class SessionStream extends Subscriber {
  /** The request's async context, in which the app's code runs after a gap too. */
  readonly #scope = currentScope();
  #changes = 0;
  #heldBytes = 0;

  constructor(
    private readonly runtime: Runtime,
    private readonly sessions: Sessions,
    call: Call,
    private readonly view: CatalogView,
    private readonly session: Session,
  ) {
    super(call, runtime.notices);
  }

  close(): void {
    this.unfollow();
    this.#hold([]);
  }

  /** The request for the change has just been authorized, perhaps with a better token than the stream's. */
  change(uri: string, subscribed: boolean, tenant: string | undefined): void {
    this.#changes++;
    if (subscribed && tenant !== undefined && tenant !== this.tenant) {
      // Only a stream that was opened before the login takes the tenant of what is subscribed on it.
      if (this.call.exchange.principal) return;
      if (this.tenant !== undefined) this.unfollow(this.#uris.map(resourceTopic));
      this.tenant = tenant;
    }
    this[subscribed ? 'follow' : 'unfollow']([resourceTopic(uri)]);
    try {
      this.#hold(this.#uris);
    } catch (error) {
      this.runtime.usage.count(error);
      this.call.stop(cancellation('The subscriptions do not fit.'));
    }
  }

  /** If this fails, the client opens another stream with its newest token, and keeps what that may hear. */
  async recheck(again: Call): Promise<void> {
    const { scopes, limits } = this.runtime;
    if (this.#uris.length === 0) return;
    const view = await this.view.renewedFor(again);
    for (const uri of this.#uris) {
      const use = resourceUse(view, uri, limits);
      if (!use || !(await permitFor(again, use, scopes))) throw notFound(uri);
    }
  }

  /** Subscriptions may have changed, or the session ended, while events were being missed. */
  async catchUp(): Promise<void> {
    if (await this.sessions.hasEnded(this.session.id)) throw new Error('The session ended.');
    for (const uri of await this.#scope(() => this.restore())) {
      this.deliver('notifications/resources/updated', { uri });
    }
  }

  get #uris(): string[] {
    return subjectsIn(this.topics, resourceTopic);
  }

  /**
   * Follows what the session has stored, and gives the URIs that are new to this stream. A
   * subscription outlives the token that made it, so each stream is authorized for it anew.
   */
  async restore(): Promise<string[]> {
    const { runtime, call, view } = this;
    const changes = this.#changes;
    const { records } = this.sessions.subscriptions;
    const stored = runtime.options.onSubscribe && (await records.read(this.session.id));
    if (call.reason) throw call.reason;
    if (!stored || (stored.tenant ?? this.tenant) !== this.tenant) return [];
    this.#hold(stored.uris);
    const fresh = stored.uris.filter((uri) => !this.topics.has(resourceTopic(uri)));
    const { uses } = findResources(view, fresh, runtime.limits);
    const { readable } = await readEach(call, uses, runtime);
    if (call.reason) throw call.reason;
    // A change that came in the meantime stands, and the record that was read may lack it.
    if (changes !== this.#changes) return this.restore();
    const kept = new Set(stored.uris);
    this.unfollow(this.#uris.filter((uri) => !kept.has(uri)).map(resourceTopic));
    this.follow(readable.map(resourceTopic));
    return readable;
  }

  /** Counts these URIs as what the stream holds. Throws a refusal if they don't fit. */
  #hold(uris: readonly string[]): void {
    const { account } = this.call.exchange;
    this.#heldBytes = account?.resize(this.#heldBytes, subscriptionBytes(uris)) ?? 0;
  }
}
