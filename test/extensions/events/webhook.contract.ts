import { eventually } from '../../support/eventually.js';
import { SILENT_TELEMETRY } from '../../support/telemetry.js';
import { Wire } from '../../support/wire.js';
import { banned, broken, judged, revoked } from './orders.fixture.js';
import { isSignedWith, newSecret } from './receiver.js';
import { DECLARED, idsOf, name, type Shop } from './shop.js';

export function webhookContract(shop: Shop, maxTtlMs: number) {
  /** Waits until the subscription has settled every event, and gives the result of that refresh. */
  const settled = (caller, params = {}) =>
    eventually(async () => {
      const { result } = await caller.subscribe(params);
      expect((await caller.poll({ cursor: result.cursor })).events).toEqual([]);
      return result;
    });

  it('is verified before its first event, which is signed and has every header', async () => {
    const ann = shop.caller();
    const { result } = await ann.subscribe({ arguments: { customer: 'Ann' } });
    expect(result).toMatchObject({ resultType: 'complete', truncated: false });
    await ann.ship('elsewhere', 'Ann', { to: { tenant: 'other' } });
    await ann.ship('unwanted', 'Bob');
    await ann.ship('1', 'Ann', { id: 'upstream 1.é' });
    await ann.received(1);
    await settled(ann, { arguments: { customer: 'Ann' } });

    const posts = shop.receiver.at(ann.path);
    expect(posts.map(({ body }) => body)).toEqual([
      { type: 'verification', challenge: expect.stringMatching(/^.{22}$/) },
      {
        eventId: 'upstream 1.é',
        name,
        timestamp: expect.any(String),
        data: { id: '1', customer: 'Ann' },
        cursor: expect.any(String),
      },
    ]);
    expect(posts[0].headers['webhook-id']).toMatch(/^msg_verification_[\w-]{22}$/);
    expect(posts[1].headers['webhook-id']).toMatch(/^msg_[\w-]{22}$/);
    for (const post of posts) {
      const headers = { 'content-type': 'application/json', 'x-mcp-subscription-id': result.id };
      expect(post).toMatchObject({ method: 'POST', headers });
    }
    expect(judged).toContain(`${ann.subject}@${ann.tenant} 1`);
  });

  it('is keyed by caller, URL, name and arguments, and is challenged once for a caller and URL', async () => {
    const ann = shop.caller();
    const namesake = shop.caller({ subject: ann.subject });
    const idOf = async (caller, args, changes = {}) =>
      (await caller.subscribe({ arguments: args }, changes)).result.id;
    const [first, same, narrower] = await Promise.all([
      idOf(ann, { customer: 'Ann', x: 1 }),
      idOf(ann, { x: 1, customer: 'Ann' }),
      idOf(ann, {}),
    ]);
    expect([same, shop.receiver.at(ann.path).length]).toEqual([first, 1]);
    const other = await idOf(namesake, {}, ann.delivery);
    expect([new Set([first, narrower, other]).size, shop.receiver.at(ann.path).length]).toEqual([
      3, 2,
    ]);

    const foreign = await shop.caller().unsubscribe({ delivery: ann.delivery, id: narrower });
    expect(foreign.error).toMatchObject({ code: -32023, data: { kind: 'subscription' } });
    await ann.ship('1', 'Ann', { id: 'shared' });
    const [a, b] = await ann.received(2);
    expect([a.body.eventId, b.body.eventId]).toEqual(['shared', 'shared']);
    expect(a.headers['webhook-id']).not.toBe(b.headers['webhook-id']);
  });

  it('is granted what it asks within the bounds, and never no expiry', async () => {
    const ann = shop.caller();
    for (const [ttlMs, granted] of [
      [120_000, 120_000],
      [-5, 1000],
      [null, maxTtlMs],
      [1e15, maxTtlMs],
      [undefined, Math.min(maxTtlMs, 3_600_000)],
    ]) {
      const before = Date.now();
      const grantedAt = Date.parse((await ann.subscribe({ ttlMs })).result.refreshBefore) - granted;
      expect([grantedAt >= before, grantedAt <= Date.now()]).toEqual([true, true]);
    }
  });

  it('gets nothing once it has lapsed, and replays from its cursor when it comes back', async () => {
    const ann = shop.caller();
    const { result } = await ann.subscribe({ ttlMs: 1000 });
    await eventually(() => expect(Date.now()).toBeGreaterThan(Date.parse(result.refreshBefore)));
    await ann.ship('1');
    expect((await ann.unsubscribe()).error.code).toBe(-32023);
    expect(shop.receiver.delivered(ann.path)).toEqual([]);
    const again = (await ann.subscribe({ cursor: result.cursor })).result;
    expect(again).toMatchObject({ id: result.id, truncated: false });
    expect(idsOf(await ann.received(1))).toEqual(['1']);

    // A live subscription takes no notice of an old cursor.
    await settled(ann, { cursor: result.cursor });
    expect(shop.receiver.delivered(ann.path)).toHaveLength(1);
    expect(
      (await shop.caller().subscribe({ cursor: 'v1.1', arguments: { customer: '-' } })).result
        .truncated,
    ).toBe(true);
  });

  it('retries with the same id and a fresh signature, and no cursor passes an event that is open', async () => {
    const ann = shop.caller();
    await ann.subscribe();
    let isDown = true;
    shop.receiver.behave(ann.path, ({ body }, response) => {
      if (!isDown || body.data.id !== '1') return undefined;
      response.writeHead(503, 'Private reason').end('private answer');
      return 'answered';
    });
    await ann.ship('1');
    const [refused] = await ann.received(1);
    const refreshed = await eventually(async () => {
      const { result } = await ann.subscribe();
      expect(result.deliveryStatus).toEqual({
        active: true,
        lastError: 'http_5xx',
        failedSince: expect.any(String),
      });
      return result;
    });
    await ann.ship('2');
    const second = await eventually(() => {
      const found = shop.receiver.delivered(ann.path).find(({ body }) => body.data.id === '2');
      expect(found).toBeDefined();
      return found;
    });
    isDown = false;
    for (const cursor of [refreshed.cursor, second.body.cursor]) {
      expect(idsOf((await ann.poll({ cursor })).events)).toEqual(['1', '2']);
    }
    expect((await settled(ann)).deliveryStatus).toMatchObject({ lastError: null });
    const retried = shop.receiver.delivered(ann.path).at(-1);
    expect(retried.headers['webhook-id']).toBe(refused.headers['webhook-id']);
    expect(retried.headers['webhook-timestamp']).not.toBe(refused.headers['webhook-timestamp']);
  });

  it.each([410, 413])('does not retry after a %i, and goes on', async (status) => {
    const ann = shop.caller();
    await ann.subscribe();
    shop.receiver.behave(ann.path, ({ body }) => (body.data.id === '1' ? status : 200));
    await ann.ship('1');
    await settled(ann);
    await ann.ship('2');
    expect(idsOf(await ann.received(2))).toEqual(['1', '2']);
  });

  it('follows no redirect of a delivery', async () => {
    const ann = shop.caller();
    await ann.subscribe();
    shop.receiver.behave(
      ann.path,
      (_post, response) => (response.setHeader('location', '/moved'), 307),
    );
    await ann.ship('1');
    await eventually(async () =>
      expect((await ann.subscribe()).result.deliveryStatus.lastError).toBe('http_4xx'),
    );
    expect(shop.receiver.at('/moved')).toEqual([]);
    await ann.unsubscribe();
  });

  it('retries an event on which the method failed', async () => {
    const ann = shop.caller();
    await ann.subscribe();
    broken.add(ann.subject);
    await ann.ship('1');
    await eventually(() => expect(judged).toContain(`${ann.subject}@${ann.tenant} 1`));
    broken.delete(ann.subject);
    expect(idsOf(await ann.received(1))).toEqual(['1']);
  });

  it('signs with both secrets after a rotation', async () => {
    const ann = shop.caller();
    const secret = newSecret(64);
    await ann.subscribe();
    await ann.subscribe({}, { secret });
    await ann.subscribe({}, { secret });
    await ann.ship('1');
    const [post] = await ann.received(1);
    expect(
      [ann.delivery.secret, secret, newSecret()].map((each) => isSignedWith(each, post)),
    ).toEqual([true, true, false]);
  });

  it('is not held up by a slow endpoint with many events', async () => {
    const slow = shop.caller();
    const ann = shop.caller({ tenant: slow.tenant });
    const waiting = [];
    await Promise.all([slow.subscribe(), ann.subscribe()]);
    shop.receiver.behave(slow.path, (_post, response) => (waiting.push(response), 'answered'));
    const ids = Array.from({ length: 30 }, (_, index) => String(index));
    for (const id of ids) await ann.ship(id);
    expect(new Set(idsOf(await ann.received(30)))).toEqual(new Set(ids));
    expect(waiting.length).toBeLessThanOrEqual(20);

    shop.receiver.behave(slow.path, () => 200);
    for (const response of waiting) response.end();
    expect(new Set(idsOf(await slow.received(30)))).toEqual(new Set(ids));
  });

  it('gets nothing after unsubscribing', async () => {
    const ann = shop.caller();
    const witness = shop.caller({ tenant: ann.tenant });
    await Promise.all([ann.subscribe(), witness.subscribe()]);
    expect((await ann.unsubscribe()).result).toMatchObject({ resultType: 'complete' });
    await ann.ship('1');
    await settled(witness);
    expect(shop.receiver.delivered(ann.path)).toEqual([]);
  });

  it.each([
    ['is disconnected', ({ subject, tenant }) => shop.app.server.disconnect({ subject, tenant })],
    ['gets a 403 from the method', (ann) => (revoked.add(ann.subject), ann.ship('1'))],
  ])('is terminated with a signed envelope when its caller %s', async (_cause, revoke: any) => {
    const ann = shop.caller();
    const namesake = shop.caller({ subject: ann.subject });
    const [{ result }] = await Promise.all([ann.subscribe(), namesake.subscribe()]);
    await revoke(ann);
    const [{ body, headers }] = await ann.received(1);
    expect(body).toEqual({
      type: 'terminated',
      error: { code: -32024, message: 'Forbidden', data: { reason: expect.any(String) } },
    });
    expect(headers).toMatchObject({
      'webhook-id': expect.stringMatching(/^msg_terminated_/),
      'x-mcp-subscription-id': result.id,
    });
    expect((await ann.unsubscribe()).error.code).toBe(-32023);
    expect((await namesake.unsubscribe()).result).toBeDefined();
  });

  it('does not come about if its caller is disconnected during the challenge', async () => {
    const ann = shop.caller();
    shop.receiver.behave(ann.path, ({ body }, response) => {
      void shop.app.server
        .disconnect({ subject: ann.subject })
        .then(() => response.end(JSON.stringify(body)));
      return 'answered';
    });
    expect((await ann.subscribe()).error.code).toBe(-32024);
    expect((await ann.unsubscribe()).error.code).toBe(-32023);
  });

  it('passes the guards again at each refresh', async () => {
    const ann = shop.caller();
    await ann.subscribe();
    banned.add(ann.subject);
    expect((await ann.subscribe()).error.code).toBe(-32024);
  });

  it.each(['events/subscribe', 'events/unsubscribe'])(
    '%s is Forbidden with no caller',
    async (method) => {
      const wire = new Wire(shop.app.url, 'modern', { capabilities: DECLARED });
      const sent = await wire.request(method, {
        name: 'stock.löw',
        delivery: shop.caller().delivery,
      });
      expect(sent).toMatchObject({ status: 401, error: { code: -32024 } });
    },
  );

  it("counts toward the caller's and the tenant's limits, and a gauge, until it ends", async () => {
    const measure = jest.fn();
    const telemetry = { ...SILENT_TELEMETRY, measure };
    const limits = { perCaller: 2, perTenant: 3 };
    const app = await shop.start({ name: 'limited', limits, telemetry });
    const counted = (event: string) =>
      measure.mock.calls[0][1]
        .find(
          (each) =>
            each.name === 'nest_mcp.event.webhooks' && each.attributes['nest_mcp.event'] === event,
        )
        .read();
    const ann = shop.caller({ app });
    const bob = shop.caller({ app, tenant: ann.tenant });
    const outcome = async (caller, customer) =>
      (await caller.subscribe({ arguments: { customer } })).error;
    const exhausted = (max) => ({ code: -32025, data: { limit: 'subscriptions', max } });
    try {
      expect([await outcome(ann, 'a'), await outcome(ann, 'b'), await outcome(ann, 'a')]).toEqual([
        undefined,
        undefined,
        undefined,
      ]);
      expect(await outcome(ann, 'c')).toMatchObject(exhausted(2));
      expect(await outcome(bob, 'a')).toBeUndefined();
      expect(await outcome(bob, 'b')).toMatchObject(exhausted(3));
      expect(await outcome(shop.caller({ app }), 'a')).toBeUndefined();
      expect([await counted(name), await counted('stock.löw')]).toEqual([4, 0]);
      await ann.unsubscribe({ arguments: { customer: 'a' } });
      expect(await counted(name)).toBe(3);
      expect(await outcome(bob, 'c')).toBeUndefined();
      expect(app.logs.join('\n')).toContain('limits.perTenant turned a caller away');
    } finally {
      await app.close();
    }
  });
}
