// `npm run bench` runs every part; `npm run bench -- modern list` runs those named.
// `--write` puts the figures into the manual's page, and draws its chart.
import { spawnSync } from 'node:child_process';
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { imports, largeApi } from './cold-start.js';
import { events } from './events.js';
import { boot, sessions, streams } from './footprint.js';
import { grants } from './grants.js';
import { writePage } from './page.js';
import { printTable, tables } from './report.js';
import { calls, checks, entities, graphql, lists, routes, scale } from './speed.js';
import { tenants } from './tenants.js';
import { wide } from './wide.js';

const PARTS = {
  modern: () => calls('modern'),
  legacy: () => calls('legacy'),
  list: lists,
  entities: () => entities({}),
  output: () => entities({ output: true }),
  routes,
  graphql,
  checks,
  scale,
  tenants,
  grants,
  imports,
  api: largeApi,
  boot,
  sessions,
  streams,
  events,
  wide,
};

const { values, positionals } = parseArgs({
  options: { write: { type: 'boolean' } },
  allowPositionals: true,
});
const chosen = positionals.length > 0 ? positionals : Object.keys(PARTS);
const unknown = chosen.find((part) => !Object.hasOwn(PARTS, part));
if (unknown)
  throw new Error(`There is no part "${unknown}". Choose from: ${Object.keys(PARTS).join(', ')}.`);
if (spawnSync('wrk', ['-v']).error)
  throw new Error('The benchmark needs wrk. On Debian: apt-get install wrk');

const machine = `Node ${process.versions.node} on ${cpus().length} cores of ${cpus()[0].model.trim()}`;
console.log(machine);
const measured = new Map();
for (const part of chosen) {
  const began = performance.now();
  const results = await PARTS[part]();
  measured.set(part, { results, tables: tables.splice(0) });
  console.log(`\n"${part}" took ${Math.round((performance.now() - began) / 1000)} s.`);
  // The page is written after each part, so that a part that fails does not lose the others.
  if (values.write) await writePage(measured, machine);
}
printTable(
  ['Measure', 'Target', 'Measured', 'Met'],
  [...measured.values()]
    .flatMap(({ results }) => results)
    .map(({ measure, target, measured, met }) => [measure, target, measured, met ? 'yes' : 'no']),
);
