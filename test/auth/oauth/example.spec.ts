import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type RunningProcess, startProcess } from '../../support/process.js';
import { freePort } from '../../support/redis.js';
import { officialHost, RawHost, register } from './host.js';
import { Visitor } from './visitor.js';

async function logIn(url: URL) {
  const visitor = new Visitor();
  const send = (page, password) =>
    visitor.open(page.url, {
      method: 'POST',
      body: new URLSearchParams({ user: 'Reader ', password }),
    });
  const retry = await send(await visitor.open(url), 'wrong');
  expect(retry.text).toMatch(/password is wrong.*value="Reader "/s);
  const lost = await visitor.open(new URL('/login', url));
  expect(lost).toMatchObject({ status: 400, text: expect.stringContaining('your host') });
  const consent = await send(retry, 'demo');
  expect(consent.text).toMatch(/Signed in as .*Reader.*Use another account.*See orders/s);
  return (await visitor.fetch(...visitor.form(consent))).next!.searchParams;
}

it('signs the official client in to the example, for longer than a process that is killed', async () => {
  const [PORT, STORE] = [`${await freePort()}`, await mkdtemp(join(tmpdir(), 'oauth-'))];
  const env = { PORT, STORE, RESOURCE: `http://127.0.0.1:${PORT}/mcp` };
  const host = officialHost(env.RESOURCE, logIn);
  let example = await startProcess('src/login/main.ts', env);
  try {
    const orders = await host.call('find_orders', true, { customer: 'e' });
    expect(orders).toContain('"status":');
    await example.stop('SIGKILL');
    example = await startProcess('src/login/main.ts', env);
    host.kept.tokens.access_token = 'lapsed';
    expect(await host.call('find_orders', false, { customer: 'e' })).toBe(orders);
  } finally {
    await example.stop();
    await rm(STORE, { recursive: true });
  }
}, 120_000);

it('redeems a code once, and ends a revoked token, in two processes on one folder', async () => {
  const [PORT, STORE] = [`${await freePort()}`, await mkdtemp(join(tmpdir(), 'oauth-'))];
  const env = { PORT, STORE, RESOURCE: `http://127.0.0.1:${PORT}/mcp` };
  const ports = [PORT, `${await freePort()}`];
  const processes: RunningProcess[] = [];
  try {
    for (const PORT of ports)
      processes.push(await startProcess('src/login/main.ts', { ...env, PORT }));
    const sites = ports
      .map((port) => `http://127.0.0.1:${port}`)
      .map((origin) => ({ origin, url: `${origin}/mcp` }));
    const { client_id } = await register(sites[0]!, {});
    const hosts = sites.map((site) => new RawHost(site, client_id));
    const newCode = async () => (await logIn(new URL(hosts[0]!.authorizeUrl()))).get('code')!;
    for (const code of await Promise.all(Array.from({ length: 20 }, newCode))) {
      const answers = await Promise.all(hosts.map((host) => host.redeem(code)));
      expect(answers).toContainEqual(expect.objectContaining({ error: 'invalid_grant' }));
    }
    const tokens = await hosts[1]!.redeem(await newCode());
    expect((await hosts[1]!.call(tokens, 'find_orders')).status).toBe(200);
    await hosts[0]!.post('revoke', { token: tokens.access_token });
    expect((await hosts[1]!.call(tokens, 'find_orders')).status).toBe(401);
  } finally {
    await Promise.all(processes.map((each) => each.stop()));
    await rm(STORE, { recursive: true });
  }
}, 120_000);
