import type { NamedCaller } from '../call/login.js';
import type { StreamEvent } from '../call/exchange.js';
import { type Log, logError } from '../call/log.js';
import { SetMap } from '../call/set-map.js';
import type { JsonObject } from '../protocol/json.js';
import type { RequestId } from '../protocol/message.js';
import { randomId } from '../protocol/seal.js';
import { FORMAT_VERSION, type Store } from './store.js';

/** What a server's parts tell each other, across replicas. An extension declares its own too. */
export interface BusEvents {
  /** This process can use the backplane again. It is never published. */
  back: Record<string, never>;
  /** Events may have been missed. */
  gap: Record<string, never>;

  'list-changed': { kind: 'tools' | 'resources' | 'prompts'; tenant?: string };
  'resource-updated': { uri: string; tenant?: string };
  /** `McpServer.disconnect` was called. `matchesCaller` says whether it means a given caller. */
  'caller-disconnected': NamedCaller;

  /** `peer` is the call's `idScope`. */
  cancelled: { peer: string; id: RequestId };
  answered: { session: string; response: JsonObject };
  'session-ended': { session: string };
  'session-stream-opened': { session: string };
  'subscription-changed': { session: string; uri: string; subscribed: boolean; tenant?: string };
  'stream-resumed': { stream: string; reader: string; after: number };
  'stream-event': { stream: string; event: StreamEvent };
  'stream-ended': { stream: string; text?: string };
}

/** However many events of a newer release arrive within this time, they count as one gap. */
const UNREADABLE_MS = 1000;

type EventType = keyof BusEvents;

/** Carries events to this process at once, and to the others over one topic of the backplane. */
export class Bus {
  readonly #origin = randomId();
  readonly #listeners = new SetMap<EventType, (event: never) => void>();
  readonly #actions = new SetMap<EventType, (event: never) => Promise<void>>();
  readonly #topic: string;
  #owesGap = false;
  #isMissing = false;

  constructor(
    private readonly store: Store,
    private readonly log: Log,
  ) {
    this.#topic = store.key('events', 'all');
  }

  async start(): Promise<void> {
    const { backplane } = this.store;
    await backplane.open?.((message) => this.log.warn(message));
    if (!backplane.shared) return;
    const onBack = (): void => {
      this.#deliver('back', {});
      this.#deliver('gap', {});
      this.#reportGap();
    };
    await backplane.subscribe(this.#topic, (message) => this.#receive(message), onBack);
  }

  on<Type extends EventType>(type: Type, listener: (event: BusEvents[Type]) => void): void {
    this.#listeners.add(type, listener);
  }

  /** Acts on an event once, in the process that emits it. `emit` waits for it, and fails with it. */
  onOwn<Type extends EventType>(type: Type, act: (event: BusEvents[Type]) => Promise<void>): void {
    this.#actions.add(type, act);
  }

  /** Rejects with 503 if the other replicas can't be told. */
  async emit<Type extends EventType>(type: Type, event: BusEvents[Type]): Promise<void> {
    this.#deliver(type, event);
    await this.#publish(type, event);
    for (const act of this.#actions.of(type)) await Reflect.apply(act, undefined, [event]);
  }

  /** Emits without waiting. If the other replicas can't be told now, they later learn of a gap. */
  announce<Type extends EventType>(type: Type, event: BusEvents[Type]): void {
    this.emit(type, event).then(
      () => this.#reportGap(),
      () => (this.#owesGap = true),
    );
  }

  async #publish(type: EventType, event: unknown): Promise<void> {
    if (!this.store.backplane.shared) return;
    const message = JSON.stringify({ v: FORMAT_VERSION, origin: this.#origin, type, event });
    await this.store.attempt((backplane) => backplane.publish(this.#topic, message));
  }

  #reportGap(): void {
    if (!this.#owesGap) return;
    this.#owesGap = false;
    this.#publish('gap', {}).catch(() => (this.#owesGap = true));
  }

  #receive(message: string): void {
    try {
      const { v, origin, type, event } = JSON.parse(message);
      if (v !== FORMAT_VERSION) this.#miss();
      else if (origin !== this.#origin) this.#deliver(type, event);
    } catch (error) {
      logError(this.log, 'An event from the backplane was dropped', error);
    }
  }

  #miss(): void {
    if (this.#isMissing) return;
    this.#isMissing = true;
    setTimeout(() => {
      this.#isMissing = false;
      this.#deliver('gap', {});
    }, UNREADABLE_MS).unref();
  }

  #deliver(type: EventType, event: unknown): void {
    for (const listener of this.#listeners.of(type)) {
      try {
        Reflect.apply(listener, undefined, [event]);
      } catch (error) {
        logError(this.log, `The event "${type}" could not be handled`, error);
      }
    }
  }
}
