import { Queue } from 'bullmq';
import { readFileSync } from 'node:fs';
import { judged } from '../extensions/events/orders.fixture.js';
import { useShop } from '../extensions/events/shop.js';
import { eventually } from '../support/eventually.js';
import { describeWith } from '../support/programs.js';

/**
 * What a server named `samples` wrote at version 1: a webhook of `ann` for the customer `nobody`, one
 * of `bob` that was terminated, and one event. `keys` has the commands that restore each key. The
 * callback's origin is not listed here, so nothing connects to it.
 */
const sample = JSON.parse(readFileSync('test/formats/v1/domain-events.json', 'utf8'));
/** The same envelope's job, with the `holder` that it has had since 0.3. */
const withHolder = JSON.parse(readFileSync('test/formats/v1/envelope-holder.json', 'utf8'));

describeWith('redis-server', 'events that were stored at version 1', () => {
  const shop = useShop('Redis', { name: 'samples', events: { retainMs: 100 * 365 * 86_400_000 } });
  const ann = () => shop.caller({ subject: 'ann', tenant: 'acme' });

  beforeAll(async () => {
    const offset = sample.writtenAt - Date.now();
    jest.spyOn(Date, 'now').mockImplementation(() => new Date().getTime() + offset);
    for (const [key, commands] of Object.entries<string[][]>(sample.keys)) {
      for (const [command, ...args] of commands) {
        // A score is an expiry on Redis's own clock.
        const values = command === 'ZADD' ? args.map((each, at) => (at % 2 ? each : '+inf')) : args;
        await shop.redis.client.call(command, key, ...values);
      }
    }
  });
  afterAll(() => jest.restoreAllMocks());

  async function plant(type: string, job = sample.jobs[type]) {
    const queue = new Queue('samples', {
      connection: shop.redis.client,
      prefix: 'mcp:event-queue',
    });
    await queue.add(type, job);
    await queue.close();
  }

  it('are polled with a cursor of that time', async () => {
    expect(await ann().poll({ cursor: sample.cursor })).toMatchObject({
      events: [{ eventId: 'evt_sample', data: { id: '1', customer: 'Ann' } }],
      truncated: false,
    });
  });

  it('are judged for the stored webhook, as its caller, by the stored jobs', async () => {
    judged.length = 0;
    await plant('fan-out');
    await eventually(() => expect(judged).toEqual(['ann@acme 1']));
    await ann().ship('2');
    await plant('deliver');
    await eventually(() => expect(judged).toEqual(['ann@acme 1', 'ann@acme 2']));
  });

  it('include a webhook that a refresh finds', async () => {
    const { result } = await ann().subscribe(
      { arguments: { customer: 'nobody' } },
      { url: sample.url },
    );
    expect(result).toMatchObject({ id: sample.id, deliveryStatus: { active: true } });
  });

  it("keep a webhook's id from before its user's field gave the tenant", async () => {
    const before = shop.caller({ subject: 'cy', tenant: undefined });
    const { id } = (await before.subscribe()).result;
    const after = shop.caller({ subject: 'cy', tenant: undefined, user: { tenantId: 'bolt' } });
    expect((await after.subscribe({}, before.delivery)).result.id).toBe(id);
    await after.ship('3', 'Cy', { to: { tenant: 'bolt' } });
    expect((await before.received(1))[0].body.data.id).toBe('3');
  });

  it('include an envelope, whose address is checked again before it is sent', async () => {
    await plant('envelope');
    const refusal = `The webhook of ${sample.ended} failed: its host is not at a public address`;
    await eventually(() => expect(shop.app.logs.join('\n')).toContain(refusal));
  });

  it('include an envelope that names its holder, and is queued again with it', async () => {
    await plant('envelope', withHolder);
    const queue = new Queue('samples', {
      connection: shop.redis.client,
      prefix: 'mcp:event-queue',
    });
    await eventually(async () => {
      const jobs = (await queue.getDelayed()).map((each) => each?.data.job);
      expect(jobs).toContainEqual({ ...withHolder.job, attempts: 1, dueAt: expect.any(Number) });
    });
    await queue.close();
  });
});
