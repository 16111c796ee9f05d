// Every feature through every interface, on data of several shapes. A figure is CPU time against a
// baseline that does the least with the same input.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import {
  CAPABILITIES,
  FEATURES,
  LARGE,
  prepare,
  QUARTER,
  SHAPES,
  SMALL,
  timeOf,
} from './features.js';
import { startServer } from './process.js';
import { markdownTable, printTable, under } from './report.js';
import { modernRequest, send } from './requests.js';
import { ownApps } from './wide-apps.js';

const TIMES = { [SMALL]: 100, [QUARTER]: 4, [LARGE]: 1 };
const requestFor = (method, params) =>
  modernRequest({ method, params, capabilities: CAPABILITIES });
const ratio = (value) => `${value.toFixed(1)}×`;

export async function wide() {
  const configs = [{ adapter: 'fastify' }, { adapter: 'express' }, { stdio: true }];
  const servers = await Promise.all(
    configs.map((each) => startServer({ server: 'wide', ...each })),
  );
  const [fastify, express, stdio] = servers;
  const askStdio = overStdio(stdio);
  const interfaces = {
    Fastify: (use) => timeThrough(fastify, overHttp(fastify), use),
    Express: (use) => timeThrough(express, overHttp(express), use),
    stdio: (use) => timeThrough(stdio, askStdio, use),
    'Test client': (use) => fastify.ask('testClient', { ...use, times: TIMES[use.size] }),
  };
  const ratiosOf = async (use) => {
    const bare = { Fastify: await timeBare(fastify, use), Express: await timeBare(express, use) };
    const ratios = [];
    for (const [name, time] of Object.entries(interfaces)) {
      ratios.push((await time(use)) / (bare[name] ?? bare.Fastify));
    }
    return ratios;
  };

  // Without this, the first baseline would pay for warming the servers.
  await ratiosOf({ feature: 'Prompt', shape: 'rows', size: SMALL });
  const [rows, details, growths] = [[], [], []];
  for (const feature of Object.keys(FEATURES)) {
    const small = await ratiosOf({ feature, shape: 'rows', size: SMALL });
    const large = [];
    const totals = { [LARGE]: 0, [QUARTER]: 0 };
    for (const shape of Object.keys(SHAPES)) {
      large.push(await ratiosOf({ feature, shape, size: LARGE }));
      details.push([`${feature}, ${shape}`, ...large.at(-1).map(ratio)]);
      for (const size of [LARGE, QUARTER])
        totals[size] += await interfaces['Test client']({ feature, shape, size });
    }
    growths.push(totals[LARGE] / totals[QUARTER]);
    const worst = (at) => Math.max(...large.map((ratios) => ratios[at]));
    rows.push([feature, ...small.map((each, at) => `${ratio(each)}, ${ratio(worst(at))}`)]);
  }
  await Promise.all(servers.map((server) => server.stop()));
  console.log(`\n${markdownTable(['Large', ...Object.keys(interfaces)], details)}`);
  printTable(['Small, large', ...Object.keys(interfaces)], rows);
  return [
    under('Four times the data, for the feature that grows most', Math.max(...growths), 8, '×'),
    ...(await ownApps()),
  ];
}

async function timeThrough(server, ask, use) {
  return timeOf(await prepare(ask, use), TIMES[use.size], () => server.ask('cpu'));
}

/** The bare controller gets the messages of one use, and gives the answers that were recorded. */
async function timeBare(server, use) {
  const [ask, requests, results] = [overHttp(server), [], []];
  const run = await prepare(ask, use);
  await run(async (method, params) => {
    const { headers, body } = requestFor(method, params);
    requests.push({ headers, body: { ...body, id: requests.length } });
    results.push(await ask(method, params));
    return results.at(-1);
  });
  await server.ask('record', results);
  const replay = async () => {
    for (const request of requests) await send(new URL('/bare', server.url), request);
  };
  return timeOf(replay, TIMES[use.size], () => server.ask('cpu'));
}

function overHttp({ url }) {
  return async (method, params) => succeeded(await send(url, requestFor(method, params)));
}

function overStdio({ child }) {
  const lines = createInterface(child.stdout);
  return async (method, params) => {
    child.stdin.write(`${JSON.stringify(requestFor(method, params).body)}\n`);
    return succeeded(JSON.parse((await once(lines, 'line'))[0]));
  };
}

function succeeded({ result }) {
  assert.ok(result && !result.isError, result?.content?.[0]?.text);
  return result;
}
