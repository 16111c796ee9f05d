import { randomBytes } from 'node:crypto';
import { appendFileSync, readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { startFixture } from '../core/limits/fixture-process.js';
import { startHttps } from '../support/https.js';
import type { Wire } from '../support/wire.js';

const HEAP_MIB = 256;
const SLOW_MS = 9000;
const secret = `whsec_${randomBytes(32).toString('base64')}`;

/** An HTTPS receiver on loopback that counts events for each path. */
export async function startReceiver() {
  const received: Record<string, number> = { '/quiet': 0, '/fast': 0, '/slow': 0 };
  const receiver = await startHttps(async (request, response) => {
    const body = await text(request).catch(() => '');
    if (body.startsWith('{"type"')) return void response.end(body);
    received[request.url!]!++;
    setTimeout(() => response.end(), request.url === '/slow' ? SLOW_MS : 0);
  });
  return { ...receiver, received };
}

/** A server with default limits. It trusts a receiver in this process, and `other`. */
export async function startWithReceiver(other?: { origin: string; certificateFile: string }) {
  const receiver = await startReceiver();
  if (other) appendFileSync(receiver.certificateFile, readFileSync(other.certificateFile));
  // The processes that are started from here on inherit these.
  process.env.RECEIVER = receiver.origin;
  process.env.RECEIVERS = `${receiver.origin} ${other?.origin ?? ''}`.trim();
  process.env.NODE_EXTRA_CA_CERTS = receiver.certificateFile;
  const fixture = await startFixture('express', {}, HEAP_MIB, 'test/soak/serve-tenants.ts');
  const stop = () => fixture.stop('SIGKILL').then(() => receiver.stop());
  return { fixture, received: receiver.received, stop };
}

export function subscribe(wire: Wire, path: string, n = 0) {
  const delivery = { mode: 'webhook', url: process.env.RECEIVER + path, secret };
  return wire.request('events/subscribe', { name: 'noted', arguments: { n }, delivery });
}
