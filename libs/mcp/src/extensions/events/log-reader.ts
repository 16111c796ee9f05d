import type { ByteAccount } from '../../core/limits/byte-account.js';
import { invalidParams } from '../../core/protocol/errors.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { EventLog, LogRange, LogSlice, PageSize } from './runner.js';
import { EVENT_BYTES } from './wire.js';

/** What is read before any room has been taken, and what is read at most. */
const SMALL_PAGE_BYTES = 32 * 1024;
const PAGE_BYTES = 1024 * 1024;
/** An event is held as text, and once more while it is judged or sent. */
const COPIES = 2;

export interface LogPage extends Omit<LogSlice, 'head'> {
  /** The position up to which the page is complete. */
  readonly end: number;
  /** Whether events before `start` may have been skipped. */
  readonly truncated: boolean;
}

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

/** Where a request wants to read from. An absent cursor means the same as `null`: now. */
export function rangeOf(params: JsonObject): LogRange {
  const { cursor = null } = params;
  const digits = typeof cursor === 'string' ? /^v1\.(\d{1,16})$/.exec(cursor)?.[1] : undefined;
  if (cursor !== null && !digits)
    throw invalidParams('"cursor" must be null, or one from this server.');
  const after = digits ? Number(digits) : undefined;
  return { after, maxAgeMs: wholeParam(params, 'maxAgeMs', 0) };
}

/** Absent and `null` read as `undefined`. */
export function wholeParam(params: JsonObject, name: string, min: number): number | undefined {
  const value = params[name] ?? undefined;
  if (value === undefined) return undefined;
  if (typeof value === 'number' && Number.isInteger(value) && value >= min) return value;
  throw invalidParams(`"${name}" must be a whole number from ${min}.`);
}
