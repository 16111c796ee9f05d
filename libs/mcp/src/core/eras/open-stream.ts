import type { Call } from '../call/call.js';
import { Revocation } from '../call/failure.js';
import { after } from '../call/timers.js';
import { ErrorCode, Refusal } from '../protocol/errors.js';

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

/**
 * Opens the stream, and keeps it open until the call is stopped. `onRevoked` runs if that is because
 * its token expired, it failed a later check, or its caller was disconnected.
 */
export function holdOpen(call: Call, onRevoked?: () => void): Promise<undefined> {
  call.listening = true;
  call.exchange.channel.open();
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
