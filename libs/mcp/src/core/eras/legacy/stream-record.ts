import { Records } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import { ownerOf } from '../../call/caller.js';
import type { StreamEvent } from '../../call/exchange.js';
import { isRequestId, type RequestId } from '../../protocol/message.js';
import type { Runtime } from '../../methods/runtime.js';

/**
 * Tells the client how long to pause before it resumes. It is sent only before a stream is closed on
 * purpose, because some clients throw on a `retry` field.
 */
export const COME_BACK: StreamEvent = { kind: 'notice', text: '', retryMs: 1000 };

/** The position of a stream's last event. Nothing can be resumed after it. */
export const LAST_POSITION = 'end';

/** A call's stream. `running` expires unless its process renews it; `ended` has no text if cancelled. */
export type StreamRecord = ({ state: 'running' } | { state: 'ended'; text?: string }) & {
  /** The only caller who may resume the stream, if the session names no owner. */
  owner?: string;
};

/** A session that was opened before the login has no owner, so a later call's stream records its own. */
export function streamOwner({ negotiated, exchange, caller }: Call): string | undefined {
  return !negotiated.session?.owner && exchange.principal ? ownerOf(caller) : undefined;
}

/** Where an event stands. It names the request too, so that a lost stream can still be answered. */
export interface EventId {
  readonly stream: string;
  readonly position: number | typeof LAST_POSITION;
  readonly requestId: RequestId;
}

const EVENT_ID = /^1\.([\w-]{22})\.(\d{1,15}|end)\.([\w-]+)$/;

export function formatEventId({ stream, position, requestId }: EventId): string {
  return `1.${stream}.${position}.${Buffer.from(JSON.stringify(requestId)).toString('base64url')}`;
}

export function parseEventId(text: string): EventId | undefined {
  const [, stream, position, encoded] = EVENT_ID.exec(text) ?? [];
  if (!stream || !encoded) return undefined;
  try {
    const requestId: unknown = JSON.parse(Buffer.from(encoded, 'base64url').toString());
    if (!isRequestId(requestId)) return undefined;
    return {
      stream,
      requestId,
      position: position === LAST_POSITION ? LAST_POSITION : Number(position),
    };
  } catch {
    return undefined;
  }
}

export function streamRecords({
  store,
  limits,
}: Pick<Runtime, 'limits' | 'store'>): Records<StreamRecord> {
  return new Records(store, 'stream', ({ state }) =>
    state === 'running' ? limits.leaseMs : limits.resumeMs,
  );
}

/** A stream is found only through its own session. */
export function streamKey(session: string, stream: string): string {
  return `${session}.${stream}`;
}
