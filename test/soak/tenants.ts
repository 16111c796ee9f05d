import assert from 'node:assert/strict';
import { availableParallelism, loadavg } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { MIB } from '../core/limits/fixture-process.js';
import { connectAs, listenTo } from '../core/limits/tenants.fixture.js';
import { eventually } from '../support/eventually.js';
import { startProcess } from '../support/process.js';
import { textOf, type Wire } from '../support/wire.js';
import { median } from './median.js';
import { startWithReceiver, subscribe } from './receiver.js';

const ALLOWED_SLOWDOWN = 3;
const TOKEN = 'quiet/ann';

function resultOf({ status, result, error }: Awaited<ReturnType<Wire['request']>>) {
  assert.ok(result && !result.isError, `${status}: ${JSON.stringify(error ?? result)}`);
  return result;
}

/** One use of each thing that the hostile tenant tries to exhaust. */
async function useEverything(wire: Wire, received: Record<string, number>) {
  resultOf(await wire.call('search_0'));
  resultOf(await subscribe(wire, '/quiet'));
  const { cursor } = resultOf(await wire.request('events/poll', { name: 'noted' }));
  const before = received['/quiet']!;
  resultOf(await wire.call('note', { bytes: 50_000 }));
  await eventually(() => assert.ok(received['/quiet']! > before, 'A webhook got no event.'));
  const { events, truncated } = resultOf(
    await wire.request('events/poll', { name: 'noted', cursor }),
  );
  assert.deepEqual([events.length, truncated], [1, false]);
  resultOf(await wire.request('tools/list'));
  resultOf(await wire.call('echo', { text: 'x'.repeat(100_000) }));
  const stream = await listenTo(wire, ['notes://1']);
  stream.drop();
  assert.equal(stream.status, 200, 'A stream was refused.');
  const session = await connectAs(wire.url, 'legacy', TOKEN);
  resultOf(await session.request('logging/setLevel', { level: 'info' }));
  resultOf(await session.request('resources/subscribe', { uri: 'notes://1' }));
  assert.equal((await session.delete()).status, 200, 'A session could not be ended.');
  const { taskId } = resultOf(await wire.call('job', { text: 'done' }));
  const task = await eventually(async () => {
    const answer = await wire.request('tasks/get', { taskId });
    assert.notEqual(answer.result?.status, 'working');
    return answer;
  });
  assert.equal(textOf(resultOf(task).result), 'done');
}

/** A plain call on a connection that is kept alive, as the official clients make it. */
async function timeCall(wire: Wire) {
  const { headers, body } = wire.build('tools/call', {
    name: 'echo',
    arguments: { text: 'hello' },
  });
  const start = performance.now();
  const response = await fetch(wire.url, {
    method: 'POST',
    headers: Object.entries(headers).filter(([, value]) => value),
    body: JSON.stringify(body),
  });
  assert.match(await response.text(), /"text":"hello"/);
  return performance.now() - start;
}

/** The well-behaved tenant's work for this long. Gives the times of its plain calls. */
async function work(wire: Wire, durationMs: number, faults: string[], received) {
  const end = Date.now() + durationMs;
  const latencies: number[] = [];
  const note = (error) => faults.push(`${error.message} ${error.cause ?? ''}`);
  const useAll = async () => {
    for (; Date.now() < end; await sleep(1000)) await useEverything(wire, received).catch(note);
  };
  const running: Promise<unknown>[] = [useAll()];
  // A call does not wait for the one before it, or a stall would count as only one slow call.
  for (; Date.now() < end; await sleep(50)) {
    running.push(timeCall(wire).then((ms) => latencies.push(ms), note));
  }
  await Promise.all(running);
  return latencies;
}

/** A tenant works alone for a quarter of the time, and then beside a hostile one. */
export async function soakTenants(durationMs: number) {
  const receiver = await startProcess('test/soak/serve-receiver.ts');
  const theirs = JSON.parse(receiver.output.find((line) => line.startsWith('{'))!);
  const { fixture, received, stop } = await startWithReceiver(theirs);
  const faults: string[] = [];
  const describe = (latencies: number[]) =>
    `${latencies.length} calls, median ${median(latencies).toFixed(1)} ms, ` +
    `slowest ${Math.max(...latencies).toFixed(0)} ms ` +
    `(load average ${loadavg()[0]!.toFixed(1)} on ${availableParallelism()} cores)`;
  try {
    const wire = await connectAs(fixture.url, 'modern', TOKEN);
    // The first half is a warm-up, which would flatter the comparison.
    await work(wire, durationMs / 8, faults, received);
    const alone = await work(wire, durationMs / 8, faults, received);
    console.log(`tenants: alone, ${describe(alone)}`);
    const hostile = await startProcess('test/soak/hostile-tenant.ts', {
      TARGET: fixture.url,
      RECEIVER: theirs.origin,
    });
    try {
      const [start, { cpuMs }] = [Date.now(), await fixture.state()];
      const beside = await work(wire, durationMs * 0.75, faults, received);
      console.log(`tenants: beside the hostile one, ${describe(beside)}`);
      const busy = ((await fixture.state()).cpuMs - cpuMs) / (Date.now() - start);
      console.log(`tenants: the server took ${(busy * 100).toFixed(0)}% of a core`);
      if (hostile.child.exitCode !== null) faults.push('The hostile tenant stopped early.');
      const slowdown = median(beside) / median(alone);
      if (!(slowdown <= ALLOWED_SLOWDOWN))
        faults.push(`Calls took ${slowdown.toFixed(1)}× as long.`);
      const { heapUsed, held, peakRss } = await fixture.stateAfterGc();
      const [heap, counted, peak] = [heapUsed, held, peakRss].map((bytes) =>
        (bytes / MIB).toFixed(0),
      );
      console.log(`tenants: heap ${heap} MiB, held ${counted} MiB, peak RSS ${peak} MiB`);
    } finally {
      await hostile.stop();
      console.log(['tenants: the hostile one got', ...hostile.output.slice(1)].join('\n'));
    }
  } catch (error) {
    faults.push(String(error));
  } finally {
    await Promise.all([stop(), receiver.stop()]);
  }
  for (const line of fixture.output) {
    if (/turned a caller away|gave a result of|is behind the log/.test(line)) console.log(line);
    else if (line !== fixture.url) faults.push(`The server logged: ${line}`);
  }
  for (const fault of faults.slice(0, 20)) console.error(`tenants: ${fault}`);
  console.log(`tenants: ${faults.length} faults.`);
  return faults.length === 0;
}
