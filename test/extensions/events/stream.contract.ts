import { eventually } from '../../support/eventually.js';
import { http } from '../../support/wire.js';
import { broken, judged, revoked } from './orders.fixture.js';
import { idsOf, name, type Shop } from './shop.js';

const tagged = (id) => ({ _meta: { 'io.modelcontextprotocol/subscriptionId': id } });
const signal = (type: string, params = {}) => ({ method: `notifications/events/${type}`, params });

export function streamContract(shop: Shop) {
  it('confirms, then sends the events that the method agrees to, each with a cursor to resume from', async () => {
    const ann = shop.caller();
    const stream = await ann.stream({ arguments: { customer: 'Ann' } }, 'mine');
    expect(await stream.next()).toMatchObject(
      signal('active', { truncated: false, heartbeatMs: 30_000, ...tagged('mine') }),
    );
    await ann.ship('elsewhere', 'Ann', { to: { tenant: 'other' } });
    await ann.ship('unwanted', 'Bob');
    await ann.ship('1');
    const event = await stream.next();
    expect(event).toMatchObject(
      signal('event', { data: { id: '1', customer: 'Ann' }, ...tagged('mine') }),
    );
    stream.drop();

    await ann.ship('2');
    const resumed = await ann.stream({ cursor: event.params.cursor });
    expect((await resumed.next()).params.truncated).toBe(false);
    expect((await resumed.next()).params.data.id).toBe('2');
    resumed.drop();
  });

  it('says first that a stale cursor is truncated', async () => {
    const stream = await shop.caller().stream({ cursor: 'v1.1', heartbeatMs: 1e9 });
    expect(await stream.next()).toMatchObject(
      signal('active', { truncated: true, heartbeatMs: 60_000 }),
    );
    stream.drop();
  });

  it('sends heartbeats whose cursor has passed what was withheld', async () => {
    const ann = shop.caller();
    const stream = await ann.stream({ arguments: { customer: 'Ann' }, heartbeatMs: 1 });
    expect((await stream.next()).params.heartbeatMs).toBe(1000);
    await ann.ship('unwanted', 'Bob');
    await eventually(async () => {
      const beat = await stream.next();
      expect(beat).toMatchObject(signal('heartbeat'));
      expect((await ann.poll({ cursor: beat.params.cursor })).events).toEqual([]);
    });
    stream.drop();
  });

  it('replays a backlog far over limits.unsentBytes, in order', async () => {
    const ann = shop.caller();
    const { cursor } = await ann.poll();
    const ids = Array.from({ length: 30 }, (_, index) => String(index));
    for (const id of ids) await ann.ship(id, 'x'.repeat(200_000));
    const stream = await ann.stream({ cursor });
    await stream.next();
    const events = [];
    while (events.length < ids.length) events.push((await stream.next()).params);
    expect(idsOf(events)).toEqual(ids);
    stream.drop();
  });

  it('replays a large backlog to each stream of a batch, although they share one response', async () => {
    const ann = shop.caller({ era: 'legacy' });
    const { cursor } = await ann.poll();
    const ids = ['1', '2', '3'];
    for (const id of ids) await ann.ship(id, 'x'.repeat(100_000));
    const requests = [1, 2].map(() => ann.wire.build('events/stream', { name, cursor }));
    const body = requests.map((request) => request.body);
    const stream = await http(shop.app.url, { headers: ann.wire.headers, body });
    const events = [];
    while (events.length < 2 * ids.length) {
      const { method, params } = await stream.next();
      if (method === 'notifications/events/event') events.push(params);
    }
    for (const id of ids) expect(idsOf(events).filter((each) => each === id)).toHaveLength(2);
    stream.drop();
  });

  it('reports a failure of the method, stays open and loses nothing', async () => {
    const ann = shop.caller();
    const stream = await ann.stream();
    await stream.next();
    broken.add(ann.subject);
    await ann.ship('1');
    expect(await stream.next()).toMatchObject(signal('error', { error: { code: -32603 } }));
    broken.delete(ann.subject);
    await ann.ship('2');
    expect(idsOf([(await stream.next()).params, (await stream.next()).params])).toEqual(['1', '2']);
    stream.drop();
  });

  it.each([
    ['is disconnected', ({ subject }) => shop.app.server.disconnect({ subject })],
    ['gets a 403 from the method', (ann) => (revoked.add(ann.subject), ann.ship('1'))],
  ])('is terminated, and ends with a result, when its caller %s', async (_cause, revoke: any) => {
    const ann = shop.caller();
    const stream = await ann.stream({}, 'mine');
    await stream.next();
    await revoke(ann);
    expect(await stream.messages()).toMatchObject([
      signal('terminated', { error: { code: -32024 }, ...tagged('mine') }),
      { id: 'mine', result: { resultType: 'complete', ...tagged('mine') } },
    ]);
  });

  it('ends with only a result when its token expires, so that the client comes back', async () => {
    const stream = await shop.caller({ expiresAt: new Date(Date.now() + 1500) }).stream();
    expect(await stream.messages()).toMatchObject([signal('active'), { result: {} }]);
  });

  it('stops asking the method once the client has gone', async () => {
    const ann = shop.caller();
    const stream = await ann.stream();
    await stream.next();
    stream.drop();
    await eventually(async () => {
      judged.length = 0;
      await ann.ship('1');
      await ann.poll();
      expect(judged.filter((run) => run.startsWith(ann.subject))).toEqual([]);
    });
  });
}
