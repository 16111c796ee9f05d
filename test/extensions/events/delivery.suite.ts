import { McpEvent } from 'nest-mcp-server';
import { bullmqEvents } from 'nest-mcp-server/bullmq';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { freePort, PATIENT, startRedis } from '../../support/redis.js';
import { admissionContract, pollContract } from './poll.contract.js';
import { idsOf, name, type Shop, useShop } from './shop.js';
import { streamContract } from './stream.contract.js';
import { webhookContract } from './webhook.contract.js';

function deliveryContract(shop: Shop, maxTtlMs: number) {
  describe('a poll', () => pollContract(shop));
  describe('a stream', () => streamContract(shop));
  describe('a webhook', () => webhookContract(shop, maxTtlMs));
}

describe('events in one process', () => {
  const shop = useShop('in process');
  deliveryContract(shop, 10 * 60_000);
  describe.each(['events/poll', 'events/stream', 'events/subscribe', 'events/unsubscribe'])(
    '%s',
    (method) => admissionContract(shop, method),
  );
});

describeWith('redis-server', 'events in Redis', () => {
  const shop = useShop('Redis');
  deliveryContract(shop, 24 * 3_600_000);

  it('stores no secret, URL or token in the clear, and no key for ever', async () => {
    const ann = shop.caller({ tenant: 'a:b *{c}' });
    await ann.subscribe();
    await ann.ship('1');
    await ann.received(1);
    const { client } = shop.redis;
    const keys = await client.keys('*');
    const records = await client.mget(keys.filter((key) => key.startsWith('mcp:webhook')));
    const stored = JSON.stringify([keys, records]);
    expect(stored).toContain(ann.subject);
    for (const secret of [
      ann.delivery.secret.slice(6),
      ann.path,
      ann.headers.authorization.slice(7),
    ]) {
      expect(stored).not.toContain(secret);
    }
    for (const key of keys.filter((each) => !each.includes('event-queue'))) {
      expect(await client.pttl(key)).not.toBe(-1);
      expect(key).toMatch(/^[\w:.{}-]+$/);
    }
  });

  it('keeps a subscription and its events over a restart, and over a change of secret', async () => {
    const first = await shop.start({ name: 'restarted' });
    const ann = shop.caller({ app: first });
    await ann.subscribe();
    await first.close();
    await expect(ann.ship('late')).rejects.toThrow('has shut down');
    const secret = ['another secret of thirty-two characters', 'a secret of thirty-two characters'];
    const app = await shop.start({ name: 'restarted', secret });
    await shop.caller({ app, tenant: ann.tenant }).ship('1');
    expect((await ann.received(1))[0].body.data.id).toBe('1');
    await app.close();
  });

  /** Declares the event with another input. */
  function withInput(input: object) {
    class Changed {
      @McpEvent({
        name,
        description: 'Changed.',
        input: { type: 'object', ...input },
        payload: { type: 'object' },
      })
      agrees() {
        return true;
      }
    }
    return [Changed];
  }
  const withoutWorker = () => ({
    runner: bullmqEvents({ connection: shop.redis.url, worker: false, ...PATIENT }),
  });

  it('keeps a subscription that uses a new field while an old replica still runs', async () => {
    const [narrow, wide] = [{}, { region: { type: 'string' } }].map((properties) =>
      withInput({ properties, additionalProperties: false }),
    );
    const apps = [
      await shop.start({ name: 'widened', events: withoutWorker() }, wide),
      await shop.start({ name: 'widened' }, narrow),
    ];
    try {
      const ann = shop.caller({ app: apps[0] });
      await ann.subscribe({ arguments: { region: 'north' } });
      await ann.ship('1');
      await eventually(() => expect(apps[1].logs.join('\n')).toContain('waits for another'));
      await apps[1].close();
      apps.push(await shop.start({ name: 'widened' }, wide));
      expect(await ann.received(1)).toMatchObject([{ body: { data: { id: '1' } } }]);
    } finally {
      await Promise.all(apps.map((app) => app.close()));
    }
  });

  it('keeps a subscription when its input gains an optional field, and terminates it at a required one', async () => {
    const options = { name: 'changed', limits: { leaseMs: 300 } };
    const deploy = (required: string[]) =>
      shop.start(options, withInput({ properties: { region: { type: 'string' } }, required }));
    let app = await shop.start(options);
    const ann = shop.caller({ app });
    await ann.subscribe();
    for (const [index, required] of [[], ['region']].entries()) {
      await app.close();
      app = await deploy(required);
      await shop.caller({ app, tenant: ann.tenant }).ship('1');
      await ann.received(index + 1);
    }
    await app.close();
    const error = { code: -32026, data: { feature: 'inputSchema', reason: 'schema_changed' } };
    expect(await ann.received(2)).toMatchObject([
      { body: { name } },
      { body: { type: 'terminated', error } },
    ]);
  });

  it('terminates a webhook once no replica offers its event, and not during the deploy', async () => {
    class Remaining {
      @McpEvent({ name: 'other', description: 'Another.', payload: { type: 'object' } })
      agrees() {
        return true;
      }
    }
    const options = { name: 'removed', limits: { leaseMs: 300 } };
    const old = await shop.start({ ...options, events: withoutWorker() });
    const next = await shop.start(options, [Remaining]);
    try {
      const ann = shop.caller({ app: old });
      const staying = shop.caller({ app: next });
      await Promise.all([ann.subscribe(), staying.subscribe({ name: 'other' })]);
      await eventually(() => expect(next.logs.join('\n')).toContain('a webhook waits for another'));
      const elsewhere = shop.caller({ app: next, subject: ann.subject, tenant: ann.tenant });
      expect((await elsewhere.subscribe({}, ann.delivery)).error.code).toBe(-32023);
      expect((await ann.subscribe()).result.deliveryStatus).toBeDefined();

      // With the queue emptied, the subscription is as quiet as one that no event has woken.
      await next.close();
      await old.close();
      await shop.redis.client.del(await shop.redis.client.keys('mcp:event-queue:removed:*'));
      const last = await shop.start(options, [Remaining]);
      const posts = await ann.received(1).finally(() => last.close());
      expect(posts.map(({ body }) => body)).toMatchObject([
        { type: 'terminated', error: { code: -32023, data: { kind: 'event' } } },
      ]);
      expect(shop.receiver.delivered(staying.path)).toEqual([]);
    } finally {
      await Promise.all([old.close(), next.close()]);
    }
  });

  it('rejects a forgotten tenant in a process that serves no subscriber', async () => {
    const [serving, emitting] = [
      await shop.start({ name: 'two' }),
      await shop.start({ name: 'two' }),
    ];
    const ann = shop.caller({ app: serving });
    await ann.poll();
    const to = { subject: ann.subject };
    await expect(shop.caller({ app: emitting }).ship('1', 'Ann', { to })).rejects.toThrow(
      '"to: { subject, tenant }"',
    );
    await Promise.all([serving.close(), emitting.close()]);
  });

  it('polls and delivers on a Redis Cluster, whose scripts may use only one slot', async () => {
    const node = await startRedis({
      'cluster-enabled': 'yes',
      'cluster-port': `${await freePort()}`,
    });
    await node.client.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
    await eventually(async () => expect(await node.client.cluster('INFO')).toContain('state:ok'));
    const app = await shop.start({
      events: { runner: bullmqEvents({ connection: node.url, ...PATIENT }) },
    });
    try {
      const ann = shop.caller({ app });
      const { cursor } = (await ann.subscribe()).result;
      await ann.ship('1');
      expect(idsOf([...(await ann.poll({ cursor })).events, ...(await ann.received(1))])).toEqual([
        '1',
        '1',
      ]);
    } finally {
      await app.close();
      await node.stop();
    }
  });

  it('says that a cursor is truncated once Redis has lost its data', async () => {
    const ann = shop.caller();
    const { cursor } = await ann.poll();
    await ann.ship('lost');
    await shop.redis.client.flushall();
    await ann.ship('1');
    expect(await ann.poll({ cursor })).toMatchObject({
      events: [{ data: { id: '1' } }],
      truncated: true,
    });
  });

  it('rejects emit and answers 503 while Redis is down', async () => {
    const ann = shop.caller();
    await shop.redis.kill();
    await expect(ann.ship('1')).rejects.toThrow('The store of events is unavailable');
    expect((await ann.ask('events/poll')).status).toBe(503);
    await shop.redis.start();
  });
});
