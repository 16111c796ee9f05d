import type { Records } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import { directStream, type CallStream, type StreamEvent } from '../../call/exchange.js';
import { every } from '../../call/timers.js';
import type { RequestId } from '../../protocol/message.js';
import { randomId } from '../../protocol/seal.js';
import type { Runtime } from '../../methods/runtime.js';
import { holderOf } from '../../call/calls.js';
import { ByteAccount } from '../../limits/byte-account.js';
import { EvictingQuota } from '../../limits/evicting-quota.js';
import {
  COME_BACK,
  LAST_POSITION,
  type EventId,
  formatEventId,
  streamKey,
  streamOwner,
  type StreamRecord,
  streamRecords,
} from './stream-record.js';

/** The request's id is part of every event's id, which comes back in a header. */
const MAX_ID_LENGTH = 256;
const RECORD_OVERHEAD_BYTES = 256;

/** The sending side of resumption: the streams of the legacy calls that run in this process. */
export class ResumableStreams {
  readonly streaming = new Map<string, ResumableStream>();
  readonly records: Records<StreamRecord>;
  readonly #kept: EvictingQuota;

  constructor(readonly runtime: Pick<Runtime, 'limits' | 'store' | 'bus' | 'budget'>) {
    this.records = streamRecords(runtime);
    this.#kept = new EvictingQuota(runtime.limits.heldBytes / 8, runtime.limits.resumeMs);
    runtime.bus.on('stream-resumed', ({ stream, after }) =>
      this.streaming.get(stream)?.resumed(after),
    );
    // A client may have resumed elsewhere unheard. On a gap it resumes once more.
    runtime.bus.on('back', () => {
      const isAnyAway = [...this.streaming.values()].some((stream) => stream.isAway);
      if (isAnyAway) runtime.bus.announce('gap', {});
    });
  }

  streamFor(call: Call): CallStream {
    const { channel, connection, inBatch } = call.exchange;
    const { session } = call.negotiated;
    const { id } = call.message;
    const canResume = channel.canStream && !connection && !inBatch && !channel.isBuffered;
    if (!canResume || !session || id === undefined || String(id).length > MAX_ID_LENGTH) {
      return directStream(channel);
    }
    return new ResumableStream(this, call, session.id, id);
  }

  /** Stores a stream's end, if there is room for it. */
  async keep(key: string, text: string | undefined, call: Call): Promise<void> {
    const owner = streamOwner(call);
    const bytes = RECORD_OVERHEAD_BYTES + Buffer.byteLength(text ?? '');
    const account = new ByteAccount(this.runtime.budget);
    this.#kept.dropExpired();
    if (bytes > this.#kept.max || !account.take(bytes)) return this.records.delete(key);
    this.#kept.add(bytes, holderOf(call), (isEarly) => {
      account.give();
      if (isEarly) this.records.delete(key).catch(() => {});
    });
    return this.records.write(key, { state: 'ended', text, owner });
  }
}

/** Sends down the call's own connection until a client resumes, and over the bus from then on. */
class ResumableStream implements CallStream {
  readonly #stream = randomId();
  readonly #key: string;
  /** Open questions, with their positions: the only events that are sent again. */
  readonly #requests = new Map<StreamEvent, number>();
  #position = 0;
  #dropped = false;
  #disconnected = false;
  #resumed = false;
  #finished = false;
  #renewal: NodeJS.Timeout | undefined;
  #stored: Promise<boolean> | undefined;

  constructor(
    private readonly resumable: ResumableStreams,
    private readonly call: Call,
    session: string,
    private readonly requestId: RequestId,
  ) {
    this.#key = streamKey(session, this.#stream);
    call.exchange.channel.onDrop(() => (this.#dropped = true));
  }

  get reachable(): boolean {
    return !this.#dropped || this.#stored !== undefined;
  }

  /** The client has left the call's own connection. */
  get isAway(): boolean {
    return this.#dropped || this.#disconnected || this.#resumed;
  }

  open(): void {
    if (this.#stored || this.#dropped || this.#finished) return;
    const { streaming, runtime } = this.resumable;
    const { channel } = this.call.exchange;
    streaming.set(this.#key, this);
    this.#stored = this.#renew();
    this.#renewal = every(runtime.limits.leaseMs / 3, () => void this.#renew());
    channel.open();
    if (!this.call.negotiated.version.primesStreams) return;
    channel.send({ kind: 'notice', text: '', id: this.#idAt(0) });
  }

  send(event: StreamEvent): void {
    if (this.#finished) return;
    this.open();
    const position = ++this.#position;
    if (event.kind === 'message') this.#requests.set(event, position);
    this.#forward(event, position);
  }

  withdraw(event: StreamEvent): void {
    this.#requests.delete(event);
  }

  disconnect(): void {
    if (!this.call.negotiated.version.primesStreams) return;
    this.open();
    // Wait until the stream is stored, or the client could try to resume an unknown stream.
    void this.#stored?.then((isStored) => {
      if (!isStored || this.#finished) return;
      this.#disconnected = true;
      this.call.exchange.channel.send(COME_BACK);
      this.call.exchange.channel.close();
    });
  }

  resumed(after: number): void {
    this.#resumed = true;
    this.call.exchange.channel.close();
    for (const [event, position] of this.#requests) {
      if (position > after) this.#forward(event, position);
    }
  }

  finish(text: string | undefined): string | undefined {
    this.#finished = true;
    if (!this.#stored) return undefined;
    const { streaming, runtime } = this.resumable;
    clearInterval(this.#renewal);
    streaming.delete(this.#key);
    // Kept even if the connection looks open: the other end may be gone without our knowing.
    this.resumable.keep(this.#key, text, this.call).catch(() => {});
    runtime.bus.announce('stream-ended', {
      stream: this.#key,
      text: this.#resumed ? text : undefined,
    });
    return this.#idAt(LAST_POSITION);
  }

  #forward(event: StreamEvent, position: number): void {
    const numbered = { ...event, id: this.#idAt(position) };
    if (!this.#resumed) this.call.exchange.channel.send(numbered);
    else
      this.resumable.runtime.bus.announce('stream-event', { stream: this.#key, event: numbered });
  }

  #renew(): Promise<boolean> {
    const owner = streamOwner(this.call);
    return this.resumable.records.write(this.#key, { state: 'running', owner }).then(
      () => true,
      () => false,
    );
  }

  #idAt(position: EventId['position']): string {
    return formatEventId({ stream: this.#stream, position, requestId: this.requestId });
  }
}
