import { ExpiringSets } from '../../core/backplane/expiring-sets.js';
import { EvictingQuota } from '../../core/limits/evicting-quota.js';
import { groupOf } from './audience.js';
import type { EventLog, LogEntry, LogRange, LogSlice, PageSize } from './runner.js';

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

  async read(names: readonly string[], range: LogRange, size: PageSize): Promise<LogSlice> {
    const { after, maxAgeMs = Infinity } = range;
    const now = Date.now();
    const head = (this.#clock = Math.max(this.#clock, now * 1000));
    if (after === undefined || after > head)
      return { start: head, head, entries: [], hasMore: false };
    const oldest = (now - Math.min(maxAgeMs, this.retainMs)) * 1000;
    const topics = names.flatMap((name) => this.#topics.get(name) ?? []);
    const start = Math.max(after, oldest, this.#since, ...topics.map(({ floor }) => floor));
    const found = topics.flatMap(({ entries }) => {
      const first = firstAfter(entries, start);
      return entries.slice(first, first + size.events + 1);
    });
    let bytes = 0;
    const entries = found
      .sort((a, b) => a.position - b.position)
      .filter(({ text }, index) => index < size.events && (bytes += text.length) <= size.bytes);
    return { start, head, entries, hasMore: found.length > entries.length };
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

  async countMembers(topic: string): Promise<number> {
    return this.#index.members(topic).length;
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

function firstAfter(entries: readonly LogEntry[], position: number): number {
  let [low, high] = [0, entries.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((entries[middle]?.position ?? Infinity) > position) high = middle;
    else low = middle + 1;
  }
  return low;
}
