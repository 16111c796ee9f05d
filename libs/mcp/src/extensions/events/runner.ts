import type { McpBackplane } from '../../core/backplane/backplane.js';
import { ExpiringSets } from '../../core/backplane/expiring-sets.js';
import { EvictingQuota } from '../../core/limits/evicting-quota.js';
import type { Holder } from '../../core/limits/quota.js';
import { tryLater } from '../../core/protocol/errors.js';
import type { Queue, QueueOwner, RunJob } from '../queue/queue.js';
import { groupOf } from './event-entry.js';

/** Keeps a server's events and runs its deliveries: what `bullmqEvents()` returns. */
export interface McpEventRunner {
  /** Tells it from a runner of tasks, which has the same shape. */
  readonly keeps: 'events';
  /** Where subscriptions are kept if the server has no `backplane` of its own. */
  readonly backplane?: McpBackplane;
  /** @internal Called at boot by each server that has events. A rejection fails the boot. */
  start(work: EventWork): Promise<StartedRunner>;
}

/** @internal What a server hands to its runner. */
export interface EventWork extends QueueOwner {
  readonly retainMs: number;
  readonly maxBytes: number;
  readonly run: RunJob<{ job: WebhookJob }>;
}

/** @internal */
export interface StartedRunner {
  readonly log: EventLog;
  readonly queue: Queue<{ job: WebhookJob }>;
  readonly concurrency: number;
}

/**
 * The events of all topics, in one order. A position is a time in microseconds on the
 * log's clock, raised where needed to be unique. So one number is a position in any set of topics,
 * and tells its age.
 *
 * Its index has the ids of webhooks by topic, and the few names that replicas tell each other.
 */
export interface EventLog {
  /** `text` is the JSON of an `Occurrence`. Says whether the topic may have webhooks. */
  append(topic: string, text: string): Promise<boolean>;
  /** Gives the first entries of the topics that come after `LogPage.start`, in order. */
  read(topics: readonly string[], range: LogRange): Promise<LogPage>;
  /** A member is forgotten when its time is up, and adding it again never shortens that time. */
  addMember(topics: readonly string[], member: string, ttlMs: number): Promise<void>;
  removeMember(topics: readonly string[], member: string): Promise<void>;
  members(topic: string): Promise<string[]>;
}

export interface LogRange {
  /** Without it, reading starts at the head. */
  readonly after?: number;
  readonly maxAgeMs?: number;
  /** The most that is read. Without them, a reader only finds out where it stands. */
  readonly events?: number;
  readonly bytes?: number;
}

export interface LogEntry {
  readonly position: number;
  readonly text: string;
}

export interface LogPage {
  /** `after`, or else the nearest position from which nothing is missing or too old. */
  readonly start: number;
  /** The position up to which the page is complete. Every later event gets a higher one. */
  readonly end: number;
  /** Whether events before `start` may have been skipped. */
  readonly truncated: boolean;
  readonly entries: LogEntry[];
  readonly hasMore: boolean;
}

/** @internal */
export type WebhookJob = { readonly dueAt?: number } & (
  | { readonly type: 'fan-out'; readonly topic: string }
  | { readonly type: 'deliver'; readonly id: string }
  | EnvelopeJob
);

/** @internal A `gap` or `terminated` envelope. It carries its destination, which may have ended. */
export interface EnvelopeJob {
  readonly type: 'envelope';
  readonly id: string;
  readonly sealed: string;
  readonly webhookId: string;
  readonly body: string;
  readonly attempts: number;
  /** Whose quota the job counts against. A job that 0.2 queued has none. */
  readonly holder?: Holder;
}

/** The jobs that one process runs at once, by default. They mostly wait for an endpoint. */
export const CONCURRENCY = 1000;

/** @internal Turns a runner's failure into 503, as the backplane's are. */
export function unavailable(work: Pick<EventWork, 'report'>, error: unknown): never {
  work.report(error);
  throw tryLater(503, 'The store of events is unavailable.');
}

/** What an entry costs beyond its text. */
const OVERHEAD_BYTES = 256;

interface Topic {
  /** The first `dropped` of them have lost their text, and are cut off now and then. */
  readonly entries: LogEntry[];
  dropped: number;
  /** The position of the last entry that was dropped. */
  floor: number;
}

/** The log of a single process. It has no timers. */
export class MemoryLog implements EventLog {
  /** The topic with the latest event comes last. */
  readonly #topics = new Map<string, Topic>();
  readonly #index = new ExpiringSets();
  readonly #quota: EvictingQuota;
  #clock = Date.now() * 1000;
  /** Entries up to this position were those of an earlier process. */
  readonly #since = this.#clock;

  constructor(
    private readonly retainMs: number,
    maxBytes: number,
  ) {
    this.#quota = new EvictingQuota(maxBytes, retainMs);
  }

  async append(name: string, text: string): Promise<boolean> {
    const topic = this.#topics.get(name) ?? { entries: [], dropped: 0, floor: 0 };
    const position = (this.#clock = Math.max(this.#clock + 1, Date.now() * 1000));
    topic.entries.push({ position, text });
    this.#topics.delete(name);
    this.#topics.set(name, topic);
    // A topic is kept for as long as a reader must be told what it has lost.
    for (const [stale, { entries, floor }] of this.#topics) {
      if ((entries.at(-1)?.position ?? floor) >= (Date.now() - this.retainMs) * 1000) break;
      this.#topics.delete(stale);
    }
    const holder = { caller: name, tenant: groupOf(name) };
    this.#quota.add(Buffer.byteLength(text) + OVERHEAD_BYTES, holder, dropOldestOf(topic));
    return this.#index.total(name) > 0;
  }

  async read(names: readonly string[], range: LogRange): Promise<LogPage> {
    const now = Date.now();
    const head = (this.#clock = Math.max(this.#clock, now * 1000));
    const { after = head, maxAgeMs = Infinity, events = 0, bytes = 0 } = range;
    const oldest = (now - Math.min(maxAgeMs, this.retainMs)) * 1000;
    const topics = names.flatMap((name) => this.#topics.get(name) ?? []);
    const floors = topics.map(({ floor }) => floor);
    const start = Math.min(Math.max(after, oldest, this.#since, ...floors), head);
    const found = topics.flatMap(({ entries }) => {
      // Most readers are near the end.
      const first = entries.findLastIndex(({ position }) => position <= start) + 1;
      return entries.slice(first, first + events + 1);
    });
    let read = 0;
    const entries = found
      .sort((a, b) => a.position - b.position)
      .filter(({ text }, index) => index < events && (read += text.length) <= bytes);
    const hasMore = found.length > entries.length;
    const end = hasMore ? (entries.at(-1)?.position ?? start) : head;
    return { start, end, truncated: start !== after, entries, hasMore };
  }

  async addMember(topics: readonly string[], id: string, ttlMs: number): Promise<void> {
    for (const topic of topics) {
      this.#index.set(topic, id, 1, Math.max(ttlMs, this.#index.timeLeft(topic, id)));
    }
  }

  async removeMember(topics: readonly string[], id: string): Promise<void> {
    for (const topic of topics) this.#index.delete(topic, id);
  }

  async members(topic: string): Promise<string[]> {
    return this.#index.members(topic);
  }
}

function dropOldestOf(topic: Topic): () => void {
  return () => {
    topic.floor = topic.entries[topic.dropped]?.position ?? topic.floor;
    topic.entries[topic.dropped++] = { position: topic.floor, text: '' };
    if (topic.dropped * 2 < topic.entries.length) return;
    topic.entries.splice(0, topic.dropped);
    topic.dropped = 0;
  };
}
