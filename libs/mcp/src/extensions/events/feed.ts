import type { Limits } from '../../core/call/limits.js';
import type { MethodResult } from '../../core/call/plan.js';
import type { ByteAccount } from '../../core/limits/byte-account.js';
import { McpProtocolError } from '../../core/protocol/errors.js';
import { recipientOf, topicsFor } from './audience.js';
import { runEventFilter, inputOf } from './event-filter.js';
import { cursorOf, type EventLog, type LogEntry, type LogPage, LogReader } from './event-log.js';
import { type EventUse, rangeOf, wholeParam } from './event-request.js';
import { isForbidden } from './wire.js';

/** The most events that are judged for one poll, or for one turn of a stream. */
export const PAGE_SIZE = 100;

/** An event on which the method still fails at this age is skipped, so that it blocks no others. */
const GIVE_UP_MS = 5 * 60_000;
const NEXT_POLL_MS = 5000;

/** `events/poll`: the events after the client's cursor. The server remembers nothing of it. */
export async function poll(
  use: EventUse,
  log: EventLog,
  account: ByteAccount,
  limits: Limits,
): Promise<MethodResult> {
  const { call, event } = use;
  const range = rangeOf(call.message.params);
  const limit = Math.min(wholeParam(call.message.params, 'maxEvents', 1) ?? PAGE_SIZE, PAGE_SIZE);
  const input = await inputOf(use, limits);
  const reader = new LogReader(log, topicsFor(event.key, recipientOf(call)), account);
  try {
    const page = await reader.read(range, limit);
    const { entries, end, truncated, hasMore } = await filterPage(page, use, input);
    const events = entries.map(({ text }) => text).join(',');
    return {
      result:
        `{"events":[${events}],"cursor":"${cursorOf(end)}","truncated":${truncated},` +
        `"hasMore":${hasMore},"nextPollMs":${NEXT_POLL_MS}}`,
    };
  } finally {
    account.give();
  }
}

/**
 * The part of a page that the event's method accepts. The page ends before an event on which the
 * method fails, and the failure is thrown once that event comes first, so no cursor passes it.
 */
export async function filterPage(page: LogPage, use: EventUse, input: unknown): Promise<LogPage> {
  const entries: LogEntry[] = [];
  let { start, truncated } = page;
  for (const entry of page.entries) {
    try {
      if (await runEventFilter(use, input, entry)) entries.push(entry);
    } catch (error) {
      if (isForbidden(error) || !(error instanceof McpProtocolError)) throw error;
      if (entries.length > 0) {
        return { start, truncated, entries, end: entry.position - 1, hasMore: true };
      }
      if (Date.now() - entry.position / 1000 < GIVE_UP_MS) throw error;
      [start, truncated] = [entry.position, true];
    }
  }
  return { ...page, start, truncated, entries };
}
