import { bullmqEvents } from 'nest-mcp-server/bullmq';
import { ClientRequest } from 'node:http';
import type { RunningApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { PATIENT } from '../../support/redis.js';
import { meter } from '../tasks/shares.contract.js';
import { idsOf, type Shop, useShop } from './shop.js';

const MIB = 1024 * 1024;
const LARGE = 'x'.repeat(250_000);
const times = <T>(length: number, make: (n: number) => T) =>
  Array.from({ length }, (_, n) => make(n));

function useApps(shop: Shop) {
  const apps: RunningApp[] = [];
  afterEach(() => Promise.all(apps.splice(0).map((app) => app.close())));
  return async (options: object) => (apps.push(await shop.start(options)), apps.at(-1)!);
}

function roomContract(shop: Shop, start: ReturnType<typeof useApps>) {
  it("large deliveries wait for room in their caller's share, and all arrive", async () => {
    const { telemetry, usage } = meter();
    const app = await start({ name: 'room', telemetry, limits: { heldBytes: 6 * MIB } });
    const ann = shop.caller({ app });
    for (let n = 0; n < 8; n++) await ann.subscribe({ arguments: { n } });
    const held: Promise<number | undefined>[] = [];
    shop.receiver.behave(ann.path, () => void held.push(usage('heldBytes')));
    for (const id of ['1', '2']) await ann.ship(id, LARGE);
    expect(
      idsOf(await ann.received(16))
        .toSorted((a, b) => a - b)
        .join(''),
    ).toBe('1111111122222222');
    for (const bytes of await Promise.all(held)) expect(bytes).toBeLessThanOrEqual(2 * MIB);
    await eventually(async () => expect(await usage('heldBytes')).toBe(0));
  });

  it('the deliveries of one event share one body', async () => {
    const ann = shop.caller();
    for (let n = 0; n < 4; n++) await ann.subscribe({ arguments: { n } });
    const write = jest.spyOn(ClientRequest.prototype, 'write');
    await ann.ship('1', LARGE);
    await ann.received(4);
    const bodies = write.mock.calls.map(([part]) => part).filter((p) => p.length > LARGE.length);
    write.mockRestore();
    expect([bodies.length, new Set(bodies).size]).toEqual([4, 1]);
  });

  it("a tenant's many users drop no event of another tenant", async () => {
    const app = await start({ name: 'crowd', limits: { heldBytes: 48 * MIB } });
    const quiet = shop.caller({ app });
    const { cursor } = await quiet.poll();
    for (let n = 0; n < 10; n++) await quiet.ship(`${n}`, 'x'.repeat(50_000));
    const users = times(5, () => shop.caller({ app, tenant: 'busy' }));
    for (const { subject, tenant, ship } of users) {
      for (let n = 0; n < 16; n++) await ship(`${n}`, LARGE, { to: { subject, tenant } });
    }
    const page = await quiet.poll({ cursor });
    expect([idsOf(page.events).join(''), page.truncated]).toEqual(['0123456789', false]);
    expect((await users[0]!.poll({ cursor })).truncated).toBe(true);
  });
}

describe('crowding in one process', () => {
  const shop = useShop('in process');
  const start = useApps(shop);
  roomContract(shop, start);
});

describeWith('redis-server', 'crowding in Redis', () => {
  const shop = useShop('Redis');
  const start = useApps(shop);
  roomContract(shop, start);

  it('a full log keeps the newest events, and tells a reader only of what it has lost', async () => {
    const app = await start({ name: 'full', limits: { heldBytes: 8 * MIB } });
    const ann = shop.caller({ app });
    const cursors = [];
    for (let n = 0; n < 20; n++) {
      cursors.push((await ann.poll()).cursor);
      await ann.ship(`${n}`, LARGE);
    }
    const [stream] = await shop.redis.client.keys('mcp:event-log:full:v1.' + '?'.repeat(22));
    expect(await shop.redis.client.xlen(stream!)).toBe(8);
    const pages = [
      await ann.poll({ cursor: cursors[11] }),
      await ann.poll({ cursor: cursors[12] }),
    ];
    expect(pages.map(({ events, truncated }) => [idsOf(events)[0], truncated])).toEqual([
      ['12', true],
      ['12', false],
    ]);
    for (const key of await shop.redis.client.keys('mcp:event-[lq]*:full:v1*'))
      expect(await shop.redis.client.pttl(key)).toBeGreaterThan(0);
  });

  it('events that have expired no longer count against the log', async () => {
    const app = await start({ name: 'aged', events: { retainMs: 1000 } });
    const [ann, bob] = [shop.caller({ app }), shop.caller({ app })];
    await ann.ship('1', LARGE);
    await eventually(async () => {
      await bob.ship('2');
      expect(await shop.redis.client.zcard('mcp:event-quota:aged:v1.sizes')).toBe(1);
    });
    expect(Number(await shop.redis.client.get('mcp:event-quota:aged:v1.total'))).toBeLessThan(
      LARGE.length,
    );
  });

  it('a poll of a long backlog reads only its page, and 30 at once are served', async () => {
    const ann = shop.caller();
    const { cursor } = await ann.poll();
    for (let n = 0; n < 110; n++) await ann.ship(`${n}`, LARGE);
    const sent = async () =>
      Number(/net_output_bytes:(\d+)/.exec(await shop.redis.client.info('stats'))![1]);
    const before = await sent();
    const page = await ann.poll({ cursor });
    expect([idsOf(page.events), page.hasMore]).toEqual([['0', '1', '2', '3'], true]);
    expect((await sent()) - before).toBeLessThan(1.1 * MIB);
    const pages = await Promise.all(times(30, () => ann.poll({ cursor })));
    expect(pages.map(({ events }) => events.length)).toEqual(times(30, () => 4));
  });

  it("a tenant's slow receivers take half of the slots, and another tenant's delivery goes by", async () => {
    const runner = bullmqEvents({ connection: shop.redis.url, concurrency: 8, ...PATIENT });
    const app = await start({ name: 'slow', events: { runner } });
    const [quiet, slow] = [
      shop.caller({ app }),
      times(12, () => shop.caller({ app, tenant: 'slow' })),
    ];
    for (const each of [quiet, ...slow]) await each.subscribe();
    const held = shop.receiver.hold(slow.map(({ path }) => path));
    await slow[0]!.ship('1');
    await held.until(4);
    await quiet.ship('2');
    await quiet.received(1);
    expect(held.most).toBe(4);
    held.release();
    await Promise.all(slow.map((each) => each.received(1)));
  });

  it('the messages that end their subscriptions take no more than that half either', async () => {
    const runner = bullmqEvents({ connection: shop.redis.url, concurrency: 8, ...PATIENT });
    const app = await start({ name: 'ending', events: { runner } });
    const [quiet, slow] = [shop.caller({ app }), shop.caller({ app })];
    await quiet.subscribe();
    for (let n = 0; n < 9; n++) await slow.subscribe({ arguments: { n } });
    const held = shop.receiver.hold([slow.path]);
    await app.server.disconnect({ subject: slow.subject, tenant: slow.tenant });
    await held.until(4);
    await quiet.ship('1');
    await quiet.received(1);
    expect(held.most).toBe(4);
    held.release();
    const types = (await slow.received(9)).map(({ body }) => body.type);
    expect(types).toEqual(times(9, () => 'terminated'));
  });
});
