// Plays OpenAI's guide to MCP events, step by step. ChatGPT itself is not run.
import { ERAS } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { revoked } from './orders.fixture.js';
import { isSignedWith, newSecret } from './receiver.js';
import { idsOf, name, useShop } from './shop.js';

describe('ChatGPT', () => {
  const shop = useShop('in process');

  it.each(ERAS)(
    'is not assumed of any %s client that leaves the extension undeclared',
    async (era) => {
      const ann = shop.caller({ era, capabilities: {} });
      for (const n of [1, 2]) await ann.subscribe({ arguments: { n } });
      await ann.ship('1', 'Ann', { id: 'evt_1' });
      const ids = (await ann.received(2)).map(({ headers }) => headers['webhook-id']);
      expect(new Set([...ids, 'evt_1']).size).toBe(3);
      expect((await ann.unsubscribe()).error.code).toBe(-32023);
    },
  );

  it('is known by its name, even if it sends Mcp-Name', async () => {
    const ann = shop.caller({ capabilities: {} });
    ann.wire.options.clientName = 'openai-mcp';
    expect((await ann.unsubscribe()).error).toBeUndefined();
  });

  describe.each(ERAS)("ChatGPT's guide, in the %s era", (era) => {
    const filter = { arguments: { customer: 'Ann' } };
    let user;
    let subscription;

    /** The guide has a client declare no extension, and knows no `Mcp-Name` for its methods. */
    function account() {
      const caller = shop.caller({ era, capabilities: {} });
      // A legacy request never has that header, so there only the name tells.
      if (era === 'legacy') caller.wire.options.clientName = 'openai-mcp';
      const ask = async (method, params) => {
        if (era === 'legacy' && !caller.wire.session) {
          caller.wire.session = (await caller.wire.initialize()).headers[
            'mcp-session-id'
          ] as string;
        }
        return caller.wire.request(
          method,
          { name, ...params },
          { headers: { 'mcp-name': undefined } },
        );
      };
      return {
        ...caller,
        subscribe: (params = {}, changes = {}) =>
          ask('events/subscribe', {
            ...filter,
            delivery: { ...caller.delivery, ...changes },
            cursor: null,
            ...params,
          }),
        unsubscribe: () =>
          ask('events/unsubscribe', {
            ...filter,
            delivery: { mode: 'webhook', url: caller.delivery.url },
          }),
      };
    }
    beforeAll(() => void (user = account()));

    it('1. finds "events" among the capabilities', async () => {
      user.wire.options.version = '2025-03-26';
      const { result, headers } = await (era === 'legacy'
        ? user.wire.initialize()
        : user.wire.request('server/discover'));
      user.wire.session = headers['mcp-session-id'];
      expect(result.capabilities.events).toEqual({});
    });

    it('2. lists the events with their filters and payloads', async () => {
      expect((await user.wire.request('events/list')).result.events[0]).toMatchObject({
        name,
        description: 'An order has left the warehouse.',
        delivery: expect.arrayContaining(['webhook']),
        inputSchema: { type: 'object', properties: { customer: {} } },
        payloadSchema: { type: 'object', required: ['id', 'customer'] },
      });
    });

    it('3. subscribes, once its callback has echoed a signed challenge', async () => {
      subscription = (await user.subscribe()).result;
      expect(Date.parse(subscription.refreshBefore)).toBeGreaterThan(Date.now());
      expect(shop.receiver.at(user.path)).toMatchObject([
        { body: { type: 'verification' }, headers: { 'x-mcp-subscription-id': subscription.id } },
      ]);
    });

    it('4. gets the same subscription, and no second challenge, when it asks again', async () => {
      expect((await user.subscribe({ ttlMs: null })).result).toMatchObject({
        id: subscription.id,
        refreshBefore: expect.any(String),
      });
      expect(shop.receiver.at(user.path)).toHaveLength(1);
    });

    it('5. gets a matching event whose webhook-id is its eventId, and none that does not match', async () => {
      await user.ship('unwanted', 'Bob');
      await user.ship('1', 'Ann', { id: 'evt_456' });
      const [{ headers, body }] = await user.received(1);
      expect(body).toMatchObject({ eventId: 'evt_456', name, data: { id: '1', customer: 'Ann' } });
      expect(body).not.toHaveProperty('type');
      expect(headers['webhook-id']).toBe('evt_456');
    });

    it('6. gets the same id on a retry, also for an id that no header could carry', async () => {
      const statuses = [500];
      shop.receiver.behave(user.path, () => statuses.pop());
      await user.ship('2', 'Ann', { id: 'bestellung\n№2' });
      const [, first, retry] = await user.received(3);
      expect([
        first.headers['webhook-id'],
        retry.headers['webhook-id'],
        retry.body.eventId,
      ]).toEqual(Array(3).fill(first.body.eventId));
    });

    it('7. refreshes with a new secret, and both sign', async () => {
      const secret = newSecret(24);
      await user.subscribe({ cursor: subscription.cursor }, { secret });
      await user.ship('3');
      const posts = await user.received(4);
      expect([idsOf(posts), isSignedWith(secret, posts[3])]).toEqual([['1', '2', '2', '3'], true]);
    });

    it('8. unsubscribes, twice if it likes, and gets no more', async () => {
      for (let time = 0; time < 2; time++) expect((await user.unsubscribe()).error).toBeUndefined();
      const witness = shop.caller({ tenant: user.tenant });
      await witness.subscribe();
      await user.ship('4');
      await witness.received(1);
      expect(shop.receiver.delivered(user.path)).toHaveLength(4);
    });

    it('gets -32015 for a callback that fails', async () => {
      const { error } = await account().subscribe({}, { secret: newSecret() });
      expect(error).toMatchObject({ code: -32015, data: { reason: 'challenge_failed' } });
    });

    it.each([
      ['its account is disconnected', ({ subject }) => shop.app.server.disconnect({ subject })],
      ['its access is revoked', (other) => (revoked.add(other.subject), other.ship('1'))],
    ])('is dropped with no envelope when %s', async (_cause, revoke: any) => {
      const other = account();
      await other.subscribe();
      await revoke(other);
      // Only a live subscription has a status, so a refresh without one has made a new one.
      await eventually(async () =>
        expect((await other.subscribe()).result.deliveryStatus).toBeUndefined(),
      );
      revoked.delete(other.subject);
      await other.ship('after');
      expect(await other.received(1)).toMatchObject([{ body: { data: { id: 'after' } } }]);
    });

    it('refreshes across a restart, with the same id, and is told of what may be lost', async () => {
      const { id, cursor } = (await user.subscribe()).result;
      const restarted = await shop.start();
      user.wire.url = restarted.url;
      expect((await user.subscribe({ cursor })).result).toMatchObject({ id, truncated: true });
      await restarted.close();
    });
  });
});
