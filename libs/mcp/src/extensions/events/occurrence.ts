import { isObject } from '../../core/protocol/json.js';
import { randomId } from '../../core/protocol/seal.js';
import type { EventEntry } from './event-entry.js';
import { EVENT_BYTES } from './event-log.js';
import type { Occurrence } from './wire.js';

/** The cursor needs a little of a webhook's body. */
const MAX_BYTES = EVENT_BYTES - 64;

/** Checks and strips a payload as a tool's output is, and gives the JSON of the event. */
export async function occurrenceText(
  event: EventEntry,
  payload: unknown,
  eventId = `evt_${randomId()}`,
  occurredAt = new Date(),
): Promise<string> {
  const timestamp = occurredAt.toISOString();
  const verdict = await event.payload.shape(payload);
  if (!verdict.ok || !isObject(verdict.value)) {
    const problems = verdict.ok ? [{ path: '', message: 'must be an object' }] : verdict.problems;
    const shown = problems
      .slice(0, 5)
      .map(({ path, message }) => `${path || 'the payload'}: ${message}`);
    throw new TypeError(`the payload breaks what ${event.place} declares. ${shown.join('; ')}`);
  }
  const occurrence: Occurrence = { eventId, name: event.key, timestamp, data: verdict.value };
  const text = JSON.stringify(occurrence);
  if (Buffer.byteLength(text) > MAX_BYTES) {
    throw new RangeError(
      'the event is over 256 KiB. Send a summary, and let a tool read the rest.',
    );
  }
  return text;
}
