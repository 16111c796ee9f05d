import type { Invocation } from '../../core/call/binding.js';
import type { Call } from '../../core/call/call.js';
import { holderOf } from '../../core/call/calls.js';
import { clientFailure, Revocation, toProtocolError } from '../../core/call/failure.js';
import { warnOnce } from '../../core/call/log.js';
import type { MethodResult } from '../../core/call/plan.js';
import { SetMap } from '../../core/call/set-map.js';
import { after } from '../../core/call/timers.js';
import { holdOpen, requireStream } from '../../core/eras/open-stream.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import { orProtocolError, validated } from '../../core/methods/run-handler.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { Meta } from '../../core/protocol/client.js';
import { invalidParams, McpProtocolError } from '../../core/protocol/errors.js';
import type { JsonObject } from '../../core/protocol/json.js';
import { notificationText } from '../../core/protocol/message.js';
import { type EventEntry, recipientOf, topicsFor } from './event-entry.js';
import type { EventLog, LogEntry, LogPage, LogRange } from './runner.js';
import { errorJson, EVENT_BYTES, forbidden, isForbidden, unsupportedMode } from './wire.js';
import type { Occurrence } from './wire.js';

declare module '../../core/backplane/bus.js' {
  interface BusEvents {
    'event-appended': { topic: string };
  }
}

/** The most events that are judged for one poll, or for one turn of a stream. */
const PAGE_SIZE = 100;
/** An event on which the method still fails at this age is skipped, so that it blocks no others. */
const GIVE_UP_MS = 5 * 60_000;
const NEXT_POLL_MS = 5000;
const HEARTBEAT_MS = { min: 1000, usual: 30_000, max: 60_000 };
const RETRY_MS = 2000;
/** What is read before any room has been taken, and what is read at most. */
const SMALL_PAGE_BYTES = 32 * 1024;
const PAGE_BYTES = 1024 * 1024;
/** An event is held as text, and once more while it is judged or sent. */
const COPIES = 2;

/** One authorized use of an event, with a subscriber's arguments. */
export interface EventUse {
  readonly call: Call;
  readonly event: EventEntry;
  readonly invocation: Invocation;
  readonly args: JsonObject;
}

/** Says whether one subscriber gets an event. */
type EventFilter = (entry: LogEntry) => Promise<boolean>;

/** Validates a subscriber's arguments, and gives the event's method as that subscriber's filter. */
export async function filterFor(use: EventUse, { limits }: Runtime): Promise<EventFilter> {
  const { call, event, invocation, args } = use;
  const rethrow = (error: unknown): never => {
    const fault = clientFailure(error);
    // A 401 or 403 from the app says that the subscriber has lost its access.
    if (fault?.status === 401 || fault?.status === 403) throw forbidden(fault.message);
    throw toProtocolError(call.explain(error, event.declaredAt));
  };
  const validate = (): Promise<unknown> => validated(event, args, limits);
  const input = event.input ? await call.run(validate).catch(rethrow) : args;
  const isAccepted = (verdict: unknown): boolean => {
    // A method with an empty body would otherwise withhold every event in silence.
    if (verdict === undefined) {
      warnOnce(
        call.hooks.log,
        `${event.declaredAt} returned nothing, so the event was withheld. Return true to send it, or false.`,
      );
    }
    // `input.flag && …` may give any falsy value, but a truthy one, such as a list, is a mistake.
    if (verdict === true || !verdict) return verdict === true;
    throw new Error(
      `It must return true or false, and returned a value of type ${typeof verdict}.`,
    );
  };
  return ({ text }) => {
    // Each subscriber's method gets a copy, so its changes reach no other subscriber.
    const { data }: Occurrence = JSON.parse(text);
    const ask = (): unknown => invocation.callMethod(event.methodName, [input, data, call.context]);
    return call.run(ask).then(isAccepted).catch(rethrow);
  };
}

/** `events/poll` and `events/stream`. */
export class Feeds {
  /** For each topic, the functions that make this process's streams read on. */
  readonly #wakers = new SetMap<string, () => void>();

  constructor(
    private readonly runtime: Runtime,
    private readonly log: EventLog,
  ) {
    const wake = (topic: string): void => this.#wakers.of(topic).forEach((each) => each());
    runtime.bus.on('event-appended', ({ topic }) => wake(topic));
    runtime.bus.on('gap', () => [...this.#wakers.keys()].forEach(wake));
  }

  /** Gives the events after the client's cursor. The server remembers nothing of it. */
  async poll(use: EventUse): Promise<MethodResult> {
    const { call, event } = use;
    const { params } = call.message;
    const range = rangeOf(params);
    const limit = Math.min(wholeParam(params, 'maxEvents', 1) ?? PAGE_SIZE, PAGE_SIZE);
    const filter = await filterFor(use, this.runtime);
    const account = new ByteAccount(this.runtime.budget, holderOf(call, UNKNOWN_CALLERS));
    const page = await new LogReader(this.log, topicsFor(event.key, recipientOf(call)), account)
      .read(range, limit)
      .then((whole) => filterPage(whole, filter))
      .finally(() => account.give());
    const events = page.entries.map(({ text }) => text).join(',');
    return {
      result:
        `{"events":[${events}],"cursor":"${cursorOf(page.end)}","truncated":${page.truncated},` +
        `"hasMore":${page.hasMore},"nextPollMs":${NEXT_POLL_MS}}`,
    };
  }

  /**
   * Resolves once the call has stopped. A new event only has the stream read on from its own position.
   * So order holds, and a wake-up that is lost only delays an event until the next heartbeat.
   */
  async stream(use: EventUse): Promise<undefined> {
    const { call, event } = use;
    const isOffered = event.delivery.includes('push') && !call.exchange.channel.isBuffered;
    if (!isOffered) throw unsupportedMode('push');
    requireStream(call);
    const topics = topicsFor(event.key, recipientOf(call));
    const account = new ByteAccount(this.runtime.budget, holderOf(call, UNKNOWN_CALLERS));
    const { id, params } = call.message;
    const asked = wholeParam(params, 'heartbeatMs', 0) ?? HEARTBEAT_MS.usual;
    const heartbeatMs = Math.min(Math.max(asked, HEARTBEAT_MS.min), HEARTBEAT_MS.max);
    const range = rangeOf(params);
    const filter = await filterFor(use, this.runtime);
    const first = await this.log.read(topics, range);
    if (call.reason) throw call.reason;

    let position = first.start;
    let refusal: McpProtocolError | undefined;
    let endPause = (): void => {};
    const wake = (): void => endPause();
    const heartbeat = after(heartbeatMs, () => {
      send('heartbeat', { cursor: cursorOf(position) });
      wake();
    });
    const send = (type: string, fields: object): void => {
      if (call.reason) return;
      const _meta = { [Meta.SubscriptionId]: id };
      const text = notificationText(`notifications/events/${type}`, { ...fields, _meta });
      call.exchange.channel.send({ kind: 'notice', text });
      heartbeat.refresh();
    };
    const activate = ({ start, truncated }: LogPage): void =>
      send('active', { cursor: cursorOf((position = start)), truncated, heartbeatMs });
    const sendPage = async (): Promise<void> => {
      const reader = new LogReader(this.log, topics, account);
      const whole = await reader.read({ after: position }, PAGE_SIZE);
      await reader.settle();
      const page = await filterPage(whole, filter);
      if (page.truncated) activate(page);
      for (const entry of page.entries) {
        position = entry.position;
        send('event', { ...JSON.parse(entry.text), cursor: cursorOf(position) });
        // The log holds the backlog, so a slow reader is waited for and not cut off.
        const drained = call.exchange.channel.drained?.();
        if (drained) await drained;
      }
      position = page.end;
      if (page.hasMore) wake();
    };

    for (const topic of topics) this.#wakers.add(topic, wake);
    void holdOpen(call, () => {
      // An expired token ends no subscription: its client comes back with a new one, and its cursor.
      if (!refusal && hasExpired(call)) return;
      send('terminated', { error: errorJson(refusal ?? forbidden()) });
    });
    call.muted = true;
    call.onStop(wake);
    try {
      activate(first);
      while (!call.reason) {
        const pause = new Promise<void>((resolve) => (endPause = resolve));
        let retry: NodeJS.Timeout | undefined;
        await orProtocolError(call, 'An event stream', sendPage).catch((error: unknown) => {
          if (call.reason || !(error instanceof McpProtocolError)) return;
          if (isForbidden(error)) return call.stop(new Revocation((refusal = error).message));
          send('error', { error: errorJson(error) });
          retry = after(RETRY_MS, wake);
        });
        account.give();
        if (!call.reason) await pause;
        clearTimeout(retry);
      }
      return undefined;
    } finally {
      clearTimeout(heartbeat);
      for (const topic of topics) this.#wakers.delete(topic, wake);
    }
  }
}

/**
 * The part of a page that the filter accepts. The page ends before an event on which the filter
 * fails, and the failure is thrown once that event comes first, so no cursor passes it.
 */
async function filterPage(page: LogPage, filter: EventFilter): Promise<LogPage> {
  const entries: LogEntry[] = [];
  let { start, truncated } = page;
  for (const entry of page.entries) {
    try {
      if (await filter(entry)) entries.push(entry);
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

/** A timer may fire a little before its time. */
function hasExpired({ exchange }: Call): boolean {
  return (exchange.principal?.expiresAt?.getTime() ?? Infinity) < Date.now() + 100;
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
    const page = await this.log.read(this.topics, { ...range, events, bytes });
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
function wholeParam(params: JsonObject, name: string, min: number): number | undefined {
  const value = params[name] ?? undefined;
  if (value === undefined) return undefined;
  if (typeof value === 'number' && Number.isInteger(value) && value >= min) return value;
  throw invalidParams(`"${name}" must be a whole number from ${min}.`);
}
