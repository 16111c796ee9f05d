import type { Call } from '../call/call.js';
import { SetMap } from '../call/set-map.js';
import { LIST_KINDS, type McpListKind } from '../catalog/catalog.js';
import { Meta } from '../protocol/client.js';
import type { JsonObject } from '../protocol/json.js';
import { notificationText } from '../protocol/message.js';
import type { Bus } from './bus.js';

/** Changes to one list within this time give one notice. */
const BURST_MS = 25;

export const listTopic = (kind: McpListKind): string => `list ${kind}`;
export const resourceTopic = (uri: string): string => `resource ${uri}`;

/** The URIs or ids in those of the topics that `topicOf` makes. */
export function subjectsIn(topics: Iterable<string>, topicOf: (id: string) => string): string[] {
  const prefix = topicOf('');
  const own = [...topics].filter((topic) => topic.startsWith(prefix));
  return own.map((topic) => topic.slice(prefix.length));
}

/** An open stream, and what it wants to hear. It leaves when its call stops. */
export class Subscriber {
  readonly topics = new Set<string>();
  tenant: string | undefined;

  constructor(
    readonly call: Call,
    private readonly notices: Notices,
  ) {
    if (call.reason) throw call.reason;
    this.tenant = call.tenant;
    call.onStop(() => this.unfollow());
  }

  follow(topics: Iterable<string>): void {
    for (const topic of topics) {
      this.topics.add(topic);
      this.notices.byTopic.add(topic, this);
    }
  }

  unfollow(topics: Iterable<string> = this.topics): void {
    for (const topic of topics) {
      this.topics.delete(topic);
      this.notices.byTopic.delete(topic, this);
    }
  }

  /** A stream that a request opened, as in the modern era, names that request in each notice. */
  deliver(method: string, params: JsonObject = {}): void {
    const { message, exchange } = this.call;
    const { id } = message;
    const _meta = id === undefined ? id : { ...Object(params._meta), [Meta.SubscriptionId]: id };
    exchange.channel.send({ kind: 'notice', text: notificationText(method, { ...params, _meta }) });
  }
}

/** Delivers change notices to the streams that this process holds. */
export class Notices {
  readonly byTopic = new SetMap<string, Subscriber>();
  /** For each list, the tenants that are about to be told. `undefined` stands for everyone. */
  readonly #bursts = new Map<McpListKind, Set<string | undefined>>();

  constructor(bus: Bus) {
    bus.on('list-changed', ({ kind, tenant }) => this.listChanged(kind, tenant));
    bus.on('resource-updated', ({ uri, tenant }) => this.#resourceUpdated(uri, tenant));
    bus.on('gap', () => {
      for (const kind of LIST_KINDS) this.listChanged(kind);
      for (const uri of subjectsIn(this.byTopic.keys(), resourceTopic)) this.#resourceUpdated(uri);
    });
  }

  listChanged(kind: McpListKind, tenant?: string): void {
    const topic = listTopic(kind);
    if (this.#bursts.get(kind)?.add(tenant) || !this.byTopic.has(topic)) return;
    const tenants = new Set([tenant]);
    const flush = (): void => {
      this.#bursts.delete(kind);
      for (const each of this.byTopic.of(topic)) {
        const hears = tenants.has(undefined) || tenants.has(each.tenant);
        if (hears) each.deliver(`notifications/${kind}/list_changed`);
      }
    };
    this.#bursts.set(kind, tenants);
    setTimeout(flush, BURST_MS).unref();
  }

  #resourceUpdated(uri: string, tenant?: string): void {
    for (const each of this.byTopic.of(resourceTopic(uri))) {
      const hears = tenant === undefined || each.tenant === tenant;
      if (hears) each.deliver('notifications/resources/updated', { uri });
    }
  }
}
