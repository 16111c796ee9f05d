// One tenant that tries every way to take a server from the others, until it gets SIGTERM. It has
// a process of its own, so that its work does not delay the client whose latency is measured.
import { setTimeout as sleep } from 'node:timers/promises';
import { MIB } from '../core/limits/fixture-process.js';
import { connectAs, floatBomb, listenTo, manyUris } from '../core/limits/tenants.fixture.js';
import { times, upload } from '../core/limits/upload.js';
import { http, type WireResponse } from '../support/wire.js';
import { subscribe } from './receiver.js';

const url = process.env.TARGET!;
const subjects = await Promise.all(times(10, (n) => connectAs(url, 'modern', `hostile/${n}`)));
const subject = (round: number) => subjects[round % subjects.length]!;
const [bomb, padding] = [floatBomb(), 'x'.repeat(3.9 * MIB)];
const phoneNumbers = times(99_000, () => '+12025550123');

/**
 * Leaves the responses that were admitted open and unread, and drops them all now and then. While
 * the tenant's share is full, its other requests are refused cheaply and reach none of their targets.
 */
function keeper(dropEveryMs: number) {
  const kept: WireResponse[] = [];
  setInterval(() => kept.splice(0).forEach((response) => response.drop()), dropEveryMs);
  return async (opening: Promise<WireResponse>) => {
    const response = await opening;
    if (response.status === 200) kept.push(response);
    else response.drop();
    return response;
  };
}
const [keep, keepCall] = [keeper(80_000), keeper(20_000)];

type Attack = (round: number) => Promise<{ status: number } | { status: number }[]>;

/** Each with the pause between its rounds, in milliseconds. */
const ATTACKS: Record<string, [number, Attack]> = {
  'streams of 1,000 URIs': [200, (n) => keep(listenTo(subject(n), manyUris(n)))],
  'padded streams': [1000, (n) => keep(listenTo(subject(n), ['notes://1'], { padding }))],
  'idle streams': [
    500,
    (n) => Promise.all(times(20, () => keep(listenTo(subject(n), ['notes://1'])))),
  ],
  'calls that wait': [
    500,
    (n) => {
      const call = { name: 'wait', _meta: { progressToken: 1 } };
      return Promise.all(times(20, () => keepCall(subject(n).open('tools/call', call))));
    },
  ],
  'Brotli with no token': [
    140,
    async () => {
      const headers = { 'content-type': 'application/json', 'content-encoding': 'br' };
      return (await http(url, { headers, body: bomb })).whole();
    },
  ],
  'stalled uploads with no token': [
    5000,
    () =>
      Promise.all(
        times(64, async () => {
          const { request, answer } = upload(url, { 'content-length': 4 * MIB });
          request.write(padding.slice(0, MIB));
          return answer.finally(() => request.destroy());
        }),
      ),
  ],
  'unread results in CJK': [
    1000,
    (n) => keep(subject(n).open('tools/call', { name: 'cjk', arguments: { length: 2 * MIB } })),
  ],
  'too many items': [2000, (n) => subject(n).call('dial', { numbers: phoneNumbers })],
  'abandoned sessions': [
    10,
    async () => {
      const wire = await connectAs(url, 'legacy', 'hostile/0');
      return wire.request('logging/setLevel', { level: 'info' });
    },
  ],
  'tasks with large results': [200, (n) => subject(n).call('report', { ms: 0, bytes: 500_000 })],
  'slow tasks': [
    10_000,
    () => Promise.all(times(120, (n) => subject(n).call('report', { ms: 1000, bytes: 1 }))),
  ],
  'webhooks, of which most are slow': [
    500,
    (n) => Promise.all(times(20, (m) => subscribe(subject(m), m ? '/slow' : '/fast', n * 20 + m))),
  ],
  'large events': [500, (n) => subject(n).call('note', { bytes: 250_000, isPrivate: n % 4 > 0 })],
  'polls of a long backlog': [
    2000,
    () =>
      Promise.all(times(30, (n) => subject(n).request('events/poll', { name: 'noted', cursor }))),
  ],
  'the provided tools of ever new users': [
    100,
    async (n) => (await connectAs(url, 'modern', `hostile/new-${n}`)).request('tools/list'),
  ],
  'polls of a large task': [
    10_000,
    async () => {
      return Promise.all(times(500, () => subject(0).request('tasks/get', { taskId: largeTask })));
    },
  ],
};

// It comes first, while the tenant's share still has room for it.
const { result, body } = await subject(0).call('stubborn_job', { padding: padding });
const largeTask = result?.taskId;
if (!largeTask) throw new Error(`The large task was refused: ${JSON.stringify(body)}`);

const { cursor } = (await subject(0).request('events/poll', { name: 'noted' })).result;

const answers: Record<string, Record<string, number>> = {};
process.once('SIGTERM', () => {
  for (const [name, counts] of Object.entries(answers)) {
    console.log(`  ${name}: ${JSON.stringify(counts)}`);
  }
  process.exit();
});
console.log(url);
await Promise.all(
  Object.entries(ATTACKS).map(async ([name, [pauseMs, attack]]) => {
    const counts = (answers[name] = {});
    for (let round = 0; ; round++) {
      const outcome = attack(round).catch((error) => ({ status: error.code ?? error.message }));
      const [outcomes] = await Promise.all([outcome, sleep(pauseMs)]);
      for (const { status } of [outcomes].flat()) counts[status] = (counts[status] ?? 0) + 1;
    }
  }),
);
