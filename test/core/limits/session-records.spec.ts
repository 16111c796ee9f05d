import type { McpLimits } from 'nest-mcp-server';
import { type RunningApp, startApp } from '../../support/app.js';
import type { Wire } from '../../support/wire.js';
import { MIB } from './fixture-process.js';
import { Workload } from './fixture.js';
import { connectAs, TENANT_OPTIONS } from './tenants.fixture.js';

const HOUR = 3_600_000;
const uri = 'notes://1';
const setLevel = (wire: Wire) => wire.request('logging/setLevel', { level: 'info' });
const subscribe = (wire: Wire) => wire.request('resources/subscribe', { uri });

describe('what legacy sessions store', () => {
  let running: RunningApp;
  const start = async (limits: Partial<McpLimits>) => {
    running = await startApp({ options: { ...TENANT_OPTIONS, limits }, providers: [Workload] });
  };
  const session = (token: string) => connectAs(running.url, 'legacy', token);
  const passTime = (ms: number) => jest.spyOn(Date, 'now').mockReturnValue(Date.now() + ms);
  afterEach(async () => {
    jest.restoreAllMocks();
    await running.close();
  });

  it.each([
    ['a log level', setLevel, 429],
    ['subscriptions', subscribe, 429],
    ['their end', (wire: Wire) => wire.delete(), 405],
  ])('has a tenth for a caller and half for a tenant, for %s', async (_kind, store, refused) => {
    await start({ sessionRecords: 10 });
    const statuses: number[] = [];
    for (const token of ['t/a', 't/a', 't/b', 't/c', 't/d', 't/e', 't/f', 'other/a']) {
      statuses.push((await store(await session(token))).status);
    }
    expect(statuses).toEqual([200, refused, 200, 200, 200, 200, refused, 200]);
  });

  it('frees the place of a session that has no subscription left', async () => {
    await start({ sessionRecords: 1 });
    const [first, second] = [await session('t/a'), await session('u/b')];
    await subscribe(first);
    expect((await subscribe(second)).status).toBe(503);
    await first.request('resources/unsubscribe', { uri });
    expect((await subscribe(second)).status).toBe(200);
  });

  it('expires once a session is idle, and not while it is in use', async () => {
    await start({ sessionRecords: 2 });
    const [busy, idle] = [await session('t/a'), await session('u/b')];
    const logsOf = async (wire: Wire) =>
      (await wire.call('chatter', { kind: 'log', count: 1, wait: false })).messages.length - 1;
    await Promise.all([busy, idle].map(setLevel));
    expect((await setLevel(await session('v/c'))).status).toBe(503);
    for (let day = 0; day < 3; day++) {
      passTime(23 * HOUR);
      expect(await logsOf(busy)).toBe(1);
    }
    expect(await logsOf(idle)).toBe(0);
    expect((await setLevel(await session('v/c'))).status).toBe(200);
    expect((await setLevel(await session('w/d'))).status).toBe(503);
  });

  it("counts the bytes of a caller's subscriptions over all its sessions", async () => {
    await start({ heldBytes: 2 * MIB });
    const params = { uri: `notes://${'x'.repeat(60_000)}` };
    const long = (wire: Wire) => wire.request('resources/subscribe', params);
    const [a, b, c] = [await session('/a'), await session('/a'), await session('/a')];
    expect([(await long(a)).status, (await long(b)).status]).toEqual([200, 200]);
    expect(await long(c)).toMatchObject({ status: 429, error: { message: /heldBytes/ } });
    expect((await long(await session('/other'))).status).toBe(200);
    await a.delete();
    expect((await long(c)).status).toBe(200);
  });
});
