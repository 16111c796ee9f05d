import { readFileSync } from 'node:fs';
import { useShop } from '../extensions/events/shop.js';
import { describeWith } from '../support/programs.js';

/** A log with room for three events, after its fourth. `cursor` is from before the first. */
const sample = JSON.parse(readFileSync('test/formats/v1/event-quota.json', 'utf8'));

describeWith('redis-server', 'a full log of events that was stored at version 1', () => {
  const events = { retainMs: 100 * 365 * 86_400_000 };
  const shop = useShop('Redis', { name: 'samples', limits: { heldBytes: 8000 }, events });

  it('says that it has dropped an event, and still counts the others', async () => {
    for (const [key, commands] of Object.entries<string[][]>(sample.keys)) {
      for (const [command, ...args] of commands)
        await shop.redis.client.call(command, key, ...args);
    }
    const ann = shop.caller({ subject: 'ann', tenant: 'acme' });
    const poll = async () => {
      const page = await ann.poll({ cursor: sample.cursor });
      return [page.truncated, page.events.map(({ data }) => data.id).join('')];
    };
    expect(await poll()).toEqual([true, '234']);
    await ann.ship('5');
    expect(await poll()).toEqual([true, '345']);
  });
});
