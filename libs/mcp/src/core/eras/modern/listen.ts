import {
  listTopic,
  notice,
  type Notices,
  resourceTopic,
  type Subscriber,
} from '../../backplane/notices.js';
import type { Call } from '../../call/call.js';
import { cancellation } from '../../call/interruption.js';
import type { MethodResult, EntryUse } from '../../call/plan.js';
import type { CatalogView } from '../../catalog/view.js';
import type { Method } from '../../methods/method.js';
import { notFound, resourceUse } from '../../methods/resources.js';
import { runHook } from '../../methods/run-handler.js';
import type { Runtime } from '../../methods/runtime.js';
import { type Capability, Meta, supports } from '../../protocol/client.js';
import { isObject } from '../../protocol/json.js';
import { notificationText, objectParam } from '../../protocol/message.js';
import { holdOpen, requireStream, subscriberOn, subscriptionBytes } from '../open-stream.js';
import {
  filterJson,
  narrowFilter,
  readFilter,
  trimListenParams,
  type ListenFilter,
} from './listen-filter.js';
import type { Limits } from '../../call/limits.js';
import type { ResourceEntry } from '../../catalog/resource-entry.js';

const URIS = 'resourceSubscriptions';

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
  topicOf(id: string): string;
  /** Runs once the stream follows the id. */
  onFollowed(id: string, subscriber: Subscriber): void;
}

export function listen(
  { options: { onListen }, limits, notices }: Pick<Runtime, 'options' | 'limits' | 'notices'>,
  extraTopics: readonly ListenTopics[],
): Method {
  const fields = [URIS, ...extraTopics.map(({ field }) => field)];

  return (call, view) => {
    requireStream(call);
    call.mute();
    const asked = readFilter(objectParam(call.message.params, 'notifications'), fields, limits);
    const extra = extraTopics.filter(({ field }) => asked.subjects.get(field)?.length);
    const unsupported = extra.find(
      ({ capability }) => !supports(call.negotiated.client, capability),
    );
    if (unsupported) throw call.hooks.lacks(unsupported.capability);
    const uris = (onListen && asked.subjects.get(URIS)) ?? [];
    let matched: MatchedUris | undefined;
    // Matching is most of the work, so it waits until the stream is known to fit the limits.
    const resources = (): MatchedUris => (matched ??= matchUris(view, uris, limits));
    let subscriber: Subscriber | undefined;

    return {
      listens: true,
      holdsBytes: subscriptionBytes([...asked.subjects.values()].flat()),
      get uses() {
        return resources().uses;
      },
      get usesEndpoint() {
        return asked.lists.length > 0 || extra.length > 0 || resources().uses.length < uris.length;
      },
      interrupted: ({ name }) => (name === 'ShutdownError' ? gracefulEnd(call) : undefined),
      async run() {
        const { uses, fault } = resources();
        if (fault) throw fault;
        const subjects = new Map([[URIS, uses.map(({ uri }) => uri)]]);
        for (const topics of extra) {
          const ids = asked.subjects.get(topics.field) ?? [];
          subjects.set(topics.field, await topics.allowed(ids, call, view));
        }
        const open = (filter: ListenFilter): MethodResult | Promise<undefined> => {
          trimListenParams(call.message.params, fields);
          call.exchange.recount?.();
          subscriber = subscriberOn(call, notices, call.message.id);
          return serve(call, subscriber, filter, extra, notices);
        };
        if (!onListen) return open({ lists: [], subjects });
        const allowed = { lists: asked.lists, subjects };
        const chosen = await runHook(call, 'onListen', () =>
          onListen(filterJson(allowed), call.context),
        ).catch((error: unknown) => {
          // The hook may have tied something to its signal before it threw.
          call.unwind(cancellation('The stream was refused.'));
          throw error;
        });
        return open(isObject(chosen) ? narrowFilter(allowed, chosen) : allowed);
      },
      async recheck(again) {
        const { uses } = resources();
        if (uses.length === 0 && extra.length === 0) return;
        const renewed = await view.renewedFor(again);
        const hidden = uses.find(({ entry }) => !renewed.sees(entry));
        if (hidden) throw notFound(hidden.uri);
        for (const topics of extra) {
          const isFollowed = (id: string): boolean =>
            subscriber?.topics.has(topics.topicOf(id)) ?? false;
          const ids = asked.subjects.get(topics.field)?.filter(isFollowed) ?? [];
          const allowed = new Set(await topics.allowed(ids, again, renewed));
          const lost = ids.filter((id) => !allowed.has(id)).map((id) => topics.topicOf(id));
          if (subscriber) notices.remove(subscriber, lost);
        }
      },
    };
  };
}

function serve(
  call: Call,
  subscriber: Subscriber,
  filter: ListenFilter,
  extra: readonly ListenTopics[],
  notices: Notices,
): MethodResult | Promise<undefined> {
  const subjectsOf = (field: string): readonly string[] => filter.subjects.get(field) ?? [];
  const topics = [
    ...filter.lists.map(listTopic),
    ...subjectsOf(URIS).map(resourceTopic),
    ...extra.flatMap((each) => subjectsOf(each.field).map((id) => each.topicOf(id))),
  ];
  for (const topic of topics) notices.add(subscriber, topic);
  const notifications = filterJson(filter);
  subscriber.deliver(notice('notifications/subscriptions/acknowledged', { notifications }));
  if (topics.length === 0) {
    call.unwind(cancellation('There is nothing to listen for.'));
    return gracefulEnd(call);
  }
  for (const each of extra)
    for (const id of subjectsOf(each.field)) each.onFollowed(id, subscriber);
  // A stream that is revoked ends with no result, since only then does a client listen again.
  return holdOpen(call, () => {
    const text = endNotification(call);
    if (text) call.exchange.channel.send({ kind: 'notice', text });
  });
}

function gracefulEnd(call: Call): MethodResult {
  return {
    result: { _meta: { [Meta.SubscriptionId]: call.message.id } },
    followUp: endNotification(call),
  };
}

/** On a shared connection there is no stream to close, so the end is spelt out. */
function endNotification({ message: { id }, exchange }: Call): string | undefined {
  const params = { requestId: id, _meta: { [Meta.SubscriptionId]: id } };
  return exchange.connection && notificationText('notifications/cancelled', params);
}

interface UriUse extends EntryUse {
  readonly entry: ResourceEntry;
  readonly uri: string;
}

/** The resources that a listen request names. */
interface MatchedUris {
  readonly uses: readonly UriUse[];
  /** Why the request is faulty. Its client learns that only after passing the guards. */
  readonly fault?: unknown;
}

/** A URI that names no resource in the view is left out. */
function matchUris(view: CatalogView, uris: readonly string[], limits: Limits): MatchedUris {
  const isolation = uris.length > 1 ? 'one-of-many' : undefined;
  const uses: UriUse[] = [];
  try {
    for (const uri of uris) {
      const use = resourceUse(view, uri, limits);
      // A spread here would take as long as the match.
      if (use) uses.push({ entry: use.entry, body: use.body, params: use.params, uri, isolation });
    }
  } catch (fault) {
    return { uses: [], fault };
  }
  return { uses };
}
