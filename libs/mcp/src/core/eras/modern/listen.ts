import { listTopic, resourceTopic, subjectsIn, Subscriber } from '../../backplane/notices.js';
import type { Call } from '../../call/call.js';
import { cancellation } from '../../call/failure.js';
import type { Limits } from '../../call/limits.js';
import type { MethodResult } from '../../call/plan.js';
import { LIST_KINDS } from '../../catalog/catalog.js';
import type { Method } from '../../methods/runtime.js';
import { notFound } from '../../methods/resources.js';
import { runHook } from '../../methods/run-handler.js';
import { Meta, supports } from '../../protocol/client.js';
import { invalidParams } from '../../protocol/errors.js';
import { isObject, isStringArray, type JsonObject } from '../../protocol/json.js';
import { notificationText, objectParam } from '../../protocol/message.js';
import type { EraParts } from '../era.js';
import { holdOpen, requireStream } from '../open-stream.js';
import {
  checkSubscriptions,
  findResources,
  type FoundResources,
  readEach,
  subscriptionBytes,
} from '../subscriptions.js';

const URIS = 'resourceSubscriptions';
/** The topic that each flag of a filter asks for. */
const FLAGS = new Map(LIST_KINDS.map((kind) => [`${kind}ListChanged`, listTopic(kind)]));

/** What a stream carries, as the wire has it: `true` for a list, or the URIs or ids to follow. */
type Filter = Record<string, true | string[]>;

export function listen({ runtime, extensions }: EraParts): Method {
  const extraTopics = extensions.flatMap((each) => each.listenTopics ?? []);
  const { limits, notices } = runtime;
  const { onListen } = runtime.options;
  const fields = [URIS, ...extraTopics.map(({ field }) => field)];

  return (call, view) => {
    requireStream(call);
    call.muted = true;
    let filter = readFilter(objectParam(call.message.params, 'notifications'), fields, limits);
    if (!onListen) for (const field of [...FLAGS.keys(), URIS]) delete filter[field];
    const idsIn = (field: string): string[] => (isStringArray(filter[field]) ? filter[field] : []);
    const extra = extraTopics.filter(({ field }) => filter[field]);
    const lacking = extra.find(({ capability }) => !supports(call.negotiated.client, capability));
    if (lacking) throw call.hooks.lacks(lacking.capability);
    const uris = idsIn(URIS);
    const namesOnlyUris = Object.keys(filter).every((field) => field === URIS);
    let found: FoundResources | undefined;
    // Matching is slow, so it waits until the stream is known to fit the limits.
    const resources = (): FoundResources => (found ??= findResources(view, uris, limits));
    let subscriber: Subscriber | undefined;

    /** Narrows the filter to what the caller may hear, and then to what the app's hook chooses. */
    async function agree(): Promise<void> {
      // A faulty URI is refused only here, once the client has passed the guards.
      const { uses, fault } = resources();
      if (fault) throw fault;
      const { readable } = await readEach(call, uses, runtime);
      const allowed: Filter = { ...filter, [URIS]: readable };
      for (const each of extra)
        allowed[each.field] = await each.allowed(idsIn(each.field), call, view);
      filter = narrowed(filter, allowed);
      if (typeof onListen !== 'function') return;
      const hook = (): unknown => onListen(structuredClone(filter), call.context);
      const chosen = await runHook(call, 'onListen', hook).catch((error: unknown) => {
        // The hook may have tied something to its signal before it threw.
        call.unwind(cancellation('The stream was refused.'));
        throw error;
      });
      if (isObject(chosen)) filter = narrowed(filter, chosen);
    }

    return {
      listens: true,
      holdsBytes: subscriptionBytes(fields.flatMap(idsIn)),
      get uses() {
        return resources().uses;
      },
      get usesEndpoint() {
        return !namesOnlyUris || resources().uses.length < uris.length;
      },
      interrupted: ({ name }) => (name === 'ShutdownError' ? gracefulEnd(call) : undefined),
      async run() {
        await agree();
        subscriber = new Subscriber(call, notices);
        subscriber.follow(Object.keys(filter).flatMap((field) => FLAGS.get(field) ?? []));
        subscriber.follow(idsIn(URIS).map(resourceTopic));
        subscriber.deliver('notifications/subscriptions/acknowledged', { notifications: filter });
        for (const topics of extra) {
          for (const id of idsIn(topics.field)) {
            subscriber.follow([topics.topicOf(id)]);
            topics.onFollowed(id, subscriber);
          }
        }
        if (subscriber.topics.size === 0) {
          call.unwind(cancellation('There is nothing to listen for.'));
          return gracefulEnd(call);
        }
        // A stream that is revoked ends with no result, since only then does a client listen again.
        return holdOpen(call, () => {
          const text = endNotification(call);
          if (text) call.exchange.channel.send({ kind: 'notice', text });
        });
      },
      async recheck(again) {
        if (!subscriber || resources().uses.length + extra.length === 0) return;
        const renewed = await view.renewedFor(again);
        const hidden = resources().uses.find(({ entry }) => !renewed.sees(entry));
        if (hidden) throw notFound(hidden.uri);
        for (const topics of extra) {
          const ids = subjectsIn(subscriber.topics, topics.topicOf);
          const allowed = new Set(await topics.allowed(ids, again, renewed));
          subscriber.unfollow(ids.filter((id) => !allowed.has(id)).map(topics.topicOf));
        }
      },
    };
  };
}

/** `fields` are those that name URIs or ids. The result has no empty field. */
function readFilter(sent: JsonObject, fields: readonly string[], limits: Limits): Filter {
  const filter: Filter = {};
  for (const flag of FLAGS.keys()) {
    const value = sent[flag] ?? false;
    if (typeof value !== 'boolean') throw invalidParams(`"${flag}" must be true or false.`);
    if (value) filter[flag] = true;
  }
  for (const field of fields) {
    const values = sent[field] ?? [];
    if (!isStringArray(values)) throw invalidParams(`"${field}" must be a list of strings.`);
    checkSubscriptions(values, limits);
    if (values.length > 0) filter[field] = [...new Set(values)];
  }
  return filter;
}

/** Keeps only what `chosen` has too. */
function narrowed(filter: Filter, chosen: JsonObject): Filter {
  const both: Filter = {};
  for (const [field, asked] of Object.entries(filter)) {
    const ids = new Set(isStringArray(chosen[field]) ? chosen[field] : []);
    const kept = asked === true ? Boolean(chosen[field]) : asked.filter((id) => ids.has(id));
    if (kept === true || (kept && kept.length > 0)) both[field] = kept;
  }
  return both;
}

function gracefulEnd(call: Call): MethodResult {
  const _meta = { [Meta.SubscriptionId]: call.message.id };
  return { result: { _meta }, followUp: endNotification(call) };
}

/** On a shared connection there is no stream to close, so the end is spelt out. */
function endNotification({ message: { id }, exchange }: Call): string | undefined {
  const params = { requestId: id, _meta: { [Meta.SubscriptionId]: id } };
  return exchange.connection && notificationText('notifications/cancelled', params);
}
