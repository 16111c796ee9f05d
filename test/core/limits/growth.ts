// Prints the server's CPU time and heap for loads of growing size, to be read by a person.
// node --import ./test/support/typescript.js test/core/limits/growth.ts [express|fastify]
import assert from 'node:assert/strict';
import { http, Wire } from '../../support/wire.js';
import { MIB, startFixture } from './fixture-process.js';
import { callText, times } from './upload.js';

// These are the defaults of a larger heap. Each load alone fits this one.
const limits = { inFlight: 10_000, streams: 10_000, heldBytes: 256 * MIB };
const fixture = await startFixture(process.argv[2] ?? 'express', limits, 256);
const modern = new Wire(fixture.url, 'modern');
const post = (body: unknown) =>
  http(fixture.url, { headers: { 'content-type': 'application/json' }, body });
const listOf = (item: string, count: number) => `[${times(count - 10, () => item).join()}]`;
const waitFor = (count: number) => fixture.reaches(({ waiting }) => waiting === count);

/** Each starts a load of a share of its limit, and may give a way to end it. */
const LOADS: Record<string, (share: number) => Promise<(() => unknown) | void>> = {
  async 'a text of 4 MiB'(share) {
    const call = post(callText('stubborn', `{"a":"${'x'.repeat(4 * MIB * share - 200)}"}`));
    await waitFor(1);
    return () => fixture.openGate().then(() => call);
  },
  async '50,000 empty objects'(share) {
    const call = post(callText('stubborn', `{"a":${listOf('{}', 50_000 * share)}}`));
    await waitFor(1);
    return () => fixture.openGate().then(() => call);
  },
  async '100,000 numbers, validated by Zod'(share) {
    const answer = await post(callText('sum', `{"numbers":${listOf('1', 100_000 * share)}}`));
    assert.equal((await answer.whole()).result.isError, undefined);
  },
  async '100,000 items that Zod refuses'(share) {
    const answer = await post(callText('sum', `{"numbers":${listOf('"x"', 100_000 * share)}}`));
    assert.equal((await answer.whole()).result.isError, true);
  },
  async 'a URI of 65,536 characters that almost matches'(share) {
    const uri = `${'awkward://'.padEnd(65_536 * share - 5, '-')}.end-`;
    const { error } = await new Wire(fixture.url, 'legacy').request('resources/read', { uri });
    assert.match(error.message, /not found/);
  },
  async '10,000 calls in flight'(share) {
    const batch = `[${times(100, () => callText('stubborn', '{}')).join()}]`;
    const calls = times(100 * share, () => post(batch));
    await waitFor(10_000 * share);
    if (share === 1) assert.equal((await modern.call('accept')).status, 503);
    return () => fixture.openGate().then(() => Promise.all(calls));
  },
  async '10,000 open streams'(share) {
    const listen = () =>
      modern.open('subscriptions/listen', { notifications: { toolsListChanged: true } });
    const streams: Awaited<ReturnType<typeof listen>>[] = [];
    while (streams.length < 10_000 * share) streams.push(...(await Promise.all(times(50, listen))));
    assert.ok(streams.every(({ isStream }) => isStream));
    if (share === 1) assert.equal((await listen()).status, 503);
    await fixture.servesOthers();
    return async () => {
      for (const stream of streams) stream.drop();
      await fixture.servesOthers();
    };
  },
};

try {
  for (const [name, load] of Object.entries(LOADS)) {
    const figures: string[] = [];
    // The first is a warm-up.
    for (const share of [0.25, 0.25, 0.5, 1]) {
      await fixture.stateAfterGc();
      const before = await fixture.stateAfterGc();
      const { cpuMs } = await fixture.state();
      const end = await load(share);
      const time = (await fixture.state()).cpuMs - cpuMs;
      const { heapUsed } = await fixture.stateAfterGc();
      const heap = Math.max(0, (heapUsed - before.heapUsed) / MIB).toFixed(0);
      figures.push(`${time.toFixed(0)} ms, ${heap} MiB`);
      await end?.();
    }
    console.log(`${name}: ${figures.slice(1).join(' | ')}`);
  }
} finally {
  await fixture.stop('SIGKILL');
}
process.exit();
