// Requests a second. Each part gives its targets, with what was measured.
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { atLeast } from './report.js';
import { listen } from './servers/node.js';
import { race } from './throughput.js';

const DEFAULTS = { server: 'ours', adapter: 'fastify', era: 'modern', workload: 'call', tools: 50 };
const PEERS = {
  tmcp: { server: 'tmcp' },
  '@rekog/mcp-nest, Fastify': { server: 'rekog' },
  'official SDK': { server: 'sdk' },
};

/** Every contender gets the defaults and `shared`. */
function contenders(shared, configs) {
  const entries = Object.entries(configs).map(([name, config]) => [
    name,
    { ...DEFAULTS, ...shared, ...config },
  ]);
  return Object.fromEntries(entries);
}

export async function calls(era) {
  const ratio = await race(
    `Call, ${era}`,
    contenders(
      { era },
      {
        'bare controller, Fastify': { server: 'bare' },
        'ours, Fastify': {},
        'bare controller, Express': { server: 'bare', adapter: 'express' },
        'ours, Express': { adapter: 'express' },
        ...PEERS,
      },
    ),
  );
  return [
    atLeast(
      `Call, ${era}, Fastify, against the bare controller`,
      ratio('ours, Fastify', 'bare controller, Fastify'),
      0.9,
    ),
    atLeast(
      `Call, ${era}, Express, against the bare controller`,
      ratio('ours, Express', 'bare controller, Express'),
      0.9,
    ),
    atLeast(
      `Call, ${era}, Fastify, against the fastest peer`,
      ratio('ours, Fastify', ...Object.keys(PEERS)),
      3,
    ),
  ];
}

export async function lists() {
  const cached = 'tmcp, schemas cached';
  const configs = {
    'ours, Fastify': {},
    ...PEERS,
    [cached]: { server: 'tmcp', cachesSchemas: true },
  };
  const ratio = await race('List of 50', contenders({ workload: 'list' }, configs));
  return [
    atLeast(
      'List, against the fastest peer as it ships',
      ratio('ours, Fastify', ...Object.keys(PEERS)),
      15,
    ),
    atLeast('List, against tmcp with schemas cached', ratio('ours, Fastify', cached), 1),
  ];
}

export async function entities({ output }) {
  const title = output ? 'Entities with output' : 'Entities';
  const bare = 'bare controller, Fastify';
  const configs = {
    [bare]: { server: 'shop', handler: 'bare', era: 'rest', output: undefined },
    'ours, Fastify': { server: 'shop', handler: 'provider' },
    ...PEERS,
  };
  const ratio = await race(title, contenders({ workload: 'orders', tools: 0, output }, configs));
  return [
    atLeast(
      `${title}, against the bare controller`,
      ratio('ours, Fastify', bare),
      output ? 0.7 : 0.9,
    ),
    atLeast(`${title}, against the fastest peer`, ratio('ours, Fastify', ...Object.keys(PEERS)), 2),
  ];
}

export async function graphql() {
  const configs = {};
  for (const driver of ['Apollo', 'Mercurius']) {
    configs[`${driver}, POST`] = { driver, era: 'rest' };
    configs[`${driver}, tool`] = { driver };
  }
  const shared = { server: 'graphql', workload: 'books' };
  const ratio = await race('A resolver, on Fastify', contenders(shared, configs));
  return ['Apollo', 'Mercurius'].map((driver) =>
    atLeast(
      `A resolver's tool with 100 rows on ${driver}, against a POST of its operation`,
      ratio(`${driver}, tool`, `${driver}, POST`),
      0.85,
    ),
  );
}

export async function routes() {
  const real = { handler: 'route', workload: 'orders' };
  const trivial = { handler: 'trivialRoute', workload: 'one' };
  const configs = {
    'entities, REST': { ...real, era: 'rest' },
    'entities, tool': real,
    'trivial, REST': { ...trivial, era: 'rest' },
    'trivial, REST beside its tool': { ...trivial, era: 'rest', hasModule: true },
    'trivial, tool': trivial,
  };
  const ratio = await race('A route, on Fastify', contenders({ server: 'shop' }, configs));
  return [
    atLeast(
      "Entities by a route's tool, against REST",
      ratio('entities, tool', 'entities, REST'),
      0.9,
    ),
    atLeast("A trivial route's tool, against REST", ratio('trivial, tool', 'trivial, REST'), 0.35),
    atLeast(
      'A trivial route over REST, against an app without the module',
      ratio('trivial, REST beside its tool', 'trivial, REST'),
      0.98,
    ),
  ];
}

export async function checks() {
  const { privateKey, publicKey } = await generateKeyPair('RS256');
  const keys = JSON.stringify({ keys: [await exportJWK(publicKey)] });
  const keyServer = await listen((_request, response) => response.end(keys));
  const issuer = `http://127.0.0.1:${keyServer.address().port}`;
  const token = await new SignJWT({
    scope: 'orders:read',
    iss: issuer,
    sub: 'bench',
    aud: 'https://bench.example/mcp',
  })
    .setProtectedHeader({ alg: 'RS256' })
    .setExpirationTime('1h')
    .sign(privateKey);
  const configs = {
    'Zod, open': {},
    'DTO, among 500': { dtos: 500 },
    'Zod, a global guard': { guarded: true },
    'Zod, JWT and scope': { issuer, headers: { authorization: `Bearer ${token}` } },
    'Zod, own token and scope': { ownLogin: true },
  };
  const ratio = await race('Call, ours on Fastify', contenders({}, configs)).finally(() =>
    keyServer.close(),
  );
  return [
    atLeast('Call with a DTO among 500, against Zod', ratio('DTO, among 500', 'Zod, open'), 0.8),
    atLeast(
      'Call with a known JWT and a scope, against an open one',
      ratio('Zod, JWT and scope', 'Zod, open'),
      0.8,
    ),
    atLeast(
      "Call with a token of the app's own and a scope, against an open one",
      ratio('Zod, own token and scope', 'Zod, open'),
      0.8,
    ),
  ];
}

export async function scale() {
  const configs = {
    'call, 1 tool': { tools: 1 },
    'call, 10,000 tools': { tools: 10_000 },
    'read, 1 template': { workload: 'read', tools: 0, templates: 1 },
    'read, 1,000 templates': { workload: 'read', tools: 0, templates: 1000 },
  };
  const ratio = await race('Ours on Fastify', contenders({}, configs));
  return [
    atLeast(
      'Call with 10,000 tools, against one',
      ratio('call, 10,000 tools', 'call, 1 tool'),
      0.9,
    ),
    atLeast(
      'Read with 1,000 templates, against one',
      ratio('read, 1,000 templates', 'read, 1 template'),
      0.9,
    ),
  ];
}
