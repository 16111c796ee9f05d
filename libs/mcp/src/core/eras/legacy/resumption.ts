// A client whose call lost its connection comes back with a GET and `Last-Event-ID`, on any replica.
import { Records } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import { isOwner, ownerOf } from '../../call/login.js';
import { holderOf } from '../../call/calls.js';
import {
  type CallStream,
  directStream,
  type Session,
  type StreamEvent,
} from '../../call/exchange.js';
import { cancellation } from '../../call/failure.js';
import type { Plan } from '../../call/plan.js';
import { every } from '../../call/timers.js';
import { ByteAccount } from '../../limits/byte-account.js';
import { EvictingQuota } from '../../limits/evicting-quota.js';
import type { Runtime } from '../../methods/runtime.js';
import { ErrorCode, McpProtocolError, Refusal } from '../../protocol/errors.js';
import { errorText, isRequestId, type RequestId } from '../../protocol/message.js';
import { orUndefined } from '../../protocol/rules.js';
import { randomId } from '../../protocol/seal.js';
import { holdOpen } from '../open-stream.js';

/** The request's id is part of every event's id, which comes back in a header. */
const MAX_ID_LENGTH = 256;
const RECORD_OVERHEAD_BYTES = 256;
/** It is said only before a stream is closed on purpose, because some clients throw on a `retry` field. */
const RESUME_SOON = { retryMs: 1000 };
const EVENT_ID = /^1\.([\w-]{22})\.(\d{1,15}|end)\.([\w-]+)$/;

/** Where an event stands. It names the request too, so that a lost stream can still be answered. */
interface EventId {
  readonly stream: string;
  /** Nothing can be resumed after the `end`. */
  readonly position: number | 'end';
  readonly requestId: RequestId;
}

interface StreamRecord {
  /** A running stream's record expires unless its process renews it. */
  readonly state: 'running' | 'ended';
  /** The response. A call that was cancelled has none. */
  readonly text?: string;
  /** The only caller who may resume the stream, if the session names no owner. */
  readonly owner?: string;
}

/** The streams of the calls that run in this process, and the GETs that have resumed one here. */
export class Resumption {
  /** By `<session>.<stream>`, as are readers and records, so a stream is found only through its session. */
  readonly streams = new Map<string, ResumableStream>();
  readonly records: Records<StreamRecord>;
  readonly #readers = new Map<string, Reader>();
  readonly #kept: EvictingQuota;

  constructor(readonly runtime: Runtime) {
    const { store, limits, bus } = runtime;
    this.records = new Records(store, 'stream', ({ state }) =>
      state === 'running' ? limits.leaseMs : limits.resumeMs,
    );
    this.#kept = new EvictingQuota(limits.heldBytes / 8, limits.resumeMs);
    bus.on('stream-resumed', ({ stream, reader, after }) => {
      const old = this.#readers.get(stream);
      if (old?.id !== reader) old?.end();
      this.streams.get(stream)?.resumed(after);
    });
    bus.on('stream-event', ({ stream, event }) => this.#readers.get(stream)?.send(event));
    bus.on('stream-ended', ({ stream, text }) => {
      if (text === undefined) this.#readers.get(stream)?.check();
      else this.#readers.get(stream)?.end(text);
    });
    // The client resumes once more, and so gets the questions that it missed.
    bus.on('gap', () => this.#readers.forEach((reader) => reader.disconnect()));
    // A client may have resumed on another replica while this one could not hear of it.
    bus.on('back', () => {
      if ([...this.streams.values()].some(({ isAway }) => isAway)) bus.announce('gap', {});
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
    return new ResumableStream(this, call, session, id);
  }

  /** Stores a stream's end, if there is room for it. */
  async keep(key: string, record: StreamRecord, call: Call): Promise<void> {
    const bytes = RECORD_OVERHEAD_BYTES + Buffer.byteLength(record.text ?? '');
    const account = new ByteAccount(this.runtime.budget);
    this.#kept.dropExpired();
    if (bytes > this.#kept.max || !account.take(bytes)) return this.records.delete(key);
    this.#kept.add(bytes, holderOf(call), (isEarly) => {
      account.give();
      if (isEarly) this.records.delete(key).catch(() => {});
    });
    return this.records.write(key, record);
  }

  resume(call: Call, session: Session, lastEventId: string): Plan {
    const last = parseEventId(lastEventId);
    if (!last) throw new Refusal(400, 'Last-Event-ID is not the id of an event of this server.');
    const { position: after } = last;
    if (after === 'end') throw nothingToResume();
    const stream = `${session.id}.${last.stream}`;

    const run = async (): Promise<undefined> => {
      const found = await this.records.read(stream);
      const record = found?.owner && !isOwner(call.login.caller, found.owner) ? undefined : found;
      if (record?.state === 'ended' && record.text === undefined) throw nothingToResume();
      if (call.reason) throw call.reason;
      const reader = new Reader(call, last, () => this.records.read(stream));
      const held = holdOpen(call);
      reader.endUnlessRunning(record);
      if (call.reason) return held;
      // The official clients forget an id with its connection. Were this one to end with no event,
      // they would come back with a plain GET, and never learn how the call ended.
      sendEmpty(call, { id: lastEventId });
      this.#readers.get(stream)?.end();
      this.#readers.set(stream, reader);
      const poll = every(this.runtime.limits.leaseMs / 3, reader.check);
      call.onStop(() => {
        clearInterval(poll);
        this.#readers.delete(stream);
      });
      const told = this.runtime.bus.emit('stream-resumed', { stream, reader: reader.id, after });
      // The call may have ended since the record was read.
      await told.then(reader.check, () => reader.disconnect());
      return held;
    };
    return { listens: true, run };
  }
}

/** Sends down the call's own connection until a client resumes, and over the bus from then on. */
class ResumableStream implements CallStream {
  /** The client has left the call's own connection. */
  isAway = false;
  readonly #first: EventId;
  readonly #key: string;
  /** Open questions, with their positions: the only events that are sent again. */
  readonly #requests = new Map<StreamEvent, number>();
  #position = 0;
  #resumed = false;
  #finished = false;
  #renewal: NodeJS.Timeout | undefined;
  #stored: Promise<boolean> | undefined;

  constructor(
    private readonly resumption: Resumption,
    private readonly call: Call,
    session: Session,
    requestId: RequestId,
  ) {
    this.#first = { stream: randomId(), position: 0, requestId };
    this.#key = `${session.id}.${this.#first.stream}`;
    call.exchange.channel.onDrop(() => (this.isAway = true));
  }

  get reachable(): boolean {
    return !this.isAway || this.#stored !== undefined;
  }

  open(): void {
    if (this.#stored || this.isAway || this.#finished) return;
    const { streams, records, runtime } = this.resumption;
    const renew = (): Promise<boolean> =>
      records.write(this.#key, { state: 'running', owner: this.#owner }).then(
        () => true,
        () => false,
      );
    streams.set(this.#key, this);
    this.#stored = renew();
    this.#renewal = every(runtime.limits.leaseMs / 3, () => void renew());
    this.call.exchange.channel.open();
    sendEmpty(this.call, { id: formatEventId(this.#first) });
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
      this.isAway = true;
      sendEmpty(this.call, RESUME_SOON);
      this.call.exchange.channel.close();
    });
  }

  resumed(after: number): void {
    this.#resumed = this.isAway = true;
    this.call.exchange.channel.close();
    for (const [event, position] of this.#requests) {
      if (position > after) this.#forward(event, position);
    }
  }

  finish(text: string | undefined): string | undefined {
    this.#finished = true;
    if (!this.#stored) return undefined;
    const { resumption, call } = this;
    const stream = this.#key;
    clearInterval(this.#renewal);
    resumption.streams.delete(stream);
    // Kept even if the connection looks open: the other end may be gone without our knowing.
    resumption.keep(stream, { state: 'ended', text, owner: this.#owner }, call).catch(() => {});
    const ended = { stream, text: this.#resumed ? text : undefined };
    resumption.runtime.bus.announce('stream-ended', ended);
    return formatEventId({ ...this.#first, position: 'end' });
  }

  /** A session that was opened before the login has no owner, so a later call's stream records its own. */
  get #owner(): string | undefined {
    const { negotiated, exchange, caller } = this.call;
    return !negotiated.session?.owner && exchange.principal ? ownerOf(caller) : undefined;
  }

  #forward(unnumbered: StreamEvent, position: number): void {
    const event = { ...unnumbered, id: formatEventId({ ...this.#first, position }) };
    if (!this.#resumed) this.call.exchange.channel.send(event);
    else this.resumption.runtime.bus.announce('stream-event', { stream: this.#key, event });
  }
}

/** The GET on which a client reads the rest of a call's stream, after the event `last`. */
class Reader {
  readonly id = randomId();

  constructor(
    private readonly call: Call,
    private readonly last: EventId,
    private readonly readRecord: () => Promise<StreamRecord | undefined>,
  ) {}

  send(event: StreamEvent): void {
    this.call.exchange.channel.send(event);
  }

  /** Sends the call's response, if it has one, and ends the stream. */
  end(text?: string): void {
    if (this.call.reason) return;
    const id = formatEventId({ ...this.last, position: 'end' });
    if (text !== undefined) this.send({ kind: 'message', text, id });
    this.call.stop(cancellation('The stream has ended.'));
  }

  /** Looks at the stream's record, in case events were lost or its process died. */
  readonly check = (): void => {
    this.readRecord()
      .then((record) => this.endUnlessRunning(record))
      .catch(() => {});
  };

  endUnlessRunning(record: StreamRecord | undefined): void {
    if (record?.state === 'running') return;
    const message = 'The stream of this call was lost, so its outcome is unknown.';
    const lost = new McpProtocolError(ErrorCode.InternalError, message);
    this.end(record ? record.text : errorText(this.last.requestId, lost));
  }

  /** Ends the stream, so that the client resumes it once more. */
  disconnect(): void {
    sendEmpty(this.call, RESUME_SOON);
    this.end();
  }
}

/** Tells the client from where or when to resume, if its version takes an empty event. */
function sendEmpty({ negotiated, exchange }: Call, fields: Partial<StreamEvent>): void {
  if (!negotiated.version.primesStreams) return;
  exchange.channel.send({ kind: 'notice', text: '', ...fields });
}

/** The status is 405, because after any other the official clients reconnect for ever. */
function nothingToResume(): Refusal {
  const headers = { Allow: 'GET, POST, DELETE' };
  return new Refusal(405, 'That call has ended, and there is nothing to resume.', { headers });
}

export function formatEventId({ stream, position, requestId }: EventId): string {
  return `1.${stream}.${position}.${Buffer.from(JSON.stringify(requestId)).toString('base64url')}`;
}

export function parseEventId(text: string): EventId | undefined {
  const [, stream, place, encoded] = EVENT_ID.exec(text) ?? [];
  if (!stream || !encoded) return undefined;
  const json = Buffer.from(encoded, 'base64url').toString();
  const requestId: unknown = orUndefined(() => JSON.parse(json));
  const position = place === 'end' ? place : Number(place);
  return isRequestId(requestId) ? { stream, requestId, position } : undefined;
}
