import type { Records } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import { isOwner } from '../../call/caller.js';
import type { Session, StreamEvent } from '../../call/exchange.js';
import { cancellation } from '../../call/interruption.js';
import { every } from '../../call/timers.js';
import type { Plan } from '../../call/plan.js';
import { ErrorCode, McpProtocolError, Refusal } from '../../protocol/errors.js';
import { errorText } from '../../protocol/message.js';
import { randomId } from '../../protocol/seal.js';
import type { Runtime } from '../../methods/runtime.js';
import { holdOpen } from '../open-stream.js';
import {
  COME_BACK,
  LAST_POSITION,
  type EventId,
  formatEventId,
  parseEventId,
  streamKey,
  type StreamRecord,
  streamRecords,
} from './stream-record.js';

interface Reader {
  readonly id: string;
  readonly call: Call;
  send(event: StreamEvent): void;
  /** Sends the call's response, if it has one, and ends the stream. */
  end(text: string | undefined): void;
  /** Ends the stream, so that the client resumes it once more. */
  disconnect(): void;
  /** Looks at the record, in case events were lost or the call's process died. */
  check(): void;
}

/** The receiving side of resumption: a GET with `Last-Event-ID`, on any replica. */
export class Resumption {
  readonly #readers = new Map<string, Reader>();
  readonly #records: Records<StreamRecord>;

  constructor(private readonly runtime: Pick<Runtime, 'limits' | 'store' | 'bus'>) {
    const { bus } = runtime;
    this.#records = streamRecords(runtime);
    bus.on('stream-resumed', ({ stream, reader }) => {
      const old = this.#readers.get(stream);
      if (old && old.id !== reader) old.end(undefined);
    });
    bus.on('stream-event', ({ stream, event }) => this.#readers.get(stream)?.send(event));
    bus.on('stream-ended', ({ stream, text }) => {
      const reader = this.#readers.get(stream);
      if (text === undefined) reader?.check();
      else reader?.end(text);
    });
    // The client resumes once more, and so gets the questions that it missed.
    bus.on('gap', () => this.#readers.forEach((reader) => reader.disconnect()));
  }

  resume(call: Call, session: Session, lastEventId: string): Plan {
    const last = parseEventId(lastEventId);
    if (!last) throw new Refusal(400, 'Last-Event-ID is not the id of an event of this server.');
    const { position } = last;
    if (position === LAST_POSITION) throw nothingToResume();
    const key = streamKey(session.id, last.stream);

    return {
      listens: true,
      run: async () => {
        const found = await this.#records.read(key);
        const record = found?.owner && !isOwner(call.login.caller, found.owner) ? undefined : found;
        if (record?.state === 'ended' && record.text === undefined) throw nothingToResume();
        if (call.reason) throw call.reason;
        const reader = this.#readerFor(call, key, last);
        const held = holdOpen(call);
        if (record?.state !== 'running') {
          reader.end(record?.text ?? lostText(last));
          return held;
        }
        // The official clients forget an id with its connection. Were this one to end with no event,
        // they would come back with a plain GET, and never learn how the call ended.
        if (session.version.primesStreams) {
          reader.send({ kind: 'notice', text: '', id: formatEventId(last) });
        }
        await this.#follow(reader, key, position).catch(() => reader.disconnect());
        return held;
      },
    };
  }

  async #follow(reader: Reader, key: string, after: number): Promise<void> {
    this.#readers.get(key)?.end(undefined);
    this.#readers.set(key, reader);
    const poll = every(this.runtime.limits.leaseMs / 3, () => reader.check());
    reader.call.onStop(() => {
      clearInterval(poll);
      this.#readers.delete(key);
    });
    await this.runtime.bus.emit('stream-resumed', { stream: key, reader: reader.id, after });
    // The call may have ended since the record was read.
    reader.check();
  }

  #readerFor(call: Call, key: string, last: EventId): Reader {
    const { channel } = call.exchange;
    const end = (text: string | undefined): void => {
      if (call.reason) return;
      const id = formatEventId({ ...last, position: LAST_POSITION });
      if (text !== undefined) channel.send({ kind: 'message', text, id });
      call.stop(cancellation('The stream has ended.'));
    };
    return {
      id: randomId(),
      call,
      send: (event) => channel.send(event),
      end,
      disconnect() {
        if (call.negotiated.version.primesStreams) channel.send(COME_BACK);
        end(undefined);
      },
      check: () => {
        this.#records.read(key).then(
          (record) => record?.state === 'running' || end(record ? record.text : lostText(last)),
          () => {},
        );
      },
    };
  }
}

/** The status is 405, because after any other the official clients reconnect for ever. */
function nothingToResume(): Refusal {
  return new Refusal(405, 'That call has ended, and there is nothing to resume.', {
    headers: { Allow: 'GET, POST, DELETE' },
  });
}

function lostText({ requestId }: EventId): string {
  const message = 'The stream of this call was lost, so its outcome is unknown.';
  return errorText(requestId, new McpProtocolError(ErrorCode.InternalError, message));
}
