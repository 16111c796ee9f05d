import type { Call } from '../call/call.js';
import { Revocation } from '../call/interruption.js';
import type { Limits } from '../call/limits.js';
import { after } from '../call/timers.js';
import { ErrorCode, paramsOverLimit, Refusal } from '../protocol/errors.js';
import type { RequestId } from '../protocol/message.js';
import { type Notices, Subscriber } from '../backplane/notices.js';

const SUBSCRIPTION_BYTES = 900;

export function requireStream({ exchange, message }: Call): void {
  if (exchange.channel.isBuffered) {
    // These are the two answers after which clients go on without the stream.
    const text = 'This server runs on a platform that cannot hold a stream open.';
    throw message.kind === 'transport'
      ? new Refusal(405, text, { headers: { Allow: 'POST, DELETE' } })
      : new Refusal(404, text, { code: ErrorCode.MethodNotFound });
  }
  if (exchange.channel.canStream) return;
  throw new Refusal(
    406,
    'This request is answered with a stream: Accept must admit text/event-stream.',
  );
}

/** After a gap every URI is sent at once, so together they must fit what a reader may have unsent. */
export function checkSubscriptions(subjects: readonly string[], limits: Limits): void {
  if (subjects.length > limits.subscriptions) {
    const message = `At most ${limits.subscriptions} subscriptions (limits.subscriptions).`;
    throw paramsOverLimit('subscriptions', message);
  }
  if (bytesIn(subjects) > limits.unsentBytes / 2) {
    const message = 'The subscribed URIs are too long in all (half of limits.unsentBytes).';
    throw paramsOverLimit('unsentBytes', message);
  }
}

/** Roughly the heap that a stream takes to follow these URIs or ids. Each is kept in several forms. */
export function subscriptionBytes(subjects: readonly string[]): number {
  return subjects.length * SUBSCRIPTION_BYTES + 2 * bytesIn(subjects);
}

function bytesIn(texts: readonly string[]): number {
  return texts.reduce((sum, text) => sum + Buffer.byteLength(text), 0);
}

/** A subscriber on the call's stream, which leaves when the call stops. */
export function subscriberOn(call: Call, notices: Notices, subscriptionId?: RequestId): Subscriber {
  if (call.reason) throw call.reason;
  const { channel } = call.exchange;
  const send = (text: string): void => channel.send({ kind: 'notice', text });
  const subscriber = new Subscriber(send, call.tenant, subscriptionId);
  call.onStop(() => notices.remove(subscriber));
  return subscriber;
}

/**
 * Opens the stream, and keeps it open until the call is stopped. `onRevoked` runs if that is because
 * its token expired, it failed a later check, or its caller was disconnected.
 */
export function holdOpen(call: Call, onRevoked?: () => void): Promise<undefined> {
  call.startListening();
  const expiresAt = call.exchange.principal?.expiresAt?.getTime();
  const expire = (): void => call.stop(new Revocation('The token expired.'));
  const expiry = expiresAt === undefined ? undefined : after(expiresAt - Date.now(), expire);
  return new Promise((resolve) => {
    call.onStop((reason) => {
      clearTimeout(expiry);
      if (reason instanceof Revocation) onRevoked?.();
      resolve(undefined);
    });
  });
}
