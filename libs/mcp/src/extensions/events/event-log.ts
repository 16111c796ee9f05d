import type { ByteAccount } from '../../core/limits/byte-account.js';
import { invalidParams } from '../../core/protocol/errors.js';

/**
 * The events of all topics, in one order. A position is a time in microseconds on the log's clock,
 * raised where needed to be unique. So one number is a position in any set of topics, and tells its age.
 */
export interface EventLog {
  /** `text` is the JSON of an `Occurrence`. Says whether the topic may have webhooks. */
  append(topic: string, text: string): Promise<boolean>;
  /** Gives the first entries of the topics that come after `LogSlice.start`, in order. */
  read(topics: readonly string[], range: LogRange, size: PageSize): Promise<LogSlice>;
}

/** The most that a read gives. */
export interface PageSize {
  readonly events: number;
  readonly bytes: number;
}

export interface LogRange {
  /** Without it, reading starts at the head. */
  readonly after?: number;
  readonly maxAgeMs?: number;
}

export interface LogEntry {
  readonly position: number;
  readonly text: string;
}

export interface LogSlice {
  /** `after`, or else the nearest position from which nothing is missing or too old. */
  readonly start: number;
  /** Every later event gets a higher position. */
  readonly head: number;
  readonly entries: LogEntry[];
  readonly hasMore: boolean;
}

export interface LogPage {
  readonly start: number;
  readonly entries: readonly LogEntry[];
  /** The position up to which the page is complete. */
  readonly end: number;
  readonly hasMore: boolean;
  /** Whether events before `start` may have been skipped. */
  readonly truncated: boolean;
}

/** What is read before any room has been taken, and what is read at most. */
const SMALL_PAGE_BYTES = 32 * 1024;
const PAGE_BYTES = 1024 * 1024;
/** Receivers take no larger body. */
export const EVENT_BYTES = 256 * 1024;
/** An event is held as text, and once more while it is judged or sent. */
const COPIES = 2;

/** With no `size`, it only finds out where a reader stands. */
export async function readPage(
  log: EventLog,
  topics: readonly string[],
  range: LogRange,
  size: PageSize = { events: 0, bytes: 0 },
): Promise<LogPage> {
  const { start, head, entries, hasMore } = await log.read(topics, range, size);
  const end = hasMore ? (entries.at(-1)?.position ?? start) : head;
  const truncated = range.after !== undefined && start !== range.after;
  return { start, entries, end, hasMore, truncated };
}

/** Reads up to one page's bytes in all. It waits for room in the account before it reads much. */
export class LogReader {
  #maxBytes = SMALL_PAGE_BYTES;
  #bytes = 0;

  constructor(
    private readonly log: EventLog,
    private readonly topics: readonly string[],
    private readonly account: ByteAccount,
  ) {}

  async read(range: LogRange, events: number): Promise<LogPage> {
    const bytes = this.#maxBytes - this.#bytes;
    const page = await readPage(this.log, this.topics, range, { events, bytes });
    if (page.hasMore && page.entries.length < events && this.#maxBytes < EVENT_BYTES) {
      // A page must fit a caller's share several times over, even where memory is scarce.
      this.#maxBytes = Math.max(Math.min(PAGE_BYTES, this.account.quota.max / 32), EVENT_BYTES);
      await this.account.waitForSize(COPIES * this.#maxBytes);
      return this.read(range, events);
    }
    for (const { text } of page.entries) this.#bytes += text.length;
    return page;
  }

  /** Has the account hold just what was read, and `extraBytes`. */
  settle(extraBytes = 0): Promise<void> {
    return this.account.waitForSize(COPIES * this.#bytes + extraBytes);
  }
}

export function cursorOf(position: number): string {
  return `v1.${position}`;
}

/** An absent cursor means the same as `null`: now. */
export function positionOf(cursor: unknown): number | undefined {
  if (cursor === undefined || cursor === null) return undefined;
  const digits = typeof cursor === 'string' ? /^v1\.(\d{1,16})$/.exec(cursor)?.[1] : undefined;
  if (digits === undefined) throw invalidParams('"cursor" must be null, or one from this server.');
  return Number(digits);
}
