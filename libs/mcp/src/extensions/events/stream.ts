import type { Call } from '../../core/call/call.js';
import { Revocation } from '../../core/call/interruption.js';
import type { Limits } from '../../core/call/limits.js';
import type { SetMap } from '../../core/call/set-map.js';
import { after } from '../../core/call/timers.js';
import type { ByteAccount } from '../../core/limits/byte-account.js';
import { holdOpen } from '../../core/eras/open-stream.js';
import { Meta } from '../../core/protocol/client.js';
import { ErrorCode, McpProtocolError } from '../../core/protocol/errors.js';
import { notificationText } from '../../core/protocol/message.js';
import { recipientOf, topicsFor } from './audience.js';
import { inputOf } from './event-filter.js';
import { cursorOf, type EventLog, type LogPage, LogReader, readPage } from './event-log.js';
import { type EventUse, rangeOf, wholeParam } from './event-request.js';
import { filterPage, PAGE_SIZE } from './feed.js';
import { errorJson, forbidden, isForbidden } from './wire.js';

const HEARTBEAT_MS = { min: 1000, usual: 30_000, max: 60_000 };
const RETRY_MS = 2000;

/**
 * One `events/stream` request. It reads the log from its own position whenever it is woken, so
 * order holds, and a wake-up that is lost only delays an event until the next heartbeat.
 */
export class EventStream {
  readonly #call: Call;
  readonly #topics: string[];
  readonly #heartbeatMs: number;
  #heartbeat: NodeJS.Timeout | undefined;
  #position = 0;
  #isWoken = false;
  #onWake: (() => void) | undefined;
  #ending: McpProtocolError | undefined;

  constructor(
    private readonly use: EventUse,
    private readonly log: EventLog,
    private readonly account: ByteAccount,
  ) {
    const { call, event } = use;
    const asked = wholeParam(call.message.params, 'heartbeatMs', 0) ?? HEARTBEAT_MS.usual;
    this.#call = call;
    this.#topics = topicsFor(event.key, recipientOf(call));
    this.#heartbeatMs = Math.min(Math.max(asked, HEARTBEAT_MS.min), HEARTBEAT_MS.max);
  }

  /** Resolves once the call has stopped. Until then, `streams` has it under each of its topics. */
  async serve(streams: SetMap<string, EventStream>, limits: Limits): Promise<undefined> {
    const call = this.#call;
    const range = rangeOf(call.message.params);
    const input = await inputOf(this.use, limits);
    const { start, truncated } = await readPage(this.log, this.#topics, range);
    if (call.reason) throw call.reason;

    const wake = (): void => this.wake();
    for (const topic of this.#topics) streams.add(topic, this);
    void holdOpen(call, () => this.#terminate());
    call.mute();
    call.onStop(wake);
    this.#heartbeat = after(this.#heartbeatMs, () => {
      this.#send('heartbeat', { cursor: cursorOf(this.#position) });
      wake();
    });
    try {
      this.#activate(start, truncated);
      while (!call.reason) await this.#turn(input);
      return undefined;
    } finally {
      clearTimeout(this.#heartbeat);
      for (const topic of this.#topics) streams.delete(topic, this);
    }
  }

  async #turn(input: unknown): Promise<void> {
    this.#isWoken = false;
    let retry: NodeJS.Timeout | undefined;
    try {
      const reader = new LogReader(this.log, this.#topics, this.account);
      const page = await reader.read({ after: this.#position }, PAGE_SIZE);
      await reader.settle();
      const agreed = await filterPage(page, this.use, input);
      await this.#deliver(agreed);
      if (agreed.hasMore) return;
    } catch (error) {
      if (this.#call.reason) return;
      if (isForbidden(error)) {
        this.#ending = error;
        return this.#call.stop(new Revocation(error.message));
      }
      this.#send('error', { error: errorJson(this.#shown(error)) });
      retry = after(RETRY_MS, () => this.wake());
    } finally {
      this.account.give();
    }
    if (!this.#isWoken) await new Promise<void>((resolve) => (this.#onWake = resolve));
    clearTimeout(retry);
  }

  async #deliver({ start, truncated, entries, end }: LogPage): Promise<void> {
    if (truncated) this.#activate(start, true);
    for (const { position, text } of entries) {
      this.#position = position;
      this.#send('event', { ...JSON.parse(text), cursor: cursorOf(position) });
      // The log holds the backlog, so a slow reader is waited for and not cut off.
      const drained = this.#call.exchange.channel.drained?.();
      if (drained) await drained;
    }
    this.#position = end;
  }

  #activate(position: number, truncated: boolean): void {
    this.#position = position;
    this.#send('active', { cursor: cursorOf(position), truncated, heartbeatMs: this.#heartbeatMs });
  }

  /** An expired token ends no subscription: its client comes back with a new one, and its cursor. */
  #terminate(): void {
    const expiresAt = this.#call.exchange.principal?.expiresAt?.getTime() ?? Infinity;
    // A timer may fire a little before its time.
    if (!this.#ending && expiresAt < Date.now() + 100) return;
    this.#send('terminated', { error: errorJson(this.#ending ?? forbidden('Access revoked')) });
  }

  #shown(error: unknown): McpProtocolError {
    if (error instanceof McpProtocolError) return error;
    const { message } = this.#call.explain(error, 'An event stream');
    return new McpProtocolError(ErrorCode.InternalError, message);
  }

  wake(): void {
    this.#isWoken = true;
    this.#onWake?.();
  }

  #send(type: string, params: object): void {
    const { reason, message, exchange } = this.#call;
    if (reason) return;
    const _meta = { [Meta.SubscriptionId]: message.id };
    const text = notificationText(`notifications/events/${type}`, { ...params, _meta });
    exchange.channel.send({ kind: 'notice', text });
    this.#heartbeat?.refresh();
  }
}
