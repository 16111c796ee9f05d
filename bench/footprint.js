// Boot time and memory. Each part gives its targets, with what was measured.
import assert from 'node:assert/strict';
import { on, once } from 'node:events';
import { Agent } from 'node:http';
import { startServer } from './process.js';
import { median, printTable, under } from './report.js';
import { legacyRequest, modernRequest, open, send } from './requests.js';
import { indexes } from './tool.js';

const OURS = { server: 'ours', adapter: 'fastify' };
const BOOTS = 3;
const URI = 'shop://kind0/42';

/** From `forRoot` to listening. Every tool has a schema of its own. */
export async function boot() {
  const rows = [];
  const targets = [];
  for (const input of ['Zod', 'DTO']) {
    const times = [[], [], []];
    for (let turn = 0; turn < BOOTS; turn++) {
      for (const [index, tools] of [0, 1000, 10_000].entries()) {
        const server = await startServer({ ...OURS, tools, dtos: input === 'DTO' ? tools : 0 });
        times[index].push(server.bootMs);
        await server.stop();
      }
    }
    const [empty, some, many] = times.map(median);
    rows.push([input, ...[empty, some, many].map(Math.round)]);
    targets.push(
      under(`Boot time that 1,000 ${input} tools add`, (some - empty) / 1000, 0.5, ' s'),
      under(
        `Boot time that 10,000 ${input} tools add, against that`,
        (many - empty) / (some - empty),
        12,
        '×',
      ),
    );
  }
  printTable(['Boot, ms', 'no tool', '1,000 tools', '10,000 tools'], rows);
  return targets;
}

/** Each session makes the handshake and one request, and is never ended. */
export async function sessions() {
  const server = await startServer({ ...OURS, tools: 1 });
  const heapAfter = async (count) => {
    let left = count;
    const client = async () => {
      while (left-- > 0) {
        const ping = await legacyRequest(server.url, { method: 'ping', params: {} });
        assert.ok(ping.headers['mcp-session-id']);
        assert.deepEqual((await send(server.url, ping)).result, {});
      }
    };
    await Promise.all(indexes(16).map(client));
    return (await server.ask('memory')).heapUsed;
  };
  const warm = await heapAfter(10_000);
  const growth = (await heapAfter(50_000)) - warm;
  await server.stop();
  // The smallest object takes 16 bytes, so less than that is none.
  return [under('Heap for an idle legacy session, over 50,000', growth / 50_000, 16, ' B')];
}

/** Skips heartbeats. */
async function nextNotice(response) {
  for await (const [chunk] of on(response, 'data')) {
    if (String(chunk).includes('resources/updated')) return;
    assert.match(String(chunk), /^:/);
  }
}

export async function streams() {
  const server = await startServer({ ...OURS, templates: 1, listens: true });
  const request = modernRequest({
    method: 'subscriptions/listen',
    params: { notifications: { resourceSubscriptions: [URI] } },
  });
  const agent = new Agent();
  const responses = [];
  const growTo = async (count) => {
    while (responses.length < count) {
      const response = await open(server.url, request, agent);
      await once(response, 'data');
      responses.push(response);
    }
  };
  const notice = async () => {
    const heard = Promise.all(responses.map(nextNotice));
    const cost = await server.ask('notify', URI);
    await heard;
    return cost;
  };
  const noticeCost = async () => {
    const costs = [];
    for (let turn = 0; turn < 9; turn++) costs.push(await notice());
    return {
      ms: median(costs.map(({ ms }) => ms)),
      serialized: Math.max(...costs.map((cost) => cost.serialized)),
    };
  };

  const before = await server.ask('memory');
  await growTo(5000);
  const after = await server.ask('memory');
  const many = await noticeCost();
  for (const response of responses.splice(1000)) response.on('error', () => {}).destroy();
  const few = await noticeCost();
  for (const response of responses) response.on('error', () => {}).destroy();
  await server.stop();

  printTable(
    ['One notice', 'ms', 'times serialized'],
    [
      ['1,000 listeners', few.ms.toFixed(1), few.serialized],
      ['5,000 listeners', many.ms.toFixed(1), many.serialized],
    ],
  );
  return [
    under(
      'RSS for an open listen stream, over 5,000',
      (after.rss - before.rss) / 5000 / 1024,
      20,
      ' KiB',
    ),
    {
      measure: 'One notice to 5,000 listeners is serialized',
      target: 'once',
      measured: `${many.serialized}×`,
      met: many.serialized === 1,
    },
    under('Its time a listener, against that for 1,000', many.ms / 5 / few.ms, 1.5, '×'),
  ];
}
