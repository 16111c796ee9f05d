// What a token of the app's own OAuth server costs, and what its store holds, as grants pile up.
// Requests are handed straight to the server, so the figures leave out HTTP and the store's own time.
import { NestFactory } from '@nestjs/core';
import { createHash } from 'node:crypto';
import { McpOAuth, oauthServer } from '../dist/esm/auth/oauth/index.js';
import { McpModule } from '../dist/esm/index.js';
import { median, under } from './report.js';

const START = Symbol.for('nest-mcp-server:authorization-server');
const CLIENT = { client_id: 'bench', redirect_uri: 'http://127.0.0.1/callback' };
const VERIFIER = 'v'.repeat(43);
const AUTHORIZE = new URLSearchParams({
  ...CLIENT,
  response_type: 'code',
  code_challenge: createHash('sha256').update(VERIFIER).digest('base64url'),
  code_challenge_method: 'S256',
});
const [FEW, MANY] = [1000, 100_000];
/** Codes and logins expire sooner, and their number doesn't depend on that of the grants. */
const LASTING_MS = 2 * 86_400_000;

export async function grants() {
  const server = await startSignIn();
  const tokens = [];
  const fill = async (count) => {
    while (tokens.length < count) tokens.push(await server.logIn(`user-${tokens.length}`));
    return { bytes: server.lastingBytes(), ...(await costs(server, tokens)) };
  };
  const [few, many] = [await fill(FEW), await fill(MANY)];
  // A grant remembers the last 16 tokens that were used, at most.
  const refresh = async (times) => {
    for (let done = 0; done < times; done++) tokens[0] = await server.refresh(tokens[0]);
    return server.lastingBytes();
  };
  const [before, after] = [await refresh(100), await refresh(800)];
  await server.close();
  return [
    under('CPU time of a refresh, among 100,000 grants', many.refreshMs, 1, ' ms'),
    under('That time, against among 1,000', many.refreshMs / few.refreshMs, 1.5, '×'),
    under('CPU time to verify a token that is not cached', many.verifyMs, 0.5, ' ms'),
    under('The store with 100,000 grants, one for each user', many.bytes / 2 ** 20, 100, ' MiB'),
    under('What each further refresh adds to it', (after - before) / 800, 1, ' B'),
  ];
}

async function costs(server, tokens) {
  const cpuMsOfEach = async (action) => {
    const began = process.cpuUsage();
    for (let at = 0; at < FEW; at++) await action((at * tokens.length) / FEW);
    const { user, system } = process.cpuUsage(began);
    return (user + system) / 1000 / FEW;
  };
  const [refreshes, checks] = [[], []];
  for (let turn = 0; turn < 7; turn++) {
    refreshes.push(
      await cpuMsOfEach(async (at) => (tokens[at] = await server.refresh(tokens[at]))),
    );
    checks.push(await cpuMsOfEach((at) => server.verify(tokens[at])));
  }
  return { refreshMs: median(refreshes), verifyMs: median(checks) };
}

async function startSignIn() {
  const stored = new Map();
  const set = async (key, value, ttlMs) => void stored.set(key, { value, ttlMs });
  const store = {
    get: async (key) => stored.get(key)?.value,
    set,
    swap: async (key, old, ...rest) => stored.get(key)?.value === old && !(await set(key, ...rest)),
    delete: async (key) => void stored.delete(key),
  };
  const auth = oauthServer({
    resource: 'https://bench.example/mcp',
    login: '/login',
    scopes: ['orders:read'],
    findUser: (id) => ({ user: { id } }),
    clients: { known: [{ clientId: CLIENT.client_id, redirectUris: [CLIENT.redirect_uri] }] },
    store,
  });
  let routes;
  const options = {
    name: 'bench',
    version: '1.0.0',
    secret: 'the secret of the benchmark, which guards nothing',
    auth: { ...auth, [START]: async (runtime) => (routes = await auth[START](runtime)) },
  };
  const root = { module: class {}, imports: [McpModule.forRoot(options)] };
  const app = await NestFactory.createApplicationContext(root, { logger: ['error'] });

  const headers = {
    'content-type': 'application/x-www-form-urlencoded',
    cookie: `__Host-mcp-login=${'c'.repeat(22)}`,
  };
  const send = (url, body) =>
    new Promise((resolve, reject) => {
      const request = { method: body ? 'POST' : 'GET', url, headers, body, readableEnded: true };
      const response = {
        writeHead: (status, { Location }) => Object.assign(response, { status, Location }),
        end: (text) =>
          response.status < 400 ? resolve(text ?? response.Location) : reject(new Error(text)),
      };
      routes.serve(request, response, new URL(url, auth.resource).pathname);
    });
  const token = async (form) => JSON.parse(await send('/oauth/token', { ...CLIENT, ...form }));
  const param = (url, name) => new URL(url).searchParams.get(name);
  return {
    async logIn(user) {
      const login = await send(`/oauth/authorize?${AUTHORIZE.toString()}`);
      const page = await send(await app.get(McpOAuth).signIn(param(login, 'request'), user));
      const fields = [...page.matchAll(/"hidden" name="(\w+)" value="(.*?)"/g)];
      const form = Object.fromEntries(fields.map((field) => field.slice(1)));
      const code = param(await send('/oauth/consent', { ...form, decision: 'allow' }), 'code');
      return token({ grant_type: 'authorization_code', code, code_verifier: VERIFIER });
    },
    refresh: ({ refresh_token }) => token({ grant_type: 'refresh_token', refresh_token }),
    async verify({ access_token }) {
      if (!(await auth.verifier(access_token))) throw new Error('A token was refused.');
    },
    lastingBytes: () =>
      [...stored].reduce(
        (sum, [key, { value, ttlMs }]) =>
          sum + (ttlMs > LASTING_MS ? key.length + value.length : 0),
        0,
      ),
    close: () => app.close(),
  };
}
