import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { startFixture } from '../core/limits/fixture-process.js';
import { Wire } from '../support/wire.js';
import { median } from './median.js';
import { SCENARIOS } from './scenarios.js';

const MIB = 1024 * 1024;
const CLIENTS = 4;
const SAMPLES = 40;
const ALLOWED_GROWTH = MIB;
const HANG_MS = 60_000;
/** Short lives, so that every store reaches its plateau within the warm-up. */
const LIMITS = { timeoutMs: 15_000, taskMs: 20_000, sessionMs: 30_000, resumeMs: 10_000 };
const CAPABILITIES = { elicitation: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };

const pick = <T>(items: readonly T[]) => items[Math.floor(Math.random() * items.length)]!;
const inMiB = (bytes: number) => `${(bytes / MIB).toFixed(2)} MiB`;

/** A new caller comes, does one thing, and leaves with or without ending its session. */
async function visit(url: string) {
  const [name, scenario] = pick(Object.entries(SCENARIOS));
  const era = pick(['legacy', 'modern'] as const);
  const headers = { authorization: pick([undefined, `Bearer ${randomUUID()}`]) };
  const play = async () => {
    const wire = await Wire.connect(url, era, { headers, capabilities: CAPABILITIES });
    await scenario(wire);
    if (era === 'legacy' && Math.random() < 0.5) assert.ok((await wire.delete()).status < 300);
  };
  const hang = sleep(HANG_MS, undefined, { ref: false }).then(() => assert.fail('No answer.'));
  return Promise.race([play(), hang]).then(
    () => undefined,
    (error) => `${name} (${era}): ${error.message}`,
  );
}

/** Mixed traffic, at `rate` visits a second. Fails on a wrong answer or a growing heap. */
export async function soakMixed(adapter: string, durationMs: number, rate: number) {
  const fixture = await startFixture(adapter, LIMITS);
  const end = Date.now() + durationMs;
  const faults: string[] = [];
  const samples: number[] = [];
  let visits = 0;
  const note = (fault: string) => {
    if (faults.push(fault) <= 20) console.error(`${adapter}: ${fault}`);
  };

  const client = async () => {
    for (; Date.now() < end; visits++) {
      const [fault] = await Promise.all([visit(fixture.url), sleep((1000 * CLIENTS) / rate)]);
      if (fault) note(fault);
    }
  };
  const sample = async () => {
    while (Date.now() < end) {
      const { heapUsed, external } = await fixture.stateAfterGc();
      samples.push(heapUsed + external);
      console.log(
        `${adapter}: ${inMiB(heapUsed)} and ${inMiB(external)} of buffers, ${visits} visits, ${faults.length} wrong`,
      );
      await sleep(durationMs / SAMPLES);
    }
  };
  try {
    await Promise.all([sample(), ...Array.from({ length: CLIENTS }, client)]);
    // Calls that their clients left are still to time out.
    await sleep(LIMITS.timeoutMs);
    await fixture.reaches(({ waiting }) => waiting === 0);
    // Results kept for resumption are let go when the next one is kept, which is all that may remain.
    await sleep(LIMITS.resumeMs + 1000);
    await SCENARIOS.progress!(await Wire.connect(fixture.url, 'legacy'));
    await fixture.reaches(({ held }) => held < 1024);
  } catch (error) {
    note(String(error));
  } finally {
    await fixture.stop();
  }
  for (const line of fixture.output) {
    // One scenario asks for a large result, of which the server warns.
    if (line !== fixture.url && !line.includes('gave a result of'))
      note(`The server logged: ${line}`);
  }

  // The first third is the warm-up, in which stores fill and code is compiled.
  const third = Math.floor(samples.length / 3);
  const [middle, last] = [median(samples.slice(third, -third)), median(samples.slice(-third))];
  if (!(last - middle <= ALLOWED_GROWTH)) note(`The heap grew by ${inMiB(last - middle)}.`);
  console.log(
    `${adapter}: ${visits} visits, ${faults.length} faults. ` +
      `Heap and buffers: ${inMiB(middle)} in the middle third, ${inMiB(last)} in the last.`,
  );
  return faults.length === 0;
}
