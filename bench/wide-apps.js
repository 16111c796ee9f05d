// The features of the part "wide" that need an app of their own: tokens, routes and the contract.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { exportJWK, generateKeyPair, jwtVerify, SignJWT } from 'jose';
import { timeOf } from './features.js';
import { startServer } from './process.js';
import { under } from './report.js';
import { modernRequest, send, WORKLOADS } from './requests.js';
import { indexes } from './tool.js';

const pathOf = (file) => fileURLToPath(new URL(file, import.meta.url));

export async function ownApps() {
  return [...(await tokens()), await routes(), await contract()];
}

/** Each call has a token that the server has not seen. */
async function tokens() {
  const { publicKey, privateKey } = await generateKeyPair('ES256');
  const keys = JSON.stringify({ keys: [await exportJWK(publicKey)] });
  const provider = createServer((_request, response) => response.end(keys));
  await once(provider.listen(0, '127.0.0.1'), 'listening');
  const issuer = `http://127.0.0.1:${provider.address().port}`;
  const server = await startServer({ server: 'ours', adapter: 'fastify', tools: 1, issuer });
  const workload = WORKLOADS.call({ tools: 1 });
  const call = async (token) => {
    const request = modernRequest(workload, { authorization: `Bearer ${token}` });
    workload.check((await send(server.url, request)).result);
  };
  const results = [];
  for (const count of [1, 400]) {
    const scope = ['orders:read', ...indexes(count - 1).map((at) => `kind${at}:read`)].join(' ');
    const claims = { iss: issuer, aud: 'https://bench.example/mcp', scope };
    const sign = (at) =>
      new SignJWT({ ...claims, sub: `user ${at}` })
        .setProtectedHeader({ alg: 'ES256' })
        .setExpirationTime('1h')
        .sign(privateKey);
    const [known, ...unseen] = await Promise.all(indexes(1001).map(sign));
    const cpu = () => server.ask('cpu');
    const first = await timeOf(() => call(unseen.pop()), 250, cpu);
    const again = await timeOf(() => call(known), 250, cpu);
    const jose = await timeOf(() => jwtVerify(known, publicKey), 250);
    const measure = `A call with a new JWT of ${count} scope${count > 1 ? 's' : ''}, against a known one plus jose's check`;
    results.push(under(measure, first / (again + jose), 2, '×'));
  }
  await server.stop();
  provider.close();
  return results;
}

async function routes() {
  const times = [];
  for (const count of [250, 1000]) {
    const server = await startServer({ server: 'large-api', as: 'routeTools', count });
    times.push(server.bootMs);
    await server.stop();
  }
  return under('Boot with 1,000 routes as tools, against 250', times[1] / times[0], 4, '×');
}

async function contract() {
  const folder = await mkdtemp(join(tmpdir(), 'bench-contract-'));
  const [app, file] = [pathOf('servers/contract.js'), join(folder, 'mcp.json')];
  const timeNode = async (...args) => {
    const began = performance.now();
    await promisify(execFile)(process.execPath, args);
    return performance.now() - began;
  };
  const command = pathOf('../dist/esm/tooling/cli/bin.js');
  await timeNode(command, 'describe', app, '--out', file);
  const check = await timeNode(command, 'check', app, file);
  await rm(folder, { recursive: true });
  const measure = "The command's check of 1,000 Zod tools, against importing their module";
  return under(measure, check / (await timeNode(app)), 2, '×');
}
