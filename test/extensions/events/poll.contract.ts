import { eventually } from '../../support/eventually.js';
import { Wire } from '../../support/wire.js';
import { banned, broken, judged, revoked } from './orders.fixture.js';
import { idsOf, name, type Shop } from './shop.js';

export function pollContract(shop: Shop) {
  it('starts from now with a null or absent cursor, and then gives each event once, in order', async () => {
    const ann = shop.caller();
    await ann.ship('before');
    const first = await ann.poll({ cursor: null, maxAgeMs: 60_000 });
    expect(first).toMatchObject({
      events: [],
      truncated: false,
      hasMore: false,
      resultType: 'complete',
    });
    expect((await ann.poll()).events).toEqual([]);

    await ann.ship('1', 'Ann', { id: 'upstream-1' });
    await ann.ship('2');
    const second = await ann.poll({ cursor: first.cursor });
    expect(second.events).toEqual([
      {
        eventId: 'upstream-1',
        name,
        timestamp: expect.any(String),
        data: { id: '1', customer: 'Ann' },
      },
      expect.objectContaining({ data: { id: '2', customer: 'Ann' } }),
    ]);
    expect(await ann.poll({ cursor: second.cursor })).toMatchObject({
      events: [],
      truncated: false,
    });
    expect((await ann.poll({ cursor: first.cursor })).events).toEqual(second.events);
  });

  it("pages through its tenant's, its own and everyone's events by maxEvents, and no others", async () => {
    const ann = shop.caller();
    const { subject, tenant } = ann;
    let { cursor } = await ann.poll();
    const audiences = {
      own: { subject, tenant },
      'another tenant': { tenant: `${tenant}-2` },
      everyone: 'everyone',
      'a colleague': { subject: 'bob', tenant },
      tenant: { tenant },
      'a namesake elsewhere': { subject, tenant: 'other' },
      'a namesake with no tenant': { subject, tenant: undefined },
      'own again': { subject, tenant },
    };
    for (const [id, to] of Object.entries(audiences)) await ann.ship(id, 'Ann', { to });
    const pages = [];
    for (let hasMore = true, events; hasMore; pages.push(idsOf(events))) {
      ({ events, cursor, hasMore } = await ann.poll({ cursor, maxEvents: 3 }));
    }
    expect(pages).toEqual([['own', 'everyone', 'tenant'], ['own again']]);
  });

  it('asks the method inside "around", as the subscriber', async () => {
    const ann = shop.caller();
    const { cursor } = await ann.poll();
    await ann.ship('1', 'Bob');
    await ann.ship('2', 'Ann');
    expect(idsOf((await ann.poll({ cursor, arguments: { customer: 'Ann' } })).events)).toEqual([
      '2',
    ]);
    expect(judged.slice(-2)).toEqual(['1', '2'].map((id) => `${ann.subject}@${ann.tenant} ${id}`));
  });

  it('moves its cursor on while nothing happens', async () => {
    const ann = shop.caller();
    const { cursor } = await ann.poll();
    await eventually(async () => expect((await ann.poll({ cursor })).cursor).not.toBe(cursor));
  });

  it('skips what is older than maxAgeMs, and says so', async () => {
    const ann = shop.caller();
    const { cursor } = await ann.poll();
    await ann.ship('1');
    expect(await ann.poll({ cursor, maxAgeMs: 60_000 })).toMatchObject({
      events: [{}],
      truncated: false,
    });
    await eventually(async () =>
      expect(await ann.poll({ cursor, maxAgeMs: 1 })).toMatchObject({
        events: [],
        truncated: true,
      }),
    );
  });

  it.each(['v1.1', 'v1.9000000000000000'])(
    'says that the cursor %s is truncated, and goes on',
    async (cursor) => {
      const ann = shop.caller();
      const reset = await ann.poll({ cursor, arguments: { customer: 'Cy' } });
      expect(reset.truncated).toBe(true);
      await ann.ship('1');
      expect(await ann.poll({ cursor: reset.cursor })).toMatchObject({
        events: [{}],
        truncated: false,
      });
    },
  );

  it('never passes an event on which the method fails, and hides the cause', async () => {
    const ann = shop.caller();
    const { cursor } = await ann.poll();
    await ann.ship('1');
    broken.add(ann.subject);
    const { error } = await ann.ask('events/poll', { cursor });
    expect(error).toEqual({ code: -32603, message: expect.stringContaining('Reference') });
    broken.delete(ann.subject);
    await ann.ship('poison');
    const page = await ann.poll({ cursor });
    expect([idsOf(page.events), page.hasMore]).toEqual([['1'], true]);
    expect((await ann.ask('events/poll', page)).error.code).toBe(-32603);
  });

  it('is Forbidden once the method throws a 403', async () => {
    const ann = shop.caller();
    const { cursor } = await ann.poll();
    await ann.ship('1');
    revoked.add(ann.subject);
    expect((await ann.ask('events/poll', { cursor })).error).toMatchObject({
      code: -32024,
      data: { reason: 'You have left the team.' },
    });
  });

  it('gives an anonymous caller only what is for everyone', async () => {
    const wire = new Wire(shop.app.url, 'modern');
    const name = 'stock.löw';
    const { cursor } = (await wire.request('events/poll', { name })).result;
    await shop.app.server.emit(name, { id: 'private' }, { to: { tenant: 'null' } });
    await shop.app.server.emit(name, { id: 'public' }, { to: 'everyone' });
    expect(idsOf((await wire.request('events/poll', { name, cursor })).result.events)).toEqual([
      'public',
    ]);
  });
}

/** What every method that names an event checks first. */
export function admissionContract(shop: Shop, method: string) {
  const ask = (caller, params = {}, headers = {}) =>
    caller.wire.request(method, { name, delivery: caller.delivery, ...params }, { headers });

  it('is NotFound for an unknown event', async () => {
    const { error } = await ask(shop.caller(), { name: 'order.lost' });
    expect(error).toMatchObject({ code: -32023, data: { kind: 'event' } });
  });

  it('is Forbidden without the scope, for a caller whom a guard refuses, and for such arguments', async () => {
    const lacking = await ask(shop.caller({ scopes: [] }));
    expect(lacking).toMatchObject({ status: 403, error: { code: -32024 } });
    expect(lacking.headers['www-authenticate']).toContain('insufficient_scope');
    const ann = shop.caller();
    expect((await ask(ann, { arguments: { customer: 'classified' } })).error.code).toBe(-32024);
    banned.add(ann.subject);
    expect((await ask(ann)).error.code).toBe(-32024);
    expect(shop.receiver.at(ann.path)).toEqual([]);
  });

  it('holds Mcp-Name and Mcp-Param headers to the body', async () => {
    const ann = shop.caller();
    const low = { name: 'stock.löw', arguments: { region: 'north' } };
    for (const sent of [
      await ask(ann, {}, { 'mcp-name': undefined }),
      await ask(ann, {}, { 'mcp-name': 'other' }),
      await ask(ann, low),
      await ask(ann, low, { 'mcp-param-region': 'south' }),
    ]) {
      expect(sent).toMatchObject({ status: 400, error: { code: -32020 } });
    }
  });

  if (method === 'events/unsubscribe') return;

  it.each([
    [{ arguments: { customer: {} } }, 'customer'],
    [{ cursor: 'historyId_1' }, '"cursor"'],
    [{ cursor: 7 }, '"cursor"'],
    [{ maxAgeMs: -1 }, '"maxAgeMs"'],
  ])('is InvalidParams for %j', async (params, cause) => {
    const { error, headers } = await ask(shop.caller(), params);
    expect(error).toMatchObject({ code: -32602, message: expect.stringContaining(cause) });
    expect(headers['content-type']).toBe('application/json');
  });
}
