import type { CoreEvents, EventBus } from './bus.js';
import { Meta } from '../protocol/client.js';
import type { JsonObject } from '../protocol/json.js';
import { notificationText, type RequestId } from '../protocol/message.js';
import { LIST_KINDS, type McpListKind } from '../catalog/catalog.js';
import { SetMap } from '../call/set-map.js';

/** Changes to one list within this time give one notice. */
const BURST_MS = 25;

export const listTopic = (kind: McpListKind): string => `list ${kind}`;
export const resourceTopic = (uri: string): string => `resource ${uri}`;

/** An open stream, and what it wants to hear. */
export class Subscriber {
  readonly topics = new Set<string>();
  /** What ends a notice's `_meta`, on a stream that has a subscription id. */
  readonly #tail: string | undefined;
  #tenant: string | undefined;

  constructor(
    private readonly send: (text: string) => void,
    tenant: string | undefined,
    subscriptionId?: RequestId,
  ) {
    this.#tenant = tenant;
    if (subscriptionId === undefined) return;
    this.#tail = `"${Meta.SubscriptionId}":${JSON.stringify(subscriptionId)}}}}`;
  }

  get tenant(): string | undefined {
    return this.#tenant;
  }

  moveTo(tenant: string): void {
    this.#tenant = tenant;
  }

  deliver({ text, head }: Notice): void {
    this.send(this.#tail ? head + this.#tail : text);
  }
}

/** A notification, serialized once for all subscribers. `head` ends inside its `_meta`. */
interface Notice {
  readonly text: string;
  readonly head: string;
}

export function notice(method: string, { _meta, ...params }: JsonObject = {}): Notice {
  const text = notificationText(method, { ...params, _meta });
  const head = _meta
    ? withoutClosingBrace(text.slice(0, -2))
    : `${withoutClosingBrace(text.slice(0, -1))}"_meta":{`;
  return { text, head };
}

/** Opens the object that ends `json` again, so that another member can follow. */
function withoutClosingBrace(json: string): string {
  return json.endsWith('{}') ? json.slice(0, -1) : `${json.slice(0, -1)},`;
}

/** Delivers change notices to the streams that this process holds. */
export class Notices {
  readonly #byTopic = new SetMap<string, Subscriber>();
  /** For each list, the tenants that are about to be told. `undefined` stands for everyone. */
  readonly #bursts = new Map<McpListKind, Set<string | undefined>>();

  constructor(bus: EventBus<CoreEvents>) {
    bus.on('list-changed', ({ kind, tenant }) => this.listChanged(kind, tenant));
    bus.on('resource-updated', ({ uri, tenant }) => this.#resourceUpdated(uri, tenant));
    bus.on('gap', () => {
      for (const kind of LIST_KINDS) this.listChanged(kind);
      for (const uri of this.watched(resourceTopic)) this.#resourceUpdated(uri);
    });
  }

  add(subscriber: Subscriber, topic: string): void {
    subscriber.topics.add(topic);
    this.#byTopic.add(topic, subscriber);
  }

  remove(subscriber: Subscriber, topics: Iterable<string> = subscriber.topics): void {
    for (const topic of topics) {
      subscriber.topics.delete(topic);
      this.#byTopic.delete(topic, subscriber);
    }
  }

  has(topic: string): boolean {
    return this.#byTopic.has(topic);
  }

  /** The URIs or ids that someone here listens for. */
  watched(topicOf: (subject: string) => string): string[] {
    const prefix = topicOf('');
    const topics = [...this.#byTopic.keys()].filter((topic) => topic.startsWith(prefix));
    return topics.map((topic) => topic.slice(prefix.length));
  }

  /** With a `tenant`, only that tenant's subscribers hear of it. */
  deliver(topic: string, message: Notice, tenant?: string): void {
    for (const subscriber of this.#byTopic.of(topic)) {
      if (tenant === undefined || subscriber.tenant === tenant) subscriber.deliver(message);
    }
  }

  listChanged(kind: McpListKind, tenant?: string): void {
    const topic = listTopic(kind);
    if (this.#bursts.get(kind)?.add(tenant) || !this.has(topic)) return;
    const tenants = new Set([tenant]);
    const flush = (): void => {
      this.#bursts.delete(kind);
      const message = notice(`notifications/${kind}/list_changed`);
      for (const subscriber of this.#byTopic.of(topic)) {
        if (tenants.has(undefined) || tenants.has(subscriber.tenant)) subscriber.deliver(message);
      }
    };
    this.#bursts.set(kind, tenants);
    setTimeout(flush, BURST_MS).unref();
  }

  #resourceUpdated(uri: string, tenant?: string): void {
    const topic = resourceTopic(uri);
    if (!this.has(topic)) return;
    this.deliver(topic, notice('notifications/resources/updated', { uri }), tenant);
  }
}
