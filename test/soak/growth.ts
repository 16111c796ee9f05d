// The server's CPU time and heap for events, webhooks, tasks and providers, at a size and at ten times
// that size. Each load gets a new server, with default limits and a heap of 256 MiB.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { MIB } from '../core/limits/fixture-process.js';
import { connectAs } from '../core/limits/tenants.fixture.js';
import { startRedis } from '../support/redis.js';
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
  'events of 250 kB on Redis, with 30 polls at once, and then read through': [
    110,
    async (size, url) => {
      const wire = await connectAs(url, 'modern', 'busy/0');
      const poll = async (cursor?: string) =>
        (await wire.request('events/poll', { name: 'noted', cursor })).result;
      const first = await poll();
      for (let n = 0; n < size; n++) await wire.call('note', { bytes: 250_000 });
      const pages = await Promise.all(Array.from({ length: 30 }, () => poll(first.cursor)));
      assert.ok(pages.every((page) => page?.events.length === 4));
      let [page, read] = [first, 0];
      do read += (page = await poll(page.cursor)).events.length;
      while (page.hasMore);
      assert.equal(read, size);
    },
  ],
  'tasks of 20 tenants on Redis, with results of 500 kB': [
    100,
    async (size, url) => {
      const run = async (token: string, bytes: number) => {
        const wire = await connectAs(url, 'modern', token);
        const taskId = (await wire.call('report', { ms: 0, bytes })).result?.taskId;
        const status = async () => (await wire.request('tasks/get', { taskId })).result.status;
        while (taskId && (await status()) === 'working') await sleep(5);
        return taskId && status;
      };
      const quiet = await run('quiet/0', 1);
      let accepted = 0;
      for (let n = 0; n < size; n++) if (await run(`${n % 20}/a`, 500_000)) accepted++;
      assert.equal(await quiet(), 'completed');
      return `${accepted} accepted`;
    },
  ],
};

for (const [name, [base, load]] of Object.entries(LOADS)) {
  for (const size of name.includes(process.argv[2] ?? '') ? [base, base * 10] : []) {
    const redis = name.includes('Redis') ? await startRedis() : undefined;
    process.env.SOAK_REDIS = redis?.url ?? '';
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
      await redis?.stop();
    }
  }
}
