import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { freePort } from '../../support/redis.js';
import { KNOWN } from './host.js';
import type { Site } from './site.js';
import { Visitor } from './visitor.js';

const SUITE = 'node_modules/@modelcontextprotocol/conformance/dist/index.js';

/** Runs the official suite's scenarios for an authorization server, and gives each check's status. */
export async function runConformance({ origin, folder }: Site) {
  const results = join(folder, 'results');
  const flags = `--url ${origin} --client-id ${KNOWN.clientId} --port ${await freePort()}`;
  const args = `--import ./test/support/glob-sync.js ${SUITE} authorization ${flags}`.split(' ');
  const suite = spawn(process.execPath, [...args, '-o', results], {
    stdio: ['ignore', 'pipe', 'inherit'],
    timeout: 100_000,
  });
  const exited = once(suite, 'close');
  for await (const line of createInterface({ input: suite.stdout })) {
    if (!line.startsWith(`${origin}/oauth/authorize?`)) continue;
    const visitor = new Visitor('alice');
    await visitor.open(...visitor.form(await visitor.open(line)));
  }
  expect(await exited).toEqual([0, null]);

  const read = (name) => readFile(join(results, name, 'checks.json'), 'utf8').then(JSON.parse);
  const checks = (await Promise.all((await readdir(results)).map(read))).flat();
  return Object.fromEntries(checks.map(({ id, status }) => [id, status]));
}
