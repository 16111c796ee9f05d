// The server's CPU time and heap for events, webhooks and tool providers, at a size and at ten times
// that size. Each load gets a new server, with default limits and a heap of 256 MiB.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { MIB } from '../limits/fixture-process.js';
import { connectAs } from '../limits/tenants.fixture.js';
import { startWithReceiver, subscribe } from './receiver.js';

type Load = (size: number, url: string, received: Record<string, number>) => Promise<string | void>;

async function until(isDone: () => boolean) {
  for (const end = Date.now() + 240_000; !isDone(); await sleep(5)) assert.ok(Date.now() < end);
}

/** Gives how many were accepted. One user has 50 of them. */
async function subscribeMany(url: string, path: string, count: number) {
  let accepted = 0;
  for (let user = 0; user < count / 50; user++) {
    const wire = await connectAs(url, 'modern', `busy/${user}`);
    const answers = await Promise.all(
      Array.from({ length: 50 }, (_, n) => subscribe(wire, path, n)),
    );
    accepted += answers.filter(({ result }) => result).length;
  }
  return accepted;
}

const LOADS: Record<string, [number, Load]> = {
  'webhooks, each with 12 events of 250 kB': [
    100,
    async (size, url, received) => {
      await subscribeMany(url, '/fast', size);
      const wire = await connectAs(url, 'modern', 'busy/0');
      for (let n = 0; n < 12; n++) await wire.call('note', { bytes: 250_000 });
      await until(() => received['/fast'] === size * 12);
    },
  ],
  'tenants with 50 provided Zod tools': [
    368,
    async (size, url) => {
      for (let n = 0; n < size; n++) {
        assert.ok((await (await connectAs(url, 'modern', `${n}/a`)).request('tools/list')).result);
      }
    },
  ],
  'webhooks that answer in 9 s': [
    2000,
    async (size, url, received) => {
      const accepted = await subscribeMany(url, '/slow', size);
      const [busy, quiet] = [
        await connectAs(url, 'modern', 'busy/0'),
        await connectAs(url, 'modern', 'quiet/0'),
      ];
      await subscribe(quiet, '/quiet');
      await busy.call('note', { bytes: 1 });
      const delays: number[] = [];
      for (let n = 1; n <= 40; n++, await sleep(250)) {
        const start = performance.now();
        await quiet.call('note', { bytes: 1 });
        await until(() => received['/quiet'] === n);
        delays.push(Math.round(performance.now() - start));
      }
      delays.sort((a, b) => a - b);
      return `${accepted} accepted; another tenant's took ${delays[20]} ms, at most ${delays[39]}`;
    },
  ],
  'events of 250 kB, for five users': [
    80,
    async (size, url) => {
      for (let n = 0; n < size; n++) {
        const wire = await connectAs(url, 'modern', `busy/${n % 5}`);
        await wire.call('note', { bytes: 250_000, isPrivate: true });
      }
    },
  ],
};

for (const [name, [base, load]] of Object.entries(LOADS)) {
  for (const size of name.includes(process.argv[2] ?? '') ? [base, base * 10] : []) {
    const { fixture, received, stop } = await startWithReceiver();
    try {
      const before = await fixture.stateAfterGc();
      const remark = (await load(size, fixture.url, received)) ?? '';
      const { cpuMs, heapUsed, peakRss } = await fixture.stateAfterGc();
      const [heap, peak] = [heapUsed - before.heapUsed, peakRss].map((bytes) =>
        Math.round(bytes / MIB),
      );
      const seconds = ((cpuMs - before.cpuMs) / 1000).toFixed(1);
      console.log(
        `${size} ${name}: ${seconds} s, ${heap} MiB kept, peak RSS ${peak} MiB. ${remark}`,
      );
    } finally {
      await stop();
    }
  }
}
